"""Whether a path holds weather data."""

from __future__ import annotations

from typing import Any

from headrace.base.errors import DataError
from headrace.weather.formats.find import ParseOptions, find_inputs
from headrace.weather.formats.single_array import FOURCASTNET_ARRAY

_FILES_TRIED = 3
_UNMISTAKABLE = (".nc", ".nc4", ".grib", ".grib2", ".grb", ".zarr")


def recognise(path: str) -> dict[str, Any] | None:
    """The keywords with which `open` opens `path`, or None if it is not gridded weather."""
    try:
        inputs = find_inputs(path)
    except DataError:
        return None
    for item in inputs[:_FILES_TRIED]:
        try:
            variables = item.variables(ParseOptions())
        except DataError:
            if item.path.lower().endswith(_UNMISTAKABLE):
                return {}  # Opening it will say what is wrong.
            continue
        if any(v.times is not None or v.array.name == FOURCASTNET_ARRAY for v in variables):
            is_one_step = len(inputs) == 1 and all(v.steps == 1 for v in variables)
            return {"target_steps": 0} if is_one_step else {}
    return None
