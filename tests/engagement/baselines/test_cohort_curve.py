import numpy as np
import pandas as pd
import pytest

from gamedyn_jax import engagement
from gamedyn_jax.engagement.baselines import cohort_curve

BEGIN = pd.Timestamp("2024-01-01", tz="UTC")


def day(number):
    return BEGIN + pd.to_timedelta(number, "D")


@pytest.fixture(scope="module")
def game():
    """Installs vary, and exactly 0.5 / sqrt(age) of each cohort is active. A visit pays 2."""
    sizes = 400 + 100 * (np.arange(42) % 5)
    rows = [
        (1000 * born + player, born + age)
        for born, size in enumerate(sizes)
        for age in range(42 - born)
        for player in range(round(size * (0.5 / np.sqrt(age) if age else 1)))
    ]
    frame = pd.DataFrame(rows, columns=["player", "time"])
    frame = frame.assign(time=day(frame["time"]), spend=2.0)
    return frame, sizes, engagement.read_log(frame, amounts=["spend"])


def test_the_curve_is_exact_where_retention_is_a_power_law(game):
    frame, sizes, log = game
    past, actual = log.before(day(28)), frame.groupby("time").size()[day(28) :].to_numpy()
    given = cohort_curve.cohort_curve(past, "14D", sizes[28:])
    np.testing.assert_allclose(given["active_players"], actual, rtol=2e-3)
    np.testing.assert_allclose(given["spend"], 2 * actual, rtol=2e-3)
    np.testing.assert_allclose(cohort_curve.retention(past, [1, 100]), [0.5, 0.05], rtol=5e-3)
    usual = cohort_curve.cohort_curve(past, "14D")
    np.testing.assert_allclose(usual["new_players"], sizes[21:28].mean())
    happened = engagement.daily_actuals(log, day(28), newcomers=True)
    assert list(happened["active_players"]) == list(actual)
    assert list(happened["new_players"]) == list(sizes[28:])
    assert list(happened["day"]) == list(given["day"])


def test_the_last_week_is_repeated_by_weekday_without_a_partial_day(game):
    frame = game[0].assign(time=game[0]["time"] + pd.to_timedelta(game[0].index % 86400, "s"))
    past = engagement.read_log(frame).before(day(28.5))
    repeated = cohort_curve.last_week(past, "14D")["active_players"]
    assert list(repeated) == list(np.resize(game[0].groupby("time").size().iloc[21:28], 15))
