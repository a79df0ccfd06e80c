"""Batches as PyTorch tensors, on the CPU or on a device."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.base.dtypes import is_bfloat16
from headrace.base.errors import import_extra
from headrace.base.types import Array, Arrays, DType
from headrace.core.buffers import Pool
from headrace.loader.delivery.base import Delivery, NewBlock, is_numeric
from headrace.loader.delivery.transfers import Device, Event, Transfers


def torch_delivery(device: Any) -> Delivery:
    """The delivery for a `device` as PyTorch spells it, or None."""
    torch = _torch()
    try:
        device = torch.device("cpu" if device is None else device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(
            f"device must be one that PyTorch knows, such as 'cuda'; got {device!r}."
        ) from error
    if device.type != "cuda":
        return TorchDelivery(None if device.type == "cpu" else device)
    # Unlike `is_available`, counting leaves CUDA usable in processes that are forked later.
    count = torch.cuda.device_count()
    if (device.index or 0) >= count:
        raise ValueError(
            f"device is '{device}', but PyTorch {torch.__version__} finds {count} CUDA device(s)."
        )
    return StreamedDelivery(functools.partial(CudaDevice, device))


class TorchDelivery(Delivery):
    """Hands batches over as tensors: on the arrays' own memory, or copied to `device`."""

    def __init__(self, device: Any = None) -> None:
        self._device = device

    def convert(self, arrays: Arrays) -> dict[str, Any]:
        return {
            name: self._tensor(array) if is_numeric(array.dtype) else array
            for name, array in arrays.items()
        }

    def normalized(self, values: Any, mean: Any, std: Any, dtype: DType) -> Any:
        torch = _torch()
        mean, std = (torch.as_tensor(x).to(values.device, non_blocking=True) for x in (mean, std))
        values = values.float() if values.dtype == torch.bool else values
        return (values - mean).div_(std).to(getattr(torch, dtype.name))

    def _tensor(self, array: Array) -> Any:
        # Apple's GPUs have no float64, and rounding would change values such as world coordinates.
        stays = self._device is None or (self._device.type == "mps" and array.dtype.char in "dD")
        return as_tensor(array) if stays else as_tensor(array).to(self._device)


class StreamedDelivery(TorchDelivery):
    """Reads batches into pinned memory, and copies them to a device while it computes.

    The device is opened at first use, when a trainer has chosen this process's.
    """

    sends_ahead = True

    def __init__(self, open_device: Callable[[], Device]) -> None:
        super().__init__()
        self._open_device = open_device
        self._transfers: Transfers | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._open_device,)

    def reserve(self, pool: Pool, sizes: Sequence[int], shared: NewBlock | None) -> None:
        # Pinning memory on a loader's thread would break a CUDA graph that is being captured. So
        # it is all pinned now, and whatever the pool needs later is ordinary memory.
        device = self._open_device()
        self._transfers = Transfers(device)

        def pinned(size: int) -> Array:
            if shared is None:
                return device.pinned_bytes(size)
            block: Any = shared(size)
            block.base.before_unmapping.append(device.pin(block))
            return np.asarray(block)

        pool.reserve(sizes, pinned)

    def close(self) -> None:
        self._transfers = None

    def send_ahead(self, arrays: Arrays) -> None:
        if transfers := self._transfers:
            transfers.send_ahead(_numbers(arrays))

    def convert(self, arrays: Arrays) -> dict[str, Any]:
        transfers = self._transfers = self._transfers or Transfers(self._open_device())
        return {**arrays, **transfers.receive(_numbers(arrays))}


class CudaDevice:
    """A `Device` on one GPU. It holds every call that headrace makes to CUDA's streams."""

    def __init__(self, device: Any) -> None:
        torch = _torch()
        index = torch.cuda.current_device() if device.index is None else device.index
        self._device = torch.device("cuda", index)
        with self._current():
            self._side_stream = torch.cuda.Stream(self._device)

    def pinned_bytes(self, size: int) -> Array:
        torch = _torch()
        with self._current():
            memory: Array = torch.empty(
                size, dtype=torch.uint8, device="cpu", pin_memory=True
            ).numpy()
        return memory

    def pin(self, memory: Array) -> Callable[[], None]:
        cuda, address, process = _torch().cuda, memory.ctypes.data, os.getpid()
        with self._current():
            cuda.check_error(cuda.cudart().cudaHostRegister(address, memory.nbytes, 0))

        def unpin() -> None:
            # A forked child may not use its parent's device, and at exit CUDA may be gone.
            with contextlib.suppress(Exception):
                if process == os.getpid():
                    with self._current():
                        cuda.cudart().cudaHostUnregister(address)

        return unpin

    def start_copy(self, array: Array) -> Any:
        # A repeated axis is sent once; PyTorch would first write it out in pageable memory.
        stored = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        with self._current(), _torch().cuda.stream(self._side_stream):
            return as_tensor(stored).to(self._device, non_blocking=True).expand(array.shape)

    def mark_copies(self) -> Event:
        with self._current():
            event: Event = self._side_stream.record_event()
        return event

    def hand_over(self, tensors: list[Any], copied: Event) -> Event:
        with self._current():
            stream = _torch().cuda.current_stream(self._device)
            stream.wait_event(copied)
            for tensor in tensors:
                # Otherwise its memory could go to the next copy while queued work still reads it.
                tensor.record_stream(stream)
            event: Event = stream.record_event()
        return event

    def _current(self) -> Any:
        """Makes this GPU the current one, since a call on GPU 0 would leave a context there."""
        return _torch().cuda.device(self._device)


def as_tensor(array: Array) -> Any:
    """A tensor that shares the memory of an array of numbers."""
    torch = _torch()
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _numbers(arrays: Arrays) -> Arrays:
    return {name: array for name, array in arrays.items() if is_numeric(array.dtype)}


@functools.cache
def _torch() -> Any:
    return import_extra("torch", "torch")
