"""When players return, and what they do: an attention-based neural point process."""

from gamedyn_jax.engagement.analysis.regressions import regress_effects
from gamedyn_jax.engagement.backtesting import backtest
from gamedyn_jax.engagement.baselines.classical import fit_hawkes, fit_poisson
from gamedyn_jax.engagement.baselines.metrics import split_log
from gamedyn_jax.engagement.bayes import EffectsModel, NetworkModel, observe
from gamedyn_jax.engagement.data.examples import example_log, example_match_effect
from gamedyn_jax.engagement.data.live_example import example_live_log
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import actuals, daily_actuals, score_forecasts
from gamedyn_jax.engagement.data.outside_events import Calendar, read_calendar
from gamedyn_jax.engagement.data.reading import read_log
from gamedyn_jax.engagement.experiments import experiment
from gamedyn_jax.engagement.fitted.state import State
from gamedyn_jax.engagement.fitting import choose_spec, fit
from gamedyn_jax.engagement.forecasting.forecast import Forecast
from gamedyn_jax.engagement.model import Model
from gamedyn_jax.engagement.process.likelihood import Parameters, log_likelihood
from gamedyn_jax.engagement.process.spec import Spec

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
    "example_live_log",
    "example_log",
    "example_match_effect",
    "experiment",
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
