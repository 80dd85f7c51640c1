"""The tables that all paths of a simulation share, in the form that the simulator reads."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gamedyn_jax.core import devices
from gamedyn_jax.engagement.engine.replay import Engine
from gamedyn_jax.engagement.engine.scaling import real
from gamedyn_jax.engagement.forecasting.futures import SCENARIOS, Futures
from gamedyn_jax.engagement.process.counts import Conditions
from gamedyn_jax.engagement.process.lanes import World
from gamedyn_jax.engagement.process.network.network import LOOK_AHEAD


class Tables(NamedTuple):
    """Padded to a few sizes, so that most simulations share one compiled program."""

    origin: float
    """The time from which the simulator counts."""
    world: World
    conditions: Conditions
    upcoming: list[np.ndarray]
    """For each arm, the places of every start's next and omitted events."""
    periods: int
    """How many periods' counts a path needs; none without a chain."""


def _scenario_marks(times: np.ndarray, marks: np.ndarray, seed: int) -> np.ndarray:
    """(marks, scenarios, events), with unknown marks copied from random events that have them all.

    The draw depends on the event's time, so two calendars agree on the events that they share.
    """
    known = np.flatnonzero(~np.isnan(marks).any(0))
    if not len(known):
        return np.repeat(np.nan_to_num(marks)[:, None], SCENARIOS, axis=1)
    salts = np.random.default_rng(seed).integers(1 << 63, size=(SCENARIOS, 1), dtype=np.uint64)
    draws = pd.util.hash_array((times.view(np.uint64) ^ salts).ravel()) % np.uint64(len(known))
    donors = marks[:, known[draws.reshape(SCENARIOS, -1)]]
    return np.where(np.isnan(marks[:, None]), donors, marks[:, None])


def _events(engine: Engine, futures: Futures, origin: float) -> tuple[Any, Any, list[np.ndarray]]:
    """The arms' calendars end to end, as times and marks, and `Tables.upcoming`."""
    times: list[np.ndarray] = []
    marks, upcoming = [], []
    for side, calendar in zip(futures.sides, futures.calendars, strict=True):
        own, values = engine.scaler.calendar(calendar)
        first, last = np.searchsorted(
            own, [side.position.until.min(), max(futures.end.max(), side.position.until.max())]
        )
        drawn = _scenario_marks(own, values, futures.seed)[..., first:last]
        own = own[first:last]
        omitted = np.full(len(futures.origin), np.nan) if side.omitted is None else side.omitted
        places = sum(x.size for x in times) + np.searchsorted(own, [side.position.until, omitted])
        places[1, np.isnan(omitted)] = -1
        upcoming.append(places.astype(np.int32))
        times.append(np.append((own - origin) / engine.scaler.unit, np.inf).astype(real()))
        marks.append(devices.pad(drawn, len(own) + 1))
    size = max(devices.bucket(sum(map(len, times))), 256)
    padded = (
        devices.pad(devices.join(times), size, mode="edge"),
        devices.pad(devices.join(marks), size),
    )
    return *padded, upcoming


def _flat(table: np.ndarray, dtype: Any) -> np.ndarray:
    """The last three axes as one."""
    size = int(np.prod(table.shape[-3:]))
    flat = table.reshape(*table.shape[:-3], size).astype(dtype)
    return devices.pad(flat, 1 << 2 * max(-(-size.bit_length() // 2), 9))


def tables(engine: Engine, futures: Futures) -> Tables:
    """Those of `futures`."""
    scaler, origin, (base, shifts, shocks, arrivals) = (
        engine.scaler,
        float(futures.origin.min()),
        futures.scenarios,
    )
    times, marks, upcoming = _events(engine, futures, origin)
    scenarios, periods = (np.int32(size) for size in shifts.shape[2:])
    edges = (scaler.periods.start(base + np.arange(periods + 1)) - origin) / scaler.unit
    edges = devices.pad(edges, devices.bucket(len(edges) + 1, 512), constant_values=np.inf)
    boosts = (
        _flat(shifts[1:], real()) if scaler.events else np.zeros((len(scaler.ticks), 1), real())
    )
    shocks = devices.pad(shocks.astype(real()), SCENARIOS)
    world = World(times, marks, shocks, edges.astype(real()), boosts, periods, scenarios)
    flat = _flat(shifts[0], real()), _flat(arrivals[None], np.int32)
    longest = int((scaler.periods.index(futures.end) - scaler.periods.index(futures.origin)).max())
    needed = longest + 1 + LOOK_AHEAD * engine.schema.timed if engine.schema.levels else 0
    return Tables(
        origin, world, Conditions(*flat, np.int32(base), periods, scenarios), upcoming, needed
    )
