"""A validated log: every player's activities in order, and how long each player was observed."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gamedyn_jax.core.display import as_html, as_text
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.data.clock import Clock
from gamedyn_jax.engagement.data.outside_events import Calendar
from gamedyn_jax.engagement.data.refunds import net_marks


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Activities sorted by player, then time. None overlap, touch or tie, or pass `until`."""

    players: np.ndarray
    """(players,) ids as the user gave them, in the order of every (players,) array."""
    offsets: np.ndarray
    """(players + 1,) where each player's activities begin in the (activities,) arrays."""
    start: np.ndarray
    duration: np.ndarray | None
    """NaN where the end is missing; None if the log has no durations."""
    open: np.ndarray
    """Sessions running at `until`: `duration` is the time so far and the marks are unknown."""
    counts: dict[str, np.ndarray]
    amounts: dict[str, np.ndarray]
    category: np.ndarray | None
    """Indices into `labels`, -1 where missing."""
    category_name: str | None
    labels: tuple[str, ...]
    until: np.ndarray
    """(players,) when each player's observation ends."""
    clock: Clock
    attributes: pd.DataFrame
    calendar: Calendar | None = None
    cleaning: dict[str, int] = field(default_factory=dict)
    """How often each cleaning rule applied to the table that was read."""
    attributes_since: dict[str, np.ndarray] = field(default_factory=dict)
    """(players,) when each attribute first had a value."""
    outcomes: pd.DataFrame | None = None
    """By player, how open sessions turned out, if the table says. Only `to_frame` uses it."""
    installed: np.ndarray | None = None
    """(players,) when each player installed, never after their first activity; NaN if unknown."""
    ledger: pd.DataFrame | None = None
    """The purchases and refunds from which the net marks came, if there are refunds."""
    reading: dict[str, Any] = field(default_factory=dict)
    """The arguments of `read_log` that would read more rows of the same table alike."""

    def __len__(self) -> int:
        return len(self.start)

    @cached_property
    def owner(self) -> np.ndarray:
        """(activities,) the index of each activity's player."""
        return np.repeat(np.arange(len(self.players)), np.diff(self.offsets))

    @property
    def end(self) -> float:
        """When the last observation ends."""
        return float(self.until.max(initial=-np.inf))

    def before(self, time: Any) -> "Log":
        """The log as it stood at `time`, with nothing that became known later.

        Players first seen at or after `time` are dropped, sessions still running lose their end
        and marks, later refunds are undone, and later outside events keep only the marks that are
        known ahead.
        """
        past = self.cut(self.clock.time(time))
        if not len(past):
            first = self.clock.show(self.start.min(initial=np.inf))
            raise InputError(f"The log has nothing before {time}: it starts at {first}.")
        return past

    def cut(self, time: float) -> "Log":
        """`before` for an internal time. On a coarse clock, only whole ticks are kept."""
        if len(self):
            time = self.clock.floor(time, float(self.start[0]))
        past = self._keep(self.start < time).refunded(time)
        attributes, since = past.attributes.copy(), {}
        for name in attributes.columns.intersection(list(past.attributes_since)):
            known = past.attributes_since[name] < time
            attributes[name] = attributes[name].where(known)
            since[name] = np.where(known, past.attributes_since[name], np.inf)
        past = replace(past, attributes=attributes, attributes_since=since, outcomes=None)
        return past.observed(np.minimum(past.until, time))

    def refunded(self, before: float) -> "Log":
        """The log with marks that are net of the refunds made `before` an internal time."""
        if self.ledger is None:
            return self
        ledger = self.ledger[self.ledger.index.get_level_values("time") < before]
        net = net_marks(ledger)
        rows = np.flatnonzero(pd.Index(self.players).isin(ledger.index.levels[0])[self.owner])
        own = pd.MultiIndex.from_arrays([self.players[self.owner[rows]], self.start[rows]])
        rows, net = rows[~self.open[rows]], net.reindex(own)[~self.open[rows]]
        counts, amounts = ({k: x.copy() for k, x in m.items()} for m in (self.counts, self.amounts))
        for name, values in (counts | amounts).items():
            values[rows] = net[name]
        return replace(self, counts=counts, amounts=amounts, ledger=ledger)

    def observed(self, until: np.ndarray) -> "Log":
        """The log with windows that end at `until`, which no activity may start after."""
        log = replace(self, until=until)
        if self.duration is not None:
            last = self.offsets[1:] - 1
            so_far = until - self.start[last]
            running = self.duration[last] > so_far + 4 * np.spacing(np.abs(until))
            rows = last[running]

            def hidden(values: np.ndarray, value: Any = np.nan) -> np.ndarray:
                values = values.copy()
                values[rows] = value
                return values

            log = replace(
                log,
                duration=hidden(self.duration, so_far[running]),
                open=hidden(self.open, True),
                counts={name: hidden(values) for name, values in self.counts.items()},
                amounts={name: hidden(values) for name, values in self.amounts.items()},
                category=None if self.category is None else hidden(self.category, -1),
            )
        if log.category is not None:
            seen = np.flatnonzero(np.bincount(log.category + 1, minlength=1)[1:])
            codes = np.full(len(self.labels) + 1, -1, log.category.dtype)
            codes[seen] = np.arange(len(seen))
            labels = tuple(self.labels[code] for code in seen)
            log = replace(log, category=codes[log.category], labels=labels)
        return replace(log, calendar=None if self.calendar is None else self.calendar.cut(log.end))

    def select(self, players: Any) -> "Log":
        """The log of some players, given as a mask over `players` or as positions in it."""
        chosen = np.zeros(len(self.players), bool)
        try:
            chosen[np.asarray(players) if len(players) else []] = True
        except (IndexError, TypeError) as error:
            raise InputError(
                f"Select with a mask over the {len(chosen):,} players, or with their positions. "
                "For ids, use `np.isin(log.players, ids)`."
            ) from error
        return self._keep(np.repeat(chosen, np.diff(self.offsets)))

    def _keep(self, rows: np.ndarray) -> "Log":
        sizes = np.add.reduceat(rows, self.offsets[:-1], dtype=np.int64)
        present = sizes > 0
        return replace(
            self,
            players=self.players[present],
            offsets=np.append(0, np.cumsum(sizes[present])),
            start=self.start[rows],
            duration=None if self.duration is None else self.duration[rows],
            open=self.open[rows],
            counts={name: values[rows] for name, values in self.counts.items()},
            amounts={name: values[rows] for name, values in self.amounts.items()},
            category=None if self.category is None else self.category[rows],
            until=self.until[present],
            installed=None if self.installed is None else self.installed[present],
            attributes=self.attributes[present].reset_index(drop=True),
            attributes_since={name: at[present] for name, at in self.attributes_since.items()},
        )

    def to_frame(self) -> pd.DataFrame:
        """A row per activity: `player`, `time`, `hours` and `open` for sessions, and the marks.

        An open session shows its whole length and its marks if the table that was read gave them.
        """
        frame = self.values_at(slice(None))
        if self.outcomes is not None:
            last = self.offsets[1:] - 1
            place = pd.Index(self.players).get_indexer(self.outcomes.index)
            for name in self.outcomes:
                frame.loc[last[place[place >= 0]], name] = self.outcomes[name].to_numpy()[
                    place >= 0
                ]
        frame.insert(0, "player", self.players[self.owner])
        frame.insert(1, "time", self.clock.show(self.start))
        if self.duration is not None:
            frame.insert(3, "open", self.open)
        return frame

    def values_at(self, rows: Any) -> pd.DataFrame:
        """The length and marks of some activities."""
        values = {name: column[rows] for name, column in mark_columns(self).items()}
        if self.category is not None:
            values[str(self.category_name)] = np.array([*self.labels, None])[self.category[rows]]
        return pd.DataFrame(values, index=range(len(self.start[rows])))

    def summary(self) -> pd.Series:
        """Counts by name: the log's size, its quirks, and what reading it cleaned."""
        counts = {
            "players": len(self.players),
            "activities": len(self),
            "outside events": 0 if self.calendar is None else len(self.calendar),
            "one-event players": int((np.diff(self.offsets) == 1).sum()),
            "sessions open at the end": int(self.open.sum()),
            **self.cleaning,
        }
        return pd.Series(counts, name="count", dtype="int64")

    def _facts(self) -> dict[str, object]:
        facts: dict[str, object] = {}
        if len(self):
            facts["from"], facts["until"] = self.clock.show([self.start.min(), self.end])
        if marks := ", ".join(self.values_at(slice(0)).columns):
            facts["marks"] = marks
        return facts | {str(name): int(count) for name, count in self.summary().items() if count}

    def __repr__(self) -> str:
        return as_text("Log", self._facts())

    def _repr_html_(self) -> str:
        return as_html("Log", self._facts())


def mark_columns(log: Log) -> dict[str, np.ndarray]:
    """The log's marks by result name, in the order in which they are modelled."""
    return ({} if log.duration is None else {"hours": log.duration}) | log.counts | log.amounts
