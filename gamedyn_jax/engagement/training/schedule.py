"""How long to train and at what rate: a search stopped by validation, then a finish on everyone."""

import os
import time
import zlib
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from gamedyn_jax.core import compiler, devices
from gamedyn_jax.core.checkpoint import Checkpoint
from gamedyn_jax.core.display import progress_bar
from gamedyn_jax.core.errors import FitError
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.engine import packing, replay
from gamedyn_jax.engagement.engine.replay import Engine, Seen
from gamedyn_jax.engagement.engine.scaling import real
from gamedyn_jax.engagement.process.schema import Player
from gamedyn_jax.engagement.training import gradient
from gamedyn_jax.engagement.training.batches import Batches
from gamedyn_jax.engagement.training.training_set import TrainingSet, pooled, without

_RATE = 0.01
_PRIOR_ACTIVITIES = 8000
"""Weight decay is this over the log's activities: a fixed prior, which more data outweighs."""
_ROUND = (30, 300)
"""Validation comes after every pass, but after no fewer and no more updates than these."""
_PATIENCE = 4
_TOLERANCE = 0.001
"""A smaller gain in log-likelihood per activity does not count as progress."""
_FINISH = 0.5
"""The length of the finish, as a share of the search up to its best round."""
_CLEAR = 0.05
"""Once the rate falls, calendar effects that have stood the lasso at this size are freed of it."""
_MOST_ROUNDS = 200
_HELD_OUT = 0.15
_MOST_HELD_OUT = 40_000
_FEWEST_PLAYERS = 20
"""With fewer, the end of the log is held out in place of some players."""
_FEWEST_TRAITS = 1 << 16
"""The table of traits is padded to this many players, so that most logs give it one shape."""


class Options(NamedTuple):
    """The arguments of `fit` that steer training."""

    seed: int
    epochs: int | None
    lanes: int
    validation: Log | None
    checkpoint: str | os.PathLike[str] | None


def _fingerprint(log: Log) -> int:
    """A checksum of everything in the log that a fit reads."""
    total = 0
    for values in jax.tree.leaves(
        [getattr(log, name) for name in ("offsets", "until", *packing.BY_ACTIVITY)]
    ):
        total = zlib.crc32(np.ascontiguousarray(values).data, total)
    return total


@dataclass
class Progress:
    """Where a fit has got to. With the learner and the best weights, it is a checkpoint."""

    searching: bool
    batches: int = 0
    """Batches taken in the present stage."""
    finish: int = 0
    """How many batches the finish takes."""
    best: float = -1e30
    best_batches: int = 0
    stale: int = 0
    history: list[dict[str, float | None]] = field(default_factory=list)


class Validation:
    """Held-out activities, and the rest of the log to train on."""

    def __init__(
        self, engine: Engine, training_set: TrainingSet, held_out: Log | None, seed: int
    ) -> None:
        since, log, self.rest = -np.inf, training_set.sample, training_set.log
        if held_out is not None:
            engine.scaler.check(held_out)
            held_out = pooled(held_out, training_set.workers)
        elif len(log.players) >= _FEWEST_PLAYERS:
            share = min(_HELD_OUT, _MOST_HELD_OUT / len(log))
            # Every k-th player in order of activity, so that both parts have heavy players.
            generator = np.random.default_rng(seed)
            order = np.lexsort([generator.random(len(log.players)), -np.diff(log.offsets)])
            every = min(round(1 / share), len(order) // 3)
            chosen = np.zeros(len(order), bool)
            chosen[order[1 + generator.integers(every - 1) :: every]] = True
            held_out = log.select(chosen)
            self.rest = without(self.rest, held_out)
        else:
            since, held_out = float(np.quantile(log.start, 1 - _HELD_OUT)), log
            self.rest = self.rest.cut(since) if len(log.cut(since)) else self.rest
        self.stream = packing.stream(held_out, engine.scaler, engine.spec, since)
        self.traits = engine.scaler.traits(held_out)

    def score(self, engine: Engine, typical: np.ndarray) -> float:
        """Log-likelihood per held-out activity, for players with `typical` effects."""

        def terms(seen: Seen) -> tuple[Any, ...]:
            own = seen.assessment
            return own.log_rate, own.behaviour, own.size, seen.integral

        players = Player(self.traits, np.repeat(typical[:, None], self.traits.shape[1], axis=1))
        *gains, integral = replay.replay(engine, self.stream, players, terms)
        return float(
            (sum(gains) - integral).sum(dtype=float) / max(self.stream.rows.scored.sum(), 1)
        )


class Run:
    """One fit, from initial weights to final ones."""

    def __init__(
        self,
        engine: Engine,
        training_set: TrainingSet,
        options: Options,
    ) -> None:
        self.engine, self.training_set, self.workers = engine, training_set, training_set.workers
        self.seed, self.epochs, self.lanes, self.held_out, path = options
        identity = {
            "log": _fingerprint(training_set.log),
            "spec": repr(engine.spec),
            "columns": repr(engine.scaler),
            "validation": None if self.held_out is None else _fingerprint(self.held_out),
            "seed": self.seed,
            "epochs": self.epochs,
            "lanes": self.lanes,
        }
        self.checkpoint = Checkpoint(path, "engagement", identity if path else {}, self.workers)
        self.progress = replace(Progress(searching=self.epochs is None), **self.checkpoint.notes)
        self._empty = replay.empty_memory(engine, self.lanes)
        learner = gradient.begin(engine, len(training_set.players))
        fresh = learner, self._empty, learner.flat
        learner, memory, self.best = self.checkpoint.recall("network", fresh)
        traits = training_set.table(training_set.log, engine.scaler.traits(training_set.log))
        traits = devices.pad(traits, devices.bucket(traits.shape[1], _FEWEST_TRAITS))
        self.memory = self.workers.split(memory)
        self.learner, self._traits, self._scales = self.workers.copy(
            (learner, traits, engine.scaler.scales)
        )
        self._clocks = time.perf_counter(), time.process_time()

    def unpack(self, flat: Any) -> tuple[Engine, np.ndarray]:
        """The engine and the (behaviours, players) free effects in a flat vector."""
        weights, table = gradient.unflatten(np.asarray(flat), self.engine.spec, self.engine.schema)
        effects = np.zeros((len(table), len(self.training_set.players)), real())
        return self.engine._replace(weights=weights), table[
            :, : effects.shape[1]
        ] if table.size else effects

    def train(self, show: bool) -> tuple[Engine, np.ndarray]:
        """Train to the end, and return what `unpack` does."""
        compiler.reuse_scratch_memory()
        if self.engine.schema.once and not self.engine.schema.columns:
            return self.unpack(self.learner.flat)  # The counts are all that such a log holds.
        with progress_bar(self.epochs, "Fitting", show) as self._bar:
            self._bar.update(len(self.progress.history))
            if self.progress.searching:
                self._search()
            self._finish()
        return self.unpack(self.learner.flat)

    def _search(self) -> None:
        progress = self.progress
        validation = Validation(self.engine, self.training_set, self.held_out, self.seed)
        batches = Batches(self.engine, validation.rest, self.training_set, self.lanes)
        updates = int(np.clip(batches.updates_per_pass, *_ROUND))
        while progress.stale < _PATIENCE and len(progress.history) < _MOST_ROUNDS:
            self._steps(batches, np.full(updates, _RATE))
            engine, effects = self.unpack(self.learner.average)
            score = float(self.workers.agreed(validation.score(engine, np.median(effects, axis=1))))
            progress.stale = 0 if score > progress.best + _TOLERANCE else progress.stale + 1
            if score > progress.best:
                progress.best, progress.best_batches = score, progress.batches
                self.best = np.asarray(self.learner.average)
            self._record(batches, updates, score)
        self.learner = self.learner._replace(flat=self.workers.copy(self.best))
        self.memory = self.workers.split(self._empty)
        shortest = np.clip(5 * batches.updates_per_pass, *_ROUND)
        progress.finish = int(max(progress.best_batches * _FINISH, shortest))
        progress.searching, progress.batches = False, 0

    def _finish(self) -> None:
        progress, batches = (
            self.progress,
            Batches(self.engine, self.training_set.log, self.training_set, self.lanes),
        )
        if self.epochs is None:
            rates = np.linspace(_RATE / 2, 0, progress.finish, endpoint=False)
            ends = np.append(
                np.arange(0, len(rates), np.clip(batches.updates_per_pass, *_ROUND))[1:], len(rates)
            )
        else:
            ends = np.arange(1, self.epochs + 1) * batches.updates_per_pass
            rates = np.minimum(np.linspace(2, 0, ends[-1], endpoint=False), 1) * _RATE
        for end in ends.tolist():
            if (updates := end - progress.batches) > 0:
                self._steps(batches, rates[progress.batches : end])
                self._record(batches, updates, None)

    def _steps(self, batches: Batches, rates: np.ndarray) -> None:
        decay, progress = min(_PRIOR_ACTIVITIES / self.training_set.activities, 5), self.progress
        statics = self.engine.spec, self.workers, self.engine.schema
        uniforms = np.random.default_rng([self.seed, len(progress.history)]).random(len(rates))
        for rate, uniform in zip(rates, uniforms, strict=True):
            chunk, place = batches.batch(progress.batches)
            clear = _CLEAR if rate < _RATE else np.inf
            pace = gradient.Pace(rate, decay, clear, batches.rows_per_update, place, uniform)
            batch = gradient.Batch(chunk, self._traits, np.array(pace, real()), self._scales)
            self.learner, self.memory = gradient.update(
                (self.learner, self.memory), batch, *statics
            )
            progress.batches += 1
            if progress.batches % batches.updates_per_pass == 0:
                self.memory = batches.handed_on(self.memory)
        broken, flat = jax.device_get((self.learner.broken, self.learner.flat))
        broken = np.flatnonzero(broken)
        if len(broken) or not np.isfinite(flat).all():
            where = gradient.TERMS[broken[0]] if len(broken) else "the gradient"
            raise FitError(
                f"The fit went non-finite in {where}, in round {len(self.progress.history) + 1}. "
                "Look for extreme values in the log, or try another seed."
            )

    def _record(self, batches: Batches, updates: int, score: float | None) -> None:
        now = time.perf_counter(), time.process_time()
        passes = updates / batches.updates_per_pass
        steps = [passes, passes * batches.activities, *np.subtract(now, self._clocks)]
        history, self._clocks = self.progress.history, now
        names = ("epoch", "events", "seconds", "cpu_seconds")
        last = history[-1] if history else {}
        totals = {
            name: float((last.get(name) or 0) + step)
            for name, step in zip(names, steps, strict=True)
        }
        history.append(totals | {"validation": score})
        self._bar.update()
        if score is not None:
            self._bar.set_postfix(validation=f"{score:.4f}")
        if self.checkpoint.due():
            self.checkpoint.notes = asdict(self.progress)
            self.checkpoint.keep(
                "network", (*self.workers.fetch((self.learner, self.memory)), self.best)
            )
