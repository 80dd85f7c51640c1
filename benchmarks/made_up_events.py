"""Made-up calendars, changes planted in real logs, and a game whose response to events is known.

The game is not the model's process. Players differ and quit, everyone shares each day's noise and a
sale moves single purchases instead of multiplying a rate.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outside_events import Calendar, read_calendar
from gamedyn_jax.engagement.data.reading import read_log

LAUNCH = pd.Timestamp("2024-01-01")
LENGTH = 3


def starts(rng: np.random.Generator, days: int, events: int, apart: int = LENGTH) -> np.ndarray:
    """Random days, at least `apart` from each other and three days from either end."""
    slack = days - 6 - events * apart
    return 3 + np.sort(rng.integers(0, slack + 1, events)) + apart * np.arange(events)


def table_of(day: np.ndarray, kind: object, first: pd.Timestamp = LAUNCH) -> pd.DataFrame:
    """Three-day events."""
    time = first + pd.to_timedelta(day, "D")
    return pd.DataFrame({"time": time, "end": time + pd.Timedelta(days=LENGTH), "kind": kind})


def calendar_of(table: pd.DataFrame) -> Calendar:
    """The calendar of a table from `table_of`, with any `player` and `cost`."""
    return read_calendar(table, **{name: name for name in table})


def with_events(log: Log, table: pd.DataFrame) -> Log:
    """`log` with another calendar."""
    return replace(log, calendar=calendar_of(table).on(log.clock))


def days_of(log: Log) -> tuple[pd.Timestamp, np.ndarray]:
    """The log's first date, and each activity's day."""
    day = (log.start // 24).astype(int)
    return pd.Timestamp(int(day.min()), unit="D"), day - day.min()


def covered(day: np.ndarray, first_days: np.ndarray) -> np.ndarray:
    """Whether each day is in an event."""
    return np.isin(day, first_days[:, None] + np.arange(LENGTH))


def bare(log: Log) -> Log:
    """`log` with start times only."""
    return replace(log, counts={}, amounts={}, duration=None, ledger=None)


def repeated(log: Log) -> np.ndarray:
    """Which activities are not their player's first. Only these are changed or counted."""
    return np.diff(log.owner, prepend=-1) == 0


def boosted(log: Log, inside: np.ndarray, among: np.ndarray, rng: np.random.Generator) -> Log:
    """Lose a third of the activities `among` that are not `inside`, which then stand 50% higher."""
    return log._keep(inside | ~among | ~repeated(log) | (rng.random(len(log)) < 2 / 3))


def brought_forward(log: Log, first_days: np.ndarray, rng: np.random.Generator) -> tuple[Log, int]:
    """Move a fifth of the activities of the week after each event into it. Also says how many."""
    _, day = days_of(log)
    start, joined = log.start.copy(), day[log.offsets[log.owner]]
    for first in first_days:
        moved = (day >= first + LENGTH) & (day < first + LENGTH + 7) & (rng.random(len(log)) < 0.2)
        moved &= joined < first
        start[moved] += 24 * (first + rng.integers(LENGTH, size=moved.sum()) - day[moved])
    order = np.lexsort([start, log.owner])
    return replace(bare(log), start=start[order]), int((start != log.start).sum())


@dataclass(frozen=True)
class Game:
    """A log without events, to which `play` adds them."""

    players: int = 1000
    days: int = 180
    noise: float = 0.06

    def ordinary(self, rng: np.random.Generator) -> np.ndarray:
        """(players, days) expected activities, before the shared noise."""
        day = np.arange(self.days)
        week = np.array([0.9, 0.9, 0.9, 0.95, 1.05, 1.2, 1.1])[day % 7]
        staying = day < rng.exponential(400, (self.players, 1))
        return rng.gamma(1.0, 0.6, (self.players, 1)) * staying * week

    def play(self, rates: np.ndarray, rng: np.random.Generator) -> Log:
        """Activities at those rates, a twentieth of them with some `spend`."""
        days = rates.shape[1]
        spells = np.convolve(rng.normal(size=days + 19), 0.7 ** np.arange(20), "valid")
        shared = self.noise * (0.8 * rng.normal(size=days) + 0.6 * spells * np.sqrt(0.51))
        rates = rates * np.exp(shared - self.noise**2 / 2)
        cell = np.repeat(np.arange(rates.size), rng.poisson(rates).ravel())
        player, day = np.divmod(cell, days)
        seconds = ((day + rng.beta(3, 2, len(cell))) * 86400).astype(int)
        spend = (rng.random(len(cell)) < 0.05) * rng.lognormal(1, 1, len(cell)).round(2)
        time = LAUNCH + pd.to_timedelta(seconds, "s")
        return read_log(
            pd.DataFrame({"player": player, "time": time, "spend": spend}),
            amounts=["spend"],
            observed_until=LAUNCH + pd.Timedelta(days=days),
        )
