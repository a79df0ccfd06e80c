"""Where patches lie. Shapes and corners are (..., 3), in the order of the mask's axes."""

from __future__ import annotations

import numpy as np

from headrace.base.types import Array
from headrace.ops.geometry import draw_corners


def spare(shapes: Array, patch: Array) -> Array:
    """The last corner at which a patch fits, or 0 along an axis that is too short."""
    last: Array = np.maximum(shapes - patch, 0)
    return last


def uniform_corners(keys: Array, slot: int, shapes: Array, patch: Array) -> Array:
    """One corner for each key, uniform over those at which the patch fits. Takes three slots."""
    return np.stack(draw_corners(keys, slot, *spare(shapes, patch).T), axis=1)


def centred_corner(voxel: Array, shape: Array, patch: Array) -> Array:
    """The corner of a patch that is centred on a voxel and then moved inside the volume."""
    corner: Array = np.clip(voxel - patch // 2, 0, spare(shape, patch))
    return corner


def grid_counts(shapes: Array, patch: Array, overlap: Array) -> Array:
    """How many patches of a grid lie along each axis."""
    counts: Array = -(-spare(shapes, patch) // (patch - overlap)) + 1
    return counts


def is_on_grid(corner: Array, shape: Array, patch: Array, overlap: Array) -> bool:
    """Whether a patch of the grid starts at `corner`."""
    last = spare(shape, patch)
    is_step = (corner >= 0) & (corner < last) & (corner % (patch - overlap) == 0)
    return bool((is_step | (corner == last)).all())


def grid_corners(numbers: Array, shapes: Array, patch: Array, overlap: Array) -> Array:
    """The corners of the grid's patches with these numbers. The last ends at the border."""
    counts = grid_counts(shapes, patch, overlap)
    steps = np.empty_like(counts)
    for axis in (2, 1, 0):
        numbers, steps[:, axis] = np.divmod(numbers, counts[:, axis])
    corners: Array = np.minimum(steps * (patch - overlap), spare(shapes, patch))
    return corners
