"""Rows copied from anywhere in memory."""

from __future__ import annotations

import numpy as np
from numba import types

from headrace.core.jit import helper, lean_jit
from headrace.core.types import Array
from headrace.ops.bits import LINE_BYTES, prefetch_once

memcpy = types.ExternalFunction("memcpy", types.uintp(types.uintp, types.uintp, types.uintp))
"""In a kernel: (target, source, size), by address."""

# Copying less than this takes a few microseconds, which is not worth giving up the GIL for.
# The bound is far below that of `ops.brief`, since mapped rows may have to come from the disk.
_BRIEF_BYTES = 1 << 16
# In longer rows, the processor's own fetching ahead does as well.
_SHORT_ROW_BYTES = 1 << 13
_PIECE_BYTES = 512
# How many rows ahead all of a row is fetched, and its ends, whose pages take longer to look up.
_ROWS_AHEAD, _ENDS_AHEAD = 2, 12


def gather_rows(addresses: Array, out: Array) -> None:
    """Fill each row of the C-contiguous (n, ...) `out` with the bytes from an address on.

    Args:
        addresses: int64 (n,). The caller has checked them, and keeps their memory alive.
    """
    kernel = _gather_briefly if out.nbytes < _BRIEF_BYTES else _gather_at_length
    if out.size:
        kernel(addresses, out.reshape(len(out), -1).view(np.uint8))


@helper
def _gather(addresses: Array, out: Array) -> None:
    count, size = out.shape
    for row in range(count):
        source, target = addresses[row], np.intp(out.ctypes.data) + row * size
        if size > _SHORT_ROW_BYTES:
            memcpy(target, source, size)
            continue
        later = addresses[min(row + _ENDS_AHEAD, count - 1)]
        prefetch_once(later)
        prefetch_once(later + size - 1)
        later = addresses[min(row + _ROWS_AHEAD, count - 1)]
        for start in range(0, size, _PIECE_BYTES):
            length = min(_PIECE_BYTES, size - start)
            for line in range(start, start + length, LINE_BYTES):
                prefetch_once(later + line)
            memcpy(target + start, source + start, length)


@lean_jit(hold_gil=True)
def _gather_briefly(addresses: Array, out: Array) -> None:
    _gather(addresses, out)


@lean_jit
def _gather_at_length(addresses: Array, out: Array) -> None:
    _gather(addresses, out)
