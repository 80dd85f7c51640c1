import json
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.baselines import metrics
from gamedyn_jax.engagement.baselines.constants import Constants, combinations
from gamedyn_jax.engagement.data.examples import example_log
from gamedyn_jax.engagement.data.reading import read_log


@pytest.fixture(scope="module")
def small():
    table = pd.DataFrame(
        {
            "id": list("aaaaabbb"),
            "time": [0, 2, 6, 10, 13, 1, 4, 16],
            "buys": [0, 0, 3, 0, 2, 0, 2, 1],
        }
    )
    return read_log(table, player="id", time="time", counts=["buys"], observed_until=20)


def test_table_by_hand(small):
    constants = Constants.fit(small.before(10))
    likelihood = pd.DataFrame({"time": [-4.0, -2.0], "marks": [-2.0, -1.0], "total": [-6.0, -3.0]})
    predictions = metrics.Predictions(
        start=small.start + 2, marks={"buys": np.ones(8)}, combination=np.ones(8, int)
    )
    richer = replace(small, amounts={"not in training": np.ones(8)})
    table = metrics.evaluation_table(richer, 10.0, likelihood, predictions, constants)
    table = table.set_index(["target", "metric"])
    # Training: 3 gaps of mean 3 in 19 units, and 1 purchase an activity, most often none.
    expected = {
        ("time", "log_likelihood"): [-2, np.log(3 / 19) - 3 / 19 * 20 / 3],
        ("next_time", "mae"): [2, (3 + 0 + 3) / 3],
        ("next_time", "rmse"): [2, np.sqrt(6)],
        ("buys", "mae"): [2 / 3, 2 / 3],
        ("combination", "micro_f1"): [2 / 3, 1 / 3],
        ("combination", "macro_f1"): [(0 + 0.8) / 2, (0.5 + 0) / 2],
    }
    np.testing.assert_allclose(table.loc[list(expected)], list(expected.values()))


def test_constant_marks_are_a_distribution(small):
    constants = Constants(**json.loads(json.dumps(asdict(Constants.fit(small)))))
    sizes = np.arange(5000.0)
    every = replace(
        small, start=sizes, counts={"buys": sizes}, open=sizes < 0, offsets=np.array([0, 1, 5000])
    )
    exactly = np.exp(constants.kind_scores(every) + constants.size_scores(every))
    running = replace(every, open=sizes >= 0)
    at_least = np.exp(constants.kind_scores(running) + constants.size_scores(running))
    np.testing.assert_allclose(exactly.cumsum()[:-1] + at_least[1:], 1)


def test_combinations_are_the_papers_four():
    log = example_log(20)
    expected = (log.duration > 0) + 2 * (log.counts["purchases"] > 0)
    assert np.array_equal(combinations(log), np.where(log.open, -1, expected))
    assert set(expected) == {0, 1, 2, 3}


def test_trained_activities_are_refused(small):
    train = small.before(10)
    memory = train.players, metrics.trained_until(train)
    assert list(small.start[metrics.held_out(small, 10.0, *memory)]) == [10, 13, 16]
    for since in (-np.inf, 6.0):
        with pytest.raises(InputError, match="trained on"):
            metrics.held_out(small, since, *memory)
    with pytest.raises(InputError, match="no activity"):
        metrics.held_out(small, 17.0, *memory)


def test_an_activity_at_the_very_end_of_training_is_refused(small):
    train = replace(small, until=np.full(2, 16.0))
    with pytest.raises(InputError, match="trained on 1 "):
        metrics.held_out(small, 16.0, train.players, metrics.trained_until(train))


@pytest.mark.parametrize("by", ["time", "player"])
@pytest.mark.parametrize("share", [0.6, 0.8])
def test_splits_share_out_every_activity_once(by, share):
    log = example_log(50)
    train, *parts = metrics.split_log(log, by, share)
    sizes = [len(train) - len(train.players)]
    for part, since in parts:
        start = -np.inf if since is None else log.clock.time(since)
        sizes.append(
            metrics.held_out(part, start, train.players, metrics.trained_until(train)).sum()
        )
    assert sum(sizes) == len(log) - 50
    kept = len(train) / len(log) if by == "time" else len(train.players) / 50
    assert kept == pytest.approx(share, abs=0.01)


def test_impossible_splits_are_refused(small):
    for options in ({"by": "player"}, {"by": "level"}, {"share": 1.0}):
        with pytest.raises(InputError, match="Split"):
            metrics.split_log(small, **options)
