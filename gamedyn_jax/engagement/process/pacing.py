"""Reads the counts that the chain has drawn: when a path's next activities are due."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from gamedyn_jax.engagement.process.counts import COUNT_BITS, NONE
from gamedyn_jax.engagement.process.lanes import Due, Lanes, Queue, World
from gamedyn_jax.engagement.process.schema import (
    Pacing,
    Scales,
)
from gamedyn_jax.engagement.process.thinning import to_arms

_COUNT = (1 << COUNT_BITS) - 1
_SLIVER = 1e-4
"""Activities that find less than this share of their period free are put off to the next."""


def period_start(lanes: Lanes, period: Array, world: World) -> Float[Array, " arms"]:
    """When a period begins, on the path's clock."""
    arms = len(lanes.arm.age) // len(lanes.time)
    place = jnp.minimum(to_arms(lanes.span.period, arms) + period, len(world.edges) - 1)
    return world.edges[place] - to_arms(lanes.span.origin, arms)


def next_due(lanes: Lanes, queue: Queue, world: World, scales: Scales) -> Due:
    """Move on to the next period with activity, where the last one's are all placed."""
    arms, (periods, stride) = len(lanes.arm.age) // len(lanes.time), queue.sizes[3:]
    arm = jnp.arange(len(lanes.arm.age), dtype=jnp.int32) // len(lanes.time)

    def entry_from(period: Array) -> Array:
        cell = (arm * periods + jnp.minimum(period, periods - 1)) * stride + to_arms(
            lanes.job, arms
        )
        return jnp.where(period < periods, queue.table[cell], NONE)

    period, owed, entry = lanes.due
    fresh, free_from = period < 0, to_arms(lanes.time, arms) + jnp.maximum(-lanes.arm.silence, 0)
    owed, entry = jnp.where(fresh, 0, owed), jnp.where(fresh, entry_from(0 * period), entry)
    period = jnp.maximum(period, 0)
    period += (owed > 0) & (
        period_start(lanes, period + 1, world) - free_from < _SLIVER * scales.period
    )
    take = (entry < NONE) & ((owed == 0) | (entry >> COUNT_BITS <= period))
    return Due(
        jnp.where(take, jnp.maximum(entry >> COUNT_BITS, period), period),
        owed + jnp.where(take, entry & _COUNT, 0),
        jnp.where(take, entry_from((entry >> COUNT_BITS) + 1), entry),
    )


def scenario_of(lanes: Lanes, queue: Queue, world: World) -> Int[Array, " arms"]:
    """The scenario in which each arm lives."""
    return to_arms(lanes.job % queue.paths % world.scenarios, len(lanes.arm.age) // len(lanes.time))


def pacing_of(lanes: Lanes, scenario: Array, world: World, scales: Scales) -> Pacing:
    """That of an activity that starts now. A session that is running is not one of those owed."""
    arms, (period, owed, entry) = len(lanes.arm.age) // len(lanes.time), lanes.due
    time, running = to_arms(lanes.time, arms), lanes.arm.elapsed >= 0
    closes = period_start(lanes, period + 1, world)
    following = jnp.where(
        entry < NONE, period_start(lanes, (entry >> COUNT_BITS) + 1, world), jnp.inf
    )
    following = jnp.where(owed > ~running, closes, following)
    after = jnp.where(owed > ~running, owed - ~running, (entry < NONE) * (entry & _COUNT))
    owed = jnp.where(running, 1 + owed * (period == 0), owed).astype(time.dtype)
    cell = (lanes.arm.variant * world.scenarios + scenario) * world.periods
    cell += to_arms(lanes.span.period, arms) + period * ~running
    elapsed, grid = jnp.maximum(lanes.arm.elapsed, 0), scales.grid
    rest_of_tick = jnp.where(grid > 0, grid - (lanes.arm.silence - elapsed) % grid, 0)
    room = jnp.maximum(following - time + elapsed - rest_of_tick, 0)
    left = jnp.maximum(closes - time, _SLIVER * scales.period)
    return Pacing(owed, left, room, after.astype(time.dtype), world.boosts[:, cell])
