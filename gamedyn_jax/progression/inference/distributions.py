"""Priors that NumPyro lacks, and the coordinates in which samplers see them."""

from copy import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints
from numpyro.distributions.transforms import (
    AffineTransform,
    biject_to,
)


class LogExponential(dist.Distribution):
    """`shift + scale * ln E` for a unit exponential E: free to vanish, but not to explode."""

    arg_constraints = {"shift": constraints.real, "scale": constraints.positive}  # noqa: RUF012
    reparametrized_params = ["shift", "scale"]  # noqa: RUF012
    support = constraints.real

    def __init__(self, shift: Any = 0.0, scale: Any = 1.0) -> None:
        self.shift, self.scale = jnp.broadcast_arrays(shift, scale)
        super().__init__(batch_shape=self.shift.shape)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.shift - self.scale * jax.random.gumbel(key, self.shape(sample_shape))

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        standard = (value - self.shift) / self.scale
        return standard - jnp.exp(standard) - jnp.log(self.scale)

    @property
    def mean(self) -> Array:
        return self.shift - np.euler_gamma * self.scale

    @property
    def variance(self) -> Array:
        return (np.pi * self.scale) ** 2 / 6


class _Around(constraints.Constraint):
    """The real line, which NumPyro then measures from `centre` in steps of `unit`."""

    def __init__(self, centre: Any, unit: Any) -> None:
        self.centre, self.unit = centre, unit

    def __call__(self, value: Any) -> Any:
        return constraints.real(value)

    def feasible_like(self, prototype: Any) -> Any:
        return jnp.full_like(prototype, self.centre)

    def tree_flatten(self) -> tuple:
        return (self.centre, self.unit), (("centre", "unit"), {})


biject_to.register(_Around, lambda around: AffineTransform(around.centre, around.unit))


def with_safe_start(prior: dist.Distribution, shift: float) -> dist.Distribution:
    """The same prior, for which NumPyro's default start, from -2 to 2, is a sensible one."""
    prior = copy(prior)
    prior.support = _Around(prior.mean + shift, prior.variance**0.5 / 8)
    return prior
