from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest

import gamedyn_jax
from gamedyn_jax import engagement
from tests.engagement import handmade

FIRST = pd.Timestamp(handmade.CUT, tz="UTC")
DAY = pd.Timedelta(days=1)
JOB = ["--model", "model.gamedyn", "--state", "state.gamedyn", "--out", "out"]
MATCHES = ["--calendar", "matches.csv", "--marks", "goals"]


def export(name, begin, end):
    """The sessions that began in that time, with dates that only a long file makes clear."""
    rows = handmade.sessions().rename(columns={"player": "id"})
    rows = rows[rows["time"].between(begin, end, "left")]
    rows.to_csv(name, index=False, date_format="%d/%m/%Y %H:%M:%S")
    return name


def read(name):
    marks = {"counts": "purchases", "amounts": "spend", "category": "mode", "attributes": "country"}
    return engagement.read_log(name, player="id", end="end", calendar=handmade.matches(), **marks)


def files():
    return {path: path.read_bytes() for path in [*Path("out").iterdir(), Path("state.gamedyn")]}


@pytest.fixture
def started(run, home):
    """The job after its first run, on the whole history."""
    history = export("history.csv", handmade.BEGIN, FIRST)
    log = read(history)
    model = handmade.model_of(log, handmade.SPECS["default"])
    replace(model, reading=log.reading).save("model.gamedyn")
    handmade.matches().to_frame().to_csv("matches.csv")
    run("score", history, *JOB, *MATCHES)


def test_daily_files_give_the_scores_of_the_whole_log(run, started):
    for day in range(5):
        run("score", export("day.csv", FIRST + day * DAY, FIRST + (day + 1) * DAY), *JOB, *MATCHES)
    whole = read(export("whole.csv", handmade.BEGIN, FIRST + 5 * DAY))
    expected, found = gamedyn_jax.load("model.gamedyn").score(whole), pd.read_csv("out/scores.csv")
    assert list(found["player"]) == list(expected["player"])
    assert list(found["reason"]) == list(expected["reason"])
    for name in ("spend_past", "hours_past", "p_return", "spend"):
        assert list(found[name]) == pytest.approx(list(expected[name]), rel=1e-3)


def test_a_second_run_or_an_empty_day_changes_nothing(run, started):
    day = export("day.csv", FIRST, FIRST + DAY)
    new = len(read(export("all.csv", handmade.BEGIN, FIRST + DAY))) - len(read("history.csv"))
    assert f"Took in {new} activities" in run("score", day, *JOB)
    before = files()
    assert "Took in 0 activities" in run("score", day, *JOB)
    assert files() == before
    assert "Took in 0 activities" in run("score", "history.csv", *JOB)
    assert files() == before
    run("score", export("empty.csv", FIRST, FIRST), *JOB)
    for name in ("nothing.csv", "nothing.json"):
        Path(name).touch()
        run("score", name, *JOB)
    assert files() == before


def test_a_run_that_fails_to_save_loses_nothing(run, started, monkeypatch):
    day, state = export("day.csv", FIRST, FIRST + DAY), Path("state.gamedyn").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", Mock(side_effect=OSError("The disk is full")))
        assert "The disk is full" in run("score", day, *JOB, status=1)
    assert Path("state.gamedyn").read_bytes() == state
    scores = Path("out/scores.csv").read_bytes()
    run("score", day, *JOB)
    assert Path("out/scores.csv").read_bytes() == scores


def test_what_would_spoil_the_state_is_refused(run, started):
    before = files()
    late = export("late.csv", FIRST + 3 * DAY, FIRST + 4 * DAY)
    assert "days between are missing" in run("score", late, *JOB, "--dayfirst", status=1)
    assert "Choose from" in run("score", "history.csv", *JOB, "--value", "gems", status=1)
    swapped = ["--model", "state.gamedyn", "--state", "model.gamedyn", "--out", "out"]
    assert "needs an engagement model" in run("score", late, *swapped, status=1)
    assert "replace an input" in run("score", late, *JOB, "--state", "model.gamedyn", status=1)
    assert files() == before
    replace(gamedyn_jax.load("state.gamedyn"), network="other").save("state.gamedyn")
    assert "belongs to another model" in run("score", late, *JOB, status=1)
