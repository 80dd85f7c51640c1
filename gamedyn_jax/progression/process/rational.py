"""The value of playing under rational expectations (Eq. 15 to 18).

Each decision gets its own fan of quasi-random belief paths. Going backward, the paths' later
payoffs are regressed on what the player knows by then: this level's utility, the next one's if
nothing surprises them, and the believed persistence. That gives the player's rule at that level,
and each path collects its own payoff under it. An error in the rule costs only its square, and no
decision's value depends on any other decision.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import special

from gamedyn_jax.progression.process.beliefs import Beliefs, observe, predict
from gamedyn_jax.progression.process.spec import Spec
from gamedyn_jax.progression.process.utility import (
    MAX_LOG_OPERATIONS,
    Tastes,
    expected_flow,
    option_value,
    play_probability,
)


@cache
def shocks(steps: int, paths: int) -> np.ndarray:
    """`(steps, paths)` fixed standard normal draws in mirrored pairs, stratified at every step."""
    from scipy.stats import qmc

    power = (paths // 2 - 1).bit_length()
    uniform = qmc.Sobol(steps, seed=0).random_base2(power)[: paths // 2].T
    uniform = np.concatenate([uniform, 1 - uniform], axis=1)
    normal = special.ndtri((uniform.argsort(1).argsort(1) + 0.5) / paths)
    return normal / normal.std()


def play_values(tastes: Tastes, tile: Any, spec: Spec, length: int) -> Array:
    """`(classes, decisions)` values `u` for one tile of `solver.States`."""
    steps = len(tile.log_points)
    tastes = {name: value[None] for name, value in tastes.items()}
    paths = spec.rational_paths if length > 1 else 2
    zeros = jnp.broadcast_to(0 * tile.beliefs.last, (paths, spec.classes, len(tile.step)))
    start = jax.tree.map(lambda rows: rows[None] + zeros, tile.beliefs)
    start = start._replace(count=tile.beliefs.count[None])
    levels = jnp.arange(length)[:, None, None, None] + tile.step[None, None, None]

    def face(beliefs: Beliefs, level: Array) -> tuple[Array, ...]:
        """The level's log points, the mean and sd of its log operations, and its utility."""
        log_points = jnp.take(tile.log_points, level - 1, mode="clip")
        mean, spread = predict(beliefs)
        variance = tastes["variance"] * spread
        centre = _clip(log_points - mean - tastes.get("bias", 0.0))
        flow = expected_flow(tastes, jnp.minimum(level, steps), centre, variance, spec).total
        return log_points, centre, jnp.sqrt(variance), flow

    def forward(beliefs: Beliefs, inputs: tuple[Array, Array]) -> tuple[Beliefs, tuple]:
        level, shock = inputs
        log_points, centre, deviation, flow = face(beliefs, level)
        next_flow = face(observe(beliefs, log_points - centre), level + 1)[-1]
        known = flow, next_flow, jnp.tanh(beliefs.sum_xy / beliefs.sum_xx)
        return observe(beliefs, log_points - _clip(centre + deviation * shock)), known

    def backward(later: Array, inputs: tuple) -> tuple[Array, Array]:
        level, (flow, next_flow, slope) = inputs
        later = spec.discount * jnp.where(level == steps, tastes.get("completion", 0.0), later)
        typical = _average(later)
        signals = option_value(flow + typical), option_value(next_flow + typical), slope
        expected = _regress(later, signals)
        value = flow + expected
        payoff = option_value(value) + play_probability(value) * (later - expected)
        return jnp.where(level <= steps, payoff, 0), flow[0] + typical[0]

    def saving(step: Callable) -> Callable:
        """With many paths, a gradient recomputes each step and so spares the memory."""
        return jax.checkpoint(step, prevent_cse=False) if paths * length > 1000 else step

    def solve() -> Array:
        noise = jnp.asarray(shocks(length, paths), zeros.dtype)[:, :, None, None]
        _, known = lax.scan(saving(forward), start, (levels, noise))
        return lax.scan(saving(backward), zeros, (levels, known), reverse=True)[1][0]

    return lax.cond(tile.step[0] <= steps, solve, lambda: zeros[0])


def _average(values: Array) -> Array:
    return values.mean(0, keepdims=True)


def _regress(values: Array, signals: tuple[Array, ...]) -> Array:
    """Least-squares fitted values over the paths, by Gram-Schmidt with a slight ridge."""
    fitted = _average(values)
    basis: list[Array] = []
    for signal in signals:
        signal -= _average(signal)
        for earlier in basis:
            signal -= earlier * _average(signal * earlier)
        basis.append(signal * lax.rsqrt(_average(signal * signal) + 1e-4))
        fitted += basis[-1] * _average(basis[-1] * (values - fitted))
    return fitted


def _clip(log_operations: Array) -> Array:
    return jnp.clip(log_operations, -MAX_LOG_OPERATIONS, MAX_LOG_OPERATIONS)
