"""Segments and filled boxes, on the same pixels as OpenCV sets.

Positions are integers in 1/512 pixel, within int32. A canvas is uint32 (rows, columns), and may
be a transposed view. Drawing sets a pixel to `pixel & keep | mark`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core.jit import jit
from headrace.core.types import Array
from headrace.ops.words import unsigned

FRACTION_BITS = 9
KEEP_ALL = np.uint32(0xFFFFFFFF)

_FINE_BITS = 16
_FINE_ONE = 1 << _FINE_BITS
_NO_CROSSING = 1 << 62


@jit(inline=True)
def pixel_of(position: Any) -> Any:
    """The nearest column or row."""
    return (np.int64(position) + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS


@jit(inline=True)
def put(canvas: Array, x: int, y: int, keep: Any, mark: Any) -> None:
    """Draw one pixel, which must be inside."""
    canvas[unsigned(y), unsigned(x)] = canvas[unsigned(y), unsigned(x)] & keep | mark


@jit(inline=True)
def is_inside(canvas: Array, x: int, y: int) -> Any:
    return (unsigned(x) < unsigned(canvas.shape[1])) & (unsigned(y) < unsigned(canvas.shape[0]))


@jit(inline=True)
def is_beyond(x0: int, y0: int, x1: int, y1: int, right: int, bottom: int) -> Any:
    """Whether both ends are beyond the same border."""
    return ((x0 & x1) | (y0 & y1) | (right - min(x0, x1)) | (bottom - min(y0, y1))) < 0


@jit(inline=True)
def _scaled(distance: int, numerator: int, denominator: int) -> Any:
    return np.int64(np.float64(distance) * np.float64(numerator) / np.float64(denominator))


@jit(inline=True)
def _quotient(numerator: int, denominator: int) -> Any:
    """Division that rounds towards zero."""
    size = np.int64(unsigned(abs(numerator)) // unsigned(abs(denominator)))
    return size if (numerator < 0) == (denominator < 0) else -size


@jit
def _clip(x0: int, y0: int, x1: int, y1: int, right: int, bottom: int) -> Any:
    """Whether any of a segment is inside, and its ends as far as they were moved."""
    if is_beyond(x0, y0, x1, y1, right, bottom):
        return False, x0, y0, x1, y1
    if not 0 <= y0 <= bottom:
        border = 0 if y0 < 0 else bottom
        x0, y0 = x0 + _scaled(border - y0, x1 - x0, y1 - y0), border
    if not 0 <= y1 <= bottom:
        border = 0 if y1 < 0 else bottom
        x1, y1 = x1 + _scaled(border - y1, x1 - x0, y1 - y0), border
    if is_beyond(x0, y0, x1, y1, right, bottom):
        return False, x0, y0, x1, y1
    if not 0 <= x0 <= right:
        border = 0 if x0 < 0 else right
        x0, y0 = border, y0 + _scaled(border - x0, y1 - y0, x1 - x0)
    if not 0 <= x1 <= right:
        border = 0 if x1 < 0 else right
        x1, y1 = border, y1 + _scaled(border - x1, y1 - y0, x1 - x0)
    return True, x0, y0, x1, y1


@jit(inline=True)
def _clipped(canvas: Array, x0: int, y0: int, x1: int, y1: int) -> Any:
    if is_inside(canvas, x0, y0) & is_inside(canvas, x1, y1):
        return True, x0, y0, x1, y1
    return _clip(x0, y0, x1, y1, canvas.shape[1] - 1, canvas.shape[0] - 1)


@jit(inline=True)
def _walk(canvas: Array, x0: int, y0: int, x1: int, y1: int, keep: Any, mark: Any) -> None:
    """Draw between two pixels that are inside, from the one in the lower column."""
    if x1 < x0:
        x0, y0, x1, y1 = x1, y1, x0, y0
    across, down, direction = x1 - x0, abs(y1 - y0), 1 if y1 >= y0 else -1
    longer, shorter, is_steep = max(across, down), min(across, down), down > across
    error = longer - 1
    for _ in range(longer + 1):
        put(canvas, x0, y0, keep, mark)
        error += 2 * shorter
        is_diagonal = error >= 2 * longer
        error -= 2 * longer * is_diagonal
        x0 += is_diagonal | (not is_steep)
        y0 += direction * (is_diagonal | is_steep)


@jit(inline=True)
def draw_segment(canvas: Array, x0: int, y0: int, x1: int, y1: int, keep: Any, mark: Any) -> None:
    """A segment between the pixels nearest to its ends, as in OpenCV 4.13 and later."""
    x0, y0, x1, y1 = pixel_of(x0), pixel_of(y0), pixel_of(x1), pixel_of(y1)
    if is_beyond(x0, y0, x1, y1, canvas.shape[1] - 1, canvas.shape[0] - 1):
        return
    is_visible, x0, y0, x1, y1 = _clipped(canvas, x0, y0, x1, y1)
    if is_visible and max(abs(x1 - x0), abs(y1 - y0)) <= 1:  # As between most points of a road.
        put(canvas, x0, y0, keep, mark)
        put(canvas, x1, y1, keep, mark)
    elif is_visible:
        _walk(canvas, x0, y0, x1, y1, keep, mark)


@jit(inline=True)
def draw_subpixel_segment(
    canvas: Array, x0: int, y0: int, x1: int, y1: int, keep: Any, mark: Any
) -> None:
    """A segment whose ends keep their fractions, as in OpenCV up to 4.12."""
    finer = _FINE_BITS - FRACTION_BITS
    right, bottom = canvas.shape[1] * _FINE_ONE - 1, canvas.shape[0] * _FINE_ONE - 1
    is_visible, x0, y0, x1, y1 = _clip(
        x0 << finer, y0 << finer, x1 << finer, y1 << finer, right, bottom
    )
    if not is_visible:
        return
    is_flat = abs(x1 - x0) > abs(y1 - y0)
    if (x1 < x0) if is_flat else (y1 < y0):
        x0, y0, x1, y1 = x1, y1, x0, y0
    longer, shorter = (x1 - x0, y1 - y0) if is_flat else (y1 - y0, x1 - x0)
    slope = _quotient(shorter * _FINE_ONE, longer | 1)
    step_x, step_y = (_FINE_ONE, slope) if is_flat else (slope, _FINE_ONE)
    steps = (longer >> _FINE_BITS) + 1
    for step in range(steps + 1):
        x, y = (x0 + step * step_x, y0 + step * step_y) if step < steps else (x1, y1)
        x, y = (x + _FINE_ONE // 2) >> _FINE_BITS, (y + _FINE_ONE // 2) >> _FINE_BITS
        if is_inside(canvas, x, y):
            put(canvas, x, y, keep, mark)


@jit
def draw_box(canvas: Array, corners: Array, mark: Any, sides: Array) -> None:
    """Outline and fill the int64 (4, 2) `corners`. `sides` is int64 (4, 4) scratch."""
    first_row, stop_row = canvas.shape[0], 0
    for side in range(4):
        x0, y0 = pixel_of(corners[side, 0]), pixel_of(corners[side, 1])
        x1, y1 = pixel_of(corners[(side + 1) % 4, 0]), pixel_of(corners[(side + 1) % 4, 1])
        is_visible, left0, row0, left1, row1 = _clipped(canvas, x0, y0, x1, y1)
        if is_visible:
            _walk(canvas, left0, row0, left1, row1, KEEP_ALL, mark)
        if row0 == row1:
            row0, row1 = y0, y1
        slope = _quotient((left1 - left0) * _FINE_ONE, row1 - row0) if y0 != y1 else 0
        column, row = (left0, row0) if y0 < y1 else (left1, row1)
        sides[side, 0], sides[side, 1] = min(y0, y1), max(y0, y1)
        sides[side, 2], sides[side, 3] = column * _FINE_ONE - row * slope, slope
        first_row, stop_row = min(first_row, y0), max(stop_row, y0)
    for y in range(max(first_row, 0), min(stop_row, canvas.shape[0])):
        a, b = _crossings(sides, 0, y)
        c, d = _crossings(sides, 2, y)
        inner_left, inner_right = max(a, c), min(b, d)
        _fill(canvas, y, min(a, c), min(inner_left, inner_right), mark)
        _fill(canvas, y, max(inner_left, inner_right), max(b, d), mark)


@jit(inline=True)
def _crossings(sides: Array, side: int, y: int) -> Any:
    """Where this side and the next cross a row, the lower first."""
    first, second = _crossing(sides, side, y), _crossing(sides, side + 1, y)
    return min(first, second), max(first, second)


@jit(inline=True)
def _crossing(sides: Array, side: int, y: int) -> Any:
    is_active = (sides[side, 0] <= y) & (y < sides[side, 1])
    return sides[side, 2] + y * sides[side, 3] if is_active else _NO_CROSSING


@jit(inline=True)
def _fill(canvas: Array, y: int, left: int, right: int, mark: Any) -> None:
    x = max((left + _FINE_ONE - 1) >> _FINE_BITS, 0)
    while x <= min(right >> _FINE_BITS, canvas.shape[1] - 1):
        put(canvas, x, y, KEEP_ALL, mark)
        x += 1
