"""Layouts that keep every quantity in one array: FourCastNet's, makani's and anemoi's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace.base.errors import warn
from headrace.base.types import Array
from headrace.formats.arrays.base import Container, StoredArray
from headrace.grids.packing import packing_of
from headrace.weather.formats.cf import has_other_order
from headrace.weather.formats.coordinates import coordinate_values
from headrace.weather.formats.grid import POINT, HorizontalGrid
from headrace.weather.formats.selection import MEMBER_AXES, chosen_index
from headrace.weather.formats.times import decode_times, is_time
from headrace.weather.formats.variable import Axes, Channel, WeatherVariable

FOURCASTNET_ARRAY = "fields"
FOURCASTNET_CHANNELS = (
    *("u10", "v10", "t2m", "sp", "msl", "t850", "u1000", "v1000", "z1000", "u850", "v850"),
    *("z850", "u500", "v500", "z500", "t500", "z50", "r500", "r850", "tcwv", "sst"),
)
# Its training leaves out the last, the sea surface temperature.
FOURCASTNET_TRAINED = 20
MOST_CHANNELS = 1 << 16


def is_anemoi(container: Container) -> bool:
    """Whether a store has anemoi's arrays."""
    arrays = container.arrays
    return {"data", "dates"} <= arrays.keys() and len(arrays["data"].shape) == 4


def anemoi_names(attrs: Mapping[str, Any]) -> Any:
    """The names of a store's variables in stored order, if its attributes give them."""
    names = attrs.get("variables")
    if names is None and isinstance(order := attrs.get("name_to_index"), dict):
        return sorted(order, key=order.__getitem__)
    return names


def anemoi_variable(container: Container, select: Mapping[str, Any]) -> WeatherVariable:
    """The array (date, variable, member, cell)."""
    arrays, attrs = container.arrays, container.attrs.get("", {})
    array = arrays["data"]
    names = anemoi_names(attrs)
    times, calendar = _times(array, arrays["dates"])
    missing = np.array(attrs.get("missing_dates", []), "M8[s]").view(np.int64)
    members = tuple(range(min(array.shape[2], MOST_CHANNELS)))
    member = chosen_index("member", members, select)
    described = attrs.get("variables_metadata")
    described = described if isinstance(described, dict) else {}
    facts = {name: own for name, own in described.items() if isinstance(own, dict)}
    constant = [name for name, own in facts.items() if own.get("constant_in_time")]
    cells = [_beside(container, name, array.shape[3]) for name in ("latitudes", "longitudes")]
    positions = None if cells[0] is None or cells[1] is None else (cells[0], cells[1])
    return WeatherVariable(
        array,
        Axes(column=3, time=0, channel=1, fixed={2: member if isinstance(member, int) else 0}),
        _channels(array, names),
        HorizontalGrid((1, array.shape[3]), is_flat=True, cells=positions),
        packing_of(array),
        times,
        calendar,
        absent=tuple(np.flatnonzero(np.isin(times, missing)).tolist()),
        is_stack=True,
        problem=None if isinstance(member, int) else member,
        further_axes=MEMBER_AXES,
        members=members,
        invariant=frozenset(map(Channel, [*(attrs.get("constant_fields") or ()), *constant])),
        units={name: str(own["units"]) for name, own in facts.items() if own.get("units")},
    )


def unnamed_series(
    container: Container, fields: Sequence[WeatherVariable], names: Sequence[str]
) -> list[WeatherVariable]:
    """Those of the named arrays that have one unnamed axis, as long as the steps of a field."""
    found = []
    for array in filter(None, map(container.arrays.get, names)):
        beside = [v for v in fields if v.axes.time is not None and array.shape == (v.steps,)]
        if beside and array.dtype.kind in "biuf" and not any(array.dims):
            axes, channels, dated = Axes(None, time=0), (Channel(array.name),), beside[0]
            found.append(
                WeatherVariable(
                    array, axes, channels, POINT, packing_of(array), dated.times, dated.calendar
                )
            )
    return found


def is_positional(array: StoredArray) -> bool:
    """Whether only the position of an array's axes tells what they are."""
    is_fields = (
        array.name == FOURCASTNET_ARRAY and len(array.shape) == 4 and not has_other_order(array)
    )
    is_unnamed = 2 <= len(array.shape) <= 4 and not all(array.dims)
    return array.dtype.kind in "biuf" and (is_fields or is_unnamed)


def positional_variable(
    container: Container, array: StoredArray, channel_names: Sequence[str] | None
) -> WeatherVariable:
    """An array (time, channel, row, column), (time, row, column) or (row, column)."""
    rank = len(array.shape)
    axes = Axes(rank - 1, rank - 2, 0 if rank > 2 else None, 1 if rank == 4 else None)
    channels = (Channel(array.name),) if rank < 4 else _stacked(container, array, channel_names)
    clocks = (container.arrays.get(name) for name in ("timestamp", "valid_time", "time"))
    clock = next((c for c in clocks if c is not None and rank > 2 and is_time(c)), None)
    times, calendar = (None, None) if clock is None else _times(array, clock)
    grid = _grid(container, array)
    return WeatherVariable(
        array, axes, channels, grid, packing_of(array), times, calendar, (), rank == 4
    )


def _stacked(
    container: Container, array: StoredArray, names: Sequence[Any] | None
) -> tuple[Channel, ...]:
    stored = _beside(container, "channel", array.shape[1])
    if names is None and stored is not None and stored.dtype.kind in "OSU":
        names = coordinate_values(stored).astype(str).tolist()
    is_original = array.shape[1] in (FOURCASTNET_TRAINED, len(FOURCASTNET_CHANNELS))
    if names is None and array.name == FOURCASTNET_ARRAY and is_original:
        names = FOURCASTNET_CHANNELS[: array.shape[1]]
    return _channels(array, names)


def _channels(array: StoredArray, names: Sequence[Any] | None) -> tuple[Channel, ...]:
    count = array.shape[1]
    if count > MOST_CHANNELS:
        raise array.error(f"has {count:,} channels; the limit is {MOST_CHANNELS:,}.")
    if names is not None and (len(names) != count or len(set(names)) != count):
        raise array.error(f"has {count} channels, but {len(set(names))} different names for them.")
    return tuple(Channel(str(name)) for name in (range(count) if names is None else names))


def _times(array: StoredArray, clock: StoredArray) -> tuple[Array, str]:
    if clock.shape != array.shape[:1]:
        raise array.error(f"has {array.shape[0]} steps, but {clock.name!r} is {clock.shape}.")
    return decode_times(clock, coordinate_values(clock))


def _grid(container: Container, array: StoredArray) -> HorizontalGrid:
    height, width = array.shape[-2:]
    for names in (("lat", "lon"), ("latitude", "longitude")):
        rows, columns = _beside(container, names[0], height), _beside(container, names[1], width)
        if rows is not None and columns is not None:
            latitude, longitude = (coordinate_values(a).astype(np.float64) for a in (rows, columns))
            return HorizontalGrid((height, width), latitude, longitude, is_regular=True, dims=names)
        beside = [container.arrays[name].shape for name in names if name in container.arrays]
        if len(beside) == 2 and all(len(s) == 1 and s[0] in array.shape for s in beside):
            warn(
                f"{array.name!r} of shape {array.shape} names no axes, so the last two are taken "
                f"as rows and columns, though {names[0]} and {names[1]} are {beside[0][0]} and "
                f"{beside[1][0]} long. Name the axes, or pass an xarray data set.",
                array.path,
            )
    if array.name == FOURCASTNET_ARRAY and width == 2 * (height - 1) <= MOST_CHANNELS:
        # The layout stores no coordinates, but fixes them: pole to pole, and east from 0.
        longitude = np.linspace(0, 360, width, endpoint=False)
        return HorizontalGrid(
            (height, width), np.linspace(90, -90, height), longitude, is_regular=True
        )
    return HorizontalGrid((height, width))


def _beside(container: Container, name: str, size: int) -> StoredArray | None:
    array = container.arrays.get(name)
    return array if array is not None and array.shape == (size,) else None
