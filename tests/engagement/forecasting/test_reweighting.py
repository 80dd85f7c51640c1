from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from gamedyn_jax import engagement
from gamedyn_jax.core import devices
from gamedyn_jax.engagement.fitted import anchor, drift, returning
from gamedyn_jax.engagement.forecasting import forecast, reweighting, summing
from gamedyn_jax.engagement.forecasting.rollout import Rollout
from tests.engagement.handmade import at, known, model_of, past


def test_tilting_and_resampling_reach_the_target_means():
    rng = np.random.default_rng(0)
    counts = rng.negative_binomial(3, 0.2, (50, 400))
    sums = np.stack([counts, counts * rng.lognormal(0, 0.5, counts.shape)])
    targets = sums.mean(-1) * rng.uniform(0.7, 1.3, 50)
    kept = reweighting.copies(reweighting.tilt(sums, targets), counts)
    assert (kept.sum(1) == 400).all() and kept.min() == 0
    np.testing.assert_allclose((kept * sums).mean(-1), targets, rtol=0.06)
    np.testing.assert_allclose((kept * counts).mean(-1), targets[0], rtol=0.02)
    assert (reweighting.copies(reweighting.tilt(sums, sums.mean(-1)), counts) == 1).all()


def test_tilting_finds_the_few_paths_that_did_not_run_away():
    rng = np.random.default_rng(0)
    calm = rng.random((20, 200)) < 0.2
    counts = np.where(calm, rng.poisson(80, calm.shape), rng.normal(2000, 500, calm.shape))
    weights = reweighting.tilt(counts[None], np.full((1, 20), 100.0))
    np.testing.assert_allclose((weights * counts).sum(1), 100, rtol=0.05)


@pytest.mark.parametrize(("horizon", "most"), [("7D", 1.8), ("2D", 3)])
def test_a_network_that_runs_away_is_held_near_the_regression(horizon, most):
    log, fitted = past(), known("default").fitted
    effects = fitted.effects + 5.0 * (np.arange(len(fitted.effects)) == 0)[:, None]
    loose = replace(known("default"), fitted=replace(fitted, effects=effects.astype("f4")))
    held = replace(loose, fitted=replace(loose.fitted, anchor=anchor.fit(fitted.engine, log)))
    usual = (
        len(log) / (log.until - log.start[log.offsets[:-1]]).sum() * 40 * log.clock.span(horizon)
    )
    wild, tame = (model.forecast(log, horizon, paths=40) for model in (loose, held))
    assert wild.totals["mean"][0] > 4 * usual
    assert usual < tame.totals["mean"][0] < most * usual
    np.testing.assert_allclose(
        tame.daily["activities"].sum(), tame.players["activities"].sum(), 1e-6
    )
    np.testing.assert_allclose(tame.activity_counts[:, 0], 1 - tame.players["p_return"], atol=1e-9)


def test_paths_move_toward_a_known_chance_where_both_outcomes_occur():
    happened = np.arange(10) < np.array([[2], [2], [0], [10]])
    chance = np.array([0.6, np.nan, 0.6, 0.6])
    for odds, expected in ((1, 0.4), (1.5, 0.5)):
        surge = np.full(4, np.log(odds))
        weights = reweighting.toward_chance(np.full((4, 10), 0.1), happened, chance, 0.5, surge)
        np.testing.assert_allclose(weights.sum(1), 1)
        np.testing.assert_allclose((weights * happened).sum(1), [expected, 0.2, 0, 1])


def surge_after(weekly_factors):
    """The anchor's next week for light players whose rate changed, beside 400 steady heavy ones."""
    rng, daily = np.random.default_rng(0), np.full(126, 0.03)
    daily[len(daily) - 7 * len(weekly_factors) :] *= np.repeat(weekly_factors, 7)
    chance = np.where(np.arange(4000)[:, None] < 400, 0.6, daily)
    player, day = np.nonzero(rng.random(chance.shape) < chance)
    log = engagement.read_log(pd.DataFrame({"player": player, "time": at(24 * day)}))
    model = model_of(log, engagement.Spec.memoryless(anchored=True), noise=0)
    scaler, fitted = model.fitted.engine.scaler, anchor.fit(model.fitted.engine, log)
    recent = model.state(log).recent
    later = anchor.predict(scaler, fitted, recent._replace(time=recent.time + 24 * 730), 168)
    assert np.abs(later.surge).max() < 0.01
    return devices.take(anchor.predict(scaler, fitted, recent, 168), slice(400, None))


@pytest.mark.parametrize("factor", [0.4, 2.5])
def test_a_lasting_change_in_returns_is_carried_on(factor):
    found, exact = surge_after([factor] * 4), 1 - (1 - 0.03 * factor) ** 7
    assert returning.shifted(found.p_return, found.surge).mean() == pytest.approx(exact, rel=0.1)


@pytest.mark.parametrize("factors", [[1], [2.5], [0.4]])
def test_one_unusual_week_is_not_carried_on(factors):
    assert np.abs(surge_after(factors).surge).max() < 0.05


def test_the_chance_of_returning_is_that_of_a_gamma_poisson_population():
    rng, days = np.random.default_rng(0), 56
    counts = rng.poisson(rng.gamma(0.8, 0.1, 4000) * days)
    hours = rng.uniform(0, 24 * days, counts.sum())
    log = engagement.read_log(
        pd.DataFrame({"player": np.repeat(range(4000), counts), "time": at(hours)})
    )
    model = model_of(log, engagement.Spec.memoryless(anchored=True), noise=0)
    engine, recent = model.fitted.engine, model.state(log).recent
    fitted = anchor.fit(engine, log)
    for ahead in (7, 14):
        exact = 1 - ((10 + days) / (10 + days + ahead)) ** (0.8 + counts[counts > 0])
        found = anchor.predict(engine.scaler, fitted, recent, 24 * ahead).p_return
        assert np.abs(found - exact).mean() < 0.04
    # This network has one rate for all, so half of the differences between players should show.
    anchored = replace(model, fitted=replace(model.fitted, anchor=fitted))
    assert np.polyfit(exact, anchored.forecast(log, paths=20).players["p_return"], 1)[0] > 0.45


@pytest.mark.parametrize("days", [9, 42])
def test_the_anchor_is_unbiased_on_a_log_of_dates_however_short(days):
    rng = np.random.default_rng(0)
    chance = rng.beta(2, 2, 1500)
    player, day = np.nonzero(rng.random((1500, days)) < chance[:, None])
    log = engagement.read_log(pd.DataFrame({"player": player, "time": at(24 * day)}))
    model = model_of(log, engagement.Spec.memoryless(anchored=True), noise=0)
    engine = model.fitted.engine
    found = anchor.predict(engine.scaler, anchor.fit(engine, log), model.state(log).recent, 168)
    assert found.sums.sum() == pytest.approx(7 * chance[log.players].sum(), rel=0.05)


def test_the_regression_learns_steady_players_rates():
    model, log = known("default"), past()
    coefficients = anchor.fit(model.fitted.engine, log)
    predicted = anchor.predict(
        model.fitted.engine.scaler, coefficients, model.state(log).recent, 168
    ).sums[0]
    rates = np.diff(log.offsets) / (log.until - log.start[log.offsets[:-1]]) * 168
    assert np.corrcoef(predicted, rates)[0, 1] > 0.7
    assert predicted.sum() == pytest.approx(rates.sum(), rel=0.15)


def test_an_anchored_forecast_moves_toward_the_regression_and_stays_consistent():
    model, log = known("default"), past()
    coefficients = anchor.fit(model.fitted.engine, log)
    anchored = replace(model, fitted=replace(model.fitted, anchor=coefficients))
    direct = anchor.predict(
        model.fitted.engine.scaler, coefficients, model.state(log).recent, 168
    ).sums[0]
    plain, moved = (m.forecast(log, "7D", paths=100) for m in (model, anchored))
    distances = [np.abs(f.players["activities"] - direct).mean() for f in (plain, moved)]
    assert distances[1] < 0.8 * distances[0]
    for name in ("activities", "spend"):
        assert moved.daily[name].sum() == pytest.approx(moved.players[name].sum())
    for own in (moved, replace(moved, _sums=None)):
        both = own.by(["all"] * 40)[["mean", "low"]], moved.totals[["mean", "low"]]
        np.testing.assert_allclose(*both, rtol=1e-6)


def test_shared_shocks_are_measured_and_widen_totals():
    rng, curvature = np.random.default_rng(0), np.full((200, 60), 1e4)
    gradient = curvature * rng.normal(0, 0.1, curvature.shape) + rng.normal(0, 100, curvature.shape)
    shocks = drift.spreads(np.stack([gradient, curvature]), 4 / 60)
    assert np.sqrt(np.mean(shocks**2)) == pytest.approx(0.1 * np.sqrt(2 / 4), rel=0.05)

    model = known("default")
    residuals = np.stack([8 * gradient, curvature])[:, : len(model.fitted.prior) + 1]
    shaky = replace(model, fitted=replace(model.fitted, drift=residuals))
    calm, wide = (m.forecast(past(), "3D", paths=100).totals.iloc[0] for m in (model, shaky))
    assert wide["high"] - wide["low"] > 2 * (calm["high"] - calm["low"])


@pytest.mark.parametrize("target", [24, 36])
def test_anchoring_keeps_the_error_that_players_share(target):
    """Tilting a normal law moves its mean alone, so totals should follow the shock as before."""
    rng = np.random.default_rng(0)
    shocks = 0.1 * rng.normal(size=200)
    sums = rng.normal(30 + 20 * shocks, 8, (1, 2000, 200))
    weights = reweighting.tilt_within(shocks, sums, np.full((1, 2000), target))
    sources = reweighting.sources_of(reweighting.copies(weights, sums[0]), shocks)
    means = np.take_along_axis(sums[0], sources, 1).mean(0)
    assert means.mean() == pytest.approx(target, rel=0.01)
    assert np.polyfit(shocks, means, 1)[0] == pytest.approx(20, rel=0.1)


def test_a_shock_to_lapsed_players_spares_those_who_are_active():
    model, log = known("default"), past()
    futures = forecast.futures_ahead(model.fitted, log, "1h", 4000, 0, 10_000)[1]._replace(
        shocks=None
    )
    shocks = np.zeros((2, len(model.fitted.prior) + 1))
    shocks[0, -1] = np.log(3)
    calm, shocked = (
        np.array(summing.in_order(summing.by_block(Rollout(model.fitted.engine, own), returns)))
        for own in (futures, futures._replace(shocks=shocks))
    )
    silence = log.until - futures.sides[0].position.quiet
    active, lapsed = silence < 20, silence > 100
    np.testing.assert_array_equal(shocked[active], calm[active])
    ratio = np.log1p(-shocked[lapsed]).sum() / np.log1p(-calm[lapsed]).sum()
    assert ratio == pytest.approx(3, rel=0.25)


def returns(sums):
    return (sums[0, 0] > 0).mean(-1)


def test_a_forecast_starts_from_the_recent_level():
    curvature = np.full((3, 60), 1e5)
    residuals = np.stack([curvature * np.linspace(0.1, -0.1, 60), curvature])
    even, recent = (drift.shocks(residuals, 1 / 60, recency)[0, 1] for recency in (0, 20))
    assert even == pytest.approx(0, abs=1e-6) and recent == pytest.approx(-0.09, abs=0.005)


def test_marks_smoothed_over_their_hurdles_keep_their_means():
    model = known("default")
    futures = forecast.futures_ahead(model.fitted, past(), "7D", 200, 0, 10_000)[1]
    drawn, smooth = (
        summing.in_order(
            summing.by_block(
                Rollout(model.fitted.engine, futures), np.matrix_transpose, smooth=choice
            )
        )[1:4].reshape(3, -1)
        for choice in (False, True)
    )
    difference = drawn - smooth
    assert (np.abs(difference.mean(1)) < 3.5 * difference.std(1) / np.sqrt(8000)).all()
    assert smooth[1].std() < drawn[1].std()


def test_the_regression_levels_off_at_long_horizons_where_players_quit():
    model, log = known("default"), past()
    scaler, recent = model.fitted.engine.scaler, model.state(log).recent
    fitted = anchor.fit(model.fitted.engine, log)
    quitting = fitted._replace(base=np.array([1, 24, 1e3, 1e3]))  # Half go after each activity.
    week, year, decade = (
        anchor.predict(scaler, quitting, recent, 168 * n).sums for n in (1, 52, 520)
    )
    assert (year >= week).all()
    np.testing.assert_allclose(decade, year, rtol=0.01)
