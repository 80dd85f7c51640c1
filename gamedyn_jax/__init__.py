"""Player dynamics in JAX: when players return, what they do, and why they quit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gamedyn_jax.core.errors import FitError, InputError

if TYPE_CHECKING:
    from gamedyn_jax import engagement, progression
    from gamedyn_jax.loading import load

__version__ = "0.1.0"
__all__ = ["FitError", "InputError", "__version__", "engagement", "load", "progression"]


def __getattr__(name: str) -> Any:
    """Import a wing on first use, so that `gamedyn --help` does not wait for JAX."""
    if name in ("engagement", "progression", "report"):
        return import_module(f"{__name__}.{name}")
    if name == "load":
        return import_module(f"{__name__}.loading").load
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
