import logging
import subprocess
import sys
from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest

import gamedyn_jax as gd
from gamedyn_jax import FitError, InputError, engagement
from gamedyn_jax.core import checkpoint
from gamedyn_jax.engagement.training import initial, schedule
from tests.engagement import handmade

SMALL = engagement.Spec(hidden=8)


def bare(times, scale=1.0, **options):
    """An undated log from each player's times."""
    rows = [(player, time * scale) for player, own in enumerate(times) for time in own]
    return engagement.read_log(pd.DataFrame(rows, columns=["player", "time"]), **options)


def poisson_times(players=60, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.uniform(0, 100, 2 + rng.poisson(rng.uniform(5, 50))) for _ in range(players)]


def same_weights(first, second):
    leaves = (jax.tree.leaves(model.parameters) for model in (first, second))
    return all(np.array_equal(a, b) for a, b in zip(*leaves, strict=True))


@cache
def example():
    log = engagement.example_log(300)
    return log, engagement.fit(log.before("2024-05-06"), epochs=12)


def test_a_fit_beats_the_constant_predictor_on_later_activities():
    log, model = example()
    table = model.evaluate(log, since="2024-05-06").set_index(["target", "metric"])
    gain = table["model"] - table["constant"]
    assert (gain.xs("log_likelihood", level="metric") > 0.05).all()
    assert (gain.xs("rmse", level="metric") < 0).all()
    assert list(model.history["epoch"].round()) == list(range(1, 13))


def test_a_forecast_beats_the_last_window():
    log, model = example()
    past = log.before("2024-05-06")
    result, actual = model.forecast(past, "14D", paths=40), engagement.actuals(log, "2024-05-06")
    last = np.bincount(past.owner, past.start >= past.end - 14 * 24)
    errors = [
        np.mean((x - actual["activities"]) ** 2) for x in (result.players["activities"], last)
    ]
    assert errors[0] < 0.9 * errors[1]
    assert result.totals["mean"][0] == pytest.approx(actual["activities"].sum(), rel=0.12)
    assert result.daily["activities"].sum() == pytest.approx(result.players["activities"].sum())


def test_the_planted_match_effect_is_found():
    log, model = example()
    total = model.what_if(log, None, paths=10).totals.iloc[0]
    truth = engagement.example_match_effect(300).iloc[0]
    assert total["change"] == pytest.approx(truth["change"], rel=0.3)


def test_segments_are_median_splits_that_follow_behaviour():
    log, model = example()
    segments = model.segments(log).set_index("player")
    means = log.to_frame().groupby("player")[["hours", "purchases"]].mean()
    assert abs(segments[["high_play", "high_purchase"]].mean() - 0.5).max() < 0.01
    assert segments["play"].corr(means["hours"], "spearman") > 0.8
    assert segments["purchase"].corr(means["purchases"], "spearman") > 0.8
    assert (segments["taste"] == "buyer").equals(segments["high_purchase"] & ~segments["high_play"])


def test_the_time_unit_changes_nothing():
    results = []
    for scale in (1.0, 86400.0):
        log = bare(poisson_times(), scale)
        model = engagement.fit(log, SMALL, epochs=10)
        frame, players = (
            model.log_likelihood(log),
            model.forecast(log, 10 * scale, paths=10).players,
        )
        results.append((frame["total"] + frame["events"] * np.log(scale), players["activities"]))
    np.testing.assert_allclose(results[0][0], results[1][0], rtol=1e-4)
    np.testing.assert_allclose(results[0][1], results[1][1], atol=0.11)


@pytest.mark.parametrize(
    "times",
    [
        pytest.param([np.arange(30.0)] * 25, id="constant gaps", marks=pytest.mark.long),
        pytest.param([[1.5, 1.5, 1.5, 2.25, 2.25, 7.125]] * 3, id="tied times"),
        pytest.param([[0.123, 5.321]] + [[float(i)] for i in range(30)], id="one-event players"),
        pytest.param(poisson_times(1), id="one player"),
    ],
)
def test_awkward_logs_give_finite_results(times, monkeypatch):
    monkeypatch.setattr(schedule, "_MOST_ROUNDS", 3)
    log = bare(times)
    model = engagement.fit(log, SMALL)
    assert np.isfinite(model.log_likelihood(log)["total"]).all()
    players = model.forecast(log, 5, paths=20).players.set_index("player")
    assert np.isfinite(players).all(axis=None) and players["activities"].max() < 50


def test_a_horizon_far_beyond_the_log_is_refused():
    log = bare(poisson_times())
    with pytest.raises(InputError, match="limit"):
        engagement.fit(log, SMALL, epochs=1).forecast(log, 1e9)


@pytest.mark.long
def test_double_precision_agrees_with_single():
    log = bare(poisson_times())
    single = engagement.fit(log, SMALL, epochs=1)
    expected = single.log_likelihood(log)["total"], single.forecast(log, 5, paths=5).players
    with jax.enable_x64():
        np.testing.assert_allclose(single.log_likelihood(log)["total"], expected[0], rtol=1e-4)
        players = single.forecast(log, 5, paths=5).players
        np.testing.assert_allclose(players["activities"], expected[1]["activities"], atol=0.21)


def test_a_log_in_which_nobody_returns_is_refused():
    with pytest.raises(InputError, match="second activity"):
        engagement.fit(bare([[1.0], [2.0]]))


def test_silence_after_the_last_activity_counts():
    rng = np.random.default_rng(0)
    log = bare([rng.uniform(0, rng.choice([30, 100]), 30) for _ in range(80)], observed_until=100)
    players = engagement.fit(log, SMALL, epochs=60).forecast(log, 10, paths=50).players
    gone = log.start[log.offsets[1:] - 1] < 30
    assert players["p_return"][gone].mean() < 0.2 < 0.7 < players["p_return"][~gone].mean()


def test_a_log_of_dates_has_at_most_one_activity_a_day_and_zeros_stay_zero():
    rng = np.random.default_rng(0)
    player, day = np.nonzero(rng.random((40, 60)) < 0.7)
    frame = pd.DataFrame({"player": player, "time": handmade.at(24 * day).date, "gifts": 0})
    log = engagement.read_log(frame, counts=["gifts"])
    rows = engagement.fit(log, SMALL, epochs=150).simulate(log, "14D", paths=20)
    assert not rows.duplicated(["player", "path", "time"]).any()
    assert (rows["time"] == rows["time"].dt.floor("D")).all()
    assert rows["time"].min() == handmade.at(24 * 60)
    assert len(rows) / (40 * 14 * 20) == pytest.approx(0.7, abs=0.06)
    assert rows["gifts"].mean() < 1e-3


def test_a_fit_that_goes_non_finite_says_where(monkeypatch):
    def broken(*arguments):
        weights = sound(*arguments)
        weights["level"]["bias"][0] = np.nan
        return weights

    sound = initial.initial_weights
    monkeypatch.setattr(initial, "initial_weights", broken)
    with pytest.raises(FitError, match="intensity at activities, in round 1"):
        engagement.fit(bare(poisson_times()), SMALL)


@pytest.mark.parametrize(
    ("epochs", "stop"), [(None, 2), pytest.param(None, 4, marks=pytest.mark.long), (6, 3)]
)
def test_an_interrupted_fit_resumes_to_the_same_model(tmp_path, monkeypatch, epochs, stop):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_WRITES", 0)
    monkeypatch.setattr(schedule, "_MOST_ROUNDS", 3)
    log, path, record = bare(poisson_times()), tmp_path / "fit.checkpoint", schedule.Run._record

    def interrupted(run, *arguments):
        record(run, *arguments)
        if len(run.progress.history) == stop:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(schedule.Run, "_record", interrupted)
        engagement.fit(log, SMALL, epochs=epochs, checkpoint=path)
    with monkeypatch.context() as patch:
        patch.setattr(
            initial,
            "random_weights",
            lambda spec, scaler, seed, draw=initial.random_weights: draw(spec, scaler, 99),
        )
        resumed = engagement.fit(log, SMALL, epochs=epochs, checkpoint=path)
    assert same_weights(resumed, engagement.fit(log, SMALL, epochs=epochs))
    for name, value in {"seed": 1, "validation": bare(poisson_times(seed=1))}.items():
        with pytest.raises(InputError, match=f"a fit with other {name}"):
            engagement.fit(log, SMALL, epochs=epochs, checkpoint=path, **{name: value})


def test_new_data_of_a_similar_size_compiles_nothing(caplog):
    def work(log):
        model = engagement.fit(log, SMALL, epochs=2)
        model.forecast(log, 5, paths=len(log.players))
        engagement.EffectsModel(model, log)

    work(bare(poisson_times()))
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        work(bare(poisson_times(70, seed=1)))
    assert "Compiling" not in caplog.text


def test_specs_are_chosen_on_the_validation_split():
    split = engagement.split_log(bare(poisson_times()), by="player")
    specs = {"small": SMALL, "memoryless": engagement.Spec.memoryless()}
    model, table = engagement.choose_spec(specs, split, epochs=3)
    frame = model.log_likelihood(*split.validation)
    assert model.spec == specs[table["name"][0]]
    assert table["log_likelihood"].max() == pytest.approx(
        frame["total"].sum() / frame["events"].sum()
    )


@pytest.mark.parametrize(
    "changes", [{"hidden": -1}, {"slots": 2.5}, {"cell": "lstm"}, {"rhythm": "yes"}]
)
def test_a_bad_spec_is_refused(changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        engagement.Spec(**changes)


@pytest.mark.long
def test_a_saved_model_gives_identical_results_in_a_new_process(tmp_path):
    log, model = bare(poisson_times()), engagement.fit(bare(poisson_times()), SMALL, epochs=2)
    model.save(tmp_path / "model.gamedyn")
    log.to_frame().to_parquet(tmp_path / "log.parquet")
    program = (
        "import gamedyn_jax as gd; log = gd.engagement.read_log('log.parquet');"
        "gd.load('model.gamedyn').forecast(log, 20, paths=30).players.to_parquet('out.parquet')"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    expected = model.forecast(log, 20, paths=30).players
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "out.parquet"), expected, check_exact=True
    )


def test_saving_keeps_every_setting(tmp_path):
    model = handmade.known("paper")
    model.save(tmp_path / "model.gamedyn")
    loaded = gd.load(tmp_path / "model.gamedyn")
    assert loaded.fitted.engine[:2] == model.fitted.engine[:2]
    assert loaded.constants == model.constants and same_weights(loaded, model)
