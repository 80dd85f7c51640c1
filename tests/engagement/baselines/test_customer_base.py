import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime
from scipy.special import hyp2f1

from gamedyn_jax.engagement.baselines import customer_base as base
from gamedyn_jax.engagement.data.reading import read_log

# The estimates for CDNOW in Fader, Hardie and Lee (2005).
CDNOW = base.BetaGeometric(0.243, 4.414, 0.793, 2.426)


def simulate(model, players, age, span, seed=0):
    """Histories up to `age`, and the activities in the next `span`."""
    rng = np.random.default_rng(seed)
    rate = rng.gamma(model.shape, 1 / model.scale, players)
    lifetime = rng.geometric(np.maximum(rng.beta(model.quit, model.stay, players), 1e-9))
    arrivals = rng.poisson(rate * age)
    repeats = np.minimum(arrivals, lifetime)
    recency = age * rng.beta(np.maximum(repeats, 1), arrivals - repeats + 1) * (repeats > 0)
    later = np.minimum(rng.poisson(rate * span), lifetime - repeats)
    return base.Histories(repeats.astype(float), recency, np.full(players, age)), later


def test_expectation_is_the_published_closed_form():
    histories = base.Histories(*np.array([[2, 30.43, 38.86], [0, 0, 38.86], [29, 37.7, 38]]).T)
    (r, alpha, a, b), (x, last, age), t = CDNOW, histories, 39
    series = hyp2f1(r + x, b + x, a + b + x - 1, t / (alpha + age + t))
    mean = (a + b + x - 1) / (a - 1) * (1 - ((alpha + age) / (alpha + age + t)) ** (r + x) * series)
    gone = (x > 0) * a / (b + x - 1) * ((alpha + age) / (alpha + last)) ** (r + x)
    np.testing.assert_allclose(
        base.expected_activities(CDNOW, histories, t), mean / (1 + gone), 1e-3
    )


def test_gradient_matches_finite_differences():
    histories, _ = simulate(CDNOW, 200, 39.0, 39.0)
    point = np.array([0.3, 1.0, -0.5, 0.7])
    slope = approx_fprime(point, lambda x: base._loss(x, histories)[0])
    np.testing.assert_allclose(base._loss(point, histories)[1], slope, atol=1e-5)


@pytest.mark.parametrize("truth", [CDNOW, base.BetaGeometric(1.5, 0.2, 0.8, 200.0)])
def test_fit_recovers_light_and_heavy_players(truth):
    histories, later = simulate(truth, 20_000, 39.0, 20.0)
    model = base.fit_bg_nbd(histories)
    np.testing.assert_allclose(model, truth, rtol=0.2)
    expected = base.expected_activities(model, histories, 20.0)
    assert expected.sum() == pytest.approx(later.sum(), rel=0.05)


def test_forecasts_of_a_steady_log_in_any_time_unit():
    day = np.tile(np.arange(50.0), 5)
    table = pd.DataFrame({"player": np.repeat(list("abcde"), 50), "spend": 2.0})
    for unit in (1.0, 1000.0):
        log = read_log(
            table.assign(time=day * unit), player="player", time="time", amounts=["spend"],
            observed_until=50 * unit,
        )  # fmt: skip
        for method in (base.bg_nbd, base.last_window):
            np.testing.assert_allclose(method(log, 10 * unit), [[10, 20]] * 5, rtol=0.05)
        np.testing.assert_allclose(base.last_window(log, 100 * unit).activities, 100)
