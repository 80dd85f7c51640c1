"""One-step predictions of held-out activities (Appendix G)."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array
from scipy.stats import mode, qmc

from gamedyn_jax.core import compiler, devices
from gamedyn_jax.engagement.analysis import scoring
from gamedyn_jax.engagement.analysis.scoring import Block
from gamedyn_jax.engagement.baselines import metrics
from gamedyn_jax.engagement.baselines.constants import Constants
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.engine import counting, replay
from gamedyn_jax.engagement.engine.counting import Counter
from gamedyn_jax.engagement.engine.replay import Engine
from gamedyn_jax.engagement.engine.scaling import real
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.process import likelihood
from gamedyn_jax.engagement.process.likelihood import Nodes
from gamedyn_jax.engagement.process.network.marks import most_ticks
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
    stretch = likelihood.Stretch(rows.silence[first], room)
    edges = likelihood.log_nodes(stretch, fractions, engine.scaler.scales.shortest, np)[0]
    nodes = Nodes(first, (edges[1:] + edges[:-1]) / 2, np.diff(edges, axis=0))
    mass = nodes.weight * replay.at_nodes(engine, block.seen.assessment.hazard, rows, nodes)[1]
    chance = np.exp(mass - np.cumsum(mass, axis=0)) * -np.expm1(-mass) + 1e-30
    return begin + unit * (chance * nodes.offset).sum(0, dtype=float) / chance.sum(0, dtype=float)


def _looking_ahead(
    engine: Engine, log: Log, rows: np.ndarray, times: tuple[np.ndarray, np.ndarray]
) -> Iterator[tuple[slice, Counter, np.ndarray]]:
    """`counting.expected` between two elapsed `times`, given the activities before `rows`."""
    player = np.searchsorted(log.offsets, rows - 1, side="right") - 1
    whole = Counter.of(log, engine.scaler)
    ahead = replace(whole.take(player).split(times[0], rows)[1], high=rows, end=times[1])
    shares = counting.shares_at(engine, log, player, times[0], rows)
    for part, found in counting.expected(engine, ahead, shares):
        yield part, ahead.take(part), found


def _paced(
    engine: Engine, block: Block, scored: np.ndarray, since: float
) -> tuple[np.ndarray, np.ndarray]:
    """With a chain: when each activity is expected, and how many more its period then is to hold.

    Neither may read the period's count, on which the network's own hazard depends.
    """
    log, scaler, rows = block.log, engine.scaler, block.stream.activity[scored]
    free = np.fmax(block.stream.quiet[scored], since)
    times = scaler.periods.elapsed(np.array([free, log.until[log.owner[rows]]]))
    starts, more = np.zeros((2, len(rows)))
    for part, ahead, (mean, active, first, _) in _looking_ahead(
        engine, log, rows, (times[0], times[1])
    ):
        period = ahead.first + np.arange(len(mean))[:, None]
        begin, end = np.maximum(period, ahead.begin), np.minimum(period + 1, ahead.end)
        within = begin + np.maximum(end - begin, 0) / (1 + mean / (active + 1e-30))
        starts[part] = np.average(scaler.periods.time(within), 0, first + 1e-30)
    now = scaler.after(log.start[rows]) - 1e-9 * scaler.schema.once
    for part, _, found in _looking_ahead(engine, log, rows + 1, (now, np.floor(now) + 1)):
        more[part] = found[0, 0]
    return starts, more


@compiler.compiled("spec", older=True)
def _draws(
    weights: Weights,
    group: tuple[Any, ...],
    spec: Spec,
    schema: Schema,
    scales: Scales,
) -> Array:
    """(columns, draws, rows) marks of an activity at each row's end."""
    network, (memory, row, player, uniforms) = build(weights, spec, schema), group
    prediction = network.predict(memory, player, scales)
    memory, prediction, row = jax.tree.map(
        lambda x: jnp.tile(x, (1,) * (x.ndim - 1) + (_DRAWS,)), (memory, prediction, row)
    )
    uniforms, pacing = jnp.repeat(uniforms, len(row.length) // _DRAWS, axis=-1), row.pacing
    if pacing is not None:
        # Here `owed` is the mean number of later activities, from which a geometric one is drawn.
        later = jnp.floor(jnp.log(uniforms[0, 0] * _DRAWS**0.5 % 1) / -jnp.log1p(1 / pacing.owed))
        room = pacing.left - row.length + scales.period * (later == 0)
        pacing = pacing._replace(owed=1 + later, room=room, after=jnp.maximum(later, 1))
    inputs = network.mark_inputs(memory, prediction, likelihood.ending(row, scales), pacing, scales)
    limits = jnp.zeros(uniforms.shape[-1]), most_ticks(pacing, spec, schema, scales)
    values = network.marks.draw(uniforms, *inputs, limits, network.scaled(pacing, scales))
    return values[0].reshape(schema.columns, _DRAWS, -1)


def _expected_marks(
    engine: Engine, block: Block, scored: np.ndarray, more: np.ndarray | None
) -> tuple[np.ndarray, ...]:
    """Mean marks, the likeliest combination and the likeliest category, by quasi-random draws."""
    schema, marks = engine.schema, len(engine.schema.marks)
    points = qmc.Sobol(3 * schema.columns, scramble=False).random(_DRAWS) + 0.5 / _DRAWS
    uniforms = points.T.reshape(schema.columns, 3, _DRAWS).astype(real())
    weights = jax.device_put(engine.weights)

    def summarise(group: tuple[Any, ...]) -> tuple[np.ndarray, ...]:
        values = np.asarray(_draws(weights, (*group, uniforms), *engine.statics))
        codes = np.tensordot(1 << np.arange(marks), values[:marks] > 0, 1)
        means = values[:marks].mean(1) * np.array(engine.scaler.ticks)[:, None]
        return means, mode(codes).mode, mode(values[-1]).mode if schema.labels else codes[0]

    memory, rows = devices.take((block.seen.memory, block.stream.rows), scored)
    if more is not None:
        rows = rows._replace(pacing=rows.pacing._replace(owed=more.astype(real())))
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
        if not len(scored):
            continue
        if schema.levels:
            starts[activity], more = _paced(engine, block, scored, begin)
        else:
            starts[activity], more = _expected_starts(engine, block, scored), None
        if schema.columns:
            means[:, activity], *modes = _expected_marks(engine, block, scored, more)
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
