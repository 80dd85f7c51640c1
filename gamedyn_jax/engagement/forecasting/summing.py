"""Sums of simulated activities, taken on the device as they come, so that no path is stored.

Each path of a block has a cell for its whole horizon and one for every day. A cell holds each of
`quantities`, with marks in ticks, and then the days with activity.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from gamedyn_jax.core import devices
from gamedyn_jax.core.devices import Tensor
from gamedyn_jax.core.errors import FitError
from gamedyn_jax.core.limits import check_limit
from gamedyn_jax.core.sharding import Workers
from gamedyn_jax.engagement.engine.scaling import Scaler, real
from gamedyn_jax.engagement.forecasting.rollout import (
    NOT_FINITE,
    Block,
    Futures,
    Jobs,
    Rollout,
    Rounds,
    most_jobs,
)
from gamedyn_jax.engagement.process.schema import Schema
from gamedyn_jax.engagement.process.simulation import Drawn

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


def interval(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean and the central 90% interval over the last axis."""
    low, high = np.quantile(draws, [0.05, 0.95], axis=-1, method="inverted_cdf")
    return draws.mean(-1), low, high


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


class Choice(NamedTuple):
    """Which paths stand for each start."""

    sources: np.ndarray
    """(starts, paths): the path to copy into each place."""
    scales: np.ndarray
    """(quantities, starts): what the copies are multiplied by."""


Resampling = Callable[[np.ndarray, np.ndarray], Choice]
"""Chooses from starts and their (quantities, starts, paths) sums in the first arm."""


class _Shape(NamedTuple):
    """The size of one device's cells."""

    arms: int
    jobs: int
    days: int
    channels: int


class _Cells(NamedTuple):
    """Each is (arms, jobs, cells, channels), flattened."""

    whole: Float[Array, " whole"]
    days: Float[Array, " days"]


@devices.compiled("smooth", "shape", hot=True, donate_argnames="cells")
def _add(
    cells: _Cells,
    drawn: Drawn,
    jobs: Jobs,
    edges: Float[Tensor, " days"],
    smooth: bool,
    shape: _Shape,
    workers: Workers,
) -> _Cells:
    """Count some jobs' activities. `edges` are the days' beginnings."""

    def add(own: tuple[_Cells, Drawn], shared: tuple[Jobs, Any]) -> tuple[_Cells, None]:
        (cells, drawn), (jobs, edges) = own, shared
        lanes, marks = drawn.job.shape[1], drawn.expected.shape[1]
        day = jnp.searchsorted(edges[1:], drawn.origin + drawn.time, "right", method="scan")
        again = (drawn.previous >= 0) & (drawn.origin + drawn.previous >= edges[day])
        sizes = drawn.expected if smooth else drawn.values
        amounts = [jnp.ones_like(drawn.time), *(sizes[:, i] for i in range(marks))]
        amounts += [drawn.values[:, -1] == i for i in range(shape.channels - 2 - marks)]
        arm = jnp.arange(lanes, dtype=jnp.int32)[None] * shape.arms // lanes
        path = arm * shape.jobs + drawn.job - jobs.first

        def counted(flat: Array, cell: Array) -> Array:
            rows = flat.reshape(-1, shape.channels)
            cell = jnp.where(drawn.started & jobs.holds(drawn.job), cell, len(rows))
            return rows.at[cell].add(jnp.stack([*amounts, ~again], -1), mode="drop").ravel()

        days = counted(cells.days, shape.days * path + day)
        return _Cells(counted(cells.whole, path), days), None

    return workers.each(add, (cells, drawn), (jobs, edges))[0]


@devices.compiled("shape", "size", hot=True)
def _pooled(
    cells: Array,
    moves: Int[Tensor, "2 jobs"],
    scales: Float[Tensor, "channels jobs"],
    size: int,
    shape: _Shape,
    workers: Workers,
) -> Float[Array, "size days channels"]:
    """Add the scaled cells of each path in `moves[0]` to the row in `moves[1]`."""

    def pool(own: tuple[Array, ...], _: Any) -> tuple[None, Array]:
        cells, (source, target) = own[0].reshape(-1, shape.days, shape.channels), own[1]
        rows = jnp.zeros((size, *cells.shape[1:]), cells.dtype)
        scaled = cells[source] * own[2].T[:, None]
        return None, workers.add(rows.at[target].add(scaled, mode="drop"))

    return workers.each(pool, (cells, moves, scales), None)[1]


def _shape(futures: Futures, days: int, channels: int) -> _Shape:
    arms, days = len(futures.sides), 1 if days == 1 else -(-days // 16) * 16
    jobs = most_jobs() * _NUMBERS_PER_JOB // max(days * channels, _NUMBERS_PER_JOB) // arms
    return _Shape(arms, max(jobs, devices.bucket(futures.paths)), days, channels)


class _Sheet:
    """The cells of one block."""

    def __init__(self, rollout: Rollout, block: Block, shape: _Shape) -> None:
        self.workers, self.block, self.shape = rollout.workers, block, shape
        size = self.workers.size * shape.arms * shape.jobs * shape.channels
        divided = self.workers.divided(1)
        self.cells = _Cells(*(jnp.zeros(size * n, real(), device=divided) for n in (1, shape.days)))
        self._ticks = _ticks(rollout.engine.scaler)
        turn, device = np.divmod(np.arange(len(block.starts))[:, None], self.workers.size)
        self.paths = np.arange(rollout.futures.paths)
        self._first = np.arange(shape.arms)[:, None, None] * shape.jobs + turn * len(self.paths)
        """(arms, starts, 1): where each start's first path is, on its own device."""
        self._places = device * shape.arms * shape.jobs + self._first + self.paths

    def add(self, drawn: Drawn, edges: Any, smooth: bool) -> None:
        self.cells = _add(
            self.cells, drawn, self.block.jobs, edges, smooth, self.shape, self.workers
        )

    def sums(self) -> np.ndarray:
        """(quantities, arms, starts, paths), over the horizon."""
        whole = np.asarray(self.cells.whole).reshape(-1, self.shape.channels)[self._places, :-1]
        sums = np.ascontiguousarray(np.moveaxis(whole, -1, 0))
        if not np.isfinite(sums).all():
            raise FitError(NOT_FINITE)
        return sums * self._ticks[:-1, None, None, None]

    def pool(self, population: Population, choice: Choice) -> None:
        """Add the chosen paths to their groups' sums."""
        groups, group = np.unique(population.groups[self.block.starts], return_inverse=True)
        arms = self.shape.arms
        rows = np.arange(arms * len(groups)).reshape(arms, -1, 1) * len(self.paths) + self.paths
        size = devices.bucket(rows.size, 256)
        moves = np.full((2, self.workers.size * arms * self.shape.jobs), size, np.int32)
        moves[:, self._places] = self._first + choice.sources, rows[:, group]
        scales = np.ones((self.shape.channels, moves.shape[1]), real())
        scales[:-1, self._places] = choice.scales[:, None, :, None]
        chosen = self.workers.split((moves, scales))
        pooled = _pooled(self.cells.days, *chosen, size, self.shape, self.workers)
        population.add(groups, np.asarray(pooled)[rows])


def by_block(
    rollout: Rollout,
    summary: Callable[[np.ndarray], Any],
    population: Population | None = None,
    resampling: Resampling | None = None,
    smooth: bool = False,
) -> list[tuple[np.ndarray, Any]]:
    """Each block's starts, and the `summary` of their (quantities, arms, starts, paths) sums.

    With `smooth`, a mark counts as its size times the chance of its hurdle. Means are then less
    noisy, and spreads too narrow.
    """
    unit = rollout.engine.scaler.unit
    edges = np.zeros(1) if population is None else population.edges[:-1] - rollout.base
    shape = _shape(rollout.futures, len(edges), len(quantities(rollout.engine.schema)) + 1)
    edges = devices.pad(edges / unit, shape.days, constant_values=np.inf)
    edges = rollout.workers.copy(edges.astype(real()))

    def finished(sheet: _Sheet) -> tuple[np.ndarray, Any]:
        sums, choice = sheet.sums(), Choice(sheet.paths, np.ones((1, 1)))
        if resampling:
            choice = resampling(sheet.block.starts, sums[:, 0])
            sums = np.take_along_axis(sums, choice.sources[None, None], -1)
            sums *= choice.scales[:, None, :, None]
        if population is not None:
            sheet.pool(population, choice)
        return sheet.block.starts, summary(sums)

    def consume(rounds: Rounds) -> list[tuple[np.ndarray, Any]]:
        sheets, results = dict[Jobs, _Sheet](), []
        for block, drawn in rounds:
            if drawn is None:
                results.append(finished(sheets.pop(block.jobs)))
                continue
            if block.jobs not in sheets:
                sheets[block.jobs] = _Sheet(rollout, block, shape)
            sheets[block.jobs].add(drawn, edges, smooth)
        return results

    return rollout.run(shape.jobs, consume)


def by_group(
    rollout: Rollout,
    edges: np.ndarray,
    groups: np.ndarray,
    count: int,
    resampling: Resampling | None = None,
) -> np.ndarray:
    """(quantities, arms, groups, days, paths): the sums of each group of starts, over all hosts."""
    population = Population(rollout, edges, groups, count)
    by_block(rollout, lambda _: None, population, resampling)
    return population.sums()[:-1]


def in_order(blocks: Sequence[tuple[np.ndarray, Any]]) -> Any:
    """The summaries of `by_block`, which have starts last, joined in the starts' own order."""
    starts, summaries = devices.join(blocks)
    return devices.take(summaries, np.argsort(starts))


def means(rollout: Rollout) -> np.ndarray:
    """(quantities, starts): the mean sums of a plan of one arm."""
    return in_order(by_block(rollout, lambda sums: sums[:, 0].mean(-1)))
