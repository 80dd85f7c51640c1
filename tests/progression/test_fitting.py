import subprocess
import sys
from dataclasses import replace

import chex
import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import gamedyn_jax
from gamedyn_jax import FitError, InputError, progression
from gamedyn_jax.progression import PAPER_PARAMETERS, ConvergenceWarning, Spec, fit
from gamedyn_jax.progression.data.packing import spec_for
from gamedyn_jax.progression.inference import mode, sampling
from gamedyn_jax.progression.inference.target import log_density
from gamedyn_jax.progression.process.solver import tastes_of
from tests.progression import oracle

PLAIN = Spec(level_effects=False)
IDENTIFIED = ["share", "variance", "baseline", "persistence", "accomplishment"]


@pytest.fixture(scope="module")
def posterior(level_panel):
    return fit(level_panel, PLAIN)


def test_the_mode_recovers_the_truth_and_beats_its_likelihood(map_model, true_model, level_panel):
    table, truth = map_model.summary(), true_model.summary()
    assert list(table)[:8] == ["parameter", "class", "mean", "sd", "low", "high", "r_hat", "ess"]
    rows = table.parameter.isin(IDENTIFIED)
    np.testing.assert_array_less(abs(table["mean"] - truth["mean"])[rows], 3.5 * table.sd[rows])
    fitted, true = (
        m.log_likelihood(level_panel).log_likelihood.sum() for m in (map_model, true_model)
    )
    assert map_model.converged
    assert 0 < fitted - true < 30
    survival = map_model.survival(level_panel)
    np.testing.assert_allclose(survival.predicted, survival.observed, atol=0.03)


@pytest.mark.long
def test_another_seed_and_another_panel_need_no_compiling(map_model, level_panel, monkeypatch):
    chex.clear_trace_counter()
    once = jax.jit(jax.value_and_grad(chex.assert_max_traces(log_density, 1)))
    monkeypatch.setattr(mode, "density_and_gradient", once)
    again = fit(level_panel, PLAIN, "map", seed=5)
    np.testing.assert_allclose(again.summary()["mean"], map_model.summary()["mean"], atol=0.05)
    assert fit(progression.example_panel(seed=1), PLAIN, "map").converged


@pytest.mark.long
def test_the_default_posterior_converges(posterior, true_model, map_model):
    table, truth = posterior.summary(), true_model.summary()["mean"]
    assert posterior.converged
    assert "converged" not in table
    assert table.r_hat.max() <= 1.01
    assert table.ess.min() >= 400
    assert truth.between(table.low, table.high).mean() > 0.6
    learned = table.set_index(["parameter", "class"]).learned
    assert learned["persistence", 0] > 0.95 > 0.6 > learned["gain", 0]
    # Where the data speak clearly, the normal approximation is an independent check.
    rows = table.parameter.isin(["variance", "baseline", "persistence"])
    np.testing.assert_allclose(table.sd[rows], map_model.summary().sd[rows], rtol=0.15)
    assert posterior.record.log_evidence == pytest.approx(map_model.record.log_evidence, abs=8)
    assert "largest R-hat" in repr(posterior)


@pytest.mark.long
def test_arviz_reads_the_posterior_and_agrees_on_its_diagnostics(posterior, level_panel):
    arviz = pytest.importorskip("arviz")
    tree = posterior.to_arviz(level_panel)
    assert tree["posterior"]["gain"].dims == ("chain", "draw", "class")
    assert list(tree["log_likelihood"]["player"].values) == list(level_panel.players)
    table = posterior.summary().set_index("parameter").loc["optimism"]
    np.testing.assert_allclose(arviz.rhat(tree)["optimism"], table.r_hat, atol=2e-3)
    np.testing.assert_allclose(arviz.ess(tree)["optimism"], table.ess, rtol=0.15)
    row = progression.compare({"model": posterior}, level_panel).iloc[0]
    loo = arviz.loo(tree)
    assert row.loo == pytest.approx(
        -2 * (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo), abs=3
    )
    assert row.loo_error == pytest.approx(2 * loo.se, rel=0.01)


@pytest.fixture(scope="module")
def one_class(level_panel):
    return fit(level_panel, Spec(classes=1), "map")


@pytest.mark.long
def test_compare_prefers_two_classes_to_one(posterior, map_model, one_class, level_panel):
    models = {"one": one_class, "two": posterior, "two by mode": map_model}
    table = progression.compare(models, level_panel).set_index("model")
    assert table.index[-1] == "one"
    assert table.difference["one"] > 4 * table.difference_error["one"] > 0
    assert table.log_evidence["two"] > table.log_evidence["one"] + 30
    assert list(table.parameters[["one", "two"]]) == [11 + 4 + 21, 23]
    np.testing.assert_allclose(table[["dic", "waic"]].sub(table.loo, axis=0), 0, atol=15)
    other = progression.compare({"two": map_model}, progression.example_panel(seed=1))
    assert other.log_evidence.isna().all()


def test_level_effects_find_a_choke_point():
    effects = -1.0 * (np.arange(4, 25) == 7)
    panel = progression.example_panel(
        700, parameters=PAPER_PARAMETERS._replace(level_effects=effects)
    )
    model = fit(panel, Spec(classes=1), "map")
    table = model.summary().set_index("parameter").filter(like="level_effects", axis=0)
    assert table["mean"].idxmin() == "level_effects[7]"
    assert table["mean"].min() == pytest.approx(-0.85, abs=0.3)


def test_without_a_schedule_classes_decide_alike(level_panel):
    panel = replace(level_panel, points=None)
    spec = spec_for(panel, None)
    assert spec.shared_tastes and not spec_for(level_panel, None).shared_tastes
    density = progression.log_density(panel)
    found = jax.device_get(density.parameters(density.position + np.arange(40) / 1000))
    assert found.gain[0] == found.gain[1] and found.variance[0] != found.variance[1]
    tastes = tastes_of(found, spec)
    assert all(np.ptp(np.asarray(value)) == 0 for value in tastes.values())
    with pytest.raises(InputError, match="shared_tastes=False"):
        fit(panel, priors={"optimism": dist.Normal(np.zeros(2), 1)})


def test_an_unconverged_fit_says_so_and_resumes_to_the_same_draws(
    level_panel, tmp_path, monkeypatch
):
    monkeypatch.setattr(sampling, "LEARNING_STEPS", 40)
    monkeypatch.setattr(sampling, "FROZEN_STEPS", 5)
    monkeypatch.setattr(sampling, "WARMUP", 5)
    with pytest.warns(ConvergenceWarning, match="Raise max_draws"):
        whole = fit(level_panel, PLAIN, max_draws=12)
    whole.save(tmp_path / "model.gamedyn")
    loaded = gamedyn_jax.load(tmp_path / "model.gamedyn")
    assert "Not converged" in repr(loaded)
    assert "Not converged" in loaded._repr_html_()
    for table in (loaded.summary(), loaded.classes(level_panel), loaded.survival(level_panel)):
        assert not table.converged.any()

    def interrupt(name, after):
        original, calls = getattr(sampling, name), iter(range(10**6))

        def step(*arguments):
            if next(calls) == after:
                raise KeyboardInterrupt
            return original(*arguments)

        monkeypatch.setattr(sampling, name, step)

    file = tmp_path / "fit.checkpoint"
    interrupt("learn", 20)
    interrupt("_transition", 9)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            fit(level_panel, PLAIN, max_draws=12, checkpoint=file)
    monkeypatch.setattr(mode, "_explore", None)
    monkeypatch.setattr(sampling, "learn", None)
    with pytest.warns(ConvergenceWarning):
        resumed = fit(level_panel, PLAIN, max_draws=12, checkpoint=file)
    pd.testing.assert_frame_equal(resumed.summary(), whole.summary())

    with pytest.raises(InputError, match="other seed"):
        fit(level_panel, PLAIN, seed=1, checkpoint=file)
    with pytest.raises(InputError, match="not a checkpoint"):
        fit(level_panel, PLAIN, checkpoint=tmp_path / "model.gamedyn")
    assert gamedyn_jax.load(tmp_path / "model.gamedyn").record == whole.record


def test_a_time_budget_is_kept(level_panel):
    with pytest.warns(ConvergenceWarning):
        assert fit(level_panel, PLAIN, max_seconds=0.01).draws.share.shape == (4, 8, 2)


def test_priors_can_be_replaced(level_panel):
    model = fit(level_panel, PLAIN, "map", priors={"completion": dist.Normal(5.0, 0.01)})
    np.testing.assert_allclose(model.parameters.completion, 5, atol=0.02)
    assert model.record.priors["completion"] == "Normal(loc=5.0, scale=0.01)"
    with pytest.raises(InputError, match="'optimsm'"):
        fit(level_panel, PLAIN, priors={"optimsm": dist.Normal()})
    broken = dist.Normal(np.nan, 1.0, validate_args=False)
    with pytest.raises(FitError, match="prior density is not finite"):
        fit(level_panel, PLAIN, "map", priors={"completion": broken})


def test_players_who_are_all_alike_leave_a_class_empty_but_finite():
    panel = oracle.panel_of([np.full(8, 5.0)] * 590 + [[5.0]], np.ones(24))
    model = fit(replace(panel, points=None), PLAIN, "map")
    assert model.record.players_in_warmup == 1
    assert np.isfinite(model.summary()[["mean", "sd"]]).all(axis=None)
    assert np.isfinite(model.classes(replace(panel, points=None)).probability).all()


@pytest.mark.parametrize("completed", [24, pytest.param(3, marks=pytest.mark.long)])
def test_the_mode_predicts_no_quits_where_nobody_quits_and_the_reverse(completed):
    histories = np.random.default_rng(0).poisson(20, (592, completed)) + 1
    panel = oracle.panel_of(list(histories), np.full(24, 20))
    model = fit(panel, PLAIN, "map")
    table = model.decisions(panel)
    assert table.probability.sum() == pytest.approx(table.played.sum(), abs=5)
    assert table.probability.between(0, 1, inclusive="neither").all()
    effect = model.what_if(panel, 1.5 * panel.points).query("quantity == 'levels'")
    assert (effect.baseline + effect.high <= 24.05).all()


def test_fits_with_nothing_to_go_on_are_refused(level_panel):
    points = progression.PAPER_POINTS
    with pytest.raises(InputError, match="No player completed"):
        fit(oracle.panel_of([[1, 2], [3]], points))
    with pytest.raises(InputError, match="played or quit"):
        fit(oracle.panel_of([[1, 2, 3]], points, [True]))
    with pytest.raises(InputError, match="method"):
        fit(level_panel, method="vi")
    with pytest.raises(InputError, match="read_panel"):
        fit(level_panel.to_frame())


def test_a_saved_model_gives_the_same_in_a_new_process(map_model, level_panel, tmp_path):
    map_model.save(tmp_path / "model.gamedyn")
    loaded = gamedyn_jax.load(tmp_path / "model.gamedyn")
    assert (loaded.spec, loaded.record) == (map_model.spec, map_model.record)
    pd.testing.assert_frame_equal(loaded.summary(), map_model.summary(), check_exact=True)
    script = (
        "import gamedyn_jax as gd; from gamedyn_jax.progression import example_panel;"
        "gd.load('model.gamedyn').decisions(example_panel()).to_parquet('found.parquet')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    found = pd.read_parquet(tmp_path / "found.parquet")
    pd.testing.assert_frame_equal(found, map_model.decisions(level_panel), check_exact=True)


def test_every_setting_survives_saving(tmp_path):
    spec = Spec(2, ["shifted", "rational"], 0.8, 2, 0.5, False, False, "none", "quadratic", 1e-5, 8)
    progression.Model.from_parameters(PAPER_PARAMETERS, spec).save(tmp_path / "model")
    assert gamedyn_jax.load(tmp_path / "model").spec == spec
