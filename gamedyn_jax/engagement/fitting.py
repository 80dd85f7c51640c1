"""From a log to a fitted model."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_count
from gamedyn_jax.engagement import anchor, drift, initial, metrics, packing, player_effects
from gamedyn_jax.engagement.constants import Constants
from gamedyn_jax.engagement.fitted import Fitted
from gamedyn_jax.engagement.log import Log
from gamedyn_jax.engagement.model import Model
from gamedyn_jax.engagement.replay import Engine
from gamedyn_jax.engagement.resolution import spread_players
from gamedyn_jax.engagement.scaling import Scaler
from gamedyn_jax.engagement.schedule import Run
from gamedyn_jax.engagement.spec import Spec


def fit(
    log: Log,
    spec: Spec | None = None,
    *,
    seed: int = 0,
    epochs: int | None = None,
    progress: bool = True,
    validation: Log | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Model:
    """Fit the point process to `log` by maximum likelihood.

    Args:
        spec: The architecture; `Spec()` by default.
        epochs: Passes over the log. None holds players out, trains until their likelihood stops
            rising, and finishes on everyone.
        validation: Other players to stop by, in place of some held out of `log`.
        checkpoint: A file that the fit keeps up to date. If it exists, the fit resumes from it.
    """
    spec = Spec() if spec is None else spec
    if not isinstance(log, Log) or not isinstance(spec, Spec):
        raise InputError("Give `fit` a log from `read_log` and an `engagement.Spec`.")
    seed = check_count("seed", seed, least=0)
    epochs = None if epochs is None else check_count("epochs", epochs)
    scaler = Scaler.fit(log, spec)
    rows = packing.stream(log.select(spread_players(log, 200_000)), scaler, spec).rows
    engine = Engine(spec, scaler, initial.initial_weights(spec, scaler, rows, seed))
    run = Run(engine, log, seed, epochs, validation, checkpoint)
    engine, effects = run.train(progress)
    residuals = drift.residuals(engine, log, effects)
    if spec.player_effects == "shrunk":
        engine, residuals = drift.recentred(engine, residuals)
        effects, prior = player_effects.infer(engine, log, None)
    else:
        prior = np.maximum(effects.std(axis=1, dtype=float), 0.02)
    fitted = Fitted(
        engine,
        log.players.astype(str),
        metrics.trained_until(log),
        effects,
        prior,
        residuals,
        anchor.fit(engine, log),
    )
    return Model(fitted, Constants.fit(log), pd.DataFrame(run.progress.history, dtype=float))


def choose_spec(
    specs: Mapping[str, Spec], split: metrics.Split, **options: Any
) -> tuple[Model, pd.DataFrame]:
    """Fit each spec on `split.train` and keep the likeliest on `split.validation`.

    Also returns a frame of name and log_likelihood per activity, best first. `options` go to `fit`.
    """
    if not specs:
        raise InputError("Give at least one spec to choose from.")
    models = {name: fit(split.train, spec, **options) for name, spec in specs.items()}
    frames = {name: model.log_likelihood(*split.validation) for name, model in models.items()}
    scores = pd.Series({name: f["total"].sum() / f["events"].sum() for name, f in frames.items()})
    scores = scores.sort_values(ascending=False).rename_axis("name").rename("log_likelihood")
    return models[scores.index[0]], scores.reset_index()
