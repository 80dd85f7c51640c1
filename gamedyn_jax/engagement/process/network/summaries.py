"""Running summaries of a player's activities, which a recurrent cell is bad at keeping."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gamedyn_jax.engagement.process.network.encoder import log_time
from gamedyn_jax.engagement.process.network.intensity import waves
from gamedyn_jax.engagement.process.network.laws import log_gamma
from gamedyn_jax.engagement.process.schema import Event, Scales, Schema

_MEMORIES = 6
"""How many time scales the counts have, log-spaced up to twice the window."""
_MARK_MEMORIES = (0.75, 0.97)
"""The share of a mark's running mean that each new activity keeps."""
_HABIT_MEMORY = 0.985


class Summaries(NamedTuple):
    """Summaries as of the last activity. No parameter touches them."""

    activities: Float[Array, " lanes"]
    tenure: Float[Array, " lanes"]
    counts: Float[Array, "2 memories lanes"]
    """Decayed counts of all activities, and of those that follow a real break."""
    marks: Float[Array, "2 features lanes"]
    habit: Float[Array, "waves lanes"]
    habit_weight: Float[Array, " lanes"]
    phase: Float[Array, " lanes"]
    """When in the week the last activity entered."""
    positive: Float[Array, "marks lanes"]
    sizes: Float[Array, "marks lanes"]
    """How many activities had each mark, and the sum of its standardised log sizes. Neither has
    rows without a chain."""


def empty(schema: Schema, lanes: int) -> Summaries:
    """The summaries of a player with no history."""
    zero = jnp.zeros(lanes)
    marks = jnp.zeros((2, 2 * len(schema.marks) + len(schema.labels), lanes))
    habit = jnp.zeros((2 * len(schema.harmonics), lanes))
    counts, positive = (
        jnp.zeros((2, _MEMORIES, lanes)),
        jnp.zeros((len(schema.marks) * bool(schema.levels), lanes)),
    )
    return Summaries(zero, zero, counts, marks, habit, zero, zero, positive, positive)


def _memories(scales: Scales) -> Float[Array, "memories 1"]:
    shortest = jnp.maximum(scales.window / 200, scales.shortest)
    position = jnp.linspace(0, 1, _MEMORIES)[:, None]
    return shortest * (2 * scales.window / shortest) ** position


def add(
    old: Summaries,
    event: Event,
    marks: Float[Array, "features lanes"],
    schema: Schema,
    scales: Scales,
) -> Summaries:
    """The summaries after one more activity."""
    first = old.activities == 0
    passed = jnp.where(first, 0, event.gap) + event.busy
    fresh = jnp.where(first, 1, -jnp.expm1(-event.gap))
    counts = old.counts * jnp.exp(-passed[None] / _memories(scales))[None]
    counts += jnp.stack([jnp.ones_like(fresh), fresh])[:, None]
    activities = old.activities + 1
    step = jnp.maximum(1 - jnp.array(_MARK_MEMORIES)[:, None], 1 / (activities[None] + 1))
    return Summaries(
        activities,
        old.tenure + passed,
        counts,
        old.marks + step[:, None] * (marks[None] - old.marks),
        _HABIT_MEMORY * old.habit + fresh[None] * waves(event.phase, schema.harmonics),
        _HABIT_MEMORY * old.habit_weight + fresh,
        event.phase + event.busy / scales.week,
        old.positive + (marks[: 2 * len(old.positive) : 2] > 0),
        old.sizes + marks[1 : 2 * len(old.sizes) : 2],
    )


def propensities(
    summaries: Summaries, schema: Schema, scales: Scales
) -> Float[Array, "marks lanes"]:
    """How far a player's record moves the log odds of each rare mark, under its prior.

    Most players never pay. This lets the first purchase, and its absence, count for what they show.
    """
    some, none, willing = scales.odds[..., None]

    def log_odds(positive: Array, activities: Array) -> Array:
        quiet = log_gamma(none + activities) - log_gamma(some + none + activities)
        quiet -= log_gamma(none) - log_gamma(some + none)
        would = jnp.where(positive > 0, 0, jax.nn.log_sigmoid(jnp.log(willing) + quiet))
        chance = would + jnp.log((some + positive) / (some + none + activities))
        return chance - jnp.log(-jnp.expm1(jnp.minimum(chance, -1e-6)))

    rare = np.array([mark.sparse and mark.needs < 0 for mark in schema.marks], bool)[:, None]
    if not rare.any():
        return jnp.zeros_like(summaries.positive)
    moved = log_odds(summaries.positive, summaries.activities[None]) - log_odds(0 * some, 0 * some)
    return rare * jnp.maximum(moved, -12)


def usual_sizes(
    summaries: Summaries, schema: Schema, scales: Scales
) -> Float[Array, "marks lanes"]:
    """The player's mean standardised log size of each amount or duration, under its prior."""
    normal = np.array([mark.law == "log-normal" for mark in schema.marks], bool)[:, None]
    return normal * summaries.sizes / (summaries.positive + scales.shrinkage[:, None])


def habit(summaries: Summaries) -> Float[Array, "waves lanes"]:
    """The mean sines and cosines of the player's starts, shrunk while they are few."""
    return summaries.habit / (summaries.habit_weight[None] + 4)


def width(schema: Schema) -> int:
    """How many features `features` returns."""
    marks = 2 * len(schema.marks) + len(schema.labels)
    return 2 + 2 * _MEMORIES + 2 * marks + 3 * bool(schema.harmonics)


def features(
    summaries: Summaries, schema: Schema, scales: Scales
) -> Float[Array, "features lanes"]:
    """The summaries on the scale of a network's inputs."""
    memories = _memories(scales)
    # Dividing by the time observed makes a rate, which does not drift as histories lengthen.
    observed = -memories * jnp.expm1(-(summaries.tenure[None] + memories[0, 0]) / memories)
    usual = jnp.log1p(memories / (1 + memories / 30)) - jnp.log(memories)
    rates = jnp.log(summaries.counts + 1e-3) - (jnp.log(observed) + usual)[None]
    lanes = summaries.tenure.shape[0]
    parts = [
        log_time(summaries.tenure, scales)[None],
        1 - 4 / jnp.sqrt(summaries.activities[None] + 3),
        rates.reshape(-1, lanes),
        2 * summaries.marks.reshape(-1, lanes),
    ]
    if schema.harmonics:
        now = waves(summaries.phase, schema.harmonics)
        at_home = (now * habit(summaries)).sum(0, keepdims=True)
        parts += [now[np.array([0, len(schema.harmonics)])], at_home]
    return jnp.concatenate(parts)
