"""Many reads from one descriptor in a single release of the GIL."""

from __future__ import annotations

from numba import types

from headrace.core.jit import jit
from headrace.core.types import Array

_pread = types.ExternalFunction(
    "pread", types.intp(types.intc, types.uintp, types.uintp, types.int64)
)


@jit
def read_rows(descriptor: int, offsets: Array, rows: Array) -> int:
    """Fill uint8 (n, size) `rows` from `offsets`; returns how many are sure to be whole.

    Rows that follow one another in the file are read in one call.
    """
    count, size = rows.shape
    first = 0
    for stop in range(1, count + 1):
        if stop < count and offsets[stop] == offsets[stop - 1] + size:
            continue
        length = (stop - first) * size
        if _pread(descriptor, rows[first].ctypes.data, length, offsets[first]) != length:
            break
        first = stop
    return first
