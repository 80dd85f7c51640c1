"""The fitted engagement model that users hold."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import jax
import numpy as np
import pandas as pd

from gamedyn_jax.core import storage
from gamedyn_jax.core.display import as_html, as_text
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.sharding import Devices
from gamedyn_jax.engagement.analysis import (
    calendar_choice,
    calendar_effects,
    evaluation,
    inspection,
    scoring,
)
from gamedyn_jax.engagement.analysis import segments as kinds
from gamedyn_jax.engagement.baselines.constants import Constants
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import LEVEL
from gamedyn_jax.engagement.data.outside_events import Calendar
from gamedyn_jax.engagement.fitted import updating
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.fitted.state import State
from gamedyn_jax.engagement.forecasting import effects, scores, value
from gamedyn_jax.engagement.forecasting import forecast as forecasting
from gamedyn_jax.engagement.forecasting import paths as simulated
from gamedyn_jax.engagement.forecasting.futures import MOST_ACTIVITIES, Settings, futures_of
from gamedyn_jax.engagement.forecasting.what_if import WhatIf, what_if
from gamedyn_jax.engagement.process.likelihood import Packed, Parameters
from gamedyn_jax.engagement.process.quadrature import Integral, Rule
from gamedyn_jax.engagement.process.spec import Spec


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted point process. Make one with `fit` or `gamedyn_jax.load`."""

    fitted: Fitted
    constants: Constants
    """The constant predictor that `evaluate` puts beside the model."""
    history: pd.DataFrame
    """epoch, events, seconds, cpu_seconds (all cumulative) and validation, by round of training."""
    reading: dict[str, Any] = field(default_factory=dict)
    """The training log's `reading`, with which `gamedyn score` reads new rows."""

    @property
    def spec(self) -> Spec:
        """The model's architecture."""
        return self.fitted.engine.spec

    @cached_property
    def parameters(self) -> Parameters:
        """The network's weights and the training players' effects, for `log_likelihood`."""
        engine = self.fitted.engine
        by_name = dict(zip(engine.schema.behaviours, self.fitted.effects, strict=True))
        return jax.device_put(Parameters(engine.weights, by_name))

    def with_parameters(self, parameters: Parameters) -> Self:
        """The same model with other parameters, such as a draw from a posterior."""
        return replace(self, fitted=self.fitted.with_parameters(parameters))

    def forecast(
        self,
        past: Log | State,
        horizon: Any = "14D",
        paths: int = 200,
        seed: int = 0,
        *,
        newcomers: bool | pd.DataFrame = False,
        level: float = LEVEL,
        max_activities: int = MOST_ACTIVITIES,
        progress: bool = True,
        devices: Devices = None,
    ) -> forecasting.Forecast:
        """What each player will do over `horizon`, from the end of their observation.

        Args:
            newcomers: True adds the players who have yet to come, as many as came lately. A frame
                of `day`, `players` and any attributes is a plan of them.
            level: The share of simulated futures that an interval holds.
            devices: Where they span hosts, each host passes its own players and gets their rows.
                Totals, days and segments are over all hosts.
        """
        settings = Settings.checked(paths, seed, max_activities, devices=devices, level=level)
        state = self._ahead(past, horizon)[0]
        return forecasting.forecast(
            self.fitted, state, horizon, settings, newcomers=newcomers, progress=progress
        )

    def score(self, past: Log | State, horizon: Any = "14D") -> pd.DataFrame:
        """Each player's expected future, quickly and without intervals.

        Columns: player, last_seen, p_return, activities; for each mark x its expected total x, the
        chance p_x of any, the total so far x_past, and x_at_risk; and a reason in plain words.
        x_at_risk is what the player brings if they return, times the chance that they do not.
        """
        return scores.score(self.fitted, *self._ahead(past, horizon))

    def lifetime_value(
        self,
        past: Log | State,
        quantity: str,
        horizon: Any = "1Y",
        discount: float = 0.1,
        *,
        paths: int = 200,
        seed: int = 0,
        level: float = LEVEL,
    ) -> pd.DataFrame:
        """player, past, value, low, high: a quantity's total so far, and to come over `horizon`.

        `value` and its interval leave `past` out, and are discounted at `discount` a year.
        """
        settings = Settings.checked(paths, seed, level=level)
        state, span = self._ahead(past, horizon)
        return value.lifetime_value(
            self.fitted, state, quantity, span, discount=discount, settings=settings
        )

    def cohorts(
        self,
        past: Log,
        by: str | Sequence[str] = "week",
        days: Sequence[int] = (1, 7, 30),
        *,
        paths: int = 200,
        seed: int = 0,
        level: float = LEVEL,
    ) -> pd.DataFrame:
        """Retention, and each mark so far per player, on some `days` after the install day.

        `by` is "day", "week" or "month" of install, an attribute, or a list of those. Columns:
        cohort, day, players, observed, then retention and each mark with _low and _high. Where a
        day is not yet `observed` for all of a cohort, the rest is forecast.
        """
        return value.cohorts(
            self.fitted, past, by, days, Settings.checked(paths, seed, level=level)
        )

    def simulate(
        self,
        past: Log | State,
        horizon: Any = None,
        paths: int = 1,
        seed: int = 0,
        *,
        start: Literal["end", "first_activity"] = "end",
        max_activities: int = MOST_ACTIVITIES,
    ) -> pd.DataFrame:
        """A row per simulated activity: player, path, time, end, hours and each mark.

        From the "end" of the log, these are the paths that `forecast` sums (default horizon:
        14 days). From each player's "first_activity", which is kept, the log is simulated again, to
        its own end unless a `horizon` is given.
        """
        settings = Settings.checked(paths, seed, max_activities)
        if start == "end":
            state, span = self._ahead(past, "14D" if horizon is None else horizon)
            futures = futures_of(self.fitted, state, state.until + span, settings)
            return simulated.activities(self.fitted.engine, state, futures)
        if start != "first_activity" or not isinstance(past, Log):
            raise InputError("Give start='end', or start='first_activity' with a log.")
        return simulated.again(self.fitted, past, horizon, settings)

    def simulation_check(self, log: Log, paths: int = 1, seed: int = 0) -> pd.DataFrame:
        """Table EC.2: the statistics of `log` beside those of the log simulated again."""
        return simulated.comparison(
            log, self.simulate(log, None, paths, seed, start="first_activity")
        )

    def log_likelihood(
        self,
        log: Log,
        since: Any = None,
        *,
        integral: Integral = "panels",
        draws: int = 100,
        seed: int = 0,
    ) -> pd.DataFrame:
        """player, events, time, marks, total: the log-likelihood of everything from `since` on.

        `integral="monte-carlo"` uses the paper's estimator with `draws` times per player.
        """
        rule, begin = Rule(integral, draws, seed), self._time(log, since)
        blocks = scoring.assessed(self.fitted, log, begin, begin)
        return pd.concat(
            [scoring.block_frame(self.fitted, b, rule) for b in blocks], ignore_index=True
        )

    def evaluate(self, log: Log, since: Any = None) -> pd.DataFrame:
        """target, metric, model, constant: one-step errors on activities not seen in training."""
        return evaluation.evaluate(self.fitted, self.constants, log, self._time(log, since))

    def event_effects(
        self,
        log: Log,
        horizon: Any = "7D",
        paths: int = 32,
        seed: int = 0,
        *,
        kind: Literal["activity", "outside"] | None = None,
        players: Sequence[Any] | None = None,
        share: float = 1.0,
        shared_numbers: bool = True,
        progress: bool = True,
        devices: Devices = None,
    ) -> pd.DataFrame:
        """What each event adds to its player's activities, hours and marks over `horizon`.

        Columns: player, time, kind, then x and its Monte Carlo error x_error. Choose events by
        `kind`, by `players`, or as a random `share`.
        """
        self.fitted.engine.scaler.check(log)
        selection = effects.Selection(kind, players, share, shared_numbers)
        span = self.fitted.engine.scaler.horizon(log.clock, horizon)
        settings = Settings.checked(paths, seed, devices=devices)
        return effects.event_effects(
            self.fitted, log, span, selection, settings=settings, progress=progress
        )

    def what_if(
        self,
        past: Log | State,
        calendar: Calendar | None,
        horizon: Any = "14D",
        paths: int = 200,
        seed: int = 0,
        *,
        segments: Any = None,
        level: float = LEVEL,
        devices: Devices = None,
    ) -> WhatIf:
        """The change if the future events were those of `calendar`, or if None were cancelled.

        `segments` is as in `Forecast.by`; by default they are the model's own.
        """
        settings = Settings.checked(paths, seed, devices=devices, level=level)
        state, span = self._ahead(past, horizon)
        if segments is None:
            segments = self.segments(state)["segment"]
        return what_if(self.fitted, state, calendar, span, settings=settings, segments=segments)

    def calendar_effects(self, log: Log, by: Literal["kind", "event"] = "kind") -> pd.DataFrame:
        """What the past events of `log` changed in all, with 90% intervals.

        Columns: kind, quantity, change, low, high; its parts `during` and `after` the events; the
        `baseline` of their days and audiences without events; and a `note` on any kind that cannot
        be told apart from another or from a weekday.
        """
        self.fitted.engine.scaler.check(log)
        return calendar_effects.calendar_effects(log, by)

    def optimize_calendar(
        self,
        past: Log | State,
        candidates: Calendar,
        budget: float = 3,
        objective: str = "activities",
        horizon: Any = "28D",
        *,
        keep: Calendar | None = None,
        seed: int = 0,
    ) -> calendar_choice.CalendarChoice:
        """The candidates that add the most to `objective`, at a total cost within `budget`.

        Candidates must start within `horizon`, and their after-effects count too. As in `what_if`,
        the result replaces the future events of `past`: give those that run in any case as `keep`.
        """
        wanted = calendar_choice.Wanted(budget, objective, horizon, keep, seed)
        return calendar_choice.optimize_calendar(self.fitted, past, candidates, wanted)

    def residuals(self, log: Log, since: Any = None) -> inspection.Residuals:
        """Rescaled times, and a Kolmogorov-Smirnov test that they are unit exponentials."""
        return inspection.residuals(self.fitted, log, self._time(log, since))

    def segments(
        self, log: Log | State, purchase: str | None = None, *, lapsed_after: Any = None
    ) -> pd.DataFrame:
        """player, segment, stage, tier: who is new, who pays little or much, and who has lapsed.

        `stage` is new, active or lapsed. `tier` is big payer (the fewest who bring half of the
        total), small payer or non-payer; or, by hours or activities, core or casual. `segment`
        joins the two. A log, unlike a state, also gives the paper's median splits of the model's
        tastes: taste, play, purchase, high_play, high_purchase.

        Args:
            purchase: What ranks players. By default the first amount, else the first count, else
                hours, else activities.
            lapsed_after: The absence that makes a player lapsed; players are new for half as long.
                By default 14 days, or 30 to 365 where twice the usual gap between visits is more.
        """
        found = kinds.segments(
            self.fitted, updating.checked(self.fitted, log), purchase, lapsed_after
        )
        return (
            found.join(kinds.tastes(self.fitted, log, purchase)) if isinstance(log, Log) else found
        )

    def attention(self, log: Log, player: Any) -> inspection.Attention:
        """One player's intensity over time, and each behaviour's weights on their past events."""
        return inspection.attention(self.fitted, log, player)

    def state(self, log: Log) -> State:
        """Every player's state at the end of `log`, for `update` and `forecast`."""
        return updating.state_of(self.fitted, log)

    def update(self, state: State, log: Log) -> State:
        """`state` after the events of `log` that it has not seen. Players keep their effects.

        Days that neither has seen, and late rows that cannot be taken in, are refused by name.
        """
        return updating.updated(self.fitted, state, log)

    def pack(
        self,
        log: Log,
        since: Any = None,
        *,
        integral: Integral = "panels",
        draws: int = 100,
        seed: int = 0,
    ) -> Packed:
        """`log` as the data of the pure `engagement.log_likelihood`."""
        return scoring.pack(self.fitted, log, self._time(log, since), Rule(integral, draws, seed))

    def player_likelihood(self, log: Log, since: Any = None) -> scoring.PlayerLikelihood:
        """A cheap, differentiable function from player effects to (players,) log-likelihoods."""
        return scoring.PlayerLikelihood(self.fitted, log, self._time(log, since))

    def player_effects(self, log: Log) -> dict[str, np.ndarray]:
        """Each behaviour's (players,) effects: as fitted, or inferred for new players."""
        found = self.fitted.cast(log, np.inf).effects
        return dict(zip(self.fitted.engine.schema.behaviours, found, strict=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which holds player ids but no events."""
        settings, arrays = self.fitted.stored()
        settings |= {"constants": asdict(self.constants), "history": self.history.to_dict("list")}
        storage.write_model(path, "engagement", settings | {"reading": self.reading}, arrays)

    @classmethod
    def restore(cls, stored: storage.Stored) -> Self:
        """The model that `save` wrote, in this release or an earlier one."""
        settings = stored.settings
        fitted = Fitted.restore(stored)
        history = pd.DataFrame(settings["history"], dtype=float)
        return cls(fitted, Constants(**settings["constants"]), history, settings.get("reading", {}))

    def _ahead(self, past: Log | State, horizon: Any) -> tuple[State, float]:
        """The state at the end of `past`, and the horizon, which is checked before the replay."""
        if not isinstance(past, State):
            self.fitted.engine.scaler.check(past)
        span = self.fitted.engine.scaler.horizon(past.clock, horizon)
        return updating.checked(self.fitted, past), span

    def _time(self, log: Log, value: Any) -> float | None:
        self.fitted.engine.scaler.check(log)
        return (
            None if value is None else log.clock.floor(log.clock.time(value), float(log.start[0]))
        )

    def _facts(self) -> dict[str, object]:
        engine, changed = self.fitted.engine, asdict(self.spec).items() - asdict(Spec()).items()
        marks = [mark.name for mark in engine.schema.marks] + [engine.schema.category]
        return {
            "spec": ", ".join(f"{name}={value!r}" for name, value in sorted(changed)) or "default",
            "players": len(self.fitted.players),
            "trained until": engine.scaler.clock.show(
                np.nextafter(self.fitted.trained_until.max(), -np.inf)
            ),
            "marks": ", ".join(filter(None, marks)) or "none",
            "calendar": "no" if engine.schema.outside is None else "yes",
            "weights": sum(leaf.size for leaf in jax.tree.leaves(engine.weights)),
        }

    def __repr__(self) -> str:
        return as_text("Engagement model", self._facts())

    def _repr_html_(self) -> str:
        return as_html("Engagement model", self._facts())
