"""From a log to a fitted model."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gamedyn_jax.core.devices import meanwhile
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_count
from gamedyn_jax.core.sharding import Devices, Workers
from gamedyn_jax.engagement.baselines import metrics
from gamedyn_jax.engagement.baselines.constants import Constants
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.resolution import spread_players
from gamedyn_jax.engagement.engine import packing, player_effects, wander
from gamedyn_jax.engagement.engine.counting import Counter
from gamedyn_jax.engagement.engine.replay import Engine
from gamedyn_jax.engagement.engine.scaling import Scaler
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.model import Model
from gamedyn_jax.engagement.process.spec import Spec
from gamedyn_jax.engagement.training import initial, levels
from gamedyn_jax.engagement.training.batches import lanes_for
from gamedyn_jax.engagement.training.schedule import Options, Run
from gamedyn_jax.engagement.training.training_set import TrainingSet, without


def fit(
    log: Log,
    spec: Spec | None = None,
    *,
    seed: int = 0,
    epochs: int | None = None,
    progress: bool = True,
    validation: Log | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    devices: Devices = None,
    lanes: int | None = None,
) -> Model:
    """Fit the point process to `log` by maximum likelihood.

    Args:
        spec: The architecture; `Spec()` by default.
        epochs: Passes over the log. None holds players out, trains until their likelihood stops
            rising, and finishes on everyone. Under 7 also shorten the hidden chain's fit.
        validation: Other players to stop by, in place of some held out of `log`.
        checkpoint: A file that the fit keeps up to date. If it exists, the fit resumes from it.
        devices: Devices to divide the work among. Where they span hosts, each host passes the log
            of its own players, and all get the same model.
        lanes: Histories that an update advances side by side; by default, as suits the device.
    """
    spec = Spec() if spec is None else spec
    if not isinstance(log, Log) or not isinstance(spec, Spec):
        raise InputError("Give `fit` a log from `read_log` and an `engagement.Spec`.")
    seed = check_count("seed", seed, least=0)
    epochs = None if epochs is None else check_count("epochs", epochs)
    training_set = TrainingSet(log, Workers.of(devices))
    sample, lanes = training_set.sample, lanes_for(training_set, lanes)
    scaler = Scaler.fit(sample, spec)
    rows = packing.stream(sample.select(spread_players(sample, 200_000)), scaler, spec).rows
    engine = Engine(spec, scaler, initial.initial_weights(spec, scaler, rows, seed))
    run = Run(engine, training_set, Options(seed, epochs, lanes, validation, checkpoint))
    strays = wander.of_log(sample, scaler)
    if scaler.schema.levels:
        # The chain and the network share no parameter, so they are fitted at the same time.
        # Its batches are small and long, which suits a CPU.
        with meanwhile(
            lambda: levels.fit(Counter.of(sample, scaler), scaler, seed, epochs), on_cpu=True
        ) as chain:
            engine, effects = run.train(progress)
            engine.weights["chain"], strays[:, 0] = training_set.workers.agreed(chain.result())
    else:
        engine, effects = run.train(progress)
    if spec.player_effects == "shrunk":
        effects, prior = _shrunk_effects(engine, training_set)
    else:
        prior = np.maximum(effects.std(axis=1, dtype=float), 0.02)
    until = training_set.table(log, metrics.trained_until(log))
    fitted = Fitted(engine, training_set.players.astype(str), until, effects, prior, strays)
    history = pd.DataFrame(run.progress.history, dtype=float)
    return Model(fitted, Constants.fit(sample), history, log.reading)


def _shrunk_effects(engine: Engine, training_set: TrainingSet) -> tuple[np.ndarray, np.ndarray]:
    """Every player's effects, and their prior. Each host infers those that the sample lacks."""
    sampled, prior = player_effects.infer(engine, training_set.sample, None)
    rest = without(training_set.log, training_set.sample)
    own = player_effects.infer(engine, rest, prior)[0] if len(rest) else sampled[:, :0]
    effects = training_set.table(rest, own)
    effects[:, training_set.numbers(training_set.sample)] = sampled
    return effects, prior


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
