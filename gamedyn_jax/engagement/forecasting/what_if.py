"""What another calendar would change."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from gamedyn_jax.core.display import as_text
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_count
from gamedyn_jax.engagement.data.outside_events import Calendar
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.fitted.state import State
from gamedyn_jax.engagement.forecasting import summing
from gamedyn_jax.engagement.forecasting.forecast import segment_codes
from gamedyn_jax.engagement.forecasting.futures import Settings, futures_of
from gamedyn_jax.engagement.forecasting.rollout import Rollout


class WhatIf(NamedTuple):
    """The change that another calendar makes.

    Each frame has `baseline`, `change`, the 90% interval `low` to `high` of the change over
    simulated futures, and `error`, the Monte Carlo standard error of `change`.
    """

    totals: pd.DataFrame
    daily: pd.DataFrame
    segments: pd.DataFrame

    def __repr__(self) -> str:
        facts = {
            row.quantity: f"{row.change:+,.1f} (90%: {row.low:+,.1f} to {row.high:+,.1f})"
            for row in self.totals.itertuples()
        }
        return as_text("What if", facts)


def _future_of(other: Calendar | None, state: State) -> Calendar:
    """The events that have begun, then those of `other` that come after, with marks known ahead."""
    if other is not None and not isinstance(other, Calendar):
        raise InputError("Give a calendar from `read_calendar`, or None for no future events.")
    assert state.calendar is not None
    now = float(state.until.max())
    begun = state.calendar[state.calendar.time < now]
    if other is None:
        return begun
    other = other.on(state.clock).cut(now)
    return begun + other[other.time >= now]


def what_if(
    fitted: Fitted,
    state: State,
    other: Calendar | None,
    span: float,
    *,
    settings: Settings,
    segments: object,
) -> WhatIf:
    """Simulate the state's own calendar and `other`, with shared random numbers."""
    engine = fitted.engine
    if engine.schema.outside is None:
        raise InputError(
            "The model was fitted without a calendar. Give one to `read_log`, and refit."
        )
    check_count("paths", settings.paths, least=2)
    codes, labels = segment_codes(segments, state, settings.workers)
    other, effects = _future_of(other, state), engine.scaler.events
    if effects and (untried := effects.untried(other[other.time >= state.until.max()])):
        warnings.warn(
            f"The model has seen no past event of the kind {untried[0]!r}, and expects nothing of "
            f"it. It knows the kinds {effects.kinds}.",
            stacklevel=3,
        )
    futures = futures_of(fitted, state, state.until + span, settings, others=[other])
    edges = state.clock.day_edges(*futures.extent())
    sums = summing.by_group(Rollout(engine, futures), edges, codes, len(labels))
    sums = np.moveaxis(sums[:-1], 0, -2)
    quantity = pd.Index(summing.quantities(engine.schema), name="quantity")
    day = pd.Index(state.clock.show(edges[:-1]), name="day")

    def frame(arms: np.ndarray, *levels: pd.Index) -> pd.DataFrame:
        baseline, changed = arms.reshape(2, -1, futures.paths)
        change, low, high = summing.interval(changed - baseline, settings.level)
        error = (changed - baseline).std(-1, ddof=1) / np.sqrt(futures.paths)
        columns = {
            "baseline": baseline.mean(-1),
            "change": change,
            "low": low,
            "high": high,
            "error": error,
        }
        return pd.DataFrame(columns, pd.MultiIndex.from_product([*levels, quantity])).reset_index()

    return WhatIf(
        frame(sums.sum((1, 2))),
        frame(sums.sum(1), day),
        frame(sums.sum(2), labels.rename("segment")),
    )
