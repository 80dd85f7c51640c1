"""What a randomised test showed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.analysis import experiment as statistics
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.fitting import fit
from gamedyn_jax.engagement.model import Model


def experiment(
    log: Log,
    arms: Any,
    since: Any = None,
    control: Any = "control",
    *,
    horizon: Any = None,
    shares: Mapping[Any, float] | None = None,
    model: Model | Literal[False] | None = None,
    seed: int = 0,
    progress: bool = True,
) -> pd.DataFrame:
    """Each arm's activities, hours and marks per player, as a ratio to the control's.

    Columns: arm, quantity, ratio, and low and high for a 90% interval. Forecasts from before the
    test narrow the interval, and cannot bias the ratio. Warns if the arms' sizes or pasts are out
    of balance.

    Args:
        arms: A frame with `player` and `arm` (or `segment`) columns, a mapping or series from ids
            to arms, arms in the order of `log.players`, or the name of an attribute. Players
            without an arm are left out. Assigned players whom the log lacks count as inactive.
        since: When the test began. By default the whole log is the test.
        control: The arm that the others are compared with.
        horizon: How long the test ran; by default until the log ends.
        shares: Each arm's planned share of the players, if they are not equal.
        model: A model fitted before `since`, or False to use the players' past totals alone. By
            default one is fitted.
    """
    if not isinstance(log, Log):
        raise InputError("Give `experiment` a log from `read_log`.")
    if not (model is None or model is False or isinstance(model, Model)):
        raise InputError("`model` must come from `engagement.fit`, or be False.")
    assigned = statistics.assignment(log, arms, control)
    statistics.warn_of_sizes(assigned, shares)
    first = float(log.start.min())
    start = first if since is None else log.clock.floor(log.clock.time(since), first)
    stop = np.inf if horizon is None else start + log.clock.span(horizon)
    if start >= log.end or log.end + 1e-9 * (stop - start) < stop:
        raise InputError(
            f"The log ends at {log.clock.show(log.end)}, before the test does. "
            "Check `since` and `horizon`."
        )
    predictors, new = [], np.ones(len(assigned), bool)
    if start > first:
        past, length = log.cut(start), min(stop, log.end) - start
        predictors = statistics.past_totals(past, assigned.index, length)
        statistics.warn_of_pasts(assigned, predictors)
        new = ~assigned.index.isin(past.players.astype(str))
        if model is not False and not new.all():
            forecast = _forecast(past, length, model, seed, progress)
            predictors.append(forecast.reindex_like(predictors[0]).fillna(0.0))
    outcome = statistics.outcomes(log, assigned, start, stop)
    return statistics.compare(assigned, outcome, predictors, new)


def _forecast(
    past: Log, length: float, model: Model | None, seed: int, progress: bool
) -> pd.DataFrame:
    """Each player's forecast by id. It must not know their arm, as an attribute or event might."""
    if model is None:
        past = replace(past, calendar=None, attributes=past.attributes[[]], attributes_since={})
        model = fit(past, seed=seed, progress=progress)
    elif np.nextafter(model.fitted.trained_until.max(), -np.inf) > past.end:
        raise InputError("The model has seen the test's outcome. Fit it on `log.before(since)`.")
    elif past.calendar is not None:
        past = replace(past, calendar=past.calendar[past.calendar.time < past.end])
    horizon = pd.Timedelta(hours=length) if past.clock.dated else length
    players = model.score(past, horizon)
    return players.set_index(players["player"].astype(str))
