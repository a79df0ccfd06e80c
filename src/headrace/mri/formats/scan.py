"""A scan as every format describes it, on the stored (X, Y, Z) axes."""

from __future__ import annotations

import dataclasses
import itertools

import numpy as np

from headrace.base.errors import DataError, damaged
from headrace.base.types import Array, Arrays
from headrace.io.files import File
from headrace.mri.voxels.turning import Turn
from headrace.mri.voxels.volume import Volume

MOST_CHANNELS = 4096
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
UNKNOWN_DIRECTION = "??"
DIRECTIONS = ("LR", "PA", "IS")
"""From where to where the axes of RAS space run: left to right, and so on."""

# Headers hold float32 or short decimals, and programs round differently.
_MATRIX_TOLERANCE_MM = 1e-3
_CORNER_TOLERANCE_VOXELS = 0.02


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

    def unoriented(self) -> MriScan:
        """This scan, for a file that does not say which way its axes run."""
        return dataclasses.replace(self, orientation=(UNKNOWN_DIRECTION,) * 3)

    def channels_on_grid_of(self, image: MriScan, advice: str) -> tuple[Volume, ...]:
        """This scan's channels, flipped and transposed so that they lie on `image`'s voxels."""
        found, wanted = np.asarray(self.affine), np.asarray(image.affine)
        if self.shape == image.shape and np.allclose(found, wanted, atol=_MATRIX_TOLERANCE_MM):
            return self.channels
        is_oriented = UNKNOWN_DIRECTION not in (*self.orientation, *image.orientation)
        turn = (Turn.between(found, wanted) if is_oriented else None) or Turn()
        if turn.shape(self.shape) == image.shape:
            corners = np.array([*itertools.product(*((0, n - 1) for n in image.shape), [1])]).T
            reached = np.linalg.solve(wanted, found @ turn.matrix(self.shape) @ corners)
            if np.abs(reached - corners).max() <= _CORNER_TOLERANCE_VOXELS:
                return tuple(map(turn.volume, self.channels))
        if sorted(self.shape) != sorted(image.shape):
            fault = f"shape {self.shape}, but {image.path} has {image.shape}"
        else:
            ours, theirs = found[:3].round(3).tolist(), wanted[:3].round(3).tolist()
            fault = f"matrix {ours} for {self.shape} voxels, but {image.path} has {theirs} for "
            fault += str(image.shape)
        raise DataError(f"It has the {fault}. {advice}", self.path)

    def labels_on_grid_of(self, image: MriScan) -> Volume:
        """This scan's one channel, as the labels of `image`."""
        channels = self.channels_on_grid_of(
            image, "Check the pairing, or resample it to the image."
        )
        if len(channels) > 1:
            raise DataError(
                f"It has {len(channels)} channels. Save labels as one volume of class numbers.",
                self.path,
            )
        return channels[0]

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


def check_channels(count: int, path: str) -> None:
    """Refuse a file with more channels than the limit."""
    if count > MOST_CHANNELS:
        raise DataError(f"It has {count:,} channels; the limit is {MOST_CHANNELS:,}.", path)


def check_affine(affine: Array, path: str) -> Array:
    """Accept a (4, 4) matrix that gives each voxel a place of its own."""
    with np.errstate(all="ignore"):
        if not np.isfinite(affine).all() or not 0 < abs(np.linalg.det(affine)) < np.inf:
            raise damaged(f"Its header is damaged: its matrix is {affine[:3].tolist()}", path)
    return affine
