"""The anchor's logistic regression of whether a player returns at all within some time."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from gamedyn_jax.engagement.engine.scaling import Scaler
from gamedyn_jax.engagement.fitted.recent import MEMORIES, Recent, reach_of

UNKNOWN = np.full((3, 2 * len(MEMORIES) + 8), np.nan)
_RIDGE = 9.0
_FREE = 2
"""The first inputs, a constant and the time allowed, are neither shrunk nor held to a range."""


def inputs(
    seen: Recent, scaler: Scaler, expected: np.ndarray, span: np.ndarray | float
) -> np.ndarray:
    """(inputs, players), given the activities that BG/NBD has `expected` within the reach."""
    day, breaks = reach_of(scaler) / 14, seen.sums[0].astype(float)
    late = np.maximum(seen.arrival - scaler.opened, 0)
    times = np.log1p(np.array([seen.time - seen.last, seen.time - seen.arrival, late]) / day)
    return np.vstack(
        [
            np.ones(len(expected)),
            np.broadcast_to(np.log(span / reach_of(scaler)), len(expected)),
            times,
            times[-1] / (1 + breaks[-1]),
            np.log1p(seen.activities),
            np.log(expected + 0.01),
            np.log(breaks + 0.1),
            np.log1p(breaks),
        ]
    )


def fit(inputs: np.ndarray, returned: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """(3, inputs): the coefficients, and the least and the most of each input."""
    ridge = np.diag(np.where(np.arange(len(inputs)) < _FREE, 0.01, _RIDGE))
    coefficients = np.zeros(len(inputs))
    for _ in range(8):
        chance = expit(coefficients @ inputs)
        gradient = inputs @ (weight * (returned - chance)) - ridge @ coefficients
        curvature = (inputs * weight * chance * (1 - chance)) @ inputs.T + ridge
        coefficients += np.linalg.solve(curvature, gradient)
    return np.stack([coefficients, inputs.min(1), inputs.max(1)])


def shifted(chance: np.ndarray, shift: np.ndarray | float) -> np.ndarray:
    """`chance` with `shift` added to its log odds."""
    return expit(logit(np.clip(chance, 0, 1)) + shift)


def lapsed(seen: Recent, scaler: Scaler) -> np.ndarray:
    """How far each player counts as lapsed, from 0 to 1. A surge spares those who just came."""
    return -np.expm1(-2 * (seen.time - seen.last) / reach_of(scaler))


def excess(chance: np.ndarray, share: np.ndarray, returned: np.ndarray) -> float:
    """The shift that best explains who `returned`, if each `chance` has its `share` of it."""
    bound = len(chance) / _RIDGE + 1
    return brentq(
        lambda x: share @ (returned - shifted(chance, share * x)) - _RIDGE * x, -bound, bound
    )


def predict(fitted: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Each player's chance of an activity; NaN from `UNKNOWN`."""
    held = np.clip(inputs[_FREE:], *fitted[1:, _FREE:, None])
    return expit(fitted[0] @ np.vstack([inputs[:_FREE], held]))
