"""Result files: checked before the long work starts, and safe to open in a spreadsheet."""

import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.storage import atomic_path
from gamedyn_jax.core.tables.shards import files_at

# The start of a cell, or of what becomes one where a semicolon or a tab separates cells.
_FORMULA = re.compile(r"(^|(?<=[;\t\r\n]))(?=\s*[-=+@])(?!-\d+$)")
_STAGE = ".gamedyn-partial-"


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse paths that cannot be written, or that would replace an input. Nothing is created."""
    sources = [file for path in inputs if path is not None for file in files_at(path.expanduser())]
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


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files replace their namesakes in `folder` all at once, or never."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        stage = Path(tempfile.mkdtemp(prefix=_STAGE, dir=folder))
        (new := stage / "new").mkdir()
        try:
            yield new
        except BaseException:
            shutil.rmtree(stage, ignore_errors=True)
            raise
        files = sorted(new.iterdir())
        # A file system without links is left with the renames, which take under a millisecond.
        with suppress(OSError):
            _switch(folder, stage, [file.name for file in files])
        for file in files:
            file.replace(folder / file.name)
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror or error}.") from error
    linked = {
        part for link in folder.iterdir() if link.is_symlink() for part in link.readlink().parts
    }
    for stage in folder.glob(f"{_STAGE}*"):
        if stage.name not in linked:
            shutil.rmtree(stage, ignore_errors=True)


def _switch(folder: Path, stage: Path, names: list[str]) -> None:
    """Make each name a link through one pointer to the old files, then point that at the new."""

    def link(path: Path, target: str) -> None:
        (stage / "link").symlink_to(target)
        (stage / "link").replace(path)

    (stage / "old").mkdir()
    for name in names:
        if (folder / name).exists():
            shutil.copymode(folder / name, stage / "new" / name)
            (stage / "old" / name).hardlink_to((folder / name).resolve())
    link(stage / "current", "old")
    for name in names:
        link(folder / name, f"{stage.name}/current/{name}")
    link(stage / "current", "new")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write `inert(frame)` whole or not at all."""
    with atomic_path(path) as scratch:
        inert(frame).to_csv(scratch, index=False, lineterminator="\n")


def inert(frame: pd.DataFrame) -> pd.DataFrame:
    """The table with an apostrophe before any text that a spreadsheet would run as a formula."""
    safe = frame.rename(columns=_inert)
    for name in safe.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]):
        safe[name] = safe[name].map(_inert)
    return safe


def _inert(cell: Any) -> Any:
    return _FORMULA.sub("'", cell) if isinstance(cell, str) else cell
