"""Players' states: all that a forecast needs of their history, in a fixed size each."""

import os
from dataclasses import asdict, dataclass, replace
from typing import Any, Self, get_type_hints

import numpy as np
import pandas as pd

from gamedyn_jax.core import devices, storage
from gamedyn_jax.core.columns import label_order
from gamedyn_jax.core.display import as_text
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.data.clock import Clock
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outside_events import Calendar
from gamedyn_jax.engagement.engine import packing, replay
from gamedyn_jax.engagement.engine.packing import Position
from gamedyn_jax.engagement.fitted.fitted import Fitted, storage_names
from gamedyn_jax.engagement.fitted.recent import Recent, carried_on
from gamedyn_jax.engagement.process.network.network import Memory
from gamedyn_jax.engagement.process.schema import Player

_ARRAYS = ("memory", "player", "position", "recent", "until", "running")


def _record(kind: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """The array that `storage_names` gave `name`, or the named tuple of those under it."""
    if name in arrays:
        return arrays[name]
    return kind(*(_record(own, f"{name}.{f}", arrays) for f, own in get_type_hints(kind).items()))


@dataclass(frozen=True, eq=False, repr=False)
class State:
    """Every player's memory at the end of their observation. Players are on the last axes.

    The memory of a player whose session is still running stops at that session's start.
    """

    players: np.ndarray
    memory: Memory
    player: Player
    position: Position
    recent: Recent
    until: np.ndarray
    running: np.ndarray
    """When the running session started, or NaN."""
    clock: Clock
    calendar: Calendar | None
    network: str
    """A fingerprint of the network that the memories belong to."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to one file, for `gamedyn_jax.load`. It holds ids but no events."""
        arrays = storage_names({name: getattr(self, name) for name in _ARRAYS})
        settings = {"players": self.players, "clock": asdict(self.clock), "network": self.network}
        if self.calendar is not None:
            settings["calendar"], events = self.calendar.stored()
            arrays |= events
        storage.write_model(path, "engagement-state", settings, arrays)

    @classmethod
    def restore(cls, stored: storage.Stored) -> Self:
        """The state that `save` wrote."""
        settings, arrays, calendar = stored.settings, stored.arrays, None
        if own := settings.get("calendar"):
            calendar = Calendar.restore(own, arrays)
        kinds = get_type_hints(cls)
        return cls(
            players=pd.Index(settings["players"]).to_numpy(),
            clock=Clock(**settings["clock"]),
            calendar=calendar,
            network=settings["network"],
            **{name: _record(kinds[name], name, arrays) for name in _ARRAYS},
        )

    def __repr__(self) -> str:
        until = self.clock.show(float(self.until.max()))
        return as_text("State", {"players": len(self.players), "until": until})


def _settled(log: Log) -> tuple[Log, np.ndarray]:
    """The log without its running sessions, observed up to their starts; and those starts."""
    running = np.full(len(log.players), np.nan)
    running[log.owner[log.open]] = log.start[log.open]
    offsets = np.append(0, np.cumsum(~log.open))[log.offsets]
    settled = packing.with_activities(log, np.flatnonzero(~log.open), offsets)
    return replace(settled, until=np.fmin(log.until, running)), running


def _advance(
    fitted: Fitted, log: Log, player: Player, carried: tuple[Memory, Position, Recent] | None
) -> State:
    """The state after `log`, for players who start afresh or with what is `carried` over."""
    engine, found = fitted.engine, []
    for players, block in packing.blocks(log):
        settled, running = _settled(block)
        memory, position, recent = devices.take(carried, players) or (None, None, None)
        stream = packing.stream(settled, engine.scaler, engine.spec, resume=position)
        own = devices.take(player, players)
        memory = replay.replay(engine, stream, own, lambda seen: seen.memory, stream.last, memory)
        recent = carried_on(stream, engine.scaler, block.until, recent)
        found.append((memory, stream.position, recent, running))
    memory, position, recent, running = devices.join(found)
    return State(
        log.players,
        memory,
        player,
        position,
        recent,
        log.until,
        running,
        log.clock,
        log.calendar,
        fitted.fingerprint,
    )


def state_of(fitted: Fitted, log: Log, player: Player) -> State:
    """Replay `log` to its end."""
    return _advance(fitted, log, player, None)


def checked(fitted: Fitted, state: State) -> State:
    """`state`, if this network made it."""
    if not isinstance(state, State) or state.network != fitted.fingerprint:
        raise InputError("Give a state made by this model's `state` or `update`.")
    return state


def _unseen(state: State, log: Log, players: pd.Index) -> Log:
    """A log over all `players` with the activities that the state's memories lack.

    A session that was running and is not in `log` ends where the state does, with unknown marks.
    """
    old = pd.Index(state.players.astype(str)).get_indexer(players)
    here = players.get_indexer(log.players.astype(str))
    fresh = np.maximum(state.until, state.position.quiet)
    if not state.clock.coarse:
        fresh = np.maximum(fresh, np.nextafter(state.position.quiet, np.inf))
    fresh = np.append(np.where(np.isnan(state.running), fresh, state.running), -np.inf)[old]
    running, ended = (np.append(x, np.nan)[old] for x in (state.running, state.until))
    owner = here[log.owner]
    rows = np.flatnonzero(log.start >= fresh[owner])
    lost = ~np.isnan(running)
    lost[owner[rows][log.start[rows] <= ended[owner[rows]]]] = False
    lost = np.flatnonzero(lost)

    owner = np.concatenate([lost, owner[rows]])
    order = np.argsort(owner, kind="stable")
    offsets = np.searchsorted(owner[order], np.arange(len(players) + 1))
    merged = packing.with_activities(log, np.append(np.zeros_like(lost), rows)[order], offsets)
    added = np.flatnonzero(order < len(lost))
    merged.start[added], merged.open[added] = running[lost], False
    for values in (*merged.counts.values(), *merged.amounts.values()):
        values[added] = np.nan
    if merged.duration is not None:
        merged.duration[added] = ended[lost] - running[lost]
    if merged.category is not None:
        merged.category[added] = -1
    until = np.full(len(players), log.end)
    until[here] = log.until
    return replace(
        merged,
        players=players.to_numpy(),
        until=np.fmax(until, ended),
        attributes=pd.DataFrame(index=range(len(players))),
    )


def updated(fitted: Fitted, state: State, log: Log) -> State:
    """The state after the activities of `log` that it has not seen, without replaying the rest."""
    fitted.engine.scaler.check(log)
    if log.end < state.until.max():
        raise InputError("The new log ends before the state does. Give the events that came after.")
    newcomers = ~pd.Index(log.players.astype(str)).isin(state.players.astype(str))
    parts = [state.players, log.players[newcomers]][: 1 + newcomers.any()]
    if len({part.dtype.kind == "O" for part in parts}) > 1:
        parts = [part.astype(str).astype(object) for part in parts]
    ids = np.concatenate(parts)
    carried = (state.player, (state.memory, state.position, state.recent))
    if count := int(newcomers.sum()):
        unknown, first = np.full(count, np.nan), np.zeros(count, int)
        memory = devices.take(replay.empty_memory(fitted.engine, 1), first)
        recent = Recent(0 * state.recent.sums[..., first], first, unknown, unknown, unknown)
        blank = (memory, Position(unknown, unknown, unknown), recent)
        carried = devices.join([carried, (fitted.cast(log.select(newcomers), np.inf), blank)])
    order = label_order(ids)
    unseen = _unseen(state, log, pd.Index(ids[order].astype(str)))
    return _advance(fitted, replace(unseen, players=ids[order]), *devices.take(carried, order))
