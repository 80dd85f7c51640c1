import chex
import jax
import numpy as np
import pytest
from jax.test_util import check_grads

from gamedyn_jax import InputError, progression
from gamedyn_jax.progression import Model, Spec, log_likelihood
from gamedyn_jax.progression.data.attempt_packing import pack
from gamedyn_jax.progression.process import attempts
from gamedyn_jax.progression.process.parameters import conform
from tests.progression import attempt_oracle as oracle
from tests.progression.attempt_oracle import GAME

ROWS = oracle.rows_of()
PANEL, SPEC = oracle.panel_of(ROWS), Spec(attempts=True)
BOTH_PRECISIONS = pytest.mark.parametrize(("double", "tolerance"), [(True, 1e-9), (False, 1e-4)])


@pytest.fixture(scope="module")
def followed():
    return {name: oracle.follow(GAME, ROWS[ROWS.player == name]) for name in PANEL.players}


@BOTH_PRECISIONS
def test_the_likelihood_and_each_decision_match_the_oracle(followed, double, tolerance):
    model = Model.from_parameters(GAME, Spec())
    with jax.enable_x64(double):
        found, table = log_likelihood(GAME, PANEL, Spec()), model.attempts(PANEL)
        classes = model.classes(PANEL)
    assert found.dtype == (np.float64 if double else np.float32)
    assert list(table) == ["player", "level", "attempt", "won", "played", "probability"]
    for index, (name, (weights, going_on, _)) in enumerate(followed.items()):
        assert found[index] == pytest.approx(np.log(weights.sum()), abs=tolerance)
        assert classes.p_0[index] == pytest.approx(
            weights[:63].sum() / weights.sum(), abs=tolerance
        )
        own, rows = table[table.player == name], ROWS[ROWS.player == name]
        decided = len(rows) - (name == "finisher" or rows.active.all())
        np.testing.assert_allclose(own.probability, going_on[:decided], atol=tolerance)
        assert list(own.played) == list(np.arange(decided) < len(rows) - 1)
        assert list(own.won) == list(rows.won[:decided])
        assert list(own.attempt) == list(rows.groupby("level").cumcount()[:decided] + 1)


@BOTH_PRECISIONS
def test_survival_and_outlook_match_every_case_listed(followed, double, tolerance):
    model = Model.from_parameters(GAME, Spec())
    with jax.enable_x64(double):
        survival, outlook = model.survival(PANEL), model.outlook(PANEL).set_index("player")
    np.testing.assert_allclose(survival.predicted, oracle.totals(GAME)[0], atol=tolerance)
    assert list(survival.level) == [1, 2, 3, 4] and len(outlook) == 2
    for name, row in outlook.iterrows():
        weights, going_on, state = followed[name]
        left = [oracle.journey(GAME, kind, *state)[0].sum() for _, kind in oracle.kinds(GAME)]
        expected = state[0], 1 - going_on[-1], np.average(left, weights=weights)
        np.testing.assert_allclose(row, expected, atol=10 * tolerance)


def test_a_trend_changes_its_slope_where_the_level_doubles():
    found = np.asarray(attempts.trend(np.array([1.0, 0.0, -2.0]), 16))[[0, 1, 3, 7, 15]]
    np.testing.assert_allclose(found, np.log(2) * np.array([0, 1, 2, 2, 0]), atol=1e-6)


def test_myopic_players_have_no_future():
    found = log_likelihood(GAME, PANEL, Spec(discount=0))
    rows = ROWS[ROWS.player == PANEL.players[0]]
    assert found[0] == pytest.approx(np.log(oracle.follow(GAME, rows, 0)[0].sum()), abs=1e-4)


def test_gradients_match_finite_differences():
    with jax.enable_x64():
        total = jax.jit(lambda at: log_likelihood(at, PANEL, SPEC).sum())
        check_grads(total, (conform(GAME, SPEC),), order=1, modes=["rev"], eps=1e-6)


@pytest.mark.parametrize("names", [["share"], ["skill", "accomplishment", "frustration"]])
def test_class_parameters_may_vary_by_player(names):
    other = GAME._replace(**{name: getattr(GAME, name)[::-1] for name in names})
    second = np.arange(len(PANEL.players))[:, None] % 2 == 1
    mixed = {name: np.where(second, getattr(other, name), getattr(GAME, name)) for name in names}
    each = [np.asarray(log_likelihood(at, PANEL, SPEC)) for at in (other, GAME)]
    found = jax.jit(lambda own: log_likelihood(GAME._replace(**own), PANEL, SPEC))(mixed)
    np.testing.assert_allclose(found, np.where(second[:, 0], *each), atol=1e-3)
    assert abs(each[0] - each[1]).max() > 0.1


def test_panels_of_a_similar_size_share_one_compilation():
    chex.clear_trace_counter()
    once = jax.jit(chex.assert_max_traces(lambda *given: attempts.joint_log_likelihood(*given), 1))
    for players in ([0, 1], [2, 3, 4, 5]):
        assert np.isfinite(once(conform(GAME, SPEC), pack(PANEL.select(players)), SPEC)).all()


def test_simulated_players_follow_the_same_process():
    rows = progression.simulate_attempts(40_000, parameters=GAME)
    table = progression.attempt_table(oracle.panel_of(rows.assign(active=False)))
    np.testing.assert_allclose(table[["wins", "attempts"]].T / 40_000, oracle.totals(GAME), 0.03)


def test_a_spec_follows_the_data_and_refuses_what_does_not_apply(level_panel):
    assert Spec().given(attempts=True).warmup == 0
    assert not Spec.paper().given(attempts=True).attempts
    with pytest.raises(InputError, match=r"expectation='rational'.*attempts=False"):
        progression.fit(PANEL, Spec(expectation="rational"))
    with pytest.raises(InputError, match="completed="):
        progression.fit(level_panel, SPEC)
    with pytest.raises(InputError, match="one per level: 5"):
        log_likelihood(GAME, oracle.panel_of(ROWS, levels=5), SPEC)
    with pytest.raises(InputError, match="needs the parameters practice"):
        Model.from_parameters(GAME._replace(practice=None), SPEC)
