from dataclasses import replace

import numpy as np
import pytest

from benchmarks.levels_shapes import plain_panel
from gamedyn_jax import progression
from gamedyn_jax.progression import Spec, fit, fitting
from gamedyn_jax.progression.inference import mode
from gamedyn_jax.progression.inference.mode import Climber, Mode
from gamedyn_jax.progression.inference.target import density_and_gradient
from gamedyn_jax.progression.process import solver
from tests.progression import oracle

PLAIN = Spec(level_effects=False)
IDENTIFIED = ["share", "variance", "baseline", "persistence", "accomplishment"]


@pytest.mark.long
def test_a_long_game_ends_at_the_mode_of_its_whole_look_ahead(monkeypatch):
    rng = np.random.default_rng(0)
    histories = [rng.lognormal(3, 0.4, min(3 + n, 70)) for n in rng.geometric(1 / 25, 30)]
    panel, spec = oracle.panel_of(histories, np.full(70, 600)), replace(PLAIN, classes=1)
    quick = fit(panel, spec, "map")
    monkeypatch.setattr(fitting, "search_lookahead", lambda _, steps: solver.Lookahead(steps))
    slow = fit(panel, spec, "map").summary()
    assert quick.converged
    np.testing.assert_array_less(abs(quick.summary()["mean"] - slow["mean"]), 0.3 * slow.sd + 1e-6)


def test_a_climber_steps_off_an_exponential_wall():
    class Walled(Climber):
        def __init__(self):
            self.calls = 0

        def centre(self, position):
            pass

        def __call__(self, position):
            self.calls += 1
            wall = 1e9 * np.exp(3 * position[0] - position[1])
            return -wall - position @ position / 2, wall * np.array([-3, 1]) - position

    climber = Walled()
    found = climber.step_off_walls(Mode(np.zeros(2), np.eye(2), 0.0, True))
    # Halving it at each call would take 23.
    assert climber.calls < 20 and climber(found)[0] > -100
    np.testing.assert_array_equal(climber.step_off_walls(Mode(found, np.eye(2), 0.0, True)), found)


@pytest.mark.long
def test_a_large_panel_is_searched_on_samples_to_the_same_mode(map_model, level_panel, monkeypatch):
    monkeypatch.setattr(mode, "SEARCH_CELLS", 20_000)
    monkeypatch.setattr(mode, "CURVATURE_CELLS", 20_000)
    sampled = fit(level_panel, PLAIN, "map").summary()
    whole = map_model.summary()
    rows = whole.parameter.isin(IDENTIFIED)
    np.testing.assert_array_less(abs(sampled["mean"] - whole["mean"])[rows], 0.5 * whole.sd[rows])
    np.testing.assert_allclose(sampled.sd[rows], whole.sd[rows], rtol=0.5)


@pytest.mark.parametrize(("players", "levels"), [(3, 5), (8000, 14), (4, 2000)])
def test_the_corners_of_the_sweep_over_shapes_compile_and_run(players, levels):
    density = progression.log_density(plain_panel(players, levels, 1 / levels))
    value, gradient = density_and_gradient(density.position, density.logdensity.args[0])
    assert np.isfinite(value) and np.isfinite(gradient).all()
