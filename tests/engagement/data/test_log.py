from dataclasses import fields

import numpy as np
import pandas as pd
import pytest

from gamedyn_jax import InputError
from gamedyn_jax.engagement.data.outside_events import read_calendar
from gamedyn_jax.engagement.data.reading import read_log

CUT = pd.Timestamp("2021-07-10")


def history(seed, first, days):
    rng = np.random.default_rng(seed)
    time = first + pd.to_timedelta(rng.integers(0, days * 86400, 300), unit="s")
    return pd.DataFrame(
        {
            "player": rng.integers(0, 40 + 10 * seed, 300),
            "time": time,
            "end": time + pd.to_timedelta(rng.integers(0, 86400, 300), unit="s"),
            "spend": rng.random(300),
            "mode": rng.choice(["solo", f"mode {seed}"], 300),
            "tier": rng.choice([None] * 9 + [f"tier {seed}"], 300),
        }
    )


def world(seed):
    """The same past, with a future that depends on `seed`."""
    past = history(0, CUT - pd.Timedelta(days=9), 9)
    past.loc[past["end"] > CUT, "end"] += pd.Timedelta(hours=seed)
    past.loc[past["end"] > CUT, ["spend", "mode"]] = [seed, f"late {seed}"]
    days = CUT + pd.to_timedelta([-3, 0, 2, 2], unit="D")
    matches = pd.DataFrame({"time": days, "goals": [1, seed, 3 * seed, 4], "prize": [5, 6, 7, 8]})
    calendar = read_calendar(matches, marks=["prize", "goals"], known_ahead=["prize"])
    frame = pd.concat([past, history(seed, CUT, 5)])
    options = {"amounts": ["spend"], "category": "mode", "attributes": ["tier"]}
    return read_log(frame, end="end", calendar=calendar, **options)


def test_the_past_does_not_depend_on_the_future():
    first, second = world(1).before(CUT), world(2).before("2021-07-10")
    assert first.open.sum() > 5 and first.labels == ("mode 0", "solo")
    for name in {field.name for field in fields(first)} - {"cleaning", "calendar", "attributes"}:
        np.testing.assert_equal(getattr(first, name), getattr(second, name), err_msg=name)
    pd.testing.assert_frame_equal(first.attributes, second.attributes)
    pd.testing.assert_frame_equal(first.to_frame(), second.to_frame())
    known = [[5, 1], [6, np.nan], [7, np.nan], [8, np.nan]]
    for log in (first, second):
        np.testing.assert_array_equal(log.calendar.marks, known)


def test_open_sessions_keep_only_their_time_so_far():
    past = world(1).before(CUT)
    np.testing.assert_allclose((past.start + past.duration)[past.open], past.end, rtol=0, atol=1e-9)
    np.testing.assert_array_equal(np.isnan(past.amounts["spend"]), past.open)
    assert (past.category[past.open] == -1).all()


def test_cutting_twice_equals_cutting_once():
    log, early = world(1), "2021-07-05 12:00"
    pd.testing.assert_frame_equal(
        log.before(CUT).before(early).to_frame(), log.before(early).to_frame()
    )
    assert log.before("2030-01-01").end == log.end
    with pytest.raises(InputError, match="nothing before"):
        log.before("2021-01-01")


def test_a_log_of_dates_is_cut_between_days():
    days = pd.DataFrame({"player": 1, "time": ["2021-03-27", "2021-03-28", "2021-03-29"]})
    log = read_log(days, timezone="Europe/Paris")
    past = log.before("2021-03-29 18:00")
    assert (len(past), past.end) == (2, log.clock.time("2021-03-29"))
    assert log.before("2021-03-28").end == log.clock.time("2021-03-28")


def test_selecting_players():
    log = world(1)
    odd = log.players % 2 == 1
    expected = log.to_frame().query("player % 2 == 1").reset_index(drop=True)
    for choice in (odd, np.flatnonzero(odd)):
        pd.testing.assert_frame_equal(log.select(choice).to_frame(), expected)
    assert log.select(odd).attributes.equals(log.attributes[odd].reset_index(drop=True))
    assert len(log.select([]).cut(0.0).to_frame()) == 0
    with pytest.raises(InputError, match="positions"):
        log.select(["a"])


def test_displays_are_short_and_escaped():
    frame = pd.DataFrame({"player": 1, "time": [1, 2], "<script>\x1b": 1})
    for shown in (
        read_log(frame, counts=frame.columns[2:]),
        read_calendar(frame, marks=frame.columns[2:]),
    ):
        assert "<script>\\x1b" in repr(shown) and repr(shown).count("\n") < 10
        assert "&lt;script&gt;" in shown._repr_html_() and "<script>" not in shown._repr_html_()
