from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import nnx

from gamedyn_jax import InputError, engagement
from gamedyn_jax.engagement.engine import packing
from gamedyn_jax.engagement.process import likelihood
from gamedyn_jax.engagement.process.network import laws
from gamedyn_jax.engagement.process.network.encoder import GRU
from tests.engagement import handmade
from tests.engagement.handmade import CUT, SPECS, known, past, whole
from tests.engagement.oracle import Oracle

both = pytest.mark.parametrize("name", SPECS)


def oracle(model, log, index):
    return Oracle(model, log, index, model.fitted.effects[:, index].astype(float))


def test_the_log_has_the_cases_that_these_tests_are_about():
    log = past()
    matches, end = log.calendar.time, log.start + np.nan_to_num(log.duration)
    within = np.searchsorted(matches, end) > np.searchsorted(matches, log.start)
    assert log.open.sum() >= 2 and within.sum() > 20 and np.isnan(log.duration).any()
    assert np.isclose(log.duration, 1 / 3600).sum() > 20


@both
def test_the_likelihood_equals_a_plain_loop(name):
    model, log = known(name), past()
    frame = model.log_likelihood(log)
    for index in [0, 1, 2, 3, *log.owner[log.open][:2]]:
        expected = oracle(model, log, index).log_likelihood()
        np.testing.assert_allclose(
            frame.loc[index, ["time", "marks"]].tolist(), expected, rtol=2e-4
        )
    np.testing.assert_array_equal(frame["events"], np.diff(log.offsets) - 1)


@both
def test_scoring_from_a_time_equals_a_plain_loop(name):
    model, log = known(name), whole()
    frame = model.log_likelihood(log, since=CUT)
    for index in range(3):
        expected = oracle(model, log, index).log_likelihood(log.clock.time(CUT))
        np.testing.assert_allclose(
            frame.loc[index, ["time", "marks"]].tolist(), expected, rtol=2e-4
        )


@both
def test_listed_attention_equals_the_quadratic_formula(name):
    model, log = known(name), past()
    seen, reference = model.attention(log, log.players[1]), oracle(model, log, 1)
    expected = reference.attention_terms(len(reference.events), log.until[1:2])
    np.testing.assert_allclose(seen.weights["contribution"], expected.ravel(), atol=2e-5)
    assert seen.weights["weight"].min() >= 0
    assert seen.weights.groupby("behaviour")["weight"].sum().max() < 1
    start = reference.start[-1:]
    last = reference.intensity(sum(time < start[0] for time, *_ in reference.events), start)
    listed = seen.intensity.set_index("time")["intensity"][log.clock.show(start)]
    np.testing.assert_allclose(listed, last, rtol=1e-3)


def test_the_gru_is_flaxs():
    theirs, ours = nnx.GRUCell(3, 5, rngs=nnx.Rngs(0)), GRU(3, 5)
    ours.from_input.kernel[...] = theirs.dense_i.kernel[...].T
    ours.from_hidden.kernel[...] = theirs.dense_h.kernel[...].T
    h, x = np.split(np.random.default_rng(0).normal(size=(4, 8)).astype("f"), [5], axis=1)
    np.testing.assert_allclose(jax.jit(ours)(h.T, x.T).T, jax.jit(theirs)(h, x)[0], atol=1e-6)


@both
def test_the_pure_functions_agree_with_the_frame(name):
    model, log = known(name), past()
    total = model.log_likelihood(log)["total"]
    pure = engagement.log_likelihood(model.parameters, model.pack(log), model.spec)
    np.testing.assert_allclose(pure, total, rtol=2e-5)
    shifted = {k: v + 0.3 for k, v in model.parameters.effects.items() if k in ("time", "spend")}
    parameters = model.parameters._replace(effects=model.parameters.effects | shifted)
    expected = engagement.log_likelihood(parameters, model.pack(log), model.spec)
    np.testing.assert_allclose(jax.jit(model.player_likelihood(log))(shifted), expected, rtol=1e-4)
    with pytest.raises(InputError, match="'tiem'"):
        model.player_likelihood(log)({"tiem": 0.0})


def test_a_log_with_one_player_fewer_reuses_the_compiled_likelihood(monkeypatch):
    model, log = known("default"), past().select(np.arange(1, 40))
    whole = engagement.log_likelihood(model.parameters, model.pack(log), model.spec)
    chex.clear_trace_counter()
    monkeypatch.setattr(likelihood, "scan_rows", chex.assert_max_traces(likelihood.scan_rows, n=0))
    fewer = model.pack(log.select(np.arange(1, 39)))
    found = engagement.log_likelihood(model.parameters, fewer, model.spec)
    np.testing.assert_allclose(found, whole[1:], rtol=1e-5)


@pytest.mark.long
def test_the_gradient_matches_finite_differences_under_vmap():
    model, log = known("default"), past()
    data, rng = model.pack(log), np.random.default_rng(0)
    way = jax.tree.map(lambda x: rng.normal(size=x.shape).astype("f"), model.parameters)

    def along(step):
        moved = jax.tree.map(lambda x, d: x + step * d, model.parameters, way)
        return engagement.log_likelihood(moved, data, model.spec).sum()

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(along)))(jnp.array([-1e-3, 0, 1e-3]))
    np.testing.assert_allclose(slopes[1], (values[2] - values[0]) / 2e-3, rtol=1e-2)


@both
def test_padding_and_lane_order_change_nothing(name, monkeypatch):
    model, log = known(name), past()
    total = model.log_likelihood(log)["total"].to_numpy()
    some = [3, 17, 30]
    np.testing.assert_allclose(
        model.log_likelihood(log.select(some))["total"], total[some], rtol=1e-6
    )

    def two_lanes_backwards(offsets):
        rows = np.concatenate(np.split(np.arange(offsets[-1]), offsets[1:-1])[::-1])
        layout, half = np.full((len(rows), 128), -1), offsets[-1] - offsets[len(offsets) // 2]
        layout[:half, 77], layout[: len(rows) - half, 5] = rows[:half], rows[half:]
        return layout

    monkeypatch.setattr(packing, "lay_out", two_lanes_backwards)
    monkeypatch.setattr(packing, "block_rows", lambda: 500)
    np.testing.assert_allclose(model.log_likelihood(log)["total"], total, rtol=1e-6)


@both
def test_no_activity_is_scored_with_a_state_that_has_seen_it(name):
    model, log = known(name), past().select([0])
    before = model.residuals(log).times["residual"]
    purchases = log.counts["purchases"].copy()
    purchases[5] += 7
    after = model.residuals(replace(log, counts={"purchases": purchases})).times["residual"]
    np.testing.assert_array_equal(after[:5], before[:5])
    assert after[5] != before[5]


@pytest.mark.parametrize("days", [pytest.param(60, marks=pytest.mark.long), 273])
def test_long_silences_do_not_alias_the_rhythm(days):
    model, log = handmade.model_of(past(), replace(SPECS["default"], levels=0)), past().select([0])
    log = replace(log, until=log.until + 24 * days)
    reference = oracle(model, log, 0)
    expected = reference.log_likelihood(log.until[0] - 24 * days)[0]
    since = log.clock.show(log.until[0] - 24 * days)
    np.testing.assert_allclose(model.log_likelihood(log, since)["time"][0], expected, rtol=1e-3)


def test_the_papers_estimator_is_unbiased():
    model, log = known("paper"), past()
    exact = model.log_likelihood(log)["time"].sum()
    runs = [
        model.log_likelihood(log, integral="monte-carlo", seed=seed)["time"].sum()
        for seed in range(40)
    ]
    assert np.std(runs) > 0
    assert abs(np.mean(runs) - exact) < 3 * np.std(runs) / np.sqrt(len(runs))


def test_an_atom_has_a_probability_and_all_ticks_sum_to_one():
    ticks = np.arange(1, 4001, dtype="f")
    shape = np.tile(np.array([[0], [0], [-3], [0.5], [-50], [-1]], "f"), len(ticks))
    law = laws.Size(np.zeros_like(ticks), shape, np.float32(3), np.float32(1))
    chance = jax.jit(lambda at_least: jnp.exp(laws.mixture_log_prob(ticks, at_least, law)))
    each, tail = np.asarray(chance(ticks < 0)), np.asarray(chance(ticks > 0))
    assert 0.5 <= each[0] < 0.51
    np.testing.assert_allclose(each.sum(), 1, atol=1e-4)
    np.testing.assert_allclose(tail[:200], 1 - np.cumsum(each)[:200] + each[:200], atol=1e-4)


def test_players_unseen_in_training_get_typical_effects_or_their_own():
    log = past()
    strangers = replace(log, players=np.char.add("x", log.players.astype(str)))
    paper = known("paper")
    for name, values in paper.player_effects(strangers).items():
        np.testing.assert_allclose(values, np.median(paper.parameters.effects[name]))

    model = known("default")
    inferred, terms = model.player_effects(strangers), model.player_likelihood(strangers)
    zero = dict.fromkeys(inferred, 0.0)
    np.testing.assert_allclose(terms(zero), model.log_likelihood(strangers)["total"], rtol=1e-4)
    slope = jax.jit(
        jax.grad(lambda b: terms({"spend_hurdle": b[0], "purchases_hurdle": b[1]}).sum())
    )
    modes = np.stack([inferred["spend_hurdle"], inferred["purchases_hurdle"]])
    assert np.abs(slope(modes) - modes / 0.3**2).mean() < 0.1 * np.abs(slope(0 * modes)).mean()


def test_effects_never_rest_on_the_activities_being_scored():
    model, log, since = known("default"), past(), "2024-03-20"
    moved = {name: values + 5 for name, values in model.parameters.effects.items()}
    other = model.with_parameters(model.parameters._replace(effects=moved))
    pd.testing.assert_frame_equal(
        model.log_likelihood(log, since), other.log_likelihood(log, since)
    )


def test_a_log_without_the_models_marks_is_refused():
    with pytest.raises(InputError, match="spend"):
        known("paper").log_likelihood(handmade.read(handmade.sessions(), amounts=[]))
