"""A log as series: each quantity's total by period, and contrasts between audiences."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import finished
from gamedyn_jax.engagement.data.periods import WEEK, Periods

_CONTRASTS = 24
_SMOOTH = 5.0
_FEW = 4.0
"""A total of under this many typical activities is taken as it is, and a larger one in logs."""


class Totals(NamedTuple):
    """One quantity by group of players and period."""

    everything: np.ndarray
    """(groups, periods)."""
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
    shape = (group.max() + 1, len(index))
    left = np.bincount(periods.index(log.until) - index[0], minlength=len(index))
    arrived = np.bincount(first, minlength=len(index))
    exposure = np.maximum(np.cumsum(arrived - left) - arrived, 0) / len(first)
    exposure[np.isin(index, list(outages))] = 0

    def summed(values: np.ndarray) -> Totals:
        known = values[np.isfinite(values)]
        values = np.where(np.isfinite(values), values, known.mean() if len(known) else 0)
        everything, returning = (
            np.bincount(cell, x, shape[0] * shape[1]).reshape(shape)
            for x in (values, np.maximum(values, 0) * later)
        )
        returning /= np.where(exposure > 0, exposure, np.inf)
        return Totals(everything, returning, exposure, values @ values / (abs(values).sum() or 1))

    quantities = {"activities": np.ones(len(log))} | finished(log)
    return index, {name: summed(values) for name, values in quantities.items()}


def contrasts_of(reach: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """(contrasts, groups) uncorrelated ways in which the events' audiences differ, widest first."""
    audiences = np.unique(reach, axis=1).astype(float)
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
        weekday = pd.Series(np.arange(len(total)) % week)
        sums = (
            pd.DataFrame({"total": total, "usual": usual * seen}).groupby(weekday).transform("sum")
        )
        usual = usual * ((sums.total + totals.grain) / (sums.usual + totals.grain)).to_numpy()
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
