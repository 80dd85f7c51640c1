"""`gamedyn demo`: both models, on simulated players."""

from __future__ import annotations

from typing import Annotated

from gamedyn_jax.cli import forecast, levels
from gamedyn_jax.cli.options import (
    Epochs,
    Out,
    Paths,
    Seed,
    check_training,
    option,
)
from gamedyn_jax.cli.results import prepare


def demo(
    players: Annotated[int, option("Players in each example.")] = 600,
    epochs: Epochs = None,
    paths: Paths = 200,
    seed: Seed = 0,
    out: Out = None,
) -> None:
    """Fit both models to simulated players: forecast a fortnight, and find the player classes."""
    check_training(paths, epochs)
    forecast_out, levels_out = (None, None) if out is None else (out / "forecast", out / "levels")
    prepare(forecast_out, forecast.TABLES)
    prepare(levels_out, levels.TABLES)
    from gamedyn_jax import engagement, progression

    print("== When will players return? ==\n")
    log = engagement.example_log(players, seed)
    cutoff = log.clock.show(log.end - log.clock.span("14D")).floor("D")
    job = forecast.Job("14D", paths, seed, {"epochs": epochs})
    forecast.run_forecast(log, cutoff, job, forecast_out)
    print("\n== Why do players quit? ==\n")
    panel = progression.example_panel(players, seed)
    levels.run_levels(panel, levels_out, spec=progression.Spec(), method="map", seed=seed)
