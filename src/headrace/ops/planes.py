"""In kernels: copying one channel of a frame with its axes mirrored or swapped.

A grid's rows are too short for the compiler's own vector loops, which leave a long scalar
remainder, and it cannot transpose. So values move `LANES` at a time, as LLVM's portable vectors.
"""

from __future__ import annotations

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import jit
from headrace.jit.vectors import run_copier, tile_transposer

LANES = 8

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
    """`target[corner + i·pitch + j] = source[first + i·down + j·right]` for (i, j) in `shape`.

    Both arrays are contiguous, 1-D and of one type. `walk` is (first, down, right). Where a side
    is no multiple of `LANES`, the last vector overlaps the one before.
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
