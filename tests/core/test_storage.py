import pickle

import numpy as np
import pytest
import safetensors.numpy

from gamedyn_jax import InputError
from gamedyn_jax.core import storage
from gamedyn_jax.core.storage import atomic_path, read_model, write_model

ARRAYS = {
    "transposed": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    "scalar": np.array(3),
    "empty": np.zeros((0, 2)),
    "flags": np.array([True, False]),
}


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "new" / "model.gamedyn"
    write_model(path, "engagement", {"rate": np.float32(0.5), "names": ("é",)}, ARRAYS)
    return path


def test_round_trip(saved):
    kind, settings, arrays, _ = read_model(saved)
    assert (kind, settings) == ("engagement", {"rate": 0.5, "names": ["é"]})
    assert arrays.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], array, strict=True)


def test_every_truncation_is_refused(saved):
    whole = saved.read_bytes()
    for size in range(0, len(whole), 3):
        saved.write_bytes(whole[:size])
        with pytest.raises(InputError, match="truncated"):
            read_model(saved)


def test_changed_numbers_and_settings_are_refused(saved):
    whole = saved.read_bytes()
    for changed in (whole[:-4] + b"\1" + whole[-3:], whole.replace(b"0.5", b"0.6")):
        saved.write_bytes(changed)
        with pytest.raises(InputError, match="damaged"):
            read_model(saved)


@pytest.mark.parametrize(
    "content", [pickle.dumps(ARRAYS), safetensors.numpy.save({})], ids=["pickle", "tensors"]
)
def test_foreign_files_are_refused(saved, content):
    saved.write_bytes(content)
    with pytest.raises(InputError, match="not a gamedyn model file"):
        read_model(saved)


def test_newer_files_are_refused(saved, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(storage, "FORMAT_VERSION", storage.FORMAT_VERSION + 1)
        write_model(saved, "engagement", {}, {})
    with pytest.raises(InputError, match=r"newer.*Upgrade"):
        read_model(saved)


@pytest.mark.parametrize(("version", "message"), [(b"4", "damaged"), (b"3", "no release wrote")])
def test_a_changed_version_number_is_refused(saved, version, message):
    saved.write_bytes(saved.read_bytes().replace(b'"gamedyn":"5"', b'"gamedyn":"%b"' % version))
    with pytest.raises(InputError, match=message):
        read_model(saved)


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(saved):
    old = saved.read_bytes()
    with pytest.raises(KeyboardInterrupt), atomic_path(saved) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert saved.read_bytes() == old
    assert list(saved.parent.iterdir()) == [saved]


def test_a_private_file_stays_private(saved):
    saved.chmod(0o600)
    write_model(saved, "engagement", {}, {})
    assert saved.stat().st_mode & 0o777 == 0o600


def test_unwritable_places_are_refused(saved):
    for path in (saved.parent, saved / "below"):
        with pytest.raises(InputError, match="Cannot write"):
            write_model(path, "engagement", {}, {})


def test_settings_are_not_limited_to_a_header(tmp_path):
    settings = {"players": "x" * 101_000_000}
    write_model(tmp_path / "large.gamedyn", "engagement", settings, {})
    assert read_model(tmp_path / "large.gamedyn").settings == settings
