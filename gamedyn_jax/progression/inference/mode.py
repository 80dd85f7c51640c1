"""The posterior mode, and the normal approximation around it.

Every stage calls one compiled gradient. The density is rugged in `optimism`, because single
imagined paths tip from rising to falling, so the best start is followed by hops along it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import optimize

from gamedyn_jax.core.display import progress_bar
from gamedyn_jax.core.errors import FitError
from gamedyn_jax.progression.data.packing import evidence
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.inference.priors import (
    Priors,
    constrain,
    layout,
    parameters_at,
    unconstrain,
)
from gamedyn_jax.progression.inference.run import Run
from gamedyn_jax.progression.inference.starts import clear_of_walls, starting_points
from gamedyn_jax.progression.inference.target import (
    Target,
    centred,
    density_and_gradient,
    make_target,
)
from gamedyn_jax.progression.process.parameters import Parameters
from gamedyn_jax.progression.process.spec import Spec

# Imagined levels per class in the sample of players that is searched, and in the one that gives
# the curvature. All players have a say in the mode itself.
SEARCH_CELLS, CURVATURE_CELLS = 400_000, 20_000_000
# A sample may have up to four times those cells, to hold this many players.
FEWEST_PLAYERS = 300
OPTIMISM_HOPS = (-2.0, -1.0, 0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5)
# An attempt is about as much work as this many imagined levels.
ATTEMPT_CELLS = 10
# Beyond this many parameters by level, their curvature is taken to be diagonal. Those of a model of
# attempts lean on one another more, so more are kept, and the rest are probed in interleaved sets.
DENSE_EFFECTS, DENSE_ATTEMPT_EFFECTS, ATTEMPT_PROBES = 64, 1024, 61
# The least height, in log density, that counts as a wall.
WALL = 100.0


class Mode(NamedTuple):
    """A maximum in unconstrained coordinates; `factor @ factor.T` is the covariance there."""

    position: np.ndarray
    factor: np.ndarray
    log_density: float
    converged: bool


class Climber:
    """Quasi-Newton ascent of one target, on the host, in float64."""

    def __init__(self, target: Target, tick: Callable[[], Any]) -> None:
        self.target, self.tick, self.offset = target, tick, 0.0
        self.places = layout(target.spec, target.steps)
        self.units = np.concatenate(
            [np.full(at.stop - at.start, self._unit(name)) for name, at in self.places.items()]
        )

    def _unit(self, name: str) -> float:
        """A change of this parameter that moves the value of playing by about 1."""
        spec, steps = self.target.spec, float(self.target.steps)
        if spec.attempts:
            return max(1 - spec.discount, 1 / steps) if name.startswith("accomplishment") else 1
        return steps ** -(name.endswith("_trend") + 2 * name.endswith("_curvature"))

    def __call__(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        self.tick()
        value, gradient = density_and_gradient(position, self.target)
        return float(value) + self.offset, np.asarray(gradient, float)

    def centre(self, position: np.ndarray) -> None:
        """Make the density precise near `position`; stop if it is not finite there."""
        self.target, self.offset = centred(self.target, position)
        value, gradient = self(position)
        if not np.isfinite(value) or not np.isfinite(gradient).all():
            bad = [name for name, at in self.places.items() if not np.isfinite(gradient[at]).all()]
            term = "prior density" if np.isfinite(self.offset) else "log-likelihood"
            where = f"gradient for {', '.join(bad)}" if np.isfinite(value) else term
            raise FitError(f"The fit stopped: the {where} is not finite. Check priors and data.")

    def coordinates(self, parameters: Parameters) -> np.ndarray:
        """The position of `parameters`, or mid-prior wherever a prior rules them out."""
        found = unconstrain(parameters, self.target.priors, self.target.spec, self.target.steps)
        return np.nan_to_num(np.asarray(found, float), posinf=0, neginf=0)

    def curvature(self, position: np.ndarray) -> np.ndarray:
        """Minus the Hessian, by central differences of the gradient."""
        spec, effects = self.target.spec, len(self.target.spec.by_level) * self.target.steps
        most, probes = (
            (DENSE_ATTEMPT_EFFECTS, ATTEMPT_PROBES) if spec.attempts else (DENSE_EFFECTS, 1)
        )
        dense = len(position) - effects * (effects > most)

        def slope(direction: np.ndarray) -> np.ndarray:
            return (self(position - direction)[1] - self(position + direction)[1]) / 2

        matrix = np.zeros((len(position),) * 2)
        index = np.arange(len(position))
        for column, step in enumerate(0.003 * self.units[:dense]):
            matrix[:, column] = slope(step * (index == column)) / step
        matrix[:dense, dense:] = matrix[dense:, :dense].T
        for first in index[dense : dense + probes]:
            own = index[first::probes]
            matrix[own, own] = slope(0.003 * np.isin(index, own))[own] / 0.003
        return np.nan_to_num(matrix + matrix.T, posinf=0, neginf=0) / 2

    def factor(self, curvature: np.ndarray, floor: float = 0.05) -> np.ndarray:
        """A square root of the covariance, with flat and wrongly curved directions made safe."""
        values, vectors = np.linalg.eigh(curvature * np.outer(self.units, self.units))
        return self.units[:, None] * vectors / np.sqrt(np.maximum(np.abs(values), floor))

    def climb(
        self,
        start: np.ndarray,
        factor: np.ndarray,
        budget: int,
        *,
        slope: float = 0.02,
        report: Callable[[np.ndarray], Any] = np.copy,
    ) -> Mode:
        """L-BFGS in the coordinates that `factor` whitens, for about `budget` gradients.

        It stops sooner once no slope exceeds `slope`, or five iterations gain less than that.
        """

        def descent(shift: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self(start + factor @ shift)
            if not np.isfinite(value) or not np.isfinite(gradient).all():
                return 1e30, np.zeros_like(shift)
            # A wall can be 1e20 high. Taking its logarithm keeps the line search from stalling.
            drop = level - value
            if drop > 10:
                return 10 + 10 * np.log(drop / 10), -(10 / drop) * gradient @ factor
            return drop, -gradient @ factor

        def watch(intermediate_result: optimize.OptimizeResult) -> None:
            report(start + factor @ intermediate_result.x)
            drops.append(intermediate_result.fun)
            if stalled():
                raise StopIteration

        def stalled() -> bool:
            return len(drops) > 5 and drops[-6] - drops[-1] < slope

        drops: list[float] = []
        level = self(start)[0]
        if not np.isfinite(level):
            return Mode(start, factor, -np.inf, False)
        options = {"maxfun": budget, "maxcor": 40, "gtol": slope, "ftol": 1e-12, "maxls": 10}
        found = optimize.minimize(
            descent,
            0 * start,
            jac=True,
            method="L-BFGS-B",
            options=options,
            callback=watch,
        )
        settled = bool(found.jac @ found.jac < 1) or stalled()
        return Mode(start + factor @ found.x, factor, level - found.fun, settled)

    def step_off_walls(self, mode: Mode) -> np.ndarray:
        """A sound position near another sample's mode, at which the density is centred.

        There, one new player's imagined path may explode. Such a wall is exponential, so that
        quasi-Newton steps would only halve it each, and its curvature would mislead later ones.
        """
        position = mode.position
        for _ in range(20):
            self.centre(position)
            before, gradient = self(position)
            slope = gradient @ mode.factor
            step, best, gain = mode.factor @ slope / (np.linalg.norm(slope) + 1e-9), position, 0.0
            for size in 3.0 ** np.arange(-2, 5):
                if not (found := self(position + size * step)[0] - before) > gain * 1.01:
                    break
                best, gain = position + size * step, found
            if gain < WALL:
                break
            position = best
        return position

    def polish(self, position: np.ndarray, rounds: int = 6) -> tuple[Mode, np.ndarray]:
        """Climb with fresh curvature until that gains nothing. Also gives the last curvature."""
        for _ in range(rounds):
            self.centre(position)
            before = self(position)[0]
            curvature = self.curvature(position)
            mode = self.climb(position, self.factor(curvature), 150, slope=0.005)
            position = mode.position
            if mode.log_density - before < 0.02:
                return mode._replace(converged=True), curvature
        return mode, curvature


def _search(climber: Climber, starts: list[Parameters]) -> Mode:
    """The best of the starts, improved by hops in each class's optimism."""
    spec, steps = climber.target.spec, climber.target.steps
    found = []
    for rough in starts:
        sound = clear_of_walls(rough, spec, lambda at: climber(climber.coordinates(at))[0])
        start = climber.coordinates(sound)
        climber.centre(start)
        found.append(climber.climb(start, climber.factor(climber.curvature(start), 1.0), 150))
    best = max(found, key=lambda mode: mode.log_density)
    rugged = np.flatnonzero(np.array(spec.biased) & ~np.array(spec.rational))
    for _ in range(3 if len(rugged) else 0):
        best = base = climber.polish(best.position, rounds=2)[0]
        for index in rugged[: 1 if spec.shared_tastes else None]:
            here = parameters_at(best.position, climber.target.priors, spec, steps)
            own = (np.arange(spec.classes) == index) | bool(spec.shared_tastes)
            for optimism in (*OPTIMISM_HOPS, *(here.optimism[index] + np.array([-0.3, 0.3]))):
                # Less optimism means more imagined operations, so start at a lower cost.
                hop = here._replace(
                    optimism=np.where(own, optimism, here.optimism),
                    cost=here.cost - 3 * own * max(here.optimism[index] - optimism, 0),
                )
                mode = climber.climb(climber.coordinates(hop), base.factor, 40)
                if abs(mode.log_density - best.log_density + 1) < 1 and not mode.converged:
                    mode = climber.climb(mode.position, base.factor, 60)
                best = max(best, mode, key=lambda mode: mode.log_density)
        if best.log_density < base.log_density + 0.1:
            break
    return best


def _explore(panel: Panel, target: Target, seed: int, tick: Callable[[], Any]) -> tuple[Mode, bool]:
    """Search on samples of the players. Also says whether the result is `target`'s own mode."""
    spec, rng = target.spec, np.random.default_rng(seed)
    counts = evidence(panel, spec)
    order = rng.permutation(np.flatnonzero(counts))
    cells = counts[order].cumsum() * (ATTEMPT_CELLS if spec.attempts else target.lookahead.length)

    def sample(budget: float, paths: int) -> tuple[Panel, Climber]:
        # Rational classes make do with few paths: enough to tell the modes apart.
        rough = replace(spec, rational_paths=paths) if any(spec.rational) else spec
        usual, most = np.searchsorted(cells, np.array([1, 4]) * budget * spec.classes / rough.width)
        size = max(usual, min(most, FEWEST_PLAYERS), FEWEST_PLAYERS // 10)
        part = panel.select(np.sort(order[:size])) if size < len(order) else panel
        if part is panel and rough == spec and not target.workers.devices:
            return part, Climber(target, tick)
        return part, Climber(make_target(part, rough, target.priors, target.lookahead), tick)

    part, climber = sample(SEARCH_CELLS, paths=2)
    mode = _search(climber, starting_points(part, spec, rng))
    part, climber = sample(CURVATURE_CELLS, paths=min(spec.rational_paths, 4))
    exact = part is panel and climber.target.spec == spec and not target.workers.devices
    mode, curvature = climber.polish(climber.step_off_walls(mode), rounds=6 if exact else 2)
    # The curvature that a sample adds to the prior's, scaled up, stands for all the players'.
    if (scale := target.workers.total(counts.sum()) / evidence(part, spec).sum()) != 1:
        prior = np.diag(_prior_curvature(mode.position, target.priors, spec, target.steps))
        curvature = prior + scale * (curvature - prior)
    return mode._replace(factor=climber.factor(curvature)), exact


@partial(jax.jit, static_argnames="steps")
def _prior_curvature(position: jax.Array, priors: Priors, spec: Spec, steps: int) -> jax.Array:
    """Minus the diagonal of the log prior's Hessian, for priors independent by coordinate."""
    slope = jax.grad(lambda at: constrain(at, priors, spec, steps)[1])
    return -jax.jvp(slope, (position,), (0 * position + 1,))[1]


def find_mode(
    panel: Panel,
    target: Target,
    run: Run,
    near: Mode | None = None,
) -> Mode:
    """The mode of `target`, which holds `panel`; by a full search, or else from `near`.

    The panel needs `points`, so that samples of its players share them.
    """
    stage = f"mode{target.lookahead.length}"
    mode, final = run.checkpoint.recall(
        stage, (near or Mode(np.zeros(0), np.zeros(0), 0.0, False), False)
    )
    with progress_bar(None, "Finding the mode", run.progress) as bar:
        if not len(mode.position):
            mode, final = target.workers.agreed(_explore(panel, target, run.seed, bar.update))
            run.checkpoint.keep(stage, (mode, final))
        if not final:
            whole = Climber(target, bar.update)
            start = whole.step_off_walls(mode)

            def keep(position: np.ndarray) -> None:
                run.checkpoint.keep(stage, (mode._replace(position=position), False))

            # A gentler slope than this promises less than the density's own rounding.
            slope = np.sqrt(abs(whole.offset) * np.finfo(target.offset.dtype).eps / 2)
            mode = whole.climb(start, mode.factor, 300, slope=max(slope, 0.1), report=keep)
            run.checkpoint.keep(stage, (mode, True))
    return mode
