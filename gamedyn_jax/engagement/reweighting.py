"""Resamples each player's simulated paths so that their means move toward the direct regression.

Every path that comes out is a path of the model, so days, segments and intervals stay consistent.
Shifting the player's intensity instead can tip quick returns into a runaway.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from gamedyn_jax.core import devices
from gamedyn_jax.engagement import anchor, tally
from gamedyn_jax.engagement.fitted import Fitted
from gamedyn_jax.engagement.outside_events import Calendar
from gamedyn_jax.engagement.rollout import Activities, Plan, Rollout
from gamedyn_jax.engagement.state import State

FEWEST_PATHS = 20
_TRUST = 0.6
"""The regression's weight for a busy player. It halves at `_BUSY` expected activities."""
_BUSY = 2.0
_PILOT_PATHS = 64


def tilt(sums: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(players, paths) weights nearest to equal whose means of `sums` are about `targets`.

    `sums` is (quantities, players, paths). The first quantity is matched most closely.
    """
    mean, deviation = sums.mean(-1), sums.std(-1) + 1e-9
    x = np.moveaxis((sums - mean[..., None]) / deviation[..., None], 0, 1)
    goal = np.clip((targets - mean) / deviation, -2, 1).T[..., None]
    ridge = np.diag([0.003] + [0.05] * (len(sums) - 1))
    slope = np.zeros(goal.shape)
    for _ in range(12):
        weights = softmax(slope.mT @ x, -1)
        reached = x @ weights.mT
        curvature = (x * weights) @ x.mT - reached @ reached.mT + ridge
        step = np.linalg.solve(curvature, goal - reached - ridge @ slope)
        slope += step / np.maximum(np.linalg.norm(step, axis=1, keepdims=True), 1)
    return softmax(slope.mT @ x, -1)[:, 0]


def copies(weights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """How often each path is kept: systematic resampling, least noisy in order of `sizes`."""
    order = np.argsort(sizes, axis=-1, kind="stable")
    reached = np.round(np.take_along_axis(weights, order, -1).cumsum(-1) * weights.shape[-1])
    kept = np.zeros(weights.shape, np.int64)
    np.put_along_axis(kept, order, np.diff(reached, prepend=0).astype(np.int64), -1)
    return kept


def _repeated(calendar: Calendar, now: float, reach: float) -> Calendar:
    """The past with its last reach repeated, which is the future that the regression assumes."""
    past = calendar.time < now
    again = past & (calendar.time >= now - reach)
    time = np.append(calendar.time[past], calendar.time[again] + reach)
    return replace(
        calendar, time=time, marks=np.vstack([calendar.marks[past], calendar.marks[again]])
    )


class Reweighted(Rollout):
    """A rollout of one arm whose paths are resampled, where the model and the plan allow it."""

    def __init__(self, fitted: Fitted, state: State, plan: Plan) -> None:
        super().__init__(fitted.engine, plan)
        scaler = fitted.engine.scaler
        self._coefficients, self._recent = fitted.anchor, state.recent
        self._units = np.append(1, np.multiply(scaler.mean, scaler.ticks))[:, None]
        self._reach = anchor.reach_of(scaler)
        self._span = min(float(plan.end[0] - plan.origin[0]), self._reach)

    def _batches(self, block: slice) -> Iterator[Activities]:
        batches, plan = super()._batches(block), self.plan
        too_little = plan.paths < FEWEST_PATHS or self._span < 0.49 * self._reach
        if too_little or np.isnan(self._coefficients).all():
            yield from batches
            return
        held = list(batches)
        whole, early = np.zeros((2, len(self._units), 1, block.stop - block.start, plan.paths))
        for batch in held:
            amounts = (
                np.vstack([np.ones(len(batch.time)), batch.values[: len(whole) - 1]]) / self._units
            )
            within = batch.time < plan.origin[block][batch.start] + self._span
            tally.accumulate(batch, list(amounts), whole)
            tally.accumulate(batch, list(amounts * within), early)
        kept = self._copies(block, whole[:, 0], early[:, 0].mean(-1)).ravel()

        # Paths that are kept stay in their place, with their share of the common shocks.
        source = np.arange(len(kept))
        source[kept == 0] = np.repeat(source, np.maximum(kept - 1, 0))
        places, first = np.argsort(source, kind="stable"), np.cumsum(kept) - kept
        for batch in held:
            job = batch.start * plan.paths + batch.path
            rows = np.repeat(np.arange(len(job)), kept[job])
            rank = np.arange(len(rows)) - (np.cumsum(kept[job]) - kept[job])[rows]
            yield devices.take(batch, rows)._replace(
                path=places[first[job[rows]] + rank] % plan.paths
            )

    def _copies(self, block: slice, sums: np.ndarray, simulated: np.ndarray) -> np.ndarray:
        """Scale the whole horizon's `sums` as the means `simulated` within the reach should be."""
        recent = devices.take(self._recent, block)
        direct = (
            anchor.predict(self.engine.scaler, self._coefficients, recent)
            * self._span
            / self._reach
        )
        size = np.maximum(direct[0], simulated[0])
        moved = np.flatnonzero(size > _BUSY / 4)
        kept = np.ones(sums.shape[1:], np.int64)
        if len(moved):
            direct, simulated = direct[:, moved] + 1, simulated[:, moved] + 1
            usual = self._in_usual_times(block.start + moved)
            trust = _TRUST * size[moved] / (size[moved] + _BUSY)
            # A harmonic mean, as either side errs most by running away upward.
            ratio = 1 / (trust * (simulated if usual is None else usual + 1) / direct + 1 - trust)
            targets = (sums[:, moved].mean(-1) + 1) * ratio - 1
            kept[moved] = copies(tilt(sums[:, moved], targets), sums[0, moved])
        return kept

    def _in_usual_times(self, players: np.ndarray) -> np.ndarray | None:
        """The players' means if the calendar went on as before, so that its effects are kept."""
        plan, calendar = self.plan, self.plan.calendars[0]
        if calendar is None or self.engine.schema.outside is None:
            return None
        origin = plan.origin[players]
        pilot = plan._replace(
            sides=devices.take(plan.sides, players),
            calendars=[_repeated(calendar, plan.origin.max(), self._reach)],
            origin=origin,
            end=origin + self._span,
            keys=plan.keys[players],
            paths=min(plan.paths, _PILOT_PATHS),
        )
        blocks = tally.path_sums(Rollout(self.engine, pilot))
        return (
            devices.join([sums[: len(self._units), 0].mean(-1) for _, sums in blocks]) / self._units
        )
