from dataclasses import replace

import numpy as np
import pandas as pd
import pyfixest
import pytest

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.analysis.regressions import regress_effects
from gamedyn_jax.engagement.data.examples import example_log

MARKS = {"activity": ["play", "buy"], "outside": ["highlights", "score_difference"]}
pytestmark = pytest.mark.filterwarnings("ignore:::pyfixest")
TERMS = {"play": "hours", "buy": "purchases"}


@pytest.fixture(scope="module")
def log():
    return example_log(players=40)


@pytest.fixture(scope="module")
def segments(log):
    high = np.random.default_rng(1).random((2, 40)) < 0.5
    return pd.DataFrame({"player": log.players, "high_play": high[0], "high_purchase": high[1]})


@pytest.fixture(scope="module")
def events(log):
    """Shuffled effects with planted slopes, and the regressors built by another route."""
    activities = pd.DataFrame(
        {
            "player": log.players[log.owner],
            "time": log.clock.show(log.start),
            "kind": "activity",
            "play": log.duration,
            "buy": log.counts["purchases"],
        }
    ).dropna()
    matches = pd.DataFrame(log.calendar.marks, columns=MARKS["outside"])
    matches = matches.assign(time=log.clock.show(log.calendar.time), kind="outside").dropna()
    table = pd.concat([activities, matches.merge(pd.Series(log.players, name="player"), "cross")])
    first = table.player.map(activities.groupby("player").time.min())
    table["weeks"] = (table.time - first) / pd.Timedelta("7D")
    table = table[table.weeks >= 0].sample(frac=1, random_state=0).reset_index(drop=True)
    marks = table[MARKS["activity"] + MARKS["outside"]]
    table[marks.columns] = (marks - marks.mean()) / marks.std()
    rng = np.random.default_rng(0)
    level = table.player.map(dict(zip(log.players, rng.normal(size=40), strict=True)))
    signal = table[marks.columns].fillna(0) @ np.array([0.4, 0.1, 0.3, 0.3])
    noise = rng.normal(size=len(table))
    return table.assign(
        activities=level + signal + 0.05 * table.weeks + noise * level / 2,
        month=table.time.dt.month,
        weekday=table.time.dt.day_of_week,
    )


@pytest.mark.parametrize("interacted", [False, True])
@pytest.mark.parametrize("kind", MARKS)
def test_estimates_and_tests_match_pyfixest(log, events, segments, kind, interacted):
    result = regress_effects(events, log, segments[::-1] if interacted else None)
    table = events[events.kind == kind].merge(
        segments.astype({"high_play": int, "high_purchase": int})
    )
    terms = {TERMS.get(mark, mark): mark for mark in MARKS[kind]}
    if interacted:
        for name, mark in list(terms.items()):
            terms |= {f"{name} x {by}": f"{mark}:{by}" for by in ("high_play", "high_purchase")}
    formula = f"activities ~ {' + '.join(terms.values())} + weeks + C(month) + C(weekday) | player"
    oracle = pyfixest.feols(formula, table, vcov={"CRV1": "player"})

    ours = result.coefficients.query("kind == @kind").set_index("term").loc[list(terms)]
    theirs = oracle.tidy(alpha=0.1).loc[list(terms.values())].drop(columns="t value")
    np.testing.assert_allclose(ours.drop(columns=["kind", "outcome"]), theirs, 1e-5, 1e-10)
    contrast = pd.Series([1.0, -1.0], MARKS[kind]).reindex(oracle.coef().index, fill_value=0)
    wald = oracle.wald_test(R=contrast.to_numpy()[None], q=0.0, distribution="chi2")
    assert result.equality.query("kind == @kind").f.item() == pytest.approx(wald.stat, 1e-5)
    assert result.fits.query("kind == @kind").adjusted_r2.item() == pytest.approx(
        oracle._adj_r2, 1e-5
    )


def test_unequal_slopes_are_told_from_equal_ones(log, events):
    p_value = regress_effects(events, log).equality.set_index("kind").p_value
    assert p_value["activity"] < 1e-6 < 0.05 < p_value["outside"]


def test_a_mark_that_never_varies_has_no_coefficient(log, events):
    silent = replace(log, counts={"purchases": np.zeros(len(log))})
    estimate = regress_effects(events, silent).coefficients.set_index("term").estimate
    assert np.isnan(estimate["purchases"])
    assert estimate["hours"] == pytest.approx(0.4, abs=0.05)


def test_effects_that_do_not_fit_the_log_are_refused(log, events):
    for effects, message in [
        (events.assign(time=events.time + pd.Timedelta("1s")), "not in the log"),
        (events.assign(player="stranger"), "stranger"),
        (events.drop(columns="kind"), "kind"),
        (events.head(6), "too few"),
    ]:
        with pytest.raises(InputError, match=message):
            regress_effects(effects, log)
