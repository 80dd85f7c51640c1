"""Kinds of player: by where they are in their life and what they pay, and by the model's tastes."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_expit, softmax

from gamedyn_jax.core import devices
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.analysis import scoring
from gamedyn_jax.engagement.analysis.scoring import Block
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.engine.replay import Engine
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.fitted.state import State
from gamedyn_jax.engagement.forecasting.summing import quantities
from gamedyn_jax.engagement.process.schema import Schema

TASTES = ("casual", "gamer", "buyer", "hardcore")
PLAY = ("activities", "hours")
"""The quantities that are no purchases."""
_STAGES = ("new", "active", "lapsed")
_PAYERS = ("big payer", "small payer", "non-payer")
_PLAYERS = ("core", "casual")
_LAPSES = (14, 30, 60, 90, 180, 365)


def measure_of_value(schema: Schema, name: str | None) -> str:
    """`name`, or else the first amount, the first count, the hours or the activities."""
    known = quantities(schema)[: 1 + len(schema.marks)]
    if name is None:
        bought = schema.marks[int(schema.timed) :]
        amounts = [mark for mark in bought if mark.law == "log-normal"]
        return next((mark.name for mark in (*amounts, *bought)), known[-1])
    if name not in known:
        raise InputError(f"{name!r} is not one of the model's marks. Choose from {known}.")
    return name


def ranked_by(schema: Schema, state: State, name: str | None) -> tuple[str, np.ndarray]:
    """`measure_of_value`, and each player's total of it so far."""
    if name is None and np.isnan(state.past.totals).any():  # A state of format 4 has no others.
        name = "activities"
    name = measure_of_value(schema, name)
    return name, state.past.totals[quantities(schema).index(name)]


def usual_lapse(fitted: Fitted, state: State) -> float:
    """The shortest round absence that is twice the typical player's time between activities."""
    day = 24 if state.clock.dated else fitted.engine.scaler.periods.length
    lived = (state.past.last - state.profile.first) / day
    gaps = (lived / np.maximum(state.past.totals[0] - 1, 1))[lived >= 1]
    needed = 2 * np.median(gaps) if len(gaps) else 0
    return day * next((days for days in _LAPSES if days >= needed), _LAPSES[-1])


def segments(
    fitted: Fitted, state: State, purchase: str | None = None, lapsed_after: Any = None
) -> pd.DataFrame:
    """player, segment, stage, tier: from the state's totals, without the network."""
    name, totals = ranked_by(fitted.engine.schema, state, purchase)
    lapse = usual_lapse(fitted, state) if lapsed_after is None else state.clock.span(lapsed_after)
    began = np.fmin(state.profile.first, state.profile.installed)
    stage = np.select(
        [state.until - began <= lapse / 2, state.until - state.past.last > lapse], [0, 2], 1
    )
    ranked = np.sort(totals)[::-1]
    top = (totals > 0) & (totals >= ranked[np.searchsorted(ranked.cumsum(), ranked.sum() / 2)])
    tiers: tuple[str, ...]
    if name in PLAY:
        tiers, tier, lapsed = _PLAYERS, 1 - top, ["lapsed core", "lapsed casual"]
        gone = tier
    else:
        tiers, tier, lapsed = _PAYERS, 2 - top - (totals > 0), ["lapsed payer", "lapsed non-payer"]
        gone = tier // 2
    segment = np.choose(stage, [0, 1 + tier, 1 + len(tiers) + gone])
    return pd.DataFrame(
        {
            "player": state.players,
            "segment": pd.Categorical.from_codes(segment, ["new", *tiers, *lapsed]),
            "stage": pd.Categorical.from_codes(stage, list(_STAGES)),
            "tier": pd.Categorical.from_codes(tier, list(tiers)),
        }
    )


def _propensity(engine: Engine, block: Block, column: int) -> np.ndarray:
    """The log chance of a positive mark plus its mean log size, over a player's history."""
    outputs, rows = block.seen.assessment.outputs[column], block.stream.rows
    size = outputs[1]
    if engine.schema.marks[column].law == "log-normal":
        weights, offsets, _ = np.split(outputs[2:], 3)
        size = engine.scaler.spread[column] * (size + (softmax(weights, 0) * offsets).sum(0))
    counted = rows.scored.copy()
    counted[block.stream.last] = True
    total = np.bincount(rows.player, counted * (log_expit(outputs[0]) + size))
    return total / np.bincount(rows.player, counted)


def tastes(fitted: Fitted, log: Log, purchase: str | None) -> pd.DataFrame:
    """taste, play, purchase, high_play, high_purchase: the paper's median splits (Appendix I)."""
    engine, schema = fitted.engine, fitted.engine.schema
    names, name = [mark.name for mark in schema.marks], measure_of_value(schema, purchase)
    parts = []
    for block in scoring.assessed(fitted, log, None, np.inf):
        rows = block.stream.rows
        # Without durations, play is how often the player comes.
        often = np.log(np.bincount(rows.player, rows.scored) + 1) - np.log1p(
            (block.log.until - block.log.start[block.log.offsets[:-1]]) / engine.scaler.unit
        )
        play = _propensity(engine, block, 0) if schema.timed else often
        buy = 0 * play if name in PLAY else _propensity(engine, block, names.index(name))
        parts.append((play, buy))
    play, buy = (values - np.median(values) for values in devices.join(parts))
    return pd.DataFrame(
        {
            "taste": pd.Categorical.from_codes((play > 0) + 2 * (buy > 0), list(TASTES)),
            "play": play,
            "purchase": buy,
            "high_play": play > 0,
            "high_purchase": buy > 0,
        }
    )
