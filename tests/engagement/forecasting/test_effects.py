from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import integrate
from scipy.special import expit

from gamedyn_jax import InputError, engagement
from tests.engagement import handmade
from tests.engagement.handmade import CUT, at, known, past

RATE, LIFT, MATCH = 0.1, 1.5, 240.0


def calendar(hours):
    return engagement.read_calendar(pd.DataFrame({"time": at(hours)}))


@cache
def closed_form():
    """A Poisson process of RATE an hour, times exp(LIFT sigmoid(-t / 24 h)) after a match."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"player": np.repeat(np.arange(30), 40), "time": at(rng.uniform(0, 480, 1200))}
    )
    log = engagement.read_log(frame, player="player", time="time", calendar=calendar([MATCH, 900]))

    def plant(weights, scaler):
        weights["level"]["bias"][0] = np.log(RATE * scaler.unit)
        weights["encoder"]["cell"]["from_input"]["bias"][1:] = -50, 50  # The hidden state is 1.
        weights["attention"]["scores"]["kernel"][:] = 0
        weights["attention"]["values"]["kernel"][:, 0] = 0, 0, LIFT

    spec = engagement.Spec.paper(hidden=1, slots=1, link="exp", separate_calendar=True)
    return log, handmade.model_of(log, spec, noise=0, edit=plant)


def lift(hours):
    return integrate.quad(lambda t: RATE * np.expm1(LIFT * expit(-t / 24)), 0, hours)[0]


def test_event_effects_match_a_closed_form():
    log, model = closed_form()
    effects = model.event_effects(log, "7D", paths=100, kind="outside")
    assert len(effects) == 30 and (effects["time"] == at(MATCH)).all()
    errors = (effects["activities"] - lift(168)) / effects["activities_error"]
    assert abs(errors.mean()) < 3 / np.sqrt(30) and 0.6 < errors.std() < 1.4

    own = model.event_effects(log, "7D", paths=4, kind="activity", players=[3])
    assert len(own) == 39
    assert (own["activities"] == 0).all(), "the removed activity itself is not counted"


def test_what_if_matches_a_closed_form():
    log, model = closed_form()
    result = model.what_if(log, calendar([MATCH, 510]), "7D", paths=300)
    total, after = result.totals.iloc[0], log.end + 168 - log.clock.time(at(510))
    assert abs(total["change"] - 30 * lift(after)) < 3 * total["error"]
    assert total["baseline"] == pytest.approx(30 * RATE * 168, rel=0.02)
    assert total["low"] < total["change"] < total["high"]
    assert result.daily["change"].iloc[0] == 0
    for part in (result.daily, result.segments):
        assert part["change"].sum() == pytest.approx(total["change"])


def test_the_same_calendar_changes_nothing():
    result = known("default").what_if(past(), handmade.matches(), paths=10)
    assert (result.totals[["change", "low", "high"]] == 0).all(axis=None)
    assert "+0.0 (90%: +0.0 to +0.0)" in repr(result)
    assert set(result.segments["segment"]) >= {"big payer", "small payer"}


def test_shared_numbers_estimate_the_same_effects_more_precisely():
    options = {"horizon": "3D", "paths": 60, "players": past().players[:6]}
    shared = known("default").event_effects(past(), **options)
    apart = known("default").event_effects(past(), shared_numbers=False, **options)
    assert set(shared["kind"]) == {"activity", "outside"}
    for name in ("activities", "purchases"):
        errors = np.hypot(shared[f"{name}_error"], apart[f"{name}_error"])
        scores = ((shared[name] - apart[name]) / errors).dropna()
        assert abs(scores.mean()) < 3.5 / np.sqrt(len(scores)) and scores.std() < 1.2
    outside = shared["kind"] == "outside"
    assert (apart["activities_error"][outside] ** 2).sum() > 3 * (
        shared["activities_error"][outside] ** 2
    ).sum()


def test_a_match_that_the_model_ignores_has_no_effect_even_during_a_session():
    def ignore_matches(weights, scaler):
        weights["attention"]["values"]["kernel"].reshape(-1, 6, 8)[:, 4:] = 0

    model = handmade.model_of(
        past(), replace(handmade.SPECS["default"], levels=0), edit=ignore_matches
    )
    effects = model.event_effects(past(), "2D", paths=4, kind="outside")
    assert len(effects) > 300
    assert (effects["activities"] != 0).mean() < 0.01


def test_bad_choices_are_refused():
    model = known("default")
    with pytest.raises(InputError, match="no player 'nobody'"):
        model.event_effects(past(), players=["nobody"])
    with pytest.raises(InputError, match="read_calendar"):
        model.what_if(past(), "matches.csv")
    with pytest.raises(InputError, match="trained on"):
        model.evaluate(handmade.whole(), since="2024-03-20")
    assert np.isfinite(model.evaluate(handmade.whole(), since=CUT)["model"]).all()
