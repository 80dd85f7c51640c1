"""Options that several commands take."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from gamedyn_jax.core.limits import check_count


def option(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar)


File = Annotated[
    Path, typer.Argument(help="CSV, Parquet, JSON or xlsx; or a folder, pattern or zip.")
]
Player = Annotated[str, option("Player ids.", "COLUMN")]
Out = Annotated[Path | None, option("Where the tables, model and report go.", "DIR")]
Seed = Annotated[int, typer.Option(help="Seed of all random draws.", min=0, max=2**31 - 1)]
Paper = Annotated[bool, option("Start from the paper's model.", None, "--paper")]
Epochs = Annotated[int | None, option("Training passes. By default validation decides.")]
Paths = Annotated[int, option("Simulated futures per player.")]
Checkpoint = Annotated[Path | None, option("Save the fit here as it goes, and resume it.", "FILE")]
Decimal = Annotated[str | None, option("Decimal mark, where numbers leave it open.", ".|,")]
Encoding = Annotated[str, option("Encoding of text files.")]
Horizon = Annotated[str, option("How far to look ahead: 14D, or a number.", "LENGTH")]
Value = Annotated[str | None, option("What makes a player valuable, such as spend.", "QUANTITY")]
Progress = Annotated[bool, option("Show progress bars in a terminal.")]


def columns(options: Sequence[str] | None) -> list[str]:
    return [name.strip() for option in options or () for name in option.split(",") if name.strip()]


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def check_training(paths: int, epochs: int | None) -> None:
    check_count("paths", paths)
    if epochs is not None:
        check_count("epochs", epochs)
