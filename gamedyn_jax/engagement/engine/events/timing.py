"""When events act: while they last, after they end, and less if others came shortly before."""

from typing import NamedTuple, Self

import numpy as np

from gamedyn_jax.engagement.data.outside_events import Calendar
from gamedyn_jax.engagement.data.periods import Periods

_EVEN, _FADING = (1, 2, 3, 4, 5, 7, 10, 14), (1, 2, 4, 8)
"""An after-effect is even over one of the first numbers of periods, or fades over one of the
second."""
AFTERMATHS = 1 + len(_EVEN) + len(_FADING)
"""The first is none."""
MEMORY = 60
"""The periods after its end in which an event still matters."""
_BLOCK = 512


class Fatigue(NamedTuple):
    """The share `depth` of its effect that an event loses if it follows another at once."""

    depth: float
    recovery: float
    any_kind: bool
    sudden: bool = False
    """Whether the loss ends at a gap of `recovery`, or else fades on that scale."""

    def left(self, gap: np.ndarray) -> np.ndarray:
        """The share of the loss that is left after a gap."""
        return gap < self.recovery if self.sudden else np.exp(-gap / self.recovery)


_RECOVERIES = {False: (4.0, 12.0), True: (1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 7.5, 10.5, 13.5)}
FATIGUES = (
    Fatigue(0.0, 1.0, False),
    *(
        Fatigue(depth, recovery, any_kind, sudden)
        for depth in (1 / 3, 2 / 3, 1.0)
        for sudden, recoveries in _RECOVERIES.items()
        for recovery in recoveries
        for any_kind in (False, True)
    ),
)


class Spans(NamedTuple):
    """(events,) arrays, in order of the starts, on the scale of `Periods.elapsed`."""

    start: np.ndarray
    stop: np.ndarray
    """An instant acts for one period."""
    end: np.ndarray
    """An instant ends as it starts, and a fading after-effect begins here."""
    kind: np.ndarray

    @classmethod
    def of(cls, calendar: Calendar, periods: Periods) -> Self:
        """The spans of a calendar's events."""
        start, end = (np.round(periods.elapsed(x), 6) for x in (calendar.time, calendar.end))
        return cls(start, np.where(end > start, end, start + 1), end, calendar.kind)

    def take(self, events: np.ndarray) -> "Spans":
        """Some of the events."""
        return Spans(*(x[events] for x in self))

    def during(self, index: np.ndarray) -> np.ndarray:
        """(events, periods) the share of each period covered. A short event counts as a whole."""
        length = (self.stop - self.start)[:, None]
        return np.diff(np.clip(_since(self.start, index), 0, length)) / np.minimum(length, 1)

    def after(self, index: np.ndarray, aftermath: int) -> np.ndarray:
        """(events, periods) an after-effect, no higher than `during` and no larger in sum."""
        even = aftermath <= len(_EVEN)
        since = np.clip(_since(self.stop if even else self.end, index), 0, MEMORY)
        if not aftermath:
            return np.zeros_like(since[:, 1:])
        length = (_EVEN + _FADING)[aftermath - 1]
        done = np.minimum(since / length, 1) if even else -np.expm1(-since / length)
        return np.diff(done) * np.clip(self.stop - self.start, 1, length)[:, None]

    def doses(self, targeted: np.ndarray, fatigue: Fatigue) -> np.ndarray:
        """(groups, events) the share of each event's full effect that each group gets."""
        doses, number = targeted.astype(float), np.arange(len(self.kind))
        for first in number[::_BLOCK] if fatigue.depth else ():
            own = slice(first, first + _BLOCK)
            near = number[: own.stop][self.stop[: own.stop] > self.start[first] - MEMORY, None]
            tiring = (self.kind[near] == self.kind[own]) & (near < number[own])
            tiring |= fatigue.any_kind & (self.start[near] < self.start[own])
            gap = np.maximum(self.start[own] - self.stop[near], 0)
            rested = np.log(np.maximum(1 - fatigue.left(gap) * (tiring & (gap < MEMORY)), 1e-9))
            doses[:, own] *= 1 + fatigue.depth * np.expm1(targeted[:, near[:, 0]] @ rested)
        return doses


def _since(moments: np.ndarray, index: np.ndarray) -> np.ndarray:
    return np.append(index, index[-1:] + 1) - moments[:, None]
