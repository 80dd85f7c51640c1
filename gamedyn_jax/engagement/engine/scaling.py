"""The statistics of a training log by which every log is put into the network's units."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import pandas as pd

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_limit
from gamedyn_jax.engagement.data import resolution
from gamedyn_jax.engagement.data.clock import Clock
from gamedyn_jax.engagement.data.log import Log, mark_columns
from gamedyn_jax.engagement.data.outside_events import Calendar
from gamedyn_jax.engagement.data.periods import Periods, outages
from gamedyn_jax.engagement.engine import starting
from gamedyn_jax.engagement.engine.event_effects import EventEffects
from gamedyn_jax.engagement.process.chain import Cohort
from gamedyn_jax.engagement.process.schema import Mark, Scales, Schema
from gamedyn_jax.engagement.process.spec import Spec

_WEEK = 168.0
_LARGEST_BINOMIAL = 300
"""Larger counts, such as scores, are rounded log-normal mixtures."""
_MOST_LEVELS = 24
"""An attribute's rarer levels share the baseline."""
_OPENING = (2.0, 14.0, 90.0)
"""Cohorts may differ by how soon after the log's opening they came, on these scales of periods."""


def real() -> np.dtype:
    """The float type that JAX is set to compute in."""
    return np.dtype(jax.dtypes.canonicalize_dtype(float))


class Profile(NamedTuple):
    """What is known of players from their first activity on."""

    first: np.ndarray
    installed: np.ndarray
    """When each was first seen, and when they installed or NaN."""
    attributes: pd.DataFrame

    @classmethod
    def of(cls, log: Log) -> "Profile":
        """That of the log's players."""
        unknown = np.full(len(log.players), np.nan)
        installed = unknown if log.installed is None else log.installed
        return cls(log.start[log.offsets[:-1]], installed, log.attributes)

    def take(self, players: np.ndarray) -> "Profile":
        """Some players, who may repeat."""
        attributes = self.attributes.iloc[players].reset_index(drop=True)
        return Profile(self.first[players], self.installed[players], attributes)


@dataclass(frozen=True)
class Scaler:
    """Times are in the log's internal unit, and sizes in each mark's ticks."""

    schema: Schema
    clock: Clock
    unit: float
    shortest: float
    opened: float
    """When the training log begins."""
    window: float
    grid: float
    ticks: list[float]
    center: list[float]
    spread: list[float]
    largest: list[float]
    mean: list[float]
    """Each mark's mean, zeros included."""
    outside: list[list[float]]
    """Mean and standard deviation of each calendar mark."""
    attributes: dict[str, dict[str, Any]]
    """The `levels` of a text attribute, or the `center` and `spread` of a numeric one."""
    arrivals: bool
    """Whether a player's time of arrival is a trait."""
    periods: Periods
    odds: list[list[float]]
    shrinkage: list[float]
    rates: list[float]
    waits: list[float]
    """These four are as in `Scales`."""
    outages: list[list[float]]
    """Each period in which the training log broke down, and the share of it that was recorded."""
    gain: list[float]
    events: EventEffects | None
    """What outside events do to each period's totals, where there is a calendar and a chain."""

    @classmethod
    def fit(cls, log: Log, spec: Spec) -> Self:
        """Take every statistic from `log`."""
        between = resolution.sample(resolution.gaps(log))
        if not len(between):
            raise InputError(
                "No player has a second activity, so nothing shows when players return. "
                "Check the `player` column, or give a longer log."
            )
        grid, opened = resolution.coarse_tick(log), float(log.start.min())
        unit = float(np.median(between))
        window = max(float((log.until - log.start[log.offsets[:-1]]).max()), 4 * unit)
        if spec.dead_time and log.duration is not None:
            dead = resolution.sample(log.duration[:-1][np.diff(log.owner) == 0])
            between = between - np.nan_to_num(dead)
        shortest = max(float(np.quantile(between, 0.02)), log.clock.tick, 1e-5 * unit)
        shortest = grid / 2 if shortest < 1.5 * grid else min(shortest, unit / 4)

        columns = mark_columns(log)
        ticks = [
            1.0 if name in log.counts else resolution.recording_tick(values[~log.open])
            for name, values in columns.items()
        ]
        sizes = [
            np.log(np.maximum(values[values > 0] / tick, 1)) if (values > 0).any() else np.zeros(1)
            for values, tick in zip(columns.values(), ticks, strict=True)
        ]
        largest = [float(np.exp(size.max())) for size in sizes]
        positive = [float((values > 0).mean()) for values in columns.values()]
        marks = tuple(
            Mark(
                name,
                "negative-binomial"
                if name in log.counts and largest[index] <= _LARGEST_BINOMIAL
                else "log-normal",
                _prerequisite(list(columns.values())[: index + 1]),
                positive[index] < 0.5,
            )
            for index, name in enumerate(columns)
        )
        attributes = {str(name): _describe(column) for name, column in log.attributes.items()}
        calendar = log.calendar
        schema = Schema(
            marks=marks,
            timed=log.duration is not None,
            category=log.category_name,
            labels=log.labels,
            outside=None if calendar is None else (*calendar.names, "tied events"),
            traits=spec.summaries + sum(len(a.get("levels", "..")) for a in attributes.values()),
            harmonics=_harmonics(log, log.end - opened) if spec.rhythm else (),
        )
        periods, waits = Periods.of(log), np.zeros(0)
        if spec.levels and starting.counts_periods(log, periods):
            waits = starting.renewals(log, periods)
            schema = replace(
                schema,
                levels=spec.levels,
                cohort_traits=len(_OPENING) + schema.traits - spec.summaries,
                weekly=log.clock.dated and periods.length == _WEEK / 7 and window > 2 * _WEEK,
                once=grid >= periods.length,
                cycle=len(waits),
            )
        lost, events = outages(periods.returns(log)), None
        if calendar is not None and schema.levels:
            events = EventEffects.fit(log, periods, lost)
        elif calendar is not None and not calendar.audience.empty:
            raise InputError(
                "Events with an audience need hidden levels: use the default `Spec`, and a log "
                f"that observes its players for {starting.FEWEST_PERIODS} days or more."
            )
        outside = []
        if calendar is not None:
            times, values = _merged(calendar)
            outside = [list(_moments(column)) for column in values[:, times < log.end]]
        return cls(
            schema,
            log.clock,
            unit,
            shortest,
            opened,
            window,
            grid,
            ticks,
            [float(size.mean()) for size in sizes],
            [max(float(size.std()), 0.1) for size in sizes],
            largest,
            [_moments(x / tick)[0] or 1.0 for x, tick in zip(columns.values(), ticks, strict=True)],
            outside,
            attributes,
            spec.summaries,
            periods,
            [starting.beta_prior(log, values) for values in columns.values()]
            if schema.levels
            else [],
            [starting.shrinkage(log, values) for values in columns.values()],
            starting.rates(log, periods, schema).tolist(),
            waits.tolist(),
            [list(pair) for pair in lost.items()],
            [starting.gain(*each) for each in zip(marks, positive, sizes, strict=True)],
            events,
        )

    @cached_property
    def scales(self) -> Scales:
        """The numbers that the network needs, in its own time unit."""
        duration_tick = self.ticks[0] if self.schema.timed else self.unit
        times = np.array([self.shortest, self.window, self.week, self.grid, duration_tick])
        values = [np.log(self.unit), *(times / self.unit), self.center, self.spread, self.largest]
        values += [self.gain, self.periods.length / self.unit, np.reshape(self.odds, (-1, 3)).T]
        values += [self.shrinkage, self.rates, self.waits]
        return Scales(*(np.asarray(value, real()) for value in values))

    @cached_property
    def for_chain(self) -> tuple[Schema, Scales]:
        """Only what the chain reads, so that logs with other marks share its compiled programs."""
        own = {
            name: getattr(self.schema, name)
            for name in ("levels", "cohort_traits", "weekly", "once", "cycle")
        }
        unread: dict[str, Any] = {
            name: None for name in Scales._fields if name not in ("rates", "waits")
        }
        return Schema((), False, None, (), None, 0, (), **own), self.scales._replace(**unread)

    @property
    def week(self) -> float:
        """A week, or without dates a stand-in that is the same in every unit."""
        return _WEEK if self.clock.dated else min(14 * self.unit, self.window)

    def phase(self, times: np.ndarray) -> np.ndarray:
        """The share of the week that has passed, in UTC. Float32 could not hold the times."""
        return (times / self.week % 1).astype(real())

    def check(self, log: Log) -> None:
        """Refuse a log that lacks something the model was fitted with."""
        if not isinstance(log, Log):
            raise InputError(f"Give a log from `read_log`, not a {type(log).__name__}.")
        if not len(log):
            raise InputError("The log has no players. Give a log with at least one activity.")
        if log.clock.dated != self.clock.dated:
            raise InputError("This log and the model's tell time differently: one has no dates.")
        missing = [m.name for m in self.schema.marks if m.name not in mark_columns(log)]
        missing += [name for name in self.attributes if name not in log.attributes]
        if self.schema.labels and log.category is None:
            missing.append(str(self.schema.category))
        if self.schema.outside is not None and log.calendar is None:
            missing.append("a calendar")
        if missing:
            raise InputError(
                f"The model was fitted with {', '.join(missing)}, which this log lacks. "
                "Read the log with the same arguments as the training log."
            )

    def horizon(self, clock: Clock, value: Any) -> float:
        """A horizon as the user wrote it, in internal time."""
        span = clock.span(value)
        check_limit("training windows ahead", span / self.window, "Ask for a shorter horizon.")
        return span

    def modelled(self, log: Log) -> Log:
        """The log without the marks that the model does not have."""
        names = [mark.name for mark in self.schema.marks]
        return replace(
            log,
            duration=log.duration if self.schema.timed else None,
            counts={name: log.counts[name] for name in names if name in log.counts},
            amounts={name: log.amounts[name] for name in names if name in log.amounts},
            category=log.category if self.schema.labels else None,
        )

    def values(self, log: Log) -> np.ndarray:
        """(columns, activities): marks in ticks, then the model's category code; NaN if missing."""
        columns = mark_columns(log)
        rows = [
            columns[m.name] / tick for m, tick in zip(self.schema.marks, self.ticks, strict=True)
        ]
        if self.schema.labels:
            codes = np.append(pd.Index(self.schema.labels).get_indexer(list(log.labels)), -1)
            rows.append(np.where(codes < 0, np.nan, codes)[log.category])
        return np.array(rows, real()).reshape(len(rows), len(log))

    def traits(self, players: Log | Profile) -> np.ndarray:
        """(traits, players): how long after the log began a player came, and their attributes."""
        first, _, attributes = Profile.of(players) if isinstance(players, Log) else players
        waited = np.clip((first - self.opened) / self.window, 0, 1)
        rows = [np.log1p(50 * waited) / 2 - 1] * self.arrivals + self._attributes(attributes)
        return np.array(rows, real()).reshape(len(rows), len(first))

    def cohort(self, profile: Profile) -> Cohort:
        """When the players came. Those who are first seen as the log opens may be far older."""
        joined, opened = self.periods.index(profile.first), self.periods.index(self.opened)
        installed = self.periods.index(np.fmin(profile.installed, profile.first))
        waited, unknown = np.maximum(joined - opened, 0), np.isnan(profile.installed)
        rows = [np.where(unknown, np.exp(-waited / x), installed < opened) for x in _OPENING]
        rows += self._attributes(profile.attributes)
        return Cohort(joined, installed, np.array(rows, real()))

    def after(self, start: np.ndarray) -> np.ndarray:
        """The elapsed time from which another activity may follow one that starts at `start`."""
        return self.periods.index(start) + 1.0 if self.schema.once else self.periods.elapsed(start)

    def shifts(self, log: Log, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each player's audience group, and events' (quantities, groups, periods) shifts."""
        if self.events is None or log.calendar is None:
            return np.zeros(len(log.players), int), np.zeros((1 + len(self.ticks), 1, len(index)))
        group, reached = log.calendar.audiences(log)
        return group, self.events.shifts(log.calendar, reached, self.periods, index)[:, :, 0]

    def _attributes(self, attributes: pd.DataFrame) -> list[np.ndarray]:
        rows = []
        for name, known in self.attributes.items():
            column = attributes[name]
            if "levels" in known:
                rows += [column.astype(str).to_numpy() == level for level in known["levels"]]
            else:
                numbers = pd.to_numeric(column, errors="coerce").to_numpy(float)
                standard = np.clip((numbers - known["center"]) / known["spread"], -4, 4)
                rows += [np.nan_to_num(standard), np.isnan(standard)]
        return rows

    def calendar(self, calendar: Calendar | None) -> tuple[np.ndarray, np.ndarray]:
        """Distinct times and their (marks, times) standardised marks, NaN where unknown."""
        if self.schema.outside is None or calendar is None:
            return np.zeros(0), np.zeros((len(self.outside), 0), real())
        names = self.schema.outside[:-1]
        if missing := [name for name in names if name not in calendar.names]:
            raise InputError(
                f"The calendar lacks the marks {', '.join(missing)}, which the model was fitted "
                "with. Name them in `read_calendar(marks=...)`; unknown values may be empty."
            )
        times, values = _merged(calendar)
        values = values[[*map(calendar.names.index, names), -1]]
        center, spread = np.array(self.outside).T[:, :, None]
        return times, np.clip((values - center) / spread, -5, 5).astype(real())

    def to_settings(self) -> dict[str, Any]:
        """Plain data for a model file."""
        return asdict(self)

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        """The inverse of `to_settings`."""
        schema: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in settings["schema"].items()
        }
        schema["marks"] = tuple(Mark(*mark) for mark in schema["marks"])
        settings = settings | {"schema": Schema(**schema), "clock": Clock(**settings["clock"])}
        settings["periods"] = Periods(**settings["periods"])
        settings["events"] = settings["events"] and EventEffects(**settings["events"])
        return cls(**settings)


def _prerequisite(columns: list[np.ndarray]) -> int:
    """The last earlier mark whose zeros always go with zeros of the last, and not by chance."""
    positive = columns[-1] > 0
    for index in reversed(range(len(columns) - 1)):
        absent = columns[index] == 0
        if absent.sum() * positive.mean() >= 10 and not positive[absent].any():
            return index
    return -1


def _moments(values: np.ndarray) -> tuple[float, float]:
    known = values[~np.isnan(values)]
    return (float(known.mean()), float(known.std()) or 1.0) if len(known) else (0.0, 1.0)


def _describe(column: pd.Series) -> dict[str, Any]:
    if pd.api.types.is_float_dtype(column):
        return dict(zip(("center", "spread"), _moments(column.to_numpy()), strict=True))
    sizes = column.dropna().astype(str).value_counts().sort_index()
    return {"levels": sorted(sizes[sizes > 1].nlargest(_MOST_LEVELS).index)}


def _merged(calendar: Calendar) -> tuple[np.ndarray, np.ndarray]:
    """The events that reach everyone, with ties as one: mean marks, and the log of their number."""
    everyone = ~np.isin(np.arange(len(calendar)), calendar.audience.index)
    tied = pd.DataFrame(calendar.marks[everyone]).groupby(calendar.time[everyone])
    sizes = tied.size()
    return sizes.index.to_numpy(float), np.vstack([tied.mean().to_numpy(float).T, np.log(sizes)])


def _harmonics(log: Log, span: float) -> tuple[int, ...]:
    """Cycles per week that the log spans twice and that its clock can resolve."""
    if not log.clock.dated:
        return ()
    return tuple(
        cycles
        for cycles in (7, 14, 21, 1, 2)
        if 3 * log.clock.tick <= _WEEK / cycles and span >= 2 * _WEEK / (1 if cycles < 7 else 7)
    )
