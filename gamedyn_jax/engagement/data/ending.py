"""Where a population's activity ends. Devices with wrong clocks leave a trickle of later rows."""

import numpy as np

_LARGEST_SHARE = 0.1
"""Of the rows, that a trickle can be."""
_THINNER = 10
"""How many times thinner than the activity before it a trickle is, at least."""
_EVIDENCE = 20
"""The fewest rows that give a rate to compare with."""


def population_end(
    start: np.ndarray, player: np.ndarray, tick: float, cycles: tuple[float, ...]
) -> float:
    """The last start before any trickle. `tick` and `cycles` (a day, a week) are on its scale."""
    times = np.sort(start)
    fewest = len(times) - max(1, int(_LARGEST_SHARE * len(times)))
    while (kept := _last_cliff(times, max(fewest, _EVIDENCE), tick, cycles)) is not None:
        if _players_are_back(start, player, times, kept, tick):
            break
        times = times[:kept]
    return float(times[-1])


def _last_cliff(
    times: np.ndarray, fewest: int, tick: float, cycles: tuple[float, ...]
) -> int | None:
    """The most rows, and no fewer than `fewest`, after which the rate falls off a cliff.

    The first half of the later rows must come far more slowly than the rows just before them,
    unlike a fading game's, and than at the same time of earlier days and weeks, unlike a night's.
    """

    def upto(time: np.ndarray) -> np.ndarray:
        return np.searchsorted(times, time, "right")

    kept = fewest + np.flatnonzero(np.diff(times[fewest - 1 :]))
    end, half = times[kept - 1], (len(times) - kept + 1) // 2
    wait, first = times[kept + half - 1] - end, np.maximum(kept - half - _EVIDENCE, 0)
    after, begin = upto(end + wait) - kept, times[first]
    # Rows that share a tick are taken to fill it evenly.
    took = (
        end - begin + tick * (upto(begin) - first) / (upto(begin) - np.searchsorted(times, begin))
    )
    sudden = (kept - first) * wait > _THINNER * after * took
    kept, end, wait, after = kept[sudden], end[sudden], wait[sudden], after[sudden]
    usual = kept
    for cycle in cycles or (None,):
        step = wait if cycle is None else np.ceil(wait / cycle) * cycle
        earlier = end - step * np.arange(1, 4)[:, None]
        rows = np.where(earlier >= times[0] - tick, upto(earlier + wait) - upto(earlier), kept)
        # A stretch without any row was an outage, unless all were like that.
        usual = np.minimum(usual, np.where(rows > 0, rows, rows.max(axis=0)).min(axis=0))
    cliffs = kept[usual >= _THINNER * after + _EVIDENCE]
    return int(cliffs[-1]) if len(cliffs) else None


def _players_are_back(
    start: np.ndarray, player: np.ndarray, times: np.ndarray, kept: int, tick: float
) -> bool:
    """Whether the last rows are the population's return from an outage, at a like pace."""
    since = times[(kept + len(times)) // 2]
    length, end = times[-1] - since + tick, times[kept - 1]
    after = player[(start >= since) & (start <= times[-1])]
    before = player[(start > end - length) & (start <= end)]
    many = 4 * len(np.unique(after)) >= max(_EVIDENCE, len(np.unique(before)))
    return bool(length > 0 and many and 4 * len(after) >= len(before))
