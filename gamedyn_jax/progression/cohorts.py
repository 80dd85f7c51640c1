"""Simulated players who set out from where real players stood."""

import jax
import numpy as np

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.progression.beliefs import Beliefs
from gamedyn_jax.progression.packing import Standing, standings
from gamedyn_jax.progression.panel import Panel
from gamedyn_jax.progression.simulation import Cohort
from gamedyn_jax.progression.solver import TILE, lookahead
from gamedyn_jax.progression.spec import Spec


def path_cost(spec: Spec, steps: int) -> int:
    """Roughly how many imagined levels it takes to solve one simulated path through the game."""
    per_level = sum(4 * spec.rational_paths if rational else 1 for rational in spec.rational)
    return per_level * steps * (lookahead(spec, steps) + 10)


def affordable_paths(spec: Spec, steps: int, budget: float, most: int) -> int:
    """The largest power of two, from one tile to `most`, that keeps within `budget`."""
    return int(np.clip(2 ** int(np.log2(1 + budget / path_cost(spec, steps))), TILE, most))


def after_warmup(panel: Panel, spec: Spec, points: np.ndarray) -> Standing:
    """The players who completed the warm-up, with their beliefs."""
    standing = next(standings(panel, spec, points), None)
    if standing is None:
        raise InputError(
            f"No player completed the {spec.warmup} warm-up levels, so there is nothing to model. "
            "Give Spec a smaller warmup."
        )
    return standing


def make_cohort(
    beliefs: Beliefs, first_step: np.ndarray, origin: np.ndarray, shocks: np.ndarray
) -> Cohort:
    """A cohort from `(paths,)` arrays, with its last path repeated to fill whole tiles."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    rows = np.minimum(np.arange(-(-len(origin) // TILE) * TILE), len(origin) - 1)
    beliefs = beliefs._replace(count=beliefs.count - (first_step - 1))
    return Cohort(
        Beliefs(*(field[rows].astype(dtype) for field in beliefs)),
        *(field[rows].astype(np.int32) for field in (first_step, origin)),
        shocks[:, rows].astype(dtype),
    )


def mirrored_shocks(steps: int, paths: int, rng: np.random.Generator) -> np.ndarray:
    """`(steps, paths)` standard normal draws; each odd path mirrors the one before it."""
    half = rng.standard_normal((steps, paths // 2))
    return np.stack([half, -half], axis=2).reshape(steps, paths)


def new_players(panel: Panel, spec: Spec, points: np.ndarray, paths: int, seed: int) -> Cohort:
    """Paths that start from the panel's beliefs after the warm-up, spread evenly over them."""
    standing = after_warmup(panel, spec, points)
    rng = np.random.default_rng(seed)
    pairs = -(-paths // TILE) * TILE // 2
    order = np.lexsort((standing.beliefs.mean_y, standing.beliefs.last))
    rows = np.repeat(order[((np.arange(pairs) + rng.random()) * len(order) / pairs).astype(int)], 2)
    return make_cohort(
        Beliefs(*(field[rows] for field in standing.beliefs)),
        np.ones(len(rows)),
        standing.players[rows],
        mirrored_shocks(panel.levels - spec.warmup, len(rows), rng),
    )
