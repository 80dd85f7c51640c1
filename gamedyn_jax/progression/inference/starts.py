"""Where the search for the posterior mode begins: classes from efficiency alone, a flat utility."""

from collections.abc import Callable

import numpy as np
from scipy import special

from gamedyn_jax.progression.data.packing import decision_counts, efficiency_moments
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.inference.priors import default_priors
from gamedyn_jax.progression.process.likelihood import Moments
from gamedyn_jax.progression.process.parameters import Parameters
from gamedyn_jax.progression.process.spec import Spec


def fit_autoregression(moments: Moments, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Eq. 4 by least squares for each row of player weights, steadied by one imaginary level."""
    count = weights @ moments.count + 1e-9
    mean_x = weights @ (moments.count * moments.mean_x) / count
    mean_y = weights @ (moments.count * moments.mean_y) / count
    offset_x, offset_y = moments.mean_x - mean_x[:, None], moments.mean_y - mean_y[:, None]
    sum_xx = (weights * (moments.sum_xx + moments.count * offset_x**2)).sum(1)
    sum_xy = (weights * (moments.sum_xy + moments.count * offset_x * offset_y)).sum(1)
    persistence = sum_xy / (sum_xx + 1)
    baseline = mean_y - persistence * mean_x
    error = (weights * moments.squared_error(baseline[:, None], persistence[:, None])).sum(1)
    return {"baseline": baseline, "persistence": persistence, "variance": (error + 1) / (count + 2)}


def efficiency_classes(
    moments: Moments, classes: int, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """A mixture of autoregressions by EM, and its `(classes, players)` memberships."""
    weights = rng.dirichlet(np.full(classes, 0.3), len(moments.count)).T
    for _ in range(150):
        fitted = fit_autoregression(moments, weights)
        fitted["share"] = (weights.sum(1) + 1) / (weights.sum() + classes)
        variance = fitted["variance"][:, None]
        error = moments.squared_error(fitted["baseline"][:, None], fitted["persistence"][:, None])
        score = -0.5 * (moments.count * np.log(variance) + error / variance)
        weights = special.softmax(score + np.log(fitted["share"])[:, None], axis=0)
    order = np.argsort(-fitted["variance"])
    return {name: value[order] for name, value in fitted.items()}, weights[order]


def starting_points(panel: Panel, spec: Spec, rng: np.random.Generator) -> list[Parameters]:
    """A few starts with almost no cost, at which each class plays on at its observed rate."""
    counts = decision_counts(panel, spec)
    moments = efficiency_moments(panel, spec, panel.schedule())
    centres = default_priors(panel, spec)
    mixed = len(set(spec.expectations)) > 1
    starts = []
    for index, optimism in enumerate((2.0, 1.0, 0.0, 3.0, -1.5)):
        fitted, weights = efficiency_classes(moments, spec.classes, rng)
        quits = (weights @ (panel.quit & (counts > 0)) + 0.5) / (weights @ counts + 1)
        value = -special.ndtri(quits)
        worth = value * (1 - quits) + np.exp(-(value**2) / 2) / np.sqrt(2 * np.pi)
        fields = dict.fromkeys(spec.names, np.zeros(spec.classes)) | fitted
        chosen = {
            "accomplishment": value - spec.discount * worth,
            "completion": worth,
            "optimism": optimism,
            "gain": float(centres["gain"].shift) - 4,
            "cost": float(centres["cost"].shift) - 6,
        } | {
            name: float(centres[name].shift)
            for name in fields
            if name in ("gain_trend", "cost_trend")
        }
        fields |= {name: fields[name] + chosen[name] for name in chosen if name in fields}
        # Where classes differ in kind, try each kind on each cluster.
        fields = {name: np.roll(field, index * mixed) for name, field in fields.items()}
        effects = np.zeros(panel.levels - spec.warmup) if spec.level_effects else None
        starts.append(Parameters(**fields, level_effects=effects))
    return starts


def clear_of_walls(
    start: Parameters, spec: Spec, score: Callable[[Parameters], float]
) -> Parameters:
    """The best of `start` and ever cheaper versions of it.

    Without optimism some imagined paths explode, and then even a slight cost is astronomical.
    """
    linear = spec.utility == "quadratic"
    candidates = [
        start._replace(gain=start.gain - drop * linear, cost=start.cost - drop * (1 + linear))
        for drop in (0, 3, 7, 12, 20)
    ]
    return max(candidates, key=lambda candidate: np.nan_to_num(score(candidate), nan=-np.inf))
