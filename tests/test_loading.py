import pytest

import gamedyn_jax
from gamedyn_jax.core.storage import write_model


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("engagement-checkpoint", "checkpoint, not a model"),
        ("os.path", "unknown kind"),
        ("engagement", "release cannot.*Upgrade"),
        ("progression", "release cannot.*Upgrade"),
    ],
)
def test_files_that_are_not_usable_models_are_refused(tmp_path, kind, message):
    write_model(tmp_path / "model.gamedyn", kind, {"spec": {"novelty": 1}}, {})
    with pytest.raises(gamedyn_jax.InputError, match=message):
        gamedyn_jax.load(tmp_path / "model.gamedyn")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(gamedyn_jax.InputError, match="absent"):
        gamedyn_jax.load(tmp_path / "absent")
