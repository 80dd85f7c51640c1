"""The constant predictor: what the training activities were like, with no regard to history."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import finished, quantities
from gamedyn_jax.engagement.data.resolution import recording_tick

# Sizes are counted in recording ticks, in bins that are half an octave wide.
SIZE_EDGES = np.unique(np.ceil(2.0 ** np.arange(0, 53, 0.5)))


@dataclass(frozen=True)
class Constants:
    """Plain numbers, lists and dictionaries, so that `dataclasses.asdict` gives JSON.

    As a distribution, it is a Poisson process whose marks are independent of one another.
    """

    rate: float
    gap: float
    means: dict[str, float]
    positive_shares: dict[str, float]
    ticks: dict[str, float]
    size_shares: dict[str, list[float]]
    combination: int
    category_shares: dict[str, float]

    @classmethod
    def fit(cls, log: Log) -> Self:
        repeats = len(log) - len(log.players)
        if not repeats:
            raise InputError("No player has a second activity, so there is nothing to learn from.")
        first, last = log.start[log.offsets[:-1]], log.start[log.offsets[1:] - 1]
        known = {name: values[~np.isnan(values)] for name, values in finished(log).items()}
        ticks = {name: 1.0 if name in log.counts else recording_tick(known[name]) for name in known}
        codes, counts = np.unique(combinations(log), return_counts=True)
        return cls(
            rate=float(repeats / (log.until - first).sum()),
            gap=float((last - first).sum() / repeats),
            means={name: float(x.sum() / max(len(x), 1)) for name, x in known.items()},
            positive_shares={
                name: _shares(np.bincount(x > 0, minlength=2))[1] for name, x in known.items()
            },
            ticks=ticks,
            size_shares={
                name: _shares(np.histogram(_in_ticks(x[x > 0], ticks[name]), SIZE_EDGES)[0])
                for name, x in known.items()
            },
            combination=int(codes[np.argmax(counts * (codes >= 0))]),
            category_shares=_category_shares(log),
        )

    def familiar(self, log: Log) -> Log:
        """`log` with only the marks that training had, in their order there."""
        return replace(
            log,
            duration=log.duration if "hours" in self.means else None,
            counts={name: log.counts[name] for name in self.means if name in log.counts},
            amounts={name: log.amounts[name] for name in self.means if name in log.amounts},
            category=log.category if self.category_shares else None,
        )

    def kind_scores(self, log: Log) -> np.ndarray:
        """Each activity's log-probability of its category, and of each mark being zero or not."""
        scores = np.zeros(len(log))
        for name, values in quantities(log).items():
            share = self.positive_shares[name]
            scores += np.select([values > 0, values == 0], [np.log(share), np.log1p(-share)])
        if log.category is not None:
            shares = [self.category_shares.get(label, 1.0) for label in log.labels]
            scores += np.log([*shares, 1.0])[log.category]
        return scores

    def size_scores(self, log: Log) -> np.ndarray:
        """Each activity's log-probability of its positive marks' recording ticks.

        A session that is still open is scored by its chance of lasting at least that long.
        """
        scores = np.zeros(len(log))
        for name, values in quantities(log).items():
            positive, shares = values > 0, np.array(self.size_shares[name])
            size = _in_ticks(values[positive], self.ticks[name])
            bins = np.searchsorted(SIZE_EDGES, size, side="right") - 1
            exactly = (shares / np.diff(SIZE_EDGES))[bins]
            at_least = np.interp(size, SIZE_EDGES, np.append(shares[::-1].cumsum()[::-1], 0.0))
            scores[positive] += np.log(np.where(log.open[positive], at_least, exactly))
        return scores


def combinations(log: Log) -> np.ndarray:
    """Each activity's behaviour combination, or -1 where a mark is missing.

    Bit i is set where the i-th of `quantities` is positive. With play and purchases, these are
    the paper's four: login only, play only, purchase only, and both.
    """
    codes, missing = np.zeros(len(log), np.int64), np.zeros(len(log), bool)
    for bit, values in enumerate(quantities(log).values()):
        codes += (values > 0).astype(np.int64) << bit
        missing |= np.isnan(values)
    return np.where(missing, -1, codes)


def _category_shares(log: Log) -> dict[str, float]:
    if log.category is None:
        return {}
    counts = np.bincount(log.category[log.category >= 0], minlength=len(log.labels))
    return dict(zip(log.labels, _shares(counts), strict=True))


def _shares(counts: np.ndarray) -> list[float]:
    """Frequencies with one observation spread over all outcomes, so that none is impossible."""
    return ((counts + 1 / len(counts)) / (counts.sum() + 1)).tolist()


def _in_ticks(values: np.ndarray, tick: float) -> np.ndarray:
    return np.clip(np.rint(values / tick), 1, SIZE_EDGES[-1] - 1)
