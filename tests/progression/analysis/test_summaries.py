from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special

from gamedyn_jax import InputError, progression
from gamedyn_jax.progression import PAPER_PARAMETERS, Model, Spec
from gamedyn_jax.progression.data.examples import paper_warmup
from gamedyn_jax.progression.inference.estimate import Record
from tests.progression import oracle


def test_decisions_and_classes_follow_bayes_rule(few_players):
    spec = Spec(level_effects=False)
    model = Model.from_parameters(PAPER_PARAMETERS, spec)
    decisions, classes = model.decisions(few_players), model.classes(few_players)
    assert list(decisions) == ["player", "level", "played", "probability"]
    for index, player in enumerate(few_players.players):
        values, densities = oracle.history_terms(PAPER_PARAMETERS, spec, few_players, index)
        own = decisions[decisions.player == player]
        assert list(own.level) == list(range(4, 4 + values.shape[1]))
        assert list(own.played) == list(own.level <= few_players.completed[index])
        weights = np.array(PAPER_PARAMETERS.share)
        for column, row in enumerate(own.itertuples()):
            play = special.ndtr(values[:, column])
            assert row.probability == pytest.approx(weights @ play, abs=1e-4)
            weights = weights * (play if row.played else 1 - play) * np.exp(densities[:, column])
            weights /= weights.sum()
        np.testing.assert_allclose(
            classes.loc[index, ["p_0", "p_1"]].astype(float), weights, atol=1e-4
        )
        assert classes["class"][index] == weights.argmax()


def test_utility_beliefs_and_risk_of_one_player(few_players):
    spec, panel = Spec(level_effects=False), few_players.select([1])
    model = Model.from_parameters(PAPER_PARAMETERS, spec)
    tables = model.utility(panel), model.beliefs(panel), model.risk_attitude(panel)
    assert sorted(set(tables[0].level)) == [4, 5, 6, 7]
    utility, beliefs, risk = (table.set_index(["level", "class"]).loc[6, 1] for table in tables)

    own, points = oracle.one_class(PAPER_PARAMETERS, 1), panel.points
    state = oracle.beliefs_after(np.log(points[:5] / panel.operations[:5]), 0.1)
    mean, spread = oracle.prediction(state, own["variance"])
    operations = points[5] / np.exp(mean + own["optimism"] * spread)
    gain, cost = (np.exp(own[name] + 3 * own[f"{name}_trend"]) for name in ("gain", "cost"))
    value = oracle.play_value(own, "bounded", spec, points, 6, state)
    future = value - oracle.flow(own, spec, 3, operations)
    expected = gain * np.log1p(operations), cost * operations, future, value
    np.testing.assert_allclose(utility[["gain", "cost", "future", "value"]], expected, rtol=1e-3)
    believed = beliefs[["baseline", "persistence"]]
    np.testing.assert_allclose(believed, np.linalg.solve(*state[:2]), rtol=1e-3)
    slope = -own["optimism"] * (gain / (1 + operations) - cost) * operations  # Eq. 12
    assert risk.slope == pytest.approx(slope, rel=1e-3)
    assert (risk.seeking, risk.averse) == (slope > 0, slope < 0)


@pytest.fixture(scope="module")
def crowd():
    warmup = paper_warmup(12_000, np.random.default_rng(0))
    return progression.simulate_panel(PAPER_PARAMETERS, Spec(), progression.PAPER_POINTS, warmup, 1)


def test_simulated_players_are_calibrated_under_the_likelihood(true_model, crowd):
    table = true_model.decisions(crowd[0].select(np.arange(4000)))
    groups = table.groupby(pd.qcut(table.probability, 8))[["played", "probability"]].mean()
    np.testing.assert_allclose(groups.played, groups.probability, atol=0.025)


def test_effort_effects_act_alike_in_simulation_and_in_the_likelihood(true_model):
    parameters = PAPER_PARAMETERS._replace(effort_effects=(0.3, 0.4, -0.5), typical_efficiency=3)
    panel = progression.example_panel(3000, parameters=parameters)
    tables = [m.decisions(panel) for m in (Model.from_parameters(parameters, Spec()), true_model)]
    own, other = ((table.played - table.probability).mean() for table in tables)
    assert abs(own) < 0.01 < 0.05 < abs(other)


def test_survival_matches_drawn_players_overall_and_by_class(true_model, crowd):
    panel, classes = crowd
    survival = true_model.survival(panel)
    assert list(survival) == ["level", "observed", "predicted", "low", "high"]
    np.testing.assert_allclose(
        survival.observed, [np.mean(panel.completed >= n) for n in range(4, 25)]
    )
    np.testing.assert_allclose(survival.predicted, survival.observed, atol=0.012)
    assert survival.observed.between(survival.low, survival.high).mean() > 0.6
    for row in true_model.class_survival(panel).itertuples(index=False):
        drawn = np.mean(panel.completed[classes == row[1]] >= row.level)
        assert row.predicted == pytest.approx(drawn, abs=0.03)


def censored(panel, stop):
    """The panel as it stood when each player had completed at most `stop` levels."""
    completed = np.minimum(panel.completed, stop)
    return replace(
        panel,
        offsets=np.concatenate([[0], completed.cumsum()]),
        operations=panel.operations[panel.level <= completed[panel.owner]],
        active=panel.completed >= stop,
    )


def test_outlook_predicts_what_active_players_go_on_to_do(true_model, crowd):
    panel = crowd[0].select(np.arange(4000))
    stop = np.random.default_rng(2).choice([2, 3, 8, 15], 4000)
    now = censored(panel, stop)
    outlook = true_model.outlook(now)
    assert list(outlook.player) == list(np.flatnonzero(now.active))
    assert outlook.p_quit.isna().equals(outlook.level == 3)
    outlook["left"] = (panel.completed - stop)[outlook.player]
    for _, group in outlook.dropna().groupby("level"):
        error = group.left.std() / np.sqrt(len(group))
        assert group.levels_left.mean() == pytest.approx(group.left.mean(), abs=3 * error)
    both = outlook.merge(true_model.decisions(panel), on=["player", "level"])
    np.testing.assert_allclose(both.p_quit, 1 - both.probability, atol=1e-4)
    # Players who are still active do not count as having quit.
    observed = true_model.survival(now).observed
    np.testing.assert_allclose(observed[:12], true_model.survival(panel).observed[:12], atol=0.04)
    assert observed[12:].isna().all()


def test_descriptive_tables():
    panel = oracle.panel_of(
        [[2, 4, 5], [4, 8], [1], [2, 2, 10, 8]], [4, 8, 10, 16], np.ones(4) == [0, 0, 1, 0]
    )
    table = progression.level_table(panel)
    assert list(table.players) == [4, 3, 2, 1]
    np.testing.assert_allclose(table.attrition, [0, 0, 1 / 3, 1 / 2])
    np.testing.assert_allclose(table.efficiency, [9 / 4, 7 / 3, 3 / 2, 2])
    assert list(table.operations_max) == [4, 8, 10, 8]
    groups = progression.efficiency_by_exit(panel)
    assert sorted(set(groups.exit)) == [2, 3, 4]
    assert list(groups.efficiency[groups.exit == 4]) == [2, 4, 1, 2]
    np.testing.assert_allclose(replace(panel, points=None, levels=5).schedule(), [2, 4, 7.5, 8, 8])


def test_section_two_regressions_find_what_was_planted():
    parameters = PAPER_PARAMETERS._replace(share=(0, 1))
    panel = progression.example_panel(1500, parameters=parameters)
    table = progression.efficiency_regression(panel).set_index("term").dropna()
    np.testing.assert_array_less(abs(table.estimate - [1.460, 0.592, 0.418]), 3.5 * table.error)

    # Here players dislike operations, so those who expect to be efficient play on.
    burdened = parameters._replace(gain=(-9, -9), cost=(-5, -5), cost_trend=(0, 0), optimism=(0, 0))
    logit = progression.preliminary_regression(progression.example_panel(1500, parameters=burdened))
    assert list(logit.term) == ["mean", "mean_square", "variance"]
    assert logit.estimate[0] > 5 * logit.error[0]


def test_a_panel_must_suit_the_model(map_model, level_panel):
    with pytest.raises(InputError, match="levels=24"):
        map_model.decisions(replace(level_panel, levels=30, points=None))
    with pytest.raises(InputError, match="fitted without points"):
        replace(map_model, points=np.ones(24), scheduled=False).decisions(level_panel)
    unscheduled = replace(level_panel, points=None)
    pd.testing.assert_frame_equal(
        map_model.decisions(unscheduled), map_model.decisions(level_panel)
    )


def test_simulated_operations_have_each_levels_spread(level_panel):
    """Players who never quit, with standard normal efficiency, need `exp(spread^2 / 2)` a level."""
    steady = {"accomplishment": (50.0, 50.0), "variance": (1.0, 1.0), "cost": (-40.0, -40.0)}
    parameters = PAPER_PARAMETERS._replace(baseline=(0, 0), persistence=(0, 0), **steady)
    spreads = np.where(np.arange(24) % 2, 0.4, 1.0)
    model = Model.from_parameters(parameters, Spec(), level_panel.points)
    table = replace(model, spreads=spreads, record=Record("mcmc")).what_if(
        level_panel, count="paper"
    )
    expected = (level_panel.points * np.exp(spreads**2 / 2))[3:].sum()
    assert table.baseline.iloc[-1] == pytest.approx(expected, rel=0.02)
