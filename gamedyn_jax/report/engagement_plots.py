"""Pictures of engagement results. Each draws on `ax` or on new axes, and returns them."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gamedyn_jax.core.display import printable
from gamedyn_jax.engagement.analysis.inspection import Attention
from gamedyn_jax.engagement.analysis.segments import TASTES
from gamedyn_jax.engagement.data.outcomes import LEVEL
from gamedyn_jax.engagement.forecasting.forecast import Forecast
from gamedyn_jax.engagement.forecasting.what_if import WhatIf
from gamedyn_jax.report import drawing
from gamedyn_jax.report.drawing import BLUE, COLOURS, GREEN, GREY, INK, ORANGE

_MOST_DOTS = 3000
_MOST_ROWS = 20


def plot_timeline(attention: Attention, behaviour: str = "time", ax: Axes | None = None) -> Axes:
    """One player's intensity, from `model.attention`, above their activities and outside events.

    A circle's area shows how much `behaviour` attends to that event at the end of the log.
    """
    intensity, weights = attention
    if len(weights):
        drawing.choice(behaviour, weights["behaviour"].unique())
    ax, weights = drawing.axes(ax), weights[weights["behaviour"] == behaviour]
    x, rate = drawing.times(intensity["time"]), intensity["intensity"].to_numpy()
    # The rate just after a session can be a hundred times the usual one.
    top = min(rate.max(), 2 * np.quantile(rate, 0.95)) or rate.max() or 1.0
    ax.plot(x, rate, color=BLUE, linewidth=0.8, label="intensity")
    kinds = (("activity", "activity", INK, -0.08), ("outside", "outside event", ORANGE, -0.2))
    for kind, label, colour, height in kinds:
        own = weights[weights["kind"] == kind]
        if len(own):
            at, y = drawing.times(own["time"]), np.full(len(own), height * top)
            ax.plot(at, y, "|", color=colour, markersize=7, label=label)
            area = 300 * own["weight"] / max(weights["weight"].max(), 1e-30)
            seen = area.to_numpy() > 1
            ax.scatter(at[seen], y[seen], area[seen], color=colour, alpha=0.25, linewidths=0)
    ax.scatter(x[:0], [], 70, color=GREY, alpha=0.5, linewidths=0, label="attention")
    ax.set_yticks([tick for tick in ax.yaxis.get_major_locator().tick_values(0, top) if tick >= 0])
    ax.set_ylim(-0.28 * top, 1.05 * top)
    unit = "hour" if x.dtype.kind == "M" else "unit of time"
    return drawing.finish(ax, drawing.time_axis(ax, x), f"activities per {unit}")


def plot_forecast(
    forecast: Forecast | pd.DataFrame,
    quantity: str = "active_players",
    actual: pd.DataFrame | None = None,
    history: pd.DataFrame | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A forecast by day with its fan, and the part of it that comes from newcomers.

    `actual` and `history` are frames like `engagement.daily_actuals`: what happened on the same
    days, and on earlier ones.
    """
    daily = forecast.daily if isinstance(forecast, Forecast) else forecast
    drawing.columns(daily, ["day"], "forecast.daily")
    drawing.choice(quantity, [name for name in daily if f"{name}_low" in daily])
    ax, x = drawing.axes(ax), drawing.times(daily["day"])
    fan = daily[quantity], daily[f"{quantity}_low"], daily[f"{quantity}_high"]
    level, theirs = LEVEL, None
    if isinstance(forecast, Forecast):
        level, theirs = forecast.level, forecast.newcomers
    drawing.band(ax, x, *fan, label=f"forecast, {100 * level:g}% interval", color=BLUE)
    if theirs is not None and quantity != "new_players" and theirs[quantity].any():
        ax.plot(x, theirs[quantity], "--", color=GREEN, linewidth=1, label="from newcomers")
    for frame, label, colour, line in ((history, "before", GREY, "-"), (actual, "actual", INK, "")):
        if frame is not None:
            drawing.columns(frame, ["day", quantity], "daily_actuals")
            marker = "o" if not line or len(frame) == 1 else ""
            size = 4 if len(frame) < 60 else 1.5
            at = drawing.times(frame["day"])
            ax.plot(at, frame[quantity], line + marker, color=colour, markersize=size, label=label)
    return drawing.finish_days(ax, x, quantity)


def plot_what_if(what_if: WhatIf, quantity: str = "activities", ax: Axes | None = None) -> Axes:
    """The change by day that `model.what_if` predicts, with its 90% interval."""
    drawing.choice(quantity, what_if.totals["quantity"])
    ax, daily = drawing.axes(ax), what_if.daily[what_if.daily["quantity"] == quantity]
    x = drawing.times(daily["day"])
    ax.axhline(0, color=GREY, linewidth=0.8)
    drawing.band(ax, x, daily["change"], daily["low"], daily["high"], label="change", color=BLUE)
    return drawing.finish(ax, drawing.time_axis(ax, x), f"change in {quantity}")


def plot_calendar_effects(
    effects: pd.DataFrame, quantity: str = "activities", ax: Axes | None = None
) -> Axes:
    """The changes of `model.calendar_effects` as shares of their baselines, with 90% intervals.

    Of over 20 kinds or events, those with the largest changes are drawn. Grey ones have a `note`.
    """
    needed = ["kind", "quantity", "change", "low", "high", "baseline", "note"]
    drawing.columns(effects, needed, "model.calendar_effects")
    drawing.choice(quantity, effects["quantity"].unique())
    ax, own = drawing.axes(ax), effects[(effects["quantity"] == quantity) & (effects.baseline > 0)]
    own = own.iloc[np.sort(np.argsort(-own["change"].abs().to_numpy())[:_MOST_ROWS])]
    change, low, high = (own[name] / own["baseline"] for name in ("change", "low", "high"))
    rows, colours = np.arange(len(own)), np.where(own["note"] == "", BLUE, GREY).tolist()
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.hlines(rows, low, high, colors=colours, alpha=0.35, linewidth=5)
    ax.scatter(change, rows, 20, colours)
    names = [printable(name)[:30] for name in own.get("event", own["kind"])]
    ax.set_yticks(rows, names, parse_math=False)
    ax.set_ylim(max(len(own), 1) - 0.5, -0.5)
    drawing.percent(ax.xaxis)
    return drawing.finish(ax, f"change in {quantity}", "")


def plot_segments(segments: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Up to 3,000 players of `model.segments` by their tastes, as log ratios to the median."""
    drawing.columns(segments, ["taste", "play", "purchase"], "model.segments")
    ax = drawing.axes(ax)
    shown = segments.sample(min(len(segments), _MOST_DOTS), random_state=0)
    for name, colour, marker in zip(TASTES, COLOURS, "os^D", strict=False):
        if len(own := shown[shown["taste"] == name]):
            label = f"{name} {(segments['taste'] == name).mean():.0%}"
            look = {"color": colour, "markersize": 3.5, "alpha": 0.6, "markeredgewidth": 0}
            ax.plot(own["play"], own["purchase"], marker, label=label, **look)  # type: ignore[arg-type]
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.axvline(0, color=GREY, linewidth=0.8)
    return drawing.finish(ax, "taste for play", "taste for purchases")


def plot_event_effects(
    effects: pd.DataFrame, quantity: str = "activities", ax: Axes | None = None
) -> Axes:
    """How the effects of `model.event_effects` are spread, and their mean, by kind of event.

    The spread includes Monte Carlo error. The outer 1% on each side is put in the end bins.
    """
    drawing.columns(effects, ["kind"], "model.event_effects")
    drawing.choice(quantity, [name for name in effects if f"{name}_error" in effects])
    ax = drawing.axes(ax)
    low, high = effects[quantity].quantile([0.01, 0.99])
    edges = np.histogram_bin_edges([], 25, (low, high))
    for kind, colour in (("activity", BLUE), ("outside", ORANGE)):
        if len(own := effects.loc[effects["kind"] == kind, quantity]):
            shares = np.histogram(own.clip(low, high), edges)[0] / len(own)
            label = "an activity" if kind == "activity" else "an outside event"
            ax.stairs(shares, edges, fill=True, color=colour, alpha=0.35, label=label)
            ax.axvline(own.mean(), color=colour, label=f"mean {own.mean():+.3g}")
    drawing.percent(ax.yaxis)
    return drawing.finish(ax, f"later {quantity} added by one event", "share of events")
