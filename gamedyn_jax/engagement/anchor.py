"""A direct regression of the next weeks on recent activity, which forecasts are drawn toward.

The network is trained one activity ahead. Fed its own output for weeks, it compounds small errors,
most of all for heavy players. This non-negative regression on decayed sums and on BG/NBD's
expectation is fitted at the distance of a forecast, and errs differently.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

from gamedyn_jax.core import devices
from gamedyn_jax.engagement import customer_base, packing
from gamedyn_jax.engagement.log import Log
from gamedyn_jax.engagement.replay import Engine
from gamedyn_jax.engagement.resolution import spread_players
from gamedyn_jax.engagement.scaling import Scaler, real
from gamedyn_jax.engagement.schema import ACTIVITY

_MEMORIES = np.array([1 / 14, 1 / 5, 1 / 2, 1.2, 3, 8])
"""The decay times of the sums, in reaches."""
_CUTOFFS = 24
_FEWEST_CASES = 200
_MOST_ACTIVITIES = 300_000
_MOST_PLAYERS = 30_000
_FORGETTING = 0.5
"""By how much, in logs, a cut-off counts less than one a reach later."""
_SATURATION = 100.0
"""Each rate is also an input in a form that levels off at this many activities within the reach."""


class Anchor(NamedTuple):
    """The fitted regression."""

    coefficients: np.ndarray
    """(2, quantities, inputs), for established and for new players; NaN if unknown."""
    base: np.ndarray
    """BG/NBD's parameters."""


class Recent(NamedTuple):
    """Decayed sums over each player's finished activities."""

    sums: np.ndarray
    """(channels, memories, players): activities after a real break, all activities, each mark."""
    activities: np.ndarray
    arrival: np.ndarray
    last: np.ndarray
    time: np.ndarray
    """When each player was first and last seen, and the time that the sums are decayed to."""


class _Entries(NamedTuple):
    owner: np.ndarray
    start: np.ndarray
    end: np.ndarray
    amounts: np.ndarray


def reach_of(scaler: Scaler) -> float:
    """How far the regression looks: two weeks or a few usual gaps, within a third of the window.

    It is whole weeks, so that the weekday does not matter.
    """
    weeks = max(round(3 * scaler.unit / scaler.week), 2)
    return scaler.week * max(min(weeks, round(scaler.window / 3 / scaler.week)), 1)


def _entries(stream: packing.Stream, scaler: Scaler) -> _Entries:
    """Finished activities, with each mark in multiples of its mean."""
    rows = stream.rows
    own = np.flatnonzero((rows.kind == ACTIVITY) & ~rows.censored)
    gap, marks = rows.silence[own] + rows.length[own], len(scaler.ticks)
    sizes = rows.values[:marks, own] / np.reshape(scaler.mean, (marks, 1))
    amounts = np.vstack(
        [np.where(gap > 0, -np.expm1(-gap), 1), np.ones(len(own)), np.nan_to_num(sizes, nan=1)]
    )
    return _Entries(rows.player[own], stream.time[own], stream.entered[own + 1], amounts)


def _decayed(entries: _Entries, arrival: np.ndarray, time: np.ndarray, reach: float) -> Recent:
    age = np.maximum(time[entries.owner] - entries.start, 0)
    decay = np.exp(-age / (reach * _MEMORIES[:, None]))
    sums = [
        [np.bincount(entries.owner, x * kept, len(time)) for kept in decay] for x in entries.amounts
    ]
    last = arrival.copy()
    np.maximum.at(last, entries.owner, entries.start)
    count = np.bincount(entries.owner, minlength=len(time))
    return Recent(np.array(sums, real()), count, arrival, last, time)


def recent(
    stream: packing.Stream, scaler: Scaler, time: np.ndarray, before: Recent | None
) -> Recent:
    """The sums at `time`, from the stream's activities and the sums `before` them."""
    reach, arrival = reach_of(scaler), stream.entered[stream.offsets[:-1]]
    if before is None:
        return _decayed(_entries(stream, scaler), arrival, time, reach)
    arrival = np.fmin(arrival, before.arrival)
    new = _decayed(_entries(stream, scaler), arrival, time, reach)
    kept = np.exp(np.nan_to_num(before.time - time) / (reach * _MEMORIES[:, None]))
    sums, count = (new.sums + before.sums * kept).astype(real()), new.activities + before.activities
    return Recent(sums, count, arrival, np.fmax(new.last, before.last), time)


def _histories(seen: Recent) -> customer_base.Histories:
    repeats = np.maximum(seen.activities - 1.0, 0)
    return customer_base.Histories(repeats, seen.last - seen.arrival, seen.time - seen.arrival)


def _inputs(
    seen: Recent, scaler: Scaler, base: customer_base.BetaGeometric
) -> tuple[np.ndarray, np.ndarray]:
    """(quantities, inputs, players) amounts per reach, and who is new.

    Players first seen in the log's first days were mostly there before it, and are never new.
    """
    reach, age = reach_of(scaler), seen.time - seen.arrival
    memories = _MEMORIES[:, None]
    rates = seen.sums / (memories * -np.expm1(-(age / reach + 1 / 7) / memories))
    plain = np.stack([np.concatenate([rates[0], own]) for own in rates[1:]])
    steady = customer_base.expected_activities(base, _histories(seen), reach)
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
    return Anchor(np.full((2, 1 + len(scaler.ticks), 4 * len(_MEMORIES) + 1), np.nan), np.ones(4))


def fit(engine: Engine, log: Log) -> Anchor:
    """The regression of what followed each of several cut-offs on what came before."""
    scaler, reach = engine.scaler, reach_of(engine.scaler)
    first, last = scaler.opened + reach / 3, log.end - reach
    if not engine.spec.anchored or last - first < reach / 2:
        return unfitted(scaler)
    first = max(first, last - 6 * reach / _FORGETTING)  # Earlier ones would count for nothing.
    most = min(_MOST_ACTIVITIES, _MOST_PLAYERS * len(log) // len(log.players))
    log = log.select(spread_players(log, most))
    base = customer_base.fit_bg_nbd(customer_base.recency_frequency(log))
    entries = _entries(packing.stream(log, scaler, engine.spec), scaler)
    arrival, cases = log.start[log.offsets[:-1]], []
    for cutoff in np.linspace(first, last, _CUTOFFS):
        finished = devices.take(entries, np.flatnonzero(entries.end < cutoff))
        seen = _decayed(finished, arrival, np.full(len(arrival), cutoff), reach)
        ahead = (entries.start >= cutoff) & (entries.start < cutoff + reach)
        outcomes = np.array(
            [np.bincount(entries.owner, ahead * x, len(arrival)) for x in entries.amounts[1:]]
        )
        observed = np.flatnonzero((arrival < cutoff) & (log.until >= cutoff + reach))
        cases.append(devices.take((seen, outcomes), observed))
    seen, outcomes = devices.join(cases)
    inputs, new = _inputs(seen, scaler, base)
    weight = np.exp(_FORGETTING * (seen.time - last) / reach)
    coefficients = unfitted(scaler).coefficients
    for group, members in enumerate((~new, new)):
        if members.sum() >= _FEWEST_CASES:
            for quantity, (x, y) in enumerate(zip(inputs, outcomes, strict=True)):
                own = devices.take((x, y, weight), np.flatnonzero(members))
                coefficients[group, quantity] = _regression(*own)
    return Anchor(coefficients, np.array(base))


def predict(scaler: Scaler, anchor: Anchor, seen: Recent, span: float) -> np.ndarray:
    """(quantities, players) sums over the next `span`, with marks in multiples of their means.

    They grow from one reach to `span` as BG/NBD's expectation does for a player who has not quit.
    """
    base = customer_base.BetaGeometric(*anchor.base)

    def block(begin: int) -> np.ndarray:
        own = devices.take(seen, slice(begin, begin + _MOST_PLAYERS))
        inputs, new = _inputs(own, scaler, base)
        present = _histories(own._replace(last=own.time))
        far, near = (
            customer_base.expected_activities(base, present, x) for x in (span, reach_of(scaler))
        )
        return (
            np.where(new, *np.einsum("gqi,qip->gqp", anchor.coefficients[::-1], inputs))
            * far
            / near
        )

    return devices.join([block(begin) for begin in range(0, len(seen.time), _MOST_PLAYERS)])
