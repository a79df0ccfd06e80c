"""Digests that identify data, and the comparison of two fingerprints."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from headrace.base.types import Array

_ABSENT = "(absent)"


def digest_arrays(arrays: Iterable[Array]) -> str:
    """A short digest of the dtypes, shapes and every value of some arrays."""
    state = hashlib.sha256()
    for array in arrays:
        dtype = array.dtype.newbyteorder("=")
        state.update(f"{dtype}{array.shape}".encode())
        state.update(np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8).data)
    return state.hexdigest()[:16]


def digest_repr(value: object, digits: int = 16) -> str:
    """A digest of a value whose `repr` is the same in every run, such as paths and numbers."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:digits]


def spread(length: int, most: int) -> list[int]:
    """Up to `most` evenly spaced positions in range(length), the first and last included."""
    count = min(length, most)
    return [step * (length - 1) // max(count - 1, 1) for step in range(count)]


def callable_name(function: object) -> str:
    """The name of a function, or of a callable object's class: stable between runs."""
    function = getattr(function, "func", function)
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def plain(value: Any) -> Any:
    """`value` as JSON would give it back: for putting options into a fingerprint."""
    if isinstance(value, np.ndarray):
        return plain(value.tolist()) if value.size <= 64 else digest_arrays([value])
    if isinstance(value, np.generic):
        return plain(value.item())
    if isinstance(value, dict):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if hasattr(value, "fingerprint"):
        return value.fingerprint()
    return str(value) if isinstance(value, np.dtype | range | slice) else callable_name(value)


def differences(saved: Any, current: Any, name: str = "") -> Iterator[str]:
    """One line for each value in which two JSON structures differ."""
    if isinstance(saved, dict) and isinstance(current, dict):
        for key in {**saved, **current}:
            inner = f"{name}.{key}" if name else key
            yield from differences(saved.get(key, _ABSENT), current.get(key, _ABSENT), inner)
    elif isinstance(saved, list) and isinstance(current, list) and len(saved) == len(current):
        for position, pair in enumerate(zip(saved, current, strict=True)):
            yield from differences(*pair, name=f"{name}[{position}]")
    elif saved != current:
        yield f"{name}: saved {str(saved)[:200]}, now {str(current)[:200]}"
