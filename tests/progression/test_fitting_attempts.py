import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.infer.util import log_density

import gamedyn_jax
from benchmarks import levels_easing as study
from gamedyn_jax import progression
from gamedyn_jax.core import devices
from gamedyn_jax.progression import ConvergenceWarning, Spec, fit
from gamedyn_jax.progression.inference import mode, sampling, target
from tests.progression import attempt_oracle as oracle


@pytest.fixture(scope="module")
def fitted(attempt_panel):
    return fit(attempt_panel, method="map")


def test_the_mode_finds_the_game_and_survives_saving(fitted, attempt_panel, tmp_path):
    fitted.save(tmp_path / "model")
    model = gamedyn_jax.load(tmp_path / "model")
    assert model.converged and model.spec.attempts and "attempts" in repr(model)
    found, truth = model.parameters, progression.EXAMPLE_GAME
    assert np.std(found.difficulty - truth.difficulty) < 0.12
    assert found.level_effects.argmin() == 19 and found.level_effects.min() < -1.2
    survival, table = model.survival(attempt_panel), model.decisions(attempt_panel)
    np.testing.assert_allclose(survival.predicted, survival.observed, atol=0.02)
    assert (1 - table.probability).sum() == pytest.approx(attempt_panel.quit.sum(), rel=0.03)
    pd.testing.assert_frame_equal(model.summary(), fitted.summary())


def test_the_gain_from_easing_is_right_for_players_of_another_process():
    game = study.make_game(30, study.allowance)
    now, eased = (study.play(each, 100_000, 1) for each in (game, game.eased(study.WALL, 1.5)))
    panel = progression.read_panel(now[now.player < 2000], completed="won", levels=30)
    model = fit(panel, method="map")
    rates = {study.WALL: eased.won[eased.level == study.WALL].mean()}
    gain = model.what_if(panel, pass_rates=rates).query("quantity == 'levels'").change.iloc[-1]
    assert gain == pytest.approx((eased.won.sum() - now.won.sum()) / 100_000, rel=0.2)
    review = model.level_review(panel).set_index("level")
    assert review.index[0] == study.WALL and review.gain_if_eased[study.DULL] < 0.05 * gain


@pytest.mark.long
def test_the_posterior_agrees_with_the_mode(fitted, attempt_panel):
    with pytest.warns(ConvergenceWarning):
        model = fit(attempt_panel, max_draws=60)
    own, near = (each.level_review(attempt_panel).iloc[0] for each in (model, fitted))
    assert own.level == near.level == 12
    assert own.gain_if_eased == pytest.approx(near.gain_if_eased, rel=0.1)
    assert own.high - own.low == pytest.approx(near.high - near.low, rel=0.35)
    posterior = model.to_datatree(attempt_panel, thin=20)["posterior"]
    assert posterior["difficulty"].dims[2:] == ("level",) and posterior["practice"].ndim == 2
    table = progression.compare({"posterior": model, "mode": fitted}, attempt_panel)
    assert table.difference.max() < 60


def test_draws_do_not_depend_on_cores_or_on_memory(attempt_panel, monkeypatch):
    monkeypatch.setattr(sampling, "WARMUP", 2)

    def draws(cores):
        monkeypatch.setattr(devices, "threads", lambda: cores)
        with pytest.warns(ConvergenceWarning):
            return fit(attempt_panel, max_draws=8).draws.difficulty

    np.testing.assert_allclose(draws(1), draws(2), atol=1e-3)
    density = progression.log_density(attempt_panel)
    positions, own = np.linspace(0.9, 1.1, 3)[:, None] * density.position[None], density.logdensity
    monkeypatch.setattr(target, "lanes", lambda cpu, accelerator: min(accelerator, 2))
    batched = target.side_by_side(own, positions, own.args[0])
    np.testing.assert_allclose(batched, [own(each) for each in positions], rtol=1e-5)


def test_a_long_game_whose_curvature_is_probed_has_the_same_mode(
    fitted, attempt_panel, monkeypatch
):
    monkeypatch.setattr(mode, "DENSE_ATTEMPT_EFFECTS", 10)
    probed = fit(attempt_panel, method="map")
    found, expected = (
        m.log_likelihood(attempt_panel).log_likelihood.sum() for m in (probed, fitted)
    )
    assert probed.converged and found == pytest.approx(expected, abs=1.5)


def test_the_numpyro_model_is_what_fit_maximises(attempt_panel):
    density = progression.log_density(attempt_panel)
    sites = jax.device_get(jax.jit(density.parameters)(density.position)).present()
    joint = jax.jit(lambda at: log_density(progression.numpyro_model, (attempt_panel,), {}, at)[0])
    positive = ("share", "skill_spread", "patience_spread", "retry_spread")
    jacobian = sum(np.log(sites[name]).sum() for name in positive)
    np.testing.assert_allclose(density.logdensity(density.position), joint(sites) + jacobian, 1e-5)


@pytest.mark.parametrize("fate", [([0] * 4, True, False), ([1], False, False), ([0], True, True)])
def test_players_who_all_do_the_same_are_predicted_to(fate):
    panel = oracle.panel_of(oracle.rows_of(dict.fromkeys(range(60), fate)))
    model = fit(panel, Spec(classes=1), "map")
    table, review = model.attempts(panel), model.level_review(panel)
    assert model.converged and table.probability.sum() == pytest.approx(table.played.sum(), abs=3)
    assert np.isfinite(review[["gain_if_eased", "low", "high"]]).all(axis=None)
