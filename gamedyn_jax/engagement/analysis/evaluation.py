"""One-step predictions of held-out activities (Appendix G)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array
from scipy.stats import mode, qmc

from gamedyn_jax.core import devices
from gamedyn_jax.engagement.analysis import scoring
from gamedyn_jax.engagement.analysis.scoring import Block
from gamedyn_jax.engagement.baselines import metrics
from gamedyn_jax.engagement.baselines.constants import Constants
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.engine import replay
from gamedyn_jax.engagement.engine.replay import Engine
from gamedyn_jax.engagement.engine.scaling import real
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.process import likelihood
from gamedyn_jax.engagement.process.likelihood import Nodes
from gamedyn_jax.engagement.process.network.network import Weights, build
from gamedyn_jax.engagement.process.quadrature import Rule
from gamedyn_jax.engagement.process.schema import ACTIVITY, Scales, Schema
from gamedyn_jax.engagement.process.spec import Spec

_CELLS = 192
_DRAWS = 128


def _expected_starts(engine: Engine, block: Block, scored: np.ndarray) -> np.ndarray:
    """When each scored activity is expected, given that it comes while the player is observed.

    The prediction is made where the wait begins, and knows no later outside event.
    """
    stream, rows, unit = block.stream, block.stream.rows, engine.scaler.unit
    entries = np.flatnonzero(rows.kind == ACTIVITY)
    waiting = np.flatnonzero((rows.length > 0) | rows.scored)
    first = waiting[np.searchsorted(waiting, entries[np.searchsorted(entries, scored) - 1] + 1)]
    begin = stream.time[first] - rows.length[first].astype(float) * unit
    room = np.maximum((block.log.until[rows.player[first]] - begin) / unit, 0).astype(real())
    fractions = np.linspace(0, 1, _CELLS + 1, dtype=real())[:, None]
    edges = likelihood.log_nodes(
        rows.silence[first], room, fractions, engine.scaler.scales.shortest, np
    )[0]
    nodes = Nodes(first, (edges[1:] + edges[:-1]) / 2, np.diff(edges, axis=0))
    mass = nodes.weight * replay.at_nodes(engine, block.seen.assessment.hazard, rows, nodes)[1]
    chance = np.exp(mass - np.cumsum(mass, axis=0)) * -np.expm1(-mass) + 1e-30
    return begin + unit * (chance * nodes.offset).sum(0, dtype=float) / chance.sum(0, dtype=float)


@devices.compiled("spec")
def _draws(
    weights: Weights,
    group: tuple[Any, ...],
    uniforms: Array,
    spec: Spec,
    schema: Schema,
    scales: Scales,
) -> Array:
    """(columns, draws, rows) marks of an activity at each row's end."""
    network, (memory, row, player) = build(weights, spec, schema), group
    prediction = network.predict(memory, player, scales)
    inputs = network.mark_inputs(memory, prediction, likelihood.ending(row, scales), scales)
    logits, context = (jnp.tile(x, (1, _DRAWS)) for x in inputs)
    uniforms = jnp.repeat(uniforms, len(row.length), axis=-1)
    values = network.marks.draw(uniforms, logits, context, jnp.zeros(uniforms.shape[-1]), scales)
    return values[0].reshape(schema.columns, _DRAWS, -1)


def _expected_marks(engine: Engine, block: Block, scored: np.ndarray) -> tuple[np.ndarray, ...]:
    """Mean marks, the likeliest combination and the likeliest category, by quasi-random draws."""
    schema, marks = engine.schema, len(engine.schema.marks)
    points = qmc.Sobol(3 * schema.columns, scramble=False).random(_DRAWS) + 0.5 / _DRAWS
    uniforms = points.T.reshape(schema.columns, 3, _DRAWS).astype(real())
    weights = jax.device_put(engine.weights)

    def summarise(group: tuple[Any, ...]) -> tuple[np.ndarray, ...]:
        values = np.asarray(_draws(weights, group, uniforms, *engine.statics))
        codes = np.tensordot(1 << np.arange(marks), values[:marks] > 0, 1)
        means = values[:marks].mean(1) * np.array(engine.scaler.ticks)[:, None]
        return means, mode(codes).mode, mode(values[-1]).mode if schema.labels else codes[0]

    memory, rows = devices.take((block.seen.memory, block.stream.rows), scored)
    return devices.map_chunks(summarise, (memory, rows, devices.take(block.cast, rows.player)), 128)


def evaluate(fitted: Fitted, constants: Constants, log: Log, since: float | None) -> pd.DataFrame:
    """target, metric, model, constant for the activities from `since` on."""
    engine, schema, begin = fitted.engine, fitted.engine.schema, -np.inf if since is None else since
    engine.scaler.check(log)
    metrics.held_out(log, begin, fitted.players, fitted.trained_until)
    log = engine.scaler.modelled(log)
    frames, starts = [], np.zeros(len(log))
    means, likeliest = np.zeros((len(schema.marks), len(log))), np.zeros((2, len(log)), int)
    for block in scoring.assessed(fitted, log, since, since, memories=True):
        frames.append(scoring.block_frame(fitted, block, Rule()))
        scored = np.flatnonzero(block.stream.rows.scored)
        activity = log.offsets[block.players.start] + block.stream.activity[scored]
        starts[activity] = _expected_starts(engine, block, scored)
        if schema.columns:
            means[:, activity], *modes = _expected_marks(engine, block, scored)
            likeliest[:, activity] = modes
    predictions = metrics.Predictions(
        starts,
        {mark.name: values for mark, values in zip(schema.marks, means, strict=True)},
        likeliest[0] if schema.marks else None,
        pd.Index(log.labels).get_indexer(list(schema.labels))[likeliest[1]]
        if schema.labels
        else None,
    )
    return metrics.evaluation_table(log, begin, pd.concat(frames), predictions, constants)
