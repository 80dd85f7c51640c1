"""The simulator's random numbers: hashed counters, as in SplitMix.

A `jax.random` key for each lane is ten times slower.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

GOLDEN_RATIO = 0.6180339887498949
"""Its multiples, less whole numbers, are as evenly spread as any."""
_GOLDEN = np.uint32(0x9E3779B9)


def _mix(x: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """MurmurHash3's finaliser: a bijection in which every input bit moves every output bit."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def uniforms(
    seed: UInt32[Array, ""],
    key: UInt32[Array, " paths"],
    path: Int[Array, " paths"],
    rounds: Int[Array, " paths"],
    count: int,
) -> Float[Array, "count paths"]:
    """Numbers that depend on the seed, the start's key, the path and the round, not on the lane."""
    path, rounds = path.astype(jnp.uint32), rounds.astype(jnp.uint32)
    start, path = _mix(key ^ _mix(seed + _GOLDEN)), _mix(path + _GOLDEN)
    state = _mix(_mix(start + path) + _mix((_mix(start) ^ path) + rounds * _GOLDEN))
    bits = _mix(state[None] + jnp.arange(1, count + 1, dtype=jnp.uint32)[:, None] * _GOLDEN)
    return ((bits >> 9).astype(jnp.int32) + 0.5) / 2**23
