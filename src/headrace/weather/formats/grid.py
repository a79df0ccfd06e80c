"""The horizontal grid of a variable, as its file describes it."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from headrace.base.types import Array
from headrace.formats.arrays.base import StoredArray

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
        transposed: Whether `cells` are stored as (columns, rows).
        pole: The latitude and longitude of a rotated north pole.
    """

    shape: tuple[int, int]
    rows: Array | None = None
    columns: Array | None = None
    is_regular: bool = False
    is_flat: bool = False
    cells: tuple[StoredArray, StoredArray] | None = None
    transposed: bool = False
    pole: tuple[float, float] | None = None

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


def _degrees(array: StoredArray, *leading: int | slice) -> Array:
    values = array.read(array.box(*leading)).astype(np.float64)
    return np.degrees(values) if str(array.attrs.get("units")).startswith("rad") else values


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
