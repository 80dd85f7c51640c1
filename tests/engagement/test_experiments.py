import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.stats import gamma

from gamedyn_jax import InputError, engagement
from gamedyn_jax.engagement import experiment, experiments
from gamedyn_jax.engagement.analysis.experiment import compare

START, SINCE = pd.Timestamp("2024-01-01"), "2024-01-15"
PLAYERS = 300


def world(seed, lift=0.8):
    """Rows of two weeks before a test and two within it, each player's arm, and their rates."""
    rng = np.random.default_rng(seed)
    rates = rng.gamma(0.7, 10, PLAYERS)
    treated = rng.random(PLAYERS) < 0.5
    counts = rng.poisson([rates, rates * np.where(treated, lift, 1)])
    half, player = (np.repeat(index.ravel(), counts.ravel()) for index in np.indices(counts.shape))
    time = START + pd.to_timedelta(14 * (half + rng.random(len(half))), "D")
    rows = pd.DataFrame({"player": player, "time": time, "spend": rng.exponential(2, len(half))})
    return rows, dict(enumerate(np.where(treated, "new", "control").tolist())), rates


def read(rows, **options):
    return engagement.read_log(rows, amounts="spend", observed_until="2024-01-29", **options)


def test_without_a_past_it_is_the_ratio_of_means_with_absent_players_as_zeros():
    rows, arms, _ = world(0)
    arms |= {1000: "new", 1001: "new", 0: None}
    found = experiment(read(rows), arms).set_index("quantity")
    sums = rows.groupby("player")["spend"].agg(activities="size", spend="sum")
    groups = sums.reindex(list(arms), fill_value=0).groupby(pd.Series(arms))
    means, errors = groups.mean(), groups.sem() / groups.mean()
    assert found["arm"].tolist() == ["new", "new"]
    np.testing.assert_allclose(found["ratio"], means.loc["new"] / means.loc["control"], rtol=1e-9)
    margin = 1.65 * np.sqrt((errors**2).sum())
    np.testing.assert_allclose(np.log(found["high"] / found["ratio"]), margin, rtol=0.01)


def test_a_good_forecast_narrows_the_interval_and_a_wrong_one_biases_nothing():
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        rates, treated = rng.gamma(0.7, 10, PLAYERS), rng.random(PLAYERS) < 0.5
        arms = pd.Series(pd.Categorical(treated))
        # The effect falls on the keenest players alone, who make up a known share of all play.
        lift = 1 - treated * (rates > 10) * 0.2 / gamma.sf(10, 1.7, scale=10)
        outcome = pd.DataFrame({"activities": rng.poisson(rates * lift)})
        for name, forecast in {"true": rates, "wrong": 50 / (1 + rates)}.items():
            predictors = [pd.DataFrame({"activities": forecast})]
            found.append(compare(arms, outcome, predictors, rates < 0).assign(forecast=name))
    found = pd.concat(found).eval("width = high - low").eval("holds = low < 0.8 < high")
    means = found.groupby("forecast")[["ratio", "width", "holds"]].mean()
    # Of 200 sound 90% intervals, the share that hold has a standard error of 0.021.
    assert means["holds"].between(0.83, 0.97).all()
    assert means.loc["true", "ratio"] == pytest.approx(0.8, abs=0.01)
    assert means.loc["wrong", "ratio"] == pytest.approx(0.8, abs=0.025)
    assert means.loc["true", "width"] < 0.45 * means.loc["wrong", "width"]


def test_every_way_to_give_arms_agrees():
    rows, arms, _ = world(1)
    log = read(rows.assign(variant=rows["player"].map(arms)), attributes="variant")
    own = pd.Series(arms)[log.players]
    frame = own.rename_axis("player").reset_index(name="segment")
    forms = [own.to_dict(), own.tolist(), own.astype("category"), "variant", frame[::-1]]
    forms += [pd.concat([frame, frame]).rename(columns={"segment": "arm"}).astype(str)]
    first, *others = (experiment(log, form, SINCE, model=False) for form in forms)
    for other in others:
        pd.testing.assert_frame_equal(other, first)
    flipped = experiment(log, own == "new", SINCE, control=True, model=False)
    np.testing.assert_allclose(flipped["high"], 1 / first["low"])


def test_the_horizon_ends_the_test():
    rows, arms, _ = world(2)
    arms = {player: "other" if player % 3 == 0 else arm for player, arm in arms.items()}
    found = experiment(read(rows), arms, SINCE, horizon="7D", model=False)
    assert found["arm"].tolist() == ["new", "new", "other", "other"]
    expected = experiment(read(rows).before("2024-01-22"), arms, SINCE, model=False)
    pd.testing.assert_frame_equal(found, expected)


def test_arms_out_of_balance_are_named():
    rows, arms, rates = world(3)
    log, uneven = read(rows), {player: "new" if player % 4 else "control" for player in arms}
    with warnings.catch_warnings(action="error"):
        experiment(log, arms, SINCE, model=False)
        experiment(log, uneven, SINCE, shares={"new": 75, "control": 25}, model=False)
    with pytest.warns(UserWarning, match="sizes are out of balance: control 75, new 225"):
        experiment(log, uneven, SINCE, model=False)
    chosen = dict(enumerate(np.where(rates > np.median(rates), "new", "control")))
    with pytest.warns(UserWarning, match="pasts are out of balance"):
        experiment(log, chosen, SINCE, model=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"control": "A"}, "one of 'control', 'new'"),
        ({"arms": {"x": "control"}}, "none of the log's players"),
        ({"arms": {1: "control", 2: "control", 3: "new"}}, "at least two players"),
        ({"arms": pd.Series(["control", "new"], [1, 1])}, "Player 1 is in several arms"),
        ({"arms": ["control", "new"]}, "one arm for each"),
        ({"arms": "variant"}, "no attribute"),
        ({"since": "2024-02-01"}, "before the test does"),
        ({"horizon": "15D"}, "before the test does"),
        ({"shares": {"new": 1}}, "`shares` must map"),
        ({"model": "model.gamedyn"}, "`model` must"),
    ],
)
def test_an_unclear_test_is_refused(options, message):
    rows, arms, _ = world(0)
    with pytest.raises(InputError, match=message):
        experiment(read(rows), **{"arms": arms, "since": SINCE, "model": False} | options)


@pytest.mark.long
def test_the_model_knows_nothing_of_the_test(monkeypatch):
    rows, arms, _ = world(4)
    log, models = read(rows.assign(variant=rows["player"].map(arms)), attributes="variant"), []

    def quick(past, **options):
        assert past.end == log.clock.time(SINCE) and past.attributes.columns.empty
        models.append(engagement.fit(past, epochs=1, **options))
        return models[0]

    monkeypatch.setattr(experiments, "fit", quick)
    found = experiment(log, arms, SINCE, progress=False)
    assert found["ratio"].tolist() == pytest.approx([0.8, 0.8], abs=0.12)
    again = experiment(read(rows), arms, SINCE, model=models[0], progress=False)
    pd.testing.assert_frame_equal(again, found)
    with pytest.raises(InputError, match="has seen the test"):
        experiment(log, arms, "2024-01-14", model=models[0])
