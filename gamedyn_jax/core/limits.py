"""Checks of users' arguments, for both wings.

The stated limits are far above real use, so that a slip fails at once and not hours in.
"""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from gamedyn_jax.core.errors import InputError

LIMITS = {
    "rows": 200_000_000,
    "levels": 20_000,
    "labels": 1_000,
    "marks": 64,
    "kinds": 64,
    "events and audiences times days": 20_000_000,
    "candidates": 500,
    "audiences times events": 1_000_000_000,
    "years": 25,
    "horizon days": 3_660,
    "training windows ahead": 1_000,
    "newcomers": 20_000_000,
    "paths": 100_000,
    "simulated rows": 200_000_000,
    "epochs": 100_000,
    "lanes": 100_000,
    "classes": 16,
}


def check_limit(name: str, size: float, remedy: str = "Ask for fewer.") -> None:
    """Refuse a `size` beyond `LIMITS[name]`."""
    if not size <= LIMITS[name]:
        raise InputError(f"{size:,.0f} {name} is beyond the limit of {LIMITS[name]:,}. {remedy}")


def check_count(name: str, value: object, least: int = 1) -> int:
    """A setting that must be a whole number from `least` up to its limit, where it has one."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if int(value) > LIMITS.get(name, int(value)):
        raise InputError(f"{name}={value} is beyond the limit of {LIMITS[name]:,}. Ask for fewer.")
    return int(value)


def check_number(name: str, value: Any, low: float, high: float, *, whole: bool = False) -> Any:
    """A setting from `low` to `high`, as a plain `int` if it must be `whole`, or else a `float`."""
    numeric = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (numeric and low <= value <= high):
        noun = "a whole number" if whole else "a number"
        raise InputError(f"{name} is {value!r}. Give {noun} from {low:,} to {high:,}.")
    return int(value) if whole else float(value)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse a setting that is not among `choices`."""
    if getattr(value, "ndim", 0) or value not in tuple(choices):
        raise InputError(f"{name} is {value!r}. Choose from {', '.join(map(repr, choices))}.")


def check_flags(**flags: Any) -> None:
    """Refuse a switch that is not True, False or None: Python takes the text "no" for true."""
    for name, value in flags.items():
        if value is not None:
            check_choice(name, value, (True, False))
