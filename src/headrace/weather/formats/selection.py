"""The option `select`: a coordinate value for each axis that is neither time, level nor grid."""

from __future__ import annotations

import datetime
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace.base.errors import listing
from headrace.weather.formats.times import parse_duration

MEMBER_AXES = ("member", "number", "ensemble", "realization")


def names_for(dim: str) -> tuple[str, ...]:
    """The keys of `select` that stand for an axis."""
    return (dim, *MEMBER_AXES) if dim in MEMBER_AXES else (dim,)


def key_for(dim: str, select: Mapping[str, Any]) -> str | None:
    """The key by which `select` chooses along an axis, if it does."""
    return next((name for name in names_for(dim) if name in select), None)


def chosen_index(
    dim: str, values: Sequence[Any], select: Mapping[str, Any], unit_seconds: int | None = None
) -> int | str:
    """The index that `select` picks along an extra axis, or else what to tell the user.

    Args:
        values: Numbers or text. Dates are ISO 8601 text, to the second.
        unit_seconds: The length of the values' unit, if they are lead times.
    """
    name = key_for(dim, select)
    if name is None and len(values) == 1:
        return 0
    if name is not None:
        wanted = _comparable(select[name], unit_seconds)
        for matches in (_is_equal, _is_near):
            for index, value in enumerate(values):
                if matches(value, wanted):
                    return index
    found = "" if name is None else f" There is no {select[name]!r}."
    return (
        f"has the further axis {dim!r}, with {listing(values, 12)}.{found} "
        f"Choose one, as in select={{{name or dim!r}: {values[0] if values else 0!r}}}."
    )


def _comparable(wanted: Any, unit_seconds: int | None) -> Any:
    if isinstance(wanted, datetime.date | np.datetime64):
        return str(np.array(wanted, "M8[s]"))
    if unit_seconds and isinstance(wanted, datetime.timedelta | np.timedelta64):
        return float(np.timedelta64(wanted) / np.timedelta64(unit_seconds, "s"))
    if unit_seconds and isinstance(wanted, str):
        return parse_duration("select", wanted) / unit_seconds
    return wanted


def _is_equal(value: Any, wanted: Any) -> bool:
    return bool(np.ndim(wanted) == 0 and value == wanted)


def _is_near(value: Any, wanted: Any) -> bool:
    """Whether they differ only by float32's rounding, or by the zeros that end a date."""
    if isinstance(value, str) and isinstance(wanted, str):
        date = wanted.replace(" ", "T")
        return len(date) >= 10 and value == date + "0000-01-01T00:00:00"[len(date) :]
    is_number = isinstance(value, float) and isinstance(wanted, numbers.Real)
    return is_number and math.isclose(value, wanted, rel_tol=1e-7)
