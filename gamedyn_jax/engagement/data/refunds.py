"""Refunds: a row with a negative amount is no activity, and comes off its player's purchases.

It comes off the latest purchases before it, and what is left of it off the next ones. So no mark
is negative, and a player's marks add up to their net total, or to zero if that is below zero.

A log keeps a ledger, so that its past can be shown without the refunds that came later. That is a
frame of the activities and refunds of every player who has one, in order: an index of player,
time and whether the row is a refund, and a column for each mark as the table gave it.
"""

import warnings

import numpy as np
import pandas as pd

from gamedyn_jax.core.errors import NoActivityError
from gamedyn_jax.core.tables import Table
from gamedyn_jax.engagement.data.cleaning import Rows


def check_signs(rows: Rows, table: Table, counts: list[str], amounts: list[str]) -> None:
    """Refuse negative numbers that are not plainly refunds."""
    refund = _is_refund(rows, amounts)
    for name in counts:
        remedy = "A count may be negative only in a refund, which has a negative amount."
        table.refuse(name, (rows["mark", name] < 0) & ~refund, "has negative numbers", remedy)
    for name in amounts:
        negative, positive = rows["mark", name] < 0, rows["mark", name] > 0
        cause = "is positive in rows that another, negative amount makes refunds"
        table.refuse(name, positive & refund, cause, "Give each refund a row of its own.")
        if negative.sum() > positive.sum() + 10 or refund.all():
            cause = "has more negative numbers, which are refunds, than positive ones"
            table.refuse(name, negative, cause, "Write purchases as positive numbers.")


def take_refunds(rows: Rows, amounts: list[str]) -> Rows | None:
    """Remove the refunds from the rows, and return them if there are any."""
    refund = _is_refund(rows, amounts)
    refunds = Rows({name: values[refund] for name, values in rows.columns.items()}, rows.dated)
    rows.drop("refunds", refund)
    if not len(rows["start"]):
        raise NoActivityError("The log has only refunds. Give a table with at least one activity.")
    if sessions := (refunds.columns.get("end", -np.inf) > refunds["start"]).sum():
        warnings.warn(
            f"{sessions:,} session(s) have a negative amount, so are refunds and no activity. "
            "If they were played, give their refunds rows of their own.",
            stacklevel=3,
        )
    return refunds if refund.any() else None


def _is_refund(rows: Rows, amounts: list[str]) -> np.ndarray:
    refund = np.zeros(len(rows["start"]), bool)
    for name in amounts:
        refund |= rows["mark", name] < 0
    return refund


def ledger_of(activities: pd.DataFrame, refunds: pd.DataFrame) -> pd.DataFrame:
    """The ledger of two frames of marks that are indexed by player and time."""
    both = pd.concat({False: activities, True: refunds.clip(upper=0)}, names=["refund"])
    return both.reorder_levels(["player", "time", "refund"]).sort_index()


def net_marks(ledger: pd.DataFrame) -> pd.DataFrame:
    """The activities' marks less the refunds, by player and time."""
    player = ledger.index.codes[0]
    balance = ledger.fillna(0).groupby(player).cumsum()
    # What is left of the purchases so far is the least that the balance ever is from here on.
    left = balance[::-1].groupby(player[::-1]).cummin()[::-1].clip(lower=0)
    net = left - left.groupby(player).shift(fill_value=0)
    rounding = 1e-12 * ledger.abs().groupby(player).transform("sum")
    net = ledger.mask(ledger - net > rounding, net.round(9).where(net > rounding, 0))
    return net[~net.index.get_level_values("refund").to_numpy(bool)].droplevel("refund")
