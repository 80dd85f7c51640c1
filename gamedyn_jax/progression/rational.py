"""The value of playing under rational expectations (Eq. 15 to 18).

Each decision gets its own fan of quasi-random belief paths. Going backward, the paths' later
payoffs are regressed on their present utility, which gives the player's rule at that level; each
path then collects its own payoff under that rule. An error in the rule costs only its square, and
no decision's value depends on any other decision.
"""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import special

from gamedyn_jax.progression.beliefs import Beliefs, observe, predict
from gamedyn_jax.progression.spec import Spec
from gamedyn_jax.progression.utility import (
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
    levels = jnp.arange(length)[:, None, None, None] + tile.step[None, None, None]

    def forward(beliefs: Beliefs, inputs: tuple[Array, Array]) -> tuple[Beliefs, Array]:
        level, shock = inputs
        log_points = jnp.take(tile.log_points, level - 1, mode="clip")
        mean, spread = predict(beliefs)
        variance = tastes["variance"] * spread
        centre = _clip(log_points - mean - tastes.get("bias", 0.0))
        flow = expected_flow(tastes, jnp.minimum(level, steps), centre, variance, spec).total
        return observe(beliefs, log_points - _clip(centre + jnp.sqrt(variance) * shock)), flow

    noise = jnp.asarray(shocks(length, paths), zeros.dtype)[:, :, None, None]
    start = start._replace(count=tile.beliefs.count[None])
    _, flows = lax.scan(forward, start, (levels, noise))

    def average(values: Array) -> Array:
        return values.mean(0, keepdims=True)

    def backward(later: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        level, flow = inputs
        later = spec.discount * jnp.where(level == steps, tastes.get("completion", 0.0), later)
        typical = average(later)
        signal = option_value(flow + typical)
        signal -= average(signal)
        slope = average(signal * (later - typical)) / (average(signal * signal) + 1e-4)
        expected = typical + slope * signal
        value = flow + expected
        payoff = option_value(value) + play_probability(value) * (later - expected)
        return jnp.where(level <= steps, payoff, 0), (flow[0] + typical[0])

    return lax.scan(backward, zeros, (levels, flows), reverse=True)[1][0]


def _clip(log_operations: Array) -> Array:
    return jnp.clip(log_operations, -MAX_LOG_OPERATIONS, MAX_LOG_OPERATIONS)
