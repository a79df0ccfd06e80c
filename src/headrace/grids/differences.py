"""Changes from step to step, written in one pass over the steps where they lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import jit
from headrace.jit.intrinsics import LINE_BYTES, finish_streaming, pointer_to, prefetch, stack_memory
from headrace.jit.vectors import Lanes, Memory, vector_code

_LINE = LINE_BYTES // 4
# The processor does not prefetch by itself across pages.
_AHEAD_BYTES = 512
_MOST_TOGETHER = 4
_STARTS_BYTES = 8 * (_MOST_TOGETHER + 1)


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
    # Non-temporal stores need whole lines, so steps go together only if their lines start alike.
    together = 1 if stream and out[0].nbytes % LINE_BYTES else min(count, _MOST_TOGETHER)
    scales, filler = std.astype(np.float32), np.float32(nan)
    # Backwards, so that a step which lies in `out` is used up before it is overwritten.
    for stop in range(count, 0, -together):
        start = max(stop - together, 0)
        _differences(places[start : stop + 1], scales, filler, stream, out[start:stop])


@jit
def _differences(places: Array, std: Array, nan: Any, stream: bool, out: Array) -> None:
    """A line of every step in turn: memory serves several streams 1.4 times as fast as one."""
    count, channels, rows, columns = out.shape
    first, step_bytes = np.intp(out.ctypes.data), 4 * channels * rows * columns
    starts = numba.carray(pointer_to(stack_memory(_STARTS_BYTES), np.int64), count + 1)
    for channel in range(channels):
        scale = std[channel]
        for row in range(rows):
            for step in range(count + 1):
                starts[step] = places[step, channel, 0] + row * places[step, channel, 1]
            place = first + 4 * columns * (channel * rows + row)
            head = min(columns, -place % LINE_BYTES // 4)
            tail = head + (columns - head) // _LINE * _LINE
            for cell in range(head, tail, _LINE):
                prefetch(starts[count] + 4 * cell + _AHEAD_BYTES)
                for step in range(count - 1, -1, -1):
                    prefetch(starts[step] + 4 * cell + _AHEAD_BYTES)
                    before, after = _row(starts[step], columns), _row(starts[step + 1], columns)
                    target = _row(place + step * step_bytes, columns)
                    _write_line(before, after, cell, scale, nan, stream, target)
            for step in range(count - 1, -1, -1):
                before, after = _row(starts[step], columns), _row(starts[step + 1], columns)
                target = _row(place + step * step_bytes, columns)
                for start, stop in ((0, head), (tail, columns)):
                    for cell in range(start, stop):
                        change = (after[cell] - before[cell]) / scale
                        target[cell] = change if change == change else nan
    finish_streaming()


@jit(inline=True)
def _row(address: Any, columns: int) -> Any:
    """Numba would count references to a slice of an array, which stalls the stores."""
    return numba.carray(pointer_to(address, np.float32), columns)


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
