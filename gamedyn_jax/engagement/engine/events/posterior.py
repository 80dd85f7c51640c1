"""The posterior of one quantity's response to events.

An event multiplies a group's total by exp(dose * ((a + own) * during + b * after)), where a and b
belong to its kind and are linear in its marks. Given a *form* (the fatigue, and each kind's
aftermath and spread of `own`), this is a Gaussian regression. Forms are averaged by their evidence,
so an after-effect widens the interval only as far as the log leaves room for one.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import expit, softmax, stdtrit
from scipy.stats import qmc

from gamedyn_jax.engagement.engine.events.noise import Noise, evidence
from gamedyn_jax.engagement.engine.events.timing import AFTERMATHS, FATIGUES, Spans
from gamedyn_jax.engagement.engine.events.totals import Series, Totals, contrasts_of

DRAWS = 512
SPREADS = np.array([0.0, 0.03, 0.06, 0.12, 0.25, 0.5])
_MODEST = 0.35
"""The prior scale of a is the hypotenuse of this and a itself, which gives it heavy tails."""
_AFTER, _PER_MARK = 0.8, 0.5
"""As shares of that scale: b's, and that of a mark's coefficient per standard deviation."""
_OWN = 200
"""Only so many events, the largest, depart from their kind."""
_CLEAR = 3.0
"""A kind whose a is this many standard errors from zero is as likely as not to do something."""
_HINT = 4.0
"""A form that the activities show gains this prior weight for the marks."""
_ROUNDS, _SEARCHES = 12, 3
_FEWEST = 6

Chances = list[np.ndarray]
"""The probabilities of each part of the form."""


class Draws(NamedTuple):
    """From the posterior. Each aligned run of 2, 4, 8 or more is spread evenly over it."""

    form: np.ndarray
    """(draws, 1 + 2 * kinds) indices: into FATIGUES, and each kind's aftermath and spread."""
    size: np.ndarray
    """(draws, kinds, 2, 1 + marks) a and b."""


def aftermaths(form: np.ndarray) -> np.ndarray:
    """(..., kinds)."""
    return form[..., 1::2]


def spreads(form: np.ndarray) -> np.ndarray:
    """(..., kinds) the standard deviation of `own`."""
    return SPREADS[form[..., 2::2]]


class Posterior(NamedTuple):
    """The draws, and how each past event departed from its kind."""

    draws: Draws
    own: np.ndarray
    """(draws, events)."""
    chances: Chances


@dataclass(frozen=True)
class Events:
    """The past events, as the regression needs them."""

    spans: Spans
    traits: np.ndarray
    """(events, 1 + marks) one, and the standardised marks."""
    targeted: np.ndarray
    index: np.ndarray
    kinds: int

    @cached_property
    def during(self) -> np.ndarray:
        """(events, periods)."""
        return self.spans.during(self.index)

    @cached_property
    def after(self) -> np.ndarray:
        """(aftermaths, events, periods)."""
        return np.array([self.spans.after(self.index, n) for n in range(AFTERMATHS)], np.float32)

    def doses(self, fatigue: int) -> np.ndarray:
        """(groups, events)."""
        return self.spans.doses(self.targeted, FATIGUES[fatigue])

    @property
    def prior(self) -> np.ndarray:
        """(2, 1 + marks) the standard deviations of a kind's sizes, over its scale."""
        return np.outer([1, _AFTER], [1] + [_PER_MARK] * (self.traits.shape[1] - 1))

    def curves(self, form: np.ndarray, size: np.ndarray, own: np.ndarray) -> np.ndarray:
        """(events, periods) one draw's log multipliers at a full dose."""
        kind = self.spans.kind
        a, b = np.einsum("etm,em->te", size[kind], self.traits)[..., None]
        after = self.after[aftermaths(form)[kind], np.arange(len(kind))]
        return (a + own[:, None]) * self.during + b * after


class _Fit(NamedTuple):
    """The estimate so far."""

    form: np.ndarray
    curves: np.ndarray
    scale: np.ndarray
    """(kinds,) of the prior."""


class _Regression:
    """The series' response to the coefficients, to first order around a fit."""

    def __init__(self, events: Events, series: Series, contrasts: np.ndarray, fit: _Fit) -> None:
        self.events, self.noises = events, list[Noise]()
        self.prior = fit.scale[:, None, None] * events.prior
        share = series.shares @ events.during.T / events.during.sum(1)

        @cache
        def weights(fatigue: int) -> np.ndarray:
            """(series, events) how much of each event's curve shows in each series."""
            doses = events.doses(fatigue)
            total = (share * doses).sum(0)
            return np.vstack([total, contrasts @ (share * (doses - total))])

        self.weights = weights
        self.response = series.values + weights(fit.form[0]) @ fit.curves
        exposure = (weights(0) ** 2).sum(0) * events.during.sum(1)
        self.largest = np.argsort(-exposure, kind="stable")[:_OWN]
        self._white: dict[tuple[int, ...], np.ndarray] = {}

    def _columns(self, fatigue: int, kind: int, aftermath: int) -> np.ndarray:
        """(series, periods, columns) for a kind's sizes, or with kind -1 for events' `own`."""
        events, weights = self.events, self.weights(fatigue)
        if kind < 0:
            return weights[:, None, self.largest] * events.during[self.largest].T
        own = events.spans.kind == kind
        traits = weights[:, own, None] * events.traits[own]
        shapes = (events.during[own], events.after[aftermath, own])
        return np.concatenate([x.T @ traits for x in shapes], axis=2) * self.prior[kind].ravel()

    def _parts(self, form: np.ndarray) -> list[tuple[int, ...]]:
        return [(form[0], kind, x) for kind, x in enumerate(aftermaths(form))] + [(form[0], -1, 0)]

    def _spreads(self, form: np.ndarray) -> np.ndarray:
        return spreads(form)[self.events.spans.kind[self.largest]]

    def design(self, form: np.ndarray) -> np.ndarray:
        """(series, periods, columns) whose coefficients are standard normal a priori."""
        *sizes, own = (self._columns(*part) for part in self._parts(form))
        return np.concatenate([*sizes, self._spreads(form) * own], axis=2)

    def _whiten(self, columns: np.ndarray) -> np.ndarray:
        return np.vstack([x.whiten(own) for x, own in zip(self.noises, columns, strict=True)])

    @cached_property
    def _target(self) -> np.ndarray:
        return self._whiten(self.response[..., None])[:, 0]

    def solve(self, form: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """`evidence` under one form."""
        self._white = {
            part: self._white[part] if part in self._white else self._whiten(self._columns(*part))
            for part in self._parts(form)
        }
        *sizes, own = self._white.values()
        return evidence(np.hstack([*sizes, self._spreads(form) * own]), self._target)

    def split(self, form: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(..., columns) coefficients as sizes and as `own`."""
        events, lead = self.events, values.shape[:-1]
        size, own = values[..., : -len(self.largest)], np.zeros((*lead, len(events.traits)))
        own[..., self.largest] = self._spreads(form) * values[..., -len(self.largest) :]
        return size.reshape(*lead, *self.prior.shape) * self.prior, own

    def search(self, form: np.ndarray, hints: Chances) -> tuple[np.ndarray, Chances]:
        """Improve each part of the form in turn. Also returns each part's probabilities."""
        _, mean, root = self.solve(np.append(form[0], 0 * form[1:]))
        firsts = np.arange(self.events.kinds) * self.events.prior.size
        variance = (solve_triangular(root, np.eye(len(root)))[firsts] ** 2).sum(1)
        priors = [_none_or(0.5, len(FATIGUES))]
        sizes, clarity = mean[firsts] * self.prior[:, 0, 0], mean[firsts] ** 2 / variance
        for a, clear in zip(sizes, clarity - _CLEAR**2, strict=True):
            # After-effects and differences are far likelier in a kind that does something.
            acts, within = expit(clear / 2), np.where(abs(a) >= SPREADS, 1, 0.05)
            priors.append(_none_or(0.01 + 0.49 * acts, AFTERMATHS))
            priors.append(acts * within / within.sum() + (1 - acts) * _none_or(0.1, len(SPREADS)))
        for prior, hint in zip(priors, hints, strict=False):
            prior[1:] += _HINT * hint[1:]
        form, chances = form.copy(), priors.copy()
        for part in reversed(range(len(form))):
            fits = np.log(priors[part])
            for form[part] in range(len(fits)):
                fits[form[part]] += self.solve(form)[0]
            form[part], chances[part] = fits.argmax(), softmax(fits)
        return form, chances


def _none_or(chance: float, choices: int) -> np.ndarray:
    return np.append(1 - chance, np.full(choices - 1, chance / (choices - 1)))


def posteriors_of(events: Events, totals: Iterable[Totals], week: int) -> list[Posterior | None]:
    """For the activities and then each mark; None where there is too little to regress."""
    found: list[Posterior | None] = []
    for own in totals:
        hints = found[0].chances if found and found[0] else []
        enough = events.kinds and np.count_nonzero(own.returning.sum(0)) >= _FEWEST
        found.append(_posterior(events, own, week, hints) if enough else None)
    return found


def _posterior(events: Events, totals: Totals, week: int, hints: Chances) -> Posterior:
    """Gauss-Newton steps, with the noise and the form renewed in the first few."""
    weight = totals.returning.sum(1)
    contrasts = contrasts_of(events.targeted, weight / weight.sum())
    # At first events are free to differ, so that a great one does not pass for noise.
    form = np.array([0] + [0, len(SPREADS) - 1] * events.kinds)
    curves, shift = np.zeros_like(events.during), np.zeros_like(totals.returning)
    scale = np.ones(events.kinds)
    noises = [Noise(week, totals.exposure)] * (1 + len(contrasts))
    for step in range(_ROUNDS):
        series = Series.of(totals, shift, contrasts, week)
        regression = _Regression(events, series, contrasts, _Fit(form, curves, scale))
        noises = [replace(x, sampling=s) for x, s in zip(noises, series.sampling, strict=True)]
        if step < _SEARCHES:
            inputs = zip(noises, regression.response, regression.design(form), strict=True)
            noises = [noise.fit(response, design) for noise, response, design in inputs]
        regression.noises = noises
        if step <= _SEARCHES:
            form, chances = regression.search(form, hints)
        size, own = regression.split(form, regression.solve(form)[1])
        move, scale = events.curves(form, size, own) - curves, np.hypot(_MODEST, size[:, 0, 0])
        # A step in logarithms overshoots where totals are sparse.
        curves = curves + move / max(1, abs(move).max())
        shift, before = events.doses(form[0]) @ curves, shift
        if step >= _SEARCHES and abs(shift - before).max() < 2e-3:
            break
    return _draw(regression, chances, int(np.count_nonzero(totals.exposure)))


def _draw(regression: _Regression, chances: Chances, periods: int) -> Posterior:
    """Quasi-random pairs of opposites. Student's tails allow for the noise being estimated."""
    events = regression.events
    columns = events.kinds * events.prior.size + len(regression.largest)
    points = qmc.Sobol(columns + len(chances), seed=0).random(DRAWS // 2)
    normal, choice = stdtrit(max(periods / 3, 4), points[:, :columns]), points[:, columns:]
    forms = [np.searchsorted(np.cumsum(p)[:-1], u) for p, u in zip(chances, choice.T, strict=True)]
    form = np.repeat(np.transpose(forms), 2, axis=0)
    normal = np.stack([normal, -normal], axis=1).reshape(DRAWS, columns)
    size = np.zeros((DRAWS, events.kinds, *events.prior.shape))
    own = np.zeros((DRAWS, len(events.traits)))
    for one in np.unique(form, axis=0):
        rows = (form == one).all(1)
        _, mean, root = regression.solve(one)
        values = mean + solve_triangular(root, normal[rows].T).T
        size[rows], own[rows] = regression.split(one, values)
    return Posterior(Draws(form, size), own, chances)
