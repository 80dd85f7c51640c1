"""The report on where and why players quit."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gamedyn_jax.core.errors import FitError
from gamedyn_jax.progression.analysis.design import Design
from gamedyn_jax.progression.analysis.easing import Easing, typical_pass_rate
from gamedyn_jax.progression.data.descriptives import attempt_table, level_table
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.model import Model
from gamedyn_jax.report import check_plots, levels_advice, page, progression_plots
from gamedyn_jax.report.page import Card, Picture, Section, number, share

_SAMPLE = {"players": 5000, "rows": 50_000}
"""The most that the diagnostics solve."""
_MOST_SEARCH = 4000
"""Classes times levels times look-ahead up to which a search for points takes a few seconds."""
_MAX_CHANGE = 0.25
_MISS = 0.03
"""The error in survival beyond which the page warns before it advises."""


def write_levels_report(
    path: str | os.PathLike[str],
    panel: Panel,
    model: Model,
    design: Design | Easing | None = None,
    review: pd.DataFrame | None = None,
) -> None:
    """Write one self-contained HTML page on where and why the players of `panel` quit.

    Args:
        design: A result of `model.optimize_pass_rates` or `model.optimize_points` to show. By
            default the page searches for one, where that is quick.
        review: `model.level_review(panel)`, if you have it already.
    """
    report = _Report(panel, model, model.level_review(panel) if review is None else review)
    sections = [report.levels(), report.ideas(design), report.who(), report.trust(), report.data()]
    page.write(path, "Where and why players quit", report.headline(), report.cautions(), sections)


class _Report:
    """One model's sections."""

    def __init__(self, panel: Panel, model: Model, review: pd.DataFrame) -> None:
        self.panel, self.model, self.review = panel, model, review
        self.warmup, self.attempts = model.spec.warmup, bool(model.spec.attempts)
        self.survival, self.sample = model.survival(panel), panel
        self.misses = (self.survival["predicted"] - self.survival["observed"]).fillna(0)
        self.baseline = self.warmup + self.survival["predicted"].sum()
        self.chosen = levels_advice.levels_that_matter(review, self.baseline)
        self.typical = typical_pass_rate(attempt_table(panel)) if self.attempts else None
        modelled = np.flatnonzero(panel.completed >= self.warmup)
        chosen = modelled[page.sample(panel.completed[modelled], **_SAMPLE)]
        shared = all(np.ndim(value) == 1 for value in model.parameters.present().values())
        if shared and len(chosen) < len(modelled):
            self.sample = model.read(panel).select(chosen)

    def headline(self) -> str:
        panel = self.panel
        text = (
            f"Of {len(panel.players):,} players, {share(panel.finished.mean())} finished all "
            f"{panel.levels:,} levels and {share(panel.quit.mean())} quit."
        )
        if playing := (panel.active & ~panel.finished).mean():
            text += f" The other {share(playing)} are still playing."
        if panel.quit.any():
            level = int(np.quantile(panel.completed[panel.quit], 0.5, method="inverted_cdf")) + 1
            text += f" Half of those who quit were gone by level {level:,}."
        # Where the model is in doubt, the page says so before it names causes.
        return text if self._doubts() else text + levels_advice.verdict(self.chosen, self.typical)

    def _doubts(self) -> list[str]:
        found = []
        if problem := self.model.record.problem:
            found.append(f"The fit has not converged, so do not rely on its figures. {problem}")
        if self.misses.abs().max() > _MISS:
            worst = self.survival.loc[self.misses.abs().idxmax()]
            found.append(
                f"The model misses the observed survival: it has {share(worst['predicted'])} of "
                f"players complete level {worst['level']:,.0f}, where the data has "
                f"{share(worst['observed'])}. The counts below hold, but take the causes and the "
                "gains as rough."
            )
        if (quits := int((self.panel.quit & (self.panel.completed >= self.warmup)).sum())) < 100:
            found.append(
                f"Only {quits:,} players quit{' after the warm-up' * bool(self.warmup)}, which is "
                "little to learn from. Treat every figure as rough."
            )
        return found

    def cautions(self) -> list[str]:
        found, cleaning = self._doubts(), self.panel.cleaning
        replays = cleaning.get("replayed levels summed", 0) / max(len(self.panel), 1)
        if self.attempts and replays > 0.02:
            found.append(
                f"{share(replays)} of completed levels were won more than once. Losses on replays "
                "count as if they came before the first win, so leave replays out of the table."
            )
        if cleaning.get("levels counted from 0"):
            found.append("The table counts levels from 0. Its level 0 is level 1 on this page.")
        return found

    def levels(self) -> Section:
        baseline, chosen, typical = self.baseline, self.chosen, self.typical
        known, marked = levels_advice.well_known(self.review), list(chosen["level"])
        shown = f"on levels that {known['reached'].min():,} or more reached"
        losses = partial(progression_plots.plot_level_review, known, marked)
        pictures = [Picture(losses, f"Who quit, {shown}.")]
        if typical:
            cards = [levels_advice.attempts_card(row, typical) for row in chosen.itertuples()]
            rates = partial(progression_plots.plot_pass_rates, known, marked)
            pictures.append(Picture(rates, f"The share of attempts that win, {shown}."))
            text = (
                "Gains are averages over everyone who starts the game, who can now be expected to "
                f"complete {baseline:.1f} levels."
            )
        else:
            operations = level_table(self.panel).set_index("level")["operations"]
            cards = [levels_advice.effort_card(row, operations) for row in chosen.itertuples()]
            text = (
                "To quit at a level is to complete the one before and never this one. Operations "
                "are the effort, such as moves or clicks. This model sees no lost attempts, so it "
                "knows no pass rates. Gains are averages over those who complete level "
                f"{self.warmup}, who can now be expected to complete {baseline:.1f} levels."
            )
        text += (
            " They are the model's predictions, not the results of experiments: try a change on a "
            "random part of your players first."
        )
        most = self.review.sort_values("level").nlargest(3, "quit").query("quit > 0")
        counts = [f"{row.quit:,} at level {row.level}" for row in most.itertuples()]
        parts: list[Any] = ["Too few players quit to name a level."]
        if cards:
            parts = [*cards, f"In plain numbers, the most quit here: {page.listed(counts)}.", text]
        return Section("The levels that matter", [*parts, pictures])

    def ideas(self, design: Design | Easing | None) -> Section:
        found = design or self._search()
        if isinstance(found, Easing):
            parts = self._easing(found)
        else:
            parts = [found] if isinstance(found, str) else self._schedule(found)
        opening = self.warmup or min(3, self.panel.levels)
        if (early := (self.panel.quit & (self.panel.completed < opening)).mean()) >= 0.1:
            text = f"Look at the opening: {share(early)} of players quit by level {opening}."
            parts.append(
                text + " That is the warm-up, which the model leaves out." * bool(self.warmup)
            )
        return Section("What to try", parts)

    def _search(self) -> Design | Easing | str:
        """An optimised change, or why there is none."""
        model, steps = self.model, self.panel.levels - self.warmup
        if not model.converged:
            return "Once the fit converges, this page will suggest a change."
        if self.attempts:
            return model.optimize_pass_rates(self.panel)
        if model.spec.width * steps * model.lookahead_for(self.panel).length > _MOST_SEARCH:
            return "For a game of this size, run model.optimize_points to find a better schedule."
        try:
            return model.optimize_points(self.sample, max_change=_MAX_CHANGE, progress=False)
        except FitError as error:
            return str(error)

    def _easing(self, easing: Easing) -> list[Any]:
        effect = easing.effect[easing.effect["class"] == "all"].set_index("quantity")
        if not easing.pass_rates or effect.loc[easing.objective, "relative"] < 0.005:
            return ["No level is so much harder than the rest that easing it would gain much."]
        plan, levels = easing.to_frame(), effect.loc["levels"]
        points = 100 * (plan["pass_rate"] - plan["current"]).sum()
        text = (
            f"If pass rates can rise by {points:.0f} percentage points in all, the changes below "
            f"give the most {easing.objective}. Together they gain "
            f"{levels_advice.gain(levels['change'], levels['low'], levels['high'])}, or "
            f"{share(levels['relative'], signed=True)}. Attempts per player change by "
            f"{share(effect.loc['attempts', 'relative'], signed=True)}."
        )
        table = {"Level": plan["level"], "Pass rate now": plan["current"].map(share)}
        return [text, pd.DataFrame(table | {"Ease to": plan["pass_rate"].map(share)})]

    def _schedule(self, design: Design) -> list[Any]:
        effect = design.effect[design.effect["class"] == "all"]
        largest = design.to_frame()["relative"].abs().max()
        if largest < 0.005 or effect["relative"].max() < 0.005:
            return ["The search found no schedule of points that does better than the current one."]
        text = (
            f"Move points between levels. The schedule below aims at the most {design.objective}, "
            f"keeps the total, and changes no level by more than {share(largest)}."
        )
        if self.panel.points is None and not self.model.scheduled:
            text += " No points were given, so they stand for a level's length in operations."
        signed = partial(share, signed=True)
        facts = {
            row.quantity.capitalize(): f"{number(row.baseline)} to {number(row.scenario)}, or "
            f"{signed(row.relative)} (90% interval {signed(row.low / row.baseline)} to "
            f"{signed(row.high / row.baseline)})."
            for row in effect.itertuples()
        }
        draw = partial(progression_plots.plot_design, design, False)
        pictures = [Picture(draw, "The points that each level asks for.")]
        return [text, Card("Per player past the warm-up", facts), pictures]

    def who(self) -> Section:
        """Each class by what its players did, each counted by their probability of being in it."""
        panel = self.panel if self.attempts else self.sample
        members, modelled = self.model.classes(panel), panel.completed >= self.warmup
        cards = [
            _class_card(panel, name, members[f"p_{name}"].to_numpy(), modelled, self.attempts)
            for name in range(self.model.spec.classes)
        ]
        whom = "all players" if panel is self.panel else f"{len(panel.players):,} random players"
        text = (
            "The model sorts players into classes. These are the records of "
            f"{whom}{' past the warm-up' * bool(self.warmup)}."
        )
        draw = partial(progression_plots.plot_class_survival, self.model.class_survival(panel))
        picture = Picture(draw, "How far the model expects each class to get, with 90% intervals.")
        return Section("Who the players are", [text, *cards, [picture]])

    def trust(self) -> Section:
        survival, decisions = self.survival.dropna(), self.model.decisions(self.sample)
        inside = survival["observed"].between(survival["low"] - 1e-9, survival["high"] + 1e-9)
        text = (
            f"Predicted survival is within {np.ceil(1000 * self.misses.abs().max()) / 10:.1f} "
            f"percentage points of the observed at every level, and {inside.sum():,} of "
            f"{len(inside):,} levels are inside the 90% range. On the players that the model was "
            "fitted to, these checks are in-sample and flatter it"
        )
        if self.model.spec.level_effects:
            text += ": with an effect of its own for each level, it can follow almost any curve"
        methods = {
            "map": "The estimates are the posterior's mode, and their intervals are approximate.",
            "mcmc": "The estimates are averages over the posterior.",
            "given": "The parameters were given, not fitted, so intervals leave out their error.",
        }
        start = f"those who completed level {self.warmup}" if self.warmup else "all who start"
        draw = partial(progression_plots.plot_survival, self.survival)
        pictures = [Picture(draw, f"Who completes each level, of {start}.")]
        if len(decisions):
            chance, quit = 1 - decisions["probability"], ~decisions["played"]
            pictures.append(
                Picture(
                    lambda ax: check_plots.plot_calibration(chance, quit, ax=ax),
                    "Did players quit as often as predicted? The dots should lie on the line.",
                )
            )
        parts = [f"{text}. {methods[self.model.record.method]}", pictures]
        return Section("How well the model fits", parts)

    def data(self) -> Section:
        if self.attempts:
            text = "Every attempt counts, from level 1. A player who is still active has not quit."
            return page.reading(self.panel.summary(), text)
        text = (
            f"Up to level {self.warmup}, the warm-up, players only form a view of their own skill. "
            "The model explains their decisions from then on."
        )
        if early := int((self.panel.completed < self.warmup).sum()):
            text += f" It learns nothing from the {early:,} who did not get that far."
        return page.reading(self.panel.summary(), text)


def _class_card(
    panel: Panel, name: int, member: np.ndarray, modelled: np.ndarray, attempts: bool
) -> Card:
    def rate(top: np.ndarray, bottom: Any = 1) -> float:
        counted = member * modelled
        return float((counted * top).sum() / max((counted * bottom).sum(), 1e-12))

    completed, facts = panel.completed, {}
    reach = rate(completed) / max(completed[modelled].mean(), 1e-12)
    title = (
        "leave early" if reach < 0.85 else "go far" if reach > 1.15 else "go about as far as most"
    )
    facts["Progress"] = (
        f"{rate(completed):,.1f} levels each so far, on average; {share(rate(panel.finished))} "
        "finished the game."
    )
    if attempts:
        stuck, tries = panel.losses.unfinished > 0, panel.attempts
        facts["Winning"] = (
            f"{share(rate(completed, tries))} of their attempts, on the levels they met."
        )
        facts["Quitting"] = (
            f"After {share(rate(panel.quit & stuck, tries - completed))} of their losses, and "
            f"{share(rate(panel.quit & ~stuck, completed))} of their wins."
        )
    else:
        usual = replace(panel, points=None).schedule()[panel.level - 1]
        effort = np.log(panel.operations / usual)
        total, squares = (np.bincount(panel.owner, x, len(member)) for x in (effort, effort**2))
        mean = rate(total, completed)
        spread = np.sqrt(max(rate(squares, completed) - mean**2, 0))
        facts["Effort"] = (
            f"Typically {np.exp(mean):.2f} times a level's median operations, and mostly from "
            f"{np.exp(mean - spread):.2f} to {np.exp(mean + spread):.2f} times."
        )
    return Card(f"Class {name}: the {share(member[modelled].mean())} who {title}", facts)
