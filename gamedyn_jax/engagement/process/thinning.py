"""One round of thinning (Appendix E): candidates under a bound, and the first that is accepted.

Arms are thinned from the same candidates, under the larger of their bounds. Arrays that belong to
arms hold all of the first arm's lanes, then all of the second's.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from gamedyn_jax.engagement.process.likelihood import Stretch, log_nodes
from gamedyn_jax.engagement.process.network import intensity
from gamedyn_jax.engagement.process.network.intensity import Hazard, Moment
from gamedyn_jax.engagement.process.network.laws import running_sum
from gamedyn_jax.engagement.process.network.layers import add_up
from gamedyn_jax.engagement.process.network.network import Network
from gamedyn_jax.engagement.process.schema import Scales

_WINDOWS = 12
CANDIDATES = 6


class Window(NamedTuple):
    """The time in which candidates are tried. Every arm that is `free` now stays so throughout."""

    now: Moment
    free: Bool[Array, " arms"]
    room: Float[Array, " paths"]
    left: Float[Array, " paths"] | None
    """The time until the period ends, where a chain has decided its count."""
    stalled: Bool[Array, " paths"]
    """Whether the last round rejected all its candidates, so that the bound should be finer."""


class Thinned(NamedTuple):
    """How far the paths advance, whether that is all the room, and which arms start there."""

    advance: Float[Array, " paths"]
    exhausted: Bool[Array, " paths"]
    started: Bool[Array, " arms"]
    ratio: Float[Array, "candidates arms"]
    """Of the intensity to its bound."""


def to_arms(x: Array, arms: int) -> Array:
    """A value of each path, for each of its arms."""
    return jnp.concatenate([x] * arms, axis=-1)


def over_arms(combine: Callable[[Array, Array], Array], x: Array, arms: int) -> Array:
    """The arms' values, combined for each path."""
    return reduce(combine, jnp.split(x, arms, axis=-1))


def _total(terms: Float[Array, "terms lanes"]) -> Float[Array, " lanes"]:
    """`terms.sum(0)` as a matrix product, which XLA does not copy into each of its many readers."""
    return running_sum(terms)[-1]


def thin(
    hazard: Hazard, window: Window, uniforms: Array, network: Network, scales: Scales
) -> Thinned:
    """Try `CANDIDATES` points, with two `uniforms` for each."""
    now, free, room, left, stalled = window
    statics, arms = (network.spec, network.schema, scales), len(free) // len(room)
    quiet = over_arms(
        jnp.minimum, jnp.where(free, jnp.maximum(now.silence, 0), scales.window), arms
    )
    now = Moment(jnp.maximum(now.age, 0), jnp.maximum(now.silence, 0), now.phase)
    even = jnp.linspace(0, 1, _WINDOWS + 1)[:, None]
    edges = log_nodes(
        Stretch(quiet, room), jnp.where(stalled[None], even**3, even), scales.shortest
    )[0]
    top = intensity.logit_bound(hazard, now.later(to_arms(edges, arms), scales), *statics)
    top = jnp.where(free[None], intensity.rate(top, network.spec), 0)
    bound = over_arms(jnp.maximum, top, arms) * 1.001 + 1e-30
    # With a chain, rates are per unit of this clock, on which the period never ends.
    clock = edges if left is None else -jnp.log1p(-edges / left[None])
    mass = bound * (clock[1:] - clock[:-1])
    before = running_sum(jnp.concatenate([jnp.zeros_like(mass[:1]), mass]))

    arrivals = running_sum(-jnp.log(uniforms[:CANDIDATES]))
    into = arrivals[None] - before[:-1, None]
    inside = (into >= 0) & (arrivals[None] < before[1:, None])
    offset = add_up(jnp.where(inside, clock[:-1, None] + into / bound[:, None], 0))
    offset = offset if left is None else -left[None] * jnp.expm1(-offset)
    ceiling = add_up(jnp.where(inside, bound[:, None], 0))
    valid = ceiling > 0
    logits = intensity.logit(hazard, now.later(to_arms(offset, arms), scales), *statics)
    ratio = intensity.rate(logits, network.spec) / to_arms(ceiling, arms)
    ratio = jnp.where(free[None] & to_arms(valid, arms), ratio, 0)
    accepted = ratio > to_arms(uniforms[CANDIDATES:], arms)

    # The path stops at the first candidate that an arm accepts, or else at the last.
    last = (np.arange(CANDIDATES) == CANDIDATES - 1)[:, None]
    stops = valid & (over_arms(jnp.logical_or, accepted, arms) | last)
    chosen = stops & (running_sum(stops.astype(offset.dtype)) == 1)
    advance, exhausted = _total(jnp.where(chosen, offset, 0)), _total(1.0 * chosen) == 0
    advance = jnp.where(exhausted, room, jnp.minimum(advance, room))
    return Thinned(advance, exhausted, _total(1.0 * (accepted & to_arms(chosen, arms))) > 0, ratio)
