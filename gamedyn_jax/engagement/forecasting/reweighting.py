"""Resamples each player's simulated paths so that their means move toward the direct regression.

Every path that comes out is a path of the model, so days, segments and intervals stay consistent.
Shifting the player's intensity instead can tip quick returns into a runaway. Where nearly all of a
player's paths have run away by themselves, the calmest are scaled down.
"""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from gamedyn_jax.core import devices
from gamedyn_jax.engagement.data.outside_events import Calendar
from gamedyn_jax.engagement.fitted import anchor, returning
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.fitted.recent import reach_of
from gamedyn_jax.engagement.fitted.state import State
from gamedyn_jax.engagement.forecasting import summing
from gamedyn_jax.engagement.forecasting.rollout import Futures, Rollout, timing_shocks

FEWEST_PATHS = 20
_TRUST = 0.85
"""The regression's weight for a busy player. It halves at `_BUSY` expected activities."""
_BUSY = 5.0
_LEAST = 0.5
"""Players with fewer expected activities are left as they are."""
_PILOT_PATHS = 64
_RUNAWAY = 1.5
"""Paths are scaled down where even the calmest tenth exceed their target this many times."""


def calmest(sums: np.ndarray) -> np.ndarray:
    """The mean of the lowest tenth of the paths, which is as low as resampling goes."""
    tenth = sums.shape[-1] // 10
    return np.partition(sums, tenth)[..., :tenth].mean(-1)


def tilt(sums: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(players, paths) weights nearest to equal whose means of `sums` are about `targets`.

    `sums` is (quantities, players, paths). The first quantity is matched most closely.
    """
    mean, deviation = sums.mean(-1), sums.std(-1) + 1e-9
    targets = np.minimum(targets, mean + deviation)
    # Measured against runaways, the differences among the other paths would vanish.
    unit = np.minimum(deviation, 2 * np.abs(targets) + 5)
    x = np.moveaxis((sums - mean[..., None]) / unit[..., None], 0, 1)
    goal = ((targets - mean) / unit).T[..., None]
    ridge = np.diag([0.003] + [0.05] * (len(sums) - 1))
    slope = np.zeros(goal.shape)
    for _ in range(12):
        weights = softmax(slope.mT @ x, -1)
        reached = x @ weights.mT
        curvature = (x * weights) @ x.mT - reached @ reached.mT + ridge
        step = np.linalg.solve(curvature, goal - reached - ridge @ slope)
        slope += step / np.maximum(np.linalg.norm(step, axis=1, keepdims=True), 1)
    return softmax(slope.mT @ x, -1)[:, 0]


def tilt_within(shocks: np.ndarray, sums: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """`tilt`, without favouring the paths that have low or high `shocks`."""
    row = np.broadcast_to(shocks, (1, *sums.shape[1:]))
    return tilt(np.concatenate([sums, row]), np.concatenate([targets, row.mean(-1)]))


def toward_chance(
    weights: np.ndarray, happened: np.ndarray, chance: np.ndarray, trust: float, surge: np.ndarray
) -> np.ndarray:
    """(players, paths) weights under which what `happened` has moved toward any known `chance`.

    The `surge` is then added to its log odds.
    """
    had, lacked = ((weights * side).sum(1, keepdims=True) for side in (happened, ~happened))
    movable = np.minimum(had, lacked) > 0.1 / weights.shape[1]
    wanted = returning.shifted(had + trust * (chance[:, None] - had), surge[:, None])
    gain = np.where(movable, np.nan_to_num(wanted - had), 0)
    return weights * (1 + np.where(happened, gain / (had + 1e-12), -gain / (lacked + 1e-12)))


def copies(weights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """How often each path is kept: systematic resampling, least noisy in order of `sizes`."""
    order = np.argsort(sizes, axis=-1, kind="stable")
    reached = np.round(np.take_along_axis(weights, order, -1).cumsum(-1) * weights.shape[-1])
    kept = np.zeros(weights.shape, np.int64)
    np.put_along_axis(kept, order, np.diff(reached, prepend=0).astype(np.int64), -1)
    return kept


def sources_of(kept: np.ndarray, shocks: np.ndarray) -> np.ndarray:
    """The path to put in each place, such that all players' paths there share their shocks.

    Kept paths stay in their places. Further copies fill the empty ones in the order of their
    `shocks`: placed at random, they would average the shared error out of totals.
    """
    order = np.argsort(shocks, kind="stable")
    kept, sources = kept[:, order], np.tile(order, (len(kept), 1))
    sources[kept == 0] = np.repeat(sources, np.maximum(kept - 1, 0).ravel())
    return sources[:, np.argsort(order)]


def _repeated(calendar: Calendar, now: float, reach: float, span: float) -> Calendar:
    """The past with its last reach repeated, which is the future that the regression assumes."""
    past = calendar.time < now
    again, turns = past & (calendar.time >= now - reach), np.arange(np.ceil(span / reach)) + 1
    time = np.append(calendar.time[past], calendar.time[again] + reach * turns[:, None])
    marks = np.vstack([calendar.marks[past], *[calendar.marks[again]] * len(turns)])
    return replace(calendar, time=time, marks=marks)


def resampling(fitted: Fitted, state: State, futures: Futures) -> summing.Resampling | None:
    """How to anchor a plan, where the model and the plan allow it.

    Two arms are scaled alike instead, as choosing paths by one arm would bias their difference.
    """
    unknown = np.isnan(fitted.anchor.coefficients).any(-1).all()
    if futures.paths < FEWEST_PATHS or unknown:
        return None
    reweighter = _Reweighter(fitted, state, futures)
    return reweighter.resampled if len(futures.sides) == 1 else reweighter.scaled


def _scales(shape: tuple[int, ...], moved: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """(quantities, players) factors, in which a category's labels go with the activities."""
    scales = np.ones(shape[:2])
    scales[:, moved] = factors[0]
    scales[: len(factors), moved] = factors
    return scales


class _Reweighter:
    def __init__(self, fitted: Fitted, state: State, futures: Futures) -> None:
        self.engine, self.futures, scaler = fitted.engine, futures, fitted.engine.scaler
        self._shocks = timing_shocks(futures)
        self._units = np.append(1, np.multiply(scaler.mean, scaler.ticks))[:, None]
        self._span, self._reach = float(futures.end[0] - futures.origin[0]), reach_of(scaler)
        direct = anchor.predict(scaler, fitted.anchor, state.recent, self._span)
        self._direct, chance, self._surge = direct
        # The regressions know neither the weekday, nor the calendar, nor who is playing just now.
        reaches = self._span / self._reach
        self._trust = _TRUST * min(2 * reaches, 1)
        self._chance_trust = min(reaches, 0.5, 1 / reaches)
        self._has_calendar = futures.calendars[0] is not None and scaler.schema.outside is not None
        self._chance = np.where(np.isnan(state.running) & (not self._has_calendar), chance, np.nan)

    def resampled(self, players: np.ndarray, sums: np.ndarray) -> summing.Choice:
        """Paths whose means and chance of a return have moved toward the regressions'."""
        moved, own, ratio = self._blend(players, sums)
        targets, lowest = (own.mean(-1) + 1) * ratio - 1, calmest(own)
        weights = np.full(sums.shape[1:], 1 / sums.shape[-1])
        weights[moved] = tilt_within(self._shocks, own, np.maximum(targets, lowest))
        chance, surge = self._chance[players], self._surge[players]
        weights = toward_chance(weights, sums[0] > 0, chance, self._chance_trust, surge)
        share = (targets + 1) / (lowest + 1)
        scales = _scales(sums.shape, moved, np.where(share * _RUNAWAY < 1, share, 1))
        return summing.Choice(sources_of(copies(weights, sums[0]), self._shocks), scales)

    def scaled(self, players: np.ndarray, sums: np.ndarray) -> summing.Choice:
        """Every path, multiplied so that its player's means are about those of `resampled`."""
        moved, _, ratio = self._blend(players, sums)
        return summing.Choice(np.arange(sums.shape[-1])[None], _scales(sums.shape, moved, ratio))

    def _blend(self, players: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, ...]:
        """Who moves, their sums in `_units`, and the factors that one plus their means move by."""
        sums = sums[: len(self._units)] / self._units[..., None]
        direct, simulated = self._direct[:, players], sums.mean(-1)
        size = np.maximum(direct[0], simulated[0])
        moved = np.flatnonzero(size > _LEAST)
        piloted = self._has_calendar and len(moved)
        usual = self._in_usual_times(players[moved]) if piloted else simulated[:, moved]
        trust = self._trust * size[moved] / (size[moved] + _BUSY)
        # A harmonic mean, as either side errs most by running away upward.
        return moved, sums[:, moved], 1 / (trust * (usual + 1) / (direct[:, moved] + 1) + 1 - trust)

    def _in_usual_times(self, players: np.ndarray) -> np.ndarray:
        """The players' means if the calendar went on as before, so that its effects are kept."""
        futures, calendar = self.futures, self.futures.calendars[0]
        assert calendar is not None
        origin = futures.origin[players]
        pilot = futures._replace(
            sides=devices.take(futures.sides[:1], players),
            calendars=[_repeated(calendar, futures.origin.max(), self._reach, self._span)],
            origin=origin,
            end=origin + self._span,
            keys=futures.keys[players],
            paths=min(futures.paths, _PILOT_PATHS),
        )
        return summing.means(Rollout(self.engine, pilot))[: len(self._units)] / self._units
