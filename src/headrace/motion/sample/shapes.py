"""Segments and filled boxes, on the same pixels as OpenCV sets.

Positions are integers in 1/512 pixel, within int32. Lines replace a pixel's word and boxes
add bits to it, so lines are drawn first.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import lean_jit
from headrace.jit.words import unsigned

FRACTION_BITS = 9
NOWHERE = -(2**31)

_KEEP_ALL, _KEEP_NONE = np.uint32(0xFFFFFFFF), np.uint32(0)
_HIDDEN, _LONG = -1, -2
_FINE_BITS = 16
_FINE_ONE = 1 << _FINE_BITS
_NO_CROSSING = 1 << 62


class RasterCanvas(NamedTuple):
    """Pixel (x, y) is the uint32 `words[x * x_step + y * y_step]`."""

    words: Array
    width: int
    height: int
    x_step: int
    y_step: int


@lean_jit(inline=True)
def pixel_of(position: Any) -> Any:
    """The column or row nearest to a position in 1/512 pixel."""
    return (np.int64(position) + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS


@lean_jit(inline=True)
def _position(canvas: RasterCanvas, x: Any, y: Any) -> Any:
    return x * canvas.x_step + y * canvas.y_step


@lean_jit(inline=True)
def _put(canvas: RasterCanvas, x: int, y: int, keep: Any, mark: Any) -> None:
    """Set the word of a pixel that is inside to `word & keep | mark`."""
    position = unsigned(_position(canvas, x, y))
    canvas.words[position] = canvas.words[position] & keep | mark


@lean_jit(inline=True)
def _is_inside(canvas: RasterCanvas, x: int, y: int) -> Any:
    return (unsigned(x) < unsigned(canvas.width)) & (unsigned(y) < unsigned(canvas.height))


@lean_jit(inline=True)
def _is_beyond(x0: int, y0: int, x1: int, y1: int, right: int, bottom: int) -> Any:
    """Whether both ends of a segment are beyond the same border."""
    return ((x0 & x1) | (y0 & y1) | (right - min(x0, x1)) | (bottom - min(y0, y1))) < 0


@lean_jit(inline=True)
def _scaled(distance: int, numerator: int, denominator: int) -> Any:
    return np.int64(np.float64(distance) * np.float64(numerator) / np.float64(denominator))


@lean_jit(inline=True)
def _quotient(numerator: int, denominator: int) -> Any:
    """Division that rounds towards zero."""
    size = np.int64(unsigned(abs(numerator)) // unsigned(abs(denominator)))
    return size if (numerator < 0) == (denominator < 0) else -size


@lean_jit
def _clip(x0: int, y0: int, x1: int, y1: int, right: int, bottom: int) -> Any:
    """Clip a segment to the canvas. Returns whether any of it is inside, and its new ends."""
    if _is_beyond(x0, y0, x1, y1, right, bottom):
        return False, x0, y0, x1, y1
    if not 0 <= y0 <= bottom:
        border = 0 if y0 < 0 else bottom
        x0, y0 = x0 + _scaled(border - y0, x1 - x0, y1 - y0), border
    if not 0 <= y1 <= bottom:
        border = 0 if y1 < 0 else bottom
        x1, y1 = x1 + _scaled(border - y1, x1 - x0, y1 - y0), border
    if _is_beyond(x0, y0, x1, y1, right, bottom):
        return False, x0, y0, x1, y1
    if not 0 <= x0 <= right:
        border = 0 if x0 < 0 else right
        x0, y0 = border, y0 + _scaled(border - x0, y1 - y0, x1 - x0)
    if not 0 <= x1 <= right:
        border = 0 if x1 < 0 else right
        x1, y1 = border, y1 + _scaled(border - x1, y1 - y0, x1 - x0)
    return True, x0, y0, x1, y1


@lean_jit(inline=True)
def _clipped(canvas: RasterCanvas, x0: int, y0: int, x1: int, y1: int) -> Any:
    if _is_inside(canvas, x0, y0) & _is_inside(canvas, x1, y1):
        return True, x0, y0, x1, y1
    return _clip(x0, y0, x1, y1, canvas.width - 1, canvas.height - 1)


@lean_jit(inline=True)
def _walk(canvas: RasterCanvas, x0: int, y0: int, x1: int, y1: int, keep: Any, mark: Any) -> None:
    """Draw between two pixels that are inside, from the one in the lower column."""
    if x1 < x0:
        x0, y0, x1, y1 = x1, y1, x0, y0
    across, down, direction = x1 - x0, abs(y1 - y0), 1 if y1 >= y0 else -1
    longer, shorter, is_steep = max(across, down), min(across, down), down > across
    error = longer - 1
    for _ in range(longer + 1):
        _put(canvas, x0, y0, keep, mark)
        error += 2 * shorter
        is_diagonal = error >= 2 * longer
        error -= 2 * longer * is_diagonal
        x0 += is_diagonal | (not is_steep)
        y0 += direction * (is_diagonal | is_steep)


@lean_jit
def plan_segments(
    canvas: RasterCanvas, xs: Array, ys: Array, is_subpixel: bool, plan: Array
) -> None:
    """Fill column i of `draw_polyline`'s int32 (3, n) `plan` for points i and i + 1.

    Nearly all segments of a map are out of sight or have at most three pixels. This loop has no
    branches, so it finds those pixels for many segments at a time. Each value is cut to int32, so
    that a SIMD vector holds twice as many.
    """
    right, bottom = np.int32(canvas.width - 1), np.int32(canvas.height - 1)
    for point in range(len(xs) - 1):
        x0, y0 = narrow_pixel_of(xs[point]), narrow_pixel_of(ys[point])
        x1, y1 = narrow_pixel_of(xs[point + 1]), narrow_pixel_of(ys[point + 1])
        low_x, high_x, low_y, high_y = min(x0, x1), max(x0, x1), min(y0, y1), max(y0, y1)
        is_hidden = (min(high_x, high_y) < 0) | (low_x > right) | (low_y > bottom)
        is_hidden |= min(xs[point], xs[point + 1]) == NOWHERE
        is_short = max(np.int32(high_x - low_x), np.int32(high_y - low_y)) <= 2
        is_short &= (min(low_x, low_y) >= 0) & (high_x <= right) & (high_y <= bottom)
        # Half way between two rows or columns, the end in the lower column decides.
        rounds_up = (y0 > y1) == (x0 <= x1)
        middle_x, middle_y = np.int32(x0 + x1) >> 1, np.int32(y0 + y1 + rounds_up) >> 1
        first = _position(canvas, x0, y0) if is_short & (not is_subpixel) else _LONG
        plan[0, point] = _HIDDEN if is_hidden else first
        plan[1, point] = _position(canvas, middle_x, middle_y)
        plan[2, point] = _position(canvas, x1, y1)


@lean_jit(inline=True)
def narrow_pixel_of(position: Any) -> Any:
    """`pixel_of` from int32 to int32, with no sum that could overflow."""
    return np.int32(np.int32((position >> (FRACTION_BITS - 1)) + 1) >> 1)


@lean_jit
def draw_polyline(
    canvas: RasterCanvas,
    xs: Array,
    ys: Array,
    is_subpixel: bool,
    plan: Array,
    start: int,
    stop: int,
    mark: Any,
) -> None:
    """Set the words under the int32 points from `start` up to `stop`, which may be `NOWHERE`."""
    for point in range(unsigned(start), unsigned(stop - 1)):
        first = plan[0, point]
        if first >= 0:
            canvas.words[unsigned(first)] = mark
            canvas.words[unsigned(plan[1, point])] = mark
            canvas.words[unsigned(plan[2, point])] = mark
        elif first == _LONG:
            following = np.int64(point) + 1
            ends = xs[point], ys[point], xs[following], ys[following]
            if is_subpixel:
                _draw_subpixel_segment(canvas, *ends, mark)
            else:
                _draw_segment(canvas, *ends, mark)


@lean_jit
def draw_dot(canvas: RasterCanvas, x: int, y: int, mark: Any) -> None:
    """Set the words of three by three pixels."""
    for row in range(pixel_of(y) - 1, pixel_of(y) + 2):
        for column in range(pixel_of(x) - 1, pixel_of(x) + 2):
            if _is_inside(canvas, column, row):
                _put(canvas, column, row, _KEEP_NONE, mark)


@lean_jit
def _draw_segment(canvas: RasterCanvas, x0: int, y0: int, x1: int, y1: int, mark: Any) -> None:
    """Draw a segment between the pixels nearest to its ends, as in OpenCV 4.13 and later."""
    x0, y0, x1, y1 = pixel_of(x0), pixel_of(y0), pixel_of(x1), pixel_of(y1)
    is_visible, x0, y0, x1, y1 = _clipped(canvas, x0, y0, x1, y1)
    if is_visible:
        _walk(canvas, x0, y0, x1, y1, _KEEP_NONE, mark)


@lean_jit
def _draw_subpixel_segment(
    canvas: RasterCanvas, x0: int, y0: int, x1: int, y1: int, mark: Any
) -> None:
    """Draw a segment whose ends keep their fractions, as in OpenCV up to 4.12."""
    finer = _FINE_BITS - FRACTION_BITS
    right, bottom = canvas.width * _FINE_ONE - 1, canvas.height * _FINE_ONE - 1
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
        if _is_inside(canvas, x, y):
            _put(canvas, x, y, _KEEP_NONE, mark)


@lean_jit
def draw_box(canvas: RasterCanvas, corners: Array, mark: Any, sides: Array) -> None:
    """Outline and fill a box, given the int64 (4, 2) pixels of its corners and (4, 4) scratch."""
    first_row, stop_row = canvas.height, 0
    for side in range(4):
        x0, y0 = corners[side, 0], corners[side, 1]
        x1, y1 = corners[(side + 1) % 4, 0], corners[(side + 1) % 4, 1]
        is_visible, left0, row0, left1, row1 = _clipped(canvas, x0, y0, x1, y1)
        if is_visible:
            _walk(canvas, left0, row0, left1, row1, _KEEP_ALL, mark)
        if row0 == row1:
            row0, row1 = y0, y1
        slope = _quotient((left1 - left0) * _FINE_ONE, row1 - row0) if y0 != y1 else 0
        column, row = (left0, row0) if y0 < y1 else (left1, row1)
        sides[side, 0], sides[side, 1] = min(y0, y1), max(y0, y1)
        sides[side, 2], sides[side, 3] = column * _FINE_ONE - row * slope, slope
        first_row, stop_row = min(first_row, y0), max(stop_row, y0)
    for y in range(max(first_row, 0), min(stop_row, canvas.height)):
        a, b = _crossings(sides, 0, y)
        c, d = _crossings(sides, 2, y)
        inner_left, inner_right = max(a, c), min(b, d)
        _fill(canvas, y, min(a, c), min(inner_left, inner_right), mark)
        _fill(canvas, y, max(inner_left, inner_right), max(b, d), mark)


@lean_jit(inline=True)
def _crossings(sides: Array, side: int, y: int) -> Any:
    """The columns at which this side and the next cross a row, the lower first."""
    first, second = _crossing(sides, side, y), _crossing(sides, side + 1, y)
    return min(first, second), max(first, second)


@lean_jit(inline=True)
def _crossing(sides: Array, side: int, y: int) -> Any:
    is_active = (sides[side, 0] <= y) & (y < sides[side, 1])
    return sides[side, 2] + y * sides[side, 3] if is_active else _NO_CROSSING


@lean_jit(inline=True)
def _fill(canvas: RasterCanvas, y: int, left: int, right: int, mark: Any) -> None:
    x = max((left + _FINE_ONE - 1) >> _FINE_BITS, 0)
    while x <= min(right >> _FINE_BITS, canvas.width - 1):
        _put(canvas, x, y, _KEEP_ALL, mark)
        x += 1
