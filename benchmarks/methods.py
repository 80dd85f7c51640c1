"""Seconds that each public method and command takes at its defaults, compiling included.

    python -m benchmarks.methods WING PLAYERS

WING is engagement, progression or commands. Each call is timed once, in order, in one process with
no compilation cache; `--again` repeats them all on other players, which should compile nothing.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure
from numpyro.infer import MCMC

import gamedyn_jax
from gamedyn_jax import engagement, progression, report

CUT = "2024-05-12"
EFFECTS = 5000
"""About this many events are given to `event_effects`."""


def timed(function: Callable[..., Any], *arguments: Any, name: str = "", **options: Any) -> Any:
    began = time.perf_counter()
    result = jax.block_until_ready(function(*arguments, **options))
    print(f"{name or function.__qualname__:<32}{time.perf_counter() - began:8.2f} s", flush=True)
    return result


def drawn(plot: Callable[..., Any], *arguments: Any) -> None:
    """Time a plot up to its pixels."""
    figure = Figure()
    timed(
        lambda: (plot(*arguments, ax=figure.add_subplot()), figure.savefig(io.BytesIO())),
        name=plot.__name__,
    )


def engagement_methods(players: int, seed: int, folder: Path) -> None:
    example = timed(engagement.example_log, players, seed)
    example.to_frame().to_csv(path := folder / "sessions.csv", index=False)
    columns = {"duration": "hours", "counts": ["purchases"], "calendar": example.calendar}
    log = timed(engagement.read_log, path, **columns)
    past = timed(log.before, CUT)
    model = timed(engagement.fit, past, progress=False)
    forecast = timed(model.forecast, past, progress=False)
    segments = timed(model.segments, past)
    timed(forecast.by, segments)
    drawn(report.plot_forecast, forecast)
    drawn(report.plot_segments, segments)
    drawn(report.plot_what_if, timed(model.what_if, past, None))
    timed(model.simulate, past)
    timed(model.simulation_check, past)
    state = timed(model.state, past)
    timed(state.save, folder / "state")
    timed(model.update, state, log)
    timed(model.score, state)
    timed(model.forecast, state, newcomers=True, progress=False, name="forecast with newcomers")
    timed(model.cohorts, past)
    timed(model.lifetime_value, state, "purchases", "3M")
    timed(model.calendar_effects, past)
    arms = np.where(np.arange(len(log.players)) % 2, "treated", "control")
    timed(engagement.experiment, log, arms, CUT, model=model)
    for method in (model.log_likelihood, model.evaluate):
        timed(method, log, CUT)
    drawn(report.plot_residuals, timed(model.residuals, log, CUT))
    drawn(report.plot_timeline, timed(model.attention, past, past.players[0]))
    effects = timed(model.event_effects, past, share=min(EFFECTS / len(past), 1), progress=False)
    drawn(report.plot_event_effects, effects)
    timed(engagement.regress_effects, effects, past, segments)
    actual = timed(engagement.actuals, log, CUT)
    timed(engagement.score_forecasts, actual, {"model": forecast.players})
    drawn(report.plot_ranks, forecast, actual)
    drawn(report.plot_calibration, forecast.players["p_return"], actual["activities"] > 0)
    split = timed(engagement.split_log, log)
    specs = {"default": engagement.Spec(), "paper": engagement.Spec.paper()}
    timed(engagement.choose_spec, specs, split, progress=False)
    timed(engagement.backtest, log, progress=False)
    for fit in (engagement.fit_poisson, engagement.fit_hawkes):
        timed(timed(fit, past).evaluate, log, CUT)
    data = timed(model.pack, past)
    slope = jax.jit(jax.grad(lambda *x: engagement.log_likelihood(*x, model.spec).sum()))
    for name in ("log_likelihood gradient", "the same, compiled"):
        timed(slope, model.parameters, data, name=name)
    timed(model.player_likelihood, past)
    posterior = timed(engagement.EffectsModel, model, past, ["time"])
    sampler = MCMC(posterior.kernel(), num_warmup=100, num_samples=100, progress_bar=False)
    timed(lambda: sampler.run(jax.random.key(0)) or sampler.get_samples(), name="200 NUTS draws")
    timed(report.write_forecast_report, folder / "report.html", past, model, forecast, log)
    timed(model.save, folder / "model")
    timed(gamedyn_jax.load, folder / "model")


def progression_methods(players: int, seed: int, folder: Path) -> None:
    example = timed(progression.example_panel, players, seed)
    example.to_frame().to_csv(path := folder / "levels.csv", index=False)
    panel = timed(progression.read_panel, path, operations="operations", points="points", levels=24)
    model = timed(progression.fit, panel, method="map", progress=False)
    timed(model.summary)
    for name in ("log_likelihood", "decisions", "classes", "risk_attitude", "outlook"):
        timed(getattr(model, name), panel)
    for name in ("survival", "class_survival", "utility", "beliefs"):
        drawn(getattr(report, f"plot_{name}"), timed(getattr(model, name), panel))
    timed(model.what_if, panel, variance_change=0.1)
    design = timed(model.optimize_points, panel, progress=False)
    timed(progression.compare, {"one": model}, panel)
    drawn(report.plot_design, design)
    drawn(report.plot_attrition, timed(progression.level_table, panel))
    drawn(report.plot_efficiency, timed(progression.efficiency_by_exit, panel))
    timed(progression.efficiency_regression, panel)
    timed(progression.preliminary_regression, panel)
    timed(report.write_levels_report, folder / "report.html", panel, model, design)
    timed(model.save, folder / "model")


def commands(players: int, seed: int, folder: Path) -> None:
    """The commands' own cache starts empty, and is kept for `--again`."""
    engagement.example_log(players, seed).to_frame().to_csv(folder / "sessions.csv", index=False)
    progression.example_panel(players, seed).to_frame().to_csv(folder / "levels.csv", index=False)
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}
    run = partial(subprocess.run, cwd=folder, env=environment, check=True, capture_output=True)
    for line in (
        "forecast sessions.csv --duration hours --counts purchases",
        "levels levels.csv --operations operations --points points --levels 24 --method map",
    ):
        words = [Path(sys.executable).with_name("gamedyn"), *line.split(), "--out", "out"]
        timed(run, words, name=f"gamedyn {words[1]}")


WINGS = {"engagement": engagement_methods, "progression": progression_methods, "commands": commands}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("wing", choices=WINGS)
    parser.add_argument("players", type=int)
    parser.add_argument("--again", action="store_true")
    options = parser.parse_args()
    jax.config.update("jax_enable_compilation_cache", False)
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(1 + options.again):
            print(f"\n{options.players:,} players, seed {seed}")
            WINGS[options.wing](options.players, seed, Path(scratch))
