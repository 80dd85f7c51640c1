"""The levels that matter, in sentences made from the rows of `model.level_review`."""

from typing import Any

import numpy as np
import pandas as pd

from gamedyn_jax.report.page import Card, share

FEWEST, MOST = 3, 5
ENOUGH = 20
"""Players, for a level's figures to be more than noise."""
_STANDS_OUT = 2.5
"""Standard errors by which a level must lose more players than its neighbours."""
_WORTH = 0.01
"""The least gain, as a share of the levels that players complete, that is worth a change."""


def well_known(review: pd.DataFrame) -> pd.DataFrame:
    """The levels that enough players reached, in the game's order."""
    return review[review["reached"] >= min(ENOUGH, review["reached"].max())].sort_values("level")


def levels_that_matter(review: pd.DataFrame, baseline: float) -> pd.DataFrame:
    """Those that lose clearly more than their neighbours, or are worth easing; the worst first.

    Too few are made up by those that lose the most. A player now completes `baseline` levels.
    """
    known = well_known(review).query("quit > 0")
    expected = known["reached"] * known["quit_rate_nearby"]
    known = known.assign(
        excess=known["quit"] - expected,
        stands_out=known["quit"] - expected > _STANDS_OUT * np.sqrt(expected + 1),
        worth=(known["low"] > 0) & (known["gain_if_eased"] >= _WORTH * baseline),
    )
    easing = known[known["worth"]].nlargest(MOST, "gain_if_eased").index
    losing = known[known["stands_out"]].nlargest(MOST, "excess").index
    turns = [each[rank] for rank in range(MOST) for each in (easing, losing) if rank < len(each)]
    chosen = list(dict.fromkeys(turns))[:MOST]
    rest = known.drop(chosen).nlargest(max(FEWEST - len(chosen), 0), "quit")
    return pd.concat([known.loc[chosen].sort_values("excess", ascending=False), rest])


def gain(change: float, low: float, high: float) -> str:
    """Levels per player, with their interval."""
    change, low, high = (round(value, 2) + 0.0 for value in (change, low, high))
    return f"{change:+.2f} levels per player (90% interval {low:+.2f} to {high:+.2f})"


def _lost(row: Any) -> str:
    text = f"{row.quit:,} of the {row.reached:,} who reached it ({share(row.quit_rate)})"
    if np.isnan(row.quit_rate_nearby):
        return f"{text}."
    return f"{text}, against {share(row.quit_rate_nearby)} on the levels around it."


def attempts_card(row: Any, typical: float) -> Card:
    """One level of a game of attempts, whose typical level has that pass rate."""
    part = row.lost_to_difficulty / row.quit
    if part >= 0.5:
        title, cause = "too hard", "Difficulty is the main cause."
    elif part >= 0.2:
        title, cause = "partly too hard", "Difficulty is part of the cause."
    elif row.stands_out:
        title, cause = "loses players, but not by being hard", "Difficulty is not the cause."
    else:
        title, cause = "loses many, like its neighbours", "Difficulty is not the cause."
    cause += f" {row.quit_after_loss:,} quit after a loss, and {row.quit_untried:,} never tried it."
    if row.eased_to > row.pass_rate:
        action = (
            f"Easing it to a pass rate of {share(row.eased_to)} would keep about "
            f"{row.lost_to_difficulty:,.0f} of them, and gain "
            f"{gain(row.gain_if_eased, row.low, row.high)}."
        )
    else:
        action = "It is no harder than the typical level, so there is no difficulty to take out."
    if part < 0.5 and row.quit_untried > row.quit_after_loss - row.lost_to_difficulty:
        action += " Look at what comes just before it: a paywall, a download, a chapter's end."
    elif part < 0.5:
        action += " Look at why a loss ends the game here: a crash, unclear rules, a long wait."
    passing = f"{share(row.pass_rate)} of attempts win; {share(typical)} on the typical level."
    facts = {"Players lost": _lost(row), "Pass rate": passing, "Cause": cause, "What to do": action}
    return Card(f"Level {row.level}: {title}", facts)


def effort_card(row: Any, operations: pd.Series) -> Card:
    """One level of a game of completed levels, which take these `operations` on average."""
    if row.lost_to_difficulty >= 0.1 * row.quit:
        cause = "In the model, the effort that it asks for is part of the cause."
    else:
        cause = "In the model, the effort that it asks for is not the cause."
    facts = {"Players lost": _lost(row)}
    if np.isfinite(operations[row.level]):
        facts["Effort"] = (
            f"{operations[row.level]:,.0f} operations to pass; "
            f"{operations.median():,.0f} on the typical level."
        )
    if np.isnan(row.gain_if_eased):
        facts["Cause"] = "The model has no estimate for this level."
    else:
        facts["Cause"] = cause
        facts["What to do"] = (
            f"Making it a quarter shorter would give {gain(row.gain_if_eased, row.low, row.high)}."
        ) + " Look for another reason: a bug, a paywall, a place to stop." * (not row.worth)
    title = (
        "loses more than its neighbours" if row.stands_out else "loses many, like its neighbours"
    )
    return Card(f"Level {row.level}: {title}", facts)
