"""What single events and whole calendars do to later engagement (Appendix H)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gamedyn_jax.core import devices
from gamedyn_jax.core.display import as_text
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_count
from gamedyn_jax.core.progress import progress_bar
from gamedyn_jax.core.sharding import Workers
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outside_events import Calendar
from gamedyn_jax.engagement.data.resolution import id_hashes
from gamedyn_jax.engagement.engine import packing, replay
from gamedyn_jax.engagement.engine.packing import Position
from gamedyn_jax.engagement.engine.replay import Engine
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.fitted.state import State
from gamedyn_jax.engagement.forecasting import summing
from gamedyn_jax.engagement.forecasting.forecast import extent
from gamedyn_jax.engagement.forecasting.reweighting import resampling
from gamedyn_jax.engagement.forecasting.rollout import Futures, Rollout, Side
from gamedyn_jax.engagement.process.schema import ACTIVITY, OUTSIDE, Player


class WhatIf(NamedTuple):
    """The change that another calendar makes.

    Each frame has `baseline`, `change`, the 90% interval `low` to `high` of the change over
    simulated futures, and `error`, the Monte Carlo standard error of `change`.
    """

    totals: pd.DataFrame
    daily: pd.DataFrame
    segments: pd.DataFrame

    def __repr__(self) -> str:
        facts = {
            row.quantity: f"{row.change:+,.1f} (90%: {row.low:+,.1f} to {row.high:+,.1f})"
            for row in self.totals.itertuples()
        }
        return as_text("What if", facts)


class Selection(NamedTuple):
    """Which events to take the effect of."""

    kind: str | None
    players: Sequence[Any] | None
    share: float

    def rows(self, block: Log, stream: packing.Stream, seed: int) -> np.ndarray:
        """The chosen rows: never a first activity, nor a session that is still running."""
        rows = stream.rows
        activity = rows.scored & ~rows.censored & (self.kind != "outside")
        outside = (rows.kind == OUTSIDE) & (self.kind != "activity")
        chosen = np.flatnonzero(activity | outside)
        draws = pd.util.hash_array(_keys(block, stream, chosen) + np.uint64(seed))
        return chosen[draws / 2.0**64 <= self.share]


def _keys(block: Log, stream: packing.Stream, rows: np.ndarray) -> np.ndarray:
    player = stream.rows.player[rows]
    place = (rows - stream.offsets[player]).astype(np.uint64)
    return pd.util.hash_array(id_hashes(block.players)[player] + place)


def _sides(engine: Engine, stream: packing.Stream, cast: Player, chosen: np.ndarray) -> list[Side]:
    """The histories with each chosen event and without it, as they stand when it happens."""
    rows = stream.rows
    outside = rows.kind[chosen] == OUTSIDE
    own = np.flatnonzero(stream.activity >= 0)
    last_own = own[np.searchsorted(own, chosen, side="right") - 1]
    # An outside event during a session is replayed from that session's start.
    running = outside & (rows.kind[last_own] != ACTIVITY)
    before = np.where(running, last_own, chosen)
    entries = np.append(np.flatnonzero(rows.kind == ACTIVITY), -1)
    after = np.where(outside, before, entries[np.searchsorted(entries[:-1], chosen)] + 1)
    memories = replay.replay(
        engine, stream, cast, lambda seen: seen.memory, np.append(after, before)
    )
    player = devices.take(cast, rows.player[chosen])

    def side(arm: int, row: np.ndarray, omitted: np.ndarray | None) -> Side:
        memory = devices.take(memories, slice(arm * len(chosen), (arm + 1) * len(chosen)))
        until = np.maximum(stream.time[before], stream.entered[row])
        position = Position(stream.entered[row], stream.quiet[row], until)
        return Side(
            memory, player, position, np.where(running, stream.time[before], np.nan), omitted
        )

    return [side(0, after, None), side(1, before, np.where(outside, stream.time[chosen], np.nan))]


def _differences(
    engine: Engine, futures: Futures, shared: bool, bar: Any, weight: float
) -> np.ndarray:
    """(2, quantities, starts): the mean difference between the arms, and its standard error."""

    def summary(sums: np.ndarray) -> np.ndarray:
        """Of the difference where there are two arms: its mean, and that mean's variance."""
        bar.update(weight * sums.shape[1] / 2 * sums.shape[2] / len(futures.origin))
        values = sums[:, 0] - sums[:, 1:].sum(1)
        return np.stack([values.mean(-1), values.var(-1, ddof=1) / futures.paths])

    def run(own: Futures) -> np.ndarray:
        return summing.in_order(summing.by_block(Rollout(engine, own), summary, smooth=True))

    if shared:
        mean, variance = run(futures)
    else:
        first, second = (
            run(
                futures._replace(
                    sides=[side], calendars=futures.calendars[:1], seed=2 * futures.seed + arm
                )
            )
            for arm, side in enumerate(futures.sides)
        )
        mean, variance = first[0] - second[0], first[1] + second[1]
    return np.stack([mean, np.sqrt(variance)])


def event_effects(
    fitted: Fitted,
    log: Log,
    horizon: float,
    selection: Selection,
    paths: int,
    seed: int,
    shared: bool,
    progress: bool,
    workers: Workers,
) -> pd.DataFrame:
    """EC.10 for the selected events, counting only activities after the event."""
    engine, names = fitted.engine, summing.quantities(fitted.engine.schema)
    paths, seed = check_count("paths", paths, least=2), check_count("seed", seed, least=0)
    if selection.kind not in (None, "activity", "outside") or not 0 < selection.share <= 1:
        raise InputError(
            "Give kind=None, 'activity' or 'outside', and a share above 0 and up to 1."
        )
    if selection.players is not None:
        wanted = np.atleast_1d(selection.players).astype(str)
        if len(strangers := np.setdiff1d(wanted, log.players.astype(str))):
            raise InputError(f"The log has no player {str(strangers[0])!r}. See `log.players`.")
        log = log.select(np.isin(log.players.astype(str), wanted))
    cast, frames = fitted.cast(log, np.inf), []
    with progress_bar(100, "Simulating effects", progress) as bar:
        for players, block in packing.blocks(log):
            stream = packing.stream(block, engine.scaler, engine.spec)
            chosen = selection.rows(block, stream, seed)
            if not len(chosen):
                continue
            time, activity = stream.time[chosen], stream.activity[chosen]
            futures = Futures(
                _sides(engine, stream, devices.take(cast, players), chosen),
                [log.calendar] * 2,
                time,
                time + horizon,
                _keys(block, stream, chosen),
                paths,
                seed,
                workers=workers,
            )
            mean, error = _differences(engine, futures, shared, bar, 100 * len(block) / len(log))
            columns = {
                "player": block.players[stream.rows.player[chosen]],
                "time": log.clock.show(np.where(activity >= 0, block.start[activity], time)),
                "kind": np.where(activity >= 0, "activity", "outside"),
            }
            for index, name in enumerate(names):
                columns |= {name: mean[index], f"{name}_error": error[index]}
            frames.append(pd.DataFrame(columns))
    if not frames:
        raise InputError("No event is selected. First activities and open sessions have no effect.")
    return pd.concat(frames, ignore_index=True)


def _future_of(other: Calendar | None, state: State) -> Calendar:
    """The state's past events, then those of `other` that come after, with marks known ahead."""
    assert state.calendar is not None
    now, own = float(state.until.max()), state.calendar
    time, marks = own.time[own.time < now], own.marks[own.time < now]
    if other is not None:
        other = other.on(state.clock).cut(now)
        frame = pd.DataFrame(other.marks, columns=list(other.names)).reindex(
            columns=list(own.names)
        )
        time = np.append(time, other.time[other.time >= now])
        marks = np.vstack([marks, frame.to_numpy()[other.time >= now]])
    return replace(own, time=time, marks=marks)


def what_if(
    fitted: Fitted,
    state: State,
    futures: Futures,
    other: Calendar | None,
    codes: np.ndarray,
    labels: pd.Index,
) -> WhatIf:
    """Simulate `futures` under their own calendar and under `other`, with shared random numbers."""
    engine = fitted.engine
    if engine.schema.outside is None:
        raise InputError(
            "The model was fitted without a calendar. Give one to `read_log`, and refit."
        )
    if other is not None and not isinstance(other, Calendar):
        raise InputError("Give a calendar from `read_calendar`, or None for no future events.")
    check_count("paths", futures.paths, least=2)
    calendars = [state.calendar, _future_of(other, state)]
    futures = futures._replace(sides=[*futures.sides] * 2, calendars=calendars)
    edges = state.clock.day_edges(*extent(futures))
    anchored = resampling(fitted, state, futures)
    sums = np.moveaxis(
        summing.by_group(Rollout(engine, futures), edges, codes, len(labels), anchored), 0, -2
    )
    quantity = pd.Index(summing.quantities(engine.schema), name="quantity")
    day = pd.Index(state.clock.show(edges[:-1]), name="day")

    def frame(arms: np.ndarray, *levels: pd.Index) -> pd.DataFrame:
        baseline, changed = arms.reshape(2, -1, futures.paths)
        change, low, high = summing.interval(changed - baseline)
        error = (changed - baseline).std(-1, ddof=1) / np.sqrt(futures.paths)
        columns = {
            "baseline": baseline.mean(-1),
            "change": change,
            "low": low,
            "high": high,
            "error": error,
        }
        return pd.DataFrame(columns, pd.MultiIndex.from_product([*levels, quantity])).reset_index()

    return WhatIf(
        frame(sums.sum((1, 2))),
        frame(sums.sum(1), day),
        frame(sums.sum(2), labels.rename("segment")),
    )
