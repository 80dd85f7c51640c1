"""Starting weights: random layers, with biases at the training log's marginal distributions."""

from typing import Any

import jax
import numpy as np
from scipy.special import logit

from gamedyn_jax.engagement.engine.scaling import Scaler, real
from gamedyn_jax.engagement.process.network.intensity import knot_spacing
from gamedyn_jax.engagement.process.network.network import Weights, weight_shapes
from gamedyn_jax.engagement.process.schema import Row
from gamedyn_jax.engagement.process.spec import Spec

_HIDDEN_LAYERS = ("encoder", "context", "arrival")


def random_weights(spec: Spec, scaler: Scaler, seed: int, head_scale: float = 0.05) -> Weights:
    """Hidden layers at LeCun's scale, output layers at `head_scale` of it, and biases at zero."""
    generator = np.random.default_rng(seed)

    def draw(path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        names = [part.key for part in path]
        if names[-1] != "kernel":
            return np.zeros(leaf.shape, real())
        inputs = leaf.shape[1]
        scale = (1 if names[0] in _HIDDEN_LAYERS else head_scale) / np.sqrt(max(inputs, 1))
        return generator.normal(0, scale, leaf.shape).astype(real())

    return jax.tree.map_with_path(draw, weight_shapes(spec, scaler.schema))


def initial_weights(spec: Spec, scaler: Scaler, rows: Row, seed: int) -> Weights:
    """Weights with which the network starts as a renewal process with independent marks."""
    weights = random_weights(spec, scaler, seed)
    overall = (rows.scored.sum() + 1) / (rows.length.sum(dtype=float) + 1)
    overall = overall if rows.pacing is None else 1.0
    if spec.knots:
        weights["intensity"]["curve"]["bias"][:] = _logit_of(
            _hazard(rows, spec, scaler, overall), spec
        )
    else:
        weights["level"]["bias"][0] = _logit_of(overall, spec)
    weights["intensity"]["fading"]["bias"][:] = 0.5 if spec.knots else -3
    for column, values in enumerate(rows.values[:, rows.scored & ~rows.censored]):
        bias, known = weights["marks"]["heads"][column]["bias"], values[~np.isnan(values)]
        if column == len(scaler.schema.marks):
            bias[:] = np.log(
                (np.bincount(known.astype(int), minlength=len(bias)) + 1) / (len(known) + 1)
            )
            continue
        bias[0] = logit(((known > 0).sum() + 0.01) / (len(known) + 0.02))
        if scaler.schema.marks[column].law == "log-normal":
            _, offsets, widths = np.split(bias[2:], 3)
            offsets[:] = np.linspace(-1, 1, spec.components + 2)[1:-1] * 1.8
            widths[:] = -0.8
    return weights


def _hazard(rows: Row, spec: Spec, scaler: Scaler, overall: float) -> np.ndarray:
    """Activities per time at risk around each knot of the silence curve."""
    scales = scaler.scales
    spacing = knot_spacing(spec.knots, scales, np)
    edges = scales.shortest * np.expm1(spacing * np.append(0, np.arange(spec.knots + 1) + 0.5))
    begin, end = rows.silence, rows.silence + rows.length
    passed = np.clip(edges[:, None], begin, end) - begin
    if rows.pacing is not None:
        passed = -rows.pacing.owed * np.log1p(
            -np.minimum(passed / (rows.pacing.left + 1e-30), 0.99)
        )
    reached = passed.sum(1, dtype=float)
    return (np.histogram(end[rows.scored], edges)[0] + 0.1) / (np.diff(reached) + 0.1 / overall)


def _logit_of(rate: Any, spec: Spec) -> Any:
    return np.log(rate) if spec.link == "exp" else rate + np.log(-np.expm1(-rate))
