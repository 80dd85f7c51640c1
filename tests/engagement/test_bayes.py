import blackjax
import chex
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pandas as pd
import pytest
from numpyro.infer import MCMC, SVI, Predictive, Trace_ELBO
from numpyro.infer.util import log_density
from scipy.special import expit

from gamedyn_jax import InputError, engagement
from gamedyn_jax.engagement import EffectsModel, NetworkModel
from tests.engagement import handmade

PLAYERS, BEHAVIOURS = 600, ["time", "purchases_hurdle"]
LOGIN_RATIO, LOG_ODDS = 0.7, 0.5
KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def experiment():
    """Example players, of whom the odd ones lose logins at random and buy more readily."""
    rows, rng = engagement.example_log(PLAYERS).to_frame(), np.random.default_rng(0)
    treated = rows["player"] % 2 == 1
    taste = rng.normal(-1, 1, PLAYERS)[rows["player"]]
    rows["purchases"] = rng.binomial(1, expit(taste + LOG_ODDS * treated))
    lost = treated & rows.duplicated("player") & (rng.random(len(rows)) > LOGIN_RATIO)
    log = engagement.read_log(rows[~lost], duration="hours", counts=["purchases"])
    return log, engagement.fit(log, engagement.Spec.memoryless(), epochs=2)


@pytest.fixture(scope="module")
def posterior(experiment):
    log, model = experiment
    arms = pd.DataFrame({"player": log.players.astype(str), "treated": log.players % 2})
    effects = EffectsModel(model, log, BEHAVIOURS, arms.sample(frac=1, random_state=0))
    sampler = MCMC(effects.kernel(), num_warmup=100, num_samples=100, progress_bar=False)
    sampler.run(KEY)
    return effects, sampler


def test_an_ab_test_recovers_its_effects_on_logins_and_purchases(posterior):
    slopes = np.asarray(posterior[1].get_samples()["effect_slope"])[..., 0]
    error, spread = slopes.mean(0) - [np.log(LOGIN_RATIO), LOG_ODDS], slopes.std(0)
    np.testing.assert_array_less(abs(error), 2.5 * spread)
    # Whole players were randomised, so their differences set the error: about 2 sd / sqrt(players).
    np.testing.assert_allclose(spread, np.array([0.7, 1.1]) * 2 / np.sqrt(PLAYERS), rtol=0.35)
    assert np.mean(posterior[1].get_samples()["effect_scale"][:, 1]) == pytest.approx(1, abs=0.12)


def test_arviz_gets_named_dimensions_and_a_likelihood_for_each_player(experiment, posterior):
    (log, model), (effects, sampler) = experiment, posterior
    tree, draws = effects.to_datatree(sampler), sampler.get_samples()
    slope = tree.posterior["effect_slope"].sel(behaviour="purchases_hurdle", covariate="treated")
    np.testing.assert_array_equal(slope[0], draws["effect_slope"][:, 1, 0])
    np.testing.assert_array_equal(tree.log_likelihood["player"], log.players)
    pointwise = jax.jit(lambda x: numpyro.infer.log_likelihood(effects, x))(draws)["players"]
    np.testing.assert_allclose(tree.log_likelihood["players"][0], pointwise, rtol=1e-4)

    last = dict(zip(BEHAVIOURS, np.asarray(draws["effects"])[-1], strict=True))
    moved = model.parameters._replace(effects=model.parameters.effects | last)
    whole = model.with_parameters(moved).log_likelihood(log)["total"]
    np.testing.assert_allclose(tree.log_likelihood["players"][0, -1], whole, rtol=1e-3)
    assert effects.to_datatree(sampler, thin=10).log_likelihood["players"].shape == (1, 10, PLAYERS)
    with pytest.raises(InputError, match="group_by_chain"):
        effects.to_datatree(draws)


@pytest.mark.filterwarnings("ignore")
def test_arviz_reads_the_export(posterior):
    arviz = pytest.importorskip("arviz")
    data = posterior[0].to_arviz(posterior[1])
    assert "effect_slope[time, treated]" in arviz.summary(data, var_names=["effect_slope"]).index
    assert arviz.loo(data, pointwise=True).pareto_k.shape == (PLAYERS,)


@pytest.mark.long
def test_blackjax_samples_the_same_posterior(posterior):
    effects, sampler = posterior
    density = effects.log_density()
    warmup = blackjax.window_adaptation(blackjax.hmc, density.logdensity, num_integration_steps=16)
    history = warmup.run(KEY, density.position, 250)[1].state.position[-100:]
    found, expected = jax.vmap(density.parameters)(history), sampler.get_samples()
    for site in ("effect_slope", "effect_scale"):
        np.testing.assert_allclose(np.mean(found[site], 0), np.mean(expected[site], 0), atol=0.06)


def test_samplers_get_a_centred_density_and_arviz_the_true_one(posterior):
    effects, sampler = posterior
    last = {name: draws[-1] for name, draws in sampler.get_samples().items() if name != "effects"}
    whole = log_density(sampler.sampler.model, (), {}, last)[0]
    centred = -sampler.last_state.potential_energy - np.log(last["effect_scale"]).sum()
    assert abs(centred) < abs(whole) / 20
    assert whole - centred == pytest.approx(np.sum(effects.likelihood({}), dtype=float), abs=1)


def test_the_prior_is_the_stated_one_and_can_be_replaced(experiment):
    log, model = experiment
    priors = {
        "effect_mean": dist.Normal(np.array([-2.0, 3.0]), 1e-3),
        "effect_slope": dist.Normal(0.5, 1e-3),
        "effect_scale": dist.LogNormal(np.log(0.3), 1e-3),
    }
    size = np.linspace(0, 4, PLAYERS)
    effects = EffectsModel(model, log, BEHAVIOURS, {"size": size}, priors)
    drawn = np.asarray(jax.jit(Predictive(effects, num_samples=4))(KEY)["effects"])
    scores = (drawn - np.array([[-2.0], [3.0]]) - 0.5 * size) / 0.3
    np.testing.assert_allclose(scores.mean((0, 2)), 0, atol=0.08)
    np.testing.assert_allclose(scores.std((0, 2)), 1, atol=0.06)


def test_an_experiment_on_existing_players_scores_its_own_window(experiment):
    log, model = experiment
    likelihood = EffectsModel(model, log, BEHAVIOURS, since="2024-05-01").likelihood
    expected = model.log_likelihood(log, since="2024-05-01")["total"]
    np.testing.assert_allclose(likelihood({}), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"behaviours": ["logins"]}, "purchases_hurdle"),
        ({"behaviours": ["time", "time"]}, "different behaviours"),
        ({"covariates": {"arm": [0, 1]}}, "for the 600 players"),
        ({"covariates": {"arm": ["a", "b"] * 300}}, "'arm' of player '0' is missing"),
        ({"covariates": {"player": [0, 1], "arm": 1}}, "'arm' of player '2' is missing"),
        ({"priors": {"effect_sd": dist.Normal()}}, "no site 'effect_sd'"),
        ({"priors": {"effect_mean": dist.Normal(np.zeros(7))}}, r"broadcasts to \(5,\)"),
        ({"priors": {"effect_mean": 0.0}}, "NumPyro distribution"),
    ],
)
def test_wrong_settings_are_named(experiment, options, message):
    log, model = experiment
    with pytest.raises(InputError, match=message):
        EffectsModel(model, log, **options)


@pytest.mark.long
def test_svi_fits_the_whole_network():
    log, model = handmade.past(), handmade.known("default")
    network = NetworkModel(model, log, {"effects": dist.Normal(0.0, 0.1)})
    before = model.log_likelihood(log)["total"]
    chex.assert_trees_all_equal(network.parameters(network.start), model.parameters)

    guide = network.guide()
    result = SVI(network, guide, optax.adam(0.02), Trace_ELBO()).run(KEY, 40, progress_bar=False)
    fitted = model.with_parameters(network.parameters(guide.median(result.params)))
    assert (fitted.log_likelihood(log)["total"].sum() - before.sum()) / len(log) > 0.5
    assert np.std(fitted.parameters.effects["time"]) < 0.5 * np.std(network.start["effects"][0])
