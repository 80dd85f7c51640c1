import numpy as np
import pandas as pd
import pytest

from gamedyn_jax import InputError
from gamedyn_jax.core.storage import read_model, write_model
from gamedyn_jax.engagement.data.outside_events import Calendar, read_calendar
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


PLAYERS = pd.DataFrame(
    {
        "player": [1, 2, 3, 4, 4],
        "time": [*["2021-07-01 10:00:01"] * 4, "2021-07-20 10:00:00"],
        "Country": ["DE", "FR", "DE", None, None],
        "tier": ["1", "2", "vip", "1", "1"],
    }
)
LIVE = """name,time,end,kind,country,tier,price
Summer,2021-07-05,2021-07-08,sale,DE,,5
Summer,2021-07-05,2021-07-08,sale,FR,2,5
Cup,2021-07-02,2021-07-12,tournament,,,2
Gift,2021-07-15 18:00,,message,,1,0
"""


@pytest.fixture
def live(tmp_path):
    (tmp_path / "live.csv").write_text(LIVE)
    roles = {"end": "end", "kind": "kind", "label": "name", "cost": "price"}
    return read_calendar(tmp_path / "live.csv", audience=["country", "tier"], **roles)


def reach(calendar, log):
    """Each event's players."""
    group, reached = calendar.audiences(log)
    assert len(np.unique(reached, axis=0)) == len(reached) == group.max() + 1
    return [log.players[mask].tolist() for mask in reached[group].T]


def test_events_have_ends_kinds_costs_and_audiences(live):
    log = read_log(PLAYERS, calendar=live, timezone="Asia/Tokyo")
    events = log.calendar
    assert events.labels == ["Cup 2021-07-02", "Summer 2021-07-05", "Gift 2021-07-15 18:00"]
    assert events.end.tolist() == [log.clock.time(f"2021-07-{x}") for x in (12, "08", "15 18:00")]
    assert events.to_frame()[["kind", "cost", "audience"]].to_numpy().tolist() == [
        ["tournament", 2, "everyone"],
        ["sale", 5, "country DE or FR, tier 2"],
        ["message", 0, "tier 1"],
    ]
    assert reach(events, log) == [[1, 2, 3, 4], [1, 2, 3], [1, 4]]
    with pytest.raises(InputError, match="'country', which the log lacks"):
        events.audiences(read_log(PLAYERS))


def test_plain_calendars_hold_instants_of_one_kind_for_everyone():
    events, log = calendar("2021-07-05", "2021-07-05"), read_log(PLAYERS)
    assert (events.end == events.time).all() and events.kinds == ("event",)
    assert events.labels == ["event 2021-07-05", "event 2021-07-05 (2)"]
    assert list(events.to_frame()) == ["time", "goals"]
    assert reach(events, log) == [[1, 2, 3, 4]] * 2


@pytest.mark.parametrize("seed", range(5))
def test_audiences_equal_a_plain_loop_in_any_row_order(seed):
    rng = np.random.default_rng(seed)

    def cells(values, size, empty):
        return pd.Series(rng.choice(values, size), dtype=object).mask(rng.random(size) < empty)

    people = pd.DataFrame({"player": range(60), "time": rng.random(60) * 20})
    people = people.assign(a=cells(["x", "y", "z"], 60, 0.1), b=cells([1, 2.5], 60, 0.1))
    rows = pd.DataFrame({"time": rng.integers(0, 20, 40), "player": cells(range(60), 40, 0.5)})
    rows = rows.assign(a=cells(["x", "y"], 40, 0.6), b=cells([1, 2.5], 40, 0.6))
    rows = rows.dropna(subset=["player", "a", "b"], how="all")
    expected = [
        [
            person["player"]
            for person in people.to_dict("records")
            if any(
                all(pd.isna(rule[key]) or rule[key] == person[key] for key in ("player", "a", "b"))
                for rule in rules.to_dict("records")
            )
        ]
        for _, rules in rows.groupby("time")
    ]
    for table in (rows, rows[::-1]):
        log = read_log(people, calendar=read_calendar(table, player="player", audience=["a", "b"]))
        assert reach(log.calendar, log) == expected


def test_calendars_are_sliced_and_joined(live):
    log = read_log(PLAYERS, calendar=live, timezone="Asia/Tokyo")
    events = log.calendar
    for part in (events[[2, 1]], events[1:], events[events.cost != 2]):
        assert part.labels == events.labels[1:] and part.kinds == events.kinds
        assert reach(part, log) == reach(events, log)[1:]
    pd.testing.assert_frame_equal((events[1] + events[[0, 2]]).to_frame(), events.to_frame())
    pd.testing.assert_frame_equal((events[[]] + events + events[:0]).to_frame(), events.to_frame())
    rows = pd.DataFrame({"time": "2021-07-03", "kind": "bonus", "id": ["2", "4"], "size": 0.5})
    more = read_calendar(rows, kind="kind", player="id", marks="size", known_ahead="size")
    for both in (events + more, more + events):
        assert both.time[1] == log.clock.time("2021-07-03") and both.known_ahead == ("size",)
        assert both.to_frame()["kind"].tolist() == ["tournament", "bonus", "sale", "message"]
        np.testing.assert_array_equal(both.marks[:, 0], [np.nan, 0.5, np.nan, np.nan])
        assert reach(both, log) == [[1, 2, 3, 4], [2, 4], [1, 2, 3], [1, 4]]
    with pytest.raises(InputError, match="mask over the 3"):
        events[[3]]


@pytest.mark.parametrize("part", [slice(None), slice(1), slice(0)])
def test_a_calendar_is_saved_whole(live, tmp_path, part):
    log = read_log(PLAYERS, calendar=live)
    write_model(tmp_path / "saved", "test", *log.calendar[part].stored())
    saved = read_model(tmp_path / "saved")
    again = Calendar.restore(saved.settings, saved.arrays)
    pd.testing.assert_frame_equal(again.to_frame(), log.calendar[part].to_frame())
    assert reach(again, log) == reach(log.calendar, log)[part]


def test_an_outcome_is_unknown_while_its_event_runs():
    rows = pd.DataFrame({"time": ["2021-06-20"], "end": ["2021-07-05"], "goals": 2})
    log = read_log(DATED, calendar=read_calendar(rows, end="end", marks="goals"))
    assert log.calendar.marks[0] == 2 and np.isnan(log.before("2021-07-04").calendar.marks[0])


@pytest.mark.parametrize(
    ("role", "cells", "message"),
    [
        ("end", ["2021-07-06", "2021-07-04"], "end before they start: row 1"),
        ("kind", ["sale", None], "without a kind: row 1"),
        ("cost", [1, None], "missing or negative costs: row 1"),
        ("player", ["a", "NULL"], "means everyone"),
    ],
)
def test_unclear_events_are_refused(role, cells, message):
    with pytest.raises(InputError, match=message):
        read_calendar(pd.DataFrame({"time": "2021-07-05", "x": cells}), **{role: "x"})


def test_likely_slips_in_a_calendar_are_named():
    rows = pd.DataFrame(
        {"time": "2021-07-05", "end": ["2021-07-05", "2021-07-07"], "country": "all"}
    )
    with pytest.warns(UserWarning, match="last day"):
        events = read_calendar(rows, end="end", audience="country")
    with pytest.warns(UserWarning, match="match no player of the log: 'all'"):
        read_log(PLAYERS, calendar=events)


def test_spellings_that_mean_the_same_match():
    rows = pd.DataFrame({"time": "2021-07-05", "kind": ["Sale", "sale", "sale"]})
    rows["country"] = ["O\u0308sterreich", "New\u00a0Zealand", "DE"]
    events = read_calendar(rows, kind="kind", audience="country")
    people = PLAYERS.assign(Country=["\u00d6sterreich", "New Zealand", "DE", "FR", "FR"])
    assert events.kinds == ("sale",)
    assert reach(events, read_log(people, calendar=events)) == [[1, 2, 3]]
    assert not len(read_calendar(rows[:0], kind="kind", audience="country"))
