"""The forecast report's section on outside events."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.model import Model
from gamedyn_jax.report.engagement_plots import plot_calendar_effects
from gamedyn_jax.report.page import Picture, Section, number, share

_MOST_PICTURES = 4
_PATHS = 64


def events_sections(model: Model, log: Log, sample: Log, horizon: Any) -> list[Section]:
    """What past events did and what coming ones should add; nothing if the log has no events.

    Args:
        sample: Random players of `log`, whose futures are simulated.
    """
    if not log.calendar or model.fitted.engine.schema.outside is None:
        return []
    return [Section("What events did", [*_past(model, log), _coming(model, sample, horizon)])]


def _signed(value: float) -> str:
    return "+" * bool(value > 0) + number(value)


def _past(model: Model, log: Log) -> list[Any]:
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            found = model.calendar_effects(log)
    except InputError as error:
        return [str(error)]
    found = found.dropna(subset="change")
    if found.empty:
        return ["The log is too short to say what its events did."]
    verdict = np.select(
        [found["note"] != "", found["low"] > 0, found["high"] < 0],
        ["cannot tell", "a gain", "a loss"],
        "no clear change",
    )
    table = {
        "Kind": found["kind"],
        "Events": found["events"],
        "Quantity": found["quantity"],
        "Change": found["change"].map(_signed),
        "90% interval": found["low"].map(_signed) + " to " + found["high"].map(_signed),
        "Of which afterwards": found["after"].map(_signed),
        "Verdict": verdict,
    }
    text = (
        "Each kind's total change, against the same days without it. What came afterwards counts "
        "too, so a sale that only brings purchases forward adds nothing. An effect found without "
        "randomisation is the model's estimate: anything else that came with an event is in it."
    )
    noted = found[found["note"] != ""].drop_duplicates("kind")
    notes = [f"The kind {row.kind!r} {row.note}." for row in noted.itertuples()]
    pictures = [
        Picture(
            partial(plot_calendar_effects, found, name),
            f"The change in {name}, over the usual total of the events' days and audiences.",
        )
        for name in found["quantity"].unique()[:_MOST_PICTURES]
    ]
    return [text, pd.DataFrame(table), *notes, pictures]


def _coming(model: Model, sample: Log, horizon: Any) -> str:
    assert sample.calendar is not None
    ahead = sample.calendar.time - sample.end
    if not (count := int(np.sum((ahead >= 0) & (ahead < sample.clock.span(horizon))))):
        return "No event starts in the forecast period. model.optimize_calendar helps to plan some."
    everyone = ["all"] * len(sample.players)
    total = model.what_if(sample, None, horizon, _PATHS, segments=everyone).totals.iloc[0]
    change, low, high = (
        share(total[name] / max(total["baseline"], 1e-9), signed=True)
        for name in ("change", "low", "high")
    )
    return (
        f"The forecast includes {count:,} coming event{'s' * (count > 1)}. Cancelling "
        f"{'them' if count > 1 else 'it'} would change the period's activities by {change} "
        f"(90% interval: {low} to {high}). model.what_if compares any two calendars."
    )
