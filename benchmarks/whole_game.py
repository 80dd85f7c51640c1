"""Daily active players with newcomers, and the newest cohort's retention, beside the cohort curve.

python -m benchmarks.whole_game --data DIR
"""

import argparse

import numpy as np
import pandas as pd

from benchmarks import made_up_logs
from benchmarks.accuracy import show
from benchmarks.datasets import load
from gamedyn_jax import engagement
from gamedyn_jax.engagement import Log, Model
from gamedyn_jax.engagement.baselines.cohort_curve import cohort_curve, last_week, retention

WINDOWS = {
    "dodge": ("28D", ("2015-06-01", "2015-09-01", "2015-12-01", "2016-03-01")),
    "social": ("14D", ("2013-07-04", "2013-07-18")),
}
AGES = (7, 21)


def daily(model: Model, log: Log, cutoff: str, horizon: str) -> dict[str, float]:
    """Each method's absolute errors in daily active players, over the actual ones."""
    past, actual = (
        log.before(cutoff),
        engagement.daily_actuals(log, cutoff, horizon, newcomers=True),
    )
    plan, state = (
        actual[["day", "new_players"]].rename(columns={"new_players": "players"}),
        model.state(past),
    )
    methods = {
        "model, given installs": model.forecast(
            state, horizon, newcomers=plan, progress=False
        ).daily,
        "curve, given installs": cohort_curve(past, horizon, plan["players"]),
        "model": model.forecast(state, horizon, newcomers=True, progress=False).daily,
        "curve": cohort_curve(past, horizon),
        "last week": last_week(past, horizon),
    }
    truth = actual["active_players"]
    return {
        name: (own["active_players"] - truth).abs().sum() / truth.sum()
        for name, own in methods.items()
    }


def newest(model: Model, log: Log, cutoff: str) -> pd.DataFrame:
    """The retention of the last week's newcomers, on days that none of them has reached."""
    past, first = log.before(cutoff), log.start[log.offsets[:-1]]
    new = (first >= past.end - 7 * 24) & (first < past.end)
    cohort, later = past.select(np.isin(past.players, log.players[new])), log.select(new)
    age = later.start // 24 - (first[new] // 24)[later.owner]
    found = model.cohorts(cohort, "day", AGES)
    share = (found["retention"] * found["players"]).groupby(found["day"]).sum() / new.sum()
    actual = [len(np.unique(later.owner[age == day])) for day in AGES]
    table = pd.DataFrame({"day": AGES, "players": new.sum(), "active": actual})
    table["model"], table["curve"] = (
        own * new.sum() / table["active"] - 1 for own in (share.to_numpy(), retention(past, AGES))
    )
    return table[past.end + 24 * table["day"] <= log.end]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the folder that holds the real logs")
    data, errors = parser.parse_args().data, []
    game = made_up_logs.growing_game(players=60_000)
    log, cutoff = (
        engagement.read_log(pd.concat(game[:2])),
        str(made_up_logs.START + 60 * made_up_logs.DAY),
    )
    cohorts = [
        newest(engagement.fit(log.before(cutoff), progress=False), log, cutoff).assign(
            log="made up"
        )
    ]
    for name, (horizon, cutoffs) in WINDOWS.items():
        log = load(name, data)
        for cutoff in cutoffs:
            model = engagement.fit(log.before(cutoff), progress=False)
            errors.append({"log": name, "cutoff": cutoff} | daily(model, log, cutoff, horizon))
            cohorts.append(newest(model, log, cutoff).assign(log=name, cutoff=cutoff))
    show("Daily active players", table := pd.DataFrame(errors))
    show("Over the cut-offs", table.groupby("log").mean(numeric_only=True).reset_index())
    show("The newest cohort: the error of its retention", pd.concat(cohorts))


if __name__ == "__main__":
    main()
