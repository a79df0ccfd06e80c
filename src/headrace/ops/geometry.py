"""Pad-and-crop, flip and rotate: their random draws, and which pixel each output pixel copies.

The three only pick pixels, so they fold into one *pixel map*: int32 (height, width), holding the
flat position `row * source_width + column` of each output pixel's source, or `OUTSIDE`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.core.random import integers, uniforms
from headrace.jit.decorators import jit

OUTSIDE = -1
FRACTION_BITS = 16


def draw_corners(keys: Array, slot: int, *spares: int | Array) -> list[Array]:
    """A crop's int64 (n,) start along each axis, from 0 to the cells that the axis has to spare.

    Takes one slot for each axis.
    """
    return [integers(keys, slot + axis, spare + 1) for axis, spare in enumerate(spares)]


def draw_flips(keys: Array, slot: int, probability: float = 0.5) -> Array:
    """bool (n,): whether to mirror each sample."""
    return uniforms(keys, slot) < probability


def draw_angles(keys: Array, slot: int, degrees: float) -> Array:
    """float64 (n,) angles in degrees, uniform on ±`degrees`."""
    return uniforms(keys, slot, -degrees, degrees)


@jit
def pixel_map(
    source_shape: tuple[int, int], top: int, left: int, flip: bool, degrees: float, out: Array
) -> None:
    """Fill the pixel map `out` for a crop, then a left-right flip, then a rotation.

    The rotation is counter-clockwise, and rounds as PyTorch's nearest-neighbour sampling does:
    to the nearest pixel, ties to even. `fixed_point_rotation` is the other rule in use.

    Args:
        source_shape: The source's (height, width).
        top, left: The crop's corner in the unpadded source, so a drawn corner minus the padding.
    """
    height, width = out.shape
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
    for y in range(height):
        for x in range(width):
            column = np.int64(np.rint(middle_x + (x - middle_x) * cosine - (y - middle_y) * sine))
            row = np.int64(np.rint(middle_y + (x - middle_x) * sine + (y - middle_y) * cosine))
            in_crop = is_inside(row, column, height, width)
            row += top
            column = left + (width - 1 - column if flip else column)
            in_source = is_inside(row, column, source_shape[0], source_shape[1])
            out[y, x] = row * source_shape[1] + column if in_crop & in_source else OUTSIDE


@jit(inline=True)
def is_inside(row: Any, column: Any, height: Any, width: Any) -> Any:
    """Whether a pixel lies in an image. Free of branches, so loops vectorise."""
    return (row >= 0) & (row < height) & (column >= 0) & (column < width)


@jit(inline=True)
def fixed_point_rotation(degrees: float, height: int, width: int) -> tuple[Any, ...]:
    """A counter-clockwise rotation as Pillow's nearest-neighbour sampling rounds it.

    Returns (column, column_per_x, column_per_y, row, row_per_x, row_per_y). Output pixel (x, y)
    copies column `(column + x * column_per_x + y * column_per_y) >> FRACTION_BITS`, and likewise
    for the row.
    """
    cosine = np.rint(math.cos(math.radians(degrees)) * 1e15) / 1e15
    sine = np.rint(math.sin(math.radians(degrees)) * 1e15) / 1e15
    first_x, first_y = 0.5 - width / 2, 0.5 - height / 2
    column = _fixed(cosine * first_x - sine * first_y + width / 2)
    row = _fixed(sine * first_x + cosine * first_y + height / 2)
    return column, _fixed(cosine), _fixed(-sine), row, _fixed(sine), _fixed(cosine)


@jit(inline=True)
def _fixed(value: Any) -> Any:
    return np.int64(np.floor(value * (1 << FRACTION_BITS) + 0.5))
