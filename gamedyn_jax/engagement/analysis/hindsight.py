"""One forecast against what happened: the whole game, the newest cohort, and who came back."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from gamedyn_jax.engagement.baselines import cohort_curve
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import whole_days
from gamedyn_jax.engagement.data.periods import WEEK
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.forecasting import value
from gamedyn_jax.engagement.forecasting.futures import Settings

DAILY = ("day", "quantity", "method", "forecast", "low", "high", "actual")
COHORT = ("day", "quantity", "players", "forecast", "low", "high", "curve", "actual")
_AGES = (7, 14, 21, 30, 60, 90, 180, 365)


def by_day(
    past: Log, span: float, forecasts: Mapping[str, pd.DataFrame], actual: pd.DataFrame
) -> pd.DataFrame:
    """`DAILY`: frames like `Forecast.daily` beside `daily_actuals`, on whole days."""
    whole = whole_days(past.clock, past.clock.day_edges(past.end, past.end + span))
    parts = [
        _with_interval(frame, name)
        .assign(day=actual["day"], quantity=name, method=method, actual=actual[name])
        .loc[whole, list(DAILY)]
        for name in actual.columns.drop("day")
        for method, frame in forecasts.items()
    ]
    return pd.concat(parts, ignore_index=True)


def _with_interval(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    columns = frame.reindex(columns=[name, f"{name}_low", f"{name}_high"])
    return columns.set_axis(["forecast", "low", "high"], axis=1)


def daily_errors(daily: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """error, total_error and covered of the rows of `by_day`, in groups."""
    miss, inside = (
        daily["forecast"] - daily["actual"],
        daily["actual"].between(daily["low"], daily["high"]),
    )
    terms = daily.assign(
        error=miss.abs(), total_error=miss, covered=inside.astype(float).where(daily["low"].notna())
    )
    groups = terms.groupby(by, sort=False)
    actual = groups["actual"].sum()
    shares = groups[["error", "total_error"]].sum().div(actual.where(actual > 0), axis=0)
    return shares.assign(covered=groups["covered"].mean()).reset_index()


def newest_cohort(
    fitted: Fitted, past: Log, log: Log, span: float, settings: Settings
) -> pd.DataFrame:
    """`COHORT`: the last week's installs, at ages that none had reached and all did in `span`."""
    periods = fitted.engine.scaler.periods
    now, stop = periods.index([past.end, past.end + span])
    width = min(WEEK, stop - now)
    first = past.start[past.offsets[:-1]]
    born = periods.index(first if past.installed is None else np.fmin(first, past.installed))
    young = past.players[(born >= now - width) & (born < now)]
    if not len(young) or periods.length != (24 if past.clock.dated else 1):
        return pd.DataFrame(columns=COHORT)
    ages = [age for age in sorted({width, *_AGES}) if age <= stop - now]

    def cohort(source: Log) -> pd.DataFrame:
        own = source.select(pd.Index(source.players).isin(young))
        # The first of them may have installed some days before anyone of them played.
        if own.installed is not None:
            own = replace(own, installed=np.fmax(own.installed, own.start.min()))
        own = replace(own, attributes=own.attributes.assign(newest_cohort=0))
        return value.cohorts(fitted, own, "newest_cohort", ages, settings)

    expected, actual = cohort(past), cohort(log)
    curve = {"retention": cohort_curve.retention(past, ages)}
    parts = [
        _with_interval(expected, name)
        .join(actual[["day", "players"]])
        .assign(quantity=name, curve=curve.get(name, np.nan), actual=actual[name])
        for name in ("retention", *(mark.name for mark in fitted.engine.schema.marks))
    ]
    return pd.concat(parts, ignore_index=True)[list(COHORT)]


def ranking(returned: pd.Series, orders: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """method, auc: how often a player who came back was put above one who did not."""
    seen = returned.notna().to_numpy()
    back = returned[seen].to_numpy(bool)
    pairs = back.sum() * (~back).sum() or np.nan
    wins = [
        rankdata(np.asarray(order)[seen])[back].sum() - back.sum() * (back.sum() + 1) / 2
        for order in orders.values()
    ]
    return pd.DataFrame({"method": list(orders), "auc": np.divide(wins, pairs)})


def calibration(players: pd.DataFrame) -> pd.DataFrame:
    """cutoff, tenth, players, predicted, actual: who returned, by tenths of `p_return`."""
    seen = players.dropna(subset="returned")
    place = seen.groupby("cutoff")["p_return"].rank(method="first", pct=True)
    groups = seen.assign(tenth=np.ceil(10 * place - 1e-9).astype(int)).groupby(["cutoff", "tenth"])
    return groups.agg(
        players=("returned", "size"), predicted=("p_return", "mean"), actual=("returned", "mean")
    ).reset_index()
