"""A simulated sports game, with the summary statistics of Table EC.2 and a known match effect.

The process is not the one that `fit` assumes. Between sessions, a player who has not quit logs
in at the rate

    (keenness * novelty(t) * (1 + matches(t)) + urge(t)) * rhythm(t)

where novelty wears off with tenure, each match adds a fading term in proportion to its
highlights, and each session leaves a fading urge that is stronger after long play or a purchase.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_count
from gamedyn_jax.engagement.data.clock import Clock
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outside_events import read_calendar
from gamedyn_jax.engagement.data.reading import read_log

# Times below are hours since the launch, which is a Monday.
LAUNCH = pd.Timestamp("2024-01-08", tz="UTC")
WEEK = 168.0
WINDOW = 20 * WEEK
SEASON = WINDOW + 5 * WEEK
HIGHLIGHTS = (2.0, 3.0, 3.0, 4.0, 5.0, 5.0, 6.0, 7.0, 7.0, 8.0, 10.0, 12.0)
BOOST_PER_HIGHLIGHT = 0.15
MATCH_MEMORY = 18.0
URGE_MEMORY = 12.0
DAILY_SWING = 0.7
WEEKLY_SWING = 0.2
MOST_PLAYERS = 1_000_000


@dataclass(frozen=True)
class _Players:
    """What each player is like, then where each stands. Every field has shape (players,)."""

    first: np.ndarray
    quits: np.ndarray
    keenness: np.ndarray
    favourite_hour: np.ndarray
    play_taste: np.ndarray
    purchase_taste: np.ndarray
    free_from: np.ndarray
    urge: np.ndarray
    played: np.ndarray
    bought: np.ndarray


def example_log(players: int = 2020, seed: int = 0) -> Log:
    """Twenty weeks of sessions, with hours played, `purchases` and a calendar of matches.

    The calendar runs five weeks past the log. Those matches' `highlights` and
    `score_difference` are unknown. Highlights raise logins; the score difference does nothing.
    """
    matches, sessions, _, _ = _history(players, seed)
    calendar = read_calendar(
        matches.assign(kickoff=_dates(matches.kickoff.to_numpy())),
        time="kickoff",
        marks=["highlights", "score_difference"],
    )
    start = sessions.start.to_numpy()
    table = sessions.assign(start=_dates(start), end=_dates(start + sessions.hours.to_numpy()))
    return read_log(
        table,
        player="player",
        time="start",
        end="end",
        counts=["purchases"],
        calendar=calendar,
        observed_until=LAUNCH + pd.Timedelta(hours=WINDOW),
    )


def example_match_effect(
    players: int = 2020, seed: int = 0, horizon: str = "14D", paths: int = 100
) -> pd.DataFrame:
    """What cancelling every match after the end of `example_log(players, seed)` truly does.

    The simulation is continued `paths` times with and without them, their highlights drawn from
    past ones. Columns: quantity, baseline (with the matches), change, and the change's Monte
    Carlo error, to set beside `model.what_if(...).totals`.
    """
    stop = WINDOW + Clock(dated=True).span(horizon)
    paths = check_count("paths", paths, least=2)
    if stop > SEASON:
        raise InputError("The example's calendar ends after five weeks. Use a shorter horizon.")
    matches, _, population, rng = _history(players, seed)
    kickoff, highlights = matches.kickoff.to_numpy(), matches.highlights.to_numpy()
    past = kickoff < WINDOW

    def totals(future: np.ndarray | float) -> list[float]:
        season = np.where(past, highlights, future)
        sessions, _ = _advance(population, kickoff, season, (WINDOW, stop), rng)
        return [len(sessions), sessions.hours.sum(), sessions.purchases.sum()]

    held = np.array([totals(rng.choice(highlights[past], len(past))) for _ in range(paths)])
    change = np.array([totals(0.0) for _ in range(paths)]) - held
    return pd.DataFrame(
        {
            "quantity": ["activities", "hours", "purchases"],
            "baseline": held.mean(axis=0),
            "change": change.mean(axis=0),
            "error": change.std(axis=0, ddof=1) / np.sqrt(paths),
        }
    )


def _dates(hours: np.ndarray) -> pd.DatetimeIndex:
    return LAUNCH + pd.to_timedelta(np.rint(hours * 3600).astype(np.int64), unit="s")


def _history(
    players: int, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame, _Players, np.random.Generator]:
    """The matches, the window's sessions, the players at its end, and the generator."""
    if check_count("players", players) > MOST_PLAYERS:
        raise InputError(f"The example has at most {MOST_PLAYERS:,} players. Ask for fewer.")
    rng = np.random.default_rng(seed)
    matches = _matches(rng)
    kickoff, highlights = matches.kickoff.to_numpy(), matches.highlights.fillna(0).to_numpy()
    sessions, population = _advance(_newcomers(players, rng), kickoff, highlights, (0, WINDOW), rng)
    return matches, sessions, population, rng


def _matches(rng: np.random.Generator) -> pd.DataFrame:
    """Twelve matches on random days of every five weeks, so that seeds are about equally busy."""
    blocks = range(0, int(SEASON // 24), 35)
    day = np.concatenate([first + np.sort(rng.choice(35, 12, replace=False)) for first in blocks])
    kickoff = 24.0 * day + rng.integers(12, 22, len(day))
    marks = pd.DataFrame(
        {
            "highlights": np.concatenate([rng.permutation(HIGHLIGHTS) for _ in blocks]),
            "score_difference": rng.poisson(1.4, len(day)).astype(float),
        }
    )
    return pd.DataFrame({"kickoff": kickoff}).join(marks[kickoff < WINDOW])


def _newcomers(players: int, rng: np.random.Generator) -> _Players:
    first = 10 * WEEK * rng.random(players) ** 2
    return _Players(
        first=first,
        quits=first + rng.exponential(70 * WEEK, players),
        keenness=rng.gamma(3.5, 0.0263 / 3.5, players),
        favourite_hour=rng.normal(19.0, 2.5, players),
        play_taste=rng.normal(size=players),
        purchase_taste=rng.normal(size=players),
        free_from=first,
        urge=np.zeros(players),
        played=np.zeros(players, bool),
        bought=np.zeros(players, bool),
    )


def _advance(
    players: _Players,
    kickoff: np.ndarray,
    highlights: np.ndarray,
    span: tuple[float, float],
    rng: np.random.Generator,
) -> tuple[pd.DataFrame, _Players]:
    """Sessions that begin in the `span`, by Ogata's thinning, and the players afterwards."""
    start, stop = span
    edges = np.concatenate([[0.0], kickoff, [np.inf]])
    since_match = edges[:-1, None] - kickoff[None, :]
    fading = np.where(since_match >= 0, np.exp(-np.abs(since_match) / MATCH_MEMORY), 0.0)
    boost_at_edge = BOOST_PER_HIGHLIGHT * fading @ highlights
    players = replace(
        players,
        **{
            name: getattr(players, name).copy()
            for name in ("free_from", "urge", "played", "bought")
        },
    )

    def drive(who: np.ndarray, time: np.ndarray, edge: np.ndarray) -> np.ndarray:
        """The rate without its rhythm. It only falls until the next match or session."""
        novelty = 0.6 + 0.6 * np.exp(-(time - players.first[who]) / (6 * WEEK))
        boost = boost_at_edge[edge] * np.exp(-(time - edges[edge]) / MATCH_MEMORY)
        urge = players.urge[who] * np.exp(-(time - players.free_from[who]) / URGE_MEMORY)
        return players.keenness[who] * novelty * (1 + boost) + urge

    arriving = np.flatnonzero(players.first >= start)
    rows = [_play(players, arriving, players.first[arriving], rng)]
    now, last = np.maximum(players.free_from, start), np.minimum(players.quits, stop)
    who = np.flatnonzero(now < last)
    while len(who):
        edge = np.searchsorted(edges, now[who], side="right") - 1
        bound = drive(who, now[who], edge) * (1 + DAILY_SWING) * (1 + WEEKLY_SWING)
        limit = np.minimum(edges[edge + 1], last[who])
        time = np.minimum(now[who] + rng.exponential(size=len(who)) / bound, limit)
        daily = 1 + DAILY_SWING * np.cos(2 * np.pi * (time - players.favourite_hour[who]) / 24)
        weekly = 1 + WEEKLY_SWING * np.cos(2 * np.pi * (time - 6 * 24) / WEEK)
        rate = drive(who, time, edge) * daily * weekly
        accepted = (time < limit) & (rng.random(len(who)) * bound < rate)
        rows.append(_play(players, who[accepted], time[accepted], rng))
        now[who] = np.maximum(time, players.free_from[who])
        who = who[now[who] < last[who]]
    columns = map(np.concatenate, zip(*rows, strict=True))
    names = ("player", "start", "hours", "purchases")
    return pd.DataFrame(dict(zip(names, columns, strict=True))), players


def _play(
    players: _Players, who: np.ndarray, time: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """Draw one session, timed to the second, for each of `who`, and update where they stand."""
    play, purchase = players.play_taste[who], players.purchase_taste[who]
    played = rng.random(len(who)) < expit(1.2 + 0.6 * play + 0.5 * players.played[who])
    length = rng.lognormal(0.44 + 0.43 * play, 0.72)
    hours = played * np.ceil(3600 * length) / 3600
    bought = rng.random(len(who)) < expit(-1.79 + 0.92 * purchase + 0.6 * players.bought[who])
    purchases = bought * (
        1 + rng.negative_binomial(0.8, 0.8 / (0.8 + np.exp(0.3 * purchase - 0.05)))
    )

    start = np.floor(3600 * time) / 3600
    free_from = start + hours + 2 / 3600
    left = np.exp(-(free_from - players.free_from[who]) / URGE_MEMORY)
    fresh = (0.08 + 0.07 * np.log1p(hours) + 0.08 * bought) / URGE_MEMORY
    players.urge[who] = players.urge[who] * left + fresh
    players.free_from[who], players.played[who], players.bought[who] = free_from, played, bought
    return who, start, hours, purchases
