"""The calendar of outside events, such as matches and promotions, that all players share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gamedyn_jax.core.columns import column_names, read_numbers
from gamedyn_jax.core.display import as_html, as_text
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_limit
from gamedyn_jax.core.tables import read_table
from gamedyn_jax.core.times import HOUR, Notation, from_wall, read_times
from gamedyn_jax.engagement.data.clock import Clock
from gamedyn_jax.engagement.data.names import result_names


@dataclass(frozen=True, eq=False, repr=False)
class Calendar:
    """Outside events in order of time. Several may share a time."""

    time: np.ndarray
    """(events,) internal times."""
    marks: np.ndarray
    """(events, marks), NaN where unknown."""
    names: tuple[str, ...]
    known_ahead: tuple[str, ...]
    """The marks that are known before an event takes place."""
    clock: Clock

    def __len__(self) -> int:
        return len(self.time)

    def cut(self, time: float) -> "Calendar":
        """What is known at an internal `time`: later events keep only marks known ahead."""
        pending = (self.time >= time) | (self.clock.tick_end(self.time) > time)
        secret = np.array([name not in self.known_ahead for name in self.names], bool)
        marks = np.where(pending[:, None] & secret[None, :], np.nan, self.marks)
        return replace(self, marks=marks[_order(self.time, marks)])

    def on(self, clock: Clock) -> "Calendar":
        """These events on a log's clock: times without a zone or unit of their own take its."""
        own = self.clock
        if not len(self):
            return replace(self, clock=clock)
        if not own.dated and clock.elapsed and clock.unit:
            time = np.round(self.time * clock.unit * HOUR) / HOUR
            return replace(self, time=time, clock=replace(clock, tick=own.tick * clock.unit))
        if (own.dated, own.elapsed) != (clock.dated, clock.elapsed):
            raise InputError(
                "The calendar and the log tell time differently. Use dates in both, "
                "or numbers in both, with a `unit` for the log if the calendar has one."
            )
        if own.timezone is not None or clock.timezone is None:
            return self
        time = from_wall(np.round(self.time * HOUR), clock.timezone) / HOUR
        return replace(self, time=time, clock=replace(own, timezone=clock.timezone))

    def to_frame(self) -> pd.DataFrame:
        """A row per event: `time` and each mark."""
        marks = dict(zip(self.names, self.marks.T, strict=True))
        return pd.DataFrame({"time": self.clock.show(self.time), **marks})

    def _facts(self) -> dict[str, object]:
        facts: dict[str, object] = {"events": len(self)}
        if len(self):
            facts["first"], facts["last"] = self.clock.show(self.time[[0, -1]])
        facts |= {"marks": ", ".join(self.names), "known ahead": ", ".join(self.known_ahead)}
        return {name: value for name, value in facts.items() if value != ""}

    def __repr__(self) -> str:
        return as_text("Calendar", self._facts())

    def _repr_html_(self) -> str:
        return as_html("Calendar", self._facts())


def read_calendar(
    source: Any,
    *,
    time: str = "time",
    marks: Sequence[str] = (),
    known_ahead: Sequence[str] = (),
    unit: str | None = None,
    timezone: str | None = None,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> Calendar:
    """Read outside events from a path or a data frame, one row each.

    Args:
        time: The column of event times.
        marks: Columns of numbers that describe an event, such as its goals.
        known_ahead: The marks that are known before the event, such as a discount's size.
        unit, timezone: As in `read_log`. Times without them take the log's.
        dayfirst, decimal, encoding: As in `read_log`.
    """
    marks, known_ahead = column_names(marks), column_names(known_ahead)
    check_limit("marks", len(marks))
    if strangers := [name for name in known_ahead if name not in marks]:
        raise InputError(
            f"known_ahead names {strangers[0]!r}, which is not a mark. Add it to marks."
        )
    names = result_names(marks, "calendar")
    table = read_table(source, [time, *marks], encoding)
    times = read_times(table, [time], Notation(unit, timezone, dayfirst, decimal))
    starts = times.columns[0]
    table.refuse(time, np.isnan(starts), "has rows without a time", "Fill them in or remove them.")
    values = np.empty((table.size, len(marks)))
    for at, name in enumerate(marks):
        values[:, at] = read_numbers(table, name, decimal)
    clock = Clock.of(times, starts, timezone or ("UTC" if times.zoned else None))
    order = _order(starts, values)
    return Calendar(
        time=starts[order] / (HOUR if clock.dated else 1),
        marks=values[order],
        names=tuple(names.values()),
        known_ahead=tuple(names[name] for name in marks if name in known_ahead),
        clock=clock,
    )


def _order(time: np.ndarray, marks: np.ndarray) -> np.ndarray:
    return np.lexsort([*marks.T, time])
