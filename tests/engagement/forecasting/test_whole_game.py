"""Newcomers, cohorts, lifetime value and scores, under known weights."""

import numpy as np
import pandas as pd
import pytest

from gamedyn_jax import InputError
from gamedyn_jax.engagement.baselines import arrivals
from tests.engagement import handmade
from tests.engagement.handmade import CUT, at, known, past

DAY = pd.Timedelta(days=1)
NOW = pd.Timestamp(CUT, tz="UTC")


def test_a_plan_adds_its_players_and_leaves_the_known_ones_alone():
    model = known("default")
    plan = pd.DataFrame(
        {"day": [CUT, "2024-03-31", "2025-01-01"], "players": [30, 12, 99], "country": "b"}
    )
    alone, whole = (model.forecast(past(), "7D", paths=30, newcomers=own) for own in (False, plan))
    pd.testing.assert_frame_equal(whole.players, alone.players)
    assert whole.daily["new_players"].tolist() == [30, 0, 12, 0, 0, 0, 0]
    assert whole.newcomers["active_players"][0] == 30 < whole.newcomers["activities"][0]
    for name in ("active_players", "spend"):
        np.testing.assert_allclose(
            whole.daily[name], alone.daily[name] + whole.newcomers[name], rtol=1e-6
        )
    added = (
        (whole.by("country")["mean"] - alone.by("country")["mean"])
        .groupby(whole.by("country")["segment"])
        .first()
    )
    assert added.tolist() == pytest.approx([0, whole.newcomers["activities"].sum()])
    assert set(whole.by(["old"] * 40)["segment"]) == {"old", "newcomers"}


def test_newcomers_come_as_they_did_lately():
    model, young = known("default"), past().before("2024-03-14")
    lately = len(young.players) / 10
    daily = model.forecast(young, "7D", newcomers=True).daily
    assert daily["new_players"].mean() == pytest.approx(lately, rel=0.5)
    assert (daily["new_players_low"] < daily["new_players_high"]).all()
    assert model.forecast(past(), "7D", newcomers=True).daily["new_players"].mean() < lately / 4


def test_arrivals_keep_their_weekdays_and_forget_a_spike():
    days = np.arange(-84, 0)
    usual = np.where(np.arange(-84, 14) % 7 == 2, 200.0, 100.0)
    history = pd.Series(np.random.default_rng(0).poisson(usual[:84]), days)
    history[[-60, -30, -4]] *= 8
    mean, wander = arrivals.forecast(history, history * 0, np.arange(14))
    np.testing.assert_allclose(mean[7:], usual[-7:], rtol=0.3)
    assert (wander > 0).all()


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"day": ["2024-03-01"], "players": [1]}, "before the log's end"),
        ({"day": [CUT], "players": [-1]}, "0 or more"),
        ({"day": [CUT], "players": [1], "country": ["z"]}, "country 'z'"),
        ({"day": [CUT], "players": [1], "channel": ["ads"]}, "'channel' is not an attribute"),
        ({"day": [CUT], "players": [1e12]}, "limit"),
        ({"day": [CUT]}, "players"),
        ("yes", "newcomers=True"),
    ],
)
def test_a_bad_plan_is_refused(plan, message):
    with pytest.raises(InputError, match=message):
        known("default").forecast(past(), newcomers=plan)


def test_cohorts_count_what_was_seen_and_simulate_the_rest():
    model, log, paths = known("default"), past(), 30
    table = model.cohorts(log, ["week", "country"], [1, 20], paths=paths).set_index(
        ["cohort", "day"]
    )
    real = log.to_frame().assign(spend=lambda x: x["spend"].mask(x["open"], 0))
    born = real.groupby("player")["time"].min().dt.floor("D")
    week = (born - born.dt.day_of_week * DAY).dt.strftime("%Y-%m-%d")
    label = week + ", " + log.attributes["country"].to_numpy()
    drawn = model.simulate(log, "14D", paths=paths)
    rows = pd.concat([real.merge(pd.DataFrame({"path": range(paths)}), how="cross"), drawn])
    age, cohort = (rows["time"] - rows["player"].map(born)) // DAY, rows["player"].map(label)
    for (name, day), found in table.iterrows():
        own, size = (cohort == name), (label == name).sum() * paths
        active = len(rows[own & (age == day)].drop_duplicates(["player", "path"]))
        assert found["retention"] == pytest.approx(active / size, abs=0.01)
        assert found["spend"] == pytest.approx(
            rows["spend"][own & (age <= day)].sum() / size, rel=0.02
        )
        assert found["observed"] == (born[label == name].max() + day * DAY < NOW)
        assert (found["spend_low"] == found["spend_high"]) == found["observed"]
    assert not table["observed"].all()


def test_lifetime_value_discounts_each_purchase_from_its_own_time():
    model, log = known("default"), past()
    value = model.lifetime_value(log, "spend", "14D", discount=5, paths=30, level=0.5).set_index(
        "player"
    )
    rows = model.simulate(log, "14D", paths=30)
    worth = rows["spend"] / 6 ** ((rows["time"] - NOW) / DAY / 365.25)
    by_path = (
        worth.groupby([rows["player"], rows["path"]])
        .sum()
        .unstack()
        .reindex(value.index, columns=range(30))
        .fillna(0)
    )
    np.testing.assert_allclose(value["value"], by_path.mean(axis=1), rtol=1e-4)
    np.testing.assert_allclose(
        value["high"], np.quantile(by_path, 0.75, 1, method="inverted_cdf"), rtol=1e-4
    )
    np.testing.assert_allclose(
        value["past"], log.to_frame().query("~open").groupby("player")["spend"].sum()
    )
    with pytest.raises(InputError, match="no quantity 'gold'"):
        model.lifetime_value(log, "gold")


@pytest.mark.parametrize("name", ["default", "paper"])
def test_scores_agree_with_the_forecast_and_say_who_is_away(name):
    model, log = known(name), past()
    scores, forecast = model.score(log), model.forecast(log).players
    for quantity in ("p_return", "activities", "hours", "purchases"):
        assert scores[quantity].sum() == pytest.approx(forecast[quantity].sum(), rel=0.2)
    assert (scores["p_spend"] <= scores["p_return"] + 1e-6).all()
    assert (scores["last_seen"] == log.to_frame().groupby("player")["time"].max().to_numpy()).all()
    silent = model.score(log.observed(log.until + 24 * 30))
    away = (at(24 * 54) - scores["last_seen"].dt.floor("D")) // DAY
    assert (silent["reason"].str.extract(r"Away for (\d+) days")[0].astype(int) == away).all()


def test_a_mark_that_every_activity_has_is_as_likely_as_a_return():
    def always(weights, scaler):
        weights["marks"]["heads"][0]["bias"][0] = 9.0

    scores = handmade.model_of(past(), handmade.SPECS["default"], edit=always).score(past())
    np.testing.assert_allclose(scores["p_hours"], scores["p_return"], atol=2e-3)
