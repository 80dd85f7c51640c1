"""The producer's report on a forecast: the answer, why to believe it, and whom to reach."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.analysis import hindsight
from gamedyn_jax.engagement.analysis.segments import PLAY, usual_lapse
from gamedyn_jax.engagement.analysis.watchlist import SAFE
from gamedyn_jax.engagement.backtesting import Backtest, Trial, review
from gamedyn_jax.engagement.data import outcomes
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.forecasting.forecast import Forecast
from gamedyn_jax.engagement.model import Model
from gamedyn_jax.report import engagement_plots, page
from gamedyn_jax.report.backtest_section import backtest_section, beaten
from gamedyn_jax.report.drawing import ORANGE, times
from gamedyn_jax.report.events_section import events_sections
from gamedyn_jax.report.findings import Findings
from gamedyn_jax.report.page import Download, Picture, Section, heads, rough, share

_SAMPLE = {"players": 2000, "rows": 40_000}
"""The most that are simulated again without the coming events."""
_MOST_FANS = 6
_MOST_COHORTS = 12
_NAMED = (10, 1000)
"""How many players at risk the page shows, and how many its CSV file has."""


def write_forecast_report(
    path: str | os.PathLike[str],
    log: Log,
    model: Model,
    forecast: Forecast,
    actual: Log | None = None,
    *,
    backtest: Backtest | None = None,
    value: str | None = None,
    currency: str | None = None,
) -> None:
    """Write one self-contained HTML page on `forecast`, which `model` made from `log`.

    Args:
        actual: The longer log that `log` was cut from. If it covers the horizon, the page checks
            the forecast against what happened.
        backtest: Otherwise, the result of `engagement.backtest` to show as the check.
        value: The quantity that makes a player valuable, as `purchase` in `Model.segments`.
        currency: Its unit, such as "EUR".
    """
    model.fitted.engine.scaler.check(log)
    if not np.array_equal(forecast.players["player"], log.players):
        raise InputError("This forecast is of other players. Give the log it was made from.")
    if not isinstance(actual, Log | None):
        raise InputError("`actual` must be the longer log that `log` was cut from, or None.")
    if not isinstance(backtest, Backtest | None):
        raise InputError("`backtest` must be the whole result of `engagement.backtest`, or None.")
    trial, span = Trial(log, model, model.state(log), forecast), log.clock.span(forecast.horizon)
    if actual is not None and log.end + span <= actual.end + 1e-9 * span:
        backtest = review(actual, [trial])
    write(path, Findings(trial, backtest, value, currency))


def write(path: str | os.PathLike[str], found: Findings) -> None:
    """The page on findings that the caller holds too."""
    report, log = _Report(found), found.trial.past
    sample = log.select(page.sample(np.diff(log.offsets), **_SAMPLE))
    sections = [report.answer(), backtest_section(found), *report.cohorts(), report.at_risk()]
    sections += events_sections(report.model, log, sample, report.forecast.horizon)
    sections += [report.segments(), report.data()]
    page.write(path, "Player forecast", report.headline(), report.cautions(), sections)


class _Report:
    """One forecast's sections."""

    def __init__(self, found: Findings) -> None:
        log, self.model, self.state, self.forecast = found.trial[:4]
        self.found, self.log, self.value = found, log, found.watchlist.value
        self.span = log.clock.span(self.forecast.horizon)
        self.stop, self.interval = log.end + self.span, f"{100 * self.forecast.level:g}% interval"
        self.marks = [mark.name for mark in self.model.fitted.engine.schema.marks]
        self.totals = self.forecast.totals.set_index("quantity")
        self.aligned = bool((log.until == log.end).all())
        self.whole = outcomes.whole_days(log.clock, log.clock.day_edges(log.until.min(), self.stop))
        self.history = self._history()
        self.before = None
        if self.aligned and self.span <= log.end - log.start.min():
            self.before = outcomes.window_sums(log, log.end - self.span, np.inf).sum()

    def _history(self) -> pd.DataFrame | None:
        """Everyone's sums on the whole days before the forecast, for up to three horizons."""
        log = self.log
        reach = min(3 * self.span, max(self.span, 24 * 365 if log.clock.dated else 365))
        edges = log.clock.day_edges(max(log.end - reach, log.start.min()), log.end)
        whole = outcomes.whole_days(log.clock, edges)
        return outcomes.by_day(log, edges)[whole] if self.aligned and whole.any() else None

    def headline(self) -> str:
        found, total = self.found, self.totals.loc[self.value]
        origin = found.when(self.log.end) if self.aligned else "the end of each one's record"
        text = f"In the {found.length(self.span)} from {origin}, expect about "
        if self.aligned and self.whole.any():
            active = self.forecast.daily["active_players"][self.whole].mean()
            who = "active" if self.forecast.newcomers is not None else "known"
            text += f"{heads(active)} {who} players a {found.day}"
            if self.history is not None and self.forecast.newcomers is not None:
                lately = self.history["active_players"].iloc[-7:]
                last = f"the last {len(lately)} {found.day}s"
                text += f" (against {heads(lately.mean())} over {last})"
        else:
            text += f"{heads(self.forecast.players['p_return'].sum())} players back"
        low, high = (rough(total[end]) for end in ("low", "high"))
        text += f", and {found.amount(total['mean'])} in all ({self.interval}: {low} to {high})."
        return text + self._error()

    def _error(self) -> str:
        checked = self.found.backtest
        if checked is None or not len(checked.daily):
            return " It has not been checked against what happened."
        own = checked.daily[checked.daily["method"] == "model"]
        errors = hindsight.daily_errors(own, ["quantity"]).set_index("quantity")
        daily, total = errors.loc["active_players", "error"], errors.loc[self.value, "total_error"]
        if not np.isfinite([daily, total]).all():
            return ""
        which = "As it turned out, it" if self.found.checks_itself else "In a backtest, it"
        return (
            f" {which} missed a {self.found.day}'s players by {share(daily)} on average, and its "
            f"total of {self.value} was {share(abs(total))} too {'high' if total > 0 else 'low'}."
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
        return [*beaten(self.found), *found]

    def _fan(self, name: str, ax: Axes) -> None:
        """The past, the forecast, and the check of it, on one axis."""
        forecast, checked, actual = self.forecast, self.found.backtest, None
        if self.whole.any():
            theirs = None if forecast.newcomers is None else forecast.newcomers[self.whole]
            forecast = replace(forecast, daily=forecast.daily[self.whole], newcomers=theirs)
        if checked is not None and len(daily := checked.daily):
            own = daily[(daily["quantity"] == name) & (daily["method"] == "model")]
            if self.found.checks_itself:
                actual = pd.DataFrame({"day": own["day"], name: own["actual"]})
            elif self.history is not None:
                shown = own[own["day"] >= self.history["day"].iloc[0]]
                for place, (_, days) in enumerate(shown.groupby("cutoff")):
                    label = "_" * bool(place) + "backtest"
                    ax.plot(times(days["day"]), days["forecast"], color=ORANGE, label=label)
        engagement_plots.plot_forecast(forecast, name, actual, self.history, ax)
        ax.set_ylabel(self.found.label(name), parse_math=False)

    def answer(self) -> Section:
        totals, theirs, found = self.totals, self.forecast.newcomers, self.found
        table = {
            "Total": totals.index.map(found.label),
            "Forecast": totals["mean"].map(rough),
            self.interval: totals["low"].map(rough) + " to " + totals["high"].map(rough),
        }
        if self.before is not None:
            table["The period before"] = self.before.reindex(totals.index).map(rough)
        names = ["active_players", self.value]
        text = "It is of the players who are already in the log. Newcomers will add to it."
        if theirs is not None and not theirs["active_players"].any():
            text = "It expects no new players."
        elif theirs is not None:
            table["From newcomers"] = (theirs[totals.index].sum() / totals["mean"]).map(share)
            text = (
                f"It includes about {heads(theirs['new_players'].sum())} new players, going by "
                "recent arrivals. A campaign or a launch that the log has not seen is not in it."
            )
            if theirs["new_players_low"].any() and theirs["new_players_low"].equals(
                theirs["new_players_high"]
            ):
                text = f"It includes the {theirs['new_players'].sum():,.0f} planned new players."
            names.append("new_players")
        back = self.forecast.players["p_return"]
        text = (
            f"The forecast expects about {heads(back.sum())} of the {len(back):,} known players "
            f"({share(back.mean())}) back. {text} An activity is one session or purchase."
        )
        # A log of dates alone has one activity for each active player.
        names += ["activities"] * (self.log.clock.tick < 24) + self.marks
        pictures = [
            Picture(partial(self._fan, name), f"{page.capital(found.label(name))}, by {found.day}.")
            for name in list(dict.fromkeys(names))[:_MOST_FANS]
        ]
        return Section("The forecast", [pictures[:2], text, pd.DataFrame(table), pictures[2:]])

    def cohorts(self) -> list[Section]:
        found, cohorts = self.found, self.found.cohorts
        if cohorts.empty:
            return []
        cohorts = cohorts[cohorts["cohort"].isin(cohorts["cohort"].unique()[-_MOST_COHORTS:])]

        def cells(rows: pd.DataFrame, name: str, form: Any) -> list[str]:
            fan = rows[["observed", name, f"{name}_low", f"{name}_high"]].to_numpy(object)
            return [
                form(mean)
                if seen
                else f"\N{ALMOST EQUAL TO} {form(mean)} ({form(low)} to {form(high)})"
                for seen, mean, low, high in fan
            ]

        by_age = dict(list(cohorts.groupby("day")))
        oldest = by_age[max(by_age)]
        table = {
            f"{found.cohort_span.title()} from": [
                found.date(begins) for begins in oldest["cohort"]
            ],
            "Players": oldest["players"].to_numpy(),
        } | {f"Day {age}": cells(rows, "retention", share) for age, rows in by_age.items()}
        if self.value in cohorts:
            name = f"{page.capital(found.label(self.value))} per player by day {max(by_age)}"
            table[name] = cells(oldest, self.value, rough)
        text = (
            f"Of those who came in each {found.cohort_span}, the share who were active on the very "
            "day, some days after their first. \N{ALMOST EQUAL TO} marks a forecast, with its "
            f"{self.interval}, where not everyone has reached that day."
        )
        if self.log.installed is None:
            text += (
                " A player counts from when the log first shows them, so its earliest cohorts may "
                "hold old players. Install dates would mend that."
            )
        return [Section("Cohorts", [text, pd.DataFrame(table)])]

    def at_risk(self) -> Section:
        found, value, listed = self.found, self.value, self.found.watchlist.at_risk
        who, period = "players" if value in PLAY else "payers", found.length(self.span)
        if listed.empty:
            text = f"No {who} who are still around have under a {SAFE:.0%} chance of returning."
            return Section("Who is leaving", [text])
        first, label = listed.head(_NAMED[0]), page.capital(found.label(value))
        table = {
            "Player": first["player"].astype(str),
            "Chance of returning": first["p_return"].map(share),
            f"{label} at risk": first[f"{value}_at_risk"].map(rough),
            f"{label} so far": first[f"{value}_past"].map(rough),
            "Record": [
                f"Last seen {found.date(last)}. {reason}."
                for last, reason in first[["last_seen", "reason"]].itertuples(index=False)
            ],
        }
        text = (
            f"{len(listed):,} {who} have not lapsed yet, but have under a {SAFE:.0%} chance of "
            f"coming in the next {period}. About {heads((1 - listed['p_return']).sum())} of them "
            "will stay away, as the forecast allows for. At risk is what a player would bring if "
            "they came, times the chance that they do not. These have the most."
        )
        if (lapse := usual_lapse(self.model.fitted, self.state)) > 2 * self.span:
            text += (
                f" Visits here are often further apart than {period}, so to see who is leaving for "
                f"good, forecast {found.length(lapse)}."
            )
        size = f"the first {_NAMED[1]:,}" if len(listed) > _NAMED[1] else "the whole list"
        file = Download(listed.head(_NAMED[1]), "at_risk.csv", f"Download {size} (CSV)")
        advice = (
            "These are predictions, not the results of experiments. Send an offer to a random half "
            "of the list first, and compare."
        )
        return Section("Who is leaving", [text, pd.DataFrame(table), file, advice])

    def segments(self) -> Section:
        found, scores = self.found, self.found.watchlist.scores
        groups = scores.groupby("segment", observed=True)
        sums = groups[self.value].sum()
        table = {
            "Segment": sums.index.astype(str),
            "Players": groups.size(),
            "Will return": groups["p_return"].mean().map(share),
            f"Forecast {found.label(self.value)}": sums.map(rough),
            "Share": (sums / sums.sum()).map(share),
        }
        lapse = usual_lapse(self.model.fitted, self.state)
        text = (
            f"Known players only. The new came in the last {found.length(lapse / 2)}, and the "
            f"lapsed have been away for over {found.length(lapse)}. "
            f"{'Core players' if self.value in PLAY else 'Big payers'} are the fewest who make up "
            f"half of all {self.value} so far."
        )
        return Section("Who the players are", [text, pd.DataFrame(table)])

    def data(self) -> Section:
        log, when = self.log, self.found.when
        text = f"The model saw the log from {when(log.start.min())} to {when(log.end)}"
        text += f", with {page.listed(self.marks)}." if self.marks else ", with start times only."
        text += " Counts of rows are those of the whole table that was read."
        if not log.calendar:
            text += " Add a calendar of sales or patches (--calendar) to see what they bring."
        return page.reading(log.summary(), text)
