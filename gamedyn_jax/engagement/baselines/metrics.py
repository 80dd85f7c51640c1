"""The one evaluation that every engagement model goes through (Appendix G)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.baselines.constants import Constants, combinations
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import finished


@dataclass(frozen=True)
class Predictions:
    """One-step predictions, shaped (activities,) like `log.start`. Only held-out rows are read.

    start: the expected start, given that it lies between `waiting_from` and the player's `until`.
    marks: the expected hours, counts and amounts, given the history and the actual start.
    combination: the likeliest code of `constants.combinations`, given the same.
    category: the likeliest index into `log.labels`, given the same.
    """

    start: np.ndarray
    marks: Mapping[str, np.ndarray]
    combination: np.ndarray | None = None
    category: np.ndarray | None = None


class HeldOut(NamedTuple):
    """Arguments for `evaluate`: the activities of `log` from `since` on, or all of them."""

    log: Log
    since: Any = None


class Split(NamedTuple):
    """Fit on `train`, choose by `evaluate(*validation)`, and report `evaluate(*test)`."""

    train: Log
    validation: HeldOut
    test: HeldOut


def split_log(
    log: Log, by: Literal["time", "player"] = "time", share: float = 0.6, seed: int = 0
) -> Split:
    """Keep the first `share` of activities, or a random `share` of players, for training.

    The rest is halved between validation and test.
    """
    if by not in ("time", "player") or not 0 < share < 1:
        raise InputError(f'Split by "time" or "player" with 0 < share < 1, not {by!r}, {share}.')
    shares = [share, (1 + share) / 2]
    if by == "time":
        first, second = log.clock.show(np.quantile(log.start, shares, method="lower"))
        if first < second:
            return Split(
                log.before(first), HeldOut(log.before(second), first), HeldOut(log, second)
            )
    else:
        order = np.random.default_rng(seed).permutation(len(log.players))
        parts = np.split(order, np.rint(np.multiply(shares, len(order))).astype(int))
        if all(map(len, parts)):
            train, validation, test = (log.select(np.sort(part)) for part in parts)
            return Split(train, HeldOut(validation), HeldOut(test))
    raise InputError(f"Splitting this log by {by} at {share} leaves a part empty. Use more data.")


def trained_until(log: Log) -> np.ndarray:
    """For each player of a training log, the time from which activities are new to the model."""
    last = log.start[log.offsets[1:] - 1]
    return np.maximum(log.until, np.nextafter(last, np.inf))


def scored_activities(log: Log, since: float) -> np.ndarray:
    """Which activities a likelihood from the internal time `since` scores: never a first one."""
    scored = log.start >= since
    scored[log.offsets[:-1]] = False
    return scored


def held_out(log: Log, since: float, players: np.ndarray, until: np.ndarray) -> np.ndarray:
    """`scored_activities`, unless a model trained on `players` up to `until` has seen any."""
    scored = scored_activities(log, since)
    position = pd.Index(np.asarray(players, str)).get_indexer(np.asarray(log.players, str))
    seen_until = np.append(until, -np.inf)[position][log.owner]
    seen = scored & (log.start < seen_until)
    if seen.any():
        raise InputError(
            f"The model was trained on {seen.sum():,} of these activities, up to "
            f"{log.clock.show(seen_until[seen].max(keepdims=True))[0]}. Pass a later since=, or "
            "other players; split_log(log) prepares either."
        )
    if not scored.any():
        raise InputError("There is no activity to score. Pass an earlier since=, or a longer log.")
    return scored


def waiting_from(log: Log, since: float) -> np.ndarray:
    """When each activity is predicted: at the previous one's start, or at `since` if later."""
    previous = np.roll(log.start, 1)
    previous[log.offsets[:-1]] = log.start[log.offsets[:-1]]
    return np.maximum(previous, since)


def evaluation_table(
    log: Log, since: float, likelihood: pd.DataFrame, predictions: Predictions, constants: Constants
) -> pd.DataFrame:
    """target, metric, model, constant: a model's held-out figures beside the constant predictor's.

    `since` is an internal time, -inf for the whole log; `likelihood` is the model's
    `log_likelihood` from then on. Log-likelihoods are per activity.
    """
    log, scored = constants.familiar(log), scored_activities(log, since)
    exposure = np.maximum(log.until - np.maximum(log.start[log.offsets[:-1]], since), 0).sum()
    time = scored.sum() * np.log(constants.rate) - constants.rate * exposure
    marks = (constants.kind_scores(log) + constants.size_scores(log))[scored].sum()
    rows = [
        (target, "log_likelihood", likelihood[target].sum() / scored.sum(), value / scored.sum())
        for target, value in {"total": time + marks, "time": time, "marks": marks}.items()
    ]
    usual_start = waiting_from(log, since) + constants.gap
    rows += _errors("next_time", log.start[scored], predictions.start[scored], usual_start[scored])
    for name, values in finished(log).items():
        known = scored & ~np.isnan(values)
        rows += _errors(name, values[known], predictions.marks[name][known], constants.means[name])
    if constants.means and predictions.combination is not None:
        codes = combinations(log)
        known = scored & (codes >= 0)
        predicted = predictions.combination[known]
        rows += _f1_scores("combination", codes[known], predicted, constants.combination)
    if log.category is not None and predictions.category is not None:
        known = scored & (log.category >= 0)
        usual = np.argmax([constants.category_shares.get(label, 0.0) for label in log.labels])
        predicted = predictions.category[known]
        rows += _f1_scores(str(log.category_name), log.category[known], predicted, int(usual))
    return pd.DataFrame(rows, columns=["target", "metric", "model", "constant"])


Row = tuple[str, str, float, float]


def _errors(
    target: str, actual: np.ndarray, model: np.ndarray, constant: np.ndarray | float
) -> Iterator[Row]:
    if len(actual):
        ours, theirs = np.abs(model - actual), np.abs(constant - actual)
        yield target, "rmse", np.sqrt(np.mean(ours**2)), np.sqrt(np.mean(theirs**2))
        yield target, "mae", ours.mean(), theirs.mean()


def _f1_scores(target: str, actual: np.ndarray, model: np.ndarray, constant: int) -> Iterator[Row]:
    """With one label an activity, micro F1 is accuracy. Macro F1 averages the labels present."""

    def macro(predicted: np.ndarray) -> float:
        labels = [(actual == label, predicted == label) for label in np.unique(actual)]
        return float(np.mean([2 * (a & p).sum() / (a.sum() + p.sum()) for a, p in labels]))

    if len(actual):
        yield target, "micro_f1", (model == actual).mean(), (actual == constant).mean()
        yield target, "macro_f1", macro(model), macro(np.full(len(actual), constant))
