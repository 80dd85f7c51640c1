"""Workarounds for XLA on a CPU. `benchmarks.workarounds` measures what each gains."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

OWN_LOOPS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
"""Library kernels for matrix products alone. No version of jax is known to end the need."""
OLDER_CODE = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
"""The older code generator, for the network's passes over a log. jax 0.11 drops it."""


def compiled(*static: str, older: bool = False, **more: Any) -> Callable[[Callable[..., Any]], Any]:
    """`jax.jit` with these options, for functions that the host calls. `more` goes to `jit`."""
    options: dict[str, Any] = {**OWN_LOOPS, **(OLDER_CODE if older else {})}
    return partial(jax.jit, static_argnames=static, compiler_options=options, **more)


def reuse_scratch_memory() -> None:
    """Free one large block, after which glibc keeps smaller ones instead of returning them.

    Otherwise each call faults in XLA's scratch memory anew, whatever the version of jax.
    """
    np.empty(30 << 20, np.uint8)
