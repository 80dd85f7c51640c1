"""The ground intensity between two events, and a bound on it for thinning.

The logit is a level, plus terms that are monotone in time (attention slots, segments of the
silence curve, fading), plus a rhythm. Everything nonlinear is frozen at the last event.

Where a hidden chain has decided a period's count, the intensity is the rate at that logit over the
time left in the period. It then grows without bound, so that no activity is left over.
"""

from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from gamedyn_jax.engagement.process.network.attention import contributions
from gamedyn_jax.engagement.process.network.layers import Dense, add_up, product
from gamedyn_jax.engagement.process.schema import Pacing, Scales, Schema
from gamedyn_jax.engagement.process.spec import Spec

_PEAK_GRID = 32


class Hazard(NamedTuple):
    """All that the intensity depends on until the next event."""

    level: Float[Array, " lanes"]
    log_weight: Float[Array, "slots lanes"]
    value: Float[Array, "slots lanes"]
    rate: Float[Array, "slots lanes"]
    slopes: Float[Array, "knots lanes"]
    fading: Float[Array, " lanes"]
    """`alpha`, never negative."""
    rhythm: Float[Array, "waves lanes"]
    onset: Float[Array, " lanes"]
    """The silence after which the rhythm has half its strength."""


class Moment(NamedTuple):
    """Points in time, on the three clocks that the intensity reads."""

    age: Float[Array, "nodes lanes"]
    """Time since the last entry, outside events included."""
    silence: Float[Array, "nodes lanes"]
    phase: Float[Array, "nodes lanes"]
    """Time in weeks."""

    def later(self, offset: Float[Array, "nodes lanes"], scales: Scales) -> "Moment":
        """The moments `offset` after this one, which has no node axis."""
        phase = self.phase[None] + offset / scales.week
        return Moment(self.age[None] + offset, self.silence[None] + offset, phase)


def waves(
    phase: Float[Array, "*shape"], harmonics: tuple[int, ...]
) -> Float[Array, "waves *shape"]:
    """The sines, then the cosines, of a time in weeks."""
    shape = (-1,) + (1,) * phase.ndim
    cycles = jnp.array(harmonics * 2, phase.dtype).reshape(shape)
    lead = jnp.repeat(jnp.array([0, 0.25], phase.dtype), len(harmonics)).reshape(shape)
    return _sine(cycles * phase[None] + lead)


def _sine(turns: Array) -> Array:
    """`sin(2 pi turns)` to 1e-9, by Pade's approximant: XLA's sine is not vectorised on a CPU.

    A result that ends in a division is stored, where a polynomial would be redone by each reader.
    """
    centred = turns - jnp.floor(turns + 0.25)
    angle = 2 * np.pi * (0.25 - jnp.abs(centred - 0.25))
    x = angle * angle
    above = 11511339840.0 + x * (-1640635920.0 + x * (52785432.0 - x * 479249.0))
    below = 11511339840.0 + x * (277920720.0 + x * (3177720.0 + x * 18361.0))
    return angle * above / below


def knot_spacing(knots: int, scales: Scales, xp: Any = jnp) -> Any:
    """The knots' distance in `log(1 + silence / shortest)`; the last is at half the window."""
    return xp.log1p(scales.window / 2 / scales.shortest) / max(knots, 1)


class Intensity(nnx.Module):
    """Reads the silence curve, the fading and the rhythm off the player's context."""

    def __init__(self, spec: Spec, schema: Schema) -> None:
        self.knots = spec.knots
        self.has_fading = spec.fading
        self.harmonics = len(schema.harmonics)
        self.curve = Dense(spec.hidden, spec.knots + 1 if spec.knots else 0)
        self.fading = Dense(spec.hidden, int(spec.fading))
        self.habit_gain = Dense(spec.hidden, self.harmonics)
        self.population = nnx.Param(jnp.zeros(2 * self.harmonics))
        self.onset = nnx.Param(jnp.zeros(()))
        if schema.levels:
            self.pace = Dense(4, spec.knots + 1, use_bias=False)

    def paced(self, hazard: Hazard, pacing: Pacing, now: Moment, scales: Scales) -> Hazard:
        """The hazard of the first of the activities that are owed. It is the same at any `now`."""
        owed = jnp.maximum(pacing.owed, 1)
        share = jnp.clip((pacing.left + now.age) / scales.period, 1e-3, 1)
        first = pacing.left + now.silence >= scales.period
        curve = self.pace(jnp.stack([jnp.log(owed), 1 / owed - 1, jnp.log(share), first]))
        level = hazard.level + jnp.log(owed) + curve[0]
        return hazard._replace(level=level, slopes=hazard.slopes + curve[1:] - curve[:-1])

    def __call__(
        self,
        context: Float[Array, "hidden lanes"],
        habit: Float[Array, "waves lanes"],
        level: Float[Array, " lanes"],
        slots: tuple[Array, Array, Array],
    ) -> Hazard:
        curve = self.curve(context)
        zero = jnp.zeros_like(level)
        gain = 1 + self.habit_gain(context)
        return Hazard(
            level + curve[0] if self.knots else level,
            *slots,
            slopes=curve[1:] - curve[:-1],
            fading=jax.nn.softplus(self.fading(context)[0]) if self.has_fading else zero,
            rhythm=self.population[...][:, None] + jnp.concatenate([gain, gain]) * habit,
            onset=zero + 0.1 * jnp.exp(self.onset[...]),
        )


def _monotone_terms(hazard: Hazard, at: Moment, spec: Spec, scales: Scales) -> Array:
    """The sum of the terms that are monotone in time."""
    decay = hazard.rate[:, None] * at.age[None]
    total = add_up(contributions(hazard.log_weight[:, None], hazard.value[:, None], decay))
    if spec.knots or spec.fading:
        spacing = knot_spacing(spec.knots, scales)
        position = jnp.log1p(at.silence / scales.shortest) / spacing
        passed = jnp.clip(position[None] - jnp.arange(spec.knots)[:, None, None], 0, 1)
        total += add_up(hazard.slopes[:, None] * passed)
        total -= hazard.fading[None] * spacing * jnp.maximum(position - spec.knots, 0)
    return total


def _rhythm_strength(hazard: Hazard, at: Moment) -> Array:
    """A quick return hardly depends on the hour."""
    return at.silence / (at.silence + hazard.onset[None])


def logit(
    hazard: Hazard, at: Moment, spec: Spec, schema: Schema, scales: Scales
) -> Float[Array, "nodes lanes"]:
    """The timing logit."""
    total = hazard.level[None] + _monotone_terms(hazard, at, spec, scales)
    if schema.harmonics:
        rhythm = add_up(hazard.rhythm[:, None] * waves(at.phase, schema.harmonics))
        total += rhythm * _rhythm_strength(hazard, at)
    return total


def logit_bound(
    hazard: Hazard, edges: Moment, spec: Spec, schema: Schema, scales: Scales
) -> Float[Array, "windows lanes"]:
    """An upper bound of the logit between each two consecutive `edges`.

    Rising terms are taken at a window's end, falling ones at its start, the rhythm at its peak.
    """
    rising = hazard._replace(
        value=jnp.minimum(hazard.value, 0),
        slopes=jnp.maximum(hazard.slopes, 0),
        fading=jnp.zeros_like(hazard.fading),
    )
    falling = hazard._replace(
        value=jnp.maximum(hazard.value, 0), slopes=jnp.minimum(hazard.slopes, 0)
    )
    total = hazard.level[None] + _monotone_terms(rising, edges, spec, scales)[1:]
    total += _monotone_terms(falling, edges, spec, scales)[:-1]
    if schema.harmonics:
        total += _rhythm_peak(hazard.rhythm, schema)[None] * _rhythm_strength(hazard, edges)[1:]
    return total


def _rhythm_peak(rhythm: Float[Array, "waves lanes"], schema: Schema) -> Float[Array, " lanes"]:
    """A bound on the rhythm: the daily part's peak on a grid, and the weekly part's amplitudes.

    Between grid points `d` apart, a function exceeds its larger end by at most `max|f''| d^2 / 8`.
    """
    cycles = np.array(schema.harmonics)
    daily = cycles % 7 == 0
    amplitude = jnp.sqrt(sum(jnp.split(rhythm**2, 2)))
    margin = np.where(daily, (2 * np.pi * cycles / 7 / _PEAK_GRID) ** 2 / 8, 1)
    grid = waves(jnp.arange(_PEAK_GRID) / (7 * _PEAK_GRID), schema.harmonics)
    on_grid = product((grid * np.tile(daily, 2)[:, None]).T, rhythm)
    return reduce(jnp.maximum, on_grid) + add_up(amplitude * margin[:, None].astype(rhythm.dtype))


def rate(value: Array, spec: Spec) -> Array:
    """The intensity at a logit: per model time unit, or with a chain per time left."""
    return jnp.exp(jnp.minimum(value, 30)) if spec.link == "exp" else jax.nn.softplus(value)


def log_rate(value: Array, spec: Spec) -> Array:
    """The log of `rate`, which does not underflow."""
    if spec.link == "exp":
        return jnp.minimum(value, 30)
    return jnp.where(value < -20, value, jnp.log(jax.nn.softplus(jnp.maximum(value, -20))))
