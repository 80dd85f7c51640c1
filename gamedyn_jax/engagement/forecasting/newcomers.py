"""Players who have yet to come: how many, of what kind, and their place among the futures."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.stats import poisson

from gamedyn_jax.core import devices
from gamedyn_jax.core.columns import read_attribute, read_numbers
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_limit
from gamedyn_jax.core.tables import read_table
from gamedyn_jax.engagement.baselines import arrivals as usual_arrivals
from gamedyn_jax.engagement.engine import wander
from gamedyn_jax.engagement.engine.packing import Position
from gamedyn_jax.engagement.engine.scaling import Profile, real
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.fitted.state import State
from gamedyn_jax.engagement.fitted.updating import blank, joined
from gamedyn_jax.engagement.forecasting.futures import Futures, Settings, futures_of, needs_levels
from gamedyn_jax.engagement.process.hashing import GOLDEN_RATIO
from gamedyn_jax.engagement.process.schema import Player

_LATELY = 14
_FEWEST_EXAMPLES = 200
"""Newcomers are like the arrivals of the last `_LATELY` periods, or like the last so many."""


class Arrivals(NamedTuple):
    """The newcomers of the busiest scenario, in order of period."""

    period: np.ndarray
    """(newcomers,) counted from the present one."""
    counts: np.ndarray
    """(scenarios, periods): how many of each period's newcomers come."""
    stated: pd.DataFrame
    """The attributes that a plan gives them."""


def _planned(plan: Any, fitted: Fitted, state: State, index: np.ndarray) -> Arrivals:
    frame = pd.DataFrame(plan)
    names = [name for name in frame.columns if name not in ("day", "players")]
    if strangers := [name for name in names if name not in state.attributes]:
        raise InputError(
            f"The plan's column {strangers[0]!r} is not an attribute of the log. Give `day`, "
            f"`players` and any of {list(state.attributes)}."
        )
    table = read_table(frame, ["day", "players", *names])
    players = read_numbers(table, "players", None)
    table.refuse("players", ~(players >= 0), "is empty or negative", "Give 0 or more players.")
    codes, days = pd.factorize(frame["day"], use_na_sentinel=False)
    period = fitted.engine.scaler.periods.index([state.clock.time(day) for day in days])[codes]
    if (period < index[0]).any():
        now = state.clock.show(float(state.until.max()))
        raise InputError(f"The plan has days before the log's end, {now}. Give later days only.")
    stated = pd.DataFrame(
        {name: read_attribute(table, name, None) for name in names}, range(len(frame))
    )
    for name in stated.select_dtypes("category"):
        if unseen := sorted(set(stated[name].dropna()) - set(state.attributes[name].dropna())):
            raise InputError(
                f"No player of the log has the {name} {unseen[0]!r}. Give one of the log's values, "
                "or leave the cell empty for the usual mix."
            )
    order = np.argsort(period, kind="stable")
    order = order[period[order] <= index[-1]]
    check_limit(
        "newcomers", players[order].sum(), "Plan for a share of them, and scale the result."
    )
    rows = np.repeat(order, np.diff(np.round(np.cumsum(players[order])), prepend=0).astype(int))
    counts = np.bincount(period[rows] - index[0], minlength=len(index))[None]
    return Arrivals(period[rows] - index[0], counts, stated.iloc[rows].reset_index(drop=True))


def _expected(fitted: Fitted, state: State, ends: np.ndarray, settings: Settings) -> Arrivals:
    scaler = fitted.engine.scaler
    begin, end = scaler.periods.elapsed(ends)
    index, joined = np.arange(np.floor(begin), end), scaler.periods.index(state.profile.first)
    history = pd.Series(joined).value_counts().reindex(state.returns.index[1:-1], fill_value=0)
    mean, strays = usual_arrivals.forecast(history, state.returns, index)
    mean *= np.minimum(end, index + 1) - np.maximum(begin, index)
    generator, shape = (
        np.random.default_rng([settings.seed, 1 << 16]),
        (min(settings.paths, 256), len(index)),
    )
    rates = mean * np.exp(wander.paths(strays, shape, generator))
    counts = poisson.ppf(generator.random(shape), rates).astype(int)
    check_limit("newcomers", counts.max(0).sum(), "Ask for a shorter horizon, or give a plan.")
    period = np.repeat(np.arange(len(index)), counts.max(0))
    return Arrivals(period, counts, pd.DataFrame(index=range(len(period))))


def _profile(
    fitted: Fitted, state: State, arrivals: Arrivals, ends: np.ndarray
) -> tuple[Profile, np.ndarray]:
    """When the newcomers come and what they are like, and each one's rank in their period."""
    scaler, (period, _, stated) = fitted.engine.scaler, arrivals
    rank, (begin, end) = (
        np.arange(len(period)) - np.searchsorted(period, period),
        scaler.periods.elapsed(ends),
    )
    low, high = (np.clip(np.floor(begin) + period + side, begin, end) for side in (0, 1))
    first = scaler.periods.time(low + (high - low) * ((rank + 1) * GOLDEN_RATIO % 1))
    opens = scaler.periods.start(np.floor(low))
    if scaler.grid:
        first = opens + (first - opens) // scaler.grid * scaler.grid
    first = np.maximum(first, ends[0])
    order = np.argsort(-state.profile.first, kind="stable")
    lately = (state.profile.first > ends[0] - _LATELY * scaler.periods.length).sum()
    examples = np.random.default_rng(0).permutation(order[: max(lately, _FEWEST_EXAMPLES)])
    like = state.profile.take(np.resize(examples, len(period)))
    for name, column in stated.items():
        merged = column.astype(object).where(column.notna(), like.attributes[name].astype(object))
        like.attributes[name] = merged.astype(like.attributes[name].dtype)
    # A plan is of installs. Otherwise some who are first seen installed long before, as lately.
    waited = like.first - like.installed
    return Profile(
        first, first - waited * (len(arrivals.counts) > 1 or np.nan), like.attributes
    ), rank


def with_newcomers(
    fitted: Fitted, state: State, span: float, plan: Any, settings: Settings
) -> tuple[State, Futures]:
    """The state with newcomers after its own players, and the futures of all over `span`."""
    needs_levels(fitted, "A forecast of newcomers")
    scaler, ends = fitted.engine.scaler, state.until.max() + np.array([0, span])
    if plan is True:
        arrivals = _expected(fitted, state, ends, settings)
    elif isinstance(plan, Iterable) and not isinstance(plan, str):
        first, last = scaler.periods.elapsed(ends)
        arrivals = _planned(
            plan, fitted, state, np.arange(np.floor(first), last - 1e-9).astype(int)
        )
    else:
        raise InputError("Give newcomers=True, or a frame of `day`, `players` and any attributes.")
    profile, rank = _profile(fitted, state, arrivals, ends)
    count, known, time = len(rank), len(state.players), profile.first
    if not count:
        return state, futures_of(fitted, state, state.until + span, settings)
    effects = np.repeat(fitted.typical()[:, None], count, axis=1).astype(real())
    new = blank(fitted, profile, Player(scaler.traits(profile), effects), state)
    new = replace(new, position=Position(time, time, time), running=time)
    host = jax.process_index() if settings.workers.spans_hosts else 0
    names = np.char.add(f"newcomer {host} ", np.arange(count).astype(str))
    everyone = joined(state, new, np.arange(known + count))
    everyone = replace(everyone, players=np.append(state.players.astype(str), names))
    futures = futures_of(
        fitted, everyone, np.append(state.until + span, np.full(count, ends[1])), settings
    )
    side, scenarios = futures.sides[0], futures.scenarios
    assert side.start is not None
    side.start.rank[known:] = rank
    counts = arrivals.counts[np.arange(len(scenarios.arrivals)) % len(arrivals.counts)]
    now = int(scaler.periods.index(ends[0])) - scenarios.base
    scenarios.arrivals[:, now : now + counts.shape[1]] = counts
    return everyone, futures


def installs(fitted: Fitted, state: State, futures: Futures, edges: np.ndarray) -> np.ndarray:
    """(days, paths): how many newcomers come, without those who installed before the log began."""
    start, scenarios = futures.sides[0].start, futures.scenarios
    assert start is not None
    new = np.flatnonzero(
        (start.rank >= 0) & ~(state.profile.installed < fitted.engine.scaler.opened)
    )
    period, rank = devices.take((start.period - scenarios.base, start.rank), new)
    day = np.searchsorted(edges[1:-1], futures.origin[new], side="right")
    counts = [
        np.bincount(day[rank < own[period]], minlength=len(edges) - 1) for own in scenarios.arrivals
    ]
    return futures.workers.total(np.array(counts)[np.arange(futures.paths) % len(counts)].T)
