"""Batches as PyTorch tensors, on the CPU or on a device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.base.dtypes import is_bfloat16
from headrace.base.errors import import_extra
from headrace.base.types import Array, Arrays, DType
from headrace.core.buffers import Pool
from headrace.loader.delivery.base import Delivery, is_numeric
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
        return (values - mean).div_(std).to(getattr(torch, dtype.name))

    def _tensor(self, array: Array) -> Any:
        return as_tensor(array) if self._device is None else as_tensor(array).to(self._device)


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

    def start(self) -> Pool:
        device = self._open_device()
        self._transfers = Transfers(device)
        return Pool(0, device.pinned_bytes)

    def close(self) -> None:
        self._transfers = None

    def send_ahead(self, arrays: Arrays) -> None:
        assert self._transfers is not None
        self._transfers.send_ahead(_numbers(arrays))

    def convert(self, arrays: Arrays) -> dict[str, Any]:
        assert self._transfers is not None
        return {**arrays, **self._transfers.receive(_numbers(arrays))}


class CudaDevice:
    """A `Device` on one GPU. It holds every call that headrace makes to CUDA's streams."""

    def __init__(self, device: Any) -> None:
        torch = _torch()
        index = torch.cuda.current_device() if device.index is None else device.index
        self._device = torch.device("cuda", index)
        self._side_stream = torch.cuda.Stream(self._device)

    def pinned_bytes(self, size: int) -> Array:
        torch = _torch()
        # A new thread starts on GPU 0, where pinning would leave a context for every rank.
        with torch.cuda.device(self._device):
            memory: Array = torch.empty(
                size, dtype=torch.uint8, device="cpu", pin_memory=True
            ).numpy()
        return memory

    def start_copy(self, array: Array) -> Any:
        # A repeated axis is sent once; PyTorch would first write it out in pageable memory.
        stored = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        with _torch().cuda.stream(self._side_stream):
            return as_tensor(stored).to(self._device, non_blocking=True).expand(array.shape)

    def mark_copies(self) -> Event:
        event: Event = self._side_stream.record_event()
        return event

    def hand_over(self, tensors: list[Any], copied: Event) -> Event:
        stream = _torch().cuda.current_stream(self._device)
        stream.wait_event(copied)
        for tensor in tensors:
            # Otherwise its memory could go to the next copy while queued work still reads it.
            tensor.record_stream(stream)
        event: Event = stream.record_event()
        return event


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
