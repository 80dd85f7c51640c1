"""Reads the models and states of format 4, whose networks have no hidden levels."""

import warnings
from dataclasses import asdict
from typing import Any

import numpy as np

from gamedyn_jax.core.storage import Stored
from gamedyn_jax.engagement.data.periods import Periods

Contents = tuple[dict[str, Any], dict[str, np.ndarray]]


def model(stored: Stored) -> Contents:
    """A model's settings and arrays, as this release writes them."""
    settings, arrays = stored.settings, stored.arrays
    if stored.version > 4:
        return settings, arrays
    spec, scaler = dict(settings["spec"]), settings["scaler"]
    if spec.pop("anchored") | bool(spec.pop("recency")):
        warnings.warn(
            "This model was saved by release 0.1, whose corrections to forecasts are gone. Its "
            "forecasts are now its network's own. A refit forecasts better.",
            stacklevel=5,
        )
    clock, marks, end = scaler["clock"], len(scaler["ticks"]), arrays["trained_until"].max()
    length = 24.0 if clock["dated"] else scaler["window"] / 64
    periods = Periods(length, float(end // length * length), clock["timezone"], [0.0, 1.0])
    added = {
        "odds": [],
        "shrinkage": [],
        "rates": [],
        "waits": [],
        "outages": [],
        "gain": [1.0] * marks,
        "events": None,
    }
    # The old file has the slope and curvature in the timing logit, in each of 60 equal stretches.
    slope, curvature = arrays["drift"][:2, 0].reshape(2, 6, -1).sum(-1)
    stretch = (end - scaler["opened"]) / 6 / length
    wander = np.zeros((2, 1 + marks))
    wander[1, 0] = np.mean(np.diff(slope / (curvature + 1)) ** 2) / stretch
    scaler = scaler | added | {"periods": asdict(periods)}
    return settings | {"spec": spec | {"levels": 0}, "scaler": scaler}, arrays | {"wander": wander}


def state(stored: Stored) -> Contents:
    """A state's settings and arrays, as this release writes them. Old ones lack marks' totals."""
    settings, arrays = stored.settings, stored.arrays
    if stored.version > 4:
        return settings, arrays
    running, unknown = arrays["running"], np.full(len(arrays["until"]), np.nan)
    marks = [unknown] * (len(arrays["recent.sums"]) - 2)
    added = {
        "past.last": np.fmax(arrays["recent.last"], running),
        "past.totals": np.array(
            [arrays["memory.summaries.activities"] + ~np.isnan(running), *marks]
        ),
        "past.recent": unknown,
        "memory.summaries.positive": np.zeros((0, len(unknown)), np.float32),
        "memory.summaries.sizes": np.zeros((0, len(unknown)), np.float32),
        "first": np.fmin(arrays["recent.arrival"], running),
        "installed": unknown,
        "returns": np.zeros((2, 0), int),
    }
    return settings | {"attributes": {}}, arrays | added
