"""A restricted reader for CIFAR's pickles: plain values and uint8 arrays, and nothing else.

No name in a file is ever imported or called. The few that NumPy's pickles use get stand-ins.
"""

from __future__ import annotations

import functools
import io
import pickle
import pickletools
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.base.errors import DataError
from headrace.images.formats.in_memory import MOST_STORED_BYTES
from headrace.io.files import read_file


def read_pickle(path: str) -> dict[str, Any]:
    """The dict in a pickle, with text keys."""
    data = read_file(path, MOST_STORED_BYTES)
    try:
        _check_operations(data)
        content = _Unpickler(io.BytesIO(data), encoding="bytes").load()
        if not isinstance(content, dict):
            raise ValueError("it does not hold a dict")
        return {
            as_text(key): value.values if isinstance(value, _Array) else value
            for key, value in content.items()
        }
    except Exception as error:  # A damaged pickle can raise nearly every kind.
        raise DataError(
            f"This is not a sound CIFAR pickle: {error}. Download it again, or use the binary "
            "version of the data set.",
            path,
        ) from error


def as_text(value: object) -> str:
    """Python 2's strings arrive as bytes."""
    if not isinstance(value, bytes | str):
        raise ValueError(f"it has a {type(value).__name__} where text should be")
    return value.decode("latin-1") if isinstance(value, bytes) else value


def _check_operations(data: bytes) -> None:
    """The unpickler allocates whatever a length or memo index asks for; this pass does not."""
    for operation, argument, _ in pickletools.genops(data):
        if operation.name.startswith("EXT"):
            raise ValueError("it uses the extension registry")
        if operation.name.endswith("PUT") and int(argument or 0) > len(data):
            raise ValueError("a memo index is out of range")


class _ByteType:
    """Stands in for `numpy.dtype`."""

    def __init__(self, code: object, *flags: object) -> None:
        if as_text(code) != "u1":
            raise ValueError(f"it holds an array of {as_text(code)!r}, not of uint8")

    def __setstate__(self, state: object) -> None:
        """Byte order and the like, which mean nothing for single bytes."""


class _Array:
    """Stands in for `numpy.ndarray`."""

    values: object = None

    def __init__(self, *ignored: object) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        _, shape, dtype, is_fortran, data = state
        self.values = _from_buffer(data, dtype, shape, "F" if is_fortran else "C")


def _from_buffer(data: Any, dtype: object, shape: Any, order: Any) -> object:
    if not isinstance(dtype, _ByteType):
        raise ValueError("an array has no dtype")
    return np.frombuffer(data, np.uint8).reshape(shape, order=order)


def _encode(text: str, encoding: str) -> bytes:
    if encoding != "latin1":
        raise ValueError("it encodes text other than as Latin-1")
    return str.encode(text, "latin-1")


_STAND_INS: dict[str, Callable[..., object]] = {
    "numpy.ndarray": _Array,
    "numpy.dtype": _ByteType,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": _encode,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str, /) -> Any:
        stand_in = _STAND_INS.get(f"{module}.{name}".replace("numpy._core.", "numpy.core."))
        if stand_in is None:
            raise ValueError(f"it refers to {module}.{name}, which is not allowed")
        # A pickle can set attributes on what it is given, so it gets a wrapper of its own.
        return functools.partial(stand_in)
