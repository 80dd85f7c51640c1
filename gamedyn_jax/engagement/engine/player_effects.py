"""Player effects with the network fixed: their likelihood, their prior and their estimates."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from gamedyn_jax.core import compiler, devices
from gamedyn_jax.core.devices import Tensor
from gamedyn_jax.core.errors import FitError
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.engine import packing, replay
from gamedyn_jax.engagement.engine.replay import Engine
from gamedyn_jax.engagement.engine.scaling import real
from gamedyn_jax.engagement.process import likelihood, quadrature
from gamedyn_jax.engagement.process.network import intensity, marks
from gamedyn_jax.engagement.process.schema import Player, Scales, Schema
from gamedyn_jax.engagement.process.spec import Spec

_BIN = 0.05
"""Nodes whose softplus logits are this close are merged, which errs by under 1e-4 relative."""
_PRIOR_SCALES = np.geomspace(0.02, 3, 60)
_NEWTON_STEPS = 4


class Events(NamedTuple):
    """The scored activities of a `Frozen`."""

    owner: Int[Tensor, " activities"]
    logit: Float[Tensor, " activities"]
    outputs: marks.Outputs
    recorded: marks.Recorded
    boost: Float[Tensor, "marks activities"] | None


class Frozen(NamedTuple):
    """A log's likelihood terms before player effects are added to their logits."""

    events: Events
    node_owner: Int[Tensor, " nodes"]
    node_logit: Float[Tensor, " nodes"]
    node_weight: Float[Tensor, " nodes"]


def freeze(engine: Engine, log: Log, exact: bool, since: float = -np.inf) -> Frozen:
    """Run the network once over `log`. Unless `exact`, the integral's rule is a rough one.

    With a chain, effects leave the network's timing alone, and it is left out.
    """
    stream = packing.stream(log, engine.scaler, engine.spec, since)
    rows, scored = stream.rows, np.flatnonzero(stream.rows.scored)
    effects = np.zeros((len(engine.schema.behaviours), len(log.players)), real())
    players, paced = Player(engine.scaler.traits(log), effects), rows.pacing is not None

    def keep(seen: replay.Seen) -> tuple[Any, ...]:
        return (
            None if paced else seen.assessment.hazard,
            seen.assessment.logit,
            seen.assessment.outputs,
        )

    hazard, logit, outputs = replay.replay(engine, stream, players, keep)
    boost = None if rows.pacing is None else rows.pacing.boost
    events = Events(rows.player, logit, outputs, likelihood.recorded(rows, *engine.statics), boost)
    events = devices.take(events, scored)
    if paced:
        return Frozen(events, rows.player[:0], rows.age[:0], rows.age[:0])
    if exact:
        nodes = quadrature.panels(rows, *engine.statics)
    else:
        nodes = quadrature.rough_panels(rows, engine.scaler.scales)
    logits, node_owner = (
        replay.at_nodes(engine, hazard, rows, nodes)[0],
        rows.player[nodes.row],
    )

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
    at_nodes = ((used // bins).astype(np.int32), merged.astype(real()), weight[used].astype(real()))
    return Frozen(events, *at_nodes)


def _event_terms(
    effects: Float[Array, "behaviours activities"],
    events: Events,
    spec: Spec,
    schema: Schema,
    scales: Scales,
) -> list[Float[Array, " activities"]]:
    """Each activity's log intensity, then each mark's hurdle and size, or the category and zero."""
    found = [intensity.log_rate(events.logit + effects[0], spec) - scales.log_unit]
    if events.boost is not None:
        found, scales = [jnp.zeros_like(found[0])], marks.boosted(scales, events.boost, schema)
    for column, own in enumerate(marks.split_logits(effects[1:], schema)):
        outputs = events.outputs[column]
        outputs = jnp.concatenate([outputs[: len(own)] + own, outputs[len(own) :]])
        found += marks.column_terms(column, outputs, events.recorded, schema, scales)
    return found


def terms(
    effects: Float[Array, "behaviours players"],
    frozen: Frozen,
    spec: Spec,
    schema: Schema,
    scales: Scales,
) -> list[Float[Array, " players"]]:
    """Each player's sums of `_event_terms`, with the integral taken from the first."""
    total = partial(jax.ops.segment_sum, num_segments=effects.shape[1])
    each = _event_terms(effects[:, frozen.events.owner], frozen.events, spec, schema, scales)
    time, *others = (total(term, frozen.events.owner) for term in each)
    rates = intensity.rate(frozen.node_logit + effects[0, frozen.node_owner], spec)
    return [time - total(frozen.node_weight * rates, frozen.node_owner), *others]


def _two_slopes(total: Callable[[Array], Array], at: Array) -> Array:
    """The gradient and minus the curvature, of a sum in which each entry has a term to itself."""
    gradient, product = jax.jvp(jax.grad(total), (at,), (jnp.ones_like(at),))
    return jnp.stack([gradient, -product])


@compiler.compiled("spec", older=True)
def _event_slopes(
    effects: Array, events: Events, spec: Spec, schema: Schema, scales: Scales
) -> Float[Array, "2 behaviours activities"]:
    found = _two_slopes(
        lambda at: jnp.stack(_event_terms(at, events, spec, schema, scales)).sum(), effects
    )
    if labels := len(schema.labels):
        shares = jax.nn.softmax(events.outputs[-1] + effects[-labels:], 0)
        # Twice the diagonal bounds a softmax's Hessian, so that separate steps cannot overshoot.
        spread = 2 * shares * (1 - shares) * ~jnp.isnan(events.recorded.values[-1:])
        found = found.at[1, -labels:].set(spread)
    return found


@compiler.compiled("spec", older=True)
def _node_slopes(logits: Float[Array, " nodes"], spec: Spec) -> Float[Array, "2 nodes"]:
    return _two_slopes(lambda at: -intensity.rate(at, spec).sum(), logits)


def _in_chunks(
    of_events: Callable, of_nodes: Callable, engine: Engine, frozen: Frozen, effects: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each owner's sums of two compiled functions, in chunks so that no log recompiles them."""
    effects = effects.astype(real())

    def total(values: np.ndarray, owner: np.ndarray) -> np.ndarray:
        rows = values.reshape(math.prod(values.shape[:-1]), -1)
        sums = [np.bincount(owner, row, effects.shape[1]) for row in rows]
        return np.array(sums, float).reshape(*values.shape[:-1], -1)

    events = effects[:, frozen.events.owner], frozen.events
    at_events = devices.map_chunks(lambda own: of_events(*own, *engine.statics), events)
    logits = frozen.node_logit + effects[0, frozen.node_owner]
    at_nodes = devices.map_chunks(lambda own: of_nodes(own, engine.spec), logits)
    weighted = at_nodes * frozen.node_weight
    return total(at_events, frozen.events.owner), total(weighted, frozen.node_owner)


@compiler.compiled("spec", older=True)
def _event_values(
    effects: Array, events: Events, spec: Spec, schema: Schema, scales: Scales
) -> Float[Array, "terms activities"]:
    return jnp.stack(_event_terms(effects, events, spec, schema, scales))


_node_values = compiler.compiled("spec", older=True)(intensity.rate)


def fixed_terms(engine: Engine, frozen: Frozen, effects: np.ndarray) -> np.ndarray:
    """`terms` on the host, for effects that are plain numbers."""
    found, integral = _in_chunks(_event_values, _node_values, engine, frozen, effects)
    found[0] -= integral
    return found.astype(real())


def slopes(engine: Engine, frozen: Frozen, effects: np.ndarray) -> np.ndarray:
    """(2, behaviours, owners): the gradient in each of `effects`, and minus the curvature."""
    found, at_nodes = _in_chunks(_event_slopes, _node_slopes, engine, frozen, effects)
    found[:, 0] += at_nodes
    # A mixture can curve the wrong way. This floor keeps every Newton step within one unit.
    sized = slice(len(effects) - len(engine.schema.labels))
    found[1, sized] = np.maximum(found[1, sized], np.abs(found[0, sized]))
    return found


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
    if engine.schema.levels and not engine.schema.columns:
        return np.zeros((1, len(log.players)), real()), _PRIOR_SCALES[:1]

    def of_block(block: Log) -> np.ndarray:
        nonlocal prior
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
        return effects.astype(real())

    found = devices.on_all_cores(of_block, [block for _, block in packing.blocks(log)])
    return devices.join(found), np.asarray(prior)
