"""Stochastic gradient steps on the likelihood."""

from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int

from gamedyn_jax.core import compiler, devices
from gamedyn_jax.core.devices import Tensor
from gamedyn_jax.core.sharding import Workers
from gamedyn_jax.engagement.engine.replay import Engine
from gamedyn_jax.engagement.engine.scaling import real
from gamedyn_jax.engagement.process import likelihood
from gamedyn_jax.engagement.process.network.network import Memory, Weights, build, weight_shapes
from gamedyn_jax.engagement.process.schema import Player, Row, Scales, Schema
from gamedyn_jax.engagement.process.spec import Spec
from gamedyn_jax.engagement.training.batches import STEPS

TERMS = ("the intensity at activities", "the hurdles", "the marks' sizes", "the integral")
_NODES = 4
_CALENDAR_PENALTY = 0.02
"""A lasso on the mean size of what the calendar's own slots add to each logit.

All players share one calendar, so the evidence for it is far thinner than their number suggests.
Without this, a busy calendar also serves as an intercept, which cancelling its events removes.
"""


class Learner(NamedTuple):
    """What one update hands to the next, besides the lanes' memories."""

    flat: Float[Tensor, " parameters"]
    """The network's weights, then the free player effects."""
    average: Float[Tensor, " parameters"]
    optimizer: Any
    updates: Int[Tensor, ""]
    broken: Bool[Tensor, " terms"]
    """Which of `TERMS` were the first to go non-finite."""


class Pace(NamedTuple):
    """The settings of one update."""

    rate: Any
    decay: Any
    clear: Any
    """A calendar effect of this size is no longer shrunk."""
    rows: Any
    """How many rows a batch has, not counting padding."""
    place: Any
    """Which of the chunk's batches to take."""
    uniform: Any
    """Moves the integral's nodes."""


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
    return Learner(flat, flat, optimizer, np.zeros((), np.int32), np.zeros(len(TERMS), bool))


class Batch(NamedTuple):
    """What an update reads."""

    chunk: Any
    """Rows, of which the `Pace` picks some."""
    traits: Float[Array, "traits players"]
    pace: Float[Tensor, " pace"]
    """The fields of a `Pace`, as one transfer."""
    scales: Scales


def _gradient(
    own: tuple[Memory, Row],
    shared: tuple[Array, Batch],
    spec: Spec,
    workers: Workers,
    schema: Schema,
) -> tuple[Memory, tuple[Array, Array]]:
    """The memory after one device's rows; and the gradient and `TERMS` of all devices' rows."""
    (memory, chunk), (flat, (_, traits, settings, scales)) = own, shared
    pace = Pace(*settings)
    first = STEPS * pace.place.astype(jnp.int32)
    rows = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, first, STEPS, -2), chunk)
    each = likelihood.flatten(rows)
    fractions = likelihood.stratified((997 * each.phase + pace.uniform) % 1, _NODES)

    def loss(trainable: tuple[Weights, Array]) -> tuple[Array, tuple[Memory, Array]]:
        weights, table = trainable
        network = build(weights, spec, schema)
        effects = table[:, rows.player] if table.size else jnp.zeros((len(table), *rows.age.shape))
        players = Player(traits[:, rows.player], effects)
        after, memories, seen = likelihood.scan_rows(network, memory, rows, players, scales)
        integral = likelihood.sampled_integral(network, seen.hazard, each, fractions, scales)
        terms = jnp.stack([x.sum() for x in (seen.log_rate, seen.behaviour, seen.size, -integral)])
        attention = network.attention
        added = attention.read(memories.slots, each.age + each.length, scales)
        size = (jnp.abs(added[:, attention.own_slots :]).sum(1) * each.scored[None]).sum(1)
        penalty = _CALENDAR_PENALTY * jnp.minimum(workers.add(size) / pace.rows, pace.clear).sum()
        return penalty / workers.size - terms.sum() / pace.rows, (after, terms)

    gradient, (after, terms) = jax.grad(loss, has_aux=True)(unflatten(flat, spec, schema))
    return after, workers.add((ravel_pytree(gradient)[0], terms))


@compiler.compiled("spec", older=True)
def update(
    carried: tuple[Learner, Memory], batch: Batch, spec: Spec, workers: Workers, schema: Schema
) -> tuple[Learner, Memory]:
    """One step of AdamW."""
    (learner, memory), pace = carried, Pace(*batch.pace)
    memory, (gradient, terms) = workers.each(
        partial(_gradient, spec=spec, workers=workers, schema=schema),
        (memory, batch.chunk),
        (learner.flat, batch._replace(chunk=None)),
    )
    direction, optimizer = _optimizer().update(gradient, learner.optimizer)
    decay = jnp.where(_decayed(spec, schema, len(direction)), pace.decay * learner.flat, 0)
    updates = learner.updates + 1
    flat = learner.flat - pace.rate * jnp.minimum(updates / 10, 1) * (direction + decay)
    # The average reaches back over about a tenth of all updates so far.
    average = optax.incremental_update(flat, learner.average, 10 / (updates + 9))
    broken = jnp.where(learner.broken.any(), learner.broken, ~jnp.isfinite(terms))
    return Learner(flat, average, optimizer, updates, broken), memory
