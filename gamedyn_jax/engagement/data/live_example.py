"""A simulated game with live events whose effects are known."""

import numpy as np
import pandas as pd

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_count
from gamedyn_jax.engagement.data.examples import LAUNCH
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outside_events import read_calendar
from gamedyn_jax.engagement.data.reading import read_log

_DAYS, _LENGTH, _MOST_PLAYERS = 140, 3, 100_000
_WEEKDAYS = np.array([0.9, 0.9, 0.9, 0.95, 1.05, 1.2, 1.1])
_STARTS = {
    "gift": [12, 38, 57, 81, 104, 127],
    "newsletter": [8, 24, 46, 65, 90, 108, 121],
    "sale": [16, 42, 61, 87, 111, 130],
    "tournament": [4, 19, 23, 34, 49, 53, 69, 74, 94, 98, 116, 134],
}


def example_live_log(players: int = 1000, seed: int = 0) -> Log:
    """Twenty weeks of sessions with `spend` and a `platform`, and three-day events of four kinds.

    A tournament adds 40% to sessions, or 15% within a week of the last one's start. A gift, for
    mobile players only, adds 20% to theirs. A sale doubles the chance of a purchase, and takes as
    much from the next week. A newsletter does nothing. All players share each day's luck.
    """
    if check_count("players", players) > _MOST_PLAYERS:
        raise InputError(f"The example has at most {_MOST_PLAYERS:,} players. Ask for fewer.")
    rng, days, mobile = np.random.default_rng(seed), np.arange(_DAYS), np.arange(players) % 2 == 0

    def running(kind: str, delay: int = 0, length: int = _LENGTH) -> np.ndarray:
        since = days - np.array(_STARTS[kind])[:, None] - delay
        return (since >= 0) & (since < length)

    rested = np.diff(_STARTS["tournament"], prepend=-_DAYS) > 7
    shared = (1 + np.where(rested, 0.4, 0.15) @ running("tournament")) * _WEEKDAYS[days % 7]
    rates = rng.gamma(1.5, 0.4, (players, 1)) * (days < rng.exponential(500, (players, 1)))
    rates *= (
        shared
        * rng.lognormal(0, 0.03, _DAYS)
        * (1 + 0.2 * np.outer(mobile, running("gift").any(0)))
    )
    player, day = np.divmod(np.repeat(np.arange(rates.size), rng.poisson(rates).ravel()), _DAYS)
    buying = 0.25 * (1 + (running("sale") - _LENGTH / 7 * running("sale", _LENGTH, 7)).sum(0))
    seconds = 86400 * (day + rng.beta(3, 2, len(day)))
    sessions = {
        "player": player,
        "time": LAUNCH + pd.to_timedelta(seconds.astype(int), "s"),
        "spend": (rng.random(len(day)) < buying[day]) * rng.choice([1.99, 2.99, 4.99], len(day)),
        "platform": np.where(mobile[player], "mobile", "pc"),
    }
    events = pd.Series(_STARTS).explode().rename_axis("kind").reset_index(name="day")
    events["time"] = LAUNCH + pd.to_timedelta(events["day"].astype(int), "D")
    events["end"] = events["time"] + pd.Timedelta(days=_LENGTH)
    events["platform"] = np.where(events["kind"] == "gift", "mobile", "")
    return read_log(
        pd.DataFrame(sessions),
        amounts=["spend"],
        calendar=read_calendar(events, end="end", kind="kind", audience=["platform"]),
        observed_until=LAUNCH + pd.Timedelta(days=_DAYS),
    )
