"""From a log to a state, and from a state and more rows to the state of a full replay."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gamedyn_jax.core import devices
from gamedyn_jax.core.columns import label_order
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import finished
from gamedyn_jax.engagement.data.periods import outages
from gamedyn_jax.engagement.engine import counting, packing, replay
from gamedyn_jax.engagement.engine.counting import OPEN_PERIODS, Belief, Counter
from gamedyn_jax.engagement.engine.packing import Position
from gamedyn_jax.engagement.engine.scaling import Profile, real
from gamedyn_jax.engagement.fitted import continuity
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.fitted.state import RECENT, Past, State
from gamedyn_jax.engagement.process.network.network import Memory
from gamedyn_jax.engagement.process.schema import Player

_BY_PLAYER = ("memory", "player", "position", "past", "belief", "until", "running")


def _settled(log: Log) -> tuple[Log, np.ndarray]:
    """The log without its running sessions, observed up to their starts; and those starts."""
    running = np.full(len(log.players), np.nan)
    running[log.owner[log.open]] = log.start[log.open]
    offsets = np.append(0, np.cumsum(~log.open))[log.offsets]
    settled = packing.with_activities(log, np.flatnonzero(~log.open), offsets)
    return replace(settled, until=np.fmin(log.until, running)), running


def blank(fitted: Fitted, profile: Profile, player: Player, like: Log | State) -> State:
    """Players before their first activity, with the ids, clock and calendar of `like`."""
    scaler, count = fitted.engine.scaler, len(profile.first)
    unknown, belief = np.full(count, np.nan), None
    if scaler.schema.levels:
        shares = counting.opening(fitted.engine, cohort := scaler.cohort(profile))
        belief = Belief(shares, cohort.joined, shares, np.zeros((OPEN_PERIODS, count), real()))
    return State(
        players=like.players,
        memory=devices.take(replay.empty_memory(fitted.engine, 1), np.zeros(count, int)),
        player=player,
        position=Position(unknown, unknown, unknown),
        past=Past(unknown, np.zeros((1 + len(scaler.ticks), count)), np.zeros(count)),
        belief=belief,
        profile=profile,
        until=profile.first,
        running=unknown,
        seen=np.zeros(0, np.uint32),
        returns=pd.Series(dtype=int),
        clock=like.clock,
        calendar=like.calendar,
        network=fitted.fingerprint,
    )


def _past(fitted: Fitted, state: State, log: Log) -> Past:
    scaler, again = fitted.engine.scaler, ~np.isnan(state.running)
    new = np.ones(len(log))
    new[log.offsets[:-1][again]] = 0

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(log.owner, np.nan_to_num(values), len(log.players))

    marks, memory = finished(log), RECENT * scaler.periods.length
    totals = [total(new), *(total(marks[mark.name]) for mark in scaler.schema.marks)]
    recent = state.past.recent * np.exp((state.until - log.until) / memory)
    recent += total(new * np.exp((log.start - log.until[log.owner]) / memory))
    last = np.append(log.start, np.nan)[log.offsets[1:] - 1]
    last = np.where(np.diff(log.offsets) > 0, last, state.past.last)
    return Past(last, state.past.totals + totals, recent)


def _remembered(fitted: Fitted, state: State, log: Log) -> tuple[Memory, Position, np.ndarray]:
    """The network's part of `_advance`, and when the running sessions started."""
    (spec, scaler, _), found = fitted.engine, []
    for players, block in packing.blocks(log):
        settled, running = _settled(block)
        memory, position, player = devices.take(
            (state.memory, state.position, state.player), players
        )
        stream = packing.stream(settled, scaler, spec, resume=position)
        found.append(
            (replay.remember(fitted.engine, stream, player, memory), stream.position, running)
        )
    return devices.join(found)


def _advance(fitted: Fitted, state: State, log: Log) -> State:
    """The state after `log`, which has the same players and the rows that their memories lack."""
    scaler, belief = fitted.engine.scaler, state.belief
    returns = state.returns.add(scaler.periods.returns(log, state.past.last), fill_value=0)
    returns = returns.reindex(range(returns.index[0], returns.index[-1] + 1), fill_value=0)
    returns = returns.astype(int)
    with devices.meanwhile(lambda: _remembered(fitted, state, log)) as remembered:
        if belief is not None:
            start = state.profile, belief.first, belief.counts
            given = np.isnan(state.position.entered) | ~np.isnan(state.running)
            counter = Counter.resumed(log, scaler, start, given, outages(returns))
            belief = counting.believe(fitted.engine, counter, belief.prior)
        memory, position, running = remembered.result()
    return replace(
        state,
        memory=memory,
        position=position,
        past=_past(fitted, state, log),
        belief=belief,
        until=log.until,
        running=running,
        seen=None if state.seen is None else continuity.with_rows(state.seen, log),
        returns=returns,
        clock=log.clock,
        calendar=log.calendar,
        outcomes=None if log.outcomes is None else log.outcomes.rename(index=str).sort_index(),
    )


def state_of(fitted: Fitted, log: Log, player: Player | None = None) -> State:
    """Replay `log` to its end. By default, players have all the effects that it shows."""
    player = fitted.cast(log, np.inf) if player is None else player
    return _advance(fitted, blank(fitted, Profile.of(log), player, log), log)


def checked(fitted: Fitted, past: Log | State) -> State:
    """The state at the end of a log, or a state if this network made it."""
    if not isinstance(past, State):
        return state_of(fitted, past)
    if past.network != fitted.fingerprint:
        raise InputError("Give a state made by this model's `state` or `update`.")
    return past


def joined(old: State, new: State, order: np.ndarray) -> State:
    """`old` with the players of `new` too, of whom all those at `order` are kept."""
    fields: list[Any] = [{name: getattr(own, name) for name in _BY_PLAYER} for own in (old, new)]
    attributes = pd.concat([old.attributes, new.attributes.reindex(columns=old.attributes.columns)])
    times = devices.join([old.profile[:2], new.profile[:2]])
    profile = Profile(times[0], times[1], attributes)
    return replace(old, profile=profile.take(order), **devices.take(devices.join(fields), order))


def _unseen(state: State, log: Log, here: np.ndarray, new: np.ndarray) -> Log:
    """A log over the state's players with the `new` activities of those at the places `here`.

    A session that was running and is not in `log` ends as its row said, if that was read, or else
    where the state does, with unknown marks.
    """
    owner, running, ended = here[log.owner], state.running, state.until
    rows = np.flatnonzero(new)
    lost = ~np.isnan(running)
    lost[owner[rows][log.start[rows] <= ended[owner[rows]]]] = False
    lost = np.flatnonzero(lost)

    owner = np.concatenate([lost, owner[rows]])
    order = np.argsort(owner, kind="stable")
    offsets = np.searchsorted(owner[order], np.arange(len(running) + 1))
    merged = packing.with_activities(log, np.append(np.zeros_like(lost), rows)[order], offsets)
    added = np.flatnonzero(order < len(lost))
    merged.start[added], merged.open[added] = running[lost], False
    for values in (*merged.counts.values(), *merged.amounts.values()):
        values[added] = np.nan
    if merged.duration is not None:
        merged.duration[added] = ended[lost] - running[lost]
    if merged.category is not None:
        merged.category[added] = -1
    until = np.full(len(running), log.end)
    until[here] = log.until
    shared = {
        "players": state.players,
        "attributes": state.attributes,
        "installed": state.profile.installed,
    }
    return continuity.with_outcomes(
        replace(merged, until=np.fmax(until, ended), **shared), added, state.outcomes
    )


def updated(fitted: Fitted, state: State, log: Log) -> State:
    """The state after the activities of `log` that it has not seen, without replaying the rest.

    Players with rows that come too late for that are replayed, if `log` has their whole history.
    """
    scaler = fitted.engine.scaler
    scaler.check(log)
    if not isinstance(state, State):
        raise InputError("Give a state made by this model's `state` or `update`.")
    if log.end < checked(fitted, state).until.max():
        raise InputError("The new log ends before the state does. Give the events that came after.")
    continuity.refuse_gap(state, log, scaler.periods)
    place = pd.Index(state.players.astype(str)).get_indexer(log.players.astype(str))
    new, replayed, seen = continuity.new_rows(state, log, place, scaler)
    if (afresh := (place < 0) | replayed).any():
        parts = [state.players, log.players[afresh]]
        if len({part.dtype.kind == "O" for part in parts}) > 1:
            parts = [part.astype(str).astype(object) for part in parts]
        ids = np.concatenate(parts)
        kept = np.setdiff1d(np.arange(len(ids)), place[replayed])
        order, others = kept[label_order(ids[kept])], log.select(afresh)
        place[afresh] = len(state.players) + np.arange(afresh.sum())
        added = blank(fitted, Profile.of(others), fitted.cast(others, np.inf), others)
        state = replace(joined(state, added, order), players=ids[order])
        place = pd.Index(order).get_indexer(place)
        if replayed.any():
            rows = np.flatnonzero(seen & replayed[log.owner])
            known = scaler.periods.returns(
                packing.with_activities(log, rows, np.searchsorted(rows, log.offsets))
            )
            state = replace(state, returns=state.returns.sub(known, fill_value=0).clip(lower=0))
    return _advance(fitted, state, _unseen(state, log, place, new | afresh[log.owner]))
