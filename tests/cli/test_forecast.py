from pathlib import Path

import pandas as pd
import pytest

import gamedyn_jax
from gamedyn_jax import engagement
from tests.engagement import handmade

PLAYERS = 40
QUICK = ["--epochs", "1", "--paths", "20"]


def test_forecast_writes_what_the_library_gives(run, home):
    example = engagement.example_log(PLAYERS)
    sessions = example.to_frame()
    sessions["player"] = (
        sessions["player"].map(lambda number: f"{number:03}").replace("001", "=1+1")
    )
    sessions.to_csv("sessions.csv", index=False, sep=";", decimal=",")
    example.calendar.to_frame().rename(columns={"time": "kickoff"}).to_csv("matches.csv")
    marks = example.calendar.names
    printed = run(
        *("forecast", "sessions.csv", "--duration", "hours", "--counts", "purchases"),
        *("--calendar", "matches.csv", "--calendar-time", "kickoff", "--marks", ",".join(marks)),
        *("--before", "2024-05-13", "--horizon", "7D", "--seed", 3, *QUICK, "--out", "out"),
    )
    matches = engagement.read_calendar("matches.csv", time="kickoff", marks=marks)
    log = engagement.read_log(
        "sessions.csv", duration="hours", counts="purchases", calendar=matches
    )
    model = gamedyn_jax.load("out/model.gamedyn")
    forecast = model.forecast(
        log.before("2024-05-13"), horizon="7D", paths=20, seed=3, newcomers=True
    )
    written = pd.read_csv("out/players.csv", dtype={"player": str})
    expected = forecast.players.replace({"player": {"=1+1": "'=1+1"}})
    pd.testing.assert_frame_equal(written, expected, check_dtype=False)
    assert {"000", "'=1+1"} < set(written["player"])
    totals, daily = pd.read_csv("out/totals.csv"), pd.read_csv("out/daily.csv")
    pd.testing.assert_frame_equal(totals.iloc[:, :4], forecast.totals, check_dtype=False)
    assert totals["known_players"][0] == pytest.approx(written["activities"].sum())
    assert len(daily) == 7 and {"new_players", "active_players_newcomers"} < set(daily)
    actual = engagement.actuals(log, "2024-05-13", "7D")["activities"]
    assert f"{((written['activities'] - actual) ** 2).mean() ** 0.5:.3f}" in printed
    assert pd.read_csv("out/cohorts.csv").query("day == 1")["players"].sum() == PLAYERS
    checked = pd.read_csv("out/backtest.csv").query("quantity == 'activities'")
    assert set(checked.groupby("method")["actual"].sum()) == {actual.sum()}

    # The daily job goes on from there, and knows how to read the file and the calendar.
    daily_job = "score sessions.csv --model out/model.gamedyn --state out/state.gamedyn --out next"
    run(*daily_job.split(), "--calendar", "matches.csv")
    scores = pd.read_csv("next/scores.csv")
    assert list(scores["p_return"]) == pytest.approx(list(model.score(log)["p_return"]), abs=0.02)


def test_a_forecast_from_the_end_is_checked_by_a_fit_on_the_past(run, monkeypatch):
    ends, past = [], handmade.past()

    def fit(log, **options):
        ends.append(log.clock.show(log.end))
        return handmade.known("default")

    monkeypatch.setattr(engagement, "fit", fit)
    monkeypatch.setattr(engagement, "read_log", lambda *_, **__: past)
    command = ["forecast", "players.csv", "--horizon", "7D", "--paths", 20]
    assert "cohort curve" in run(*command)
    assert [f"{end:%Y-%m-%d}" for end in ends] == [handmade.CUT, "2024-03-22"]
    printed = run(*command, "--backtests", 0, "--no-newcomers")
    assert len(ends) == 3 and "newcomers" not in printed and "Against" not in printed
    Path("plan.csv").write_text("Day;Players;Country;Note\n29.03.2024;7;a;x\n01.04.2024;12;;y\n")
    printed = run(*command, "--plan", "plan.csv", "--out", "out")
    assert list(pd.read_csv("out/daily.csv")["new_players"]) == [7, 0, 0, 12, 0, 0, 0]
    page = Path("out/report.html").read_text("utf-8")
    assert "the 19 planned new players" in page and "In a backtest" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("forecast absent.csv", "no file at absent.csv"),
        ("forecast players.csv --player pid", "'player', 'time', 'level', 'operations'"),
        ("forecast players.csv --horizon 14", "no unit"),
        ("forecast players.csv --horizon 99999D", "beyond the limit"),
        ("forecast players.csv --paths 999999999", "beyond the limit"),
        ("forecast players.csv --epochs 0", "epochs"),
        ("forecast players.csv --hidden 0", "hidden"),
        ("forecast players.csv --before 2020-01-01", "nothing before"),
        ("forecast players.csv --marks goals", "--calendar"),
        ("forecast players.csv --value spend", "Choose from 'activities'"),
        ("forecast players.csv --out .", "would replace an input"),
        ("forecast players.csv --checkpoint players.csv", "would replace an input"),
        ("forecast players.csv --out players.csv", "Cannot write"),
    ],
)
def test_bad_input_is_one_message_before_any_fit(refusal, arguments, message):
    assert message in refusal(arguments)
