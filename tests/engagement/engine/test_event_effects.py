import json
from dataclasses import asdict, replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from benchmarks import made_up_events as made_up
from benchmarks.made_up_events import LAUNCH, Game, calendar_of, covered, table_of, with_events
from gamedyn_jax import engagement
from gamedyn_jax.engagement.data.periods import Periods
from gamedyn_jax.engagement.engine.event_effects import EventEffects
from gamedyn_jax.engagement.engine.events.noise import Noise
from gamedyn_jax.engagement.engine.events.timing import AFTERMATHS, Fatigue, Spans
from gamedyn_jax.engagement.engine.scaling import Scaler
from gamedyn_jax.engagement.process.network import marks

GAME = Game(players=400, days=112, noise=0.04)
DAYS = np.array([6, 17, 29, 44, 53, 68, 83, 98])
AHEAD = np.arange(14)


def played(lift, table):
    rng = np.random.default_rng(0)
    return with_events(GAME.play(GAME.ordinary(rng) * lift, rng), table)


def shifts_of(log, effects=None, **options):
    periods, reach = Periods.of(log), log.calendar.audiences(log).reached
    effects = effects or EventEffects.fit(log, periods, {})
    return effects.shifts(log.calendar, reach, periods, AHEAD, **options)


@cache
def boosted():
    lift = 1 + 0.5 * covered(np.arange(GAME.days), DAYS)
    log = played(lift, table_of(np.append(DAYS, GAME.days + 4), "boost"))
    return log, EventEffects.fit(log, Periods.of(log), {})


@pytest.mark.parametrize("week", [1, 7])
def test_whitening_is_generalised_least_squares_around_a_trend_and_a_week(week):
    rng, size = np.random.default_rng(0), 40
    sampling, sizes = rng.uniform(0.5, 2, size), rng.uniform(0.1, 1, 6)
    odd = rng.exponential(size=size)
    lag = np.arange(size)[:, None] - np.arange(-5, size)
    walk, spell = (lag >= 0) * 1.0, np.where((lag >= 0) & (lag < 6), 0.6 ** abs(lag), 0)
    weekly = (week > 1) * (lag >= 0) * ((lag % 7 == 0) * 1.0 - (lag % 7 == 1))
    sources = [np.diag(np.sqrt(sampling / np.median(sampling))), np.eye(size), spell, walk]
    sources += [np.maximum(lag + 1, 0), weekly]
    covariance = np.diag(odd) + sum(s**2 * x @ x.T for s, x in zip(sizes, sources, strict=True))
    fixed = np.column_stack([np.eye(week)[np.arange(size) % week], np.arange(size)])
    inverse = np.linalg.inv(covariance)
    pulled = inverse @ fixed
    expected = inverse - pulled @ np.linalg.solve(fixed.T @ pulled, pulled.T)
    white = Noise(week, sampling, np.log(sizes), odd).whiten(np.eye(size))
    np.testing.assert_allclose(white.T @ white, expected, atol=1e-7)


def test_an_after_effect_starts_at_the_end_and_is_never_larger_than_the_event():
    start, stop = np.array([2.5, 3.0, 4.25]), np.array([5.5, 4.0, 4.5])
    spans, index = Spans(start, stop, stop, np.zeros(3, int)), np.arange(80)
    np.testing.assert_allclose(spans.during(index)[0, :7], [0, 0, 0.5, 1, 1, 0.5, 0])
    np.testing.assert_allclose(spans.during(index).sum(1), [3, 1, 1])
    for aftermath in range(AFTERMATHS):
        after = spans.after(index, aftermath)
        assert (
            not after[:, :4].any()
            and after.max() <= 1
            and (after.sum(1) < [3.01, 1.01, 1.01]).all()
        )


def test_only_players_who_got_an_earlier_event_are_tired():
    start = np.array([0.0, 5.0, 5.0])
    spans = Spans(start, start + 1, start + 1, np.array([0, 0, 1]))
    reach, tired = np.array([[1, 1, 1], [0, 1, 1]], bool), 1 - 0.5 / np.e
    same, any_kind = (spans.doses(reach, Fatigue(0.5, 4.0, x)) for x in (False, True))
    np.testing.assert_allclose(same, [[1, tired, 1], [0, 1, 1]])
    np.testing.assert_allclose(any_kind, [[1, tired, tired], [0, 1, 1]])
    sudden = [spans.doses(reach, Fatigue(0.5, x, False, sudden=True))[0, 1] for x in (3.5, 4.5)]
    np.testing.assert_allclose(sudden, [1, 0.5])


def test_a_coming_event_multiplies_its_days_as_past_ones_did():
    estimate = np.exp(shifts_of(*boosted())[0, 0, 0])
    np.testing.assert_allclose(estimate, 1 + 0.5 * covered(AHEAD, np.array([4])), atol=0.06)
    low, high = np.quantile(np.exp(shifts_of(*boosted(), draws=200)[0, 0, :, 5]), [0.05, 0.95])
    assert 1.25 < low < 1.5 < high < 1.75


def test_saved_effects_give_the_same_draws_and_calendars_share_them():
    log, effects = boosted()
    restored = EventEffects(**json.loads(json.dumps(asdict(effects), allow_nan=False)))
    drawn = shifts_of(log, effects, draws=5, seed=3)
    np.testing.assert_array_equal(shifts_of(log, restored, draws=5, seed=3), drawn)
    assert not np.allclose(shifts_of(log, effects, draws=5, seed=4), drawn)
    more = replace(log, calendar=log.calendar + calendar_of(table_of([GAME.days + 11], "boost")))
    np.testing.assert_allclose(shifts_of(more, effects, draws=5, seed=3)[..., :11], drawn[..., :11])


def test_an_untried_kind_is_uncertain_around_nothing():
    log = with_events(boosted()[0], table_of([GAME.days + 4], "new"))
    effects = EventEffects.fit(log, Periods.of(log), {})
    assert effects.untried(log.calendar) == ["new"] and not shifts_of(log).round(9).any()
    assert shifts_of(log, draws=64)[0, 0, :, 5].std() == pytest.approx(0.2, rel=0.1)


def test_doubt_about_an_event_of_every_weekend_does_not_blur_the_next():
    log = played(1, table_of(np.arange(4, GAME.days + 14, 7), "weekend"))
    assert shifts_of(log, draws=64)[0, 0].std(0).max() < 0.25


def test_a_mark_that_is_known_ahead_scales_the_effect():
    days, discount = np.append(DAYS, [114, 122]), np.resize([10, 40], 10)
    lift = 1 + (discount / 50) @ (abs(np.arange(GAME.days) - days[:, None] - 1) <= 1)
    table = table_of(days, "sale").assign(discount=discount)
    calendar = engagement.read_calendar(table, end="end", marks="discount", known_ahead="discount")
    log = played(lift, table_of(days, "sale"))
    estimate = np.exp(shifts_of(replace(log, calendar=calendar.on(log.clock)))[0, 0, 0])
    np.testing.assert_allclose(estimate[[3, 11]], [1.2, 1.8], rtol=0.1)


def test_a_wave_of_newcomers_is_not_an_effect_on_players():
    rng, day = np.random.default_rng(0), np.arange(GAME.days)
    arrival = np.repeat(day, rng.poisson(np.where(covered(day, DAYS), 200, 40)))
    age = day - arrival[:, None]
    rates = np.where(age > 0, 0.6 / np.maximum(age, 1), 5 * (age == 0))
    log = with_events(GAME.play(rates, rng), table_of(np.append(DAYS, GAME.days + 4), "advert"))
    assert abs(shifts_of(log)[0]).max() < 0.08


@pytest.mark.parametrize("days", [1, 3, 8, 16])
def test_a_very_short_log_gives_finite_multipliers(days):
    log = with_events(boosted()[0], table_of([1, 5, days + 2], "boost"))
    log = log.before(LAUNCH + pd.Timedelta(days=days))
    assert np.isfinite(shifts_of(log, draws=4)).all()


def test_a_log_without_dates_has_effects_too():
    log = boosted()[0]
    frame = pd.DataFrame({"player": log.owner, "time": (log.start - log.start.min()) / 7.3})
    start = (24 * np.append(DAYS, GAME.days + 4) - log.start.min() % 24) / 7.3
    events = pd.DataFrame({"time": start, "end": start + 24 * made_up.LENGTH / 7.3})
    log = engagement.read_log(frame, calendar=engagement.read_calendar(events, end="end"))
    assert np.exp(shifts_of(log).max()) == pytest.approx(1.5, abs=0.2)


def test_an_event_multiplies_the_chance_of_a_purchase_and_not_its_odds():
    scaler = Scaler.fit(engagement.example_live_log(20), engagement.Spec())
    record, lift = np.array([[-1.0, 0.0, 0.5]]), np.array([[2.0, 0.5, 2.0]])
    usual = np.log(scaler.gain[0] - 1)
    shift = marks.shifts(
        np.log(lift), np.stack([record, 0 * record]), scaler.schema, scaler.scales
    )[:1]
    np.testing.assert_allclose(expit(usual + shift), lift * expit(usual + record), rtol=1e-5)
