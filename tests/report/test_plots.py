import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib import dates, pyplot
from matplotlib.figure import Figure
from scipy import stats

from gamedyn_jax import InputError, progression, report
from gamedyn_jax.engagement.analysis.inspection import Attention, Residuals
from gamedyn_jax.engagement.backtesting import Backtest
from gamedyn_jax.engagement.forecasting.what_if import WhatIf

MONEY = r"_$\spend{ in $"
DAYS = pd.date_range("2024-03-29", periods=4, tz="Europe/Berlin")
LEVELS = pd.DataFrame({"level": [4, 4, 5, 5], "class": [0, 1, 0, 1]})


@pytest.fixture
def ax():
    """Axes that must survive being drawn, which is when Matplotlib reads text as mathematics."""
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), format="svg")


def line(ax, label):
    return next(own for own in ax.lines if own.get_label().strip() == label)


def band(ax, index=0):
    """The lowest and highest point of a filled interval."""
    heights = ax.collections[index].get_paths()[0].vertices[:, 1]
    return heights.min(), heights.max()


def daily(days=DAYS):
    values = np.arange(len(days)) + 5.0
    columns = {MONEY: values, f"{MONEY}_low": values - 1, f"{MONEY}_high": values + 2}
    return pd.DataFrame({"day": days, **columns})


def test_a_fan_shows_the_interval_and_actuals_on_local_days(ax):
    actual = pd.DataFrame({"day": DAYS, MONEY: [1, 2, 3, 4]})
    assert report.plot_forecast(daily(), MONEY, actual, ax=ax) is ax
    assert band(ax) == (4, 10)
    assert list(line(ax, "actual").get_ydata()) == [1, 2, 3, 4]
    assert not (dates.date2num(line(ax, "actual").get_xdata()) % 1).any()
    assert ax.get_ylabel() == MONEY


@pytest.mark.parametrize("days", [DAYS[:1], np.array([3.0])])
def test_a_single_day_is_visible(ax, days):
    report.plot_forecast(daily(days), MONEY, ax=ax)
    assert ax.lines[0].get_marker() == "o"
    assert np.ptp(ax.get_xlim()) < 10


def test_without_axes_a_plot_makes_its_own():
    pyplot.switch_backend("agg")
    ax = report.plot_trace(np.arange(6).reshape(2, 3), MONEY)
    assert ax is pyplot.gca()
    assert [list(own.get_ydata()) for own in ax.lines] == [[0, 1, 2], [3, 4, 5]]
    ax.figure.canvas.draw()
    pyplot.close(ax.figure)


def test_a_timeline_sizes_circles_by_the_chosen_behaviours_attention(ax):
    weights = pd.DataFrame(
        {
            "behaviour": ["time"] * 3 + [MONEY] * 3,
            "time": [1.0, 2.0, 3.0] * 2,
            "kind": ["activity", "outside", "activity"] * 2,
            "weight": [0.3, 0.3, 0.3, 0.1, 0.2, 0.4],
        }
    )
    intensity = pd.DataFrame({"time": [1.0, 2.0, 4.0], "intensity": [0.5, 0.25, 1.0]})
    report.plot_timeline(Attention(intensity, weights), MONEY, ax)
    assert list(line(ax, "intensity").get_ydata()) == [0.5, 0.25, 1.0]
    assert list(line(ax, "outside event").get_xdata()) == [2.0]
    areas = np.concatenate([own.get_sizes() for own in ax.collections[:2]])
    np.testing.assert_allclose(areas / areas.max(), [0.25, 1, 0.5])


def test_calibration_has_wilson_intervals_and_keeps_ties_together(ax):
    chance = np.repeat([0.2, 0.9, 0.5], [70, 30, 5])
    outcome = np.repeat([1, 0, 1, np.nan], [21, 49, 30, 5])
    report.plot_calibration(chance, outcome, ax=ax)
    np.testing.assert_allclose(ax.lines[-1].get_xydata(), [[0.2, 0.3], [0.9, 1]])
    expected = [stats.binomtest(*own).proportion_ci(0.9, "wilson") for own in [(21, 70), (30, 30)]]
    np.testing.assert_allclose(np.array(ax.collections[0].get_segments())[..., 1], expected, 1e-3)


@pytest.mark.parametrize(("rate", "flat"), [(2, True), (3, False)])
def test_ranks_are_flat_only_for_the_right_forecast(ax, rate, flat):
    players = pd.DataFrame({"player": np.arange(5000)})
    shares = np.append(stats.poisson.pmf(np.arange(6), 2), stats.poisson.sf(5, 2))
    forecast = SimpleNamespace(players=players, activity_counts=np.tile(shares, (5000, 1)))
    actual = players.assign(activities=np.random.default_rng(1).poisson(rate, 5000))
    heights = np.array(report.plot_ranks(forecast, actual, ax=ax).containers[0].datavalues)
    assert heights.sum() == pytest.approx(1)
    assert (abs(heights - 0.1).max() < 0.015) == flat


def test_the_residual_curve_peaks_at_the_tests_statistic(ax):
    gaps = np.random.default_rng(0).exponential(0.8, 2000)
    times = pd.DataFrame({"residual": gaps, "censored": False})
    report.plot_residuals(Residuals(times, np.nan, np.nan), ax)
    peak = line(ax, "observed").get_ydata().max()
    assert peak == pytest.approx(stats.kstest(gaps, "expon").statistic, abs=0.003)
    assert ax.patches[0].get_height() / 2 == pytest.approx(stats.kstwo.ppf(0.95, 2000), 0.01)


def test_a_backtest_draws_each_window_and_names_each_method_once(ax):
    checked = Backtest()
    rows = [(day // 3, day, name) for name in ("model", "last week") for day in range(6)]
    daily = pd.DataFrame(rows, columns=["cutoff", "day", "method"])
    checked.daily = daily.assign(quantity="spend", forecast=daily.index, low=0, high=20, actual=7)
    report.plot_backtest(checked, "spend", ax)
    assert [list(line.get_ydata()) for line in ax.lines[3:]] == [[3, 4, 5], [9, 10, 11], [7] * 3]
    assert [x.get_text() for x in ax.get_legend().get_texts()] == ["model", "last week", "actual"]


def test_segments_draw_a_sample_and_count_everyone(ax):
    segment = np.repeat(["casual", "hardcore"], [7500, 2500])
    report.plot_segments(pd.DataFrame({"taste": segment, "play": 1.0, "purchase": 2.0}), ax)
    assert [text.get_text() for text in ax.get_legend().texts] == ["casual 75%", "hardcore 25%"]
    assert sum(len(own.get_xdata()) for own in ax.lines[:2]) == 3000


def test_effects_of_events_and_of_calendars(ax):
    effects = pd.DataFrame({"kind": ["activity"] * 2 + ["outside"], MONEY: [1.0, 2.0, -0.5]})
    report.plot_event_effects(effects.assign(**{f"{MONEY}_error": 0.1}), MONEY, ax)
    assert [own.get_xdata()[0] for own in ax.lines] == [1.5, -0.5]
    assert [own.get_data().values.sum() for own in ax.patches] == [1, 1]
    ax.clear()
    days = pd.DataFrame({"day": [0, 1], "change": [-1.0, -2.0], "low": -3.0, "high": [0.0, 1.0]})
    days = pd.concat([days.assign(quantity=MONEY), days.assign(quantity="hours", low=-9.0)])
    assert band(report.plot_what_if(WhatIf(days, days, days), MONEY, ax)) == (-3, 1)


def test_descriptive_figures_show_the_panel(ax):
    frame = pd.DataFrame({"player": [1, 1, 2, 2, 2, 2], "level": [1, 2, 1, 2, 3, 4]})
    panel = progression.read_panel(frame.assign(operations=2), points=[2, 4, 8, 16])
    report.plot_attrition(progression.level_table(panel), ax)
    assert list(ax.patches[0].get_data().values) == [0, 0, 0.5, 0]
    report.plot_efficiency(progression.efficiency_by_exit(panel), ax)
    assert list(line(ax, "2 levels").get_ydata()) == [1, 2]
    assert list(line(ax, "4 levels").get_ydata()) == [1, 2, 4, 8]


@pytest.mark.parametrize(
    ("plot", "column", "terms"),
    [
        (report.plot_utility, "future", ["future"]),
        (report.plot_beliefs, "baseline_variance", ["baseline_variance"]),
        (report.plot_class_survival, "predicted", []),
    ],
)
def test_figures_by_class_say_when_the_fit_has_not_converged(ax, plot, column, terms):
    frame = LEVELS.assign(low=0.1, high=0.9, **{column: [0.8, 0.7, 0.6, 0.5]})
    assert list(line(plot(frame, *terms, ax=ax), "class 1").get_ydata()) == [0.7, 0.5]
    assert not ax.texts
    assert "not converged" in plot(frame.assign(converged=False), *terms, ax=ax).texts[0].get_text()


def test_survival_and_schedules(ax):
    survival = pd.DataFrame({"level": [4, 5], "observed": [0.9, 0.6], "predicted": [0.8, 0.7]})
    report.plot_survival(survival.assign(low=0.5, high=0.95), ax)
    assert (list(line(ax, "observed").get_ydata()), band(ax)) == ([0.9, 0.6], (0.5, 0.95))
    ax.clear()
    design = progression.Design(np.array([1.0, 4, 1]), np.array([1.0, 2, 3]), "levels", None, "no")
    report.plot_design(design, cumulative=True, ax=ax)
    assert [list(own.get_ydata()) for own in ax.lines] == [[1, 3, 6], [1, 5, 6]]
    assert "not converged" in ax.texts[0].get_text()
    report.plot_schedules({MONEY: [3, 2, 1]}, ax=ax)
    assert ax.get_legend().texts[-1].get_text() == MONEY


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: report.plot_forecast(daily(), "hours"), "no 'hours' to draw"),
        (lambda: report.plot_survival(LEVELS), "model.survival"),
        (lambda: report.plot_utility(LEVELS, "fun"), "accomplishment"),
        (lambda: report.plot_calibration([0.5], [1, 0]), "each outcome"),
        (lambda: report.plot_calibration([0.5, 0.5], [3, 0]), "true or false"),
        (lambda: report.plot_trace(np.zeros((2, 3, 2))), "chains, draws"),
    ],
)
def test_wrong_input_is_named(draw, message):
    with pytest.raises(InputError, match=message):
        draw()
