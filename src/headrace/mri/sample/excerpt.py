"""The part of a scan that one sample shows: its voxels, its boxes and its place in space."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from headrace.base.types import Array, Arrays
from headrace.formats.arrays.base import Box
from headrace.mri.formats.scan import MriScan
from headrace.mri.voxels import boxes


@dataclasses.dataclass(frozen=True, eq=False)
class PlacedScan:
    """A scan as its whole example shows it. Each array is (3,), in the order of the mask's axes.

    Attributes:
        axes: The stored axis that each of the mask's axes is.
        lengths: The scan's own size in voxels.
        turned: Whether each axis runs the other way than it is stored.
        shape: The whole example's size: the scan, padded or cropped at the end of each axis.
    """

    scan: MriScan
    axes: Array
    lengths: Array
    turned: Array
    shape: Array

    @functools.cached_property
    def to_stored(self) -> list[int]:
        """Which of the mask's axes each stored axis is."""
        order: list[int] = self.axes.argsort().tolist()
        return order

    @functools.cached_property
    def boxes(self) -> Array:
        """(n, 6): the lesions' boxes in the whole example."""
        assert self.scan.lesions is not None
        stored = self.scan.lesions["boxes"][:, [*self.axes, *self.axes + 3]]
        return boxes.mirrored(stored, self.lengths, self.turned)

    def position(self, voxel: Array) -> Array:
        """Where a stored (x, y, z) lies in the whole example."""
        return np.where(self.turned, self.lengths - 1 - voxel[self.axes], voxel[self.axes])


@dataclasses.dataclass(frozen=True, eq=False)
class Excerpt:
    """`size` voxels of a placed scan from `corner` on, padded at the end and then `mirrored`."""

    placed: PlacedScan
    corner: Array
    size: Array
    mirrored: Array

    @functools.cached_property
    def filled(self) -> list[int]:
        """How many voxels along each axis are not padding."""
        ends = np.minimum(self.placed.lengths, self.placed.shape)
        counts: list[int] = np.minimum(np.maximum(ends - self.corner, 0), self.size).tolist()
        return counts

    @functools.cached_property
    def stored_box(self) -> Box:
        """The voxels to read, on the stored axes."""
        placed = self.placed
        starts = np.where(placed.turned, placed.lengths - self.corner - self.filled, self.corner)
        spans = [slice(s, s + n) for s, n in zip(starts.tolist(), self.filled, strict=True)]
        return tuple(spans[axis] for axis in placed.to_stored)

    def padded_target(self, out: Array) -> Array:
        """Zero the padding of a 3-D array, and return the rest as a view on the stored axes."""
        inside = out[_turning(self.mirrored)]
        for axis, count in enumerate(self.filled):
            if count < out.shape[axis]:
                before = (slice(None),) * axis
                inside[(*before, slice(count, None))] = 0
                inside = inside[(*before, slice(count))]
        return inside[_turning(self.placed.turned)].transpose(self.placed.to_stored)

    def orientation(self) -> list[str]:
        """The direction of each of the sample's axes."""
        stored = [self.placed.scan.orientation[axis] for axis in self.placed.axes]
        backwards = self.placed.turned ^ self.mirrored
        return [code[::-1] if back else code for code, back in zip(stored, backwards, strict=True)]

    def affine(self) -> Array:
        """float64 (4, 4), from the sample's own voxel index to RAS millimetres."""
        placed = self.placed
        first = self.corner + np.where(self.mirrored, self.size - 1, 0)
        to_stored = np.zeros((4, 4))
        steps = np.where(placed.turned ^ self.mirrored, -1, 1)
        origin = np.where(placed.turned, placed.lengths - 1 - first, first)
        for axis, stored in enumerate(placed.axes.tolist()):
            to_stored[stored, axis], to_stored[stored, 3] = steps[axis], origin[axis]
        to_stored[3, 3] = 1
        assert placed.scan.affine is not None
        affine: Array = placed.scan.affine @ to_stored
        return affine

    def lesions(self) -> Arrays:
        """The box fields, without the boxes that the excerpt's edges leave empty."""
        placed, lesions = self.placed, self.placed.scan.lesions
        assert lesions is not None
        inside = boxes.clipped(placed.boxes - self.corner[boxes.AXES], self.filled)
        kept = boxes.have_voxels(inside) | np.array_equal(self.filled, placed.lengths)
        moved = boxes.mirrored(inside, self.size, self.mirrored).astype(np.int32)
        return {name: values[kept] for name, values in {**lesions, "boxes": moved}.items()}


def _turning(axes: Array) -> tuple[slice, ...]:
    return tuple(slice(None, None, -1 if turn else 1) for turn in axes.tolist())
