"""The last step of a batch: from NumPy arrays to the training framework's own."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core.buffers import Pool
from headrace.core.errors import import_extra
from headrace.core.options import BFLOAT16, check_choice
from headrace.core.types import Array, Arrays


class Delivery:
    """Hands batches over as NumPy arrays."""

    def new_pool(self) -> Pool:
        """The pool whose memory suits this way of delivering."""
        return Pool(0)

    def convert(self, arrays: Arrays) -> dict[str, Any]:
        """The batch as the consumer gets it. Called on the consumer's thread."""
        return arrays


class TorchDelivery(Delivery):
    """Hands batches over as CPU tensors on the same memory."""

    def __init__(self) -> None:
        import_extra("torch", "torch")

    def convert(self, arrays: Arrays) -> dict[str, Any]:
        return {name: as_tensor(array) for name, array in arrays.items()}


def as_tensor(array: Array) -> Any:
    """A tensor that shares the array's memory. Text, dates and records stay NumPy arrays."""
    torch = import_extra("torch", "torch")
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array) if array.dtype.kind in "biufc" else array


def choose_delivery(framework: str, device: Any) -> Delivery:
    """The delivery for the loader's options of those names."""
    check_choice("framework", framework, ("numpy", "torch"))
    check_choice("device", None if device is None else str(device), (None, "cpu"))
    return TorchDelivery() if framework == "torch" else Delivery()
