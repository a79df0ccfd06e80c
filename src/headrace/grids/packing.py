"""What an array's CF attributes say about its stored values: packing, fills and valid ranges."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from headrace.base.errors import warn
from headrace.base.types import Array
from headrace.formats.arrays.base import StoredArray
from headrace.ops.convert import Packing

RANGE_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")

_ROUNDING = 2 * float(np.finfo(np.float32).eps)


class ValidRange(NamedTuple):
    """The lowest and the highest stored value that is data."""

    low: float
    high: float

    def masked(self, stored: Array, packing: Packing, array: StoredArray) -> Array | None:
        """bool like `stored`: the cells that only the range marks as missing, with a warning.

        It is None if there are none.
        """
        values = stored.view(packing.dtype)
        outside: Array = (values < self.low) | (values > self.high)
        for mark in packing.missing:
            outside &= values != mark
        if not outside.any():
            return None
        low, high = sorted(bound * packing.scale + packing.offset for bound in self)
        warn(
            f"{array.name!r} has cells outside its valid range, {low:g} to {high:g}, which are "
            "taken as missing. If the range is wrong, pass valid_range=False.",
            array.path,
        )
        return outside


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
        if "_FillValue" not in attrs and array.default_fill is not None and dtype == stored:
            marks.append(np.ravel(array.default_fill))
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


def valid_range_of(array: StoredArray, packing: Packing) -> ValidRange | None:
    """The range that `valid_range`, or else `valid_min` and `valid_max`, give."""
    both, low, high = (np.ravel(array.attrs.get(name, [])) for name in RANGE_ATTRIBUTES)
    ends = (both[:1], both[1:]) if both.size == 2 else (low, high)
    bounds = [-math.inf, math.inf]
    is_packed = (packing.scale, packing.offset) != (1, 0)
    for side, end in enumerate(ends):
        if end.size != 1 or end.dtype.kind not in "iuf":
            continue
        value = end.item()
        if is_packed and end.dtype.kind == "f" and packing.dtype.kind != "f":
            # It bounds the unpacked values, of which one may miss it by a rounding error.
            slack = _ROUNDING * max(abs(value), abs(packing.offset)) * (1 if side else -1)
            place = side if packing.scale > 0 else 1 - side
            bounds[place] = (value + slack - packing.offset) / (packing.scale or 1)
        else:
            is_signed_as_stored = packing.dtype.kind == "f" or packing.dtype != array.dtype
            stored = _as_stored(value, packing.dtype) if is_signed_as_stored else None
            bounds[side] = value if stored is None else stored
    return None if bounds == [-math.inf, math.inf] else ValidRange(*bounds)


def unpacked(array: StoredArray, values: Array) -> Array:
    """Some of a coordinate's values: as float64 if it is packed, and otherwise as they are."""
    if (
        values.dtype.kind not in "iuf"
        or not {"scale_factor", "add_offset", "_Unsigned"} & array.attrs.keys()
    ):
        return values
    packing = packing_of(array)
    values = values.view(packing.dtype.newbyteorder("="))
    if (packing.scale, packing.offset) == (1, 0):
        return values
    return values.astype(np.float64) * packing.scale + packing.offset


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
