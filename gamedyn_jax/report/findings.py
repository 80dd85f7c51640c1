"""What the forecast report says, and the command writes beside it. Each is worked out once."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.analysis import hindsight
from gamedyn_jax.engagement.analysis.segments import PLAY
from gamedyn_jax.engagement.analysis.watchlist import Watchlist, watchlist
from gamedyn_jax.engagement.backtesting import Backtest, Trial
from gamedyn_jax.report.page import number, rough

AGES = (1, 7, 30)
_MOST_WEEKS = 26
"""A longer log has monthly cohorts."""


@dataclass(frozen=True)
class Findings:
    """A forecast, and what else a producer asks of the same model."""

    trial: Trial
    backtest: Backtest | None
    value: str | None = None
    currency: str | None = None

    @cached_property
    def watchlist(self) -> Watchlist:
        """The players' scores over the forecast's horizon."""
        trial = self.trial
        return watchlist(trial.model.fitted, trial.state, trial.forecast.horizon, self.value)

    @property
    def cohort_span(self) -> str:
        """Whether a cohort is a "week" or a "month" of installs."""
        log = self.trial.past
        weeks = (log.end - log.start.min()) / (7 * 24 if log.clock.dated else 7)
        return "week" if weeks <= _MOST_WEEKS else "month"

    @cached_property
    def cohorts(self) -> pd.DataFrame:
        """`Model.cohorts`; empty if the log has no days, no common end or no whole cohort."""
        log, model, _, forecast, seed, _ = self.trial
        daily = model.fitted.engine.scaler.periods.length == (24 if log.clock.dated else 1)
        if daily and log.until.min() == log.end:
            with suppress(InputError):
                return model.cohorts(
                    log,
                    self.cohort_span,
                    AGES,
                    paths=forecast.paths,
                    seed=seed,
                    level=forecast.level,
                )
        return pd.DataFrame(columns=["cohort", "day", "players", "observed", "retention"])

    @property
    def checks_itself(self) -> bool:
        """Whether `backtest` is of this very forecast, and not of earlier ones."""
        now = self.trial.past.clock.show(np.array([self.trial.past.end]))[0]
        return self.backtest is not None and set(self.backtest["cutoff"]) == {now}

    @property
    def day(self) -> str:
        """What a row of the daily forecast is."""
        return "day" if self.trial.past.clock.dated else "step"

    def label(self, quantity: str) -> str:
        """A quantity's name, with its unit."""
        if quantity in ("active_players", "new_players"):
            return quantity.replace("_", " ")
        money = self.currency and quantity == self.watchlist.value
        return f"{quantity} ({self.currency})" if money else quantity

    def amount(self, size: float) -> str:
        """So much of the quantity that makes a player valuable."""
        value = self.watchlist.value
        if value in PLAY or value in self.trial.past.counts:
            return f"{rough(size)} {value}"
        return " ".join(filter(None, [rough(size), self.currency, "of", value]))

    def length(self, span: float) -> str:
        """A length of internal time."""
        unit = "day" if span >= 24 else "hour"
        count = span / 24 if span >= 24 else span
        if not self.trial.past.clock.dated:
            return f"{number(span)} units of time"
        return f"{number(count)} {unit}{'s' * (count != 1)}"

    def date(self, shown: Any) -> str:
        """The day of a time as `Clock.show` gives it."""
        if isinstance(shown, pd.Timestamp):
            return f"{shown.day} {shown:%b %Y}"
        return f"time {float(shown):,.10g}"

    def when(self, time: float) -> str:
        """An internal time."""
        shown = self.trial.past.clock.show(time)
        timed = isinstance(shown, pd.Timestamp) and shown != shown.normalize()
        return f"{self.date(shown)} {shown:%H:%M %Z}" if timed else self.date(shown)

    def tables(self) -> dict[str, pd.DataFrame]:
        """The command's other files. None is left out, lest an earlier run's stay in its place."""
        unchecked = pd.DataFrame(columns=["cutoff", *hindsight.DAILY])
        return {
            "cohorts": self.cohorts,
            "at_risk": self.watchlist.at_risk,
            "backtest": unchecked if self.backtest is None else self.backtest.daily,
        }
