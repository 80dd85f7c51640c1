"""Whether to trust the model on your own log: forecasts from past cut-offs, beside simpler ones."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.baselines.customer_base import simple_forecasts
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import Window, actuals, score_forecasts, score_windows
from gamedyn_jax.engagement.fitting import fit
from gamedyn_jax.engagement.process.spec import Spec


def backtest(
    log: Log,
    horizon: str | float = "14D",
    cutoffs: int | Iterable[Any] = 3,
    spec: Spec | None = None,
    *,
    paths: int = 200,
    seed: int = 0,
    epochs: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Fit before each cut-off, forecast the horizon, and compare with what happened.

    `cutoffs` is a list of times, or the most windows to lay end to end back from the log's end.
    There is a row for each cut-off, quantity and method ("model", "last window", "BG/NBD"):

        rmse, mae: errors per player.
        total_error: the error of the total, as a share of the actual total.
        ratio, ratio_low, ratio_high: the model's RMSE over this method's, with a paired 90%
            interval. The model is clearly the better where `ratio_high` is below 1.
        pooled, pooled_low, pooled_high: the same ratio over all cut-offs together.
    """
    if isinstance(cutoffs, Integral):
        cutoffs = rolling_cutoffs(log, horizon, int(cutoffs))
    elif isinstance(cutoffs, str) or not isinstance(cutoffs, Iterable):
        raise InputError(f"Give cutoffs a number of windows or a list of times: [{cutoffs!r}].")
    # Every window is checked against the log before the first fit starts.
    outcomes = [(cutoff, actuals(log, cutoff, horizon)) for cutoff in cutoffs]
    if not outcomes:
        raise InputError("A backtest needs at least one cut-off.")
    windows, tables = [], []
    for cutoff, actual in outcomes:
        past = log.before(cutoff)
        model = fit(past, spec or Spec(), seed=seed, epochs=epochs, progress=progress)
        forecast = model.forecast(past, horizon, paths, seed, progress=progress)
        windows.append(
            Window(actual, {"model": forecast.players, **simple_forecasts(past, horizon)})
        )
        tables.append(score_forecasts(*windows[-1]))
        tables[-1].insert(0, "cutoff", log.clock.show(np.array([log.clock.time(cutoff)]))[0])
    pooled = score_windows(windows).set_index(["quantity", "method"]).filter(like="ratio")
    pooled.columns = pooled.columns.str.replace("ratio", "pooled")
    return pd.concat(tables, ignore_index=True).join(pooled, on=["quantity", "method"])


def rolling_cutoffs(log: Log, horizon: str | float, count: int) -> list[Any]:
    """Up to `count` cut-offs a horizon apart, each with half a horizon or more of history.

    The last window ends with the log, or at its last midnight if it is dated.
    """
    span, first = log.clock.span(horizon), log.start.min()
    end = log.clock.day_edges(log.end - 48, log.end + 1e-6)[-2] if log.clock.dated else log.end
    room = int((min(end, log.end) - first) / span - 0.5)
    if room < 1:
        raise InputError(
            f"A backtest over {horizon} needs a log at least one and a half times that long. "
            "Choose a shorter horizon."
        )
    return list(log.clock.show(end - span * np.arange(min(count, room), 0, -1)))
