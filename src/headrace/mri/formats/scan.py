"""A scan as every format describes it, on the stored (X, Y, Z) axes."""

from __future__ import annotations

import dataclasses
import itertools

import numpy as np

from headrace.base.types import Array, Arrays
from headrace.io.files import File
from headrace.mri.voxels.volume import Volume

UNKNOWN_DIRECTION = "??"
DIRECTIONS = ("LR", "PA", "IS")
"""From where to where the axes of RAS space run: left to right, and so on."""


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class MriScan:
    """An image, its labels and what is known about them.

    Attributes:
        spacing: Millimetres between voxels along each axis.
        orientation: The direction of each axis, such as "SI" for superior to inferior.
        affine: float64 (4, 4), from voxel index to RAS millimetres.
        lesions: The box fields by name, with `boxes` as [x0, y0, z0, x1, y1, z1].
    """

    id: str
    channels: tuple[Volume, ...]
    spacing: tuple[float, ...]
    orientation: tuple[str, ...]
    labels: Volume | None = None
    affine: Array | None = None
    lesions: Arrays | None = None

    @classmethod
    def in_space(cls, name: str, channels: tuple[Volume, ...], affine: Array) -> MriScan:
        """A scan whose spacing and orientation follow from its matrix."""
        spacing = np.linalg.norm(affine[:3, :3], axis=0)
        cosines = affine[:3, :3] / spacing
        # An oblique scan's axes take the nearest directions that are all different.
        nearest = max(
            itertools.permutations(range(3)), key=lambda rows: np.abs(cosines[rows, range(3)]).sum()
        )
        orientation = tuple(
            DIRECTIONS[row] if cosines[row, axis] > 0 else DIRECTIONS[row][::-1]
            for axis, row in enumerate(nearest)
        )
        return cls(
            id=name,
            channels=channels,
            spacing=tuple(spacing.tolist()),
            orientation=orientation,
            affine=affine,
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """(X, Y, Z)."""
        return self.channels[0].shape

    @property
    def path(self) -> str:
        """The image's file or folder."""
        return self.channels[0].array.path

    @property
    def volumes(self) -> list[Volume]:
        """The channels, and then the labels if there are any."""
        return [*self.channels, *([self.labels] if self.labels else [])]

    def files(self) -> list[File]:
        """Every file that is read, once."""
        return list({file.path: file for volume in self.volumes for file in volume.files}.values())
