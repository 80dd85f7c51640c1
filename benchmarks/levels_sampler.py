"""Does the posterior converge by default, and how much faster than with other samplers?

    python benchmarks/levels_sampler.py fit --panels 5
    python benchmarks/levels_sampler.py paper --proposal diagonal
    python benchmarks/levels_sampler.py paper --proposal dense
    python benchmarks/levels_sampler.py nuts
    python benchmarks/levels_sampler.py neutra

Times are CPU seconds and include warm-up. The first panel's includes compilation.
"""

import argparse
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from jax import Array, lax
from numpyro import infer
from numpyro.infer.autoguide import AutoIAFNormal
from numpyro.infer.reparam import NeuTraReparam

from gamedyn_jax import progression
from gamedyn_jax.progression import Panel, Parameters, Spec
from gamedyn_jax.progression.data.packing import pack
from gamedyn_jax.progression.inference.diagnostics import parameter_mixing, relabelled
from gamedyn_jax.progression.inference.priors import Priors, unconstrain
from gamedyn_jax.progression.process.likelihood import Data, joint_log_likelihood
from gamedyn_jax.progression.process.solver import Lookahead

SPEC = Spec(classes=2, level_effects=False)
NAMES = SPEC.names[1:]
CHAINS, ROUND, THIN, TUNING_ROUNDS = 4, 500, 10, 10


def as_parameters(walk: Array, share: Array) -> Parameters:
    """Parameters from `(..., classes, 11)` coordinates, in which the variance is a logarithm."""
    fields = {name: walk[..., index] for index, name in enumerate(NAMES)}
    return Parameters(share, **fields | {"variance": jnp.exp(fields["variance"])})


@partial(jax.jit, static_argnames="lookahead")
def gibbs_round(
    key: Array,
    walk: Array,
    share: Array,
    factor: Array,
    data: Data,
    *,
    priors: Priors,
    lookahead: Lookahead,
) -> tuple[Array, Array, Array]:
    """Section 4.2 for one chain: draw classes, then shares, then each class by a random walk."""
    real = jnp.zeros(len(data.moments.count)).at[data.player].set(1, mode="drop")

    def score(walk: Array) -> tuple[Array, Array]:
        parameters = as_parameters(walk, jnp.ones(SPEC.classes))
        prior = sum(priors[name].log_prob(getattr(parameters, name)) for name in NAMES)
        terms = joint_log_likelihood(parameters, data, SPEC, lookahead)
        return terms, prior + jnp.log(parameters.variance)

    def iterate(state: tuple, key: Array) -> tuple[tuple, tuple]:
        walk, share, terms, prior = state
        keys = jax.random.split(key, 4)
        drawn = jax.random.categorical(keys[0], terms + jnp.log(share)[None])
        member = jax.nn.one_hot(drawn, SPEC.classes) * real[:, None]
        share = jax.random.dirichlet(keys[1], priors["share"].concentration + member.sum(0))
        # Given the classes, their parameters are independent: one evaluation serves them all.
        proposal = walk + jnp.einsum("cij,cj->ci", factor, jax.random.normal(keys[2], walk.shape))
        new_terms, new_prior = score(proposal)
        ratio = jnp.where(member > 0, new_terms - terms, 0).sum(0) + new_prior - prior
        taken = jnp.log(jax.random.uniform(keys[3], ratio.shape)) < ratio
        walk = jnp.where(taken[:, None], proposal, walk)
        terms, prior = jnp.where(taken[None], new_terms, terms), jnp.where(taken, new_prior, prior)
        return (walk, share, terms, prior), (walk, share, taken)

    return lax.scan(iterate, (walk, share, *score(walk)), jax.random.split(key, ROUND))[1]


def paper_sampler(panel: Panel, proposal: str, seconds: float) -> None:
    """Run until the smallest ESS passes 50. The start, at the mode, is given to it free.

    The paper does not describe its proposal. "diagonal" steps in proportion to each parameter's
    spread; "dense" also learns their correlations. Both tune their length to accept a quarter.
    """
    mode = progression.fit(panel, SPEC, method="map", progress=False)

    def coordinates(parameters: Parameters) -> np.ndarray:
        logged = parameters._replace(variance=np.log(parameters.variance))
        return np.stack([getattr(logged, name) for name in NAMES], axis=-1)

    began = time.process_time()
    data, priors = jax.device_put(pack(panel, SPEC)), progression.default_priors(panel, SPEC)
    lookahead = Lookahead(panel.levels - SPEC.warmup)
    states = [(coordinates(mode.parameters), mode.parameters.share)] * CHAINS
    seen, length, kept = [coordinates(mode.draws)[0]], np.full(SPEC.classes, 0.2), []
    for turn in range(10**6):
        if turn <= TUNING_ROUNDS:
            pooled = np.concatenate(seen)
            covariance = np.stack([np.cov(pooled[:, index].T) for index in range(SPEC.classes)])
            shape = covariance if proposal == "dense" else covariance * np.eye(len(NAMES))
            factor = np.linalg.cholesky(shape) * length[:, None, None]
        rounds = [
            gibbs_round(
                jax.random.key(turn * CHAINS + chain),
                *state,
                factor,
                data,
                priors=priors,
                lookahead=lookahead,
            )
            for chain, state in enumerate(states)
        ]
        walk, share, taken = (np.stack(part) for part in zip(*rounds, strict=True))
        states = list(zip(walk[:, -1], share[:, -1], strict=True))
        if turn < TUNING_ROUNDS:
            seen.append(np.concatenate(walk[:, ::THIN]))
            length *= np.exp(3 * (taken.mean((0, 1)) - 0.25))
            continue
        kept.append((walk[:, ::THIN], share[:, ::THIN]))
        if len(kept) % 10:
            continue
        spent = time.process_time() - began
        walk, share = (np.concatenate(part, axis=1) for part in zip(*kept, strict=True))
        r_hat, size = parameter_mixing(jax.device_get(as_parameters(walk, share)), SPEC)
        began = time.process_time() - spent  # its diagnostics are free too
        if size.min() > 50 or spent > seconds:
            print(
                f"paper's sampler, {proposal} proposal: {(turn + 1) * ROUND:,} iterations x "
                f"{CHAINS} chains, {spent:.0f} s, acceptance {taken.mean():.2f}, R-hat "
                f"{r_hat.max():.3f}, ESS {size.min():.0f}, ESS per second {size.min() / spent:.3f}"
            )
            print("means", np.round(walk.mean((0, 1)), 2), "sds", np.round(walk.std((0, 1)), 2))
            return


def numpyro_sampler(panel: Panel, flow: bool) -> None:
    """NumPyro's NUTS with its own tuning: a dense mass matrix, or its own flow and a diagonal one.

    Both start, free of charge, from the normal approximation at the mode, as `fit` does. The flow
    is trained on as many gradients as `fit` gives its own.
    """
    mode, density = (
        progression.fit(panel, SPEC, "map", progress=False),
        progression.log_density(panel, SPEC),
    )
    priors, steps = progression.default_priors(panel, SPEC), panel.levels - SPEC.warmup
    draws = jax.tree.map(lambda rows: rows[0], mode.draws)
    cloud = np.asarray(jax.vmap(lambda draw: unconstrain(draw, priors, SPEC, steps))(draws))
    centre, factor = cloud.mean(0), np.linalg.cholesky(np.cov(cloud.T))

    def model() -> None:
        flat = numpyro.distributions.Normal(0 * centre).to_event(1).mask(False)
        position = centre + factor @ numpyro.sample("z", flat)
        numpyro.factor("density", density.logdensity(numpyro.deterministic("position", position)))

    began, sampled = time.process_time(), model
    if flow:
        guide = AutoIAFNormal(model, num_flows=2, hidden_dims=[64], init_loc_fn=infer.init_to_mean)
        rate = optax.linear_schedule(0.003, 0, 1500)
        adam = optax.chain(optax.zero_nans(), optax.clip_by_global_norm(30.0), optax.adam(rate))
        svi = infer.SVI(model, guide, adam, infer.Trace_ELBO(8, vectorize_particles=False))
        found = svi.run(jax.random.key(0), 1500, progress_bar=False, stable_update=True)
        sampled = NeuTraReparam(guide, found.params).reparam(model)
    kernel = infer.NUTS(
        sampled, dense_mass=not flow, max_tree_depth=6, init_strategy=infer.init_to_feasible
    )
    sampler = infer.MCMC(
        kernel,
        num_warmup=200,
        num_samples=300,
        num_chains=CHAINS,
        chain_method=lambda run: partial(lax.map, run),
        progress_bar=False,
    )
    sampler.run(jax.random.key(1))
    positions = np.asarray(sampler.get_samples(group_by_chain=True)["position"])
    spent = time.process_time() - began
    found = jax.device_get(jax.vmap(jax.vmap(density.parameters))(positions))
    r_hat, size = parameter_mixing(relabelled(found, mode.parameters, SPEC), SPEC)
    print(
        f"NumPyro's NUTS{' and flow' * flow}: {spent:.0f} s, R-hat {r_hat.max():.3f}, "
        f"ESS {size.min():.0f}, ESS per second {size.min() / spent:.2f}"
    )


def default_fits(panels: int) -> None:
    for seed in range(panels):
        panel = progression.example_panel(seed=seed)
        began, wall = time.process_time(), time.perf_counter()
        model = progression.fit(panel, SPEC, progress=False)
        spent, table = time.process_time() - began, model.summary()
        print(
            f"panel {seed}: {spent:.0f} s ({time.perf_counter() - wall:.0f} s of wall time), "
            f"{model.draws.share.shape[1]:,} draws per chain, R-hat {table.r_hat.max():.4f}, "
            f"ESS {table.ess.min():.0f}, ESS per second {table.ess.min() / spent:.1f}, "
            f"divergences {model.record.divergences}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sampler", choices=["fit", "paper", "nuts", "neutra"])
    parser.add_argument("--panels", type=int, default=5)
    parser.add_argument("--proposal", choices=["diagonal", "dense"], default="diagonal")
    parser.add_argument("--seconds", type=float, default=3600, help="where the baseline gives up")
    options = parser.parse_args()
    if options.sampler == "fit":
        default_fits(options.panels)
    elif options.sampler == "paper":
        paper_sampler(progression.example_panel(), options.proposal, options.seconds)
    else:
        numpyro_sampler(progression.example_panel(), flow=options.sampler == "neutra")
