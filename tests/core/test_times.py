from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

from gamedyn_jax import InputError
from gamedyn_jax.core.durations import read_durations
from gamedyn_jax.core.tables import read_table
from gamedyn_jax.core.times import Notation, read_times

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
    times = read_times(table(t=values), ["t"], Notation(**options))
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
    both = read_times(table(a=["01/02/2024"], b=["13/02/2024"]), ["a", "b"], Notation()).columns
    assert both[1] - both[0] == 12 * 86400e6
    days = [seconds(["01/02/2024"], dayfirst=first)[0] / 86400 for first in (True, False)]
    assert days[0] - days[1] == 30


def test_a_clock_that_starts_at_zero_is_not_taken_for_dates():
    for top in (4e7, 3e9):
        assert not read_times(table(t=np.linspace(0, top, 997).round()), ["t"], Notation()).dated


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
    assert read_durations(table(**{name: values}), name, True, unit, Notation(time_unit)) == 5400e6


@pytest.mark.parametrize("values", [[90], ["1:30"], ["1:30:00", "1:30:00", "90"]])
def test_durations_without_a_unit_are_refused(values):
    with pytest.raises(InputError, match="min_per_day"):
        read_durations(table(min_per_day=values), "min_per_day", True, None, Notation())


@pytest.mark.parametrize("layout", ["%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
@pytest.mark.parametrize("kind", [str, int])
def test_dates_packed_into_numbers(layout, kind):
    stamps = pd.date_range("2023-03-06 13:00", periods=50, freq="7h")
    packed = list(map(kind, stamps.strftime(layout)))
    np.testing.assert_array_equal(seconds(packed), stamps.as_unit("s").astype(int))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([638137044000000000, 638137944000000000], "unknown origin"),
        ([133225812000000000, 133226712000000000], "unknown origin"),  # Windows' file times
        ([699800400.5, 699890400.5], "unknown origin"),  # Apple's seconds
        ([20230306131500250, 20230307141500250], "unknown origin"),
        ([230306131500, 230307141500], "unknown origin"),
        (["1.67811E+15", "1.67820E+15"], "rounded"),
        (["1,67811E+12", "1,6782E+12"], "rounded"),
        (["2.02303E+13", "2.02304E+13"], "rounded"),
        (np.float32([1678107600, 1678197600]), "rounded"),
        ([230306, 230307], "could be dates"),
        ([2303061315, 2303071415], "could be dates"),
        ([6032023, 17032023], "could be dates"),
        ([202303, 202304], "could be dates"),
    ],
)
def test_numbers_that_only_look_like_times_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        seconds(values)


def test_a_stated_unit_settles_unix_times():
    for values in ([2023030613, 2023030714], [699800400, 699890400]):
        assert seconds(values, unit="s").tolist() == values
    assert seconds(["1.678107601e+09", "1.678107602E+09"]).tolist() == [1678107601, 1678107602]


@pytest.mark.parametrize("flag", ["no", "False", "", 2])
def test_a_flag_given_as_text_is_refused(flag):
    with pytest.raises(InputError, match="dayfirst"):
        seconds(["01/02/2023"], dayfirst=flag)


def spans(*values, **options):
    return read_durations(table(x=list(values)), "x", True, None, Notation(**options)) / 1e6


@pytest.mark.parametrize(
    ("text", "length"),
    {
        "00:05:30,250": 330.25,
        "0:05:30.25": 330.25,
        "25:00:00": 90_000,
        "1 day, 2:03:04": 93_784,
        "1 days 02:03:04": 93_784,
        "1.02:03:04": 93_784,
        "1 2:03:04": 93_784,
        "-00:00:05": -5,
        "-1 days +23:59:55": -5,
        "PT1.5H": 5400,
        "PT0,5M": 30,
        "P1DT2H3M4.500S": 93_784.5,
        "1,5 h": 5400,
        "1.5 Hours": 5400,
        "1h30m": 5400,
        "1 hour, 5 mins": 3900,
        "250ms": 0.25,
        "1,200.5 s": 1200.5,
    }.items(),
)
def test_written_spans(text, length):
    np.testing.assert_array_equal(spans(text, None, "0", "0"), [length, np.nan, 0, 0])


@pytest.mark.parametrize("text", ["1,500 s", "P1M", "PT", "1:75:00", "1h30", "5 months", "1 2 h"])
def test_unclear_spans_are_refused(text):
    with pytest.raises(InputError, match="row 2"):
        spans("1:00:00", "1:00:00", text)
    assert spans("1,500 s", decimal=",") == 1.5
