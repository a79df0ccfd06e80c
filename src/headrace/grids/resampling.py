"""The affine resampler, for arrays of any dtype and strides with two or three axes.

Positions are indices: element i is centred on i, and its faces are at i - 0.5 and i + 0.5.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import inline_helper, lean_jit
from headrace.jit.intrinsics import prefetch_later
from headrace.jit.strided import flat_at, layout, spanned

# Positions are int64 with this many bits of fraction, so a step along a row is one addition.
_BITS = 32
_ONE, _HALF = 1 << _BITS, 1 << (_BITS - 1)
_FARTHEST = 1 << 29
_PLANES_AHEAD = 2
_NO_OFFSETS = np.empty(0, np.float32)


def resample(
    values: Array,
    out: Array,
    matrix: Array,
    *,
    nearest: bool = False,
    fill: float = 0,
    offsets: Array | None = None,
) -> None:
    """Set `out[index]` to `values` at the position `matrix @ (*index, 1)`.

    Edge values hold out to the outer faces of `values`. Beyond them lies `fill`, unblended.

    Args:
        out: With as many axes as `values`, two or three. Integers are rounded to the nearest.
        matrix: (axes, axes + 1), or with a last row of (0, ..., 1).
        nearest: Take the nearest element, as labels need, and the later one at a tie. Otherwise
            interpolate linearly: in float32, or in float64 for types that float32 cannot hold.
        offsets: float32 (axes, *out.shape), added to each position.

    Example:
        >>> out = np.empty((1, 4))
        >>> resample(np.array([[0.0, 8.0]]), out, np.array([[1, 0, 0], [0, 0.75, 0]]), fill=-1)
        >>> out.tolist()
        [[0.0, 6.0, -1.0, -1.0]]
    """
    axes = out.ndim
    if axes not in (2, 3) or values.ndim != axes or np.shape(matrix)[1:] != (axes + 1,):
        raise ValueError(
            f"Resampling needs two or three axes, and a matrix to match; got {values.shape}, "
            f"{out.shape} and {np.shape(matrix)}."
        )
    if offsets is not None and offsets.shape != (axes, *out.shape):
        raise ValueError(f"offsets must be {(axes, *out.shape)}; got {offsets.shape}.")
    full = np.zeros((3, 4))
    full[3 - axes :, 3 - axes :] = matrix[:axes]
    if not (np.abs(full) @ (*(1, *out.shape)[-3:], 1) < _FARTHEST).all():
        raise ValueError(f"Positions must be within ±{_FARTHEST:,}; the matrix is {matrix}.")
    if not values.size or not out.size:
        out[...] = fill
        return
    if nearest:
        working = values.dtype.newbyteorder("=")
        if not np.can_cast(np.min_scalar_type(fill), working):
            working = out.dtype
        values = np.require(values, working, "A")
    else:
        working = np.dtype(np.float32 if np.can_cast(values.dtype, np.float32) else np.float64)
        is_direct = values.dtype.kind in "iu" and values.dtype.isnative
        values = np.require(values, None if is_direct else working, "A")
    result = out if out.dtype == working and out.flags.aligned else np.empty(out.shape, working)
    source, target, filler = values, result, np.full(1, fill, working)
    if nearest:  # Only bits move, so one kernel serves all types of a size.
        source, target, filler = (a.view(f"u{working.itemsize}") for a in (source, target, filler))
    if axes == 2:
        source, target = source[None], target[None]
        offsets = None if offsets is None else np.stack([np.zeros(out.shape), *offsets])
    (_take_nearest if nearest else _interpolate)(
        (layout(source), source.shape, np.empty(0, source.dtype)),
        (layout(target), target.shape, filler),
        full,
        _NO_OFFSETS
        if offsets is None
        else np.require(offsets, np.float32, ["C", "A", "W"]).reshape(-1),
    )
    if result is not out:
        out[...] = result if nearest or out.dtype.kind not in "iub" else np.rint(result)


def reach(matrix: Array, shape: tuple[int, ...] | Array) -> tuple[Array, Array]:
    """The least and the greatest position, float64 (axes,) each, of an `out` of this shape."""
    axes = len(shape)
    spans, first = matrix[:axes, :axes] * (np.asarray(shape) - 1), matrix[:axes, axes]
    return first + np.minimum(spans, 0).sum(axis=1), first + np.maximum(spans, 0).sum(axis=1)


@lean_jit
def _take_nearest(given: Any, wanted: Any, matrix: Array, offsets: Array) -> None:
    """`given` and `wanted` are a `layout`, a shape and an array of the type; that has the fill."""
    source, origin = _flat(given)
    target, start = _flat(wanted)
    strides, (n0, n1, n2), fill = given[0][1:], given[1], wanted[2][0]
    steps, (planes, rows, columns) = wanted[0][1:], wanted[1]
    step = _fixed(matrix[0, 2]), _fixed(matrix[1, 2]), _fixed(matrix[2, 2])
    ahead = _ahead(source, strides, matrix)
    for plane in range(planes):
        for row in range(rows):
            a, b, c = _row_start(matrix, plane, row, 0.5)
            place = start + plane * steps[0] + row * steps[1]
            first = (plane * rows + row) * columns
            for column in range(columns):
                p, q, r = _displaced(a, b, c, offsets, first + column, planes * rows * columns)
                i, j, k = p >> _BITS, q >> _BITS, r >> _BITS
                value = fill
                if _below(i, n0) and _below(j, n1) and _below(k, n2):
                    at = origin + i * strides[0] + j * strides[1] + k * strides[2]
                    value = source[np.uintp(at)]
                    prefetch_later(ahead + at * source.itemsize)
                target[np.uintp(place)] = value
                a, b, c, place = a + step[0], b + step[1], c + step[2], place + steps[2]


@lean_jit
def _interpolate(given: Any, wanted: Any, matrix: Array, offsets: Array) -> None:
    """Takes what `_take_nearest` takes."""
    source, origin = _flat(given)
    target, start = _flat(wanted)
    strides, (n0, n1, n2), fill = given[0][1:], given[1], wanted[2][0]
    steps, (planes, rows, columns) = wanted[0][1:], wanted[1]
    step = _fixed(matrix[0, 2]), _fixed(matrix[1, 2]), _fixed(matrix[2, 2])
    ahead = _ahead(source, strides, matrix)
    last = (n0 - 1) * _ONE, (n1 - 1) * _ONE, (n2 - 1) * _ONE
    for plane in range(planes):
        for row in range(rows):
            a, b, c = _row_start(matrix, plane, row, 0.0)
            place = start + plane * steps[0] + row * steps[1]
            first = (plane * rows + row) * columns
            for column in range(columns):
                p, q, r = _displaced(a, b, c, offsets, first + column, planes * rows * columns)
                value = fill
                if _below(p, last[0]) and _below(q, last[1]) and _below(r, last[2]):
                    at = origin + _flat_position(p, q, r, strides)
                    value = _blend(source, at, (p, q, r), strides, target)
                    prefetch_later(ahead + at * source.itemsize)
                elif _within(p, n0) and _within(q, n1) and _within(r, n2):
                    p, along_p = _held(p, last[0], strides[0])
                    q, along_q = _held(q, last[1], strides[1])
                    r, along_r = _held(r, last[2], strides[2])
                    at = origin + _flat_position(p, q, r, strides)
                    value = _blend(source, at, (p, q, r), (along_p, along_q, along_r), target)
                target[np.uintp(place)] = value
                a, b, c, place = a + step[0], b + step[1], c + step[2], place + steps[2]


@inline_helper
def _flat(array: Any) -> tuple[Array, int]:
    """All the memory that an array spans, and where in that its first element is."""
    before, length = spanned(array[0], array[1])
    return flat_at(array[0][0], before, length, array[2]), before


@inline_helper
def _flat_position(p: Any, q: Any, r: Any, strides: Any) -> Any:
    return (p >> _BITS) * strides[0] + (q >> _BITS) * strides[1] + (r >> _BITS) * strides[2]


@inline_helper
def _ahead(source: Array, strides: Any, matrix: Array) -> Any:
    """The address of `source`, moved by a few planes of the output, for prefetching.

    The processor cannot foresee an oblique walk, and would wait for most of its cache lines.
    """
    p, q, r = _fixed(matrix[0, 0]), _fixed(matrix[1, 0]), _fixed(matrix[2, 0])
    p, q, r = p * _PLANES_AHEAD + _HALF, q * _PLANES_AHEAD + _HALF, r * _PLANES_AHEAD + _HALF
    return np.intp(source.ctypes.data) + _flat_position(p, q, r, strides) * source.itemsize


@inline_helper
def _fixed(position: Any) -> Any:
    return np.int64(np.rint(position * _ONE))


@inline_helper
def _row_start(matrix: Array, plane: int, row: int, shift: float) -> tuple[Any, Any, Any]:
    return (
        _fixed(matrix[0, 0] * plane + matrix[0, 1] * row + matrix[0, 3] + shift),
        _fixed(matrix[1, 0] * plane + matrix[1, 1] * row + matrix[1, 3] + shift),
        _fixed(matrix[2, 0] * plane + matrix[2, 1] * row + matrix[2, 3] + shift),
    )


@inline_helper
def _displaced(a: Any, b: Any, c: Any, offsets: Array, at: int, size: int) -> tuple[Any, Any, Any]:
    if len(offsets):
        a += np.int64(offsets[np.uintp(at)] * np.float32(_ONE))
        b += np.int64(offsets[np.uintp(at + size)] * np.float32(_ONE))
        c += np.int64(offsets[np.uintp(at + 2 * size)] * np.float32(_ONE))
    return a, b, c


@inline_helper
def _below(number: Any, limit: Any) -> Any:
    """Whether 0 <= number < limit."""
    return np.uint64(number) < np.uint64(limit)


@inline_helper
def _within(position: Any, length: int) -> Any:
    return _below(position + _HALF, length * _ONE)


@inline_helper
def _held(position: Any, last: int, stride: int) -> tuple[Any, int]:
    """A position moved between the outer centres, and the step to its neighbour, if it has one."""
    return min(max(position, 0), last), stride if _below(position, last) else 0


@inline_helper
def _blend(source: Array, near: int, position: Any, along: Any, like: Array) -> Any:
    """Trilinear interpolation, in the type of `like`. `along` leads to each axis' neighbour."""
    p, q, r = position
    far, across, down = near + along[0], _fraction(r, like), _fraction(q, like)
    front = _between(
        _pair(source, near, along[2], across, like),
        _pair(source, near + along[1], along[2], across, like),
        down,
    )
    back = _between(
        _pair(source, far, along[2], across, like),
        _pair(source, far + along[1], along[2], across, like),
        down,
    )
    return _between(front, back, _fraction(p, like))


@inline_helper
def _fraction(position: Any, like: Array) -> Any:
    return like.dtype.type(position & (_ONE - 1)) * like.dtype.type(1 / _ONE)


@inline_helper
def _pair(source: Array, at: int, step: int, weight: Any, like: Array) -> Any:
    first, second = source[np.uintp(at)], source[np.uintp(at + step)]
    return _between(like.dtype.type(first), like.dtype.type(second), weight)


@inline_helper
def _between(first: Any, second: Any, weight: Any) -> Any:
    return first + (second - first) * weight
