"""How far the whole population strays from the model, which no number of players averages out."""

import jax
import numpy as np

from gamedyn_jax.engagement import packing, player_effects
from gamedyn_jax.engagement.log import Log
from gamedyn_jax.engagement.network.marks import split_logits
from gamedyn_jax.engagement.replay import Engine
from gamedyn_jax.engagement.resolution import spread_players

_PERIODS = 60
_MOST_ACTIVITIES = 1_000_000


def residuals(engine: Engine, log: Log, effects: np.ndarray) -> np.ndarray:
    """(2, behaviours, periods): gradient and curvature in a shift of each logit in each period."""
    inner = np.linspace(engine.scaler.opened, log.end, _PERIODS + 1)[1:-1]
    total = np.zeros((2, len(engine.schema.behaviours), _PERIODS))
    chosen = spread_players(log, _MOST_ACTIVITIES)
    effects = effects[:, chosen]
    for players, block in packing.blocks(log.select(chosen)):
        frozen = player_effects.freeze(
            engine, block, exact=False, periods=inner, effects=effects[:, players]
        )
        total += player_effects.slopes(engine, frozen, np.zeros(total.shape[1:]))
    return total


def recentred(engine: Engine, residuals: np.ndarray) -> tuple[Engine, np.ndarray]:
    """The engine with a Newton step on each logit's bias, and the residuals that are left.

    Gradient noise leaves the biases off by a percent or two, which a long simulation multiplies.
    """
    weight = np.exp(engine.spec.recency * np.linspace(-1, 0, _PERIODS))
    gradient, curvature = residuals
    shift = gradient @ weight / (curvature @ weight + 10)
    weights = jax.tree.map(np.array, engine.weights)
    weights["level"]["bias"][0] += shift[0]
    for column, own in enumerate(split_logits(shift[1:], engine.schema)):
        weights["marks"]["heads"][column]["bias"][: len(own)] += own
    left = np.stack([gradient - curvature * shift[:, None], curvature])
    return engine._replace(weights=weights), left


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
