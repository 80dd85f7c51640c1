"""Which variant of the model to use."""

from dataclasses import dataclass, replace
from typing import Any

import jax

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import LIMITS, check_choice, check_number

EXPECTATIONS = ("bounded", "unbiased", "shifted", "rational", "rational-shifted")
MAX_RATIONAL_PATHS = 16_384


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

    def __post_init__(self) -> None:
        self._check_number("classes", int, 1, LIMITS["classes"])
        self._check_number("discount", float, 0, 1)
        self._check_number("warmup", int, 1, 1000)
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
        check_choice("trends", self.trends, ("linear", "quadratic", "none"))
        check_choice("utility", self.utility, ("log", "quadratic"))
        check_choice("level_effects", self.level_effects, (True, False))
        check_choice("completion", self.completion, (True, False))

    def _check_number(self, name: str, kind: type, low: float, high: float) -> None:
        value = check_number(name, getattr(self, name), low, high, whole=kind is int)
        object.__setattr__(self, name, value)

    @classmethod
    def paper(cls, **changes: Any) -> "Spec":
        """The paper's proposed model: no level effects, and beliefs fitted to the warm-up alone."""
        paper: dict[str, Any] = {"belief_weight": 1e-4, "level_effects": False}
        return cls(**paper | changes)

    @property
    def expectations(self) -> tuple[str, ...]:
        """Each class's kind of expectation."""
        if isinstance(self.expectation, tuple):
            return self.expectation
        return (self.expectation,) * self.classes

    @property
    def biased(self) -> tuple[bool, ...]:
        """Whether each class has an `optimism`."""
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
