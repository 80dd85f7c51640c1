"""One NumPyro model of both wings: a player's progression class shifts their engagement."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS, init_to_value
from scipy.special import expit

from gamedyn_jax import engagement, progression
from gamedyn_jax.progression import PAPER_PARAMETERS, PAPER_POINTS
from gamedyn_jax.progression.data.examples import paper_warmup

PLAYERS, BEHAVIOURS = 300, ["time", "purchases_hurdle"]
SHIFT = np.array([0.5, -0.8])


def test_a_progression_class_shifts_engagement_effects():
    rng, spec = np.random.default_rng(0), progression.Spec(level_effects=False)
    warmup = paper_warmup(PLAYERS, rng)
    panel, achiever = progression.simulate_panel(PAPER_PARAMETERS, spec, PAPER_POINTS, warmup)
    # Too few sessions for the log alone to tell the classes apart: a first, then about six.
    visits = rng.poisson(6 * np.exp(SHIFT[0] * achiever))
    player = np.append(panel.players, np.repeat(panel.players, visits))
    time = np.append(np.zeros(PLAYERS), rng.uniform(0, 30, visits.sum()))
    purchases = rng.binomial(1, expit(SHIFT[1] * achiever[player]))
    frame = pd.DataFrame({"player": player, "time": time, "purchases": purchases})
    log = engagement.read_log(frame, counts=["purchases"], observed_until=30)
    np.testing.assert_array_equal(log.players, panel.players)
    sessions = engagement.fit(log, engagement.Spec.memoryless(), epochs=2).player_likelihood(log)

    def joint():
        share = numpyro.sample("share", dist.Beta(1.0, 1.0))
        baseline = numpyro.sample("baseline", dist.Normal(2.0, 1.0).expand([2]))
        level = numpyro.sample("level", dist.Normal().expand([2]))
        shift = numpyro.sample("shift", dist.Normal().expand([2]))
        parameters = PAPER_PARAMETERS._replace(
            share=jnp.stack([1 - share, share]), baseline=baseline
        )
        given = [sessions(dict(zip(BEHAVIOURS, x, strict=True))) for x in (level, level + shift)]
        terms = progression.class_log_likelihood(parameters, panel, spec) + jnp.stack(given, 1)
        numpyro.deterministic("achiever", jax.nn.softmax(terms, 1)[:, 1])
        numpyro.factor("players", jax.nn.logsumexp(terms, 1))

    start = {"share": 0.5, "baseline": np.array([2.2, 1.8]), "level": np.zeros(2)}
    kernel = NUTS(joint, max_tree_depth=4, init_strategy=init_to_value(values=start))
    sampler = MCMC(kernel, num_warmup=120, num_samples=120, progress_bar=False)

    @jax.jit  # One program compiles sooner than NumPyro's start-up does piece by piece.
    def run(key):
        sampler.run(key)
        return sampler.get_samples()

    draws = jax.device_get(run(jax.random.key(0)))
    truth = {"shift": SHIFT, "share": 0.217, "baseline": PAPER_PARAMETERS.baseline}
    for site, value in truth.items():
        np.testing.assert_array_less(abs(draws[site].mean(0) - value), 3 * draws[site].std(0))
    np.testing.assert_array_less(draws["shift"].std(0), abs(SHIFT) / 5)

    alone = progression.Model.from_parameters(PAPER_PARAMETERS, spec).classes(panel)["p_1"]
    errors = [np.mean((chance - achiever) ** 2) for chance in (draws["achiever"].mean(0), alone)]
    assert errors[0] < 0.9 * errors[1]
