"""Packed 16-bit values delivered as they are stored, to be unpacked on the training device."""

from __future__ import annotations

import numpy as np

from headrace.base.types import Array
from headrace.weather.formats.variable import WeatherVariable
from headrace.weather.sample.area import Area
from headrace.weather.sample.frames import ChannelRun, Target, part_jobs

_UNSIGNED_SHIFT = 1 << 15


def require_packed(variable: WeatherVariable) -> None:
    """Refuse a variable that does not fit in int16."""
    dtype = variable.packing.dtype
    if (
        dtype.kind not in "iu"
        or dtype.itemsize != 2
        or variable.axes.preliminary
        or variable.is_series
    ):
        raise variable.array.error(
            f"is {dtype.name} on the axes {variable.array.dims}. dtype='int16' needs 16-bit "
            "integers with no expver axis; use a float dtype."
        )


def packed_mean_std(variable: WeatherVariable, mean_std: Array) -> Array:
    """The float64 (channels, 2) statistics of physical values, in the units of the int16 ones."""
    packing = variable.packing
    zero = packing.offset + packing.scale * _UNSIGNED_SHIFT * (packing.dtype.kind == "u")
    return np.asarray((mean_std - [zero, 0]) / packing.scale)


def write_packed(run: ChannelRun, target: Target) -> None:
    """Write a run as int16. Unsigned values are lowered by 32768."""
    require_packed(run.variable)
    area, stored = target.area, target
    if area.is_scattered:
        whole = Area.whole(run.variable.grid.shape)
        planes = target.context.scratch((len(target.out), *whole.shape), np.int16)
        stored = Target(planes, whole, target.context)
    for job in part_jobs(run, stored):
        job()
    if stored is not target:
        target.out[...] = area.cut(stored.out)
    packing = run.variable.packing
    values = target.out.view(packing.dtype.newbyteorder("="))
    if any((plane == mark).any() for mark in set(packing.missing) for plane in values):
        raise run.variable.array.error("has missing cells, which need a float dtype.")
    if packing.dtype.kind == "u":
        values -= _UNSIGNED_SHIFT
