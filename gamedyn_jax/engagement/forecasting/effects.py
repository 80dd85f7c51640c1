"""What single events do to later engagement (Appendix H)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from gamedyn_jax.core import devices
from gamedyn_jax.core.display import progress_bar
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_count
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.resolution import id_hashes
from gamedyn_jax.engagement.engine import counting, packing, replay
from gamedyn_jax.engagement.engine.packing import Position
from gamedyn_jax.engagement.engine.replay import Engine
from gamedyn_jax.engagement.engine.scaling import Profile
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.forecasting import summing
from gamedyn_jax.engagement.forecasting.futures import (
    Futures,
    Settings,
    Side,
    audiences,
    ordinary,
    start_of,
)
from gamedyn_jax.engagement.forecasting.rollout import Rollout
from gamedyn_jax.engagement.process.schema import ACTIVITY, OUTSIDE, Player


class Selection(NamedTuple):
    """Which events to take the effect of."""

    kind: str | None
    players: Sequence[Any] | None
    share: float
    shared_numbers: bool = True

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
        since = np.where(running, stream.time[before], np.nan)
        return Side(memory, player, position, since, None, omitted)

    return [side(0, after, None), side(1, before, np.where(outside, stream.time[chosen], np.nan))]


def _futures(
    fitted: Fitted,
    block: tuple[Log, packing.Stream, Player],
    chosen: np.ndarray,
    span: float,
    settings: Settings,
) -> Futures:
    """The futures with each chosen event and without it."""
    (log, stream, cast), engine = block, fitted.engine
    sides, time, player = (
        _sides(engine, stream, cast, chosen),
        stream.time[chosen],
        stream.rows.player[chosen],
    )
    group, targeted = audiences(fitted, log.calendar, log)
    if engine.schema.levels:
        # Each outside event that is left out makes a variant of its player's audience group.
        outside = stream.rows.kind[chosen] == OUTSIDE
        pairs, place = np.unique(
            [group[player[outside]], time[outside]], axis=1, return_inverse=True
        )
        without = group[player].copy()
        without[outside] = len(targeted) + place.ravel()
        if log.calendar is not None and outside.any():
            kept = log.calendar.time != pairs[1, :, None]
            targeted = np.vstack([targeted, targeted[pairs[0].astype(int)] & kept])
        rows = np.maximum.accumulate(stream.activity)[chosen] + 1
        at, profile = engine.scaler.periods.elapsed(time), Profile.of(log).take(player)
        at = np.ceil(at) - 1e-9 if engine.schema.once else at
        both = (np.tile(player, 2), np.tile(at, 2), np.append(rows, rows - ~outside))
        shares = np.split(counting.shares_at(engine, log, *both), 2, axis=1)
        for arm, variant in enumerate((group[player], without)):
            sides[arm] = sides[arm]._replace(
                start=start_of(engine.scaler, shares[arm], profile, time, variant)
            )
    times = np.array([time.min(), time.max() + span])
    scenarios = ordinary(fitted, times, [(log.calendar, targeted)], 1, None)
    keys = _keys(log, stream, chosen)
    return Futures(sides, [log.calendar] * 2, time, time + span, keys, scenarios, *settings)


def _differences(
    engine: Engine, futures: Futures, shared: bool, bar: Any, weight: float
) -> np.ndarray:
    """(2, quantities, starts): the mean difference between the arms, and its standard error."""

    def summary(sums: np.ndarray) -> np.ndarray:
        """Of the difference where there are two arms: its mean, and that mean's variance."""
        bar.update(weight * sums.shape[1] / 2 * sums.shape[2] / len(futures.origin))
        values = sums[:, 0] - sums[:, 1:].sum(1)
        return np.stack(jax.device_get([values.mean(-1), values.var(-1, ddof=1) / futures.paths]))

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
    *,
    settings: Settings,
    progress: bool,
) -> pd.DataFrame:
    """EC.10 for the selected events, counting only activities after the event."""
    engine, names = fitted.engine, summing.quantities(fitted.engine.schema)
    check_count("paths", settings.paths, least=2)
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
            chosen = selection.rows(block, stream, settings.seed)
            if not len(chosen):
                continue
            time, activity = stream.time[chosen], stream.activity[chosen]
            own = block, stream, devices.take(cast, players)
            futures, weight = (
                _futures(fitted, own, chosen, horizon, settings),
                100 * len(block) / len(log),
            )
            mean, error = _differences(engine, futures, selection.shared_numbers, bar, weight)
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
