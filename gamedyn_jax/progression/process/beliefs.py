"""What a player believes about their next level's efficiency (Eq. 5 to 8).

With a prior covariance proportional to the variance, Eq. 7 is running least squares of each log
efficiency on the one before. Centred moments keep it stable in float32. Everything here is plain
arithmetic, so it serves NumPy and JAX arrays alike.
"""

from typing import Any, NamedTuple


class Beliefs(NamedTuple):
    """Weighted moments of the pairs (x, y) of consecutive log efficiencies, and the last one."""

    count: Any
    mean_x: Any
    mean_y: Any
    sum_xx: Any
    sum_xy: Any
    last: Any


def first_beliefs(log_efficiency: Any, weight: float) -> Beliefs:
    """After level 1: a belief, worth `weight` levels, that the next will go like the last."""
    moment = 0 * log_efficiency + weight
    return Beliefs(moment, log_efficiency, log_efficiency, moment, moment, log_efficiency)


def observe(beliefs: Beliefs, log_efficiency: Any, weight: Any = 1.0) -> Beliefs:
    """Eq. 7 by Welford's rule. The count always advances; a `weight` of 0 holds the moments."""
    count = beliefs.count + 1
    step_x, step_y = beliefs.last - beliefs.mean_x, log_efficiency - beliefs.mean_y
    rate = weight * (1 / count)
    return Beliefs(
        count,
        beliefs.mean_x + rate * step_x,
        beliefs.mean_y + rate * step_y,
        beliefs.sum_xx + beliefs.count * rate * step_x * step_x,
        beliefs.sum_xy + beliefs.count * rate * step_x * step_y,
        log_efficiency,
    )


def predict(beliefs: Beliefs) -> tuple[Any, Any]:
    """Eq. 8: the mean `m` of the next log efficiency, and `Delta^2` in units of the variance."""
    offset = beliefs.last - beliefs.mean_x
    leverage = offset / beliefs.sum_xx
    return beliefs.mean_y + beliefs.sum_xy * leverage, 1 + 1 / beliefs.count + offset * leverage


def rescale(beliefs: Beliefs, ratio: Any) -> Beliefs:
    """The same mean and covariance of the coefficients, under `ratio` times the variance."""
    return beliefs._replace(
        count=beliefs.count * ratio, sum_xx=beliefs.sum_xx * ratio, sum_xy=beliefs.sum_xy * ratio
    )


def coefficients(beliefs: Beliefs, variance: Any) -> dict[str, Any]:
    """Eq. 6: the believed means and variances of the AR(1) coefficients."""
    slope = beliefs.sum_xy / beliefs.sum_xx
    return {
        "baseline": beliefs.mean_y - slope * beliefs.mean_x,
        "persistence": slope,
        "baseline_variance": variance * (1 / beliefs.count + beliefs.mean_x**2 / beliefs.sum_xx),
        "persistence_variance": variance / beliefs.sum_xx,
    }
