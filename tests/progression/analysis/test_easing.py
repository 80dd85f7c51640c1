import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gamedyn_jax import InputError, progression
from gamedyn_jax.progression import EXAMPLE_GAME, Model, Spec
from gamedyn_jax.progression.analysis.easing import allocate
from tests.progression import attempt_oracle as oracle
from tests.progression.attempt_oracle import GAME


def overall(table):
    return table[table["class"] == "all"].set_index("quantity")


def test_what_if_matches_the_oracle_in_an_eased_game():
    rows = oracle.rows_of()
    panel = progression.read_panel(rows.assign(operations=7), completed="won", levels=4)
    eased = oracle.totals(GAME._replace(difficulty=np.subtract(GAME.difficulty, [0, 1.5, 0, -1])))
    rates = {level: eased[0, level - 1] / eased[1, level - 1] for level in (2, 4)}
    table = overall(Model.from_parameters(GAME, Spec()).what_if(panel, pass_rates=rates))
    for column, expected in (("baseline", oracle.totals(GAME).sum(1)), ("scenario", eased.sum(1))):
        np.testing.assert_allclose(table[column], [*expected, 7 * expected[1]], rtol=2e-3)


@pytest.fixture(scope="module")
def known():
    return Model.from_parameters(EXAMPLE_GAME, Spec())


def test_the_review_tells_a_wall_from_a_level_that_nobody_tries(known, attempt_panel):
    review = known.level_review(attempt_panel)
    assert list(review)[:9] == [
        *("level", "reached", "pass_rate", "quit_after_loss", "quit_untried"),
        *("lost_to_difficulty", "gain_if_eased", "low", "high"),
    ]
    assert review.gain_if_eased.is_monotonic_decreasing and review.level[0] == 12
    assert (review.quit_after_loss + review.quit_untried).sum() == attempt_panel.quit.sum()
    wall, dull = (review.set_index("level").loc[level] for level in (12, 20))
    assert wall.reached == (attempt_panel.completed >= 11).sum()
    assert wall.lost_to_difficulty > 0.8 * wall.quit and dull.lost_to_difficulty < 0.1 * dull.quit
    assert dull.quit_rate > 3 * dull.quit_rate_nearby and dull.gain_if_eased < 0.02
    assert (review.eased_to > review.pass_rate).all() and (review.gain_if_eased > 0).all()
    given = known.level_review(attempt_panel, pass_rate=0.5)
    assert list(given.level[given.gain_if_eased > 0]) == [12]
    alone = overall(known.what_if(attempt_panel, pass_rates={12: wall.eased_to}))
    assert wall.gain_if_eased == pytest.approx(alone.change["levels"], rel=1e-3)


@pytest.mark.parametrize("objective", ["levels", "attempts"])
def test_the_optimiser_keeps_its_limits_and_beats_plain_choices(known, attempt_panel, objective):
    best = known.optimize_pass_rates(attempt_panel, objective, levels=2, budget=0.5)
    plan = best.to_frame()
    assert len(plan) <= 2 and (plan.pass_rate - plan.current).sum() <= 0.5 + 1e-9
    now = progression.attempt_table(attempt_panel).set_index("level").pass_rate
    for rises in ({12: 0.5}, {12: 0.05}, {12: 0.4, 29: 0.1}):
        plain = known.what_if(attempt_panel, pass_rates={n: now[n] + x for n, x in rises.items()})
        assert overall(best.effect).change[objective] >= overall(plain).change[objective] - 0.01
    # The wall costs levels, but players spend many attempts on it.
    assert ("level 12" in repr(best)) == (objective == "levels")


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(arrays(int, (4, 4), elements=st.integers(-3, 9)), st.integers(1, 3), st.integers(0, 7))
def test_the_allocation_is_the_best_of_all(gains, count, budget):
    gains[:, 0] = 0
    allowed = [
        steps
        for steps in itertools.product(range(4), repeat=4)
        if sum(steps) <= budget and np.count_nonzero(steps) <= count
    ]
    taken = tuple(allocate(gains, count, budget))
    assert taken in allowed
    assert gains[range(4), taken].sum() == max(gains[range(4), steps].sum() for steps in allowed)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pass_rates": {31: 0.5}}, "level of pass_rates is 31"),
        ({"pass_rates": {3: 40}}, "pass rate of level 3 is 40"),
        ({"pass_rates": [0.5] * 30}, "dictionary"),
        ({"points": np.ones(30)}, "attempts=False"),
    ],
)
def test_impossible_changes_are_refused(known, attempt_panel, change, message):
    with pytest.raises(InputError, match=message):
        known.what_if(attempt_panel, **change)


def test_a_model_of_completed_levels_shortens_a_level_instead(true_model, level_panel):
    with pytest.raises(InputError, match="completed="):
        true_model.what_if(level_panel, pass_rates={5: 0.5})
    best = true_model.level_review(level_panel).dropna(subset="gain_if_eased")
    shorter = level_panel.points * np.where(np.arange(1, 25) == best.level.iloc[0], 0.75, 1)
    change = overall(true_model.what_if(level_panel, shorter)).change["levels"]
    assert len(best) == 5 and best.pass_rate.isna().all()
    assert best.gain_if_eased.iloc[0] == pytest.approx(change, rel=0.15)
