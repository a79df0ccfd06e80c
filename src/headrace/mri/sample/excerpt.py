"""The part of a scan that one sample shows: its place in space, and its boxes."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from headrace.base.types import Array, Arrays
from headrace.mri.formats.scan import UNKNOWN_DIRECTION, nearest_directions
from headrace.mri.sample.placing import PlacedScan, affine_of, mirror_of
from headrace.mri.sample.warp import Warp
from headrace.mri.voxels import boxes


@dataclasses.dataclass(frozen=True, eq=False)
class Excerpt:
    """`size` voxels of a placed scan from `corner` on, under a `warp`, and then `mirrored`."""

    placed: PlacedScan
    corner: Array
    size: Array
    mirrored: Array
    warp: Warp | None = None

    @functools.cached_property
    def filled(self) -> Array:
        """How many voxels along each axis are not padding, if there is no warp."""
        ends = np.minimum(self.placed.lengths, self.placed.shape)
        counts: Array = np.minimum(np.maximum(ends - self.corner, 0), self.size)
        return counts

    @functools.cached_property
    def to_own(self) -> Array:
        """float64 (4, 4), from a voxel's index before mirroring to the scan's own voxels."""
        matrix: Array = self.placed.to_own.copy()
        if self.warp is None:
            matrix[:3, 3] += matrix[:3, :3] @ self.corner
            return matrix
        linear, centre = np.eye(3) * self.warp.scale, (self.size - 1) / 2
        if self.warp.turns:
            metric = self.placed.to_millimetres
            linear = np.linalg.solve(metric, self.warp.rotation @ metric) * self.warp.scale
        return np.asarray(matrix @ affine_of(linear, self.corner + centre - linear @ centre))

    @functools.cached_property
    def largest_offsets(self) -> Array:
        """float64 (3,): how many own voxels from `to_own` a voxel may be read."""
        return self.warp.largest_offsets() / self.placed.own_spacing if self.warp else np.zeros(3)

    def spacing(self) -> Array:
        """Millimetres between the sample's voxels."""
        return self.placed.spacing * (self.warp.scale if self.warp else 1.0)

    def orientation(self) -> list[str]:
        """The direction of each of the sample's axes."""
        placed, scan = self.placed, self.placed.scan
        if not (self.warp and self.warp.turns) or UNKNOWN_DIRECTION in scan.orientation:
            stored = [scan.orientation[axis] for axis in placed.axes]
            backwards = placed.turned ^ self.mirrored
            return [c[::-1] if back else c for c, back in zip(stored, backwards, strict=True)]
        if scan.affine is not None:
            return list(nearest_directions(self.affine()[:3, :3]))
        steps = np.array(scan.spacing)[:, None] * self._to_stored()[:3, :3]
        return list(nearest_directions(steps, scan.orientation))

    def affine(self) -> Array:
        """float64 (4, 4), from the sample's own voxel index to RAS millimetres."""
        assert self.placed.scan.affine is not None
        affine: Array = self.placed.scan.affine @ self._to_stored()
        return affine

    def lesions(self) -> Arrays:
        """The box fields, without the boxes that the excerpt's edges leave empty."""
        placed, lesions = self.placed, self.placed.scan.lesions
        assert lesions is not None
        if self.warp:
            moved = boxes.moved(placed.own_boxes, np.linalg.inv(self.to_own), self.largest_offsets)
        else:
            moved = placed.boxes - self.corner[boxes.AXES]
        inside = boxes.clipped(moved, self.size if self.warp else self.filled)
        is_whole = not self.warp and np.array_equal(self.filled, placed.lengths)
        kept = boxes.have_voxels(inside) | is_whole
        mirrored = boxes.mirrored(inside, self.size, self.mirrored).astype(np.int32)
        return {name: values[kept] for name, values in {**lesions, "boxes": mirrored}.items()}

    def _to_stored(self) -> Array:
        matrix = self.placed.own_to_stored @ self.to_own
        if self.mirrored.any():
            matrix = matrix @ mirror_of(self.mirrored, self.size)
        return np.asarray(matrix + 0.0)  # This leaves no negative zero.
