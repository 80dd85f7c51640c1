"""A log and its past events, set up for the regression."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from gamedyn_jax.core.limits import check_limit
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outside_events import Calendar
from gamedyn_jax.engagement.data.periods import Periods
from gamedyn_jax.engagement.engine.events.posterior import Events
from gamedyn_jax.engagement.engine.events.timing import Spans
from gamedyn_jax.engagement.engine.events.totals import Totals, totals_of, week_of

_FARTHEST = 4.0
"""A mark counts as no more standard deviations than this from its kind's mean."""


class Study(NamedTuple):
    """The events that reached someone in a recorded period, and the totals around them."""

    calendar: Calendar
    kinds: list[str]
    """Those of these events, as `events` numbers them."""
    centre: np.ndarray
    scale: np.ndarray
    """(kinds, marks) each mark's mean and standard deviation."""
    events: Events
    totals: dict[str, Totals]
    week: int

    @classmethod
    def of(cls, log: Log, periods: Periods, outages: dict[int, float]) -> Self:
        """`log` must have a calendar."""
        assert log.calendar is not None
        calendar = log.calendar[log.calendar.time < log.end]
        group, targeted = calendar.audiences(log)
        days = int(periods.index(log.end) - periods.index(log.start.min())) + 1
        size = (len(calendar) + len(targeted)) * days
        check_limit("events and audiences times days", size, "Use fewer events, or a shorter log.")
        index, totals = totals_of(log, periods, group, outages)
        spans, seen = Spans.of(calendar, periods), totals["activities"].exposure > 0
        kept = np.flatnonzero(spans.during(index)[:, seen].any(1) & targeted.any(0))
        calendar = calendar[kept]
        kind, present = pd.factorize(calendar.kind, sort=True)
        marks = pd.DataFrame(calendar.marks).groupby(kind)
        centre, scale = (x.fillna(0).to_numpy(float) for x in (marks.mean(), marks.std()))
        traits = np.nan_to_num(traits_of(calendar.marks, centre[kind], scale[kind]))
        spans = spans.take(kept)._replace(kind=kind)
        events = Events(spans, traits, targeted[:, kept], index, len(present))
        kinds = [calendar.kinds[code] for code in present]
        return cls(
            calendar, kinds, centre, scale, events, totals, week_of(log, periods, seen.sum())
        )


def traits_of(marks: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """(events, 1 + marks) one, and the standardised marks: 0 if they never vary, NaN if unknown."""
    varies = scale > 1e-9 * abs(centre)
    standard = np.divide(marks - centre, scale, np.zeros(marks.shape), where=varies)
    return np.column_stack([np.ones(len(marks)), np.clip(standard, -_FARTHEST, _FARTHEST)])
