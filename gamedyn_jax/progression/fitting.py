"""From a panel to a model."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, replace

import jax
import numpy as np
import numpyro.distributions as dist

from gamedyn_jax.core.checkpoint import Checkpoint
from gamedyn_jax.core.devices import lanes
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_choice, check_number
from gamedyn_jax.core.sharding import Devices, Workers
from gamedyn_jax.progression.data.cohorts import after_warmup
from gamedyn_jax.progression.data.packing import decision_counts, evidence, measured, spec_for
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.inference import diagnostics
from gamedyn_jax.progression.inference.estimate import ConvergenceWarning, Record, fingerprint
from gamedyn_jax.progression.inference.mode import Mode, find_mode
from gamedyn_jax.progression.inference.priors import (
    PackedPriors,
    default_priors,
    describe,
    parameters_at,
    prior_spread,
)
from gamedyn_jax.progression.inference.run import Budget, Run
from gamedyn_jax.progression.inference.sampling import sample
from gamedyn_jax.progression.inference.target import Target, make_target
from gamedyn_jax.progression.model import Model
from gamedyn_jax.progression.process.parameters import Parameters
from gamedyn_jax.progression.process.solver import Lookahead, lookahead_length, search_lookahead
from gamedyn_jax.progression.process.spec import Spec

MAX_LEVEL_EFFECTS, MAX_ATTEMPT_LEVELS = 5_000, 2_000
NORMAL_DRAWS = 1_000


def fit(
    panel: Panel,
    spec: Spec | None = None,
    method: str = "mcmc",
    seed: int = 0,
    progress: bool = True,
    *,
    priors: Mapping[str, dist.Distribution] | None = None,
    chains: int | None = None,
    max_draws: int = 20_000,
    max_seconds: float = 1_800,
    checkpoint: str | os.PathLike[str] | None = None,
    devices: Devices = None,
) -> Model:
    """Estimate the model: one of attempts if the panel has them, and else of completed levels.

    Classes come out in order of rising skill, or of falling variance.

    Args:
        method: "mcmc" samples until every R-hat is at most 1.01 and every bulk ESS at least 400.
            "map" stops at the posterior mode, with a normal approximation around it.
        priors: Distributions that replace those of `default_priors`, by parameter name.
        chains: 4 on a CPU and 32 on an accelerator, unless given.
        max_draws, max_seconds: Where "mcmc" gives up: draws per chain, and time after finding the
            mode. The model then says that it has not converged.
        checkpoint: A file that keeps the progress. The same call resumes from it, also with a
            larger budget.
        devices: Devices to divide the players among. Where they span several hosts, each host
            passes its own players, and all get the same model.
    """
    spec = spec_for(panel, spec)
    workers = Workers.of(devices)
    _check_request(panel, spec, method, workers)
    seed = check_number("seed", seed, 0, 2**63, whole=True)
    budget = Budget(
        check_number("chains", lanes(4, 32) if chains is None else chains, 1, 4096, whole=True),
        check_number("max_draws", max_draws, 8, 10**6, whole=True),
        check_number("max_seconds", max_seconds, 1e-3, math.inf),
    )
    scheduled, panel = panel.points is not None, measured(panel, spec.weighs_effort)
    points, steps = panel.schedule(), panel.levels - spec.warmup
    chosen = workers.agreed(PackedPriors.of(default_priors(panel, spec, priors)))
    record = Record(
        method,
        seed=seed,
        players=len(panel.players),
        players_in_warmup=int((evidence(panel, spec) == 0).sum()),
        decisions=int(decision_counts(panel, spec).sum()),
        priors={name: describe(prior) for name, prior in chosen.items()},
        fingerprint=None if workers.spans_hosts else fingerprint(panel, spec),
    )
    identity = {
        "data": [fingerprint(panel, spec), points.tolist()],
        "spec": asdict(spec),
        "seed": seed,
    }
    identity |= {"priors": record.priors, "chains": budget.chains}
    run = Run(seed, budget, Checkpoint(checkpoint, "progression", identity, workers), progress)
    # Classes may trade places unless a prior tells them apart.
    alike = all(name not in spec.names or _same_for_all(p) for name, p in chosen.items())
    try:
        target = make_target(panel, spec.coarse, chosen, search_lookahead(spec, steps), workers)
        mode = find_mode(panel, target, run)
        point = parameters_at(mode.position, chosen, spec, steps)
        while (length := lookahead_length(spec, steps, point)) > target.lookahead.length:
            target = replace(target, lookahead=Lookahead(length))
            mode = find_mode(panel, target, run, mode)
            point = parameters_at(mode.position, chosen, spec, steps)
        if method == "map":
            draws, record = _approximate(mode, target, seed, record)
        else:
            draws, record = _sample(mode, target, alike, record, run)
    finally:
        run.checkpoint.write()

    if alike:
        order = diagnostics.class_order(point, spec)
        point, draws = (diagnostics.permuted(each, order, spec) for each in (point, draws))
        # The posterior has one such mode for each way to number classes of the same kind.
        copies = math.prod(map(math.factorial, Counter(spec.expectations).values()))
        record = replace(record, log_evidence=(record.log_evidence or 0) + math.log(copies))
    if record.problem:
        warnings.warn(record.problem, ConvergenceWarning, stacklevel=2)
    spread = jax.device_get(prior_spread(chosen, spec, steps))
    point = jax.tree.map(lambda value: value.astype(float), point)
    return Model(spec, point, draws, spread, points, scheduled, record, panel.spreads)


def _check_request(panel: Panel, spec: Spec, method: str, workers: Workers) -> None:
    check_choice("method", method, ("mcmc", "map"))
    if spec.attempts:
        if panel.levels > MAX_ATTEMPT_LEVELS:
            raise InputError(
                f"A model of attempts is limited to {MAX_ATTEMPT_LEVELS:,} levels. Leave out the "
                "later ones, and give levels= to match."
            )
        return
    after_warmup(panel, spec, np.ones(panel.levels))
    if not decision_counts(panel, spec).any():
        raise InputError(
            "No player has played or quit after the warm-up, so there is nothing to model. "
            "Give Spec a smaller warmup."
        )
    if spec.level_effects and panel.levels > MAX_LEVEL_EFFECTS:
        raise InputError(
            f"Level effects are limited to {MAX_LEVEL_EFFECTS:,} levels. "
            "Use Spec(level_effects=False)."
        )
    if workers.spans_hosts and panel.points is None:
        raise InputError("A fit across hosts needs the same points on each. Give points=.")


def _same_for_all(prior: dist.Distribution) -> bool:
    return all(np.ptp(np.asarray(leaf, float)) == 0 for leaf in jax.tree.leaves(prior))


def _approximate(
    mode: Mode, target: Target, seed: int, record: Record
) -> tuple[Parameters, Record]:
    """Laplace's approximation: draws in mirrored pairs, and the evidence."""
    half = np.random.default_rng([seed, 6]).standard_normal((NORMAL_DRAWS // 2, len(mode.position)))
    shifts = np.stack([half, -half], axis=1).reshape(1, NORMAL_DRAWS, -1) @ mode.factor.T
    draws = parameters_at(mode.position + shifts, target.priors, target.spec, target.steps)
    volume = 0.5 * len(mode.position) * np.log(2 * np.pi) + np.linalg.slogdet(mode.factor)[1]
    problem = "Not converged: the search for the mode was still climbing. Try fewer classes."
    return draws, replace(
        record,
        log_evidence=float(mode.log_density + volume),
        problem=None if mode.converged else problem,
    )


def _sample(
    mode: Mode,
    target: Target,
    alike: bool,
    record: Record,
    run: Run,
) -> tuple[Parameters, Record]:
    spec = target.spec
    point = parameters_at(mode.position, target.priors, spec, target.steps)

    def draws_at(positions: np.ndarray) -> Parameters:
        draws = parameters_at(positions, target.priors, spec, target.steps)
        return diagnostics.relabelled(draws, point, spec) if alike else draws

    def mixed(positions: np.ndarray) -> tuple[bool, str]:
        r_hat, size = diagnostics.parameter_mixing(draws_at(positions), spec)
        enough = r_hat.max() <= diagnostics.MAX_R_HAT and size.min() >= diagnostics.MIN_ESS
        return bool(enough), f"R-hat up to {r_hat.max():.3f}, ESS down to {size.min():.0f}"

    found = sample(mode, target, run, mixed)
    enough, status = mixed(found.positions)
    problem = (
        f"Not converged: {status}, after {found.positions.shape[1]:,} draws per chain. "
        "Raise max_draws or max_seconds, or try fewer classes."
    )
    return draws_at(found.positions), replace(
        record,
        problem=None if enough else problem,
        log_evidence=float(found.log_evidence),
        gradients=found.gradients,
        divergences=found.divergences,
    )
