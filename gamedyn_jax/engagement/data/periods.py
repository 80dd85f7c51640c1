"""The periods in which activities are counted, usually days, and which of them were recorded."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gamedyn_jax.core.times import HOUR, from_wall, to_wall
from gamedyn_jax.engagement.data import resolution
from gamedyn_jax.engagement.data.log import Log

WEEK = 7
_DAY = 24.0
_PARTS = 24
_UNDATED = (64, 1000)
"""An undated log has about the first number of periods, or its own ticks up to the second."""
_OUTAGE = 0.2
_FEWEST_USUAL = 20
"""A period with under `_OUTAGE` of its usual players was not recorded, if those are this many."""


@dataclass(frozen=True)
class Periods:
    """Local days, or where a log has none, stretches of one length. Times are internal."""

    length: float
    origin: float
    """When period 0 begins, on the local clock. It holds the end of the log that was measured."""
    timezone: str | None
    profile: list[float]
    """The share of a period's activities that start before each of some even steps through it."""

    @classmethod
    def of(cls, log: Log) -> Self:
        """The periods that suit `log`."""
        tick, first = resolution.coarse_tick(log), float(log.start.min())
        if log.clock.dated:
            length = max(tick, _DAY)
            periods = cls(length, 0.0, log.clock.timezone, [0.0, 1.0])
            if tick > _DAY:
                periods = replace(periods, origin=float(periods._local(first)))
        else:
            span = log.end - first or 1.0
            length = span / _UNDATED[0]
            if tick:
                length = tick * (1 if span / tick <= _UNDATED[1] else round(length / tick))
            periods = cls(length, first if tick else log.end, None, [0.0, 1.0])
        periods = replace(periods, origin=periods.origin + length * int(periods.index(log.end)))
        if not log.clock.dated or tick >= length:
            return periods
        within = periods._position(resolution.sample(resolution.spread_starts(log, tick))) % 1
        shares = np.cumsum(np.histogram(within, _PARTS, (0, 1))[0] + 1)
        return replace(periods, profile=[0.0, *(shares / shares[-1]).tolist()])

    def _local(self, times: Any, convert: Any = to_wall) -> np.ndarray:
        times = np.asarray(times, float)
        if self.timezone in (None, "UTC"):
            return times
        return convert(np.round(times.ravel() * HOUR), self.timezone).reshape(times.shape) / HOUR

    def _position(self, times: Any) -> np.ndarray:
        # A time on an edge, but for rounding, belongs to the period that begins there.
        return (self._local(times) - self.origin) / self.length + 1e-10

    def index(self, times: Any) -> np.ndarray:
        """The period that holds each time."""
        return np.floor(self._position(times)).astype(np.int32)

    def start(self, index: Any) -> np.ndarray:
        """When each period begins."""
        return self._local(self.origin + self.length * np.asarray(index, float), from_wall)

    def elapsed(self, times: Any) -> np.ndarray:
        """Each time's period, plus the share of a period's usual activity that comes before it."""
        index, within = np.divmod(self._position(times), 1)
        return index + np.interp(within, np.linspace(0, 1, len(self.profile)), self.profile)

    def time(self, elapsed: Any) -> np.ndarray:
        """The inverse of `elapsed`."""
        index, share = np.divmod(elapsed, 1)
        return self.start(
            index + np.interp(share, self.profile, np.linspace(0, 1, len(self.profile)))
        )

    def returns(self, log: Log, latest: np.ndarray | None = None) -> pd.Series:
        """By period, to the log's end: how many players were active who had come earlier.

        `latest` is when each player was last seen before the log, or NaN.
        """
        period, end = self.index(log.start), int(self.index(log.end))
        before, heads = np.roll(period, 1), np.flatnonzero(np.diff(log.owner, prepend=-1))
        earlier = np.nan if latest is None else latest[log.owner[heads]]
        before[heads] = self.index(np.fmin(earlier, log.start[heads]))
        first = period.min(initial=end)
        counts = np.bincount(period[period != before] - first, minlength=end - first + 1)
        return pd.Series(counts, range(first, end + 1))


def outages(returns: pd.Series) -> dict[int, float]:
    """The whole periods in which the log broke down, each with the share that it still recorded.

    `returns` is from `Periods.returns`. A weekday that is always quiet is no outage, nor is a fall
    from which the game does not recover, unless nobody at all was logged.
    """
    counts = returns.iloc[1:-1].astype(float)
    weeks = pd.concat([counts.shift(WEEK * n) for n in (-4, -3, -2, -1, 1, 2, 3, 4)], axis=1)
    before = counts[counts > 0].rolling(WEEK, 1).median().reindex(counts.index).ffill().shift()
    later = counts[::-1].rolling(2 * WEEK, 1).max()[::-1].where(counts > 0)
    usual = pd.concat([weeks.median(axis=1), before, later], axis=1).min(axis=1)
    share = counts / usual.where(before.notna() & (usual >= _FEWEST_USUAL))
    lost = share < _OUTAGE
    # An outage seldom begins or ends at midnight.
    touched = lost.rolling(3, 1, center=True).max().astype(bool) & (share < 1 - _OUTAGE)
    return share[touched].to_dict()
