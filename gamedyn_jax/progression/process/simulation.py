"""Players' paths through the game under known parameters.

Efficiency does not depend on decisions, so each path runs to the game's end and is weighted by the
probability of getting that far. That removes the noise of drawing decisions, and leaves expected
levels and operations differentiable in the points.
"""

from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr
from jaxtyping import Float

from gamedyn_jax.progression.process.beliefs import Beliefs, observe, rescale
from gamedyn_jax.progression.process.likelihood import effort_effect, level_effect
from gamedyn_jax.progression.process.parameters import Parameters, by_player
from gamedyn_jax.progression.process.solver import TILE, Lookahead, States, play_values, tastes_of
from gamedyn_jax.progression.process.spec import Spec
from gamedyn_jax.progression.process.utility import MAX_LOG_OPERATIONS


class Cohort(NamedTuple):
    """Simulated players, in whole tiles. `beliefs.count` is that of the first step, for all."""

    beliefs: Beliefs
    first_step: Any  # (paths,)
    origin: Any  # (paths,) the row of any parameter that varies by player
    shocks: Any  # (steps, paths) standard normal
    spreads: Any = 1.0  # one, or (steps,): the units of log efficiency


class Game(NamedTuple):
    """What a designer sets: log points after the warm-up, and a change to the variances."""

    log_points: Any
    variance_change: Any = 0.0


class Paths(NamedTuple):
    """What happens at each step. Before a path's first step, it plays for certain."""

    share: Float[Array, "classes paths"]
    play: Float[Array, "classes steps paths"]
    operations: Float[Array, "classes steps paths"]

    @property
    def completes(self) -> Array:
        """The probability of completing each step."""
        return jnp.exp(jnp.cumsum(jnp.log(jnp.maximum(self.play, 1e-30)), axis=1))

    @property
    def reaches(self) -> Array:
        """The probability of facing each step's decision."""
        return jnp.concatenate([jnp.ones_like(self.play[:, :1]), self.completes[:, :-1]], axis=1)


def simulate(
    parameters: Parameters, cohort: Cohort, game: Game, spec: Spec, lookahead: Lookahead
) -> Paths:
    """Draw efficiencies by Eq. 4, update beliefs by Eq. 7, and solve every decision on the way.

    Under `variance_change`, players set out with the covariance of beliefs that they had before.
    """
    (steps, paths), (log_points, variance_change) = cohort.shocks.shape, game
    chex.assert_shape(log_points, (steps,))
    chex.assert_shape([cohort.first_step, cohort.origin], (paths,))

    def by_path(value: Array) -> Array:
        rows = by_player(value) if value.ndim == 1 else value[cohort.origin].T
        return jnp.broadcast_to(rows, (spec.classes, paths))

    before = by_path(parameters.variance)
    changed = jnp.maximum(parameters.variance + variance_change, parameters.variance / 1000)
    parameters = parameters._replace(variance=changed)
    variance = by_path(parameters.variance)
    baseline, persistence = by_path(parameters.baseline), by_path(parameters.persistence)

    def advance(beliefs: Beliefs, inputs: tuple[Array, Array]) -> tuple[Beliefs, tuple]:
        step, shock = inputs
        drawn = baseline + persistence * beliefs.last + jnp.sqrt(variance) * shock[None]
        begun = (step >= cohort.first_step)[None]
        efficiency = jnp.where(begun, jnp.clip(drawn, -100, 100), beliefs.last)
        return observe(beliefs, efficiency, begun), (beliefs, efficiency)

    start = jax.tree.map(lambda field: jnp.broadcast_to(field, variance.shape), cohort.beliefs)
    step = jnp.arange(1, steps + 1)
    _, history = lax.scan(advance, rescale(start, variance / before), (step, cohort.shocks))
    beliefs, efficiency = jax.tree.map(lambda field: jnp.moveaxis(field, 0, 1), history)

    # Tiles in which no path has begun count as padding, which costs the solver nothing.
    earliest = jnp.repeat(cohort.first_step.reshape(-1, TILE).min(1), TILE)
    solved = jnp.where(step[:, None] >= earliest[None], step[:, None], steps + 1).ravel()
    states = States(
        jax.tree.map(lambda field: field.reshape(spec.classes, -1), beliefs), solved, log_points
    )
    tastes = tastes_of(parameters, spec, jnp.tile(cohort.origin, steps))
    values = play_values(tastes, states, spec, lookahead)
    values += level_effect(parameters, states) + effort_effect(parameters, states)
    begun = (step[:, None] >= cohort.first_step[None])[None]
    efficiency *= jnp.reshape(cohort.spreads, (1, -1, 1))
    log_operations = jnp.clip(
        log_points[None, :, None] - efficiency, -MAX_LOG_OPERATIONS, MAX_LOG_OPERATIONS
    )
    return Paths(
        by_path(parameters.share),
        jnp.where(begun, ndtr(values.reshape(efficiency.shape)), 1),
        jnp.where(begun, jnp.exp(log_operations), 0),
    )


class Outcomes(NamedTuple):
    """A cohort's expectations after the warm-up. The last row of each is for all classes.

    The level at which a player quits counts as attempted, with the operations that it would have
    taken: that is how the paper's Tables 4 and 5 count.
    """

    survival: Float[Array, "rows steps"]
    levels: Float[Array, " rows"]
    operations: Float[Array, " rows"]
    attempted_levels: Float[Array, " rows"]
    attempted_operations: Float[Array, " rows"]


def outcomes(paths: Paths) -> Outcomes:
    """Average the paths within each class, and over the classes."""
    share = paths.share + 1e-20

    def average(by_step: Array) -> Array:
        total = (by_step * share[:, None]).sum(2)
        return jnp.vstack([total / share.sum(1, keepdims=True), total.sum(0) / share.sum()])

    survival = average(paths.completes)
    return Outcomes(
        survival,
        survival.sum(1),
        average(paths.completes * paths.operations).sum(1),
        1 + survival[:, :-1].sum(1),
        average(paths.reaches * paths.operations).sum(1),
    )


simulate_paths = jax.jit(simulate, static_argnames="lookahead")


@partial(jax.jit, static_argnames="lookahead")
def simulate_outcomes(
    parameters: Parameters, cohort: Cohort, game: Game, spec: Spec, lookahead: Lookahead
) -> Outcomes:
    """`outcomes` of `simulate`, compiled."""
    return outcomes(simulate(parameters, cohort, game, spec, lookahead))
