"""Changes from step to step, written in one pass over the steps where they lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import jit
from headrace.jit.intrinsics import LINE_BYTES, finish_streaming, pointer_to, prefetch
from headrace.jit.vectors import Lanes, Memory, vector_code

_LINE = LINE_BYTES // 4
# The processor does not prefetch by itself across pages.
_AHEAD_BYTES = 2048


def write_differences(
    out: Array, steps: Sequence[Sequence[Array]], std: Array, nan: float, stream: bool
) -> None:
    """`out[k] = (steps[k + 1] - steps[k]) / std`, in float32.

    Args:
        out: float32 (steps - 1, channels, rows, columns), C-contiguous.
        steps: Each step as float32 (some channels, rows, columns) arrays with adjacent columns,
            which together have every channel in order. Step k + 1 may lie in `out[k]`.
        std: (channels,).
        nan: Replaces NaN in the result.
        stream: Use non-temporal stores.
    """
    count, channels, rows, columns = out.shape
    # The address of each plane, and the bytes from one of its rows to the next.
    places = np.empty((count + 1, channels, 2), np.int64)
    for own, parts in zip(places, steps, strict=True):
        for part in parts:
            own[: len(part), 0] = part.ctypes.data + np.arange(len(part)) * part.strides[0]
            own[: len(part), 1] = part.strides[1]
            own = own[len(part) :]
    if (places[..., 1] == 4 * columns).all():
        out = out.reshape(count, channels, 1, rows * columns)
    _differences(places, std.astype(np.float32), np.float32(nan), stream, out)


@jit
def _differences(places: Array, std: Array, nan: Any, stream: bool, out: Array) -> None:
    """A channel at a time, so that a plane is still in the cache when it is needed again."""
    count, channels, rows, columns = out.shape
    first = np.intp(out.ctypes.data)
    for channel in range(channels):
        scale = std[channel]
        for row in range(rows):
            # Backwards, so that a step which lies in `out` is used up before it is overwritten.
            for step in range(count - 1, -1, -1):
                old = places[step, channel, 0] + row * places[step, channel, 1]
                new = places[step + 1, channel, 0] + row * places[step + 1, channel, 1]
                before = numba.carray(pointer_to(old, np.float32), columns)
                after = numba.carray(pointer_to(new, np.float32), columns)
                # Numba would count references to a slice of `out`, which stalls the stores.
                place = first + 4 * columns * ((step * channels + channel) * rows + row)
                target = numba.carray(pointer_to(place, np.float32), columns)
                head = min(columns, -place % LINE_BYTES // 4)
                tail = head + (columns - head) // _LINE * _LINE
                for cell in range(head, tail, _LINE):
                    prefetch(old + 4 * cell + _AHEAD_BYTES)
                    prefetch(new + 4 * cell + _AHEAD_BYTES)
                    _write_line(before, after, cell, scale, nan, stream, target)
                for start, stop in ((0, head), (tail, columns)):
                    for cell in range(start, stop):
                        change = (after[cell] - before[cell]) / scale
                        target[cell] = change if change == change else nan
    finish_streaming()


@vector_code
def _write_line(
    before: Memory, after: Memory, cell: Lanes, std: Lanes, nan: Lanes, stream: Lanes, out: Memory
) -> None:
    change = (after.load(cell, _LINE) - before.load(cell, _LINE)) / std
    out.store_line(cell, change.differs(change).choose(nan, change), stream)


@jit
def mark_valid(values: Array, nan: Any, valid: Array) -> None:
    """Note in bool (n,) `valid` which float32 (n,) values are not NaN, and replace the others."""
    for cell in range(values.shape[0]):
        value = values[cell]
        valid[cell] = value == value
        values[cell] = value if value == value else nan
