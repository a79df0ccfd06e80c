"""Checks for the options that users pass. Each returns the value or raises `ValueError`."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection, Sequence
from typing import Any, TypeVar

import ml_dtypes
import numpy as np

from headrace.core.errors import listing, suggestion

T = TypeVar("T")

BFLOAT16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
FLOAT_DTYPES = ("float32", "float16", "bfloat16")


def check_choice(name: str, value: T, choices: Collection[object]) -> T:
    """Accept one of `choices`."""
    if value not in list(choices):
        raise ValueError(
            f"{name} must be one of {listing(map(repr, choices))}; got {value!r}."
            + suggestion(value, choices)
        )
    return value


def check_int(name: str, value: object, low: int | None = None, high: int | None = None) -> int:
    """Accept a whole number from `low` to `high` inclusive."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ValueError(f"{name} must be a whole number; got {value!r}.")
    _check_range(name, int(value), low, high)
    return int(value)


def check_number(
    name: str, value: object, low: float | None = None, high: float | None = None
) -> float:
    """Accept a finite number from `low` to `high` inclusive."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number; got {value!r}.")
    _check_range(name, float(value), low, high)
    return float(value)


def check_ints(name: str, value: object, count: int, low: int | None = None) -> tuple[int, ...]:
    """Accept `count` whole numbers, or one that stands for them all."""
    if not isinstance(value, Sequence | np.ndarray) or isinstance(value, str):
        return (check_int(name, value, low),) * count
    if len(value) != count:
        raise ValueError(f"{name} must be one whole number or {count} of them; got {value!r}.")
    return tuple(check_int(name, item, low) for item in value)


def check_dtype(value: Any, allowed: Collection[str] = FLOAT_DTYPES) -> np.dtype[Any]:
    """Accept a dtype by name, or as NumPy, PyTorch or JAX spell it."""
    try:
        name = np.dtype(value).name
    except TypeError:
        name = str(value).removeprefix("torch.")
    dtype: np.dtype[Any] = np.dtype(check_choice("dtype", name, allowed))
    return dtype


def _check_range(name: str, value: float, low: float | None, high: float | None) -> None:
    if low is not None and value < low:
        raise ValueError(f"{name} must be at least {low}; got {value}.")
    if high is not None and value > high:
        raise ValueError(f"{name} must be at most {high}; got {value}.")
