"""Which variant of the model to use."""

from dataclasses import dataclass, replace
from typing import Any

import jax

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import LIMITS, check_choice, check_flags, check_number

EXPECTATIONS = ("bounded", "unbiased", "shifted", "rational", "rational-shifted")
MAX_RATIONAL_PATHS = 16_384
_FOR_COMPLETED_LEVELS = (
    *("expectation", "warmup", "belief_weight", "trends", "utility", "effort_effects"),
    "shared_tastes",
)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Spec:
    """The model's structure. Under `jax.jit` a spec is a constant.

    Attributes:
        classes: The number of latent classes (R).
        expectation: How players imagine their next log efficiency, for all classes or for each.
            "bounded": `m + optimism * Delta` (Eq. 19 to 22). "unbiased": `m`. "shifted":
            `m + optimism`. "rational": drawn from `N(m, Delta^2)` (Eq. 15 to 18).
            "rational-shifted": drawn from `N(m + optimism, Delta^2)`.
        discount: The weight of the next level (delta); 0 makes players myopic.
        warmup: The first levels, which only form beliefs.
        belief_weight: The weight, in levels, of the belief that each level goes like the last.
        level_effects: Whether each level has an offset that players do not foresee.
        completion: Whether finishing the game has a value of its own (C).
        trends: How gain, cost and accomplishment change with the level (Eq. 2): "linear",
            "quadratic", or "none", which leaves only accomplishment's linear trend.
        utility: "log" for Eq. 1, or "quadratic" for `beta O - kappa O^2`.
        tolerance: The most that cutting the look-ahead may change a value of playing.
        rational_paths: Belief paths per decision under rational expectations; an even number.
            Fits and simulations, in which the error averages out, use a 16th, but at least 32.
        effort_effects: Whether a player's efficiency so far bears on quitting in ways that they do
            not foresee: by its last value, its mean and its spread. By default, as `level_effects`.
            Without a schedule, efficiency is then measured in units of each level's own spread.
        attempts: Whether to model won and lost attempts, from level 1, or completed levels. By
            default `fit` models attempts where the panel has them. That model has no warm-up, and
            takes only `classes`, `discount`, `level_effects` and `completion`.
        shared_tastes: Whether all classes decide alike, and differ in efficiency alone. By default
            they do where there are `effort_effects` and the panel has no schedule.
    """

    classes: int = 2
    expectation: str | tuple[str, ...] = "bounded"
    discount: float = 0.9
    warmup: int = 3
    belief_weight: float = 0.1
    level_effects: bool = True
    completion: bool = True
    trends: str = "linear"
    utility: str = "log"
    tolerance: float = 1e-3
    rational_paths: int = 512
    effort_effects: bool | None = None
    attempts: bool | None = None
    shared_tastes: bool | None = None

    def __post_init__(self) -> None:
        check_flags(effort_effects=self.effort_effects, attempts=self.attempts)
        check_flags(shared_tastes=self.shared_tastes)
        if self.attempts:
            self._take_attempts()
        self._check_number("classes", int, 1, LIMITS["classes"])
        self._check_number("discount", float, 0, 1)
        self._check_number("warmup", int, 0 if self.attempts else 1, 1000)
        self._check_number("belief_weight", float, 1e-8, 1e8)
        self._check_number("tolerance", float, 1e-15, 1)
        self._check_number("rational_paths", int, 2, MAX_RATIONAL_PATHS)
        if self.rational_paths % 2:
            raise InputError("rational_paths must be even: paths come in mirrored pairs.")
        if isinstance(self.expectation, list):
            object.__setattr__(self, "expectation", tuple(self.expectation))
        if len(self.expectations) != self.classes:
            raise InputError(
                f"expectation names {len(self.expectations)} kinds for {self.classes} classes. "
                "Give one kind for all, or one for each."
            )
        for kind in self.expectations:
            check_choice("expectation", kind, EXPECTATIONS)
        if self.shared_tastes and len(set(self.expectations)) > 1:
            raise InputError("Classes with shared_tastes need one kind of expectation.")
        check_choice("trends", self.trends, ("linear", "quadratic", "none"))
        check_choice("utility", self.utility, ("log", "quadratic"))
        check_choice("level_effects", self.level_effects, (True, False))
        check_choice("completion", self.completion, (True, False))

    def _take_attempts(self) -> None:
        for name in _FOR_COMPLETED_LEVELS:
            if (value := getattr(self, name)) and value != getattr(Spec, name):
                raise InputError(
                    f"{name}={value!r} is a setting of the model of completed levels, but this is "
                    "a model of won and lost attempts. Leave it out, or give Spec attempts=False."
                )
        object.__setattr__(self, "warmup", 0)

    def _check_number(self, name: str, kind: type, low: float, high: float) -> None:
        value = check_number(name, getattr(self, name), low, high, whole=kind is int)
        object.__setattr__(self, name, value)

    @classmethod
    def paper(cls, **changes: Any) -> "Spec":
        """The paper's proposed model: no level effects, and beliefs fitted to the warm-up alone."""
        paper: dict[str, Any] = {"belief_weight": 1e-4, "level_effects": False}
        paper |= {"effort_effects": False, "attempts": False}
        return cls(**paper | changes)

    def given(self, attempts: bool) -> "Spec":
        """The spec for a panel, or parameters, with or without `attempts`, if it left that open."""
        return replace(self, attempts=True) if attempts and self.attempts is None else self

    @property
    def expectations(self) -> tuple[str, ...]:
        """Each class's kind of expectation."""
        if isinstance(self.expectation, tuple):
            return self.expectation
        return (self.expectation,) * self.classes

    @property
    def biased(self) -> tuple[bool, ...]:
        """Whether each class has an `optimism`."""
        if self.attempts:
            return (False,) * self.classes
        return tuple(kind not in ("unbiased", "rational") for kind in self.expectations)

    @property
    def rational(self) -> tuple[bool, ...]:
        """Whether each class takes an expectation over its future efficiency."""
        return tuple(kind.startswith("rational") for kind in self.expectations)

    @property
    def coarse(self) -> "Spec":
        """The spec for sums over many decisions, which need fewer rational paths."""
        if not any(self.rational) or self.rational_paths <= 32:
            return self
        return replace(self, rational_paths=max(32, self.rational_paths // 32 * 2))

    @property
    def width(self) -> int:
        """Roughly the solver's work for each decision and imagined level, in bounded classes."""
        return sum(6 * self.rational_paths if rational else 1 for rational in self.rational)

    @property
    def names(self) -> tuple[str, ...]:
        """The class parameters that this variant uses."""
        if self.attempts:
            return "share", "skill", "accomplishment", "frustration"
        suffixes = ("", "_trend", "_curvature") if self.trends == "quadratic" else ("", "_trend")
        names = ["share"]
        for term in ("gain", "cost", "accomplishment"):
            constant = self.trends == "none" and term != "accomplishment"
            names += [term] if constant else [term + suffix for suffix in suffixes]
        if self.completion and self.discount > 0:
            names.append("completion")
        if any(self.biased):
            names.append("optimism")
        return (*names, "variance", "baseline", "persistence")

    @property
    def shared(self) -> tuple[str, ...]:
        """Those of `names` that have one value for all classes."""
        own = "share", "variance", "baseline", "persistence"
        return tuple(name for name in self.names if self.shared_tastes and name not in own)

    @property
    def weighs_effort(self) -> bool:
        """Whether the model has `effort_effects`."""
        wanted = self.level_effects if self.effort_effects is None else self.effort_effects
        return wanted and not self.attempts

    @property
    def common(self) -> tuple[str, ...]:
        """The parameters that all classes have in common, but for those `by_level`."""
        if not self.attempts:
            return ("typical_efficiency", "effort_effects") * self.weighs_effort
        names = ["skill_spread", "practice", "patience_spread", "retry_spread", "affinity"]
        names += ["accomplishment_trend", "frustration_trend", "discouragement"]
        return (*names, *["completion"] * (self.completion and self.discount > 0))

    @property
    def by_level(self) -> tuple[str, ...]:
        """The parameters with an entry for each level after the warm-up."""
        if not self.attempts:
            return ("level_effects",) * self.level_effects
        return ("difficulty", *("level_effects", "retry_effects") * self.level_effects)

    def entries(self, name: str, steps: int) -> list:
        """What the entries of a parameter that all classes share stand for."""
        if name in self.by_level:
            return list(range(self.warmup + 1, self.warmup + 1 + steps))
        if name.endswith("_trend"):
            return stretches(steps)
        return ["last", "mean", "spread"] if name == "effort_effects" else [None]


def stretches(levels: int) -> list[int]:
    """The levels at which a trend of a model of attempts takes a new slope: 1, 4, 8, 16..."""
    return [1, *(2**power for power in range(2, (levels - 1).bit_length()))]
