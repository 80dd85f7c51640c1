"""Whether a log goes on where a state ends: days that neither has, and rows that come late."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.periods import WEEK, Periods
from gamedyn_jax.engagement.data.resolution import id_hashes
from gamedyn_jax.engagement.engine.scaling import Scaler
from gamedyn_jax.engagement.fitted.state import State

_SHORTEST_GAP = 0.25
_MISSED = 12
"""A gap of `_SHORTEST_GAP` periods or more is no chance if this many players usually come in it."""


def _checksums(log: Log) -> np.ndarray:
    times = pd.util.hash_array(np.round(log.start, 7) + 0.0)
    return pd.util.hash_array(id_hashes(log.players)[log.owner] ^ times).astype(np.uint32)


def _among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    return np.pad(ordered, (0, 1))[np.searchsorted(ordered, values)] == values


def with_rows(seen: np.ndarray, log: Log) -> np.ndarray:
    """`State.seen` after the log's activities."""
    own = np.sort(_checksums(log))
    own = own[~_among(own, seen)]
    return np.insert(seen, np.searchsorted(seen, own), own) if len(seen) else own


def with_outcomes(log: Log, rows: np.ndarray, outcomes: pd.DataFrame | None) -> Log:
    """The log with the lengths and marks that `outcomes` has for the sessions at `rows`."""
    if outcomes is None or log.duration is None:
        return log
    own = outcomes.reindex(log.players[log.owner[rows]].astype(str))
    rows, own = rows[own["hours"].notna()], own[own["hours"].notna()]
    player, hours = log.owner[rows], own["hours"].to_numpy(float)
    last = rows == log.offsets[player + 1] - 1
    following = np.nextafter(np.append(log.start, 0)[rows + 1], -np.inf)
    room = np.where(last, log.until[player], following) - log.start[rows]
    running = last & (hours > room)
    log.duration[rows], log.open[rows] = np.minimum(hours, room), running
    for name, values in (log.counts | log.amounts).items():
        values[rows] = np.where(running, np.nan, own.get(name, np.nan))
    if log.category is not None and log.category_name in own:
        named = own[log.category_name].mask(running)
        labels = pd.Index([*log.labels, *named.dropna()]).unique()
        category = log.category.astype(np.int32)
        category[rows] = labels.get_indexer(named)
        log = replace(log, category=category, labels=tuple(labels))
    if not running.any():
        return log
    return replace(log, outcomes=pd.concat([log.outcomes, own[running]]))


def refuse_gap(state: State, log: Log, periods: Periods) -> None:
    """Refuse a log that begins so long after the state ends that rows must be missing."""
    times = np.array([state.until.max(), log.start.min()])
    begin, end = periods.elapsed(times)
    index = np.arange(np.floor(begin), end).astype(int)
    recent = state.returns.iloc[-1 - 4 * WEEK : -1]
    lately = (state.past.last > times[0] - periods.length).sum()
    usual = recent.groupby(recent.index % WEEK).median().reindex(index % WEEK).fillna(lately)
    shares = np.clip(np.minimum(end, index + 1) - np.maximum(begin, index), 0, 1)
    if end - begin >= _SHORTEST_GAP and shares @ usual.to_numpy(float) >= _MISSED:
        ended, begins = log.clock.show(times)
        raise InputError(
            f"The state ends at {ended} and the new rows begin at {begins}, so the "
            f"{end - begin:.3g} {'days' if log.clock.dated else 'periods'} between are missing. "
            "Give their rows too. If nothing was logged then, give some rows from before the gap."
        )


def new_rows(state: State, log: Log, place: np.ndarray, scaler: Scaler) -> tuple[np.ndarray, ...]:
    """Which activities can be added, which players need a replay, and which activities are old.

    `place` is each player's in the state, or -1. A late row is simply taken in if its player has
    done nothing since, no outside event has followed, and the chain still has its period open.
    """
    owner = place[log.owner]
    known, quiet, running = owner >= 0, state.position.quiet[owner], state.running[owner]
    follows = ~(log.start < quiet) & (log.start > state.past.last[owner])
    new = np.where(np.isnan(running), follows, log.start >= running)
    unseen = follows if state.seen is None else ~_among(_checksums(log), state.seen)
    # A file that begins amid overlapping rows has what is left of a session as an activity.
    first_rows = np.diff(log.owner, prepend=-1) != 0
    cut_off = first_rows & (log.start < log.start.min() + scaler.periods.length)
    old = known & ~new
    if log.duration is not None and unseen[old].sum() < old.sum() / 2:
        unseen &= ~(cut_off & old)
    events = scaler.calendar(state.calendar)[0]
    closed = np.searchsorted(events, log.start) < np.searchsorted(
        events, state.position.until[owner]
    )
    if state.belief is not None:
        closed |= scaler.periods.index(log.start) < state.belief.first[owner]
    late = known & unseen & (~new | (closed & np.isnan(running)))
    replayed = np.bincount(log.owner[late], minlength=len(place)) > 0
    shown = np.bincount(
        log.owner[known & ~unseen & (log.start <= state.until[owner])], minlength=len(place)
    )
    late &= (shown < state.past.totals[0, place])[log.owner]
    if late.any():
        rows = np.flatnonzero(late)
        named = (f"{log.players[log.owner[i]]} at {log.clock.show(log.start[i])}" for i in rows[:3])
        raise InputError(
            f"{len(rows):,} row(s) came too late for the state, which has gone past them: player "
            f"{', '.join(named)}. Give those players' whole history with the new rows, make the "
            "state again from the whole log, or leave the rows out."
        )
    return new, replayed, ~unseen
