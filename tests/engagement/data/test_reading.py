import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gamedyn_jax import InputError
from gamedyn_jax.engagement.data.reading import read_log
from gamedyn_jax.engagement.engine import packing

ORIGIN = pd.Timestamp("2021-07-19 00:00:01", tz="UTC")
seeded = settings(max_examples=100, deadline=None, derandomize=True, database=None)


def at(hours):
    return ORIGIN + pd.to_timedelta(hours, unit="h")


def sessions(*rows):
    """Rows of (player, start, end, spend), with times in hours from ORIGIN."""
    frame = pd.DataFrame(rows, columns=["player", "time", "end", "spend"])
    return frame.assign(time=at(frame["time"]), end=at(frame["end"].astype(float)))


def read(frame, **options):
    return read_log(frame, **{"end": "end", "amounts": ["spend"]} | options)


def steady(days=30):
    return sessions(*((f"p{h % 7}", h, h + 0.5, 1.0) for h in range(24 * days)))


def quirks(log):
    return {name: count for name, count in log.cleaning.items() if count and "rows" not in name}


@pytest.mark.parametrize(
    ("rows", "hours", "spend", "counted"),
    [
        ([(0, 1, 2), (0, 1, 2)], [1], [2], {"exact duplicates dropped": 1}),
        ([(0, 1, 2), (0, 3, 5)], [3], [7], {"tied times merged": 1}),
        ([(0, 5, 1), (1, 2, 1), (4, 6, None), (6, 7, 1)], [7], [3], {"overlaps merged": 3}),
        ([(0, None, None), (1, 2, 1)], [np.nan, 1], [np.nan, 1], {"missing ends": 1}),
        ([(0, 0, 1)], [0], [1], {"zero durations": 1}),
        ([(0, -0.01, 1)], [0], [1], {"negative durations set to zero": 1}),
        ([(0, 500, 1)], [500], [1], {"sessions longer than a week": 1}),
        ([(0, 7e5, 1), (1, 2, 1)], [np.nan, 1], [1, 1], {"impossible ends set to missing": 1}),
        ([(0, -451848, 1), (1, 2, 1)], [np.nan, 1], [1, 1], {"impossible ends set to missing": 1}),
    ],
)
def test_each_quirk_has_its_rule_and_its_count(rows, hours, spend, counted):
    log = read(sessions(*(("a", *row) for row in rows)), observed_until=at(1000))
    np.testing.assert_array_equal(log.duration, hours)
    np.testing.assert_array_equal(log.amounts["spend"], spend)
    assert quirks(log) == counted
    assert all(log.summary()[name] == count for name, count in counted.items())


def test_rows_that_differ_in_an_unused_column_are_not_duplicates():
    twice = sessions(("a", 0, 1, 2.0), ("a", 0, 1, 2.0))
    assert read(twice.assign(order=[1, 2])).to_frame()["spend"].tolist() == [4]
    assert read(twice.assign(**{"Unnamed: 0": [1, 2]})).to_frame()["spend"].tolist() == [2]


def test_a_day_sums_its_purchases_and_its_play_time_and_is_observed_to_its_end():
    frame = pd.DataFrame({"player": 1, "time": [19970101, 19970101, 19970105], "minutes": 30})
    log = read_log(frame.assign(spend=5), duration="minutes", amounts="spend")
    assert log.amounts["spend"].tolist() == [10, 5]
    assert log.duration.tolist() == [1, 0.5]
    assert log.end == log.clock.time("1997-01-06")


@pytest.mark.parametrize("stray", ["1970-01-01", "2099-12-31", "2022-07-19"])
@pytest.mark.parametrize("rows", [slice(None), slice(0, 720, 20)])
def test_a_stray_time_does_not_stretch_the_window(stray, rows):
    clean = steady()[rows]
    dirty = pd.concat([clean, clean[:1].assign(player="x", time=pd.Timestamp(stray, tz="UTC"))])
    with pytest.warns(UserWarning, match="far from all others"):
        log = read(dirty)
    pd.testing.assert_frame_equal(log.to_frame(), read(clean).to_frame())
    assert (log.end, log.summary()["stray times dropped"]) == (read(clean).end, 1)


def test_a_few_exact_times_do_not_hide_a_coarse_clock():
    days = pd.Series(pd.date_range("2021-03-01", periods=1001))
    times = days.mask(days == days[30], days[30] + pd.Timedelta("13:05:07"))
    log = read_log(pd.DataFrame({"player": 1, "time": times}), timezone="Europe/Paris")
    assert (log.clock.tick, quirks(log)) == (24, {"times moved onto the clock's grid": 1})
    assert log.to_frame()["time"].dt.tz_localize(None).tolist() == days.tolist()


def test_many_placeholder_times_are_refused():
    frame = steady()
    frame.loc[:99, "time"] = pd.Timestamp(0, tz="UTC")
    with pytest.raises(InputError, match="placeholder"):
        read(frame)


def test_a_partly_logged_last_day_is_not_silence():
    log = read(steady()[:-18].replace(ORIGIN, ORIGIN + pd.Timedelta(seconds=1)))
    assert log.end == log.start.max()
    assert log.summary()["rows on a partly logged last day"] == 6
    dates = steady().assign(player=range(720), time=lambda frame: frame["time"].dt.date)
    log = read_log(dates[:-18])
    assert log.summary()["rows on a partly logged last day dropped"] == 6
    assert (len(log), log.end) == (29 * 24, log.clock.time("2021-08-17"))
    assert len(read_log(dates[:-5])) == 715


def test_ends_of_observation():
    frame = sessions(("a", 0, 1, 1.0), ("a", 5, 9, 2.0), ("b", 2, 3, 3.0), ("b", 7, 8, 4.0))
    frame["seen"] = at(np.array([20, 20, 4, np.nan]))
    zero = read(frame).clock.time(ORIGIN)
    for until, expected, size in [
        (None, [7, 7], 4),
        ("last_event", [9, 8], 4),
        (str(at(6)), [6, 6], 3),
        ("seen", [20, 4], 3),
    ]:
        log = read(frame, observed_until=until)
        np.testing.assert_allclose(log.until - zero, expected)
        assert len(log) == size
    assert read(frame).open.tolist() == [False, True, False, True]
    assert read(frame).to_frame()[["hours", "spend"]].sum().tolist() == [7, 10]
    assert read(frame, observed_until=at(6)).to_frame()["spend"].sum() == 4


@pytest.mark.parametrize(
    ("unit", "per_hour"), [("s", 3600), ("h", 1), ("D", 1 / 24), ("W", 1 / 168)]
)
def test_the_time_unit_changes_nothing(unit, per_hour):
    seconds = np.random.default_rng(0).integers(0, 10**6, (2, 200))
    frame = pd.DataFrame({"player": np.arange(200) % 5, "time": seconds[0], "n": seconds[1] // 99})
    expected = read_log(frame, duration="n", unit="s")
    frame[["time", "n"]] = frame[["time", "n"]] / 3600 * per_hour
    log = read_log(frame, duration="n", unit=unit)
    for name in ("start", "duration", "until"):
        np.testing.assert_array_equal(getattr(log, name), getattr(expected, name))
    assert log.clock.tick == expected.clock.tick
    assert log.to_frame()["time"].max() == pytest.approx(frame["time"].max(), rel=0.01)


def test_marks_cannot_overwrite_result_columns():
    frame = steady(1).assign(hours=2, activities=3, spend_low=4, p_return="x")
    log = read(
        frame, counts=["hours", "activities"], amounts=["spend", "spend_low"], category="p_return"
    )
    first = log.to_frame().iloc[0]
    assert first[
        ["hours", "hours_mark", "activities_mark", "spend_low_mark", "p_return_mark"]
    ].tolist() == [0.5, 2, 3, 4, "x"]


def test_attributes_take_each_players_earliest_value():
    frame = sessions(("b", 3, 4, 0), ("b", 1, 2, 0), ("a", 0, 1, 0), ("a", 5, 6, 0), ("c", 0, 1, 0))
    frame = frame.assign(region=["EU", "NA", None, "EU", None], age=["30", "30", "41", "", ""])
    log = read(frame, attributes=["region", "age"])
    assert log.attributes.fillna({"region": "?", "age": 0}).to_dict("list") == {
        "region": ["EU", "NA", "?"],
        "age": [41, 30, 0],
    }
    assert log.summary()["players whose region changes"] == 1


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"spend": [-1, -2]}, {}, r"'spend' has more negative numbers.*row 1 \('-2'\)"),
        ({"n": [-1, 2]}, {"amounts": ["spend", "n"]}, "'spend' is positive in rows.*row 0"),
        ({}, {"session_gap": "30M"}, "at most a day"),
        ({"time": "2021-07-19"}, {"session_gap": "30min", "end": None}, "without times of day"),
        ({"n": [-1, 2]}, {"counts": ["n"]}, "'n' has negative numbers: row 0"),
        ({"n": [1, 2.5]}, {"counts": ["n"]}, "'n' must hold whole numbers: row 1"),
        ({"time": [ORIGIN, pd.NaT]}, {}, "'time' has rows without a time: row 1"),
        ({}, {"time": "end", "end": "time"}, "end before they start.*swapped"),
        ({"end": [1.0, 2.0]}, {}, "not the same kind of time"),
        ({"n": [1e6, 1e6]}, {"end": None, "duration": "n", "duration_unit": "h"}, "impossible"),
        ({}, {"duration": "spend"}, "not both"),
        ({}, {"counts": ["spend"]}, "named twice"),
        ({}, {"player": "pid"}, "no column 'pid'.*'player', 'time', 'end', 'spend'"),
        ({}, {"observed_until": "2001-01-01"}, "later time"),
        ({}, {"observed_until": "9999-12-31"}, "placeholder"),
        ({}, {"observed_until": "last_seen"}, "no column 'last_seen'"),
        ({}, {"calendar": "matches.csv"}, "read_calendar"),
    ],
)
def test_what_cannot_be_known_is_refused(change, options, message):
    with pytest.raises(InputError, match=message):
        read(sessions(("a", 0, 1, 1.0), ("b", 2, 3, 1.0)).assign(**change), **options)


ROWS = st.lists(
    st.tuples(
        st.sampled_from("abc"),
        st.integers(0, 20),
        st.none() | st.integers(0, 6),
        st.none() | st.sampled_from([0.1, 0.2, 0.7, 1e9]),
        st.sampled_from([None, "x", "y"]),
    ),
    min_size=1,
    max_size=25,
)


def generated(rows):
    frame = sessions(*((p, s, None if n is None else s + n, x) for p, s, n, x, _ in rows))
    return frame.assign(mode=[row[-1] for row in rows])


@seeded
@given(ROWS)
def test_merging_equals_a_plain_loop(rows):
    merged = []
    for player, start, length, spend, _ in sorted(set(rows), key=lambda row: row[:2]):
        if not merged or merged[-1]["player"] != player or start > merged[-1]["reach"]:
            merged.append({"player": player, "start": start, "reach": start, "ends": [], "x": []})
        last = merged[-1]
        last["reach"] = max(last["reach"], start + (length or 0))
        last["ends"] += [] if length is None else [start + length]
        last["x"] += [] if spend is None else [spend]
    frame = read(generated(rows), observed_until=at(99)).to_frame()
    assert frame["player"].tolist() == [m["player"] for m in merged]
    assert frame["time"].tolist() == [at(m["start"]) for m in merged]
    hours = [max(m["ends"], default=np.nan) - m["start"] for m in merged]
    np.testing.assert_array_equal(frame["hours"], hours)
    np.testing.assert_allclose(frame["spend"], [sum(m["x"]) or np.nan for m in merged])


@seeded
@given(ROWS, st.data())
def test_row_order_changes_nothing(rows, data):
    first, second = (
        read(generated(order), category="mode", attributes=["mode"])
        for order in (rows, data.draw(st.permutations(rows)))
    )
    pd.testing.assert_frame_equal(first.to_frame(), second.to_frame(), check_exact=True)
    pd.testing.assert_frame_equal(first.attributes, second.attributes)
    assert (first.cleaning, first.labels, first.clock) == (
        second.cleaning,
        second.labels,
        second.clock,
    )


TIMES = ["2021-07-19 13:05", "2021-07-20T01:00+02:00", "19/07/2021", "0001-01-01", "9999-12-31", ""]
KINDS = [
    st.integers(-3, 30),
    st.integers(),
    st.floats(),
    st.floats(0, 50) | st.none(),
    st.booleans(),
    st.datetimes(),
    st.dates(),
    st.timedeltas(),
    st.decimals(allow_nan=False),
    st.text("12,.-/: eTNA", max_size=8),
    st.sampled_from(TIMES),
    st.binary(max_size=2) | st.lists(st.integers(), max_size=1) | st.text(max_size=2),
]


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(seeded, max_examples=400, phases=["generate"])
@given(st.data(), st.integers(0, 5))
def test_any_table_is_read_or_refused(data, size):
    def cells(kinds):
        values = data.draw(
            st.lists(data.draw(st.sampled_from(kinds)), min_size=size, max_size=size)
        )
        return pd.Series(values, dtype=object)

    frame = pd.DataFrame(
        {"player": cells(KINDS[:1] * 20 + KINDS), "time": cells(KINDS), "x": cells(KINDS)}
    )
    role = data.draw(
        st.sampled_from(
            ["end", "duration", "counts", "amounts", "category", "attributes", "observed_until"]
        )
    )
    options = {
        "unit": data.draw(st.sampled_from([None, None, "s", "D"])),
        "timezone": data.draw(st.sampled_from([None, "Asia/Tokyo"])),
    }
    try:
        log = read_log(frame, **{role: "x"}, **options)
    except InputError:
        return
    assert np.isfinite(log.start).all() and np.isfinite(log.until).all()
    assert (log.start <= log.until[log.owner]).all()
    assert (np.diff(log.start)[np.diff(log.owner) == 0] > 0).all()
    assert len(log.to_frame()) == len(log) and repr(log)


def test_install_times_follow_their_players():
    frame = sessions(*((name, 24 * day, 24 * day + 1, 0) for day, name in enumerate("dcbae")))
    frame["since"] = ["2021-01-05", None, "2021-07-25", "2021-07-22", "1970-01-01"]
    log = read(frame, installed="since")
    time = log.clock.time
    expected = np.array([time("2021-07-22"), time(at(48)), np.nan, time("2021-01-05"), np.nan])
    np.testing.assert_array_equal(log.installed, expected)
    assert log.summary()["installs moved back to the first activity"] == 1
    np.testing.assert_array_equal(log.select([1, 3]).installed, expected[[1, 3]])
    np.testing.assert_array_equal(log.before(at(30)).installed, expected[2:4])
    np.testing.assert_array_equal(packing.part(log, slice(1, 3)).installed, expected[1:3])
    assert read(frame).installed is None
    with pytest.raises(InputError, match="long after"):
        read(frame.assign(since="2022-01-01"), installed="since")


@seeded
@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 300)), min_size=1, unique=True))
def test_events_become_sessions_as_in_a_plain_loop(events):
    found = []
    for player, minute in sorted(events):
        if not found or found[-1][0] != player or minute - found[-1][2] > 30:
            found.append([player, minute, minute, 0])
        found[-1][2:] = minute, found[-1][3] + 1
    frame = pd.DataFrame(events, columns=["player", "minute"]).assign(clicks=1)
    frame = frame.assign(time=ORIGIN + pd.to_timedelta(frame["minute"], "min"))
    log = read_log(frame, counts="clicks", session_gap="30min", observed_until=at(9))
    assert log.players[log.owner].tolist() == [row[0] for row in found]
    np.testing.assert_allclose(log.duration * 60, [row[2] - row[1] for row in found])
    assert log.counts["clicks"].tolist() == [row[3] for row in found]
    assert log.summary()["rows joined into sessions"] == len(events) - len(found)


def test_an_empty_mark_is_zero_in_an_event_and_unknown_in_a_session():
    frame = steady(1).assign(spend=[4.0] + [None] * 23)
    assert sorted(read(frame, end=None, session_gap="30min").amounts["spend"]) == [0] * 23 + [4]
    with pytest.warns(UserWarning, match="empty in 96% of rows, and never 0"):
        assert np.isnan(read(frame, end=None).amounts["spend"]).sum() == 23
