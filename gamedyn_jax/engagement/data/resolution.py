"""How finely a log records times and sizes, and what that means for a continuous model."""

import numpy as np
import pandas as pd

from gamedyn_jax.engagement.data.log import Log

_SAMPLE = 1_000_000


def sample(values: np.ndarray) -> np.ndarray:
    """Some `values`, few enough for statistics that need a sort."""
    return values[_one_in(len(values) // _SAMPLE + 1, len(values))]


def spread_players(log: Log, activities: int) -> np.ndarray:
    """Players from all over the log who have about that many `activities` between them, or all."""
    return _one_in(len(log) // activities + 1, len(log.players))


def _one_in(step: int, size: int) -> np.ndarray:
    """A place in each run of `step`, drawn with a fixed seed: a regular log aliases a fixed one."""
    firsts = np.arange(0, size, step)
    return firsts + np.random.default_rng(0).integers(np.minimum(step, size - firsts))


def id_hashes(players: np.ndarray) -> np.ndarray:
    """A 64-bit number for each id, the same in every log and every process."""
    return pd.util.hash_array(players.astype(str).astype(object), categorize=False)


def recording_tick(sizes: np.ndarray) -> float:
    """The step in which positive sizes are recorded, and at least 1e-5 of their median."""
    sizes = sample(sizes[sizes > 0])
    if not len(sizes):
        return 1.0
    finest = 1e-5 * float(np.median(sizes))
    steps = np.diff(np.unique(sizes), prepend=0)
    # Durations are differences of times, so equal ones differ by rounding.
    steps = steps[steps > finest / 10]
    return max(float(np.median(steps[steps < 1.01 * steps.min()])), finest)


def gaps(log: Log) -> np.ndarray:
    """The times from each activity's start to the same player's next."""
    return np.diff(log.start)[np.diff(log.owner) == 0]


def coarse_tick(log: Log) -> float:
    """The clock's tick if a density could spike on its grid, and otherwise zero."""
    if not log.clock.coarse:
        return 0.0
    between = sample(gaps(log))
    matters = log.clock.dated or not len(between) or log.clock.tick >= 0.003 * np.median(between)
    return log.clock.tick if matters else 0.0


def spread_starts(log: Log, tick: float) -> np.ndarray:
    """Starts moved to a place within their `tick` that depends only on the player and the tick."""
    if not tick:
        return log.start
    ticks = np.floor(log.start / tick + 0.01).astype(np.int64).view(np.uint64)
    keys = pd.util.hash_array(id_hashes(log.players)[log.owner] ^ ticks)
    return log.start + tick * (keys / 2.0**64)
