from dataclasses import replace
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gamedyn_jax.engagement.process import chain, counts
from gamedyn_jax.engagement.process.chain import Chain, Cohort, Counts, Law
from tests.engagement.handmade import known, past


def random_chain(seed, **changes):
    """A small chain with a billing cycle, and one player of it."""
    engine, rng = known("default").fitted.engine, np.random.default_rng(seed)
    schema = replace(engine.schema, **{"levels": 2, "cycle": 2} | changes)
    weights = {
        name: rng.normal(size=shape).astype("f") for name, shape in chain.shapes(schema).items()
    }
    scales = engine.scaler.scales._replace(
        waits=np.full(schema.cycle, 0.5, "f"), rates=np.array([0.1, 2], "f")
    )
    traits = rng.normal(size=(schema.cohort_traits, 1)).astype("f")
    return Chain(weights, schema, scales), Cohort(np.array([-3]), np.array([-5]), traits)


@pytest.mark.parametrize(("seed", "once"), [(0, False), (1, False), (2, True)])
def test_counts_have_a_law_whose_mean_a_factor_multiplies(seed, once):
    own, _ = random_chain(seed, once=once)
    count = np.arange(2 if once else 3000, dtype="f")[:, None]
    for factor in (0.01, 1.0, 1.3):
        factors = jnp.full(count.shape, factor)
        evidence, scale = jax.jit(own.evidence)(count, factors)
        chance = np.asarray(evidence[..., 0], float) * np.exp(np.asarray(scale, float))
        np.testing.assert_allclose(chance.sum(0), 1, rtol=1e-3)
        np.testing.assert_allclose(count[:, 0] @ chance, own.mean(factors)[0, :, 0], rtol=2e-3)
        assert once or np.allclose(own.mean(factors)[0], factor * own.rate[0])
    np.testing.assert_allclose(own.moves.sum(1), 1, rtol=1e-5)


@pytest.mark.parametrize("wide", [False, True])
def test_the_forward_algorithm_equals_a_sum_over_all_paths(wide):
    with jax.enable_x64(wide):
        own, cohort = random_chain(3)
        seen = Counts(
            np.array([[2], [0], [5], [1], [0.0]]),
            np.full((5, 1), -0.2),
            cohort.joined,
            np.array([4]),
        )
        found = chain.forward(own, own.opening(cohort), cohort, seen)
        evidence, scale = own.evidence(seen.count, own.factor(cohort, seen.periods(), seen.shift))
        chance, youth = (
            np.array(evidence[..., 0] * jnp.exp(scale)),
            np.array(own.youth(cohort, seen.periods())),
        )
        opening, (young, old) = (
            np.array(own.opening(cohort))[:, 0],
            np.split(np.array(own.moves), 2),
        )
    last = np.zeros(len(opening))
    for path in product(range(len(opening)), repeat=4):
        moves = [
            (w * young + (1 - w) * old)[a, b]
            for w, a, b in zip(youth[:, 0], path, path[1:], strict=False)
        ]
        last[path[-1]] += opening[path[0]] * np.prod(moves) * chance[range(4), path].prod()
    np.testing.assert_allclose(np.sum(np.asarray(found.log_chance)), np.log(last.sum()), rtol=1e-5)
    np.testing.assert_allclose(np.asarray(found.shares)[:, 0], last / last.sum(), atol=1e-5)


@pytest.mark.parametrize(("extra", "dispersion"), [(0.3, 0.5), (12, 3), (900, 200)])
def test_drawn_counts_follow_the_law(extra, dispersion):
    uniforms = np.stack([np.zeros(4000), (np.arange(4000) + 0.5) / 4000]).astype("f")
    law = Law(uniforms[0] + 1, uniforms[0] + extra)
    drawn = np.asarray(jax.jit(counts._count)(law, uniforms[0] + dispersion, uniforms))
    expected = 1 + stats.nbinom(dispersion, dispersion / (dispersion + extra)).ppf(uniforms[1])
    assert np.quantile(np.abs(drawn - expected), 0.99) <= (extra > 100)


def test_simulation_forecast_score_and_what_if_are_one_process():
    model, log = known("default"), past()
    exact = model.score(log).set_index("player")
    many = model.forecast(log, paths=1000)
    assert many.totals["mean"][0] == pytest.approx(exact["activities"].sum(), rel=0.02)
    np.testing.assert_allclose(many.players["activities"], exact["activities"], rtol=0.15, atol=0.3)
    np.testing.assert_allclose(many.players["p_return"], exact["p_return"], atol=0.05)
    for paths in (19, 20):
        total = model.forecast(log, paths=paths).totals["mean"][0]
        assert total == len(model.simulate(log, paths=paths)) / paths
        assert total == pytest.approx(exact["activities"].sum(), rel=0.1)
    assert model.what_if(log, None, paths=20).totals["baseline"][0] == pytest.approx(
        total, rel=0.01
    )


def test_raising_the_timing_effects_raises_every_answer_by_as_much():
    model, log = known("default"), past()
    effects = model.parameters.effects | {"time": model.parameters.effects["time"] + np.log(1.3)}
    raised = model.with_parameters(model.parameters._replace(effects=effects))
    pd.testing.assert_series_equal(
        raised.score(log)["activities"], 1.3 * model.score(log)["activities"], rtol=1e-4
    )
    before, after = (own.forecast(log).totals["mean"][0] for own in (model, raised))
    assert after / before == pytest.approx(1.3, abs=0.02)
