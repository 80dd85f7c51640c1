"""The two forecasts that a backtest sets beside the model: the last window, and BG/NBD.

BG/NBD is the model of Fader, Hardie and Lee (2005): each player acts at a constant rate, gamma
distributed across players, and after each repeat activity quits with a beta distributed chance.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import betaincinv, betaln, digamma, expit, gammaln

from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import window_sums


class Histories(NamedTuple):
    """Per player: activities after the first (x), and the time from the first activity to the
    last (t_x) and to the end of observation (T)."""

    repeats: np.ndarray
    recency: np.ndarray
    age: np.ndarray


class BetaGeometric(NamedTuple):
    """BG/NBD's r and alpha (gamma, for the rate), and a and b (beta, for quitting)."""

    shape: float
    scale: float
    quit: float
    stay: float


def simple_forecasts(past: Log, horizon: str | float) -> dict[str, pd.DataFrame]:
    """The last window's and BG/NBD's forecasts for the players of `past`, for `score_forecasts`."""
    span = past.clock.span(horizon)
    return {"last window": last_window(past, span), "BG/NBD": bg_nbd(past, span)}


def last_window(past: Log, span: float) -> pd.DataFrame:
    """Every player repeats their last `span`, scaled up where the log is shorter than that."""
    return window_sums(past, past.end - span, np.inf) * max(1, span / (past.end - past.start.min()))


def bg_nbd(past: Log, span: float) -> pd.DataFrame:
    """Activities by BG/NBD. Hours and marks are those times the player's mean per activity, with
    one average activity added to each history."""
    histories = recency_frequency(past)
    activities = expected_activities(fit_bg_nbd(histories), histories, span)
    sums = window_sums(past, -np.inf, np.inf)
    smoothed = sums + sums.sum() / len(past)
    return smoothed.mul(activities / smoothed["activities"], axis=0)


def recency_frequency(log: Log) -> Histories:
    """All that BG/NBD and Pareto/NBD use of a log."""
    first, last = log.start[log.offsets[:-1]], log.start[log.offsets[1:] - 1]
    # On a coarse clock, nothing can follow the first activity within its own tick.
    until = np.maximum(log.until - log.clock.coarse * log.clock.tick, last)
    return Histories(np.diff(log.offsets) - 1.0, last - first, until - first)


def fit_bg_nbd(histories: Histories) -> BetaGeometric:
    """Maximum likelihood, with bounds that keep a log in which nobody quits finite."""
    repeats, recency, age = histories
    unit = age.mean() / (1 + repeats.mean()) or 1.0
    scaled = Histories(repeats, recency / unit, age / unit)
    best = minimize(
        _loss,
        np.array([0.0, 0.0, 0.0, np.log(2 + repeats.mean())]),
        args=(scaled,),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-10.0, 10.0)] * 4,
        options={"ftol": 1e-12, "gtol": 1e-8},
    )
    shape, scale, quit, stay = np.exp(best.x)
    return BetaGeometric(shape, scale * unit, quit, stay)


def expected_activities(model: BetaGeometric, histories: Histories, span: float) -> np.ndarray:
    """Each player's expected activities in the next `span`."""
    return chance_present(model, histories) * expected_if_present(model, histories, span)


def chance_present(model: BetaGeometric, histories: Histories) -> np.ndarray:
    """The chance that each player has not quit."""
    return expit(-_log_odds_gone(model, histories))


def expected_if_present(
    model: BetaGeometric, histories: Histories, span: np.ndarray | float
) -> np.ndarray:
    """The activities expected of players who have not quit, within a span or a column of spans.

    The published hypergeometric form overflows for players with hundreds of activities. This
    averages the expectation given the chance of quitting, p, over p's posterior instead.
    """
    repeats, _, age = histories
    nodes, weights = np.polynomial.legendre.leggauss(48)
    distinct, index = np.unique(repeats, return_inverse=True)
    exposure = span / (model.scale + age)
    expected = np.zeros(exposure.shape)
    for node, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
        chance = np.maximum(betaincinv(model.quit, model.stay + distinct, node), 1e-100)[index]
        expected -= (
            weight * np.expm1(-(model.shape + repeats) * np.log1p(chance * exposure)) / chance
        )
    return expected


def _log_odds_gone(model: BetaGeometric, histories: Histories) -> np.ndarray:
    shape, scale, quit, stay = model
    repeats, recency, age = histories
    silence = (shape + repeats) * np.log((scale + age) / (scale + recency))
    return np.where(
        repeats > 0, np.log(quit / (stay + np.maximum(repeats - 1, 0))) + silence, -np.inf
    )


def _loss(log_parameters: np.ndarray, histories: Histories) -> tuple[float, np.ndarray]:
    """The mean negative log-likelihood, and its gradient."""
    model = BetaGeometric(*np.exp(log_parameters))
    shape, scale, quit, stay = model
    repeats, recency, age = histories
    odds = _log_odds_gone(model, histories)
    gone, size = expit(odds), shape + repeats
    value = (
        gammaln(size) - gammaln(shape) + shape * np.log(scale) - size * np.log(scale + age)
        + betaln(quit, stay + repeats) - betaln(quit, stay) + np.logaddexp(0, odds)
    )  # fmt: skip
    both = digamma(quit + stay) - digamma(quit + stay + repeats)
    slopes = [
        digamma(size) - digamma(shape) + np.log(scale)
        - (1 - gone) * np.log(scale + age) - gone * np.log(scale + recency),
        shape / scale - size * ((1 - gone) / (scale + age) + gone / (scale + recency)),
        both + gone / quit,
        both + digamma(stay + repeats) - digamma(stay) - gone / (stay + np.maximum(repeats - 1, 0)),
    ]  # fmt: skip
    return -value.mean(), -np.mean(slopes, axis=1) * np.array(model)
