"""Workarounds for XLA on a CPU. `benchmarks.workarounds` measures what each gains."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

OLDER_CODE = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
"""The older code generator compiles the network's passes a third sooner. jax 0.11 drops it."""


def compiled(*static: str, older: bool = False, **more: Any) -> Callable[[Callable[..., Any]], Any]:
    """`jax.jit` for functions that the host calls, with `OLDER_CODE` if `older`."""
    options: dict[str, Any] = OLDER_CODE if older else {}
    return partial(jax.jit, static_argnames=static, compiler_options=options, **more)


def reuse_scratch_memory() -> None:
    """Free one large block, after which glibc keeps smaller ones instead of returning them.

    Otherwise each call faults in XLA's scratch memory anew, and training takes about 45%
    longer. No version of jax is known to end that.
    """
    np.empty(30 << 20, np.uint8)
