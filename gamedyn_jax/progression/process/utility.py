"""The utility of one level (Eq. 1, 2 and 9), and the probit's functions."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfc
from jax.typing import ArrayLike

from gamedyn_jax.progression.process.spec import Spec

MAX_LOG_OPERATIONS = 20.0
MAX_LOG_UTILITY = 25.0
# ln(1 + e^z) is E max(z + s N(0, 1), 0) to within 0.001, with s drawn from these two scales.
SOFTPLUS_MIXTURE = ((0.65, 1.362765), (0.35, 2.435973))

# The parameters that shape a decision, by name, ready to broadcast against decisions.
Tastes = dict[str, Array]


class Flow(NamedTuple):
    """The three terms of Eq. 1."""

    gain: Array
    cost: Array
    accomplishment: Array

    @property
    def total(self) -> Array:
        """M, the deterministic part of one level's utility."""
        return self.gain - self.cost + self.accomplishment


def at_level(tastes: Tastes, name: str, level: ArrayLike) -> Array:
    """Eq. 2's polynomial for gain, cost or accomplishment, at `t = level`."""
    value = tastes[name]
    if f"{name}_trend" in tastes:
        value = value + tastes[f"{name}_trend"] * level
    if f"{name}_curvature" in tastes:
        value = value + tastes[f"{name}_curvature"] * level * level
    return value


def _weigh(tastes: Tastes, level: ArrayLike, enjoyed: Array, spent: Array) -> Flow:
    gain = jnp.exp(jnp.minimum(at_level(tastes, "gain", level), MAX_LOG_UTILITY))
    cost = jnp.exp(
        jnp.minimum(at_level(tastes, "cost", level), MAX_LOG_UTILITY + MAX_LOG_OPERATIONS)
    )
    return Flow(
        gain * enjoyed,
        jnp.minimum(cost * spent, math.exp(MAX_LOG_UTILITY)),
        at_level(tastes, "accomplishment", level),
    )


def imagined_flow(tastes: Tastes, level: ArrayLike, log_operations: Array, spec: Spec) -> Flow:
    """Eq. 11, at one imagined number of operations."""
    operations = jnp.exp(log_operations)
    if spec.utility == "quadratic":
        return _weigh(tastes, level, operations, operations * operations)
    return _weigh(tastes, level, jnp.log(1 + operations), operations)


def expected_flow(
    tastes: Tastes, level: ArrayLike, mean: Array, variance: Array, spec: Spec
) -> Flow:
    """Eq. 9, for normal log operations of this mean and variance."""
    operations = jnp.exp(jnp.minimum(mean + variance / 2, MAX_LOG_OPERATIONS))
    if spec.utility == "quadratic":
        squares = jnp.exp(2 * jnp.minimum(mean + variance, MAX_LOG_OPERATIONS))
        return _weigh(tastes, level, operations, squares)
    enjoyed = jnp.zeros_like(mean)
    for weight, scale in SOFTPLUS_MIXTURE:
        spread = jnp.sqrt(scale**2 + variance)
        enjoyed += weight * spread * option_value(mean / spread)
    return _weigh(tastes, level, jnp.minimum(enjoyed, MAX_LOG_OPERATIONS), operations)


def play_probability(value: Array) -> Array:
    """Eq. 22's `Phi(u)` to absolute precision, and exactly 0 far to the left."""
    return jnp.where(value > -8, 0.5 + 0.5 * jax.lax.erf(value * math.sqrt(0.5)), 0)


@jax.custom_jvp
def option_value(value: Array) -> Array:
    """Eq. 20: `V = u Phi(u) + phi(u)`, the worth of being free to play or quit."""
    return value * play_probability(value) + jnp.exp(-0.5 * value * value) / math.sqrt(2 * math.pi)


option_value.defjvps(lambda tangent, _, value: tangent * play_probability(value))


def log_probability(value: Array) -> Array:
    """`ln Phi(u)`. Below -10 it follows the asymptotic series, whose derivative stays right."""
    tail = value < -10
    far, near = jnp.where(tail, value, -10), jnp.where(tail, 0, value)
    inverse = 1 / (far * far)
    series = inverse * (-1 + inverse * (2.5 + inverse * (-37 / 3 + inverse * 353 / 4)))
    argument = jnp.where(
        tail, -1 / far / math.sqrt(2 * math.pi), 0.5 * erfc(-near * math.sqrt(0.5))
    )
    return jnp.log(argument) + jnp.where(tail, series - 0.5 * far * far, 0)
