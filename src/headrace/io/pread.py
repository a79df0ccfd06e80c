"""Many reads in a single release of the GIL."""

from __future__ import annotations

import os

from headrace.base.types import Array
from headrace.jit.decorators import jit
from headrace.jit.externals import c_function

_FLAGS = os.O_RDONLY | os.O_CLOEXEC
_FROM_END = os.SEEK_END

_open = c_function("open", "intc", "uintp", "intc")
_lseek = c_function("lseek", "int64", "intc", "int64", "intc")
_close = c_function("close", "intc", "intc")
_pread = c_function("pread", "intp", "intc", "uintp", "uintp", "int64")


@jit
def read_rows(descriptor: int, offsets: Array, rows: Array, positions: Array) -> int:
    """Fill uint8 (n, size) `rows[positions]` from `offsets`; returns how many are sure to be whole.

    Rows that follow one another in the file and in `rows` are read in one call.
    """
    count, size = len(offsets), rows.shape[1]
    first = 0
    for stop in range(1, count + 1):
        if (
            stop < count
            and offsets[stop] == offsets[stop - 1] + size
            and positions[stop] == positions[stop - 1] + 1
        ):
            continue
        length = (stop - first) * size
        if _pread(descriptor, rows[positions[first]].ctypes.data, length, offsets[first]) != length:
            break
        first = stop
    return first


@jit
def read_whole(names: Array, most: int, out: Array, sizes: Array) -> int:
    """Read files one behind the other into uint8 `out`, while it has room; returns how many.

    Args:
        names: uint8 paths, each ending in a zero.
        sizes: Gets each file's size, or -1 if it has over `most` bytes or cannot be read.
    """
    name = used = 0
    for file in range(len(sizes)):
        if used + most > len(out):
            return file
        sizes[file] = -1
        descriptor = _open(names[name:].ctypes.data, _FLAGS)
        if descriptor >= 0:
            size = _lseek(descriptor, 0, _FROM_END)
            if 0 <= size <= most and _pread(descriptor, out[used:].ctypes.data, size, 0) == size:
                sizes[file] = size
                used += size
            _close(descriptor)
        while names[name]:
            name += 1
        name += 1
    return len(sizes)
