"""The posterior, by NumPyro's Hamiltonian Monte Carlo in the coordinates of a learned transport.

The host drives one compiled step at a time, with random numbers that depend on the step alone, so
a resumed fit gives the same draws as one that was never interrupted.
"""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo
from scipy import optimize, special

from gamedyn_jax.core import devices
from gamedyn_jax.core.display import progress_bar
from gamedyn_jax.core.errors import FitError
from gamedyn_jax.progression.inference.mode import Mode
from gamedyn_jax.progression.inference.run import Run
from gamedyn_jax.progression.inference.target import (
    Target,
    centred,
    density_and_gradient,
    log_density,
    side_by_side,
)
from gamedyn_jax.progression.inference.transport import (
    OPTIMIZER,
    Transport,
    learn,
    new_transport,
    normal_transport,
    push,
)

LEARNING_STEPS, LEARNING_RATE = 1500, 0.02
# Further steps that leave the transport as it is, and give draws to start chains and bridge from.
FROZEN_STEPS, NORMAL_PROPOSALS = 100, 200
WARMUP, ACCEPTANCE, TRAJECTORY = 80, 0.7, 2.0
MAX_LEAPFROG_STEPS = 64


class Leapfrog(NamedTuple):
    """The length of a step, and how many make a trajectory."""

    size: float
    steps: int


class Sample(NamedTuple):
    """`(chains, draws, coordinates)` positions, and what they cost."""

    positions: np.ndarray
    log_evidence: float
    gradients: int
    divergences: int


def _learn_transport(
    mode: Mode, target: Target, run: Run, spent: Callable[[], float]
) -> tuple[Transport, np.ndarray, np.ndarray]:
    """The transport, and independent draws `z` from it with their log weights."""
    seed, budget, checkpoint, progress = run
    transport = new_transport(mode, target, np.random.default_rng([seed, 2]))
    pairs, size = devices.lanes(4, 16), len(mode.position)

    def noise(step: int) -> np.ndarray:
        half = np.random.default_rng([seed, 3, step]).standard_normal((pairs, size))
        return np.concatenate([half, -half])

    blank = 0, 0.0, transport, OPTIMIZER.init(transport.layers), np.zeros(0)
    step, done, transport, state, weights = checkpoint.recall("transport", blank)
    step, done = int(step), float(done)
    with progress_bar(100, "Learning the posterior's shape", progress) as bar:
        while len(weights) < 2 * pairs * FROZEN_STEPS:
            # A short time budget hurries the schedule.
            late = spent()
            if len(weights) >= budget.chains and late > 0.5:
                break
            done = max(done, step / LEARNING_STEPS, 4 * (late - 0.15))
            rate = LEARNING_RATE * min(1, (step + 1) / 30) * max(1 - done, 0)
            transport, state, found = learn(transport, state, noise(step), rate, target)
            found, step = np.asarray(found), step + 1
            weights = np.append(weights, found) if rate == 0 else weights
            checkpoint.keep("transport", (step, done, transport, state, weights))
            bar.update(int(100 * min(done, 1)) - bar.n)
    frozen = range(step - len(weights) // (2 * pairs), step)
    return transport, np.concatenate([noise(index) for index in frozen]), weights


def _normal_proposals(
    mode: Mode, target: Target, run: Run
) -> tuple[Transport, np.ndarray, np.ndarray]:
    """The same with no flow, for a posterior of attempts, which is nearly normal as it is."""
    shape = max(NORMAL_PROPOSALS, run.budget.chains), len(mode.position)
    z = np.random.default_rng([run.seed, 3]).standard_normal(shape)
    density = [density_and_gradient(at, target)[0] for at in mode.position + z @ mode.factor.T]
    weights = np.array(density, float) + 0.5 * (z * z).sum(1)
    return normal_transport(mode), z, np.nan_to_num(weights, nan=-1e30, neginf=-1e30)


@jax.jit
@jax.default_matmul_precision("highest")
def _transition(
    chains: ParamInfo, keys: Array, leapfrog: Leapfrog, transport: Transport, target: Target
) -> tuple[ParamInfo, Array, Array, Array]:
    """One trajectory for every chain: new states, positions, acceptance and divergence."""

    def potential(z: Array) -> Array:
        position, volume = push(transport, z)
        return -log_density(position, target) - volume

    def advance(chain: tuple[ParamInfo, Array]) -> tuple[ParamInfo, Array, Array, Array]:
        begin, kernel = hmc(potential, algo="HMC")
        state = begin(
            chain[0],
            num_warmup=0,
            step_size=leapfrog.size,
            adapt_step_size=False,
            adapt_mass_matrix=False,
            num_steps=leapfrog.steps,
            trajectory_length=None,
            rng_key=jax.random.wrap_key_data(chain[1], impl="threefry2x32"),
        )
        state = kernel(state)
        moved = ParamInfo(state.z, state.potential_energy, state.z_grad)
        return moved, push(transport, state.z)[0], state.accept_prob, state.diverging

    return side_by_side(advance, (chains, keys), target)


def _on_all_cores(
    chains: tuple[ParamInfo, np.ndarray], leapfrog: Leapfrog, transport: Transport, target: Target
) -> Any:
    """`_transition` on equal shares of the chains, in a thread each. The draws are the same."""
    count = 1 if target.workers.devices else math.gcd(len(chains[1]), devices.threads())
    shares = [jax.tree.map(lambda x, i=i: np.split(x, count)[i], chains) for i in range(count)]
    moved = devices.side_by_side(
        lambda share: jax.device_get(_transition(*share, leapfrog, transport, target)), shares
    )
    return jax.tree.map(lambda *parts: np.concatenate(parts), *moved)


def sample(
    mode: Mode,
    target: Target,
    run: Run,
    mixed: Callable[[np.ndarray], tuple[bool, str]],
) -> Sample:
    """Draw until `mixed` accepts the positions, or the budget is spent."""
    from blackjax.adaptation.step_size import dual_averaging_adaptation

    (seed, budget, checkpoint, progress), began = run, time.monotonic()

    def spent() -> float:
        """The share of the time that has gone, by the first host's clock."""
        return float(target.workers.agreed(np.float32(time.monotonic() - began))) / budget.seconds

    target, offset = centred(target, mode.position)
    if target.spec.attempts:
        transport, proposals, weights = _normal_proposals(mode, target, run)
    else:
        transport, proposals, weights = _learn_transport(mode, target, run, spent)
    if weights.max() <= -1e29:
        raise FitError("The fit stopped: the posterior density is not finite around its mode.")
    sound = np.argsort(-weights)[: max(len(weights) * 9 // 10, 1)]
    z = proposals[np.random.default_rng([seed, 4]).choice(sound, budget.chains)]
    # From an infinite potential, the first, vanishing step is always taken: it sets up the chains.
    chains = ParamInfo(z, np.full(budget.chains, np.inf), np.zeros_like(z))
    history = np.zeros((0, budget.chains, z.shape[1] + 1), transport.centre.dtype)
    begin, tune, settle = dual_averaging_adaptation(ACCEPTANCE)
    blank = chains, 0.5, begin(0.1), np.zeros(3, int), history
    chains, size, tuning, counters, history = checkpoint.recall("chains", blank)
    size, (turn, gradients, divergences), drawn = float(size), counters.tolist(), len(history)
    # Each length compiles the diagnostics anew, so checks are few.
    checks = set(np.round(max(2000 // budget.chains, 100) * 1.3 ** np.arange(50)).astype(int))

    with progress_bar(None, "Sampling", progress) as bar:
        while drawn < 8 or (drawn < budget.draws and spent() < 1):
            if drawn in checks:
                enough, status = mixed(history[:drawn, :, :-1].swapaxes(0, 1))
                bar.set_postfix_str(status)
                if enough:
                    break
            if 3 < turn < WARMUP and spent() > 0.8:
                turn = WARMUP
            rng = np.random.default_rng([seed, 5, turn])
            # Random lengths avoid periodic orbits; the odd short step gets through tight spots.
            caution = np.exp(-2.5 * rng.random() ** 4)
            count = np.ceil(TRAJECTORY * rng.uniform(0.4, 1.4) / (size * caution**0.5))
            count, step = (
                (int(min(count, MAX_LEAPFROG_STEPS)), size * caution) if turn else (1, 1e-9)
            )
            keys = rng.integers(2**32, size=(budget.chains, 2), dtype=np.uint32)
            chains, positions, accepted, diverged = _on_all_cores(
                (chains, keys), Leapfrog(float(step), count), transport, target
            )
            if turn >= WARMUP:
                if drawn == len(history):
                    history = np.resize(history, (2 * drawn + 64, *history.shape[1:]))
                weight = 0.5 * (chains.z**2).sum(1) - chains.potential_energy
                history[drawn] = np.column_stack([positions, weight])
                drawn, divergences = drawn + 1, divergences + int(diverged.sum())
            elif turn:
                tuning = tune(tuning, float(accepted.mean()))
                size = float(settle(tuning) if turn == WARMUP - 1 else np.exp(tuning.log_step_size))
            turn, gradients = turn + 1, gradients + count * budget.chains
            counters = np.array([turn, gradients, divergences])
            checkpoint.keep("chains", (chains, size, tuning, counters, history[:drawn]))
            bar.update()

    constant = 0.5 * z.shape[1] * np.log(2 * np.pi) + np.linalg.slogdet(mode.factor)[1] + offset
    evidence = bridge(history[:drawn, :, -1].ravel().astype(float), weights) + constant
    return Sample(history[:drawn, :, :-1].swapaxes(0, 1), evidence, gradients, divergences)


def bridge(posterior: np.ndarray, proposed: np.ndarray) -> float:
    """The log normalising constant by bridge sampling, from log weights of both kinds of draw."""

    def imbalance(constant: Any) -> float:
        inward = special.logsumexp(special.log_expit(proposed - constant), b=1 / len(proposed))
        outward = special.logsumexp(special.log_expit(constant - posterior), b=1 / len(posterior))
        return float(inward - outward)

    ends = posterior.min(), posterior.max(), proposed.max()
    return float(optimize.brentq(imbalance, min(ends) - 50, max(ends) + 50, maxiter=500))
