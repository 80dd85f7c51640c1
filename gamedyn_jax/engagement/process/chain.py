"""How many activities a period holds: a hidden Markov chain over activity levels.

A player is at one of some levels, where they are resting, usual or keen, or else they are gone. In
a log with a billing cycle they may instead be counting down to their next renewal. Moves are a
mixture of a newcomer's and a veteran's, whose weights follow a power law in age. Nothing that is
drawn feeds back into the chain, so expected counts are matrix products, and a shift of the log
rate multiplies them exactly. Players are on the last axis.
"""

from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from gamedyn_jax.core.devices import Tensor
from gamedyn_jax.engagement.process.network.laws import log_gamma
from gamedyn_jax.engagement.process.network.layers import product
from gamedyn_jax.engagement.process.schema import Scales, Schema

NEVER = -30.0
"""The shift of a period in which nothing can be observed."""
_MOODS = (-2.5, 0.0, 0.8)
"""Where the log rates of resting, usual and keen players start from."""


class Cohort(NamedTuple):
    """When players came, as periods, and what else is known of them from the start."""

    joined: Int[Tensor, " players"]
    """Their first activity."""
    installed: Int[Tensor, " players"]
    traits: Float[Tensor, "traits players"]


class Counts(NamedTuple):
    """Consecutive periods of each player, from their own `first` on. The last is under way."""

    count: Float[Tensor, "periods players"]
    """Activities, without the player's very first."""
    shift: Float[Tensor, "periods players"]
    """The log of the share of the period that was observed, plus the effect of outside events."""
    first: Int[Tensor, " players"]
    length: Int[Tensor, " players"]

    def periods(self) -> Int[Tensor, "periods players"]:
        """The period of each count."""
        return self.first[None] + np.arange(len(self.count), dtype=np.int32)[:, None]


class Observed(NamedTuple):
    """Players' counts up to some time, which are given, and those from then on."""

    cohort: Cohort
    before: Counts
    after: Counts


class Law(NamedTuple):
    """The distribution of a period's count: zero, or one plus a negative binomial."""

    active: Array
    extra: Array
    """The negative binomial's mean."""


def shapes(schema: Schema) -> dict[str, tuple[int, ...]]:
    """The parameters. All are departures from a sensible chain, so zeros are the prior's mean.

    A last axis of two holds an intercept and a slope in the level, and a first axis of two a
    newcomer's value and a veteran's.
    """
    moods = len(_MOODS)
    return {
        "levels": (3,),
        "moods": (moods, 2),
        "burst": (moods, 2),
        "regularity": (moods, 2),
        "dispersion": (moods, 2),
        "gone": (),
        "first_period": (),
        "weekday": (7,),
        "start": (schema.levels + moods,),
        "traits": (moods + 4, schema.cohort_traits),
        "youth": (3,),
        "leave": (2, moods, 2),
        "move": (2, 2, 2),
        "falloff": (2, 2),
        "switch": (2, moods, moods, 2),
        "renewal": (6 * bool(schema.cycle),),
        "wait": (schema.cycle,),
    }


def states(schema: Schema) -> int:
    """How many states there are: each mood's levels, the countdown, and last of all "gone"."""
    return schema.levels and len(_MOODS) * schema.levels + schema.cycle + 1


class Chain:
    """The chain that has these `weights`. Periods come as (periods, players) arrays."""

    def __init__(self, weights: dict[str, Array], schema: Schema, scales: Scales) -> None:
        weights = {name: jnp.asarray(x, float) for name, x in weights.items()}
        self.weights, self.schema = weights, schema
        self._position = np.linspace(-1, 1, schema.levels, dtype=weights["gone"].dtype)
        grid = jnp.log(scales.rates) + 0.3 * jnp.polyval(weights["levels"], self._position)
        rate = grid[None] + jnp.array(_MOODS)[:, None] + 0.5 * self._by_level("moods")
        renewal = weights["renewal"] if schema.cycle else jnp.zeros(6)
        due = np.arange(schema.cycle) == 0

        def by_state(levels: Array, cycle: Any, gone: Any) -> Float[Array, "1 states 1"]:
            parts = levels.ravel(), jnp.broadcast_to(cycle, due.shape), jnp.reshape(gone, 1)
            return jnp.concatenate(parts)[None, :, None]

        waiting = jnp.where(due, 0.1 * renewal[0], renewal[1] - 6)
        self.rate = jnp.exp(by_state(rate, waiting, weights["gone"] - 11))
        """Each state's mean count in an ordinary period."""
        self.burst = jnp.exp(by_state(self._by_level("burst") - 1, renewal[2] - 4, -1.0))
        self.regularity = jax.nn.sigmoid(by_state(self._by_level("regularity"), renewal[3] + 3, 0))
        self.dispersion = 200 * jax.nn.sigmoid(by_state(self._by_level("dispersion") - 4, -4, -4))
        self.moves = self._moves(renewal[4], scales).reshape(-1, states(schema))
        """(from, to): a newcomer's, and below them a veteran's."""

    def _by_level(self, name: str) -> Array:
        return product(self.weights[name], jnp.stack([self._position**0, self._position]))

    def _moves(self, cancelling: Array, scales: Scales) -> Float[Array, "2 states states"]:
        levels, moods, cycle = self.schema.levels, len(_MOODS), self.schema.cycle
        steps = (np.arange(levels) - np.arange(levels)[:, None])[None]
        veteran, away = jnp.arange(2)[:, None, None], self._by_level("move")[..., None]
        falloff = jnp.exp(self.weights["falloff"])[..., None, None]
        odds = away - 12 / levels * falloff * jnp.abs(steps)[None]
        odds = jnp.where(steps > 0, odds[:, 1], odds[:, 0]) - 3 - 2 * veteran
        level = jax.nn.softmax(jnp.where(steps == 0, 0, odds))
        same = np.eye(moods, dtype=bool)[None, ..., None]
        mood = jax.nn.softmax(jnp.where(same, 0, self._by_level("switch") - 2.5), 2)
        # Where even the keen come seldom, veterans are taken to leave as much more slowly.
        slow = -jnp.log(jnp.minimum(scales.rates[-3:][0], 1))
        stay = jax.nn.sigmoid(3 + (1 + slow) * veteran - self._by_level("leave"))
        moves = (mood * stay[:, :, None]).swapaxes(2, 3)[..., None] * level[:, None, :, None]
        moves = moves.reshape(2, moods * levels, moods * levels)
        moves = jnp.pad(moves, ((0, 0), (0, cycle + 1), (0, cycle)))
        if cycle:
            waits = jax.nn.softmax(jnp.log(scales.waits) + self.weights["wait"])
            countdown = jnp.eye(cycle, k=-1).at[0].set(waits * jax.nn.sigmoid(2 - cancelling))
            moves = moves.at[:, -cycle - 1 : -1, -cycle:].set(countdown[None])
        return jnp.concatenate([moves, jnp.maximum(1 - moves.sum(-1, keepdims=True), 0)], -1)

    def _tilts(self, cohort: Cohort) -> Float[Array, "tilts 1 players"]:
        return product(self.weights["traits"], cohort.traits)[:, None]

    def opening(self, cohort: Cohort) -> Float[Array, "states players"]:
        """The shares of the states in which players begin."""
        level, mood = jnp.split(1.5 * self.weights["start"], [self.schema.levels])
        tilts, position = self._tilts(cohort), self._position[:, None]
        logits = level[:, None] + tilts[2] * position + tilts[3] * position**2
        logits = (logits[None] + mood[:, None, None] + tilts[4:]).reshape(-1, len(cohort.joined))
        if self.schema.cycle:
            due = 4 + self.weights["renewal"][5]
            logits = jnp.pad(logits, ((0, 1), (0, 0)), constant_values=due)
        others = states(self.schema) - len(logits)
        return jnp.pad(jax.nn.softmax(logits, 0), ((0, others), (0, 0)))

    def youth(self, cohort: Cohort, period: Tensor) -> Float[Array, "periods players"]:
        """The weight of a newcomer's moves at the end of each period."""
        (scale, power, weight), tilts = self.weights["youth"], self._tilts(cohort)
        age = jnp.maximum(period - cohort.installed[None], 0) * jnp.exp(-1 - scale - tilts[0] / 2)
        return jax.nn.sigmoid(2 + weight + tilts[1]) * (1 + age) ** -jnp.exp(0.3 * power)

    def factor(self, cohort: Cohort, period: Tensor, shift: Tensor) -> Array:
        """What multiplies every state's rate in each period."""
        if self.schema.weekly:
            shift = (
                shift + 0.3 * (self.weights["weekday"] - self.weights["weekday"].mean())[period % 7]
            )
        return jnp.exp(shift + 0.5 * self.weights["first_period"] * (period == cohort.joined[None]))

    def law(self, factor: Array, state: Int[Array, " players"] | None = None) -> Law:
        """The count's law, as (periods, states, players), or for (players,) who are in `state`.

        Activities come in bursts, which are anything from geometric to as regular as can be.
        """
        rate, burst, regularity = (
            x if state is None else x[0, state, 0] for x in (self.rate, self.burst, self.regularity)
        )
        factor = factor[:, None] if state is None else factor
        burst = jnp.ones_like(burst) if self.schema.once else 1 + burst * factor
        bursts = rate * factor / burst
        chance = (1 - regularity) / (1 + bursts) + regularity / jnp.maximum(bursts, 1)
        extra = jnp.zeros_like(chance) if self.schema.once else burst / chance - 1
        return Law(jnp.minimum(bursts * chance, 1 - 1e-6), jnp.maximum(extra, 1e-6))

    def mean(self, factor: Array) -> Float[Array, "periods states players"]:
        """The expected count."""
        return self.law(factor).active if self.schema.once else self.rate * factor[:, None]

    def evidence(self, count: Tensor, factor: Array) -> tuple[Array, Array]:
        """The chance of each `count` in every state, as a share of a scale; and the scale's log."""
        law, count = self.law(factor), count[:, None]
        chance = jnp.where(count > 0, law.active, 1 - law.active)
        if self.schema.once:
            return chance + 1e-20, jnp.zeros_like(factor)
        extras = jnp.where(
            count > 0, log_extra(jnp.maximum(count - 1, 0), law.extra, self.dispersion), 0
        )
        scale = jax.lax.stop_gradient(extras.max(1))
        return chance * jnp.exp(extras - scale[:, None]) + 1e-20, scale

    def advance(self, shares: Float[Array, "states players"], youth: Array) -> Array:
        """The shares a period later."""
        young = shares * youth[None]
        return product(self.moves.T, jnp.concatenate([young, shares - young]))

    def look_back(self, values: Float[Array, "states players"], youth: Array) -> Array:
        """The expectation of next period's `values`, from each state."""
        young, old = jnp.split(product(self.moves, values), 2)
        return old + youth[None] * (young - old)


def log_extra(count: Array, mean: Array, dispersion: Array) -> Array:
    """The log probability of `count` under a negative binomial."""
    ways = log_gamma(count + dispersion) - log_gamma(dispersion) - log_gamma(count + 1)
    odds = mean / dispersion
    return ways + count * jnp.log(odds) - (count + dispersion) * jnp.log1p(odds)


class Filtered(NamedTuple):
    """What the forward algorithm finds."""

    prior: Float[Array, "states players"]
    shares: Float[Array, "states players"]
    """The states' shares in each player's last period, before and after its count so far."""
    priors: Float[Array, "periods states players"]
    log_chance: Float[Array, "periods players"]


def forward(
    chain: Chain, prior: Float[Array, "states players"], cohort: Cohort, counts: Counts
) -> Filtered:
    """Filter `counts`, given the `prior` of their first period."""
    chex.assert_shape(prior, (states(chain.schema), len(counts.first)))
    period = counts.periods()
    left = (counts.first + counts.length)[None] - period
    factor = chain.factor(cohort, period, counts.shift)

    # Redoing a step in the backward pass is quicker than keeping its states for every period.
    @partial(jax.checkpoint, prevent_cse=False)
    def step(carry: tuple[Array, Array], inputs: Any) -> tuple[Any, Any]:
        (prior, shares), (count, factor, youth, left) = carry, inputs
        evidence, scale = chain.evidence(count[None], factor[None])
        joint = prior * evidence[0]
        total = joint.sum(0)
        shares = jnp.where(left[None] > 0, joint / total[None], shares)
        later = jnp.where(left[None] > 1, chain.advance(shares, youth), prior)
        return (later, shares), (prior, jnp.where(left > 0, jnp.log(total) + scale[0], 0))

    inputs = counts.count, factor, chain.youth(cohort, period), left
    (prior, shares), (priors, log_chance) = jax.lax.scan(step, (prior.astype(float),) * 2, inputs)
    return Filtered(prior, shares, priors, log_chance)


def log_likelihood(chain: Chain, observed: Observed, effect: Array) -> Float[Array, " players"]:
    """The log probability of the later counts, whose rates a timing `effect` multiplies."""
    cohort, before, after = observed
    shares = forward(chain, chain.opening(cohort), cohort, before).shares
    raised = after._replace(shift=after.shift + effect[None])
    return forward(chain, shares, cohort, raised).log_chance.sum(0)
