"""Simulated panels, and the paper's game and estimates to make them from."""

import jax
import numpy as np
from numpy.typing import ArrayLike

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_count, check_limit
from gamedyn_jax.progression.data.cohorts import after_warmup, make_cohort
from gamedyn_jax.progression.data.packing import check_panel
from gamedyn_jax.progression.data.panel import Panel, checked_points
from gamedyn_jax.progression.process.beliefs import Beliefs
from gamedyn_jax.progression.process.parameters import Parameters, check_values, conform
from gamedyn_jax.progression.process.simulation import Game, simulate_paths
from gamedyn_jax.progression.process.solver import TILE, lookahead_for
from gamedyn_jax.progression.process.spec import Spec

# Table 1a.
PAPER_POINTS = (
    *(8, 42, 100, 200, 300, 430, 600, 720, 900, 1000, 1000, 1100),
    *(1300, 1400, 1500, 1500, 1800, 2000, 2100, 2200, 2600, 2700, 2800, 2900),
)
# Table 2a, two classes: Experiencers, then Achievers.
PAPER_PARAMETERS = Parameters(
    share=(0.783, 0.217),
    gain=(-1.850, 0.961),
    gain_trend=(-0.020, -0.713),
    cost=(-1.884, -2.946),
    cost_trend=(-0.214, -0.248),
    accomplishment=(-0.026, 0.361),
    accomplishment_trend=(-0.007, -0.025),
    completion=(0.472, 2.619),
    optimism=(2.503, 1.789),
    variance=(1.119, 0.418),
    baseline=(2.544, 1.460),
    persistence=(0.277, 0.592),
)


def paper_warmup(players: int, rng: np.random.Generator) -> np.ndarray:
    """`(players, 3)` operations with the means, spreads and ranges of Table 1b's first rows."""
    spread = np.log1p((6.5 / 15.3) ** 2)
    drawn = [
        3 + rng.negative_binomial(0.27, 0.47, players),
        rng.lognormal(np.log(15.3) - spread / 2, np.sqrt(spread), players),
        rng.gamma(1.4, 17.3 / 1.4, players),
    ]
    return np.clip(np.round(np.stack(drawn, axis=1)), [3, 5, 2], [7, 38, 67])


def example_panel(
    players: int = 592,
    seed: int = 0,
    parameters: Parameters = PAPER_PARAMETERS,
    spec: Spec | None = None,
) -> Panel:
    """Simulated players of the paper's 24-level cooking game, by default from its Table 2a.

    Operations after the warm-up are not rounded, so that the panel follows the model exactly.
    """
    players = check_count("players", players)
    check_limit("rows", players * len(PAPER_POINTS), "Ask for fewer players.")
    warmup = paper_warmup(players, np.random.default_rng([seed, 1]))
    return simulate_panel(parameters, spec or Spec(), PAPER_POINTS, warmup, seed)[0]


def simulate_panel(
    parameters: Parameters, spec: Spec, points: ArrayLike, warmup: ArrayLike, seed: int = 0
) -> tuple[Panel, np.ndarray]:
    """Draw a panel, and each player's class, given `(players, spec.warmup)` warm-up operations."""
    points, warmup = checked_points(points), np.asarray(warmup, float)
    if warmup.ndim != 2 or warmup.shape[1] != spec.warmup:
        raise InputError(f"warmup has shape {warmup.shape}. Give (players, {spec.warmup}).")
    players, steps = len(warmup), len(points) - spec.warmup

    def panel_of(completed: np.ndarray, operations: np.ndarray) -> Panel:
        offsets = np.concatenate([[0], np.cumsum(completed)])
        active = np.zeros(players, bool)
        return Panel(np.arange(players), offsets, operations, points, len(points), active)

    start = panel_of(np.full(players, spec.warmup), warmup.ravel())
    check_panel(start, spec)
    parameters = conform(parameters, spec, players, len(points))
    check_values(parameters)
    beliefs = after_warmup(start, spec, points).beliefs
    rng = np.random.default_rng(seed)
    share = np.broadcast_to(parameters.share, (players, spec.classes))
    classes = (rng.random((players, 1)) > share.cumsum(1)[:, :-1]).sum(1)
    lookahead, log_points = lookahead_for(spec, steps, parameters), np.log(points[spec.warmup :])
    batch = TILE * (1 if any(spec.rational) else 5)
    completed, operations = [], []
    for first in range(0, players, batch):
        rows = np.minimum(np.arange(first, first + batch), players - 1)
        own = Beliefs(*(field[rows] for field in beliefs))
        cohort = make_cohort(own, np.ones(batch), rows, rng.standard_normal((steps, batch)))
        paths = jax.device_get(
            simulate_paths(parameters, cohort, Game(log_points), spec.coarse, lookahead)
        )
        real = np.arange(min(batch, players - first))
        chosen = classes[rows[real]], slice(None), real
        plays = np.cumprod(rng.random((len(real), steps)) < paths.play[chosen], axis=1)
        kept = np.pad(plays, ((0, 0), (spec.warmup, 0)), constant_values=1) > 0
        completed.append(kept.sum(1))
        operations.append(np.hstack([warmup[rows[real]], paths.operations[chosen]])[kept])
    return panel_of(np.concatenate(completed), np.concatenate(operations)), classes
