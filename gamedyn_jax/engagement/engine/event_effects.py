"""How much outside events multiply each quantity's total, with the uncertainty of that."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import qmc

from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outside_events import Calendar
from gamedyn_jax.engagement.data.periods import WEEK, Periods
from gamedyn_jax.engagement.engine.events.posterior import (
    DRAWS,
    Draws,
    aftermaths,
    posteriors_of,
    spreads,
)
from gamedyn_jax.engagement.engine.events.study import Study, traits_of
from gamedyn_jax.engagement.engine.events.timing import AFTERMATHS, FATIGUES, MEMORY, Spans

_UNTRIED = 0.2
"""The standard deviation of the log multiplier of a kind of which nothing is known."""
_RECENT = np.arange(-4 * WEEK, 0)
"""The periods that a forecast takes its level from."""


@dataclass(frozen=True)
class EventEffects:
    """Draws from the posterior of `events.posterior`, in lists that JSON can hold."""

    kinds: list[str]
    """Those that the log had seen."""
    marks: list[str]
    centre: list[list[float]]
    scale: list[list[float]]
    week: int
    form: list[Any]
    size: list[Any]
    """By quantity, the fields of `Draws`; empty where the log says nothing."""

    @classmethod
    def fit(cls, log: Log, periods: Periods, outages: dict[int, float]) -> Self:
        """Measure the past events of a log that has a calendar."""
        study = Study.of(log, periods, outages)
        found = posteriors_of(study.events, study.totals.values(), study.week)
        return cls(
            kinds=study.kinds,
            marks=list(study.calendar.names),
            centre=study.centre.tolist(),
            scale=study.scale.tolist(),
            week=study.week,
            form=[own.draws.form.tolist() if own else [] for own in found],
            size=[own.draws.size.round(4).tolist() if own else [] for own in found],
        )

    @cached_property
    def _draws(self) -> list[Draws]:
        """With one more kind, which stands for all untried ones."""
        kinds, draws = len(self.kinds), list[Draws]()
        normal = ndtri(qmc.Sobol(1, seed=1).random(DRAWS // 2))
        for form, size in zip(self.form, self.size, strict=True):
            own = Draws(
                np.zeros((DRAWS, 3 + 2 * kinds), int),
                np.zeros((DRAWS, 1 + kinds, 2, 1 + len(self.marks))),
            )
            own.size[:, :, 0, 0] = _UNTRIED * np.hstack([normal, -normal]).reshape(-1, 1)
            if form:
                own.form[:, :-2], own.size[:, :-1] = form, size
            # A mark that is too rare to measure follows the activities.
            draws.append(own if form or not draws else draws[0])
        return draws

    def untried(self, calendar: Calendar) -> list[str]:
        """The kinds of `calendar`'s events that the log had not seen."""
        kinds = [calendar.kinds[code] for code in np.unique(calendar.kind)]
        return [kind for kind in kinds if kind not in self.kinds]

    def shifts(
        self,
        calendar: Calendar,
        targeted: np.ndarray,
        periods: Periods,
        index: np.ndarray,
        *,
        draws: int = 0,
        seed: int = 0,
    ) -> np.ndarray:
        """(quantities, groups, draws or 1, periods) the log multipliers of each quantity's total.

        Args:
            calendar: Past events too, which may still act or have tired the players.
            targeted: (groups, events) whether each event reaches each group.
            index: Consecutive periods.
            draws: 0 for the estimate. Draws depend only on `seed`, so calendars share them. An
                untried kind does nothing on average.
        """
        if not draws:
            return self.multipliers(calendar, targeted, periods, index).estimate()[:, :, None]
        run = min(1 << (draws - 1).bit_length(), DRAWS)
        chosen = (seed % DRAWS * run + np.arange(draws)) % DRAWS
        return self.drawn(calendar, targeted, periods, index, chosen=chosen, seed=seed)

    def drawn(
        self,
        calendar: Calendar,
        targeted: np.ndarray,
        periods: Periods,
        index: np.ndarray,
        *,
        chosen: np.ndarray,
        seed: int,
    ) -> np.ndarray:
        """`shifts` under the `chosen` draws.

        Had recent events done more, the ordinary level would have been lower, and each draw allows
        for that. So doubt about an event that runs every Saturday leaves next Saturday as it is.
        """
        recent = self.multipliers(calendar, targeted, periods, _RECENT)
        excess = recent.drawn(chosen) - recent.estimate()[:, :, None]
        excess = excess.reshape(*excess.shape[:3], -1, self.week).mean(3)
        shifts = self.multipliers(calendar, targeted, periods, index).drawn(chosen, seed)
        shifts -= excess[..., index % self.week]
        return shifts

    def multipliers(
        self, calendar: Calendar, targeted: np.ndarray, periods: Periods, index: np.ndarray
    ) -> "Multipliers":
        """The events of `calendar` that bear on the periods `index`."""
        spans, ends = Spans.of(calendar, periods), index[[0, -1]] if len(index) else (0, 0)
        near = (spans.start < ends[1] + 1) & (spans.stop > ends[0] - MEMORY)
        kind = pd.Index(self.kinds).get_indexer(calendar.kinds)[calendar.kind[near]]
        marks = pd.DataFrame(calendar.marks[near], columns=calendar.names)
        centre, scale = (
            np.array([*x, [0.0] * len(self.marks)])[kind] for x in (self.centre, self.scale)
        )
        traits = traits_of(marks.reindex(columns=self.marks).to_numpy(float), centre, scale)
        names = zip(calendar.kind[near], spans.start[near], strict=True)
        keys = [zlib.crc32(f"{calendar.kinds[k]} {start}".encode()) for k, start in names]
        spans = spans.take(near)._replace(kind=kind % (len(self.kinds) + 1))
        return Multipliers(
            self._draws,
            spans,
            traits,
            targeted[:, near],
            index,
            np.array(keys, np.int64),
            np.flatnonzero(near),
        )


@dataclass(frozen=True)
class Multipliers:
    """What some events multiply totals by."""

    draws: list[Draws]
    spans: Spans
    traits: np.ndarray
    targeted: np.ndarray
    index: np.ndarray
    keys: np.ndarray
    """(events,) what seeds each event's own luck, whichever calendar it is in."""
    events: np.ndarray
    """(events,) their places in that calendar."""

    @cached_property
    def _shapes(self) -> tuple[np.ndarray, np.ndarray]:
        after = [self.spans.after(self.index, n) for n in range(AFTERMATHS)]
        return self.spans.during(self.index), np.array(after)

    def _zeros(self, *draws: int) -> np.ndarray:
        return np.zeros((len(self.draws), len(self.targeted), *draws, len(self.index)))

    def estimate(self, chosen: slice = slice(None)) -> np.ndarray:
        """(quantities, groups, periods) the mean log multiplier over the `chosen` draws."""
        (during, after), kind, shifts = self._shapes, self.spans.kind, self._zeros()
        for shift, draws in zip(shifts, self.draws, strict=True):
            form, size = (x[chosen] for x in draws)
            a, b = np.einsum("detm,em->tde", size[:, kind], np.nan_to_num(self.traits)) / len(form)
            b = b[..., None] * (aftermaths(form)[:, kind, None] == np.arange(AFTERMATHS))
            for fatigue in np.unique(form[:, 0]):
                rows = form[:, 0] == fatigue
                curves = a[rows].sum(0)[:, None] * during
                curves += np.einsum("en,nep->ep", b[rows].sum(0), after)
                shift += self.spans.doses(self.targeted, FATIGUES[fatigue]) @ curves
        return shifts

    def drawn(self, chosen: np.ndarray, seed: int | None = None) -> np.ndarray:
        """(quantities, groups, draws, periods) under the `chosen` draws.

        With a `seed`, each event also has luck of its own, and its unknown marks are drawn.
        """
        (during, after), kind, shifts = self._shapes, self.spans.kind, self._zeros(len(chosen))
        luck = np.zeros((len(chosen), *self.traits.shape))
        for event, key in enumerate(self.keys if seed is not None else ()):
            half = np.random.default_rng([key, seed or 0]).normal(size=luck[::2, 0].shape)
            luck[::2, event], luck[1::2, event] = half, -half[: len(chosen) // 2]
        traits = np.where(np.isnan(self.traits), luck, self.traits)
        for shift, draws in zip(shifts, self.draws, strict=True):
            form, size = (x[chosen] for x in draws)
            a, b = np.einsum("detm,dem->tde", size[:, kind], traits)[..., None]
            a += spreads(form)[:, kind, None] * luck[..., :1]
            curves = a * during + b * after[aftermaths(form)[:, kind], np.arange(len(kind))]
            for fatigue in np.unique(form[:, 0]):
                rows = form[:, 0] == fatigue
                doses = self.spans.doses(self.targeted, FATIGUES[fatigue])
                shift[:, rows] = np.tensordot(doses, curves[rows], (1, 1))
        return shifts
