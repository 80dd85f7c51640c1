from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from gamedyn_jax import InputError
from gamedyn_jax.engagement.data.clock import Clock
from gamedyn_jax.engagement.data.reading import read_log
from gamedyn_jax.engagement.data.resolution import sample, spread_players

PARIS = Clock(True, "Europe/Paris", 1 / 3600)
PLAIN = Clock(False)
DAYS = Clock(True, None, 0.0, unit=24.0, elapsed=True)


def test_times_are_read_and_shown_in_the_clocks_zone():
    midnight = pd.Timestamp("2021-08-08 22:00", tz="UTC")
    for value in ("2021-08-09", date(2021, 8, 9), 20210809, midnight, midnight.timestamp()):
        assert PARIS.time(value) == midnight.timestamp() / 3600
    assert str(PARIS.show(PARIS.time(np.datetime64("2021-08-09")))) == "2021-08-09 00:00:00+02:00"


def test_numbers_come_back_as_numbers():
    assert (PLAIN.time("2.5"), PLAIN.span(3), PLAIN.show(2.5)) == (2.5, 3, 2.5)
    assert (DAYS.time(2), DAYS.span(14), DAYS.span("14D"), DAYS.show(48.0)) == (48, 336, 336, 2)


def test_spans():
    for value in ("14D", "14 days", "2w", "13d 24h", timedelta(14), np.timedelta64(14, "D")):
        assert PARIS.span(value) == 336


@pytest.mark.parametrize("value", [14, "14", "3m", "-1D", "0h", "soon", None, "9999D", np.nan])
def test_unclear_or_huge_spans_are_refused(value):
    with pytest.raises(InputError):
        PARIS.span(value)


@pytest.mark.parametrize(
    ("clock", "value"),
    [(PARIS, "01/02/2024"), (PARIS, 5), (PARIS, None), (PARIS, pd.NaT), (PLAIN, "2021-08-09")],
)
def test_unclear_times_are_refused(clock, value):
    with pytest.raises(InputError):
        clock.time(value)


def test_days_follow_local_midnights():
    edges = PARIS.day_edges(PARIS.time("2021-10-30 18:00"), PARIS.time("2021-11-02"))
    assert np.diff(edges).tolist() == [6, 25, 24]
    assert PLAIN.day_edges(0.5, 3).tolist() == [0.5, 1, 2, 3]
    assert set(np.diff(PLAIN.day_edges(0, 1_210_000))) == {10_000}


@pytest.mark.parametrize(
    ("step", "tick"), [("1s", 1 / 3600), ("5min", 1 / 12), ("1D", 24), ("7D", 168)]
)
@pytest.mark.parametrize("timezone", [None, "Asia/Kathmandu", "Europe/Paris"])
def test_the_tick_is_found(step, tick, timezone):
    steps = np.random.default_rng(0).integers(0, 300, 100)
    times = pd.Timestamp("2021-03-01") + steps * pd.Timedelta(step)
    log = read_log(pd.DataFrame({"player": 1, "time": times}), timezone=timezone)
    assert log.clock.tick == pytest.approx(tick)


@pytest.mark.parametrize(("scale", "tick"), [(1, 1), (0.25, 0.25), (0.001, 0.001), (np.pi, 0)])
def test_the_tick_of_plain_numbers(scale, tick):
    times = scale * np.random.default_rng(0).integers(0, 300, 100)
    assert read_log(pd.DataFrame({"player": 1, "time": times})).clock.tick == tick


def test_months_and_years_are_whole_days():
    spans = ["1M", "3M", "6 months", "12M", "1Y", "2 years", "1Y 1D"]
    assert [Clock(True).span(span) / 24 for span in spans] == [30, 91, 183, 365, 365, 730, 366]
    with pytest.raises(InputError, match="not a length"):
        Clock(True).span("3m")


@pytest.mark.parametrize(("unit", "tick"), [("min", 5 / 60), (None, 5)])
def test_a_regular_log_does_not_hide_its_grid(unit, tick):
    # Every third row of each player's 30 has one of only ten times.
    rows = pd.DataFrame({"player": np.arange(240_000) // 30, "time": np.arange(240_000) % 30 * 5})
    assert read_log(rows, unit=unit).clock.tick == pytest.approx(tick)


def test_samples_of_a_regular_log_are_fair():
    assert sample(np.arange(1_500_000) % 2).mean() == pytest.approx(0.5, abs=0.01)
    log = read_log(pd.DataFrame({"player": np.arange(1000), "time": np.arange(1000) % 2}))
    assert log.start[spread_players(log, 600)].mean() == pytest.approx(0.5, abs=0.1)
    assert spread_players(log, 1001).tolist() == list(range(1000))
