"""The likelihood as a part: a pure function, a NumPyro distribution and model, a log density."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jaxtyping import Float
from numpy.typing import ArrayLike
from numpyro.distributions import constraints

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.posterior import LogDensity
from gamedyn_jax.core.sharding import Devices, Workers
from gamedyn_jax.progression.data import attempt_packing
from gamedyn_jax.progression.data.packing import check_panel, measured, pack, pad_players, spec_for
from gamedyn_jax.progression.data.panel import Panel, checked_points
from gamedyn_jax.progression.inference import target as targets
from gamedyn_jax.progression.inference.distributions import with_safe_start
from gamedyn_jax.progression.inference.priors import (
    PackedPriors,
    assemble,
    constrain,
    default_priors,
    expanded,
    site_shapes,
    unconstrain,
)
from gamedyn_jax.progression.inference.starts import clear_of_walls, starting_points
from gamedyn_jax.progression.process.attempts import Visits, joint_by_attempt
from gamedyn_jax.progression.process.likelihood import (
    Data,
    joint_log_likelihood,
    player_log_likelihood,
)
from gamedyn_jax.progression.process.parameters import Parameters, check_values, conform, is_traced
from gamedyn_jax.progression.process.solver import lookahead_for
from gamedyn_jax.progression.process.spec import Spec

# Where samplers start, from the prior's mean: clear of the walls of imagined gain and cost.
START_SHIFTS = {"gain": -2.0, "cost": -4.0, "optimism": 2.0}
UNHOPEFUL_START_SHIFTS = START_SHIFTS | {"cost": -20.0}
_packed: WeakKeyDictionary[Panel, tuple[tuple, Data | Visits]] = WeakKeyDictionary()


def _pack_once(panel: Panel, spec: Spec, points: ArrayLike | None, effort: bool) -> Data | Visits:
    """Keep each panel's last packing, as a sampler asks for it again and again."""
    schedule = None if points is None else checked_points(points, panel.levels)
    precision = jax.dtypes.canonicalize_dtype(float)
    key = spec.warmup, spec.belief_weight, precision, None if schedule is None else tuple(schedule)
    if panel not in _packed or _packed[panel][0] != (key, effort):
        if spec.attempts:
            _packed[panel] = (key, effort), attempt_packing.pack(panel)
        else:
            _packed[panel] = (key, effort), pack(measured(panel, effort, schedule), spec)
    return _packed[panel][1]


def _by_player(
    function: Callable, parameters: Parameters, panel: Panel, spec: Spec, points: ArrayLike | None
) -> Array:
    if isinstance(spec, Spec):
        spec = spec.given(attempts=parameters.difficulty is not None)
    check_panel(panel, spec)
    players = len(panel.players)
    parameters = conform(parameters, spec, players, panel.levels)
    if not is_traced(parameters):
        check_values(parameters, normalised=False)
    if spec.attempts and any(v.ndim == 2 for n, v in parameters.present().items() if n != "share"):
        joint = joint_by_attempt(parameters, *attempt_packing.history(panel), spec, players)
        return joint if function is joint_log_likelihood else jax.nn.logsumexp(joint, axis=1)
    data = _pack_once(panel, spec, points, parameters.effort_effects is not None)
    lookahead = lookahead_for(spec, panel.levels - spec.warmup, parameters)
    terms = function(pad_players(parameters, data), data, spec, lookahead)
    # Slicing on the device would compile anew for every number of players.
    return terms[:players] if is_traced(terms) else jax.device_put(np.asarray(terms)[:players])


def log_likelihood(
    parameters: Parameters, panel: Panel, spec: Spec, points: ArrayLike | None = None
) -> Float[Array, " players"]:
    """Eq. 23 for each player, with the classes summed out; 0 for those still in the warm-up.

    Works under `jit`, `vmap` and `grad`. `points` replaces `panel.schedule()`. To score another
    panel on a fitted model's points and spreads, pass `model.read(panel)`.
    """
    return _by_player(player_log_likelihood, parameters, panel, spec, points)


def class_log_likelihood(
    parameters: Parameters, panel: Panel, spec: Spec, points: ArrayLike | None = None
) -> Float[Array, "players classes"]:
    """`ln(pi L)` of Eq. 24, for joint models in which the class also explains other data."""
    return _by_player(joint_log_likelihood, parameters, panel, spec, points)


def observe(name: str, parameters: Parameters, panel: Panel, spec: Spec) -> None:
    """Condition a NumPyro model on `panel`, at a site with one log-likelihood term per player."""
    numpyro.factor(name, log_likelihood(parameters, panel, spec))


def sample_parameters(
    panel: Panel, spec: Spec, priors: Mapping[str, dist.Distribution] | None = None, **given: Any
) -> Parameters:
    """Inside a NumPyro model, sample every parameter that is not `given`, at a site of its name."""
    unknown = given.keys() - set(Parameters._fields)
    if unknown:
        raise InputError(f"There is no parameter {', '.join(sorted(unknown))}.")
    spec = spec_for(panel, spec)
    with jax.ensure_compile_time_eval():
        chosen = default_priors(panel, spec, priors)
        shifts = START_SHIFTS if set(spec.expectations) == {"bounded"} else UNHOPEFUL_START_SHIFTS
        for name in chosen.keys() - {*(priors or ())}:
            if chosen[name].support is constraints.real:
                chosen[name] = with_safe_start(chosen[name], shifts.get(name, 0.0))
    sites = {
        name: numpyro.sample(name, expanded(chosen[name], shape))
        for name, shape in site_shapes(spec, panel.levels - spec.warmup).items()
        if name not in given
    }
    return assemble(sites, spec)._replace(**given)


def numpyro_model(
    panel: Panel, spec: Spec | None = None, priors: Mapping[str, dist.Distribution] | None = None
) -> None:
    """The model that `fit` estimates. Its observed site is "players"."""
    spec = spec_for(panel, spec)
    observe("players", sample_parameters(panel, spec, priors), panel, spec)


def log_density(
    panel: Panel,
    spec: Spec | None = None,
    priors: Mapping[str, dist.Distribution] | None = None,
    devices: Devices = None,
) -> LogDensity:
    """The posterior's log density, with players divided among `devices` if given.

    Where the devices span several hosts, each host passes its own players.
    """
    spec = spec_for(panel, spec)
    workers = Workers.of(devices)
    panel = measured(panel, spec.weighs_effort)
    points, spreads = workers.agreed((panel.points, panel.spreads))
    panel = replace(panel, points=points, spreads=spreads)
    steps = panel.levels - spec.warmup
    chosen = workers.agreed(PackedPriors.of(default_priors(panel, spec, priors)))
    target = targets.make_target(panel, spec, chosen, lookahead_for(spec, steps), workers)
    start = starting_points(panel, spec, np.random.default_rng(0))[0]
    start = clear_of_walls(
        start, spec, lambda at: np.asarray(log_likelihood(at, panel, spec.coarse)).sum()
    )
    position = jnp.nan_to_num(unconstrain(start, chosen, spec, steps), posinf=0, neginf=0)
    return LogDensity(
        jax.tree_util.Partial(_density, target),
        workers.agreed(position),
        lambda position: constrain(position, chosen, spec, steps)[0],
    )


@jax.jit
def _density(target: targets.Target, position: Array) -> Array:
    return targets.log_density(position, target)
