"""Result files: checked before the long work starts, and safe to open in a spreadsheet."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.storage import atomic_path

# The start of a cell, or of what becomes one where a semicolon or a tab separates cells.
_FORMULA = re.compile(r"(^|(?<=[;\t\r\n]))(?=\s*[-=+@])(?!-\d+$)")


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse paths that cannot be written, or that would replace an input. Nothing is created."""
    sources = [path for path in inputs if path is not None and path.exists()]
    for path in outputs:
        try:
            if path.is_dir():
                raise InputError(f"Cannot write {path}: it is a folder. Choose another place.")
            if path.exists() and any(map(path.samefile, sources)):
                raise InputError(f"Writing {path} would replace an input. Choose another place.")
            nearest = next(folder for folder in path.absolute().parents if folder.exists())
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise InputError(
                f"Cannot write {path}: {error.strerror}. Choose another place."
            ) from error


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write a table whole or not at all, with an apostrophe before text that reads as a formula."""
    safe = frame.rename(columns=_inert)
    for name in safe.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]):
        safe[name] = safe[name].map(_inert)
    with atomic_path(path) as scratch:
        safe.to_csv(scratch, index=False, lineterminator="\n")


def _inert(cell: Any) -> Any:
    return _FORMULA.sub("'", cell) if isinstance(cell, str) else cell
