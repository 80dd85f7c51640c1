"""Building blocks for arrays whose lanes are on the last axis."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float


def product(matrix: Array, x: Float[Array, "inputs lanes"]) -> Float[Array, "outputs lanes"]:
    """`matrix @ x` in full precision. By default a recent GPU keeps three digits of each factor."""
    return jnp.matmul(matrix, x, precision="highest")


class Dense(nnx.Module):
    """`kernel @ x + bias`. With lanes last, every element-wise step after it vectorises."""

    def __init__(self, inputs: int, outputs: int, *, use_bias: bool = True) -> None:
        self.kernel = nnx.Param(jnp.zeros((outputs, inputs)))
        self.bias: Any = nnx.Param(jnp.zeros(outputs)) if use_bias else nnx.data(None)

    def __call__(self, x: Float[Array, "inputs lanes"]) -> Float[Array, "outputs lanes"]:
        matrix = self.kernel[...]
        if self.bias is not None:
            # As a column of the matrix, a bias gets its gradient from the matrix product.
            matrix = jnp.column_stack([matrix, self.bias[...]])
            x = jnp.pad(x, ((0, 1), (0, 0)), constant_values=1)
        return product(matrix, x)


@jax.custom_jvp
def add_up(terms: Float[Array, "terms *shape"]) -> Float[Array, "*shape"]:
    """`terms.sum(0)` for a few terms. Written out, the sum is vectorised over lanes on a CPU."""
    return sum(terms[1:], terms[0]) if len(terms) else terms.sum(0)


add_up.defjvps(lambda tangent, *_: tangent.sum(0))


def sigmoid(x: Array) -> Array:
    """The logistic function through `tanh`, the fastest to compute; its error is absolute, 1e-7."""
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)


def kept(value: Array) -> Array:
    """Marks a matrix product that the backward pass of `keeping_little` needs."""
    return checkpoint_name(value, "kept")


def keeping_little(step: Callable[..., Any]) -> Callable[..., Any]:
    """A scan's step that stores only `tanh`s and `kept` products; the rest is cheaper redone."""

    def stored(primitive: Any, *_: Any, **__: Any) -> bool:
        return primitive.name in ("tanh", "name")

    return jax.checkpoint(step, prevent_cse=False, policy=stored)
