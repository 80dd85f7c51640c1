"""Player effects with the network fixed: their likelihood, their prior and their estimates."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from gamedyn_jax.core import devices
from gamedyn_jax.core.devices import Tensor
from gamedyn_jax.core.errors import FitError
from gamedyn_jax.engagement import packing, quadrature, replay
from gamedyn_jax.engagement.log import Log
from gamedyn_jax.engagement.network import intensity, marks
from gamedyn_jax.engagement.replay import Engine
from gamedyn_jax.engagement.scaling import real
from gamedyn_jax.engagement.schema import Player, Scales, Schema
from gamedyn_jax.engagement.spec import Spec

_BIN = 0.05
"""Nodes whose softplus logits are this close are merged, which errs by under 1e-4 relative."""
_PRIOR_SCALES = np.geomspace(0.02, 3, 60)
_NEWTON_STEPS = 4


class Frozen(NamedTuple):
    """A log's likelihood terms before player effects are added to their logits."""

    owner: Int[Tensor, " activities"]
    logit: Float[Tensor, " activities"]
    outputs: marks.Outputs
    values: Float[Tensor, "columns activities"]
    censored: Bool[Tensor, " activities"]
    node_owner: Int[Tensor, " nodes"]
    node_logit: Float[Tensor, " nodes"]
    node_weight: Float[Tensor, " nodes"]


def freeze(
    engine: Engine,
    log: Log,
    exact: bool,
    periods: np.ndarray | None = None,
    since: float = -np.inf,
    effects: np.ndarray | None = None,
) -> Frozen:
    """Run the network once over `log`. Unless `exact`, the integral's rule is a rough one.

    Terms are owned by players. Given the times between `periods`, period `p` owns them as `2 p`, or
    as `2 p + 1` where the player has lapsed. Any `effects` are frozen into them.
    """
    stream = packing.stream(log, engine.scaler, engine.spec, since)
    rows, scored = stream.rows, np.flatnonzero(stream.rows.scored)
    if effects is None:
        effects = np.zeros((len(engine.schema.behaviours), len(log.players)), real())
    seen = replay.replay(
        engine, stream, Player(engine.scaler.traits(log), effects), lambda s: s.assessment
    )
    if exact:
        nodes = quadrature.panels(rows, *engine.statics)
    else:
        nodes = quadrature.rough_panels(rows, engine.scaler.scales)
    logits = replay.at_nodes(engine, seen.hazard, rows, nodes)[0]
    owner, node_owner = rows.player, rows.player[nodes.row]
    if periods is not None:
        before_end = (rows.length[nodes.row] - nodes.offset).astype(float) * engine.scaler.unit
        lapse = intensity.lapse(engine.scaler.scales, np)
        owner = 2 * np.searchsorted(periods, stream.time) + (rows.silence + rows.length > lapse)
        owner = owner.astype(np.int32)
        node_owner = 2 * np.searchsorted(periods, stream.time[nodes.row] - before_end)
        node_owner += rows.silence[nodes.row] + nodes.offset > lapse

    # An effect scales an exponential link exactly, so there one node per player is enough.
    place = np.zeros(logits.shape, np.int64)
    if engine.spec.link == "softplus":
        place = np.floor((np.clip(logits, -10, 10) + 10) / _BIN).astype(np.int64)
    bins = place.max(initial=0) + 1
    key = (place + bins * node_owner.astype(np.int64)).ravel()
    weight = np.bincount(key, nodes.weight.ravel())
    used = np.flatnonzero(weight > 0)
    if engine.spec.link == "softplus":
        merged = np.bincount(key, (nodes.weight * logits).ravel())[used] / weight[used]
    else:
        merged = np.log(
            np.bincount(key, (nodes.weight * np.exp(logits, dtype=float)).ravel())[used]
            / weight[used]
        )
    at_events = devices.take((owner, seen.logit, seen.outputs, rows.values, rows.censored), scored)
    at_nodes = ((used // bins).astype(np.int32), merged.astype(real()), weight[used].astype(real()))
    return Frozen._make(at_events + at_nodes)


def _time_term(
    effect: Float[Array, " players"], frozen: Frozen, spec: Spec, scales: Scales
) -> Array:
    """Each player's log-likelihood of their activities' times."""
    at_events = intensity.log_rate(frozen.logit + effect[frozen.owner], spec) - scales.log_unit
    at_nodes = frozen.node_weight * intensity.rate(
        frozen.node_logit + effect[frozen.node_owner], spec
    )
    return jax.ops.segment_sum(at_events, frozen.owner, len(effect)) - jax.ops.segment_sum(
        at_nodes, frozen.node_owner, len(effect)
    )


def _column_term(
    column: int,
    effects: Float[Array, "logits players"],
    frozen: Frozen,
    schema: Schema,
    scales: Scales,
) -> list[Float[Array, " players"]]:
    """Each player's log-likelihood of one mark's hurdle and size, or of the category and zero."""
    outputs = frozen.outputs[column]
    outputs = jnp.concatenate(
        [outputs[: len(effects)] + effects[:, frozen.owner], outputs[len(effects) :]]
    )
    own = marks.column_terms(
        column, outputs, frozen.values[column], frozen.censored, schema, scales
    )
    return [jax.ops.segment_sum(term, frozen.owner, effects.shape[1]) for term in own]


def terms(
    effects: Float[Array, "behaviours players"],
    frozen: Frozen,
    spec: Spec,
    schema: Schema,
    scales: Scales,
) -> list[Float[Array, " players"]]:
    """Each player's log-likelihood of their times, then `_column_term` of each column."""
    columns = enumerate(marks.split_logits(effects[1:], schema))
    others = [
        x for column, own in columns for x in _column_term(column, own, frozen, schema, scales)
    ]
    return [_time_term(effects[0], frozen, spec, scales), *others]


@devices.compiled("spec")
def _slopes(
    effects: Float[Array, "behaviours players"],
    frozen: Frozen,
    spec: Spec,
    schema: Schema,
    scales: Scales,
) -> tuple[Array, Array]:
    """The log-likelihood's gradient in each effect, and minus its curvature."""

    def total(effects: Array) -> Array:
        return jnp.stack(terms(effects, frozen, spec, schema, scales)).sum()

    # Each effect but a category's has a term to itself, so one product gives all their curvatures.
    gradient, product = jax.jvp(jax.grad(total), (effects,), (jnp.ones_like(effects),))
    # A mixture can curve the wrong way. This floor keeps every Newton step within one unit.
    curvature = jnp.maximum(-product, jnp.abs(gradient))
    if schema.labels:
        labels = len(schema.labels)
        shares = jax.nn.softmax(frozen.outputs[-1] + effects[-labels:, frozen.owner], 0)
        # Twice the diagonal bounds a softmax's Hessian, so that separate steps cannot overshoot.
        spread = 2 * shares * (1 - shares) * ~jnp.isnan(frozen.values[-1:])
        curvature = curvature.at[-labels:].set(
            jax.ops.segment_sum(spread.T, frozen.owner, effects.shape[1]).T
        )
    return gradient, curvature


def slopes(engine: Engine, frozen: Frozen, effects: np.ndarray) -> np.ndarray:
    """(2, behaviours, owners): the gradient in each of `effects`, and minus the curvature."""
    owners = effects.shape[1]
    activities, nodes = (devices.bucket(len(x), 4096) for x in (frozen.owner, frozen.node_owner))
    padded = Frozen(*devices.pad(frozen[:5], activities), *devices.pad(frozen[5:], nodes))
    padded.owner[len(frozen.owner) :] = owners
    effects = devices.pad(effects.astype(real()), devices.bucket(owners + 1, 4096))
    return np.array(jax.device_get(_slopes(effects, padded, *engine.statics)))[..., :owners]


def _fit_prior(gradient: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """The normal prior's scale that maximises each behaviour's Laplace marginal likelihood."""
    variance = _PRIOR_SCALES[:, None, None] ** 2
    widening = 1 + variance * curvature
    evidence = (variance * gradient**2 / widening - np.log(widening)).sum(-1)
    return _PRIOR_SCALES[evidence.argmax(0)]


def infer(engine: Engine, log: Log, prior: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Posterior modes of the (behaviours, players) effects, and the prior's scales.

    Without a `prior`, it is fitted to the first block of players.
    """
    found = []
    for _, block in packing.blocks(log):
        frozen = freeze(engine, block, exact=False)
        effects = np.zeros((len(engine.schema.behaviours), len(block.players)))
        for _ in range(_NEWTON_STEPS):
            gradient, curvature = slopes(engine, frozen, effects)
            prior = _fit_prior(gradient, curvature) if prior is None else prior
            precision = 1 / prior[:, None] ** 2
            effects += (gradient - precision * effects) / (curvature + precision)
        if len(broken := np.flatnonzero(~np.isfinite(effects).all(1))):
            name = engine.schema.behaviours[broken[0]]
            raise FitError(f"The fit went non-finite in the player effects on {name}.")
        found.append(effects.astype(real()))
    return devices.join(found), np.asarray(prior)
