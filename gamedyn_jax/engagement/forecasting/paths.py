"""Simulated futures as a row per activity, and how a simulated log compares with the original."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from gamedyn_jax.core import devices
from gamedyn_jax.core.errors import FitError
from gamedyn_jax.core.limits import check_limit
from gamedyn_jax.engagement.data import outcomes
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.engine import packing
from gamedyn_jax.engagement.engine.replay import Engine
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.fitted.state import State
from gamedyn_jax.engagement.fitted.updating import state_of
from gamedyn_jax.engagement.forecasting.futures import Futures, Settings, futures_of
from gamedyn_jax.engagement.forecasting.rollout import NOT_FINITE, Block, Rollout, Rounds
from gamedyn_jax.engagement.process.counts import most_jobs
from gamedyn_jax.engagement.process.lanes import Drawn


def _first_activities(log: Log) -> Log:
    """Each player's first activity, observed until it starts or for as long as it is open."""
    first = packing.with_activities(log, log.offsets[:-1], np.arange(len(log.offsets)))
    return replace(first, until=np.where(first.open, log.until, first.start), outcomes=None)


class _Activities(NamedTuple):
    """Simulated activities, in the log's units. A path's come in order of time."""

    start: np.ndarray
    path: np.ndarray
    first: np.ndarray
    time: np.ndarray
    gap: np.ndarray
    busy: np.ndarray
    values: np.ndarray


def _started(engine: Engine, futures: Futures, drawn: Drawn, block: Block) -> _Activities:
    """The block's activities among one device's rounds."""
    at, scaler = np.nonzero(drawn.started & block.jobs.holds(drawn.job)), engine.scaler
    place, path = np.divmod(drawn.job[at] - block.jobs.first, futures.paths)
    time, gap, busy = (
        scaler.unit * x[at].astype(float) for x in (drawn.time, drawn.gap, drawn.busy)
    )
    ticks = np.append(scaler.ticks, [1.0] * bool(engine.schema.labels))
    values = drawn.values[at[0], :, at[1]].T * ticks[:, None]
    if not np.isfinite(values).all():
        raise FitError(NOT_FINITE)
    start = block.starts[place]
    return _Activities(
        start, path, drawn.previous[at] < 0, futures.origin[start] + time, gap, busy, values
    )


def activities(engine: Engine, state: State, futures: Futures) -> pd.DataFrame:
    """player, path, time, then end and hours for sessions, each mark, and the category."""
    check_limit(
        "simulated rows", len(futures.origin) * futures.paths, "Ask for fewer paths or players."
    )
    rollout = Rollout(engine, futures)

    def started(rounds: Rounds) -> list[_Activities]:
        parts = []
        for block, drawn in rounds:
            if drawn is not None:
                parts.append(_started(engine, futures, jax.device_get(drawn), block))
            check_limit("simulated rows", rollout.events, "Ask for fewer paths, or use `forecast`.")
        return parts

    drawn = devices.join(rollout.run(most_jobs(), started))
    job = drawn.start * futures.paths + drawn.path
    drawn, job = devices.take((drawn, job), np.argsort(job, kind="stable"))
    # Adding up the gaps in float64 keeps short ones exact, however long the horizon.
    steps = np.where(drawn.first, drawn.time, drawn.gap + np.roll(drawn.busy, 1))
    time = pd.Series(steps).groupby(job).cumsum().to_numpy()
    time = np.minimum(time, futures.end[drawn.start] - 1e-7 * engine.scaler.unit)
    if grid := engine.scaler.grid:
        anchor = state.position.quiet[drawn.start]
        time = anchor + grid * np.round((time - drawn.gap % grid - anchor) / grid)
    schema = engine.schema
    columns = {
        "player": state.players[drawn.start],
        "path": drawn.path,
        "time": state.clock.show(time),
    }
    if schema.timed:
        columns["end"] = state.clock.show(time + drawn.values[0])
    columns |= {mark.name: drawn.values[i] for i, mark in enumerate(schema.marks)}
    if schema.labels:
        columns[str(schema.category)] = np.array(schema.labels)[drawn.values[-1].astype(int)]
    return pd.DataFrame(columns)


def _with_first(first: Log, later: pd.DataFrame, paths: int) -> pd.DataFrame:
    """Simulated activities with each player's real first one put before each path."""
    given = first.to_frame()
    if first.duration is not None:
        given["end"] = first.clock.show(first.start + first.duration)
    given = given.merge(pd.DataFrame({"path": np.arange(paths)}), how="cross")
    both = pd.concat([given[later.columns], later], ignore_index=True)
    order = np.lexsort([both["path"], pd.Index(first.players).get_indexer(both["player"])])
    return both.iloc[order].reset_index(drop=True)


def again(fitted: Fitted, log: Log, horizon: Any, settings: Settings) -> pd.DataFrame:
    """The log simulated anew from each player's first activity, as in Appendix E."""
    cast, first = fitted.cast(log, None), _first_activities(log)
    end = (
        log.until
        if horizon is None
        else first.start + fitted.engine.scaler.horizon(log.clock, horizon)
    )
    state = state_of(fitted, first, cast)
    futures = futures_of(fitted, state, end, settings, uncertain=False)
    return _with_first(first, activities(fitted.engine, state, futures), settings.paths)


def comparison(log: Log, simulated: pd.DataFrame) -> pd.DataFrame:
    """Table EC.2: means and standard deviations per activity and per player, side by side."""
    original = pd.DataFrame(outcomes.quantities(log), index=range(len(log)))
    names = [name for name in original if name in simulated]
    columns = {}
    for source, table, keys in (
        ("simulated", simulated[names], [simulated["player"], simulated["path"]]),
        ("original", original[names], [log.owner]),
    ):
        totals = (
            table.fillna(table.mean())
            .assign(activities=1)[["activities", *names]]
            .groupby(keys)
            .sum()
        )
        for statistic, name in (("mean", "mean"), ("std", "sd")):
            parts = {
                "activity": getattr(table, statistic)(),
                "player": getattr(totals, statistic)(),
            }
            columns[f"{source}_{name}"] = pd.concat(parts, names=["level", "quantity"])
    frame = pd.DataFrame(columns).reset_index()
    return frame.assign(difference=frame["simulated_mean"] / frame["original_mean"] - 1)
