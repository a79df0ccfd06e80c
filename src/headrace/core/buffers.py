"""Reused memory for batches. Fresh pages would cost more to fault in than to fill."""

from __future__ import annotations

import collections
import math
import operator
from collections.abc import Callable, Iterable

import numpy as np

from headrace.base.locks import ForkSafeLock
from headrace.base.types import Array, DType

ALIGNMENT = 64

# Below this, malloc recycles memory itself, and faster than a lease is made.
SMALLEST_POOLED_BYTES = 1 << 16


def aligned_bytes(size: int) -> Array:
    """Uninitialised uint8 (size,) that starts on a cache line."""
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size]


class Pool:
    """Hands out arrays, and takes their memory back once nothing refers to it.

    An empty pool allocates and never waits. Idle blocks are dropped when they would take the
    pool's total past `limit`.

    Attributes:
        limit: Bytes to hold at most, in use and idle together, unless more than that is in use.
        on_release: Called on whichever thread drops the last reference. It must take no lock.
    """

    def __init__(
        self,
        limit: int,
        new_block: Callable[[int], Array] = aligned_bytes,
        smallest: int = SMALLEST_POOLED_BYTES,
    ) -> None:
        self._smallest = smallest
        self.limit = limit
        self.on_release: Callable[[], None] = lambda: None
        self.peak_bytes = 0
        self._new_block = new_block
        self._lock = ForkSafeLock()
        self._returned: collections.deque[_Allocation] = collections.deque()
        self._idle: list[_Allocation] = []
        self._used_bytes = 0
        self._idle_bytes = 0

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        """A C-contiguous array that holds whatever its last user left in it."""
        size = math.prod(shape) * dtype.itemsize
        if size < self._smallest:
            return np.empty(shape, dtype)
        with self._lock:
            self._collect()
            block = self._take_idle(size)
            if block is None:
                self._trim(self.limit - size)
                block = _Allocation(self._new_block(size))
            self._used_bytes += block.size
            self.peak_bytes = max(self.peak_bytes, self._used_bytes + self._idle_bytes)
        return np.asarray(_Lease(self, block, size)).view(dtype).reshape(shape)

    def reserve(self, sizes: Iterable[int], new_block: Callable[[int], Array]) -> None:
        """Add blocks of memory of another kind, such as page-locked, which are never dropped."""
        for size in sizes:
            if size >= SMALLEST_POOLED_BYTES:
                block = _Allocation(new_block(size), is_reserved=True)
                with self._lock:
                    self._idle.append(block)
                    self._idle_bytes += block.size

    def used_bytes(self) -> int:
        """Bytes that some array still refers to."""
        with self._lock:
            self._collect()
            return self._used_bytes

    def retire(self) -> None:
        """Free the idle blocks, and the others as they come back. Takes no lock."""
        self._returned = collections.deque(maxlen=0)
        self._idle = []

    def _collect(self) -> None:
        returned = self._returned  # `retire` can replace this and `_idle` at any moment.
        while returned:
            block = returned.popleft()
            self._used_bytes -= block.size
            self._idle_bytes += block.size
            self._idle.append(block)
        self._trim(self.limit)

    def _take_idle(self, size: int) -> _Allocation | None:
        idle = self._idle
        # Of equal blocks the newest wins: it is the likeliest to be in the processor's cache.
        fitting = [block for block in reversed(idle) if size <= block.size <= 2 * size]
        if not fitting:
            return None
        best = min(fitting, key=operator.attrgetter("preference"))
        idle.remove(best)
        self._idle_bytes -= best.size
        return best

    def _trim(self, total: int) -> None:
        idle = self._idle
        while self._used_bytes + self._idle_bytes > total:
            block = next((block for block in idle if not block.is_reserved), None)
            if block is None:
                return
            idle.remove(block)
            self._idle_bytes -= block.size


class _Allocation:
    __slots__ = ("address", "is_reserved", "memory", "preference", "size")

    def __init__(self, memory: Array, is_reserved: bool = False) -> None:
        self.memory = memory
        self.size = memory.nbytes
        self.address = memory.ctypes.data
        self.is_reserved = is_reserved
        self.preference = self.size, not is_reserved


class _Lease:
    """The base of every view of a block, so it dies only after the last slice or tensor.

    It must not be an array: NumPy points a view of a view past its parent, which can then die
    while the memory is still in use.
    """

    __slots__ = ("__array_interface__", "_block", "_pool")

    def __init__(self, pool: Pool, block: _Allocation, size: int) -> None:
        self._pool = pool
        self._block = block
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (block.address, False),
        }

    def __del__(self) -> None:
        # The garbage collector can run this inside the pool's own lock.
        self._pool._returned.append(self._block)
        self._pool.on_release()
