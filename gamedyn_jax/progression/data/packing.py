"""A panel as the arrays that the likelihood reads. Nothing here depends on a parameter."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from gamedyn_jax.core.devices import bucket
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.process.attempts import Visits
from gamedyn_jax.progression.process.beliefs import Beliefs, first_beliefs, observe
from gamedyn_jax.progression.process.likelihood import Data, Moments
from gamedyn_jax.progression.process.parameters import Parameters
from gamedyn_jax.progression.process.solver import TILE, States
from gamedyn_jax.progression.process.spec import Spec

# A level's spread is shrunk toward the game's by this many players.
SPREAD_PLAYERS = 30


class Survivors(NamedTuple):
    """The players who completed `level`, and what they believe then."""

    level: int
    players: np.ndarray
    beliefs: Beliefs


def check_panel(panel: object, spec: object) -> None:
    """Refuse a panel and spec that cannot go together."""
    if not isinstance(panel, Panel):
        raise InputError(f"Expected a Panel, not {type(panel).__name__}. Use read_panel first.")
    if not isinstance(spec, Spec):
        raise InputError(f"Expected a progression.Spec, not {type(spec).__name__}.")
    if spec.attempts:
        panel.losses  # noqa: B018
    if spec.warmup >= panel.levels:
        raise InputError(
            f"A warm-up of {spec.warmup} levels leaves nothing of a {panel.levels}-level game. "
            "Give Spec a smaller warmup."
        )


def spec_for(panel: Panel, spec: Spec | None) -> Spec:
    """The spec under which to fit `panel`, checked, with what it left open settled."""
    spec = Spec() if spec is None else spec
    if isinstance(panel, Panel) and isinstance(spec, Spec):
        spec = spec.given(attempts=panel.lost is not None)
    check_panel(panel, spec)
    alike = spec.weighs_effort and panel.points is None and len(set(spec.expectations)) == 1
    return replace(spec, shared_tastes=True) if alike and spec.shared_tastes is None else spec


def measured(panel: Panel, by_spread: bool, points: np.ndarray | None = None) -> Panel:
    """The panel with `points` or its own schedule, and `by_spread` with its levels' spreads.

    A spread is the mean distance of log operations from their median, over that of all levels. It
    is a unit only where log efficiency is that distance: where the points are the medians.
    """
    schedule = panel.schedule()
    if points is not None and not np.array_equal(points, schedule):
        return replace(panel, points=points)
    if not by_spread or panel.points is not None:
        return replace(panel, points=schedule)
    index, distance = panel.level - 1, np.abs(log_efficiency(panel, schedule)) + 1e-9
    total = np.bincount(index, distance * len(distance) / distance.sum(), panel.levels)
    players = np.bincount(index, minlength=panel.levels)
    # Where nearly all need the same operations, the few others are not extreme for that.
    spreads = np.maximum((total + SPREAD_PLAYERS) / (players + SPREAD_PLAYERS), 1 / 3)
    return replace(panel, points=schedule, spreads=spreads)


def log_efficiency(panel: Panel, points: np.ndarray) -> np.ndarray:
    """`ln A = ln G - ln O` for each entry of `panel.operations`, in units of any spreads."""
    index = panel.level - 1
    found = np.log(points)[index] - np.log(panel.operations)
    return found if panel.spreads is None else found / panel.spreads[index]


def survivors_by_level(panel: Panel, spec: Spec, points: np.ndarray) -> Iterator[Survivors]:
    """Observed beliefs after each level from the warm-up's last, while anyone is left."""
    efficiency, completed = log_efficiency(panel, points), panel.completed
    players = np.flatnonzero(completed >= 1)
    beliefs = first_beliefs(efficiency[panel.offsets[players]], spec.belief_weight)
    for level in range(1, completed.max(initial=0) + 1):
        if level >= spec.warmup:
            yield Survivors(level, players, beliefs)
        stay = completed[players] > level
        players = players[stay]
        beliefs = observe(
            Beliefs(*(field[stay] for field in beliefs)),
            efficiency[panel.offsets[players] + level],
        )


def decision_counts(panel: Panel, spec: Spec) -> np.ndarray:
    """`(players,)` play-or-quit decisions after the warm-up."""
    if spec.attempts:
        return np.maximum(panel.attempts - 1 + panel.quit, 0)
    return np.where(panel.completed >= spec.warmup, panel.completed - spec.warmup + panel.quit, 0)


def evidence(panel: Panel, spec: Spec) -> np.ndarray:
    """`(players,)` how much each player tells the model: their decisions, or their attempts."""
    return panel.attempts if spec.attempts else decision_counts(panel, spec)


def efficiency_moments(panel: Panel, spec: Spec, points: np.ndarray) -> Moments:
    """Each player's sufficient statistics for Eq. 4 over the levels after the warm-up."""
    efficiency, level = log_efficiency(panel, points), panel.level
    rows = np.flatnonzero(level > spec.warmup)
    owner, x, y = panel.owner[rows], efficiency[rows - 1], efficiency[rows]

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(owner, values, len(panel.players)).astype(float)

    count = total(np.ones(len(rows)))
    mean_x, mean_y = total(x) / np.maximum(count, 1), total(y) / np.maximum(count, 1)
    x, y = x - mean_x[owner], y - mean_y[owner]
    units = 0 * count if panel.spreads is None else total(np.log(panel.spreads)[level[rows] - 1])
    return Moments(count, mean_x, mean_y, total(x * x), total(x * y), total(y * y), units)


def padded_size(decisions: int) -> int:
    """A number of decisions rounded up to whole tiles, in one of a few shapes."""
    return TILE * bucket(-(-decisions // TILE), smallest=4)


def blank_states(size: int, spec: Spec, points: np.ndarray) -> States:
    """`size` padding decisions, to be filled in."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    return States(
        Beliefs(*np.ones((len(Beliefs._fields), 1, size), dtype)),
        np.full(size, len(points) - spec.warmup + 1, np.int32),  # type: ignore[arg-type]
        np.log(points[spec.warmup :]).astype(dtype),  # type: ignore[arg-type]
    )


def packed_size(panel: Panel, spec: Spec) -> tuple[int, int]:
    """The players and the decisions that `pack` makes room for."""
    return bucket(len(panel.players)), padded_size(int(decision_counts(panel, spec).sum()))


def pack(
    panel: Panel,
    spec: Spec,
    points: np.ndarray | None = None,
    size: tuple[int, int] | None = None,
) -> Data:
    """The panel's decisions in order of level, padded to `size` (players, decisions) or a bucket.

    `points` defaults to `panel.schedule()`.
    """
    check_panel(panel, spec)
    points = panel.schedule() if points is None else points
    room, decisions = size or packed_size(panel, spec)
    states = blank_states(decisions, spec, points)
    player, played = np.full(decisions, room, np.int32), np.zeros(decisions, bool)
    completed, quit, filled = panel.completed, panel.quit, 0
    for level, players, beliefs in survivors_by_level(panel, spec, points):
        plays = completed[players] > level
        decides = plays | quit[players]
        rows = slice(filled, filled := filled + decides.sum())
        states.step[rows] = level + 1 - spec.warmup
        player[rows], played[rows] = players[decides], plays[decides]
        for packed, field in zip(states.beliefs, beliefs, strict=True):
            packed[0, rows] = field[decides]
    moments = np.zeros((len(Moments._fields), room), states.log_points.dtype)
    moments[:, : len(panel.players)] = efficiency_moments(panel, spec, points)
    return Data(
        states, player, played, Moments(*moments), np.bincount(player, minlength=room)[:room] > 0
    )


def pad_players(parameters: Parameters, data: Data | Visits) -> Parameters:
    """Parameters that vary by player, with rows for the padding of `data`."""

    def pad(value: Any) -> Any:
        if value.ndim == 1:
            return value
        return value[np.minimum(np.arange(len(data.present)), len(value) - 1)]

    return jax.tree.map(pad, parameters)
