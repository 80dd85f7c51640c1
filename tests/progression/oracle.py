"""The model as plain float64 loops, with beliefs in the covariance form of Eq. 7."""

import numpy as np
from scipy import special, stats

from gamedyn_jax.progression import Panel


def panel_of(histories, points, active=None):
    lengths = [len(history) for history in histories]
    return Panel(
        np.array([f"p{index}" for index in range(len(histories))], dtype=object),
        np.concatenate([[0], np.cumsum(lengths)]),
        np.concatenate(histories).astype(float),
        np.array(points, float),
        len(points),
        np.zeros(len(histories), bool) if active is None else np.array(active),
    )


def one_class(parameters, index):
    fields = parameters._replace(level_effects=None, effort_effects=None, typical_efficiency=None)
    fields = fields.present()
    return {name: np.asarray(value, float)[index] for name, value in fields.items()}


def update(state, following):
    precision, pull, last = state
    row = np.array([1, last])
    return precision + np.outer(row, row), pull + row * following, following


def beliefs_after(efficiency, weight):
    first = efficiency[0]
    precision = weight * np.array([[1, first], [first, first**2 + 1]])
    state = precision, precision @ [0, 1], first
    for following in efficiency[1:]:
        state = update(state, following)
    return state


def prediction(state, variance):
    precision, pull, last = state
    row = np.array([1, last])
    solved = np.linalg.solve(precision, row)
    return solved @ pull, np.sqrt(variance * (1 + solved @ row))


def flow(own, spec, step, operations):
    def polynomial(name):
        trend = own[f"{name}_trend"] if spec.trends != "none" or name == "accomplishment" else 0
        bend = own[f"{name}_curvature"] if spec.trends == "quadratic" else 0
        return own[name] + trend * step + bend * step**2

    quadratic = spec.utility == "quadratic"
    gain = np.exp(min(polynomial("gain"), 25)) * (operations if quadratic else np.log1p(operations))
    cost = np.exp(np.minimum(polynomial("cost") + (1 + quadratic) * np.log(operations), 25))
    return gain - cost + polynomial("accomplishment")


def worth(value):
    return value * special.ndtr(value) + np.exp(-value * value / 2) / np.sqrt(2 * np.pi)


def play_value(own, kind, spec, points, level, state, nodes=7):
    """The value of playing `level`: one imagined path, or a full Gauss-Hermite tree."""
    mean, spread = prediction(state, own["variance"])
    bias = {"bounded": spread, "shifted": 1, "rational-shifted": 1}.get(kind, 0)
    mean += bias * own.get("optimism", 0)
    shocks, weights = np.zeros(1), np.ones(1)
    if kind.startswith("rational"):
        shocks, weights = np.polynomial.hermite_e.hermegauss(nodes)
        weights = weights / weights.sum()
    log_points = np.log(points[level - 1])
    log_operations = np.clip(log_points - mean - spread * shocks, -20, 20)
    value = weights @ flow(own, spec, level - spec.warmup, np.exp(log_operations))
    if level == len(points):
        return value + spec.discount * own["completion"] * spec.completion
    if spec.discount == 0:
        return value
    following = [
        play_value(own, kind, spec, points, level + 1, update(state, log_points - each), nodes)
        for each in log_operations
    ]
    return value + spec.discount * weights @ worth(np.array(following))


def effort_effect(parameters, efficiency, spec):
    """The first belief counts as a level like the first, of its own weight and of variance 1."""
    weights = np.append(spec.belief_weight, np.ones(len(efficiency)))
    past = np.append(efficiency[0], efficiency) - parameters.typical_efficiency[0]
    mean = np.average(past, weights=weights)
    spread = np.sqrt((spec.belief_weight + weights @ (past - mean) ** 2) / weights.sum())
    return np.dot(parameters.effort_effects, [past[-1], mean, spread])


def history_terms(parameters, spec, panel, player):
    """`(classes, decisions)` values of playing, and log densities of the levels' efficiencies."""
    operations = panel.operations[panel.offsets[player] : panel.offsets[player + 1]]
    efficiency = np.log(panel.points[: len(operations)] / operations)
    levels = range(spec.warmup + 1, len(operations) + 1 + panel.quit[player])
    values, densities = np.zeros((2, spec.classes, len(levels)))
    for index, kind in enumerate(spec.expectations):
        own = one_class(parameters, index)
        for column, level in enumerate(levels):
            state = beliefs_after(efficiency[: level - 1], spec.belief_weight)
            values[index, column] = play_value(own, kind, spec, panel.points, level, state)
            if spec.level_effects and parameters.level_effects is not None:
                values[index, column] += parameters.level_effects[column]
            if "effort_effects" in spec.common and parameters.effort_effects is not None:
                values[index, column] += effort_effect(parameters, efficiency[: level - 1], spec)
            if level <= len(operations):
                mean = own["baseline"] + own["persistence"] * efficiency[level - 2]
                spread = np.sqrt(own["variance"])
                densities[index, column] = stats.norm.logpdf(efficiency[level - 1], mean, spread)
    return values, densities


def log_likelihood(parameters, panel, spec):
    terms = []
    for player in range(len(panel.players)):
        values, densities = history_terms(parameters, spec, panel, player)
        if panel.quit[player]:
            values[:, -1:] *= -1
        by_class = (special.log_ndtr(values) + densities).sum(1)
        terms.append(special.logsumexp(by_class, b=np.asarray(parameters.share)))
    return np.array(terms)
