"""The training rows, laid out once and kept on the devices."""

from typing import Any

import jax
import numpy as np

from gamedyn_jax.core import devices
from gamedyn_jax.core.limits import check_count
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.engine import packing
from gamedyn_jax.engagement.engine.replay import Engine
from gamedyn_jax.engagement.process.schema import Row
from gamedyn_jax.engagement.training.training_set import TrainingSet

STEPS = 14
"""Rows per lane in one update; gradients reach no further back."""
BATCHES = 16
"""Updates' rows in one chunk. All chunks have one shape, so that no log recompiles the update."""
_FEWEST_UPDATES = 32
"""An accelerator gets more lanes only while a pass still has this many updates."""


def lanes_for(training_set: TrainingSet, asked: int | None) -> int:
    """The lanes of all devices together. Their number, unlike the devices', changes the result."""
    if asked is None:
        room = training_set.activities / (devices.LANES * STEPS * _FEWEST_UPDATES)
        asked = devices.LANES << int(np.log2(np.clip(room, 1, devices.lanes(1, accelerator=64))))
    return -(-check_count("lanes", asked) // training_set.workers.size) * training_set.workers.size


def _own_rows(engine: Engine, log: Log, training_set: TrainingSet) -> tuple[Row, np.ndarray]:
    """This host's rows and then a blank one, and how many rows each of its players has."""
    numbers, parts, sizes = training_set.numbers(log), [], np.zeros(len(log.players), np.int64)
    for players, block in packing.blocks(log):
        stream = packing.stream(block, engine.scaler, engine.spec)
        rows = stream.rows
        # Newcomers are simulated from their first activity, so its marks are learnt as well.
        scored = rows.scored | (rows.reset & (rows.pacing is not None))
        parts.append(rows._replace(player=numbers[players][rows.player], scored=scored))
        sizes[players] = np.diff(stream.offsets)
    like = packing.stream(
        packing.part(training_set.sample, slice(0, 1)), engine.scaler, engine.spec
    ).rows
    return devices.join([*parts, devices.pad(devices.take(like, slice(0)), 1)]), sizes


class Batches:
    """All hosts' players end to end in a circle, of which each lane has an equal arc.

    After a pass each lane hands its memory to the next, whose arc goes on where its own ended. So
    batches are full, and a heavy player costs only their own rows.
    """

    def __init__(self, engine: Engine, log: Log, training_set: TrainingSet, lanes: int) -> None:
        self.workers = training_set.workers
        rows, own_sizes = _own_rows(engine, log, training_set)
        ends = np.cumsum(training_set.table(log, own_sizes))
        self.updates_per_pass = -(-int(ends[-1]) // (lanes * STEPS))
        self.rows_per_update = ends[-1] / self.updates_per_pass
        self.activities = int(self.workers.total(len(log)))

        # For each player, and for the padding after the last: is it ours, and where in `rows`?
        numbers, length = training_set.numbers(log), self.updates_per_pass * STEPS
        ours, shift = np.zeros(len(ends) + 1, bool), np.zeros(len(ends) + 1, np.int64)
        ours[numbers], shift[numbers] = True, np.cumsum(own_sizes) - ends[numbers]
        self.chunks = []
        for first in range(0, length, BATCHES * STEPS):
            places = np.arange(lanes)[:, None] * length + first + np.arange(BATCHES * STEPS)
            player = np.searchsorted(ends, places, side="right")
            own = devices.take(rows, np.where(ours[player], places + shift[player], -1).T)
            self.chunks.append(self.workers.split(self.workers.total(own)))

    def batch(self, number: int) -> tuple[Row, int]:
        """The chunk that holds the `number`-th batch since the lanes set out, and its place."""
        chunk, place = divmod(number % self.updates_per_pass, BATCHES)
        return self.chunks[chunk], place

    def handed_on(self, memory: Any) -> Any:
        """The lanes' memories for the next pass."""
        return self.workers.split(
            jax.tree.map(lambda x: np.roll(x, 1, -1), self.workers.fetch(memory))
        )
