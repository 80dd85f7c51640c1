"""The stated limits on input, far above real use, so that a slip fails at once and not hours in."""

from numbers import Integral

from gamedyn_jax.core.errors import InputError

LIMITS = {
    "rows": 200_000_000,
    "levels": 20_000,
    "labels": 1_000,
    "marks": 64,
    "years": 25,
    "horizon days": 3_660,
    "training windows ahead": 1_000,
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
