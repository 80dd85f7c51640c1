"""The distributions of a mark's positive size, counted in recording ticks."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc, ndtri
from jaxtyping import Array, Bool, Float

from gamedyn_jax.engagement.process.network.layers import add_up, product

_TINY = 1e-18
"""A floor on probabilities whose inverse square, in a second derivative, fits in float32."""
_WIDEST = 1.5
"""A wider log-normal would owe its mean to a tail that the data cannot pin down."""
_NARROW = 0.02
"""Below this width in standard deviations, a tick's probability is its density times its width."""


class Size(NamedTuple):
    """The parameters of a law."""

    logit: Float[Array, " lanes"]
    """The behaviour's."""
    shape: Float[Array, "outputs lanes"]
    center: Array
    spread: Array
    """The mean and standard deviation of the training sizes' logs."""
    longest: Array | None = None
    """A mixture is conditional on being no larger than this."""


def _components(law: Size) -> tuple[Array, ...]:
    """Weights, means and standard deviations; the last are bounded, so atoms cannot blow up."""
    size, shape, center, spread, _ = law
    weights, offsets, widths = jnp.split(shape, 3)
    means = (center + spread * size)[None] + spread * offsets
    return (
        jax.nn.softmax(weights, 0),
        means,
        jnp.minimum(2 * spread, _WIDEST) * (0.02 + 0.98 * jax.nn.sigmoid(widths)),
    )


def _upper_tail(z: Array) -> Array:
    return 0.5 * erfc(z * np.sqrt(0.5).item())


def _limit(law: Size, means: Array, deviations: Array) -> Array:
    """`longest`, in each component's standard deviations."""
    assert law.longest is not None
    return (jnp.log(jnp.clip(jnp.floor(law.longest), 1, 1e30) + 0.5)[None] - means) / deviations


def mixture_log_prob(
    ticks: Float[Array, " lanes"], at_least: Bool[Array, " lanes"], law: Size
) -> Float[Array, " lanes"]:
    """Log probability that a log-normal mixture rounds to `ticks`, or to no less if `at_least`.

    The first tick takes all the mass below it.
    """
    weights, means, deviations = _components(law)
    low = (jnp.log(ticks - 0.5)[None] - means) / deviations
    width = jnp.log1p(1 / (ticks - 0.5))[None] / deviations
    first, at_least = (ticks < 1.5)[None], at_least[None]
    middle = low + width / 2
    # Work in the tail that the interval lies in, where the difference keeps its digits.
    low, high = jnp.where(first, -40, low), jnp.where(at_least, 40, low + width)
    flip = low + high < 0
    exact = _upper_tail(jnp.where(flip, -high, low)) - _upper_tail(jnp.where(flip, -low, high))
    narrow = width * jnp.exp(-0.5 * middle**2) * (2 * np.pi) ** -0.5
    narrow *= 1 + width**2 * (middle**2 - 1) / 24
    mass = jnp.where((width < _NARROW) & ~first & ~at_least, narrow, exact)
    found = jnp.log((weights * mass).sum(0) + _TINY)
    if law.longest is None:
        return found
    limit = _limit(law._replace(longest=jnp.maximum(law.longest, ticks)), means, deviations)
    return found - jnp.log((weights * _upper_tail(-limit)).sum(0) + _TINY**0.5)


def mixture_draw(
    uniforms: Float[Array, "2 lanes"], at_least: Float[Array, " lanes"], law: Size
) -> Float[Array, " lanes"]:
    """A size from the mixture, given that it is `at_least` that many ticks."""
    weights, means, deviations = _components(law)
    tails = _upper_tail((jnp.log(at_least + _TINY)[None] - means) / deviations) + _TINY
    beyond = 0 * tails if law.longest is None else _upper_tail(_limit(law, means, deviations))
    between = jnp.maximum(tails - beyond, _TINY)
    chosen = choose(uniforms[0], weights * between)
    mean, deviation, tail = (
        add_up(chosen * x) for x in (means, deviations, beyond + uniforms[1:] * between)
    )
    drawn = jnp.round(jnp.exp(mean - deviation * ndtri(jnp.minimum(tail, 1 - 1e-7))))
    drawn = drawn if law.longest is None else jnp.minimum(drawn, jnp.floor(law.longest))
    return jnp.maximum(jnp.maximum(drawn, jnp.round(at_least)), 1)


def mixture_mean(largest: Array, law: Size) -> Float[Array, " lanes"]:
    """The mixture's mean, where sizes stop at `largest`."""
    weights, means, deviations = _components(law)
    limit = jnp.full_like(means, 40) if law.longest is None else _limit(law, means, deviations)
    z = jnp.minimum((jnp.log(largest) - means) / deviations, limit)
    below = jnp.exp(means + deviations**2 / 2) * _upper_tail(deviations - z)
    total = add_up(weights * (below + largest * (_upper_tail(z) - _upper_tail(limit))))
    return jnp.maximum(total / (add_up(weights * _upper_tail(-limit)) + _TINY), 1)


def running_sum(terms: Float[Array, "terms lanes"]) -> Float[Array, "terms lanes"]:
    """`cumsum` down the first axis, as a matrix product: several times faster for short axes."""
    return product(jnp.tri(len(terms), dtype=terms.dtype), terms)


def choose(
    uniform: Float[Array, " lanes"], weights: Float[Array, "options lanes"]
) -> Bool[Array, "options lanes"]:
    """One option per lane, in proportion to its weight, as a one-hot mask."""
    cumulative = running_sum(weights)
    index = (cumulative[:-1] < (uniform * cumulative[-1])[None]).sum(0)
    return jnp.arange(len(weights))[:, None] == index[None]


def _binomial(law: Size) -> tuple[Array, Array, Array]:
    """The dispersion `r`, the log chance `log q` of one more, and the log probability of zero."""
    dispersion = 0.02 + 20 * jax.nn.sigmoid(law.shape[0] - 3)
    log_odds = jnp.clip(law.logit + law.center, -12, 6) - jnp.log(dispersion)
    return dispersion, -jax.nn.softplus(-log_odds), -dispersion * jax.nn.softplus(log_odds)


def log_gamma(x: Array) -> Array:
    """`gammaln` of a positive `x` to 1e-8, by Stirling's series at `x + 4`.

    JAX's own also covers negative `x`, with a sine that a CPU does not vectorise.
    """
    shifted = x + 4
    inverse = 1 / shifted
    square = inverse * inverse
    series = inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680)))
    rising = x * inverse * (1 - inverse) * (1 - 2 * inverse) * (1 - 3 * inverse)
    stirling = (x - 0.5) * jnp.log(shifted) - shifted + 0.5 * math.log(2 * math.pi)
    return stirling + series - jnp.log(rising)


def binomial_log_prob(count: Float[Array, " lanes"], law: Size) -> Float[Array, " lanes"]:
    """Log probability of `count` under a zero-truncated negative binomial."""
    dispersion, log_more, log_zero = _binomial(law)
    ways = log_gamma(count + dispersion) - log_gamma(dispersion) - log_gamma(count + 1)
    return ways + count * log_more + log_zero - jnp.log(-jnp.expm1(log_zero))


def binomial_mean(law: Size) -> Float[Array, " lanes"]:
    """The mean of the zero-truncated negative binomial."""
    dispersion, log_more, log_zero = _binomial(law)
    return dispersion / jnp.expm1(-log_more) / -jnp.expm1(log_zero)


def binomial_draw(
    uniform: Float[Array, " lanes"], law: Size, largest: Array
) -> Float[Array, " lanes"]:
    """A count from the zero-truncated negative binomial."""
    dispersion, log_more, log_zero = _binomial(law)
    one = dispersion * jnp.exp(log_more + log_zero) / -jnp.expm1(log_zero)
    return count_up(uniform, (jnp.ones_like(one), one), jnp.exp(log_more), dispersion, largest)


def count_up(
    uniform: Array, lowest: tuple[Array, Array], more: Array, dispersion: Array, largest: Array
) -> Float[Array, " lanes"]:
    """A negative binomial by inversion, from its `lowest` count and that count's probability.

    The same uniform then gives near counts under near laws.
    """

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        count, _, left = carry
        return jnp.any((left > 0) & (count < largest))

    def count_on(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, mass, left = carry
        for _ in range(4):
            mass = mass * more * (count + dispersion) / (count + 1)
            count, left = count + ((left > 0) & (count < largest)), left - mass
        return count, mass, left

    return jax.lax.while_loop(unfinished, count_on, (*lowest, uniform - lowest[1]))[0]
