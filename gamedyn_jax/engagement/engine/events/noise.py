"""What a series of daily totals does without events, and how to take that out.

A series is a trend, a weekly pattern, and independent sources of noise. Differencing removes the
first two and leaves a banded covariance, so the exact restricted likelihood takes linear time.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg.lapack import dpbtrf, dpotrf, dpotrs, dtbtrs
from scipy.optimize import minimize

_STEP = np.array([1.0, -1.0])
_SPELL = 0.6 ** np.arange(6)
_USUAL = np.array([0.4, 0.2, 0.2, 0.15, 0.004, 0.01])
_DOUBT = 1.5
"""Each source's size is about `_USUAL` times the series' roughness, to a factor of e to this."""
_ODD = 2.5
"""A period further than this many standard deviations from what the others predict, such as a
holiday that no calendar lists, gets the variance that puts it at this distance."""
_UNSEEN = 100.0
_APART = 99
"""Periods this far apart say nothing of each other's noise."""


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
    odd: np.ndarray | float = 0.0
    """(periods,) the further variance of odd periods."""

    @cached_property
    def _bands(self) -> np.ndarray:
        """(1 + sources, lags, differences) covariances in LAPACK's lower banded form: that of odd
        and unobserved periods, and then each source's at size 1."""
        filters, seen = _filters(self.week), np.isfinite(self.sampling)
        filters = np.vstack([filters[0], filters])
        variance = np.ones((len(filters), len(seen)))
        variance[0] = np.where(seen, self.odd, _UNSEEN)
        variance[1] = np.where(seen, self.sampling / np.median(self.sampling[seen]), 0).clip(0, 1e6)
        lags = filters.shape[1]
        variance = np.pad(variance, ((0, 0), (lags - self.week - 2, 0)), "edge")
        later = np.lib.stride_tricks.sliding_window_view(
            np.pad(filters, ((0, 0), (0, lags))), lags, 1
        )
        windows = np.lib.stride_tricks.sliding_window_view(variance, lags, 1)[..., ::-1]
        return (filters[:, None] * later[:, :lags]) @ windows.swapaxes(1, 2)

    def _root(self, sizes: np.ndarray) -> np.ndarray:
        return dpbtrf(np.einsum("s,sld->ld", np.exp(np.append(0, 2 * sizes)), self._bands), 1)[0]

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

    def _precision(self, columns: np.ndarray) -> np.ndarray:
        """The series' inverse covariance times (periods, columns)."""
        pulled = dtbtrs(self.root, self.whiten(columns), "L", "T")[0]
        return self._differences(np.pad(pulled, ((self.week + 1,) * 2, (0, 0))))

    def fit(self, series: np.ndarray, design: np.ndarray) -> Self:
        """The likeliest sizes, and then the odd periods, if `design`'s coefficients are standard
        normal."""
        design = design[:, design.any(0)]
        columns = np.asfortranarray(self._differences(np.column_stack([series, design])))
        changes = series[self.week :] - series[: -self.week]
        roughness = np.median(abs(changes[np.isfinite(self.sampling[self.week :])]))
        usual = np.log(_USUAL * max(roughness, 1e-3))

        def loss(sizes: np.ndarray) -> float:
            root = self._root(sizes)
            white = dtbtrs(root, columns, "L")[0]
            fit = evidence(white[:, 1:], white[:, 0])[0] - np.log(root[0]).sum()
            return np.sum(((sizes - usual) / _DOUBT) ** 2) / 2 - fit

        start = usual if self.sizes is None else np.clip(self.sizes, usual - 5, usual + 5)
        bounds = np.column_stack([usual - 5, usual + 5])
        options = {"ftol": 1e-4, "gtol": 0.1, "eps": 1e-4}
        noise = replace(self, sizes=minimize(loss, start, bounds=bounds, options=options).x)
        return noise._with_odd(series, design)

    def _with_odd(self, series: np.ndarray, design: np.ndarray) -> Self:
        white = self.whiten(np.column_stack([series, design]))
        residual = series - design @ evidence(white[:, 1:], white[:, 0])[1]
        comb = np.arange(len(series))[:, None] % _APART == np.arange(_APART)
        pulled = self._precision(np.column_stack([residual, comb]))
        precision = np.maximum(pulled[:, 1:][comb], 1e-9)
        surprise, usual = pulled[:, 0] / precision, 1 / precision - self.odd
        return replace(self, odd=np.clip((surprise / _ODD) ** 2 - usual, 0, _UNSEEN))


def evidence(design: np.ndarray, response: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """For standard normal noise and coefficients: the log evidence, and the posterior's mean and
    the upper Cholesky factor of its precision."""
    score = design.T @ response
    root = dpotrf(design.T @ design + np.eye(len(score)))[0]
    mean = dpotrs(root, score)[0] if len(score) else score
    return (score @ mean - response @ response) / 2 - np.log(root.diagonal()).sum(), mean, root
