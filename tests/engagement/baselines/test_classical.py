from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.baselines import hawkes
from gamedyn_jax.engagement.baselines.classical import fit_hawkes, fit_poisson
from gamedyn_jax.engagement.baselines.metrics import split_log
from gamedyn_jax.engagement.data.examples import example_log
from gamedyn_jax.engagement.data.outside_events import read_calendar
from gamedyn_jax.engagement.data.reading import read_log

TRUTH = hawkes.Parameters(
    base=np.array([0.05, 0.1]),
    jump=np.array([[0.8, 0.1], [0.1, 0.15], [0.2, 0.4]]),
    decay=np.array([[2.0, 0.5], [1.0, 0.5], [0.5, 1.0]]),
)
END = 100.0
OUTSIDE = np.array([12.3, 20.1, 21.7, 45.2, 61.9, 77.4, 90.6])


def simulate(players):
    """The branching form of the process, which shares nothing with the recursion."""
    rng = np.random.default_rng(0)
    rows = []
    for player in range(players):
        first = rng.uniform(0, 10)
        events = [(first, 0), *((time, 2) for time in OUTSIDE)]
        for kind, rate in enumerate(TRUTH.base):
            events += [
                (t, kind) for t in rng.uniform(first, END, rng.poisson(rate * (END - first)))
            ]
        for time, source in events:
            for kind, decay in enumerate(TRUTH.decay[source]):
                waits = rng.exponential(1 / decay, rng.poisson(TRUTH.jump[source, kind] / decay))
                events += [(time + wait, kind) for wait in waits if time + wait < END]
        rows += [(player, time, "xy"[kind]) for time, kind in events if kind < 2]
    return read_log(
        pd.DataFrame(rows, columns=["id", "time", "kind"]),
        player="id",
        time="time",
        category="kind",
        calendar=read_calendar(pd.DataFrame({"time": OUTSIDE}), time="time"),
        observed_until=END,
    )


@pytest.fixture(scope="module")
def log():
    return simulate(400)


@pytest.fixture(scope="module")
def few(log):
    return log.select(np.arange(4))


@pytest.fixture(scope="module")
def true_model(log):
    return replace(fit_poisson(log.select(np.arange(4, 400))), parameters=TRUTH)


class ClosedForm:
    """EC.6 and its integral as sums over all earlier events, in float64."""

    def __init__(self, times, kinds):
        self.times = np.append(times, OUTSIDE)[:, None]
        source = np.append(kinds, np.full(len(OUTSIDE), 2))
        self.jump, self.decay = TRUTH.jump[source], TRUTH.decay[source]

    def rates(self, time):
        fade = np.exp(-self.decay * np.abs(time - self.times))
        return TRUTH.base + (self.jump * fade * (self.times < time)).sum(axis=0)

    def integral(self, start, stop):
        fade = [np.exp(-self.decay * np.maximum(time - self.times, 0)) for time in (start, stop)]
        return (
            TRUTH.base.sum() * (stop - start) + (self.jump / self.decay * (fade[0] - fade[1])).sum()
        )


def histories(log):
    return zip(*(np.split(x, log.offsets[1:-1]) for x in (log.start, log.category)), strict=True)


@pytest.mark.parametrize("since", [None, 5.0, 50.0])
def test_likelihood_is_the_closed_form(few, true_model, since):
    expected = []
    for times, kinds in histories(few):
        form, start = ClosedForm(times, kinds), since or 0
        scored = [(t, kind) for t, kind in zip(times[1:], kinds[1:], strict=True) if t >= start]
        integral = form.integral(max(start, times[0]), END)
        time = sum(np.log(form.rates(t).sum()) for t, _ in scored) - integral
        total = sum(np.log(form.rates(t)[kind]) for t, kind in scored) - integral
        expected.append([len(scored), time, total - time, total])
    table = true_model.log_likelihood(few, since)
    np.testing.assert_allclose(table.drop(columns="player"), expected, rtol=1e-4)


def test_next_time_is_the_mean_given_a_return_within_the_window(few, true_model):
    errors = []
    for times, kinds in histories(few):
        for index in np.flatnonzero(times >= 80):
            form, start = ClosedForm(times[:index], kinds[:index]), max(times[index - 1], 80)

            def density(time, form=form, start=start):
                return form.rates(time).sum() * np.exp(-form.integral(start, time))

            mass = -np.expm1(-form.integral(start, END))
            mean = quad(lambda t: t * density(t), start, END, points=OUTSIDE[-1:])[0] / mass
            errors.append(abs(mean - times[index]))
    table = true_model.evaluate(few, since=80).set_index(["target", "metric"])
    assert table.model["next_time", "mae"] == pytest.approx(np.mean(errors), rel=0.01)


def test_a_missing_kind_is_scored_by_its_time_alone(few, true_model):
    category = few.category.copy()
    last = few.offsets[1] - 1
    category[last] = -1
    since = few.start[last]
    known = true_model.log_likelihood(few, since).iloc[0]
    masked = true_model.log_likelihood(replace(few, category=category), since).iloc[0]
    assert known.marks < 0 and masked.marks == pytest.approx(0, abs=1e-6)


def test_fit_recovers_jumps_and_decays(log, true_model):
    model = fit_hawkes(log)
    fitted = model.parameters
    # Twice the gain over the truth is chi-squared with 14 degrees of freedom.
    assert 2 < (model.log_likelihood(log).total - true_model.log_likelihood(log).total).sum() < 18
    np.testing.assert_allclose(fitted.base, TRUTH.base, rtol=0.1)
    np.testing.assert_allclose(fitted.jump / fitted.decay, TRUTH.jump / TRUTH.decay, atol=0.06)
    np.testing.assert_allclose(fitted.decay, TRUTH.decay, rtol=0.25)


def test_poisson_is_counts_over_exposure(log):
    first = log.offsets[:-1]
    counts, exposure = np.bincount(np.delete(log.category, first)), (END - log.start[first]).sum()
    expected = (counts * np.log(counts / exposure)).sum() - counts.sum()
    assert fit_poisson(log).log_likelihood(log).total.sum() == pytest.approx(expected, rel=1e-5)


def test_evaluation_of_sessions_with_marks():
    split = split_log(example_log(60), "time")
    model = fit_poisson(split.train)
    table = model.evaluate(*split.test).set_index(["target", "metric"])
    assert model.types.to_numpy().tolist() == [[0, 0], [1, 0], [0, 1], [1, 1]]
    assert np.isfinite(table).all(axis=None)
    # A Poisson process is the constant predictor, except that it knows where the window ends.
    same = table.drop("next_time", level="target")
    np.testing.assert_allclose(same.model, same.constant, rtol=0.02)
    with pytest.raises(InputError, match="trained on"):
        model.evaluate(split.test.log)
    with pytest.raises(InputError, match="same columns"):
        model.log_likelihood(replace(split.train, counts={}))
