"""The default model on processes that are not its own. Each is a kind of log that studios have."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from benchmarks import made_up_logs
from gamedyn_jax import engagement


@cache
def fitted(name):
    past, future, days = getattr(made_up_logs, name)()
    log = engagement.read_log(past)
    return engagement.fit(log, engagement.Spec(hidden=8), epochs=7), log, future, f"{days}D"


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("outage", 0.95, 1.05),
        ("timer_bot", 0.95, 1.05),
        pytest.param("subscriptions", 0.92, 1.08, marks=pytest.mark.long),
        ("young_game", 1 / 1.5, 1.5),
    ],
)
def test_the_total_is_near_the_truth(name, low, high):
    model, log, future, horizon = fitted(name)
    assert low < model.score(log, horizon)["activities"].sum() / len(future) < high


def test_a_bot_does_not_blur_the_other_players():
    errors = []
    for name in ("timer_bot", "outage"):
        model, log, future, _ = fitted(name)
        expected = model.score(log).set_index("player")["activities"].drop(-1, errors="ignore")
        errors.append(
            np.std(expected - future["player"].value_counts().reindex(expected.index, fill_value=0))
        )
    assert errors[0] < 1.05 * errors[1]


@pytest.mark.long
def test_renewals_fall_on_the_billing_day():
    model, log, _, _ = fitted("subscriptions")
    week = model.score(log, "7D")
    silence = (log.clock.show(log.end) - week["last_seen"]) / pd.Timedelta(days=1)
    assert week["p_return"][silence.between(24, 29)].mean() > 0.75
    assert week["p_return"][~silence.between(21, 31)].max() < 0.1


def test_activity_goes_on_declining_past_the_oldest_age_and_intervals_widen():
    model, log, _, _ = fitted("young_game")
    daily = model.forecast(log, "90D", paths=60).daily
    weeks = daily.drop(columns="day").groupby(np.arange(len(daily)) // 7).sum().iloc[:12:3]
    assert weeks["activities"].is_monotonic_decreasing
    assert (
        (weeks["activities_high"] - weeks["activities_low"]) / weeks["activities"]
    ).is_monotonic_increasing


def test_a_rise_that_all_players_shared_is_not_taken_to_go_on():
    model, log, _, _ = fitted("good_month")
    first, all_13 = (model.score(log, f"{7 * weeks}D")["activities"].sum() for weeks in (1, 13))
    assert all_13 < 1.03 * 13 * first


def test_few_of_those_who_never_paid_begin_to():
    past, future, days = made_up_logs.growing_game()
    log = engagement.read_log(past, amounts=["spend"])
    scores = (
        engagement.fit(log, engagement.Spec(hidden=8))
        .score(log, f"{days}D")
        .query("spend_past == 0")
    )
    truth = future["player"][
        (future["spend"] > 0) & future["player"].isin(scores["player"])
    ].nunique()
    assert 1 / 1.5 < scores["p_spend"].sum() / truth < 1.5
