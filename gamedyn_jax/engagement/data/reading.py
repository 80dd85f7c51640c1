"""`read_log`: from a table of sessions, purchases or events to a validated `Log`."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gamedyn_jax.core.columns import (
    column_names,
    read_attribute,
    read_ids,
    read_labels,
    read_numbers,
)
from gamedyn_jax.core.durations import read_durations
from gamedyn_jax.core.errors import InputError, NoActivityError
from gamedyn_jax.core.limits import LIMITS, check_limit
from gamedyn_jax.core.tables import Table, read_table
from gamedyn_jax.core.tables.table import plain
from gamedyn_jax.core.times import DAY, FARTHEST, HOUR, Notation, read_times
from gamedyn_jax.engagement.data import audiences, cleaning
from gamedyn_jax.engagement.data.cleaning import Rows
from gamedyn_jax.engagement.data.clock import Clock
from gamedyn_jax.engagement.data.ending import by_last_event, close_windows, window_column
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.names import result_names
from gamedyn_jax.engagement.data.outside_events import Calendar
from gamedyn_jax.engagement.data.refunds import check_signs, ledger_of, take_refunds


def read_log(
    source: Any,
    *,
    player: str = "player",
    time: str = "time",
    end: str | None = None,
    duration: str | None = None,
    counts: Sequence[str] = (),
    amounts: Sequence[str] = (),
    category: str | None = None,
    attributes: Sequence[str] = (),
    installed: str | None = None,
    session_gap: Any = None,
    calendar: Calendar | None = None,
    unit: str | None = None,
    timezone: str | None = None,
    observed_until: Any = None,
    duration_unit: str | None = None,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> Log:
    """Read a path or a data frame with one row per session, purchase or event.

    Args:
        player, time: The columns of ids and start times.
        end, duration: One of these columns, if rows are sessions.
        counts, amounts: Columns of whole and of any numbers, such as purchases and spend. A row
            with a negative amount is a refund: no activity, but taken off the player's purchases.
        category: A column of labels, such as the game mode.
        attributes: Columns that describe the player. The earliest value given counts.
        installed: A column of install times, which say who is new where the log starts late.
        session_gap: For a table of single events, the longest pause within a session, such as
            "30min". A session then lasts from its first event to its last, and empty marks are 0.
        calendar: Outside events, from `read_calendar`. Its `audience` columns join `attributes`.
        unit: The unit of numeric times: "s", "ms", "min", "h", "D", "W" or "spreadsheet".
        timezone: The zone of times that name none, of dates in results, and of `Log.before`.
        observed_until: When observation ended: by default where the population's activity ends;
            or a time, a column with each player's time, or "last_event" for each one's last.
        duration_unit: The unit of numeric durations, if neither their name nor `unit` gives it.
        dayfirst: Whether 01/02/2024 is in February, where the dates leave it open.
        decimal: "." or ",", where the numbers leave it open.
        encoding: The encoding of a text file.
    """
    counts, amounts, attributes = map(column_names, (counts, amounts, attributes))
    if end is not None and duration is not None:
        raise InputError("Give either `end` or `duration`, not both.")
    if calendar is not None and not isinstance(calendar, Calendar):
        raise InputError("`calendar` must come from `read_calendar`.")
    if calendar is not None:
        known = ["player", *map(plain, attributes)]
        attributes += [name for name in calendar.audience if plain(name) not in known]
    notation = Notation(unit, timezone, dayfirst, decimal)
    check_limit("marks", len(counts) + len(amounts))
    names = result_names([*counts, *amounts], "mark")
    optional = [name for name in (end, duration, category, installed) if name is not None]
    table = read_table(source, [player, time, *optional, *names, *attributes], encoding)
    if not table.size:
        raise NoActivityError("The log has no rows. Give a table with at least one activity.")

    codes, ids = read_ids(table, player)
    pa.default_memory_pool().release_unused()
    window = window_column(table, observed_until)
    clocked = {"start": time, "end": end, "until": window, "installed": installed}
    clocked = {role: name for role, name in clocked.items() if name is not None}
    times = read_times(table, list(map(str, clocked.values())), notation)
    reading: dict[str, Any] = {
        **{"player": player, "time": time, "end": end, "duration": duration},
        **{"counts": counts, "amounts": amounts, "category": category, "attributes": attributes},
        **{"installed": installed, "duration_unit": duration_unit, "encoding": encoding},
        **asdict(notation),
        "dayfirst": dayfirst if times.dayfirst is None else times.dayfirst,
        "session_gap": _as_text(session_gap),
        "observed_until": observed_until if window or by_last_event(observed_until) else None,
    }
    rows = Rows({"row": np.arange(table.size, dtype=np.int32), "player": codes}, times.dated)
    rows.columns.update(zip(clocked, times.columns, strict=True))
    times.columns.clear()
    del codes
    table.refuse(
        time, np.isnan(rows["start"]), "has rows without a time", "Fill in or remove them."
    )
    if duration is not None:
        unit = None if unit == "spreadsheet" else unit
        stated = duration_unit or (unit if times.unit is None else None)
        lengths = read_durations(table, duration, times.dated, stated, notation)
        rows.columns["end"] = np.add(lengths, rows["start"], out=lengths)
        del lengths
    for name in names:
        rows.columns["mark", name] = read_numbers(table, name, decimal, whole=name in counts)
        _note_empty_marks(rows, name, events=session_gap is not None)
    check_signs(rows, table, counts, amounts)
    labels: Any = ()
    if category is not None:
        rows.columns["category"], labels = read_labels(table, category)
        check_limit("labels", len(labels), f"Group the rare values of {category!r}.")
    pa.default_memory_pool().release_unused()

    rows.cleaning["rows read"] = table.size
    cleaning.drop_strays(rows)
    if times.dated:
        remedy = f"Look in {time!r} for placeholder dates, and check `unit`."
        check_limit("years", np.ptp(rows["start"]) / (365.25 * DAY), remedy)
        far = rows["row"][np.abs(rows["start"]) > FARTHEST]
        table.refuse(time, table.mask(far), "has times centuries away", remedy)
        cleaning.snap_to_grid(rows, None if times.elapsed else timezone)
    clock = Clock.of(times, rows["start"], timezone or "UTC")
    daily = clock.dated and clock.tick >= 24 and end is None
    if "end" in rows.columns:
        _repair_ends(rows, table, str(end or duration))
    cleaning.sort_rows(rows)
    cleaning.drop_duplicates(rows, table, [player], daily)
    refunds = take_refunds(rows, amounts)
    until = close_windows(rows, table, clock, observed_until, len(ids))
    described, late = _describe_players(rows, table, attributes, decimal)
    installs = None if installed is None else _installs(rows, table, installed, clock)
    del rows.columns["row"]
    if session_gap is None:
        cleaning.merge_rows(rows, daily)
    else:
        rows.columns.setdefault("end", rows["start"].copy())
        cleaning.merge_rows(rows, daily, _gap(clock, session_gap))

    firsts = rows.firsts()
    present, start, scale = rows["player"][firsts], rows["start"], HOUR if clock.dated else 1.0
    category_name = None
    if category is not None:
        category_name = result_names([category], "category", list(names.values()))[category]
    log = Log(
        players=ids[present],
        offsets=np.append(firsts, len(start)),
        duration=(rows.columns.pop("end") - start) / scale if "end" in rows.columns else None,
        start=np.divide(start, scale, out=start),
        open=np.zeros(len(start), bool),
        counts={names[name]: rows["mark", name] for name in counts},
        amounts={names[name]: rows["mark", name] for name in amounts},
        category=rows.columns.get("category"),
        category_name=category_name,
        labels=tuple(map(str, labels)),
        until=until[present],
        installed=None if installs is None else installs / scale,
        clock=clock,
        attributes=described,
        calendar=None if calendar is None else calendar.on(clock),
        cleaning=rows.cleaning,
        reading={name: own for name, own in reading.items() if own is not None},
        attributes_since={name: since / scale for name, since in late.items()},
    )
    if refunds is not None:
        if observed_until is not None and not by_last_event(observed_until):
            refunds.take(refunds["start"] / scale <= until[refunds["player"]])
        log = _with_refunds(log, ids[refunds["player"]], refunds, names)
    if log.calendar is not None and len(log.calendar):
        _check_overlap(log, log.calendar)
        audiences.warn_of_strangers(log.calendar.audience, log)
    seen = log.observed(log.until)
    if observed_until is None and seen.open.any():
        outcomes = log.values_at(seen.open).set_axis(log.players[seen.open[log.offsets[1:] - 1]])
        seen = replace(seen, outcomes=outcomes)
    return seen


def _as_text(length: Any) -> str | None:
    """A length as `Clock.span` reads it, and as JSON can hold it."""
    if isinstance(length, timedelta | np.timedelta64):
        return f"{pd.Timedelta(length).total_seconds():f}s"
    return None if length is None else str(length)


def _gap(clock: Clock, session_gap: Any) -> float:
    """`session_gap` on the scale of the rows."""
    gap = clock.span(session_gap)
    if clock.dated and gap > 24:
        raise InputError(f"session_gap={session_gap!r} must be at most a day, such as '30min'.")
    if clock.dated and gap < 24 <= clock.tick:
        raise InputError("The log has dates without times of day, so leave out `session_gap`.")
    return round(gap * HOUR) if clock.dated else gap


def _note_empty_marks(rows: Rows, name: str, events: bool) -> None:
    """A session's empty mark is unknown, but a single event has only the marks of its kind."""
    values = rows["mark", name]
    empty = np.isnan(values)
    if events:
        values[empty] = 0
    elif empty.sum() > max(10, len(empty) / 2) and not (empty.all() or (values == 0).any()):
        warnings.warn(
            f"Column {name!r} is empty in {empty.mean():.0%} of rows, and never 0. An empty cell "
            "is unknown, so is taken to be like the others. If it means none, fill it with 0.",
            stacklevel=3,
        )


def _with_refunds(log: Log, players: np.ndarray, refunds: Rows, names: dict[str, str]) -> Log:
    """The log with net marks, and with the refunds that outweigh all purchases counted."""

    def frame(players: np.ndarray, times: np.ndarray, marks: dict[str, Any]) -> pd.DataFrame:
        return pd.DataFrame(
            marks, pd.MultiIndex.from_arrays([players, times], names=["player", "time"])
        )

    own = log.select(pd.Index(log.players).isin(players))
    ledger = ledger_of(
        frame(own.players[own.owner], own.start, own.counts | own.amounts),
        frame(
            players,
            refunds["start"] / (HOUR if log.clock.dated else 1),
            {names[name]: refunds["mark", name] for name in names},
        ),
    )
    owed = (ledger[list(log.amounts)].groupby("player").sum().round(6) < 0).any(axis=1)
    counted = log.cleaning | {"players refunded more than they paid": int(owed.sum())}
    return replace(log, ledger=ledger, cleaning=counted).refunded(np.inf)


def _repair_ends(rows: Rows, table: Table, name: str) -> None:
    backward = cleaning.repair_ends(rows)
    if len(backward) > table.size / 20:
        remedy = "Check that start and end are not swapped, and that they share a time zone."
        table.refuse(name, table.mask(backward), "has sessions that end before they start", remedy)
    impossible = rows.cleaning["impossible ends set to missing"]
    if impossible > max(1, table.size / 2):
        raise InputError(
            f"Column {name!r} gives {impossible:,} of {table.size:,} sessions an impossible "
            "length. Check that it is the right column, and its unit."
        )


def _describe_players(
    rows: Rows, table: Table, attributes: list[str], decimal: str | None
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Each player's earliest value of each attribute (the smallest of ties), and when it came."""
    firsts = rows.firsts()
    sizes = np.diff(firsts, append=len(rows["player"]))
    described, since = pd.DataFrame(index=range(len(firsts))), {}
    for name in attributes:
        codes, distinct = pd.factorize(read_attribute(table, name, decimal), sort=True)
        codes = codes[rows["row"]]
        known = codes >= 0
        since[name] = np.minimum.reduceat(np.where(known, rows["start"], np.inf), firsts)
        earliest = known & (rows["start"] == np.repeat(since[name], sizes))
        chosen = np.minimum.reduceat(np.where(earliest, codes, len(distinct)), firsts)
        described[name] = pd.Series(np.asarray(distinct)).reindex(chosen).to_numpy()
        changed = known & (codes != np.repeat(chosen, sizes))
        rows.count(f"players whose {name} changes", np.logical_or.reduceat(changed, firsts))
    return described, since


def _installs(rows: Rows, table: Table, name: str, clock: Clock) -> np.ndarray:
    """Each player's earliest install time, moved back to their first activity if it is later."""
    firsts = rows.firsts()
    times, first = rows.columns.pop("installed"), rows["start"][firsts]
    if clock.dated and not clock.elapsed:
        placeholder = times < first.max() - LIMITS["years"] * 365.25 * DAY
        rows.count("placeholder install times set to missing", placeholder)
        times = np.where(placeholder, np.nan, times)
    installs = np.fmin.reduceat(times, firsts)
    late = installs > first
    rows.count("installs moved back to the first activity", late)
    # Where only one of the two has a time of day, they differ by less than a day.
    far = installs > first + (DAY if clock.dated else 0)
    if far.sum() > max(1, len(firsts) / 2):
        cause = "has installs long after the player's first activity"
        table.refuse(name, table.mask(rows["row"][firsts[far]]), cause, "Check the column.")
    return np.where(late, first, installs)


def _check_overlap(log: Log, calendar: Calendar) -> None:
    first, last = log.start.min(), log.end
    over = max(calendar.clock.tick_end(calendar.time)[-1], calendar.end.max())
    if over < first or calendar.time[0] > last:
        events, window = log.clock.show(calendar.time[[0, -1]]), log.clock.show([first, last])
        raise InputError(
            f"The calendar ({events[0]} to {events[1]}) does not overlap the log ({window[0]} to "
            f"{window[1]}). Check its time column and unit, and include past events."
        )
