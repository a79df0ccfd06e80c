"""Packed 16-bit values delivered as they are stored, to be unpacked on the training device."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.base.types import Array
from headrace.core.request import Context
from headrace.formats.arrays.base import relative
from headrace.weather.formats.variable import Variable
from headrace.weather.sample.area import Area
from headrace.weather.sample.fields import Stack

_UNSIGNED_SHIFT = 1 << 15


def require_packed(variable: Variable) -> None:
    """Refuse a variable that does not fit in int16."""
    dtype = variable.packing.dtype
    if dtype.kind not in "iu" or dtype.itemsize != 2 or variable.axes.preliminary:
        raise variable.array.error(
            f"is {dtype.name} on the axes {variable.array.dims}. dtype='int16' needs 16-bit "
            "integers with no expver axis; use a float dtype."
        )


def packed_scores(stack: Stack, moments: Sequence[int]) -> Array:
    """(channels, 2) such that `(stored - mean) / std` is the value that float32 would give."""
    found = []
    for moment in moments:
        for variable, _, indices, span in stack.frames.runs(moment):
            packing = variable.packing
            zero = packing.offset + packing.scale * _UNSIGNED_SHIFT * (packing.dtype.kind == "u")
            scores = (
                np.tile([0.0, 1.0], (len(indices), 1))
                if stack.scores is None
                else stack.scores[span]
            )
            found.append((scores - [zero, 0]) / packing.scale)
    return np.concatenate(found)


def write_packed(
    stack: Stack, out: Array, moments: Sequence[int], area: Area, context: Context
) -> None:
    """Fill int16 (channels, rows, columns). Unsigned values are lowered by 32768."""
    frames = out.reshape(len(moments), -1, *out.shape[1:])[:, :, :: area.rows.step]
    for frame, moment in zip(frames, moments, strict=True):
        for variable, row, indices, span in stack.frames.runs(moment):
            require_packed(variable)
            packing = variable.packing
            values = frame[span].view(packing.dtype.newbyteorder("="))
            for stored, delivered in area.column_runs:
                box = variable.box(row, slice(indices[0], indices[-1] + 1), area.row_span, stored)
                for part in variable.array.parts(box):
                    view = variable.array.shared_view(part, context).view(packing.dtype)
                    where = variable.planes_of(relative(part, box))
                    values[:, :, delivered][where] = variable.as_planes(view, part)
            if any((plane == mark).any() for mark in set(packing.missing) for plane in values):
                raise variable.array.error("has missing cells, which need a float dtype.")
            if packing.dtype.kind == "u":
                values -= _UNSIGNED_SHIFT
