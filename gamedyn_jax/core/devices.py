"""Array shapes that suit the device and rarely need a new compilation."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

if TYPE_CHECKING:
    Tensor = Any
else:
    Tensor = jax.Array | np.ndarray
    """The type of a record's field that is filled on the host and read on the device."""

LANES = 144
"""Sequences side by side on a CPU. With a power of two, all rows would share a few cache sets."""


def bucket(size: int, smallest: int = 64) -> int:
    """Round `size` up to a power of two or one and a half times one."""
    power = 1 << max(size - 1, smallest - 1, 1).bit_length()
    return power * 3 // 4 if max(size, smallest) <= power * 3 // 4 else power


def lanes(cpu: int, accelerator: int) -> int:
    """How many sequences to advance side by side on the default device."""
    chosen = jax.default_device.value or jax.default_backend()
    return cpu if getattr(chosen, "platform", chosen) == "cpu" else accelerator


@contextmanager
def meanwhile(work: Callable[[], Any], on_cpu: bool = False) -> Iterator[Future[Any]]:
    """`work` in a thread of its own, under the caller's precision and device, or `on_cpu`."""
    wide, device = jax.enable_x64.value, jax.default_device.value
    if (
        on_cpu
        and "cpu" in (jax.config.values["jax_platforms"] or "cpu")
        and lanes(cpu=0, accelerator=1)
    ):
        device = jax.local_devices(backend="cpu")[0]

    def own() -> Any:
        with jax.enable_x64(wide), jax.default_device(device):
            return work()

    pool = ThreadPoolExecutor(1)
    try:
        yield pool.submit(own)
    finally:
        pool.shutdown(wait=False)


def fitting_in_memory(size: int) -> int:
    """How many blocks of `size` bytes fill a quarter of the default device: a power of two, or 1.

    A device that does not tell its memory, such as a CPU, is taken to have 8 GiB.
    """
    with jax.ensure_compile_time_eval():
        (device,) = jax.device_put(0).devices()
    memory = (device.memory_stats() or {}).get("bytes_limit", 8 << 30)
    return 1 << max(memory // (4 * size), 1).bit_length() - 1


def side_by_side(work: Callable[[Any], Any], shares: Sequence[Any]) -> list[Any]:
    """`work` on each share, all at once."""
    with ExitStack() as stack:
        others = [stack.enter_context(meanwhile(partial(work, share))) for share in shares[1:]]
        return [work(shares[0]), *(other.result() for other in others)]


def on_all_cores(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`work` on each of `items`, in a thread for each core. The first goes alone, to compile."""
    found, count = {0: work(items[0])}, threads()
    shares = [range(first, len(items), count) for first in range(1, min(count + 1, len(items)))]
    for part in side_by_side(lambda share: {i: work(items[i]) for i in share}, shares or [()]):
        found |= part
    return [found[place] for place in range(len(items))]


def threads() -> int:
    """How many small programs to run at once. XLA gains nothing from more cores within one."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return lanes(cpu=min(cores or 1, 8), accelerator=1)


def pad(tree: Any, size: int, **how: Any) -> Any:
    """Lengthen the last axis of every array in `tree` to `size`; `how` goes to `numpy.pad`."""
    return jax.tree.map(
        lambda x: np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, size - x.shape[-1])], **how), tree
    )


def take(tree: Any, index: Any) -> Any:
    """Index the last axis of every array in `tree`."""
    if isinstance(index, slice):
        return jax.tree.map(lambda x: x[..., index], tree)
    return jax.tree.map(lambda x: x.take(index, axis=-1), tree)


def join(trees: Sequence[Any]) -> Any:
    """Concatenate trees of arrays along their last axis."""
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=-1), *trees)


def map_chunks(function: Callable[[Any], Any], tree: Any, size: int | None = None) -> Any:
    """Apply a compiled `function` to `tree` in pieces of its last axis, all of one shape."""
    size = size or lanes(cpu=28 * LANES, accelerator=1 << 18)
    total = jax.tree.leaves(tree)[0].shape[-1]
    results = []
    for begin in range(0, max(total, 1), size):
        result = function(pad(take(tree, slice(begin, begin + size)), size))
        results.append(take(jax.device_get(result), slice(total - begin)))
    return join(results)
