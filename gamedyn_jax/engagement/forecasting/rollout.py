"""Feeds starts to the simulator in blocks, and yields what it draws."""

import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from itertools import cycle
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.special import ndtri

from gamedyn_jax.core import devices
from gamedyn_jax.core.errors import FitError
from gamedyn_jax.core.sharding import ALONE, Workers
from gamedyn_jax.engagement.data.outside_events import Calendar
from gamedyn_jax.engagement.engine.packing import Position
from gamedyn_jax.engagement.engine.replay import Engine
from gamedyn_jax.engagement.engine.scaling import real
from gamedyn_jax.engagement.process import simulation
from gamedyn_jax.engagement.process.network.network import Memory
from gamedyn_jax.engagement.process.schema import Event, Player
from gamedyn_jax.engagement.process.simulation import Arm, Drawn, Lanes, Queue, Span, Status, World

MOST_ACTIVITIES = 10_000
"""The default cap on one path's activities."""
NOT_FINITE = "The simulation went non-finite: the model's parameters are not usable."
_SCENARIOS = 256
_JOBS_PER_THREAD = 1 << 14
_OVERLAP = 3
"""Blocks that may run at once, so that lanes do not wait for a block's longest path."""


class Side(NamedTuple):
    """One arm of every start. Starts are on the last axes."""

    memory: Memory
    player: Player
    position: Position
    running: np.ndarray
    """When a session of unknown length started, or NaN."""
    omitted: np.ndarray | None = None
    """The time of an outside event that does not happen, or NaN."""


class Futures(NamedTuple):
    """What to simulate: `paths` futures of each start, from `origin` to `end`."""

    sides: Sequence[Side]
    calendars: Sequence[Calendar | None]
    origin: np.ndarray
    end: np.ndarray
    keys: np.ndarray
    """A start's random numbers depend on its key and the seed alone."""
    paths: int
    seed: int
    shocks: np.ndarray | None = None
    """The shifts that all starts share within a path, from `drift.shocks`."""
    most: int = MOST_ACTIVITIES
    workers: Workers = ALONE


class Jobs(NamedTuple):
    """A range of the numbers that a device gives its paths."""

    first: Any
    end: Any

    def holds(self, job: Any) -> Any:
        """Which of some numbers are in the range."""
        return (job >= self.first) & (job < self.end)


class Block(NamedTuple):
    """Starts that are queued together. The devices take them in turn."""

    starts: np.ndarray
    jobs: Jobs


Rounds = Iterator[tuple[Block, Drawn | None]]
"""Rounds that hold some of a block's paths, and None once it has ended. Blocks overlap."""


def most_jobs() -> int:
    """How many paths a device takes at once, so memory does not grow as players times paths."""
    return devices.lanes(cpu=1 << 17, accelerator=1 << 22)


def _queue_size() -> int:
    return devices.lanes(cpu=28 * devices.LANES, accelerator=1 << 17)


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


def _shocks(futures: Futures, rows: int) -> np.ndarray:
    """Normal quantiles in random order, so that the shared error adds no noise to means."""
    count = min(futures.paths, _SCENARIOS)
    mean, spread = np.zeros((2, rows, 1)) if futures.shocks is None else futures.shocks[..., None]
    quantiles = np.tile(ndtri((np.arange(count) + 0.5) / count), (rows, 1))
    shuffled = np.random.default_rng(futures.seed).permuted(quantiles, axis=1)
    shuffled[-1] = shuffled[0]  # What brings lapsed players back keeps the others busy too.
    shifts = spread * shuffled
    # A spread in log intensity must not raise the mean intensity.
    shifts[[0, -1]] -= np.log(np.exp(shifts[[0, -1]]).mean(1, keepdims=True))
    return devices.pad((mean + shifts).astype(real()), _SCENARIOS)


def timing_shocks(futures: Futures) -> np.ndarray:
    """(paths,) shifts of the timing logit."""
    rows = 1 if futures.shocks is None else futures.shocks.shape[1]
    return np.resize(_shocks(futures, rows)[0], futures.paths)


def _world(engine: Engine, futures: Futures, base: float) -> tuple[World, list[np.ndarray]]:
    """The shared tables, and for each arm the places of every start's next and omitted events."""
    times: list[np.ndarray] = []
    marks, upcoming = [], []
    for side, calendar in zip(futures.sides, futures.calendars, strict=True):
        own, values = engine.scaler.calendar(calendar)
        first, last = np.searchsorted(
            own, [side.position.until.min(), max(futures.end.max(), side.position.until.max())]
        )
        drawn = _scenario_marks(own, values, futures.seed)[..., first:last]
        own = own[first:last]
        omitted = np.full(len(futures.origin), np.nan) if side.omitted is None else side.omitted
        places = sum(x.size for x in times) + np.searchsorted(own, [side.position.until, omitted])
        places[1, np.isnan(omitted)] = -1
        upcoming.append(places.astype(np.int32))
        times.append(np.append((own - base) / engine.scaler.unit, np.inf).astype(real()))
        marks.append(devices.pad(drawn, len(own) + 1))
    size = max(devices.bucket(sum(map(len, times))), 256)
    world = World(
        devices.pad(devices.join(times), size, mode="edge"),
        devices.pad(devices.join(marks), size),
        _shocks(futures, len(engine.schema.behaviours) + 1),
    )
    return world, upcoming


def _queue(
    engine: Engine,
    futures: Futures,
    upcoming: list[np.ndarray],
    starts: np.ndarray,
    first: int,
    base: float,
) -> Queue:
    origin = futures.origin[starts]

    def span(length: np.ndarray) -> np.ndarray:
        return (length / engine.scaler.unit).astype(real())

    arms = []
    for side, following in zip(futures.sides, upcoming, strict=True):
        side = devices.take(side, starts)
        arm = Arm(
            side.memory,
            side.player,
            span(origin - side.position.entered),
            span(origin - side.position.quiet),
            np.nan_to_num(span(origin - side.running), nan=-1),
            *following[:, starts],
        )
        arms.append(devices.pad(arm, _queue_size()))
    spans = Span(
        span(origin - base),
        engine.scaler.phase(origin),
        span(futures.end[starts] - origin),
        futures.keys[starts].astype(np.uint32),
    )
    sizes = np.array(
        [[first], [first + len(starts) * futures.paths], [futures.paths], [futures.most]], np.int32
    )
    return Queue(devices.join(arms), devices.pad(spans, _queue_size()), *sizes)


def _idle(queue: Queue, engine: Engine, arms: int) -> Lanes:
    """Lanes that are all waiting for their first path."""
    paths = devices.lanes(cpu=2 * devices.LANES, accelerator=1 << 16) // arms

    def zeros(like: Any, width: int) -> Any:
        return jax.tree.map(lambda x: np.zeros((*x.shape[:-1], width), x.dtype), like)

    arm, span = zeros(queue.arms, arms * paths), zeros(queue.spans, paths)
    count, number = np.zeros(paths, np.int32), arm.age
    values, outside = (
        np.zeros((rows, len(number)), real())
        for rows in (engine.schema.columns, len(engine.scaler.outside))
    )
    pending = Event(arm.upcoming, number, number, number, number, values, outside)
    clocks = (count == 0, span.origin, count, count)
    return Lanes(arm, span, count, *clocks, number, number, pending, number, count[:1])


class Rollout:
    """Simulates futures once, on this host's devices or on a CPU's cores."""

    def __init__(self, engine: Engine, futures: Futures) -> None:
        self.engine, self.futures, self.workers = engine, futures, futures.workers.local
        self.capped = 0
        """How many paths were cut short at the cap."""
        self.events = 0
        self.excess = 0.0
        """The largest ratio of intensity to thinning bound that was met."""
        self.base = float(futures.origin.min())
        """The time from which the simulator counts."""
        world, self._upcoming = _world(engine, futures, self.base)
        seed = np.uint32(futures.seed % (1 << 32))
        self._shared = self.workers.copy((engine.weights, world, seed, engine.scaler.scales))
        self.lock = threading.Lock()
        """Guards what the threads of `run` add to."""
        self._stopped = False

    def run(self, jobs: int, consume: Callable[[Rounds], list[Any]]) -> list[Any]:
        """All that `consume` makes of each thread's rounds, in no set order.

        A block gives each device up to `jobs` paths.
        """
        # The busiest go first, so that few lanes are left running long after the others.
        order = np.argsort(-self.futures.sides[0].memory.summaries.activities, kind="stable")
        worthwhile = min(len(order), len(order) * self.futures.paths // _JOBS_PER_THREAD)
        count = 1 if self.workers.devices else int(np.clip(worthwhile, 1, devices.threads()))
        shares = [self._rounds(self._blocks(order[i::count], jobs)) for i in range(count)]
        try:
            parts = devices.side_by_side(consume, shares)
        finally:
            self._stopped = True
        if self.capped:
            warnings.warn(
                f"{self.capped:,} simulated paths were cut short at {self.futures.most:,} "
                "activities, so results are too low. Raise `max_activities`.",
                stacklevel=2,
            )
        return [result for part in parts for result in part]

    def _rounds(self, waiting: deque[Block]) -> Rounds:
        engine, workers, (weights, world, seed, scales) = self.engine, self.workers, self._shared
        running, lanes, drained = deque[Block](), None, True
        turn: Any = self.lock  # Threads take their first calls in turn, so that only one compiles.
        while (waiting or running) and not self._stopped:
            if waiting and drained and len(running) < _OVERLAP:
                running.append(waiting.popleft())
                lanes, queue = self._queued(running[-1], lanes)
            with turn:
                lanes, drawn, status = simulation.run(
                    weights, lanes, queue, world, seed, engine.spec, workers, engine.schema, scales
                )
            turn = nullcontext()
            yield from ((block, drawn) for block in running)
            status = self._counted(jax.device_get(status))
            drained = bool(status.drained.all())
            while len(running) > (not drained) and not running[0].jobs.holds(status.running).any():
                yield running.popleft(), None

    def _blocks(self, order: np.ndarray, jobs: int) -> deque[Block]:
        each = int(np.clip(jobs // self.futures.paths, 1, _queue_size()))
        size, jobs = each * self.workers.size, each * self.futures.paths
        parts = np.split(order, range(size, len(order), size))
        ranges = cycle(Jobs(i * jobs, (i + 1) * jobs) for i in range(_OVERLAP))
        return deque(map(Block, parts, ranges))

    def _queued(self, block: Block, lanes: Lanes | None) -> tuple[Lanes, Queue]:
        """The block's queues, and the lanes ready to take from them."""
        engine, futures, workers = self.engine, self.futures, self.workers
        shares = (block.starts[device :: workers.size] for device in range(workers.size))
        queues = [
            _queue(engine, futures, self._upcoming, own, block.jobs.first, self.base)
            for own in shares
        ]
        queue = workers.split(devices.join(queues))
        if lanes is None:
            lanes = workers.split(
                devices.join([_idle(queues[0], engine, len(futures.sides))] * workers.size)
            )
        return lanes._replace(next_job=queue.first), queue

    def _counted(self, status: Status) -> Status:
        if not np.isfinite(status.excess).all():
            raise FitError(NOT_FINITE)
        with self.lock:
            self.capped += int(status.capped.sum())
            self.events += int(status.events.sum())
            self.excess = max(self.excess, float(status.excess.max()))
        return status
