"""Finds the axis along which an array's steps run, and the coordinate that dates them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from headrace.base.errors import warn
from headrace.base.types import Array
from headrace.formats.arrays.base import MemoryArray, StoredArray
from headrace.weather.formats.coordinates import coordinate_values, named_in, text_values
from headrace.weather.formats.times import ABSOLUTE_DAYS, decode_times, is_time, unit_seconds

TIME_NAMES = ("valid_time", "time", "timestamp", "date", "dates", "t", "times", "time_counter")

_WRF_CLOCKS = ("Times", "XTIME")
_DATE_TEXT = re.compile(r"(?!0000)\d{4}-\d\d-\d\d([T_ ]\d\d(:\d\d){0,2})?Z?")
_DATE_DIGITS = re.compile(r"[12]\d{3}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([01]\d|2[0-3])?")


class Clocks:
    """The time coordinates among a group's arrays, each decoded once.

    Args:
        time_axis: The name of an axis or a coordinate that the user says is time.

    Attributes:
        given_axis: The axis that `time_axis` stands for, if the group has it.
    """

    def __init__(
        self, arrays: Mapping[str, StoredArray], select: Mapping[str, Any], time_axis: str | None
    ) -> None:
        self._arrays = arrays
        self._select = select
        self._given = time_axis
        self._decoded: dict[str, tuple[Array, str]] = {}
        self._checked: set[str] = set()
        self._clocks = {
            name: clock for name, array in arrays.items() if (clock := self._as_clock(name, array))
        }
        dims = {dim for array in arrays.values() for dim in array.dims}
        self._axes = {dim for dim in dims if self._is_named_time(dim)}
        self.given_axis = time_axis if time_axis in dims else None
        if time_axis and time_axis not in dims and time_axis in arrays and arrays[time_axis].dims:
            given = arrays[time_axis]  # It may have a spare axis, such as GraphCast's "batch".
            self.given_axis = given.dims[int(np.argmax(np.array(given.shape) > 1))]
        if self.given_axis is not None:
            self._axes.add(self.given_axis)
        if not self._axes and not any(clock.shape for clock in self._clocks.values()):
            self._axes = {"month"}

    def is_axis(self, dim: str) -> bool:
        """Whether steps run along an axis."""
        return dim in self._axes or any(clock.dims == (dim,) for clock in self._clocks.values())

    def find(
        self, array: StoredArray, horizontal: tuple[int | None, int | None]
    ) -> tuple[StoredArray | None, int | None]:
        """The coordinate that dates an array's values, and the axis along which time runs."""
        sizes = {
            dim: size
            for axis, (dim, size) in enumerate(zip(array.dims, array.shape, strict=True))
            if axis not in horizontal
        }
        steps = [dim for dim in sizes if dim in self._axes and dim not in self._select]
        given = self.given_axis if self.given_axis in steps else None
        for clock in self._candidates(array):
            if not _fits(clock, sizes, array) or (given and given not in clock.dims):
                continue
            # A forecast's valid time has two axes; the user chooses along the second.
            free = [dim for dim in clock.dims if dim not in self._select]
            free.sort(key=lambda dim: (dim != given, sizes[dim] == 1, dim not in self._axes))
            if free or not steps:
                return clock, array.dims.index(free[0]) if free else None
        if not steps:
            return None, None
        dim = given or steps[0]
        self._check_undated(dim, sizes[dim], array)
        return None, array.dims.index(dim)

    def decoded(self, clock: StoredArray) -> tuple[Array, str]:
        """The seconds and the calendar of a time coordinate."""
        if clock.name not in self._decoded:
            self._decoded[clock.name] = decode_times(clock, coordinate_values(clock))
        return self._decoded[clock.name]

    def _candidates(self, array: StoredArray) -> Iterator[StoredArray]:
        """The clocks that may be an array's, the likeliest first."""
        names = [self._given, *TIME_NAMES, *array.dims, *_WRF_CLOCKS]
        yield from (self._clocks[name] for name in names if name in self._clocks)
        named = named_in(array.attrs, "coordinates")
        for name in sorted(self._clocks, key=lambda name: name not in named):
            clock = self._clocks[name]
            role = clock.attrs.get("standard_name")
            is_on_steps = len(clock.dims) == 1 and clock.dims[0] in self._axes
            if (name in named and (role == "time" or (role is None and clock.shape))) or (
                role == "time" and is_on_steps
            ):
                yield clock

    def _is_named_time(self, dim: str) -> bool:
        attrs = self._arrays[dim].attrs if dim in self._arrays else {}
        is_marked = str(attrs.get("axis")) == "T" or str(attrs.get("standard_name")) == "time"
        return dim.lower() in TIME_NAMES or is_marked

    def _as_clock(self, name: str, array: StoredArray) -> StoredArray | None:
        """An array as `decode_times` takes it, if it holds dates: in CF's form, text or digits."""
        if is_time(array):
            return array
        if name.lower() not in TIME_NAMES and name != self._given:
            return None
        attrs = {"calendar": array.attrs.get("calendar", "proleptic_gregorian")}
        texts = text_values(array)
        if texts and all(map(_DATE_TEXT.fullmatch, texts)):
            digits = [re.sub(r"\D", "", text).ljust(14, "0") for text in texts]
        elif (
            array.dtype.kind in "iuf"
            and len(array.shape) == 1
            and (array.dims[0] == name or name == self._given)
        ):
            values = coordinate_values(array)
            is_digits = all(_DATE_DIGITS.fullmatch(f"{value:.12g}") for value in values)
            if not is_digits or not len(values) or unit_seconds(array.attrs.get("units")):
                return None
            digits = [f"{value:.12g}".ljust(14, "0") for value in values]
        else:
            return None
        days = [
            int(d[:8]) + (int(d[8:10]) + int(d[10:12]) / 60 + int(d[12:]) / 3600) / 24
            for d in digits
        ]
        attrs["units"] = ABSOLUTE_DAYS
        return MemoryArray.of(days, array.path, array.name, dims=array.dims[:1], attrs=attrs)

    def _check_undated(self, dim: str, size: int, array: StoredArray) -> None:
        """Steps with no dates are taken to follow each other, which their numbers may belie."""
        coordinate = self._arrays.get(dim)
        if coordinate is None or coordinate.dtype.kind not in "iufmM":
            return
        if coordinate.shape != (size,):
            raise array.error(f"has {size} steps, but {coordinate.shape} times.")
        if dim not in self._checked:
            self._checked.add(dim)
            spacing = np.diff(coordinate_values(coordinate).astype(np.float64))
            if not np.allclose(spacing, spacing[:1], rtol=0.01) or (spacing < 0).any():
                warn(
                    f"{dim!r} holds no dates and does not rise evenly, yet its steps are taken as "
                    "neighbours. Give it units such as 'hours since 2000-01-01'.",
                    array.path,
                )


def _fits(clock: StoredArray, sizes: Mapping[str, int], array: StoredArray) -> bool:
    """Whether a clock lies on these axes. NetCDF-4 does not store a variable's unwritten end."""
    if len(clock.dims) == 1 and array.default_fill is not None:
        return sizes.get(clock.dims[0], np.inf) <= clock.shape[0]
    return all(sizes.get(dim) == size for dim, size in zip(clock.dims, clock.shape, strict=True))
