"""A learned map from a standard normal to the posterior, in which the sampler then works.

The posterior has plateaus that end in walls, and narrow curved ridges along which accomplishment
makes up for gain and cost. A triangular flow with loose parameters first straightens both. It only
sets the sampler's speed: the Metropolis step keeps draws exact however poor the flow is.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from gamedyn_jax.progression.inference.mode import Mode
from gamedyn_jax.progression.inference.priors import layout
from gamedyn_jax.progression.inference.target import Target, log_density, side_by_side

# From what the efficiencies pin down, through the loose parameters, to those that offset them.
ORDER = (
    *("variance", "baseline", "persistence", "share", "optimism"),
    *("typical_efficiency", "effort_effects"),
    *("gain_curvature", "gain_trend", "gain", "cost_curvature", "cost_trend", "cost", "completion"),
    *("accomplishment_curvature", "accomplishment_trend", "accomplishment", "level_effects"),
)
LAYERS, HIDDEN = 2, 64
# Coordinates past this many, which are late levels' effects, keep their normal approximation.
MAX_FLOW_SIZE = 96
# How far the samples' importance weights tilt the gradient; 0 gives the usual evidence bound.
TILT = 0.25
OPTIMIZER = optax.chain(optax.clip_by_global_norm(30.0), optax.scale_by_adam(b2=0.99))


class Transport(NamedTuple):
    """`position = centre + factor @ flow(z)`. `inputs_seen` counts by hidden unit."""

    layers: list[dict[str, Any]]
    inputs_seen: Any
    centre: Any
    factor: Any


def normal_transport(mode: Mode) -> Transport:
    """The normal approximation at the mode, with no flow."""
    return jax.device_put(Transport([], np.zeros(0), mode.position, mode.factor))


def new_transport(mode: Mode, target: Target, rng: np.random.Generator) -> Transport:
    """The normal approximation at the mode, with a flow that starts as nearly the identity."""
    places = layout(target.spec, target.steps)
    index = np.arange(len(mode.position))
    order = np.concatenate([index[places[name]] for name in ORDER if name in places])
    triangle = np.linalg.cholesky((mode.factor @ mode.factor.T)[np.ix_(order, order)])
    size = min(len(order), MAX_FLOW_SIZE)
    structural = len(order) - target.steps * len(target.spec.by_level)

    def layer() -> dict[str, np.ndarray]:
        return {
            "input": rng.normal(0, 0.3, (size, HIDDEN)),
            "bias": rng.normal(0, 0.5, HIDDEN),
            "output": np.zeros((2, HIDDEN, size)),
            "linear": np.zeros((size, size)),
            "elementwise": np.zeros((6, size)),
        }

    inputs_seen = np.linspace(
        4 * target.spec.classes - 1, min(structural, size - 1), HIDDEN
    ).round()
    layers = [layer() for _ in range(LAYERS)]
    return jax.device_put(
        Transport(layers, inputs_seen, mode.position, triangle[np.argsort(order)])
    )


def _flow(transport: Transport, z: Array) -> tuple[Array, Array]:
    """The triangular map and its log determinant: bend each axis, then shift and scale it."""
    index = np.arange(len(z))
    sees = index[:, None] < transport.inputs_seen[None]
    volume = jnp.zeros_like(z)
    for layer in transport.layers:
        knee, skew, left, right, shift, scale = layer["elementwise"]
        skew, left, right = 0.9 * jnp.tanh(skew), jnp.exp(3 * left - 5), jnp.exp(3 * right - 5)
        # A smooth |z - knee| skews the axis; its squared halves make either tail exponential.
        offset = z - knee
        distance = jnp.sqrt(1 + offset**2)
        rise, fall = right * (distance + offset) ** 2 / 4, left * (distance - offset) ** 2 / 4
        volume += jnp.log1p((skew * offset + 2 * (rise + fall)) / distance)
        z += skew * (distance - jnp.sqrt(1 + knee**2)) + rise - fall

        hidden = jax.nn.squareplus(z @ (layer["input"] * sees) + layer["bias"], 1) - 0.5
        learned = hidden @ (layer["output"] * ~sees.T[None])
        scale = 2 * jnp.tanh((scale + 0.15 * learned[1]) / 2)
        z = z * jnp.exp(scale) + shift + 0.3 * learned[0] + 0.5 * z @ jnp.triu(layer["linear"], 1)
        volume += scale
    return z, volume.sum()


def _head(transport: Transport) -> int:
    return len(transport.layers[0]["linear"])


def push(transport: Transport, z: Array) -> tuple[Array, Array]:
    """The position for `z`, and the log determinant of the flow alone."""
    volume = jnp.zeros(())
    if transport.layers:
        head, volume = _flow(transport, z[: _head(transport)])
        z = jnp.concatenate([head, z[_head(transport) :]])
    return transport.centre + transport.factor @ z, volume


@jax.jit
@jax.default_matmul_precision("highest")
def learn(
    transport: Transport, state: Any, z: Array, rate: float, target: Target
) -> tuple[Transport, Any, Array]:
    """One step toward the posterior, and the log importance weight of each row of `z`.

    The gradient is the path derivative of a Renyi bound, which covers tails better
    than the usual evidence bound and vanishes, sample by sample, when the flow is exact.
    """
    size = _head(transport)

    def flows(layers: list) -> tuple[Array, Array]:
        return jax.vmap(_flow, (None, 0))(transport._replace(layers=layers), z[:, :size])

    (head, volume), pull_back = jax.vjp(flows, transport.layers)
    positions = transport.centre[None] + jnp.hstack([head, z[:, size:]]) @ transport.factor.T
    density, gradient = side_by_side(
        lambda position: jax.value_and_grad(log_density)(position, target), positions, target
    )
    log_weight = jnp.nan_to_num(density + volume + 0.5 * (z * z).sum(1), nan=-1e30, neginf=-1e30)

    def path_derivative(z: Array, gradient: Array) -> Array:
        jacobian, volume_slope = jax.jacfwd(_flow, 1)(transport, z)
        mismatch = jnp.nan_to_num(gradient @ jacobian + volume_slope + z, posinf=0, neginf=0)
        # A sample that hits a wall must not swamp the rest.
        mismatch *= jnp.minimum(1, 5 * size**0.5 / jnp.linalg.norm(mismatch))
        return jax.scipy.linalg.solve_triangular(jacobian, mismatch, lower=True, trans=1)

    direction = jax.vmap(path_derivative)(z[:, :size], (gradient @ transport.factor)[:, :size])
    weight = jax.nn.softmax(TILT * log_weight)
    direction = jnp.nan_to_num(direction * (weight * (1 - TILT + TILT * weight))[:, None])
    (slopes,) = pull_back((direction, jnp.zeros_like(volume)))
    steps, state = OPTIMIZER.update(jax.tree.map(jnp.nan_to_num, slopes), state)
    layers = jax.tree.map(lambda weights, step: weights + rate * step, transport.layers, steps)
    return transport._replace(layers=layers), state, log_weight
