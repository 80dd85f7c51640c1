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


def prepare(
    out: Path | None,
    tables: Sequence[str],
    checkpoint: Path | None = None,
    inputs: Iterable[Path | None] = (),
) -> None:
    """Check that the results can be written, and turn on the compilation cache."""
    from gamedyn_jax.core.output import check_outputs

    names = [*(f"{name}.csv" for name in tables), "model.gamedyn", "report.html"]
    outputs = [] if out is None else [out.expanduser() / name for name in names]
    check_outputs(outputs if checkpoint is None else [*outputs, checkpoint], inputs)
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
) -> None:
    """Write the model, the tables and the page that `report` makes, and say where they are."""
    from gamedyn_jax.core.output import replacing, write_csv

    if out is None:
        print("\nGive --out DIR to keep the results.")
        return
    with replacing(out.expanduser()) as folder:
        model.save(folder / "model.gamedyn")
        for name, table in tables.items():
            write_csv(table, folder / f"{name}.csv")
        report(folder / "report.html")
    print(f"\nResults are in {out}")


def show(title: str, table: pd.DataFrame) -> None:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return "" if value != value else f"{value:,.{0 if abs(value) >= 1000 else 3}f}"
        return printable(str(value))

    text = table.map(cell).rename(columns=cell).to_string(index=False, max_rows=60)
    print(f"\n{title}\n{text}", flush=True)
