"""Flips and transposes of a volume, as a view: no voxel is copied or interpolated."""

from __future__ import annotations

import dataclasses

import numpy as np

from headrace.base.types import Array
from headrace.core.request import Context
from headrace.formats.arrays.base import Box
from headrace.mri.voxels.volume import Volume, VolumeView


@dataclasses.dataclass(frozen=True)
class Turn:
    """One of the 48 ways to flip and transpose three axes. The default changes nothing.

    Attributes:
        axes: The original axis that each turned axis is.
        flips: Whether each turned axis runs against its original.
    """

    axes: tuple[int, ...] = (0, 1, 2)
    flips: tuple[bool, ...] = (False, False, False)

    @classmethod
    def between(cls, affine: Array, wanted: Array) -> Turn | None:
        """The turn that brings the axes of one (4, 4) matrix nearest to another's, if one does."""
        steps = np.linalg.solve(affine[:3, :3], wanted[:3, :3])
        axes = np.abs(steps).argmax(axis=0).tolist()
        if sorted(axes) != [0, 1, 2]:
            return None
        return cls(tuple(axes), tuple((steps[axes, range(3)] < 0).tolist()))

    def inverse(self) -> Turn:
        """The turn that undoes this one."""
        axes = tuple(self.axes.index(axis) for axis in range(3))
        return Turn(axes, tuple(self.flips[axis] for axis in axes))

    def shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of a turned volume."""
        return tuple(shape[axis] for axis in self.axes)

    def view(self, values: Array) -> Array:
        """A 3-D array, turned."""
        steps = tuple(slice(None, None, -1 if flip else 1) for flip in self.flips)
        return values.transpose(self.axes)[steps]

    def box(self, box: Box, shape: tuple[int, ...]) -> Box:
        """Where a box of a volume of this `shape` lies once the volume is turned."""
        return tuple(
            slice(shape[a] - box[a].stop, shape[a] - box[a].start) if flip else box[a]
            for a, flip in zip(self.axes, self.flips, strict=True)
        )

    def matrix(self, shape: tuple[int, ...]) -> Array:
        """float64 (4, 4), from a turned voxel's index to its index in the original of `shape`."""
        matrix = np.diag([0.0, 0.0, 0.0, 1.0])
        for turned, (axis, flip) in enumerate(zip(self.axes, self.flips, strict=True)):
            matrix[axis, [turned, 3]] = (-1, shape[axis] - 1) if flip else (1, 0)
        return matrix

    def volume(self, volume: Volume) -> Volume:
        """A volume, turned."""
        return volume if self == Turn() else TurnedVolume.of(volume, turn=self)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class TurnedVolume(VolumeView):
    """`original` on turned axes."""

    turn: Turn

    @property
    def shape(self) -> tuple[int, ...]:
        return self.turn.shape(self.original.shape)

    @property
    def name(self) -> str:
        return f"{self.original.name} on axes {self.turn.axes}, flipped {self.turn.flips}"

    def tiles(self, box: Box) -> list[Box]:
        tiles = self.original.tiles(self._original_box(box))
        return [self.turn.box(tile, self.original.shape) for tile in tiles]

    def stored(self, tile: Box, context: Context, keep: bool) -> Array:
        return self.turn.view(super().stored(tile, context, keep))

    def _original_box(self, box: Box) -> Box:
        return self.turn.inverse().box(box, self.shape)

    def _slowest_first(self) -> list[int]:
        return [self.turn.axes.index(axis) for axis in self.original._slowest_first()]
