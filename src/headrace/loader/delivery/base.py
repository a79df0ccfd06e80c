"""The last step of a batch: from NumPy arrays to the training framework's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace.base import machine
from headrace.base.dtypes import is_bfloat16
from headrace.base.types import Array, Arrays, DType
from headrace.core.buffers import Pool
from headrace.loader.schedule import Schedule

NewBlock = Callable[[int], Array]


class Delivery:
    """Hands batches over as NumPy arrays. Its methods are called on the consumer's thread.

    Attributes:
        sends_ahead: Whether `send_ahead` does anything.
    """

    sends_ahead = False

    def place(self) -> machine.Place:
        """This process's place among those that share the data."""
        return machine.place()

    def adjusted(self, schedule: Schedule) -> Schedule:
        """`schedule`, changed if need be so that each of its batches can be delivered."""
        return schedule

    def reserve(self, pool: Pool, sizes: Sequence[int], shared: NewBlock | None) -> None:
        """Before the first batch, give the pool blocks of these sizes, if it needs special ones.

        Args:
            shared: Makes a block that other processes can write to, if they must.
        """

    def close(self) -> None:
        """Let go of the device. It is opened again if another batch comes."""

    def send_ahead(self, arrays: Arrays) -> None:
        """Begin work on the batch that `convert` is likely to be given next."""

    def convert(self, arrays: Arrays) -> dict[str, Any]:
        """The batch as the consumer gets it. Text, dates and records stay NumPy arrays."""
        return arrays

    def normalized(self, values: Any, mean: Any, std: Any, dtype: DType) -> Any:
        """`(values - mean) / std` in float32, then cast, computed where converted `values` lie."""
        result = values - mean
        result /= std
        return result.astype(dtype, copy=False)


def is_numeric(dtype: DType) -> bool:
    """Whether frameworks have tensors of this dtype."""
    return dtype.kind in "biufc" or is_bfloat16(dtype)
