from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from gamedyn_jax import InputError
from gamedyn_jax.core import devices
from gamedyn_jax.engagement.engine import player_effects
from gamedyn_jax.engagement.forecasting import futures, rollout, summing
from gamedyn_jax.engagement.process.network import laws
from tests.engagement import handmade
from tests.engagement.handmade import CUT, SPECS, at, known, past

both = pytest.mark.parametrize("name", SPECS)


def simulated_again(model, seed):
    """The known log simulated anew. Without dead time, overlapping sessions stay apart."""
    log = past()
    frame = model.simulate(log, start="first_activity", seed=seed)
    owner = pd.Index(log.players).get_indexer(frame["player"])
    start = (frame["time"] - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(hours=1)
    return replace(
        log,
        offsets=np.searchsorted(owner, np.arange(len(log.players) + 1)),
        start=start.to_numpy(),
        duration=frame["hours"].to_numpy(),
        open=np.zeros(len(frame), bool),
        counts={"purchases": frame["purchases"].to_numpy()},
        amounts={"spend": frame["spend"].to_numpy()},
        category=pd.Index(log.labels).get_indexer(frame["mode"]),
        outcomes=None,
    )


@both
def test_simulated_times_pass_the_rescaling_test_and_a_planted_bias_fails_it(name):
    """On the first 40 seeds. An exact simulator fails one run in 1,000, whatever the seeds."""
    model = known(name)
    logs = [simulated_again(model, seed) for seed in range(40)]

    def p_value(model):
        gaps = np.concatenate([model.residuals(log).gaps for log in logs])
        assert len(gaps) > 10_000
        return stats.kstest(gaps, "expon").pvalue

    assert p_value(model) > 0.001
    weights = jax.tree.map(np.array, model.parameters.network)
    weights["level"]["bias"][0] += 0.2
    assert p_value(model.with_parameters(model.parameters._replace(network=weights))) < 0.001


@both
def test_simulated_marks_follow_the_likelihood(name):
    """At the true effects, the score of every behaviour has mean zero."""
    model = known(name)
    engine = model.fitted.engine
    uncapped = replace(engine.scaler, largest=[1e3 * size for size in engine.scaler.largest])
    fitted = replace(model.fitted, engine=engine._replace(scaler=uncapped))
    model = replace(model, fitted=fitted)
    scores = []
    for seed in range(8):
        frozen = player_effects.freeze(fitted.engine, simulated_again(model, seed), True)
        scores.append(player_effects.slopes(fitted.engine, frozen, fitted.effects)[0])
    scores = np.concatenate(scores, axis=1)
    assert (np.abs(scores.sum(1)) < 3.5 * np.sqrt((scores**2).sum(1)) + 1e-6).all()


@both
def test_the_thinning_bound_is_never_exceeded(name):
    model = handmade.model_of(past(), SPECS[name], noise=0.5)
    state = model.state(past())
    ahead = futures.futures_of(model.fitted, state, state.until + 720, futures.Settings(20, 0))
    run = rollout.Rollout(model.fitted.engine, ahead)
    summing.by_block(run, lambda sums: None)
    assert run.events > 5000
    assert 0.9 < run.excess <= 1


def test_sessions_do_not_overlap_and_nothing_is_spent_without_a_purchase():
    frame = known("default").simulate(past(), "14D", paths=20)
    same = (frame[["player", "path"]] == frame[["player", "path"]].shift()).all(axis=1)
    assert (frame["time"] > frame["end"].shift() - pd.Timedelta("10ms"))[same].all()
    assert frame["time"].between(pd.Timestamp(CUT, tz="UTC"), at(24 * 39)).all()
    assert (frame["spend"][frame["purchases"] == 0] == 0).all() and frame["spend"].max() > 0


@pytest.mark.filterwarnings("ignore:.*cut short")
def test_an_open_session_goes_on_past_the_cut_off():
    def always_back_at_once(weights, scaler):
        weights["intensity"]["curve"]["bias"][0:3] = 9

    spec = replace(SPECS["default"], levels=0)
    model = handmade.model_of(past(), spec, noise=0, edit=always_back_at_once)
    log = past().select(past().owner[past().open][:1])
    first = model.simulate(log, "10D", paths=400, max_activities=1)
    waited = (first["time"] - pd.Timestamp(CUT, tz="UTC")) / pd.Timedelta(hours=1)
    fresh = model.simulate(past(), "10D", paths=10, max_activities=100)["hours"]
    elapsed = log.duration[-1]
    cap = fresh.max() - 0.5  # Draws stop a little above the longest session in training.
    expected = np.minimum(fresh[fresh > elapsed], cap) - elapsed
    assert (
        stats.ks_2samp(np.minimum(waited, cap - elapsed).round(2), expected.round(2)).pvalue > 0.01
    )


def test_the_cap_on_activities_is_reported():
    with pytest.warns(UserWarning, match="cut short at 2 activities"):
        result = known("paper").forecast(past(), paths=10, max_activities=2)
    assert result.capped_paths > 0 and result.players["activities"].max() <= 2


def test_counts_are_drawn_from_their_law():
    uniforms = (np.arange(4000, dtype="f") + 0.5) / 4000
    size, shape = 0 * uniforms + 1.5, 0 * uniforms[None] + 0.5
    drawn = np.asarray(
        jax.jit(laws.binomial_draw)(uniforms, laws.Size(size, shape, 0.0, 1.0), 500.0)
    )
    r = 0.02 + 20 * expit(-2.5)
    law = stats.nbinom(r, r / (r + np.exp(1.5)))
    assert (drawn != law.ppf(law.pmf(0) + uniforms * law.sf(0))).mean() < 0.002


def test_a_forecast_summarises_the_simulated_paths():
    model, log = known("default"), past()
    result, rows = model.forecast(log, "7D", paths=30), model.simulate(log, "7D", paths=30)
    everyone = pd.MultiIndex.from_product([log.players, range(30)], names=["player", "path"])
    sums = (
        rows.assign(activities=1)
        .groupby(["player", "path"])[["activities", "hours", "spend"]]
        .sum()
    )
    sums = sums.reindex(everyone, fill_value=0)
    by_player, totals = sums.groupby("player"), result.totals.set_index("quantity")
    np.testing.assert_allclose(result.players[list(sums)], by_player.mean(), rtol=1e-6)
    np.testing.assert_allclose(
        result.players["p_return"], (sums["activities"] > 0).groupby("player").mean()
    )
    np.testing.assert_allclose(
        result.players["hours_high"], by_player["hours"].quantile(0.95, "higher")
    )
    np.testing.assert_allclose(
        result.activity_counts @ np.arange(result.activity_counts.shape[1]),
        result.players["activities"],
    )
    np.testing.assert_allclose(totals["mean"][list(sums)], result.daily[list(sums)].sum())
    np.testing.assert_allclose(
        totals["low"]["spend"], sums["spend"].groupby("path").sum().quantile(0.05, "lower")
    )
    visits = rows.assign(day=rows["time"].dt.floor("D")).drop_duplicates(["player", "path", "day"])
    np.testing.assert_allclose(result.daily["active_players"], visits.groupby("day").size() / 30)

    country = dict(zip(log.players, log.attributes["country"], strict=True))
    parts = result.by(country).set_index(["quantity", "segment"])["mean"]["activities"]
    expected = result.players.groupby(result.players["player"].map(country))["activities"].sum()
    np.testing.assert_allclose(parts, expected)


def test_a_players_paths_do_not_depend_on_who_else_is_forecast(monkeypatch):
    model = known("default")
    everyone = model.forecast(past(), paths=20).players
    monkeypatch.setattr(summing, "most_jobs", lambda: 40)
    monkeypatch.setattr(rollout, "_JOBS_PER_THREAD", 1)
    monkeypatch.setattr(devices, "threads", lambda: 2)
    some = model.forecast(past().select([4, 9, 20, 21, 30]), paths=20).players
    pd.testing.assert_frame_equal(some, everyone.iloc[[4, 9, 20, 21, 30]].reset_index(drop=True))
    assert not everyone.equals(model.forecast(past(), paths=20, seed=1).players)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"paths": 0}, "paths"),
        ({"paths": 10**9}, "limit"),
        ({"horizon": "9999D"}, "limit"),
        ({"horizon": "soon"}, "length"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        known("paper").forecast(past(), **options)
