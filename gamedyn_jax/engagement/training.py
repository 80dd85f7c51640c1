"""Stochastic gradient steps on the likelihood, over lanes that travel around a ring of rows."""

from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int

from gamedyn_jax.core import devices
from gamedyn_jax.core.devices import Tensor
from gamedyn_jax.engagement import likelihood, packing
from gamedyn_jax.engagement.log import Log
from gamedyn_jax.engagement.network.process import Memory, Weights, build, weight_shapes
from gamedyn_jax.engagement.replay import Engine, empty_memory
from gamedyn_jax.engagement.scaling import real
from gamedyn_jax.engagement.schema import Player, Row, Scales, Schema
from gamedyn_jax.engagement.spec import Spec

STEPS = 16
"""Rows per lane in one update; gradients reach no further back."""
TERMS = ("the intensity at activities", "the hurdles", "the marks' sizes", "the integral")
_NODES = 4
_CALENDAR_PENALTY = 0.02
"""A lasso on the mean size of what the calendar's own slots add to each logit.

All players share one calendar, so the evidence for it is far thinner than their number suggests.
Without this, a busy calendar also serves as an intercept, which cancelling its events removes.
"""


class Learner(NamedTuple):
    """All that one update hands to the next."""

    flat: Float[Tensor, " parameters"]
    """The network's weights, then the free player effects."""
    average: Float[Tensor, " parameters"]
    optimizer: Any
    memory: Memory
    updates: Int[Tensor, ""]


class Batch(NamedTuple):
    """One update's rows, in arrays that end in (steps, lanes)."""

    rows: Row
    traits: Float[Tensor, "traits steps lanes"]
    uniforms: Float[Tensor, " rows"]
    ago: Float[Tensor, " rows"]
    """How long before the end of the log the row's time at risk begins."""


class Pace(NamedTuple):
    """The settings of one update."""

    rate: Float[Array, ""]
    decay: Float[Array, ""]
    recency: Float[Array, ""]
    """By how much, in logs, a term's weight falls over one training window into the past."""
    clear: Float[Tensor, ""]
    """A calendar effect of this size is no longer shrunk."""


def _lanes() -> int:
    return devices.lanes(cpu=128, accelerator=2048)


def _optimizer() -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99))


@cache
def _layout(spec: Spec, schema: Schema) -> tuple[Any, list[tuple[int, ...]], np.ndarray]:
    leaves, structure = jax.tree.flatten(weight_shapes(spec, schema))
    return structure, [leaf.shape for leaf in leaves], np.cumsum([leaf.size for leaf in leaves])


def unflatten(flat: Any, spec: Spec, schema: Schema) -> tuple[Weights, Any]:
    """The network's weights, and the (behaviours, players) free effects."""
    structure, shapes, ends = _layout(spec, schema)
    begins = np.append(0, ends)
    leaves = [flat[begins[i] : ends[i]].reshape(shape) for i, shape in enumerate(shapes)]
    return structure.unflatten(leaves), flat[ends[-1] :].reshape(len(schema.behaviours), -1)


def _decayed(spec: Spec, schema: Schema, size: int) -> np.ndarray:
    """Which entries of the flat vector weight decay applies to: the kernels."""
    leaves = jax.tree.leaves_with_path(weight_shapes(spec, schema))
    mask = np.concatenate([np.full(leaf.size, path[-1].key == "kernel") for path, leaf in leaves])
    return np.pad(mask, (0, size - len(mask)))


def begin(engine: Engine, players: int) -> Learner:
    """A learner at the engine's weights."""
    free = devices.bucket(players) if engine.spec.player_effects == "free" else 0
    effects = np.zeros(len(engine.schema.behaviours) * free, real())
    flat = np.concatenate([*map(np.ravel, jax.tree.leaves(engine.weights)), effects])
    optimizer = jax.tree.map(
        lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(_optimizer().init, flat)
    )
    memory = empty_memory(engine, _lanes())
    return Learner(flat, flat, optimizer, memory, np.zeros((), np.int32))


@devices.compiled("spec")
def update(
    learner: Learner,
    batch: Batch,
    pace: Pace,
    spec: Spec,
    schema: Schema,
    scales: Scales,
) -> tuple[Learner, Float[Array, " terms"]]:
    """One step of AdamW. Also returns the batch's sum of each of `TERMS`."""

    def loss(trainable: tuple[Weights, Array]) -> tuple[Array, tuple[Memory, Array]]:
        weights, table = trainable
        network = build(weights, spec, schema)
        effects = jnp.zeros((len(table), *batch.rows.player.shape))
        players = Player(batch.traits, table[:, batch.rows.player] if table.size else effects)
        memory, memories, seen = likelihood.scan_rows(
            network, learner.memory, batch.rows, players, scales
        )
        rows = likelihood.flatten(batch.rows)
        offset, integral = likelihood.sampled_integral(
            network, seen.hazard, rows, batch.uniforms, _NODES, scales
        )

        def recency(offset: Array) -> Array:
            return jnp.exp(-pace.recency * (batch.ago[None] - offset) / scales.window)

        at_end = recency(rows.length[None])[0]
        gains = [(at_end * term).sum() for term in (seen.log_rate, seen.behaviour, seen.size)]
        terms = jnp.stack([*gains, -(recency(offset) * integral).sum()])
        attention = network.attention
        added = attention.read(memories.slots, rows.age + rows.length, scales)[
            :, attention.own_slots :
        ]
        weight = recency(0 * offset[:1]).sum()
        size = (jnp.abs(added).sum(1) * (at_end * rows.scored)[None]).sum(1) / weight
        penalty = _CALENDAR_PENALTY * jnp.minimum(size, pace.clear).sum()
        return penalty - terms.sum() / weight, (memory, terms)

    gradient, (memory, terms) = jax.grad(loss, has_aux=True)(unflatten(learner.flat, spec, schema))
    direction, optimizer = _optimizer().update(ravel_pytree(gradient)[0], learner.optimizer)
    decay = jnp.where(_decayed(spec, schema, len(direction)), pace.decay * learner.flat, 0)
    updates = learner.updates + 1
    flat = learner.flat - pace.rate * jnp.minimum(updates / 10, 1) * (direction + decay)
    # The average reaches back over about a tenth of all updates so far.
    average = optax.incremental_update(flat, learner.average, 10 / (updates + 9))
    return Learner(flat, average, optimizer, memory, updates), terms


class Ring:
    """The rows of the training players, end to end in a circle.

    Lanes start evenly spaced and travel on for ever, carrying their memories. Every batch is full,
    and a heavy player costs only their own rows.
    """

    def __init__(self, engine: Engine, log: Log, everyone: Log) -> None:
        """The ring of `log`, whose players are numbered as in `everyone`."""
        numbers = pd.Index(everyone.players).get_indexer(log.players).astype(np.int32)
        parts = []
        for players, block in packing.blocks(log):
            stream = packing.stream(block, engine.scaler, engine.spec)
            rows = stream.rows._replace(player=numbers[players][stream.rows.player])
            ago = ((log.end - stream.time) / engine.scaler.unit).astype(real()) + rows.length
            parts.append((rows, ago))
        self.rows, self.ago = devices.join(parts)
        self.traits = engine.scaler.traits(everyone)
        self.size, lanes = len(self.rows.player), _lanes()
        self.starts = np.arange(lanes) * self.size // lanes
        self.updates_per_pass = self.size / (lanes * STEPS)
        self.activities = len(log)

    def batch(self, number: int, seed: int) -> Batch:
        """The `number`-th batch since the lanes set out."""
        places = (self.starts + number * STEPS + np.arange(STEPS)[:, None]) % self.size
        rows = devices.take(self.rows, places)
        rows.reset[0] |= number == 0
        uniforms = np.random.default_rng([seed, number]).random(places.size, real())
        return Batch(rows, self.traits[:, rows.player], uniforms, self.ago[places.ravel()])
