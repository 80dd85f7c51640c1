import numpy as np
import pandas as pd
import pytest

from gamedyn_jax import engagement
from gamedyn_jax.engagement.data.periods import Periods, outages


def test_periods_are_local_days_across_a_change_of_the_clocks():
    times = pd.date_range("2024-03-25", "2024-04-05", freq="317min").astype(str)
    log = engagement.read_log(pd.DataFrame({"player": 1, "time": times}), timezone="Europe/Paris")
    periods, local = Periods.of(log), log.clock.show(log.start)
    begins = log.clock.show(periods.start(periods.index(log.start)))
    assert (begins == local.normalize()).all() and periods.index(log.end) == 0
    np.testing.assert_allclose(periods.time(periods.elapsed(log.start)), log.start, atol=1e-6)


def test_elapsed_time_follows_the_hours_in_which_people_play():
    hours = 24 * np.arange(2000) // 50 // 24 * 24 + np.random.default_rng(0).uniform(18, 22, 2000)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h")
    periods = Periods.of(engagement.read_log(pd.DataFrame({"player": 1, "time": times})))
    shares = periods.elapsed(periods.start(-3) + np.array([12, 20, 23])) + 3
    np.testing.assert_allclose(shares, [0, 0.5, 1], atol=0.04)


@pytest.mark.parametrize(
    ("changes", "found"),
    [
        ({}, {}),
        ({29: 100, 30: 0, 31: 0, 32: 50}, {29: 0.5, 30: 0, 31: 0, 32: 0.25}),
        ({40: 10}, {40: 0.05}),
        ({53: 0, 54: 0}, {53: 0, 54: 0}),
        pytest.param(dict.fromkeys(range(5, 56, 7), 0), {}, id="closed on Saturdays"),
        pytest.param(dict.fromkeys(range(40, 56), 20), {}, id="a lasting collapse"),
    ],
)
def test_outages_are_told_from_quiet_days(changes, found):
    returns = pd.Series(dict.fromkeys(range(56), 200) | changes)
    assert outages(returns) == pytest.approx(found)
    assert outages(returns // 20) == {}
