"""Files that release 0.1.0 saved, and the results that it gave with them."""

import json
from pathlib import Path

import numpy as np
import pytest

import gamedyn_jax as gd
from gamedyn_jax import engagement, progression

FILES = Path(__file__).with_name("version-4")
RESULTS = json.loads((FILES / "results.json").read_text())
CUT = "2024-05-13"


@pytest.fixture(scope="module")
def log():
    return engagement.read_log(
        FILES / "sessions.parquet",
        end="end",
        counts=["purchases"],
        amounts=["spend"],
        category="mode",
        attributes=["country"],
        calendar=engagement.read_calendar(FILES / "matches.csv", marks=["highlights"]),
    )


@pytest.mark.parametrize("name", ["engagement", "engagement-paper"])
def test_an_engagement_model_and_its_state_give_what_they_gave(name, log, tmp_path):
    for kind in ("gamedyn", "state"):
        gd.load(FILES / f"{name}.{kind}").save(tmp_path / kind)
    model, state, past = gd.load(tmp_path / "gamedyn"), gd.load(tmp_path / "state"), log.before(CUT)
    found = model.log_likelihood(past)["total"]
    np.testing.assert_allclose(found, RESULTS[name]["log_likelihood"], rtol=1e-4, atol=1e-3)
    starts = [("forecast", past), ("forecast", state), ("updated", model.update(state, log))]
    for result, start in starts:
        totals = model.forecast(start, "14D", progress=False).totals.set_index("quantity")["mean"]
        assert totals.to_dict() == pytest.approx(RESULTS[name][result], rel=0.1)


def test_a_progression_model_gives_what_it_gave():
    expected, model = RESULTS["progression"], gd.load(FILES / "progression.gamedyn")
    panel = progression.read_panel(
        FILES / "levels.parquet", active="active", levels=24, points=expected["points"]
    )
    found = {
        "log_likelihood": model.log_likelihood(panel)["log_likelihood"],
        "mean": model.summary()["mean"],
        "sd": model.summary()["sd"],
        "p_0": model.classes(panel)["p_0"],
    }
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-3, atol=1e-3, err_msg=name)
    np.testing.assert_allclose(model.survival(panel)["predicted"], expected["survival"], atol=0.01)
    # 0.1.0 averaged over the normal approximation, which predicted too many quits.
    table = model.decisions(panel)
    quits, seen = (1 - table["probability"]).sum(), (~table["played"]).sum()
    assert abs(quits - seen) < min(abs(expected["quits"] - seen), 0.02 * seen)
