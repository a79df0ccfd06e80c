"""Rows copied from anywhere in a run of bytes."""

from __future__ import annotations

from numba import types

from headrace.core.jit import jit
from headrace.core.types import Array
from headrace.ops.bits import STREAMING_BYTES, finish_streaming
from headrace.ops.cast import stream_copy

_memcpy = types.ExternalFunction("memcpy", types.uintp(types.uintp, types.uintp, types.uintp))


@jit
def gather_rows(data: Array, offsets: Array, out: Array, positions: Array) -> bool:
    """Fill the rows `positions` of the C-contiguous uint8 (n, size) `out` from `data[offsets]` on.

    Returns False, with some rows unwritten, if one would lie outside the uint8 `data`.
    """
    size, stream = out.shape[1], out.size >= STREAMING_BYTES
    for row in range(offsets.shape[0]):
        if not 0 <= offsets[row] <= data.shape[0] - size:
            return False
        source, target = data[offsets[row] : offsets[row] + size], out[positions[row]]
        if stream:
            stream_copy(source, target)
        else:
            _memcpy(target.ctypes.data, source.ctypes.data, size)
    finish_streaming()
    return True
