"""Weakly informative priors, and the unconstrained coordinates that they define."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to
from scipy import special

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.progression.data.descriptives import attempt_table
from gamedyn_jax.progression.data.packing import log_efficiency, measured, spec_for
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.inference.distributions import LogExponential
from gamedyn_jax.progression.process.parameters import Parameters
from gamedyn_jax.progression.process.spec import Spec

Priors = Mapping[str, dist.Distribution]
LEVEL_EFFECT_SCALE = 0.3


def site_shapes(spec: Spec, steps: int) -> dict[str, tuple[int]]:
    """The shape of each sampled quantity. `optimism` covers only the classes that have one."""
    shapes = {name: (spec.classes,) for name in spec.names}
    if "optimism" in shapes:
        shapes["optimism"] = (sum(spec.biased),)
    shapes |= dict.fromkeys(spec.shared, (1,))
    if spec.classes == 1:
        del shapes["share"]
    return shapes | {n: (len(spec.entries(n, steps)),) for n in (*spec.common, *spec.by_level)}


def default_priors(
    panel: Panel, spec: Spec, priors: Mapping[str, dist.Distribution] | None = None
) -> dict[str, dist.Distribution]:
    """A distribution for each parameter of `spec`, with those in `priors` replacing the defaults.

    The defaults are stated in utility units, where the decision's noise has scale 1. The panel
    only sets the scale of operations and efficiency, or the overall rates of winning and quitting.
    A distribution may be scalar, or have the parameter's shape.
    """
    spec = spec_for(panel, spec)
    defaults = _for_attempts(panel, spec) if spec.attempts else _for_levels(panel, spec)
    shapes = site_shapes(spec, panel.levels - spec.warmup)
    for name, prior in (priors or {}).items():
        if name not in shapes:
            raise InputError(f"priors names {name!r}, but this spec has only {', '.join(shapes)}.")
        if not isinstance(prior, dist.Distribution) or prior.shape() not in ((), shapes[name]):
            raise InputError(
                f"The prior of {name} must be a NumPyro distribution of shape () or {shapes[name]}."
                + " For one by class, give Spec shared_tastes=False." * (name in spec.shared)
            )
    if priors and "share" in priors and priors["share"].support is not constraints.simplex:
        raise InputError("The prior of share must be on the simplex, as a Dirichlet is.")
    return {name: (priors or {}).get(name, defaults[name]) for name in shapes}


def steady_play(quit_rate: Any, discount: float) -> tuple[Any, Any]:
    """The utility of a level, and of the ending, at which players always quit at this rate."""
    value = -special.ndtri(quit_rate)
    worth = value * (1 - quit_rate) + np.exp(-(value**2) / 2) / np.sqrt(2 * np.pi)
    return value - discount * worth, worth


def _for_attempts(panel: Panel, spec: Spec) -> Priors:
    untried = panel.quit & (panel.losses.unfinished == 0)
    level, ending = steady_play((untried.sum() + 0.5) / (len(panel) + 1), spec.discount)
    tried = attempt_table(panel).dropna()
    ease = special.logit((tried["wins"] + 1) / (tried["attempts"] + 2)).mean()
    # A level's utility counts in the value of playing as often as a player looks levels ahead.
    unit = max(1 - spec.discount, 1 / panel.levels)
    return _attempt_defaults(spec, float(level), float(ending), float(np.nan_to_num(ease)), unit)


@jax.jit
def _attempt_defaults(spec: Spec, level: Any, ending: Any, ease: Any, unit: Any) -> Priors:
    priors = {
        "share": dist.Dirichlet(jnp.full(spec.classes, 4.0)),
        "skill": dist.Normal(0.0, 0.7),
        "skill_spread": dist.LogNormal(-0.7, 0.5),
        "difficulty": dist.Normal(-ease, 1.5),
        "practice": dist.Normal(0.0, 0.5),
        "accomplishment": dist.Normal(level, 0.7 * unit),
        "accomplishment_trend": dist.Normal(0.0, 0.7 * unit),
        "completion": dist.Normal(ending, 1.0),
        "frustration": dist.Normal(0.5, 0.7),
        "frustration_trend": dist.Normal(0.0, 0.7),
        "discouragement": dist.Normal(0.0, 0.5),
        "patience_spread": dist.LogNormal(-1.2, 0.5),
        "retry_spread": dist.LogNormal(-0.9, 0.5),
        "affinity": dist.Normal(0.0, 0.5),
        "level_effects": dist.Logistic(0.0, 0.12),
        "retry_effects": dist.Logistic(0.0, 0.12),
    }
    return PackedPriors.of(priors)


def _for_levels(panel: Panel, spec: Spec) -> Priors:
    panel = measured(panel, spec.weighs_effort)
    steps, points = panel.levels - spec.warmup, panel.schedule()
    efficiency = log_efficiency(panel, points)[panel.level >= spec.warmup]
    typical = float(efficiency.mean()) if len(efficiency) else 0.0
    # The line through a typical player's log operations, by step.
    log_operations = np.log(points[spec.warmup :]) - typical
    centred = np.arange(steps) - (steps - 1) / 2
    growth = float(centred @ log_operations / max(centred @ centred, 1))
    start = float(log_operations.mean() - growth * (steps + 1) / 2)
    if spec.trends == "none":
        start = float(log_operations.mean())
    return _defaults(spec, steps, typical, start, growth)


@jax.jit
def _defaults(spec: Spec, steps: Any, typical: Any, start: Any, growth: Any) -> Priors:
    gain_power, cost_power = (0, 1) if spec.utility == "log" else (1, 2)
    priors = {
        "share": dist.Dirichlet(jnp.full(spec.classes, 2.0)),
        "gain": LogExponential(-gain_power * start, 1.0),
        "gain_trend": LogExponential(-gain_power * growth, 3 / steps),
        "gain_curvature": dist.Normal(0.0, 2 / steps**2),
        "cost": LogExponential(-cost_power * start, 1.0),
        "cost_trend": LogExponential(-cost_power * growth, 3 / steps),
        "cost_curvature": dist.Normal(0.0, 2 / steps**2),
        "accomplishment": dist.Normal(0.0, 1.0),
        "accomplishment_trend": dist.Normal(0.0, 1 / steps),
        "accomplishment_curvature": dist.Normal(0.0, 1 / steps**2),
        "completion": dist.Normal(0.0, 2.0),
        "optimism": dist.Normal(0.0, 2.0),
        "variance": dist.InverseGamma(2.5, 0.75),
        "baseline": dist.Normal(typical / 2, 1 + jnp.abs(typical) / 2),
        "persistence": dist.Normal(0.4, 0.3),
        "level_effects": dist.Normal(0.0, LEVEL_EFFECT_SCALE),
        "effort_effects": dist.Normal(0.0, 0.3),
        "typical_efficiency": dist.Normal(typical, 0.05),
    }
    return PackedPriors.of(priors)


def _by_name(tree: Any) -> Any:
    """`tree` with each distribution replaced by a dictionary of its numbers."""

    def is_distribution(node: Any) -> bool:
        return isinstance(node, dist.Distribution)

    def fields(node: Any) -> Any:
        if not is_distribution(node):
            return node
        names = sorted(node.gather_pytree_data_fields())
        return {name: _by_name(vars(node).get(name)) for name in names}

    return jax.tree.map(fields, tree, is_leaf=is_distribution)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PackedPriors(Mapping):
    """Priors with their numbers in order of name.

    NumPyro's own order changes from one process to the next, which would mix up the numbers that
    hosts exchange and defeat the compilation cache.
    """

    numbers: list
    structure: Any = field(metadata={"static": True})
    order: tuple[int, ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, priors: Priors) -> "PackedPriors":
        """Pack a dictionary of distributions."""
        leaves, structure = jax.tree.flatten(dict(priors))
        order = jax.tree.leaves(_by_name(jax.tree.unflatten(structure, range(len(leaves)))))
        return cls([leaves[index] for index in order], structure, tuple(order))

    def unpacked(self) -> dict[str, dist.Distribution]:
        """The dictionary again."""
        leaves = [self.numbers[place] for place in np.argsort(self.order)]
        return jax.tree.unflatten(self.structure, leaves)

    def __getitem__(self, name: str) -> dist.Distribution:
        return self.unpacked()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.unpacked())

    def __len__(self) -> int:
        return len(self.unpacked())


def describe(prior: dist.Distribution) -> str:
    """A prior's family and numbers, for the record of a fit."""
    numbers = [
        f"{name}={np.asarray(leaf, float).round(6).tolist()}"
        for name, value in _by_name(prior).items()
        for leaf in jax.tree.leaves(value)
    ]
    return f"{type(prior).__name__}({', '.join(numbers)})"


def expanded(prior: dist.Distribution, shape: tuple[int]) -> dist.Distribution:
    """A prior as one event of this shape."""
    return prior if prior.event_shape else prior.expand(shape).to_event(1)


@partial(jax.jit, static_argnames="steps")
def prior_spread(priors: Priors, spec: Spec, steps: int) -> Parameters:
    """Each parameter's prior standard deviation; NaN where its distribution gives none."""
    spread = {name: jnp.full(shape, jnp.nan) for name, shape in site_shapes(spec, steps).items()}
    for name, prior in priors.items():
        with suppress(NotImplementedError):
            spread[name] = jnp.broadcast_to(jnp.sqrt(prior.variance), spread[name].shape)
    return assemble(spread, spec)


def assemble(sites: Mapping[str, Any], spec: Spec) -> Parameters:
    """Parameters from sampled quantities, which may have leading axes."""
    fields = {name: sites[name] for name in Parameters._fields if name in sites}
    if spec.classes == 1 and (own := [name for name in spec.names if name in sites]):
        fields["share"] = jnp.ones_like(sites[own[-1]])
    if "optimism" in fields and not all(spec.biased):
        biased = np.array(spec.biased)
        own = fields["optimism"][..., np.maximum(biased.cumsum() - 1, 0)]
        fields["optimism"] = own * np.broadcast_to(biased, own.shape)
    for name in fields.keys() & spec.shared:
        fields[name] = jnp.repeat(fields[name], spec.classes, axis=-1)
    return Parameters(**fields)


def layout(spec: Spec, steps: int) -> dict[str, slice]:
    """Where each quantity lies in a vector of unconstrained coordinates."""
    places, end = {}, 0
    for name, (size,) in site_shapes(spec, steps).items():
        places[name] = slice(end, end := end + size - (name == "share"))
    return places


def constrain(position: Array, priors: Priors, spec: Spec, steps: int) -> tuple[Parameters, Array]:
    """The parameters at a vector of coordinates, and the log prior density of that vector."""
    sites, density = {}, jnp.zeros(())
    for name, place in layout(spec, steps).items():
        prior = expanded(priors[name], site_shapes(spec, steps)[name])
        transform = biject_to(prior.support)
        sites[name] = transform(position[place])
        density += transform.log_abs_det_jacobian(position[place], sites[name])
        density += prior.log_prob(sites[name])
    return assemble(sites, spec), density


@partial(jax.jit, static_argnames="steps")
def unconstrain(parameters: Parameters, priors: Priors, spec: Spec, steps: int) -> Array:
    """The coordinates of these parameters; not finite where a prior rules a value out."""
    sites = parameters.present()
    if "optimism" in sites:
        sites["optimism"] = sites["optimism"][np.array(spec.biased)]
    sites |= {name: sites[name].mean(keepdims=True) for name in spec.shared}
    return jnp.concatenate(
        [
            biject_to(expanded(priors[name], shape).support).inv(sites[name])
            for name, shape in site_shapes(spec, steps).items()
        ]
    )


@partial(jax.jit, static_argnames="steps")
def _constrain_all(positions: Array, priors: Priors, spec: Spec, steps: int) -> Parameters:
    return jax.vmap(lambda position: constrain(position, priors, spec, steps)[0])(positions)


def parameters_at(positions: np.ndarray, priors: Priors, spec: Spec, steps: int) -> Parameters:
    """NumPy parameters for coordinates with any leading axes, which they keep."""
    flat = positions.reshape(-1, positions.shape[-1])
    batches = np.resize(flat, (-(-len(flat) // 256), 256, flat.shape[1]))
    found = jax.device_get([_constrain_all(batch, priors, spec, steps) for batch in batches])
    return jax.tree.map(
        lambda *rows: np.concatenate(rows)[: len(flat)].reshape(*positions.shape[:-1], -1), *found
    )
