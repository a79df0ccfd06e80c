"""Copying channels with their axes mirrored or swapped, or from channels first to last.

A grid's rows are too short for the compiler's own SIMD loops, which leave a long scalar
remainder, and it cannot transpose. So `copy_plane` moves `LANES` values at a time, as SIMD vectors.
"""

from __future__ import annotations

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import jit
from headrace.jit.vectors import run_copier, tile_transposer

LANES = 8
# The output of this many cells stays in the first-level cache while each channel is added to it.
_CELLS = 64

_copy_lanes, _copy_reversed = run_copier(LANES), run_copier(LANES, reverse=True)
_transpose_tile = tile_transposer(LANES)


@jit(inline=True)
def copy_plane(
    source: Array,
    walk: tuple[int, int, int],
    shape: tuple[int, int],
    target: Array,
    corner: int,
    pitch: int,
) -> None:
    """In a kernel: `target[corner + i·pitch + j] = source[first + i·down + j·right]`.

    (i, j) runs over `shape`, and `walk` is (first, down, right). Both arrays are contiguous, 1-D
    and of one type. Where a side is no multiple of `LANES`, the last vector overlaps another.
    """
    (first, down, right), (height, width) = walk, shape
    if abs(right) == 1 and width >= LANES:
        for row in range(height):
            for start in range(0, width, LANES):
                column = min(start, width - LANES)
                origin, place = first + row * down + column * right, corner + row * pitch + column
                if right == 1:
                    _copy_lanes(source, origin, target, place)
                else:
                    _copy_reversed(source, origin - (LANES - 1), target, place)
    elif abs(down) == 1 and min(height, width) >= LANES:
        for start in range(0, width, LANES):
            column = min(start, width - LANES)
            for top in range(0, height, LANES):
                # The row whose values lie first in the source.
                row = min(top, height - LANES) + (0 if down == 1 else LANES - 1)
                origin, place = first + row * down + column * right, corner + row * pitch + column
                _transpose_tile(source, origin, right, target, place, down * pitch)
    else:
        for row in range(height):
            for column in range(width):
                # Unsigned indices spare the test for negative ones.
                origin = first + row * down + column * right
                target[np.uint64(corner + row * pitch + column)] = source[np.uint64(origin)]


def channels_last(planes: Array, out: Array) -> None:
    """`out[...] = planes.T`, for C-contiguous (channels, cells) and (cells, channels)."""
    words = f"u{out.itemsize}"
    _interleave(planes.view(words), out.view(words))


@jit
def _interleave(planes: Array, out: Array) -> None:
    for start in range(0, out.shape[0], _CELLS):
        block = out[start : start + _CELLS]
        for channel in range(planes.shape[0]):
            values = planes[channel, start : start + _CELLS]
            for cell in range(block.shape[0]):
                block[cell, channel] = values[cell]
