"""What every picture shares: colours, bands, axes and labels."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axes import Axes

from gamedyn_jax.core.display import printable
from gamedyn_jax.core.errors import InputError

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
BLUE, ORANGE, GREEN = COLOURS[:3]
INK, GREY = "#222222", "#888888"
_DASHES = ("-", "--", "-.", ":")
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def axes(ax: Axes | None) -> Axes:
    """`ax`, or the axes of a new pyplot figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(7, 3.6), layout="constrained")[1]


def style(index: int) -> dict[str, Any]:
    """The look of the `index`-th of several lines."""
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def columns(frame: Any, names: Collection[str], source: str) -> None:
    """Refuse anything but a frame with these columns, which `source` makes."""
    if not isinstance(frame, pd.DataFrame) or not set(names) <= set(frame):
        raise InputError(f"Give the frame of `{source}`, with the columns {', '.join(names)}.")


def choice(name: Any, known: Collection[Any]) -> None:
    """Refuse a name that is not among those that can be drawn."""
    if name not in list(known):
        raise InputError(f"There is no {name!r} to draw. Choose from {list(known)}.")


def times(values: pd.Series) -> np.ndarray:
    """Numbers as they are, and datetimes as the wall clock of their own zone showed them."""
    zoned = isinstance(values.dtype, pd.DatetimeTZDtype)
    return (values.dt.tz_localize(None) if zoned else values).to_numpy()


def time_axis(ax: Axes, values: np.ndarray) -> str:
    """Give the x axis short dates if `values` are dates, and return its label."""
    if values.dtype.kind != "M":
        return "time"
    if np.ptp(ax.dataLim.intervalx) == 0:
        ax.set_xlim(values[0] - np.timedelta64(2, "D"), values[0] + np.timedelta64(2, "D"))
    # Over a few weeks, ticks on round days of the month would collide at its end.
    weeks = 5 < np.ptp(ax.dataLim.intervalx) < 45
    locator = dates.AutoDateLocator(minticks=3, maxticks=7, interval_multiples=not weeks)
    formats = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%S.%f"]
    firsts = ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"]
    offsets = ["", "%Y", "%Y", "%Y", "%d %b %Y", "%d %b %Y %H:%M"]
    formatter = dates.ConciseDateFormatter(locator, None, formats, offsets, firsts)
    ax.xaxis.set(major_locator=locator, major_formatter=formatter)
    return ""


def band(ax: Axes, x: Any, centre: Any, low: Any, high: Any, *, label: str, **look: Any) -> None:
    """A line inside its interval; for a single point, a dot on a bar."""
    if len(x) == 1:
        ax.vlines(x, low, high, color=look["color"], alpha=0.3, linewidth=8)
    else:
        ax.fill_between(x, low, high, color=look["color"], alpha=0.18, linewidth=0)
    ax.plot(x, centre, label=label, marker="o" if len(x) == 1 else None, **look)


def percent(axis: Any) -> None:
    """Show shares as percentages."""
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:.0%}"))
    axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10], min_n_ticks=3))
    if np.ptp(axis.get_view_interval()) < 0.06:
        axis.set_major_formatter(ticker.PercentFormatter(1))


def finish_days(ax: Axes, days: np.ndarray, quantity: str) -> Axes:
    """`finish` for a quantity by day, on an axis from zero."""
    ax.set_ylim(0, 1.06 * ax.dataLim.ymax or 1)
    ax.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.12g}"))
    name = quantity.replace("_", " ") if quantity in ("active_players", "new_players") else quantity
    return finish(ax, time_axis(ax, days), name)


def finish(ax: Axes, xlabel: str, ylabel: str, source: Any = None) -> Axes:
    """Label the axes in plain text, and say so if the `source` frame's fit has not converged."""
    ax.set_xlabel(printable(xlabel), **_PLAIN)
    ax.set_ylabel(printable(ylabel), **_PLAIN)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis="y", color="#e6e6e6", linewidth=0.6)
    ax.set_axisbelow(True)
    if xlabel == "level":
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    handles, labels = ax.get_legend_handles_labels()
    if len(handles) > 1:
        # An entry takes about the room of its letters and five more, at 15 to the inch.
        inches = ax.get_position().width * ax.figure.get_figwidth()  # type: ignore[union-attr]
        crowded = sum(len(label) + 5 for label in labels[:4]) > 15 * inches
        legend = ax.legend(
            handles,
            [printable(label).strip() for label in labels],
            loc="lower left",
            bbox_to_anchor=(0, 1.0),
            ncols=min(len(handles), 2 if crowded else 4),
            frameon=False,
            fontsize="small",
            borderaxespad=0.1,
            columnspacing=1.0,
            handlelength=1.4,
            handletextpad=0.4,
        )
        for text in legend.get_texts():
            text.set(**_PLAIN)
    if source is not None and "converged" in source:
        warning = "The fit has not converged"
        ax.text(0.5, 0.97, warning, transform=ax.transAxes, ha="center", va="top", color="#b00020")
    return ax
