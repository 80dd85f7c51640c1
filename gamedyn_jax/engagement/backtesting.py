"""Whether to trust the model on your own log: forecasts from past cut-offs, beside simpler ones."""

from collections.abc import Iterable, Sequence
from html import escape
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.analysis import hindsight
from gamedyn_jax.engagement.baselines.cohort_curve import cohort_curve, last_week
from gamedyn_jax.engagement.baselines.customer_base import simple_forecasts
from gamedyn_jax.engagement.data import outcomes
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import Window, actuals, score_forecasts, score_windows
from gamedyn_jax.engagement.fitted.state import State
from gamedyn_jax.engagement.fitting import fit
from gamedyn_jax.engagement.forecasting.forecast import Forecast
from gamedyn_jax.engagement.forecasting.futures import Settings
from gamedyn_jax.engagement.model import Model
from gamedyn_jax.engagement.process.spec import Spec

_GIVEN = ", given the installs"
_SUMMARIES = ("game", "cohorts", "ranking", "calibration")


class Backtest(pd.DataFrame):
    """A frame of the errors per known player, with the other checks as attributes.

    Each of those is a frame with a `cutoff` column. It is empty where the log or the model does
    not allow the check.
    """

    _metadata: ClassVar = [*_SUMMARIES, "daily", "players"]

    game: pd.DataFrame
    """quantity, method, error, total_error, covered. `error` is the days' absolute errors over
    their actual total, and `covered` the share of days inside the interval."""
    daily: pd.DataFrame
    """day, quantity, method, forecast, low, high, actual: the whole days behind `game`."""
    cohorts: pd.DataFrame
    """day, quantity, players, forecast, low, high, curve, actual: the retention, and each mark so
    far per player, of the last week's installs, at ages that none had reached."""
    ranking: pd.DataFrame
    """method, auc: how often a player who came back was ranked above one who did not."""
    calibration: pd.DataFrame
    """tenth, players, predicted, actual: the share who came back, by tenths of `p_return`."""
    players: pd.DataFrame
    """player, p_return, returned."""

    def _parts(self) -> dict[str, pd.DataFrame]:
        found = {f".{name}": getattr(self, name) for name in _SUMMARIES}
        return {"Per player": pd.DataFrame(self)} | {k: x for k, x in found.items() if len(x)}

    def __repr__(self) -> str:
        look = {"index": False, "max_rows": 60, "float_format": "{:,.3f}".format, "na_rep": ""}
        return "\n\n".join(f"{name}\n{x.to_string(**look)}" for name, x in self._parts().items())

    def _repr_html_(self) -> str:
        parts = self._parts().items()
        return "".join(f"<h4>{escape(name)}</h4>{frame._repr_html_()}" for name, frame in parts)


class Trial(NamedTuple):
    """A forecast from the end of `past`, which a longer log can check."""

    past: Log
    model: Model
    state: State
    forecast: Forecast
    seed: int = 0
    given: Forecast | None = None
    """The same, told how many newcomers came on each day."""

    @classmethod
    def run(
        cls,
        past: Log,
        model: Model,
        horizon: Any,
        settings: Settings,
        *,
        newcomers: Any = True,
        progress: bool = True,
    ) -> "Trial":
        """Forecast from `past`, with newcomers if the model and the log allow it."""
        if newcomers is True:
            newcomers = bool(model.fitted.engine.schema.levels and np.ptp(past.until) == 0)
        state = model.state(past)
        forecast = model.forecast(
            state,
            horizon,
            settings.paths,
            settings.seed,
            newcomers=newcomers,
            level=settings.level,
            progress=progress,
        )
        return cls(past, model, state, forecast, settings.seed)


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
) -> Backtest:
    """Fit before each cut-off, forecast the horizon, and compare with what happened.

    `cutoffs` is a list of times, or the most windows to lay end to end back from the log's end.
    The result's attributes check the whole game by day, the newest cohort, and `p_return`. Its own
    rows are of known players: one for each cut-off, quantity and method ("model", "last window",
    "BG/NBD").

        rmse, mae: errors per player.
        total_error: the error of the total, as a share of the actual total.
        ratio, ratio_low, ratio_high: the model's RMSE over this method's, with a paired 90%
            interval. The model is clearly the better where `ratio_high` is below 1.
        pooled, pooled_low, pooled_high: the same ratio over all cut-offs together.
    """
    settings = Settings.checked(paths, seed)
    if isinstance(cutoffs, Integral):
        cutoffs = rolling_cutoffs(log, horizon, int(cutoffs))
    elif isinstance(cutoffs, str) or not isinstance(cutoffs, Iterable):
        raise InputError(f"Give cutoffs a number of windows or a list of times: [{cutoffs!r}].")
    if not (cutoffs := list(cutoffs)):
        raise InputError("A backtest needs at least one cut-off.")
    for cutoff in cutoffs:  # before the first fit starts
        outcomes.window(log, cutoff, horizon)

    def trial(cutoff: Any) -> Trial:
        past = log.before(cutoff)
        model = fit(past, spec or Spec(), seed=seed, epochs=epochs, progress=progress)
        found = Trial.run(past, model, horizon, settings, progress=progress)
        if found.forecast.newcomers is None:
            return found
        plan = pd.DataFrame({"day": found.forecast.daily["day"], "players": _arrivals(log, found)})
        given = model.forecast(found.state, horizon, paths, seed, newcomers=plan, progress=progress)
        return found._replace(given=given)

    return review(log, map(trial, cutoffs))


def review(log: Log, trials: Iterable[Trial]) -> Backtest:
    """Forecasts that were made from the past of `log`, against what it shows next."""
    windows, tables = zip(*(_reviewed(log, trial) for trial in trials), strict=True)
    joined = {name: _stacked([own[name] for own in tables]) for name in tables[0]}
    pooled = score_windows(windows).set_index(["quantity", "method"]).filter(like="ratio")
    pooled.columns = pooled.columns.str.replace("ratio", "pooled")
    result = Backtest(joined.pop("errors").join(pooled, on=["quantity", "method"]))
    for name, table in joined.items():
        setattr(result, name, table)
    result.game = hindsight.daily_errors(result.daily, ["cutoff", "quantity", "method"])
    result.calibration = hindsight.calibration(result.players)
    return result


def _stacked(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([frame for frame in frames if len(frame)] or frames, ignore_index=True)


def _arrivals(log: Log, trial: Trial) -> np.ndarray:
    """How many players were first seen on each day of the forecast."""
    start = trial.past.end
    edges = log.clock.day_edges(start, start + log.clock.span(trial.forecast.horizon))
    first = log.start[log.offsets[:-1]]
    return np.diff(np.searchsorted(np.sort(first), edges))


def _reviewed(log: Log, trial: Trial) -> tuple[Window, dict[str, pd.DataFrame]]:
    past, model, state, forecast, seed, given = trial
    horizon, cutoff = forecast.horizon, log.clock.show(np.array([past.end]))[0]
    span, actual = log.clock.span(horizon), actuals(log, cutoff, horizon)
    simple = simple_forecasts(past, horizon)
    window = Window(actual, {"model": forecast.players, **simple})
    # Without a chain, `score` would simulate the same paths again.
    chances = model.score(state, horizon) if model.fitted.engine.schema.levels else forecast.players
    returned = (actual["activities"] > 0).astype(float).where(actual["activities"].notna())
    orders = {
        "model": chances["p_return"],
        "last seen": state.past.last,
        "BG/NBD": simple["BG/NBD"]["activities"],
    }
    tables = {
        "errors": score_forecasts(*window),
        "players": chances[["player", "p_return"]].assign(returned=returned),
        "ranking": hindsight.ranking(returned, orders),
        "daily": pd.DataFrame(columns=hindsight.DAILY),
        "cohorts": pd.DataFrame(columns=hindsight.COHORT),
    }
    if returned.notna().all():
        methods, whole_game = {"model": forecast.daily}, forecast.newcomers is not None
        if whole_game:
            methods |= {
                "cohort curve": cohort_curve(past, horizon),
                "last week": last_week(past, horizon),
            }
        if given is not None:
            methods[f"model{_GIVEN}"] = given.daily
            methods[f"cohort curve{_GIVEN}"] = cohort_curve(past, horizon, _arrivals(log, trial))
        happened = outcomes.daily_actuals(log, cutoff, horizon, newcomers=whole_game)
        daily = hindsight.by_day(past, span, methods, happened)
        told = (daily["quantity"] == "new_players") & daily["method"].str.endswith(_GIVEN)
        settings = Settings.checked(forecast.paths, seed, level=forecast.level)
        tables["daily"] = daily[~told]
        tables["cohorts"] = hindsight.newest_cohort(model.fitted, past, log, span, settings)
    return window, {name: x.assign(cutoff=cutoff)[["cutoff", *x]] for name, x in tables.items()}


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
