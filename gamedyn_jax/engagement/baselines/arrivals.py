"""How many players will be seen for the first time, from how many were lately."""

import numpy as np
import pandas as pd

from gamedyn_jax.engagement.data.periods import WEEK, outages

_HISTORY = 16 * WEEK
_AHEAD = 2 * WEEK
_QUICK = (0.15, 0.3, 0.6)
"""Shares of the level that each new period may make up."""
_LASTING = (0.7, 0.9, 1.0)
"""Shares of the level's excess over the longer run's that may last from one period to the next."""


def _weekdays(logs: pd.Series) -> np.ndarray:
    """Each weekday's usual departure from its week, in logs, shrunk while the weeks are few."""
    departure = (logs - logs.rolling(WEEK, center=True).mean()).dropna()
    by_day = departure.groupby(departure.index % WEEK)
    shrunk = by_day.median() * by_day.size() / (by_day.size() + 2)
    return shrunk.reindex(range(WEEK), fill_value=0).to_numpy()


def forecast(
    history: pd.Series, returns: pd.Series, index: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean arrivals in the periods `index`, and how they wander, as in `engine.wander`.

    It is a mean of exponential smoothers, weighted by how well each foresaw this `history`.
    """
    history = history.drop(list(outages(returns)), errors="ignore").iloc[-_HISTORY:]
    if not history.iloc[-4 * WEEK :].any():
        return np.zeros(len(index)), np.zeros(2)
    weekdays = np.exp(_weekdays(np.log1p(history)))
    plain = history / weekdays[history.index % WEEK]
    usual = (
        plain.rolling(4 * WEEK, 1)
        .apply(lambda x: np.minimum(x, 2 * np.median(x) + 3).mean(), raw=True)
        .to_numpy()
    )
    later = np.lib.stride_tricks.sliding_window_view(
        np.append(plain, [np.nan] * _AHEAD)[1:], _AHEAD
    )
    steps, ahead, errors = np.arange(1, _AHEAD + 1), [], []
    for quick in _QUICK:
        excess = plain.ewm(alpha=quick).mean().to_numpy() - usual
        for lasting in _LASTING:
            # A fall is kept whole: arrivals fade far more often than they come back unaided.
            kept = np.where(excess[:, None] > 0, lasting, 1.0)
            errors.append(
                np.log1p(later) - np.log1p(usual[:, None] + excess[:, None] * kept**steps)
            )
            ahead.append(usual[-1] + excess[-1] * kept[-1] ** (index - history.index[-1]))
    loss = np.nansum(np.abs(errors), (1, 2)) + 1e-9
    weight = (loss.min() / loss) ** (len(history) / WEEK)
    mean, squares = np.average(ahead, 0, weight), np.average(np.square(errors), 0, weight)
    if len(history) < WEEK:
        return mean, np.array([0.1, 0.02])
    next_period, later_on = np.nanmean(squares[:, 0]), np.nanmean(squares)
    noise = next_period - 1 / (1 + plain.iloc[-4 * WEEK :].mean())
    walk = max(later_on - next_period, next_period / 10) / _AHEAD
    return mean * weekdays[index.astype(int) % WEEK], np.maximum([noise, walk], 0)
