"""A model file, as the `Model` of the wing that wrote it."""

import os
from importlib import import_module
from typing import Any

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.storage import read_model

_WINGS = ("engagement", "progression")


def load(path: str | os.PathLike[str]) -> Any:
    """Read an engagement or progression model that `model.save` wrote."""
    stored = read_model(path)
    if stored.kind.endswith("-checkpoint"):
        raise InputError(f"{path} is a checkpoint, not a model. Resume it with `fit(checkpoint=)`.")
    if stored.kind not in _WINGS:
        raise InputError(f"{path} holds an unknown kind, {stored.kind!r}. Upgrade gamedyn_jax.")
    model = import_module(f"gamedyn_jax.{stored.kind}.model").Model
    try:
        return model.restore(stored.settings, stored.arrays)
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{path} has settings that this release cannot use ({error}). Upgrade gamedyn_jax."
        ) from error
