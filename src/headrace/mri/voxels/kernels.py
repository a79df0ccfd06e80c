"""The loops that touch every voxel."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from headrace.base.types import Array
from headrace.core.buffers import aligned_bytes
from headrace.jit.decorators import inline_helper, jit, lean_jit
from headrace.jit.intrinsics import LINE_BYTES, finish_streaming, stream_line
from headrace.jit.strided import fetch_ahead, flat_at, layout, spanned
from headrace.jit.vectors import FLOAT, RUN, WORD, Lanes, Memory, transpose_tile, vector_code
from headrace.ops.cast import narrowed, storage

# Labels pass through float32, which holds whole numbers exactly up to here.
LARGEST_LABEL = 2**24 - 1

# Labels that were saved with a slope come back close to whole, not whole.
_LABEL_TOLERANCE = 0.1
# Other types are converted by NumPy first, which spares compiling for them.
_DIRECT_DTYPES = tuple(np.dtype(name) for name in ("uint8", "int16", "uint16", "float32"))


class Scaling(NamedTuple):
    """Turns a stored value into (clip(stored * slope + intercept, low, high) - shift) / divisor.

    Attributes:
        keeps_zeros: Whether what is 0 after clipping stays 0.
    """

    slope: float = 1.0
    intercept: float = 0.0
    shift: float = 0.0
    divisor: float = 1.0
    low: float = -math.inf
    high: float = math.inf
    keeps_zeros: float = False


def place(values: Array, target: Array, scaling: Scaling, *, streaming: bool = False) -> bool:
    """Scale 3-D `values` into `target`, of the same shape. Either may have any strides.

    Args:
        target: Floats, or integers for labels.
        streaming: Write with non-temporal stores, which bypass the processor's cache.

    Returns:
        False if a value is no label that an integer `target` can hold.
    """
    values = _direct(values)
    lowest = highest = 0.0
    if target.dtype.kind in "iu" and (values.dtype != np.uint8 or scaling != Scaling()):
        limits = np.iinfo(target.dtype)
        lowest, highest = max(limits.min, -LARGEST_LABEL), min(limits.max, LARGEST_LABEL)
    order = _loop_order(values, target)
    values, target = values.transpose(order), storage(target).transpose(order)
    _, rows, columns = target.shape
    transposed = abs(values.strides[1]) == values.itemsize and min(rows, columns) >= RUN
    # Turning an axis round in both arrays changes nothing, and lets both run forwards.
    turn = (slice(None), _forwards(values.strides[1]), _forwards(target.strides[2]))
    # An odd number of cache lines a row, or all rows would compete for the same cache sets.
    width = (-(-columns // RUN) | 1) * RUN
    plane = aligned_bytes((rows if transposed else 1) * width * 4).view(np.float32)
    return _place(
        (layout(values[turn]), np.empty(0, values.dtype)),
        (layout(target[turn]), np.empty(columns, target.dtype)),
        target.shape,
        tuple(map(float, scaling)),
        (float(lowest), float(highest)),
        transposed,
        streaming,
        plane,
    )


def root_sum_of_squares(first: Array, second: Array, out: Array) -> None:
    """Fill C-contiguous float32 `out` with sqrt(first² + second²), squaring as floats."""
    flats = [np.ascontiguousarray(_direct(echo)).reshape(-1) for echo in (first, second)]
    for flat in flats:
        flat.flags.writeable = False
    _root_sum_of_squares(flats[0], flats[1], out.reshape(-1))


def sums(values: Array) -> tuple[int, int, int, int]:
    """The exact sum, sum of squares, least and greatest of int16 values."""
    flat = values.ravel("K").view()
    flat.flags.writeable = False
    return _sums(flat)


def _direct(values: Array) -> Array:
    if values.dtype in _DIRECT_DTYPES:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(np.float32)


def _loop_order(values: Array, target: Array) -> list[int]:
    """Axes from the outer loop to the inner: that along which `target` runs is the last."""

    def slowest_first(array: Array) -> list[int]:
        shape, strides = array.shape, array.strides
        return sorted(range(3), key=lambda axis: (shape[axis] > 1, -abs(strides[axis])))

    order, inner = slowest_first(values), slowest_first(target)[-1]
    order.remove(inner)
    return [*order, inner]


def _forwards(stride: int) -> slice:
    return slice(None, None, -1 if stride < 0 else 1)


@lean_jit
def _place(
    given: tuple[tuple[int, ...], Array],
    wanted: tuple[tuple[int, ...], Array],
    shape: tuple[int, ...],
    scaling: tuple[float, ...],
    label_range: tuple[float, float],
    transposed: bool,
    streaming: bool,
    plane: Array,
) -> bool:
    """`given` and `wanted` each pair a `layout` with an array of its type.

    The array in `wanted` is a row long, and holds a row on its way to a non-temporal store.
    """
    source_start, length = spanned(given[0], shape)
    source = flat_at(given[0][0], source_start, length, given[1])
    target_start, length = spanned(wanted[0], shape)
    target = flat_at(wanted[0][0], target_start, length, wanted[1])
    source_steps, target_steps, line = given[0][1:], wanted[0][1:], wanted[1]
    planes, rows, columns = shape
    width = len(plane) // rows if transposed else 0
    shift, divisor = np.float32(scaling[2]), np.float32(scaling[3])
    # Arithmetic and stores overlap best when each line is stored as it is made.
    is_whole_lines = target.itemsize == 4 and target_steps[2] == 1 and columns % RUN == 0
    keeps_zeros = scaling[6] != 0
    by_lines = streaming and is_whole_lines and label_range[1] == 0 and not keeps_zeros
    misfits = 0
    for index in range(planes):
        origin = source_start + index * source_steps[0]
        following = origin + source_steps[0]
        if transposed:
            _load_turned(source, origin, source_steps[2], rows, columns, plane, width)
        for row in range(rows):
            values = plane[row * width : row * width + columns]
            if transposed:
                # The next plane arrives while this one is being written.
                for column in range(row * columns // rows, (row + 1) * columns // rows):
                    fetch_ahead(source, following + column * source_steps[2], rows)
            else:
                _load(source, origin + row * source_steps[1], source_steps[2], values)
                if source_steps[2] == 1:
                    fetch_ahead(source, following + row * source_steps[1], columns)
            _rescale(values, scaling[0], scaling[1])
            _clip(values, np.float32(scaling[4]), np.float32(scaling[5]))
            start = target_start + index * target_steps[0] + row * target_steps[1]
            if by_lines and (np.intp(target.ctypes.data) + 4 * start) % LINE_BYTES == 0:
                for column in range(0, columns, RUN):
                    _stream_run(values, column, shift, divisor, target, start + column)
                continue
            _normalize(values, shift, divisor, keeps_zeros)
            if label_range[1] > 0:
                misfits += _round_labels(values, label_range)
            _store(values, line, target, start, target_steps[2], streaming)
    finish_streaming()
    return misfits == 0


@inline_helper
def _load_turned(
    source: Array, origin: int, step: int, rows: int, columns: int, plane: Array, width: int
) -> None:
    """Transpose a plane in square blocks. The last along each axis overlap those before them."""
    for first_column in range(0, columns, RUN):
        column = min(first_column, columns - RUN)
        for first_row in range(0, rows, RUN):
            row = min(first_row, rows - RUN)
            start = origin + column * step + row
            transpose_tile(source, start, step, plane, row * width + column, width)


@inline_helper
def _load(source: Array, start: int, step: int, out: Array) -> None:
    if step == 1:
        for i in range(len(out)):
            out[i] = source[np.uintp(start + i)]
    else:
        for i in range(len(out)):
            out[i] = source[np.uintp(start + i * step)]


@inline_helper
def _rescale(values: Array, slope: float, intercept: float) -> None:
    if slope != 1 or intercept != 0:
        for i in range(len(values)):
            values[i] = values[i] * slope + intercept


@inline_helper
def _clip(values: Array, low: Any, high: Any) -> None:
    if low > -np.inf or high < np.inf:
        for i in range(len(values)):
            raised = low if values[i] < low else values[i]
            values[i] = high if raised > high else raised


@inline_helper
def _normalize(values: Array, shift: Any, divisor: Any, keeps_zeros: bool) -> None:
    if keeps_zeros:
        for i in range(len(values)):
            score = (values[i] - shift) / divisor
            values[i] = np.float32(0) if values[i] == 0 else score
    elif shift != 0 or divisor != 1:
        for i in range(len(values)):
            values[i] = (values[i] - shift) / divisor


@vector_code
def _stream_run(
    values: Memory, column: Lanes, shift: Lanes, divisor: Lanes, target: Memory, place: Lanes
) -> None:
    """Write a cache line of 4-byte floats, or of labels that need no check, non-temporally."""
    run = values.load(column, RUN)
    if target.element == FLOAT:
        target.store_line(place, (run - shift) / divisor)
    elif target.element == WORD:
        target.store_line(place, run.to(WORD))


@inline_helper
def _round_labels(values: Array, label_range: tuple[float, float]) -> int:
    """Round a row to labels in range, and count the values that were far from any."""
    lowest, highest = np.float32(label_range[0]), np.float32(label_range[1])
    misfits = 0
    for i in range(len(values)):
        label = np.rint(values[i])
        fits = (abs(values[i] - label) <= np.float32(_LABEL_TOLERANCE)) & (
            (label >= lowest) & (label <= highest)
        )
        values[i] = label if fits else np.float32(0)
        misfits += not fits
    return misfits


@inline_helper
def _store(
    values: Array, line: Array, target: Array, start: int, step: int, streaming: bool
) -> None:
    count, size = line.shape[0], line.shape[0] * line.itemsize
    address = np.intp(target.ctypes.data) + start * line.itemsize
    if step != 1:
        for i in range(count):
            target[np.uintp(start + i * step)] = narrowed(values[i], target)
    elif streaming and (address | size) % LINE_BYTES == 0:
        for i in range(count):
            line[i] = narrowed(values[i], target)
        for offset in range(0, size, LINE_BYTES):
            stream_line(address + offset, np.intp(line.ctypes.data) + offset)
    else:
        for i in range(count):
            target[np.uintp(start + i)] = narrowed(values[i], target)


@jit
def _root_sum_of_squares(first: Array, second: Array, out: Array) -> None:
    for i in range(out.shape[0]):
        one, other = np.float32(first[i]), np.float32(second[i])
        out[i] = np.sqrt(one * one + other * other)


@jit
def _sums(values: Array) -> tuple[Any, Any, Any, Any]:
    total = squares = np.int64(0)
    lowest = highest = values[0]
    for i in range(values.shape[0]):
        value = np.int64(values[i])
        total += value
        squares += value * value
        lowest, highest = min(lowest, values[i]), max(highest, values[i])
    return total, squares, lowest, highest
