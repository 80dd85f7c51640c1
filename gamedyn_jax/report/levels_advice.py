"""The levels that matter, in sentences made from the rows of `model.level_review`."""

from typing import Any

import numpy as np
import pandas as pd

from gamedyn_jax.report.page import Card, listed, share

FEWEST, MOST = 3, 5
ENOUGH = 20
"""Players, for a level's figures to be more than noise."""
_STANDS_OUT = 3
"""Standard errors by which a level must lose more than its neighbours, besides twice as many."""
_WORTH = 0.01
"""The least gain, as a share of the levels that players complete, that is worth a change."""
_MAINLY, _PARTLY = 0.5, 0.3
"""Shares of a level's quitters from which its difficulty is the main cause, and one cause."""
_ORDINARY = "loses many, but does not stand out"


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
        stands_out=known["quit"] - expected
        > np.maximum(_STANDS_OUT * np.sqrt(expected + 1), expected),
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


def _blame(row: Any, typical: float) -> float:
    """The share of a level's quitters who are lost because it is harder than the typical one."""
    return row.lost_to_difficulty / row.quit * (row.pass_rate < typical)


def verdict(chosen: pd.DataFrame, typical: float | None) -> str:
    """The levels that matter, in a sentence or two. `typical` is a pass rate, if there are any."""

    def named(levels: list[int], one: str, several: str) -> str:
        if len(levels) > 1:
            return f" Levels {listed(levels)} {several}."
        return f" Level {levels[0]} {one}." if levels else ""

    rows = list(chosen.query("stands_out or worth").itertuples())
    hard = [row.level for row in rows if typical and _blame(row, typical) >= _PARTLY]
    other = [row.level for row in rows if row.stands_out and row.level not in hard]
    why = ", for another reason" * bool(hard) or ", but not by being hard" * bool(typical)
    return named(hard, "loses players by being hard", "lose players by being hard") + named(
        other, f"loses more than its neighbours{why}", f"lose more than their neighbours{why}"
    )


def attempts_card(row: Any, typical: float) -> Card:
    """One level of a game of attempts, whose typical level has that pass rate."""
    blame = _blame(row, typical)
    if blame >= _MAINLY:
        title, cause = "too hard", "Difficulty is the main cause."
    elif blame >= _PARTLY:
        title, cause = "partly too hard", "Difficulty is part of the cause."
    else:
        title = "loses players, but not by being hard" if row.stands_out else _ORDINARY
        cause = "Difficulty is not the cause" + (
            ": it is no harder than the typical level." if row.pass_rate >= typical else "."
        )
    if row.quit_untried:
        cause += f" {row.quit_after_loss:,} quit after a loss; {row.quit_untried:,} never tried it."
    else:
        cause += " All who quit did so after a loss."
    steps = []
    if row.eased_to > row.pass_rate:
        steps.append(
            f"Easing it to a pass rate of {share(row.eased_to)} would keep about "
            f"{row.lost_to_difficulty:,.0f} of them, and gain "
            f"{gain(row.gain_if_eased, row.low, row.high)}."
        )
    if not (row.stands_out or row.worth):
        title = _ORDINARY
    elif blame < _MAINLY:
        advice = (
            "what comes just before it: a paywall, a download, a chapter's end"
            if row.quit_untried > row.quit_after_loss - row.lost_to_difficulty
            else "why a loss ends the game here: a crash, unclear rules, a long wait"
        )
        steps.insert(len(steps) * (blame >= _PARTLY), f"Look at {advice}.")
    facts = {"Players lost": _lost(row)}
    if np.isfinite(row.pass_rate):
        facts["Pass rate"] = (
            f"{share(row.pass_rate)} of attempts win; {share(typical)} on the typical level."
        )
    facts |= {"Cause": cause, "What to do": " ".join(steps)}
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
        )
        if row.stands_out and not row.worth:
            facts["What to do"] += " Look for another reason: a bug, a paywall, a place to stop."
    title = "loses more than its neighbours" if row.stands_out else _ORDINARY
    return Card(f"Level {row.level}: {title}", facts)
