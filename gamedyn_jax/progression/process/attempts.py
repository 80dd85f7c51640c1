"""Games of attempts: the chance of winning one, of making the next, and their likelihood.

A player weighs each attempt as the paper's player weighs a level (Eq. 19 to 22). The operations
that they imagine are the attempts still needed: one on a new level, and one more for each loss on
it. They know nothing of a level before they meet it, so easing one changes no decision before it.

Skill bears on winning and patience on deciding, so the terms of each are added up apart.
Both depend only on the level and the losses so far, so the likelihood fills one small table, and
each player adds up a few of its rows.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from gamedyn_jax.progression.process.parameters import Parameters, by_player, log_shares
from gamedyn_jax.progression.process.spec import Spec, stretches
from gamedyn_jax.progression.process.utility import log_probability, option_value

# After this many losses on one level, a further one changes neither chance.
MAX_LOSSES = 15


class Spread(NamedTuple):
    """The values that a trait takes within a class, with mean 0 and variance 1."""

    values: np.ndarray
    weights: np.ndarray

    @classmethod
    def binomial(cls, size: int) -> "Spread":
        """A nearly normal spread over `size` evenly spaced values."""
        n = size - 1
        weights = np.array([math.comb(n, k) for k in range(size)]) / 2**n
        return cls((np.arange(size) - n / 2) / math.sqrt(n / 4), weights)


SKILLS, PATIENCES = Spread.binomial(9), Spread.binomial(7)


def trait_weights(parameters: Parameters) -> Float[Array, "skills patiences"]:
    """The share of a class with each skill and patience."""
    tilt = parameters.affinity[0] * np.outer(SKILLS.values, PATIENCES.values)
    return SKILLS.weights[:, None] * jax.nn.softmax(np.log(PATIENCES.weights)[None] + tilt, axis=1)


class Situations(NamedTuple):
    """Attempts about to be made: the level from 1, the losses on it so far, and who makes it."""

    level: Any
    losses: Any
    player: Any = None


class Odds(NamedTuple):
    """The logit of winning, and the value of making the attempt: its probability is `Phi` of it.

    Situations come last, since a CPU is five times slower along a short axis.
    """

    win: Float[Array, "classes skills *situations"]
    play: Float[Array, "classes patiences *situations"]


def trend(slopes: Array, levels: int) -> Float[Array, " levels"]:
    """A broken line in `ln level`, which is 0 at level 1."""
    knots = np.log([*stretches(levels), levels])
    lengths = np.clip(np.log(np.arange(1, levels + 1))[:, None], knots[:-1], knots[1:]) - knots[:-1]
    return jnp.matmul(lengths, slopes, precision="highest")


def future_values(parameters: Parameters, spec: Spec) -> Float[Array, "classes players levels"]:
    """Eq. 19 to 21: `u` on arriving at each level. Without variation by player, there is one."""
    accomplishment = by_player(parameters.accomplishment)
    rises = trend(parameters.accomplishment_trend, parameters.steps)
    ending = 0.0 if parameters.completion is None else parameters.completion[0]

    def backward(later: Array, rise: Array) -> tuple[Array, Array]:
        value = accomplishment + rise + spec.discount * later
        return option_value(value), value

    values = lax.scan(backward, 0 * accomplishment + ending, rises, reverse=True)[1]
    return jnp.moveaxis(values, 0, -1)


def odds(parameters: Parameters, at: Situations, spec: Spec) -> Odds:
    """Both odds in each of a list of situations."""
    chex.assert_rank([at.level, at.losses], 1)
    index, losses = at.level - 1, jnp.minimum(at.losses, MAX_LOSSES)
    retry, log_attempts = losses > 0, jnp.log1p(losses)

    def own(value: Array) -> Array:
        return value[:, None] if value.ndim == 1 else jnp.asarray(value).T[:, at.player]

    def spread(by_class: Array, scale: Array, trait: Spread) -> Array:
        return by_class[:, None] + scale[None, None] * trait.values[None, :, None]

    ease = parameters.practice[0] * log_attempts - jnp.asarray(parameters.difficulty)[index]
    win = spread(own(parameters.skill) + ease[None], parameters.skill_spread, SKILLS)

    sting = trend(parameters.frustration_trend, parameters.steps)[index]
    sting += parameters.discouragement[0] * (log_attempts - math.log(2))
    value = future_values(parameters, spec)[
        :, at.player if parameters.accomplishment.ndim == 2 else 0, index
    ]
    value -= retry[None] * (own(parameters.frustration) + sting[None])
    for effects, applies in ((parameters.level_effects, ~retry), (parameters.retry_effects, retry)):
        if effects is not None:
            value += (applies * jnp.asarray(effects)[index])[None]
    scale = jnp.where(retry, parameters.retry_spread[0], parameters.patience_spread[0])
    # Players are only seen once they make their first attempt, so that is no decision.
    opening = ((index == 0) & ~retry)[None, None]
    return Odds(win, jnp.where(opening, 8.0, spread(value, scale, PATIENCES)))


def all_odds(parameters: Parameters, spec: Spec) -> Odds:
    """The odds by losses, up to `MAX_LOSSES`, and by level: the last two axes."""
    losses, index = np.indices((MAX_LOSSES + 1, parameters.steps))
    found = odds(parameters, Situations(index.ravel() + 1, losses.ravel()), spec)
    return Odds(*(part.reshape(*part.shape[:2], *index.shape) for part in found))


class Events(NamedTuple):
    """Log probabilities of what can happen next: for each class, by skill and then by patience."""

    lost: Float[Array, "classes traits *situations"]
    won: Float[Array, "classes traits *situations"]
    quit: Float[Array, "classes traits *situations"]


def events(found: Odds) -> Events:
    """Making an attempt and losing it, making it and winning it, and not making it."""
    won, played = jax.nn.log_sigmoid(found.win), log_probability(found.play)
    return Events(
        jnp.concatenate([won - found.win, played], 1),
        jnp.concatenate([won, played], 1),
        jnp.concatenate([jnp.zeros_like(won), log_probability(-found.play)], 1),
    )


class Cells(NamedTuple):
    """The parts of the likelihood's table, each by the losses on a level and then by level.

    Attributes:
        passed: Those losses and a win, less a win at once.
        waiting, quit: Those losses; and those losses, then quitting.
        further: By level alone, one loss past `MAX_LOSSES`.
        cleared: By level alone, a win at once on this level and all before it.
    """

    passed: Any
    waiting: Any
    quit: Any
    further: Any
    cleared: Any

    @classmethod
    def offsets(cls, levels: int) -> "Cells":
        """The row at which each part begins."""
        return cls(*np.cumsum([0, *[levels * (MAX_LOSSES + 1)] * 3, levels]).tolist())


class Visits(NamedTuple):
    """A packed panel of attempts: rows of the table by player, and how often each counts.

    `present` tells real players from padding.
    """

    player: Any
    cell: Any
    count: Any
    present: Any


def _table(parameters: Parameters, spec: Spec) -> Float[Array, "classes traits cells"]:
    lost, won, quit = events(all_odds(parameters, spec))
    before = np.tri(MAX_LOSSES + 1, k=-1)
    losses = jnp.einsum("nk,ctkl->ctnl", before, lost, precision="highest")
    at_once = won[:, :, :1]
    cells = Cells(losses + won - at_once, losses, losses + quit, lost[:, :, -1], at_once.cumsum(3))
    return jnp.concatenate([part.reshape(*lost.shape[:2], -1) for part in cells], 2)


def joint_from_totals(
    totals: Float[Array, "classes traits players"], parameters: Parameters
) -> Float[Array, "players classes"]:
    """`ln(pi L)` of Eq. 24, from each player's sum of `events`."""
    parts = jnp.split(totals, [len(SKILLS.weights)], axis=1)
    most = [lax.stop_gradient(part.max(1, keepdims=True)) for part in parts]
    skill, patience = jnp.exp(parts[0] - most[0]), jnp.exp(parts[1] - most[1])
    scale = (most[0] + most[1])[:, 0]
    mixed = jnp.einsum("sp,csn->cpn", trait_weights(parameters), skill, precision="highest")
    return (log_shares(parameters) + scale + jnp.log((mixed * patience).sum(1))).T


@jax.jit
def player_totals(
    parameters: Parameters, visits: Visits, spec: Spec
) -> Float[Array, "classes traits players"]:
    """Each packed player's sum of `events`."""
    chex.assert_equal_shape([visits.player, visits.cell, visits.count])
    table = _table(parameters, spec)
    rows = table.reshape(-1, table.shape[2]).T.at[visits.cell].get(mode="promise_in_bounds")
    totals = jax.ops.segment_sum(
        rows * visits.count[:, None], visits.player, len(visits.present), indices_are_sorted=True
    )
    return totals.T.reshape(*table.shape[:2], -1)


@jax.jit
def joint_log_likelihood(
    parameters: Parameters, visits: Visits, spec: Spec
) -> Float[Array, "players classes"]:
    """Each packed player's history together with each class. Only `share` may vary by player."""
    return joint_from_totals(player_totals(parameters, visits, spec), parameters)


@partial(jax.jit, static_argnames="players")
def joint_by_attempt(
    parameters: Parameters, at: Situations, event: Array, spec: Spec, players: int
) -> Float[Array, "players classes"]:
    """The same by attempt, for parameters that vary by player. `event` indexes `Events`."""
    terms = jnp.stack(events(odds(parameters, at, spec)))[event, :, :, jnp.arange(len(event))]
    totals = jax.ops.segment_sum(terms, at.player, players)
    return joint_from_totals(jnp.moveaxis(totals, 0, -1), parameters)
