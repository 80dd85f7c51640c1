import re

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


def test_a_table_of_attempts_gives_a_page_that_agrees_with_its_review(run, home):
    progression.simulate_attempts().to_csv("tries.csv", index=False)
    run(
        "levels",
        "tries.csv",
        *["--completed", "won", "--levels", "30", "--method", "map", "--out", "out"],
    )
    review = pd.read_csv("out/level_review.csv").set_index("level")
    text = re.sub(r"\s+", " ", re.sub(r"<[^>]*>", " ", (home / "out/report.html").read_text()))
    named = dict(re.findall(r"Level (\d+): (.*?) Players lost", text))
    assert 3 <= len(named) <= 5 and set(list(named)[:2]) == {"12", "20"}
    assert (named["12"], named["20"]) == ("too hard", "loses players, but not by being hard")
    wall = review.loc[12]
    for phrase in (
        f"{wall.quit:,.0f} of the {wall.reached:,.0f} who reached it",
        f"{wall.pass_rate:.0%} of attempts win",
        f"{wall.gain_if_eased:+.2f} levels per player (90% interval {wall.low:+.2f} to ",
    ):
        assert phrase in text
    assert "Level 12 loses players by being hard. Level 20 loses more than its neighbours" in text
    assert f"{review.gain_if_eased[20]:+.2f} levels per player" in text
    assert "misses the observed" not in text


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
