"""Arrays with named axes, read by the CF conventions: NetCDF, Zarr and xarray."""

from __future__ import annotations

import numbers
import posixpath
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from headrace.formats.arrays.base import Container, StoredArray
from headrace.grids.packing import packing_of
from headrace.weather.formats.clocks import TIME_NAMES, Clocks
from headrace.weather.formats.coordinates import (
    MOST_COORDINATES,
    base_name,
    coordinate_values,
    labels,
    named_in,
    text_values,
)
from headrace.weather.formats.grid import POINT, HorizontalGrid
from headrace.weather.formats.selection import MEMBER_AXES, chosen_index, key_for, names_for
from headrace.weather.formats.times import HOUR, format_time, is_time, unit_seconds
from headrace.weather.formats.variable import Axes, Channel, WeatherVariable

_CELL_NAMES = ("cell", "cells", "ncells", "values", "node", "nodes", "ncol", "points")
_CHANNEL_NAMES = ("channel", "channels", "variable")
_LEVEL_NAME = re.compile(
    r"lev|layer|height|depth|pres|isobaric|hybrid|altitude|soil|^z(_?\d+)?$|^bottom_top|^z-dim"
)
# Unlike a height of 2 m, one level of these is one among others.
_ALOFT_NAME = re.compile(r"^(lev|level|levelist|hybrid|model_level.*)$|pres|isobaric")
_HIGHEST_SURFACE_LEVEL = 10
_PRESSURE_NAMES = ("pressure_level", "plev", "isobaricinhpa")
_HECTOPASCALS = {"pa": 0.01, "hpa": 1.0, "mb": 1.0, "mbar": 1.0, "millibar": 1.0, "millibars": 1.0}
_FINAL, _PRELIMINARY = 1, 5


class _Direction(NamedTuple):
    """How the axis of rows or of columns is recognised. The last two are regular expressions."""

    geographic_names: tuple[str, ...]
    projected_names: tuple[str, ...]
    cf_axis: str
    units: str
    wrf_name: str


_ROWS = _Direction(
    ("lat", "latitude"),
    ("rlat", "y", "yc", "grid_latitude", "south_north", "south_north_stag"),
    "Y",
    "degrees?_?n",
    "XLAT(_[MUVC])?",
)
_COLUMNS = _Direction(
    ("lon", "longitude"),
    ("rlon", "x", "xc", "grid_longitude", "west_east", "west_east_stag"),
    "X",
    "degrees?_?e",
    "XLONG(_[MUVC])?",
)


def cf_variables(
    container: Container,
    select: Mapping[str, Any],
    time_axis: str | None = None,
    series: Collection[str] = (),
) -> list[WeatherVariable]:
    """The arrays that hold fields on a grid, in stored order within each group.

    Those named in `series` may also lie on no grid.
    """
    groups = dict.fromkeys(map(posixpath.dirname, container.arrays))
    return [
        v
        for group in groups
        for v in _CfParser(container, group, select, time_axis).variables(series)
    ]


def has_other_order(array: StoredArray) -> bool:
    """Whether an array's named axes end in something other than (row, column)."""
    last = array.dims[-1].lower()
    return all(array.dims) and last in (*_CHANNEL_NAMES, *TIME_NAMES, *_ROWS.geographic_names)


class _CfParser:
    """Works out one group's variables. It sees the coordinates of the groups around it too."""

    def __init__(
        self, container: Container, group: str, select: Mapping[str, Any], time_axis: str | None
    ) -> None:
        visible = [
            (name, array)
            for name, array in container.arrays.items()
            if f"{group}/".startswith(name[: name.rfind("/") + 1])
        ]
        visible.sort(key=lambda item: item[0].count("/"))
        self._arrays = {posixpath.basename(name): array for name, array in visible}
        self._own = {posixpath.basename(n) for n, _ in visible if posixpath.dirname(n) == group}
        self._select = select
        self._clocks = Clocks(self._arrays, select, time_axis)
        self._grids: dict[tuple[Any, ...], HorizontalGrid] = {}
        self._latitudes = [a for a in self._arrays.values() if _is_geographic(a, _ROWS)]
        self._longitudes = [a for a in self._arrays.values() if _is_geographic(a, _COLUMNS)]
        described = [container.attrs.get(group, {}), *(a.attrs for a in self._arrays.values())]
        self._metadata = {base_name(a) for a in self._latitudes + self._longitudes} | {
            name
            for attrs in described
            for role in ("coordinates", "bounds", "grid_mapping", "climatology")
            for name in named_in(attrs, role)
        }

    def variables(self, series: Collection[str]) -> list[WeatherVariable]:
        found = []
        for name, array in self._arrays.items():
            is_field = array.dtype.kind in "biuf" and array.shape and all(array.dims)
            is_field = is_field and name in self._own and "cf_role" not in array.attrs
            is_metadata = name in self._metadata or name in array.dims or is_time(array)
            if is_field and (name in series or array.name in series) and self._is_series(array):
                found.append(self._variable(array, None, None))
            elif is_field and not is_metadata and not name.endswith(("_bnds", "_bounds")):
                horizontal = self._horizontal_axes(array)
                if horizontal is not None:
                    found.append(self._variable(array, *horizontal))
        return found

    def _is_series(self, array: StoredArray) -> bool:
        has_steps = any(map(self._clocks.is_axis, array.dims)) and not is_time(array)
        return has_steps and self._horizontal_axes(array) is None

    def _variable(self, array: StoredArray, row: int | None, column: int | None) -> WeatherVariable:
        clock, time = self._clocks.find(array, (row, column))
        channel = problem = preliminary = lone_level = None
        channels, unit = self._single_level(array)
        fixed, is_passed_over = {}, False
        further: list[str] = []
        members: list[Any] = []
        level_units = None
        others = [
            (axis, dim) for axis, dim in enumerate(array.dims) if axis not in (row, column, time)
        ]
        for axis, dim in [*others, *((None, name) for name in self._scalars(array))]:
            further += names_for(dim)
            is_free = key_for(dim, self._select) is None
            is_aloft = self._hectopascals(dim) or _ALOFT_NAME.search(dim.lower())
            if axis is None and is_free and not is_aloft:
                continue
            values = self._values(dim, None if axis is None else array.shape[axis])
            index = chosen_index(dim, values, self._select, self._lead_unit(dim))
            if dim in MEMBER_AXES and not is_free:
                members = values
            if is_aloft and isinstance(index, int) and isinstance(values[index], int | float):
                hectopascals = self._hectopascals(dim)
                if hectopascals or values[index] > _HIGHEST_SURFACE_LEVEL:
                    lone_level = _level(values[index], hectopascals or 1.0)
            if axis is None:
                if isinstance(index, str):
                    problem, is_passed_over = index, True
            elif is_free and channel is None and dim.lower() in _CHANNEL_NAMES:
                channel, channels = axis, tuple(Channel(str(value)) for value in values)
            elif is_free and channel is None and self._is_level(dim, values):
                channel, unit = axis, self._hectopascals(dim) or 1.0
                channels = tuple(Channel(array.name, _level(value, unit)) for value in values)
                level_units = self._arrays[dim].attrs.get("units") if dim in self._arrays else None
            elif is_free and dim == "expver" and sorted(map(int, values)) == [_FINAL, _PRELIMINARY]:
                fixed[axis] = [int(value) for value in values].index(_FINAL)
                preliminary = axis
            elif isinstance(index, int):
                fixed[axis] = index
            elif is_free and clock is None and time is None:
                problem = f"{index} If its values are the steps, pass time_axis={dim!r} instead."
            else:
                problem, is_passed_over = index, len(values) == 1
        second = None if preliminary is None else {**fixed, preliminary: 1 - fixed[preliminary]}
        times, calendar = None, None
        if clock is not None:
            seconds, calendar = self._clocks.decoded(clock)
            axes = [array.dims.index(dim) for dim in clock.dims if dim in array.dims]
            picked = (slice(array.shape[a]) if a == time else fixed.get(a, 0) for a in axes)
            times = np.ravel(seconds[tuple(picked)])
        return WeatherVariable(
            array,
            Axes(column, row, time, channel, fixed, second),
            channels,
            POINT if column is None else self._grid(array, row, column),
            packing_of(array),
            times,
            calendar,
            is_stack=channel is not None and array.dims[channel].lower() in _CHANNEL_NAMES,
            level_unit=unit,
            problem=problem,
            is_passed_over=is_passed_over,
            further_axes=tuple(further),
            lone_level=lone_level,
            is_climatology=clock is None and time is not None and array.dims[time] == "month",
            has_time_axis=time is not None and array.dims[time] == self._clocks.given_axis,
            members=tuple(members),
            level_units=None if level_units is None else str(level_units),
        )

    def _scalars(self, array: StoredArray) -> list[str]:
        """The coordinates of an array that have one value and no axis."""
        names = named_in(array.attrs, "coordinates")
        return [name for name in names if name in self._arrays and not self._arrays[name].shape]

    def _lead_unit(self, dim: str) -> int | None:
        """The seconds in the unit of an axis of durations. Decoded ones are counted in hours."""
        if (coordinate := self._arrays.get(dim)) is None:
            return None
        return HOUR if coordinate.dtype.kind == "m" else unit_seconds(coordinate.attrs.get("units"))

    def _horizontal_axes(self, array: StoredArray) -> tuple[int | None, int] | None:
        dims = array.dims
        row, column = (
            next((axis for axis, dim in enumerate(dims) if self._runs_along(dim, way)), None)
            for way in (_ROWS, _COLUMNS)
        )
        if row is not None and column is not None and row != column:
            return row, column
        if (cells := self._cell_positions(array)) is not None:
            axes = [dims.index(dim) for dim in cells[0].dims[-2:]]
            return (None, axes[0]) if len(axes) == 1 else (axes[0], axes[1])
        if dims[-1].lower() in _CELL_NAMES:
            return None, len(dims) - 1
        is_series = len(dims) >= 3 and self._clocks.is_axis(dims[0])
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
        """A latitude and a longitude that both lie on one or two of the array's axes.

        WRF repeats them at each step. Those that the array names come first.
        """
        sizes = set(zip(array.dims, array.shape, strict=True))
        named = named_in(array.attrs, "coordinates")
        latitudes, longitudes = (
            sorted(found, key=lambda position: base_name(position) not in named)
            for found in (self._latitudes, self._longitudes)
        )
        for latitude in latitudes:
            dims, shape = latitude.dims, latitude.shape
            first = int(len(dims) == 3 and shape[0] > 0 and self._clocks.is_axis(dims[0]))
            axes = set(zip(dims[first:], shape[first:], strict=True))
            for longitude in longitudes:
                is_pair = (longitude.dims, longitude.shape) == (dims, shape)
                if is_pair and 1 <= len(dims) - first == len(axes) <= 2 and axes <= sizes:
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
        if cells is not None and set(cells[0].dims[-2:]) != set(dims):
            cells = None
        if row is None:
            grid = HorizontalGrid(shape, is_flat=True, cells=cells, dims=tuple(dims))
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
                transposed=cells is not None and cells[0].dims[-2] != dims[0],
                pole=_pole(mapping),
                dims=tuple(dims),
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

    def _values(self, dim: str, size: int | None) -> list[Any]:
        """The values of a short axis, or its positions if it has none. A scalar has no `size`."""
        coordinate = self._arrays[dim] if size is None else self._coordinate(dim, size)
        if coordinate is None:
            names = text_values(self._arrays[dim]) if dim in self._arrays else []
            return names if len(names) == size else list(range(size or 0))
        is_by_number = isinstance(self._select.get(dim), numbers.Real)
        if is_time(coordinate) and (coordinate.dtype.kind == "M" or not is_by_number):
            seconds, calendar = self._clocks.decoded(coordinate)
            return [format_time(time, calendar) for time in np.ravel(seconds)]
        return labels(coordinate)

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
        for name in self._scalars(array):
            if unit := self._hectopascals(name):
                return (Channel(array.name, _level(labels(self._arrays[name])[0], unit)),), unit
        return (Channel(array.name),), 1.0


def _level(value: float, unit: float) -> float:
    # Seven digits, so that a level is the same whether it was stored as float32 or float64.
    return float(f"{value * unit:.7g}")


def _is_geographic(array: StoredArray, way: _Direction) -> bool:
    """Whether an array holds true latitudes (for `_ROWS`) or longitudes (for `_COLUMNS`)."""
    standard_name, names = str(array.attrs.get("standard_name")), way.geographic_names
    name = base_name(array)
    is_projected = standard_name in way.projected_names or name in way.projected_names[:1]
    if array.dtype.kind not in "iuf" or is_projected:
        return False
    has_units = re.match(way.units, str(array.attrs.get("units")).lower())
    has_name = name.lower().rstrip("s") in names or re.fullmatch(way.wrf_name, name)
    return bool(has_units or standard_name in names or has_name)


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
