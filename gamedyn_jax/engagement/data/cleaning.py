"""The rules that turn a table's rows into activities. Each reports how often it applied."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from gamedyn_jax.core.tables import Table
from gamedyn_jax.core.times import DAY, HOUR, MINUTE, from_wall, to_wall

_LONGEST_SESSION = 90 * DAY
_SHORTEST_STRAY_GAP = 90 * DAY
_GRIDS = (DAY, HOUR, 30 * MINUTE, 15 * MINUTE, 10 * MINUTE, 5 * MINUTE)


@dataclass
class Rows:
    """Columns of equal length, changed in place and one at a time to keep memory low.

    `row` is the position in the table, `player` an index, and `start` and `end` are on the scale
    of `Times`. Marks are under ("mark", name), and label codes under `category`.
    """

    columns: dict[object, np.ndarray]
    dated: bool
    cleaning: dict[str, int] = field(default_factory=dict)

    def __getitem__(self, name: object) -> np.ndarray:
        return self.columns[name]

    def firsts(self) -> np.ndarray:
        """Where each player's rows begin, once they are sorted."""
        return np.flatnonzero(np.append(True, self["player"][1:] != self["player"][:-1]))

    def take(self, rows: np.ndarray) -> None:
        """Keep these rows, in this order."""
        for name in self.columns:
            self.columns[name] = self.columns[name][rows]

    def drop(self, rule: str, rows: np.ndarray) -> None:
        """Remove the rows in a mask, and count them under `rule`."""
        if self.count(rule, rows):
            self.take(~rows)

    def count(self, rule: str, rows: np.ndarray) -> int:
        """Note how many rows in a mask `rule` applied to."""
        self.cleaning[rule] = int(np.count_nonzero(rows))
        return self.cleaning[rule]


def drop_strays(rows: Rows) -> None:
    """Drop the odd row that a huge gap separates from all the others, such as one in 1970."""
    start = rows["start"]
    size, few = len(start), max(1, len(start) // 100)
    first, last = -np.inf, np.inf
    if size > 2:
        parted = np.partition(start, [few, size - 1 - few])
        early, late = np.sort(parted[: few + 1]), np.sort(parted[-few - 1 :])
        span = late[0] - early[-1]
        # A small log has wide gaps by chance, and plain numbers give no sense of scale.
        gap = max(span, _SHORTEST_STRAY_GAP) if rows.dated else 10 * span or np.inf
        gap *= max(1, 100 / size)
        first = early[1:][np.diff(early) > gap].max(initial=first)
        last = late[:-1][np.diff(late) > gap].min(initial=last)
    rows.drop("stray times dropped", (start < first) | (start > last))
    if dropped := rows.cleaning["stray times dropped"]:
        warnings.warn(f"Dropped {dropped} row(s) with a time far from all others.", stacklevel=3)


def snap_to_grid(rows: Rows, timezone: str | None) -> None:
    """Where all but one start in 1,000 lie on a coarse grid, move the others back onto it.

    A few exact times among dates would otherwise make the whole clock look exact.
    """
    wall = to_wall(rows["start"], timezone).astype(np.int64)
    for step in _GRIDS:
        off = wall % int(step) != 0
        if off.mean() <= 0.001:
            if rows.count("times moved onto the clock's grid", off):
                snapped = from_wall(wall[off] // step * step, timezone)
                if step == DAY and "end" in rows.columns:
                    rows["end"][off] += snapped - rows["start"][off]
                rows["start"][off] = snapped
            return


def sort_rows(rows: Rows) -> None:
    """Sort by player and start, and ties by everything else, so that row order leaves no trace."""
    origin, bits = rows["start"].min(), 62 - len(rows["start"]).bit_length()
    step = max(np.ptp(rows["start"]) / 2**bits, 1e-300)

    def steps() -> np.ndarray:
        return ((rows["start"] - origin) / step).astype(np.int64)

    order = _stable_order(steps())
    order = order[_stable_order(rows["player"][order].astype(np.int64))]
    rows.take(order)
    close = np.append(False, (np.diff(steps()) == 0) & (np.diff(rows["player"]) == 0))
    tied = np.flatnonzero(close | np.append(close[1:], False))
    others = [name for name in rows.columns if name not in ("row", "start", "player")]
    order = tied[np.lexsort([rows[name][tied] for name in (*others, "start", "player")])]
    for values in rows.columns.values():
        values[tied] = values[order]


def _stable_order(keys: np.ndarray) -> np.ndarray:
    """Uses up `keys`: sorting them with the row in their low bits is far quicker than `argsort`."""
    bits = len(keys).bit_length()
    keys <<= bits
    keys |= np.arange(len(keys))
    keys.sort()
    keys &= (1 << bits) - 1
    return keys


def _follows_tie(rows: Rows) -> np.ndarray:
    start, player = rows["start"], rows["player"]
    return np.append(False, (start[1:] == start[:-1]) & (player[1:] == player[:-1]))


def _in_tie(rows: Rows) -> np.ndarray:
    follows = _follows_tie(rows)
    return follows | np.append(follows[1:], False)


def drop_duplicates(rows: Rows, table: Table, keys: list[str], daily: bool) -> None:
    """Drop rows that repeat another in every column, unless the log gives only dates.

    Two equal purchases in one second are one purchase logged twice. In one day they are two.
    """
    tied = np.flatnonzero(_in_tie(rows))
    copies = np.zeros(len(rows["row"]), bool)
    copies[tied] = table.repeated(rows["row"][tied], np.cumsum(~_follows_tie(rows)[tied]), keys)
    if daily:
        rows.count("exact duplicates kept (dates only)", copies)
    else:
        rows.drop("exact duplicates dropped", copies)


def repair_ends(rows: Rows) -> np.ndarray:
    """Make slightly negative durations zero and impossible ends missing.

    Returns the table positions of the rows that end well before they start.
    """
    start, end = rows["start"], rows["end"]
    length = end - start
    rows.count("missing ends", np.isnan(length))
    rows.count("zero durations", length == 0)
    if rows.dated:
        slight, longest = MINUTE, _LONGEST_SESSION
        rows.count("sessions longer than a week", (length > 7 * DAY) & (length <= longest))
    else:
        positive = length[(length > 0) & np.isfinite(length)]
        usual = float(np.median(positive)) if len(positive) else 0.0
        slight, longest = usual / 30, 10 * max(float(np.ptp(start)), 100 * usual)
    skewed, impossible = (length < 0) & (length >= -slight), (length < -slight) | (length > longest)
    rows.count("negative durations set to zero", skewed)
    rows.count("impossible ends set to missing", impossible)
    # An end in 1970 is how some exports say that there is none.
    backward = rows["row"][(length < -slight) & ((end > DAY) | (not rows.dated))]
    end[skewed], end[impossible] = start[skewed], np.nan
    return backward


def merge_rows(rows: Rows, daily: bool, gap: float = 0.0) -> None:
    """Make one activity of a player's rows that are at most `gap` apart, with marks summed."""
    start, player = rows["start"], rows["player"]
    joins = _follows_tie(rows)
    ties = rows.count("tied times merged", joins)
    if "end" in rows.columns:
        end = rows["end"]
        if daily and ties:
            # Sessions that share only a date were played one after another.
            end[:] = start + pd.Series(end - start).groupby(np.cumsum(~joins)).cumsum().to_numpy()
        busy_until = _running_maximum(np.fmax(start, end), player)
        busy_until += gap
        if not rows.dated:
            busy_until += 4 * np.spacing(np.abs(busy_until))
        overlaps = np.append(False, (start[1:] <= busy_until[:-1]) & (player[1:] == player[:-1]))
        rows.count("rows joined into sessions" if gap else "overlaps merged", overlaps & ~joins)
        joins |= overlaps
        del busy_until, end
    del start, player
    if not joins.any():
        return
    firsts = np.flatnonzero(~joins)
    for name, values in rows.columns.items():
        if name == "end":
            rows.columns[name] = np.fmax.reduceat(values, firsts)
        elif name == "category":
            rows.columns[name] = np.append(values, -1)[first_where(values >= 0, firsts)]
        elif isinstance(name, tuple):
            missing = np.isnan(values)
            values[missing] = 0
            rows.columns[name] = np.add.reduceat(values, firsts)
            rows[name][np.logical_and.reduceat(missing, firsts)] = np.nan
        else:
            rows.columns[name] = values[firsts]


def first_where(mask: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """In each run of rows that begins at one of `firsts`, the first in `mask`, or else -1."""
    found = np.minimum.reduceat(np.where(mask, np.arange(len(mask)), len(mask)), firsts)
    return np.where(found < len(mask), found, -1)


def _running_maximum(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    # Complex numbers compare by real part first, so the maximum restarts with each group.
    pairs = np.empty(len(values), np.complex128)
    pairs.real, pairs.imag = group, values
    values[:] = np.maximum.accumulate(pairs, out=pairs).imag
    return values


def thin_last_day(start: np.ndarray) -> bool:
    """Whether a log of dates ends on a day with under half the rows of any in the week before."""
    last = start.max()
    ago = np.round((last - start[start > last - 7.5 * DAY]) / DAY).astype(int)
    sizes = np.bincount(ago, minlength=8)
    return bool(sizes[1:].min() >= 20 and 2 * sizes[0] < sizes[1:].min())
