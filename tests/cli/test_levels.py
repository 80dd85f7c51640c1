import pandas as pd
import pytest

import gamedyn_jax
from gamedyn_jax import FitError, progression

PLAYERS = 40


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
        ("levels players.csv", "game's length"),
        ("levels players.csv --levels 1", "beyond the game's length"),
        ("levels players.csv --levels 9 --classes 0", "classes"),
        ("levels players.csv --points 1,two", "points must be numbers"),
    ],
)
def test_bad_input_is_one_message_before_any_fit(refusal, arguments, message):
    assert message in refusal(arguments)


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
