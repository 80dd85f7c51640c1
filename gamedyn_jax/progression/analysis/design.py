"""What a change to the game would do, and the points schedule that does the most."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from numpy.typing import ArrayLike
from scipy import optimize

from gamedyn_jax.core.display import progress_bar
from gamedyn_jax.core.errors import FitError, InputError
from gamedyn_jax.core.limits import check_choice, check_number
from gamedyn_jax.progression.analysis.changes import Proposal, change_table, review_table
from gamedyn_jax.progression.analysis.prospects import Simulator
from gamedyn_jax.progression.data.descriptives import quit_table
from gamedyn_jax.progression.data.panel import Panel, checked_points
from gamedyn_jax.progression.inference.estimate import Estimate, interval
from gamedyn_jax.progression.process.parameters import Parameters
from gamedyn_jax.progression.process.simulation import Cohort, Game, Outcomes, outcomes, simulate
from gamedyn_jax.progression.process.solver import Lookahead
from gamedyn_jax.progression.process.spec import Spec

QUANTITIES = ("levels", "operations")
COUNTS = ("completed", "paper")
MAX_OPTIMIZED_LEVELS = 2_000
# Each level of a review takes a simulation of its own.
REVIEWED_LEVELS, SHORTER = 5, 0.25


def _counted(found: Outcomes, count: str, warmup: Any) -> Any:
    """`(rows, 2)` levels and operations per player; `warmup` is what the warm-up adds to each."""
    stack = jnp.stack if isinstance(found.levels, Array) else np.stack
    if count == "paper":
        return stack([found.attempted_levels, found.attempted_operations], axis=1)
    return stack([found.levels + warmup[0], found.operations + warmup[1]], axis=1)


def _warmup_totals(simulator: Simulator, panel: Panel, points: np.ndarray) -> np.ndarray:
    """The warm-up's levels, and its mean operations under `points` at observed efficiencies."""
    levels = np.arange(simulator.estimate.spec.warmup)
    operations = panel.operations[panel.offsets[simulator.survivors.players][:, None] + levels]
    return np.array([len(levels), operations.mean(0) @ (points / simulator.points)[levels]])


def what_if(
    estimate: Estimate,
    panel: Panel,
    points: ArrayLike | None,
    variance_change: float,
    *,
    count: str,
    seed: int,
) -> pd.DataFrame:
    """Tables 4 and 5: levels and operations per player, as things are and after a change."""
    check_choice("count", count, COUNTS)
    variance_change = check_number("variance_change", variance_change, -1000, 1000)
    if (least := estimate.parameters.variance.min()) + variance_change <= 0:
        raise InputError(
            f"variance_change={variance_change} would leave a class without variance. "
            f"Give more than {-least:.3g}."
        )
    simulator = Simulator(estimate, panel, seed)
    changed = simulator.points if points is None else checked_points(points, panel.levels)
    scenarios = [
        (schedule, change, _warmup_totals(simulator, panel, schedule))
        for schedule, change in ((simulator.points, 0.0), (changed, variance_change))
    ]

    def before_and_after(parameters: Parameters, cohort: Cohort) -> np.ndarray:
        return np.stack(
            [
                _counted(simulator.run(parameters, cohort, schedule, change), count, warmup)
                for schedule, change, warmup in scenarios
            ]
        )

    centre, draws = simulator.posterior(before_and_after, 32)
    return change_table(QUANTITIES, centre, draws, panel.levels)


def level_review(estimate: Estimate, panel: Panel, seed: int) -> pd.DataFrame:
    """What making a level a quarter shorter gains, for those that lose the most players."""
    simulator, counts = Simulator(estimate, panel, seed), quit_table(panel)
    modelled = counts.iloc[estimate.spec.warmup :]
    excess = modelled["quit"] - modelled["reached"] * modelled["quit_rate_nearby"].fillna(0)
    chosen = excess.nlargest(REVIEWED_LEVELS).index.to_numpy()
    steps = chosen - estimate.spec.warmup
    shortened = np.arange(panel.levels) == np.append(-1, chosen)[:, None]

    def gains(parameters: Parameters, cohort: Cohort) -> np.ndarray:
        """Levels gained, and the share of the level's own quits that are spared."""
        now, *eased = (
            np.append(1, simulator.run(parameters, cohort, points).survival[-1].astype(float))
            for points in simulator.points * (1 - SHORTER * shortened)
        )
        before, after = (
            1 - each[..., 1:] / (each[..., :-1] + 1e-30) for each in (now, np.array(eased))
        )
        spared = 1 - after[np.arange(len(steps)), steps] / np.maximum(before[steps], 1e-6)
        return np.stack([(eased - now).sum(1), spared])

    (gain, spared), draws = simulator.posterior(gains, 4, most_draws=40)
    found = {
        "lost_to_difficulty": spared.clip(0, 1) * counts["quit"][chosen],
        "gain_if_eased": gain,
    }
    return review_table(panel, pd.DataFrame(found | interval(draws[:, 0], gain), index=chosen))


@dataclass(frozen=True, eq=False, repr=False)
class Design(Proposal):
    """An optimised points schedule.

    Attributes:
        points, current: The new schedule and the present one, a number for each level.
        effect: `what_if` of the new schedule, on random numbers that the search never saw.
        problem: Why the model behind it cannot be trusted yet, or None.
    """

    points: np.ndarray
    current: np.ndarray
    objective: str
    effect: pd.DataFrame
    problem: str | None = None

    def to_frame(self) -> pd.DataFrame:
        """A row per level: level, current, points, and their relative change."""
        frame = pd.DataFrame({"level": np.arange(len(self.points)) + 1, "current": self.current})
        frame = frame.assign(points=self.points, relative=self.points / self.current - 1)
        return frame.assign(converged=False) if self.problem else frame

    def _heading(self) -> tuple[str, dict[str, object]]:
        return f"Points that maximise {self.objective}", {}


@partial(jax.jit, static_argnames=("lookahead", "count", "quantities"))
def _totals_and_slopes(
    log_points: Array,
    parameters: Parameters,
    cohort: Cohort,
    warmup: Array,
    *,
    spec: Spec,
    lookahead: Lookahead,
    count: str,
    quantities: tuple[int, ...],
) -> tuple[Array, Array]:
    def totals(log_points: Array) -> tuple[Array, Array]:
        found = outcomes(simulate(parameters, cohort, Game(log_points), spec, lookahead))
        chosen = _counted(found, count, warmup)[-1, np.array(quantities)]
        return chosen, chosen

    slopes, values = jax.jacrev(totals, has_aux=True)(log_points)
    return values, slopes


def optimize_points(
    estimate: Estimate,
    panel: Panel,
    objective: str,
    max_change: float,
    floor: float | None,
    *,
    count: str,
    seed: int,
    progress: bool,
) -> Design:
    """Maximise the objective's posterior mean over schedules with the same total points."""
    check_choice("objective", objective, QUANTITIES)
    check_choice("count", count, COUNTS)
    max_change = check_number("max_change", max_change, 0, 100)
    if floor is not None:
        floor = check_number("floor", floor, 0, 100)
    spec, simulator = estimate.spec.coarse, Simulator(estimate, panel, [seed, 1])
    if simulator.steps > MAX_OPTIMIZED_LEVELS:
        raise InputError(f"optimize_points handles up to {MAX_OPTIMIZED_LEVELS:,} levels.")
    current = simulator.points[spec.warmup :]
    warmup = _warmup_totals(simulator, panel, simulator.points)
    goal = QUANTITIES.index(objective)
    quantities = (goal,) if floor is None else (goal, 1 - goal)
    cohorts = simulator.cohorts(int(np.clip(simulator.affordable // 50, 1, 2)))
    draws = estimate.typical(8)
    pairs = [
        (draws[index % len(draws)], cohorts[index % len(cohorts)])
        for index in range(max(len(draws), len(cohorts)))
    ]
    seen: dict[bytes, list[np.ndarray]] = {}

    def measure(ratio: np.ndarray) -> list[np.ndarray]:
        """The totals, and their slopes in each level's ratio of new to current points."""
        if ratio.tobytes() not in seen:
            bar.update()
            settings = {"spec": spec, "lookahead": simulator.lookahead, "count": count}
            found = [
                _totals_and_slopes(
                    np.log(current * ratio), *p, warmup, quantities=quantities, **settings
                )
                for p in pairs
            ]
            values, slopes = (np.mean(part, 0, dtype=float) for part in zip(*found, strict=True))
            if not np.isfinite(values).all() or not np.isfinite(slopes).all():
                raise FitError(f"The search stopped: expected {objective} has no finite slope.")
            seen[ratio.tobytes()] = [values, slopes / ratio]
        return seen[ratio.tobytes()]

    same, share = np.ones(simulator.steps), current / current.sum()
    lowest = max(1 - max_change, 0.01)

    def maximise(which: int, start: np.ndarray, *constraints: Any) -> np.ndarray:
        # Scaled so that the first step can cross the allowed range.
        scale = 1 / max(np.abs(slopes[which]).mean(), 1e-4 * now[which])

        def loss(ratio: np.ndarray) -> tuple[float, np.ndarray]:
            values, slopes = measure(ratio)
            return scale * (now[which] - values[which]), -scale * slopes[which]

        return optimize.minimize(
            loss,
            start,
            jac=True,
            method="SLSQP",
            bounds=optimize.Bounds(lowest * same, (1 + max_change) * same),
            constraints=[optimize.LinearConstraint(share, 1, 1), *constraints],
            options={"maxiter": 40, "ftol": 1e-4 * simulator.steps},
        ).x.clip(lowest, 1 + max_change)

    def above_floor(ratio: np.ndarray, floor: float) -> np.ndarray:
        if (reached := measure(ratio)[0][1] / now[1]) < floor - 1e-3:
            raise InputError(
                f"No schedule within max_change={max_change} keeps {QUANTITIES[1 - goal]} at "
                f"floor={floor} times its present value; the search reached {reached:.3f}. "
                "Lower the floor."
            )
        return ratio

    with progress_bar(None, "Optimising points", progress) as bar:
        now, slopes = measure(same)
        now = np.maximum(now, 1e-12)
        if floor is None:
            ratio = maximise(0, same)
        else:
            stiffness = simulator.steps / now[1]  # The search's tolerance grows with the game.
            kept = optimize.NonlinearConstraint(
                lambda ratio: stiffness * measure(ratio)[0][1],
                simulator.steps * floor,
                np.inf,
                jac=lambda ratio: stiffness * measure(ratio)[1][1],
            )
            # From below a floor that cannot be reached, the search would flounder for long.
            start = same if floor <= 1 else above_floor(maximise(1, same), floor)
            ratio = above_floor(maximise(0, start, kept), floor)
        reached = measure(ratio)[0] / now
    if reached[0] < 1 and (floor or 0) <= 1:
        ratio = same
    points = np.concatenate([simulator.points[: spec.warmup], current * ratio])
    effect = what_if(estimate, panel, points, 0.0, count=count, seed=seed)
    return Design(points, simulator.points, objective, effect, estimate.record.problem)
