"""The statistics of a randomised test: each arm's outcome over what its players' pasts predict.

The prediction is a blend of figures from before the test, and the same blend in every arm. So it is
unrelated to a player's arm: a poor prediction widens the interval, but does not move the estimate.
"""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, stats

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import LEVEL, window_sums

_TURNS = 10
_FALSE_ALARMS = 0.002
"""How often each warning on balance appears in a sound test."""


def assignment(log: Log, arms: Any, control: Any) -> pd.Series:
    """Each assigned player's arm by id, as text, in categories that start with the control."""
    if isinstance(arms, str):
        if arms not in log.attributes:
            raise InputError(f"The log has no attribute {arms!r}. Name it in `read_log`.")
        arms = log.attributes[arms].to_numpy()
    elif isinstance(arms, pd.DataFrame):
        column = "arm" if "arm" in arms else "segment"
        if not {"player", column} <= set(arms):
            raise InputError("A frame of arms needs the columns `player` and `arm`.")
        arms = pd.Series(arms[column].to_numpy(), arms["player"].astype(str))
    elif isinstance(arms, pd.Series) and arms.index.equals(pd.RangeIndex(len(log.players))):
        arms = arms.to_numpy()
    if not isinstance(arms, pd.Series | Mapping):
        if np.ndim(arms) != 1 or len(arms) != len(log.players):
            raise InputError(f"Give one arm for each of the log's {len(log.players):,} players.")
        arms = pd.Series(list(arms), log.players)
    pairs = pd.Series(arms).dropna().rename(index=str).rename_axis("player").rename("arm")
    arms = pairs.reset_index().drop_duplicates().set_index("player")["arm"]
    if arms.index.has_duplicates:
        raise InputError(f"Player {arms.index[arms.index.duplicated()][0]} is in several arms.")
    if not arms.index.isin(log.players.astype(str)).any():
        raise InputError("The arms name none of the log's players. Use the log's ids.")
    sizes = arms.astype(object).value_counts().sort_index(key=lambda names: names.astype(str))
    if control not in list(sizes.index):
        listed = ", ".join(map(repr, sizes.index[:10]))
        raise InputError(f"No arm is called {control!r}. Give `control` as one of {listed}.")
    if len(sizes) < 2 or sizes.min() < 2:
        raise InputError("A test needs at least two arms, each of at least two players.")
    names = sorted(sizes.index, key=lambda name: name != control)
    return pd.Series(pd.Categorical(arms.astype(object), names), arms.index).sort_index()


def totals(log: Log, players: pd.Index, start: float, stop: float) -> pd.DataFrame:
    """Each quantity's sum in [start, stop) for `players`; zero for those whom the log lacks."""
    sums = window_sums(log, start, stop).set_axis(log.players.astype(str))
    return sums.reindex(players).fillna(0.0)


def outcomes(log: Log, arms: pd.Series, start: float, stop: float) -> pd.DataFrame:
    """`totals`, in which a missing length or mark counts as the mean in its own arm."""
    ids = pd.Index(log.players.astype(str))
    parts = [
        totals(log.select(ids.isin(own.index)), own.index, start, stop)
        for _, own in arms.groupby(arms, observed=True)
    ]
    return pd.concat(parts).reindex(arms.index)


def past_totals(past: Log, players: pd.Index, length: float) -> list[pd.DataFrame]:
    """`totals` of the whole past, and of a last stretch of one and of a quarter test `length`."""
    spans = (np.inf, length, length / 4)
    return [totals(past, players, past.end - span, np.inf) for span in spans]


def compare(
    arms: pd.Series, outcome: pd.DataFrame, predictors: list[pd.DataFrame], new: np.ndarray
) -> pd.DataFrame:
    """arm, quantity, ratio, low, high. `new` marks the players without a past."""
    members = [np.flatnonzero(arms == name) for name in arms.cat.categories]
    found = {}
    for quantity in outcome:
        columns = [own[name] for own in predictors for name in sorted({quantity, "activities"})]
        table = np.column_stack([new, ~new, *columns, outcome[quantity]]).astype(float)
        found[quantity] = _levels([table[own] for own in members])
    rows = [
        (name, quantity, *_ratio(levels[code], levels[0]))
        for code, name in enumerate(arms.cat.categories[1:], 1)
        for quantity, levels in found.items()
    ]
    return pd.DataFrame(rows, columns=["arm", "quantity", "ratio", "low", "high"])


class _Level(NamedTuple):
    """An arm's actual total over its expected total."""

    value: float
    variance: float
    """Of its logarithm, by the jackknife."""
    players: int


def _levels(tables: list[np.ndarray]) -> list[_Level]:
    """Fit outcome = arm's level * blend, from each arm's table of predictors and then outcomes.

    The blend's weights are by least squares, none below zero, in turns with the levels.
    """
    players = sum(map(len, tables))
    sums = np.array([table.sum(axis=0) for table in tables])
    means = sums.sum(axis=0) / players
    if not means[-1]:
        return [_Level(0.0, np.nan, len(table)) for table in tables]
    scale = np.where(means > 0, means, 1)
    # An arm's triangular factor stands for all its rows.
    factors = [np.asarray(np.linalg.qr(table / scale, "r")) for table in tables]
    sums /= scale
    # The first two columns add up to one, and give everyone at least a hundredth of the mean.
    levels, floor = np.ones(len(tables)), np.pad(0.01 * scale[:2], (0, len(scale) - 3))
    for _ in range(_TURNS):
        scaled = np.vstack([own[:, :-1] * levels[arm] for arm, own in enumerate(factors)])
        weights = optimize.nnls(scaled, np.vstack(factors)[:, -1], maxiter=1000)[0]
        levels = sums[:, -1] / (sums[:, :-1] @ (weights + floor))
    fitted = players / max(players - int(np.count_nonzero(weights)) + 1, 1)
    found = []
    for table, level in zip(tables, levels, strict=True):
        actual, expected = (
            table[:, -1] / scale[-1],
            table[:, :-1] @ ((weights + floor) / scale[:-1]),
        )
        without_each = (actual.sum() - actual) / (expected.sum() - expected) / (level or np.nan)
        found.append(_Level(level, fitted * (len(table) - 1) * np.var(without_each), len(table)))
    return found


def _ratio(arm: _Level, control: _Level) -> tuple[float, ...]:
    levels, variances, sizes = np.transpose([arm, control])
    ratio = levels[0] / levels[1] if levels[1] else np.nan
    if not variances.any():
        return ratio, ratio, ratio
    freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    margin = stats.t.ppf((1 + LEVEL) / 2, freedom) * np.sqrt(variances.sum())
    return ratio, ratio * np.exp(-margin), ratio * np.exp(margin)


def warn_of_sizes(arms: pd.Series, shares: Mapping[Any, float] | None) -> None:
    """Warn if chance cannot explain how far the arms' sizes are from their `shares`."""
    sizes = arms.value_counts(sort=False)
    planned = np.ones(len(sizes))
    if shares is not None:
        own = pd.Series(shares if isinstance(shares, Mapping) else {}).reindex(list(sizes.index))
        planned = pd.to_numeric(own, errors="coerce").to_numpy(float)
        if not (np.isfinite(planned) & (planned > 0)).all():
            raise InputError(f"`shares` must map each of {list(sizes.index)} to a positive number.")
    if stats.chisquare(sizes, planned / planned.sum() * sizes.sum()).pvalue < _FALSE_ALARMS:
        found = ", ".join(f"{name} {size:,}" for name, size in sizes.items())
        warnings.warn(
            f"The arms' sizes are out of balance: {found}. Players may have been lost from one, "
            "which biases the result. If that split was planned, give `shares`.",
            stacklevel=3,
        )


def warn_of_pasts(arms: pd.Series, pasts: list[pd.DataFrame]) -> None:
    """Warn if the arms differed before the test, in the ranks or the mean of any past total."""
    past = pd.concat(pasts, axis=1)
    past = past.loc[:, (past.max() > past.min()).to_numpy()]
    if past.empty:
        return
    table = np.hstack([past, past.rank()])
    chances = stats.f_oneway(*(table[arms == name] for name in arms.cat.categories)).pvalue
    if chances.min() * len(chances) < _FALSE_ALARMS:
        name = past.columns[chances.argmin() % past.shape[1]]
        warnings.warn(
            f"The arms' pasts are out of balance: their {name} differed before the test "
            "by more than chance explains. Check that players were assigned at random, and that "
            "the test did not start before `since`.",
            stacklevel=3,
        )
