"""One stored array, understood as channels on a grid over time. Every format ends up as this."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from headrace.base.types import Array
from headrace.formats.arrays.base import Box, StoredArray
from headrace.grids.packing import ValidRange, valid_range_of
from headrace.ops.convert import Packing
from headrace.weather.formats.grib_names import GribOrigin
from headrace.weather.formats.grid import HorizontalGrid


class Channel(NamedTuple):
    """One 2-D field. Pressure levels are in hPa, whatever the file's unit."""

    name: str
    level: float | None = None


@dataclasses.dataclass(frozen=True)
class Axes:
    """The role of each of an array's axes, by position.

    Attributes:
        column: The axis of columns or cells, or None in a series over time alone.
        row: The axis of rows, or None on a grid that is a list of cells.
        fixed: The index at which each other axis is read, which is 0 if it is not given.
        preliminary: Other indices at which to look for the cells that are missing at `fixed`.
    """

    column: int | None
    row: int | None = None
    time: int | None = None
    channel: int | None = None
    fixed: Mapping[int, int] = dataclasses.field(default_factory=dict)
    preliminary: Mapping[int, int] | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class WeatherVariable:
    """An array and its meaning.

    Attributes:
        channels: What lies along the channel axis, in stored order.
        times: int64 seconds of each step, or None if the file has no time coordinate.
        absent: Steps that the file lists but marks as missing.
        is_stack: Whether the channels are different quantities, and not levels of one.
        level_unit: The size in hPa of the unit in which the file gives levels.
        problem: Why it cannot be read as it is. This is raised only if it is chosen.
        is_passed_over: Whether `select` asks for something else, which another file may have.
        further_axes: The names that `select` takes for it.
        lone_level: The pressure or model level of a variable that has only one.
        is_climatology: Whether its steps are the months of no year.
        has_time_axis: Whether its steps run along the axis that the user named.
        grib: What its GRIB file holds, and which messages `select` took.
        members: The values of its ensemble coordinate, if `select` chooses along that.
        invariant: The channels that the file says never change, though it repeats them.
        units: By channel name, where the array's attributes do not give them.
        level_units: The units of its level coordinate.
    """

    array: StoredArray
    axes: Axes
    channels: tuple[Channel, ...]
    grid: HorizontalGrid
    packing: Packing
    times: Array | None = None
    calendar: str | None = None
    absent: tuple[int, ...] = ()
    is_stack: bool = False
    level_unit: float = 1.0
    problem: str | None = None
    is_passed_over: bool = False
    further_axes: tuple[str, ...] = ()
    lone_level: float | None = None
    is_climatology: bool = False
    has_time_axis: bool = False
    grib: GribOrigin | None = None
    members: tuple[Any, ...] = ()
    invariant: frozenset[Channel] = frozenset()
    units: Mapping[str, str] = dataclasses.field(default_factory=dict)
    level_units: str | None = None

    @functools.cached_property
    def valid_range(self) -> ValidRange | None:
        """The stored values outside which a cell is missing."""
        return valid_range_of(self.array, self.packing)

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether its stored values are the physical ones already, as native float32."""
        packing = self.packing
        is_unpacked = (packing.scale, packing.offset) == (1, 0) and self.valid_range is None
        is_float32 = packing.dtype == self.array.dtype == np.float32
        return is_float32 and is_unpacked and all(map(math.isnan, packing.missing))

    @property
    def is_series(self) -> bool:
        """Whether it has one value a step, which holds in every cell."""
        return self.axes.column is None

    @property
    def steps(self) -> int:
        """How many steps it has."""
        return 1 if self.axes.time is None else self.array.shape[self.axes.time]

    @property
    def is_constant(self) -> bool:
        """Whether it holds at all times, as a land-sea mask does."""
        return self.axes.time is None and self.times is None

    @property
    def chunk_steps(self) -> int:
        """How many steps are decoded together."""
        chunks = self.array.chunk_shape
        return 1 if chunks is None or self.axes.time is None else chunks[self.axes.time]

    def box(
        self, step: int, channels: slice, rows: slice, columns: slice, preliminary: bool = False
    ) -> Box:
        """Where some channels, rows and columns of a step lie in the array."""
        axes = self.axes
        box = [slice(0, 1)] * len(self.array.shape)
        for axis, index in ((axes.preliminary if preliminary else axes.fixed) or {}).items():
            box[axis] = slice(index, index + 1)
        spans = (slice(step, step + 1), channels, rows, columns)
        for role, span in zip((axes.time, *self._planes), spans, strict=True):
            if role is not None:
                box[role] = span
        return tuple(box)

    def planes_of(self, box: Box) -> Box:
        """The (channels, rows, columns) of a box of the array."""
        return tuple(slice(0, 1) if axis is None else box[axis] for axis in self._planes)

    def as_planes(self, values: Array, shape: tuple[int, ...]) -> Array:
        """The values of a box of one step, viewed in the `shape` (channels, rows, columns)."""
        return values.transpose(self._order).reshape(shape)

    @functools.cached_property
    def _planes(self) -> tuple[int | None, ...]:
        return self.axes.channel, self.axes.row, self.axes.column

    @functools.cached_property
    def _order(self) -> list[int]:
        others = [axis for axis in range(len(self.array.shape)) if axis not in self._planes]
        return others + [axis for axis in self._planes if axis is not None]
