"""Packed 16-bit values delivered as they are stored, to be unpacked on the training device."""

from __future__ import annotations

import numpy as np

from headrace.base.types import Array
from headrace.formats.arrays.base import relative
from headrace.weather.formats.variable import WeatherVariable
from headrace.weather.sample.frames import ChannelReader, Target

_UNSIGNED_SHIFT = 1 << 15


def require_packed(variable: WeatherVariable) -> None:
    """Refuse a variable that does not fit in int16."""
    dtype = variable.packing.dtype
    if dtype.kind not in "iu" or dtype.itemsize != 2 or variable.axes.preliminary:
        raise variable.array.error(
            f"is {dtype.name} on the axes {variable.array.dims}. dtype='int16' needs 16-bit "
            "integers with no expver axis; use a float dtype."
        )


def packed_mean_std(reader: ChannelReader, moment: int, mean_std: Array | None) -> Array:
    """float64 (channels, 2) such that `(stored - mean) / std` is what float32 would give."""
    found = np.tile([0.0, 1.0], (len(reader.channels), 1)) if mean_std is None else mean_std.copy()
    for run in reader.runs(moment):
        packing = run.variable.packing
        zero = packing.offset + packing.scale * _UNSIGNED_SHIFT * (packing.dtype.kind == "u")
        found[run.delivered] = (found[run.delivered] - [zero, 0]) / packing.scale
    return found


def write_packed(reader: ChannelReader, moment: int, target: Target) -> None:
    """Write one step as int16. Unsigned values are lowered by 32768."""
    area, context = target.area, target.context
    for run in reader.runs(moment):
        variable, packing = run.variable, run.variable.packing
        require_packed(variable)
        values = target.out[run.delivered, :: area.rows.step].view(packing.dtype.newbyteorder("="))
        for stored, delivered in area.column_runs:
            box = variable.box(run.row, slice(run.start, run.stop), area.row_span, stored)
            for part in variable.array.parts(box):
                view = variable.array.shared_view(part, context).view(packing.dtype)
                where = variable.planes_of(relative(part, box))
                values[:, :, delivered][where] = variable.as_planes(view, part)
        if any((plane == mark).any() for mark in set(packing.missing) for plane in values):
            raise variable.array.error("has missing cells, which need a float dtype.")
        if packing.dtype.kind == "u":
            values -= _UNSIGNED_SHIFT
