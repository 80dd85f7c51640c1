"""Columns of times, as whole microseconds or as the input's own numbers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gamedyn_jax.core.columns import matches, parse_numbers, without_missing
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_choice, check_flags
from gamedyn_jax.core.tables import Table, is_text

SECOND, MINUTE, HOUR, DAY = 1e6, 60e6, 3_600e6, 86_400e6
UNITS = {
    word: size
    for words, size in (
        ("ns nanosecond nanoseconds", 1e-3),
        ("us microsecond microseconds", 1.0),
        ("ms millis millisecond milliseconds", 1e3),
        ("s sec secs second seconds", SECOND),
        ("min mins minute minutes", MINUTE),
        ("h hr hrs hour hours", HOUR),
        ("d day days", DAY),
        ("w week weeks", 7 * DAY),
    )
    for word in words.split()
}
_UNIX_SECONDS = (6.3e8, 4.1e9)  # 1990 to 2099
_YEAR_2000 = 946_684_800
_UNIX_UNITS = (SECOND, 1e3, 1.0, 1e-3)
_PACKED = ("%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S")
_UNCLEAR = ("%y%m%d", "%y%m%d%H%M", "%Y%m", "%Y%j", "%d%m%Y", "%m%d%Y")
_SERIALS = (36_526, 54_789)  # how spreadsheets number the days from 2000 to 2049
_SERIAL_EPOCH = 25_569  # their number for 1 January 1970
_HUGE = 1e30
FARTHEST = 9e15  # microseconds: the year 2255, inside both float64's integers and pandas' range
# Abbreviations with one meaning. CST, IST and BST have several.
_ABBREVIATIONS = {"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_ABBREVIATIONS |= {"KST": 9, "EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_PARTS = (
    r"^(?P<date>.+?)(?:(?:T|,?\s+(?:at\s+)?)(?P<hour>\d{1,2}):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d(?:[.,]\d+)?))?[\s\p{Zs}]*(?:(?P<half>[AaPp])\.?[Mm]\b\.?)?\s*(?P<zone>.*))?$"
)
_OFFSET = r"(?:UTC|GMT)? ?([-+])([01]?\d):?([0-5]\d)? ?(?:[A-Z]{3,5}|\[.*\]|\(.*\))?"
_COMPACT = r"^(\d{4})(\d\d)(\d\d)[T ]?(\d\d)(\d\d)(\d\d)"
_EXAMPLE = "Write times like 2021-07-19 13:05:00."


@dataclass(frozen=True)
class Notation:
    """How a table writes its times and numbers, where it leaves that open. See `read_log`."""

    unit: str | None = None
    timezone: str | None = None
    dayfirst: bool | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        check_flags(dayfirst=self.dayfirst)
        check_choice("decimal", self.decimal, (".", ",", None))
        if self.timezone is not None:
            check_timezone(self.timezone)

    @property
    def size(self) -> float | None:
        """Microseconds in the `unit` of numeric times."""
        return None if self.unit in (None, "spreadsheet") else unit_size(str(self.unit))


class Times(NamedTuple):
    """Columns of times on one scale, NaN where missing."""

    columns: list[np.ndarray]
    dated: bool
    """Microseconds since 1970 in UTC if true, else the input's numbers."""
    zoned: bool = False
    """Whether the input fixed the instants, by offsets, a zone or Unix time."""
    unit: float | None = None
    """Microseconds per input number, where the input was numbers of a known unit."""
    elapsed: bool = False
    """Whether those numbers count from some origin of the user's own."""
    dayfirst: bool | None = None
    """The order of day and month, where it was given or the dates showed it."""


def unit_size(unit: str) -> float:
    """Microseconds in a unit such as "s", "ms", "min", "h" or "D"."""
    if str(unit).lower() not in UNITS:
        raise InputError(f"Unknown unit {unit!r}. Use ns, us, ms, s, min, h, D or W.")
    return UNITS[unit.lower()]


def check_timezone(timezone: str) -> None:
    """Refuse a name that the time zone database lacks."""
    try:
        ZoneInfo(timezone)
    except (KeyError, ValueError, TypeError, OSError) as error:
        raise InputError(f"Unknown timezone {timezone!r}. Use a name like Europe/Paris.") from error


def from_wall(wall: np.ndarray, timezone: str | None) -> np.ndarray:
    """Local clock readings as instants. A repeated hour is read as its first pass."""
    if timezone in (None, "UTC"):
        return wall
    first = np.ones(len(wall), bool)
    local = as_stamps(wall).tz_localize(timezone, ambiguous=first, nonexistent="shift_forward")
    return microseconds_of(local.tz_convert(None))


def to_wall(instants: np.ndarray, timezone: str | None) -> np.ndarray:
    """Instants as local clock readings."""
    if timezone in (None, "UTC"):
        return instants
    return microseconds_of(
        as_stamps(instants).tz_localize("UTC").tz_convert(timezone).tz_localize(None)
    )


def as_stamps(microseconds: np.ndarray) -> pd.DatetimeIndex:
    """Microseconds since 1970 as pandas times without a zone."""
    bounded = np.clip(np.round(microseconds), -FARTHEST, FARTHEST)
    return pd.DatetimeIndex(bounded.astype("datetime64[us]"))


def microseconds_of(stamps: pd.Index | pd.Series) -> np.ndarray:
    """pandas times or lengths in microseconds, NaN where missing."""
    exact = stamps.to_numpy().astype(f"{stamps.dtype.kind}8[us]")
    return np.where(np.isnat(exact), np.nan, exact.view(np.int64))


def read_times(table: Table, names: Sequence[str], notation: Notation) -> Times:
    """Read columns of times together: they share one unit and one order of day and month."""
    size, timezone, dayfirst = notation.size, notation.timezone, notation.dayfirst
    parsed: dict[str, Times] = {}
    worded: dict[str, pa.StructArray] = {}
    for name in names:
        values = table.column(name)
        values = without_missing(values) if is_text(values) else values
        if (stamps := _as_timestamps(values)) is not None:
            zoned = stamps.type.tz is not None
            exact = stamps.cast(pa.timestamp("us", stamps.type.tz), safe=False).cast(pa.int64())
            column = np.array(exact.to_numpy(), np.float64)
            parsed[name] = Times([column if zoned else from_wall(column, timezone)], True, zoned)
        elif pa.types.is_duration(values.type):
            column = microseconds_of(values.to_pandas())
            parsed[name] = Times([column], True, unit=size or HOUR, elapsed=True)
        elif is_text(values) and _mostly(values, r"\d[-/:]\d|\d\.\d+\.\d|[a-zA-Z]{3}|\dT\d"):
            text = pc.replace_substring_regex(values, _COMPACT, r"\1-\2-\3 \4:\5:\6")
            worded[name] = pc.extract_regex(text, _PARTS).combine_chunks()
        else:
            numbers = parse_numbers(table, name, values, notation.decimal)
            _check_digits(table, name, values, numbers)
            cause = "has huge or infinite times"
            table.refuse(name, np.abs(numbers) > _HUGE, cause, "Correct these rows.")
            if notation.unit == "spreadsheet":
                wall = np.round((numbers - _SERIAL_EPOCH) * DAY / 1e3) * 1e3
                parsed[name] = Times([from_wall(wall, timezone)], True)
            else:
                first = parsed.get(names[0])
                parsed[name] = _from_numbers(table, name, numbers, notation, first)
    if worded:
        dayfirst = _day_comes_first(table, worded) if dayfirst is None else dayfirst
        for name, parts in worded.items():
            parsed[name] = _from_words(table, name, parts, timezone, bool(dayfirst))
    lead = parsed[names[0]]
    for name, times in parsed.items():
        if (times.dated, times.elapsed) != (lead.dated, lead.elapsed):
            cause = f"is not the same kind of time as {names[0]!r}"
            table.refuse(name, ~np.isnan(times.columns[0]), cause, "Use dates or numbers in both.")
    return lead._replace(columns=[parsed[name].columns[0] for name in names], dayfirst=dayfirst)


def _mostly(text: pa.ChunkedArray, pattern: str) -> bool:
    sample = text.drop_null()[:10_000]
    return bool(2 * matches(sample, pattern).sum() > len(sample))


def _as_timestamps(values: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Stored times, or text that is all in strict ISO form."""
    if pa.types.is_timestamp(values.type):
        return values
    if pa.types.is_date(values.type) or is_text(values):
        for zone in (None, "UTC"):
            try:
                # A failing cast is slow, so try the first rows first.
                values[:100].cast(pa.timestamp("us", zone))
                return values.cast(pa.timestamp("us", zone))
            except pa.ArrowInvalid:
                continue
    return None


def _check_digits(table: Table, name: str, values: pa.ChunkedArray, numbers: np.ndarray) -> None:
    """Spreadsheets save long numbers to six digits, and float32 holds seven."""
    if is_text(values):
        rounded = _mostly(values, r"^\d([.,]\d{1,8})?[eE]\+?(0?[89]|[1-9]\d)$")
    else:
        rounded = pa.types.is_float32(values.type)
    if rounded:
        cause = "has times that were rounded to a few digits"
        table.refuse(name, numbers > 2**24, cause, "Export them again, as text or whole numbers.")


def _from_numbers(
    table: Table, name: str, numbers: np.ndarray, notation: Notation, first: Times | None
) -> Times:
    if first is not None and (first.elapsed or not first.dated):
        return first._replace(columns=[scaled(numbers, first.unit) if first.unit else numbers])
    size, known = notation.size, np.sort(numbers[numbers > 0])
    sample = known[np.linspace(0, len(known) - 1, min(len(known), 1000), dtype=int)]
    for layout in _PACKED if size in (None, DAY) else ():
        if np.isfinite(_packed(sample, layout)).sum() > len(sample) / 2:
            wall = _packed(numbers, layout)
            bad = np.isnan(wall) & ~np.isnan(numbers)
            table.refuse(name, bad, "has numbers that are not dates", "Correct these rows.")
            return Times([from_wall(wall, notation.timezone)], True)
    if size is None and len(sample):
        _check_origin(table, name, numbers, sample)
    units = [unix for unix in _UNIX_UNITS if size in (None, unix)]
    fits = [_is_unix(sample, unix).sum() for unix in units]
    # A clock that starts at zero can run into this range too, but not nearly all of it.
    if sum(fits) and sum(fits) >= max(0.98 * len(sample) - 1, len(sample) / 2):
        unix = units[np.argmax(fits)]
        return Times([scaled(numbers, unix)], True, zoned=True, unit=unix)
    if size is None:
        return Times([numbers], False)
    return Times([scaled(numbers, size)], True, unit=size, elapsed=True)


def _is_unix(numbers: np.ndarray, unit: float, since: float = _UNIX_SECONDS[0]) -> np.ndarray:
    return (numbers > since * SECOND / unit) & (numbers < _UNIX_SECONDS[1] * SECOND / unit)


def _check_origin(table: Table, name: str, numbers: np.ndarray, sample: np.ndarray) -> None:
    """Refuse numbers of no stated unit that look like dates, but in no notation that is certain."""
    cause, remedy = None, f"{_EXAMPLE} If they are Unix times or your own, give their `unit`."
    low, middle, high = np.quantile(sample, [0.25, 0.5, 0.75])
    # .NET's ticks and Apple's seconds pass for Unix times of the 1990s.
    recent = sum(_is_unix(sample, unit, _YEAR_2000).mean() for unit in _UNIX_UNITS)
    if not ((numbers < _SERIALS[0]) | (numbers > _SERIALS[1])).any():
        cause = "could be a spreadsheet's dates"
        remedy = "If they are, give unit='spreadsheet'. Otherwise give their `unit`."
    elif middle > 1e8 and high - low < middle / 5 and recent < 0.5:
        cause = "count from an unknown origin, as .NET ticks do"
    elif sample[0] < sample[-1] and not (recent and middle < 2e9):
        for layout in _UNCLEAR:
            if np.isfinite(_packed(sample, layout)).all():
                cause = f"could be dates written as {layout}"
    if cause:
        table.refuse(name, numbers > 0, f"has numbers that {cause}", remedy)


def scaled(numbers: np.ndarray, size: float) -> np.ndarray:
    """Numbers of a unit of `size` microseconds, in whole microseconds."""
    return np.round(np.clip(numbers, -_HUGE, _HUGE) * size)


def _packed(numbers: np.ndarray, layout: str) -> np.ndarray:
    """Numbers such as 19970101 as clock readings; NaN where they are no such thing."""
    digits = len(datetime(2000, 1, 1).strftime(layout))
    # A day or month that comes first loses its leading zero.
    least = 10.0 ** (digits - (2 if layout[1] in "dm" else 1))
    fitting = (numbers >= least) & (numbers < 10.0**digits) & (numbers % 1 == 0)
    codes, distinct = pd.factorize(np.where(fitting, numbers, np.nan))
    text = pd.Index([f"{number:0{digits}.0f}" for number in distinct], dtype=object)
    stamps = pd.to_datetime(text, format=layout, errors="coerce")
    # The parser lets a field be one digit long, and a minute have 61 seconds.
    exact = (stamps.year >= 1900) & (stamps.year < 2200) & (stamps.strftime(layout) == text)
    return np.append(microseconds_of(stamps.where(exact)), np.nan)[codes]


def _distinct(parts: pa.StructArray, name: str) -> tuple[np.ndarray, list[str]]:
    encoded = pc.struct_field(parts, name).dictionary_encode()
    return np.asarray(encoded.indices.fill_null(-1)), encoded.dictionary.to_pylist()


def _dates(parts: pa.StructArray, dayfirst: bool) -> np.ndarray:
    """Each row's midnight, NaN where its date is not one in this order of day and month."""
    rows, distinct = _distinct(parts, "date")
    text = pd.Series(distinct, dtype=object)
    text = text.str.replace(
        r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)", "", regex=True
    )
    text = text.str.replace(r"[-/.,\s]+", " ", regex=True).str.strip()
    text = text.str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", regex=True)
    orders = ["%d %m" if dayfirst else "%m %d", "%d %b", "%d %B", "%b %d", "%B %d"]
    layouts = ["%Y %m %d", "%Y %b %d", *(f"{o} {year}" for year in ("%Y", "%y") for o in orders)]
    days = np.full(len(text) + 1, np.nan)
    for layout in layouts:
        todo = np.flatnonzero(np.isnan(days[:-1]) & text.str.contains(r"\d"))
        if len(todo):
            days[todo] = microseconds_of(pd.to_datetime(text[todo], format=layout, errors="coerce"))
    return days[rows]


def _day_comes_first(table: Table, worded: dict[str, pa.StructArray]) -> bool | None:
    readings = {name: (_dates(parts, False), _dates(parts, True)) for name, parts in worded.items()}
    unread = [sum(np.isnan(pair[order]).sum() for pair in readings.values()) for order in (0, 1)]
    if unread[0] == unread[1]:
        for name, (month_first, day_first) in readings.items():
            table.refuse(
                name,
                np.abs(month_first - day_first) > 0,
                "has dates that could be day first or month first",
                "Give dayfirst=True or dayfirst=False (--dayfirst or --no-dayfirst).",
            )
    return None if unread[0] == unread[1] else bool(unread[1] < unread[0])


def _from_words(
    table: Table, name: str, parts: pa.StructArray, timezone: str | None, dayfirst: bool
) -> Times:
    def part(field: str) -> np.ndarray:
        digits = pc.replace_substring(pc.struct_field(parts, field), ",", ".")
        return np.asarray(pc.utf8_lpad(digits, 1, "0").cast(pa.float64()))

    hour, minute, second = part("hour"), part("minute"), part("second")
    half = pc.struct_field(parts, "half")
    twelve, afternoon = matches(half, "."), matches(half, "[Pp]")
    wrong = (hour > np.where(twelve, 12, 24)) | (minute > 59) | (second >= 61)
    hour = np.where(twelve, hour % 12 + 12 * afternoon, hour)
    wall = _dates(parts, dayfirst) + hour * HOUR + minute * MINUTE + np.round(second * SECOND)
    present = np.asarray(without_missing(table.column(name)).is_valid())
    table.refuse(name, present & (wrong | np.isnan(wall)), "has text that is not a time", _EXAMPLE)
    rows, zones = _distinct(parts, "zone")
    seasons = pd.date_range("2020-01-15", periods=2, freq="6MS", tz=timezone or "UTC")
    abbreviations = _ABBREVIATIONS | {
        t.tzname(): t.utcoffset().total_seconds() / 3600 for t in seasons
    }
    for code, zone in enumerate(zones):
        here = rows == code
        offset = re.fullmatch(_OFFSET, zone)
        if offset:
            wall[here] -= int(f"{offset[1]}1") * (
                int(offset[2]) * HOUR + int(offset[3] or 0) * MINUTE
            )
        elif (short := zone.upper().partition("[")[0]) in abbreviations:
            wall[here] -= abbreviations[short] * HOUR
        else:
            try:
                check_timezone(zone.strip("[]()") or "UTC")
            except InputError:
                remedy = "Give the `timezone` that it belongs to, or write offsets like +02:00."
                table.refuse(name, here, "has an unknown or ambiguous time zone", remedy)
            wall[here] = from_wall(wall[here], zone.strip("[]()") or timezone)
    if "" in zones and any(zones) and timezone is None:
        cause = "has times without a zone among times with one"
        table.refuse(name, rows == zones.index(""), cause, "Give their `timezone`.")
    return Times([wall], True, zoned=any(zones))
