"""Building blocks for arrays whose lanes are on the last axis."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float


class Dense(nnx.Module):
    """`kernel @ x + bias`. With lanes last, every element-wise step after it vectorises."""

    def __init__(self, inputs: int, outputs: int, *, use_bias: bool = True) -> None:
        self.kernel = nnx.Param(jnp.zeros((outputs, inputs)))
        self.bias = nnx.Param(jnp.zeros(outputs)) if use_bias else nnx.data(None)

    def __call__(self, x: Float[Array, "inputs lanes"]) -> Float[Array, "outputs lanes"]:
        y = self.kernel[...] @ x
        return y if self.bias is None else y + self.bias[...][:, None]


@jax.custom_jvp
def add_up(terms: Float[Array, "terms *shape"]) -> Float[Array, "*shape"]:
    """`terms.sum(0)` for a few terms. Written out, the sum is vectorised over lanes on a CPU."""
    return sum(terms[1:], terms[0]) if len(terms) else terms.sum(0)


add_up.defjvps(lambda tangent, *_: tangent.sum(0))


def sigmoid(x: Array) -> Array:
    """The logistic function through `tanh`, the fastest to compute; its error is absolute, 1e-7."""
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)
