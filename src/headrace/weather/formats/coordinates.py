"""Reads coordinates: the small arrays that label the axes of fields."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.formats.arrays.base import StoredArray
from headrace.grids.packing import unpacked

MOST_COORDINATES = 1 << 26


def coordinate_values(array: StoredArray) -> Array:
    """All of a coordinate, unpacked. It is refused above a size that no real one has."""
    if np.prod(array.shape, dtype=np.float64) > MOST_COORDINATES:
        raise array.error(f"has the shape {array.shape}; the limit is {MOST_COORDINATES:,} values.")
    return unpacked(array, array.read())


def labels(array: StoredArray) -> list[Any]:
    """A coordinate's values as Python's numbers or text. Durations are in hours."""
    values = coordinate_values(array).ravel()
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "h")
    return [v.decode(errors="replace") if isinstance(v, bytes) else v for v in values.tolist()]


def text_values(array: StoredArray) -> list[str]:
    """The strings along the first axis, or none if it holds no text.

    NetCDF may spell each one out along a second axis.
    """
    if array.dtype.kind not in "OSU" or len(array.shape) not in (1, 2):
        return []
    rows = np.array(labels(array), object).reshape(*array.shape, *[1] * (2 - len(array.shape)))
    return ["".join(map(str, row)).strip("\0 ") for row in rows]


def base_name(array: StoredArray) -> str:
    """An array's name without its group's."""
    return posixpath.basename(array.name)


def named_in(attrs: Mapping[str, Any], role: str) -> list[str]:
    """The arrays that an attribute such as `coordinates` lists, without their groups."""
    return [posixpath.basename(name) for name in str(attrs.get(role, "")).split()]
