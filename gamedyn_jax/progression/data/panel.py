"""The operations, and the attempts, that each player spent on each level."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gamedyn_jax.core.display import as_html, as_text
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_count


def checked_points(points: ArrayLike, levels: int | None = None) -> np.ndarray:
    """A schedule as float64: one positive, finite number for each level."""
    try:
        schedule = np.asarray(points, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"points must be numbers, one per level: {error}") from error
    if schedule.ndim != 1 or (levels is not None and len(schedule) != levels):
        raise InputError(
            f"points has shape {schedule.shape}. Give one number for each level"
            + (f" of the game's {levels}, the warm-up included." if levels else ".")
        )
    bad = np.flatnonzero(~(np.isfinite(schedule) & (schedule > 0)))
    if len(bad):
        raise InputError(
            f"points must be positive and finite, but level {bad[0] + 1} has {schedule[bad[0]]}."
        )
    return schedule


class Losses(NamedTuple):
    """Lost attempts: on each entry of `operations`, and on each player's unfinished level."""

    completed: np.ndarray
    unfinished: np.ndarray


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False, repr=False)
class Panel:
    """A ragged table of completed levels. `read_panel` makes one.

    Player `i` completed levels 1, 2, ... with `operations[offsets[i]:offsets[i + 1]]`.
    Under `jax.jit` a panel is a constant.

    Attributes:
        players: Ids as the user gave them, in the order of every `(players,)` array.
        offsets: `(players + 1,)` integers into `operations`.
        operations: Positive float64, by player and then level (O in Eq. 1).
        points: `(levels,)` points that each level requires (G), or None without a schedule.
        levels: The game's length.
        active: `(players,)` booleans, true for those who have not quit yet.
        cleaning: How often each reading rule applied.
        lost: The attempts that were lost, in a panel that was read with `completed`.
        spreads: `(levels,)` units of log efficiency, in a panel from `model.read`. None means 1.
    """

    players: np.ndarray
    offsets: np.ndarray
    operations: np.ndarray
    points: np.ndarray | None
    levels: int
    active: np.ndarray
    cleaning: dict[str, int] = field(default_factory=dict)
    lost: Losses | None = None
    spreads: np.ndarray | None = None

    def __post_init__(self) -> None:
        check_count("levels", self.levels)
        if self.points is not None:
            object.__setattr__(self, "points", checked_points(self.points, self.levels))
        if self.completed.max(initial=0) > self.levels:
            raise InputError(
                f"A player completed {self.completed.max()} levels of a {self.levels}-level game. "
                "Set levels= to the game's length."
            )
        if not np.all(np.isfinite(self.operations) & (self.operations > 0)):
            raise InputError("Operations must be positive and finite on every completed level.")

    def __len__(self) -> int:
        """The number of completed levels, over all players."""
        return len(self.operations)

    @property
    def completed(self) -> np.ndarray:
        """`(players,)` levels completed."""
        return np.diff(self.offsets)

    @property
    def finished(self) -> np.ndarray:
        """`(players,)` whether the last level was completed."""
        return self.completed == self.levels

    @property
    def quit(self) -> np.ndarray:
        """`(players,)` whether the player declined the level after their last."""
        return ~self.active & ~self.finished

    @property
    def owner(self) -> np.ndarray:
        """The player's index for each entry of `operations`."""
        return np.repeat(np.arange(len(self.players)), self.completed)

    @property
    def level(self) -> np.ndarray:
        """The level, from 1, for each entry of `operations`."""
        return np.arange(len(self)) - np.repeat(self.offsets[:-1], self.completed) + 1

    @property
    def losses(self) -> Losses:
        """`lost`, for those who cannot do without it."""
        if self.lost is None:
            raise InputError(
                "This needs won and lost attempts, but the panel has only completed levels. "
                "Read a table of attempts with read_panel(..., completed=)."
            )
        return self.lost

    @property
    def attempts(self) -> np.ndarray:
        """`(players,)` attempts made, won or lost."""
        lost = np.bincount(self.owner, self.losses.completed, len(self.players)).astype(int)
        return self.completed + lost + self.losses.unfinished

    def schedule(self) -> np.ndarray:
        """`points`, or else each level's median operations (the last known, past everyone)."""
        if self.points is not None:
            return self.points
        medians = pd.Series(self.operations).groupby(self.level).median()
        return medians.reindex(range(1, self.levels + 1)).ffill().fillna(1.0).to_numpy()

    def select(self, players: ArrayLike) -> "Panel":
        """The players at these positions, or under this mask."""
        index = np.arange(len(self.players))[np.asarray(players)]
        completed = self.completed[index]
        offsets = np.concatenate([[0], np.cumsum(completed)])
        rows = np.arange(offsets[-1]) + np.repeat(self.offsets[index] - offsets[:-1], completed)
        return replace(
            self,
            players=self.players[index],
            offsets=offsets,
            operations=self.operations[rows],
            active=self.active[index],
            lost=self.lost and Losses(self.lost.completed[rows], self.lost.unfinished[index]),
        )

    def to_frame(self) -> pd.DataFrame:
        """By completed level: player, level, operations, active; any attempts and points."""
        owner, level = self.owner, self.level
        frame = pd.DataFrame(
            {
                "player": self.players[owner],
                "level": level,
                "operations": self.operations,
                "active": self.active[owner],
            }
        )
        if self.lost:
            frame["attempts"] = self.lost.completed + 1
        return frame if self.points is None else frame.assign(points=self.points[level - 1])

    def summary(self) -> pd.Series:
        """What the panel holds, and how often each reading rule applied."""
        counts = {
            "players": len(self.players),
            "levels": self.levels,
            "completed levels": len(self),
            "furthest level": self.completed.max(initial=0),
            "quit": self.quit.sum(),
            "still active": (self.active & ~self.finished).sum(),
            "finished": self.finished.sum(),
        }
        if self.lost:
            counts["attempts"] = self.attempts.sum()
        return pd.Series(counts | self.cleaning, name="count", dtype="int64")

    def __repr__(self) -> str:
        return as_text("Panel", self.summary().to_dict())

    def _repr_html_(self) -> str:
        return as_html("Panel", self.summary().to_dict())
