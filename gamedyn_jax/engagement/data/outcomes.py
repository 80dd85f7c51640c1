"""What happened after a cut-off, and how far forecasts were from it.

An activity belongs, with its whole duration and marks, to the window in which it starts. A
missing duration or mark counts as the mean of those recorded in the same window.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.data.clock import Clock
from gamedyn_jax.engagement.data.log import Log, mark_columns

LEVEL = 0.9


class Window(NamedTuple):
    """What happened after one cut-off, and each method's forecast of it, in the same rows."""

    actual: pd.DataFrame
    forecasts: Mapping[str, pd.DataFrame]


def quantities(log: Log) -> dict[str, np.ndarray]:
    """Hours, counts and amounts by name. An open session that has only just begun is unknown."""
    return {name: np.where(log.open & (x == 0), np.nan, x) for name, x in mark_columns(log).items()}


def finished(log: Log) -> dict[str, np.ndarray]:
    """`quantities`, with NaN for sessions that are still open."""
    return {name: np.where(log.open, np.nan, values) for name, values in quantities(log).items()}


def window_sums(log: Log, start: float, stop: float) -> pd.DataFrame:
    """Activities, hours and marks of every player of `log` in [start, stop), in internal time."""
    inside = (log.start >= start) & (log.start < stop)
    return _sums(log, inside, log.owner[inside], len(log.players))


def actuals(log: Log, cutoff: Any, horizon: str | float = "14D") -> pd.DataFrame:
    """What the players of `log.before(cutoff)`, in that order, did over the horizon.

    Columns: player, activities, hours and each mark; NaN for a player whose observation ends
    before the horizon does.
    """
    return window_actuals(log, *window(log, cutoff, horizon))


def window_actuals(log: Log, start: float, stop: float) -> pd.DataFrame:
    """`actuals` for a window in internal time."""
    sums = window_sums(log, start, stop)
    sums.loc[log.until + 1e-9 * (stop - start) < stop] = np.nan
    sums.insert(0, "player", log.players)
    return sums[_known(log, start)].reset_index(drop=True)


def daily_actuals(
    log: Log, cutoff: Any, horizon: str | float = "14D", *, newcomers: bool = False
) -> pd.DataFrame:
    """The same players' outcomes by day: day, active_players, activities, hours and each mark.

    With `newcomers` it is the whole game, and has new_players, as in `Forecast.daily`.
    """
    edges = log.clock.day_edges(*window(log, cutoff, horizon))
    if newcomers:
        return by_day(log, edges)
    return by_day(log.select(_known(log, edges[0])), edges).drop(columns="new_players")


def by_day(log: Log, edges: np.ndarray) -> pd.DataFrame:
    """Everyone's outcomes between `edges`. Those who installed before the log began are not new."""
    days, players = len(edges) - 1, max(len(log.players), 1)
    inside = (log.start >= edges[0]) & (log.start < edges[-1])
    day = np.searchsorted(edges, log.start[inside], side="right") - 1
    visits = pd.unique(day * players + log.owner[inside])
    sums = _sums(log, inside, day, days)
    sums.insert(0, "active_players", np.bincount(visits // players, minlength=days))
    sums.insert(0, "day", log.clock.show(edges[:-1]))
    new = np.zeros(len(log), bool)
    new[log.offsets[:-1]] = True
    if log.installed is not None and len(log):
        first = log.start.min()
        opened = log.clock.day_edges(first - 48, first + 1e-6)[-2] if log.clock.dated else first
        new &= ~(log.installed < opened)[log.owner]
    return sums.assign(new_players=np.bincount(day[new[inside]], minlength=days))


def whole_days(clock: Clock, edges: np.ndarray) -> np.ndarray:
    """Which days between `edges` are not cut short, other than by an hour or two."""
    lengths = np.diff(edges)
    return lengths >= 0.9 * (24 if clock.dated else lengths.max(initial=1))


def score_forecasts(actual: pd.DataFrame, forecasts: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Each method's errors on each quantity that it forecasts, paired with the first method's.

    `actual` comes from `actuals`, and each forecast has the same rows. Columns: quantity, method,
    rmse, mae, total_error (a share of the actual total), and ratio, ratio_low, ratio_high: the
    first method's RMSE over this one's, with a 90% interval. Below 1, the first is the better.
    """
    for method, forecast in forecasts.items():
        matches = len(forecast) == len(actual) and (
            "player" not in forecast or np.array_equal(forecast["player"], actual["player"])
        )
        if not matches:
            raise InputError(
                f"The forecast {method!r} is not for the players of the actuals, in their order. "
                "Forecast from log.before(cutoff), with the cut-off given to actuals."
            )
    rows = []
    for quantity in actual.columns.drop("player"):
        seen = actual[quantity].notna().to_numpy()
        truth = actual[quantity].to_numpy()[seen]
        player = pd.factorize(actual["player"][seen])[0]
        errors = {
            method: forecast[quantity].to_numpy()[seen] - truth
            for method, forecast in forecasts.items()
            if quantity in forecast and seen.any()
        }
        for method, error in errors.items():
            ratio = _rmse_ratio(next(iter(errors.values())), error, player)
            total = error.sum() / truth.sum() if truth.sum() else np.nan
            rmse, mae = np.sqrt(np.mean(error**2)), np.mean(np.abs(error))
            rows.append((quantity, method, rmse, mae, total, *ratio))
    names = ["quantity", "method", "rmse", "mae", "total_error"]
    return pd.DataFrame(rows, columns=[*names, "ratio", "ratio_low", "ratio_high"])


def score_windows(windows: Sequence[Window]) -> pd.DataFrame:
    """`score_forecasts` over several windows together. Intervals allow for recurring players."""
    forecasts = {
        method: pd.concat([own.forecasts[method] for own in windows])
        for method in windows[0].forecasts
    }
    return score_forecasts(pd.concat([own.actual for own in windows]), forecasts)


def _rmse_ratio(first: np.ndarray, second: np.ndarray, player: np.ndarray) -> tuple[float, ...]:
    """RMSE of `first` over `second`, and its interval by the delta method, clustered by player."""
    ours, theirs = np.bincount(player, first**2), np.bincount(player, second**2)
    if not (ours.any() and theirs.any()) or len(ours) < 2:
        return (np.nan,) * 3
    influence = (ours / ours.mean() - theirs / theirs.mean()) / 2
    margin = ndtri((1 + LEVEL) / 2) * influence.std(ddof=1) / np.sqrt(len(ours))
    ratio = np.sqrt(ours.sum() / theirs.sum())
    return ratio, ratio * np.exp(-margin), ratio * np.exp(margin)


def window(log: Log, cutoff: Any, horizon: str | float) -> tuple[float, float]:
    """The internal times that begin and end a horizon, which the log must cover."""
    start = log.clock.floor(log.clock.time(cutoff), float(log.start[0]))
    stop = start + log.clock.span(horizon)
    if stop > log.end + 1e-9 * (stop - start):
        end, wanted = log.clock.show(np.array([log.end, stop]))
        raise InputError(
            f"The log ends at {end}, before the horizon does ({wanted}). "
            "Choose an earlier cut-off or a shorter horizon."
        )
    return start, stop


def _known(log: Log, time: float) -> np.ndarray:
    """Which players were first seen before `time`."""
    return log.start[log.offsets[:-1]] < time


def _sums(log: Log, inside: np.ndarray, group: np.ndarray, groups: int) -> pd.DataFrame:
    sums = {"activities": np.bincount(group, minlength=groups).astype(float)}
    for name, values in quantities(log).items():
        recorded = pd.Series(values[inside])
        sums[name] = np.bincount(group, recorded.fillna(recorded.mean()), minlength=groups)
    return pd.DataFrame(sums, dtype=float)
