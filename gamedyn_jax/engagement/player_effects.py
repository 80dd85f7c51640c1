"""Player effects with the network fixed: their likelihood, their prior and their estimates."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from gamedyn_jax.core import devices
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

    owner: Int[Array, " activities"]
    logit: Float[Array, " activities"]
    outputs: marks.Outputs
    values: Float[Array, "columns activities"]
    censored: Bool[Array, " activities"]
    node_owner: Int[Array, " nodes"]
    node_logit: Float[Array, " nodes"]
    node_weight: Float[Array, " nodes"]


def freeze(engine: Engine, log: Log, exact: bool) -> Frozen:
    """Run the network once over `log`. Unless `exact`, the integral's rule is a rough one."""
    stream = packing.stream(log, engine.scaler, engine.spec)
    rows, scored = stream.rows, np.flatnonzero(stream.rows.scored)
    effects = np.zeros((len(engine.schema.behaviours), len(log.players)), real())
    seen = replay.replay(
        engine, stream, Player(engine.scaler.traits(log), effects), lambda s: s.assessment
    )
    if exact:
        nodes = quadrature.panels(rows, *engine.statics)
    else:
        nodes = quadrature.rough_panels(rows, engine.scaler.scales)
    logits = replay.at_nodes(engine, seen.hazard, rows, nodes)[0]

    # An effect scales an exponential link exactly, so there one node per player is enough.
    place = np.zeros(logits.shape, np.int64)
    if engine.spec.link == "softplus":
        place = np.floor((np.clip(logits, -10, 10) + 10) / _BIN).astype(np.int64)
    bins = place.max(initial=0) + 1
    key = (place + bins * rows.player[nodes.row].astype(np.int64)).ravel()
    weight = np.bincount(key, nodes.weight.ravel())
    used = np.flatnonzero(weight > 0)
    if engine.spec.link == "softplus":
        merged = np.bincount(key, (nodes.weight * logits).ravel())[used] / weight[used]
    else:
        merged = np.log(
            np.bincount(key, (nodes.weight * np.exp(logits, dtype=float)).ravel())[used]
            / weight[used]
        )
    return Frozen(
        *devices.take((rows.player, seen.logit, seen.outputs, rows.values, rows.censored), scored),
        (used // bins).astype(np.int32),
        merged.astype(real()),
        weight[used].astype(real()),
    )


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
) -> Float[Array, " players"]:
    """Each player's log-likelihood of one mark, or of the category."""
    outputs = frozen.outputs[column]
    outputs = jnp.concatenate(
        [outputs[: len(effects)] + effects[:, frozen.owner], outputs[len(effects) :]]
    )
    own = marks.column_terms(
        column, outputs, frozen.values[column], frozen.censored, schema, scales
    )
    return jax.ops.segment_sum(own.behaviour + own.size, frozen.owner, effects.shape[1])


def terms(
    effects: Float[Array, "behaviours players"],
    frozen: Frozen,
    spec: Spec,
    schema: Schema,
    scales: Scales,
) -> list[Float[Array, " players"]]:
    """Each player's log-likelihood of their times, then of each mark and of the category."""
    columns = enumerate(marks.split_logits(effects[1:], schema))
    others = [_column_term(column, own, frozen, schema, scales) for column, own in columns]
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
    curvature = jnp.maximum(-product, 0)
    if schema.labels:
        labels = len(schema.labels)
        shares = jax.nn.softmax(frozen.outputs[-1] + effects[-labels:, frozen.owner], 0)
        # Twice the diagonal bounds a softmax's Hessian, so that separate steps cannot overshoot.
        spread = 2 * shares * (1 - shares) * ~jnp.isnan(frozen.values[-1:])
        curvature = curvature.at[-labels:].set(
            jax.ops.segment_sum(spread.T, frozen.owner, effects.shape[1]).T
        )
    return gradient, curvature


def _padded(frozen: Frozen, players: int) -> tuple[Frozen, int]:
    """Bucketed shapes, with the padding given to a spare player."""
    activities = devices.bucket(len(frozen.owner), 1024)
    nodes = devices.bucket(len(frozen.node_owner), 1024)
    padded = Frozen(*devices.pad(frozen[:5], activities), *devices.pad(frozen[5:], nodes))
    padded.owner[len(frozen.owner) :] = players
    return padded, devices.bucket(players + 1, 1024)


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
        players = len(block.players)
        frozen, width = _padded(freeze(engine, block, exact=False), players)
        effects = np.zeros((len(engine.schema.behaviours), width), real())
        for _ in range(_NEWTON_STEPS):
            gradient, curvature = jax.device_get(_slopes(effects, frozen, *engine.statics))
            if prior is None:
                prior = _fit_prior(gradient[:, :players], curvature[:, :players])
            precision = 1 / prior[:, None] ** 2
            step = (gradient - precision * effects) / (curvature + precision)
            effects = (effects + np.clip(step, -1, 1)).astype(real())
        if len(broken := np.flatnonzero(~np.isfinite(effects[:, :players]).all(1))):
            name = engine.schema.behaviours[broken[0]]
            raise FitError(f"The fit went non-finite in the player effects on {name}.")
        found.append(effects[:, :players])
    return devices.join(found), np.asarray(prior)
