import jax
import numpy as np
import pandas as pd
import pytest

import gamedyn_jax as gd
from gamedyn_jax import InputError
from tests.engagement import handmade
from tests.engagement.handmade import CUT, SPECS, known, past, whole

END = "2024-04-05"


def assert_same(state, expected):
    np.testing.assert_array_equal(state.players, expected.players)
    np.testing.assert_array_equal(state.seen, expected.seen)
    pd.testing.assert_series_equal(state.returns, expected.returns)
    pd.testing.assert_frame_equal(state.attributes, expected.attributes, check_categorical=False)
    parts = [(s.memory, s.position, s.past, s.belief, s.running) for s in (state, expected)]
    for ours, theirs in zip(*map(jax.tree.leaves, parts), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


def from_cut(frame):
    """The rows that a daily export would hold: those that start or end from the cut-off on."""
    return frame[(frame["time"] >= CUT) | (frame["end"] >= CUT)]


@pytest.mark.parametrize("name", SPECS)
def test_an_updated_state_equals_a_replay_and_a_second_update_changes_nothing(name):
    model, frame = known(name), handmade.sessions()
    newcomer = frame[(frame["player"] == "p00") & (frame["time"] > CUT)].assign(player="p005")
    frame = pd.concat([frame, newcomer])
    log, day = handmade.read(frame).before(END), handmade.read(from_cut(frame))
    state = model.update(model.state(past()), day.before("2024-04-01 13:00"))
    state = model.update(state, log)
    assert_same(state, model.state(log))
    assert_same(model.update(state, log), state)
    assert len(model.forecast(state, paths=2).players) == len(log.players)


def test_a_saved_state_updates_and_forecasts_as_the_original(tmp_path):
    model = known("default")
    model.state(past()).save(tmp_path / "monday.state")
    states = model.state(past()), gd.load(tmp_path / "monday.state")
    original, loaded = (model.forecast(model.update(s, whole()), paths=5) for s in states)
    pd.testing.assert_frame_equal(loaded.players, original.players, check_exact=True)
    pd.testing.assert_frame_equal(loaded.by("country"), original.by("country"), check_exact=True)


def test_an_update_without_the_running_session_ends_it_at_the_cut_off():
    model, frame = known("default"), handmade.sessions()
    state = model.update(model.state(past()), handmade.read(frame[frame["time"] >= CUT]))
    expected = model.state(whole())
    np.testing.assert_array_equal(state.past.totals[0], expected.past.totals[0])
    np.testing.assert_array_equal(
        state.memory.summaries.activities, expected.memory.summaries.activities
    )
    with pytest.raises(InputError, match="this model"):
        known("paper").forecast(state)


def test_days_that_the_state_was_never_shown_are_named():
    model, frame = known("default"), handmade.sessions()
    later = frame[frame["time"] >= "2024-04-01"]
    with pytest.raises(InputError, match=r"ends at 2024-03-29.*begin at 2024-04-01.*3\.?\d* days"):
        model.update(model.state(past()), handmade.read(later))
    # Rows from before the gap show that it is the log's own.
    log = handmade.read(pd.concat([frame[frame["time"] < CUT], later]))
    assert_same(model.update(model.state(log.before(CUT)), log), model.state(log))


@pytest.mark.parametrize("hours_late", [20, 24 * 10])
def test_a_late_row_gives_the_replay_or_is_named(hours_late):
    model, frame = known("default"), handmade.sessions()
    late = frame[frame["time"] < pd.Timestamp(CUT, tz="UTC") - pd.Timedelta(hours=hours_late)]
    late = late.sort_values("time").tail(1)
    state = model.state(handmade.read(frame.drop(late.index)).before(CUT))
    assert_same(model.update(state, whole()), model.state(whole()))
    if hours_late > 100:
        with pytest.raises(
            InputError, match=f"1 row.*player {late['player'].item()} at 2024-03-18"
        ):
            model.update(state, handmade.read(pd.concat([late, from_cut(frame)])))


def test_a_session_that_is_exported_after_midnight_is_taken_in():
    model, frame = known("default"), handmade.sessions()
    after_the_last_match = frame["time"] > past().clock.show(
        past().calendar.time[past().calendar.time < past().end][-1]
    )
    late = frame[(frame["time"] < CUT) & (frame["end"] > CUT) & after_the_last_match]
    assert len(late)
    state = model.state(handmade.read(frame.drop(late.index)).before(CUT))
    assert_same(model.update(state, handmade.read(from_cut(frame))), model.state(whole()))
