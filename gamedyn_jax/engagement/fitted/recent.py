"""Each player's recent activity in a few numbers, which the anchor's regressions read."""

from typing import NamedTuple

import numpy as np

from gamedyn_jax.engagement.baselines import customer_base
from gamedyn_jax.engagement.engine import packing
from gamedyn_jax.engagement.engine.scaling import Scaler, real
from gamedyn_jax.engagement.process.schema import ACTIVITY

MEMORIES = np.array([1 / 14, 1 / 5, 1 / 2, 1.2, 3, 8])
"""The decay times of the sums, in reaches."""


class Recent(NamedTuple):
    """Decayed sums over each player's finished activities."""

    sums: np.ndarray
    """(channels, memories, players): activities after a real break, all activities, each mark."""
    activities: np.ndarray
    arrival: np.ndarray
    last: np.ndarray
    time: np.ndarray
    """When each player was first and last seen, and the time that the sums are decayed to."""


class Entries(NamedTuple):
    """Finished activities, and what each adds to the sums."""

    owner: np.ndarray
    start: np.ndarray
    end: np.ndarray
    amounts: np.ndarray


def reach_of(scaler: Scaler) -> float:
    """How far the anchor looks: two weeks or a few usual gaps, within a third of the window.

    It is whole weeks, so that the weekday does not matter.
    """
    weeks = max(round(3 * scaler.unit / scaler.week), 2)
    return scaler.week * max(min(weeks, round(scaler.window / 3 / scaler.week)), 1)


def entries_of(stream: packing.Stream, scaler: Scaler) -> Entries:
    """Finished activities, with each mark in multiples of its mean."""
    rows = stream.rows
    own = np.flatnonzero((rows.kind == ACTIVITY) & ~rows.censored)
    gap, marks = rows.silence[own] + rows.length[own], len(scaler.ticks)
    sizes = rows.values[:marks, own] / np.reshape(scaler.mean, (marks, 1))
    amounts = np.vstack(
        [np.where(gap > 0, -np.expm1(-gap), 1), np.ones(len(own)), np.nan_to_num(sizes, nan=1)]
    )
    return Entries(rows.player[own], stream.time[own], stream.entered[own + 1], amounts)


def decayed(entries: Entries, arrival: np.ndarray, time: np.ndarray, reach: float) -> Recent:
    """The sums of `entries` at each player's `time`."""
    age = np.maximum(time[entries.owner] - entries.start, 0)
    decay = np.exp(-age / (reach * MEMORIES[:, None]))
    sums = [
        [np.bincount(entries.owner, x * kept, len(time)) for kept in decay] for x in entries.amounts
    ]
    last = arrival.copy()
    np.maximum.at(last, entries.owner, entries.start)
    count = np.bincount(entries.owner, minlength=len(time))
    return Recent(np.array(sums, real()), count, arrival, last, time)


def carried_on(
    stream: packing.Stream, scaler: Scaler, time: np.ndarray, before: Recent | None
) -> Recent:
    """The sums at `time`, from the stream's activities and the sums `before` them."""
    reach, arrival = reach_of(scaler), stream.entered[stream.offsets[:-1]]
    if before is None:
        return decayed(entries_of(stream, scaler), arrival, time, reach)
    arrival = np.fmin(arrival, before.arrival)
    new = decayed(entries_of(stream, scaler), arrival, time, reach)
    kept = np.exp(np.nan_to_num(before.time - time) / (reach * MEMORIES[:, None]))
    sums, count = (new.sums + before.sums * kept).astype(real()), new.activities + before.activities
    return Recent(sums, count, arrival, np.fmax(new.last, before.last), time)


def histories(seen: Recent) -> customer_base.Histories:
    """What BG/NBD reads."""
    repeats = np.maximum(seen.activities - 1.0, 0)
    return customer_base.Histories(repeats, seen.last - seen.arrival, seen.time - seen.arrival)
