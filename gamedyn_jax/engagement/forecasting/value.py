"""What players are worth: lifetime value, and each cohort's retention and value by age."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_count, check_limit, check_number
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import finished
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.fitted.state import State
from gamedyn_jax.engagement.fitted.updating import state_of
from gamedyn_jax.engagement.forecasting import summing
from gamedyn_jax.engagement.forecasting.futures import Settings, futures_of
from gamedyn_jax.engagement.forecasting.rollout import Rollout

_YEAR = 365.25 * 24
_SPANS = {"day": "D", "week": "W", "month": "M"}


def lifetime_value(
    fitted: Fitted, state: State, quantity: str, span: float, *, discount: float, settings: Settings
) -> pd.DataFrame:
    """The table of `Model.lifetime_value`."""
    names = summing.quantities(fitted.engine.schema)[: len(state.past.totals)]
    if quantity not in names:
        raise InputError(f"The model has no quantity {quantity!r}. Choose from {names}.")
    if check_number("discount", discount, 0, 10) and not state.clock.dated:
        raise InputError("A discount is per year, and this log has no dates. Give discount=0.")
    row, rollout = (
        names.index(quantity),
        Rollout(fitted.engine, futures_of(fitted, state, state.until + span, settings)),
    )
    blocks = summing.by_block(
        rollout,
        lambda sums: summing.interval(sums[row, 0], settings.level),
        discount=np.log1p(discount) / _YEAR,
    )
    future = dict(zip(("value", "low", "high"), summing.in_order(blocks), strict=True))
    return pd.DataFrame({"player": state.players, "past": state.past.totals[row]} | future)


def _labels(log: Log, installed: np.ndarray, by: list[str]) -> pd.DataFrame:
    """Each player's value of everything in `by`: when their install day, week or month begins."""
    columns = {}
    for name in by:
        if name in log.attributes:
            columns[name] = log.attributes[name]
        elif name not in _SPANS:
            raise InputError(f"Give by= any of {[*_SPANS, *log.attributes]}, not {name!r}.")
        elif log.clock.dated and not log.clock.elapsed:
            local = log.clock.stamps(installed)
            begins = local.tz_localize(None).to_period(_SPANS[name]).start_time
            columns[name] = begins.tz_localize(
                local.tz, ambiguous=True, nonexistent="shift_forward"
            )
        else:
            length = {"day": 1, "week": 7, "month": 30}[name] * (24 if log.clock.dated else 1)
            columns[name] = log.clock.show(installed // length * length)
    return pd.DataFrame(columns)


def cohorts(
    fitted: Fitted, log: Log, by: Any, days: Sequence[int], settings: Settings
) -> pd.DataFrame:
    """The table of `Model.cohorts`."""
    scaler, by = fitted.engine.scaler, list(dict.fromkeys(np.atleast_1d(by).tolist()))
    scaler.check(log)
    ages = np.unique(
        [check_count("days", day, least=0) for day in np.atleast_1d(np.array(days, object))]
    )
    if not (len(ages) and by):
        raise InputError("Give at least one of `days`, and something to group `by`.")
    check_limit("horizon days", ages[-1], "Ask for earlier days.")
    periods, opened = scaler.periods, scaler.periods.index(log.start.min())
    if log.installed is not None:
        # The first days of players who installed before the log began are not in it.
        log = log.select(~(log.installed < periods.start(opened)))
        if not len(log):
            raise InputError("Every player installed before the log begins, so no cohort is whole.")
    first = log.start[log.offsets[:-1]]
    installed = first if log.installed is None else np.fmin(log.installed, first)
    keys = _labels(log, installed, by)
    grouped = keys.groupby(by, observed=True, dropna=False)
    cohort, sizes, born = grouped.ngroup().to_numpy(), grouped.size(), periods.index(installed)
    names = ["retention", *(mark.name for mark in scaler.schema.marks)]

    sums = np.zeros((len(names), len(sizes), len(ages), settings.paths))
    age, marks = periods.index(log.start) - born[log.owner], finished(log)
    opens_day = (np.diff(age, prepend=-1) != 0) | (np.diff(log.owner, prepend=-1) != 0)
    for place, day in enumerate(ages):
        amounts = [
            opens_day & (age == day),
            *(np.nan_to_num(marks[name]) * (age <= day) for name in names[1:]),
        ]
        sums[:, :, place] = np.array(
            [np.bincount(cohort[log.owner], x, len(sizes)) for x in amounts]
        )[..., None]

    now = periods.index(log.until)
    pending = born + ages[:, None] >= now
    if (young := pending[-1]).any():
        state = state_of(fitted, log.select(young))
        here = periods.index(state.past.last) == now[young]
        traits, group = np.unique([cohort[young], born[young], here], axis=1, return_inverse=True)
        index = np.arange(now[young].min(), born.max() + ages[-1] + 2)
        futures = futures_of(fitted, state, periods.start(born[young] + ages[-1] + 1), settings)
        edges = np.append(state.until.min(), periods.start(index[1:]))
        drawn = summing.by_group(
            Rollout(fitted.engine, futures), edges, group.ravel(), traits.shape[1]
        )[:, 0]
        # Those who have been here in the present period are counted already.
        drawn[-1, traits[2] > 0, now.max() - index[0]] = 0
        drawn = np.concatenate([drawn[-1:], np.cumsum(drawn[1 : len(names)], axis=2)])
        for place, day in enumerate(ages):
            own = np.flatnonzero(traits[1] + day >= index[0])
            ahead = drawn[:, own, traits[1, own] + day - index[0]]
            np.add.at(sums[:, :, place].swapaxes(0, 1), traits[0, own], ahead.swapaxes(0, 1))

    frame = sizes.index.repeat(len(ages)).to_frame(index=False)
    label = frame[by[0]] if len(by) == 1 else frame.map(_word).agg(", ".join, axis=1)
    seen = [np.bincount(cohort, own, len(sizes)) == 0 for own in pending]
    columns = {
        "day": np.tile(ages, len(sizes)),
        "players": np.repeat(sizes.to_numpy(), len(ages)),
        "observed": np.ravel(seen, "F"),
    }
    shares = (sums / sizes.to_numpy()[:, None, None]).reshape(len(names), -1, settings.paths)
    parts = frame.rename(
        columns={name: f"install_{name}" for name in _SPANS if name not in log.attributes}
    )
    found = pd.DataFrame({"cohort": label} | columns | summing.wide(names, shares, settings.level))
    return found.join(parts) if len(by) > 1 else found


def _word(value: Any) -> str:
    return f"{value:%Y-%m-%d}" if isinstance(value, pd.Timestamp) else str(value)
