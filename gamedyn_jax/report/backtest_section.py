"""The forecast report's section on how far the same forecast was off."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gamedyn_jax.engagement.analysis import hindsight
from gamedyn_jax.engagement.backtesting import Backtest
from gamedyn_jax.report import page
from gamedyn_jax.report.check_plots import plot_backtest, plot_calibration
from gamedyn_jax.report.findings import Findings
from gamedyn_jax.report.page import Picture, Section, heads, share

_TITLE = "Can I trust it?"
_MUCH_WORSE = 1.5
_PEERS = {"cohort curve": "A cohort curve", "last week": "The last week repeated"}


def backtest_section(found: Findings) -> Section:
    """The errors by day, of the newest cohort and per player, each beside simpler methods'."""
    checked = found.backtest
    if checked is None or checked.empty:
        text = (
            "This forecast has not been checked against what happened. A backtest needs a log of "
            "all players that is one and a half times as long as the forecast. The command then "
            "runs one by itself; in Python, give the report the result of engagement.backtest."
        )
        return Section(_TITLE, [text])
    parts = [_fairness(found, checked), *_days(found, checked), *_cohort(checked)]
    return Section(_TITLE, [*parts, *_players(found, checked)])


def beaten(found: Findings) -> list[str]:
    """A caution for each figure of the headline that a simple method got much nearer to."""
    if found.backtest is None or found.backtest.daily.empty:
        return []
    errors = hindsight.daily_errors(found.backtest.daily, ["quantity", "method"])
    cautions = []
    for name in ("active_players", found.watchlist.value):
        own = errors[errors["quantity"] == name].set_index("method")["error"]
        peers = own.reindex(list(_PEERS)).dropna()
        if len(peers) and own["model"] > _MUCH_WORSE * peers.min():
            cautions.append(
                f"{_PEERS[peers.idxmin()]} was nearer to the daily {found.label(name)} in the "
                f"check: {share(peers.min())} off, against this model's {share(own['model'])}."
            )
    return cautions


def _fairness(found: Findings, checked: Backtest) -> str:
    log, fitted = found.trial.past, found.trial.model.fitted
    if not found.checks_itself:
        cutoffs = [found.when(log.clock.time(own)) for own in checked["cutoff"].unique()]
        return (
            f"The model was fitted again on the log as it stood on {page.listed(cutoffs)}, and "
            "that forecast was compared with what followed. This is a fair test, but of "
            f"{'one period' if len(cutoffs) == 1 else 'a few periods'} only."
        )
    if fitted.saw_beyond(np.arange(len(fitted.players)), log.end).any():
        return (
            "The model was trained on part of the forecast period, so this check is in-sample and "
            "flatters it."
        )
    return "The model never saw the forecast period, so this is a fair test, of one period."


def _days(found: Findings, checked: Backtest) -> list[Any]:
    if checked.daily.empty:
        return []
    errors = hindsight.daily_errors(checked.daily, ["quantity", "method"]).dropna(subset="error")
    own = errors[errors["method"] == "model"].set_index("quantity")
    table = {"Quantity": own.index.map(found.label), "This model": own["error"].map(share)}
    for method, title in _PEERS.items():
        if len(peer := errors[errors["method"] == method].set_index("quantity")):
            table[title] = peer["error"].reindex(own.index).map(share)
    table["This model's total"] = own["total_error"].map(partial(share, signed=True))
    table["Inside its interval"] = own["covered"].map(share)
    text = (
        f"How far off each method was on an average {found.day}, as a share of what happened: the "
        "smaller the better. Then how far off the model's total was, and how often what happened "
        "was inside its interval."
    )
    pictures = [
        Picture(partial(plot_backtest, checked, name), f"The check of {found.label(name)}.")
        for name in ("active_players", found.watchlist.value)
    ]
    return [text, pd.DataFrame(table), pictures]


def _cohort(checked: Backtest) -> list[str]:
    rows = checked.cohorts[checked.cohorts["quantity"] == "retention"]
    if rows.empty:
        return []
    rows = rows[rows["cutoff"] == rows["cutoff"].max()]
    days = [
        f"{share(row.forecast)} on day {row.day}, when it was {share(row.actual)}"
        for row in rows.itertuples()
    ]
    return [
        f"For the {rows['players'].iloc[0]:,} newest players, the retention was forecast at "
        f"{'; '.join(days)}."
    ]


def _players(found: Findings, checked: Backtest) -> list[Any]:
    players, value = checked.players.dropna(subset="returned"), found.watchlist.value
    text = (
        f"Of the known players, about {heads(players['p_return'].sum())} were expected back, and "
        f"{players['returned'].sum():,.0f} came."
    )
    auc = checked.ranking.groupby("method")["auc"].mean()
    if np.isfinite(auc["model"]):
        text += (
            f" The model put a player who came back above one who did not {auc['model']:.1%} of "
            f"the time; going by the last visit alone does so {auc['last seen']:.1%} of the time."
        )
    peers = checked[(checked["quantity"] == value) & (checked["method"] != "model")]
    names = {"last window": "the last period repeated", "BG/NBD": "the standard BG/NBD model"}
    verdicts = [
        f"{row.pooled:.2f} times that of {names[row.method]}"
        + ("" if row.pooled_high < 1 or row.pooled_low > 1 else ", which is no clear difference")
        for row in peers.dropna(subset="pooled").drop_duplicates("method").itertuples()
    ]
    if verdicts:
        text += f" Its error in each player's {value} (RMSE) was {'; and '.join(verdicts)}."
    picture = Picture(
        lambda ax: plot_calibration(players["p_return"], players["returned"], ax=ax),
        "Did players return as often as predicted? The dots should lie on the line.",
    )
    return [text, [picture]]
