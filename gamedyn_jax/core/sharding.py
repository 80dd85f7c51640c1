"""The devices that share a job, which may belong to several hosts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gamedyn_jax.core.devices import bucket, pad
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.messages import decode, encode

AXIS = "players"
Devices = Sequence[Any] | None


@jax.tree_util.register_static
@dataclass(frozen=True)
class Workers:
    """With no devices, the default one works alone. All hosts must make the same calls."""

    devices: tuple[Any, ...] = ()

    @classmethod
    def of(cls, devices: Devices) -> Self:
        """The workers that a user asked for."""
        if devices is None:
            return cls()
        listed = tuple(devices) if isinstance(devices, Sequence) else ()
        valid = all(isinstance(device, jax.Device) for device in listed)
        if not (valid and 0 < len(listed) == len(set(listed))):
            raise InputError("Give devices a list of distinct devices, such as `jax.devices()`.")
        hosts = {device.process_index for device in listed}
        if hosts != {jax.process_index()} and len(hosts) != jax.process_count():
            raise InputError("Give devices of this host alone, or of every host.")
        return cls(listed)

    @property
    def size(self) -> int:
        """How many devices work."""
        return len(self.devices) or 1

    @property
    def local(self) -> Self:
        """Those of this host."""
        return type(self)(tuple(d for d in self.devices if d.process_index == jax.process_index()))

    @property
    def spans_hosts(self) -> bool:
        """Whether other processes hold some of the devices, and so some of the players."""
        return self != self.local

    @property
    def mesh(self) -> Mesh | None:
        """The devices along `AXIS`."""
        return Mesh(np.array(self.devices), (AXIS,)) if self.devices else None

    def agreed(self, arrays: Any) -> Any:
        """The first host's `arrays`, on every host."""
        return multihost_utils.broadcast_one_to_all(arrays) if self.spans_hosts else arrays

    def gather(self, value: Any) -> list[Any]:
        """Every host's `value`. It must be one that `messages.encode` takes."""
        if not self.spans_hosts:
            return [value]
        data = np.frombuffer(encode(value), np.uint8)
        sizes = multihost_utils.process_allgather(np.int32(len(data)))
        everyone = multihost_utils.process_allgather(pad(data, bucket(int(sizes.max()), 4096)))
        return [decode(row[:size].tobytes()) for row, size in zip(everyone, sizes, strict=True)]

    def total(self, tree: Any) -> Any:
        """The sum of all hosts' trees of arrays."""
        return jax.tree.map(lambda *parts: reduce(np.add, parts), *self.gather(tree))

    def _sharding(self, *axes: str | None) -> NamedSharding | None:
        return None if self.mesh is None else NamedSharding(self.mesh, PartitionSpec(*axes))

    def divided(self, dimensions: int) -> NamedSharding | None:
        """The sharding that gives each device an equal part of the last axis."""
        return self._sharding(*[None] * (dimensions - 1), AXIS)

    def split(self, tree: Any) -> Any:
        """Arrays that every host holds, with their last axes divided among the devices."""
        return self._put(tree, lambda x: self.divided(x.ndim))

    def copy(self, tree: Any) -> Any:
        """Arrays that every host holds, whole on every device."""
        return self._put(tree, lambda _: self._sharding())

    def stack(self, tree: Any) -> Any:
        """Each host's own arrays, joined on their first axes and divided among the devices."""
        if not self.devices:
            return jax.device_put(tree)
        place = partial(jax.make_array_from_process_local_data, self._sharding(AXIS))
        return jax.tree.map(place, tree)

    def _put(self, tree: Any, sharding: Callable[[np.ndarray], Any]) -> Any:
        if not self.devices:
            return jax.device_put(tree)
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, sharding(x), x.__getitem__),
            jax.tree.map(np.asarray, tree),
        )

    def fetch(self, tree: Any) -> Any:
        """Device arrays, whole on every host."""
        if self.spans_hosts:
            return multihost_utils.process_allgather(tree, tiled=True)
        return jax.device_get(tree)

    def each(
        self, function: Callable[[Any, Any], Any], split: Any, copied: Any, axis: int = -1
    ) -> tuple[Any, Any]:
        """Within `jit`, run `function` on each device. It takes and returns such a pair."""
        if not self.devices:
            return function(split, copied)

        def moved(tree: Any, source: int, destination: int) -> Any:
            return jax.tree.map(lambda x: jnp.moveaxis(x, source, destination), tree)

        def own(split: Any, copied: Any) -> tuple[Any, Any]:
            split, copied = function(moved(split, 0, axis), copied)
            return moved(split, axis, 0), copied

        specs = PartitionSpec(AXIS), PartitionSpec()
        mapped = jax.shard_map(
            own, mesh=self.mesh, in_specs=specs, out_specs=specs, check_vma=False
        )
        split, copied = mapped(moved(split, axis, 0), copied)
        return moved(split, 0, axis), copied

    def add(self, tree: Any) -> Any:
        """Within `each`, the sum over the devices."""
        return jax.lax.psum(tree, AXIS) if self.devices else tree


ALONE = Workers()
