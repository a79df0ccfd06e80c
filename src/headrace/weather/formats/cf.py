"""Arrays with named axes, read by the CF conventions: NetCDF, Zarr and xarray."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from headrace.base.types import Array
from headrace.formats.arrays.base import Container, StoredArray
from headrace.weather.formats.grid import HorizontalGrid
from headrace.weather.formats.times import decode_times, is_time
from headrace.weather.formats.variable import (
    Axes,
    Channel,
    WeatherVariable,
    chosen_index,
    packing_of,
)

MOST_COORDINATES = 1 << 26

_TIME_NAMES = ("valid_time", "time", "timestamp", "date", "dates", "t", "times")
_CELL_NAMES = ("cell", "cells", "ncells", "values", "node", "nodes", "ncol", "points")
_CHANNEL_NAMES = ("channel", "channels", "variable")
_LEVEL_NAME = re.compile(r"lev|layer|height|depth|pres|isobaric|hybrid|altitude|soil|^z(_?\d+)?$")
_PRESSURE_NAMES = ("pressure_level", "plev", "isobaricinhpa")
_HECTOPASCALS = {"pa": 0.01, "hpa": 1.0, "mb": 1.0, "mbar": 1.0, "millibar": 1.0, "millibars": 1.0}
_FINAL, _PRELIMINARY = 1, 5


class _Direction(NamedTuple):
    """How the axis of rows or of columns is recognised. `units` is a regular expression."""

    geographic_names: tuple[str, ...]
    projected_names: tuple[str, ...]
    cf_axis: str
    units: str


_ROWS = _Direction(
    ("lat", "latitude"), ("rlat", "y", "yc", "grid_latitude", "south_north"), "Y", "degrees?_?n"
)
_COLUMNS = _Direction(
    ("lon", "longitude"), ("rlon", "x", "xc", "grid_longitude", "west_east"), "X", "degrees?_?e"
)


def cf_variables(container: Container, select: Mapping[str, Any]) -> list[WeatherVariable]:
    """The arrays that hold fields on a grid, in stored order."""
    return _CfParser(container, select).variables()


def coordinate_values(array: StoredArray) -> Array:
    """All of a coordinate, refused above a size that no real one has."""
    if np.prod(array.shape, dtype=np.float64) > MOST_COORDINATES:
        raise array.error(f"has the shape {array.shape}; the limit is {MOST_COORDINATES:,} values.")
    return array.read()


class _CfParser:
    """Works out one file's variables, decoding each coordinate once."""

    def __init__(self, container: Container, select: Mapping[str, Any]) -> None:
        self._arrays = container.arrays
        self._select = select
        self._times: dict[str, tuple[Array, str]] = {}
        self._grids: dict[tuple[Any, ...], HorizontalGrid] = {}
        self._latitudes = [a for a in self._arrays.values() if _is_geographic(a, _ROWS)]
        self._longitudes = [a for a in self._arrays.values() if _is_geographic(a, _COLUMNS)]
        described = [container.attrs.get("", {}), *(a.attrs for a in self._arrays.values())]
        self._metadata = {a.name for a in self._latitudes + self._longitudes} | {
            name
            for attrs in described
            for role in ("coordinates", "bounds", "grid_mapping", "climatology")
            for name in str(attrs.get(role, "")).split()
        }

    def variables(self) -> list[WeatherVariable]:
        found = []
        for name, array in self._arrays.items():
            is_field = array.dtype.kind in "biuf" and array.shape and all(array.dims)
            is_metadata = name in self._metadata or name in array.dims or is_time(array)
            if is_field and not is_metadata and not name.endswith(("_bnds", "_bounds")):
                horizontal = self._horizontal_axes(array)
                if horizontal is not None:
                    found.append(self._variable(array, *horizontal))
        return found

    def _variable(self, array: StoredArray, row: int | None, column: int) -> WeatherVariable:
        clock, time = self._clock(array)
        channel = problem = preliminary = None
        channels, unit = self._single_level(array)
        fixed = {}
        for axis, dim in enumerate(array.dims):
            if axis in (row, column, time):
                continue
            values = self._values(dim, array.shape[axis])
            is_free = dim not in self._select
            if is_free and channel is None and dim.lower() in _CHANNEL_NAMES:
                channel, channels = axis, tuple(Channel(str(value)) for value in values)
            elif is_free and channel is None and self._is_level(dim, values):
                channel, unit = axis, self._hectopascals(dim) or 1.0
                channels = tuple(Channel(array.name, _level(value, unit)) for value in values)
            elif is_free and dim == "expver" and sorted(map(int, values)) == [_FINAL, _PRELIMINARY]:
                fixed[axis] = [int(value) for value in values].index(_FINAL)
                preliminary = axis
            elif isinstance(index := chosen_index(dim, values, self._select), int):
                fixed[axis] = index
            else:
                problem = index
        second = None if preliminary is None else {**fixed, preliminary: 1 - fixed[preliminary]}
        times, calendar = None, None
        if clock is not None:
            seconds, calendar = self._decoded(clock)
            axes = [array.dims.index(dim) for dim in clock.dims if dim in array.dims]
            picked = tuple(slice(None) if axis == time else fixed.get(axis, 0) for axis in axes)
            times = np.ravel(seconds[picked])
        return WeatherVariable(
            array,
            Axes(column, row, time, channel, fixed, second),
            channels,
            self._grid(array, row, column),
            packing_of(array),
            times,
            calendar,
            is_stack=channel is not None and array.dims[channel].lower() in _CHANNEL_NAMES,
            level_unit=unit,
            problem=problem,
        )

    def _clock(self, array: StoredArray) -> tuple[StoredArray | None, int | None]:
        """The coordinate that dates an array's values, and the axis along which time runs."""
        sizes = dict(zip(array.dims, array.shape, strict=True))
        named = [self._arrays.get(name) for name in (*_TIME_NAMES, *array.dims)]
        unit_axes = [axis for axis, dim in enumerate(array.dims) if dim.lower() in _TIME_NAMES]
        for clock in named:
            if clock is None or not is_time(clock):
                continue
            if any(sizes.get(dim) != n for dim, n in zip(clock.dims, clock.shape, strict=True)):
                continue
            # A forecast's valid time has two axes; the user chooses along the second.
            free = [dim for dim in clock.dims if dim not in self._select]
            free.sort(key=lambda dim: (sizes[dim] == 1, dim.lower() not in _TIME_NAMES))
            if free or not unit_axes:
                return clock, array.dims.index(free[0]) if free else None
        for axis in unit_axes:
            coordinate = self._arrays.get(array.dims[axis])
            if coordinate is not None and coordinate.shape != array.shape[axis : axis + 1]:
                raise array.error(f"has {array.shape[axis]} steps, but {coordinate.shape} times.")
        return None, unit_axes[0] if unit_axes else None

    def _decoded(self, clock: StoredArray) -> tuple[Array, str]:
        if clock.name not in self._times:
            self._times[clock.name] = decode_times(clock, coordinate_values(clock))
        return self._times[clock.name]

    def _horizontal_axes(self, array: StoredArray) -> tuple[int | None, int] | None:
        dims = array.dims
        row, column = (
            next((axis for axis, dim in enumerate(dims) if self._runs_along(dim, way)), None)
            for way in (_ROWS, _COLUMNS)
        )
        if row is not None and column is not None and row != column:
            return row, column
        if (cells := self._cell_positions(array)) is not None:
            axes = [dims.index(dim) for dim in cells[0].dims]
            return (None, axes[0]) if len(axes) == 1 else (axes[0], axes[1])
        if dims[-1].lower() in _CELL_NAMES:
            return None, len(dims) - 1
        is_series = len(dims) >= 3 and dims[0].lower() in _TIME_NAMES
        return (len(dims) - 2, len(dims) - 1) if is_series and row is column is None else None

    def _runs_along(self, dim: str, way: _Direction) -> bool:
        if dim.lower() in way.geographic_names + way.projected_names:
            return True
        coordinate = self._arrays.get(dim)
        return coordinate is not None and (
            _is_geographic(coordinate, way)
            or str(coordinate.attrs.get("axis")) == way.cf_axis
            or str(coordinate.attrs.get("standard_name")) in way.projected_names
        )

    def _cell_positions(self, array: StoredArray) -> tuple[StoredArray, StoredArray] | None:
        """A latitude and a longitude that both lie on one or two of the array's axes."""
        sizes = set(zip(array.dims, array.shape, strict=True))
        for latitude in self._latitudes:
            axes = set(zip(latitude.dims, latitude.shape, strict=True))
            for longitude in self._longitudes:
                is_pair = (longitude.dims, longitude.shape) == (latitude.dims, latitude.shape)
                if is_pair and 1 <= len(latitude.dims) == len(axes) <= 2 and axes <= sizes:
                    return latitude, longitude
        return None

    def _grid(self, array: StoredArray, row: int | None, column: int) -> HorizontalGrid:
        dims = [array.dims[axis] for axis in (row, column) if axis is not None]
        shape = (1 if row is None else array.shape[row], array.shape[column])
        mapping = self._arrays.get(str(array.attrs.get("grid_mapping")))
        key = (*dims, shape, mapping)
        if key in self._grids:
            return self._grids[key]
        cells = self._cell_positions(array)
        if cells is not None and set(cells[0].dims) != set(dims):
            cells = None
        if row is None:
            grid = HorizontalGrid(shape, is_flat=True, cells=cells)
        else:
            axes = [self._coordinate(dim, size) for dim, size in zip(dims, shape, strict=True)]
            rows, columns = (
                None
                if a is None or a.dtype.kind not in "iuf"
                else coordinate_values(a).astype("f8")
                for a in axes
            )
            ways = zip(axes, (_ROWS, _COLUMNS), strict=True)
            grid = HorizontalGrid(
                shape,
                rows,
                columns,
                is_regular=all(a is not None and _is_geographic(a, way) for a, way in ways),
                cells=cells,
                transposed=cells is not None and cells[0].dims[0] != dims[0],
                pole=_pole(mapping),
            )
        self._grids[key] = grid
        return grid

    def _coordinate(self, dim: str, size: int) -> StoredArray | None:
        coordinate = self._arrays.get(dim)
        if size > MOST_COORDINATES:
            array = next(array for array in self._arrays.values() if dim in array.dims)
            raise array.error(f"is {size:,} long in {dim!r}; the limit is {MOST_COORDINATES:,}.")
        if coordinate is None or len(coordinate.shape) != 1:
            return None
        if coordinate.shape != (size,):
            raise coordinate.error(f"has {coordinate.shape[0]} values for an axis of {size}.")
        return coordinate

    def _values(self, dim: str, size: int) -> list[Any]:
        """The coordinate values of a short axis, or its positions if it has none."""
        coordinate = self._coordinate(dim, size)
        if coordinate is None or coordinate.dtype.kind in "mM":
            return list(range(size))
        values: list[Any] = coordinate_values(coordinate).tolist()
        return [value.decode() if isinstance(value, bytes) else value for value in values]

    def _is_level(self, dim: str, values: list[Any]) -> bool:
        attrs = self._arrays[dim].attrs if dim in self._arrays else {}
        is_vertical = (
            "positive" in attrs or str(attrs.get("axis")) == "Z" or self._hectopascals(dim)
        )
        are_numbers = all(isinstance(value, int | float) for value in values)
        return bool(are_numbers and (is_vertical or _LEVEL_NAME.search(dim.lower())))

    def _hectopascals(self, name: str) -> float | None:
        units = self._arrays[name].attrs.get("units") if name in self._arrays else None
        default = 1.0 if name.lower() in _PRESSURE_NAMES else None
        return _HECTOPASCALS.get(str(units).lower(), default)

    def _single_level(self, array: StoredArray) -> tuple[tuple[Channel, ...], float]:
        """The channel of an array with no level axis; a scalar coordinate may give its level."""
        for name in str(array.attrs.get("coordinates", "")).split():
            unit = self._hectopascals(name)
            if unit and name in self._arrays and not self._arrays[name].shape:
                return (Channel(array.name, _level(self._arrays[name].read().item(), unit)),), unit
        return (Channel(array.name),), 1.0


def _level(value: float, unit: float) -> float:
    # Seven digits, so that a level is the same whether it was stored as float32 or float64.
    return float(f"{value * unit:.7g}")


def _is_geographic(array: StoredArray, way: _Direction) -> bool:
    """Whether an array holds true latitudes (for `_ROWS`) or longitudes (for `_COLUMNS`)."""
    standard_name, names = str(array.attrs.get("standard_name")), way.geographic_names
    is_projected = standard_name in way.projected_names or array.name in way.projected_names[:1]
    if array.dtype.kind not in "iuf" or is_projected:
        return False
    has_units = re.match(way.units, str(array.attrs.get("units")).lower())
    return bool(has_units or standard_name in names or array.name.lower().rstrip("s") in names)


def _pole(mapping: StoredArray | None) -> tuple[float, float] | None:
    attrs = {} if mapping is None else mapping.attrs
    if "grid_north_pole_latitude" not in attrs or "grid_north_pole_longitude" not in attrs:
        return None
    if np.any(attrs.get("north_pole_grid_longitude", 0)):
        return None  # A further turn about the new pole, which `HorizontalGrid` does not model.
    latitude, longitude = (
        float(np.ravel(attrs[f"grid_north_pole_{name}"])[0]) for name in ("latitude", "longitude")
    )
    return latitude, longitude
