"""`gamedyn score`: the daily job."""

from __future__ import annotations

import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import gamedyn_jax
from gamedyn_jax.cli import logs
from gamedyn_jax.cli.options import Decimal, File, Horizon, Value, option
from gamedyn_jax.cli.results import prepare_files, show, write
from gamedyn_jax.core.errors import InputError, NoActivityError

if TYPE_CHECKING:
    from gamedyn_jax.engagement import Log, Model, State

FILES = ("scores.csv", "at_risk.csv")


def score(
    context: typer.Context,
    file: File,
    model: Annotated[Path, option("A fitted model.", "FILE")],
    state: Annotated[Path, option("Players' states: made if absent, then kept up.", "FILE")],
    out: Annotated[Path, option("Where scores.csv and at_risk.csv go.", "DIR")],
    horizon: Horizon = "14D",
    value: Value = None,
    observed_until: logs.ObservedUntil = None,
    calendar: logs.Calendar = None,
    player: Annotated[str | None, option("Player ids.", "COLUMN")] = None,
    time: Annotated[str | None, option("Start times.", "COLUMN")] = None,
    end: logs.End = None,
    duration: logs.Duration = None,
    counts: logs.Counts = None,
    amounts: logs.Amounts = None,
    category: logs.Category = None,
    attributes: logs.Attributes = None,
    installed: logs.Installed = None,
    session_gap: logs.SessionGap = None,
    calendar_time: Annotated[str | None, option("When its events start.", "COLUMN")] = None,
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
    encoding: Annotated[str | None, option("Encoding of text files.")] = None,
) -> None:
    """Take new rows into the players' states, and write each player's score.

    The first run needs the whole history. Rows that the state has seen change nothing, so a run
    may be repeated. The file is read as the model's log was, unless options say otherwise.
    """
    model, state, out = (path.expanduser() for path in (model, state, out))
    prepare_files([state, *(out / name for name in FILES)], [file, calendar, model])
    from gamedyn_jax import engagement
    from gamedyn_jax.engagement.analysis.watchlist import watchlist

    fitted = _loaded(model, engagement.Model, "--model")
    before = _loaded(state, engagement.State, "--state") if state.exists() else None
    if before is not None and before.network != fitted.fitted.fingerprint:
        raise InputError(
            f"{state} belongs to another model. Give the state that was written with this one, or "
            "a new --state and the whole history."
        )
    try:
        log = _read(file, context.params, fitted, before)
    except NoActivityError:
        if before is None:
            raise
        warnings.warn(f"{file} has no activity, so the state stays as it was.", stacklevel=1)
        after = before
    else:
        after = _first_state(fitted, log) if before is None else fitted.update(before, log)
    found = watchlist(fitted.fitted, after, horizon, value)
    # Either order is safe: whatever a killed run leaves, the next run gives the same results.
    write(out, {"scores": found.scores, "at_risk": found.at_risk})
    if after is not before:
        after.save(state)
    players, activities = (new - old for new, old in zip(_size(after), _size(before), strict=True))
    now = logs.when(after.clock, after.until.max())
    print(
        f"Took in {activities:,} activities and {players:,} new players. Scored "
        f"{len(after.players):,} players for {horizon} from {now}."
    )
    if len(found.at_risk):
        show(
            f"The first of {len(found.at_risk):,} players at risk",
            found.at_risk.head().drop(columns="last_seen"),
        )
    print(f"\nResults are in {out}")


def _loaded(path: Path, kind: type, name: str) -> Any:
    found = gamedyn_jax.load(path)
    if not isinstance(found, kind):
        raise InputError(
            f"{name} needs an engagement {kind.__name__.lower()}, which {path} is not."
        )
    return found


def _read(file: Path, options: dict[str, Any], model: Model, state: State | None) -> Log:
    """The new rows, under the given calendar or else the state's. Neither need overlap them."""
    from gamedyn_jax import engagement

    usual = {"timezone": model.fitted.engine.scaler.clock.timezone} | model.reading
    usual["timezone"] = None if usual["timezone"] == "UTC" else usual["timezone"]
    reading, described = logs.arguments(options, usual)
    log = engagement.read_log(file, **reading)
    if state is not None and log.end < state.until.max() and "observed_until" not in reading:
        # An earlier file has nothing new, or has late rows. Either way the time stays the state's.
        now = state.clock.show(state.until.max(keepdims=True))[0]
        log = engagement.read_log(file, observed_until=now, **reading)
    calendar = logs.read_events(options["calendar"], described, reading)
    if calendar is None and state is not None:
        calendar = state.calendar
    return log if calendar is None else replace(log, calendar=calendar.on(log.clock).cut(log.end))


def _first_state(model: Model, log: Log) -> State:
    known = model.fitted.players
    if 2 * (missing := len(known) - int((model.fitted.places(log) >= 0).sum())) > len(known):
        warnings.warn(
            f"There was no state, and the file lacks {missing:,} of the model's {len(known):,} "
            "players. If it is not the whole history, old players will pass for new: then remove "
            "the state, and run again on all rows.",
            stacklevel=1,
        )
    return model.state(log)


def _size(state: State | None) -> tuple[int, int]:
    return (0, 0) if state is None else (len(state.players), round(state.past.totals[0].sum()))
