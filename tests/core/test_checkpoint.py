import numpy as np
import pytest

from gamedyn_jax import InputError
from gamedyn_jax.core import checkpoint
from gamedyn_jax.core.checkpoint import Checkpoint

IDENTITY = {"data": (1, 2), "seed": 0}


def test_stages_and_notes_come_back_in_their_structure(tmp_path):
    tree = {"weights": [np.full(2, n) for n in range(12)], "step": 3}
    first = Checkpoint(tmp_path / "file", "progression", IDENTITY)
    assert first.recall("search", "blank") == "blank"
    first.notes["history"] = [{"score": None}]
    first.keep("search", tree)
    again = Checkpoint(tmp_path / "file", "progression", IDENTITY)
    np.testing.assert_equal(again.recall("search", {"weights": [0] * 12, "step": 0}), tree)
    assert again.notes == first.notes


def test_writes_are_spaced(tmp_path, monkeypatch):
    def stored():
        return Checkpoint(tmp_path / "file", "engagement", IDENTITY).recall("step", -1)

    kept = Checkpoint(tmp_path / "file", "engagement", IDENTITY)
    kept.keep("step", 1)
    kept.keep("step", 2)
    assert not kept.due() and stored() == 1
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_WRITES", 0)
    kept.keep("step", 3)
    assert stored() == 3
    assert not Checkpoint(None, "engagement", IDENTITY).due()


def test_other_fits_files_are_refused_and_left_alone(tmp_path):
    Checkpoint(tmp_path / "file", "progression", IDENTITY).keep("step", 1)
    before = (tmp_path / "file").read_bytes()
    with pytest.raises(InputError, match=r"with other seed\."):
        Checkpoint(tmp_path / "file", "progression", IDENTITY | {"seed": 1})
    with pytest.raises(InputError, match="not a checkpoint"):
        Checkpoint(tmp_path / "file", "engagement", IDENTITY)
    with pytest.raises(InputError, match="Cannot write"):
        Checkpoint(tmp_path / "file" / "below", "engagement", IDENTITY)
    assert (tmp_path / "file").read_bytes() == before
