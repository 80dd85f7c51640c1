"""The `gamedyn` command: arguments in, library calls, files out.

Each command imports the library itself, so that `--help` does not wait for JAX.
"""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import platformdirs
import typer

import gamedyn_jax
from gamedyn_jax.core.display import printable
from gamedyn_jax.core.errors import FitError, InputError
from gamedyn_jax.core.limits import check_count

if TYPE_CHECKING:
    import pandas as pd

    from gamedyn_jax.engagement.data.log import Log
    from gamedyn_jax.progression.data.panel import Panel

app = typer.Typer(
    help="When players return, what they play and buy, and why they quit.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_FORECAST_TABLES = ("players", "totals", "daily")
_LEVEL_TABLES = ("summary", "survival", "classes", "decisions")


def _option(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar)


File = Annotated[Path, typer.Argument(help="CSV, TSV, gzip, Parquet, JSON Lines or xlsx.")]
Player = Annotated[str, _option("Player ids.", "COLUMN")]
Out = Annotated[Path | None, _option("Where the tables, model and report go.", "DIR")]
Seed = Annotated[int, typer.Option(help="Seed of all random draws.", min=0, max=2**31 - 1)]
Paper = Annotated[bool, _option("Start from the paper's model.", None, "--paper")]
Epochs = Annotated[int | None, _option("Training passes. By default validation decides.")]
Paths = Annotated[int, _option("Simulated futures per player.")]
Checkpoint = Annotated[Path | None, _option("Save the fit here as it goes, and resume it.", "FILE")]
Decimal = Annotated[str | None, _option("Decimal mark, where numbers leave it open.", ".|,")]
Encoding = Annotated[str, _option("Encoding of text files.")]
Progress = Annotated[bool, _option("Show progress bars in a terminal.")]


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


@app.command()
def forecast(
    file: File,
    player: Player = "player",
    time: Annotated[str, _option("Start times.", "COLUMN")] = "time",
    end: Annotated[str | None, _option("End times.", "COLUMN")] = None,
    duration: Annotated[str | None, _option("Durations, instead of --end.", "COLUMN")] = None,
    counts: Annotated[list[str] | None, _option("Counts, such as purchases.", "COLUMNS")] = None,
    amounts: Annotated[list[str] | None, _option("Amounts, such as spend.", "COLUMNS")] = None,
    category: Annotated[str | None, _option("Labels, such as the game mode.", "COLUMN")] = None,
    attributes: Annotated[list[str] | None, _option("Facts about players.", "COLUMNS")] = None,
    calendar: Annotated[Path | None, _option("Outside events, such as matches.", "FILE")] = None,
    calendar_time: Annotated[str, _option("The calendar's times.", "COLUMN")] = "time",
    marks: Annotated[list[str] | None, _option("The calendar's numbers.", "COLUMNS")] = None,
    known_ahead: Annotated[list[str] | None, _option("Marks known in advance.", "COLUMNS")] = None,
    unit: Annotated[str | None, _option("Of numeric times: s, ms, min, h, D or W.")] = None,
    duration_unit: Annotated[str | None, _option("Of numeric durations.")] = None,
    timezone: Annotated[str | None, _option("Of times that name none.", "ZONE")] = None,
    dayfirst: Annotated[bool | None, _option("Whether 01/02/2024 is in February.")] = None,
    decimal: Decimal = None,
    encoding: Encoding = "utf-8",
    observed_until: Annotated[str | None, _option("A time, a column or last_event.")] = None,
    before: Annotated[str | None, _option("Forecast from this time, and check it.", "TIME")] = None,
    horizon: Annotated[str, _option("How far to forecast: 14D, or a number.", "LENGTH")] = "14D",
    paths: Paths = 200,
    hidden: Annotated[int | None, _option("Width of the network.")] = None,
    paper: Paper = False,
    epochs: Epochs = None,
    seed: Seed = 0,
    checkpoint: Checkpoint = None,
    progress: Progress = True,
    out: Out = None,
) -> None:
    """Fit the engagement model to a log of sessions or purchases, and forecast each player.

    COLUMNS are separated by commas, or given by repeating the option.
    """
    _check_training(paths, epochs)
    if calendar is None and (marks or known_ahead):
        raise InputError("--marks and --known-ahead describe a calendar. Give --calendar too.")
    _prepare(out, _FORECAST_TABLES, checkpoint, [file, calendar])
    from gamedyn_jax import engagement

    spec = (engagement.Spec.paper if paper else engagement.Spec)(**_given(hidden=hidden))
    formats: dict[str, Any] = {"dayfirst": dayfirst, "decimal": decimal, "encoding": encoding}
    events = None
    if calendar is not None:
        events = engagement.read_calendar(
            calendar,
            time=calendar_time,
            marks=_columns(marks),
            known_ahead=_columns(known_ahead),
            unit=unit,
            **formats,
        )
    log = engagement.read_log(
        file,
        player=player,
        time=time,
        end=end,
        duration=duration,
        counts=_columns(counts),
        amounts=_columns(amounts),
        category=category,
        attributes=_columns(attributes),
        calendar=events,
        unit=unit,
        duration_unit=duration_unit,
        timezone=timezone,
        observed_until=observed_until,
        **formats,
    )
    fitting = {"spec": spec, "epochs": epochs, "checkpoint": checkpoint, "progress": progress}
    _forecast(log, before, horizon, paths, seed, out, **fitting)


@app.command()
def levels(
    file: File,
    player: Player = "player",
    level: Annotated[str, _option("Level numbers.", "COLUMN")] = "level",
    operations: Annotated[str, _option("Effort; '' counts attempts.", "COLUMN")] = "operations",
    points: Annotated[str | None, _option("A column, or each level's points: 10,25,60.")] = None,
    levels: Annotated[int | None, _option("The game's length.")] = None,
    active: Annotated[str | None, _option("True for players still playing.", "COLUMN")] = None,
    completed: Annotated[str | None, _option("True for attempts that passed.", "COLUMN")] = None,
    attempts: Annotated[bool | None, _option("Whether identical rows are attempts.")] = None,
    decimal: Decimal = None,
    encoding: Encoding = "utf-8",
    classes: Annotated[int | None, _option("Latent classes of players.")] = None,
    expectation: Annotated[str | None, _option("Such as bounded, unbiased or rational.")] = None,
    discount: Annotated[float | None, _option("Weight of the next level; 0 is myopic.")] = None,
    warmup: Annotated[int | None, _option("First levels, which only form beliefs.")] = None,
    belief_weight: Annotated[float | None, _option("Weight of the initial belief.")] = None,
    level_effects: Annotated[bool | None, _option("An offset for each level.")] = None,
    paper: Paper = False,
    method: Annotated[Literal["mcmc", "map"], _option("The posterior, or its mode.")] = "mcmc",
    seed: Seed = 0,
    checkpoint: Checkpoint = None,
    progress: Progress = True,
    out: Out = None,
) -> None:
    """Fit the progression model to a table of levels, and show where and why players quit."""
    _prepare(out, _LEVEL_TABLES, checkpoint, [file])
    from gamedyn_jax import progression

    settings = _given(
        classes=classes,
        expectation=tuple(_columns([expectation]))
        if expectation and "," in expectation
        else expectation,
        discount=discount,
        warmup=warmup,
        belief_weight=belief_weight,
        level_effects=level_effects,
    )
    spec = (progression.Spec.paper if paper else progression.Spec)(**settings)
    panel = progression.read_panel(
        file,
        player=player,
        level=level,
        operations=operations or None,
        points=points.split(",") if points and "," in points else points,
        levels=levels,
        active=active,
        completed=completed,
        attempts=attempts,
        decimal=decimal,
        encoding=encoding,
    )
    _levels(
        panel, out, spec=spec, method=method, seed=seed, checkpoint=checkpoint, progress=progress
    )


@app.command()
def demo(
    players: Annotated[int, _option("Players in each example.")] = 600,
    epochs: Epochs = None,
    paths: Paths = 200,
    seed: Seed = 0,
    out: Out = None,
) -> None:
    """Fit both models to simulated players: forecast a fortnight, and find the player classes."""
    _check_training(paths, epochs)
    forecast_out, levels_out = (None, None) if out is None else (out / "forecast", out / "levels")
    _prepare(forecast_out, _FORECAST_TABLES)
    _prepare(levels_out, _LEVEL_TABLES)
    from gamedyn_jax import engagement, progression

    print("== When will players return? ==\n")
    log = engagement.example_log(players, seed)
    cutoff = log.clock.show(log.end - log.clock.span("14D")).floor("D")
    _forecast(log, cutoff, "14D", paths, seed, forecast_out, epochs=epochs)
    print("\n== Why do players quit? ==\n")
    panel = progression.example_panel(players, seed)
    _levels(panel, levels_out, spec=progression.Spec(), method="map", seed=seed)


def _forecast(
    log: Log, before: Any, horizon: str, paths: int, seed: int, out: Path | None, **fitting: Any
) -> None:
    from gamedyn_jax import engagement
    from gamedyn_jax.engagement.baselines.customer_base import simple_forecasts
    from gamedyn_jax.engagement.data.outcomes import actuals, score_forecasts

    past = log if before is None else log.before(before)
    stop = past.end + past.clock.span(horizon)
    past.clock.day_edges(past.end, stop)  # refuses a horizon past the limit before the fit
    print(past, flush=True)
    model = engagement.fit(past, seed=seed, **fitting)
    result = model.forecast(past, horizon=horizon, paths=paths, seed=seed)
    _save(out, model, {name: getattr(result, name) for name in _FORECAST_TABLES})
    origin = past.clock.show(past.end) if past.until.min() == past.end else "each player's end"
    _show(f"Forecast for {horizon} from {origin}, 90% intervals", result.totals)
    columns = ["player", "p_return", "activities", "activities_low", "activities_high"]
    _show("The most active players", result.players.nlargest(5, "activities")[columns])
    if before is not None and stop <= log.end:
        actual = actuals(log, before, horizon)
        scores = score_forecasts(
            actual, {"model": result.players, **simple_forecasts(past, horizon)}
        )
        scores["total_error"] = scores["total_error"].map("{:+.1%}".format, na_action="ignore")
        columns = ["quantity", "method", "rmse", "mae", "total_error"]
        _show("Against what happened: errors per player, and of the total", scores[columns])
    elif before is not None:
        print("\nThe log ends before the horizon does, so the forecast cannot be checked.")
    if out is not None:
        later = None if before is None else log
        gamedyn_jax.report.write_forecast_report(out / "report.html", past, model, result, later)
    _say_where(out)


def _levels(panel: Panel, out: Path | None, **fitting: Any) -> None:
    from gamedyn_jax import progression
    from gamedyn_jax.core.display import as_text

    print(as_text("Panel", {name: int(n) for name, n in panel.summary().items() if n}), flush=True)
    model = progression.fit(panel, **fitting)
    tables = {name: getattr(model, name)(panel) for name in _LEVEL_TABLES if name != "summary"}
    tables["summary"] = model.summary()
    _save(out, model, tables)
    players = tables["classes"].assign(completed=panel.completed, finished=panel.finished)
    players = players[panel.completed >= model.spec.warmup]
    classes = players.groupby("class", as_index=False).agg(
        players=("player", "size"), mean_levels=("completed", "mean"), finished=("finished", "mean")
    )
    _show("Player classes, with each player in their likeliest", classes)
    parameters = tables["summary"].dropna(axis="columns", how="all")
    _show(
        "Parameters, 90% intervals", parameters[~parameters["parameter"].str.startswith("level_")]
    )
    _show("Share of players who complete each level", tables["survival"])
    if model.record.players_in_warmup:
        print(f"\n{model.record.players_in_warmup:,} players did not complete the warm-up.")
    if not model.converged:
        print(f"\n{model.record.problem}")
    if out is not None:
        gamedyn_jax.report.write_levels_report(out / "report.html", panel, model)
    _say_where(out)


def _check_training(paths: int, epochs: int | None) -> None:
    check_count("paths", paths)
    if epochs is not None:
        check_count("epochs", epochs)


def _prepare(
    out: Path | None,
    tables: Sequence[str],
    checkpoint: Path | None = None,
    inputs: Iterable[Path | None] = (),
) -> None:
    """Check that the results can be written, and turn on the compilation cache."""
    from gamedyn_jax.core.output import check_outputs

    names = [*(f"{name}.csv" for name in tables), "model.gamedyn", "report.html"]
    outputs = [] if out is None else [out / name for name in names]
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


def _columns(options: Sequence[str] | None) -> list[str]:
    return [name.strip() for option in options or () for name in option.split(",") if name.strip()]


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _save(out: Path | None, model: Any, tables: Mapping[str, pd.DataFrame]) -> None:
    from gamedyn_jax.core.output import write_csv

    if out is not None:
        model.save(out / "model.gamedyn")
        for name, table in tables.items():
            write_csv(table, out / f"{name}.csv")


def _show(title: str, table: pd.DataFrame) -> None:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return "" if value != value else f"{value:,.{0 if abs(value) >= 1000 else 3}f}"
        return printable(str(value))

    text = table.map(cell).rename(columns=cell).to_string(index=False, max_rows=60)
    print(f"\n{title}\n{text}", flush=True)


def _say_where(out: Path | None) -> None:
    print("\nGive --out DIR to keep the results." if out is None else f"\nResults are in {out}")


def _warn(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {printable(str(message))}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Bad input and failed fits end in one message and exit status 1."""
    with warnings.catch_warnings():
        warnings.showwarning = _warn
        try:
            app(arguments, prog_name="gamedyn")
        except (InputError, FitError) as error:
            print(f"Error: {printable(str(error))}", file=sys.stderr)
            sys.exit(1)
