"""What a log says about the shape of its hidden chain, and about who has which marks."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import betaln

from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.periods import WEEK, Periods
from gamedyn_jax.engagement.process.schema import Mark, Schema

FEWEST_PERIODS = 3
_CYCLES = (5, 95)
_USUAL = 0.98
"""Players beyond this share of all active periods have two levels, so that a bot takes no more."""


def gain(mark: Mark, positive: float, log_sizes: np.ndarray) -> float:
    """The inverse slope of the mark's log mean in its hurdle's logit, or in its law's centre."""
    if mark.sparse:
        return 1 / (1 - positive)
    mean = float(np.exp(log_sizes).mean())
    return 1.0 if mark.law == "log-normal" else mean / max(mean - 1, 0.25)


def counts_periods(log: Log, periods: Periods) -> bool:
    """Whether the log has counts to learn from, which sequences cut at their last event lack."""
    last = log.offsets[1:] - 1
    ends = log.start[last] + (0 if log.duration is None else np.nan_to_num(log.duration[last]))
    cut_short = (log.until <= log.clock.tick_end(ends)) & (log.until < log.end)
    return cut_short.mean() < 0.5 and log.end - log.start.min() >= FEWEST_PERIODS * periods.length


def renewals(log: Log, periods: Periods) -> np.ndarray:
    """The shares of gaps up to a billing cycle: three lengths that stand far above those around."""
    gaps = np.diff(periods.index(log.start))[np.diff(log.owner) == 0]
    counts = np.bincount(gaps, minlength=_CYCLES[1] + 5)
    near, around = (np.convolve(counts, np.ones(width), "same") for width in (3, 7))
    lengths = np.arange(*_CYCLES)
    peak = lengths[near[lengths].argmax()]
    if near[peak] < max(0.2 * counts[1:].sum(), 3 * (around - near)[peak], 20):
        return np.zeros(0)
    return (counts[1 : peak + 3] + 0.1) / counts[1 : peak + 3].sum()


def rates(log: Log, periods: Periods, schema: Schema) -> np.ndarray:
    """The levels' rates. They are evenly spaced in square roots, as the noise in a count is."""
    period, first = periods.index(log.start), log.offsets[:-1]
    active = np.bincount(log.owner, np.diff(period, prepend=0) != 0)
    rate = np.diff(log.offsets) / (periods.index(log.until) - period[first] + WEEK)
    rate = rate / (1 - 0.9 * rate) if schema.once else rate
    high = np.quantile(rate, _USUAL, weights=active + 1e-9, method="inverted_cdf")
    outliers = 2 * (schema.levels > 4)
    usual = high * np.linspace(0.06, 1, schema.levels - outliers) ** 2
    return np.append(usual, np.geomspace(high, max(rate.max(), 1.5 * high), 3)[3 - outliers :])


def beta_prior(log: Log, values: np.ndarray) -> list[float]:
    """The likeliest `Scales.odds` of a mark."""
    seen = np.array([np.bincount(log.owner, x) for x in (values > 0, values == 0)])
    seen, players = np.unique(seen, axis=1, return_counts=True)

    def loss(logs: np.ndarray) -> float:
        beta, willing = np.exp(logs[:2]), logs[2]
        terms = betaln(*(beta[:, None] + seen)) - betaln(*beta) + willing
        terms = np.where(seen[0] > 0, terms, np.logaddexp(terms, 0)) - np.logaddexp(willing, 0)
        return logs @ logs / 20 - players @ terms

    return np.exp(minimize(loss, np.zeros(3), bounds=[(-8, 8)] * 3).x).round(6).tolist()


def shrinkage(log: Log, values: np.ndarray) -> float:
    """A mark's `Scales.shrinkage`: the variance of log sizes within players, over that between."""
    owner, logs = log.owner[values > 0], np.log(values[values > 0])
    logs = logs - logs.sum() / max(len(logs), 1)
    count, sums, squares = (np.bincount(owner, logs**power) for power in range(3))
    # The product of two sizes of one player has the variance between players as its mean.
    products = (sums**2 - squares) / np.maximum(count - 1, 1)
    between = products.sum() / max(count[count > 1].sum(), 1)
    share = np.clip(between / (logs @ logs / max(len(logs), 1) + 1e-12), 0.01, 0.9)
    return round(float(1 / share - 1), 6)
