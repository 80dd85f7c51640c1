from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy import special

import gamedyn_jax
from gamedyn_jax import InputError, progression
from gamedyn_jax.progression import PAPER_PARAMETERS, Model, Parameters, Spec, log_likelihood
from gamedyn_jax.progression.data.packing import pack
from gamedyn_jax.progression.inference import bayes
from gamedyn_jax.progression.inference.estimate import Record
from gamedyn_jax.progression.process import solver
from gamedyn_jax.progression.process.beliefs import (
    coefficients,
    first_beliefs,
    observe,
    predict,
    rescale,
)
from gamedyn_jax.progression.process.likelihood import player_log_likelihood
from gamedyn_jax.progression.process.parameters import conform
from gamedyn_jax.progression.process.utility import log_probability
from tests.progression import oracle

PLAIN = Spec(level_effects=False)
RICH = PAPER_PARAMETERS._replace(
    level_effects=0.3 * np.sin(np.arange(21)),
    effort_effects=(0.1, 0.3, -0.2),
    typical_efficiency=(3.0,),
    gain_curvature=(0.002, -0.001),
    cost_curvature=(-0.003, 0.001),
    accomplishment_curvature=(0.0005, -0.0002),
)
BOTH_PRECISIONS = pytest.mark.parametrize(("double", "tolerance"), [(True, 1e-5), (False, 1e-3)])


@BOTH_PRECISIONS
def test_reference_values(reference, few_players, double, tolerance):
    players = reference["bounded"]["players"]
    with jax.enable_x64(double):
        found = log_likelihood(PAPER_PARAMETERS, few_players, PLAIN)
        assert found.dtype == (np.float64 if double else np.float32)
        expected = [player["mixture_log_likelihood"] for player in players]
        np.testing.assert_allclose(found, [*expected, 0, 0], atol=tolerance)
        for share, name in (((1, 0), "experiencer"), ((0, 1), "achiever")):
            alone = PAPER_PARAMETERS._replace(share=share)
            expected = [player[name]["log_likelihood"] for player in players]
            found = np.asarray(log_likelihood(alone, few_players, PLAIN))
            np.testing.assert_allclose(found[:5], expected, atol=tolerance)
            table = Model.from_parameters(alone, PLAIN).decisions(few_players)
            expected = np.concatenate([player[name]["play_probability"] for player in players])
            np.testing.assert_allclose(table.probability, expected, atol=tolerance)


@pytest.mark.parametrize(
    "changes",
    [
        {"expectation": ("unbiased", "shifted"), "trends": "quadratic"},
        {"expectation": ("shifted", "bounded"), "trends": "none", "completion": False},
        {"utility": "quadratic", "discount": 0.95, "belief_weight": 1.0},
        {"discount": 0, "warmup": 1},
    ],
)
def test_variants_equal_a_plain_loop(few_players, changes):
    spec = Spec(**changes)
    parameters = RICH._replace(level_effects=0.3 * np.sin(np.arange(24 - spec.warmup)))
    with jax.enable_x64():
        found = log_likelihood(parameters, few_players, spec)
    np.testing.assert_allclose(
        found, oracle.log_likelihood(parameters, few_players, spec), 1e-6, 1e-6
    )


@BOTH_PRECISIONS
def test_gradients_match_finite_differences(few_players, double, tolerance):
    spec = Spec(trends="quadratic")
    parameters = conform(RICH, spec)
    with jax.enable_x64(double):
        gradient = jax.jit(jax.grad(lambda p: log_likelihood(p, few_players, spec).sum()))(
            parameters
        )
    with jax.enable_x64():
        for name, value in parameters.present().items():
            for index in range(min(len(value), 2)):
                step = 1e-7 * (np.arange(len(value)) == index)
                up, down = (
                    np.sum(np.asarray(log_likelihood(moved, few_players, spec)))
                    for moved in (parameters._replace(**{name: value + s}) for s in (step, -step))
                )
                found = np.asarray(getattr(gradient, name))[index]
                assert found == pytest.approx((up - down) / 2e-7, rel=tolerance, abs=tolerance), (
                    name
                )


def test_parameters_may_vary_by_player_under_jit_vmap_and_grad(few_players):
    base = conform(PAPER_PARAMETERS, PLAIN)
    shifts = np.random.default_rng(0).normal(0, 0.2, (2, 7, 1))

    def shifted(shift):
        return base._replace(
            optimism=base.optimism[None] + shift, baseline=base.baseline[None] - shift
        )

    def total(shift, panel, spec):
        terms = log_likelihood(shifted(shift), panel, spec)
        return terms.sum(), terms

    batched = jax.jit(jax.vmap(jax.grad(total, has_aux=True), (0, None, None)))
    slopes, terms = batched(shifts, few_players, PLAIN)
    for draw, player in [(0, 0), (0, 3), (1, 1), (1, 4)]:
        low, at, high = (
            oracle.log_likelihood(
                jax.tree.map(np.ravel, shifted(shifts[draw, player : player + 1] + step)),
                few_players.select([player]),
                PLAIN,
            )[0]
            for step in (-1e-5, 0, 1e-5)
        )
        assert np.asarray(terms)[draw, player] == pytest.approx(at, abs=1e-3)
        assert np.asarray(slopes)[draw, player, 0] == pytest.approx((high - low) / 2e-5, abs=2e-3)


def test_order_and_company_change_nothing_and_compile_nothing(level_panel, monkeypatch):
    chex.clear_trace_counter()
    once = chex.assert_max_traces(player_log_likelihood.__wrapped__, 1)
    monkeypatch.setattr(bayes, "player_log_likelihood", jax.jit(once, static_argnames="lookahead"))
    whole = np.asarray(log_likelihood(PAPER_PARAMETERS, level_panel, PLAIN))
    for size in (592, 580, 571):
        some = np.random.default_rng(size).permutation(592)[:size]
        part = log_likelihood(PAPER_PARAMETERS, level_panel.select(some), PLAIN)
        np.testing.assert_allclose(part, whole[some], atol=1e-5)


def test_accelerators_way_through_the_tiles_gives_the_same(level_panel, monkeypatch):
    parameters, data = conform(PAPER_PARAMETERS, PLAIN), pack(level_panel, PLAIN)

    def values():
        tastes = solver.tastes_of(parameters, PLAIN)
        return solver.play_values(tastes, data.states, PLAIN, solver.Lookahead(21))

    usual = jax.jit(lambda: values())()
    monkeypatch.setattr(solver, "lanes", lambda cpu, accelerator: accelerator)
    np.testing.assert_allclose(jax.jit(lambda: values())(), usual, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("completion", [2.0, 1e7])
def test_a_long_game_cuts_the_look_ahead_within_tolerance(completion):
    rng = np.random.default_rng(1)
    panel = oracle.panel_of([rng.lognormal(3, 0.4, n) for n in (9, 4, 14)], np.full(150, 600))
    spec = Spec(classes=1, level_effects=False)
    parameters = Parameters(
        *([x] for x in (1, -2, -0.01, -4, -0.01, 0.1, 0.001, completion, 0.3, 0.3, 2, 0.4))
    )
    # A prize that is felt from afar lengthens the look-ahead.
    assert solver.lookahead_length(spec, 147, conform(parameters, spec)) == (
        110 if completion < 9 else 147
    )
    with jax.enable_x64():
        found = log_likelihood(parameters, panel, spec)
    np.testing.assert_allclose(found, oracle.log_likelihood(parameters, panel, spec), 1e-6, 1e-3)


def test_a_rough_look_ahead_repeats_its_last_level():
    rng = np.random.default_rng(1)
    panel = oracle.panel_of([rng.lognormal(3, 0.4, n) for n in (9, 24, 14)], np.full(150, 600))
    spec = Spec(classes=1, level_effects=False)
    given = Parameters(*([x] for x in (1, -3, 0, -7, 0, 0.25, 0, 3, 0.3, 0.3, 2, 0.4)))
    rough = solver.search_lookahead(spec, 147)
    assert rough.length == 29 and solver.search_lookahead(spec, 57).length == 57
    with jax.enable_x64():
        data, start = pack(panel, spec), conform(given, spec)

        def terms(parameters):
            return player_log_likelihood(parameters, data, spec, rough)[:3]

        # Leaving the later levels out altogether would be off by about 0.5.
        np.testing.assert_allclose(
            terms(start), oracle.log_likelihood(given, panel, spec), atol=0.1
        )
        check_grads(terms, (start,), 1, ["fwd"], eps=1e-7)


def test_extreme_players_and_an_empty_class_stay_finite():
    histories = [[5, 5, 5, 5, 5], [1, 1e6, 1, 1e6, 1e-3, 1e9], [8, 42, 100, 200], [3, 3, 3]]
    panel, spec = oracle.panel_of(histories, progression.PAPER_POINTS), Spec.paper()
    score = jax.jit(jax.value_and_grad(lambda p: log_likelihood(p, panel, spec).sum()))
    for changes in ({}, {"share": (1, 0)}, {"optimism": (-3, 6)}, {"cost": (30, -60)}):
        found = score(conform(PAPER_PARAMETERS._replace(**changes), spec))
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(found)), changes


def test_log_probability_and_its_slope_hold_far_into_the_tail():
    values = np.array([-1e4, -100, -10.01, -9.99, -3, 0, 3, 40])
    found, slopes = jax.jit(jax.vmap(jax.value_and_grad(log_probability)))(jnp.array(values))
    np.testing.assert_allclose(found, special.log_ndtr(values), rtol=1e-5, atol=1e-7)
    mills = np.sqrt(2 / np.pi) / special.erfcx(-values / np.sqrt(2))
    np.testing.assert_allclose(slopes, mills, rtol=1e-4, atol=1e-7)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.floats(-4, 6), min_size=1, max_size=12), st.sampled_from([1e-4, 0.1, 2.0]))
def test_running_moments_equal_the_covariance_form(efficiency, weight):
    beliefs = first_beliefs(efficiency[0], weight)
    for following in efficiency[1:]:
        beliefs = observe(beliefs, following)
    state = oracle.beliefs_after(efficiency, weight)
    mean, spread = predict(beliefs)
    np.testing.assert_allclose((mean, np.sqrt(spread)), oracle.prediction(state, 1), 1e-6, 1e-6)
    expected = [*np.linalg.solve(*state[:2]), *np.diag(0.7 * np.linalg.inv(state[0]))]
    for found in (coefficients(beliefs, 0.7), coefficients(rescale(beliefs, 3), 2.1)):
        np.testing.assert_allclose(list(found.values()), expected, 1e-6, 1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gain": None}, "needs the parameters gain"),
        ({"cost": [1, 2, 3]}, r"cost has shape \(3,\)"),
        ({"share": np.ones((3, 2)) / 2}, "one row per player"),
        ({"variance": [1, 0]}, "variance must be positive"),
        ({"optimism": [np.nan, 0]}, "optimism must be finite"),
        ({"level_effects": [0, 0]}, "one per level"),
    ],
)
def test_unusable_parameters_are_refused(few_players, changes, message):
    with pytest.raises(InputError, match=message):
        log_likelihood(PAPER_PARAMETERS._replace(**changes), few_players, Spec())


@pytest.mark.parametrize(
    "changes",
    [
        {"classes": 0},
        {"classes": 2.5},
        {"classes": 1000},
        {"discount": 1.1},
        {"discount": float("nan")},
        {"warmup": 0},
        {"belief_weight": 0},
        {"expectation": "hopeful"},
        {"expectation": ["bounded"] * 3},
        {"rational_paths": 3},
    ],
)
def test_unusable_specs_are_refused(changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        Spec(**changes)


def test_a_game_must_outlast_its_warmup_and_hold_its_players(few_players):
    with pytest.raises(InputError, match="smaller warmup"):
        log_likelihood(PAPER_PARAMETERS, few_players, Spec(warmup=24))
    with pytest.raises(InputError, match="completed 24 levels"):
        replace(few_players, levels=20, points=None)


def test_without_a_schedule_efficiency_is_in_units_of_each_levels_spread(level_panel, tmp_path):
    stretch = np.where(np.arange(24) % 2, 2.0, 1.0)
    usual = replace(level_panel, points=None).schedule()
    own = usual[level_panel.level - 1]
    operations = own * (level_panel.operations / own) ** stretch[level_panel.level - 1]
    panel, parameters = replace(level_panel, operations=operations, points=None), RICH
    model = Model.from_parameters(parameters, Spec())
    read, plain = model.read(panel), model.read(replace(level_panel, points=None))
    ratio = read.spreads / plain.spreads
    assert ratio[3] / ratio[4] == pytest.approx(2, rel=0.1)
    # The same players with those units taken out by hand, and the density's change of variable.
    own, units = read.points[panel.level - 1], read.spreads[panel.level - 1]
    even = replace(panel, operations=own * (operations / own) ** (1 / units), points=read.points)
    jacobian = np.bincount(panel.owner, np.log(units) * (panel.level > 3))
    expected = np.asarray(log_likelihood(parameters, even, Spec())) - jacobian
    np.testing.assert_allclose(log_likelihood(parameters, panel, Spec()), expected, 1e-3, 1e-2)
    np.testing.assert_allclose(model.log_likelihood(panel).log_likelihood, expected, 1e-3, 1e-2)
    assert model.read(level_panel).spreads is None
    table = model.decisions(panel)
    np.testing.assert_allclose(table.probability, model.decisions(even).probability, atol=1e-3)
    model = replace(model, points=read.points, spreads=read.spreads, record=Record("map"))
    model.save(tmp_path / "model")
    found = gamedyn_jax.load(tmp_path / "model").decisions(panel.select(np.arange(560)))
    np.testing.assert_allclose(found.probability, table.probability[: len(found)], atol=1e-3)
