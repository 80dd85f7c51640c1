"""Pictures that check a fit. Each draws on `ax` or on new axes, and returns them."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.special import bdtrik, kolmogi

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.analysis.inspection import Residuals
from gamedyn_jax.engagement.backtesting import Backtest
from gamedyn_jax.engagement.forecasting.forecast import Forecast
from gamedyn_jax.report import drawing
from gamedyn_jax.report.drawing import BLUE, GREY, INK

_Z = 1.645
"""Half of a 90% interval, in standard errors."""


def plot_backtest(
    backtest: Backtest, quantity: str = "active_players", ax: Axes | None = None
) -> Axes:
    """Each window of `engagement.backtest` by day: the forecasts, and what happened."""
    daily = getattr(backtest, "daily", None)
    drawing.columns(daily, ["cutoff", "quantity", "method"], "backtest")
    drawing.choice(quantity, backtest.daily["quantity"].unique())
    ax, rows = drawing.axes(ax), backtest.daily[backtest.daily["quantity"] == quantity]
    for place, (_, window) in enumerate(rows.groupby("cutoff")):
        methods, hidden = dict(list(window.groupby("method"))), "_" * bool(place)
        own, x = methods["model"], drawing.times(methods["model"]["day"])
        drawing.band(
            ax, x, own["forecast"], own["low"], own["high"], label=f"{hidden}model", color=BLUE
        )
        for index, name in enumerate(("cohort curve", "last week"), 1):
            if name in methods:
                look = drawing.style(index)
                ax.plot(x, methods[name]["forecast"], linewidth=1, label=hidden + name, **look)
        size = 4 if len(rows) < 60 * len(methods) else 1.5
        ax.plot(x, own["actual"], "o", color=INK, markersize=size, label=f"{hidden}actual")
    return drawing.finish_days(ax, x, quantity)


def plot_calibration(
    probability: ArrayLike, outcome: ArrayLike, bins: int = 10, ax: Axes | None = None
) -> Axes:
    """How often something happened against its predicted chance, in groups of equal size.

    For example `p_return` and whether each player returned, or `probability` and `played` of
    `model.decisions`. Bars are 90% Wilson intervals. Missing outcomes are left out.
    """
    chance, happened = np.asarray(probability, float), np.asarray(outcome, float)
    if chance.ndim != 1 or chance.shape != happened.shape:
        raise InputError("Give one probability for each outcome.")
    frame = pd.DataFrame({"chance": chance, "happened": happened}).dropna()
    if frame.empty or not ((frame >= 0) & (frame <= 1)).all(axis=None):
        raise InputError("Give probabilities from 0 to 1, and outcomes that are true or false.")
    groups = frame.groupby(np.ceil(bins * frame["chance"].rank(pct=True)))
    (chance, rate), count = groups.mean().to_numpy().T, groups.size().to_numpy()
    centre = (rate * count + _Z**2 / 2) / (count + _Z**2)
    margin = _Z * np.sqrt(rate * (1 - rate) * count + _Z**2 / 4) / (count + _Z**2)
    ax = drawing.axes(ax)
    ends = [min(chance.min(), rate.min()), max(chance.max(), rate.max())]
    ax.plot(ends, ends, color=GREY, linewidth=0.8, label="perfect")
    ax.vlines(chance, centre - margin, centre + margin, color=BLUE, linewidth=1)
    ax.plot(chance, rate, "o", color=BLUE, markersize=4, label="observed, 90% interval")
    drawing.percent(ax.xaxis)
    drawing.percent(ax.yaxis)
    return drawing.finish(ax, "predicted chance", "how often it happened")


def plot_ranks(
    forecast: Forecast, actual: pd.DataFrame, seed: int = 0, ax: Axes | None = None
) -> Axes:
    """Where each player's actual activities fell among their simulated futures.

    This is the randomised probability transform: flat for a calibrated forecast, U-shaped for one
    that is too sure. `actual` comes from `engagement.actuals`.
    """
    drawing.columns(actual, ["player", "activities"], "actuals")
    if not np.array_equal(actual["player"], forecast.players["player"]):
        raise InputError("These actuals are not of the forecast's players. Use the same cut-off.")
    seen = np.flatnonzero(actual["activities"].notna())
    if not len(seen):
        raise InputError("No player was observed for the whole horizon. Give a longer log.")
    shares = forecast.activity_counts[seen]
    count = np.minimum(actual["activities"].to_numpy()[seen], shares.shape[1] - 1).astype(int)
    own = np.arange(len(seen)), count
    ranks = shares.cumsum(1)[own] - np.random.default_rng(seed).random(len(seen)) * shares[own]
    found, edges = np.histogram(ranks.clip(0, 1), 10, (0, 1))
    ax = drawing.axes(ax)
    low, high = np.ceil(bdtrik([0.05, 0.95], len(seen), 0.1)) / len(seen)
    ax.bar(edges[:-1], found / len(seen), 0.096, align="edge", color=BLUE, label="players")
    ax.axhspan(low, high, color=GREY, alpha=0.35, linewidth=0, label="expected, 90% range")
    drawing.percent(ax.xaxis)
    drawing.percent(ax.yaxis)
    return drawing.finish(ax, "simulated futures below the actual one", "share of players")


def plot_residuals(residuals: Residuals, ax: Axes | None = None) -> Axes:
    """The Kolmogorov-Smirnov plot of `model.residuals`, with its diagonal subtracted.

    Above zero, more gaps are this short than the model expects. The test rejects at the 5% level
    where the curve leaves the band.
    """
    expected = np.sort(-np.expm1(-residuals.gaps))
    grid = np.linspace(0, 1, 401)
    excess = np.searchsorted(expected, grid, side="right") / len(expected) - grid
    ax, margin = drawing.axes(ax), kolmogi(0.05) / np.sqrt(len(expected))
    ax.axhspan(-margin, margin, color=GREY, alpha=0.25, linewidth=0, label="chance alone, 95%")
    ax.plot(grid, excess, color=BLUE, label="observed")
    ax.axhline(0, color=GREY, linewidth=0.8)
    reach = max(1.3 * margin, 1.1 * np.abs(excess).max())
    ax.set(xlim=(0, 1), ylim=(-reach, reach))
    drawing.percent(ax.xaxis)
    drawing.percent(ax.yaxis)
    return drawing.finish(ax, "expected share of gaps this short", "observed minus expected")


def plot_trace(draws: ArrayLike, name: str = "value", ax: Axes | None = None) -> Axes:
    """A line per chain of `(chains, draws)` values, such as `model.draws.optimism[..., 0]`.

    The first eight chains are drawn.
    """
    values = np.asarray(draws, float)
    if values.ndim != 2:
        raise InputError(f"Give draws of the shape (chains, draws), not {values.shape}.")
    ax = drawing.axes(ax)
    for chain, own in enumerate(values[:8]):
        colour = drawing.style(chain)["color"]
        ax.plot(own, color=colour, linewidth=0.6, alpha=0.7, label=f"chain {chain}")
    return drawing.finish(ax, "draw", name)
