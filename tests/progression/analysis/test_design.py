from dataclasses import replace

import numpy as np
import pytest

from benchmarks.replicate_levels import ATTRITION, TABLE_4, TABLE_5, curve
from gamedyn_jax import InputError, progression
from gamedyn_jax.progression import PAPER_PARAMETERS, PAPER_POINTS, Model, Spec
from gamedyn_jax.progression.data.examples import paper_warmup


@pytest.fixture(scope="module")
def paper(level_panel):
    model = Model.from_parameters(PAPER_PARAMETERS, Spec.paper())
    return model, replace(level_panel, points=curve(*TABLE_5["current"][0]))


def overall(effect, quantity):
    return effect.set_index(["class", "quantity"]).loc["all", quantity]


def test_the_papers_tables_are_reproduced(paper, level_panel):
    model, panel = paper
    survival = model.survival(level_panel).predicted
    np.testing.assert_allclose(survival, np.cumprod(1 - np.array(ATTRITION)), atol=0.05)
    levels = model.what_if(level_panel, count="paper").query("quantity == 'levels'")
    np.testing.assert_allclose(levels.baseline, TABLE_4[0], rtol=0.1)
    assert (levels.change == 0).all()
    shape, operations = TABLE_5["small curvature"]
    effect = model.what_if(panel, curve(*shape), count="paper").query("quantity == 'operations'")
    np.testing.assert_allclose(effect.scenario, operations, rtol=0.05)
    assert effect.relative.iloc[-1] == pytest.approx(0.158, abs=0.02)


def test_what_if_equals_the_means_of_players_drawn_under_the_change(true_model, level_panel):
    points = np.array(PAPER_POINTS) * np.r_[1, 1, 1, np.linspace(3, 0.5, 21)]
    warmup = paper_warmup(15_000, np.random.default_rng(0))
    drawn = progression.simulate_panel(PAPER_PARAMETERS, Spec(), points, warmup)[0]
    effect = true_model.what_if(level_panel, points)
    assert overall(effect, "levels").scenario == pytest.approx(drawn.completed.mean(), rel=0.02)
    operations = drawn.operations.sum() / 15_000
    assert overall(effect, "operations").scenario == pytest.approx(operations, rel=0.04)


def test_more_variance_raises_operations_by_the_lognormal_factor(level_panel):
    # Players who always play, with independent levels: E O = G exp(variance / 2 - baseline).
    loyal = PAPER_PARAMETERS._replace(accomplishment=(9, 9), cost=(-60, -60), persistence=(0, 0))
    model = Model.from_parameters(loyal, Spec())
    effect = model.what_if(level_panel, variance_change=0.4, count="paper")
    assert overall(effect, "levels").scenario == pytest.approx(21)
    assert overall(effect, "operations").relative == pytest.approx(np.expm1(0.2), abs=0.005)


@pytest.mark.long
def test_a_fitted_models_interval_holds_the_true_effect(map_model, true_model, level_panel):
    points = np.array(PAPER_POINTS) * np.r_[1, 1, 1, np.full(21, 1.3)]
    fitted, true = (
        overall(m.what_if(level_panel, points), "operations") for m in (map_model, true_model)
    )
    assert 0.5 * true.change < fitted.low < true.change < fitted.high < 1.5 * true.change


def test_the_best_schedule_beats_the_papers_and_keeps_its_promises(paper):
    model, panel = paper
    # A floor that cannot bind shares its compiled gradient with the one that does.
    best = model.optimize_points(panel, max_change=0.62, floor=0, count="paper")
    kept = model.optimize_points(panel, max_change=0.62, floor=1.0, count="paper")
    for design in (best, kept):
        assert design.points.sum() == pytest.approx(panel.points.sum(), rel=1e-8)
        assert list(design.points[:3]) == [8, 42, 100]
        assert design.to_frame().relative.abs().max() <= 0.62 + 1e-9
    assert overall(best.effect, "operations").relative > 0.38
    assert (
        overall(kept.effect, "levels").relative > -0.002 > overall(best.effect, "levels").relative
    )
    assert "operations per player" in repr(best)
    raised = model.optimize_points(panel, max_change=0.62, floor=1.01, count="paper")
    assert overall(raised.effect, "levels").relative == pytest.approx(0.01, abs=0.003)
    with pytest.raises(InputError, match="Lower the floor"):
        model.optimize_points(panel, max_change=0.01, floor=2, count="paper")


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("what_if", {"points": [1, 2, 3]}),
        ("what_if", {"points": np.zeros(24)}),
        ("what_if", {"variance_change": -0.5}),
        ("what_if", {"count": "all"}),
        ("optimize_points", {"objective": "revenue"}),
        ("optimize_points", {"max_change": -1}),
    ],
)
def test_impossible_requests_are_refused(true_model, level_panel, method, arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        getattr(true_model, method)(level_panel, **arguments)
