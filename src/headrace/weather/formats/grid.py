"""The horizontal grid of a variable, as its file describes it."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from headrace.base.errors import warn
from headrace.base.types import Array
from headrace.formats.arrays.base import StoredArray
from headrace.grids.packing import packing_of, unpacked

# Coordinates that one file has in float32 and another in float64 still name the same grid.
_DEGREES_APART = 1e-4
_LANDMARK_CELLS = 1024


class Positions(NamedTuple):
    """Where cells lie, in degrees north and east."""

    latitude: Array
    longitude: Array


@dataclasses.dataclass(frozen=True, eq=False)
class HorizontalGrid:
    """Rows and columns, or one row of cells.

    Attributes:
        shape: (rows, columns), or (1, cells) if `is_flat`.
        rows, columns: The axes' own coordinates, where the file has them.
        is_regular: Whether those coordinates are latitude and longitude.
        cells: Each cell's latitude and longitude, where those are not the axes. Read on demand.
            WRF's have a leading axis of time.
        transposed: Whether `cells` are stored as (columns, rows).
        pole: The latitude and longitude of a rotated north pole.
        dims: The file's names for its axes, if it has any.
    """

    shape: tuple[int, int]
    rows: Array | None = None
    columns: Array | None = None
    is_regular: bool = False
    is_flat: bool = False
    cells: tuple[StoredArray, StoredArray] | None = None
    transposed: bool = False
    pole: tuple[float, float] | None = None
    dims: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.is_flat:
            return f"{self.shape[1]} cells"
        text = f"{self.shape[0]} x {self.shape[1]}"
        names = ("latitude", "longitude") if self.is_regular else ("rows", "columns")
        for name, values in zip(names, (self.rows, self.columns), strict=True):
            if values is not None and len(values):
                text += f", {name} {values[0]:g} to {values[-1]:g}"
        return text

    def matches(self, other: HorizontalGrid) -> bool:
        """Whether the two have the same cells in the same order, as far as both tell."""
        if (self.shape, self.is_flat) != (other.shape, other.is_flat):
            return False
        pairs = [(self.rows, other.rows), (self.columns, other.columns), (self.pole, other.pole)]
        if self.rows is None or other.rows is None:
            pairs.append((self._landmarks(), other._landmarks()))
        return all(
            ours is None
            or theirs is None
            or np.array_equal(ours, theirs)
            or np.allclose(ours, theirs, rtol=1e-6, atol=_DEGREES_APART, equal_nan=True)
            for ours, theirs in pairs
        )

    def circles_the_globe(self) -> bool:
        """Whether the last column borders the first. Taken as true if there are no coordinates."""
        if self.columns is None:
            return not self.is_flat and self.cells is None
        spacing = 360 / len(self.columns)
        steps = np.abs((np.diff(self.columns) + 180) % 360 - 180)
        return self.is_regular and bool(np.allclose(steps, spacing, rtol=0.01))

    def positions(self) -> Positions | None:
        """Each cell's position as read-only (rows, columns) arrays, if the file tells."""
        found = self._coordinates()
        return found and Positions(*(np.broadcast_to(values, self.shape) for values in found))

    def _coordinates(self) -> tuple[Array, Array] | None:
        if self.cells is not None:
            _warn_if_moving(self.cells)
            latitude, longitude = (self._oriented(_degrees(array)) for array in self.cells)
            return latitude, longitude
        if self.rows is None or self.columns is None:
            return None
        if self.is_regular:
            return self.rows[:, None], self.columns[None, :]
        return None if self.pole is None else _unrotated(self.rows, self.columns, *self.pole)

    def _oriented(self, values: Array) -> Array:
        return (values.T if self.transposed else values).reshape(self.shape)

    def _landmarks(self) -> Array | None:
        """A few cells' positions. Reading all of them from every file would take too long."""
        if self.cells is None:
            return None
        first = slice(_LANDMARK_CELLS) if self.is_flat else 0
        leading = (slice(None), first) if self.transposed else (first,)
        return np.stack([_degrees(array, *leading).ravel() for array in self.cells])


POINT = HorizontalGrid((1, 1))
"""The grid of a series over time alone."""


def _degrees(array: StoredArray, *leading: int | slice) -> Array:
    stored = array.read(array.box(*[0] * (len(array.shape) == 3), *leading))
    values = unpacked(array, stored).astype(np.float64)
    values[np.isin(stored, packing_of(array).missing)] = np.nan
    return np.degrees(values) if str(array.attrs.get("units")).startswith("rad") else values


def _warn_if_moving(cells: tuple[StoredArray, StoredArray]) -> None:
    for array in cells:
        if len(array.shape) == 3:
            first, last = (array.read(array.box(step, 0)) for step in (0, -1))
            if not np.array_equal(first, last, equal_nan=True):
                warn(
                    "The grid moves with time; its positions are those of the first step.",
                    array.path,
                )
                return


def _unrotated(
    rows: Array, columns: Array, pole_latitude: float, pole_longitude: float
) -> tuple[Array, Array]:
    """The true positions of a rotated-pole grid's cells."""
    latitude, longitude = np.radians(rows)[:, None], np.radians(columns)[None, :]
    x, y = np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude)
    z = np.sin(latitude)
    tilt = np.radians(90 - pole_latitude)
    x, z = x * np.cos(tilt) - z * np.sin(tilt), x * np.sin(tilt) + z * np.cos(tilt)
    east = np.degrees(np.arctan2(y, x)) + pole_longitude + 180
    return np.degrees(np.arcsin(np.clip(z, -1, 1))), (east + 180) % 360 - 180
