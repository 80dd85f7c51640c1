"""Logs from simple processes that are not the model, each with the future that it truly has."""

from typing import NamedTuple

import numpy as np
import pandas as pd

START, DAY = pd.Timestamp("2023-03-06", tz="UTC"), pd.Timedelta(days=1)


class Case(NamedTuple):
    """The rows that are known, and those of their players over the next `days`."""

    past: pd.DataFrame
    future: pd.DataFrame
    days: int

    @classmethod
    def split(cls, rows: pd.DataFrame, known: int, days: int) -> "Case":
        day = (rows["time"] - START) / DAY
        past, future = rows[day < known], rows[day.between(known, known + days, "left")]
        return cls(past, future[future["player"].isin(past["player"])], days)


def rows_of(counts: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """A row at a random time of day for each activity in a (players, days) table."""
    player, day = np.repeat(np.nonzero(counts), counts[counts > 0], axis=1)
    seconds = (86400 * (day + rng.random(len(day)))).astype(int)
    return pd.DataFrame({"player": player, "time": START + pd.to_timedelta(seconds, "s")})


def steady(seed: int = 0, players: int = 300) -> Case:
    """Each player has a rate of their own, for ever."""
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.gamma(2, 0.45, (players, 1)), (players, 70))
    return Case.split(rows_of(counts, rng), 56, 14)


def outage(seed: int = 0) -> Case:
    """Steady players, of whom nothing was logged for three of the last five days."""
    past, future, days = steady(seed)
    return Case(past[~past["time"].between(START + 51 * DAY, START + 54 * DAY)], future, days)


def timer_bot(seed: int = 0) -> Case:
    """Steady players, and one who comes every quarter of an hour."""
    past, future, _ = steady(seed)
    bot = pd.DataFrame({"player": -1, "time": pd.date_range(START, periods=70 * 96, freq="15min")})
    return Case.split(pd.concat([past, future, bot]), 56, 14)


def young_game(seed: int = 0) -> Case:
    """All came on one day, three weeks ago, and stay for 20 days on average. A year is wanted."""
    rng = np.random.default_rng(seed)
    staying = np.arange(386) < rng.exponential(20, (1500, 1))
    counts = rng.poisson(rng.gamma(1, 0.3, (1500, 1)) * staying)
    counts[:, 0] = 1
    return Case.split(rows_of(counts, rng), 21, 365)


def subscriptions(seed: int = 0) -> Case:
    """A renewal every 30 days, after which one in ten cancels."""
    rng = np.random.default_rng(seed)
    joined, renewals = rng.uniform(0, 120, (500, 1)), rng.geometric(0.1, (500, 1))
    player, month = np.nonzero(np.arange(10) < renewals)
    seconds = (86400 * (joined[player, 0] + 30 * month)).astype(int)
    rows = pd.DataFrame({"player": player, "time": START + pd.to_timedelta(seconds, "s")})
    return Case.split(rows, 240, 30)


def growing_game(seed: int = 0, players: int = 12_000, known: int = 60) -> Case:
    """Players keep coming, and leave at their own rates. One in ten ever pays."""
    rng, day = np.random.default_rng(seed), np.arange(known + 30)
    born = rng.integers(0, known, (players, 1))
    life = rng.geometric(rng.uniform(0.01, 0.4, (players, 1)))
    rows = rows_of(np.maximum(rng.poisson((day >= born) & (day < born + life)), day == born), rng)
    willing = (rng.random(players) < 0.1)[rows["player"]]
    return Case.split(rows.assign(spend=4.99 * (rng.random(len(rows)) < 0.15 * willing)), known, 30)


def good_month(seed: int = 0) -> Case:
    """Steady, light players, who all came half as often again in the last four weeks."""
    rng = np.random.default_rng(seed)
    lift = np.where((np.arange(154) >= 35) & (np.arange(154) < 63), 1.5, 1)
    counts = rng.poisson(rng.gamma(1, 0.05, (1500, 1)) * lift)
    counts[:, 0] = 1
    return Case.split(rows_of(counts, rng), 63, 91)
