"""The model's parameters, and their check against a spec."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.progression.process.spec import Spec


class Parameters(NamedTuple):
    """Each field has shape `(classes,)` or `(players, classes)`; a variant ignores those it lacks.

    With `t` the level minus the warm-up:

    Attributes:
        share: Class probabilities (pi).
        gain, gain_trend, gain_curvature: `ln beta` as a polynomial in `t` (gamma, Eq. 2a).
        cost, cost_trend, cost_curvature: `ln kappa` (omega, Eq. 2b).
        accomplishment, accomplishment_trend, accomplishment_curvature: SOA (tau, Eq. 2c).
        completion: The value of finishing the game (C, Eq. 15).
        optimism: The bias of imagined log efficiency (l, Eq. 11).
        variance, baseline, persistence: Log efficiency's AR(1) (sigma^2 and alpha, Eq. 4).
        level_effects: `(levels - warmup,)` offsets to the value of playing; None means zeros.
    """

    share: Any = None
    gain: Any = None
    gain_trend: Any = None
    cost: Any = None
    cost_trend: Any = None
    accomplishment: Any = None
    accomplishment_trend: Any = None
    completion: Any = None
    optimism: Any = None
    variance: Any = None
    baseline: Any = None
    persistence: Any = None
    level_effects: Any = None
    gain_curvature: Any = None
    cost_curvature: Any = None
    accomplishment_curvature: Any = None

    def present(self) -> dict[str, Any]:
        """The fields that are not None."""
        return {name: value for name, value in self._asdict().items() if value is not None}


def is_traced(tree: Any) -> bool:
    """Whether any leaf is being traced by a JAX transformation."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def conform(
    parameters: Parameters, spec: Spec, players: int | None = None, levels: int | None = None
) -> Parameters:
    """The fields that `spec` uses, as float arrays of checked shapes. Values may be traced."""

    def as_array(value: Any) -> Any:
        return jnp.asarray(value, float) if is_traced(value) else np.asarray(value, float)

    given = {"share": 1.0} if spec.classes == 1 else {}
    given |= parameters.present()
    missing = [name for name in spec.names if name not in given]
    if missing:
        raise InputError(f"This spec needs the parameters {', '.join(missing)}. Give them.")
    arrays = {}
    for name in spec.names:
        value = as_array(given[name])
        value = value.reshape(1) if value.ndim == 0 and spec.classes == 1 else value
        rows = len(value) if players is None and value.ndim else players
        if value.shape not in ((spec.classes,), (rows, spec.classes)):
            raise InputError(
                f"{name} has shape {value.shape}. Give ({spec.classes},), one value per class, or "
                f"({players or 'players'}, {spec.classes}), one row per player."
            )
        arrays[name] = value
    if spec.level_effects and parameters.level_effects is not None:
        effects = arrays["level_effects"] = as_array(parameters.level_effects)
        if effects.ndim != 1 or (levels is not None and len(effects) != levels - spec.warmup):
            raise InputError(
                f"level_effects has shape {effects.shape}. Give one per level after the warm-up."
            )
    return Parameters(**arrays)


def check_values(parameters: Parameters, normalised: bool = True) -> None:
    """Refuse conformed, concrete parameters that describe no model."""
    for name, value in parameters.present().items():
        if not np.isfinite(value).all():
            raise InputError(f"{name} must be finite, but is {value}.")
    if (parameters.variance <= 0).any():
        raise InputError(f"variance must be positive, but is {parameters.variance}.")
    total = parameters.share.sum(-1) if normalised else 1
    if (parameters.share < 0).any() or not np.allclose(total, 1, atol=1e-3):
        raise InputError(f"share must be probabilities that sum to 1, but is {parameters.share}.")
