"""Expected futures without simulation: the chain's mean counts, times each mark's mean."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.stats import qmc

from gamedyn_jax.core import compiler, devices
from gamedyn_jax.engagement.engine import counting
from gamedyn_jax.engagement.engine.counting import Counter
from gamedyn_jax.engagement.engine.scaling import Scaler, real
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.fitted.state import State
from gamedyn_jax.engagement.forecasting.futures import audiences, needs_levels, ordinary
from gamedyn_jax.engagement.process.network import marks
from gamedyn_jax.engagement.process.network.intensity import Moment
from gamedyn_jax.engagement.process.network.network import Weights, build
from gamedyn_jax.engagement.process.schema import Pacing, Scales, Schema
from gamedyn_jax.engagement.process.spec import Spec

_SITUATIONS = 16


class Means(NamedTuple):
    """Some players' expected futures."""

    players: slice
    first: np.ndarray
    """Each one's present period."""
    amounts: np.ndarray
    """(quantities, periods, players) from `first` on: activities, then each mark."""
    p_return: np.ndarray
    chances: np.ndarray
    """(marks, players) that an activity has any of the mark."""


@compiler.compiled("spec")
def _per_activity(
    weights: Weights, inputs: tuple[Any, ...], spec: Spec, schema: Schema, scales: Scales
) -> Float[Array, "2 marks players"]:
    """`marks.means` of the next activity, over some situations in which it may come."""
    (memory, player, (size, pause), (profile, points)), network = (
        inputs,
        build(weights, spec, schema),
    )
    prediction, none, period = (
        network.predict(memory, player, scales),
        jnp.zeros_like(size),
        scales.period,
    )

    def situation(total: Array, point: Array) -> tuple[Array, None]:
        (day, before, after, place, wait), uniforms = point[:5], point[5:].reshape(-1, 3, 1)
        # The activities before and after it in its period are taken as geometric, `size - 1` each.
        earlier, later = (jnp.floor(jnp.log(u) / jnp.log1p(-1 / size)) for u in (before, after))
        within = jnp.interp(
            (earlier + place) / (earlier + later + 1), profile, jnp.linspace(0, 1, len(profile))
        )
        quick = scales.shortest * (1 + within * period / (earlier + 1e-9) / scales.shortest) ** wait
        silence = jnp.where(earlier > 0, quick, (pause - 1 + within + wait / 2) * period)
        room = (1 - within + pause * (later == 0)) * period
        pacing = Pacing(
            1 + later,
            none,
            room,
            jnp.where(later > 0, later, size),
            jnp.zeros((len(schema.marks), len(size))),
        )
        at = Moment(silence, silence, day + within * period / scales.week)
        given = network.mark_inputs(memory, prediction, at, pacing, scales)
        longest = marks.most_ticks(pacing, spec, schema, scales)
        values = network.marks.draw(uniforms + none[None, None], *given, (none, longest), scales)[0]
        return total + marks.means(
            network.marks(*given, values, scales), longest, schema, scales
        ), None

    nothing = jnp.zeros((2, len(schema.marks), len(size)))
    return jax.lax.scan(situation, nothing, points)[0] / _SITUATIONS


def _situations(scaler: Scaler) -> tuple[np.ndarray, np.ndarray]:
    """The periods' profile; and for each situation a weekday, then evenly spread numbers."""
    points = qmc.Sobol(4 + 3 * scaler.schema.columns, seed=0).random(_SITUATIONS)
    points = (np.argsort(np.argsort(points, axis=0), axis=0) + 0.5) / _SITUATIONS
    days = scaler.phase(scaler.periods.start(np.arange(_SITUATIONS)))
    profile = np.interp(
        np.linspace(0, 1, 25), np.linspace(0, 1, len(own := scaler.periods.profile)), own
    )
    return profile.astype(real()), np.column_stack([days, points]).astype(real())


def means(fitted: Fitted, state: State, span: float, events: bool = True) -> Iterator[Means]:
    """The players' expected futures over `span`, under their calendar or without any `events`."""
    needs_levels(fitted, "This")
    (_, scaler, weights), end = fitted.engine, state.until + span
    assert state.belief is not None
    group, targeted = audiences(fitted, state.calendar, state)
    times = np.array([state.until.min(), end.max()])
    shifts = ordinary(fitted, times, [(state.calendar, targeted & events)], 1, None).shifts[:, :, 0]
    elapsed = scaler.periods.elapsed(state.until), scaler.periods.elapsed(end)
    counter = Counter.ahead(scaler.cohort(state.profile), elapsed, group, shifts[0])
    counter, (weights, situations) = (
        counter.raised(state.player.effects[0]),
        jax.device_put((weights, _situations(scaler))),
    )
    for players, (mean, active, first, pairs) in counting.expected(
        fitted.engine, counter, state.belief.shares
    ):
        days, p_return = active.sum(0) + 1e-20, np.minimum(first.sum(0), 1)
        each = np.zeros((2, 0, len(days)))
        if scaler.ticks:
            pause = np.maximum(span / scaler.periods.length * p_return / days, 1)
            rates = 1.0001 + pairs.sum(0) / (mean.sum(0) + 1e-20), pause.astype(real())
            own = devices.pad(
                (*devices.take((state.memory, state.player), players), rates),
                counting.lanes(),
                mode="edge",
            )
            each = np.asarray(_per_activity(weights, (*own, situations), *fitted.engine.statics))[
                ..., : len(days)
            ]
        place = np.minimum(
            counter.first[players] - counter.base + np.arange(len(mean))[:, None],
            shifts.shape[-1] - 1,
        )
        sizes = (each[1] * np.array(scaler.ticks)[:, None])[:, None] * np.exp(
            shifts[1:, group[players], place]
        )
        amounts = np.concatenate([mean[None], mean * sizes])
        yield Means(players, counter.first[players], amounts, p_return, each[0])


def ordinary_days(
    fitted: Fitted, state: State, span: float, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The periods of `span`, and (quantities, groups, periods) expected totals without events."""
    first, last = fitted.engine.scaler.periods.index([state.until.min(), state.until.max() + span])
    count, periods = int(groups.max()) + 1, last - first + 1
    totals = np.zeros((1 + len(fitted.engine.scaler.ticks), count * periods))
    for own in means(fitted, state, span, events=False):
        place = np.minimum(
            own.first - first + np.arange(own.amounts.shape[1])[:, None], periods - 1
        )
        cells = (groups[own.players] * periods + place).ravel()
        totals += [np.bincount(cells, amounts.ravel(), count * periods) for amounts in own.amounts]
    return np.arange(first, last + 1), totals.reshape(-1, count, periods)
