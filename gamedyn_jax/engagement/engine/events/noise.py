"""What a series of daily totals does without events, and how to take that out.

A series is a trend, a weekly pattern, and independent sources of noise. Differencing removes the
first two and leaves a banded covariance, so the exact restricted likelihood takes linear time.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky_banded
from scipy.linalg.lapack import dtbtrs
from scipy.optimize import minimize

_STEP = np.array([1.0, -1.0])
_SPELL = 0.6 ** np.arange(6)
_USUAL = np.array([0.5, 0.3, 0.3, 0.2, 0.005, 0.02])
_DOUBT = 1.5
"""Each source's size is about `_USUAL` times the series' roughness, to a factor of e to this."""
_UNSEEN = 1e6


def _filters(week: int) -> np.ndarray:
    """(sources, lags) how each source shows in the differences.

    They are sampling, a day's noise, spells of a few days, and walks of the level, of its slope and
    of the weekly pattern.
    """
    level = np.convolve(np.ones(week), _STEP)
    day = np.convolve(level, _STEP)
    drift = np.convolve(_STEP, _STEP) * (week > 1)
    filters = [day, day, np.convolve(day, _SPELL), level, np.ones(week), drift]
    return np.array([np.pad(x, (0, len(day) + len(_SPELL) - 1 - len(x))) for x in filters])


@dataclass(frozen=True)
class Noise:
    """The covariance of one series."""

    week: int
    """The length of the pattern that repeats, or 1."""
    sampling: np.ndarray
    """(periods,) in proportion to the variance from counting few activities; inf if unobserved."""
    sizes: np.ndarray | None = None
    """(sources,) log standard deviations."""

    @cached_property
    def _bands(self) -> np.ndarray:
        """(sources, lags, differences) each source's covariance, in LAPACK's lower banded form."""
        filters, seen = _filters(self.week), np.isfinite(self.sampling)
        lags, size = filters.shape[1], len(self.sampling) - self.week - 1
        variance = np.ones((len(filters), len(self.sampling)))
        variance[0] = np.minimum(self.sampling / np.median(self.sampling[seen]), _UNSEEN)
        variance = np.pad(variance, ((0, 0), (lags - self.week - 2, 0)), "edge")
        return np.array(
            [
                [
                    np.convolve(own, taps * np.pad(taps[lag:], (0, lag)), "valid")[:size]
                    for lag in range(lags)
                ]
                for taps, own in zip(filters, variance, strict=True)
            ]
        )

    def _root(self, sizes: np.ndarray) -> np.ndarray:
        bands = np.tensordot(np.exp(2 * sizes), self._bands, 1)
        return cholesky_banded(bands, lower=True, check_finite=False)

    @cached_property
    def root(self) -> np.ndarray:
        """The banded Cholesky factor."""
        assert self.sizes is not None
        return self._root(self.sizes)

    def _differences(self, columns: np.ndarray) -> np.ndarray:
        return np.diff(columns[self.week :] - columns[: -self.week], axis=0)

    def whiten(self, columns: np.ndarray) -> np.ndarray:
        """From (periods, columns), rows whose noise is independent with variance 1."""
        return dtbtrs(self.root, self._differences(columns), "L")[0]

    def fit(self, series: np.ndarray, design: np.ndarray) -> Self:
        """The likeliest sizes, if `design`'s coefficients are standard normal."""
        columns = np.asfortranarray(self._differences(np.column_stack([series, design])))
        seen = series[np.isfinite(self.sampling)]
        roughness = max(np.abs(np.diff(seen)).mean(), 1e-4)
        usual = np.log(_USUAL * roughness)

        def loss(sizes: np.ndarray) -> float:
            root = self._root(sizes)
            white = dtbtrs(root, columns, "L")[0]
            fit = evidence(white[:, 1:], white[:, 0])[0] - np.log(root[0]).sum()
            return np.sum(((sizes - usual) / _DOUBT) ** 2) / 2 - fit

        start = usual if self.sizes is None else np.clip(self.sizes, usual - 5, usual + 4)
        bounds = np.column_stack([usual - 5, usual + 4])
        options = {"ftol": 1e-5, "gtol": 0.05, "eps": 1e-4}
        return replace(self, sizes=minimize(loss, start, bounds=bounds, options=options).x)


def evidence(design: np.ndarray, response: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """For standard normal noise and coefficients: the log evidence, and the posterior's mean and
    the upper Cholesky factor of its precision."""
    score = design.T @ response
    factor = cho_factor(design.T @ design + np.eye(len(score)), check_finite=False)
    mean = cho_solve(factor, score, check_finite=False)
    fit = (score @ mean - response @ response) / 2 - np.log(np.diag(factor[0])).sum()
    return float(fit), mean, factor[0]
