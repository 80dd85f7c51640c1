"""Exact simulation by thinning (Appendix E), in lanes that refill from a queue of paths.

A path has one arm, or two that are compared. Arms share their candidate points and draw marks from
the same uniforms. Each arm on its own is an exact simulation, and two arms differ only as much as
their intensities do. With a chain, a path works off the counts that `counts.draw` has tabled.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gamedyn_jax.core import compiler
from gamedyn_jax.core.sharding import Workers
from gamedyn_jax.engagement.process import hashing
from gamedyn_jax.engagement.process.counts import COUNT_BITS
from gamedyn_jax.engagement.process.lanes import Drawn, Lanes, Queue, Status, World
from gamedyn_jax.engagement.process.network import marks
from gamedyn_jax.engagement.process.network.intensity import Moment
from gamedyn_jax.engagement.process.network.network import (
    Network,
    Prediction,
    Weights,
    build,
    select,
)
from gamedyn_jax.engagement.process.pacing import next_due, pacing_of, period_start, scenario_of
from gamedyn_jax.engagement.process.schema import (
    ACTIVITY,
    NOTHING,
    OUTSIDE,
    Scales,
    Schema,
)
from gamedyn_jax.engagement.process.spec import Spec
from gamedyn_jax.engagement.process.thinning import CANDIDATES, Window, over_arms, thin, to_arms

_ROUNDS = 64
_PATIENCE = 200
"""A path is also cut short after this many rounds for each activity that it may have."""


def _now(lanes: Lanes, arms: int, scales: Scales) -> Moment:
    phase = to_arms(lanes.span.phase + lanes.time / scales.week, arms)
    return Moment(lanes.arm.age, lanes.arm.silence, phase)


def _advanced(lanes: Lanes, by: Array, time: Array, arms: int) -> Lanes:
    by = to_arms(by, arms)
    arm = lanes.arm._replace(age=lanes.arm.age + by, silence=lanes.arm.silence + by)
    return lanes._replace(arm=arm, time=time, remaining=lanes.remaining - by)


def _busy(values: Array, gap: Array, network: Network, scales: Scales) -> Array:
    """An activity's dead time: its duration, and on a coarse clock the rest of its last tick."""
    timed = network.spec.dead_time and network.schema.timed
    duration = values[0] * scales.duration_tick if timed else jnp.zeros_like(gap)
    grid = jnp.where(scales.grid > 0, scales.grid, 1)
    ticks = jnp.floor(duration / grid + 1e-3) + 1
    return jnp.where(scales.grid > 0, ticks * grid - gap % grid, duration)


def _refill(lanes: Lanes, queue: Queue, world: World) -> Lanes:
    """Give every finished lane the next path of the queue."""
    arms = len(lanes.arm.age) // len(lanes.time)
    place = lanes.taken + jnp.cumsum(lanes.finished, dtype=lanes.job.dtype) - 1
    job, fresh = queue.jobs[place], lanes.finished & (place < queue.count)
    start = (job - queue.sizes[0]) // queue.paths
    places = jnp.concatenate([start + len(queue.spans.key) * arm for arm in range(arms)])
    arm = jax.tree.map(lambda x: x[..., places], queue.arms)
    shocks = world.shocks[:, to_arms(job % queue.paths % world.scenarios, arms)]
    arm = arm._replace(player=arm.player._replace(effects=arm.player.effects + shocks))
    span, fresh_arms = jax.tree.map(lambda x: x[start], queue.spans), to_arms(fresh, arms)
    return lanes._replace(
        arm=select(fresh_arms, arm, lanes.arm),
        span=select(fresh, span, lanes.span),
        job=jnp.where(fresh, job, lanes.job),
        finished=lanes.finished & ~fresh,
        time=jnp.where(fresh, 0, lanes.time),
        rounds=jnp.where(fresh, 0, lanes.rounds),
        activities=jnp.where(fresh, 0, lanes.activities),
        stalled=lanes.stalled & ~fresh,
        due=lanes.due._replace(period=jnp.where(fresh_arms, -1, lanes.due.period)),
        previous=jnp.where(fresh_arms, -1, lanes.previous),
        pending=lanes.pending._replace(kind=jnp.where(fresh_arms, NOTHING, lanes.pending.kind)),
        taken=lanes.taken + fresh.sum(dtype=lanes.job.dtype),
    )


def _enter(lanes: Lanes, scenario: Array, world: World, network: Network, scales: Scales) -> Lanes:
    """Let each arm's earliest waiting event enter: a due outside event, or its activity."""
    arm, pending = lanes.arm, lanes.pending
    until_outside = _outside_at(lanes, world) - to_arms(lanes.time, len(arm.age) // len(lanes.time))
    waiting = pending.kind == ACTIVITY
    outside = jnp.where(waiting, until_outside < lanes.remaining, until_outside <= 0)
    own = waiting & ~outside
    ahead = jnp.where(outside, until_outside, lanes.remaining)
    happens = outside & (arm.upcoming != arm.omitted)
    event = pending._replace(
        kind=jnp.where(happens, OUTSIDE, jnp.where(own, ACTIVITY, NOTHING)),
        step=jnp.maximum(arm.age + ahead, 0),
        outside=world.outside[:, scenario, arm.upcoming],
    )
    arm = arm._replace(
        memory=network.absorb(arm.memory, event, arm.player, scales),
        age=jnp.where(happens | own, -ahead, arm.age),
        silence=jnp.where(own, -ahead, arm.silence),
        upcoming=arm.upcoming + outside,
    )
    return lanes._replace(
        arm=arm, pending=pending._replace(kind=jnp.where(own, NOTHING, pending.kind))
    )


def _outside_at(lanes: Lanes, world: World) -> Float[Array, " arms"]:
    arms = len(lanes.arm.age) // len(lanes.time)
    return world.times[lanes.arm.upcoming] - to_arms(lanes.span.origin, arms)


class _Setting(NamedTuple):
    """What every round reads and none changes."""

    queue: Queue
    world: World
    network: Network
    scales: Scales


def _wait(
    lanes: Lanes, prediction: Prediction, uniforms: Array, setting: _Setting
) -> tuple[Lanes, Array, Array]:
    """Advance every path to its next activity, stop or batch of rejected candidates.

    A path stands still while an event waits to enter. Otherwise it skips time in which no arm is
    free, and stops at the horizon, at an outside event, or when another arm comes free. Also gives
    which arms start an activity, and the candidates' ratios of intensity to bound.
    """
    (queue, world, network, scales), arms = setting, len(lanes.arm.age) // len(lanes.time)
    entering = (lanes.arm.elapsed >= 0) | (lanes.pending.kind == ACTIVITY)
    held = lanes.finished | over_arms(jnp.logical_or, entering, arms)
    stop = jnp.minimum(lanes.span.horizon, over_arms(jnp.minimum, _outside_at(lanes, world), arms))
    stop = jnp.where(held, lanes.time, jnp.maximum(stop, lanes.time))
    wait, pacing, left = jnp.maximum(-lanes.arm.silence, 0), None, None
    if network.schema.levels:
        opens = period_start(lanes, lanes.due.period, world) - to_arms(lanes.time, arms)
        wait = jnp.where(lanes.due.owed > 0, jnp.maximum(wait, opens), jnp.inf)
    skip = jnp.minimum(over_arms(jnp.minimum, wait, arms), stop - lanes.time)
    lanes = _advanced(lanes, skip, jnp.minimum(lanes.time + skip, stop), arms)
    wait, now = wait - to_arms(skip, arms), _now(lanes, arms, scales)
    limit = over_arms(jnp.minimum, jnp.where(wait > 0, wait, jnp.inf), arms)
    if network.schema.levels:
        pacing = pacing_of(lanes, scenario_of(lanes, queue, world), world, scales)
        left = over_arms(jnp.minimum, jnp.where(wait > 0, 2 * scales.period, pacing.left), arms)
        limit = jnp.minimum(limit, 0.999 * left)
    window = Window(now, wait <= 0, jnp.minimum(stop - lanes.time, limit), left, lanes.stalled)
    found = thin(network.hazard(prediction, pacing, now, scales), window, uniforms, network, scales)
    arrived = found.exhausted & (stop - lanes.time <= limit)
    lanes = _advanced(
        lanes, found.advance, jnp.where(arrived, stop, lanes.time + found.advance), arms
    )
    stalled = ~found.exhausted & ~over_arms(jnp.logical_or, found.started, arms)
    return lanes._replace(stalled=stalled), found.started, found.ratio


def _round(
    lanes: Lanes, uniforms: Array, setting: _Setting
) -> tuple[Lanes, tuple[Drawn, Array, Array]]:
    """Wait, draw the marks of the activities that start, and let an event enter.

    Also gives which paths were cut short, and the candidates' ratios of intensity to bound.
    """
    (queue, world, network, scales), arms = setting, len(lanes.arm.age) // len(lanes.time)
    if network.schema.levels:
        lanes = lanes._replace(due=next_due(lanes, queue, world, scales))
    prediction = network.predict(lanes.arm.memory, lanes.arm.player, scales)
    lanes, started, excess = _wait(lanes, prediction, uniforms[: 2 * CANDIDATES], setting)

    running, elapsed = lanes.arm.elapsed >= 0, jnp.maximum(lanes.arm.elapsed, 0)
    age, silence, phase = _now(lanes, arms, scales).later(-elapsed[None], scales)
    at = Moment(jnp.maximum(age[0], 0), jnp.maximum(silence[0], 0), phase[0])
    scenario, pacing = scenario_of(lanes, queue, world), None
    if network.schema.levels:
        pacing = pacing_of(lanes, scenario, world, scales)
    sized = network.scaled(pacing, scales)
    values, expected = network.marks.draw(
        to_arms(uniforms[2 * CANDIDATES :], arms).reshape(network.schema.columns, 3, len(elapsed)),
        *network.mark_inputs(lanes.arm.memory, prediction, at, pacing, scales),
        (
            elapsed / scales.duration_tick,
            marks.most_ticks(pacing, network.spec, network.schema, scales),
        ),
        sized,
    )
    busy, begins = _busy(values, at.silence, network, scales), started | running
    activity = lanes.pending._replace(
        kind=jnp.full_like(lanes.pending.kind, ACTIVITY),
        gap=at.silence,
        busy=busy,
        phase=at.phase,
        values=values,
    )
    due = lanes.due._replace(owed=lanes.due.owed - started)
    started |= running & to_arms(lanes.span.arrives & ~lanes.finished, arms)
    time, previous = to_arms(lanes.time, arms), lanes.previous
    activities = lanes.activities + over_arms(jnp.logical_or, started, arms)
    over = lanes.time >= lanes.span.horizon
    if network.schema.levels:
        following = jnp.where(due.owed > 0, due.period, due.entry >> COUNT_BITS)
        over |= (
            over_arms(jnp.minimum, period_start(lanes, following, world), arms)
            >= lanes.span.horizon
        )
    spent = (activities >= queue.most) | (lanes.rounds >= _PATIENCE * queue.most + len(world.times))
    capped = spent & ~over & ~lanes.finished
    lanes = lanes._replace(
        arm=lanes.arm._replace(elapsed=jnp.full_like(elapsed, -1)),
        pending=select(begins, activity, lanes.pending),
        remaining=jnp.where(begins, busy - elapsed, lanes.remaining),
        previous=jnp.where(started, time, previous),
        activities=activities,
        rounds=lanes.rounds + 1,
        finished=lanes.finished | over | capped,
        due=due,
    )
    job, origin = to_arms(lanes.job, arms), to_arms(lanes.span.origin, arms)
    drawn = Drawn(job, origin, started, time, previous, at.silence, busy, values, expected)
    return _enter(lanes, scenario, world, network, sized), (drawn, capped, excess)


@compiler.compiled("spec")
def run(
    own: tuple[Lanes, Queue],
    shared: tuple[Weights, World, Array, Scales],
    spec: Spec,
    workers: Workers,
    schema: Schema,
) -> tuple[Lanes, Drawn, Status]:
    """Run a fixed number of rounds. `shared` holds the weights, world, seed and scales."""

    def rounds(own: tuple[Lanes, Queue], shared: tuple[Any, ...]) -> tuple[Any, None]:
        (lanes, queue), (weights, world, seed, scales) = own, shared
        setting = _Setting(queue, world, build(weights, spec, schema), scales)
        count = 2 * CANDIDATES + 3 * schema.columns

        def prepared(lanes: Lanes) -> tuple[Lanes, Array]:
            path = lanes.job % queue.paths
            return lanes, hashing.uniforms(seed, lanes.span.key, path, lanes.rounds, count)

        # Random numbers are made a round ahead, or XLA would hash them anew for each reader.
        def step(carry: tuple[Lanes, Array], _: Any) -> tuple[tuple[Lanes, Array], Any]:
            lanes, outputs = _round(*carry, setting)
            return prepared(_refill(lanes, queue, world)), outputs

        (lanes, _), (drawn, capped, excess) = jax.lax.scan(step, prepared(lanes), length=_ROUNDS)
        counts = drawn.started.sum()[None], capped.sum()[None], excess.max()[None]
        status = Status(
            lanes.taken == queue.count, jnp.where(lanes.finished, -1, lanes.job), *counts
        )
        return (lanes, drawn, status), None

    return workers.each(rounds, own, shared)[0]
