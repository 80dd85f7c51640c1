"""Which events to run next, out of some candidates and within a budget."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gamedyn_jax.core.display import as_text
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_choice, check_count, check_limit, check_number
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import LEVEL
from gamedyn_jax.engagement.data.outside_events import Calendar
from gamedyn_jax.engagement.data.periods import WEEK, Periods, outages
from gamedyn_jax.engagement.engine.event_effects import EventEffects
from gamedyn_jax.engagement.engine.events.posterior import DRAWS
from gamedyn_jax.engagement.engine.events.timing import Spans
from gamedyn_jax.engagement.engine.events.totals import totals_of
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.fitted.state import State
from gamedyn_jax.engagement.fitted.updating import checked
from gamedyn_jax.engagement.forecasting.means import ordinary_days

_SEARCHED, _JUDGED = slice(DRAWS // 2), np.arange(DRAWS // 2, DRAWS)
_CALENDARS = 20_000
"""About how many calendars are tried at each size, if all players get the same events."""
_CELLS = 2_000_000
_AFTERWARDS = 14
"""The periods after the last candidate that count too, so that no after-effect is cut off."""


class CalendarChoice(NamedTuple):
    """The best calendar that was found."""

    calendar: Calendar
    """The future events to run, ready for `what_if`."""
    totals: pd.DataFrame
    """quantity, baseline, change, low, high: what the chosen ones add, with a 90% interval."""
    objective: str
    cost: float

    @property
    def gain(self) -> float:
        """The expected change in the objective."""
        return float(self.totals.set_index("quantity").change[self.objective])

    def __repr__(self) -> str:
        facts: dict[str, object] = {"events": ", ".join(self.calendar.labels) or "none"}
        facts |= {"cost": self.cost} | {
            row.quantity: f"{row.change:+,.1f} (90%: {row.low:+,.1f} to {row.high:+,.1f})"
            for row in self.totals.itertuples()
        }
        return as_text(f"Best calendar for {self.objective}", facts)


class Wanted(NamedTuple):
    """The arguments of `Model.optimize_calendar`."""

    budget: float
    objective: str
    horizon: Any
    keep: Calendar | None
    seed: int


@dataclass(frozen=True)
class Options:
    """Past and future events, some of them open to choice, and the days that they would change."""

    calendar: Calendar
    optional: np.ndarray
    """(events,) which are candidates."""
    targeted: np.ndarray
    periods: Periods
    index: np.ndarray
    ordinary: np.ndarray
    """(quantities, groups, periods) the expected totals without any event."""

    def clashes(self) -> np.ndarray:
        """(events, events) pairs of one kind that would run for some player at the same time."""
        start, stop, _, kind = Spans.of(self.calendar, self.periods)
        together = (start[:, None] < stop) & (start < stop[:, None]) & (kind[:, None] == kind)
        return together & (self.targeted.T.astype(np.float32) @ self.targeted > 0)


def optimize_calendar(
    fitted: Fitted, past: Log | State, candidates: Calendar, wanted: Wanted
) -> CalendarChoice:
    """See `Model.optimize_calendar`."""
    scaler = fitted.engine.scaler
    names = ["activities", *(mark.name for mark in scaler.schema.marks)]
    check_choice("objective", wanted.objective, names)
    budget = check_number("budget", wanted.budget, 0, np.inf)
    seed = check_count("seed", wanted.seed, least=0)
    effects, periods = _effects(fitted, past)
    candidates, now = _ahead(candidates, past, wanted.horizon), float(past.until.max())
    if untried := effects.untried(candidates):
        raise InputError(
            f"The model has seen no past event of the kind {untried[0]!r}, so its effect is "
            f"unknown. Leave such candidates out. It knows the kinds {effects.kinds}."
        )
    kept = candidates[:0] if wanted.keep is None else _future(wanted.keep, past, "keep")
    assert past.calendar is not None
    fixed = past.calendar[past.calendar.time < now] + kept
    # Adding calendars sorts their events, so a cost below zero marks those that are fixed.
    calendar = replace(fixed, cost=np.full(len(fixed), -1.0)) + candidates
    group, targeted = calendar.audiences(past)
    span = candidates.end.max() - now + _AFTERWARDS * periods.length
    if isinstance(past, Log) and scaler.events is None:
        index, ordinary = _recent_days(effects, periods, scaler.modelled(past), calendar, span)
    else:
        index, ordinary = ordinary_days(fitted, checked(fitted, past), span, group)
    options = Options(calendar, calendar.cost >= 0, targeted, periods, index, ordinary)
    best = best_events(effects, options, names.index(wanted.objective), budget)
    totals = gains(effects, options, best, seed)
    totals.insert(0, "quantity", names)
    chosen = calendar[best & options.optional]
    return CalendarChoice(chosen + kept, totals, wanted.objective, float(chosen.cost.sum()))


def _effects(fitted: Fitted, past: Log | State) -> tuple[EventEffects, Periods]:
    """The model's own, or for a model without hidden levels, those of the log."""
    scaler = fitted.engine.scaler
    if not isinstance(past, State):
        scaler.check(past)
    if scaler.schema.outside is None or past.calendar is None:
        raise InputError(
            "The model was fitted without a calendar. Give one to `read_log`, and refit."
        )
    if scaler.events is not None:
        return scaler.events, scaler.periods
    if isinstance(past, State):
        raise InputError("This model has no hidden levels, so give the log and not a state.")
    periods = Periods.of(past)
    return EventEffects.fit(scaler.modelled(past), periods, outages(periods.returns(past))), periods


def _future(calendar: Calendar, past: Log | State, name: str) -> Calendar:
    """The events that have not begun, as far as they are known."""
    if not isinstance(calendar, Calendar):
        raise InputError(f"Give `{name}` as a calendar from `read_calendar`.")
    now = float(past.until.max())
    calendar = calendar.on(past.clock).cut(now)
    return calendar[calendar.time >= now]


def _ahead(candidates: Calendar, past: Log | State, horizon: Any) -> Calendar:
    """The candidates that start within the horizon."""
    future, now = _future(candidates, past, "candidates"), float(past.until.max())
    stop = now + past.clock.span(horizon)
    inside = future[future.time < stop]
    window = "between {} and {}".format(*past.clock.show(np.array([now, stop])))
    if not len(inside):
        raise InputError(f"No candidate starts {window}. Check their dates and the horizon.")
    if left := len(candidates) - len(inside):
        warnings.warn(f"{left:,} candidates do not start {window}, and are left out.", stacklevel=4)
    check_limit("candidates", len(inside))
    return inside


def _recent_days(
    effects: EventEffects, periods: Periods, log: Log, calendar: Calendar, span: float
) -> tuple[np.ndarray, np.ndarray]:
    """`ordinary_days` from each weekday of the log's last four weeks, less their events."""
    index = np.arange(int(periods.index(log.end)), int(periods.index(log.end + span)) + 1)
    group, targeted = calendar.audiences(log)
    known, totals = totals_of(log, periods, group, outages(periods.returns(log)))
    ordinary = np.array([x.everything for x in totals.values()])
    ordinary /= np.exp(effects.shifts(calendar, targeted, periods, known)[:, :, 0])
    recent = np.flatnonzero(totals["activities"].exposure)[-4 * WEEK :]
    alike = (known[recent, None] - index) % effects.week == 0
    return index, ordinary[..., recent] @ (alike / np.maximum(alike.sum(0), 1))


def best_events(
    effects: EventEffects, options: Options, objective: int, budget: float
) -> np.ndarray:
    """(events,) the calendar with the highest total under the mean of half of the draws."""
    multipliers = effects.multipliers(
        options.calendar, options.targeted, options.periods, options.index
    )
    multipliers = replace(multipliers, draws=multipliers.draws[objective : objective + 1])
    ordinary = options.ordinary[objective]

    def totals(calendars: np.ndarray) -> np.ndarray:
        """Each calendar's groups are groups of their own to the multipliers."""
        parts = -(-len(calendars) * (multipliers.targeted.size + ordinary.size) // _CELLS)
        found = []
        for part in np.array_split(
            calendars[:, None, multipliers.events], min(parts, len(calendars))
        ):
            targeted = (part & multipliers.targeted).reshape(-1, len(multipliers.events))
            shifts = replace(multipliers, targeted=targeted).estimate(_SEARCHED)
            found.append(np.exp(shifts).reshape(len(part), -1) @ ordinary.ravel())
        return np.concatenate(found)

    width = max(_CALENDARS // (len(ordinary) * int(options.optional.sum())), 1)
    cost = options.calendar.cost * options.optional
    return beam_search(
        totals, ~options.optional, cost, options.clashes(), budget=budget, width=width
    )


def beam_search(
    value: Callable[[np.ndarray], np.ndarray],
    fixed: np.ndarray,
    cost: np.ndarray,
    clashes: np.ndarray,
    *,
    budget: float,
    width: int,
) -> np.ndarray:
    """The most valuable superset of `fixed`, exactly if no size has more than `width` sets.

    Sets grow by one item at a time. Of each size, the `width` with the highest gains go on, and the
    `width` with the highest gains for their cost.
    """
    beam, best, most = fixed[None], fixed, 0.0
    base = value(beam)[0]
    while True:
        affordable = (beam @ cost)[:, None] + cost <= budget * (1 + 1e-9)
        parent, item = np.nonzero(affordable & ~beam & (beam.astype(np.float32) @ clashes == 0))
        if not len(parent):
            return best
        beam = beam[parent]
        beam[np.arange(len(item)), item] = True
        packed = np.packbits(beam, axis=1)
        beam = beam[np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], True)[1]]
        gain = value(beam) - base
        if gain.max() > most + 1e-9 * abs(base):
            best, most = beam[gain.argmax()], gain.max()
        ranks = (gain, gain / np.maximum(beam @ cost, 1e-9))
        beam = beam[np.union1d(*(np.argsort(-x, kind="stable")[:width] for x in ranks))]


def gains(effects: EventEffects, options: Options, chosen: np.ndarray, seed: int) -> pd.DataFrame:
    """baseline, change, low, high for each quantity, from the draws that the search did not use."""

    def totals(events: np.ndarray) -> np.ndarray:
        targeted = options.targeted & events
        return np.einsum(
            "qgdp,qgp->qd",
            np.exp(
                effects.drawn(
                    options.calendar,
                    targeted,
                    options.periods,
                    options.index,
                    chosen=_JUDGED,
                    seed=seed,
                )
            ),
            options.ordinary,
        )

    baseline = totals(~options.optional)
    change = totals(chosen) - baseline
    low, high = np.quantile(change, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=1)
    columns = {"baseline": baseline.mean(1), "change": change.mean(1), "low": low, "high": high}
    return pd.DataFrame(columns)
