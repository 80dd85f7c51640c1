"""Fits the hidden chain, to the likelihood of the counts and to its own forecasts of them.

No chain is the truth, and the likeliest one is the best at tomorrow. The second term makes it
answer for the weeks after as well. Its forecasts from every past period cost one backward pass.
"""

import math
from collections import deque
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from gamedyn_jax.core import compiler, devices
from gamedyn_jax.core.errors import FitError
from gamedyn_jax.engagement.engine import wander
from gamedyn_jax.engagement.engine.counting import Counter
from gamedyn_jax.engagement.engine.scaling import Scaler, real
from gamedyn_jax.engagement.engine.wander import AHEAD, MEMORY
from gamedyn_jax.engagement.process import chain, hashing
from gamedyn_jax.engagement.process.chain import Chain, Cohort, Counts
from gamedyn_jax.engagement.process.schema import Scales, Schema

_FORECASTS = 3.0
"""The weight of forecasts per period, beside the likelihood's."""
_FAR = 90
"""Half of the forecasts are discounted over this many periods, and the rest over `AHEAD`."""
_LONGEST = 512
"""Periods before these last would count for nothing, and are not read."""
_GROWTH = 20.0
"""The penalty on `_growth`; enough to hold it at zero."""
_PRIOR = 3.0
_UPDATES = 200
_UPDATES_PER_EPOCH = 25
_PLAYERS = 64
_RATE = 0.08


def _forecasts(
    own: Chain, observed: tuple[Cohort, Counts], priors: Array, ahead: Float[Array, " players"]
) -> Float[Array, "2 2 periods players"]:
    """For each period, and discounted from it on: the count as foreseen, and the real one."""
    (cohort, counts), keep = observed, 1 - 1 / ahead

    @partial(jax.checkpoint, prevent_cse=False)
    def step(later: tuple[Array, Array], inputs: Any) -> tuple[Any, Array]:
        factor, youth, count, prior = inputs
        mean = own.mean(factor[None])[0]
        expected, actual = (
            mean + keep[None] * own.look_back(later[0], youth),
            count + keep * later[1],
        )
        found = [[(mean * prior).sum(0), count], [(expected * prior).sum(0), actual]]
        return (expected, actual), jnp.array(found)

    period = counts.periods()
    inputs = (
        own.factor(cohort, period, counts.shift),
        own.youth(cohort, period),
        counts.count,
        priors,
    )
    nothing = jnp.zeros_like(priors[0]), jnp.zeros_like(keep)
    return jnp.moveaxis(jax.lax.scan(step, nothing, inputs, reverse=True)[1], 0, 2)


def _growth(own: Chain, cohort: Cohort, period: Array, priors: Array) -> Float[Array, " players"]:
    """By how much veterans' expected counts have lately risen from one period to the next.

    A season or a good patch can raise them all for a while. That is not ageing, and will not go on.
    """
    mean = own.mean(jnp.ones((1, 1)))[0]
    rise = ((own.look_back(mean, jnp.zeros(1)) - mean)[None] * priors).sum(1)
    lately = jnp.where(period < 0, jnp.exp(jnp.minimum(period, 0) / AHEAD), 0)
    return (rise * (1 - own.youth(cohort, period)) * lately).sum(0)


def _optimizer() -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99))


def _unflatten(flat: Any, schema: Schema) -> dict[str, Any]:
    shapes = chain.shapes(schema)
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    return {
        name: flat[end - math.prod(shape) : end].reshape(shape)
        for (name, shape), end in zip(shapes.items(), ends, strict=True)
    }


@compiler.compiled()
def _update(
    learner: tuple[Array, Any],
    batch: tuple[Cohort, Counts, Array, Array],
    pace: Float[Array, "2"],
    schema: Schema,
    scales: Scales,
) -> tuple[tuple[Array, Any], Array]:
    (flat, optimizer), (cohort, counts, weight, ahead), (rate, shrinkage) = learner, batch, pace

    def loss(flat: Array) -> tuple[Array, Array]:
        own = Chain(_unflatten(flat, schema), schema, scales)
        seen = chain.forward(own, own.opening(cohort), cohort, counts)
        forecasts = _forecasts(own, (cohort, counts), seen.priors, ahead)
        expected, actual = forecasts[1]
        errors = (expected - actual * jnp.log(expected + 1e-4)) / ahead[None]
        terms = (_FORECASTS * errors - seen.log_chance) / (1 + _FORECASTS)
        terms *= jnp.exp(jnp.minimum(counts.periods(), 0) / MEMORY)
        growth = jax.nn.relu(weight @ _growth(own, cohort, counts.periods(), seen.priors))
        return terms.sum(0) @ weight + _GROWTH * growth + shrinkage * (flat**2).sum() / 2, forecasts

    gradient, forecasts = jax.grad(loss, has_aux=True)(flat)
    direction, optimizer = _optimizer().update(gradient, optimizer)
    return (flat - rate * direction, optimizer), forecasts


def fit(
    counter: Counter, scaler: Scaler, seed: int, epochs: int | None = None
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The chain's weights, and how far all players together stray from it, as in `wander`.

    Batches favour active players, so the time does not grow with their number.
    """
    compiler.reuse_scratch_memory()
    updates = _UPDATES if epochs is None else min(_UPDATES, _UPDATES_PER_EPOCH * (1 + epochs))
    counter = counter.cut(np.maximum(counter.first, 1 - _LONGEST))[1]
    player, period = counter.activities()
    recent = np.bincount(player, np.exp(period / MEMORY), len(counter.first))
    recent += np.exp(counter.first / MEMORY)
    chance = (recent + 0.1 * recent.mean()) ** 0.75
    chance /= chance.sum()
    order, generator = np.argsort(chance, kind="stable"), np.random.default_rng(seed)
    # Each batch has a player from every stratum, and successive ones spread evenly through it.
    turns = generator.random(_PLAYERS) + hashing.GOLDEN_RATIO * np.arange(updates)[:, None]
    strata = (np.arange(_PLAYERS) + turns % 1) / _PLAYERS
    batches = order[np.searchsorted(np.cumsum(chance[order])[:-1], strata)]
    ahead = np.where(generator.random(strata.shape) < 0.5, AHEAD, _FAR).astype(real())
    width = devices.bucket(int(counter.length.max()), 64)
    flat = np.zeros(sum(map(math.prod, chain.shapes(scaler.schema).values())), real())
    blank = jax.eval_shape(_optimizer().init, flat)
    learner, kept = (
        (flat, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), blank)),
        deque[Array](maxlen=updates // 4),
    )
    for done, players in enumerate(batches):
        own, weight = counter.take(players), 1 / (chance[players] * _PLAYERS * recent.sum())
        rate = _RATE * min(1, (done + 1) / 5, 1.5 * (1 - done / updates))
        pace = np.array([rate, 1 / (_PRIOR**2 * recent.sum())], real())
        batch = own.cohort, own.counts(width), weight.astype(real()), ahead[done]
        learner, forecasts = _update(learner, batch, pace, *scaler.for_chain)
        kept.append(forecasts)
    if not np.isfinite(flat := np.asarray(learner[0])).all():
        raise FitError(
            "The fit went non-finite in the daily counts. Look for extreme values in the log."
        )
    near = ahead[-len(kept) :].ravel() == AHEAD
    players, place, draws = np.unique(batches[-len(kept) :].ravel()[near], True, return_counts=True)
    weight = draws / (chance[players] * near.sum())
    forecasts = devices.join(jax.device_get(list(kept)))[..., near][..., place]
    period = counter.first[players] + np.arange(width)[:, None]
    return _unflatten(flat, scaler.schema), wander.of_forecasts(forecasts, period, weight)
