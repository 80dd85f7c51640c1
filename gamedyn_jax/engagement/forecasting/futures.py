"""What to simulate: where each path starts, and the scenario that all players share in it."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_count, check_number
from gamedyn_jax.core.sharding import ALONE, Devices, Workers
from gamedyn_jax.engagement.data.outcomes import LEVEL
from gamedyn_jax.engagement.data.outside_events import Calendar
from gamedyn_jax.engagement.data.resolution import id_hashes
from gamedyn_jax.engagement.engine import wander
from gamedyn_jax.engagement.engine.packing import Position
from gamedyn_jax.engagement.engine.scaling import Profile, Scaler, real
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.fitted.state import State
from gamedyn_jax.engagement.process.chain import NEVER
from gamedyn_jax.engagement.process.counts import Start
from gamedyn_jax.engagement.process.network.network import LOOK_AHEAD, Memory
from gamedyn_jax.engagement.process.schema import Player

MOST_ACTIVITIES = 10_000
"""The default cap on one path's activities."""
SCENARIOS = 256
_MOST_SHIFTS = 1 << 24
"""Many audiences over many periods get fewer scenarios, so that their table is no larger."""


class Settings(NamedTuple):
    """How to simulate."""

    paths: int
    seed: int
    most: int = MOST_ACTIVITIES
    workers: Workers = ALONE
    level: float = LEVEL
    """The share of paths that an interval holds."""

    @classmethod
    def checked(
        cls,
        paths: int,
        seed: int,
        most: int = MOST_ACTIVITIES,
        *,
        devices: Devices = None,
        level: float = LEVEL,
    ) -> "Settings":
        """Refuse bad settings before any work is done."""
        most, level = (
            min(check_count("max_activities", most), 10_000_000),
            check_number("level", level, 0.01, 0.999),
        )
        return cls(
            check_count("paths", paths),
            check_count("seed", seed, least=0),
            most,
            Workers.of(devices),
            level,
        )


class Side(NamedTuple):
    """One arm of every start. Starts are on the last axes."""

    memory: Memory
    player: Player
    position: Position
    running: np.ndarray
    """When a session of unknown length started, or NaN."""
    start: Start | None
    omitted: np.ndarray | None = None
    """The time of an outside event that does not happen, or NaN."""


class Scenarios(NamedTuple):
    """What all players share. Path `p` of every player lives in scenario `p % scenarios`."""

    base: int
    """The tables' first period."""
    shifts: np.ndarray
    """(quantities, variants, scenarios, periods): of the counts, then of each mark per activity."""
    shocks: np.ndarray
    """(behaviours, scenarios): shifts of the network's logits."""
    arrivals: np.ndarray
    """(scenarios, periods)"""


class Futures(NamedTuple):
    """`paths` futures of each start, from `origin` to `end`."""

    sides: Sequence[Side]
    calendars: Sequence[Calendar | None]
    origin: np.ndarray
    end: np.ndarray
    keys: np.ndarray
    """A start's random numbers depend on its key and the seed alone."""
    scenarios: Scenarios
    paths: int
    seed: int
    most: int = MOST_ACTIVITIES
    workers: Workers = ALONE
    level: float = LEVEL

    def extent(self) -> np.ndarray:
        """The earliest origin and the latest end among all hosts' players."""
        return extent(self.origin, self.end, self.workers)


def extent(origin: np.ndarray, end: np.ndarray, workers: Workers) -> np.ndarray:
    """The earliest of all hosts' `origin`, and the latest of their `end`."""
    first, last = np.transpose(workers.gather((origin.min(), end.max())))
    return np.array([first.min(), last.max()])


def start_of(
    scaler: Scaler, shares: np.ndarray, profile: Profile, origin: np.ndarray, variant: np.ndarray
) -> Start:
    """Players who have these `shares` of the chain's states at `origin`."""
    period = scaler.periods.index(origin)
    begin = np.maximum(scaler.periods.elapsed(origin), scaler.after(profile.first))
    if scaler.schema.once:
        begin = np.ceil(begin - 1e-6)
    rest = np.log(np.maximum(period + 1 - begin, np.exp(NEVER))).astype(real())
    known = np.full(len(period), -1, np.int32)
    return Start(shares, scaler.cohort(profile), period, rest, variant.astype(np.int32), known)


def ordinary(
    fitted: Fitted,
    times: np.ndarray,
    variants: Sequence[tuple[Any, np.ndarray]],
    count: int,
    seed: int | None,
) -> Scenarios:
    """`count` scenarios over the extent `times`, in which only events make a difference.

    `variants` are calendars, each with a table of which events reach its groups. Without a `seed`,
    events have their estimated effects, and else effects that are drawn.
    """
    scaler, (first, last) = fitted.engine.scaler, fitted.engine.scaler.periods.index(times)
    index, groups = (
        np.arange(first, last + 2 + LOOK_AHEAD),
        sum(len(targeted) for _, targeted in variants),
    )
    count = int(np.clip(_MOST_SHIFTS // (groups * len(index)), 1, min(count, SCENARIOS)))
    shifts = np.zeros((1 + len(scaler.ticks), groups, count, len(index)), real())
    if scaler.events is not None:
        shifts_of = partial(
            scaler.events.shifts, draws=0 if seed is None else count, seed=seed or 0
        )
        each = [
            shifts_of(calendar, targeted, scaler.periods, index) for calendar, targeted in variants
        ]
        shifts += np.concatenate(each, axis=1)
        shifts[1:] -= shifts[:1]
    shocks = np.zeros((len(scaler.schema.behaviours), count))
    return Scenarios(int(first), shifts, shocks, np.zeros((count, len(index)), np.int32))


def _wandering(fitted: Fitted, scenarios: Scenarios, seed: int) -> Scenarios:
    """The scenarios with shared levels. Those that shift the network last for the whole path."""
    scaler, shocks = fitted.engine.scaler, scenarios.shocks.copy()
    for row, own in enumerate(fitted.wander.T):
        levels = wander.paths(own, scenarios.shifts.shape[2:], np.random.default_rng([seed, row]))
        lasting = np.log(np.exp(levels).mean(1))
        if row:
            sparse, gain = scaler.schema.marks[row - 1].sparse, scaler.gain[row - 1]
            normal = scaler.schema.marks[row - 1].law == "log-normal" and not sparse
            shocks[2 * row - sparse] = lasting * gain / (scaler.spread[row - 1] if normal else 1)
        elif scaler.schema.levels:
            scenarios.shifts[0] += levels
        else:
            shocks[0] = lasting
    return scenarios._replace(shocks=shocks)


def audiences(
    fitted: Fitted, calendar: Calendar | None, players: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Each player's group, and which events reach each group, where the model tells them apart."""
    if calendar is None or fitted.engine.scaler.events is None:
        return np.zeros(len(players.players), np.int32), np.ones((1, 0), bool)
    return calendar.audiences(players)


def futures_of(
    fitted: Fitted,
    state: State,
    end: np.ndarray,
    settings: Settings,
    *,
    others: Sequence[Calendar] = (),
    uncertain: bool = True,
) -> Futures:
    """Every player's futures from the end of their observation, with an arm for each calendar.

    Unless `uncertain`, the shared level and events' effects are as estimated in every path.
    """
    scaler, calendars, sides = fitted.engine.scaler, [state.calendar, *others], []
    variants: list[tuple[Any, np.ndarray]] = []
    for calendar in calendars:
        group, targeted = audiences(fitted, calendar, state)
        variant, start = group + sum(len(own) for _, own in variants), None
        if state.belief is not None:
            start = start_of(scaler, state.belief.shares, state.profile, state.until, variant)
        sides.append(Side(state.memory, state.player, state.position, state.running, start))
        variants.append((calendar, targeted))
    times, seed = extent(state.until, end, settings.workers), settings.seed
    scenarios = ordinary(fitted, times, variants, settings.paths, seed if uncertain else None)
    if uncertain:
        scenarios = _wandering(fitted, scenarios, seed)
    return Futures(
        sides, calendars, state.until, end, id_hashes(state.players), scenarios, *settings
    )


def needs_levels(fitted: Fitted, what: str) -> None:
    """Refuse a question that only a model with a chain can answer."""
    if not fitted.engine.schema.levels:
        raise InputError(
            f"{what} needs a model with hidden levels. Fit again with the default `Spec`, on a "
            "log that observes its players until a common end, three days or more after it begins."
        )
