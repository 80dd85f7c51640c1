"""How the effect of a change to the game is laid out and shown."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gamedyn_jax.core.display import as_html, as_text
from gamedyn_jax.progression.data.descriptives import quit_table
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.inference.estimate import interval

REVIEW = (
    *("level", "reached", "pass_rate", "quit_after_loss", "quit_untried", "lost_to_difficulty"),
    *("gain_if_eased", "low", "high", "eased_to", "quit", "quit_rate", "quit_rate_nearby"),
)


def change_table(
    quantities: Sequence[str], centre: np.ndarray, draws: np.ndarray, levels: int
) -> pd.DataFrame:
    """`what_if`'s table, from `(before and after, classes and all, quantities)` and its draws."""
    names = [*range(centre.shape[1] - 1), "all"]
    baseline, scenario = centre.reshape(2, -1)
    # The delta method knows nothing of how many levels there are.
    draws = draws.clip(0, np.where(np.array(quantities) == "levels", levels, np.inf))
    frame = pd.DataFrame(
        [(name, quantity) for name in names for quantity in quantities],
        columns=["class", "quantity"],
    )
    return frame.assign(
        baseline=baseline,
        scenario=scenario,
        change=(change := scenario - baseline),
        **interval((draws[:, 1] - draws[:, 0]).reshape(len(draws), -1), change),
        relative=change / np.maximum(baseline, 1e-300),
    )


def review_table(panel: Panel, found: pd.DataFrame) -> pd.DataFrame:
    """`level_review`'s table, from what a model `found` for each level; the greatest gain first."""
    counts = quit_table(panel)
    table = counts.join(found[found.columns.difference(counts.columns)]).reindex(columns=REVIEW)
    return table.sort_values("gain_if_eased", ascending=False, kind="stable", ignore_index=True)


class Proposal(ABC):
    """A change that an optimiser found, which shows itself with its effect."""

    effect: pd.DataFrame
    problem: str | None

    @abstractmethod
    def _heading(self) -> tuple[str, dict[str, object]]:
        """A title, and the change in a few facts."""

    def _shown(self) -> tuple[str, dict[str, object]]:
        title, facts = self._heading()
        for row in self.effect[self.effect["class"] == "all"].itertuples():
            change = f"{row.baseline:,.2f} to {row.scenario:,.2f} ({row.relative:+.1%})"
            facts[f"{row.quantity} per player"] = change
        return title, {"warning": self.problem, **facts} if self.problem else facts

    def __repr__(self) -> str:
        return as_text(*self._shown())

    def _repr_html_(self) -> str:
        return as_html(*self._shown())
