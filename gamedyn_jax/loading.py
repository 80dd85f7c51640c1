"""A saved file, as the object that wrote it."""

import os
from pkgutil import resolve_name
from typing import Any

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.storage import read_model

_KINDS = {
    "engagement": "engagement.model:Model",
    "engagement-state": "engagement.fitted.state:State",
    "progression": "progression.model:Model",
}


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `model.save` wrote, or players' states that `state.save` wrote."""
    stored = read_model(path)
    if stored.kind.endswith("-checkpoint"):
        raise InputError(f"{path} is a checkpoint, not a model. Resume it with `fit(checkpoint=)`.")
    if stored.kind not in _KINDS:
        raise InputError(f"{path} holds an unknown kind, {stored.kind!r}. Upgrade gamedyn_jax.")
    kind = resolve_name(f"gamedyn_jax.{_KINDS[stored.kind]}")
    try:
        return kind.restore(stored)
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{path} has settings that this release cannot use ({error}). Upgrade gamedyn_jax."
        ) from error
