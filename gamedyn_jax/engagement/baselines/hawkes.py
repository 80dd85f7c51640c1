"""The multivariate Hawkes process of Equation EC.6, as pure functions in linear time.

A level is a decayed count of past events of one source type, as felt by one target type. Events
lie end to end and are cut into lanes: `steps` consecutive events in each. Every time difference
is taken beforehand, in float64.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


class Parameters(NamedTuple):
    """mu, alpha and beta of EC.6. The last source is the outside event."""

    base: Float[Array, " types"]
    jump: Float[Array, "types+1 types"]
    decay: Float[Array, "types+1 types"]


class Stream(NamedTuple):
    """Events. A fresh one begins a new history."""

    fresh: Bool[Array, "steps lanes"]
    gap: Float[Array, "steps lanes"]
    source: Float[Array, "steps sources lanes"]


class Moments(NamedTuple):
    """A point in time after each activity, and the last outside event before that point."""

    since_activity: Float[Array, "steps lanes"]
    outside: Int[Array, "steps lanes"]
    since_outside: Float[Array, "steps lanes"]


class Stretches(NamedTuple):
    """A stretch of time after each activity. It may hold outside events, but no activity."""

    start: Moments
    stop: Moments
    width: Float[Array, "steps lanes"]


def across(
    parameters: Parameters, activities: Stream, outside: Stream, stretches: Stretches
) -> tuple[Float[Array, "steps types lanes"], Float[Array, "steps lanes"]]:
    """Each type's intensity where a stretch stops, and the integral of their sum over it."""
    base, jump, decay = (values[..., None] for values in parameters)
    offspring = jump / decay
    after_outside = _scan_levels(decay[-1:], outside, lambda level, _: level[0], None)
    after_outside = after_outside.transpose(1, 2, 0).reshape(len(base), -1)

    def outside_level(moment: Moments) -> Array:
        return after_outside[:, moment.outside] * jnp.exp(-decay[-1] * moment.since_outside[None])

    def read(level: Array, stretch: Stretches) -> tuple[Array, Array]:
        start, stop, width = stretch
        level = level * jnp.exp(-decay[:-1] * start.since_activity[None, None])
        change = -decay[:-1] * width[None, None]
        outside_stop = outside_level(stop)
        outside_spent = (stop.outside - start.outside)[None] + outside_level(start) - outside_stop
        rates = base + (jump[:-1] * level * jnp.exp(change)).sum(axis=0) + jump[-1] * outside_stop
        spent = offspring[-1] * jnp.maximum(outside_spent, 0)
        spent -= (offspring[:-1] * level * jnp.expm1(change)).sum(axis=0)
        return rates, base.sum() * width + spent.sum(axis=0)

    return _scan_levels(decay[:-1], activities, read, stretches)


def _scan_levels(
    decay: Float[Array, "sources types 1"],
    stream: Stream,
    read: Callable[[Array, Any], Any],
    inputs: Any,
) -> Any:
    """`read` the level just after each event, where level = exp(-decay gap) level + source.

    The level that a lane begins with is what all earlier lanes leave, which takes one more scan.
    """

    def advance(level: Array, event: Stream) -> Array:
        keep = jnp.where(event.fresh[None, None], 0, jnp.exp(-decay * event.gap[None, None]))
        return keep * level + event.source[:, None]

    def hand_over(level: Array, lane: tuple[Array, Array]) -> tuple[Array, Array]:
        return lane[0] * level + lane[1], level

    @jax.checkpoint
    def step(level: Array, row: tuple[Stream, Any]) -> tuple[Array, Any]:
        level = advance(level, row[0])
        return level, read(level, row[1])

    empty = jnp.zeros((*decay.shape[:2], stream.gap.shape[1]))
    alone = jax.checkpoint(lambda level, event: (advance(level, event), None))
    left, _ = jax.lax.scan(alone, empty, stream)
    whole = Stream(
        stream.fresh.any(axis=0), stream.gap.sum(axis=0), jnp.zeros_like(stream.source[0])
    )
    lanes = jnp.moveaxis(advance(empty + 1, whole), -1, 0), jnp.moveaxis(left, -1, 0)
    _, inherited = jax.lax.scan(hand_over, empty[..., 0], lanes)
    return jax.lax.scan(step, jnp.moveaxis(inherited, 0, -1), (stream, inputs))[1]
