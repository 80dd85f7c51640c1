"""Refunds: a row with a negative amount is no activity, and comes off its player's purchases.

It comes off the latest purchases before it, and what is left of it off the next ones. So no mark
is negative, and a player's marks add up to their net total, or to zero if that is below zero.

A log keeps a ledger, so that its past can be shown without the refunds that came later. That is a
frame of the activities and refunds of every player who has one, in order: an index of player,
time and whether the row is a refund, and a column for each mark as the table gave it.
"""

import pandas as pd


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
