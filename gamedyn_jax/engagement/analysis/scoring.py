"""A model's likelihood of a log: as a frame, as packed data, and as a function of effects."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float
from scipy.interpolate import CubicSpline

from gamedyn_jax.core import devices
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.engine import counting, packing, player_effects, replay
from gamedyn_jax.engagement.engine.counting import Counter
from gamedyn_jax.engagement.engine.replay import Engine, Seen
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.process.chain import Observed
from gamedyn_jax.engagement.process.likelihood import Packed
from gamedyn_jax.engagement.process.quadrature import Rule
from gamedyn_jax.engagement.process.schema import Player, Scales, Schema
from gamedyn_jax.engagement.process.spec import Spec

_SHIFTS = np.sinh(np.linspace(-2.5, 2.5, 41)) * 2 / 3
"""The chain's term is exact at these shifts of the timing effect, and a spline in between."""


class Block(NamedTuple):
    """Some consecutive players of a log, with what the network saw at each of their rows."""

    players: slice
    log: Log
    cast: Player
    stream: packing.Stream
    seen: Seen
    counted: tuple[Counter, np.ndarray] | None
    """With a chain: the counts that are scored, and the states' shares before them."""


def _counts_term(
    engine: Engine, counter: Counter, shares: np.ndarray, effect: np.ndarray
) -> np.ndarray:
    return counting.filtered(engine, counter.raised(effect), shares)[2]


def _counted(engine: Engine, log: Log, since: float | None) -> tuple[Counter, np.ndarray] | None:
    if not engine.schema.levels:
        return None
    before, after = counting.since(log, engine.scaler, since)
    return after, counting.filtered(engine, before)[1]


def assessed(
    fitted: Fitted, log: Log, since: float | None, known_until: float | None, memories: bool = False
) -> Iterator[Block]:
    """Replay `log` block by block, scoring from `since`. Memories are kept only if asked for."""
    engine, cast = fitted.engine, fitted.cast(log, known_until)
    whole = _counted(engine, log, since)
    for players, block in packing.blocks(log):
        counted = whole and (whole[0].take(players), whole[1][:, players])
        stream = packing.stream(
            block, engine.scaler, engine.spec, -np.inf if since is None else since
        )
        own = devices.take(cast, players)
        seen = replay.replay(
            engine, stream, own, lambda s: s if memories else s._replace(memory=None)
        )
        yield Block(players, block, own, stream, seen, counted)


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
    if block.counted is not None:
        time += _counts_term(fitted.engine, *block.counted, block.cast.effects[0])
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
    observed = _observed(engine, log, since) if engine.schema.levels else None
    players = cast.traits, trained, cast.effects
    return jax.device_put(Packed(rows, nodes, *players, *engine.statics[1:], observed))


def _observed(engine: Engine, log: Log, since: float | None) -> Observed:
    """The log's counts, for as many players as `log_likelihood` pads to, in blocks."""
    halves, size = counting.since(log, engine.scaler, since), devices.bucket(len(log.players))
    counts = (own.counts(devices.bucket(int(own.length.max()), 2)) for own in halves)
    observed = devices.pad(Observed(halves[0].cohort, *counts), size, mode="edge")
    blocks = size // math.gcd(size, devices.lanes(cpu=3 << 6, accelerator=3 << 11))
    return jax.tree.map(lambda x: np.stack(np.split(x, blocks, axis=-1)), observed)


@jax.jit(static_argnames=("spec", "changed"))
def _frozen_terms(
    effects: list[ArrayLike],
    frozen: player_effects.Frozen,
    spec: Spec,
    schema: Schema,
    scales: Scales,
    *,
    changed: tuple[bool, ...],
) -> list[Array]:
    """Those of `player_effects.terms` that the `changed` behaviours touch."""
    terms = player_effects.terms(jnp.stack(effects), frozen, spec, schema, scales)
    return [term for term, touched in zip(terms, changed, strict=True) if touched]


def _on_curve(pieces: np.ndarray, shift: Array) -> Array:
    """Each player's cubic spline over `_SHIFTS`, which goes on straight beyond them."""
    within = jnp.clip(shift, _SHIFTS[0], _SHIFTS[-1])
    piece = jnp.clip(jnp.searchsorted(_SHIFTS, within, method="compare_all") - 1, 0)
    a, b, c, d = jnp.take_along_axis(pieces, piece[None, None], 1)[:, 0]
    x = within - jnp.asarray(_SHIFTS)[piece]
    return ((a * x + b) * x + c) * x + d + (shift - within) * ((3 * a * x + 2 * b) * x + c)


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
        if counted := _counted(engine, log, since):
            curve = np.array(
                [_counts_term(engine, *counted, known[0] + shift) for shift in _SHIFTS]
            )
            self._curve = CubicSpline(
                _SHIFTS, curve - curve[len(curve) // 2], bc_type="natural"
            ).c.astype(known.dtype)
            blocks = assessed(fitted, log, since, np.inf if since is None else since)
            self._constants[0] = np.concatenate(
                [block_frame(fitted, b, Rule())["time"] for b in blocks]
            )

    def curvatures(self) -> np.ndarray:
        """(behaviours, players): how much each player's data says about each effect."""
        known = np.stack(list(self.effects.values()))
        found = player_effects.slopes(self._engine, jax.device_get(self._frozen), known)[1]
        if self._engine.schema.levels:
            found[0] = np.maximum(-2 * self._curve[1, len(_SHIFTS) // 2], 0)
        return found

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
        marked, timing = 1 + 2 * len(schema.marks), jnp.zeros(())
        if given[0] and schema.levels:
            given[0], timing = False, _on_curve(self._curve, rows[0] - self.effects["time"])
        elif given[0] and self._engine.spec.link == "exp":
            # The effect scales the intensity, so two numbers a player stand for all their terms.
            given[0], shift = False, rows[0] - self.effects["time"]
            timing = self._activities * shift - self._expected * jnp.expm1(shift)
        changed = (*given[:marked], *(any(given[marked:]), False) * bool(schema.labels))
        terms = _frozen_terms(rows, self._frozen, *self._engine.statics, changed=changed)
        return sum(terms, jnp.asarray(self._constants[~np.array(changed)].sum(0)) + timing)
