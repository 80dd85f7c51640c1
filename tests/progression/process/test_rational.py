import jax
import numpy as np
import pytest
from scipy import special

from gamedyn_jax.progression import Model, Parameters, Spec, log_likelihood
from gamedyn_jax.progression.process.parameters import conform
from gamedyn_jax.progression.process.utility import expected_flow
from tests.progression import oracle


@pytest.fixture(scope="module")
def case(reference):
    rational = reference["rational"]
    histories = [player["operations"] for player in rational["players"]]
    return oracle.panel_of(histories, rational["settings"]["points"]), rational


def test_reference_values(case):
    panel, rational = case
    spec = Spec(classes=1, expectation="rational", belief_weight=1.0, level_effects=False)
    found = Model.from_parameters(Parameters(**rational["parameters"]), spec).decisions(panel)
    expected = np.concatenate([player["play_probability"] for player in rational["players"]])
    np.testing.assert_allclose(found.probability, expected, atol=0.005)


@pytest.fixture(scope="module")
def mixed(case):
    kinds = ("rational-shifted", "bounded", "rational")
    spec = Spec(classes=3, expectation=kinds, belief_weight=1.0, level_effects=False)
    fields = {name: np.full(3, value) for name, value in case[1]["parameters"].items()}
    fields |= {"optimism": [0.4, 1.0, 5.0], "accomplishment": [-0.5, -0.2, -0.7]}
    return conform(Parameters(share=[0.5, 0.3, 0.2], **fields), spec), spec


def test_classes_of_different_kinds_equal_the_full_tree(case, mixed):
    (panel, _), (parameters, spec) = case, mixed
    expected = oracle.log_likelihood(parameters, panel, spec)
    np.testing.assert_allclose(log_likelihood(parameters, panel, spec), expected, atol=0.02)


@pytest.mark.long
def test_the_gradient_matches_finite_differences(case, mixed):
    (panel, _), (parameters, spec) = case, mixed
    score = jax.jit(jax.value_and_grad(lambda p: log_likelihood(p, panel, spec).sum()))
    gradient = score(parameters)[1]
    for name in ("gain", "cost_trend", "completion", "optimism", "variance"):
        step = np.array([0.002, 0.001, -0.001])
        up, down = (
            float(score(parameters._replace(**{name: getattr(parameters, name) + change}))[0])
            for change in (step, -step)
        )
        found = np.asarray(getattr(gradient, name)) @ step
        assert found == pytest.approx((up - down) / 2, rel=0.01, abs=3e-6), name
    assert np.asarray(gradient.optimism)[2] == 0


@pytest.mark.parametrize("utility", ["log", "quadratic"])
def test_expected_utility_equals_quadrature(utility):
    spec = Spec(utility=utility, trends="none")
    own = {"gain": 0.0, "cost": -6.0, "accomplishment": 0.2, "accomplishment_trend": 0.1}
    mean, variance = np.array([-3.0, 0, 0.5, 3]), np.array([0.1, 2, 0.5, 1])
    shocks, weights = special.roots_hermitenorm(60)
    operations = np.exp(mean + np.sqrt(variance) * shocks[:, None])
    expected = weights @ oracle.flow(own, spec, 2, operations) / weights.sum()
    found = jax.jit(expected_flow)(own, 2, mean, variance, spec).total
    np.testing.assert_allclose(found, expected, atol=1e-3)
