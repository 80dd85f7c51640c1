"""What analysts forecast with today: the last window, Pareto/NBD and LightGBM."""

from collections.abc import Sequence

import lightgbm
import numpy as np
import pandas as pd
from lifetimes import GammaGammaFitter, ParetoNBDFitter

from gamedyn_jax.engagement.baselines.customer_base import recency_frequency
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import quantities, window_actuals

DAY = 24.0
LOOK_BACK_DAYS = (1, 3, 7, 14, 28)
DECAY_DAYS = (2, 5, 12, 30)
TREES = {
    "learning_rate": 0.05,
    "num_leaves": 12,
    "min_data_in_leaf": 200,
    "extra_trees": True,
    "feature_fraction": 0.5,
    "bagging_fraction": 0.7,
    "bagging_freq": 1,
    "lambda_l2": 10,
    "verbose": -1,
}


def pareto_nbd(past: Log, span: float) -> pd.DataFrame:
    """Activities by Pareto/NBD, and each amount by Gamma-Gamma, both from `lifetimes`.

    Where most activities bring no money, both are fitted again to the purchases alone.
    """
    forecast = pd.DataFrame({"activities": _transactions(past, span)})
    for name, values in past.amounts.items():
        rare = (values > 0).mean() < 0.5
        bought = past._keep(values > 0) if rare else past
        values, repeats = bought.amounts[name], np.diff(bought.offsets) - 1
        sums = np.add.reduceat(values, bought.offsets[:-1])
        mean = (sums - values[bought.offsets[:-1]]) / np.maximum(repeats, 1)
        spend = GammaGammaFitter().fit(repeats[mean > 0], mean[mean > 0], tol=1e-4)
        purchases = _transactions(bought, span) if rare else forecast["activities"].to_numpy()
        total = purchases * spend.conditional_expected_average_profit(repeats, mean)
        forecast[name] = pd.Series(total, bought.players).reindex(past.players, fill_value=0).array
    return forecast


def _transactions(past: Log, span: float) -> np.ndarray:
    repeats, recency, age = recency_frequency(past)
    recency, age = recency / DAY, age / DAY
    with np.errstate(invalid="ignore"):  # lifetimes' search passes through impossible values
        fits = [
            ParetoNBDFitter().fit(repeats, recency, age, initial_params=np.full(4, start))
            for start in (0.1, 0.5, 1.0)
        ]
        fits.sort(key=lambda fit: fit._negative_log_likelihood_)
        arguments = span / DAY, repeats, recency, age
        found = [
            fit.conditional_expected_number_of_purchases_up_to_time(*arguments) for fit in fits
        ]
    # At extreme parameters the expectation is lost to rounding for a few customers.
    return pd.DataFrame(found).bfill().iloc[0].fillna(0).to_numpy()


def boosted_trees(
    past: Log, span: float, threads: int = 1, targets: Sequence[str] = ()
) -> pd.DataFrame:
    """A LightGBM model of each quantity, and a classifier for `p_return`; or of `targets`.

    They are trained on up to 42 daily cut-offs, weighted by `exp(-days ago / 28)`.
    """
    ago = np.arange(42)
    ago = ago[past.end - span - DAY * ago > past.start.min() + DAY]
    cutoffs = past.end - span - DAY * ago
    windows = [window_actuals(past, cutoff, cutoff + span) for cutoff in cutoffs]
    weight = np.repeat(np.exp(-ago / 28), [len(window) for window in windows])
    outcomes = pd.concat(windows).drop(columns="player")
    outcomes["p_return"] = outcomes["activities"] > 0
    earlier, latest = np.vstack([_features(past, at) for at in cutoffs]), _features(past, past.end)
    forecast = {}
    for name, outcome in outcomes[list(targets or outcomes)].items():
        settings = TREES | {
            "num_threads": threads,
            "objective": "binary" if name == "p_return" else "poisson",
        }
        data = lightgbm.Dataset(earlier, outcome.to_numpy(float), weight=weight)
        forecast[name] = lightgbm.train(settings, data, 250).predict(latest)
    return pd.DataFrame(forecast)


def _features(log: Log, time: float) -> np.ndarray:
    """(players seen before `time`, inputs): recent and decayed sums of each quantity."""
    past = log.cut(time)
    ago, first, last = (time - past.start) / DAY, past.offsets[:-1], past.offsets[1:] - 1
    new_day = np.append(True, (np.diff(np.ceil(ago)) != 0) | (np.diff(past.owner) != 0))
    amounts = np.nan_to_num([np.ones(len(past)), new_day, *quantities(past).values()])
    windows = [ago <= days for days in LOOK_BACK_DAYS] + [np.exp(-ago / d) for d in DECAY_DAYS]
    sums = np.array([np.add.reduceat(amounts * window, first, axis=1) for window in windows])
    rate = np.diff(past.offsets) / np.maximum(ago[first], 1)
    trend, per_day = (sums[2, 0] + 1) / (sums[4, 0] + 1), (sums[4, 0] + 1) / (sums[4, 1] + 1)
    return np.vstack(
        [*sums, ago[first], ago[last], rate, past.open[last], trend, per_day], dtype="f"
    ).T
