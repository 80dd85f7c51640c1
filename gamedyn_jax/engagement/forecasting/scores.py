"""Each player's chances and expected values, and a reason in plain words: the daily job's table."""

import numpy as np
import pandas as pd

from gamedyn_jax.core import devices
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.fitted.state import RECENT, State
from gamedyn_jax.engagement.forecasting import summing
from gamedyn_jax.engagement.forecasting.futures import Settings, futures_of
from gamedyn_jax.engagement.forecasting.means import Means, means
from gamedyn_jax.engagement.forecasting.rollout import Rollout

_PATHS = 200
_REASONS = (
    "Playing at about their usual pace",
    "Playing less than before",
    "Playing more than before",
    "Away for {away}; used to come about {usual}",
    "New: first seen {ago}",
    "Came on one day only, {ago}",
)


def _summary(fitted: Fitted, state: State, own: Means) -> tuple[np.ndarray, ...]:
    """`p_return`, each quantity's total, and each mark's chance of being above zero.

    That allows for the spread of the count given a return, and of the player's true propensity.
    """
    totals, scales = own.amounts.sum(1), fitted.engine.scaler.scales
    count = np.maximum(totals[0] / (own.p_return + 1e-30), 1)
    some = scales.odds[0, :, None] + state.memory.summaries.positive[:, own.players]
    tried = scales.odds[:2].sum(0)[:, None] + state.past.totals[0, own.players]
    # A chance below that of a willing player's is the chance of being one.
    willing = np.where(state.past.totals[1:, own.players] > 0, 1, own.chances * tried / some)
    spread = (1 - 1 / count) * (1 + 1 / some) / np.clip(willing, 1e-6, 1) + 1e-6
    miss = np.log1p(-np.minimum(own.chances, 1 - 1e-7))
    # A player who returns has one activity for certain, and only the others are spread.
    none = miss - np.log1p((1 - count) * miss * spread) / spread
    return own.p_return, totals, -own.p_return * np.expm1(none)


def _simulated(fitted: Fitted, state: State, span: float) -> tuple[np.ndarray, ...]:
    """`_summary` for a network that has no chain to give it."""
    marks = 1 + len(fitted.engine.schema.marks)

    def summary(sums: np.ndarray) -> tuple[np.ndarray, ...]:
        own = sums[:marks, 0]
        return (own[0] > 0).mean(-1), own.mean(-1), (own[1:] > 0).mean(-1)

    futures = futures_of(fitted, state, state.until + span, Settings(_PATHS, 0))
    return summing.in_order(summing.by_block(Rollout(fitted.engine, futures), summary))


def _reasons(fitted: Fitted, state: State) -> pd.Categorical:
    """What stands out in each player's own record."""
    periods, (last, totals, recent), first = (
        fitted.engine.scaler.periods,
        state.past,
        state.profile.first,
    )
    now = periods.index(np.nextafter(state.until, -np.inf) - 1e-6 * periods.length)
    away, age = (np.maximum(now - periods.index(time), 0) for time in (last, first))
    gap = np.maximum(np.round((age - away) / np.maximum(totals[0] - 1, 1)), 1).astype(int)
    usual = totals[0] / (age + 1) * RECENT * -np.expm1(-(age + 1) / RECENT)
    unusual = np.abs(recent - usual) > np.maximum(np.sqrt(usual), usual / 3)
    cases = [
        (age == away) & (away > 1),
        (age < RECENT) & (away < 3),
        (away >= 3 * gap) | (away >= np.maximum(RECENT, 1.5 * gap)),
    ]
    kind = np.select([*cases, unusual & (recent < usual), unusual], [5, 4, 3, 1, 2])
    number = np.where(kind == 3, away, age * (kind > 3))
    codes, keys = pd.factorize(
        kind + (number.astype(np.int64) << 8) + ((gap * (kind == 3)).astype(np.int64) << 32)
    )
    unit = "day" if state.clock.dated and periods.length == 24 else "period"

    def words(key: int) -> str:
        number, gap = key >> 8 & 0xFFFFFF, key >> 32
        span = f"{number:,} {unit}{'s' * (number != 1)}"
        ago = f"{span} ago" if number else f"on the last {unit}"
        usual = f"every {gap:,} {unit}s" if gap > 1 else f"every {unit}"
        return _REASONS[key & 0xFF].format(away=span, ago=ago, usual=usual)

    return pd.Categorical.from_codes(codes, [words(key) for key in keys.tolist()])


def score(fitted: Fitted, state: State, span: float) -> pd.DataFrame:
    """The table of `Model.score`."""
    if fitted.engine.schema.levels:
        p_return, totals, chances = devices.join(
            [_summary(fitted, state, own) for own in means(fitted, state, span)]
        )
    else:
        p_return, totals, chances = _simulated(fitted, state, span)
    columns = {
        "player": state.players,
        "last_seen": state.clock.show(state.past.last),
        "p_return": p_return.astype(float),
        "activities": totals[0].astype(float),
    }
    for row, mark in enumerate(fitted.engine.schema.marks, 1):
        columns[mark.name] = totals[row].astype(float)
        columns[f"p_{mark.name}"] = chances[row - 1].astype(float)
        columns[f"{mark.name}_past"] = state.past.totals[row]
        columns[f"{mark.name}_at_risk"] = totals[row] * (1 - p_return) / (p_return + 1e-30)
    return pd.DataFrame(columns | {"reason": _reasons(fitted, state)})
