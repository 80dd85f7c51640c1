"""Exact simulation by thinning (Appendix E), in lanes that refill from a queue of paths.

A path has one arm, or two that are compared. Arms are thinned from the same candidate points,
under the larger of their bounds, and draw marks from the same uniforms. Each arm on its own is an
exact simulation, and two arms differ only as much as their intensities do. Arrays that belong to
arms hold all of the first arm's lanes, then all of the second's.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from gamedyn_jax.core import devices
from gamedyn_jax.core.devices import Tensor
from gamedyn_jax.core.sharding import Workers
from gamedyn_jax.engagement.process import hashing
from gamedyn_jax.engagement.process.likelihood import log_nodes, node_logits
from gamedyn_jax.engagement.process.network import intensity
from gamedyn_jax.engagement.process.network.intensity import Hazard, Moment
from gamedyn_jax.engagement.process.network.laws import running_sum
from gamedyn_jax.engagement.process.network.layers import add_up
from gamedyn_jax.engagement.process.network.network import Memory, Network, Weights, build, select
from gamedyn_jax.engagement.process.schema import (
    ACTIVITY,
    NOTHING,
    OUTSIDE,
    Event,
    Player,
    Scales,
    Schema,
)
from gamedyn_jax.engagement.process.spec import Spec

_WINDOWS = 12
_CANDIDATES = 6
_ROUNDS = 64
_PATIENCE = 200
"""A path is also cut short after this many rounds for each activity that it may have."""


class Arm(NamedTuple):
    """One arm's state at the path's present time."""

    memory: Memory
    player: Player
    age: Float[Tensor, " arms"]
    silence: Float[Tensor, " arms"]
    """Both are negative while the last activity is still running."""
    elapsed: Float[Tensor, " arms"]
    """For how long a session of unknown length has been running, or -1 if there is none."""
    upcoming: Int[Tensor, " arms"]
    omitted: Int[Tensor, " arms"]
    """The places in `World.times` of the next outside event, and of a cancelled one or -1."""


class Span(NamedTuple):
    """The time that a path covers."""

    origin: Float[Tensor, " paths"]
    """On the clock of `World.times`."""
    phase: Float[Tensor, " paths"]
    horizon: Float[Tensor, " paths"]
    key: UInt32[Tensor, " paths"]


class World(NamedTuple):
    """What all players share. Path `p` of every player lives in scenario `p % scenarios`."""

    times: Float[Tensor, " events"]
    """Sorted calendars end to end, each closed by an infinite time."""
    outside: Float[Tensor, "outside scenarios events"]
    shocks: Float[Tensor, "behaviours+1 scenarios"]
    """Shifts of each logit, then a further one of lapsed players' timing."""


class Queue(NamedTuple):
    """Starts, padded, each to be run `paths` times. The paths are the jobs `first` up to `end`."""

    arms: Arm
    spans: Span
    first: Int[Tensor, "1"]
    end: Int[Tensor, "1"]
    paths: Int[Tensor, "1"]
    most: Int[Tensor, "1"]
    """The cap on a path's activities."""


class Lanes(NamedTuple):
    """The paths in progress."""

    arm: Arm
    span: Span
    job: Int[Tensor, " paths"]
    """`first + start * paths + path`, where `first` is a multiple of `paths`."""
    finished: Bool[Tensor, " paths"]
    time: Float[Tensor, " paths"]
    rounds: Int[Tensor, " paths"]
    activities: Int[Tensor, " paths"]
    lapsed: Float[Tensor, " arms"]
    """The last of the path's shocks."""
    previous: Float[Tensor, " arms"]
    pending: Event
    """An activity that has started and waits for outside events within it to enter first."""
    remaining: Float[Tensor, " arms"]
    """The time until the pending activity enters."""
    next_job: Int[Tensor, "1"]


class Drawn(NamedTuple):
    """What a round produced. The fields after `started` describe the activity that started."""

    job: Int[Tensor, " arms"]
    origin: Float[Tensor, " arms"]
    started: Bool[Tensor, " arms"]
    time: Float[Tensor, " arms"]
    previous: Float[Tensor, " arms"]
    """When the path's previous activity started, or -1."""
    gap: Float[Tensor, " arms"]
    busy: Float[Tensor, " arms"]
    values: Float[Tensor, "columns arms"]
    expected: Float[Tensor, "marks arms"]
    """Each mark's size times the chance of its hurdle."""


class Status(NamedTuple):
    """How some rounds went."""

    drained: Bool[Tensor, "1"]
    """Whether every job of the queue has begun."""
    running: Int[Tensor, " paths"]
    """Each lane's unfinished job, or -1."""
    events: Int[Tensor, "1"]
    capped: Int[Tensor, "1"]
    excess: Float[Tensor, "1"]
    """The largest ratio of intensity to bound among the candidates; never above one."""


def _to_arms(x: Array, arms: int) -> Array:
    return jnp.concatenate([x] * arms, axis=-1)


def _over_arms(combine: Callable[[Array, Array], Array], x: Array, arms: int) -> Array:
    return reduce(combine, jnp.split(x, arms, axis=-1))


def _total(terms: Float[Array, "terms lanes"]) -> Float[Array, " lanes"]:
    """`terms.sum(0)` as a matrix product, which XLA does not copy into each of its many readers."""
    return running_sum(terms)[-1]


def _now(lanes: Lanes, arms: int, scales: Scales) -> Moment:
    phase = _to_arms(lanes.span.phase + lanes.time / scales.week, arms)
    return Moment(lanes.arm.age, lanes.arm.silence, phase)


def _thin(
    hazard: Hazard, now: Moment, room: Array, uniforms: Array, network: Network, scales: Scales
) -> tuple[Array, Array, Array, Array]:
    """Try some candidates within `room`, which all arms that are free now stay free for.

    Returns how far the path advances, whether that is all of `room`, which arms start an activity
    there, and the candidates' ratios of intensity to bound.
    """
    spec, schema, arms = network.spec, network.schema, len(now.age) // len(room)
    free = now.silence >= 0
    quiet = _over_arms(jnp.minimum, jnp.where(free, now.silence, scales.window), arms)
    now = Moment(jnp.maximum(now.age, 0), jnp.maximum(now.silence, 0), now.phase)
    fractions = jnp.linspace(0, 1, _WINDOWS + 1)[:, None]
    edges = log_nodes(quiet, room, fractions, scales.shortest)[0]
    top = intensity.logit_bound(
        hazard, now.later(_to_arms(edges, arms), scales), spec, schema, scales
    )
    bound = (
        _over_arms(jnp.maximum, jnp.where(free[None], intensity.rate(top, spec), 0), arms) * 1.001
        + 1e-30
    )
    mass = bound * (edges[1:] - edges[:-1])
    before = running_sum(jnp.concatenate([jnp.zeros_like(mass[:1]), mass]))

    arrivals = running_sum(-jnp.log(uniforms[:_CANDIDATES]))
    into = arrivals[None] - before[:-1, None]
    inside = (into >= 0) & (arrivals[None] < before[1:, None])
    offset = add_up(jnp.where(inside, edges[:-1, None] + into / bound[:, None], 0))
    ceiling = add_up(jnp.where(inside, bound[:, None], 0))
    valid = ceiling > 0
    rates = intensity.rate(
        node_logits(hazard, now, _to_arms(offset, arms), spec, schema, scales), spec
    )
    ratio = jnp.where(free[None] & _to_arms(valid, arms), rates / _to_arms(ceiling, arms), 0)
    accepted = ratio > _to_arms(uniforms[_CANDIDATES:], arms)

    # The path stops at the first candidate that an arm accepts, or else at the last.
    last = (np.arange(_CANDIDATES) == _CANDIDATES - 1)[:, None]
    stops = valid & (_over_arms(jnp.logical_or, accepted, arms) | last)
    chosen = stops & (running_sum(stops.astype(offset.dtype)) == 1)
    advance, exhausted = _total(jnp.where(chosen, offset, 0)), _total(1.0 * chosen) == 0
    advance = jnp.where(exhausted, room, jnp.minimum(advance, room))
    started = _total(1.0 * (accepted & _to_arms(chosen, arms))) > 0
    return advance, exhausted, started, ratio


def _advanced(lanes: Lanes, by: Array, time: Array, arms: int) -> Lanes:
    by = _to_arms(by, arms)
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
    job = lanes.next_job + jnp.cumsum(lanes.finished, dtype=lanes.job.dtype) - 1
    start = (jnp.minimum(job, queue.end - 1) - queue.first) // queue.paths
    places = jnp.concatenate([start + len(queue.spans.key) * arm for arm in range(arms)])
    arm = jax.tree.map(lambda x: x[..., places], queue.arms)
    scenario = _to_arms(job % queue.paths % world.shocks.shape[1], arms)
    shocks = world.shocks[:, scenario]
    arm = arm._replace(player=arm.player._replace(effects=arm.player.effects + shocks[:-1]))
    span = jax.tree.map(lambda x: x[start], queue.spans)
    fresh = lanes.finished & (job < queue.end)
    fresh_arms = _to_arms(fresh, arms)
    return lanes._replace(
        arm=select(fresh_arms, arm, lanes.arm),
        span=select(fresh, span, lanes.span),
        job=jnp.where(fresh, job, lanes.job),
        finished=lanes.finished & ~fresh,
        time=jnp.where(fresh, 0, lanes.time),
        rounds=jnp.where(fresh, 0, lanes.rounds),
        activities=jnp.where(fresh, 0, lanes.activities),
        lapsed=jnp.where(fresh_arms, shocks[-1], lanes.lapsed),
        previous=jnp.where(fresh_arms, -1, lanes.previous),
        pending=lanes.pending._replace(kind=jnp.where(fresh_arms, NOTHING, lanes.pending.kind)),
        next_job=lanes.next_job + fresh.sum(dtype=lanes.job.dtype),
    )


def _enter(
    lanes: Lanes, outside_at: Array, scenario: Array, world: World, network: Network, scales: Scales
) -> Lanes:
    """Let each arm's earliest waiting event enter: a due outside event, or its activity."""
    arm, pending = lanes.arm, lanes.pending
    until_outside = outside_at - _to_arms(lanes.time, len(arm.age) // len(lanes.time))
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


def _round(
    lanes: Lanes, uniforms: Array, queue: Queue, world: World, network: Network, scales: Scales
) -> tuple[Lanes, tuple[Drawn, Array, Array]]:
    """Advance every path to its next activity, stop or batch of rejected candidates.

    Also gives which paths were cut short, and the candidates' ratios of intensity to bound.
    """
    arms, columns = len(lanes.arm.age) // len(lanes.time), network.schema.columns
    prediction = network.predict(lanes.arm.memory, lanes.arm.player, scales)

    # A path stands still while an event waits to enter. Otherwise it skips time in which every
    # arm is busy, and stops at the horizon, at an outside event, or when a busy arm comes free.
    outside_at = world.times[lanes.arm.upcoming] - _to_arms(lanes.span.origin, arms)
    running = lanes.arm.elapsed >= 0
    held = lanes.finished | _over_arms(
        jnp.logical_or, running | (lanes.pending.kind == ACTIVITY), arms
    )
    stop = jnp.minimum(lanes.span.horizon, _over_arms(jnp.minimum, outside_at, arms))
    stop = jnp.where(held, lanes.time, jnp.maximum(stop, lanes.time))
    skip = jnp.minimum(
        _over_arms(jnp.minimum, jnp.maximum(-lanes.arm.silence, 0), arms), stop - lanes.time
    )
    lanes = _advanced(lanes, skip, jnp.minimum(lanes.time + skip, stop), arms)
    freed = _over_arms(
        jnp.minimum, jnp.where(lanes.arm.silence < 0, -lanes.arm.silence, jnp.inf), arms
    )
    room = jnp.minimum(stop - lanes.time, freed)
    advance, exhausted, started, excess = _thin(
        intensity.with_lapsed(prediction.hazard, lanes.lapsed, scales),
        _now(lanes, arms, scales),
        room,
        uniforms[: 2 * _CANDIDATES],
        network,
        scales,
    )
    arrived = exhausted & (stop - lanes.time <= freed)
    lanes = _advanced(lanes, advance, jnp.where(arrived, stop, lanes.time + advance), arms)

    elapsed = jnp.maximum(lanes.arm.elapsed, 0)
    at = Moment(
        *(
            jnp.maximum(x[0], low)
            for x, low in zip(
                _now(lanes, arms, scales).later(-elapsed[None], scales),
                (0, 0, -jnp.inf),
                strict=True,
            )
        )
    )
    values, expected = network.marks.draw(
        _to_arms(uniforms[2 * _CANDIDATES :], arms).reshape(columns, 3, len(elapsed)),
        *network.mark_inputs(lanes.arm.memory, prediction, at, scales),
        elapsed / scales.duration_tick,
        scales,
    )
    busy = _busy(values, at.silence, network, scales)
    begins = started | running
    activity = lanes.pending._replace(
        kind=jnp.full_like(lanes.pending.kind, ACTIVITY),
        gap=at.silence,
        busy=busy,
        phase=at.phase,
        values=values,
    )
    time, previous = _to_arms(lanes.time, arms), lanes.previous
    activities = lanes.activities + _over_arms(jnp.logical_or, started, arms)
    over = lanes.time >= lanes.span.horizon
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
    )
    job = _to_arms(lanes.job, arms)
    lanes = _enter(
        lanes, outside_at, job % queue.paths % world.shocks.shape[1], world, network, scales
    )
    origin = _to_arms(lanes.span.origin, arms)
    drawn = Drawn(job, origin, started, time, previous, at.silence, busy, values, expected)
    return lanes, (drawn, capped, excess)


@devices.compiled("spec", hot=True)
def run(
    weights: Weights,
    lanes: Lanes,
    queue: Queue,
    world: World,
    seed: Array,
    spec: Spec,
    workers: Workers,
    schema: Schema,
    scales: Scales,
) -> tuple[Lanes, Drawn, Status]:
    """Run a fixed number of rounds. Each device has its own lanes and queue."""

    def rounds(own: tuple[Lanes, Queue], shared: tuple[Any, ...]) -> tuple[Any, None]:
        (lanes, queue), (weights, world, seed, scales) = own, shared
        network = build(weights, spec, schema)
        count = 2 * _CANDIDATES + 3 * schema.columns

        def prepared(lanes: Lanes) -> tuple[Lanes, Array]:
            path = lanes.job % queue.paths
            return lanes, hashing.uniforms(seed, lanes.span.key, path, lanes.rounds, count)

        # Random numbers are made a round ahead, or XLA would hash them anew for each reader.
        def step(carry: tuple[Lanes, Array], _: Any) -> tuple[tuple[Lanes, Array], Any]:
            lanes, outputs = _round(*carry, queue, world, network, scales)
            return prepared(_refill(lanes, queue, world)), outputs

        (lanes, _), (drawn, capped, excess) = jax.lax.scan(step, prepared(lanes), length=_ROUNDS)
        counts = drawn.started.sum()[None], capped.sum()[None], excess.max()[None]
        status = Status(
            lanes.next_job == queue.end, jnp.where(lanes.finished, -1, lanes.job), *counts
        )
        return (lanes, drawn, status), None

    return workers.each(rounds, (lanes, queue), (weights, world, seed, scales))[0]
