"""Runs a fixed network over a stream in chunks of one shape, so that no log recompiles it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gamedyn_jax.core import compiler, devices
from gamedyn_jax.engagement.engine import packing
from gamedyn_jax.engagement.engine.scaling import Scaler
from gamedyn_jax.engagement.process import hashing, likelihood
from gamedyn_jax.engagement.process.likelihood import Assessment, Nodes
from gamedyn_jax.engagement.process.network import intensity
from gamedyn_jax.engagement.process.network.intensity import Hazard
from gamedyn_jax.engagement.process.network.network import Memory, Weights, build
from gamedyn_jax.engagement.process.schema import Player, Row, Scales, Schema
from gamedyn_jax.engagement.process.spec import Spec

_STEPS = 28


class Engine(NamedTuple):
    """A network with all that is needed to run it on a log."""

    spec: Spec
    scaler: Scaler
    weights: Weights

    @property
    def schema(self) -> Schema:
        """The structure of the logs that it takes."""
        return self.scaler.schema

    @property
    def statics(self) -> tuple[Spec, Schema, Scales]:
        """The last arguments of most pure functions."""
        return self.spec, self.schema, self.scaler.scales


class Seen(NamedTuple):
    """What a replay yields for each row."""

    memory: Memory | None
    assessment: Assessment
    integral: Float[Array, " rows"]
    """A cheap estimate of the intensity's integral, for comparing networks on the same rows."""


def empty_memory(engine: Engine, lanes: int) -> Memory:
    """The memory of players with no history, on the host."""
    return jax.device_get(_empty_memory(engine.weights, engine.spec, engine.schema, lanes))


@jax.jit(static_argnums=(1, 2, 3))
def _empty_memory(weights: Weights, spec: Spec, schema: Schema, lanes: int) -> Memory:
    return build(weights, spec, schema).empty(lanes)


@compiler.compiled("spec", older=True)
def _chunk(
    weights: Weights,
    inputs: tuple[Memory, Row, Player, Array],
    spec: Spec,
    schema: Schema,
    scales: Scales,
) -> tuple[Memory, Seen]:
    (memory, rows, players, uniforms), network = inputs, build(weights, spec, schema)
    memory, memories, seen = likelihood.scan_rows(network, memory, rows, players, scales)
    flat = likelihood.flatten(rows)
    integral = likelihood.sampled_integral(
        network, seen.hazard, flat, likelihood.stratified(uniforms, 8), scales
    )
    return memory, Seen(memories, seen, integral)


def replay(
    engine: Engine,
    stream: packing.Stream,
    players: Player,
    keep: Callable[[Seen], Any],
    wanted: np.ndarray | None = None,
) -> Any:
    """`keep` of what is seen at every row, or at the `wanted` rows, with rows on the last axis."""
    layout = packing.lay_out(stream.offsets)
    layout = np.pad(layout, ((0, -len(layout) % _STEPS), (0, 0)), constant_values=-1)
    is_wanted = np.full(stream.offsets[-1] + 1, wanted is None)
    is_wanted[[] if wanted is None else wanted], is_wanted[-1] = True, False
    memory = empty_memory(engine, layout.shape[1])
    weights, found, places = jax.device_put(engine.weights), [], []
    for chunk in np.split(layout, len(layout) // _STEPS):
        rows, place = devices.take(stream.rows, chunk), chunk.ravel()
        uniforms = (place * hashing.GOLDEN_RATIO % 1).astype(rows.length.dtype)
        inputs = memory, rows, devices.take(players, rows.player), uniforms
        memory, seen = _chunk(weights, inputs, *engine.statics)
        kept = np.flatnonzero(is_wanted[place])
        found.append(devices.take(jax.device_get(keep(seen)), kept))
        places.append(place[kept])
    order = np.argsort(np.concatenate(places))
    if wanted is not None:
        order = order[np.searchsorted(np.concatenate(places)[order], wanted)]
    return devices.take(devices.join(found), order)


@compiler.compiled("spec", older=True)
def _absorbed(
    weights: Weights,
    inputs: tuple[Row, Memory, Player, Array],
    spec: Spec,
    schema: Schema,
    scales: Scales,
) -> Memory:
    """Each lane's memory after the rows from one bound up to the other, which adds nothing."""
    (rows, memory, player, (first, last)), network = inputs, build(weights, spec, schema)

    def step(passed: Array, memory: Memory) -> Memory:
        row = jax.tree.map(lambda x: x[..., jnp.minimum(first + passed, last)], rows)
        return likelihood.absorb_row(network, memory, row, player, scales)

    return jax.lax.fori_loop(0, (last - first).max(), step, memory)


def remember(engine: Engine, stream: packing.Stream, players: Player, before: Memory) -> Memory:
    """Each player's memory after their rows. Players with about as many go side by side."""
    bounds = np.array([stream.offsets[:-1], stream.last], np.int32)
    order = np.argsort(bounds[0] - bounds[1], kind="stable")[
        : np.count_nonzero(bounds[1] - bounds[0])
    ]
    rows = devices.pad(
        stream.rows, devices.bucket(stream.offsets[-1], 3 * packing.block_rows() // 2)
    )
    weights, rows = jax.device_put((engine.weights, rows))
    found = devices.map_chunks(
        lambda own: _absorbed(weights, (rows, *own), *engine.statics),
        devices.take((before, players, bounds), order),
        devices.lanes(cpu=devices.LANES, accelerator=1 << 15),
    )
    place = np.arange(len(stream.last))
    place[order] = len(place) + np.arange(len(order))
    return devices.take(devices.join([before, found]), place)


@compiler.compiled("spec", older=True)
def _logits(
    group: tuple[Any, ...], spec: Spec, schema: Schema, scales: Scales
) -> tuple[Array, Array]:
    hazard, start, offset = group
    logits = intensity.logit(hazard, start.later(offset, scales), spec, schema, scales)
    return logits, intensity.rate(logits, spec)


def at_nodes(
    engine: Engine, hazard: Hazard, rows: Row, nodes: Nodes
) -> tuple[np.ndarray, np.ndarray]:
    """The timing logit and the intensity, per model unit, at every node."""
    table = (hazard, likelihood.beginning(rows))

    def evaluate(chunk: Nodes) -> tuple[Array, Array]:
        return _logits((*devices.take(table, chunk.row), chunk.offset), *engine.statics)

    return devices.map_chunks(evaluate, nodes)
