"""A panel of attempts as the arrays that its likelihood reads."""

from typing import NamedTuple

import jax
import numpy as np

from gamedyn_jax.core.devices import bucket
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.process.attempts import MAX_LOSSES, Cells, Events, Situations, Visits

LOST, WON, QUIT = range(len(Events._fields))


class History(NamedTuple):
    """Every attempt and every quit, by player and in order. `event` is `LOST`, `WON` or `QUIT`."""

    at: Situations
    event: np.ndarray


def history(panel: Panel) -> History:
    """What each player did, one row at a time."""
    stuck = np.flatnonzero(~panel.finished)
    order = np.argsort(np.append(panel.owner, stuck), kind="stable")
    player = np.append(panel.owner, stuck)[order]
    level = np.append(panel.level, panel.completed[stuck] + 1)[order]
    losses = np.append(panel.losses.completed, panel.losses.unfinished[stuck])[order]
    ending = np.append(np.full(len(panel), WON), np.full(len(stuck), QUIT))[order]
    sizes = losses + ((ending == WON) | panel.quit[player])
    visit = np.repeat(np.arange(len(sizes)), sizes)
    before = np.arange(len(visit)) - (sizes.cumsum() - sizes)[visit]
    event = np.where(before < losses[visit], LOST, ending[visit])
    return History(Situations(level[visit], before, player[visit]), event)


def _rows(panel: Panel) -> tuple[np.ndarray, ...]:
    """The player, the row of the likelihood's table and the count of each term."""
    start, completed = Cells.offsets(panel.levels), panel.completed
    retried, begun = np.flatnonzero(panel.losses.completed), np.flatnonzero(completed)
    stuck = np.flatnonzero(~panel.finished)
    player = np.append(panel.owner[retried], stuck)
    index = np.append(panel.level[retried] - 1, completed[stuck])
    losses = np.append(panel.losses.completed[retried], panel.losses.unfinished[stuck])
    part = np.append(
        np.full(len(retried), start.passed), np.where(panel.quit[stuck], start.quit, start.waiting)
    )
    long = losses > MAX_LOSSES
    terms = [
        (player, part + np.minimum(losses, MAX_LOSSES) * panel.levels + index, 1),
        (player[long], start.further + index[long], losses[long] - MAX_LOSSES),
        (begun, start.cleared + completed[begun] - 1, 1),
    ]
    return tuple(np.hstack([np.stack(np.broadcast_arrays(*term)) for term in terms]))


def packed_size(panel: Panel) -> tuple[int, int]:
    """The players and the terms that `pack` makes room for, in one of a few shapes."""
    return bucket(len(panel.players)), bucket(len(_rows(panel)[0]))


def pack(panel: Panel, size: tuple[int, int] | None = None) -> Visits:
    """The panel's terms in order of player, padded to `size` with terms that count for nothing."""
    room, terms = size or packed_size(panel)
    player, cell, count = _rows(panel)
    order, padding = np.argsort(player, kind="stable"), (0, terms - len(player))
    return Visits(
        np.pad(player[order], padding, constant_values=room - 1).astype(np.int32),
        np.pad(cell[order], padding).astype(np.int32),
        np.pad(count[order], padding).astype(jax.dtypes.canonicalize_dtype(float)),
        np.arange(room) < len(panel.players),
    )
