"""Simulated players who set out from where real players stood."""

import jax
import numpy as np

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.progression.data.packing import Survivors, survivors_by_level
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.process.beliefs import Beliefs
from gamedyn_jax.progression.process.simulation import Cohort
from gamedyn_jax.progression.process.solver import TILE
from gamedyn_jax.progression.process.spec import Spec


def after_warmup(panel: Panel, spec: Spec, points: np.ndarray) -> Survivors:
    """The players who completed the warm-up, with their beliefs."""
    survivors = next(survivors_by_level(panel, spec, points), None)
    if survivors is None:
        raise InputError(
            f"No player completed the {spec.warmup} warm-up levels, so there is nothing to model. "
            "Give Spec a smaller warmup."
        )
    return survivors


def make_cohort(
    beliefs: Beliefs, first_step: np.ndarray, origin: np.ndarray, shocks: np.ndarray
) -> Cohort:
    """A cohort from `(paths,)` arrays, with its last path repeated to fill whole tiles."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    rows = np.minimum(np.arange(-(-len(origin) // TILE) * TILE), len(origin) - 1)
    beliefs = beliefs._replace(count=beliefs.count - (first_step - 1))
    return Cohort(
        Beliefs(*(field[rows].astype(dtype) for field in beliefs)),
        first_step[rows].astype(np.int32),
        origin[rows].astype(np.int32),
        shocks[:, rows].astype(dtype),
    )


def mirrored_shocks(steps: int, paths: int, rng: np.random.Generator) -> np.ndarray:
    """`(steps, paths)` standard normal draws; each odd path mirrors the one before it."""
    half = rng.standard_normal((steps, paths // 2))
    return np.stack([half, -half], axis=2).reshape(steps, paths)


def new_players(survivors: Survivors, steps: int, paths: int, rng: np.random.Generator) -> Cohort:
    """Paths that start from real players' beliefs after the warm-up, spread evenly over them."""
    pairs = paths // 2
    order = np.lexsort((survivors.beliefs.mean_y, survivors.beliefs.last))
    rows = np.repeat(order[((np.arange(pairs) + rng.random()) * len(order) / pairs).astype(int)], 2)
    return make_cohort(
        Beliefs(*(field[rows] for field in survivors.beliefs)),
        np.ones(paths),
        survivors.players[rows],
        mirrored_shocks(steps, paths, rng),
    )
