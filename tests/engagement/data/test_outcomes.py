import numpy as np
import pandas as pd
import pytest

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.data.outcomes import (
    Window,
    actuals,
    daily_actuals,
    score_forecasts,
    score_windows,
)
from gamedyn_jax.engagement.data.reading import read_log

ROWS = [
    ("a", "2024-03-01 23:00", "2024-03-02 05:00", 9),
    ("a", "2024-03-02 10:00", "2024-03-02 11:00", 1),
    ("a", "2024-03-02 15:00", None, 0),
    ("a", "2024-03-03 23:00", "2024-03-04 02:00", 2),
    ("b", "2024-03-01 09:00", "2024-03-01 10:00", 0),
    ("b", "2024-03-04 00:00", "2024-03-04 01:00", 5),
    ("c", "2024-03-02 00:00", "2024-03-02 02:00", 7),
    ("c", "2024-03-04 18:00", "2024-03-04 19:00", 0),
]


def read(**options):
    table = pd.DataFrame(ROWS, columns=["id", "start", "end", "buys"])
    table["left"] = table.id.map({"a": "2024-03-05", "b": "2024-03-04 12:00", "c": "2024-03-05"})
    return read_log(table, player="id", time="start", end="end", counts=["buys"], **options)


def test_activities_count_in_full_where_they_start():
    log = read()
    table = actuals(log, "2024-03-02", "2D")
    assert list(table.player) == list(log.before("2024-03-02").players) == ["a", "b"]
    assert table.drop(columns="player").to_numpy() == pytest.approx(
        np.array([[3, 6, 3], [0, 0, 0]])
    )


def test_days_add_up_to_the_window():
    days = daily_actuals(read(), "2024-03-02", "2D")
    assert list(days.day.dt.day) == [2, 3]
    assert days.drop(columns="day").to_numpy() == pytest.approx(
        np.array([[1, 2, 3, 1], [1, 1, 3, 2]])
    )


def test_a_player_who_was_not_watched_to_the_end_has_no_outcome():
    table = actuals(read(observed_until="left"), "2024-03-02", "3D")
    assert list(table.activities.isna()) == [False, True]
    guess = pd.DataFrame({"activities": [4.0, 100.0]})
    assert score_forecasts(table, {"guess": guess}).rmse.item() == 1


def test_a_horizon_past_the_end_is_refused():
    with pytest.raises(InputError, match="earlier cut-off"):
        actuals(read(), "2024-03-02", "14D")


def test_scores_by_hand():
    actual = pd.DataFrame({"player": list("abcd"), "activities": [0.0, 2, 4, 4], "hours": 1.0})
    forecasts = {
        "ours": pd.DataFrame({"activities": [1, 1, 5, 5], "hours": 1.5}),
        "theirs": pd.DataFrame({"activities": [0, 2, 0, 4]}),
    }
    table = score_forecasts(actual, forecasts)
    assert list(table.quantity + " " + table.method) == [
        "activities ours", "activities theirs", "hours ours",
    ]  # fmt: skip
    expected = [[1, 1, 0.2, 1], [2, 1, -0.4, 0.5], [0.5, 0.5, 0.5, 1]]
    np.testing.assert_allclose(table[["rmse", "mae", "total_error", "ratio"]], expected)
    with pytest.raises(InputError, match="order"):
        score_forecasts(actual, {"shuffled": actual[::-1]})


def test_paired_intervals_cover_and_are_not_narrowed_by_repeats():
    rng = np.random.default_rng(0)
    actual = pd.DataFrame({"player": np.arange(400), "activities": 0.0})
    covered = []
    for _ in range(200):
        shared, own = rng.normal(size=(2, 400))
        forecasts = {"ours": actual.assign(activities=shared)}
        forecasts["theirs"] = actual.assign(activities=shared + 0.75 * own)
        row = score_forecasts(actual, forecasts).iloc[1]
        covered.append(row.ratio_low < 0.8 < row.ratio_high)
    assert 0.84 < np.mean(covered) < 0.96
    repeated = score_windows([Window(actual, forecasts)] * 3)
    pd.testing.assert_frame_equal(repeated, score_forecasts(actual, forecasts))
