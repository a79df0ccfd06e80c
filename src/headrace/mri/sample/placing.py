"""A scan as its whole example shows it: oriented, cropped and resampled."""

from __future__ import annotations

import dataclasses
import functools
import math

import numpy as np

from headrace.base.errors import MismatchError
from headrace.base.types import Array
from headrace.formats.arrays.base import Box
from headrace.grids.resizing import nearest_indices
from headrace.mri.formats.scan import MriScan
from headrace.mri.options import STORED_AXES, MriOptions
from headrace.mri.voxels import boxes
from headrace.mri.voxels.thinning import ThinnedVolume
from headrace.mri.voxels.volume import MOST_VOXELS, Volume


@dataclasses.dataclass(frozen=True, eq=False)
class PlacedScan:
    """Each array is (3,), in the order of the mask's axes.

    The scan's *own* voxels are the file's, cropped, on the mask's axes and in its directions.

    Attributes:
        scan: Already cropped.
        axes: The stored axis that each of the mask's axes is.
        turned: Whether each axis runs the other way than it is stored.
        own_lengths: The number of own voxels.
        lengths: The number of voxels after resampling.
        shape: The whole example's size: `lengths`, padded or cropped at the end of each axis.
    """

    scan: MriScan
    axes: Array
    turned: Array
    own_lengths: Array
    lengths: Array
    shape: Array

    @classmethod
    def of(cls, scan: MriScan, options: MriOptions) -> PlacedScan:
        """A scan that is already cropped, under the other options."""
        turn = scan.turn_to(options.orientation)
        oriented = [STORED_AXES.index(letter) for letter in options.axes]
        axes, turned = np.array(turn.axes)[oriented], np.array(turn.flips)[oriented]
        if options.flip_rl:
            turned = np.array([scan.orientation[axis] == "RL" for axis in axes])
        own = lengths = np.array(scan.shape)[axes]
        if options.spacing:
            with np.errstate(over="ignore"):
                counts = np.maximum(
                    np.rint(own * np.array(scan.spacing)[axes] / options.spacing), 1
                )
            if not math.prod(counts.tolist()) <= MOST_VOXELS:
                raise MismatchError(
                    f"spacing={options.spacing} would give the scan {scan.id} over "
                    f"{MOST_VOXELS:,} voxels. Give it in millimetres, and no finer than needed.",
                    scan.path,
                )
            lengths = counts.astype(np.int64)
        return cls(scan, axes, turned, own, lengths, np.array(options.shape or lengths))

    @functools.cached_property
    def is_resampled(self) -> bool:
        """Whether the example's voxels are other than the scan's own."""
        return not np.array_equal(self.lengths, self.own_lengths)

    @functools.cached_property
    def own_spacing(self) -> Array:
        """Millimetres between own voxels."""
        spacing: Array = np.array(self.scan.spacing, np.float64)[self.axes]
        return spacing

    @functools.cached_property
    def spacing(self) -> Array:
        """Millimetres between the example's voxels."""
        spacing: Array = self.own_spacing * (self.own_lengths / self.lengths)
        return spacing

    @functools.cached_property
    def to_own(self) -> Array:
        """float64 (4, 4), from the example's voxel index to the position among the own voxels."""
        steps = self.own_lengths / self.lengths
        return affine_of(np.diag(steps), (steps - 1) / 2)

    @functools.cached_property
    def own_to_stored(self) -> Array:
        """float64 (4, 4), from an own voxel's index to its stored (x, y, z)."""
        return mirror_of(self.turned, self.own_lengths)[[*self._stored_order, 3]]

    @functools.cached_property
    def to_millimetres(self) -> Array:
        """float64 (3, 3), from steps in the example to perpendicular axes along the mask's."""
        if self.scan.affine is None:
            return np.diag(self.spacing)
        # The scan's own axes are not perpendicular if the gantry was tilted.
        steps = (self.scan.affine @ self.own_to_stored @ self.to_own)[:3, :3]
        return np.linalg.cholesky(steps.T @ steps).T

    @functools.cached_property
    def own_boxes(self) -> Array:
        """(n, 6): the lesions' boxes among the own voxels."""
        assert self.scan.lesions is not None
        stored = self.scan.lesions["boxes"][:, [*self.axes, *self.axes + 3]]
        return boxes.mirrored(stored, self.own_lengths, self.turned)

    @functools.cached_property
    def boxes(self) -> Array:
        """(n, 6): the lesions' boxes in the whole example."""
        return boxes.moved(self.own_boxes, np.linalg.inv(self.to_own), np.zeros(3))

    @functools.cached_property
    def shown_labels(self) -> Volume | None:
        """The labels on the stored axes, without the voxels that a coarser spacing passes over."""
        if self.scan.labels is None or (self.lengths >= self.own_lengths).all():
            return self.scan.labels
        indices = []
        for axis in self._stored_order:
            length = int(self.own_lengths[axis])
            own = nearest_indices(length, min(length, int(self.lengths[axis])))
            indices.append(length - 1 - own[::-1] if self.turned[axis] else own)
        return ThinnedVolume.of(self.scan.labels, indices=tuple(indices))

    def position(self, voxel: Array) -> Array:
        """The voxel of the whole example in which an (x, y, z) of `shown_labels` has its centre."""
        if (shown := self.shown_labels) is not self.scan.labels:
            assert isinstance(shown, ThinnedVolume)
            voxel = np.array([own[at] for own, at in zip(shown.indices, voxel, strict=True)])
        own = np.where(self.turned, self.own_lengths - 1 - voxel[self.axes], voxel[self.axes])
        position: Array = (2 * own + 1) * self.lengths // (2 * self.own_lengths)
        return position

    def stored_box(self, starts: Array, stops: Array) -> Box:
        """A box of own voxels, on the stored axes."""
        firsts = np.where(self.turned, self.own_lengths - stops, starts).tolist()
        counts = (stops - starts).tolist()
        return tuple(slice(firsts[a], firsts[a] + counts[a]) for a in self._stored_order)

    def stored_view(self, own: Array) -> Array:
        """A 3-D array on the mask's axes, as a view on the stored ones."""
        return own[self._turning].transpose(self._stored_order)

    def own_view(self, stored: Array) -> Array:
        """A 3-D array on the stored axes, as a view on the mask's."""
        return stored.transpose(self.axes)[self._turning]

    @functools.cached_property
    def _turning(self) -> tuple[slice, ...]:
        return turning(self.turned)

    @functools.cached_property
    def _stored_order(self) -> list[int]:
        """Which of the mask's axes each stored axis is."""
        order: list[int] = self.axes.argsort().tolist()
        return order


def affine_of(linear: Array, shift: Array) -> Array:
    """The (4, 4) matrix of `linear @ position + shift`."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = linear, shift
    return matrix


def mirror_of(axes: Array, shape: Array) -> Array:
    """The (4, 4) matrix that turns a volume round along the bool (3,) `axes`."""
    return affine_of(np.diag(np.where(axes, -1, 1)), np.where(axes, shape - 1, 0))


def turning(axes: Array) -> tuple[slice, ...]:
    """The index that turns an array round along the bool (3,) `axes`."""
    return tuple(slice(None, None, -1 if turn else 1) for turn in axes.tolist())
