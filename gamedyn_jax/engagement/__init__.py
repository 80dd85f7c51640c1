"""When players return, and what they do: an attention-based neural point process."""

from gamedyn_jax.engagement.backtesting import backtest
from gamedyn_jax.engagement.bayes import EffectsModel, NetworkModel, observe
from gamedyn_jax.engagement.classical import fit_hawkes, fit_poisson
from gamedyn_jax.engagement.examples import example_log, example_match_effect
from gamedyn_jax.engagement.fitting import choose_spec, fit
from gamedyn_jax.engagement.forecast import Forecast
from gamedyn_jax.engagement.likelihood import Parameters, log_likelihood
from gamedyn_jax.engagement.log import Log
from gamedyn_jax.engagement.metrics import split_log
from gamedyn_jax.engagement.model import Model
from gamedyn_jax.engagement.outcomes import actuals, daily_actuals, score_forecasts
from gamedyn_jax.engagement.outside_events import Calendar, read_calendar
from gamedyn_jax.engagement.reading import read_log
from gamedyn_jax.engagement.regressions import regress_effects
from gamedyn_jax.engagement.spec import Spec
from gamedyn_jax.engagement.state import State

__all__ = [
    "Calendar",
    "EffectsModel",
    "Forecast",
    "Log",
    "Model",
    "NetworkModel",
    "Parameters",
    "Spec",
    "State",
    "actuals",
    "backtest",
    "choose_spec",
    "daily_actuals",
    "example_log",
    "example_match_effect",
    "fit",
    "fit_hawkes",
    "fit_poisson",
    "log_likelihood",
    "observe",
    "read_calendar",
    "read_log",
    "regress_effects",
    "score_forecasts",
    "split_log",
]
