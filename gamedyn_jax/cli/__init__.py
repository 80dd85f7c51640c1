"""The `gamedyn` command: arguments in, library calls, files out.

Each command imports the library itself, so that `--help` does not wait for JAX.
"""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer

import gamedyn_jax
from gamedyn_jax.cli import demo, forecast, levels, score
from gamedyn_jax.core.display import printable
from gamedyn_jax.core.errors import FitError, InputError

app = typer.Typer(
    help="When players return, what they play and buy, and why they quit.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (forecast.forecast, score.score, levels.levels, demo.demo):
    app.command()(command)


def _version(wanted: bool) -> None:
    if wanted:
        print(gamedyn_jax.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_version)
    ] = False,
) -> None:
    """Options that come before the command."""


def _warn(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {printable(str(message))}", file=sys.stderr)


def _explained(error: Exception) -> str:
    if isinstance(error, InputError | FitError | OSError):
        return str(error)
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
        return "Out of memory. Use fewer players, fewer paths or a shorter horizon."
    return (
        f"{type(error).__name__}: {str(error)[:300]}. This is a fault in gamedyn. "
        "To see where it arose, run again with GAMEDYN_TRACEBACK=1."
    )


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Whatever stops it ends in one message and exit status 1."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = _warn
        try:
            app(arguments, prog_name="gamedyn")
        except Exception as error:
            if os.environ.get("GAMEDYN_TRACEBACK"):
                raise
            print(f"Error: {printable(_explained(error))}", file=sys.stderr)
            sys.exit(1)
