import gamedyn_jax
from gamedyn_jax import engagement, progression

PLAYERS = 40
QUICK = ["--epochs", "1", "--paths", "20"]


def test_demo_prints_a_forecast_and_the_classes(run, home):
    printed = run("demo", "--players", PLAYERS, *QUICK, "--out", "out")
    for heading in ("Forecast for 14D", "Against what happened", "Player classes"):
        assert heading in printed
    assert isinstance(gamedyn_jax.load("out/forecast/model.gamedyn"), engagement.Model)
    assert isinstance(gamedyn_jax.load("out/levels/model.gamedyn"), progression.Model)
    assert "a fair test" in (home / "out/forecast/report.html").read_text("utf-8")
    assert "Who the players are" in (home / "out/levels/report.html").read_text("utf-8")
