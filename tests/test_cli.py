import os
import subprocess
import sys

import pandas as pd
import pytest

import gamedyn_jax
from gamedyn_jax import FitError, cli, engagement, progression

PLAYERS = 40
QUICK = ["--epochs", "1", "--paths", "20"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A folder and an environment of the test's own."""
    kept = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    monkeypatch.setattr(os, "environ", kept)
    monkeypatch.setattr(cli.platformdirs, "user_cache_path", lambda name: tmp_path / "cache" / name)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "players.csv").write_text(
        "player,time,level,operations\n1,2021-07-01 10:00:01,1,5\n1,2021-07-09 10:00:00,2,5\n"
    )
    return tmp_path


@pytest.fixture
def run(capsys):
    def command(*arguments, status=0):
        with pytest.raises(SystemExit) as stopped:
            cli.main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed.err if status else printed.out

    return command


def test_demo_prints_a_forecast_and_the_classes(run, home):
    printed = run("demo", "--players", PLAYERS, *QUICK, "--out", "out")
    for heading in ("Forecast for 14D", "Against what happened", "Player classes"):
        assert heading in printed
    assert isinstance(gamedyn_jax.load("out/forecast/model.gamedyn"), engagement.Model)
    assert isinstance(gamedyn_jax.load("out/levels/model.gamedyn"), progression.Model)
    assert "a fair test" in (home / "out/forecast/report.html").read_text("utf-8")
    assert "Why they quit" in (home / "out/levels/report.html").read_text("utf-8")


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
    forecast = model.forecast(log.before("2024-05-13"), horizon="7D", paths=20, seed=3)
    written = pd.read_csv("out/players.csv", dtype={"player": str})
    expected = forecast.players.replace({"player": {"=1+1": "'=1+1"}})
    pd.testing.assert_frame_equal(written, expected, check_dtype=False)
    assert {"000", "'=1+1"} < set(written["player"])
    pd.testing.assert_frame_equal(pd.read_csv("out/totals.csv"), forecast.totals, check_dtype=False)
    assert len(pd.read_csv("out/daily.csv")) == 7
    actual = engagement.actuals(log, "2024-05-13", "7D")["activities"]
    assert f"{((written['activities'] - actual) ** 2).mean() ** 0.5:.3f}" in printed


def test_levels_passes_its_options_on(run, home):
    panel = progression.example_panel(PLAYERS)
    panel.to_frame().rename(columns={"operations": "moves"}).to_csv("levels.csv", index=False)
    points = ",".join(map(str, panel.points))
    run(
        "levels",
        "levels.csv",
        "--operations",
        "moves",
        "--points",
        points,
        "--method",
        "map",
        "--out",
        "out",
    )
    model = gamedyn_jax.load("out/model.gamedyn")
    written = pd.read_csv("out/decisions.csv")
    pd.testing.assert_frame_equal(written, model.decisions(panel), check_dtype=False)
    assert len(pd.read_csv("out/classes.csv")) == PLAYERS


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
        ("forecast players.csv --out .", "would replace an input"),
        ("forecast players.csv --checkpoint players.csv", "would replace an input"),
        ("forecast players.csv --out players.csv", "Cannot write"),
        ("levels players.csv", "game's length"),
        ("levels players.csv --levels 1", "beyond the game's length"),
        ("levels players.csv --levels 9 --classes 0", "classes"),
        ("levels players.csv --points 1,two", "points must be numbers"),
    ],
)
def test_bad_input_is_one_message_before_any_fit(run, monkeypatch, arguments, message):
    for wing in (engagement, progression):
        monkeypatch.delattr(wing, "fit")
    printed = run(*arguments.split(), status=1)
    assert printed.startswith("Error: ") and message in printed and printed.count("\n") == 1


def test_a_failed_fit_is_reported_and_leaves_old_results(run, home, monkeypatch):
    def failing(panel, spec, **options):
        assert spec == progression.Spec.paper(classes=3, discount=0.5, level_effects=True)
        assert (options["seed"], str(options["checkpoint"])) == (7, "saved")
        raise FitError("The cost went non-finite.")

    monkeypatch.setattr(progression, "fit", failing)
    (home / "out").mkdir()
    (home / "out" / "summary.csv").write_text("old")
    options = "--paper --classes 3 --discount 0.5 --level-effects --seed 7 --checkpoint saved"
    printed = run(
        "levels", "players.csv", "--levels", 9, *options.split(), "--out", "out", status=1
    )
    assert printed == "Error: The cost went non-finite.\n"
    assert [path.read_text() for path in (home / "out").iterdir()] == ["old"]


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_the_compilation_cache_is_used_only_while_it_is_private(run, home):
    cache = home / "cache" / "gamedyn_jax"
    run("forecast", "absent.csv", status=1)
    assert os.environ.pop("JAX_COMPILATION_CACHE_DIR") == str(cache)
    assert cache.stat().st_mode & 0o777 == 0o700
    cache.chmod(0o777)
    run("forecast", "absent.csv", status=1)
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ


def test_help_loads_no_heavy_library():
    code = (
        "import atexit, sys; from gamedyn_jax.cli import main; "
        "atexit.register(lambda: print({'jax', 'pandas', 'numpy'} & set(sys.modules))); main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, "forecast", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--horizon" in done.stdout and done.stdout.endswith("set()\n")
