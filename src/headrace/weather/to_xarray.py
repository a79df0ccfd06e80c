"""From predicted steps back to an `xarray.Dataset`."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace.base.errors import import_extra
from headrace.base.kinds import stored_as
from headrace.base.tensors import as_numpy
from headrace.base.types import Array
from headrace.grids.windows import RUN_GAP
from headrace.weather.formats import times
from headrace.weather.formats.variable import Channel
from headrace.weather.index.archive import WeatherArchive
from headrace.weather.index.channels import Catalogue
from headrace.weather.index.timeline import TimeAxis
from headrace.weather.sample.area import Placement

_KEPT_ATTRIBUTES = ("units", "long_name", "standard_name")
_SHORTEST_MONTH, _MEAN_MONTH = 28 * times.DAY, 30.4 * times.DAY


@stored_as("weather.ChannelFacts")
@dataclasses.dataclass(frozen=True)
class ChannelFacts:
    """What a file says about one channel.

    Attributes:
        level: In the file's own unit, or None if the variable has no axis of levels.
        axis, axis_units: The name and the units of that axis.
    """

    name: str
    level: float | None = None
    axis: str = "level"
    axis_units: str | None = None
    attrs: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of_label(cls, label: str) -> ChannelFacts:
        """All that a label such as "t@850" tells."""
        name, _, level = label.rpartition("@")
        try:
            return cls(name, float(level)) if name else cls(label)
        except ValueError:
            return cls(label.replace("@", "_"))


def described(archive: WeatherArchive, channels: Sequence[Channel]) -> list[ChannelFacts]:
    """The descriptions of an archive's channels."""
    found, catalogue = [], Catalogue(archive)
    with_levels = {channel.name for channel in channels if channel.level is not None}
    for channel in channels:
        name, level = channel
        variable = archive.examples[channel]
        stored, axis = {} if variable.is_stack else variable.array.attrs, variable.axes.channel
        attrs = {key: str(stored[key]) for key in _KEPT_ATTRIBUTES if key in stored}
        if name in variable.units:
            attrs["units"] = variable.units[name]
        # A height of 2 m is no level among others.
        is_alone = axis is None and variable.lone_level is None and len(catalogue.named(name)) == 1
        if level is None or is_alone:
            is_ground = level is None and name in with_levels
            found.append(ChannelFacts(name + "_static" * is_ground, attrs=attrs))
        else:
            own = float(f"{level / variable.level_unit:.7g}")
            dim = "level" if axis is None else variable.array.dims[axis]
            found.append(ChannelFacts(name, own, dim, variable.level_units, attrs))
    return found


def valid_times(axis: TimeAxis, given: Any, offsets: Array) -> Array:
    """The times that lie some steps after one, which a rollout may take beyond the data."""
    time = _as_time(given, axis.calendar)
    for start in axis.ticks[axis.times == time][:1]:
        steps = np.minimum(axis.ticks.searchsorted(start + offsets), len(axis.ticks) - 1)
        if (axis.ticks[steps] == start + offsets).all():
            return np.asarray(axis.times[steps])
    apart = np.diff(axis.ticks)
    is_in_run = apart < RUN_GAP
    spacings = np.unique(np.diff(axis.times)[is_in_run] // apart[is_in_run])
    if len(spacings) == 1:
        return np.asarray(time + offsets * spacings[0])
    if axis.calendar is not None and len(spacings) and spacings[0] >= _SHORTEST_MONTH:
        months = round(float(spacings[0]) / _MEAN_MONTH)
        return times.months_later(time, offsets * float(months), axis.calendar)
    raise ValueError(
        f"The steps are unevenly spaced, so the times that follow {time} are known only within "
        "the data."
    )


def _as_time(given: Any, calendar: str | None) -> int:
    """A value of the field `time`, from that or from a date."""
    value = as_numpy(given)
    if value.size != 1:
        raise ValueError(f"time must be that of one sample; got the shape {value.shape}.")
    if value.dtype.kind in "iuf":
        return int(value.item())
    if calendar is None:
        raise ValueError(f"The files have no dates, so time is a step number; got {given!r}.")
    date = value.astype("M8[s]") if value.dtype.kind == "M" else value
    return times.period("time", date.item(), calendar).first


def dataset(
    states: Array,
    descriptions: Sequence[ChannelFacts],
    when: Array,
    calendar: str | None,
    place: Placement,
) -> Any:
    """The data set of (steps, channels, *grid) physical values, valid at the times `when`.

    Variables share an axis of levels, and are NaN at those that they lack.
    """
    xarray = import_extra("xarray", "xarray")
    dims, coords = _horizontal(place)
    if calendar is not None:
        is_numpy = calendar == "standard" and when.min() >= times.GREGORIAN_REFORM
        when = when.astype("M8[s]") if is_numpy else times.to_date(when, calendar)
    coords["time"] = ("time", when)
    levels: dict[str, list[float]] = {}
    for each in descriptions:
        if each.level is not None and each.level not in levels.setdefault(each.axis, []):
            levels[each.axis].append(each.level)
            units = {"units": each.axis_units} if each.axis_units else {}
            coords[each.axis] = (each.axis, levels[each.axis], units)
    variables: dict[str, tuple[tuple[str, ...], Array, dict[str, str]]] = {}
    for each, planes in zip(descriptions, states.swapaxes(0, 1), strict=True):
        if each.level is None:
            variables[each.name] = (("time", *dims), planes, dict(each.attrs))
            continue
        if each.name not in variables:
            shape = (len(planes), len(levels[each.axis]), *planes.shape[1:])
            empty = np.full(shape, np.nan, planes.dtype)
            variables[each.name] = (("time", each.axis, *dims), empty, dict(each.attrs))
        variables[each.name][1][:, levels[each.axis].index(each.level)] = planes
    return xarray.Dataset(variables, coords)


def _horizontal(place: Placement) -> tuple[tuple[str, ...], dict[str, Any]]:
    """The names of the grid's axes, and its coordinates."""
    (grid, area), found = place, place.positions()
    names = ("latitude", "longitude")
    dims = grid.dims or (("cell",) if grid.is_flat else names if grid.is_regular else ("y", "x"))
    coords: dict[str, Any] = {}
    if not grid.is_regular and grid.rows is not None and grid.columns is not None:
        coords = {dims[0]: grid.rows[np.array(area.rows)], dims[1]: grid.columns[area.columns]}
    if grid.cells is not None and not grid.is_regular and grid.dims:
        names = (grid.cells[0].name.rpartition("/")[2], grid.cells[1].name.rpartition("/")[2])
    for axis, values in enumerate(found or ()):
        units = {"units": ("degrees_north", "degrees_east")[axis]}
        if grid.is_regular:
            coords[dims[axis]] = (dims[axis], values, units)
        else:
            coords[names[axis]] = (dims, values, units)
    return dims, coords
