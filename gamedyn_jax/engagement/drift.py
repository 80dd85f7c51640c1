"""How far the whole population strays from the model, which no number of players averages out."""

from itertools import islice

import numpy as np

from gamedyn_jax.engagement import packing, player_effects
from gamedyn_jax.engagement.log import Log
from gamedyn_jax.engagement.replay import Engine

_PERIODS = 60
_MOST_BLOCKS = 8


def residuals(engine: Engine, log: Log) -> np.ndarray:
    """(2, behaviours, periods): gradient and curvature in a shift of each logit in each period."""
    inner = np.linspace(engine.scaler.opened, log.end, _PERIODS + 1)[1:-1]
    total = np.zeros((2, len(engine.schema.behaviours), _PERIODS))
    for _, block in islice(packing.blocks(log), _MOST_BLOCKS):
        frozen = player_effects.freeze(engine, block, exact=False, periods=inner)
        total += player_effects.slopes(engine, frozen, np.zeros(total.shape[1:]))
    return total


def shocks(residuals: np.ndarray, share: float) -> np.ndarray:
    """(behaviours,) standard deviations of the shared shift over a `share` of the log's span.

    They are the root mean square change of the best shift from one such stretch to the next.
    Noise in the later stretch is taken out, as a simulation has its own. Beyond a third of the
    span, the variance grows as a random walk's.
    """
    width = int(np.clip(round(share * _PERIODS), 1, _PERIODS // 3))
    gradient, curvature = np.lib.stride_tricks.sliding_window_view(residuals, width, -1).sum(-1)
    level, noise = gradient / (curvature + 1), curvature / (curvature + 1) ** 2
    weight = np.minimum(curvature[:, width:], curvature[:, :-width]) + 1e-9
    change = (level[:, width:] - level[:, :-width]) ** 2 - noise[:, width:]
    variance = np.average(change, 1, weight) * max(3 * share, 1)
    return np.sqrt(np.clip(variance, np.average(noise[:, :-width], 1, weight), 0.25))
