"""Checks for the options that users pass. A bad one raises `ValueError`."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from headrace.base.dtypes import as_dtype
from headrace.base.errors import listing, suggestion

T = TypeVar("T")

FLOAT_DTYPES = ("float32", "float16", "bfloat16")
GRID_LAYOUTS = ("CHW", "HWC")


def check_choice(name: str, value: T, choices: Collection[object]) -> T:
    """Accept one of `choices`."""
    if value not in list(choices):
        raise ValueError(
            f"{name} must be one of {listing(map(repr, choices))}; got {value!r}."
            + suggestion(value, choices)
        )
    return value


def check_names(name: str, value: object, choices: Sequence[str]) -> tuple[str, ...]:
    """Accept one of `choices`, several or "all"; returns them in the order of `choices`."""
    refuse_mapping(name, value)
    given = value if isinstance(value, Collection) and not isinstance(value, str) else [value]
    chosen = {check_choice(name, item, (*choices, "all")) for item in given}
    return tuple(choice for choice in choices if choice in chosen or "all" in chosen)


def refuse_mapping(name: str, value: object) -> None:
    """Refuse a dict where names are expected, because its values would be ignored."""
    if isinstance(value, Mapping):
        raise ValueError(f"{name} takes a list of those that you want, not a dict; got {value!r}.")


def check_switches(**options: object) -> None:
    """Accept True, False or None for each option. A word such as "false" would count as on."""
    for name, value in options.items():
        if value is not None and not (np.isscalar(value) and value in (True, False)):
            raise ValueError(f"{name} must be True or False; got {value!r}.")


def check_functions(**options: object) -> None:
    """Accept a function or None for each option."""
    for name, value in options.items():
        if value is not None and not callable(value):
            raise ValueError(f"{name} must be a function; got {value!r}.")


def refuse_given(circumstance: str, **options: object) -> None:
    """Refuse the options that are not None, because they would silently have no effect."""
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{name} has no effect {circumstance}. Leave it out.")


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


def check_dtype(
    value: Any, allowed: Collection[str] = FLOAT_DTYPES, name: str = "dtype"
) -> np.dtype[Any]:
    """Accept a dtype by name, or as NumPy, PyTorch or JAX spell it."""
    try:
        given = np.dtype(value).name
    except TypeError:
        given = str(value).removeprefix("torch.")
    return as_dtype(check_choice(name, given, allowed))


def _check_range(name: str, value: float, low: float | None, high: float | None) -> None:
    if low is not None and value < low:
        raise ValueError(f"{name} must be at least {low}; got {value}.")
    if high is not None and value > high:
        raise ValueError(f"{name} must be at most {high}; got {value}.")
