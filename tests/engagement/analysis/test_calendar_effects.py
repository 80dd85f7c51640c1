from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from benchmarks import made_up_events as made_up
from benchmarks.made_up_events import Game, covered, days_of, starts, table_of, with_events
from gamedyn_jax import report
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.analysis.calendar_effects import calendar_effects
from tests.engagement import handmade

DAYS = np.array([6, 17, 29, 44, 54, 68, 83, 98])


@cache
def plain():
    rng, game = np.random.default_rng(0), Game(players=600, days=112, noise=0.04)
    return game.play(game.ordinary(rng), rng)


def activities(log, by="kind"):
    return calendar_effects(log, by).query("quantity == 'activities'").set_index(by)


def test_a_boost_is_recovered_beside_a_kind_that_does_nothing():
    day = days_of(plain())[1]
    inside = covered(day, DAYS) & made_up.repeated(plain())
    table = table_of([*DAYS, *DAYS + 5], ["boost"] * 8 + ["idle"] * 8)
    log = made_up.boosted(plain(), inside, day >= 0, np.random.default_rng(0))
    found = activities(with_events(log, table))
    assert found.change["boost"] == pytest.approx(inside.sum() / 3, rel=0.15)
    assert found.baseline["boost"] == pytest.approx(inside.sum() * 2 / 3, rel=0.05)
    assert found.low["idle"] < 0 < found.high["idle"] < 0.3 * found.change["boost"]
    assert not any(found.note)


def test_an_event_for_some_players_is_told_from_a_holiday_on_the_same_days():
    log, rng = plain(), np.random.default_rng(0)
    log = made_up.boosted(log, covered(days_of(log)[1], DAYS), log.start > 0, rng)
    inside, chosen = covered(days_of(log)[1], DAYS), np.arange(len(log.players)) % 3 == 0
    table = table_of(DAYS, "gift").merge(pd.DataFrame({"player": log.players[chosen]}), how="cross")
    table = pd.concat([table, table_of(DAYS, "holiday")]).astype({"player": "Int64"})
    found = activities(with_events(made_up.boosted(log, inside, chosen[log.owner], rng), table))
    assert found.change["gift"] / found.baseline["gift"] == pytest.approx(0.625, rel=0.2)


def test_a_sale_that_only_brings_activity_forward_nets_to_zero():
    log, moved = made_up.brought_forward(plain(), DAYS, np.random.default_rng(0))
    sale = activities(with_events(log, table_of(DAYS, "sale"))).loc["sale"]
    assert sale.low < 0 < sale.high < 0.5 * moved
    assert [sale.during, -sale.after] == pytest.approx([moved, moved], rel=0.25)


def test_the_one_event_that_worked_stands_out_and_events_add_up_to_their_kind():
    day = days_of(plain())[1]
    inside = covered(day, DAYS[3:4])
    log = made_up.boosted(plain(), inside, day >= 0, np.random.default_rng(0))
    log = with_events(log, table_of(DAYS, "patch"))
    found = activities(log, "event")
    assert found.change.idxmax() == "patch 2024-02-14" and found.low.max() > 0
    assert found.change.max() == pytest.approx(inside.sum() / 3, rel=0.4)
    assert found.change.sum() == pytest.approx(activities(log).change["patch"], rel=0.15)


def test_installs_are_not_counted_as_what_an_event_added():
    rng, day = np.random.default_rng(0), np.arange(112)
    age = day - np.repeat(day, 150)[:, None]
    log = Game(noise=0.02).play(np.where(age > 0, 0.3 / np.maximum(age, 1) ** 1.5, age == 0), rng)
    day = days_of(log)[1]
    inside = covered(day, DAYS) & made_up.repeated(log)
    log = with_events(made_up.boosted(log, inside, day >= 0, rng), table_of(DAYS, "boost"))
    assert activities(log).change["boost"] == pytest.approx(inside.sum() / 3, rel=0.2)


def test_the_plot_shows_each_kinds_share_of_its_baseline():
    found = calendar_effects(with_events(plain(), table_of(DAYS, ["$a$", "b"] * 4)))
    ax = report.plot_calendar_effects(found, "spend", Figure().subplots())
    shares = (found.change / found.baseline)[1::2]
    np.testing.assert_allclose(ax.collections[1].get_offsets()[:, 0], shares)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$a$", "b"]


def test_intervals_of_made_up_calendars_mostly_hold_zero():
    days = (starts(np.random.default_rng(seed), 112, 8) for seed in range(6))
    found = pd.concat(calendar_effects(with_events(plain(), table_of(x, "none"))) for x in days)
    assert ((found.low < 0) & (found.high > 0)).mean() >= 0.75
    assert ((found.high - found.low) / found.baseline).iloc[::2].mean() < 0.13


@pytest.mark.parametrize(
    ("days", "kind", "words"),
    [
        ([*DAYS, *DAYS], ["a"] * 8 + ["b"] * 8, "coincides with '[ab]'"),
        (np.arange(4, 112, 7), "a", "same weekdays"),
        (np.arange(0, 112, 3), "a", "all the time"),
    ],
)
def test_kinds_that_cannot_be_told_apart_say_so(days, kind, words):
    with pytest.warns(UserWarning, match=words):
        found = activities(with_events(plain(), table_of(days, kind)))
    assert found.note.str.contains("cannot be told apart").all()
    assert (found.low < 0).all() and (found.high > 0).all()


def test_a_model_gives_every_quantity_and_refuses_what_it_cannot_measure():
    model, past = handmade.known("default"), handmade.past()
    found = model.calendar_effects(past)
    assert list(found.quantity) == ["activities", "hours", "purchases", "spend"]
    assert (found.low < found.change).all() and (found.change < found.high).all()
    with pytest.raises(InputError, match="'kind', 'event'"):
        model.calendar_effects(past, by="day")
    with pytest.raises(InputError, match="calendar"):
        calendar_effects(plain())
    with pytest.raises(InputError, match="No event"):
        calendar_effects(with_events(plain(), table_of([500], "late")))
