"""The posterior of one quantity's response to events.

An event multiplies a group's total by exp(dose * (a * during + b * after)), where a and b belong
to its kind and are linear in its marks, and the event departs from that by a share of its own.
Given a *form* (the fatigue, the spread of those shares, and each kind's aftermath), this is a
Gaussian regression. Forms are averaged by their evidence, so an after-effect widens the interval
only as far as the log leaves room for one.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import expit, softmax, stdtrit
from scipy.stats import qmc

from gamedyn_jax.engagement.engine.events.noise import Noise, evidence
from gamedyn_jax.engagement.engine.events.timing import AFTERMATHS, FATIGUES, Spans
from gamedyn_jax.engagement.engine.events.totals import Series, Totals, contrasts_of

DRAWS = 512
SPREADS = np.array([0.0, 0.2, 0.4, 0.8, 1.6])
_SPREAD_PRIOR = np.array([0.3, 0.3, 0.2, 0.15, 0.05])
DURING, _AFTER, _PER_MARK = 1.0, 0.5, 0.25
"""Prior standard deviations: of a, of b, and per standard deviation of a mark, as a share."""
_OWN = 200
"""Only so many events, the largest, have a share of their own."""
_ROUNDS, _SEARCHES = 12, 3
_FEWEST = 6


class Draws(NamedTuple):
    """From the posterior. Each aligned run of 2, 4, 8 or more is spread evenly over it."""

    form: np.ndarray
    """(draws, 2 + kinds) indices: into FATIGUES, into SPREADS, and of each kind's aftermath."""
    size: np.ndarray
    """(draws, kinds, 2, 1 + marks) a and b."""


class Posterior(NamedTuple):
    """The draws, and how each past event departed from its kind."""

    draws: Draws
    curves: np.ndarray
    """(events, periods) the likeliest log multiplier at a full dose."""
    own: np.ndarray
    """(draws, events) the multiple of its curve that each event adds."""


@dataclass(frozen=True)
class Events:
    """The past events, as the regression needs them."""

    spans: Spans
    traits: np.ndarray
    """(events, 1 + marks) one, and the standardised marks."""
    reach: np.ndarray
    index: np.ndarray
    kinds: int

    @cached_property
    def during(self) -> np.ndarray:
        """(events, periods)."""
        return self.spans.during(self.index)

    @cached_property
    def after(self) -> np.ndarray:
        """(aftermaths, events, periods)."""
        return np.array([self.spans.after(self.index, n) for n in range(AFTERMATHS)])

    @cached_property
    def doses(self) -> np.ndarray:
        """(fatigues, groups, events)."""
        return np.array([self.spans.doses(self.reach, x) for x in FATIGUES], np.float32)

    @property
    def prior(self) -> np.ndarray:
        """(2, 1 + marks) the standard deviations of a kind's sizes."""
        return np.outer([DURING, _AFTER], [1] + [_PER_MARK] * (self.traits.shape[1] - 1))

    def curves(self, form: np.ndarray, size: np.ndarray) -> np.ndarray:
        """(events, periods) each event's log multiplier at a full dose, under one draw."""
        kind = self.spans.kind
        a, b = np.einsum("etm,em->te", size[kind], self.traits)[..., None]
        return a * self.during + b * self.after[form[2 + kind], np.arange(len(kind))]


class _Regression:
    """The series' response to the sizes, to first order around the `curves` and `own` so far."""

    def __init__(
        self,
        events: Events,
        series: Series,
        contrasts: np.ndarray,
        fit: tuple[np.ndarray, np.ndarray, np.ndarray],
    ) -> None:
        form, self.curves, own = fit
        self.events, self.noises = events, list[Noise]()
        share = series.shares @ events.during.T / np.maximum(events.during.sum(1), 1e-12)
        total = np.einsum("ge,fge->fe", share, events.doses)[:, None]
        apart = contrasts @ (share * (events.doses - total))
        self.weights = np.concatenate([total, apart], axis=1)
        self.response = series.values + self.weights[form[0]] * (1 + own) @ self.curves
        exposure = (self.weights[0] ** 2).sum(0) * (self.curves**2).sum(1)
        self.largest = np.argsort(-exposure, kind="stable")[:_OWN]
        self._white: dict[tuple[int, ...], np.ndarray] = {}

    def _columns(self, fatigue: int, kind: int, aftermath: int) -> np.ndarray:
        """(series, periods, columns) for a kind's sizes, or with kind -1 for events' own shares."""
        events, weights = self.events, self.weights[fatigue]
        if kind < 0:
            return weights[:, None, self.largest] * self.curves[self.largest].T
        own = events.spans.kind == kind
        traits = weights[:, own, None] * events.traits[own]
        shapes = (events.during[own], events.after[aftermath, own])
        return np.concatenate([x.T @ traits for x in shapes], axis=2) * events.prior.ravel()

    def _parts(self, form: np.ndarray) -> list[tuple[int, ...]]:
        return [(form[0], kind, x) for kind, x in enumerate(form[2:])] + [(form[0], -1, 0)]

    def design(self, form: np.ndarray) -> np.ndarray:
        """(series, periods, columns) whose coefficients are standard normal a priori."""
        *sizes, own = (self._columns(*part) for part in self._parts(form))
        return np.concatenate([*sizes, SPREADS[form[1]] * own], axis=2)

    def _whiten(self, columns: np.ndarray) -> np.ndarray:
        return np.vstack([x.whiten(own) for x, own in zip(self.noises, columns, strict=True)])

    @cached_property
    def _target(self) -> np.ndarray:
        return self._whiten(self.response[..., None])[:, 0]

    def solve(self, form: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """`evidence` under one form."""
        for part in set(self._parts(form)) - self._white.keys():
            self._white[part] = self._whiten(self._columns(*part))
        *sizes, own = (self._white[part] for part in self._parts(form))
        return evidence(np.hstack([*sizes, SPREADS[form[1]] * own]), self._target)

    def split(self, form: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(..., columns) coefficients as sizes and as own shares."""
        events, lead = self.events, values.shape[:-1]
        size, own = values[..., : -len(self.largest)], np.zeros((*lead, len(self.curves)))
        own[..., self.largest] = SPREADS[form[1]] * values[..., -len(self.largest) :]
        return size.reshape(*lead, events.kinds, *events.prior.shape) * events.prior, own

    def search(self, form: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Improve each part of the form in turn. Also returns each part's probabilities."""
        _, mean, root = self.solve(form)
        firsts = np.arange(self.events.kinds) * self.events.prior.size
        variance = (solve_triangular(root, np.eye(len(root)))[firsts] ** 2).sum(1)
        # An after-effect is far likelier where the kind does something while it lasts.
        acts = expit((mean[firsts] ** 2 / variance + np.log(variance)) / 2)
        priors = [_none_or(0.5, len(FATIGUES)), _SPREAD_PRIOR]
        priors += [_none_or(0.02 + 0.48 * own, AFTERMATHS) for own in acts]
        form, chances = form.copy(), priors.copy()
        for part in reversed(range(len(form))):
            fits = np.log(priors[part])
            for form[part] in range(len(fits)):
                fits[form[part]] += self.solve(form)[0]
            form[part], chances[part] = fits.argmax(), softmax(fits)
        return form, chances


def _none_or(chance: float, choices: int) -> np.ndarray:
    return np.append(1 - chance, np.full(choices - 1, chance / (choices - 1)))


def informative(totals: Totals) -> bool:
    """Whether there is enough to regress."""
    return int(np.count_nonzero(totals.returning.sum(0))) >= _FEWEST


def posterior_of(events: Events, totals: Totals, week: int) -> Posterior:
    """Gauss-Newton steps, with the noise and the form renewed in the first few."""
    weight = totals.returning.sum(1)
    contrasts = contrasts_of(events.reach, weight / weight.sum())
    form, own = np.zeros(2 + events.kinds, int), np.zeros(len(events.traits))
    curves, shift = np.zeros_like(events.during), np.zeros_like(totals.returning)
    noises = [Noise(week, totals.exposure)] * (1 + len(contrasts))
    for step in range(_ROUNDS):
        series = Series.of(totals, shift, contrasts, week)
        regression = _Regression(events, series, contrasts, (form, curves, own))
        noises = [replace(x, sampling=s) for x, s in zip(noises, series.sampling, strict=True)]
        if step < _SEARCHES:
            inputs = zip(noises, regression.response, regression.design(form), strict=True)
            noises = [noise.fit(response, design) for noise, response, design in inputs]
        regression.noises = noises
        if step <= _SEARCHES:
            form, chances = regression.search(form)
        size, own = regression.split(form, regression.solve(form)[1])
        # A step in logarithms overshoots where totals are sparse.
        move = events.curves(form, size) - curves
        curves = curves + move / max(1, abs(move).max())
        shift, before = events.doses[form[0]] * (1 + own) @ curves, shift
        if step >= _SEARCHES and abs(shift - before).max() < 2e-3:
            break
    return _draw(regression, chances, int(np.count_nonzero(totals.exposure)))


def _draw(regression: _Regression, chances: list[np.ndarray], periods: int) -> Posterior:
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
    return Posterior(Draws(form, size), regression.curves, own)
