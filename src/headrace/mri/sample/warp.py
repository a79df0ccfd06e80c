"""A sample's spatial draws, in millimetres along the mask's axes."""

from __future__ import annotations

import dataclasses

import numpy as np

from headrace.base.types import Array
from headrace.core.field import Allocate
from headrace.formats.arrays.base import Box
from headrace.grids.resizing import Taps, filtered


@dataclasses.dataclass(frozen=True, eq=False)
class Warp:
    """A voxel that is v from the patch's centre is read at `scale * rotation @ v`, plus offsets.

    Attributes:
        size: The patch's, in voxels.
        grids: Offsets (3, points, points, points), whose points spread evenly over the patch.
    """

    size: Array
    rotation: Array
    scale: float = 1.0
    grids: tuple[Array, ...] = ()

    @property
    def turns(self) -> bool:
        """Whether the rotation is any."""
        return not np.array_equal(self.rotation, np.eye(3))

    def largest_offsets(self) -> Array:
        """float64 (3,), which no offset exceeds."""
        return sum((np.abs(grid).max(axis=(1, 2, 3)) for grid in self.grids), np.zeros(3))

    def offsets(self, tile: Box, spacing: Array, allocate: Allocate) -> Array | None:
        """float32 (3, *tile): the offsets of a part of the patch, in voxels of this spacing."""
        total = None
        for grid in self.grids:
            taps = map(_smooth_taps, grid.shape[1:], self.size.tolist(), tile)
            voxels = (grid / spacing[:, None, None, None]).astype(np.float32)
            dense = filtered(voxels, [None, *taps], allocate)
            total = dense if total is None else np.add(total, dense, out=total)
        return total


def _smooth_taps(points: int, length: int, wanted: slice) -> Taps:
    """Smoothstep has no kinks and never overshoots, so the largest offset is that of a point."""
    places = np.linspace(0, length - 1, points).round()
    positions = np.interp(np.arange(wanted.start, wanted.stop), places, np.arange(points))
    lower, fraction = positions.astype(np.int64), positions % 1
    weight = fraction * fraction * (3 - 2 * fraction)
    return Taps(np.stack([lower, lower + (fraction > 0)], 1), np.stack([1 - weight, weight], 1))
