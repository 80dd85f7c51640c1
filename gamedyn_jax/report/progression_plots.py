"""Pictures of progression results. Each draws on `ax` or on new axes, and returns them.

Figure numbers are those of Zhao, Yang, Shum and Dutta.
"""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from gamedyn_jax.progression.analysis.design import Design
from gamedyn_jax.report import drawing
from gamedyn_jax.report.drawing import BLUE, INK, ORANGE

UTILITY_TERMS = {
    "gain": "enjoyment of playing",
    "cost": "cost of the effort",
    "accomplishment": "sense of accomplishment",
    "future": "pull of later levels",
    "level_effect": "the level's own effect",
    "effort_effect": "effect of the effort so far",
    "value": "value of playing on",
}
_BELIEF_TERMS = {
    "baseline": "believed intercept",
    "persistence": "believed slope",
    "baseline_variance": "variance of the intercept",
    "persistence_variance": "variance of the slope",
}


def _lines(frame: pd.DataFrame, by: str, column: str, label: str, ax: Axes | None) -> Axes:
    """`column` over the levels for each value of `by`, which `label` formats."""
    ax = drawing.axes(ax)
    for index, (name, own) in enumerate(frame.groupby(by)):
        marker = "o" if len(own) == 1 else None
        look = drawing.style(index)
        ax.plot(own["level"], own[column], label=label.format(name), marker=marker, **look)
    return ax


def plot_attrition(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The share of players who quit at each level, from `progression.level_table`."""
    drawing.columns(table, ["level", "attrition"], "level_table")
    ax = drawing.axes(ax)
    edges = np.append(table["level"], table["level"].max() + 1) - 0.5
    ax.stairs(table["attrition"], edges, fill=True, color=BLUE)
    drawing.percent(ax.yaxis)
    return drawing.finish(ax, "level", "quit, of those who reach it")


def _mark(ax: Axes, table: pd.DataFrame, column: str, levels: Collection[int], up: bool) -> None:
    """Write the numbers of `levels` above or below their values."""
    for level, value in table.loc[table["level"].isin(levels), ["level", column]].to_numpy():
        place = {"xytext": (0, 3 if up else -11), "textcoords": "offset points", "ha": "center"}
        ax.annotate(f"{level:.0f}", (level, value), weight="bold", color=INK, **place)  # type: ignore[arg-type]


def plot_level_review(
    review: pd.DataFrame, marked: Collection[int] = (), ax: Axes | None = None
) -> Axes:
    """Who quits at each level, after a loss or untried, from `model.level_review`."""
    drawing.columns(review, ["level", "reached", "quit_rate", "quit_untried"], "model.level_review")
    ax, table = drawing.axes(ax), review.sort_values("level")
    levels = np.arange(table["level"].min(), table["level"].max() + 1)
    full, edges = table.set_index("level").reindex(levels), np.append(levels, levels[-1] + 1) - 0.5
    ax.stairs(full["quit_rate"].fillna(0), edges, fill=True, color=BLUE, label="after a loss")
    if (untried := full["quit_untried"] / full["reached"]).notna().any():
        ax.stairs(untried.fillna(0), edges, fill=True, color=ORANGE, label="without trying it")
    _mark(ax, table, "quit_rate", marked, up=True)
    ax.margins(y=0.1)
    drawing.percent(ax.yaxis)
    return drawing.finish(ax, "level", "quit, of those who reach it")


def plot_pass_rates(
    review: pd.DataFrame, marked: Collection[int] = (), ax: Axes | None = None
) -> Axes:
    """Wins over attempts at each level, from `model.level_review` or `attempt_table`."""
    drawing.columns(review, ["level", "pass_rate"], "model.level_review")
    ax, table = drawing.axes(ax), review.sort_values("level")
    ax.plot(table["level"], table["pass_rate"], ".-", color=BLUE, linewidth=0.7, markersize=4)
    _mark(ax, table, "pass_rate", marked, up=False)
    ax.set_ylim(0, 1.03)
    drawing.percent(ax.yaxis)
    return drawing.finish(ax, "level", "attempts that win")


def plot_efficiency(efficiency: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Figure 1, from `progression.efficiency_by_exit`."""
    drawing.columns(efficiency, ["exit", "level", "efficiency"], "efficiency_by_exit")
    ax = _lines(efficiency, "exit", "efficiency", "{} levels", ax)
    return drawing.finish(ax, "level", "points per operation")


def plot_survival(survival: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Figure 2a, from `model.survival`."""
    drawing.columns(survival, ["level", "observed", "predicted", "low", "high"], "model.survival")
    ax, level = drawing.axes(ax), survival["level"]
    fan = survival["predicted"], survival["low"], survival["high"]
    drawing.band(ax, level, *fan, label="predicted, 90% range", color=BLUE)
    size = 4 if len(survival) < 60 else 1.5
    ax.plot(level, survival["observed"], "o", color=INK, markersize=size, label="observed")
    ax.set_ylim(0, 1.03)
    drawing.percent(ax.yaxis)
    return drawing.finish(ax, "level", "complete the level", survival)


def plot_class_survival(survival: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Figure 2b, from `model.class_survival`, with 90% intervals."""
    names = ["level", "class", "predicted", "low", "high"]
    drawing.columns(survival, names, "model.class_survival")
    ax = drawing.axes(ax)
    for index, (name, own) in enumerate(survival.groupby("class")):
        fan = own["predicted"], own["low"], own["high"]
        drawing.band(ax, own["level"], *fan, label=f"class {name}", **drawing.style(index))
    ax.set_ylim(0, 1.03)
    drawing.percent(ax.yaxis)
    return drawing.finish(ax, "level", "complete the level", survival)


def plot_utility(utility: pd.DataFrame, term: str = "value", ax: Axes | None = None) -> Axes:
    """Figure 3, from `model.utility`: "gain", "cost", "accomplishment", "future" or "value"."""
    drawing.choice(term, UTILITY_TERMS)
    drawing.columns(utility, ["level", "class", term], "model.utility")
    ax = _lines(utility, "class", term, "class {}", ax)
    return drawing.finish(ax, "level", UTILITY_TERMS[term], utility)


def plot_beliefs(beliefs: pd.DataFrame, term: str = "baseline", ax: Axes | None = None) -> Axes:
    """Figure 4, from `model.beliefs`: "baseline", "persistence", or either with "_variance"."""
    drawing.choice(term, _BELIEF_TERMS)
    drawing.columns(beliefs, ["level", "class", term], "model.beliefs")
    ax = _lines(beliefs, "class", term, "class {}", ax)
    if term.endswith("_variance"):
        ax.set_yscale("log")
    return drawing.finish(ax, "level", _BELIEF_TERMS[term], beliefs)


def plot_schedules(
    schedules: Mapping[str, ArrayLike], cumulative: bool = False, ax: Axes | None = None
) -> Axes:
    """Figure 5: named schedules with a number of points for each level, or their running totals."""
    ax = drawing.axes(ax)
    for index, (name, points) in enumerate(schedules.items()):
        values = np.cumsum(points) if cumulative else np.asarray(points)
        marker = "." if len(values) < 60 else None
        # Matplotlib leaves labels that begin with an underscore out of a legend.
        label, look = f" {name}", drawing.style(index)
        ax.plot(1 + np.arange(len(values)), values, label=label, marker=marker, **look)
    ax.set_ylim(bottom=0)
    return drawing.finish(ax, "level", "points so far" if cumulative else "points to pass")


def plot_design(design: Design, cumulative: bool = False, ax: Axes | None = None) -> Axes:
    """The current schedule against that of `model.optimize_points`."""
    ax = plot_schedules({"current": design.current, "optimised": design.points}, cumulative, ax)
    return drawing.finish(ax, ax.get_xlabel(), ax.get_ylabel(), design.to_frame())
