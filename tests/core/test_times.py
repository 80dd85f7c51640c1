from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

from gamedyn_jax import InputError
from gamedyn_jax.core.tables import read_table
from gamedyn_jax.core.times import read_durations, read_times

MOMENTS = [
    datetime(2021, 7, 19, 13, 5, tzinfo=UTC),
    datetime(2021, 1, 2, 0, 30, tzinfo=UTC),
    datetime(2021, 11, 3, 12, 0, tzinfo=UTC),
]
SECONDS = np.array([moment.timestamp() for moment in MOMENTS])
STAMPS = pd.DatetimeIndex(MOMENTS)


def table(**columns):
    return read_table(pd.DataFrame(columns | {"other": 1}), list(columns))


def seconds(values, **options):
    times = read_times(table(t=values), ["t"], **options)
    assert times.dated
    return times.columns[0] / 1e6


@pytest.mark.parametrize(
    "layout",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S.%f%z",
        "%Y-%m-%d %H:%M:%S.000000000",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y/%m/%d %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%m/%d/%y, %I:%M\u202f%p",
        "%d/%m/%Y %H:%M",
        "%d.%m.%Y %H:%M:%S,000",
        "%d-%b-%y %H:%M",
        "%B %d, %Y at %I:%M%p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%Y%m%dT%H%M%SZ",
        "%Y%m%d%H%M%S",
    ],
)
def test_written_times(layout):
    np.testing.assert_array_equal(seconds([m.strftime(layout) for m in MOMENTS]), SECONDS)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (["7/19/2021 1:05:00 PM", "1/2/2021 12:30:00 AM", "11/3/2021 12:00:00 PM"], {}),
        (["2021-07-19T15:05+02:00", "2021-01-01 21:00:00 -0330", "2021-11-03T12:00Z"], {}),
        (["2021-07-19 15:05 Europe/Paris", "2021-01-01 16:30 PST", "2021-11-03 21:00 JST"], {}),
        (["2021-07-19 15:05", "2021-01-02 01:30", "2021-11-03T12:00Z"], {"timezone": "CET"}),
        (STAMPS.tz_convert("Asia/Tokyo").as_unit("ns"), {"timezone": "America/Lima"}),
        (STAMPS.tz_convert("Europe/Paris").tz_localize(None), {"timezone": "Europe/Paris"}),
        ([m.astimezone(timezone(timedelta(hours=h))) for h, m in enumerate(MOMENTS)], {}),
        (STAMPS.tz_convert("America/Lima").strftime("%Y-%m-%d %H:%M America/Lima"), {}),
        (
            STAMPS.tz_convert("America/Chicago").strftime("%Y-%m-%d %H:%M %Z"),
            {"timezone": "America/Chicago"},
        ),
        (SECONDS, {}),
        ((SECONDS * 1000).astype(int).astype(str), {}),
        ((SECONDS * 1000).astype(int), {"unit": "ms", "timezone": "Asia/Tokyo"}),
        (SECONDS.astype(int) * 10**9, {}),
        (SECONDS / 86400 + 25569, {"unit": "spreadsheet"}),
    ],
)
def test_zones_and_numbers_give_the_same_instants(values, options):
    np.testing.assert_array_equal(seconds(values, **options), SECONDS)


@pytest.mark.parametrize(
    "values",
    [[19970101, 19970213], ["19970101", "19970213"], [date(1997, 1, 1), date(1997, 2, 13)]],
)
def test_dates_only(values):
    assert (seconds(values) / 86400).tolist() == [9862, 9905]


def test_day_and_month_are_settled_by_any_row_of_any_column():
    both = read_times(table(a=["01/02/2024"], b=["13/02/2024"]), ["a", "b"]).columns
    assert both[1] - both[0] == 12 * 86400e6
    days = [seconds(["01/02/2024"], dayfirst=first)[0] / 86400 for first in (True, False)]
    assert days[0] - days[1] == 30


def test_a_clock_that_starts_at_zero_is_not_taken_for_dates():
    for top in (4e7, 3e9):
        assert not read_times(table(t=np.linspace(0, top, 997).round()), ["t"]).dated


def test_changes_of_summer_time():
    local = ["2021-10-31 02:30", "2021-03-28 02:30"]
    expected = seconds(["2021-10-31T00:30Z", "2021-03-28T01:00Z"])
    np.testing.assert_array_equal(seconds(local, timezone="Europe/Paris"), expected)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (["01/01/2024", "01/02/2024"], {}, "'t'.*day first or month first: row 1.*dayfirst"),
        (["13/02/2024", "14/02/2024", "02/15/2024"], {}, "not a time: row 2"),
        (["13/02/2024"], {"dayfirst": False}, "not a time"),
        (["2021-02-30", "2021-02-01"], {}, "not a time: row 0"),
        (["2021-02-01 25:00"], {}, "not a time"),
        (["2021-02-01", "2021-02-02", "today"], {}, "not a time: row 2"),
        (["13:05:00"], {}, "not a time"),
        (["2021-02-01 10:00 CST"], {}, "ambiguous time zone"),
        (["2021-02-01 10:00+02:00 or so"], {}, "time zone"),
        (["2021-02-01 10:00Z", "2021-02-01 10:00"], {}, "without a zone.*timezone"),
        ([19970101, 19970102, 19971341], {}, "not dates: row 2"),
        ([44396.5, 44397.25], {}, "spreadsheet"),
        ([1.0, np.inf], {}, "infinite"),
        ([1.0], {"unit": "m"}, "Unknown unit"),
        ([1.0], {"timezone": "Paris"}, "Unknown timezone"),
    ],
)
def test_unclear_times_are_refused(values, options, message):
    with pytest.raises(InputError, match=message):
        seconds(values, **options)


@pytest.mark.parametrize(
    ("name", "values", "unit", "time_unit"),
    [
        ("length", [90.0], "min", "s"),
        ("length", [5400], None, "s"),
        ("Length (min)", ["90"], None, "s"),
        ("durationMs", [5_400_000], None, None),
        ("minutes_per_day", [90], None, None),
        ("length", ["1:30:00"], None, None),
        ("length", [timedelta(minutes=90)], None, None),
    ],
)
def test_durations(name, values, unit, time_unit):
    assert read_durations(table(**{name: values}), name, True, unit, time_unit, None) == 5400e6


@pytest.mark.parametrize("values", [[90], ["1:30"], ["1:30:00", "1:30:00", "90"]])
def test_durations_without_a_unit_are_refused(values):
    with pytest.raises(InputError, match="min_per_day"):
        read_durations(table(min_per_day=values), "min_per_day", True, None, None, None)
