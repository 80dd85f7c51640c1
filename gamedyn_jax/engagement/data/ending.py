"""When observation ends: as stated, or else where the population's activity does.

Devices with wrong clocks leave a trickle of rows after that.
"""

import warnings
from typing import Any

import numpy as np

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_limit
from gamedyn_jax.core.tables import Table
from gamedyn_jax.core.times import DAY, HOUR, to_wall
from gamedyn_jax.engagement.data import cleaning
from gamedyn_jax.engagement.data.cleaning import Rows
from gamedyn_jax.engagement.data.clock import Clock

_PARTIAL_DAY = "rows on a partly logged last day"
_LARGEST_SHARE = 0.1
"""Of the rows, that a trickle can be."""
_THINNER = 10
"""How many times thinner than the activity before it a trickle is, at least."""
_EVIDENCE = 20
"""The fewest rows that give a rate to compare with."""


def close_windows(
    rows: Rows, table: Table, clock: Clock, observed_until: Any, players: int
) -> np.ndarray:
    """Each player's end of observation as an internal time. Later rows are dropped."""
    scale = HOUR if clock.dated else 1.0
    if observed_until is None:
        _drop_trickle(rows, clock)
        _note_last_day(rows, clock)
        return np.repeat(clock.tick_end(rows["start"].max(keepdims=True) / scale), players)
    until = np.full(players, -np.inf)
    column = window_column(table, observed_until)
    if column is not None:
        np.fmax.at(until, rows["player"], rows.columns.pop("until") / scale)
        unknown = rows["row"][np.isinf(until)[rows["player"]]]
        table.refuse(column, table.mask(unknown), "is empty for some players", "Fill it in.")
    elif by_last_event(observed_until):
        latest = np.fmax(rows["start"], rows.columns.get("end", np.nan))
        np.maximum.at(until, rows["player"], latest / scale)
    else:
        until[:] = clock.time(observed_until)
    rows.drop("rows after observed_until dropped", rows["start"] / scale > until[rows["player"]])
    if not len(rows["start"]):
        raise InputError(
            f"No activity starts by observed_until={observed_until!r}. Give a later time."
        )
    if clock.dated:
        years = (until.max() - rows["start"].min() / scale) / (365.25 * 24)
        check_limit("years", years, "Check `observed_until` for placeholder dates.")
    # A row's whole tick was observed.
    lasts = np.append(rows.firsts()[1:], len(rows["player"])) - 1
    covered = clock.tick_end(rows["start"][lasts] / scale)
    if column is None and not by_last_event(observed_until):
        return np.maximum(until, covered.max())
    np.maximum.at(until, rows["player"][lasts], covered)
    return until


def window_column(table: Table, observed_until: Any) -> str | None:
    """The column that `observed_until` names, if it is neither a time nor "last_event"."""
    if not isinstance(observed_until, str) or observed_until == "last_event":
        return None
    if observed_until in table.names or not any(map(str.isdigit, observed_until)):
        return observed_until
    return None


def by_last_event(observed_until: Any) -> bool:
    """Whether each player's observation ends with their last activity."""
    return isinstance(observed_until, str) and observed_until == "last_event"


def _drop_trickle(rows: Rows, clock: Clock) -> None:
    """Drop the rows after the population's activity ends, lest that time be taken for silence."""
    scale, cycles = (HOUR, (DAY, 7 * DAY)) if clock.dated else (1.0, ())
    end = population_end(rows["start"], rows["player"], clock.tick * scale, cycles)
    rule = "rows after the population's end dropped"
    rows.drop(rule, rows["start"] > end)
    if rows.cleaning[rule]:
        warnings.warn(
            f"Dropped {rows.cleaning[rule]:,} row(s) dated after {clock.show(end / scale)}, where "
            "nearly all activity ends. If their clocks are right, give `observed_until`.",
            stacklevel=4,
        )


def _note_last_day(rows: Rows, clock: Clock) -> None:
    """Count the rows of a last day that the log covers only in part.

    With times of day the window simply ends at the last start. With dates only it cannot end
    within a day, so a day that is plainly incomplete is left out.
    """
    if not clock.dated:
        return
    start = rows["start"]
    last = start.max(keepdims=True)
    if clock.tick >= 24:
        thin = clock.tick == 24 and cleaning.thin_last_day(start)
        rows.drop(f"{_PARTIAL_DAY} dropped", thin & (start == last))
    else:
        hour = to_wall(last, clock.timezone) % DAY
        rows.count(_PARTIAL_DAY, (hour + clock.tick * HOUR < 23 * HOUR) & (start >= last - hour))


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
