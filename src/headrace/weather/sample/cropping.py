"""Checks the options that cut each sample from the grid, for the inputs and the targets."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.base.checks import check_int, check_ints, check_number, check_switches
from headrace.base.errors import MismatchError
from headrace.weather.sample.area import Placement
from headrace.weather.sample.augmentation import WeatherAugmentation

# Cells that share their centre or their corner lie at most this share of the larger one apart.
_MOST_OFFSET = 0.501


@dataclasses.dataclass(frozen=True)
class Cropping:
    """The options of `open` that may differ from sample to sample."""

    augment: bool | None = False
    crop: Any = None
    corner: Sequence[int] | None = None
    roll: bool | int = False
    noise: float = 0.0

    def __post_init__(self) -> None:
        check_switches(augment=self.augment)
        check_number("noise", self.noise, 0)

    def augmentation(self, place: Placement, thin: int, path: str) -> WeatherAugmentation:
        """What they come to on the inputs' area. Errors name `path`."""
        (grid, area), crop, roll = place, self.crop, self.roll
        height, width = area.shape
        if grid.is_flat and crop is not None:
            raise MismatchError("A grid of cells cannot be cropped. Choose a region instead.", path)
        if isinstance(crop, Sequence) and len(crop) == 2:
            crop = [whole if n is None else n for n, whole in zip(crop, area.shape, strict=True)]
        rows, columns = area.shape if crop is None else check_ints("crop", crop, 2, 1)
        corner = (0, 0) if self.corner is None else check_ints("corner", self.corner, 2, 0)
        if corner[0] + rows > height or corner[1] + columns > width:
            raise MismatchError(
                f"A crop of {rows} × {columns} at {corner} does not fit the grid of {height} × "
                f"{width}.",
                path,
            )
        is_switch = isinstance(roll, bool | np.bool_)
        shift = 0 if is_switch else check_int("roll", roll) % width
        self._require_circle(place, thin, path)
        is_drawn = self.augment and self.corner is None and (rows, columns) != area.shape
        return WeatherAugmentation(
            shape=area.shape,
            crop=(rows, columns),
            roll=None if is_switch and roll and self.augment else shift,
            corner=None if is_drawn else corner,
            noise=float(self.noise) if self.augment else 0.0,
        )

    def with_targets(
        self, own: WeatherAugmentation, inputs: Placement, targets: Placement, thin: int, path: str
    ) -> WeatherAugmentation:
        """`own`, such that it cuts the same area from targets on another grid."""
        if own.is_identity:
            return own
        sizes = list(zip(inputs.area.shape, targets.area.shape, strict=True))
        if targets.grid.is_flat or any(max(pair) % min(pair) for pair in sizes):
            raise MismatchError(
                "roll, crop and corner need grids in a whole ratio, and the inputs are {} × {} and "
                "the targets {} × {}. Choose a region that makes them so, or leave those "
                "out.".format(*inputs.area.shape, *targets.area.shape),
                path,
            )
        self._require_circle(targets, thin, path)
        _require_same_area(inputs, targets, path)
        rows, columns = (max(1, ours // theirs) for ours, theirs in sizes)
        given = np.array([own.crop, own.corner or (0, 0), (0, own.roll or 0)])
        if (given % (rows, columns)).any():
            raise MismatchError(
                f"One cell of the targets is {rows} × {columns} of the inputs, so crop, corner and "
                "roll must be multiples of that.",
                path,
            )
        return dataclasses.replace(own, unit=(rows, columns))

    def _require_circle(self, place: Placement, thin: int, path: str) -> None:
        grid, width = place.grid, place.area.shape[1]
        if self.roll and not (grid.circles_the_globe() and width * thin == grid.shape[1]):
            raise MismatchError(
                f"roll needs all of a grid that circles the globe; this is {width} columns of "
                f"{grid}." + (" thin must divide the number of columns." if thin > 1 else ""),
                path,
            )


def _require_same_area(inputs: Placement, targets: Placement, path: str) -> None:
    """Refuse regular grids on which the same share of the rows or columns lies elsewhere."""
    if not (inputs.grid.is_regular and targets.grid.is_regular):
        return
    pairs = zip(inputs.positions() or (), targets.positions() or (), strict=True)
    for name, (ours, theirs) in zip(("latitude", "longitude"), pairs, strict=True):
        coarse, fine = sorted((np.unwrap(axis, period=360) for axis in (ours, theirs)), key=len)
        apart = (fine.reshape(len(coarse), -1).mean(1) - coarse + 180) % 360 - 180
        if len(coarse) > 1 and abs(apart).max() > _MOST_OFFSET * abs(np.diff(coarse)).max():
            raise MismatchError(
                f"roll, crop and corner need grids that cover the same area, but the {name}s of "
                f"the inputs run from {ours[0]:g} to {ours[-1]:g}, and those of the targets from "
                f"{theirs[0]:g} to {theirs[-1]:g}. Align them with latitude, longitude or "
                "latitude_order.",
                path,
            )
