"""What simulation says about new players and about those still playing."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd

from gamedyn_jax.progression.analysis.summaries import memberships
from gamedyn_jax.progression.data.cohorts import (
    after_warmup,
    make_cohort,
    mirrored_shocks,
    new_players,
)
from gamedyn_jax.progression.data.descriptives import observed_survival
from gamedyn_jax.progression.data.packing import pack, survivors_by_level
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.inference.estimate import SIMULATED_SHRINK, Estimate, interval
from gamedyn_jax.progression.process.beliefs import Beliefs
from gamedyn_jax.progression.process.parameters import Parameters
from gamedyn_jax.progression.process.simulation import (
    Cohort,
    Game,
    Outcomes,
    simulate_outcomes,
    simulate_paths,
)
from gamedyn_jax.progression.process.solver import TILE

# Imagined levels that one simulated answer may take: a few seconds of one core.
BUDGET = 2e8


class Simulator:
    """Cohorts of new players for one estimate and panel, in batches of one shape."""

    def __init__(self, estimate: Estimate, panel: Panel, seed: int | list[int]) -> None:
        estimate = self.estimate = estimate.coarse()
        panel = estimate.read(panel)
        self.points = panel.schedule()
        self.spreads = 1.0 if panel.spreads is None else panel.spreads[estimate.spec.warmup :]
        self.lookahead = estimate.lookahead_for(panel)
        self.survivors = after_warmup(panel, estimate.spec, self.points)
        self.steps = panel.levels - estimate.spec.warmup
        self.rng = np.random.default_rng(seed)
        cost = estimate.spec.width * self.steps * self.lookahead.length
        self.paths = 8 * TILE if cost < 20_000 else TILE
        self.affordable = int(BUDGET / (cost * self.paths))

    def cohorts(self, count: int) -> list[Cohort]:
        """Fresh batches of paths."""
        return [
            new_players(self.survivors, self.steps, self.paths, self.rng)._replace(
                spreads=self.spreads
            )
            for _ in range(count)
        ]

    def run(
        self, parameters: Parameters, cohort: Cohort, points: Any = None, change: float = 0.0
    ) -> Outcomes:
        """One batch's outcomes, under other points or another variance if given."""
        spec = self.estimate.spec
        log_points = np.log(self.points if points is None else points)[spec.warmup :]
        found = simulate_outcomes(
            parameters, cohort, Game(log_points, float(change)), spec, self.lookahead
        )
        return jax.device_get(found)

    def posterior(
        self, function: Callable[[Parameters, Cohort], Any], batches: int, most_draws: int = 100
    ) -> Any:
        """The expectation of `function`, and its value by posterior draw.

        Many batches fix the value at the mode; draws share one batch and add their departures.
        """
        cohorts = self.cohorts(int(np.clip(self.affordable, 4, batches)))
        values = [function(self.estimate.parameters, cohort) for cohort in cohorts]
        centre = jax.tree.map(lambda *rows: np.mean(rows, axis=0, dtype=float), *values)
        count = int(np.clip(self.affordable, 20, most_draws))
        departures = self.estimate.deviations(
            lambda draw: function(draw, cohorts[0]), count, SIMULATED_SHRINK
        )
        draws = jax.tree.map(np.add, centre, departures)
        if self.estimate.record.method == "mcmc":
            centre = jax.tree.map(lambda rows: rows.mean(0), draws)
        return centre, draws


def survival_table(
    panel: Panel, warmup: int, predicted: np.ndarray, draws: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    """Observed and predicted survival, with the range that a panel of this size would show."""
    players, predicted = (panel.completed >= warmup).sum(), predicted.clip(0, 1)
    replicas = rng.binomial(players, np.resize(draws.clip(0, 1), (1000, len(predicted)))) / players
    return observed_survival(panel, warmup).assign(
        predicted=predicted, **interval(replicas, predicted)
    )


def survival(estimate: Estimate, panel: Panel, seed: int) -> pd.DataFrame:
    """Figure 2a."""
    simulator = Simulator(estimate, panel, seed)
    predicted, draws = simulator.posterior(
        lambda parameters, cohort: simulator.run(parameters, cohort).survival[-1], 16
    )
    return survival_table(panel, estimate.spec.warmup, predicted, draws, simulator.rng)


def class_survival(estimate: Estimate, panel: Panel, seed: int) -> dict[str, np.ndarray]:
    """Figure 2b: `(steps, classes)` predicted, low and high."""
    simulator = Simulator(estimate, panel, seed)
    predicted, draws = simulator.posterior(
        lambda parameters, cohort: simulator.run(parameters, cohort).survival[:-1].T, 16
    )
    return {"predicted": predicted.clip(0, 1)} | interval(draws.clip(0, 1), predicted.clip(0, 1))


def outlook(estimate: Estimate, panel: Panel, seed: int) -> pd.DataFrame:
    """For each active player, the chance of quitting next and the expected levels still to come."""
    panel = estimate.read(panel)
    spec, points, lookahead = estimate.spec.coarse, panel.schedule(), estimate.lookahead_for(panel)
    steps, log_points = panel.levels - spec.warmup, np.log(points[spec.warmup :])
    waiting, completed = panel.active & ~panel.finished, panel.completed
    modelled = waiting & (completed >= spec.warmup)
    totals = np.where(modelled, 0.0, np.nan) * np.ones((2, 1))
    if modelled.any():
        cost = modelled.sum() * spec.width * steps * lookahead.length
        paths = int(np.clip(2 * BUDGET / cost, 4, 256))
        draws = estimate.typical(min(paths // 2, 16))
        repeats = 2 * (paths // len(draws) // 2)
        data, rng = pack(panel, spec, points), np.random.default_rng(seed)
        for parameters in draws:
            weights = memberships(parameters, data, spec, lookahead, len(waiting))
            for cohort, real in _resuming(panel, estimate, modelled, repeats, rng):
                play = np.asarray(
                    simulate_paths(parameters, cohort, Game(log_points), spec, lookahead).play
                )
                first, player = cohort.first_step[:real], cohort.origin[:real]
                quits = 1 - play[:, first - 1, np.arange(real)]
                left = play[..., :real].cumprod(1, dtype=float).sum(1) - (first - 1)
                for total, values in zip(totals, (quits, left), strict=True):
                    np.add.at(total, player, (weights[:, player] * values).sum(0))
        totals /= repeats * len(draws)
    frame = {"player": panel.players, "level": completed + 1}
    frame |= {"p_quit": totals[0], "levels_left": totals[1]}
    return pd.DataFrame(frame)[waiting].reset_index(drop=True)


def _resuming(
    panel: Panel,
    estimate: Estimate,
    chosen: np.ndarray,
    repeats: int,
    rng: np.random.Generator,
) -> Iterator[tuple[Cohort, int]]:
    """Batches of paths from where the chosen players stand, and how many of each are real."""
    spec, completed, found = estimate.spec, panel.completed, []
    for level, players, beliefs in survivors_by_level(panel, spec, panel.schedule()):
        here = chosen[players] & (completed[players] == level)
        found.append([players[here], *(field[here] for field in beliefs)])
    players, *fields = map(np.concatenate, zip(*found, strict=True))
    batch = TILE * (1 if any(spec.rational) else 5)
    rows = np.repeat(np.arange(len(players)), repeats)
    for first in range(0, len(rows), batch):
        own = rows[np.minimum(np.arange(first, first + batch), len(rows) - 1)]
        cohort = make_cohort(
            Beliefs(*(field[own] for field in fields)),
            completed[players[own]] + 1 - spec.warmup,
            players[own],
            mirrored_shocks(panel.levels - spec.warmup, batch, rng),
        )
        yield cohort, min(batch, len(rows) - first)
