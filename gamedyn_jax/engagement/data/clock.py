"""How a log tells time: between what users write and the float64 times used inside."""

import re
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_limit
from gamedyn_jax.core.tables import read_table
from gamedyn_jax.core.times import (
    DAY,
    HOUR,
    SECOND,
    Notation,
    Times,
    as_stamps,
    from_wall,
    read_times,
    to_wall,
    unit_size,
)

_ENOUGH_TIMES = 20  # distinct times, to tell a grid from a coincidence
_MOST_STEPS = 1000
_MONTH, _YEAR = 365.25 / 12, 365.25
_LONG_UNITS = {"mo": _MONTH, "month": _MONTH, "y": _YEAR, "yr": _YEAR, "year": _YEAR}


@dataclass(frozen=True)
class Clock:
    """Internal times are hours since 1970 (UTC) if `dated`, and otherwise the input's numbers."""

    dated: bool
    timezone: str | None = None
    tick: float = 0.0
    """The grid on which start times were recorded, in internal units; 0 if there is none."""
    unit: float | None = None
    """Hours per input number, where times were numbers of a known unit."""
    elapsed: bool = False
    """Whether those numbers count from the user's own origin, and so are shown as numbers."""

    @classmethod
    def of(cls, times: Times, starts: np.ndarray, timezone: str | None) -> "Clock":
        """The clock of parsed `times`, with the grid that `starts`, on their scale, lie on."""
        if not times.dated:
            return cls(False, tick=_decimal_grid(starts))
        timezone = None if times.elapsed else timezone
        unit = None if times.unit is None else times.unit / HOUR
        return cls(True, timezone, _dated_grid(starts, timezone) / HOUR, unit, times.elapsed)

    @property
    def coarse(self) -> bool:
        """Whether a recorded time stands for a whole tick: any grid wider than a second."""
        return self.tick > (SECOND / HOUR if self.dated else 0)

    def time(self, value: Any) -> float:
        """A date, a timestamp or a number, written as in the log, as an internal time."""
        number = _number(value)
        if number is not None and (self.elapsed or not self.dated):
            return round(number * self.unit * HOUR) / HOUR if self.unit else number
        if self.dated and not self.elapsed:
            try:
                cell = read_table(pd.DataFrame({"time": [value]}), ["time"])
                parsed = read_times(cell, ["time"], Notation(timezone=self.timezone))
                if parsed.dated and not parsed.elapsed and cell.size:
                    return float(parsed.columns[0][0]) / HOUR
            except InputError:
                pass
            raise InputError(f"{value!r} is not a clear time. Write it like '2021-08-09 13:05'.")
        raise InputError(f"{value!r} is not a number, as this log's times are. Give a number.")

    def span(self, value: Any) -> float:
        """A positive length of time, such as "14D", "3M" or "1Y", or a number if times are."""
        length = _number(value)
        if length is not None and self.dated:
            if self.unit is None:
                raise InputError(f"The length {value!r} has no unit. Write it like '14D' or '36h'.")
            length *= self.unit
        elif length is None and not self.dated:
            raise InputError(
                f"This log's times are numbers of no stated unit, so {value!r} must be a number "
                "too. Or give `unit` when reading the log."
            )
        elif length is None:
            length = _hours(value)
        if not length > 0:
            raise InputError(f"The length {value!r} must be positive.")
        if self.dated:
            check_limit("horizon days", length / 24, "Ask for a shorter time.")
        return length

    def show(self, times: Any) -> Any:
        """Internal times as the user knows them: datetimes in their zone, or their numbers."""
        if self.dated and not self.elapsed:
            return self.stamps(times) if np.ndim(times) else self.stamps([times])[0]
        return np.asarray(times, np.float64) / (self.unit or 1.0)

    def stamps(self, times: Any) -> pd.DatetimeIndex:
        """Internal times of a dated clock as local datetimes, even where `show` gives numbers."""
        instants = as_stamps(np.asarray(times, np.float64) * HOUR)
        return instants.tz_localize("UTC").tz_convert(self.timezone or "UTC")

    def day_edges(self, start: float, end: float) -> np.ndarray:
        """`start`, the local midnights in between, and `end`.

        Without dates they are whole numbers, or multiples of a power of ten if those are too many.
        """
        if self.dated:
            first, last = to_wall(np.round(np.array([start, end]) * HOUR), self.timezone) // DAY
            inner = from_wall(np.arange(first, last + 1) * DAY, self.timezone) / HOUR
        else:
            step = 10.0 ** max(np.ceil(np.log10((end - start) / _MOST_STEPS)), 0)
            inner = step * np.arange(np.floor(start / step), np.ceil(end / step))
        slack = 4 * np.spacing(max(abs(start), abs(end)))
        return np.concatenate(
            [[start], inner[(inner > start + slack) & (inner < end - slack)], [end]]
        )

    def floor(self, time: float, anchor: float) -> float:
        """The start of the tick that holds `time`, on the grid through `anchor`."""
        if not self.coarse:
            return time
        if not self.dated:
            ticks = (time - anchor) / self.tick
            return time if abs(ticks - round(ticks)) < 1e-6 else anchor + ticks // 1 * self.tick
        zone = self.timezone if self.tick > 1 else None
        wall, origin = to_wall(np.round(np.array([time, anchor]) * HOUR), zone)
        return float(
            from_wall(np.array([wall - (wall - origin) % round(self.tick * HOUR)]), zone)[0] / HOUR
        )

    def tick_end(self, times: np.ndarray) -> np.ndarray:
        """When the ticks that start at `times` are over; the times themselves on a fine clock."""
        if not self.coarse:
            return times
        if not self.dated:
            return times + self.tick
        zone = self.timezone if self.tick > 1 else None
        return (
            from_wall(to_wall(np.round(times * HOUR), zone) + round(self.tick * HOUR), zone) / HOUR
        )


def _number(value: Any) -> float | None:
    if isinstance(value, bool | np.timedelta64) or not isinstance(value, Real | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    if not np.isfinite(number):
        raise InputError(f"A time or length must be finite, not {value!r}.")
    return number


def _hours(value: Any) -> float:
    try:
        if isinstance(value, str):
            terms = re.findall(r"(-?[\d.]+)\s*([a-zA-Z]+)", value)
            if terms and not re.sub(r"-?[\d.]+\s*[a-zA-Z]+", "", value).strip():
                return sum(_term(float(count), unit) for count, unit in terms) / HOUR
        elif isinstance(value, timedelta | np.timedelta64):
            return float(pd.Timedelta(value) / pd.Timedelta(hours=1))
    except ValueError:
        pass
    raise InputError(
        f"{value!r} is not a length of time. Write it like '36h', '14D', '2W' or '3M'."
    )


def _term(count: float, unit: str) -> float:
    """Microseconds. Months and years are of average length, rounded to whole days."""
    days = _MONTH if unit == "M" else _LONG_UNITS.get(unit.lower().removesuffix("s"))
    return count * unit_size(unit) if days is None else float(np.round(count * days)) * DAY


def _few(times: np.ndarray) -> bool:
    """Whether too few `times` differ to show a grid. The first thousands usually settle it."""
    return all(len(pd.unique(part)) < _ENOUGH_TIMES for part in (times[:10_000], times))


def _dated_grid(starts: np.ndarray, timezone: str | None) -> float:
    """The widest step, in microseconds, that divides a day (or is a week) and fits all `starts`."""
    if not len(starts):
        return 0.0
    wall = to_wall(starts, timezone).astype(np.int64)
    if _few(wall):
        common = np.gcd.reduce(wall)
        return next((s for s in (DAY, HOUR, 60 * SECOND, SECOND, 1e3) if common % s == 0), 0.0)
    wall -= wall[0]
    common = np.gcd.reduce(wall)
    step = 7 * DAY if common % (7 * DAY) == 0 else float(np.gcd(common, int(DAY)))
    return step if step >= 1e3 else 0.0


def _decimal_grid(starts: np.ndarray) -> float:
    """The widest step of at most six decimals that fits all `starts`."""
    for decimals in range(7):
        scaled = starts * 10**decimals
        if not len(starts) or np.abs(scaled).max() > 1e12:
            break
        whole = np.round(scaled)
        if (np.abs(scaled - whole) <= 4 * np.spacing(np.abs(scaled))).all():
            if _few(whole):
                return 1 / 10**decimals
            return float(np.gcd.reduce((whole - whole[0]).astype(np.int64))) / 10**decimals
    return 0.0
