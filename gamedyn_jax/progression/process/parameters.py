"""The model's parameters, and their check against a spec."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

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
        effort_effects, typical_efficiency: `(3,)` offsets per unit of the last log efficiency and
            of its mean so far, both less the `(1,)` typical one, and of its spread. None: zeros.

    In a model of attempts, `share`, `skill`, `accomplishment` and `frustration` are by class.
    `difficulty`, `level_effects` and `retry_effects` are by level. A trend has a slope in
    `ln level` from each of the levels 1, 4, 8, 16 and so on. The rest have shape `(1,)`. One number
    will do for any of these last two kinds.

    Attributes:
        skill, skill_spread, difficulty, practice: The logit of a win is skill, which varies within
            a class by its spread, less difficulty, plus practice times `ln(1 + losses)`.
        accomplishment, accomplishment_trend: What a level is worth.
        frustration, frustration_trend: What a first loss takes from the value of playing.
        discouragement: What further losses take, per unit of `ln(1 + losses)`.
        patience_spread, retry_spread: How much that value varies within a class, on a new level
            and after a loss.
        affinity: How much more patient the more skilled are: about their correlation, if small.
        level_effects, retry_effects: Each level's offset, on arrival and after a loss.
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
    effort_effects: Any = None
    typical_efficiency: Any = None
    skill: Any = None
    skill_spread: Any = None
    difficulty: Any = None
    practice: Any = None
    frustration: Any = None
    frustration_trend: Any = None
    discouragement: Any = None
    patience_spread: Any = None
    retry_spread: Any = None
    affinity: Any = None
    retry_effects: Any = None

    def present(self) -> dict[str, Any]:
        """The fields that are not None."""
        return {name: value for name, value in self._asdict().items() if value is not None}

    @property
    def steps(self) -> int:
        """The levels after the warm-up, as far as a field by level tells; else 0."""
        by_level = self.level_effects if self.difficulty is None else self.difficulty
        return 0 if by_level is None else np.shape(by_level)[-1]

    def by_class(self, spec: Spec) -> dict[str, Any]:
        """The fields that are not None and have an entry for each class."""
        return {name: value for name, value in self.present().items() if name in spec.names}


# Offsets, which are zero where they are not given.
OPTIONAL = ("level_effects", "retry_effects", "effort_effects")


def by_player(value: Array) -> Array:
    """A parameter as `(classes, 1)`, or `(classes, players)` if it varies."""
    return jnp.atleast_2d(value).T


def log_shares(parameters: Parameters) -> Array:
    """`ln pi`, laid out by `by_player`. A share of exactly 0 keeps the gradient finite."""
    share = by_player(parameters.share)
    least = jnp.finfo(share.dtype).tiny ** 0.5
    return jnp.log(jnp.maximum(share, least)) + jnp.where(share > 0, 0, -1e30)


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
    needed = {*spec.names, *spec.common, *spec.by_level} - {*OPTIONAL}
    if "effort_effects" not in given:
        needed.discard("typical_efficiency")
    missing = [name for name in Parameters._fields if name in needed and name not in given]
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
    steps = None if levels is None else levels - spec.warmup
    for name in (name for name in spec.by_level if name in given):
        value = arrays[name] = as_array(given[name])
        if value.shape != (steps := value.size if steps is None else steps,):
            raise InputError(
                f"{name} has shape {value.shape}. Give one per level"
                f"{' after the warm-up' * (not spec.attempts)}: {steps:,} for this game."
            )
    for name in (name for name in spec.common if name in given):
        value, size = as_array(given[name]), len(spec.entries(name, steps or 1))
        if value.shape not in ((), (size,)):
            raise InputError(f"{name} has shape {value.shape}. Give ({size},), for all classes.")
        arrays[name] = value + np.zeros(size)
    return Parameters(**arrays)


def check_values(parameters: Parameters, normalised: bool = True) -> None:
    """Refuse conformed, concrete parameters that describe no model."""
    for name, value in parameters.present().items():
        if not np.isfinite(value).all():
            raise InputError(f"{name} must be finite, but is {value}.")
    if parameters.variance is not None and (parameters.variance <= 0).any():
        raise InputError(f"variance must be positive, but is {parameters.variance}.")
    total = parameters.share.sum(-1) if normalised else 1
    if (parameters.share < 0).any() or not np.allclose(total, 1, atol=1e-3):
        raise InputError(f"share must be probabilities that sum to 1, but is {parameters.share}.")
