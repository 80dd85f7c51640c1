"""The calendar of outside events, such as matches, sales and messages."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gamedyn_jax.core.columns import column_names, read_labels, read_numbers
from gamedyn_jax.core.display import as_html, as_text
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_limit
from gamedyn_jax.core.tables import Table, read_table
from gamedyn_jax.core.times import DAY, HOUR, Notation, from_wall, read_times, to_wall
from gamedyn_jax.engagement.data import audiences
from gamedyn_jax.engagement.data.audiences import Audiences, Players
from gamedyn_jax.engagement.data.clock import Clock
from gamedyn_jax.engagement.data.names import result_names

_ONLY_KIND = "event"
_NUMBERS = ("time", "marks", "end", "kind", "cost")


@dataclass(frozen=True, eq=False, repr=False)
class Calendar:
    """Outside events in order of their starts. They may overlap, and several may share a start.

    `calendar[mask]`, `calendar[positions]` and `calendar[a:b]` hold some of the events, and
    `calendar + other` those of both.
    """

    time: np.ndarray
    """(events,) when each starts, as an internal time."""
    marks: np.ndarray
    """(events, marks), NaN where unknown."""
    names: tuple[str, ...]
    """The names of the marks."""
    known_ahead: tuple[str, ...]
    """The marks that are known before an event takes place."""
    clock: Clock
    end: np.ndarray
    """(events,) when each stops; its `time` for an instant."""
    kind: np.ndarray
    """(events,) indices into `kinds`."""
    kinds: tuple[str, ...]
    """The names of the kinds; only "event" where the table gave none."""
    cost: np.ndarray
    """(events,) what each takes from a budget; 1 where the table gave no costs."""
    title: np.ndarray
    """(events,) the table's labels; "" where it gave none."""
    audience: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The rules that limit events to some players. `audiences` applies them."""

    def __len__(self) -> int:
        return len(self.time)

    @property
    def labels(self) -> list[str]:
        """A name for each event that no other has: its label or else its kind, and its start."""
        starts = self.clock.show(self.time)
        if isinstance(starts, pd.DatetimeIndex):
            starts = starts.strftime("%Y-%m-%d %H:%M").str.removesuffix(" 00:00")
        else:
            starts = [f"{start:.10g}" for start in starts]
        named = zip(self.title, self.kind, starts, strict=True)
        labels = pd.Series(
            [f"{own or self.kinds[k]} {start}" for own, k, start in named], dtype=str
        )
        repeats = labels.groupby(labels).cumcount()
        return [f"{x} ({n + 1})" if n else x for x, n in zip(labels, repeats, strict=True)]

    def audiences(self, log: Players) -> Audiences:
        """Each player's `group`, and a (groups, events) table of which events `reached` it."""
        return audiences.groups_of(self.audience, len(self), log)

    def __getitem__(self, events: Any) -> Self:
        try:
            chosen = np.arange(len(self))[events]
        except (IndexError, TypeError) as error:
            raise InputError(
                f"Choose events with a mask over the {len(self):,}, or with their positions."
            ) from error
        return self._take(np.unique(chosen))

    __iter__ = None  # Python would otherwise loop by position until that is refused.

    def __add__(self, other: "Calendar") -> "Calendar":
        """Kinds and marks are matched by name, and those of `self` keep their places."""
        if not isinstance(other, Calendar):
            raise InputError("Only a calendar from `read_calendar` can be added to a calendar.")
        clock = max(
            self, other, key=lambda c: (len(c) > 0, c.clock.dated, bool(c.clock.timezone))
        ).clock
        first, second = both = self.on(clock), other.on(clock)
        names = tuple(dict.fromkeys(first.names + second.names))
        kinds = tuple(dict.fromkeys(first.kinds + second.kinds))
        secret = {name for own in both for name in own.names if name not in own.known_ahead}
        marks = [pd.DataFrame(own.marks, columns=own.names).reindex(columns=names) for own in both]
        rules = [first.audience, second.audience.set_axis(second.audience.index + len(first))]
        return Calendar(
            marks=np.vstack(marks).astype(float),
            names=names,
            known_ahead=tuple(name for name in names if name not in secret),
            clock=replace(clock, tick=min((own.clock.tick for own in both if len(own)), default=0)),
            kind=np.append(first.kind, pd.Index(kinds).get_indexer(second.kinds)[second.kind]),
            kinds=kinds,
            audience=pd.concat(rules).astype("category"),
            **{
                name: np.append(getattr(first, name), getattr(second, name))
                for name in ("time", "end", "cost", "title")
            },
        )._sorted()

    def _take(self, events: np.ndarray) -> Self:
        arrays = {name: getattr(self, name)[events] for name in (*_NUMBERS, "title")}
        audience = audiences.renumbered(self.audience, events, len(self))
        return replace(self, audience=audience, **arrays)

    def _sorted(self) -> Self:
        title = pd.factorize(self.title, sort=True)[0]
        return self._take(
            np.lexsort([*self.marks.T, title, self.cost, self.kind, self.end, self.time])
        )

    def cut(self, time: float) -> Self:
        """What is known at an internal `time`: later events keep only marks known ahead."""
        pending = (self.time >= time) | (self.clock.tick_end(self.time) > time) | (self.end > time)
        secret = np.array([name not in self.known_ahead for name in self.names], bool)
        marks = np.where(pending[:, None] & secret[None, :], np.nan, self.marks)
        return replace(self, marks=marks)._sorted()

    def on(self, clock: Clock) -> Self:
        """These events on a log's clock: times without a zone or unit of their own take its."""
        own, times = self.clock, (self.time, self.end)
        if not len(self):
            return replace(self, clock=clock)
        if not own.dated and clock.elapsed and clock.unit:
            time, end = (np.round(x * clock.unit * HOUR) / HOUR for x in times)
            return replace(
                self, time=time, end=end, clock=replace(clock, tick=own.tick * clock.unit)
            )
        if (own.dated, own.elapsed) != (clock.dated, clock.elapsed):
            raise InputError(
                "The calendar and the log tell time differently. Use dates in both, "
                "or numbers in both, with a `unit` for the log if the calendar has one."
            )
        if own.timezone is not None or clock.timezone is None:
            return self
        time, end = (from_wall(np.round(x * HOUR), clock.timezone) / HOUR for x in times)
        return replace(self, time=time, end=end, clock=replace(own, timezone=clock.timezone))

    def to_frame(self) -> pd.DataFrame:
        """A row per event: time, any of end, kind, label, cost and audience, and each mark."""
        columns = {"time": self.clock.show(self.time)}
        if (self.end > self.time).any():
            columns["end"] = self.clock.show(self.end)
        if self.kinds != (_ONLY_KIND,):
            columns["kind"] = np.array(self.kinds, object)[self.kind]
        if any(self.title):
            columns["label"] = self.title
        if (self.cost != 1).any():
            columns["cost"] = self.cost
        if not self.audience.empty:
            columns["audience"] = audiences.described(self.audience, len(self))
        return pd.DataFrame(columns | dict(zip(self.names, self.marks.T, strict=True)))

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """JSON-ready settings, and arrays whose names start with "calendar.", for a saved file."""
        settings = {
            name: getattr(self, name) for name in ("names", "known_ahead", "kinds", "title")
        }
        rules = {name: self.audience[name].cat for name in self.audience}
        settings["audience"] = {name: list(own.categories) for name, own in rules.items()}
        arrays = {name: getattr(self, name) for name in _NUMBERS}
        codes = [self.audience.index, *(own.codes for own in rules.values())]
        arrays["audience"] = np.array(codes, np.int32)
        return settings | {"clock": asdict(self.clock)}, {
            f"calendar.{k}": x for k, x in arrays.items()
        }

    @classmethod
    def restore(cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        """The calendar that gave `stored`. Files of format 4 hold instants of one kind."""
        time = arrays["calendar.time"]
        event, *codes = arrays.get("calendar.audience", np.zeros((1, 0), int))
        rules = zip(settings.get("audience", {}).items(), codes, strict=True)
        audience = {name: pd.Categorical.from_codes(own, values) for (name, values), own in rules}
        return cls(
            time=time,
            marks=arrays["calendar.marks"],
            names=tuple(settings["names"]),
            known_ahead=tuple(settings["known_ahead"]),
            clock=Clock(**settings["clock"]),
            end=arrays.get("calendar.end", time),
            kind=arrays.get("calendar.kind", np.zeros(len(time), int)),
            kinds=tuple(settings.get("kinds", [_ONLY_KIND])),
            cost=arrays.get("calendar.cost", np.ones(len(time))),
            title=np.array(settings.get("title", [""] * len(time)), object),
            audience=pd.DataFrame(audience, index=event.astype(int)),
        )

    def _facts(self) -> dict[str, object]:
        facts: dict[str, object] = {"events": len(self)}
        if len(self):
            facts["first"], facts["last"] = self.clock.show(self.time[[0, -1]])
        facts |= {
            "kinds": ", ".join(self.kinds) * (self.kinds != (_ONLY_KIND,)),
            "audiences by": ", ".join(self.audience),
            "marks": ", ".join(self.names),
            "known ahead": ", ".join(self.known_ahead),
        }
        return {name: value for name, value in facts.items() if value != ""}

    def __repr__(self) -> str:
        return as_text("Calendar", self._facts())

    def _repr_html_(self) -> str:
        return as_html("Calendar", self._facts())


def read_calendar(
    source: Any,
    *,
    time: str = "time",
    end: str | None = None,
    kind: str | None = None,
    label: str | None = None,
    player: str | None = None,
    audience: Sequence[str] = (),
    cost: str | None = None,
    marks: Sequence[str] = (),
    known_ahead: Sequence[str] = (),
    unit: str | None = None,
    timezone: str | None = None,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> Calendar:
    """Read outside events from a path or a data frame.

    Each row is an event, except that rows which differ only in `player` or `audience` are one.

    Args:
        time: The column of start times.
        end: The column of the moments when events stop. A date is its 00:00, so a weekend's event
            ends on Monday. An event without an end is an instant.
        kind: A column that sorts events into kinds, such as "sale" and "tournament".
        label: A column of names for reports.
        player: A column of ids, for events that went to those players only.
        audience: Columns that the log has too, such as the country. An event reaches the players
            who match all of one of its rows, and an empty cell matches everyone.
        cost: A column of costs, for candidates under a budget. By default each event costs 1.
        marks: Columns of numbers that describe an event, such as its goals.
        known_ahead: The marks that are known before the event, such as a discount's size.
        unit, timezone: As in `read_log`. Times without them take the log's.
        dayfirst, decimal, encoding: As in `read_log`.
    """
    marks, known_ahead, audience = map(column_names, (marks, known_ahead, audience))
    check_limit("marks", len(marks))
    if strangers := [name for name in known_ahead if name not in marks]:
        raise InputError(
            f"known_ahead names {strangers[0]!r}, which is not a mark. Add it to marks."
        )
    roles = {"end": end, "kind": kind, "label": label, "audience": player, "cost": cost}
    given = {role: name for role, name in roles.items() if name is not None}
    names = result_names(marks, "calendar", [role for role in given if given[role] != role])
    table = read_table(source, [time, *given.values(), *audience, *marks], encoding)
    starts, ends, clock = _read_spans(table, time, end, Notation(unit, timezone, dayfirst, decimal))
    values = np.empty((table.size, len(marks)))
    for at, name in enumerate(marks):
        values[:, at] = read_numbers(table, name, decimal)
    codes, kinds = _read_kinds(table, kind)
    titled, titles = (np.full(table.size, -1), ()) if label is None else read_labels(table, label)
    costs = np.ones(table.size) if cost is None else read_numbers(table, cost, decimal)
    table.refuse(str(cost), ~(costs >= 0), "has missing or negative costs", "Give 0 if it is free.")
    rows = Calendar(
        time=starts,
        marks=values,
        names=tuple(names.values()),
        known_ahead=tuple(names[name] for name in marks if name in known_ahead),
        clock=clock,
        end=ends,
        kind=codes,
        kinds=kinds,
        cost=costs,
        title=np.array([*map(str, titles), ""], object)[titled],
    )
    if player is None and not audience:
        return rows._sorted()
    facts = pd.DataFrame(dict(enumerate([starts, ends, codes, titled, costs, *values.T])))
    event = facts.groupby(list(facts), dropna=False).ngroup().to_numpy()
    rules = audiences.read_rules(table, player, audience, decimal)
    if player is not None:
        unnamed = rules.isna().all(axis=1).to_numpy()
        lost = unnamed & np.isin(event, event[rules["player"].notna()])
        cause = "is empty, which means everyone, in an event that also names players"
        table.refuse(player, lost, cause, "Fill in or remove these rows.")
    events = rows._take(np.unique(event, return_index=True)[1])
    return replace(events, audience=audiences.by_event(rules, event))._sorted()


def _read_spans(
    table: Table, time: str, end: str | None, notation: Notation
) -> tuple[np.ndarray, np.ndarray, Clock]:
    """Each row's start and end as internal times, and their clock."""
    times = read_times(table, [time, *column_names(end)], notation)
    starts, ends = times.columns[0], times.columns[-1]
    table.refuse(time, np.isnan(starts), "has rows without a time", "Fill them in or remove them.")
    clock = Clock.of(times, starts, notation.timezone or ("UTC" if times.zoned else None))
    if end is not None:
        table.refuse(end, ends < starts, "has events that end before they start", "Correct them.")
        dates = clock.dated and not (to_wall(np.fmax(starts, ends), clock.timezone) % DAY).any()
        if dates and (ends == starts).any() and (ends > starts).any():
            warnings.warn(
                "Events that end on the date they start are read as instants, and others stop at "
                f"00:00 of their end. If {end!r} holds each event's last day, add a day to it.",
                stacklevel=3,
            )
    scale = HOUR if clock.dated else 1
    return starts / scale, np.fmax(starts, ends) / scale, clock


def _read_kinds(table: Table, name: str | None) -> tuple[np.ndarray, tuple[str, ...]]:
    if name is None:
        return np.zeros(table.size, int), (_ONLY_KIND,)
    codes, kinds = read_labels(table, name)
    table.refuse(name, codes < 0, "has events without a kind", "Fill them in or remove them.")
    # Calendars are typed by hand: "Sale" and "sale" are one kind, under its commonest spelling.
    typed = pd.Series(np.bincount(codes, minlength=len(kinds)), kinds.astype(str))
    same, kinds = pd.factorize(typed.groupby(str.casefold).transform("idxmax"), sort=True)
    check_limit("kinds", len(kinds), f"Group the values of {name!r}, or give it as `label`.")
    return same[codes], tuple(map(str, kinds))
