from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement import backtesting
from gamedyn_jax.engagement.data.examples import example_log
from gamedyn_jax.engagement.process.spec import Spec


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
