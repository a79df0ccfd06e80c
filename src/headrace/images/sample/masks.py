"""Masks in a form that the images' own kernels move, so that both land on the same pixels.

That form is three planes of bytes: a number's low byte, its high byte, and 1 where the pixel
came from outside.
"""

from __future__ import annotations

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import jit

OUTSIDE = (0, 0, 1)


def planes_of(mask: Array) -> Array:
    """uint16 (H, W) as uint8 (3, H, W)."""
    planes = np.zeros((len(OUTSIDE), *mask.shape), np.uint8)
    planes[0], planes[1] = mask, mask >> 8
    return planes


@jit
def write_numbers(planes: Array, fill: int, out: Array) -> None:
    """Turn uint8 (3, H, W) back into int64 (H, W)."""
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            number = np.int64(planes[0, y, x]) | np.int64(planes[1, y, x]) << 8
            out[y, x] = fill if planes[2, y, x] else number
