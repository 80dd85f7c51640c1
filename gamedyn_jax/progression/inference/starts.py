"""Where the search for the posterior mode begins: classes from efficiency alone, a flat utility."""

from collections.abc import Callable

import jax
import numpy as np
from scipy import special

from gamedyn_jax.progression.data.descriptives import attempt_table
from gamedyn_jax.progression.data.packing import decision_counts, efficiency_moments
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.inference.priors import (
    Priors,
    default_priors,
    site_shapes,
    steady_play,
)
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
    if spec.attempts:
        return _attempt_starts(panel, spec)
    counts = decision_counts(panel, spec)
    moments = efficiency_moments(panel, spec, panel.schedule())
    centres = default_priors(panel, spec)
    mixed = len(set(spec.expectations)) > 1
    starts = []
    for index, optimism in enumerate((2.0, 1.0, 0.0, 3.0, -1.5)):
        fitted, weights = efficiency_classes(moments, spec.classes, rng)
        quits = (weights @ (panel.quit & (counts > 0)) + 0.5) / (weights @ counts + 1)
        level, worth = steady_play(quits, spec.discount)
        fields = dict.fromkeys(spec.names, np.zeros(spec.classes)) | fitted
        chosen = {
            "accomplishment": level,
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
        starts.append(Parameters(**_prior_means(panel, spec, centres) | fields))
    return starts


def _prior_means(panel: Panel, spec: Spec, priors: Priors) -> dict[str, np.ndarray]:
    shapes = site_shapes(spec, panel.levels - spec.warmup)
    return {name: np.broadcast_to(priors[name].mean, shapes[name]) for name in shapes}


def _attempt_starts(panel: Panel, spec: Spec) -> list[Parameters]:
    """Each level as hard as it looks, and classes apart in skill, in patience, or in both."""
    priors = default_priors(panel, spec)
    fields = _prior_means(panel, spec, priors)
    table, usual = attempt_table(panel), special.expit(-fields["difficulty"])
    wins = table["wins"].to_numpy() + usual
    fields["difficulty"] = -special.logit(wins / (table["attempts"].to_numpy() + 1))
    apart = np.linspace(1, -1, spec.classes) * (spec.classes > 1)

    def start(**moves: float) -> Parameters:
        moved = {n: fields[n] + by * priors[n].variance ** 0.5 * apart for n, by in moves.items()}
        return Parameters(**fields | jax.device_get(moved))

    return [
        start(skill=0.7, frustration=-0.5),
        start(skill=0.7, frustration=0.5),
        start(accomplishment=0.5, frustration=0.7),
    ][: 3 if spec.classes > 1 else 1]


def clear_of_walls(
    start: Parameters, spec: Spec, score: Callable[[Parameters], float]
) -> Parameters:
    """The best of `start` and ever cheaper versions of it.

    Without optimism some imagined paths explode, and then even a slight cost is astronomical.
    """
    if spec.attempts:
        return start
    linear = spec.utility == "quadratic"
    candidates = [
        start._replace(gain=start.gain - drop * linear, cost=start.cost - drop * (1 + linear))
        for drop in (0, 3, 7, 12, 20)
    ]
    return max(candidates, key=lambda candidate: np.nan_to_num(score(candidate), nan=-np.inf))
