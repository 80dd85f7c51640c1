"""What analysts forecast with today: the last window, Pareto/NBD and boosted trees."""

import numpy as np
import pandas as pd
from lifetimes import GammaGammaFitter, ParetoNBDFitter
from sklearn.ensemble import HistGradientBoostingRegressor

from gamedyn_jax.engagement.baselines.customer_base import last_window, recency_frequency
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import Window, actuals, window_actuals, window_sums

DAY = 24.0
LOOK_BACK_DAYS = (1, 3, 7, 14, 28)


def peer_forecasts(log: Log, cutoff: str, horizon: str) -> Window:
    """The actuals, and each peer's forecast, all in the order of `log.before(cutoff).players`.

    Peers see only that earlier log. The trees are left out where it is too short to train them.
    """
    past, span = log.before(cutoff), log.clock.span(horizon)
    forecasts = {"last window": last_window(past, span), "Pareto/NBD": pareto_nbd(past, span)}
    if past.end - past.start.min() > span + 7 * DAY:
        forecasts["boosted trees"] = boosted_trees(past, span)
    return Window(actuals(log, cutoff, horizon), forecasts)


def pareto_nbd(past: Log, span: float) -> pd.DataFrame:
    """Activities by Pareto/NBD, and each amount by Gamma-Gamma, both from `lifetimes`."""
    repeats, recency, age = recency_frequency(past)
    recency, age = recency / DAY, age / DAY
    with np.errstate(invalid="ignore"):  # lifetimes' search passes through impossible values
        fits = [
            ParetoNBDFitter().fit(repeats, recency, age, initial_params=np.full(4, start))
            for start in (0.1, 0.5, 1.0)
        ]
    fitter = min(fits, key=lambda fit: fit._negative_log_likelihood_)
    activities = fitter.conditional_expected_number_of_purchases_up_to_time(
        span / DAY, repeats, recency, age
    )
    forecast = pd.DataFrame({"activities": activities})
    for name, values in past.amounts.items():
        later = np.add.reduceat(values, past.offsets[:-1]) - values[past.offsets[:-1]]
        mean = later / np.maximum(repeats, 1)
        spend = GammaGammaFitter().fit(repeats[mean > 0], mean[mean > 0])
        forecast[name] = activities * spend.conditional_expected_average_profit(repeats, mean)
    return forecast


def boosted_trees(past: Log, span: float) -> pd.DataFrame:
    """One model per quantity, trained on three earlier cut-offs a week apart.

    Inputs: activities over the last 1, 3, 7, 14 and 28 days, recency and lifetime rate. A model
    of hours or of a mark also gets that quantity's own sums and lifetime rate.
    """
    cutoffs = [past.end - span - 7 * DAY * weeks for weeks in range(3)]
    cutoffs = [cutoff for cutoff in cutoffs if cutoff > past.start.min()]
    targets = pd.concat([window_actuals(past, cutoff, cutoff + span) for cutoff in cutoffs])
    earlier = pd.concat([_features(past.cut(cutoff)) for cutoff in cutoffs])
    latest = _features(past)
    forecast = {}
    for quantity in targets.columns.drop("player"):
        inputs = list(dict.fromkeys(["activities", "recency", quantity]))
        trees = HistGradientBoostingRegressor(
            loss="poisson", max_iter=150, max_depth=4, learning_rate=0.05, random_state=0
        )
        trees.fit(earlier[inputs].to_numpy(), targets[quantity])
        forecast[quantity] = trees.predict(latest[inputs].to_numpy())
    return pd.DataFrame(forecast)


def _features(past: Log) -> pd.DataFrame:
    """Columns are (quantity, summary) pairs."""
    _, recency, age = recency_frequency(past)
    parts = {days: window_sums(past, past.end - days * DAY, past.end) for days in LOOK_BACK_DAYS}
    rate = window_sums(past, -np.inf, past.end).div(np.maximum(age / DAY, 1), axis=0)
    silence = pd.DataFrame({"recency": (age - recency) / DAY})
    return pd.concat({**parts, "rate": rate, "days": silence}, axis=1).swaplevel(axis=1)
