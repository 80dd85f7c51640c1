"""The likelihood of each player's decisions and efficiencies (Eq. 23 and 24)."""

import math
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from gamedyn_jax.progression.process.parameters import Parameters
from gamedyn_jax.progression.process.solver import Lookahead, States, play_values, tastes_of
from gamedyn_jax.progression.process.spec import Spec
from gamedyn_jax.progression.process.utility import log_probability


class Moments(NamedTuple):
    """`(players,)` centred moments of the pairs (x, y) of consecutive log efficiencies."""

    count: Any
    mean_x: Any
    mean_y: Any
    sum_xx: Any
    sum_xy: Any
    sum_yy: Any

    def squared_error(self, baseline: Any, persistence: Any) -> Any:
        """The sum of Eq. 4's squared residuals."""
        within = self.sum_yy - persistence * (2 * self.sum_xy - persistence * self.sum_xx)
        return within + self.count * (self.mean_y - baseline - persistence * self.mean_x) ** 2


class Data(NamedTuple):
    """A packed panel. Padding decisions belong to a player past the last."""

    states: States
    player: Any
    played: Any
    moments: Moments


def by_player(value: Array) -> Array:
    """A parameter as `(classes, 1)`, or `(classes, players)` if it varies."""
    return jnp.atleast_2d(value).T


def with_level_effects(values: Array, parameters: Parameters, step: Array) -> Array:
    """Values of playing plus the offsets that players did not foresee."""
    if parameters.level_effects is None:
        return values
    return values + jnp.take(parameters.level_effects, step - 1, mode="clip")[None]


def decision_values(
    parameters: Parameters, data: Data, spec: Spec, lookahead: Lookahead
) -> Float[Array, "classes decisions"]:
    """The value of playing at each decision; the probability of playing is `Phi` of it."""
    values = play_values(tastes_of(parameters, spec, data.player), data.states, spec, lookahead)
    return with_level_effects(values, parameters, data.states.step)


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
    # A share of exactly 0 would make the gradient NaN.
    share = jnp.maximum(by_player(parameters.share), jnp.finfo(variance.dtype).tiny ** 0.5)
    empty = jnp.where(by_player(parameters.share) > 0, 0, -1e30)
    return jnp.log(share) + empty + choices + efficiencies


@partial(jax.jit, static_argnames="lookahead")
def joint_log_likelihood(
    parameters: Parameters, data: Data, spec: Spec, lookahead: Lookahead
) -> Float[Array, "players classes"]:
    """`joint_from_values`, by player."""
    return joint_from_values(decision_values(parameters, data, spec, lookahead), parameters, data).T


@partial(jax.jit, static_argnames="lookahead")
def player_log_likelihood(
    parameters: Parameters, data: Data, spec: Spec, lookahead: Lookahead
) -> Float[Array, " players"]:
    """One term per packed player, with the classes summed out; 0 without a decision."""
    values = decision_values(parameters, data, spec, lookahead)
    terms = jax.nn.logsumexp(joint_from_values(values, parameters, data), axis=0)
    decided = jnp.zeros(len(terms), bool).at[data.player].set(True, mode="drop")
    return jnp.where(decided, terms, 0)
