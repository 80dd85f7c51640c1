import pickle
import zlib

import jax
import numpy as np
import pandas as pd
import pytest

import gamedyn_jax as gd
from gamedyn_jax import InputError, engagement
from gamedyn_jax.core.sharding import ALONE
from gamedyn_jax.engagement.engine.packing import stream
from gamedyn_jax.engagement.training import batches, schedule, training_set
from tests import hosts
from tests.engagement import handmade
from tests.engagement.handmade import CUT, LEAN, known, past

HOST = """
import pickle
import pytest
from gamedyn_jax import InputError, engagement
from tests.engagement import handmade, test_sharding as test

with pytest.raises(InputError, match="several hosts"):
    engagement.fit(handmade.past(), devices=jax.devices())
with pytest.MonkeyPatch.context() as patch:
    model, forecast = test.fit_and_forecast(patch, test.share(host), jax.devices())
    segments = forecast.by(test.segments(forecast))
model.save(f"{host}.gamedyn")
with open(f"{host}.pickle", "wb") as file:
    pickle.dump((forecast.players, forecast.totals, forecast.daily, segments), file)
"""


def share(host=None):
    """Every player, or an uneven share of them. Only the second host has the label "duel"."""
    frame = handmade.sessions().copy()
    owner = frame["player"].map(lambda player: int(zlib.crc32(player.encode()) % 3 > 0))
    frame.loc[(owner == 0) & (frame["mode"] == "duel"), "mode"] = "solo"
    frame = frame if host is None else frame[owner == host]
    return handmade.read(frame, counts=[], amounts=[]).before(CUT)


def segments(forecast):
    return {player: player[:2] for player in forecast.players["player"]}


def fit_and_forecast(patch, log, devices):
    """A fit by validation, in several chunks, whose statistics come from a sample of players."""
    patch.setattr(schedule, "_MOST_ROUNDS", 1)
    patch.setattr(schedule, "_ROUND", (8, 8))
    patch.setattr(training_set, "_SAMPLE_ACTIVITIES", 600)
    patch.setattr(batches, "BATCHES", 4)
    model = engagement.fit(log, LEAN, devices=devices, lanes=8, checkpoint="kept")
    return model, model.forecast(log, "7D", paths=30, devices=devices)


@pytest.mark.long
def test_two_hosts_of_two_devices_give_the_single_device_result(tmp_path, monkeypatch):
    hosts.run(HOST, tmp_path)
    (tmp_path / "kept").unlink()
    monkeypatch.chdir(tmp_path)
    alone = fit_and_forecast(monkeypatch, share(), None)[0]
    first, second = (gd.load(f"{host}.gamedyn") for host in range(2))
    assert first.fitted.engine.scaler == alone.fitted.engine.scaler
    np.testing.assert_array_equal(first.fitted.players, alone.fitted.players)
    arrays = (jax.tree.leaves(model.fitted.stored()[1]) for model in (first, second, alone))
    for ours, theirs, expected in zip(*arrays, strict=True):
        np.testing.assert_array_equal(ours, theirs)
        np.testing.assert_allclose(ours, expected, rtol=2e-3, atol=2e-3)

    expected = first.forecast(share(), "7D", paths=30)
    results = [pickle.loads((tmp_path / f"{host}.pickle").read_bytes()) for host in range(2)]
    players = pd.concat([result[0] for result in results]).sort_values("player", ignore_index=True)
    pd.testing.assert_frame_equal(players, expected.players, rtol=1e-4)
    shared = expected.totals, expected.daily, expected.by(segments(expected))
    for result in results:
        for ours, theirs in zip(result[1:], shared, strict=True):
            pd.testing.assert_frame_equal(ours, theirs, rtol=1e-4)


def test_a_pass_visits_every_row_once_and_in_order():
    engine, log = known("default").fitted.engine, past()
    laid = batches.Batches(engine, log, training_set.TrainingSet(log, ALONE), lanes=3)
    assert len(laid.chunks) > 1
    lengths = [
        np.asarray(chunk.length).reshape(-1, batches.STEPS, 3)[place]
        for chunk, place in map(laid.batch, range(laid.updates_per_pass))
    ]
    visited, expected = np.concatenate(lengths).T.ravel(), stream(log, *engine[1::-1]).rows.length
    np.testing.assert_array_equal(visited, np.pad(expected, (0, len(visited) - len(expected))))
    np.testing.assert_array_equal(laid.handed_on(np.array([[5, 6, 7]])), [[7, 5, 6]])


@pytest.mark.parametrize("devices", [2, [], ["gpu"], jax.devices()[:1] * 2])
def test_bad_devices_are_refused(devices):
    with pytest.raises(InputError, match="distinct devices"):
        engagement.fit(past(), devices=devices)
