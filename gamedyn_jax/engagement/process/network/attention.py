"""Attention over a player's whole history, in a state of fixed size.

Event `j` has the weight `w_j(t) = exp(a . h_j + c - g (t - t_j))` in a slot, and the slot adds
`sum_j w_j(t) v . h_j / (1 + sum_j w_j(t))` to its behaviour's logit. All weights of a slot decay
alike, so two running numbers give that sum exactly.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from gamedyn_jax.engagement.process.network.layers import Dense, kept, product, sigmoid
from gamedyn_jax.engagement.process.schema import OUTSIDE, Event, Scales, Schema
from gamedyn_jax.engagement.process.spec import Spec

EMPTY = -60.0
"""The log weight of a slot that has seen nothing."""
_CALENDAR_SLOTS = 2


class Slots(NamedTuple):
    """Every slot at the time of the last entry."""

    log_weight: Float[Array, "heads slots lanes"]
    """`L = log sum_j w_j`. One head serves all behaviours when attention is shared."""
    value: Float[Array, "behaviours slots lanes"]
    """`m`, the weighted mean of `v . h_j`."""


def contributions(log_weight: Array, value: Array, decay: Array) -> Array:
    """What slots add to a logit once their log weights have fallen by `decay`."""
    return value * sigmoid(log_weight - decay)


@jax.custom_jvp
def _pool(old: Array, new: Array) -> tuple[Array, Array]:
    """The log of the sum of two weights, given as logs, and the new one's share of the sum."""
    share = sigmoid(new - old)
    return jnp.maximum(old, new) - jnp.log(jnp.maximum(share, 1 - share)), share


@_pool.defjvp
def _pool_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Any, Any]:
    total, share = _pool(*primals)
    moved = share * (tangents[1] - tangents[0])
    return (total, share), (tangents[0] + moved, (1 - share) * moved)


class Attention(nnx.Module):
    """The slots of all behaviours."""

    def __init__(self, spec: Spec, schema: Schema) -> None:
        self.own_slots = 0 if spec.attention == "none" else spec.slots
        apart = spec.separate_calendar and schema.outside is not None and spec.attention != "none"
        self.calendar_slots = _CALENDAR_SLOTS * apart
        self.slots = self.own_slots + self.calendar_slots
        self.behaviours = len(schema.behaviours)
        self.heads = 1 if spec.attention == "shared" else self.behaviours
        self.scores = Dense(spec.hidden, self.heads * self.slots)
        self.values = Dense(spec.hidden, self.behaviours * self.slots, use_bias=False)
        self.log_rate = nnx.Param(jnp.zeros((self.heads, self.slots)))

    def rates(self, scales: Scales) -> Float[Array, "heads slots"]:
        """The decay rates `g`: learned multiples of a log-spaced start."""
        position = np.linspace(1, 0, self.own_slots, endpoint=False)[::-1]
        own = scales.shortest * (scales.window / 2 / scales.shortest) ** position
        calendar = scales.week / 7 * 4.0 ** np.arange(-1, self.calendar_slots - 1)
        learned = self.log_rate[...]
        # A calendar slot that never fades would be an intercept that only matches can switch off.
        learned = jnp.where(
            np.arange(self.slots)[None] < self.own_slots, learned, jnp.tanh(learned)
        )
        return jnp.exp(learned) / jnp.concatenate([own, calendar]).astype(learned.dtype)[None]

    def empty(self, lanes: int) -> Slots:
        """The slots of a player with no history."""
        return Slots(
            jnp.full((self.heads, self.slots, lanes), EMPTY, float),
            jnp.zeros((self.behaviours, self.slots, lanes)),
        )

    def entry(self, hidden: Float[Array, "hidden lanes"], kind: Array) -> Slots:
        """The log weight and the value with which one event enters each slot."""
        lanes = hidden.shape[-1]
        both = product(jnp.vstack([self.scores.kernel[...], self.values.kernel[...]]), hidden)
        score, value = jnp.split(kept(both), [self.heads * self.slots])
        score = (score + self.scores.bias[...][:, None]).reshape(self.heads, self.slots, lanes)
        if self.calendar_slots:
            for_calendar = (np.arange(self.slots) >= self.own_slots)[None, :, None]
            score = jnp.where(for_calendar == (kind == OUTSIDE)[None, None], score, 2 * EMPTY)
        return Slots(score, value.reshape(self.behaviours, self.slots, lanes))

    def absorb(
        self, slots: Slots, hidden: Float[Array, "hidden lanes"], event: Event, scales: Scales
    ) -> Slots:
        """The slots after one more event. Sums stay in logs, which float32 gradients need."""
        new = self.entry(hidden, event.kind)
        old = slots.log_weight - self.rates(scales)[..., None] * event.step[None, None]
        log_weight, share = _pool(old, new.log_weight)
        return Slots(log_weight, slots.value + share * (new.value - slots.value))

    def read(
        self, slots: Slots, age: Float[Array, " lanes"], scales: Scales
    ) -> Float[Array, "behaviours slots lanes"]:
        """Each slot's `v . s(t)`, at `age` after the last entry. The calendar's slots come last."""
        decay = self.rates(scales)[..., None] * age[None, None]
        return contributions(slots.log_weight, slots.value, decay)
