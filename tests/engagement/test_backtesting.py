import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement import backtesting
from gamedyn_jax.engagement.analysis import hindsight
from gamedyn_jax.engagement.data.examples import example_log
from gamedyn_jax.engagement.process.spec import Spec
from tests.engagement import handmade


@pytest.fixture(scope="module")
def log():
    return example_log(players=40)


def test_backtest_scores_three_methods_on_what_followed(log, monkeypatch):
    trained_to, fit = [], backtesting.fit

    def watched(past, *arguments, **options):
        trained_to.append(past.end)
        return fit(past, *arguments, **options)

    monkeypatch.setattr(backtesting, "fit", watched)
    table = backtesting.backtest(log, "3D", 2, Spec.paper(hidden=4), epochs=1, paths=10)
    assert trained_to == [log.end - 144, log.end - 72]
    assert set(table.method) == {"model", "last window", "BG/NBD"}
    assert set(table.quantity) == {"activities", "hours", "purchases"}
    assert len(table) == 18 and table.notna().all(axis=None)

    def counts(end):
        return np.bincount(log.owner[(log.start >= end - 72) & (log.start < end)], minlength=40)

    rows = table.query("quantity == 'activities'").set_index("method")
    errors = [counts(end) - counts(end + 72) for end in trained_to]
    repeated, model = rows.loc["last window"], rows.loc["model"]
    np.testing.assert_allclose(repeated.rmse, np.sqrt(np.mean(np.square(errors), axis=1)))
    np.testing.assert_allclose(repeated.ratio, model.rmse.to_numpy() / repeated.rmse)
    np.testing.assert_allclose(repeated.pooled, np.hypot(*model.rmse) / np.hypot(*repeated.rmse))


def test_the_whole_game_is_checked_against_the_rows_that_followed(monkeypatch):
    model, start = handmade.known("default"), pd.Timestamp("2024-03-13", tz="UTC")
    monkeypatch.setattr(backtesting, "fit", lambda *_, **__: model)
    checked = backtesting.backtest(handmade.whole(), "7D", [start], paths=20)
    rows = handmade.whole().to_frame()
    rows["day"] = (rows["time"] - start).dt.days
    born = rows.groupby("player")["day"].min()

    active = rows.groupby("day")["player"].nunique().loc[0:6].to_numpy()
    past = handmade.whole().before(start)
    expected = model.forecast(past, "7D", 20, newcomers=True).daily["active_players"]
    game = checked.game.set_index(["quantity", "method"])["error"]["active_players"]
    assert game["model"] == pytest.approx(abs(expected - active).sum() / active.sum())
    assert len(game) == 5 and game.notna().all()

    young = rows[rows["player"].map(born).between(-7, -1)]
    back = young[young["day"] == young["player"].map(born) + 7]
    cohort = checked.cohorts.iloc[0]
    assert (cohort["day"], cohort["players"]) == (7, young["player"].nunique())
    assert cohort["actual"] == pytest.approx(back["player"].nunique() / cohort["players"])
    assert cohort["low"] < cohort["forecast"] < cohort["high"]

    came = np.isin(past.players, rows["player"][rows["day"].between(0, 6)])
    assert list(checked.players["returned"]) == list(came)
    assert checked.calibration["players"].sum() == len(came)
    assert "cohort curve" in repr(checked) and type(checked.head()) is pd.DataFrame
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(checked)).game, checked.game)


def test_players_whose_observation_ends_early_leave_only_the_checks_per_player(monkeypatch):
    monkeypatch.setattr(backtesting, "fit", lambda *_, **__: handmade.known("default"))
    log = handmade.read(handmade.sessions(), observed_until="last_event")
    checked = backtesting.backtest(log, "7D", ["2024-03-30"], paths=20)
    assert 0 < checked.calibration["players"].sum() < 40 and len(checked)
    assert checked.game.empty and checked.daily.empty and checked.cohorts.empty


def test_ranking_counts_the_pairs_in_order_and_half_of_the_ties():
    rng = np.random.default_rng(0)
    order, back = rng.integers(0, 9, 60), rng.random(60) < 0.4
    signs = np.sign(order[back][:, None] - order[~back][None])
    returned = pd.Series([*back, np.nan], dtype=float)
    found = hindsight.ranking(returned, {"model": np.append(order, 99)})
    assert found["auc"][0] == pytest.approx((1 + signs.mean()) / 2)


def test_rolling_cutoffs_fall_at_midnight_and_keep_some_history(log):
    end = pd.Timestamp("2024-05-27", tz="UTC")
    ragged = replace(log, until=log.until + 5.5)
    assert backtesting.rolling_cutoffs(ragged, "14D", 2) == [
        end - pd.Timedelta(days=days) for days in (28, 14)
    ]
    assert len(backtesting.rolling_cutoffs(log, "50D", 5)) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": "100D"}, "shorter horizon"),
        ({"cutoffs": ["2024-04-01", "2024-05-20"]}, "earlier cut-off"),
        ({"cutoffs": "2024-04-01"}, "list of times"),
        ({"cutoffs": 0}, "at least one"),
    ],
)
def test_impossible_windows_are_refused_before_any_fit(log, monkeypatch, options, message):
    monkeypatch.delattr(backtesting, "fit")
    with pytest.raises(InputError, match=message):
        backtesting.backtest(log, **options)
