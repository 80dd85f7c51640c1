"""Direct regressions of the next weeks on recent activity, which forecasts are drawn toward.

The network is trained one activity ahead. Fed its own output for weeks, it compounds small errors,
most of all for heavy players. These regressions on decayed sums and on BG/NBD's expectation are
fitted at the distance of a forecast, and err differently.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

from gamedyn_jax.core import devices
from gamedyn_jax.engagement.baselines import customer_base
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.resolution import spread_players
from gamedyn_jax.engagement.engine import packing
from gamedyn_jax.engagement.engine.replay import Engine
from gamedyn_jax.engagement.engine.scaling import Scaler
from gamedyn_jax.engagement.fitted import recent, returning
from gamedyn_jax.engagement.fitted.recent import MEMORIES, Recent, reach_of

_CUTOFFS = 24
_STRETCHES = 12
_FEWEST_CASES = 200
_MOST_ACTIVITIES = 300_000
_MOST_PLAYERS = 30_000
_MOST_RETURNS = 100_000
_FORGETTING = 0.5
"""By how much, in logs, a cut-off counts less than one a reach later. A surge fades as fast."""
_SATURATION = 100.0
"""Each rate is also an input in a form that levels off at this many activities within the reach."""


class Anchor(NamedTuple):
    """The fitted regressions."""

    coefficients: np.ndarray
    """(2, quantities, inputs), for established and for new players; NaN if unknown."""
    base: np.ndarray
    """BG/NBD's parameters."""
    returning: np.ndarray
    """From `returning.fit`."""
    surge: np.ndarray = np.zeros(2)
    """By how much lapsed players' log odds are expected to exceed that regression's, and when."""


class Direct(NamedTuple):
    """What the anchor predicts."""

    sums: np.ndarray
    """(quantities, players), with marks in multiples of their means."""
    p_return: np.ndarray
    surge: np.ndarray
    """Each player's part of `Anchor.surge`, to add to the log odds after blending."""


class _Cases(NamedTuple):
    """Players at a cut-off, and what they did after it."""

    seen: Recent
    outcomes: np.ndarray
    """(quantities, players) sums."""
    wait: np.ndarray
    """How long it took them to return, which is negative if they were playing at the time."""


def _inputs(seen: Recent, scaler: Scaler, steady: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(quantities, inputs, players) amounts per reach, and who is new. `steady` is BG/NBD's.

    Players first seen in the log's first days were mostly there before it, and are never new.
    """
    reach, age = reach_of(scaler), seen.time - seen.arrival
    memories = MEMORIES[:, None]
    rates = seen.sums / (memories * -np.expm1(-(age / reach + 1 / 7) / memories))
    plain = np.stack([np.concatenate([rates[0], own]) for own in rates[1:]])
    per_activity = (seen.sums[1:, -1:] + 2) / (seen.sums[1, -1] + 2)
    inputs = np.concatenate([plain / (1 + plain / _SATURATION), plain, steady * per_activity], 1)
    return inputs, (seen.arrival > scaler.opened + reach / 2) & (age < reach)


def _regression(inputs: np.ndarray, outcome: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Non-negative coefficients, for a variance that grows with the mean as a count's does."""
    table, mean = np.vstack([inputs, outcome]), inputs[-4]
    for _ in range(2):
        small: Any = np.linalg.qr((table * np.sqrt(weight / (1 + mean))).T, mode="r")
        coefficients = nnls(small[:, :-1], small[:, -1], maxiter=1000)[0]
        mean = coefficients @ inputs
    return coefficients


def unfitted(scaler: Scaler) -> Anchor:
    """An anchor that leaves every forecast as it is."""
    shape = 2, 1 + len(scaler.ticks), 4 * len(MEMORIES) + 1
    return Anchor(np.full(shape, np.nan), np.ones(4), returning.UNKNOWN)


def _whole_days(spans: np.ndarray, scaler: Scaler) -> np.ndarray:
    """Spans in whole days and ticks, so that every cut-off falls as the log's own end does."""
    for step in filter(None, (scaler.week / 7, scaler.grid)):
        spans = step * np.floor(spans / step + 1e-6)
    return spans


def _cases(log: Log, entries: recent.Entries, cutoff: float, reach: float, span: float) -> _Cases:
    """The players observed for `span` after `cutoff`."""
    arrival = log.start[log.offsets[:-1]]
    over = entries.end <= cutoff + 1e-9 * reach
    finished = devices.take(entries, np.flatnonzero(over))
    seen = recent.decayed(finished, arrival, np.full(len(arrival), cutoff), reach)
    ahead = (entries.start >= cutoff) & (entries.start < cutoff + span)
    outcomes = np.array(
        [np.bincount(entries.owner, ahead * x, len(arrival)) for x in entries.amounts[1:]]
    )
    wait = np.full(len(arrival), np.inf)
    np.minimum.at(wait, entries.owner, np.where(over, np.inf, entries.start - cutoff))
    observed = np.flatnonzero((arrival < cutoff) & (log.until >= cutoff + span * (1 - 1e-9)))
    return devices.take(_Cases(seen, outcomes, wait), observed)


def _fit_returning(
    cases: _Cases, steady: np.ndarray, weight: np.ndarray, scaler: Scaler
) -> np.ndarray:
    """Some cases are given the whole reach to return in, and the others half of it."""
    generator, idle = np.random.default_rng(0), np.flatnonzero(cases.wait >= 0)
    if len(idle) < _FEWEST_CASES:
        return returning.UNKNOWN
    chosen = generator.permutation(idle)[:_MOST_RETURNS]
    (seen, _, wait), steady, weight = devices.take((cases, steady, weight), chosen)
    span = reach_of(scaler) * generator.choice([0.5, 1], len(wait))
    return returning.fit(returning.inputs(seen, scaler, steady, span), wait < span, weight)


def _with_surge(anchor: Anchor, log: Log, entries: recent.Entries, scaler: Scaler) -> Anchor:
    """The anchor with the error to expect of it next, from its errors in the last half reaches.

    Its own cut-offs are a reach old or more, so they miss a wave of returns, and the end of one.
    """
    if np.isnan(anchor.returning).any():
        return anchor
    reach = reach_of(scaler)
    span = scaler.week * np.ceil(reach / scaler.week / 2 - 1e-6)

    def excess(cutoff: float) -> float:
        seen, _, wait = _cases(log, entries, cutoff, reach, span)
        if not len(idle := np.flatnonzero(wait >= 0)):
            return 0
        seen = devices.take(seen, idle)
        chance = predict(scaler, anchor, seen, span).p_return
        return returning.excess(chance, returning.lapsed(seen, scaler), wait[idle] < span)

    cutoffs = np.arange(log.end - span, scaler.opened + reach / 3, -span)[:_STRETCHES]
    past = np.array([excess(cutoff) for cutoff in cutoffs])
    persistence = max(past[1:] @ past[:-1] / (past @ past + 1e-9), 0)
    return anchor._replace(surge=np.array([persistence * past[0], log.end + span / 2]))


def fit(engine: Engine, log: Log) -> Anchor:
    """The regressions of what followed each of several cut-offs on what came before.

    Where the log has too few such cases, sums are BG/NBD's.
    """
    scaler, reach = engine.scaler, reach_of(engine.scaler)
    if not engine.spec.anchored:
        return unfitted(scaler)
    first, last = scaler.opened + reach / 3, log.end - reach
    most = min(_MOST_ACTIVITIES, _MOST_PLAYERS * len(log) // len(log.players))
    log = log.select(spread_players(log, most))
    base = customer_base.fit_bg_nbd(customer_base.recency_frequency(log))
    coefficients = np.zeros_like(unfitted(scaler).coefficients)
    coefficients[..., -1] = 1
    if last - first < reach / 2:
        return Anchor(coefficients, np.array(base), returning.UNKNOWN)
    first = max(first, last - 6 * reach / _FORGETTING)  # Earlier ones would count for nothing.
    entries = recent.entries_of(packing.stream(log, scaler, engine.spec), scaler)
    cutoffs = last - _whole_days(np.linspace(last - first, 0, _CUTOFFS), scaler)
    cases = devices.join([_cases(log, entries, time, reach, reach) for time in cutoffs])
    seen, outcomes, _ = cases
    steady = customer_base.expected_activities(base, recent.histories(seen), reach)
    inputs, new = _inputs(seen, scaler, steady)
    weight = np.exp(_FORGETTING * (seen.time - last) / reach)
    for group, members in enumerate((~new, new)):
        if members.sum() >= _FEWEST_CASES:
            for quantity, (x, y) in enumerate(zip(inputs, outcomes, strict=True)):
                own = devices.take((x, y, weight), np.flatnonzero(members))
                coefficients[group, quantity] = _regression(*own)
    returns = _fit_returning(cases, steady, weight, scaler)
    return _with_surge(Anchor(coefficients, np.array(base), returns), log, entries, scaler)


def predict(scaler: Scaler, anchor: Anchor, seen: Recent, span: float) -> Direct:
    """The next `span`.

    Sums grow from one reach to `span` as BG/NBD's expectation does for a player who has not quit.
    """
    base = customer_base.BetaGeometric(*anchor.base)

    def block(begin: int) -> Direct:
        own = devices.take(seen, slice(begin, begin + _MOST_PLAYERS))
        histories, spans = recent.histories(own), np.array([[span], [reach_of(scaler)]])
        far, near = customer_base.expected_if_present(base, histories, spans)
        steady = customer_base.chance_present(base, histories) * near
        inputs, new = _inputs(own, scaler, steady)
        sums = np.where(new, *np.einsum("gqi,qip->gqp", anchor.coefficients[::-1], inputs))
        chance = returning.predict(anchor.returning, returning.inputs(own, scaler, steady, span))
        later = np.abs(own.time + span / 2 - anchor.surge[1]) / reach_of(scaler)
        surge = anchor.surge[0] * np.exp(-_FORGETTING * later) * returning.lapsed(own, scaler)
        return Direct(sums * far / near, chance, surge)

    return devices.join([block(begin) for begin in range(0, len(seen.time), _MOST_PLAYERS)])
