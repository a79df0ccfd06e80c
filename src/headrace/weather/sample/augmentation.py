"""Each sample's roll, crop corner and noise."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from headrace.base.kinds import stored_as
from headrace.base.types import Array, Arrays
from headrace.core.random import fold_keys, generator, integers
from headrace.ops.geometry import draw_corners
from headrace.weather.sample.area import Area

# The first slot of each draw. The corner takes two.
_ROLL, _CORNER, _NOISE = 0, 1, 3
_NOISE_BLOCK = 1 << 16


@stored_as("weather.Augmentation")
@dataclasses.dataclass(frozen=True)
class WeatherAugmentation:
    """How a sample is cut from a grid of `shape`.

    Attributes:
        crop: The delivered (rows, columns).
        roll, corner: The shift of the columns and the crop's first cell, or None to draw them.
        noise: The standard deviation of the noise on the inputs.
        unit: Draws are multiples of these (rows, columns), which make one cell of coarser targets.
    """

    shape: tuple[int, int]
    crop: tuple[int, int]
    roll: int | None
    corner: tuple[int, ...] | None
    noise: float
    unit: tuple[int, int] = (1, 1)

    @property
    def is_fixed(self) -> bool:
        """Whether every sample covers the same cells."""
        return self.roll is not None and self.corner is not None

    @property
    def is_identity(self) -> bool:
        """Whether every sample covers the whole grid, unshifted."""
        return self.roll == 0 and self.crop == self.shape

    def draw(self, keys: Array) -> Arrays:
        """Each sample's `roll` as int64 (n,), and its `corner` as int64 (n, 2)."""
        count = len(keys)
        if self.roll is None:
            roll = integers(keys, _ROLL, self.shape[1] // self.unit[1]) * self.unit[1]
        else:
            roll = np.full(count, self.roll)
        if self.corner is None:
            spares = (np.subtract(self.shape, self.crop) // self.unit).tolist()
            corner = np.stack(draw_corners(keys, _CORNER, *spares), axis=1) * self.unit
        else:
            corner = np.full((count, 2), self.corner)
        return {"roll": roll, "corner": corner}

    def cut(self, area: Area, corner: Sequence[int], roll: int) -> Area:
        """A sample's part of an area, which may have finer or coarser cells than `shape`."""
        if area.shape == self.shape:
            return area.cropped(self.crop, corner, roll)
        if self.is_identity:
            return area

        def scaled(cells: int, axis: int) -> int:
            return cells * area.shape[axis] // self.shape[axis]

        crop = scaled(self.crop[0], 0), scaled(self.crop[1], 1)
        return area.cropped(crop, (scaled(corner[0], 0), scaled(corner[1], 1)), scaled(roll, 1))

    def add_noise(self, values: Array, key: Array) -> None:
        """Add noise to a C-contiguous float32 sample; `key` is its uint64 (1,) key."""
        rng = generator(fold_keys(key, _NOISE)[0])
        flat = values.reshape(-1)
        for start in range(0, len(flat), _NOISE_BLOCK):
            block = flat[start : start + _NOISE_BLOCK]
            noise = rng.standard_normal(len(block), np.float32)
            noise *= self.noise
            block += noise
