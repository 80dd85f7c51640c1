"""From a log to rows: each player's activities merged with the calendar, in the order of entry."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gamedyn_jax.core import devices
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.resolution import spread_starts
from gamedyn_jax.engagement.engine.scaling import Scaler, real
from gamedyn_jax.engagement.process.schema import ACTIVITY, NOTHING, OUTSIDE, Pacing, Row
from gamedyn_jax.engagement.process.spec import Spec

BY_ACTIVITY = ("start", "duration", "open", "counts", "amounts", "category")
"""The fields of a log that have a value for each activity."""


class Position(NamedTuple):
    """How far each player's memory has got, in the log's internal time. NaN for a new player."""

    entered: np.ndarray
    """When the last event entered."""
    quiet: np.ndarray
    """When the last activity entered."""
    until: np.ndarray
    """Outside events before this time have entered."""


@dataclass(frozen=True)
class Stream:
    """The rows of some players. A player's last row is their closing silence, with no event."""

    rows: Row
    offsets: np.ndarray
    activity: np.ndarray
    """For each row, the activity that starts at its end or enters in it, or -1."""
    time: np.ndarray
    """When each row's time at risk ends, or for an entry alone when its activity started."""
    entered: np.ndarray
    quiet: np.ndarray
    """When the last event and the last activity before each row entered."""
    until: np.ndarray
    """For each player, outside events before this time have a row."""

    @property
    def position(self) -> Position:
        """How far each player has got after their last row."""
        return Position(self.entered[self.last], self.quiet[self.last], self.until)

    @property
    def last(self) -> np.ndarray:
        """Each player's closing row."""
        return self.offsets[1:] - 1


def timeline(log: Log, scaler: Scaler, spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    """When each activity starts, and when it enters the memory and the next may start."""
    dead = np.zeros(len(log))
    if spec.dead_time and scaler.schema.timed and log.duration is not None:
        dead = np.nan_to_num(log.duration)
    if scaler.grid:
        dead = (np.floor(dead / scaler.grid + 1e-3) + 1) * scaler.grid
    following = np.append(log.start[1:], np.inf)
    following[log.offsets[1:] - 1] = np.inf
    entry = np.minimum(log.start + dead, following)
    return np.minimum(spread_starts(log, scaler.grid), entry), entry


def _latest(times: np.ndarray, first: np.ndarray, initial: np.ndarray) -> np.ndarray:
    """For each row, the last of `times` that is not NaN among its player's earlier rows."""
    shifted = np.roll(times, 1)
    shifted[first] = initial
    known = ~np.isnan(shifted)
    known[first] = True
    return shifted[np.maximum.accumulate(np.where(known, np.arange(len(times)), 0))]


class _Places(NamedTuple):
    """Each activity's place in its period. One more entry stands for no activity."""

    opens: np.ndarray
    closes: np.ndarray
    owed: np.ndarray
    room: np.ndarray
    after: np.ndarray
    boost: np.ndarray


def _places(log: Log, scaler: Scaler) -> _Places:
    period, owner = scaler.periods.index(log.start), log.owner
    index = np.arange(period.min(initial=0), period.max(initial=0) + 2)
    edges, place = scaler.periods.start(index), period - index[0]
    closes = np.minimum(edges[place + 1], log.until[owner] + 1e-3 * scaler.periods.length)
    last = np.diff(owner, append=-1) != 0
    ends = np.flatnonzero(last | (np.diff(period, append=0) != 0))
    owed = np.repeat(ends, np.diff(ends, prepend=-1)) - np.arange(len(log)) + 1
    room = np.where(last, np.inf, np.roll(closes, -1) - scaler.grid - log.start)
    after = np.where(last, 0, np.roll(owed, -1))
    group, shifts = scaler.shifts(log, index)
    boost = (shifts[1:] - shifts[:1]).astype(real())[:, group[owner], place]
    rest = devices.pad(
        (closes, owed.astype(real()), room, after.astype(real()), boost), len(log) + 1
    )
    return _Places(np.append(edges[place], np.inf), *rest)


def stream(
    log: Log, scaler: Scaler, spec: Spec, since: float = -np.inf, resume: Position | None = None
) -> Stream:
    """The rows of `log`, scoring only what comes from `since` on.

    An activity takes one row, or two if outside events fall within it: it is scored at its start,
    and enters after them. With `resume`, players continue from a saved memory.
    """
    players, owner = len(log.players), log.owner
    start, entry = timeline(log, scaler, spec)
    calendar, calendar_marks = scaler.calendar(log.calendar)
    resume = resume or Position(*np.full((3, players), np.nan))
    new = np.isnan(resume.entered)
    has_rows = np.diff(log.offsets) > 0
    arrival, until = resume.until.copy(), log.until.copy()
    arrival[new] = np.where(has_rows, np.append(start, 0)[log.offsets[:-1]], until)[new]
    until[has_rows] = np.maximum(until[has_rows], entry[log.offsets[1:][has_rows] - 1])

    # A row's place is the number of the player's own rows and outside events that precede it.
    skipped = np.searchsorted(calendar, arrival)
    outside_count = np.maximum(np.searchsorted(calendar, until) - skipped, 0)
    at_start, at_entry = (np.searchsorted(calendar, t) - skipped[owner] for t in (start, entry))
    split = at_entry > at_start
    own = np.append(0, np.cumsum(1 + split))
    others = np.append(0, np.cumsum(outside_count + 1))
    offsets = own[log.offsets] + others
    starts = own[:-1] + others[owner] + at_start
    entries = starts + split + at_entry - at_start
    first, last, size = offsets[:-1], offsets[1:] - 1, offsets[-1]
    player = np.repeat(np.arange(players, dtype=np.int32), np.diff(offsets))

    kind = np.full(size, OUTSIDE, np.int8)
    kind[starts], kind[last], kind[entries] = NOTHING, NOTHING, ACTIVITY
    outside = np.flatnonzero(kind == OUTSIDE)
    which = np.arange(len(outside)) + (skipped - others[:-1] + np.arange(players))[player[outside]]
    activity = np.full(size, -1)
    activity[starts] = activity[entries] = np.arange(len(log))
    time, enters, activity_enters = np.full((3, size), np.nan)
    time[outside] = enters[outside] = calendar[which]
    time[starts] = time[entries] = start
    time[last] = log.until
    enters[entries] = activity_enters[entries] = entry
    entered = _latest(enters, first, np.where(new, arrival, resume.entered))
    quiet = _latest(activity_enters, first, np.where(new, arrival, resume.quiet))

    within = np.zeros(size + 1, np.int8)
    within[starts + 1] += 1
    within[entries + 1] -= 1
    waits = np.maximum(entered, since)
    if scaler.schema.levels:
        # The wait is for the player's next activity, and begins no earlier than its period.
        awaited = np.searchsorted(starts, np.arange(size))
        awaited[awaited >= log.offsets[1:][player]] = len(log)
        places = _places(log, scaler)
        waits = np.maximum(waits, places.opens[awaited])
    length = np.maximum(time - waits, 0) * (np.cumsum(within[:-1]) == 0)
    begin = time - length
    reset, scored, censored = np.zeros((3, size), bool)
    reset[first] = True
    scored[starts] = log.start >= since
    scored[first[new]] = False
    censored[starts] = censored[entries] = log.open
    busy = np.zeros(size)
    busy[entries] = entry - start
    values = np.full((scaler.schema.columns, size), np.nan, real())
    values[:, starts] = values[:, entries] = scaler.values(log)
    marks = np.zeros((len(calendar_marks), size), real())
    marks[:, outside] = np.nan_to_num(calendar_marks)[:, which]

    def span(lengths: np.ndarray) -> np.ndarray:
        return (np.fmax(lengths, 0) / scaler.unit).astype(real())

    pacing = None
    if scaler.schema.levels:
        left = np.maximum(places.closes[awaited] - begin, 1.0001 * length + 1e-6 * scaler.unit)
        pacing = Pacing(
            places.owed[awaited],
            span(left * (scored | (length > 0))),
            span(places.room[awaited]),
            places.after[awaited],
            places.boost[:, activity],
        )
    rows = Row(
        player,
        reset,
        span(begin - entered),
        span(begin - quiet),
        scaler.phase(begin),
        span(length),
        scored,
        censored,
        kind,
        span(enters - entered),
        span(busy),
        values,
        marks,
        pacing,
    )
    return Stream(rows, offsets, activity, time, entered, quiet, until)


def part(log: Log, players: slice) -> Log:
    """Consecutive players, as views of the log's arrays."""
    offsets = log.offsets[players.start : players.stop + 1]
    return with_activities(
        replace(
            log,
            players=log.players[players],
            until=log.until[players],
            installed=None if log.installed is None else log.installed[players],
            attributes=log.attributes.iloc[players],
        ),
        slice(offsets[0], offsets[-1]),
        offsets - offsets[0],
    )


def with_activities(log: Log, rows: Any, offsets: np.ndarray) -> Log:
    """The log with only some activities. Unlike in a user's log, a player may have none."""
    kept = devices.take({name: getattr(log, name) for name in BY_ACTIVITY}, rows)
    return replace(log, offsets=offsets, **kept)


def block_rows() -> int:
    """About how many rows a block has."""
    return devices.lanes(cpu=1 << 17, accelerator=1 << 20)


def blocks(log: Log) -> Iterator[tuple[slice, Log]]:
    """The log in runs of players that are small enough to hold a row's full output for."""
    rows = np.diff(log.offsets) + 1
    if log.calendar is not None:
        rows = rows + len(np.unique(log.calendar.time[log.calendar.time < log.end])) // 2
    block = (np.cumsum(rows) - rows) // block_rows()
    edges = np.append(np.flatnonzero(np.diff(block, prepend=-1)), len(rows))
    for begin, end in pairwise(edges):
        yield slice(begin, end), part(log, slice(begin, end))


def lay_out(offsets: np.ndarray) -> np.ndarray:
    """(steps, lanes) row numbers with players end to end, longest first; -1 is padding."""
    sizes = np.diff(offsets)
    lanes = devices.lanes(cpu=devices.LANES, accelerator=2048)
    # The longest history sets the steps. A CPU pays for idle lanes, and a GPU only stores them.
    if sizes.max() * lanes > max(8 * offsets[-1], devices.lanes(cpu=1 << 20, accelerator=1 << 25)):
        lanes = devices.lanes(cpu=8, accelerator=128)
    filled = [(0, lane) for lane in range(lanes)]
    step, lane = np.zeros((2, len(sizes)), np.int64)
    for player in np.argsort(-sizes, kind="stable"):
        step[player], lane[player] = filled[0]
        heapq.heapreplace(filled, (filled[0][0] + int(sizes[player]), filled[0][1]))
    layout = np.full((max(filled)[0], lanes), -1)
    rows = np.arange(offsets[-1])
    layout[rows + np.repeat(step - offsets[:-1], sizes), np.repeat(lane, sizes)] = rows
    return layout
