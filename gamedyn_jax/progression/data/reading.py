"""`read_panel`: from a table of completed levels, or of attempts, to a validated `Panel`."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gamedyn_jax.core.columns import read_flags, read_ids, read_numbers
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_count
from gamedyn_jax.core.tables import Table, read_table
from gamedyn_jax.progression.data.panel import Losses, Panel, checked_points

_ATTEMPT_SHARE = 0.05  # of levels played with several different rows, in a log of attempts
_FILL = "Fill them in or remove the rows."


def read_panel(
    source: Any,
    *,
    player: str = "player",
    level: str = "level",
    operations: str | None = "operations",
    points: str | ArrayLike | None = None,
    levels: int | None = None,
    active: str | None = None,
    completed: str | None = None,
    attempts: bool | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> Panel:
    """Read a path or a data frame with one row per completed level, or one per attempt.

    Args:
        player, level: The columns of ids and of levels, counted from 1 or from 0.
        operations: The column of effort, such as moves. A level's rows are summed. With None,
            the effort is the number of attempts.
        points: What each level requires: a column, one number per level, or None.
        levels: The game's length, unless `points` has one number per level.
        active: A column that is true for players who have not quit yet.
        completed: A column that is true for attempts that passed the level. The panel then keeps
            the losses, also on a level that was never passed, and needs no column of operations.
        attempts: Whether rows are attempts, so that identical ones are not duplicates. By default
            they are if `completed` is given, or if 5% of the levels played have differing rows.
        decimal, encoding: As in `read_log`.
    """
    schedule = None if points is None or isinstance(points, str) else checked_points(points)
    if levels is None and schedule is None:
        raise InputError(
            "The game's length cannot be told from how far players got. "
            "Give `levels`, or `points` with one number per level."
        )
    levels = check_count("levels", np.size(schedule) if levels is None else levels)  # type: ignore[arg-type]
    optional = completed is not None and operations == "operations"
    named = [None if optional else operations, points, active, completed]
    table = read_table(source, [player, level, *(n for n in named if isinstance(n, str))], encoding)
    if optional and "operations" not in (name.strip().casefold() for name in table.names):
        operations = None
    if not table.size:
        raise InputError("The table has no rows. Give one with at least one completed level.")
    codes, players = read_ids(table, player)
    step, first_level = _read_levels(table, level, levels, decimal)
    effort = np.ones(table.size)
    if operations is not None:
        effort = read_numbers(table, operations, decimal)
        table.refuse(operations, np.isnan(effort), "has rows without operations", _FILL)
        table.refuse(operations, effort < 0, "has negative operations", "Correct these rows.")
    passed = np.ones(table.size, bool)
    if completed is not None:
        outcome = read_flags(table, completed)
        table.refuse(completed, np.isnan(outcome), "has attempts without an outcome", _FILL)
        passed = outcome > 0

    visits = _Visits(codes * np.int64(levels) + step, effort)
    if attempts is None and (operations is None or completed is not None):
        attempts = True
    cleaning = {"rows read": table.size}
    cleaning |= visits.drop_duplicates(
        table, [player, level], attempts, None if completed is None else passed
    )
    owner, reached = codes[visits.first_rows], step[visits.first_rows]
    wins, losses, total = (visits.reduce(np.add, each) for each in (passed, ~passed, effort))
    done = wins > 0
    done_before = np.append(False, done[:-1] & (owner[1:] == owner[:-1]))
    follows = np.append(False, np.diff(reached) == 1) & done_before
    table.refuse(
        level,
        visits.rows((reached > 0) & ~follows),
        f"has a skipped level: the player never completed the level before (the first is "
        f"{first_level})",
        "Add the missing levels, or leave these players out.",
    )
    table.refuse(
        str(operations),
        visits.rows(done & (total == 0)),
        "has levels completed with zero operations",
        "Correct them, or count every level as at least one operation.",
    )
    sizes = np.bincount(owner[done], minlength=len(players))
    unfinished = np.bincount(owner[~done], losses[~done], len(players)).astype(int)
    cleaning |= {
        "replayed levels summed": int((wins > 1).sum()),
        "unfinished last levels": int((~done).sum()),
        "levels counted from 0": int(first_level == 0),
        "one-level players": int((sizes == 1).sum()),
    }
    if isinstance(points, str):
        schedule, filled = _read_schedule(table, points, step, levels, decimal)
        cleaning["levels given the nearest known points"] = filled
    return Panel(
        players=players,
        offsets=np.append(0, np.cumsum(sizes)),
        operations=total[done],
        points=schedule,
        levels=levels,
        active=np.zeros(len(players), bool)
        if active is None
        else _read_active(table, active, codes, step),
        cleaning=cleaning,
        lost=None if completed is None else Losses(losses[done], unfinished),
    )


class _Visits:
    """The table's rows grouped by player and level, in an order that row order does not change."""

    def __init__(self, key: np.ndarray, effort: np.ndarray) -> None:
        self.key = key
        self._group(np.argsort(key))
        shared = self._shared()
        rows = self.order[shared]
        self.order[shared] = rows[np.lexsort([effort[rows], key[rows]])]

    def _group(self, order: np.ndarray) -> None:
        self.order = order
        self.firsts = np.flatnonzero(np.diff(self.key[order], prepend=-1))

    def _shared(self) -> np.ndarray:
        sizes = np.diff(self.firsts, append=len(self.order))
        return np.flatnonzero(np.repeat(sizes > 1, sizes))

    @property
    def first_rows(self) -> np.ndarray:
        """One row of each visit."""
        return self.order[self.firsts]

    def reduce(self, how: np.ufunc, values: np.ndarray) -> np.ndarray:
        """A column combined over each visit's rows."""
        return how.reduceat(values[self.order], self.firsts)

    def rows(self, visits: np.ndarray) -> np.ndarray:
        """A mask over visits as a mask over the table's rows."""
        mask = np.zeros(len(self.key), bool)
        mask[self.order] = np.repeat(visits, np.diff(self.firsts, append=len(self.order)))
        return mask

    def drop_duplicates(
        self, table: Table, keys: list[str], attempts: bool | None, passed: np.ndarray | None
    ) -> dict[str, int]:
        """Drop rows that repeat another in every column, unless they can be equal attempts."""
        shared = self.order[self._shared()]
        copies = np.zeros(len(self.key), bool)
        copies[shared] = table.repeated(shared, self.key[shared], keys)
        if attempts is None:
            attempts = (self.reduce(np.add, ~copies) > 1).mean() >= _ATTEMPT_SHARE
        dropped = copies
        if attempts:
            dropped = copies & (False if passed is None else passed)
        if dropped.any():
            self._group(self.order[~dropped[self.order]])
        return {
            "exact duplicates dropped": int(dropped.sum()),
            "exact duplicates kept as attempts": int((copies & ~dropped).sum()),
        }


def _read_levels(
    table: Table, name: str, levels: int, decimal: str | None
) -> tuple[np.ndarray, int]:
    """Each row's level counted from 0, and what the table calls the first level."""
    level = read_numbers(table, name, decimal, whole=True)
    table.refuse(name, np.isnan(level), "has rows without a level", _FILL)
    table.refuse(name, level < 0, "has negative levels", "Count levels from 1 or from 0.")
    first = int(level.min() > 0)
    table.refuse(
        name,
        level - first >= levels,
        f"has a level beyond the game's length of {levels} (counted from {first})",
        "Set `levels` to the game's length, or remove the rows.",
    )
    return (level - first).astype(np.int32), first


def _read_schedule(
    table: Table, name: str, step: np.ndarray, levels: int, decimal: str | None
) -> tuple[np.ndarray, int]:
    """Each level's points, and how many levels had to take the nearest earlier level's."""
    points = read_numbers(table, name, decimal)
    table.refuse(name, points <= 0, "has points that are not positive", "Correct these rows.")
    if np.isnan(points).all():
        raise InputError(f"Column {name!r} is empty. Fill it in, or leave `points` out.")
    schedule = pd.Series(points).groupby(step).median().reindex(range(levels))
    table.refuse(
        name,
        np.abs(points / schedule.to_numpy()[step] - 1) > 1e-6,
        "gives one level different points",
        "Give the points that each level requires, as a column or as one number per level.",
    )
    return schedule.ffill().bfill().to_numpy(), int(schedule.isna().sum())


def _read_active(table: Table, name: str, codes: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Each player's flag at the highest level that has one; false if attempts there disagree."""
    flags = read_flags(table, name)
    known = ~np.isnan(flags)
    latest = np.full(codes.max() + 1, -1, np.int32)
    np.maximum.at(latest, codes[known], 2 * step[known] + (flags[known] == 0))
    table.refuse(name, (latest < 0)[codes], "is empty for some players", "Write true or false.")
    return latest % 2 == 0
