"""The loops that touch every voxel.

Arrays of any strides reach them as a flat array, the position of the first voxel and a step for
each axis. One compiled kernel then serves every axis order and mirroring.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from headrace.core.jit import jit, lean_jit
from headrace.core.types import Array
from headrace.ops.bits import LINE_BYTES, finish_streaming, stream_line
from headrace.ops.cast import narrowed, storage
from headrace.ops.transpose import BLOCK, transpose_strip

TISSUES = 6
# Labels pass through float32, which holds whole numbers exactly up to here.
LARGEST_LABEL = 2**24 - 1

# Labels that were saved with a slope come back close to whole, not whole.
_LABEL_TOLERANCE = 0.1
# Other types are converted by NumPy first, which spares compiling for them.
_DIRECT_DTYPES = tuple(np.dtype(name) for name in ("uint8", "int16", "uint16", "float32"))
# Testing rows shorter than this one by one costs more than testing their whole plane first.
_SHORT_ROW_BYTES = 128


class Scaling(NamedTuple):
    """Turns a stored value into ((stored * slope + intercept) - shift) / divisor."""

    slope: float = 1.0
    intercept: float = 0.0
    shift: float = 0.0
    divisor: float = 1.0


def place(values: Array, target: Array, scaling: Scaling, *, streaming: bool = False) -> bool:
    """Scale 3-D `values` into `target`, of the same shape. Either may have any strides.

    Args:
        target: Floats, or integers for labels.
        streaming: Write past the processor's cache.

    Returns:
        False if a value is no label that an integer `target` can hold.
    """
    values = _direct(values)
    lowest = highest = 0.0
    if target.dtype.kind in "iu" and (values.dtype != np.uint8 or scaling != Scaling()):
        limits = np.iinfo(target.dtype)
        lowest, highest = max(limits.min, -LARGEST_LABEL), min(limits.max, LARGEST_LABEL)
    order, transposed = _loop_order(values, target)
    values, target = values.transpose(order), storage(target).transpose(order)
    if transposed:
        # Turning an axis round in both arrays changes nothing, and lets both run forwards.
        turn = (slice(None), _forwards(values.strides[1]), _forwards(target.strides[2]))
    else:
        turn = (slice(None), slice(None), _forwards(target.strides[2]))
    return _place(
        *_flat(values[turn], writeable=False),
        *_flat(target[turn], writeable=True),
        target.shape,
        tuple(map(float, scaling)),
        (float(lowest), float(highest)),
        transposed,
        streaming,
        _scratch(target, transposed),
    )


def add_labels(flags: Array, labels: Array, out: Array) -> bool:
    """Give each voxel of `out` that is still 0 the label of its first flag that is set.

    Args:
        flags: (X, Y, Z, n) of any 1-byte type, with no negative stride.
        labels: uint8 (n,), one for each flag.
        out: uint8 (X, Y, Z), with no negative stride.

    Returns:
        False only if no flag is set.
    """
    flat_flags, _, flag_steps = _flat(flags.view(np.uint8), writeable=False)
    flat_out, _, out_steps = _flat(out, writeable=True)
    return _add_labels(flat_flags, flag_steps, labels, flat_out, out_steps, out.shape)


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


def _loop_order(values: Array, target: Array) -> tuple[list[int], bool]:
    """Axes from the outer loop to the inner, and whether `values` runs along the middle one."""

    def slowest_first(array: Array) -> list[int]:
        return sorted(range(3), key=lambda a: (array.shape[a] > 1, -abs(array.strides[a])))

    order, inner = slowest_first(values), slowest_first(target)[-1]
    transposed = order[-1] != inner
    order.remove(inner)
    return [*order, inner], transposed


def _forwards(stride: int) -> slice:
    return slice(None, None, -1 if stride < 0 else 1)


def _flat(array: Array, *, writeable: bool) -> tuple[Array, int, tuple[int, ...]]:
    """The memory that an array spans, the position of its first element, and its steps."""
    steps = tuple(stride // array.itemsize for stride in array.strides)
    reaches = [(size - 1) * step for size, step in zip(array.shape, steps, strict=True)]
    lowest = array[tuple(map(_forwards, steps))]
    length = sum(map(abs, reaches)) + 1
    flat = np.lib.stride_tricks.as_strided(
        lowest, (length,), (array.itemsize,), writeable=writeable
    )
    return flat, -sum(reach for reach in reaches if reach < 0), steps


def _scratch(target: Array, transposed: bool) -> tuple[Array, Array, Array]:
    """Room for a strip of a transposed plane, for that plane or one row, and for a stored row."""
    _, rows, columns = target.shape
    height = -(-rows // BLOCK) * BLOCK
    # An odd number of cache lines a row, or all rows would compete for the same cache sets.
    width = (-(-columns // BLOCK) | 1) * BLOCK
    strip = np.empty((BLOCK, height), np.float32)
    plane = np.empty((height if transposed else 1, width), np.float32)
    return strip, plane, np.empty(columns, target.dtype)


@lean_jit
def _place(
    source: Array,
    source_start: int,
    source_steps: tuple[int, ...],
    target: Array,
    target_start: int,
    target_steps: tuple[int, ...],
    shape: tuple[int, ...],
    scaling: tuple[float, ...],
    label_range: tuple[float, float],
    transposed: bool,
    streaming: bool,
    scratch: tuple[Array, Array, Array],
) -> bool:
    planes, rows, columns = shape
    strip, plane, line = scratch
    misfits = 0
    for index in range(planes):
        origin = source_start + index * source_steps[0]
        if transposed:
            for column in range(0, columns, BLOCK):
                for lane in range(min(BLOCK, columns - column)):
                    start = origin + (column + lane) * source_steps[2]
                    _load(source, start, source_steps[1], scaling, strip, lane, rows)
                transpose_strip(strip, plane, column)
        for row in range(rows):
            held = row if transposed else 0
            if not transposed:
                start = origin + row * source_steps[1]
                _load(source, start, source_steps[2], scaling, plane, held, columns)
            if label_range[1] > 0:
                misfits += _round_labels(plane, held, columns, label_range)
            start = target_start + index * target_steps[0] + row * target_steps[1]
            _store(plane, held, line, target, start, target_steps[2], streaming)
    finish_streaming()
    return misfits == 0


@lean_jit(inline=True)
def _load(
    source: Array,
    start: int,
    step: int,
    scaling: tuple[float, ...],
    out: Array,
    row: int,
    count: int,
) -> None:
    slope, intercept = scaling[0], scaling[1]
    shift, divisor = np.float32(scaling[2]), np.float32(scaling[3])
    if step == 1:
        for i in range(count):
            out[row, i] = source[np.uintp(start + i)]
    else:
        for i in range(count):
            out[row, i] = source[np.uintp(start + i * step)]
    if slope != 1 or intercept != 0:
        for i in range(count):
            out[row, i] = out[row, i] * slope + intercept
    if shift != 0 or divisor != 1:
        for i in range(count):
            out[row, i] = (out[row, i] - shift) / divisor


@lean_jit(inline=True)
def _round_labels(values: Array, row: int, count: int, label_range: tuple[float, float]) -> int:
    """Round a row to labels in range, and count the values that were far from any."""
    lowest, highest = np.float32(label_range[0]), np.float32(label_range[1])
    misfits = 0
    for i in range(count):
        label = np.rint(values[row, i])
        fits = (abs(values[row, i] - label) <= np.float32(_LABEL_TOLERANCE)) & (
            (label >= lowest) & (label <= highest)
        )
        values[row, i] = label if fits else np.float32(0)
        misfits += not fits
    return misfits


@lean_jit(inline=True)
def _store(
    values: Array, row: int, line: Array, target: Array, start: int, step: int, streaming: bool
) -> None:
    count, size = line.shape[0], line.shape[0] * line.itemsize
    address = np.intp(target.ctypes.data) + start * line.itemsize
    if step != 1:
        for i in range(count):
            target[np.uintp(start + i * step)] = narrowed(values[row, i], target)
    elif streaming and (address | size) % LINE_BYTES == 0:
        for i in range(count):
            line[i] = narrowed(values[row, i], target)
        for offset in range(0, size, LINE_BYTES):
            stream_line(address + offset, np.intp(line.ctypes.data) + offset)
    else:
        for i in range(count):
            target[np.uintp(start + i)] = narrowed(values[row, i], target)


@jit
def _add_labels(
    flags: Array,
    steps: tuple[int, ...],
    labels: Array,
    out: Array,
    out_steps: tuple[int, ...],
    shape: tuple[int, ...],
) -> bool:
    count, found = labels.shape[0], False
    row_span = (shape[2] - 1) * steps[2] + (count - 1) * steps[3] + 1
    plane_span = (shape[1] - 1) * steps[1] + row_span
    packed = count == TISSUES and steps[2] == TISSUES and steps[3] == 1 and out_steps[2] == 1
    for x in range(shape[0]):
        if steps[1] < _SHORT_ROW_BYTES and not _any(flags, x * steps[0], plane_span):
            continue
        for y in range(shape[1]):
            start, out_start = x * steps[0] + y * steps[1], x * out_steps[0] + y * out_steps[1]
            if not _any(flags, start, row_span):
                continue
            found = True
            if packed:
                _label_packed_row(flags, start, labels, out, out_start, shape[2])
                continue
            for flag in range(count):
                for z in range(shape[2]):
                    voxel = np.uintp(out_start + z * out_steps[2])
                    if flags[np.uintp(start + z * steps[2] + flag * steps[3])] and not out[voxel]:
                        out[voxel] = labels[flag]
    return found


@jit(inline=True)
def _any(flags: Array, start: int, count: int) -> Any:
    found = np.uint8(0)
    for i in range(count):
        found = np.uint8(found | flags[np.uintp(start + i)])
    return found != 0


@jit(inline=True)
def _label_packed_row(
    flags: Array, start: int, labels: Array, out: Array, out_start: int, count: int
) -> None:
    """For voxels whose six flags lie side by side. Free of branches, so it vectorises."""
    table = (labels[0], labels[1], labels[2], labels[3], labels[4], labels[5])
    for z in range(count):
        label = np.uint8(0)
        for flag in range(TISSUES - 1, -1, -1):
            label = table[flag] if flags[np.uintp(start + TISSUES * z + flag)] else label
        earlier = out[np.uintp(out_start + z)]
        out[np.uintp(out_start + z)] = earlier if earlier else label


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
