"""A log as series: each quantity's total by period, and contrasts between audiences."""

from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import minimize_scalar
from scipy.special import xlogy

from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import finished
from gamedyn_jax.engagement.data.periods import WEEK, Periods

_CONTRASTS = 24
_SMOOTH, _SWEEPS, _TINY = 5.0, 30, 1e-12
_BUSY = 10
"""Where most periods have this many activities, one that has none was closed."""
_FEW = 4.0
"""A total of under this many typical activities is taken as it is, and a larger one in logs."""


class Totals(NamedTuple):
    """One quantity by group of players and period."""

    everything: np.ndarray
    """(groups, periods) without players' first activities, which no event in the game causes."""
    returning: np.ndarray
    """(groups, periods) without each player's first period, and over what arrivals lead one to
    expect, so that a wave of newcomers does not pose as an effect."""
    exposure: np.ndarray
    """(periods,) what `returning` was divided by; 0 for a period that tells nothing."""
    grain: float
    """The size of the activity that a typical unit of the total comes from."""


def totals_of(
    log: Log, periods: Periods, group: np.ndarray, outages: dict[int, float]
) -> tuple[np.ndarray, dict[str, Totals]]:
    """The log's periods, and each quantity's totals. An unknown mark counts as the mean one."""
    period = periods.index(log.start)
    index = np.arange(period.min(), periods.index(log.end) + 1)
    period -= index[0]
    first = period[log.offsets[:-1]]
    cell, later = group[log.owner] * np.int64(len(index)) + period, period > first[log.owner]
    shape, repeated = (group.max() + 1, len(index)), np.diff(log.owner, prepend=-1) == 0
    left = np.bincount(periods.index(log.until) - index[0], minlength=len(index))
    arrived = np.cumsum(np.bincount(first, minlength=len(index)))
    exposure = _expected_returns(first[log.owner][later], period[later], len(index))
    exposure *= 1 - np.cumsum(left) / arrived
    counts = np.bincount(period, minlength=len(index))
    exposure[np.isin(index, list(outages)) | (counts == 0) & (np.median(counts) >= _BUSY)] = 0

    def summed(values: np.ndarray) -> Totals:
        known = values[np.isfinite(values)]
        values = np.where(np.isfinite(values), values, known.mean() if len(known) else 0)
        everything, returning = (
            np.bincount(cell, x, shape[0] * shape[1]).reshape(shape)
            for x in (values * repeated, np.maximum(values, 0) * later)
        )
        returning /= np.where(exposure > 0, exposure, np.inf)
        return Totals(everything, returning, exposure, values @ values / (abs(values).sum() or 1))

    quantities = {"activities": np.ones(len(log))} | finished(log)
    return index, {name: summed(values) for name, values in quantities.items()}


def _expected_returns(cohort: np.ndarray, period: np.ndarray, periods: int) -> np.ndarray:
    """(periods,) how arrivals alone move the returning activities, which have these two labels.

    Counts are Poisson, with a factor for the cohort, one for the period, and a power of the age.
    The power thus rests on comparing cohorts within a period, which no event disturbs. The log's
    first cohort is of unknown age, and does not fade.
    """
    if not len(cohort):
        return np.zeros(periods)
    by_cohort, by_period = (np.bincount(x, minlength=periods) for x in (cohort, period))
    age, aged = np.arange(periods), np.log(period - cohort)[cohort > 0].sum()

    def fit(power: float) -> tuple[float, np.ndarray]:
        fading, level = np.append(0, age[1:] ** -power), np.ones(periods)
        for _ in range(_SWEEPS):
            chances = np.convolve(level[::-1], fading)[:periods][::-1]
            chances[0] = level[1:].sum()
            size = by_cohort / np.maximum(chances, _TINY)
            expected = np.convolve(size * (age > 0), fading)[:periods] + size[0] * (age > 0)
            level = by_period / np.maximum(expected, _TINY)
        likelihood = xlogy(by_cohort, size).sum() + xlogy(by_period, level).sum() - power * aged
        return power**2 - likelihood, expected / expected.max()

    return fit(minimize_scalar(lambda x: fit(x)[0], bounds=(0, 3), options={"xatol": 0.01}).x)[1]


def contrasts_of(targeted: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """(contrasts, groups) uncorrelated ways in which the events' audiences differ, widest first."""
    audiences = np.unique(targeted, axis=1).astype(float)
    centred = audiences - weight @ audiences
    _, spread, axes = np.linalg.svd(np.sqrt(weight)[:, None] * centred, full_matrices=False)
    kept = np.flatnonzero(spread > 1e-6)[:_CONTRASTS]
    return axes[kept] @ centred.T / spread[kept, None]


class Series(NamedTuple):
    """The total's logarithm, and then the contrasts of its shares."""

    values: np.ndarray
    """(series, periods)."""
    sampling: np.ndarray
    """(series, periods) as in `Noise`."""
    shares: np.ndarray
    """(groups, periods) each group's usual share of the total."""

    @classmethod
    def of(cls, totals: Totals, shift: np.ndarray, contrasts: np.ndarray, week: int) -> Self:
        """The series once the (groups, periods) log multipliers `shift` are taken out."""
        seen = totals.exposure > 0
        plain = totals.returning * np.exp(-shift)
        total, smooth = plain.sum(0), _smooth(plain, seen)
        shares, usual = smooth / smooth.sum(0), smooth.sum(0)
        weekday = np.arange(len(total)) % week
        found, expected = (np.bincount(weekday, x)[weekday] for x in (total, usual * seen))
        seen &= found > 0
        usual = usual * np.divide(found, expected, np.ones(len(seen)), where=seen)
        few = _FEW * totals.grain / np.where(seen, totals.exposure, 1)
        total = np.where(seen, total, usual)
        level = np.log(usual) + (1 + few / usual) * np.log((total + few) / (usual + few))
        surplus = contrasts @ (plain - shares * total) * seen
        apart = contrasts @ shares + surplus * (1 + few / usual) / (total + few)
        squares = np.vstack([np.ones(len(shares)), contrasts**2]) @ (shares * np.exp(-shift))
        sampling = np.where(seen, squares * few / usual, np.inf)
        return cls(np.vstack([level, apart]), sampling, shares)


def _smooth(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """A moving average that leans a little on the overall one, and so is never zero."""
    near, weight = (gaussian_filter1d(x, _SMOOTH) for x in (values, seen.astype(float)))
    overall = values.sum(1, keepdims=True) / seen.sum()
    return (near + 1e-3 * overall) / (weight + 1e-3)


def week_of(log: Log, periods: Periods, seen: int) -> int:
    """The length of the weekly pattern, or 1 where the periods are not days or are too few."""
    return WEEK if log.clock.dated and periods.length == 24 and seen > 2 * WEEK else 1
