"""One stored array, understood as channels on a grid over time. Every format ends up as this."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from headrace.base.errors import listing
from headrace.base.types import Array
from headrace.formats.arrays.base import Box, StoredArray
from headrace.ops.convert import Packing
from headrace.weather.formats.grid import HorizontalGrid

MEMBER_AXES = ("member", "number", "ensemble", "realization")


class Channel(NamedTuple):
    """One 2-D field. Pressure levels are in hPa, whatever the file's unit."""

    name: str
    level: float | None = None


@dataclasses.dataclass(frozen=True)
class Axes:
    """The role of each of an array's axes, by position.

    Attributes:
        row: The axis of rows, or None on a grid that is a list of cells.
        fixed: The index at which each other axis is read, which is 0 if it is not given.
        preliminary: Other indices at which to look for the cells that are missing at `fixed`.
    """

    column: int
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


def packing_of(array: StoredArray) -> Packing:
    """The packing and missing values that an array's CF attributes give."""
    attrs, stored = array.attrs, array.dtype
    dtype = stored
    if stored.kind in "iu" and "_Unsigned" in attrs:
        kind = "u" if str(attrs["_Unsigned"]).lower() == "true" else "i"
        dtype = np.dtype(f"{stored.byteorder}{kind}{stored.itemsize}")
    try:
        scale, offset = (np.ravel(attrs.get(name, [])) for name in ("scale_factor", "add_offset"))
        given = [values for values in (scale, offset) if values.size]
        marks = [np.ravel(attrs.get(name, [])) for name in ("_FillValue", "missing_value")]
        missing = [_as_stored(mark, dtype) for values in marks for mark in values.tolist()]
        return Packing(
            dtype,
            scale=float(scale[0]) if scale.size else 1.0,
            offset=float(offset[0]) if offset.size else 0.0,
            single=np.can_cast(dtype, np.float32) and all(v.dtype == np.float32 for v in given),
            missing=tuple(mark for mark in missing if mark is not None),
        )
    except (ValueError, TypeError) as error:
        raise array.error(f"has packing attributes that are not numbers ({error}).") from error


def chosen_index(dim: str, values: list[Any], select: Mapping[str, Any]) -> int | str:
    """The index that `select` picks along an extra axis, or else what to tell the user."""
    names = (dim, *MEMBER_AXES) if dim in MEMBER_AXES else (dim,)
    name = next((name for name in names if name in select), None)
    if name is not None and select[name] in values:
        return values.index(select[name])
    if name is None and len(values) == 1:
        return 0
    found = "" if name is None else f" There is no {select[name]!r}."
    return (
        f"has the further axis {dim!r}, with {listing(values, 12)}.{found} "
        f"Choose one, as in select={{{dim!r}: {values[0] if values else 0!r}}}."
    )


def _as_stored(mark: Any, dtype: np.dtype[Any]) -> float | None:
    """A missing value in the stored type, or None if no stored value can equal it."""
    if mark is None:
        return None
    mark = float(mark) if isinstance(mark, str) else mark
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return None if mark != mark else float(dtype.type(mark))
    span = 256**dtype.itemsize
    if dtype.kind == "b" or not float(mark).is_integer():
        return None
    # A variable marked `_Unsigned` gives its missing value with the sign that it is stored with.
    whole = int(mark) + span if dtype.kind == "u" and -span // 2 <= mark < 0 else int(mark)
    return whole if np.iinfo(dtype).min <= whole <= np.iinfo(dtype).max else None
