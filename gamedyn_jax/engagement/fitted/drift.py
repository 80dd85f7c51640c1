"""How far the whole population strays from the model, which no number of players averages out.

There is a row for each behaviour's logit, then one for what lapsed players' intensity does besides.
A patch or a sale moves their returns several times as far as it moves anyone else's.
"""

import jax
import numpy as np
from scipy.special import ndtri, stdtrit

from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.resolution import spread_players
from gamedyn_jax.engagement.engine import packing, player_effects
from gamedyn_jax.engagement.engine.replay import Engine
from gamedyn_jax.engagement.engine.scaling import real
from gamedyn_jax.engagement.process.network.marks import split_logits

_PERIODS = 60
_MOST_ACTIVITIES = 1_000_000
_LARGEST_SHOCK = 0.7


def residuals(engine: Engine, log: Log, effects: np.ndarray) -> np.ndarray:
    """(2, rows, periods): gradient and curvature in a shift of each logit in each period."""
    inner = np.linspace(engine.scaler.opened, log.end, _PERIODS + 1)[1:-1]
    total = np.zeros((2, len(engine.schema.behaviours), 2 * _PERIODS))
    chosen = spread_players(log, _MOST_ACTIVITIES)
    effects = effects[:, chosen]
    for players, block in packing.blocks(log.select(chosen)):
        frozen = player_effects.freeze(
            engine, block, exact=False, periods=inner, effects=effects[:, players]
        )
        total += player_effects.slopes(engine, frozen, np.zeros(total.shape[1:]))
    everyone, lapsed = total[..., ::2] + total[..., 1::2], total[:, :1, 1::2]
    lapsed[0] -= lapsed[1] * everyone[0, 0] / (everyone[1, 0] + 1)
    return np.concatenate([everyone, lapsed], axis=1)


def _level(residuals: np.ndarray, recency: float) -> np.ndarray:
    """(rows,) Newton steps, with the last period weighted `exp(recency)` times the first.

    The lapsed players' is zero: their swings do not last.
    """
    gradient, curvature = residuals[:, :-1] @ np.exp(recency * np.linspace(-1, 0, _PERIODS))
    return np.append(gradient / (curvature + 10), 0)


def recentred(engine: Engine, log: Log) -> Engine:
    """The engine with a Newton step on each logit's bias, for players without effects.

    Gradient noise leaves the biases off by a percent or two, which a long simulation multiplies.
    """
    log = log.select(spread_players(log, _MOST_ACTIVITIES // 4))
    none = np.zeros((len(engine.schema.behaviours), len(log.players)), real())
    shift = _level(residuals(engine, log, none), 0)
    weights = jax.tree.map(np.array, engine.weights)
    weights["level"]["bias"][0] += shift[0]
    for column, own in enumerate(split_logits(shift[1:-1], engine.schema)):
        weights["marks"]["heads"][column]["bias"][: len(own)] += own
    return engine._replace(weights=weights)


def spreads(residuals: np.ndarray, share: float) -> np.ndarray:
    """(rows,) standard deviations of the shared shift over a `share` of the log's span.

    They are the root mean square change of the best shift from one such stretch to the next.
    Noise in the later stretch is taken out, as a simulation has its own. Beyond a third of the
    span, the variance grows as a random walk's. The lapsed players' swings do not last: one
    stretch has half the variance of a change, and longer ones average out.
    """
    width = int(np.clip(round(share * _PERIODS), 1, _PERIODS // 3))
    gradient, curvature = np.lib.stride_tricks.sliding_window_view(residuals, width, -1).sum(-1)
    level, noise = gradient / (curvature + 1), curvature / (curvature + 1) ** 2
    weight = np.minimum(curvature[:, width:], curvature[:, :-width]) + 1e-9
    change = (level[:, width:] - level[:, :-width]) ** 2 - noise[:, width:]
    variance = np.average(change, 1, weight)
    variance *= np.append(np.full(len(variance) - 1, max(3 * share, 1)), 0.5 / max(3 * share, 1))
    return np.sqrt(np.maximum(variance, np.average(noise[:, :-width], 1, weight)))


def shocks(residuals: np.ndarray, share: float, recency: float) -> np.ndarray:
    """(2, rows) means and standard deviations of the shifts that players share in a forecast.

    A log holds few such stretches, so the spread is widened to Student's 90% interval.
    """
    widening = stdtrit(max(1 / share - 1, 2), 0.95) / ndtri(0.95)
    spread = np.minimum(widening * spreads(residuals, share), _LARGEST_SHOCK)
    return np.stack([_level(residuals, recency), spread])
