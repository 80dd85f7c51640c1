"""What a command prints, and the files that it leaves."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs

from gamedyn_jax.core.display import printable

if TYPE_CHECKING:
    import pandas as pd

UNSAVED = "\nGive --out DIR to keep the results."


def prepare(
    out: Path | None,
    tables: Sequence[str],
    checkpoint: Path | None = None,
    inputs: Iterable[Path | None] = (),
) -> None:
    """`prepare_files` for a command that fits a model. `tables` may name other files too."""
    names = [
        *(name if "." in name else f"{name}.csv" for name in tables),
        "model.gamedyn",
        "report.html",
    ]
    outputs = [] if out is None else [out.expanduser() / name for name in names]
    prepare_files(outputs if checkpoint is None else [*outputs, checkpoint], inputs)


def prepare_files(outputs: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    """Check that the results can be written, and turn on the compilation cache."""
    from gamedyn_jax.core.output import check_outputs

    check_outputs(outputs, inputs)
    _cache_compilations()


def _cache_compilations() -> None:
    """Keep compiled programs between runs, where only this user can put code for JAX to load."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with suppress(OSError):
        folder = platformdirs.user_cache_path("gamedyn_jax")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.lstat()
        if sys.platform == "win32" or (status.st_uid == os.getuid() and not status.st_mode & 0o077):
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
            # XLA logs a false error about CPU features for every program that it reloads.
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def save(
    out: Path | None,
    model: Any,
    tables: Mapping[str, pd.DataFrame],
    report: Callable[[Path], object],
    state: Any = None,
) -> None:
    """Write the model, the tables and the page that `report` makes, and say where they are."""
    if out is None:
        print(UNSAVED)
        return
    others = {"model.gamedyn": model.save, "report.html": report}
    write(out, tables, others if state is None else others | {"state.gamedyn": state.save})
    print(f"\nResults are in {out}")


def write(
    out: Path,
    tables: Mapping[str, pd.DataFrame],
    others: Mapping[str, Callable[[Path], object]] | None = None,
) -> None:
    """Replace the CSV files of `tables` and the files that `others` write, as one set."""
    from gamedyn_jax.core.output import replacing, write_csv

    with replacing(out.expanduser()) as folder:
        for name, table in tables.items():
            write_csv(table, folder / f"{name}.csv")
        for name, writer in (others or {}).items():
            writer(folder / name)


def show(title: str, table: pd.DataFrame) -> None:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return "" if value != value else f"{value:,.{0 if abs(value) >= 1000 else 3}f}"
        return printable(str(value))

    text = table.map(cell).rename(columns=cell).to_string(index=False, max_rows=60)
    print(f"\n{title}\n{text}", flush=True)
