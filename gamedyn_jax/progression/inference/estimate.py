"""Parameters with their uncertainty, and how that carries over to anything computed from them."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.progression.data.packing import check_panel, decision_counts, measured
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.process.parameters import Parameters, conform
from gamedyn_jax.progression.process.solver import Lookahead, lookahead_for
from gamedyn_jax.progression.process.spec import Spec

# Draws of the normal approximation are pulled this close to the mode, and what is computed from
# them is pushed back out: the delta method. Far from the mode the approximation means nothing.
SHRINK = 0.05
# A simulation changes in jumps, as single players quit, and shorter steps than this miss them.
SIMULATED_SHRINK = 0.25


class ConvergenceWarning(UserWarning):
    """A fit stopped at its budget before it had converged."""


@dataclass(frozen=True)
class Record:
    """How a model came to be.

    Attributes:
        method: "mcmc", "map", or "given" for `Model.from_parameters`.
        problem: Why the numbers cannot be trusted yet, or None.
        players, players_in_warmup: Players given to `fit`, and those with no decision to model.
        log_evidence: The log marginal likelihood of the training panel.
        gradients, divergences: The sampler's gradient evaluations and divergent transitions.
        priors: Each prior, in words.
        fingerprint: A checksum of the training panel.
        decisions: How many decisions the training panel held, where that is known.
    """

    method: str = "given"
    problem: str | None = None
    seed: int | None = None
    players: int = 0
    players_in_warmup: int = 0
    log_evidence: float | None = None
    gradients: int = 0
    divergences: int = 0
    priors: dict[str, str] = field(default_factory=dict)
    fingerprint: int | None = None
    decisions: int = 0


def fingerprint(panel: Panel, spec: Spec) -> int:
    """A checksum of the histories in a panel, as far as `spec` reads them."""
    total = panel.levels
    for array in (
        panel.offsets,
        *(panel.losses if spec.attempts else [panel.operations]),
        panel.quit,
    ):
        total = zlib.crc32(np.asarray(array, np.float64).tobytes(), total)
    return total


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """What a `Model` holds.

    Attributes:
        parameters: The posterior mode, or the parameters given.
        draws: Parameters with leading axes `(chains, draws)`: the posterior after "mcmc", its
            normal approximation after "map", and None for given parameters.
        prior_sd: Each parameter's prior standard deviation.
        points: The schedule of the training panel, or None to use each panel's own.
        scheduled: Whether `points` were given, and are not median operations.
        spreads: The training panel's units of log efficiency by level, or None.
    """

    spec: Spec
    parameters: Parameters
    draws: Parameters | None = None
    prior_sd: Parameters | None = None
    points: np.ndarray | None = None
    scheduled: bool = False
    record: Record = field(default_factory=Record)
    spreads: np.ndarray | None = None

    def check(self, panel: Panel) -> None:
        """Refuse a panel that does not suit the model."""
        check_panel(panel, self.spec)
        conform(self.parameters, self.spec, len(panel.players), panel.levels)

    def read(self, panel: Panel) -> Panel:
        """`panel`, checked, with the points and the spreads by which the model reads it."""
        self.check(panel)
        points = self._points_for(panel)
        if self.record.method == "given":
            return measured(panel, self.parameters.effort_effects is not None, points)
        return replace(panel, points=points, spreads=self.spreads)

    def _points_for(self, panel: Panel) -> np.ndarray:
        if self.points is None or self.spec.attempts:
            return panel.schedule()
        if len(self.points) != panel.levels:
            raise InputError(
                f"The model is of a {len(self.points)}-level game, but the panel has "
                f"{panel.levels} levels. Read the panel with levels={len(self.points)}."
            )
        if panel.points is None:
            return self.points
        if not self.scheduled and not np.allclose(panel.points, self.points):
            raise InputError(
                "The model was fitted without points, so this panel's are on another scale. "
                "Read the panel without points, or fit again with them."
            )
        return panel.points

    def coarse(self) -> "Estimate":
        """The same under `spec.coarse`."""
        return replace(self, spec=self.spec.coarse)

    def lookahead_for(self, panel: Panel) -> Lookahead:
        """How to solve `panel`'s game."""
        return lookahead_for(self.spec, panel.levels - self.spec.warmup, self.parameters)

    def thinned(self, count: int, shrink: float = SHRINK) -> list[Parameters]:
        """Up to `count` evenly spaced draws; after "map", pulled toward the mode by `shrink`."""
        if self.draws is None:
            return [self.parameters]
        flat = jax.tree.map(lambda rows: rows.reshape(-1, rows.shape[-1]).astype(float), self.draws)
        if self.record.method == "map":
            flat = jax.tree.map(lambda at, rows: at + shrink * (rows - at), self.parameters, flat)
            picks = np.arange(min(count // 2 * 2, len(flat.share)))  # whole mirrored pairs
        else:
            picks = np.linspace(0, len(flat.share) - 1, min(count, len(flat.share))).astype(int)
        return [jax.tree.map(lambda rows, pick=pick: rows[pick], flat) for pick in picks]

    def typical(self, count: int) -> list[Parameters]:
        """The parameters to average a prediction over: posterior draws, or else the one point."""
        return self.thinned(count) if self.record.method == "mcmc" else [self.parameters]

    def deviations(
        self, function: Callable[[Parameters], Any], count: int, shrink: float = SHRINK
    ) -> Any:
        """How `function` departs, draw by draw, from its value at `parameters`."""
        centre = jax.device_get(function(self.parameters))
        values = jax.device_get([function(draw) for draw in self.thinned(count, shrink)])
        scale = 1 / shrink if self.record.method == "map" else 1
        return jax.tree.map(
            lambda at, *rows: (np.stack(rows).astype(float) - at) * scale, centre, *values
        )

    def posterior(self, function: Callable[[Parameters], Any], count: int) -> tuple[Any, Any]:
        """The estimate of an array that `function` computes exactly, and its value by draw."""
        centre = np.asarray(function(self.parameters), float)
        draws = centre + self.deviations(function, count)
        return draws.mean(0) if self.record.method == "mcmc" else centre, draws

    def tempered(self, probability: np.ndarray) -> np.ndarray:
        """Laplace's rule of succession: a mode claims no more certainty than its data can show."""
        if self.record.method != "map" or not self.record.decisions:
            return probability
        return (self.record.decisions * probability + 1) / (self.record.decisions + 2)

    def affordable_draws(self, panel: Panel, most: int, budget: float = 5e8) -> int:
        """How many draws of the likelihood on `panel` come to about `budget` imagined levels."""
        cost = decision_counts(panel, self.spec).sum() * self.spec.width
        cost *= 50 if self.spec.attempts else self.lookahead_for(panel).length
        return int(np.clip(budget / max(cost, 1), min(most, 8), most))


def interval(draws: np.ndarray, centre: np.ndarray) -> dict[str, np.ndarray]:
    """The central 90% along the first axis, widened if need be to hold `centre`."""
    low, high = np.quantile(draws, [0.05, 0.95], axis=0)
    return {"low": np.minimum(low, centre), "high": np.maximum(high, centre)}
