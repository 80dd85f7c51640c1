"""`gamedyn forecast`: fit the engagement model, and forecast each player."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import gamedyn_jax
from gamedyn_jax.cli.options import (
    Checkpoint,
    Decimal,
    Encoding,
    Epochs,
    File,
    Out,
    Paper,
    Paths,
    Player,
    Progress,
    Seed,
    check_training,
    columns,
    given,
    option,
)
from gamedyn_jax.cli.results import prepare, save, show
from gamedyn_jax.core.errors import InputError

if TYPE_CHECKING:
    from gamedyn_jax.engagement.data.log import Log

TABLES = ("players", "totals", "daily")


def forecast(
    file: File,
    player: Player = "player",
    time: Annotated[str, option("Start times.", "COLUMN")] = "time",
    end: Annotated[str | None, option("End times.", "COLUMN")] = None,
    duration: Annotated[str | None, option("Durations, instead of --end.", "COLUMN")] = None,
    counts: Annotated[list[str] | None, option("Counts, such as purchases.", "COLUMNS")] = None,
    amounts: Annotated[list[str] | None, option("Amounts, such as spend.", "COLUMNS")] = None,
    category: Annotated[str | None, option("Labels, such as the game mode.", "COLUMN")] = None,
    attributes: Annotated[list[str] | None, option("Facts about players.", "COLUMNS")] = None,
    installed: Annotated[str | None, option("Install times.", "COLUMN")] = None,
    session_gap: Annotated[str | None, option("Join events into sessions.", "LENGTH")] = None,
    calendar: Annotated[Path | None, option("Outside events, such as matches.", "FILE")] = None,
    calendar_time: Annotated[str, option("When its events start.", "COLUMN")] = "time",
    calendar_end: Annotated[str | None, option("When they stop.", "COLUMN")] = None,
    kind: Annotated[str | None, option("Their kinds, such as sale.", "COLUMN")] = None,
    label: Annotated[str | None, option("Their names.", "COLUMN")] = None,
    calendar_player: Annotated[str | None, option("Ids that they went to.", "COLUMN")] = None,
    audience: Annotated[
        list[str] | None, option("Attributes that they went to.", "COLUMNS")
    ] = None,
    marks: Annotated[list[str] | None, option("The calendar's numbers.", "COLUMNS")] = None,
    known_ahead: Annotated[list[str] | None, option("Marks known in advance.", "COLUMNS")] = None,
    unit: Annotated[str | None, option("Of numeric times: s, ms, min, h, D or W.")] = None,
    duration_unit: Annotated[str | None, option("Of numeric durations.")] = None,
    timezone: Annotated[str | None, option("Of times that name none.", "ZONE")] = None,
    dayfirst: Annotated[bool | None, option("Whether 01/02/2024 is in February.")] = None,
    decimal: Decimal = None,
    encoding: Encoding = "utf-8",
    observed_until: Annotated[str | None, option("A time, a column or last_event.")] = None,
    before: Annotated[str | None, option("Forecast from this time, and check it.", "TIME")] = None,
    horizon: Annotated[str, option("How far to forecast: 14D, or a number.", "LENGTH")] = "14D",
    paths: Paths = 200,
    hidden: Annotated[int | None, option("Width of the network.")] = None,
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
    check_training(paths, epochs)
    described = given(
        end=calendar_end,
        kind=kind,
        label=label,
        player=calendar_player,
        audience=columns(audience) or None,
        marks=columns(marks) or None,
        known_ahead=columns(known_ahead) or None,
    )
    if calendar is None and described:
        raise InputError("Options that name a calendar's columns need --calendar too.")
    prepare(out, TABLES, checkpoint, [file, calendar])
    from gamedyn_jax import engagement

    spec = (engagement.Spec.paper if paper else engagement.Spec)(**given(hidden=hidden))
    formats: dict[str, Any] = {"dayfirst": dayfirst, "decimal": decimal, "encoding": encoding}
    events = None
    if calendar is not None:
        events = engagement.read_calendar(
            calendar, time=calendar_time, unit=unit, **described, **formats
        )
    log = engagement.read_log(
        file,
        player=player,
        time=time,
        end=end,
        duration=duration,
        counts=columns(counts),
        amounts=columns(amounts),
        category=category,
        attributes=columns(attributes),
        installed=installed,
        session_gap=session_gap,
        calendar=events,
        unit=unit,
        duration_unit=duration_unit,
        timezone=timezone,
        observed_until=observed_until,
        **formats,
    )
    fitting = {"spec": spec, "epochs": epochs, "checkpoint": checkpoint, "progress": progress}
    run_forecast(log, before, horizon, paths, seed, out, **fitting)


def run_forecast(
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
    origin = past.clock.show(past.end) if past.until.min() == past.end else "each player's end"
    show(f"Forecast for {horizon} from {origin}, 90% intervals", result.totals)
    shown = ["player", "p_return", "activities", "activities_low", "activities_high"]
    show("The most active players", result.players.nlargest(5, "activities")[shown])
    if before is not None and stop <= log.end:
        actual = actuals(log, before, horizon)
        scores = score_forecasts(
            actual, {"model": result.players, **simple_forecasts(past, horizon)}
        )
        scores["total_error"] = scores["total_error"].map("{:+.1%}".format, na_action="ignore")
        shown = ["quantity", "method", "rmse", "mae", "total_error"]
        show("Against what happened: errors per player, and of the total", scores[shown])
    elif before is not None:
        print("\nThe log ends before the horizon does, so the forecast cannot be checked.")
    later = None if before is None else log
    save(
        out,
        model,
        {name: getattr(result, name) for name in TABLES},
        lambda path: gamedyn_jax.report.write_forecast_report(path, past, model, result, later),
    )
