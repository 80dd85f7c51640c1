"""Player dynamics in JAX: when players return, what they do, and why they quit."""

from gamedyn_jax.core.errors import FitError, InputError

__version__ = "0.1.0"
__all__ = ["FitError", "InputError", "__version__"]
