"""Rows copied from anywhere in memory."""

from __future__ import annotations

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import helper, lean_jit
from headrace.jit.externals import c_function
from headrace.jit.intrinsics import LINE_BYTES, copy_line, prefetch_later

memcpy = c_function("memcpy", "uintp", "uintp", "uintp", "uintp")
"""In a kernel: (target, source, size), by address."""

# Copying less than this takes a few microseconds, which is not worth giving up the GIL for.
# This is far below the bound of `holds_gil_when_brief`, since mapped rows may come from the disk.
_BRIEF_BYTES = 1 << 16
# In longer rows, the processor's own fetching ahead does as well.
_SHORT_ROW_BYTES = 1 << 13
# Short rows are copied side by side, so that the waits for their pages and lines overlap.
_ROWS_TOGETHER = 4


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
    target = np.intp(out.ctypes.data)
    if not LINE_BYTES <= size <= _SHORT_ROW_BYTES:
        for row in range(count):
            prefetch_later(addresses[min(row + _ROWS_TOGETHER, count - 1)])
            memcpy(target + row * size, addresses[row], size)
        return
    for first in range(0, count, _ROWS_TOGETHER):
        for line in range(0, size, LINE_BYTES):
            start = min(line, size - LINE_BYTES)
            for row in range(first, min(first + _ROWS_TOGETHER, count)):
                prefetch_later(addresses[min(row + _ROWS_TOGETHER, count - 1)] + start)
                copy_line(target + row * size + start, addresses[row] + start)


@lean_jit(hold_gil=True)
def _gather_briefly(addresses: Array, out: Array) -> None:
    _gather(addresses, out)


@lean_jit
def _gather_at_length(addresses: Array, out: Array) -> None:
    _gather(addresses, out)
