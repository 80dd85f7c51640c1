"""Feeds starts to the simulator and yields the simulated activities as they come."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.special import ndtri

from gamedyn_jax.core import devices
from gamedyn_jax.core.errors import FitError
from gamedyn_jax.engagement import simulation
from gamedyn_jax.engagement.network.process import Memory
from gamedyn_jax.engagement.outside_events import Calendar
from gamedyn_jax.engagement.packing import Position
from gamedyn_jax.engagement.replay import Engine
from gamedyn_jax.engagement.scaling import real
from gamedyn_jax.engagement.schema import Event, Player
from gamedyn_jax.engagement.simulation import Arm, Drawn, Lanes, Queue, Span, World

MOST_ACTIVITIES = 10_000
"""The default cap on one path's activities."""
_QUEUE = 4096
_JOBS = 1 << 17
"""At most this many paths are tallied at once, so memory does not grow as players times paths."""
_SCENARIOS = 256


class Side(NamedTuple):
    """One arm of every start. Starts are on the last axes."""

    memory: Memory
    player: Player
    position: Position
    running: np.ndarray
    """When a session of unknown length started, or NaN."""
    omitted: np.ndarray | None = None
    """The time of an outside event that does not happen, or NaN."""


class Plan(NamedTuple):
    """What to simulate: `paths` futures of each start, from `origin` to `end`."""

    sides: Sequence[Side]
    calendars: Sequence[Calendar | None]
    origin: np.ndarray
    end: np.ndarray
    keys: np.ndarray
    """A start's random numbers depend on its key and the seed alone."""
    paths: int
    seed: int
    shocks: np.ndarray
    """(behaviours,) standard deviations of shifts that all starts share within a path."""
    most: int = MOST_ACTIVITIES


class Activities(NamedTuple):
    """Simulated activities, in the log's units. A path's come in order of time."""

    arm: np.ndarray
    start: np.ndarray
    """Counted from the beginning of the block."""
    path: np.ndarray
    time: np.ndarray
    previous: np.ndarray
    """When the path's previous activity started, or NaN."""
    gap: np.ndarray
    busy: np.ndarray
    values: np.ndarray
    """(columns, activities)"""


def _scenario_marks(times: np.ndarray, marks: np.ndarray, seed: int) -> np.ndarray:
    """(marks, scenarios, events), with unknown marks copied from random events that have them all.

    The draw depends on the event's time, so two calendars agree on the events that they share.
    """
    known = np.flatnonzero(~np.isnan(marks).any(0))
    if not len(known):
        return np.repeat(np.nan_to_num(marks)[:, None], _SCENARIOS, axis=1)
    salts = np.random.default_rng(seed).integers(1 << 63, size=(_SCENARIOS, 1), dtype=np.uint64)
    draws = pd.util.hash_array((times.view(np.uint64) ^ salts).ravel()) % np.uint64(len(known))
    donors = marks[:, known[draws.reshape(_SCENARIOS, -1)]]
    return np.where(np.isnan(marks[:, None]), donors, marks[:, None])


def _shocks(plan: Plan) -> np.ndarray:
    """Normal quantiles in random order, so that the shared error adds no noise to means."""
    count = min(plan.paths, _SCENARIOS)
    quantiles = np.tile(ndtri((np.arange(count) + 0.5) / count), (len(plan.shocks), 1))
    shuffled = np.random.default_rng(plan.seed).permuted(quantiles, axis=1)
    return devices.pad((plan.shocks[:, None] * shuffled).astype(real()), _SCENARIOS)


def _world(engine: Engine, plan: Plan, base: float) -> tuple[World, list[np.ndarray]]:
    """The shared tables, and for each arm the places of every start's next and omitted events."""
    times: list[np.ndarray] = []
    marks, upcoming = [], []
    for side, calendar in zip(plan.sides, plan.calendars, strict=True):
        own, values = engine.scaler.calendar(calendar)
        first, last = np.searchsorted(
            own, [side.position.until.min(), max(plan.end.max(), side.position.until.max())]
        )
        drawn = _scenario_marks(own, values, plan.seed)[..., first:last]
        own = own[first:last]
        omitted = np.full(len(plan.origin), np.nan) if side.omitted is None else side.omitted
        places = sum(x.size for x in times) + np.searchsorted(own, [side.position.until, omitted])
        places[1, np.isnan(omitted)] = -1
        upcoming.append(places.astype(np.int32))
        times.append(np.append((own - base) / engine.scaler.unit, np.inf).astype(real()))
        marks.append(devices.pad(drawn, len(own) + 1))
    size = max(devices.bucket(sum(map(len, times))), 256)
    world = World(
        devices.pad(devices.join(times), size, mode="edge"),
        devices.pad(devices.join(marks), size),
        _shocks(plan),
    )
    return world, upcoming


def _queue(
    engine: Engine, plan: Plan, upcoming: list[np.ndarray], starts: np.ndarray, base: float
) -> Queue:
    origin = plan.origin[starts]

    def span(length: np.ndarray) -> np.ndarray:
        return (length / engine.scaler.unit).astype(real())

    arms = []
    for side, following in zip(plan.sides, upcoming, strict=True):
        side = devices.take(side, starts)
        arm = Arm(
            side.memory,
            side.player,
            span(origin - side.position.entered),
            span(origin - side.position.quiet),
            np.nan_to_num(span(origin - side.running), nan=-1),
            *following[:, starts],
        )
        arms.append(devices.pad(arm, _QUEUE))
    spans = Span(
        span(origin - base),
        engine.scaler.phase(origin),
        span(plan.end[starts] - origin),
        plan.keys[starts].astype(np.uint32),
    )
    sizes = (np.int32(size) for size in (len(starts), plan.paths, plan.most))
    return jax.device_put(Queue(devices.join(arms), devices.pad(spans, _QUEUE), *sizes))


def _idle(queue: Queue, engine: Engine, arms: int) -> Lanes:
    """Lanes that are all waiting for their first path."""
    paths = devices.lanes(cpu=256, accelerator=1 << 16) // arms

    def zeros(like: Any, width: int) -> Any:
        return jax.tree.map(lambda x: np.zeros((*x.shape[:-1], width), x.dtype), like)

    arm, span = zeros(queue.arms, arms * paths), zeros(queue.spans, paths)
    count, number = np.zeros(paths, np.int32), arm.age
    values, outside = (
        np.zeros((rows, len(number)), real())
        for rows in (engine.schema.columns, len(engine.scaler.outside))
    )
    pending = Event(arm.upcoming, number, number, number, number, values, outside)
    return Lanes(
        arm,
        span,
        count,
        count == 0,
        span.origin,
        count,
        count,
        number,
        pending,
        number,
        np.int32(0),
    )


def _activities(
    engine: Engine, plan: Plan, drawn: Drawn, order: np.ndarray, first: int
) -> Activities:
    round_, lane = np.nonzero(drawn.started)
    place, path = np.divmod(drawn.job[round_, lane], plan.paths)
    time, previous, gap, busy = (
        engine.scaler.unit * x[round_, lane].astype(float)
        for x in (drawn.time, drawn.previous, drawn.gap, drawn.busy)
    )
    ticks = np.append(engine.scaler.ticks, [1.0] * bool(engine.schema.labels))
    values = drawn.values[round_, :, lane].T * ticks[:, None]
    if not (np.isfinite(values).all() and np.isfinite(drawn.excess).all()):
        raise FitError("The simulation went non-finite: the model's parameters are not usable.")
    origin = plan.origin[order[place]]
    arm = lane * len(plan.sides) // drawn.job.shape[1]
    return Activities(
        arm,
        order[place] - first,
        path,
        origin + time,
        np.where(previous < 0, np.nan, origin + previous),
        gap,
        busy,
        values,
    )


class Rollout:
    """Iterates over blocks of starts, and within each over batches of simulated activities."""

    def __init__(self, engine: Engine, plan: Plan) -> None:
        self.engine, self.plan = engine, plan
        self.capped = 0
        """How many paths were cut short at the cap."""
        self.events = 0
        self.excess = 0.0
        """The largest ratio of intensity to thinning bound that was met."""
        self._base = float(plan.origin.min())
        world, self._upcoming = _world(engine, plan, self._base)
        self._world, self._weights = jax.device_put((world, engine.weights))

    def __iter__(self) -> Iterator[tuple[slice, Iterator[Activities]]]:
        size, total = int(np.clip(_JOBS // self.plan.paths, 1, _QUEUE)), len(self.plan.origin)
        for begin in range(0, total, size):
            block = slice(begin, min(begin + size, total))
            yield block, self._batches(block)
        if self.capped:
            warnings.warn(
                f"{self.capped:,} simulated paths were cut short at {self.plan.most:,} activities, "
                "so results are too low. Raise `max_activities`.",
                stacklevel=2,
            )

    def _batches(self, block: slice) -> Iterator[Activities]:
        plan = self.plan
        # The busiest go first, so that no lane is left running long after the others.
        recent = plan.sides[0].memory.summaries.activities[block]
        order = block.start + np.argsort(-recent, kind="stable")
        queue = _queue(self.engine, plan, self._upcoming, order, self._base)
        seed = np.uint32(plan.seed % (1 << 32))

        def run(lanes: Lanes) -> tuple[Lanes, Drawn | None]:
            return simulation.run(
                self._weights, lanes, queue, self._world, seed, *self.engine.statics
            )

        lanes, drawn = run(_idle(queue, self.engine, len(plan.sides)))
        while drawn is not None:
            done = (
                int(lanes.next_job) == len(order) * plan.paths and np.asarray(lanes.finished).all()
            )
            ready = jax.device_get(drawn)
            # The device runs the next rounds while the host tallies these.
            lanes, drawn = (lanes, None) if done else run(lanes)
            self.capped += int(ready.capped.sum()) // len(plan.sides)
            self.events += int(ready.started.sum())
            self.excess = max(self.excess, float(ready.excess.max()))
            yield _activities(self.engine, plan, ready, order, block.start)
