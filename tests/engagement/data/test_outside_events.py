import numpy as np
import pandas as pd
import pytest

from gamedyn_jax import InputError
from gamedyn_jax.engagement.data.outside_events import read_calendar
from gamedyn_jax.engagement.data.reading import read_log

DATED = pd.DataFrame({"player": 1, "time": ["2021-07-01 10:00:01", "2021-07-09 10:00:00"]})
NUMBERED = pd.DataFrame({"player": 1, "time": [0.5, 9.5]})


def calendar(*times, **options):
    return read_calendar(pd.DataFrame({"time": times, "goals": 2}), marks="goals", **options)


def test_row_order_changes_nothing():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"time": rng.integers(0, 5, 30), "lead": rng.choice([-1, 2, np.nan], 30)})
    first, second = (
        read_calendar(f, marks=["lead"]) for f in (frame, frame.sample(frac=1, random_state=0))
    )
    assert len(first) == 30 and (np.diff(first.time) >= 0).all()
    pd.testing.assert_frame_equal(first.to_frame(), second.to_frame())


@pytest.mark.parametrize(
    ("time", "timezone", "utc"),
    [("20:00", None, "11:00"), ("20:00Z", None, "20:00"), ("20:00", "Europe/Paris", "18:00")],
)
def test_a_calendar_without_a_zone_takes_the_logs(time, timezone, utc):
    events = calendar(f"2021-07-05 {time}", timezone=timezone)
    log = read_log(DATED, calendar=events, timezone="Asia/Tokyo")
    assert log.calendar.time.tolist() == [log.clock.time(f"2021-07-05 {utc}Z")]
    assert log.calendar.on(log.clock).time == log.calendar.time


def test_a_calendar_without_a_unit_takes_the_logs():
    assert read_log(NUMBERED, calendar=calendar(2), unit="D").calendar.time.tolist() == [48]
    assert read_log(NUMBERED, calendar=calendar(2)).calendar.time.tolist() == [2]


def test_a_result_is_unknown_until_its_day_is_over():
    log = read_log(DATED, calendar=calendar("2021-07-04", "2021-07-05", "2021-08-01"))
    np.testing.assert_array_equal(log.calendar.marks[:, 0], [2, 2, np.nan])
    past = log.before("2021-07-05 12:00")
    np.testing.assert_array_equal(past.calendar.marks[:, 0], [2, np.nan, np.nan])


def test_calendars_that_do_not_fit_the_log_are_refused():
    for time, message in [
        ("2020-07-05", "not overlap"),
        ("2022-07-05", "not overlap"),
        (3, "differently"),
    ]:
        with pytest.raises(InputError, match=message):
            read_log(DATED, calendar=calendar(time))
    with pytest.raises(InputError, match="not a mark"):
        calendar("2021-07-05", known_ahead=["prize"])


def test_a_calendar_may_be_empty():
    events = read_calendar(pd.DataFrame({"time": [], "goals": []}), marks=["goals"])
    assert read_log(DATED, calendar=events).calendar.marks.shape == (0, 1)
