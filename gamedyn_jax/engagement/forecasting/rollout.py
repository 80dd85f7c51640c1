"""Feeds starts to the simulator in blocks, and yields what it draws."""

import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import cycle
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gamedyn_jax.core import devices
from gamedyn_jax.core.errors import FitError
from gamedyn_jax.engagement.engine.replay import Engine
from gamedyn_jax.engagement.engine.scaling import real
from gamedyn_jax.engagement.forecasting.futures import Futures
from gamedyn_jax.engagement.forecasting.world import Tables, tables
from gamedyn_jax.engagement.process import counts, simulation
from gamedyn_jax.engagement.process.lanes import Arm, Drawn, Due, Lanes, Queue, Span, Status
from gamedyn_jax.engagement.process.schema import Event

NOT_FINITE = "The simulation went non-finite: the model's parameters are not usable."
_JOBS_PER_THREAD = 1 << 14
_OVERLAP = 3
"""Blocks that may run at once, so that lanes do not wait for a block's longest path."""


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


def queue_size() -> int:
    """The most starts that a device takes at once."""
    return devices.lanes(cpu=28 * devices.LANES, accelerator=1 << 14)


def _usual_cells() -> int:
    return devices.lanes(cpu=1 << 23, accelerator=1 << 27)


def _arms(engine: Engine, futures: Futures, known: Tables, starts: np.ndarray) -> tuple[Arm, Span]:
    origin, arms = futures.origin[starts], []

    def span(length: np.ndarray) -> np.ndarray:
        return (length / engine.scaler.unit).astype(real())

    for side, following in zip(futures.sides, known.upcoming, strict=True):
        side, none = devices.take(side, starts), np.zeros(len(starts), np.int32)
        arm = Arm(
            side.memory,
            side.player,
            span(origin - side.position.entered),
            span(origin - side.position.quiet),
            np.nan_to_num(span(origin - side.running), nan=-1),
            following[0, starts],
            following[1, starts],
            none if side.start is None else side.start.variant,
        )
        arms.append(devices.pad(arm, queue_size()))
    spans = Span(
        span(origin - known.origin),
        engine.scaler.phase(origin),
        span(futures.end[starts] - origin),
        futures.keys[starts].astype(np.uint32),
        none if side.start is None else side.start.period - np.int32(futures.scenarios.base),
        none > 0 if side.start is None else side.start.rank >= 0,
    )
    return devices.join(arms), devices.pad(spans, queue_size())


def _idle(like: tuple[Arm, Span], engine: Engine, arms: int) -> Lanes:
    """Lanes that are all waiting for their first path."""
    paths = devices.lanes(cpu=2 * devices.LANES, accelerator=1 << 16) // arms

    def zeros(like: Any, width: int) -> Any:
        return jax.tree.map(lambda x: np.zeros((*x.shape[:-1], width), x.dtype), like)

    arm, span = zeros(like[0], arms * paths), zeros(like[1], paths)
    count, number = np.zeros(paths, np.int32), arm.age
    values, outside = (
        np.zeros((rows, len(number)), real())
        for rows in (engine.schema.columns, len(engine.scaler.outside))
    )
    return Lanes(
        arm=arm,
        span=span,
        job=count,
        finished=count == 0,
        time=span.origin,
        rounds=count,
        activities=count,
        stalled=count > 0,
        due=Due(arm.upcoming, arm.upcoming, arm.upcoming),
        previous=number,
        pending=Event(arm.upcoming, number, number, number, number, values, outside),
        remaining=number,
        taken=count[:1],
    )


class Rollout:
    """Simulates futures once, on this host's devices or on a CPU's cores."""

    def __init__(self, engine: Engine, futures: Futures) -> None:
        self.engine, self.futures, self.workers = engine, futures, futures.workers.local
        self.capped = 0
        """How many paths were cut short at the cap."""
        self.events = 0
        self.excess = 0.0
        """The largest ratio of intensity to thinning bound that was met."""
        self._tables = known = tables(engine, futures)
        self.base = known.origin
        """The time from which the simulator counts."""
        seed, scales = np.uint32(futures.seed % (1 << 32)), engine.scaler.scales
        self._shared = self.workers.copy((engine.weights, known.world, seed, scales))
        self._conditions = self.workers.copy(known.conditions)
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
        each, apart = self._layout(jobs)
        blocks = (self._blocks(order[i::count], each, apart) for i in range(count))
        shares = [self._rounds(own, _OVERLAP * apart) for own in blocks]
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

    def _rounds(self, waiting: deque[Block], stride: int) -> Rounds:
        engine, workers = self.engine, self.workers
        running, lanes, drained = deque[Block](), None, True
        cells = self._cells(stride) * workers.size
        table = jnp.zeros(cells, jnp.int32, device=workers.divided(1))
        turn: Any = self.lock  # Threads take their first calls in turn, so that only one compiles.
        while (waiting or running) and not self._stopped:
            with turn:
                if waiting and drained and len(running) < _OVERLAP:
                    running.append(waiting.popleft())
                    lanes, queue = self._queued(running[-1], lanes, table, stride)
                    table = queue.table
                own = lanes, queue
                lanes, drawn, status = simulation.run(
                    own, self._shared, engine.spec, workers, engine.schema
                )
            turn = nullcontext()
            yield from ((block, drawn) for block in running)
            status = self._counted(jax.device_get(status))
            drained = bool(status.drained.all())
            while len(running) > (not drained) and not running[0].jobs.holds(status.running).any():
                yield running.popleft(), None

    def _cells(self, stride: int) -> int:
        """The size of a device's table of counts: the usual one, unless one start needs more."""
        needed = len(self.futures.sides) * self._tables.periods * stride
        return max(devices.bucket(needed), _usual_cells()) if needed else 1

    def _layout(self, jobs: int) -> tuple[int, int]:
        """The starts in a device's block, and the distance between two blocks' first jobs."""
        paths = self.futures.paths
        spare = -(-counts.chunk() // paths) * paths
        if periods := self._tables.periods * len(self.futures.sides):
            jobs = min(jobs, _usual_cells() // (_OVERLAP * periods) - spare)
        each = int(np.clip(min(jobs, counts.most_jobs()) // paths, 1, queue_size()))
        return each, each * paths + spare

    def _blocks(self, order: np.ndarray, each: int, apart: int) -> deque[Block]:
        parts = np.split(
            order, range(each * self.workers.size, len(order), each * self.workers.size)
        )
        ranges = cycle(
            Jobs(i * apart, i * apart + each * self.futures.paths) for i in range(_OVERLAP)
        )
        return deque(map(Block, parts, ranges))

    def _queued(
        self, block: Block, lanes: Lanes | None, table: Any, stride: int
    ) -> tuple[Lanes, Queue]:
        """The block's queues, and the lanes ready to take from them."""
        engine, futures, workers, first = self.engine, self.futures, self.workers, block.jobs.first
        shares = [block.starts[device :: workers.size] for device in range(workers.size)]
        parts = [_arms(engine, futures, self._tables, own) for own in shares]
        sizes = [
            [first, len(own) * futures.paths, futures.paths, self._tables.periods, stride]
            for own in shares
        ]
        most, none = np.full(workers.size, futures.most, np.int32), np.zeros(workers.size, np.int32)
        (arms, spans), sizes, most, none = workers.split(
            (devices.join(parts), np.array(sizes, np.int32).T, most, none)
        )
        if engine.schema.levels:
            own = [(side.start, side.player.effects[0]) for side in futures.sides]
            starts = [
                devices.pad(devices.take(x, part), queue_size()) for part in shares for x in own
            ]
            start, effect = workers.split(devices.join(starts))
            order = counts.Order(start, effect, spans.key, sizes)
            weights, _, seed, scales = self._shared
            shared = weights["chain"], self._conditions, seed, scales
            table, jobs, count = counts.draw(table, order, shared, workers, engine.schema)
        else:
            every = np.tile(first + np.arange(counts.most_jobs(), dtype=np.int32), workers.size)
            jobs, count = workers.split(every), sizes[1]
        if lanes is None:
            lanes = workers.split(
                devices.join([_idle(parts[0], engine, len(futures.sides))] * workers.size)
            )
        return lanes._replace(taken=none), Queue(arms, spans, sizes, most, table, jobs, count)

    def _counted(self, status: Status) -> Status:
        if not np.isfinite(status.excess).all():
            raise FitError(NOT_FINITE)
        with self.lock:
            self.capped += int(status.capped.sum())
            self.events += int(status.events.sum())
            self.excess = max(self.excess, float(status.excess.max()))
        return status
