"""`gamedyn forecast`: fit the engagement model, forecast the whole game, and check that."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from gamedyn_jax.cli import logs
from gamedyn_jax.cli.options import (
    Checkpoint,
    Decimal,
    Encoding,
    Epochs,
    File,
    Horizon,
    Out,
    Paper,
    Paths,
    Player,
    Progress,
    Seed,
    Value,
    check_training,
    given,
    option,
)
from gamedyn_jax.cli.results import UNSAVED, prepare, save, show
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_choice

if TYPE_CHECKING:
    import pandas as pd

    from gamedyn_jax.engagement import Forecast, Log
    from gamedyn_jax.engagement.backtesting import Backtest, Trial

TABLES = ("players", "totals", "daily", "cohorts", "at_risk", "backtest", "state.gamedyn")


class Job(NamedTuple):
    """What to fit and forecast."""

    horizon: str
    paths: int
    seed: int
    fitting: dict[str, Any]
    newcomers: Any = True
    """As in `Model.forecast`."""
    backtests: int = 1
    value: str | None = None
    currency: str | None = None


def forecast(
    context: typer.Context,
    file: File,
    player: Player = "player",
    time: Annotated[str, option("Start times.", "COLUMN")] = "time",
    end: logs.End = None,
    duration: logs.Duration = None,
    counts: logs.Counts = None,
    amounts: logs.Amounts = None,
    category: logs.Category = None,
    attributes: logs.Attributes = None,
    installed: logs.Installed = None,
    session_gap: logs.SessionGap = None,
    calendar: logs.Calendar = None,
    calendar_time: Annotated[str, option("When its events start.", "COLUMN")] = "time",
    calendar_end: logs.CalendarEnd = None,
    kind: logs.Kind = None,
    label: logs.Label = None,
    calendar_player: logs.CalendarPlayer = None,
    audience: logs.Audience = None,
    marks: logs.Marks = None,
    known_ahead: logs.KnownAhead = None,
    unit: logs.Unit = None,
    duration_unit: logs.DurationUnit = None,
    timezone: logs.Timezone = None,
    dayfirst: logs.Dayfirst = None,
    decimal: Decimal = None,
    encoding: Encoding = "utf-8",
    observed_until: logs.ObservedUntil = None,
    before: Annotated[str | None, option("Forecast from this time, and check it.", "TIME")] = None,
    horizon: Horizon = "14D",
    newcomers: Annotated[bool, option("Include the players who have yet to come.")] = True,
    plan: Annotated[Path | None, option("Planned installs: day, players.", "FILE")] = None,
    backtests: Annotated[
        int, typer.Option(help="Earlier periods to check on, at a fit each.", min=0)
    ] = 1,
    value: Value = None,
    currency: Annotated[str | None, option("The report's unit of that, such as EUR.")] = None,
    paths: Paths = 200,
    hidden: Annotated[int | None, option("Width of the network.")] = None,
    paper: Paper = False,
    epochs: Epochs = None,
    seed: Seed = 0,
    checkpoint: Checkpoint = None,
    progress: Progress = True,
    out: Out = None,
) -> None:
    """Fit the engagement model to a log of sessions or purchases, and forecast the game.

    COLUMNS are separated by commas, or given by repeating the option.
    """
    check_training(paths, epochs)
    if plan is not None and not newcomers:
        raise InputError("Give either --plan or --no-newcomers.")
    reading, described = logs.arguments(context.params, {})
    prepare(out, TABLES, checkpoint, [file, calendar, plan])
    from gamedyn_jax import engagement

    spec = (engagement.Spec.paper if paper else engagement.Spec)(**given(hidden=hidden))
    events = logs.read_events(calendar, described, reading)
    log = engagement.read_log(file, calendar=events, **reading)
    if events is not None:
        log = replace(log, reading=log.reading | {"calendar": described})
    fitting = {"spec": spec, "epochs": epochs, "checkpoint": checkpoint, "progress": progress}
    coming = newcomers if plan is None else logs.read_plan(plan, log, encoding)
    job = Job(horizon, paths, seed, fitting, coming, backtests, value, currency)
    run_forecast(log, before, job, out)


def run_forecast(log: Log, before: Any, job: Job, out: Path | None) -> None:
    from gamedyn_jax.engagement.backtesting import review
    from gamedyn_jax.engagement.data.log import mark_columns

    past = log if before is None else log.before(before)
    stop = past.end + past.clock.span(job.horizon)
    past.clock.day_edges(past.end, stop)  # refuses a horizon past the limit before the fit
    if job.value is not None:
        check_choice("--value", job.value, ["activities", *mark_columns(past)])
    print(past, flush=True)
    trial = _trial(past, job)
    result, totals = trial.forecast, _totals(trial.forecast)
    origin = (
        logs.when(past.clock, past.end) if past.until.min() == past.end else "each player's end"
    )
    show(f"Forecast for {job.horizon} from {origin}, 90% intervals", totals)
    _show_days(trial, job)
    checked = review(log, [trial]) if stop <= log.end else _backtest(past, job)
    if checked is not None:
        _show_errors(checked)
    if out is None:
        print(UNSAVED)
        return
    from gamedyn_jax.report import forecast_page
    from gamedyn_jax.report.findings import Findings

    found = Findings(trial, checked, job.value, job.currency)
    tables = {"players": result.players, "totals": totals, "daily": _daily(result)}
    save(
        out,
        trial.model,
        tables | found.tables(),
        lambda path: forecast_page.write(path, found),
        trial.state,
    )


def _trial(past: Log, job: Job) -> Trial:
    from gamedyn_jax import engagement
    from gamedyn_jax.engagement.backtesting import Trial
    from gamedyn_jax.engagement.forecasting.futures import Settings

    model = engagement.fit(past, seed=job.seed, **job.fitting)
    settings, progress = Settings(job.paths, job.seed), job.fitting.get("progress", True)
    return Trial.run(past, model, job.horizon, settings, newcomers=job.newcomers, progress=progress)


def _backtest(log: Log, job: Job) -> Backtest | None:
    """The same job on the log's last periods, where the log allows it."""
    from gamedyn_jax.engagement.backtesting import review, rolling_cutoffs

    if not job.backtests or log.until.min() < log.end:
        return None
    job = job._replace(
        fitting=job.fitting | {"checkpoint": None}, newcomers=job.newcomers is not False
    )
    try:
        cutoffs = rolling_cutoffs(log, job.horizon, job.backtests)
        return review(log, (_trial(log.before(cutoff), job) for cutoff in cutoffs))
    except InputError as error:
        print(f"\nThe forecast cannot be checked on this log's past. {error}")
        return None


def _totals(forecast: Forecast) -> pd.DataFrame:
    if forecast.newcomers is None:
        return forecast.totals
    theirs = forecast.newcomers[forecast.totals["quantity"]].sum().to_numpy()
    return forecast.totals.assign(known_players=forecast.totals["mean"] - theirs, newcomers=theirs)


def _daily(forecast: Forecast) -> pd.DataFrame:
    if forecast.newcomers is None:
        return forecast.daily
    theirs = forecast.newcomers[["active_players", *forecast.totals["quantity"]]]
    return forecast.daily.join(theirs.add_suffix("_newcomers"))


def _show_days(trial: Trial, job: Job) -> None:
    from gamedyn_jax.engagement.data.outcomes import whole_days

    past, forecast = trial.past, trial.forecast
    edges = past.clock.day_edges(past.until.min(), past.end + past.clock.span(job.horizon))
    days = _daily(forecast).filter(
        regex="^(day|new_players|active_players(_low|_high|_newcomers)?)$"
    )
    days = days[whole_days(past.clock, edges)].rename(
        columns=lambda name: name.removeprefix("active_players_")
    )
    if days["day"].dtype.kind == "M":
        days["day"] = days["day"].dt.strftime("%a %Y-%m-%d")
    if len(days):
        show("Active players on the first whole days", days.head(7).map(_short))
    if forecast.newcomers is None and job.newcomers is True:
        print(
            "\nNewcomers are left out: they need the default model, and three days of all players."
        )


def _short(cell: Any) -> Any:
    return f"{cell:,.{int(cell < 100)}f}" if isinstance(cell, float) else cell


def _show_errors(checked: Backtest) -> None:
    def shares(table: pd.DataFrame, *names: str) -> pd.DataFrame:
        for name, form in (("error", "{:.1%}"), ("total_error", "{:+.1%}")):
            if name in names:
                table = table.assign(**{name: table[name].map(form.format, na_action="ignore")})
        return table[[*["cutoff"] * (len(cutoffs) > 1), "quantity", "method", *names]]

    cutoffs = checked["cutoff"].unique()
    title = f"Against what happened after {', '.join(map(str, cutoffs))}"
    if len(checked):
        show(
            f"{title}: errors per known player, and of their total",
            shares(checked, "rmse", "mae", "total_error"),
        )
    if len(game := checked.game.dropna(subset="error")):
        show(
            "The game's errors by day, and of its total",
            shares(game, "error", "total_error"),
        )
