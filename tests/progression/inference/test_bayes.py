import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, Predictive, init_to_value
from numpyro.infer.util import initialize_model
from numpyro.infer.util import log_density as numpyro_density
from scipy import special

from gamedyn_jax import progression
from gamedyn_jax.progression import PAPER_PARAMETERS, Spec
from gamedyn_jax.progression.process.parameters import conform
from tests import hosts

PLAIN = Spec(level_effects=False)


def posterior_of(model, start):
    kernel = NUTS(model, max_tree_depth=5, init_strategy=init_to_value(values=start))
    sampler = MCMC(kernel, num_warmup=100, num_samples=100, progress_bar=False)
    sampler.run(jax.random.key(0))
    return jax.device_get(sampler.get_samples())


@pytest.mark.long
def test_class_shares_that_depend_on_a_covariate():
    invited = np.random.default_rng(0).normal(size=592)

    def parameters(weights):
        achiever = jax.nn.sigmoid(weights[0] + weights[1] * invited)
        return PAPER_PARAMETERS._replace(share=jnp.stack([1 - achiever, achiever], axis=1))

    panel = progression.example_panel(parameters=parameters(np.array([-1.0, 1.2])))

    def model():
        weights = numpyro.sample("weights", dist.Normal(0.0, 2.0).expand([2]))
        progression.observe("levels", parameters(weights), panel, PLAIN)

    draws = posterior_of(model, {"weights": np.zeros(2)})
    weights = draws["weights"]
    np.testing.assert_array_less(abs(weights.mean(0) - [-1.0, 1.2]), 3 * weights.std(0))
    assert weights[:, 1].std() < 0.3
    pointwise = numpyro.infer.log_likelihood(model, {"weights": weights[:3]})["levels"]
    expected = progression.log_likelihood(parameters(weights[2]), panel, PLAIN)
    assert pointwise.shape == (3, 592)
    np.testing.assert_allclose(np.asarray(pointwise)[2], expected, atol=1e-3)


@pytest.mark.long
def test_continuous_random_effects_in_place_of_classes():
    spec = Spec(classes=1, level_effects=False)
    achievers = jax.tree.map(lambda value: value[1:], conform(PAPER_PARAMETERS, PLAIN))

    def parameters(skill):
        return achievers._replace(share=[1.0], baseline=skill[:, None])

    skill = np.random.default_rng(0).normal(1.5, 0.4, 150)
    panel = progression.example_panel(150, parameters=parameters(skill), spec=spec)

    def model():
        mean = numpyro.sample("mean", dist.Normal(0.0, 3.0))
        spread = numpyro.sample("spread", dist.HalfNormal(1.0))
        own = numpyro.sample("skill", dist.Normal(mean, spread).expand([150]))
        progression.observe("levels", parameters(own), panel, spec)

    draws = posterior_of(model, {"mean": 1.0, "spread": 1.0, "skill": np.ones(150)})
    assert draws["mean"].mean() == pytest.approx(1.5, abs=0.1)
    assert draws["spread"].mean() == pytest.approx(0.4, abs=0.08)
    assert np.corrcoef(draws["skill"].mean(0), skill)[0, 1] > 0.75


def test_the_public_model_and_log_density_are_what_fit_maximises(level_panel, map_model):
    density = progression.log_density(level_panel, PLAIN)
    value, gradient = jax.jit(jax.value_and_grad(density.logdensity))(density.position)
    sites = jax.device_get(jax.jit(density.parameters)(density.position)).present()
    joint = jax.jit(
        lambda at: numpyro_density(progression.numpyro_model, (level_panel, PLAIN), {}, at)[0]
    )
    jacobian = np.log(sites["share"]).sum() + np.log(sites["variance"]).sum()
    assert float(value) == pytest.approx(float(joint(sites)) + jacobian, abs=0.02)
    assert np.isfinite(gradient).all()
    assert joint(map_model.parameters.present()) > joint(sites)

    joint_terms = progression.class_log_likelihood(map_model.parameters, level_panel, PLAIN)
    classes = map_model.classes(level_panel)[["p_0", "p_1"]]
    np.testing.assert_allclose(special.softmax(np.asarray(joint_terms), 1), classes, atol=1e-4)


def test_predictive_draws_from_replaced_priors_and_given_values(few_players):
    spec = Spec(expectation=("unbiased", "bounded"))
    priors = {"optimism": dist.Uniform(1.0, 2.0)}
    draws = Predictive(progression.numpyro_model, num_samples=200)(
        jax.random.key(0), few_players, spec, priors
    )
    assert draws["optimism"].shape == (200, 1)
    assert 1 <= np.min(draws["optimism"]) < np.max(draws["optimism"]) <= 2
    assert np.exp(draws["gain"]).mean() == pytest.approx(1, abs=0.15)

    def partial_model():
        given = PAPER_PARAMETERS._replace(completion=None).present()
        return progression.sample_parameters(few_players, PLAIN, **given)

    assert list(handlers.trace(handlers.seed(partial_model, 0)).get_trace()) == ["completion"]


def test_numpyros_default_start_is_clear_of_the_walls(level_panel):
    @jax.jit
    def energy(key):
        model = progression.numpyro_model
        return initialize_model(key, model, model_args=(level_panel, PLAIN), validate_grad=False)[
            0
        ][1]

    # About 5,300 at the mode, and 1e20 on a wall.
    assert max(float(energy(jax.random.key(seed))) for seed in range(10)) < 1e5


HOST = """
import numpy as np
import numpyro.distributions as dist
from gamedyn_jax import progression
from gamedyn_jax.progression.inference import target

target.SHARD_DECISIONS = 400
panel, spec = progression.example_panel(), progression.Spec(level_effects=False)
share = panel.select(np.arange(200) if host else np.arange(200, 592))
priors = progression.default_priors(panel, spec)
model = progression.fit(share, spec, "map", priors=priors, devices=jax.devices())
model.save(f"{host}.gamedyn")
"""


@pytest.mark.long
def test_two_hosts_of_two_devices_give_the_single_device_fit(map_model, level_panel, tmp_path):
    import gamedyn_jax

    hosts.run(HOST, tmp_path)
    first, second = (gamedyn_jax.load(tmp_path / f"{host}.gamedyn") for host in range(2))
    np.testing.assert_array_equal(first.summary()["mean"], second.summary()["mean"])
    found, expected = (
        m.log_likelihood(level_panel).log_likelihood.sum() for m in (first, map_model)
    )
    assert found == pytest.approx(expected, abs=0.5)
