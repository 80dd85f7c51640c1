"""Weakly informative priors, and the unconstrained coordinates that they define."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions.transforms import AffineTransform, biject_to

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.progression.packing import check_panel, log_efficiency
from gamedyn_jax.progression.panel import Panel
from gamedyn_jax.progression.parameters import Parameters
from gamedyn_jax.progression.spec import Spec

Priors = dict[str, dist.Distribution]
LEVEL_EFFECT_SCALE = 0.3


def _log_exponential(shift: Any, scale: Any) -> dist.Distribution:
    """`shift + scale * ln E`, with E a unit exponential: free to vanish, but not to explode."""
    return dist.TransformedDistribution(dist.Gumbel(0.0, scale), AffineTransform(shift, -1.0))


def site_shapes(spec: Spec, steps: int) -> dict[str, tuple[int]]:
    """The shape of each sampled quantity. `optimism` covers only the classes that have one."""
    shapes = {name: (spec.classes,) for name in spec.names}
    if "optimism" in shapes:
        shapes["optimism"] = (sum(spec.biased),)
    if spec.classes == 1:
        del shapes["share"]
    if spec.level_effects:
        shapes["level_effects"] = (steps,)
    return shapes


def default_priors(
    panel: Panel, spec: Spec, priors: Mapping[str, dist.Distribution] | None = None
) -> Priors:
    """A distribution for each parameter of `spec`, with those in `priors` replacing the defaults.

    The defaults are stated in utility units, where the decision's noise has scale 1. The panel
    only sets the scale of operations and efficiency. A distribution may be scalar, or have one
    entry per class.
    """
    check_panel(panel, spec)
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
    defaults = _defaults(spec, steps, typical, start, growth)
    shapes = site_shapes(spec, steps)
    for name, prior in (priors or {}).items():
        if name not in shapes:
            raise InputError(f"priors names {name!r}, but this spec has only {', '.join(shapes)}.")
        if not isinstance(prior, dist.Distribution) or prior.shape() not in ((), shapes[name]):
            raise InputError(
                f"The prior of {name} must be a NumPyro distribution of shape () or {shapes[name]}."
            )
    if priors and "share" in priors and priors["share"].support is not dist.constraints.simplex:
        raise InputError("The prior of share must be on the simplex, as a Dirichlet is.")
    return {name: (priors or {}).get(name, defaults[name]) for name in shapes}


@jax.jit
def _defaults(spec: Spec, steps: Any, typical: Any, start: Any, growth: Any) -> Priors:
    gain_power, cost_power = (0, 1) if spec.utility == "log" else (1, 2)
    return {
        "share": dist.Dirichlet(jnp.full(spec.classes, 2.0)),
        "gain": _log_exponential(-gain_power * start, 1.0),
        "gain_trend": _log_exponential(-gain_power * growth, 3 / steps),
        "gain_curvature": dist.Normal(0.0, 2 / steps**2),
        "cost": _log_exponential(-cost_power * start, 1.0),
        "cost_trend": _log_exponential(-cost_power * growth, 3 / steps),
        "cost_curvature": dist.Normal(0.0, 2 / steps**2),
        "accomplishment": dist.Normal(0.0, 1.0),
        "accomplishment_trend": dist.Normal(0.0, 1 / steps),
        "accomplishment_curvature": dist.Normal(0.0, 1 / steps**2),
        "completion": dist.Normal(0.0, 2.0),
        "optimism": dist.Normal(0.0, 2.0),
        "variance": dist.LogNormal(-0.7, 1.0),
        "baseline": dist.Normal(typical / 2, 1 + jnp.abs(typical) / 2),
        "persistence": dist.Normal(0.4, 0.3),
        "level_effects": dist.Normal(0.0, LEVEL_EFFECT_SCALE),
    }


def expanded(prior: dist.Distribution, shape: tuple[int]) -> dist.Distribution:
    """A prior as one event of this shape."""
    return prior if prior.event_shape else prior.expand(shape).to_event(1)


def assemble(sites: Mapping[str, Any], spec: Spec) -> Parameters:
    """Parameters from sampled quantities, which may have leading axes."""
    fields = {name: sites[name] for name in Parameters._fields if name in sites}
    if spec.classes == 1:
        fields["share"] = 0 * sites["variance"] + 1
    if "optimism" in fields and not all(spec.biased):
        biased = np.array(spec.biased)
        own = fields["optimism"][..., np.maximum(biased.cumsum() - 1, 0)]
        fields["optimism"] = own * np.broadcast_to(biased, own.shape)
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


def unconstrain(parameters: Parameters, priors: Priors, spec: Spec, steps: int) -> Array:
    """The coordinates of these parameters; not finite where a prior rules a value out."""
    sites = parameters.present()
    if "optimism" in sites:
        sites["optimism"] = sites["optimism"][np.array(spec.biased)]
    return jnp.concatenate(
        [
            biject_to(expanded(priors[name], shape).support).inv(sites[name])
            for name, shape in site_shapes(spec, steps).items()
        ]
    )
