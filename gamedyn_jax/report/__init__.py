"""Matplotlib pictures of both models' results, and the HTML reports."""

from gamedyn_jax.report.check_plots import (
    plot_backtest,
    plot_calibration,
    plot_ranks,
    plot_residuals,
    plot_trace,
)
from gamedyn_jax.report.engagement_plots import (
    plot_calendar_effects,
    plot_event_effects,
    plot_forecast,
    plot_segments,
    plot_timeline,
    plot_what_if,
)
from gamedyn_jax.report.forecast_page import write_forecast_report
from gamedyn_jax.report.levels_page import write_levels_report
from gamedyn_jax.report.progression_plots import (
    plot_attrition,
    plot_beliefs,
    plot_class_survival,
    plot_design,
    plot_efficiency,
    plot_level_review,
    plot_pass_rates,
    plot_schedules,
    plot_survival,
    plot_utility,
)

__all__ = [
    "plot_attrition",
    "plot_backtest",
    "plot_beliefs",
    "plot_calendar_effects",
    "plot_calibration",
    "plot_class_survival",
    "plot_design",
    "plot_efficiency",
    "plot_event_effects",
    "plot_forecast",
    "plot_level_review",
    "plot_pass_rates",
    "plot_ranks",
    "plot_residuals",
    "plot_schedules",
    "plot_segments",
    "plot_survival",
    "plot_timeline",
    "plot_trace",
    "plot_utility",
    "plot_what_if",
    "write_forecast_report",
    "write_levels_report",
]
