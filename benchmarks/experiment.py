"""Coverage and width of `engagement.experiment` on real logs with a planted loss.

Each split assigns the players seen before the cut-off to two arms at random, and removes each of
one arm's later activities with a chance of a fifth, so that every true ratio is 0.8. The forecast
does not depend on the split, and is made once for each window. The peers are a plain ratio of
means, and CUPED on the same quantity over an equally long stretch before the test.
"""

import argparse
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from datasets import DATASETS, load
from scipy.special import ndtri

from gamedyn_jax import engagement
from gamedyn_jax.engagement import Log, experiments
from gamedyn_jax.engagement.data.outcomes import window_sums

KEPT = 0.8


def thinned(log: Log, lost: np.ndarray) -> Log:
    """The log without some activities, of which none is a player's first."""
    return replace(log, outcomes=None)._keep(~lost)


def peer(values: np.ndarray, treated: np.ndarray, past: np.ndarray | None) -> tuple[float, ...]:
    """The ratio of means and its 90% interval by the delta method, after CUPED if given a past."""
    if past is not None and past.any():
        values = values - np.polyfit(past, values, 1)[0] * (past - past.mean())
    arms = values[treated], values[~treated]
    ratio = arms[0].mean() / arms[1].mean()
    variance = arms[0].var(ddof=1) / len(arms[0]) + ratio**2 * arms[1].var(ddof=1) / len(arms[1])
    margin = ndtri(0.95) * np.sqrt(variance) / abs(arms[1].mean())
    return ratio, ratio - margin, ratio + margin


def trials(log: Log, cutoff: str, horizon: str, splits: int) -> Iterator[tuple[Any, ...]]:
    """split, method, quantity, ratio, low, high"""
    start, span = log.clock.time(cutoff), log.clock.span(horizon)
    log = log.select(log.start[log.offsets[:-1]] < start)
    before, rng = (
        window_sums(log.cut(start), start - span, start),
        np.random.default_rng(int(start)),
    )
    forecast, calls = experiments._forecast, []
    once = cache(lambda: forecast(*calls[0]))
    with mock.patch.object(experiments, "_forecast", lambda *a: calls.append(a) or once()):
        for split in range(splits):
            treated = rng.random(len(log.players)) < 0.5
            lost = treated[log.owner] & (log.start >= start) & (rng.random(len(log)) > KEPT)
            test, arms = thinned(log, lost), np.where(treated, "treated", "control")
            found = engagement.experiment(test, arms, cutoff, horizon=horizon, progress=False)
            yield from ((split, "experiment", *row[1:]) for row in found.itertuples(index=False))
            del calls[1:]
            for quantity, values in window_sums(test, start, start + span).items():
                for method, past in (("plain", None), ("CUPED", before[quantity].to_numpy())):
                    yield split, method, quantity, *peer(values.to_numpy(), treated, past)


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    """Coverage, the mean ratio, and the median width over each peer's on the same split."""
    rows = rows.set_index(["log", "quantity", "cutoff", "split", "method"])
    width = (rows["high"] - rows["low"]).unstack()
    columns = {
        "coverage": (rows["low"] <= KEPT) & (rows["high"] >= KEPT),
        "ratio": rows["ratio"],
        **{f"over {name}": width.div(width[name], axis=0).stack() for name in ("plain", "CUPED")},
    }
    how = {"coverage": "mean", "ratio": "mean", "over plain": "median", "over CUPED": "median"}
    return pd.DataFrame(columns).groupby(["log", "quantity", "method"]).agg(how)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--logs", nargs="+", default=list(DATASETS), choices=list(DATASETS))
    parser.add_argument("--splits", type=int, default=200)
    options = parser.parse_args()
    for name in options.logs:
        log, dataset = load(name, options.data), DATASETS[name]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            rows = [
                (name, cutoff, *row)
                for cutoff in dataset.cutoffs
                for row in trials(log, cutoff, dataset.horizon, options.splits)
            ]
        columns = ["log", "cutoff", "split", "method", "quantity", "ratio", "low", "high"]
        print(summary(pd.DataFrame(rows, columns=columns)).round(3).to_string())
        alarms = sum("out of balance" in str(warning.message) for warning in caught)
        print(f"False alarms: {alarms} in {options.splits * len(dataset.cutoffs)}", flush=True)


if __name__ == "__main__":
    main()
