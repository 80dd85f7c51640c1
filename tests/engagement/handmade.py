"""Small logs with every quirk, and models with known weights that need no fit."""

from functools import cache

import jax
import numpy as np
import pandas as pd

from gamedyn_jax import engagement
from gamedyn_jax.engagement.baselines import metrics
from gamedyn_jax.engagement.baselines.constants import Constants
from gamedyn_jax.engagement.engine import packing
from gamedyn_jax.engagement.engine.replay import Engine
from gamedyn_jax.engagement.engine.scaling import Scaler
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.training import initial

BEGIN = pd.Timestamp("2024-03-04", tz="UTC")
CUT = "2024-03-29"
SPECS = {"default": engagement.Spec(hidden=8), "paper": engagement.Spec.paper(hidden=8)}
LEAN = engagement.Spec(hidden=4, slots=1, components=1, knots=0, rhythm=False, chained_marks=False)
"""Compiles soonest, for tests in which the network's shape does not matter."""


def at(hours):
    return BEGIN + pd.to_timedelta(np.round(np.asarray(hours) * 3600), "s")


@cache
def matches():
    rng = np.random.default_rng(1)
    hours = np.sort(rng.uniform(0, 24 * 60, 50))
    frame = pd.DataFrame({"time": at([*hours, hours[3]]), "goals": rng.poisson(3, 51)})
    return engagement.read_calendar(frame, marks=["goals"])


@cache
def sessions(players=40):
    """Zero, one-second, missing and long durations; spend only with purchases; a category."""
    rng, rows = np.random.default_rng(0), []
    for player in range(players):
        time, pace = rng.uniform(0, 24 * 12), rng.uniform(10, 60)
        while time < 24 * 35:
            hours = rng.choice(
                [0, 1 / 3600, np.nan, rng.lognormal(1.2, 0.8)], p=[0.1, 0.1, 0.05, 0.75]
            )
            bought = rng.poisson(2) * (rng.random() < 0.4)
            spend = round(bought * rng.lognormal(1, 0.5), 2)
            mode, country = rng.choice(["solo", "team", "duel"]), "ab"[player % 2]
            rows.append((f"p{player:02}", time, time + hours, bought, spend, mode, country))
            time += (
                np.nan_to_num(hours) + 0.02 + rng.exponential(rng.choice([0.3, pace], p=[0.2, 0.8]))
            )
    frame = pd.DataFrame(
        rows, columns=["player", "time", "end", "purchases", "spend", "mode", "country"]
    )
    return frame.assign(time=at(frame["time"]), end=at(frame["end"]))


def read(frame, **options):
    columns = {"end": "end", "counts": ["purchases"], "amounts": ["spend"], "category": "mode"}
    defaults = {"attributes": ["country"], "calendar": matches()}
    return engagement.read_log(frame, player="player", time="time", **columns | defaults | options)


@cache
def whole():
    return read(sessions())


@cache
def past():
    return whole().before(CUT)


def model_of(log, spec, noise=0.25, edit=None):
    """A model with random weights around the marginal fit, and random player effects."""
    scaler, rng = Scaler.fit(log, spec), np.random.default_rng(0)
    weights = initial.initial_weights(spec, scaler, packing.stream(log, scaler, spec).rows, 0)
    weights = jax.tree.map(
        lambda x: np.array(x + noise * rng.normal(size=x.shape), x.dtype), weights
    )
    if edit:
        edit(weights, scaler)
    behaviours = len(scaler.schema.behaviours)
    effects = (noise * rng.normal(size=(behaviours, len(log.players)))).astype(
        scaler.scales.week.dtype
    )
    fitted = Fitted(
        Engine(spec, scaler, weights),
        log.players.astype(str),
        metrics.trained_until(log),
        effects,
        np.full(behaviours, 0.3),
        np.zeros((2, 1 + len(scaler.ticks))),
    )
    return engagement.Model(fitted, Constants.fit(log), pd.DataFrame({"epoch": []}))


@cache
def known(name):
    def not_at_the_last_moment(weights, scaler):
        weights["level"]["bias"][0] += 1.0 * bool(scaler.schema.levels)

    return model_of(past(), SPECS[name], edit=not_at_the_last_moment)
