"""Samples that users' Python code returns, checked and copied into rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from headrace.base.errors import DataError, listing
from headrace.base.fingerprint import spread
from headrace.base.types import Array, Arrays
from headrace.core.field import Field, Spec

# Text is stored at a fixed width, and the first sample's may not be the longest.
_LEAST_TEXT_WIDTH = 256


def first_readable(get: Callable[[int], dict[str, Any]], length: int) -> dict[str, Any]:
    """A sample from which to learn the fields, even if the first ones are damaged."""
    errors = []
    for index in spread(length, 8):
        try:
            return get(index)
        except DataError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    raise ValueError("There is no sample to learn the fields from. Describe them with spec=.")


def infer_spec(sample: Mapping[str, Any], known: Spec) -> Spec:
    """The fields of `sample`. Those that still fit their `known` field keep it."""
    spec = {}
    for name, value in sample.items():
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise ValueError(
                f"{name!r} is a {type(value).__name__} of things with different shapes. Make each "
                "a field of its own: an item of a data set may be a tuple or a dict."
            ) from error
        if array.dtype.hasobject:
            raise ValueError(f"{name!r} is a {type(value).__name__}, not an array, number or text.")
        old = known.get(name)
        if old is not None and old.repeated_axis is None and _fits(array, old):
            spec[name] = old if array.dtype == old.dtype else old.replace(dtype=array.dtype)
        else:
            spec[name] = Field(array.shape, array.dtype)
        if array.dtype.kind in "US":
            width = max(_LEAST_TEXT_WIDTH, 2 * int(np.char.str_len(array).max(initial=0)))
            spec[name] = spec[name].replace(dtype=f"{array.dtype.kind}{width}")
    return spec


def store_sample(sample: Mapping[str, Any], spec: Spec, out: Arrays, row: int) -> None:
    """Copy `sample` into one row of `out`, refusing what would be broadcast or cut short."""
    for name, rows in out.items():
        if name not in sample:
            raise DataError(f"The field {name!r} is missing; the sample has {listing(sample)}.")
        field, array = spec[name], np.asarray(sample[name])
        is_exact = array.shape == field.shape and array.dtype == field.dtype
        if not is_exact and not (_fits(array, field) and _converts(array, field)):
            raise DataError(
                f"{name!r} is {array.dtype} of shape {array.shape}, where {field} was expected. "
                "If samples differ, describe them with spec=, using None for a variable axis."
            )
        rows[row] = array if field.variable_axis is None else array.astype(field.dtype)


def _fits(array: Array, field: Field) -> bool:
    return array.ndim == len(field.shape) and all(
        size is None or size == found for size, found in zip(field.shape, array.shape, strict=True)
    )


def _converts(array: Array, field: Field) -> bool:
    """Whether the field's dtype holds these values, apart from rounding between floats."""
    if array.dtype == field.dtype:
        return True
    if (array.dtype.kind in "US") != (field.dtype.kind in "US") or array.dtype.hasobject:
        return False
    if field.dtype.kind == "f" and array.dtype.kind in "biuf":
        return True
    with np.errstate(invalid="ignore"):
        return bool(np.array_equal(array.astype(field.dtype), array))
