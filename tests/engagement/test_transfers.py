"""What comes back from the device, which on a GPU is when it waits for the host."""

import jax
import pandas as pd
import pytest

from gamedyn_jax.core import devices
from gamedyn_jax.core.sharding import ALONE
from gamedyn_jax.engagement.forecasting import summing
from gamedyn_jax.engagement.training import schedule
from gamedyn_jax.engagement.training.training_set import TrainingSet
from tests.engagement.handmade import known, past


@pytest.fixture
def fetched(monkeypatch):
    """The bytes of each transfer."""
    sizes, fetch = [], jax.device_get

    def counted(tree):
        sizes.append(sum(x.nbytes for x in jax.tree.leaves(tree) if isinstance(x, jax.Array)))
        return fetch(tree)

    monkeypatch.setattr(jax, "device_get", counted)
    return sizes


def test_a_pass_of_training_fetches_twice_however_many_updates_it_has(fetched):
    options = schedule.Options(seed=0, epochs=3, lanes=8, validation=None, checkpoint=None)
    run = schedule.Run(known("default").fitted.engine, TrainingSet(past(), ALONE), options)
    fetched.clear()
    run.train(show=False)
    assert run.progress.batches > 30 and len(fetched) == 2 * 3


def test_an_accelerator_summarises_paths_itself(fetched, monkeypatch):
    model, state = known("default"), known("default").state(past())
    on_the_host = model.forecast(state, paths=400)
    monkeypatch.setattr(summing, "_on_host", lambda: False)
    monkeypatch.setattr("gamedyn_jax.engagement.forecasting.forecast._KEPT_CELLS", 0)
    fetched.clear()
    result = model.forecast(state, paths=400)
    pd.testing.assert_frame_equal(result.players, on_the_host.players, check_dtype=False, rtol=1e-4)
    # The totals of each day and path, and a few numbers for each player and each call.
    assert sum(fetched) < 4 * devices.bucket(400) * 16 * 8 + 100_000
    assert len(fetched) < result.simulated_events / 3000
