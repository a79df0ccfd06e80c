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
    """Fill uint8 (n, size) `rows` from `offsets`; returns the first that came short, or n."""
    size = rows.shape[1]
    for row in range(rows.shape[0]):
        if _pread(descriptor, rows[row].ctypes.data, size, offsets[row]) != size:
            return row
    return int(rows.shape[0])
