"""Turns, zooms and elastic offsets. They only draw; the source applies them as it reads."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Sequence

import numpy as np

from headrace.base.checks import check_int, check_number
from headrace.base.kinds import stored_as
from headrace.base.types import Array, Arrays
from headrace.core.field import Spec
from headrace.core.random import generator, uniforms
from headrace.mri.sample.warp import Warp
from headrace.mri.transforms.base import Step, check_numbers, check_range

_MOST_SCALE = 100
_SCALES = (1 / _MOST_SCALE, _MOST_SCALE)
_MOST_MILLIMETRES = 1000
_MOST_POINTS = 64


@dataclasses.dataclass(frozen=True)
class SpatialStep(Step):
    """A step that moves the places at which a patch is read."""

    def outputs(self, spec: Spec) -> Spec:
        raise ValueError(
            f"{type(self).__name__} reads voxels from around the patch, so it cannot follow the "
            "source. Pass it as hr.mri.open(..., transform=[...])."
        )

    def apply(self, batch: Arrays, draws: Arrays, out: Arrays, spec: Spec) -> None:
        self.outputs(spec)

    @abc.abstractmethod
    def _warped(self, warp: Warp, draws: Arrays) -> Warp:
        """`warp` followed by one sample's draws."""


@stored_as("mri.RandomAffine")
@dataclasses.dataclass(frozen=True)
class RandomAffine(SpatialStep):
    """Turn about the patch's centre, rigidly in millimetres, and zoom.

    It draws `degrees` (3,), `scale` and `applied`. It works only in `hr.mri.open(transform=...)`,
    because it reads voxels from around the patch.

    Attributes:
        degrees: The largest angle, either way, about each of the mask's axes: one number, or three.
        scale: The range of the one factor that multiplies the patch's spacing. Above 1, the patch
            shows more of the scan.
        probability: The chance that a sample is moved.

    Examples:
        >>> step = hr.mri.RandomAffine(degrees=15, scale=(0.7, 1.4)).fixed(scale=1.25)
        >>> source = hr.mri.open(hr.sample_data("mri/nnunet"), patch=16, transform=[step])
        >>> source[0]["spacing"].round(2)  # The file's is (4, 2.86, 2.86).
        array([5.  , 3.57, 3.57], dtype=float32)
    """

    degrees: float | Sequence[float] = 0
    scale: tuple[float, float] = (1, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            degrees=check_numbers("degrees", self.degrees, 3, 0),
            scale=check_range("scale", self.scale, *_SCALES),
        )

    def draw(self, keys: Array, spec: Spec) -> Arrays:
        fractions = np.stack([uniforms(keys, 1 + axis, -1, 1) for axis in range(3)], axis=1)
        return {
            "applied": uniforms(keys, 0) < self.probability,
            "degrees": fractions * np.asarray(self.degrees),
            "scale": uniforms(keys, 4, *self.scale),
        }

    def _warped(self, warp: Warp, draws: Arrays) -> Warp:
        rotation = warp.rotation
        for axis, degrees in enumerate(draws["degrees"].tolist()):
            angle = np.radians(check_number("degrees", degrees))
            first, second = (axis + 1) % 3, (axis + 2) % 3
            turn = np.eye(3)
            turn[first, first] = turn[second, second] = np.cos(angle)
            turn[second, first], turn[first, second] = np.sin(angle), -np.sin(angle)
            rotation = rotation @ turn
        scale = warp.scale * check_number("scale", draws["scale"], *_SCALES)
        return dataclasses.replace(warp, rotation=rotation, scale=scale)


@stored_as("mri.RandomElastic")
@dataclasses.dataclass(frozen=True)
class RandomElastic(SpatialStep):
    """Move each voxel by offsets that blend smoothly between the points of a coarse grid.

    It draws `magnitude`, `applied`, and `offsets` (3, points, points, points) from -1 to 1. It
    works only in `hr.mri.open(transform=...)`, because it reads voxels from around the patch.

    Attributes:
        magnitude: The range of the largest offset along an axis, in millimetres.
        points: How many the grid has along each axis of the patch.
        probability: The chance that a sample is moved.

    Examples:
        >>> step = hr.mri.RandomElastic(magnitude=(2, 6), points=4)
        >>> source = hr.mri.open(hr.sample_data("mri/nnunet"), patch=16, transform=[step])
        >>> source.draws(0)["RandomElastic.offsets"].shape
        (3, 4, 4, 4)
    """

    magnitude: tuple[float, float]
    points: int = dataclasses.field(default=5, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            magnitude=check_range("magnitude", self.magnitude, 0, _MOST_MILLIMETRES),
            points=check_int("points", self.points, 2, _MOST_POINTS),
        )

    def draw(self, keys: Array, spec: Spec) -> Arrays:
        shape = (3, *[self.points] * 3)
        offsets = [generator(key).uniform(-1, 1, shape) for key in keys]
        return {
            "applied": uniforms(keys, 0) < self.probability,
            "magnitude": uniforms(keys, 1, *self.magnitude),
            "offsets": np.reshape(offsets, (len(keys), *shape)),
        }

    def _warped(self, warp: Warp, draws: Arrays) -> Warp:
        magnitude = check_number("magnitude", draws["magnitude"], 0, _MOST_MILLIMETRES)
        # An axis has no more points than voxels.
        grid = draws["offsets"][:, *map(slice, warp.size)]
        largest = np.abs(grid).max(axis=(1, 2, 3), keepdims=True)
        check_number("offsets", largest.max())
        if not magnitude:
            return warp
        millimetres = grid * (magnitude / np.where(largest > 0, largest, 1))
        return dataclasses.replace(warp, grids=(*warp.grids, millimetres))
