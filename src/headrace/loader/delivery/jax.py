"""Batches as JAX arrays, on one device or laid over many by a sharding."""

from __future__ import annotations

import collections
import dataclasses
import functools
from typing import Any

import numpy as np

from headrace.base.errors import import_extra
from headrace.base.machine import Place
from headrace.base.types import Array, Arrays, DType
from headrace.core.field import Spec
from headrace.loader.delivery.base import Delivery, is_numeric
from headrace.loader.schedule import Cursor, Schedule


class JaxDelivery(Delivery):
    """Hands batches over through `jax.device_put`, which holds an array while it needs it.

    Args:
        device: None, a platform's name, a `jax.Device`, or a sharding whose first axis is the
            batch's.
    """

    def __init__(self, device: Any, spec: Spec) -> None:
        jax = _jax()
        self._device = _check_device(device)
        self._is_sharded = isinstance(device, jax.sharding.NamedSharding)
        self._time_first = {name for name, field in spec.items() if field.batch_axis == 1}
        self._place: tuple[int, int] | None = None
        self._own_shards = 1
        if self._is_sharded:
            shards = _batch_shards(device)
            own = shards[jax.process_index()]
            self._own_shards = len(own)
            if not device.is_fully_addressable:
                # Processes that hold the same rows are one rank.
                ranks = sorted(set(shards.values()))
                self._place = ranks.index(own), len(ranks)

    def place(self) -> Place:
        jax = _jax()
        if self._place is not None:
            return Place(*self._place, "the sharding", is_final=True)
        if jax.distributed.is_initialized():
            return Place(jax.process_index(), jax.process_count(), "jax.distributed", is_final=True)
        return super().place()

    def adjusted(self, schedule: Schedule) -> Schedule:
        if schedule.batch_size % self._own_shards:
            raise ValueError(
                f"The sharding cuts this process's batch into {self._own_shards} parts, so "
                f"batch_size must be a multiple of that; got {schedule.batch_size}."
            )
        return _ShardedSchedule(**dataclasses.asdict(schedule), shards=self._own_shards)

    def convert(self, arrays: Arrays) -> dict[str, Any]:
        return {
            name: self._put(name, array) if is_numeric(array.dtype) else array
            for name, array in arrays.items()
        }

    def normalized(self, values: Any, mean: Any, std: Any, dtype: DType) -> Any:
        return _compiled_normalized()(values, mean, std, dtype)

    def _put(self, name: str, array: Array) -> Any:
        jax = _jax()
        _check_range(name, array)
        if not self._is_sharded:
            return jax.device_put(array, self._device)
        sharding = self._sharding_for(array.shape, name in self._time_first)
        if self._place is None:
            return jax.device_put(array, sharding)
        # The other axes are whole here. JAX would take each for a share of a longer one.
        shape = list(array.shape)
        shape[name in self._time_first] *= self._place[1]
        return jax.make_array_from_process_local_data(sharding, array, tuple(shape))

    def _sharding_for(self, shape: tuple[int, ...], time_first: bool) -> Any:
        """The sharding, without the axes that this array lacks or has only one entry along."""
        sharding = _jax().sharding
        axes = [*self._device.spec, *[None] * len(shape)][: len(shape)]
        if time_first:
            axes[0], axes[1] = axes[1], axes[0]
        for axis, size in enumerate(shape):
            if size == 1 and axis != int(time_first):
                axes[axis] = None
        return self._device.update(spec=sharding.PartitionSpec(*axes))


@dataclasses.dataclass(frozen=True)
class _ShardedSchedule(Schedule):
    """Fills a short last batch with repeats until each rank's rows divide into `shards`."""

    shards: int

    def positions(self, cursor: Cursor) -> range:
        rows = -(-len(super().positions(cursor)) // self.shards) * self.shards
        start = cursor.position + self.rank * rows
        return range(start, start + rows)


def _check_device(device: Any) -> Any:
    jax = _jax()
    if isinstance(device, str):
        try:
            return jax.local_devices(backend=device)[0]
        except RuntimeError as error:
            raise ValueError(f"JAX has no device {device!r}: {error}") from error
    kinds = (jax.Device, jax.sharding.NamedSharding, jax.sharding.SingleDeviceSharding)
    if device is not None and not isinstance(device, kinds):
        raise ValueError(
            f"device must be a platform such as 'gpu', a jax.Device or a NamedSharding; "
            f"got {device!r}."
        )
    return device


def _batch_shards(sharding: Any) -> dict[int, tuple[int, ...]]:
    """For each process, where the parts of the batch axis that its devices hold begin."""
    along_batch = sharding.update(spec=_jax().sharding.PartitionSpec(*sharding.spec[:1]))
    starts = collections.defaultdict(set)
    for device, (rows,) in along_batch.devices_indices_map((sharding.num_devices,)).items():
        starts[device.process_index].add(rows.start or 0)
    return {process: tuple(sorted(own)) for process, own in starts.items()}


def _check_range(name: str, array: Array) -> None:
    """Refuse integers that JAX would silently wrap round as it cuts them to 32 bits."""
    narrow = _jax().dtypes.canonicalize_dtype(array.dtype)
    if array.dtype.kind in "iu" and narrow != array.dtype and (array.astype(narrow) != array).any():
        raise ValueError(
            f"{name!r} holds values that do not fit JAX's {narrow}. Leave it out with fields=, "
            "or call jax.config.update('jax_enable_x64', True)."
        )


@functools.cache
def _compiled_normalized() -> Any:
    def normalized(values: Any, mean: Any, std: Any, dtype: DType) -> Any:
        return ((values.astype(np.float32) - mean) / std).astype(dtype)

    return _jax().jit(normalized, static_argnums=3)


@functools.cache
def _jax() -> Any:
    return import_extra("jax", "jax")
