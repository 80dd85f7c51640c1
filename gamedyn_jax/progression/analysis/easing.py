"""Which levels of a game of attempts are too hard, and what easing them would gain."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_choice, check_number
from gamedyn_jax.progression.analysis.attempt_summaries import DRAWS
from gamedyn_jax.progression.analysis.changes import Proposal, change_table, review_table
from gamedyn_jax.progression.data.descriptives import attempt_table
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.inference.estimate import Estimate, interval
from gamedyn_jax.progression.process import journeys
from gamedyn_jax.progression.process.parameters import Parameters

QUANTITIES = ("levels", "attempts", "operations")
# The search for the best levels to ease moves pass rates in steps of this size.
STEP = 0.025
# The review takes at least this share of its losses from a level, however easy that is.
LEAST_EASING = 0.25


def _as_array(pass_rates: Mapping[int, float], levels: int) -> np.ndarray:
    """One pass rate for each level, NaN where it is left alone."""
    if not isinstance(pass_rates, Mapping | pd.Series):
        raise InputError("Give pass_rates as a dictionary by level, such as {25: 0.4}.")
    rates = np.full(levels, np.nan)
    for level, rate in pass_rates.items():
        index = check_number("A level of pass_rates", level, 1, levels, whole=True) - 1
        rates[index] = check_number(f"The pass rate of level {level}", rate, 0.001, 1)
    return rates.clip(max=1 - 1e-5)


def _operations_per_attempt(panel: Panel) -> np.ndarray:
    """By level, over the visits that ended in a win; the last known, past everyone."""
    visits = pd.DataFrame({"operations": panel.operations, "attempts": panel.losses.completed + 1})
    totals = visits.groupby(panel.level).sum().reindex(range(1, panel.levels + 1))
    return (totals["operations"] / totals["attempts"]).ffill().fillna(1.0).to_numpy()


def what_if(estimate: Estimate, panel: Panel, pass_rates: Mapping[int, float]) -> pd.DataFrame:
    """Levels, attempts and operations per player, as things are and at other pass rates."""
    estimate.check(panel)
    rates, effort = _as_array(pass_rates, panel.levels), _operations_per_attempt(panel)

    def per_player(parameters: Parameters, rates: np.ndarray | None) -> np.ndarray:
        levels, attempts = np.asarray(journeys.totals(parameters, estimate.spec, rates), float)
        sums = np.stack([levels.sum(0), attempts.sum(0), effort @ attempts], axis=1)
        return np.vstack([sums / np.maximum(parameters.share, 1e-30)[:, None], sums.sum(0)])

    centre, draws = estimate.posterior(
        lambda at: np.stack([per_player(at, None), per_player(at, rates)]), DRAWS
    )
    return change_table(QUANTITIES, centre, draws, panel.levels)


def typical_pass_rate(table: pd.DataFrame) -> float:
    """The pass rate of the median level that players meet, from `attempt_table`."""
    tried = table.dropna()
    if not len(tried):
        raise InputError("The panel has no attempts. Give one with at least one player.")
    rate = np.quantile(tried["pass_rate"], 0.5, weights=tried["reached"], method="inverted_cdf")
    return float(np.clip(np.round(rate, 2), 0.01, 0.99))


def _ceiling(table: pd.DataFrame, pass_rate: float | None) -> float:
    if pass_rate is None:
        return typical_pass_rate(table)
    return check_number("pass_rate", pass_rate, 0.001, 0.999)


def level_review(estimate: Estimate, panel: Panel, pass_rate: float | None) -> pd.DataFrame:
    """Who quits at each level, and what raising it alone to `pass_rate` gains; the most first."""
    estimate.check(panel)
    table = attempt_table(panel)
    now, least = table["pass_rate"].to_numpy(), LEAST_EASING * (pass_rate is None)
    eased_to = np.maximum(now + least * (1 - now), _ceiling(table, pass_rate))
    harder = now < eased_to
    rates = np.where(harder, eased_to, np.nan)

    def gains(parameters: Parameters) -> np.ndarray:
        found = journeys.gains(parameters, estimate.spec, rates)
        return np.where(harder, np.array([found.levels, found.kept]), 0)

    centre, draws = estimate.posterior(gains, DRAWS)
    gain, kept = centre.clip(0)
    review = table.assign(
        lost_to_difficulty=kept.clip(max=1) * table["quit_after_loss"],
        gain_if_eased=gain,
        **interval(draws[:, 0].clip(0), gain),
        eased_to=eased_to,
    )
    return review_table(panel, review)


@dataclass(frozen=True, eq=False, repr=False)
class Easing(Proposal):
    """The few levels that are best eased.

    Attributes:
        pass_rates, current: Their new pass rates and their present ones, by level.
        effect: `what_if` of all the changes together.
        problem: Why the model behind it cannot be trusted yet, or None.
    """

    pass_rates: dict[int, float]
    current: dict[int, float]
    objective: str
    effect: pd.DataFrame
    problem: str | None = None

    def to_frame(self) -> pd.DataFrame:
        """A row per level to ease: level, current, pass_rate."""
        rows = [(level, self.current[level], rate) for level, rate in self.pass_rates.items()]
        frame = pd.DataFrame(rows, columns=["level", "current", "pass_rate"])
        return frame.assign(converged=False) if self.problem else frame

    def _heading(self) -> tuple[str, dict[str, object]]:
        return f"Pass rates that maximise {self.objective}", {
            f"level {level}": f"{self.current[level]:.0%} to {rate:.0%}"
            for level, rate in self.pass_rates.items()
        }


def allocate(gains: np.ndarray, count: int, budget: int) -> np.ndarray:
    """Steps by row of `gains[row, steps]`: up to `budget` in all, on up to `count` rows."""
    best, choices = np.zeros((count + 1, budget + 1)), []
    for row in gains:
        options = np.repeat(best[None], len(row), 0)
        for steps in range(1, min(len(row), budget + 1)):
            options[steps, 1:, steps:] = best[:-1, :-steps] + row[steps]
        choices.append(options.argmax(0).astype(np.uint8))
        best = options.max(0)
    taken = np.zeros(len(gains), int)
    for index in reversed(range(len(gains))):
        taken[index] = choices[index][count, budget]
        count, budget = count - (taken[index] > 0), budget - taken[index]
    return taken


def optimize_pass_rates(
    estimate: Estimate,
    panel: Panel,
    objective: str,
    *,
    levels: int,
    budget: float,
    ceiling: float | None,
) -> Easing:
    """Share out a rise in pass rates among a few levels, for the most levels or attempts."""
    check_choice("objective", objective, QUANTITIES[:2])
    levels = min(check_number("levels", levels, 1, 50, whole=True), panel.levels)
    budget = min(check_number("budget", budget, STEP, np.inf), levels)
    estimate.check(panel)
    table, draws = attempt_table(panel), estimate.typical(8)
    current, ceiling = table["pass_rate"].to_numpy(), _ceiling(table, ceiling)
    rises = STEP * np.arange(int(min(budget, ceiling + STEP) / STEP + 1e-9) + 1)
    rates = np.where(current < ceiling, np.minimum(current + rises[:, None], ceiling), np.nan)
    gains = np.mean(
        [
            [getattr(journeys.gains(draw, estimate.spec, row), objective) for row in rates]
            for draw in draws
        ],
        axis=0,
    )
    # Levels share their players, so gains are nearly additive, and a little more together.
    steps = allocate(np.where(np.isnan(rates), 0, gains).T, levels, int(budget / STEP + 1e-9))
    chosen = {int(index) + 1: float(rates[steps[index], index]) for index in np.flatnonzero(steps)}
    present = {level: float(current[level - 1]) for level in chosen}
    effect = what_if(estimate, panel, chosen)
    return Easing(chosen, present, objective, effect, estimate.record.problem)
