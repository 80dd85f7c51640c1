from dataclasses import replace
from functools import cache
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

from benchmarks.events import tired_game
from benchmarks.made_up_events import calendar_of, table_of
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement import read_calendar
from gamedyn_jax.engagement.analysis.calendar_choice import beam_search
from tests.engagement import handmade


@cache
def game():
    past, table, truth = tired_game(0, "fading")
    return handmade.model_of(past, handmade.SPECS["paper"], noise=0), past, table, truth


def rows(calendar):
    frame = calendar.to_frame()
    return frame.assign(time=frame.time.dt.tz_localize(None))


@pytest.mark.parametrize("seed", range(5))
def test_the_search_finds_the_best_affordable_set_without_clashes(seed):
    rng = np.random.default_rng(seed)
    pairs, cost = rng.normal(size=(9, 9)), rng.integers(0, 4, 9).astype(float)
    clashes = np.triu(rng.random((9, 9)) < 0.15, 1)
    fixed, cost[0] = np.arange(9) == 0, 0

    def value(sets):
        return np.einsum("si,ij,sj->s", sets * 1.0, pairs, sets * 1.0)

    sets = np.array(list(product([False, True], repeat=9)))
    sets = sets[sets[:, 0] & (sets @ cost <= 5) & ~((sets @ clashes) & sets).any(1)]
    best = beam_search(value, fixed, cost, clashes | clashes.T, budget=5, width=200)
    np.testing.assert_array_equal(best, sets[value(sets).argmax()])


def test_the_chosen_calendar_is_nearly_the_best_under_a_planted_fatigue():
    model, past, table, truth = game()
    found = model.optimize_calendar(past, calendar_of(table))
    sets = [rows(found.calendar), *(table.iloc[list(x)] for x in combinations(range(12), 3))]
    gain, *others = np.array([truth(x).sum() for x in sets]) - truth(table[:0]).sum()
    assert len(found.calendar) == found.cost == 3 and gain > 0.9 * max(others)
    assert found.totals.low[0] < gain < found.totals.high[0]
    assert found.gain == found.totals.change[0] and "Best calendar for activities" in repr(found)


def test_the_baseline_is_the_models_own_from_a_log_or_a_state():
    model, past = handmade.known("default"), handmade.past()
    state, candidates = model.state(past), read_calendar(pd.DataFrame({"time": ["2024-04-05"]}))
    found = model.optimize_calendar(state, candidates, objective="spend")
    again = model.optimize_calendar(past, candidates, objective="spend")
    pd.testing.assert_frame_equal(found.totals, again.totals)
    quiet = replace(state, calendar=past.calendar[past.calendar.time < past.end])
    expected = model.score(quiet, "21D").activities.sum()
    assert found.totals.baseline[0] == pytest.approx(expected, rel=0.05)


def test_what_if_warns_of_a_kind_that_the_model_has_never_seen():
    new = read_calendar(pd.DataFrame({"time": ["2024-04-01"], "kind": ["raid"]}), kind="kind")
    with pytest.warns(UserWarning, match="kind 'raid'"):
        handmade.known("default").what_if(handmade.past(), new, "7D", paths=2)


def test_costs_and_events_that_run_anyway_shape_the_choice():
    model, past, _, _ = game()
    table = table_of(np.array([185, 186, 203]), ["large", "large", "small"])
    dear = model.optimize_calendar(past, calendar_of(table.assign(cost=[5, 5, 1])), budget=4)
    assert list(rows(dear.calendar).kind) == ["small"] and dear.cost == 1
    kept = model.optimize_calendar(past, calendar_of(table[1:]), keep=calendar_of(table[:1]))
    assert list(rows(kept.calendar).time) == list(table.time[[0, 2]]) and kept.cost == 1
    nothing = model.optimize_calendar(past, calendar_of(table), budget=0)
    assert not len(nothing.calendar) and nothing.gain == 0


def test_a_candidate_for_more_players_is_preferred():
    model, past, _, _ = game()
    few, many = table_of([190], "large"), table_of([191], "large")
    audiences = [(few, past.players[:50]), (many, past.players[50:400])]
    table = pd.concat(x.merge(pd.DataFrame({"player": ids}), how="cross") for x, ids in audiences)
    found = model.optimize_calendar(past, calendar_of(table), budget=1)
    assert list(rows(found.calendar).audience) == ["350 player(s)"]


def test_what_cannot_be_chosen_is_named():
    model, past, table, _ = game()
    for words, options in {
        "kind 'new'": {"candidates": calendar_of(table.assign(kind="new"))},
        "No candidate starts": {"candidates": calendar_of(table_of([20, 300], "large"))},
        "read_calendar": {"candidates": table},
        "objective": {"objective": "hours"},
        "budget": {"budget": -1},
    }.items():
        with pytest.raises(InputError, match=words):
            model.optimize_calendar(past, **{"candidates": calendar_of(table)} | options)
    with pytest.warns(UserWarning, match="1 candidates do not start"):
        model.optimize_calendar(past, calendar_of(table_of([190, 300], "large")))
