"""The report on where and why players quit."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gamedyn_jax.core.errors import FitError
from gamedyn_jax.progression.analysis.design import Design
from gamedyn_jax.progression.data.descriptives import level_table
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.model import Model
from gamedyn_jax.report import check_plots, page, progression_plots
from gamedyn_jax.report.page import Picture, Section, listed, number, share
from gamedyn_jax.report.progression_plots import UTILITY_TERMS

_SAMPLE = {"players": 5000, "rows": 50_000}
"""The most that the diagnostics solve."""
_MOST_SEARCH = 4000
"""Classes times levels times look-ahead up to which a search for points takes a few seconds."""
_MAX_CHANGE = 0.25
_ENOUGH = 20
"""Players, for a level's figures to be more than noise."""
_MEANINGS = {
    "gain": "What the level's play itself gives.",
    "cost": "What the effort takes away.",
    "accomplishment": "What passing the level is worth.",
    "future": "What later levels and the ending are worth.",
}


def write_levels_report(
    path: str | os.PathLike[str], panel: Panel, model: Model, design: Design | None = None
) -> None:
    """Write one self-contained HTML page on where and why the players of `panel` quit.

    Args:
        design: A result of `model.optimize_points` to show. By default the page searches for one
            that raises operations, where that is quick.
    """
    report = _Report(panel, model)
    sections = [report.where(), report.why(), report.trust(), report.ideas(design), report.data()]
    page.write(path, "Where and why players quit", report.headline(), report.cautions(), sections)


class _Report:
    """One model's sections."""

    def __init__(self, panel: Panel, model: Model) -> None:
        self.panel, self.model, self.warmup = panel, model, model.spec.warmup
        self.survival, self.levels = model.survival(panel), level_table(panel)
        self.sample, self.summary = panel, model.summary()
        chosen = page.sample(panel.completed, **_SAMPLE)
        shared = all(np.ndim(value) == 1 for value in model.parameters.present().values())
        if shared and len(chosen) < len(panel.players):
            modelled = np.flatnonzero(panel.completed >= self.warmup)
            chosen = modelled[page.sample(panel.completed[modelled], **_SAMPLE)]
            self.sample = replace(panel.select(chosen), points=model.points_for(panel))
        self.levels["reached"] = self.levels["players"] + self.levels["quits"]
        enough = min(_ENOUGH, self.levels["reached"].max())
        known = self.levels[(self.levels["reached"] >= enough) & (self.levels["quits"] > 0)]
        self.worst = known.nlargest(5, "attrition")

    def _of_sample(self) -> str:
        if self.sample is self.panel:
            return "all players past the warm-up"
        return f"{len(self.sample.players):,} players past the warm-up, chosen at random"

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
        return text

    def cautions(self) -> list[str]:
        found = []
        if problem := self.model.record.problem:
            found.append(f"The fit has not converged, so do not rely on its figures. {problem}")
        if (quits := int((self.panel.quit & (self.panel.completed >= self.warmup)).sum())) < 100:
            found.append(
                f"Only {quits:,} players quit after the warm-up, which is little to learn from. "
                "Treat every figure as rough."
            )
        return found

    def where(self) -> Section:
        attrition = partial(progression_plots.plot_attrition, self.levels)
        survival = partial(progression_plots.plot_survival, self.survival)
        pictures = [
            Picture(attrition, "Counted in the data. Late levels rest on few players."),
            Picture(survival, f"Who goes on, of the players who completed level {self.warmup}."),
        ]
        table = {
            "Levels with the highest quit rate": self.worst["level"],
            "Reached it": self.worst["reached"],
            "Quit": self.worst["quits"],
            "Quit rate": self.worst["attrition"].map(share),
            "Operations to pass, on average": self.worst["operations"],
        }
        text = (
            "To quit at a level is to complete the one before and never this one. Operations are "
            "the effort that a level took, such as moves or clicks."
        )
        tables = [pd.DataFrame(table)] if len(self.worst) else []
        return Section("Where players quit", [text, pictures, *tables])

    def _classes(self, utility: pd.DataFrame) -> pd.DataFrame:
        """A row per class, with each player counted by their probability of belonging to it."""
        sample, names = self.sample, range(self.model.spec.classes)
        modelled = sample.completed >= self.warmup
        weights = self.model.classes(sample)[[f"p_{name}" for name in names]][modelled]
        terms = utility[["gain", "accomplishment", "future", "cost"]]
        totals = terms.mul(utility["players"], axis=0).groupby(utility["class"]).sum()
        means = totals.div(utility.groupby("class")["players"].sum(), axis=0).reindex(names)

        def average(values: np.ndarray) -> np.ndarray:
            return (weights.mul(values[modelled], axis=0).sum() / weights.sum()).to_numpy()

        table = {
            "Class": names,
            "Players": [share(value) for value in weights.mean()],
            "Levels completed": average(sample.completed),
            "Finished": [share(value) for value in average(sample.finished)],
        }
        rounded = {UTILITY_TERMS[term].capitalize(): means[term].round(2) + 0.0 for term in terms}
        return pd.DataFrame(table | rounded)

    def why(self) -> Section:
        utility = self.model.utility(self.sample)
        survival = self.model.class_survival(self.sample)
        steady = utility[utility["players"] >= min(_ENOUGH / 4, utility["players"].max())]
        draw = progression_plots.plot_class_survival
        pictures = [
            Picture(partial(draw, survival), "How far each class gets, with 90% intervals."),
            Picture(
                partial(progression_plots.plot_utility, steady, "value"),
                "The terms below taken together, with the level's own effect. At 0 half of the "
                "players quit, at 1 a sixth, and at 2 one in forty.",
            ),
            *(
                Picture(partial(progression_plots.plot_utility, steady, term), meaning)
                for term, meaning in _MEANINGS.items()
            ),
        ]
        text = (
            "In the model, a player goes on when enjoyment, accomplishment and the pull of later "
            "levels outweigh the cost of the effort. It sorts players into classes that weigh "
            f"these differently. The figures are averages for {self._of_sample()}."
        )
        parts: list[Any] = [text, self._classes(utility), pictures]
        own = self.summary[self.summary["class"] != "all"]
        if len(weak := own[own["learned"] < 0.5]):
            names = [f"{row['parameter']} (class {row['class']})" for _, row in weak.iterrows()]
            parts.append(
                "The data fixes the terms' sum better than the split between them, which leans on "
                f"the model's starting assumptions. Least certain: {listed(names)}."
            )
        return Section("Why they quit", parts)

    def trust(self) -> Section:
        survival, decisions = self.survival.dropna(), self.model.decisions(self.sample)
        inside = survival["observed"].between(survival["low"] - 1e-9, survival["high"] + 1e-9)
        gap = (survival["observed"] - survival["predicted"]).abs().max()
        text = (
            f"Predicted survival is within {number(round(100 * gap, 1))} percentage points of the "
            f"observed at every level, and {inside.sum():,} of {len(inside):,} levels are inside "
            "the 90% range. On the players that the model was fitted to, these checks are "
            "in-sample and flatter it"
        )
        if self.model.spec.level_effects:
            text += ": with an effect of its own for each level, it can follow almost any curve"
        methods = {
            "map": "The estimates are the posterior's mode, and their intervals are approximate.",
            "mcmc": "The estimates are posterior means. The largest R-hat is "
            f"{self.summary['r_hat'].max():.3f}, and the smallest effective sample is "
            f"{self.summary['ess'].min():,.0f} draws.",
            "given": "The parameters were given, not fitted, so intervals leave out their error.",
        }
        parts: list[Any] = [f"{text}.", methods[self.model.record.method]]
        if len(decisions):
            chance, quit = 1 - decisions["probability"], ~decisions["played"]
            picture = Picture(
                lambda ax: check_plots.plot_calibration(chance, quit, ax=ax),
                "Did players quit as often as predicted? The dots should lie on the line.",
            )
            parts.append([picture])
        return Section("How well the model fits", parts)

    def _choke_points(self) -> str:
        """Levels that lose players for reasons that the rest of the model does not hold."""
        effects = self.summary[self.summary["parameter"].str.startswith("level_effects")]
        effects = effects.assign(level=self.warmup + 1 + np.arange(len(effects)))
        if len(found := effects[effects["high"] < 0].nsmallest(5, "mean")):
            return (
                f"Look at level{'s' * (len(found) > 1)} {listed(sorted(found['level']))}: more "
                "players quit there than the effort and the game's trend explain. A bug, a "
                "paywall or a natural place to stop can all do that."
            )
        if len(effects):
            return "No level clearly loses more players than the effort and the trend explain."
        return "Fit with level effects to find the levels that lose more players than they should."

    def _search(self) -> Design | str:
        """An optimised schedule, or why there is none."""
        model, steps = self.model, self.panel.levels - self.warmup
        if not model.converged:
            return "Once the fit converges, this page will suggest a schedule of points."
        if model.spec.width * steps * model.lookahead_for(self.panel).length > _MOST_SEARCH:
            return "For a game of this size, run model.optimize_points to find a better schedule."
        try:
            return model.optimize_points(self.sample, max_change=_MAX_CHANGE, progress=False)
        except FitError as error:
            return str(error)

    def _schedule(self, design: Design) -> list[Any]:
        effect = design.effect[design.effect["class"] == "all"]
        if (largest := design.to_frame()["relative"].abs().max()) < 0.005:
            return ["The search found no schedule of points that does better than the current one."]
        text = (
            f"Move points between levels. The schedule below aims at the most {design.objective}, "
            f"keeps the total, and changes no level by more than {share(largest)}."
        )
        if self.panel.points is None and not self.model.scheduled:
            text += " No points were given, so they stand for a level's length in operations."
        low, high = (effect[end] / effect["baseline"] for end in ("low", "high"))
        signed = partial(share, signed=True)
        table = {
            "Per player past the warm-up": effect["quantity"],
            "Now": effect["baseline"],
            "Optimised": effect["scenario"],
            "Change": effect["relative"].map(signed),
            "90% interval": low.map(signed) + " to " + high.map(signed),
        }
        draw = progression_plots.plot_design
        pictures = [
            Picture(partial(draw, design, False), "The points that each level asks for."),
            Picture(partial(draw, design, True), "Their running total."),
        ]
        return [text, pd.DataFrame(table), pictures]

    def ideas(self, design: Design | None) -> Section:
        parts: list[Any] = [
            "These are the model's predictions, not the results of experiments. Try a change on a "
            "random part of your players before you rely on it.",
            self._choke_points(),
        ]
        if (early := (self.panel.quit & (self.panel.completed < self.warmup)).mean()) >= 0.05:
            parts.append(
                f"Look at the opening. {share(early)} of players quit by level {self.warmup}, in "
                "the warm-up, which the model does not explain."
            )
        found = design or self._search()
        parts += [found] if isinstance(found, str) else self._schedule(found)
        return Section("What to try", parts)

    def data(self) -> Section:
        early = int((self.panel.completed < self.warmup).sum())
        text = (
            f"Up to level {self.warmup}, the warm-up, players only form a view of their own skill. "
            "The model explains their decisions from then on."
        )
        if early:
            text += f" It learns nothing from the {early:,} who did not get that far."
        return page.reading(self.panel.summary(), text)
