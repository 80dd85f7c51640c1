"""The likelihood of each player's decisions and efficiencies (Eq. 23 and 24)."""

import math
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from gamedyn_jax.progression.process import attempts
from gamedyn_jax.progression.process.beliefs import observe
from gamedyn_jax.progression.process.parameters import Parameters, by_player, log_shares
from gamedyn_jax.progression.process.solver import Lookahead, States, play_values, tastes_of
from gamedyn_jax.progression.process.spec import Spec
from gamedyn_jax.progression.process.utility import log_probability


class Moments(NamedTuple):
    """`(players,)` centred moments of the pairs (x, y) of consecutive log efficiencies.

    `log_units` sums the logarithms of the units in which each y is measured.
    """

    count: Any
    mean_x: Any
    mean_y: Any
    sum_xx: Any
    sum_xy: Any
    sum_yy: Any
    log_units: Any

    def squared_error(self, baseline: Any, persistence: Any) -> Any:
        """The sum of Eq. 4's squared residuals."""
        within = self.sum_yy - persistence * (2 * self.sum_xy - persistence * self.sum_xx)
        return within + self.count * (self.mean_y - baseline - persistence * self.mean_x) ** 2


class Data(NamedTuple):
    """A packed panel. Padding decisions belong to a player past the last.

    `present` tells the players who have a decision from the others, and from padding.
    """

    states: States
    player: Any
    played: Any
    moments: Moments
    present: Any


def level_effect(parameters: Parameters, states: States) -> Array:
    """Each decision's offset for its level, which the player did not foresee."""
    if parameters.level_effects is None:
        return jnp.zeros((1, 1))
    return jnp.take(parameters.level_effects, states.step - 1, mode="clip")[None]


def effort_effect(parameters: Parameters, states: States) -> Array:
    """The same for the player's last log efficiency, and its mean and spread so far."""
    if parameters.effort_effects is None:
        return jnp.zeros((1, 1))
    # One more pair puts the last level among the moments of x.
    past, typical = observe(states.beliefs, states.beliefs.last), parameters.typical_efficiency[0]
    last, mean, spread = parameters.effort_effects
    return (
        last * (past.last - typical)
        + mean * (past.mean_x - typical)
        + spread * jnp.sqrt(past.sum_xx / past.count)
    )


def decision_values(
    parameters: Parameters, data: Data, spec: Spec, lookahead: Lookahead
) -> Float[Array, "classes decisions"]:
    """The value of playing at each decision; the probability of playing is `Phi` of it."""
    values = play_values(tastes_of(parameters, spec, data.player), data.states, spec, lookahead)
    return values + level_effect(parameters, data.states) + effort_effect(parameters, data.states)


def joint_from_values(
    values: Float[Array, "classes decisions"], parameters: Parameters, data: Data
) -> Float[Array, "classes players"]:
    """`ln(pi L)` of Eq. 24: each player's history together with each class."""
    chex.assert_equal_shape_suffix([values, data.player, data.played], 1)
    chosen = log_probability(jnp.where(data.played[None], values, -values))
    choices = jax.ops.segment_sum(chosen.T, data.player, len(data.moments.count)).T
    moments = Moments(*(field[None] for field in data.moments))
    variance = by_player(parameters.variance)
    error = moments.squared_error(by_player(parameters.baseline), by_player(parameters.persistence))
    efficiencies = -0.5 * (moments.count * jnp.log(2 * math.pi * variance) + error / variance)
    return log_shares(parameters) + choices + efficiencies - moments.log_units


@partial(jax.jit, static_argnames="lookahead")
def joint_log_likelihood(
    parameters: Parameters, data: Data | attempts.Visits, spec: Spec, lookahead: Lookahead
) -> Float[Array, "players classes"]:
    """`ln(pi L)` of Eq. 24 by player, for completed levels or for attempts."""
    if isinstance(data, attempts.Visits):
        return attempts.joint_log_likelihood(parameters, data, spec)
    return joint_from_values(decision_values(parameters, data, spec, lookahead), parameters, data).T


@partial(jax.jit, static_argnames="lookahead")
def player_log_likelihood(
    parameters: Parameters, data: Data | attempts.Visits, spec: Spec, lookahead: Lookahead
) -> Float[Array, " players"]:
    """One term per packed player, with the classes summed out; 0 without a decision."""
    terms = jax.nn.logsumexp(joint_log_likelihood(parameters, data, spec, lookahead).T, axis=0)
    return jnp.where(data.present, terms, 0)
