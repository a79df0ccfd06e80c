"""A scan as every format describes it, on the stored (X, Y, Z) axes."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from headrace.base.errors import DataError, MismatchError, damaged, import_extra
from headrace.base.types import Array, Arrays
from headrace.io.files import File
from headrace.mri.voxels import boxes
from headrace.mri.voxels.cropping import cropped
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
        margins: If it has been cropped, the voxels cut from each axis' start, and from its end.
        label: Its class, from a table.
    """

    id: str
    channels: tuple[Volume, ...]
    spacing: tuple[float, ...]
    orientation: tuple[str, ...]
    labels: Volume | None = None
    affine: Array | None = None
    lesions: Arrays | None = None
    margins: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    label: int | None = None

    @classmethod
    def in_space(cls, name: str, channels: tuple[Volume, ...], affine: Array) -> MriScan:
        """A scan whose spacing and orientation follow from its matrix."""
        return cls(
            id=name,
            channels=channels,
            spacing=tuple(np.linalg.norm(affine[:3, :3], axis=0).tolist()),
            orientation=nearest_directions(affine[:3, :3]),
            affine=affine,
        )

    def unoriented(self) -> MriScan:
        """This scan, for a file that does not say which way its axes run."""
        return dataclasses.replace(self, orientation=(UNKNOWN_DIRECTION,) * 3)

    def with_nibabel_directions(self) -> MriScan:
        """This scan with the nearest axes by nibabel's rule, for when it is very oblique."""
        if self.affine is None or UNKNOWN_DIRECTION in self.orientation:
            return self
        ends = import_extra("nibabel", "mri").aff2axcodes(self.affine)
        by_end = {code[1]: code for one in DIRECTIONS for code in (one, one[::-1])}
        directions = tuple(by_end.get(end, UNKNOWN_DIRECTION) for end in ends)
        return dataclasses.replace(self, orientation=directions)

    def turn_to(self, code: str | None) -> Turn:
        """The turn after which X, Y and Z run towards the letters of a code such as "RAS"."""
        if code is None:
            return Turn()
        axes = [next((a for a in range(3) if end in self.orientation[a]), -1) for end in code]
        if -1 in axes:
            raise MismatchError(
                f"The scan {self.id} has the orientation {' '.join(self.orientation)}, so it "
                f"cannot be turned to {code}. Give it directions, or leave orientation out.",
                self.path if self.channels else None,
            )
        flips = [self.orientation[axis][0] == end for axis, end in zip(axes, code, strict=True)]
        return Turn(tuple(axes), tuple(flips))

    def cropped(self, starts: Array, stops: Array) -> MriScan:
        """The part of this scan from (x, y, z) `starts` to `stops`, in its place in space."""
        box = tuple(starts.tolist()), tuple(stops.tolist())
        affine, lesions = self.affine, self.lesions
        if affine is not None:
            affine = affine.copy()
            affine[:, 3] = affine @ (*starts, 1)
        if lesions is not None and (starts.any() or box[1] != self.shape):
            inside = boxes.clipped(lesions["boxes"] - starts[boxes.AXES], stops - starts)
            moved = {**lesions, "boxes": inside.astype(np.int32)}
            lesions = {name: values[boxes.have_voxels(inside)] for name, values in moved.items()}
        return dataclasses.replace(
            self,
            channels=tuple(cropped(volume, *box) for volume in self.channels),
            labels=self.labels and cropped(self.labels, *box),
            affine=affine,
            lesions=lesions,
            margins=(box[0], tuple((self.shape - stops).tolist())),
        )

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


def nearest_directions(steps: Array, rows: Sequence[str] = DIRECTIONS) -> tuple[str, ...]:
    """The direction of each column of a (3, 3) matrix, whose `rows` run in these directions."""
    cosines = steps / np.linalg.norm(steps, axis=0)
    # An oblique scan's axes take the nearest directions that are all different.
    nearest = max(
        itertools.permutations(range(3)), key=lambda own: np.abs(cosines[own, range(3)]).sum()
    )
    return tuple(rows[row][:: 1 if cosines[row, a] > 0 else -1] for a, row in enumerate(nearest))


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
