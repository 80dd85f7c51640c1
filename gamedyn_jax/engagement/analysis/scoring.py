"""A model's likelihood of a log: as a frame, as packed data, and as a function of effects."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float

from gamedyn_jax.core import devices
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.engine import packing, player_effects, replay
from gamedyn_jax.engagement.engine.replay import Seen
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.process.likelihood import Packed
from gamedyn_jax.engagement.process.quadrature import Rule
from gamedyn_jax.engagement.process.schema import Player, Scales, Schema
from gamedyn_jax.engagement.process.spec import Spec


class Block(NamedTuple):
    """Some consecutive players of a log, with what the network saw at each of their rows."""

    players: slice
    log: Log
    cast: Player
    stream: packing.Stream
    seen: Seen


def assessed(
    fitted: Fitted, log: Log, since: float | None, known_until: float | None, memories: bool = False
) -> Iterator[Block]:
    """Replay `log` block by block, scoring from `since`. Memories are kept only if asked for."""
    engine, cast = fitted.engine, fitted.cast(log, known_until)
    for players, block in packing.blocks(log):
        stream = packing.stream(
            block, engine.scaler, engine.spec, -np.inf if since is None else since
        )
        own = devices.take(cast, players)
        seen = replay.replay(
            engine, stream, own, lambda s: s if memories else s._replace(memory=None)
        )
        yield Block(players, block, own, stream, seen)


def integrals(fitted: Fitted, block: Block, rule: Rule) -> np.ndarray:
    """The integral of the intensity over each of the block's rows."""
    rows, engine = block.stream.rows, fitted.engine
    nodes = rule._replace(seed=rule.seed + int(block.players.start)).nodes(rows, *engine.statics)
    rates = replay.at_nodes(engine, block.seen.assessment.hazard, rows, nodes)[1]
    return np.bincount(nodes.row, (nodes.weight * rates).sum(0), len(rows.length))


def block_frame(fitted: Fitted, block: Block, rule: Rule) -> pd.DataFrame:
    """player, events, time, marks, total."""
    rows, seen = block.stream.rows, block.seen.assessment
    terms = (
        rows.scored,
        seen.log_rate - integrals(fitted, block, rule),
        seen.behaviour + seen.size,
    )
    events, time, marks = (np.bincount(rows.player, term) for term in terms)
    columns = {"events": events.astype(int), "time": time, "marks": marks, "total": time + marks}
    return pd.DataFrame({"player": block.log.players, **columns})


def pack(fitted: Fitted, log: Log, since: float | None, rule: Rule) -> Packed:
    """`log` as arrays on the device, for the pure `log_likelihood`."""
    engine, cast = fitted.engine, fitted.cast(log, since)
    stream = packing.stream(log, engine.scaler, engine.spec, -np.inf if since is None else since)
    layout = packing.lay_out(stream.offsets)
    steps = devices.bucket(len(layout), 8)
    layout = np.pad(layout, ((0, steps - len(layout)), (0, 0)), constant_values=-1)
    place = np.argsort(layout.ravel())[(layout < 0).sum() :].astype(np.int32)
    nodes = rule.nodes(stream.rows, *engine.statics)
    size = min(devices.bucket(len(nodes.row)), devices.lanes(7 * devices.LANES, 1 << 16))
    blocks = devices.bucket(-(-len(nodes.row) // size), 1)
    nodes = devices.pad(nodes._replace(row=place[nodes.row]), blocks * size)
    nodes = jax.tree.map(
        lambda x: np.moveaxis(x.reshape(*x.shape[:-1], blocks, size), -2, 0), nodes
    )
    trained = fitted.places(log).astype(np.int32)
    if since is not None:
        trained[fitted.saw_beyond(trained, np.minimum(since, log.until))] = -1
    rows = devices.take(stream.rows, layout)
    return jax.device_put(
        Packed(rows, nodes, cast.traits, trained, cast.effects, engine.schema, engine.scaler.scales)
    )


@jax.jit(static_argnames=("spec", "changed"))
def _frozen_terms(
    effects: list[ArrayLike],
    frozen: player_effects.Frozen,
    spec: Spec,
    schema: Schema,
    scales: Scales,
    changed: tuple[bool, ...],
) -> list[Array]:
    """Those of `player_effects.terms` that the `changed` behaviours touch."""
    terms = player_effects.terms(jnp.stack(effects), frozen, spec, schema, scales)
    return [term for term, touched in zip(terms, changed, strict=True) if touched]


class PlayerLikelihood:
    """Each player's log-likelihood as a function of player effects, with the network fixed.

    Call it with a dictionary of (players,) arrays or scalars, by behaviour. Those that are left
    out keep their fitted effects, and their terms are constants that cost nothing.
    """

    def __init__(self, fitted: Fitted, log: Log, since: float | None = None) -> None:
        self._engine = engine = fitted.engine
        self.players = log.players
        known = fitted.cast(log, np.inf if since is None else since).effects
        self.effects = dict(zip(engine.schema.behaviours, known, strict=True))
        """The fitted effects."""
        parts, begin = [], -np.inf if since is None else since
        for players, block in packing.blocks(log):
            part = player_effects.freeze(engine, block, exact=True, since=begin)
            first = np.int32(players.start)
            events = part.events._replace(owner=part.events.owner + first)
            parts.append(part._replace(events=events, node_owner=part.node_owner + first))
        frozen = devices.join(parts)
        mass = frozen.node_weight * np.exp(frozen.node_logit + known[0, frozen.node_owner])
        counts = np.bincount(frozen.events.owner, minlength=len(log.players))
        self._activities = counts.astype(mass.dtype)
        self._expected = np.bincount(frozen.node_owner, mass, len(log.players)).astype(mass.dtype)
        self._frozen = jax.device_put(frozen)
        self._constants = player_effects.fixed_terms(engine, frozen, known)

    def curvatures(self) -> np.ndarray:
        """(behaviours, players): how much each player's data says about each effect."""
        known = np.stack(list(self.effects.values()))
        return player_effects.slopes(self._engine, jax.device_get(self._frozen), known)[1]

    def __call__(self, effects: Mapping[str, ArrayLike]) -> Float[Array, " players"]:
        for name, values in effects.items():
            if name not in self.effects or jnp.shape(values) not in ((), self.players.shape):
                raise InputError(
                    f"Effects have the shape {self.players.shape} and names {list(self.effects)}; "
                    f"{name!r} of shape {jnp.shape(values)} is not one."
                )
        rows = [
            jnp.broadcast_to(x, self.players.shape) for x in {**self.effects, **effects}.values()
        ]
        given, schema = [name in effects for name in self.effects], self._engine.schema
        marked, timing = 1 + 2 * len(schema.marks), 0.0
        if given[0] and self._engine.spec.link == "exp":
            # The effect scales the intensity, so two numbers a player stand for all their terms.
            given[0], shift = False, rows[0] - self.effects["time"]
            timing = self._activities * shift - self._expected * jnp.expm1(shift)
        changed = (*given[:marked], *(any(given[marked:]), False) * bool(schema.labels))
        terms = _frozen_terms(rows, self._frozen, *self._engine.statics, changed)
        return sum(terms, jnp.asarray(self._constants[~np.array(changed)].sum(0)) + timing)
