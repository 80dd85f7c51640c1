"""The report on a forecast."""

import os
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.baselines.customer_base import simple_forecasts
from gamedyn_jax.engagement.data import outcomes
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.forecasting.forecast import Forecast
from gamedyn_jax.engagement.model import Model
from gamedyn_jax.report import check_plots, engagement_plots, page
from gamedyn_jax.report.events_section import events_sections
from gamedyn_jax.report.page import Picture, Section, number, share

_SAMPLE = {"players": 2000, "rows": 40_000}
"""The most that the diagnostics replay."""
_MOST_FANS = 6
_REGULAR = 3
"""Recent activities that make a player a regular."""


def write_forecast_report(
    path: str | os.PathLike[str],
    log: Log,
    model: Model,
    forecast: Forecast,
    actual: Log | None = None,
) -> None:
    """Write one self-contained HTML page on `forecast`, which `model` made from `log`.

    Args:
        actual: The longer log that `log` was cut from. If it covers the horizon, the page checks
            the forecast against what happened.
    """
    report = _Report(log, model, forecast, actual)
    sections = [report.outlook(), report.trust(), report.players(), report.ideas(), report.data()]
    sections[3:3] = events_sections(model, log, report.sample, forecast.horizon)
    page.write(path, "Player forecast", report.headline(), report.cautions(), sections)


class _Report:
    """One forecast's sections."""

    def __init__(self, log: Log, model: Model, forecast: Forecast, actual: Log | None) -> None:
        model.fitted.engine.scaler.check(log)
        if not np.array_equal(forecast.players["player"], log.players):
            raise InputError("This forecast is of other players. Give the log it was made from.")
        if not isinstance(actual, Log | None):
            raise InputError("`actual` must be the longer log that `log` was cut from, or None.")
        self.log, self.model, self.forecast = log, model, forecast
        self.span = log.clock.span(forecast.horizon)
        self.stop = log.end + self.span
        self.marks = [mark.name for mark in model.fitted.engine.schema.marks]
        self.quantities = ["activities", *self.marks]
        self.recent = outcomes.window_sums(log, log.end - self.span, np.inf)
        self.chosen = page.sample(np.diff(log.offsets), **_SAMPLE)
        self.sample = log.select(self.chosen)
        self.aligned = bool((log.until == log.end).all())
        self.actual = self.actual_daily = None
        if actual is not None and self.stop <= actual.end + 1e-9 * self.span:
            window = actual, log.clock.show(log.end), forecast.horizon
            found = outcomes.actuals(*window)
            if found["activities"].notna().any():
                self.actual = found
            if found["activities"].notna().all():
                self.actual_daily = outcomes.daily_actuals(*window)

    def _when(self, time: float) -> str:
        shown = self.log.clock.show(time)
        if not isinstance(shown, pd.Timestamp):
            return f"time {float(shown):,.10g}"
        hour = "" if shown == shown.normalize() else f" {shown:%H:%M %Z}"
        return f"{shown.day} {shown:%B %Y}{hour}"

    def _of_sample(self) -> str:
        whole = len(self.chosen) == len(self.log.players)
        return "all players" if whole else f"{len(self.chosen):,} players chosen at random"

    def headline(self) -> str:
        players, total = self.forecast.players, self.forecast.totals.iloc[0]
        period = f"From {self._when(self.log.end)} to {self._when(self.stop)}"
        if not self.aligned:
            period = f"In the {self.forecast.horizon} after each player's observation ends"
        return (
            f"{period}, about {players['p_return'].sum():,.0f} of the {len(players):,} known "
            f"players ({share(players['p_return'].mean())}) are expected back, for "
            f"{number(total['mean'])} activities (90% interval: {number(total['low'])} to "
            f"{number(total['high'])})."
        )

    def cautions(self) -> list[str]:
        log, found = self.log, []
        if capped := self.forecast.capped_paths:
            found.append(f"{capped:,} simulated futures were cut short, so the totals may be low.")
        if self.span > log.end - log.start.min():
            found.append("The forecast reaches further ahead than the log reaches back.")
        if len(log) - len(log.players) < 1000:
            found.append(
                f"The log has only {len(log) - len(log.players):,} return visits to learn from. "
                "Treat every figure as rough."
            )
        if self.model.history.filter(["validation"]).isna().all(axis=None):
            found.append(
                "Training ran for a fixed number of passes, with no check that it had converged. "
                "Leave epochs out to train until the fit stops improving."
            )
        return found

    def _history(self) -> pd.DataFrame | None:
        """Everyone's sums on the whole days before the forecast, for up to two horizons."""
        log = self.log
        reach = min(2 * self.span, max(self.span, 24 * 365 if log.clock.dated else 365))
        edges = log.clock.day_edges(max(log.end - reach, log.start.min()), log.end)
        if not self.aligned or not (whole := _whole(edges)).any():
            return None
        rows = np.flatnonzero(log.start >= edges[0])
        day = np.searchsorted(edges[1:-1], log.start[rows], side="right")
        table = pd.DataFrame({n: x[rows] for n, x in outcomes.quantities(log).items()})
        groups = table.assign(activities=np.ones(len(rows)), owner=log.owner[rows]).groupby(day)
        sums = groups[self.quantities].sum().assign(active_players=groups["owner"].nunique())
        sums = sums.reindex(range(len(whole)), fill_value=0)
        return sums.assign(day=log.clock.show(edges[:-1]))[whole]

    def outlook(self) -> Section:
        totals = self.forecast.totals.set_index("quantity")
        table = {
            "Total": totals.index,
            "Forecast": totals["mean"],
            "90% interval": totals["low"].map(number) + " to " + totals["high"].map(number),
        }
        if self.aligned and self.span <= self.log.end - self.log.start.min():
            table["The period before"] = self.recent.sum().reindex(totals.index)
        if self.actual_daily is not None:
            table["Actual"] = self.actual_daily.drop(columns="day").sum().reindex(totals.index)
        whole = _whole(self.log.clock.day_edges(self.log.until.min(), self.stop))
        frames: dict[str, Any] = {"forecast": self.forecast.daily, "actual": self.actual_daily}
        if whole.any():
            frames = {name: x if x is None else x[whole] for name, x in frames.items()}
        fan = partial(engagement_plots.plot_forecast, **frames, history=self._history())
        step = "day" if self.log.clock.dated else "unit of time"
        names = {"active_players": "active players"} | {name: name for name in self.quantities}
        pictures = [
            Picture(lambda ax, name=name: fan(quantity=name, ax=ax), f"By {step}: {label}.")  # type: ignore[misc]
            for name, label in list(names.items())[:_MOST_FANS]
        ]
        text = (
            "An activity is one visit: a session or a purchase, with overlapping rows merged. The "
            "forecast is of players who are already in the log. Newcomers will add to it, and are "
            "part of the figures for earlier days."
        )
        return Section("The forecast", [text, pd.DataFrame(table), pictures])

    def _checked(self, actual: pd.DataFrame) -> list[Any]:
        """The forecast against what happened, beside simpler methods."""
        players, horizon = self.forecast.players, self.forecast.horizon
        methods = {"this model": players, **simple_forecasts(self.log, horizon)}
        scores = outcomes.score_forecasts(actual, methods)
        scores = scores[scores["quantity"].isin(self.quantities)]
        clear = [scores["ratio_high"] < 1, scores["ratio_low"] > 1]
        verdict = np.select(clear, ["better", "worse"], "not clearly different")
        table = {
            "Quantity": scores["quantity"],
            "Method": scores["method"],
            "Error per player (RMSE)": scores["rmse"],
            "Error of the total": scores["total_error"].map(partial(share, signed=True)),
            "Per player, this model is": np.where(scores["method"] == "this model", "", verdict),
        }
        fitted = self.model.fitted
        leaked = fitted.saw_beyond(np.arange(len(fitted.players)), self.log.end).any()
        text = (
            "The model was trained on part of the forecast period, so this check is in-sample and "
            "flatters it."
            if leaked
            else "The model never saw the forecast period, so this is a fair test, of one period."
        )
        returned = (actual["activities"] > 0).where(actual["activities"].notna())
        pictures = [
            Picture(
                lambda ax: check_plots.plot_calibration(players["p_return"], returned, ax=ax),
                "Did players return as often as predicted? The dots should lie on the line.",
            ),
            Picture(
                lambda ax: check_plots.plot_ranks(self.forecast, actual, ax=ax),
                "Are the intervals the right width? The bars should be level. Tall outer bars "
                "mean more surprises than the model allows for.",
            ),
        ]
        others = " Beside it are the last period repeated, and BG/NBD, a standard retention model."
        return [text + others, pd.DataFrame(table), pictures]

    def trust(self) -> Section:
        parts: list[Any] = [
            "This forecast has not been checked against what happened. To see how the model does "
            "on this game, forecast from an earlier time with --before, or run engagement.backtest."
        ]
        if self.actual is not None:
            parts = self._checked(self.actual)
        sizes = np.diff(self.sample.offsets)
        if sizes.max() > 1:
            residuals = self.model.residuals(self.sample)
            player = self.sample.players[np.argsort(sizes)[int(0.8 * len(sizes))]]
            attention = self.model.attention(self.sample, player)
            pictures = [
                Picture(
                    lambda ax: check_plots.plot_residuals(residuals, ax),
                    "In-sample: are there as many short and long gaps as the model expects? The "
                    "line should stay in the band.",
                ),
                Picture(
                    lambda ax: engagement_plots.plot_timeline(attention, ax=ax),
                    f"In-sample: how likely player {player} was to start an activity. Circles mark "
                    "the events that weigh most on their next one.",
                    wide=True,
                ),
            ]
            text = (
                "On the log itself, so in-sample: the share of gaps between activities below any "
                f"length is within {100 * residuals.statistic:.1f} percentage points of what the "
                f"model expects ({self._of_sample()}). That is "
                f"{'a real misfit, not chance' if residuals.p_value < 0.05 else 'within chance'}."
            )
            parts += [text, pictures]
        return Section("How well the model fits", parts)

    def players(self) -> Section:
        segments = self.model.segments(self.sample)
        groups = self.forecast.players.iloc[self.chosen].groupby(segments["taste"].array)
        means = groups[["p_return", *self.quantities]].mean().dropna()
        table = {
            "Segment": means.index.astype(str),
            "Players": (groups.size()[means.index] / len(segments)).map(share),
            "Will return": means["p_return"].map(share),
        } | {f"{name} per player": means[name] for name in self.quantities}
        timed = self.model.fitted.engine.schema.timed
        text = f"Gamers are above the median in {'hours per visit' if timed else 'visits'}"
        parts: list[Any] = [pd.DataFrame(table)]
        if bought := self.marks[int(timed) :]:
            text += f", buyers in {bought[0]} per visit, hardcore players in both"
            caption = "A dot per player. The lines are the medians."
            parts.append([Picture(partial(engagement_plots.plot_segments, segments), caption)])
        text += f"; the rest are casual. The table is the forecast for {self._of_sample()}."
        return Section("Who the players are", [text, *parts])

    def _lapsing(self) -> list[Any]:
        """Regulars who are the least likely to return."""
        recent = self.recent["activities"].to_numpy()
        regulars = self.forecast.players[["player", "p_return"]].assign(recent=recent)
        regulars = regulars[recent >= _REGULAR]
        if (lost := (1 - regulars["p_return"]).sum()) < 0.5:
            return []
        first = regulars.sort_values(["p_return", "recent"], ascending=[True, False]).head(10)
        last = self.log.start[self.log.offsets[first.index + 1] - 1]
        table = {
            "Player": first["player"].astype(str),
            "Recent activities": first["recent"],
            "Last seen": [self._when(time) for time in last],
            "Chance of returning": first["p_return"].map(share),
        }
        text = (
            f"Reach regulars before they lapse. Of the {len(regulars):,} players with {_REGULAR} "
            f"or more activities in the last period, about {lost:,.0f} are expected to stay away. "
            "These are the likeliest; the column p_return of players.csv ranks everyone."
        )
        return [text, pd.DataFrame(table)]

    def ideas(self) -> Section:
        text = (
            "These are the model's predictions, not the results of experiments. Try a change on a "
            "random part of your players before you rely on it."
        )
        hint = (
            "Add a calendar of promotions, patches or matches (--calendar), and the model will "
            "estimate what they bring."
        )
        return Section("What to try", [text, *self._lapsing(), *[hint] * (not self.log.calendar)])

    def data(self) -> Section:
        log = self.log
        text = f"The model saw the log from {self._when(log.start.min())} to {self._when(log.end)}"
        text += f", with {page.listed(self.marks)}." if self.marks else ", with start times only."
        text += " Counts of rows are those of the whole table that was read."
        return page.reading(log.summary(), text)


def _whole(edges: np.ndarray) -> np.ndarray:
    """Which days between `edges` are not cut short, other than by the hour of summer time."""
    lengths = np.diff(edges)
    return lengths >= 0.9 * lengths.max(initial=0)
