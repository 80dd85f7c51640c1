"""Sums of simulated activities, taken on the device as they come, so that no path is stored.

Each path of a block has a cell for its whole horizon and one for every day. A cell holds each of
`quantities`, with marks in ticks, and then the days with activity.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from gamedyn_jax.core import compiler, devices
from gamedyn_jax.core.devices import Tensor
from gamedyn_jax.core.errors import FitError
from gamedyn_jax.core.limits import check_limit
from gamedyn_jax.core.sharding import Workers
from gamedyn_jax.engagement.data.outcomes import LEVEL
from gamedyn_jax.engagement.engine.scaling import Scaler, real
from gamedyn_jax.engagement.forecasting.futures import Futures
from gamedyn_jax.engagement.forecasting.rollout import (
    NOT_FINITE,
    Block,
    Jobs,
    Rollout,
    Rounds,
    queue_size,
)
from gamedyn_jax.engagement.process.counts import most_jobs
from gamedyn_jax.engagement.process.lanes import Drawn
from gamedyn_jax.engagement.process.schema import Schema

_MOST_LABELS = 32
"""A category with more labels is simulated, but not counted label by label."""
_NUMBERS_PER_JOB = 80
"""A block has fewer paths where their cells hold more numbers than this."""


def quantities(schema: Schema) -> list[str]:
    """What is summed: activities, hours, each mark, and the activities of each category label."""
    labels = schema.labels if len(schema.labels) <= _MOST_LABELS else ()
    marks = [mark.name for mark in schema.marks]
    return ["activities", *marks, *(f"{schema.category}={label}" for label in labels)]


def _ticks(scaler: Scaler) -> np.ndarray:
    """The unit of each of a cell's channels."""
    others = len(quantities(scaler.schema)) - len(scaler.ticks)
    return np.pad(scaler.ticks, (1, others), constant_values=1)


def interval(draws: Tensor, level: float = LEVEL) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean and the central interval over the last axis."""
    shares = np.round(draws.shape[-1] * np.array([1 - level, 1 + level]) / 2, 9)
    low, high = np.ceil(shares).astype(int).tolist()
    ordered = draws.__array_namespace__().sort(draws, axis=-1)
    return draws.mean(-1), ordered[..., low - 1].copy(), ordered[..., high - 1].copy()


def wide(names: list[str], draws: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """Columns x, x_low and x_high for each of `names`, which label the first axis of `draws`."""
    mean, low, high = interval(draws, level)
    parts = (("", mean), ("_low", low), ("_high", high))
    return {name + end: values[i] for i, name in enumerate(names) for end, values in parts}


class Population:
    """Sums over starts, by arm, group of starts, day and path."""

    def __init__(self, rollout: Rollout, edges: np.ndarray, groups: np.ndarray, count: int) -> None:
        shape = (len(rollout.futures.sides), count, len(edges) - 1, rollout.futures.paths)
        check_limit("simulated rows", np.prod(shape, dtype=float), "Ask for fewer paths or days.")
        self.edges, self.groups, self._rollout = edges, groups, rollout
        self._ticks = _ticks(rollout.engine.scaler)
        # Sums of whole ticks are exact, so the order in which blocks end does not matter.
        self._cells = np.zeros((*shape, len(self._ticks)))

    def add(self, groups: np.ndarray, cells: np.ndarray) -> None:
        """Add (arms, groups, paths, days, channels) cells."""
        with self._rollout.lock:
            self._cells[:, groups] += cells[..., : len(self.edges) - 1, :].swapaxes(2, 3)

    def sums(self) -> np.ndarray:
        """(channels, arms, groups, days, paths) over all hosts. The last is the active starts."""
        return np.moveaxis(self._rollout.futures.workers.total(self._cells) * self._ticks, -1, 0)


class _Shape(NamedTuple):
    """The size of one device's cells."""

    arms: int
    jobs: int
    days: int
    channels: int
    smooth: bool


class _Cells(NamedTuple):
    """Each is (arms, jobs, cells, channels), flattened."""

    whole: Float[Array, " whole"]
    days: Float[Array, " days"]


@compiler.compiled("shape", donate_argnames="cells")
def _add(
    cells: _Cells, drawn: Drawn, shared: tuple[Jobs, Any, Any], shape: _Shape, workers: Workers
) -> _Cells:
    """Count some jobs' activities. `shared` also holds the days' beginnings and the discount."""

    def add(own: tuple[_Cells, Drawn], shared: tuple[Jobs, Any, Any]) -> tuple[_Cells, None]:
        (cells, drawn), (jobs, edges, discount) = own, shared
        lanes, marks = drawn.job.shape[1], drawn.expected.shape[1]
        day = jnp.searchsorted(edges[1:], drawn.origin + drawn.time, "right", method="scan")
        again = (drawn.previous >= 0) & (drawn.origin + drawn.previous >= edges[day])
        sizes = drawn.expected if shape.smooth else drawn.values
        amounts = [jnp.ones_like(drawn.time), *(sizes[:, i] for i in range(marks))]
        amounts += [drawn.values[:, -1] == i for i in range(shape.channels - 2 - marks)]
        amounts = [amount * jnp.exp(-discount * drawn.time) for amount in amounts]
        arm = jnp.arange(lanes, dtype=jnp.int32)[None] * shape.arms // lanes
        path = arm * shape.jobs + drawn.job - jobs.first

        def counted(flat: Array, cell: Array) -> Array:
            rows = flat.reshape(-1, shape.channels)
            cell = jnp.where(drawn.started & jobs.holds(drawn.job), cell, len(rows))
            return rows.at[cell].add(jnp.stack([*amounts, ~again], -1), mode="drop").ravel()

        days = counted(cells.days, shape.days * path + day)
        return _Cells(counted(cells.whole, path), days), None

    return workers.each(add, (cells, drawn), shared)[0]


@compiler.compiled("shape", "size")
def _pooled(
    own: tuple[Array, Int[Tensor, " starts"]],
    sizes: tuple[Any, Any],
    size: int,
    shape: _Shape,
    workers: Workers,
) -> Float[Array, "size days channels"]:
    """The cells' sums by arm, group and path. `sizes` are the numbers of groups and of paths."""

    def pool(own: tuple[Array, ...], sizes: tuple[Any, Any]) -> tuple[None, Array]:
        (cells, group), (groups, paths) = own, sizes
        cells = cells.reshape(-1, shape.days, shape.channels)
        arm, job = jnp.divmod(jnp.arange(len(cells)), shape.jobs)
        target = (arm * groups + group[job // paths]) * paths + job % paths
        return None, workers.add(
            jnp.zeros((size, *cells.shape[1:]), cells.dtype).at[target].add(cells)
        )

    return workers.each(pool, own, sizes)[1]


def _shape(futures: Futures, days: int, channels: int, smooth: bool) -> _Shape:
    arms, days = len(futures.sides), 1 if days == 1 else -(-days // 16) * 16
    jobs = most_jobs() * _NUMBERS_PER_JOB // max(days * channels, _NUMBERS_PER_JOB) // arms
    return _Shape(arms, max(jobs, devices.bucket(futures.paths)), days, channels, smooth)


def _on_host() -> bool:
    """Whether NumPy summarises the paths. On a CPU it sorts far faster than XLA."""
    return bool(devices.lanes(cpu=True, accelerator=False))


class _Sheet:
    """The cells of one block."""

    def __init__(self, rollout: Rollout, block: Block, shape: _Shape) -> None:
        self.workers, self.block, self.shape = rollout.workers, block, shape
        size = self.workers.size * shape.arms * shape.jobs * shape.channels
        divided = self.workers.divided(1)
        self.cells = _Cells(*(jnp.zeros(size * n, real(), device=divided) for n in (1, shape.days)))
        self._ticks = _ticks(rollout.engine.scaler)
        self.paths = rollout.futures.paths

    def add(self, drawn: Drawn, edges: Any, discount: Any) -> None:
        shared = self.block.jobs, edges, discount
        self.cells = _add(self.cells, drawn, shared, self.shape, self.workers)

    def sums(self) -> Tensor:
        """(quantities, arms, starts, paths), over the horizon. An accelerator keeps them."""
        (arms, jobs, _, channels, _), count = self.shape, self.workers.size
        turns, whole = -(-len(self.block.starts) // count), self.cells.whole
        if count > 1 or _on_host():
            whole = jax.device_get(whole)
        whole = whole.reshape(count, arms, jobs, channels)[:, :, : turns * self.paths, :-1]
        whole = whole.reshape(count, arms, turns, self.paths, -1).transpose(4, 1, 2, 0, 3)
        sums = whole.reshape(channels - 1, arms, -1, self.paths)[:, :, : len(self.block.starts)]
        if not abs(sums.sum()) < np.inf:
            raise FitError(NOT_FINITE)
        return sums * self._ticks[:-1, None, None, None]

    def pool(self, population: Population) -> None:
        """Add the paths to their groups' sums."""
        groups, group = np.unique(population.groups[self.block.starts], return_inverse=True)
        rows, count = (self.shape.arms, len(groups), self.paths), self.workers.size
        group = devices.pad(group.astype(np.int32), count * queue_size()).reshape(-1, count).T
        own, size = (self.cells.days, self.workers.split(group.ravel())), math.prod(rows)
        pooled = _pooled(own, rows[1:], devices.bucket(size, 256), self.shape, self.workers)
        population.add(groups, jax.device_get(pooled)[:size].reshape(*rows, *pooled.shape[1:]))


def by_block(
    rollout: Rollout,
    summary: Callable[[np.ndarray], Any],
    population: Population | None = None,
    *,
    smooth: bool = False,
    discount: float = 0.0,
) -> list[tuple[np.ndarray, Any]]:
    """Each block's starts, and the `summary` of their (quantities, arms, starts, paths) sums.

    With `smooth`, a mark counts as its size times the chance of its hurdle. Means are then less
    noisy, and spreads too narrow. `discount` is a continuous rate, in the log's internal time.
    """
    unit = rollout.engine.scaler.unit
    edges = np.zeros(1) if population is None else population.edges[:-1] - rollout.base
    shape = _shape(rollout.futures, len(edges), len(quantities(rollout.engine.schema)) + 1, smooth)
    edges = devices.pad(edges / unit, shape.days, constant_values=np.inf)
    edges, rate = rollout.workers.copy((edges.astype(real()), np.asarray(discount * unit, real())))

    def finished(sheet: _Sheet) -> tuple[np.ndarray, Any]:
        if population is not None:
            sheet.pool(population)
        return sheet.block.starts, jax.device_get(summary(sheet.sums()))

    def consume(rounds: Rounds) -> list[tuple[np.ndarray, Any]]:
        sheets, results = dict[Jobs, _Sheet](), []
        for block, drawn in rounds:
            if drawn is None:
                results.append(finished(sheets.pop(block.jobs)))
                continue
            if block.jobs not in sheets:
                sheets[block.jobs] = _Sheet(rollout, block, shape)
            sheets[block.jobs].add(drawn, edges, rate)
        return results

    return rollout.run(shape.jobs, consume)


def by_group(rollout: Rollout, edges: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """(channels, arms, groups, days, paths): the sums of each group of starts, over all hosts."""
    population = Population(rollout, edges, groups, count)
    by_block(rollout, lambda _: None, population)
    return population.sums()


def in_order(blocks: Sequence[tuple[np.ndarray, Any]]) -> Any:
    """The summaries of `by_block`, which have starts last, joined in the starts' own order."""
    starts, summaries = devices.join(blocks)
    return devices.take(summaries, np.argsort(starts))
