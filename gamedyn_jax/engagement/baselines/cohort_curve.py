"""Two spreadsheet forecasts of the whole game by day: a cohort curve, and the last week repeated.

Both give the rows of `Forecast.daily` with newcomers, without intervals, and rest on whole days.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import by_day, whole_days
from gamedyn_jax.engagement.data.periods import WEEK

_MEMORY = 14
"""A day's weight in the curve falls by a factor of e in so many days."""
_RATES = 4 * WEEK
"""The days from which activities and marks per active player are taken."""


class _Days(NamedTuple):
    edges: np.ndarray
    """Of the log's days, without a last one that is cut short."""
    ahead: np.ndarray
    """When each day of the forecast begins."""
    places: np.ndarray
    """Each of those, counted from the log's first day."""

    @classmethod
    def of(cls, past: Log, horizon: str | float) -> "_Days":
        clock, stop = past.clock, past.end + past.clock.span(horizon)
        edges, ahead = clock.day_edges(past.start.min(), stop), clock.day_edges(past.end, stop)
        seen = np.append(edges[edges < past.end], past.end)
        if len(seen) > 2 and not whole_days(clock, seen)[-1]:
            seen = seen[:-1]
        return cls(seen, ahead[:-1], np.searchsorted(edges, ahead[:-1], side="right") - 1)


def last_week(past: Log, horizon: str | float) -> pd.DataFrame:
    """Every day is as the same weekday last was, newcomers included."""
    days = _Days.of(past, horizon)
    week = by_day(past, days.edges[-WEEK - 1 :])
    repeated = week.iloc[(days.places - len(days.edges) + 1) % len(week)]
    return repeated.assign(day=past.clock.show(days.ahead)).reset_index(drop=True)


def cohort_curve(
    past: Log, horizon: str | float, installs: ArrayLike | None = None
) -> pd.DataFrame:
    """Each day's arrivals times the `retention` at their age, summed over all cohorts.

    Cohorts over a week old are scaled to match their own last week. Activities and marks are the
    active players times the last four weeks' amount per active player.

    Args:
        installs: The players first seen on each day of the forecast. By default, the last week's
            mean.
    """
    days = _Days.of(past, horizon)
    active = _by_cohort(past, days.edges)
    seen, total = len(active), max(days.places[-1] + 1, len(active))
    sizes = np.append(active.diagonal(), np.full(total - seen, active.diagonal()[-WEEK:].mean()))
    if installs is not None:
        if np.shape(installs) != days.places.shape:
            raise InputError(f"Give the installs of each of the {len(days.places):,} days.")
        coming = days.places >= seen
        sizes[days.places[coming]] = np.asarray(installs)[coming]
    curve, old = _curve(active, total), np.arange(max(seen - WEEK, 0))
    lately = curve[np.arange(len(old), seen)[None] - old[:, None]].sum(1)
    weights = sizes.copy()
    weights[old] = active[old, len(old) :].sum(1) / np.maximum(lately, 1e-9)
    players = np.convolve(weights, curve)[days.places]
    recent = by_day(past, days.edges[-_RATES - 1 :]).drop(columns="day").sum()
    rates = recent / max(recent["active_players"], 1)
    frame = pd.DataFrame(np.outer(players, rates), columns=rates.index)
    frame.insert(0, "day", past.clock.show(days.ahead))
    return frame.assign(new_players=sizes[days.places] * _share_new(recent, active))


def retention(past: Log, ages: ArrayLike) -> np.ndarray:
    """The share of a cohort that is active at some `ages` in days.

    It is as observed for the first week and a power law after, with recent days weighted more.
    The log's first day is left out, since its players may be of any age.
    """
    edges = _Days.of(past, "1D" if past.clock.dated else 1).edges
    return _curve(_by_cohort(past, edges), int(np.max(ages)) + 1)[np.asarray(ages)]


def _share_new(recent: pd.Series, active: np.ndarray) -> float:
    """Of the players first seen lately, the share who had not installed before the log began."""
    return recent["new_players"] / max(active.diagonal()[-_RATES:].sum(), 1)


def _by_cohort(past: Log, edges: np.ndarray) -> np.ndarray:
    """(first day, day): how many players were active."""
    days, day = len(edges) - 1, np.searchsorted(edges, past.start, side="right") - 1
    opens = (np.diff(day, prepend=-1) != 0) | (np.diff(past.owner, prepend=-1) != 0)
    cells = (day[past.offsets[:-1]][past.owner] * days + day)[opens & (day < days)]
    return np.bincount(cells, minlength=days * days).reshape(days, days).astype(float)


def _curve(active: np.ndarray, length: int) -> np.ndarray:
    active = active[1:, 1:] if active[1:].any() else active
    days, sizes = len(active), active.diagonal()
    weight = np.exp((np.arange(days) - days) / _MEMORY)
    back = np.array([active.diagonal(age) @ weight[age:] for age in range(days)])
    exposed = np.array([sizes[: days - age] @ weight[age:] for age in range(days)])
    observed, curve = back / np.maximum(exposed, 1e-300), np.zeros(length)
    if len(ages := np.flatnonzero(back[1:]) + 1) > 1:
        slope, level = np.polyfit(np.log(ages), np.log(observed[ages]), 1, w=np.sqrt(back[ages]))
        curve[1:] = np.minimum(np.exp(level) * np.arange(1, length) ** slope, 1)
    known = np.flatnonzero(exposed[: min(WEEK + 1, length)])
    curve[known] = observed[known]
    return curve
