"""The options that say how to read a log and its calendar, for `forecast` and `score`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from gamedyn_jax.cli.options import columns, given, option
from gamedyn_jax.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from gamedyn_jax import engagement

End = Annotated[str | None, option("End times.", "COLUMN")]
Duration = Annotated[str | None, option("Durations, instead of --end.", "COLUMN")]
Counts = Annotated[list[str] | None, option("Counts, such as purchases.", "COLUMNS")]
Amounts = Annotated[list[str] | None, option("Amounts, such as spend.", "COLUMNS")]
Category = Annotated[str | None, option("Labels, such as the game mode.", "COLUMN")]
Attributes = Annotated[list[str] | None, option("Facts about players.", "COLUMNS")]
Installed = Annotated[str | None, option("Install times.", "COLUMN")]
SessionGap = Annotated[str | None, option("Join events into sessions.", "LENGTH")]
Calendar = Annotated[Path | None, option("Outside events, such as matches.", "FILE")]
CalendarEnd = Annotated[str | None, option("When they stop.", "COLUMN")]
Kind = Annotated[str | None, option("Their kinds, such as sale.", "COLUMN")]
Label = Annotated[str | None, option("Their names.", "COLUMN")]
CalendarPlayer = Annotated[str | None, option("Ids that they went to.", "COLUMN")]
Audience = Annotated[list[str] | None, option("Attributes that they went to.", "COLUMNS")]
Marks = Annotated[list[str] | None, option("The calendar's numbers.", "COLUMNS")]
KnownAhead = Annotated[list[str] | None, option("Marks known in advance.", "COLUMNS")]
Unit = Annotated[str | None, option("Of numeric times: s, ms, min, h, D or W.")]
DurationUnit = Annotated[str | None, option("Of numeric durations.")]
Timezone = Annotated[str | None, option("Of times that name none.", "ZONE")]
Dayfirst = Annotated[bool | None, option("Whether 01/02/2024 is in February.")]
ObservedUntil = Annotated[str | None, option("A time, a column or last_event.")]

_FORMATS = ("unit", "dayfirst", "decimal", "encoding")
_LOG = (
    *("player", "time", "end", "duration", "counts", "amounts", "category", "attributes"),
    *("installed", "session_gap", "duration_unit", "timezone", "observed_until", *_FORMATS),
)
_CALENDAR = (
    *("calendar_time", "calendar_end", "calendar_player"),
    *("kind", "label", "audience", "marks", "known_ahead"),
)


def arguments(
    options: Mapping[str, Any], usual: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A command's `options`, over `usual` ones, as those of `read_log` and of `read_calendar`."""

    def chosen(names: tuple[str, ...]) -> dict[str, Any]:
        return given(
            **{
                name.removeprefix("calendar_"): (columns(own) or None)
                if isinstance(own, list | tuple)
                else own
                for name in names
                for own in [options[name]]
            }
        )

    reading, described = chosen(_LOG), chosen(_CALENDAR)
    if options["calendar"] is None and described.keys() - {"time"}:
        raise InputError("Options that name a calendar's columns need --calendar too.")
    outdated = {"calendar", *(("end", "duration") if reading.keys() & {"end", "duration"} else ())}
    kept = {name: own for name, own in usual.items() if name not in outdated}
    return kept | reading, usual.get("calendar", {}) | described


def read_events(
    path: Path | str | None, described: Mapping[str, Any], reading: Mapping[str, Any]
) -> engagement.Calendar | None:
    """The calendar, if there is one, whose numbers and dates are written like the log's."""
    from gamedyn_jax.engagement import read_calendar

    formats = {name: reading[name] for name in _FORMATS if name in reading}
    return None if path is None else read_calendar(path, **described, **formats)


def read_plan(path: Path, log: engagement.Log, encoding: str) -> pd.DataFrame:
    """A file of `day`, `players` and any of the log's attributes, as `newcomers=` takes it."""
    import pandas as pd

    from gamedyn_jax.core.columns import read_numbers
    from gamedyn_jax.core.tables import read_table
    from gamedyn_jax.core.tables.table import plain
    from gamedyn_jax.core.times import HOUR, Notation, read_times

    table, usual = read_table(path, ["day", "players"], encoding), log.reading
    notation = Notation(**{name: usual.get(name) for name in ("unit", "timezone", "dayfirst")})
    days = read_times(table, ["day"], notation)
    table.refuse("day", pd.isna(days.columns[0]), "has rows without a day", "Remove them.")
    plan = {
        "day": log.clock.show(days.columns[0] / (HOUR if days.dated else 1)),
        "players": read_numbers(table, "players", usual.get("decimal")),
    }
    named = [name for name in log.attributes if plain(name) in map(plain, table.names)]
    return pd.DataFrame(plan | {name: table.column(name).to_pandas() for name in named})


def when(clock: Any, time: float) -> str:
    """An internal time, to the minute."""
    shown = clock.show(float(time))
    return f"{shown:%Y-%m-%d %H:%M %Z}" if clock.dated and not clock.elapsed else f"{shown:,.10g}"
