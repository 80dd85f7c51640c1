"""Model files and checkpoints: one versioned safetensors file, written whole or not at all."""

import json
import os
import secrets
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from gamedyn_jax.core.errors import InputError

FORMAT_VERSION = 5
_FIRST_RELEASED = 4
_BODY = "settings.json"
"""Settings are an array of bytes: the header is limited to 100 MB."""


class Stored(NamedTuple):
    """The contents of a model file."""

    kind: str
    settings: dict[str, Any]
    arrays: dict[str, np.ndarray]
    version: int


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch path that replaces `path` when the block succeeds, and vanishes when it fails."""
    target = Path(path).expanduser().resolve()
    scratch = target.parent / f".partial-{secrets.token_hex(8)}{target.suffix}"
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {path}: it is not a regular file. Give a file name.")
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch(exist_ok=False)
        if target.exists():
            scratch.chmod(target.stat().st_mode | 0o600)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_model(
    path: str | os.PathLike[str], kind: str, settings: dict[str, Any], arrays: Mapping[str, Any]
) -> None:
    """Write JSON-ready `settings` and numeric `arrays` under a `kind` that says who reads them."""
    # safetensors silently scrambles arrays that are not C-contiguous.
    tensors = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    body = json.dumps({"kind": kind, "settings": settings}, default=lambda value: value.tolist())
    checksum = _checksum(FORMAT_VERSION, body.encode(), tensors)
    metadata = {"gamedyn": str(FORMAT_VERSION), "checksum": checksum}
    tensors[_BODY] = np.frombuffer(body.encode(), np.uint8)
    # safetensors writes the two entries in either order, and equal contents should be equal files.
    orders = [dict(reversed(metadata.items())), metadata]
    other, ours = (json.dumps(own, separators=(",", ":")).encode() for own in orders)
    with atomic_path(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(tensors, metadata).replace(other, ours, 1))


def read_model(path: str | os.PathLike[str]) -> Stored:
    """Read what `write_model` wrote. Nothing in the file is executed."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"There is no model file at {path}. Check the path.")
    try:
        with safetensors.safe_open(file, framework="numpy") as opened:
            metadata = opened.metadata() or {}
            version = _checked_version(path, metadata.get("gamedyn", ""))
            arrays = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise InputError(
            f"{path} is truncated or is not a gamedyn model file ({error}). "
            "Copy it again, or save the model again."
        ) from error
    text = arrays.pop(_BODY, np.zeros(0)).tobytes()
    if metadata.get("checksum") != _checksum(version, text, arrays):
        raise InputError(f"{path} is damaged: its checksum does not match. Copy it again.")
    body = json.loads(text)
    return Stored(body["kind"], body["settings"], arrays, version)


def _checked_version(path: object, version: str) -> int:
    if not version.isdecimal():
        raise InputError(f"{path} is not a gamedyn model file. Give one written by `model.save`.")
    if int(version) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, newer than this release's {FORMAT_VERSION}. "
            "Upgrade gamedyn_jax to read it."
        )
    if int(version) < _FIRST_RELEASED:
        raise InputError(
            f"{path} has format version {version}, which no release wrote. Fit the model again."
        )
    return int(version)


def _checksum(version: int, body: bytes, arrays: dict[str, np.ndarray]) -> str:
    """It starts from the version, counted from the first released, so that it covers that too."""
    total = zlib.crc32(body, version - _FIRST_RELEASED)
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name}{array.shape}{array.dtype.name}".encode(), total)
        total = zlib.crc32(array.tobytes(), total)
    return f"{total:08x}"
