from dataclasses import replace

import numpy as np
import pytest

from gamedyn_jax.engagement import anchor, drift, forecast, reweighting, tally
from gamedyn_jax.engagement.rollout import Rollout
from tests.engagement.handmade import known, past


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


def test_the_regression_learns_steady_players_rates():
    model, log = known("default"), past()
    coefficients = anchor.fit(model.fitted.engine, log)
    predicted = anchor.predict(
        model.fitted.engine.scaler, coefficients, model.state(log).recent, 168
    )[0]
    rates = np.diff(log.offsets) / (log.until - log.start[log.offsets[:-1]]) * 168
    assert np.corrcoef(predicted, rates)[0, 1] > 0.7
    assert predicted.sum() == pytest.approx(rates.sum(), rel=0.15)


def test_an_anchored_forecast_moves_toward_the_regression_and_stays_consistent():
    model, log = known("default"), past()
    coefficients = anchor.fit(model.fitted.engine, log)
    anchored = replace(model, fitted=replace(model.fitted, anchor=coefficients))
    direct = anchor.predict(model.fitted.engine.scaler, coefficients, model.state(log).recent, 168)[
        0
    ]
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


def test_a_shock_to_lapsed_players_spares_those_who_are_active():
    model, log = known("default"), past()
    plan = forecast.plan_ahead(model.fitted, log, "1h", 4000, 0, 10_000)[1]._replace(shocks=None)
    shocks = np.zeros((2, len(model.fitted.prior) + 1))
    shocks[0, -1] = np.log(3)
    calm, shocked = (
        np.array(tally.in_order(tally.by_block(Rollout(model.fitted.engine, own), returns)))
        for own in (plan, plan._replace(shocks=shocks))
    )
    silence = log.until - plan.sides[0].position.quiet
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
    plan = forecast.plan_ahead(model.fitted, past(), "7D", 200, 0, 10_000)[1]
    drawn, smooth = (
        tally.in_order(
            tally.by_block(Rollout(model.fitted.engine, plan), np.matrix_transpose, smooth=choice)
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
    week, year, decade = (anchor.predict(scaler, quitting, recent, 168 * n) for n in (1, 52, 520))
    assert (year >= week).all()
    np.testing.assert_allclose(decade, year, rtol=0.01)
