"""The part of the stored grid that is delivered: the row cut, a region, a roll and a crop."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headrace.base.checks import check_choice, check_int, check_number, check_switches
from headrace.base.errors import MismatchError
from headrace.base.types import Array
from headrace.weather.formats.grid import HorizontalGrid, Positions

_MOST_COLUMN_RUNS = 4
_ROWS_WITH_BOTH_POLES = 721
_MARGIN_DEGREES = 1e-4  # Keeps a bound that float32 coordinates miss by a rounding error.


@dataclasses.dataclass(frozen=True, eq=False)
class Area:
    """Stored rows and columns, in the order in which they are delivered.

    Attributes:
        rows: Evenly spaced rows, rising or falling.
        columns: int64 (width,), the stored index of each delivered column.
    """

    rows: range
    columns: Array

    @classmethod
    @functools.lru_cache(maxsize=8)
    def whole(cls, shape: tuple[int, int]) -> Area:
        """All of a grid."""
        return cls(range(shape[0]), np.arange(shape[1]))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @functools.cached_property
    def row_span(self) -> slice:
        """The stored rows, whichever way they are delivered."""
        first, last = sorted((self.rows[0], self.rows[-1]))
        return slice(first, last + 1)

    @functools.cached_property
    def column_runs(self) -> list[tuple[slice, slice]]:
        """For each run of neighbouring columns, its stored and its delivered slice."""
        edges = [0, *(np.flatnonzero(np.diff(self.columns) != 1) + 1).tolist(), len(self.columns)]
        return [
            (slice(int(self.columns[start]), int(self.columns[stop - 1]) + 1), slice(start, stop))
            for start, stop in itertools.pairwise(edges)
        ]

    @property
    def is_scattered(self) -> bool:
        """Whether its cells are picked from whole planes, and not read run by run."""
        return abs(self.rows.step) > 1 or len(self.column_runs) > _MOST_COLUMN_RUNS

    def thinned(self, step: int) -> Area:
        """Every so many of its rows and columns, from the first."""
        return self if step == 1 else Area(self.rows[::step], self.columns[::step])

    def cropped(self, shape: tuple[int, int], corner: Sequence[int], roll: int) -> Area:
        """The part left after rolling the columns to the right and then cropping."""
        columns = (np.arange(shape[1]) + corner[1] - roll) % len(self.columns)
        return Area(self.rows[corner[0] : corner[0] + shape[0]], self.columns[columns])

    def cut(self, values: Array) -> Array:
        """This area of (..., rows, columns) values on the stored grid, as a new array."""
        return values[..., self.row_span, :][..., :: self.rows.step, :].take(self.columns, -1)


@dataclasses.dataclass(frozen=True)
class Region:
    """The options of `open` that choose the cells which all samples are cut from."""

    latitude: Sequence[float] | None = None
    longitude: Sequence[float] | None = None
    latitude_order: str | None = None
    drop_pole: bool | None = None
    thin: int = 1

    def __post_init__(self) -> None:
        check_choice("latitude_order", self.latitude_order, (None, "ascending", "descending"))
        check_switches(drop_pole=self.drop_pole)
        check_int("thin", self.thin, 1)

    def area(self, grid: HorizontalGrid, is_fourcastnet: bool, path: str) -> Area:
        """Those cells of a grid. Errors name `path`."""
        area = Area.whole(grid.shape)
        drop_pole = is_fourcastnet if self.drop_pole is None else self.drop_pole
        if drop_pole and grid.shape[0] == _ROWS_WITH_BOTH_POLES:
            is_ascending = grid.rows is not None and grid.rows[0] < grid.rows[-1]
            area = Area(area.rows[1:] if is_ascending else area.rows[:-1], area.columns)
        if self.latitude is not None or self.longitude is not None:
            area = _region(grid, area, self.latitude, self.longitude, path)
        if self.latitude_order:
            if grid.is_flat:
                raise MismatchError("A grid of cells has no rows to order by latitude.", path)
            rows = grid.rows
            if rows is None:
                rows = positions(grid, "latitude_order", path).latitude.mean(1)
            if (rows[0] < rows[-1]) != (self.latitude_order == "ascending"):
                area = Area(area.rows[::-1], area.columns)
        return area.thinned(self.thin)


class Placement(NamedTuple):
    """A stored grid, and the area of it that is delivered."""

    grid: HorizontalGrid
    area: Area

    def positions(self) -> Positions | None:
        """The area's degrees north and east: by axis on a regular grid, and else by cell."""
        found = self.grid.positions()
        if found is None:
            return None
        latitude, longitude = map(self.area.cut, found)
        if self.grid.is_flat:
            return Positions(latitude[0], longitude[0])
        if self.grid.is_regular:
            return Positions(latitude[:, 0].copy(), longitude[0].copy())
        return Positions(latitude, longitude)


def positions(grid: HorizontalGrid, option: str, path: str) -> Positions:
    """Each cell's position, which `option` needs. Without them, the error names `path`."""
    found = grid.positions()
    if found is None:
        raise MismatchError(
            f"{option} needs latitudes and longitudes, which the files do not have.", path
        )
    return found


def _region(
    grid: HorizontalGrid,
    area: Area,
    latitude: Sequence[float] | None,
    longitude: Sequence[float] | None,
    path: str,
) -> Area:
    latitudes, longitudes = positions(grid, "A region", path)
    south, north = sorted(_pair("latitude", (-90, 90) if latitude is None else latitude, 90))
    inside = (latitudes >= south - _MARGIN_DEGREES) & (latitudes <= north + _MARGIN_DEGREES)
    eastward = None
    if longitude is not None:
        west, east = _pair("longitude", longitude, 360)
        eastward = (longitudes - west + _MARGIN_DEGREES) % 360
        width = 360 if east - west >= 360 else (east - west) % 360
        inside &= eastward <= width + 2 * _MARGIN_DEGREES
    rows = [row for row in np.flatnonzero(inside.any(1)).tolist() if row in area.rows]
    columns = np.flatnonzero(inside.any(0))
    if not rows:
        raise MismatchError(
            f"No cell lies in that region. The data covers latitudes {latitudes.min():g} to "
            f"{latitudes.max():g} and longitudes {longitudes.min():g} to {longitudes.max():g}.",
            path,
        )
    if not grid.is_regular and not grid.is_flat:
        columns = np.arange(columns[0], columns[-1] + 1)
    elif grid.is_regular and eastward is not None:
        columns = columns[np.argsort(eastward[0, columns], kind="stable")]
    return Area(range(rows[0], rows[-1] + 1), columns)


def _pair(name: str, values: Sequence[float], limit: float) -> tuple[float, float]:
    if isinstance(values, str) or np.shape(values) != (2,):
        raise ValueError(f"{name} takes two bounds in degrees; got {values!r}.")
    first, second = (check_number(name, value, -limit, limit) for value in values)
    return first, second
