"""A direct regression of the next weeks on recent activity, which forecasts are drawn toward.

The network is trained one activity ahead. Fed its own output for weeks, it compounds small errors,
most of all for heavy players. This non-negative regression on decayed sums is fitted at the
distance of a forecast, and errs differently.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from gamedyn_jax.core import devices
from gamedyn_jax.engagement import packing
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
_SATURATION = 100.0
"""Each rate is also an input in a form that levels off at this many activities within the reach."""


class Recent(NamedTuple):
    """Decayed sums over each player's finished activities."""

    sums: np.ndarray
    """(channels, memories, players): activities after a real break, all activities, each mark."""
    arrival: np.ndarray
    time: np.ndarray
    """When each player was first seen, and the time that the sums are decayed to."""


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


def _decayed(entries: _Entries, time: np.ndarray, reach: float) -> np.ndarray:
    age = np.maximum(time[entries.owner] - entries.start, 0)
    decay = np.exp(-age / (reach * _MEMORIES[:, None]))
    sums = [
        [np.bincount(entries.owner, x * kept, len(time)) for kept in decay] for x in entries.amounts
    ]
    return np.array(sums, real())


def recent(
    stream: packing.Stream, scaler: Scaler, time: np.ndarray, before: Recent | None
) -> Recent:
    """The sums at `time`, from the stream's activities and the sums `before` them."""
    reach = reach_of(scaler)
    sums, arrival = (
        _decayed(_entries(stream, scaler), time, reach),
        stream.entered[stream.offsets[:-1]],
    )
    if before is not None:
        sums += before.sums * np.exp(
            np.nan_to_num(before.time - time) / (reach * _MEMORIES[:, None])
        )
        arrival = np.fmin(arrival, before.arrival)
    return Recent(sums, arrival, time)


def _inputs(seen: Recent, scaler: Scaler) -> tuple[np.ndarray, np.ndarray]:
    """(quantities, inputs, players) rates per reach, and who is new.

    Players first seen in the log's first days were mostly there before it, and are never new.
    """
    reach = reach_of(scaler)
    late = seen.arrival > scaler.opened + reach / 2
    tenure, memories = (seen.time - seen.arrival) / reach, _MEMORIES[:, None]
    rates = seen.sums / (memories * -np.expm1(-(tenure + 1 / 7) / memories))
    plain = np.stack([np.concatenate([rates[0], own]) for own in rates[1:]])
    return np.concatenate([plain / (1 + plain / _SATURATION), plain], axis=1), late & (tenure < 1)


def fit(engine: Engine, log: Log) -> np.ndarray:
    """(2, quantities, inputs) coefficients for established and for new players; NaN if unknown."""
    scaler, reach = engine.scaler, reach_of(engine.scaler)
    coefficients = np.full((2, 1 + len(scaler.ticks), 4 * len(_MEMORIES)), np.nan)
    first, last = scaler.opened + reach / 3, log.end - reach
    if not engine.spec.anchored or last - first < reach / 2:
        return coefficients
    log = log.select(spread_players(log, _MOST_ACTIVITIES))
    entries = _entries(packing.stream(log, scaler, engine.spec), scaler)
    arrival, cases = log.start[log.offsets[:-1]], []
    for cutoff in np.linspace(first, last, _CUTOFFS):
        time = np.full(len(arrival), cutoff)
        sums = _decayed(devices.take(entries, np.flatnonzero(entries.end < cutoff)), time, reach)
        ahead = (entries.start >= cutoff) & (entries.start < cutoff + reach)
        outcomes = np.array(
            [np.bincount(entries.owner, ahead * x, len(time)) for x in entries.amounts[1:]]
        )
        observed = np.flatnonzero((arrival < cutoff) & (log.until >= cutoff + reach))
        cases.append(devices.take((Recent(sums, arrival, time), outcomes), observed))
    seen, outcomes = devices.join(cases)
    inputs, new = _inputs(seen, scaler)
    for group, members in enumerate((~new, new)):
        if members.sum() >= _FEWEST_CASES:
            for quantity, (x, y) in enumerate(
                zip(inputs[..., members], outcomes[:, members], strict=True)
            ):
                # Variance grows with the rate, and heavy players must not decide the fit alone.
                weight = (1 + x[-3]) ** -0.5
                coefficients[group, quantity] = nnls((x * weight).T, y * weight, maxiter=1000)[0]
    return coefficients


def predict(scaler: Scaler, coefficients: np.ndarray, seen: Recent) -> np.ndarray:
    """(quantities, players) sums within the reach, with marks in multiples of their means."""
    inputs, new = _inputs(seen, scaler)
    return np.where(new, *np.einsum("gqi,qip->gqp", coefficients[::-1], inputs))
