"""The level that all players share, whose wandering no number of players averages out.

In logs it is a random walk plus each period's own noise. A `wander` is the pair of their variances
per period, measured by how far past totals strayed beyond what chance allows.
"""

import numpy as np
from scipy.special import ndtri, stdtrit

from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import finished
from gamedyn_jax.engagement.engine.scaling import Scaler

AHEAD = 14
"""Past forecasts are of the total discounted over this many periods."""
MEMORY = 60.0
"""A period counts less by a factor of e for every so many that have passed since."""
_LAG = AHEAD
"""The level at a forecast's start is as uncertain as if it had last been seen so long before."""
_IN_SAMPLE = 2.5
"""A chain is fitted to the very stretches that it is judged on, and so takes up most of a walk."""
_WIDEST = 0.8
"""The walk's standard deviation levels off here, where a few paths would hold the whole mean."""


def _walk(excess: float, chance: float, periods: float) -> float:
    """The walk's variance, from the variance of totals `AHEAD` beyond that which is `chance`.

    What was fitted to a log has errors of its own, and a log holds few such stretches to judge by.
    """
    stretches = max(min(periods, 2 * MEMORY) / AHEAD, 1)
    widening = stdtrit(max(stretches - 1, 2), 0.95) / ndtri(0.95)
    return float(widening**2 * (max(excess, 0) + chance / stretches) / AHEAD)


def of_forecasts(forecasts: np.ndarray, period: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """From a weighted sample's expected and real counts, in each `period` and from it on.

    `forecasts` is (2, 2, periods, players).
    """
    first, variances = period.min(), []

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount((period - first).ravel(), values.ravel())[: max(-first, 1)]

    for expected, actual in forecasts:
        size = total(weight * expected) + 1
        squares = (actual - expected) ** 2
        chance, sampling = (total(squares * weight**power) / size**2 for power in (1, 2))
        errors = np.log((total(weight * actual) + 1) / size) ** 2 - sampling
        trust = size * np.exp(np.arange(len(size)) / MEMORY - len(size) / MEMORY)
        variances.append([np.average(x, weights=trust) for x in (errors, chance)])
    walk = _IN_SAMPLE * _walk(variances[1][0], variances[1][1], -first)
    return np.array([max(variances[0][0], 0), walk])


def of_log(log: Log, scaler: Scaler) -> np.ndarray:
    """(2, quantities): of activities, and of each mark per activity, by the changes over time."""
    index = scaler.periods.returns(log).index.to_numpy()
    place, (group, shifts) = scaler.periods.index(log.start) - index[0], scaler.shifts(log, index)
    width = int(np.clip(len(index) // 3, 1, AHEAD))
    stretch, found = (len(index) - 1 - place) // width, []
    whole = max(len(index) // width, 1)
    for row, values in enumerate([np.ones(len(log)), *finished(scaler.modelled(log)).values()]):
        known = ~np.isnan(values)
        values = np.nan_to_num(values) * np.exp(shifts[0] - shifts[row])[group[log.owner], place]
        sums, squares, counts = (
            np.bincount(stretch, x, whole)[:whole] for x in (values, values**2, known)
        )
        sums += 1e-9 + values.mean()
        level, chance = (
            np.log(sums / (counts + 1 if row else 1)),
            np.maximum(squares / sums**2, 1e-6),
        )
        chance[squares == 0] = 1
        both = chance[1:] + chance[:-1]
        trust = np.exp(-np.arange(len(both)) * width / MEMORY) / (
            both + both.mean() if len(both) else 1
        )
        excess = (trust * (np.diff(level) ** 2 - both)).sum() / max(trust.sum(), 1e-30)
        found.append([0.0, _walk(excess, float(np.median(chance)), len(index))])
    return np.array(found).T


def paths(wander: np.ndarray, shape: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
    """(scenarios, periods) log levels, which average to one in every period."""
    noise, walk = wander
    spread = _WIDEST**2 * -np.expm1(-walk * (_LAG + np.arange(shape[1])) / _WIDEST**2)
    steps, own = generator.normal(size=(shape[1], 2, shape[0])).transpose(1, 2, 0)
    levels = np.cumsum(steps * np.sqrt(np.diff(spread, prepend=0)), 1) + own * np.sqrt(noise)
    return levels - np.log(np.exp(levels).mean(0))
