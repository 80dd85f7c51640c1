"""What an estimate says about the decisions that a panel holds."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from scipy import special

from gamedyn_jax.progression.data.packing import decision_counts, log_efficiency, pack, pad_players
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.inference.estimate import Estimate
from gamedyn_jax.progression.process.beliefs import Beliefs, coefficients, predict
from gamedyn_jax.progression.process.likelihood import (
    Data,
    decision_values,
    effort_effect,
    joint_from_values,
    level_effect,
)
from gamedyn_jax.progression.process.parameters import Parameters
from gamedyn_jax.progression.process.solver import Lookahead, present_flow, tastes_of
from gamedyn_jax.progression.process.spec import Spec


@partial(jax.jit, static_argnames="lookahead")
def _solve(
    parameters: Parameters, data: Data, spec: Spec, lookahead: Lookahead
) -> tuple[Array, Array]:
    values = decision_values(parameters, data, spec, lookahead)
    return values, joint_from_values(values, parameters, data)


def solve(
    parameters: Parameters, data: Data, spec: Spec, lookahead: Lookahead
) -> tuple[np.ndarray, ...]:
    """Values of playing `(classes, decisions)` and `ln(pi L)` `(classes, players)`, padded."""
    return jax.device_get(_solve(pad_players(parameters, data), data, spec, lookahead))


def memberships(
    parameters: Parameters, data: Data, spec: Spec, lookahead: Lookahead, players: int
) -> np.ndarray:
    """Eq. 24: `(classes, players)` probabilities."""
    joint = solve(parameters, data, spec, lookahead)[1]
    return special.softmax(joint[:, :players].astype(float), axis=0)


def class_labels(spec: Spec, panel: Panel) -> dict[str, np.ndarray]:
    """The columns `level` and `class` for a `(steps, classes)` table laid out row by row."""
    levels = np.arange(spec.warmup + 1, panel.levels + 1)
    return {
        "level": np.repeat(levels, spec.classes),
        "class": np.tile(np.arange(spec.classes), len(levels)),
    }


def _average(estimate: Estimate, panel: Panel, function: Callable[[Parameters], Any]) -> Any:
    draws = estimate.typical(estimate.affordable_draws(panel, 200))
    return sum(map(function, draws)) / len(draws)


def mean_memberships(estimate: Estimate, panel: Panel) -> np.ndarray:
    """`memberships`, averaged over the posterior."""
    spec, lookahead = estimate.spec, estimate.lookahead_for(panel)
    data = pack(estimate.read(panel), spec)
    return _average(
        estimate, panel, lambda draw: memberships(draw, data, spec, lookahead, len(panel.players))
    )


def decisions(estimate: Estimate, panel: Panel) -> pd.DataFrame:
    """Each decision's probability of play, with the class inferred from earlier levels only."""
    panel = estimate.read(panel)
    spec, points, lookahead = estimate.spec, panel.schedule(), estimate.lookahead_for(panel)
    data, counts = pack(panel, spec, points), decision_counts(panel, spec)
    rows = np.argsort(data.player, kind="stable")[: counts.sum()]
    player, played = data.player[rows], data.played[rows]
    level = np.asarray(data.states.step)[rows] + spec.warmup
    efficiency, entry = log_efficiency(panel, points), panel.offsets[player] + level - 1
    last, following = efficiency[entry - 1], efficiency[np.where(played, entry, 0)]
    first = np.repeat(counts.cumsum() - counts, counts)

    def probability(parameters: Parameters) -> np.ndarray:
        def own(value: np.ndarray) -> np.ndarray:
            return value[:, None] if value.ndim == 1 else value[player].T

        values = solve(parameters, data, spec, lookahead)[0][:, rows].astype(float)
        error = following - own(parameters.baseline) - own(parameters.persistence) * last
        variance = own(parameters.variance)
        evidence = special.log_ndtr(values) - 0.5 * (np.log(variance) + error**2 / variance)
        # Bounded, so that one impossible level cannot cost the running sum its precision.
        evidence = np.maximum(evidence - evidence.max(0), -1e4) * played
        earlier = evidence.cumsum(1) - evidence
        with np.errstate(divide="ignore"):
            score = np.log(own(parameters.share)) + earlier - earlier[:, first]
        return (special.softmax(score, axis=0) * special.ndtr(values)).sum(0).clip(0, 1)

    frame = {"player": panel.players[player], "level": level, "played": played}
    return pd.DataFrame(
        frame | {"probability": estimate.tempered(_average(estimate, panel, probability))}
    )


@jax.jit
def _terms(parameters: Parameters, data: Data, spec: Spec, values: Array) -> dict[str, Array]:
    """Figure 3's terms and Eq. 12 at each decision."""

    def flow_at(variance: Array) -> Any:
        tastes = tastes_of(parameters._replace(variance=variance), spec, data.player)
        return present_flow(tastes, data.states, spec)

    # With beliefs held, Delta is proportional to sigma: d/dDelta = (2 sigma^2 / Delta) d/dsigma^2.
    flow, change = jax.jvp(flow_at, (parameters.variance,), (2 * parameters.variance,))
    variance = tastes_of(parameters, spec, data.player)["variance"]
    level, effort = level_effect(parameters, data.states), effort_effect(parameters, data.states)
    slope = change.total / jnp.sqrt(variance * predict(data.states.beliefs)[1])
    return flow._asdict() | {
        "future": values - level - effort - flow.total,
        "level_effect": level,
        "effort_effect": effort,
        "value": values,
        "slope": slope,
        "seeking": 1.0 * (slope > 0),
        "averse": 1.0 * (slope < 0),
    }


def _by_level(
    estimate: Estimate, panel: Panel, terms: Callable[[Parameters, Data, np.ndarray], dict]
) -> pd.DataFrame:
    """Means over the levels that were played, weighted by Eq. 24; levels nobody played drop out."""
    spec, lookahead = estimate.spec, estimate.lookahead_for(panel)
    data = pack(estimate.read(panel), spec)
    rows, steps = np.flatnonzero(data.played), panel.levels - spec.warmup
    cell = (np.asarray(data.states.step)[rows] - 1) * spec.classes + np.arange(spec.classes)[
        :, None
    ]

    def totals(parameters: Parameters) -> pd.DataFrame:
        values, joint = solve(parameters, data, spec, lookahead)
        weights = special.softmax(joint.astype(float), axis=0)[:, data.player[rows]]
        found = {"players": 1.0} | jax.device_get(terms(parameters, data, values))
        weighted = {
            k: np.broadcast_to(v, values.shape)[:, rows] * weights for k, v in found.items()
        }
        size = steps * spec.classes
        return pd.DataFrame(
            {name: np.bincount(cell.ravel(), v.ravel(), size) for name, v in weighted.items()}
        )

    table = _average(estimate, panel, totals)
    means = table.div(table["players"], axis=0).assign(players=table["players"])
    frame = pd.concat([pd.DataFrame(class_labels(spec, panel)), means], axis=1)
    return frame[frame["players"] > 0].reset_index(drop=True)


def _utility_table(estimate: Estimate, panel: Panel, columns: list[str]) -> pd.DataFrame:
    def terms(parameters: Parameters, data: Data, values: np.ndarray) -> dict:
        return _terms(pad_players(parameters, data), data, estimate.spec, values)

    return _by_level(estimate, panel, terms)[["level", "class", "players", *columns]]


def utility(estimate: Estimate, panel: Panel) -> pd.DataFrame:
    """Figure 3: `value = gain - cost + accomplishment + future + level_effect + effort_effect`."""
    columns = ["gain", "cost", "accomplishment", "future", "level_effect", "effort_effect", "value"]
    return _utility_table(estimate, panel, columns)


def risk_attitude(estimate: Estimate, panel: Panel) -> pd.DataFrame:
    """Eq. 12's mean, and the shares of players for whom it is positive and negative."""
    return _utility_table(estimate, panel, ["slope", "seeking", "averse"])


def beliefs(estimate: Estimate, panel: Panel) -> pd.DataFrame:
    """Figure 4."""

    def terms(parameters: Parameters, data: Data, _: np.ndarray) -> dict:
        variance = parameters.variance
        own = (
            variance[:, None]
            if variance.ndim == 1
            else variance.T.take(data.player, 1, mode="clip")
        )
        return coefficients(Beliefs(*(field.astype(float) for field in data.states.beliefs)), own)

    return _by_level(estimate, panel, terms)
