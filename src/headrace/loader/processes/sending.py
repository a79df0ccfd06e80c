"""A source on its way to other processes: its code by cloudpickle, its arrays in shared memory."""

from __future__ import annotations

import contextlib
import functools
import inspect
import io
import mmap
import os
import pickle
import sys
from collections.abc import Iterator
from typing import Any

import cloudpickle
import numpy as np

from headrace.base.mapping import map_range
from headrace.base.types import Array, DType
from headrace.core.buffers import ALIGNMENT
from headrace.core.source import Source
from headrace.loader.processes.memory import SharedFile

# A smaller array takes less than the object that each process needs for it anyway.
_SMALLEST_SHARED_BYTES = 256
_WRITTEN_AT_ONCE = 1 << 24
_TRAILER_BYTES = 8
_DEEPEST_NAMED = 12

_received = np.empty(0, np.uint8)


def pack(source: Source, *others: object) -> SharedFile:
    """A file from which `unpack` gives these values. Raises `ValueError` if they cannot be sent."""
    shared = SharedFile()
    with open(shared.descriptor, "wb", closefd=False) as file, _ByValue() as by_value:
        pickled = io.BytesIO()
        try:
            _Packer(pickled, file, by_value).dump((source, *others))
        except Exception as error:  # Each kind of object raises its own.
            raise ValueError(
                f"The source cannot be sent to other processes, because of {_culprit(source)}: "
                f"{error}. Create that on first use, in each process, or leave processes at 0."
            ) from error
        start = file.tell()
        file.write(pickled.getbuffer())
        file.write(start.to_bytes(_TRAILER_BYTES))
    return shared


def unpack(descriptor: int) -> Any:
    """The values that were packed. Their arrays are shared until this process writes to them."""
    global _received
    _received = map_range(descriptor, 0, os.fstat(descriptor).st_size, "c")
    return pickle.loads(_received[int.from_bytes(_received[-_TRAILER_BYTES:].tobytes()) :].data)


class _ByValue(contextlib.ExitStack):
    """Has cloudpickle send the code of modules that a new interpreter could not import."""

    def __init__(self) -> None:
        super().__init__()
        self._seen = {"__main__", *cloudpickle.list_registry_pickle_by_value()}

    def consider(self, name: str) -> None:
        if name not in self._seen and name in sys.modules:
            self._seen.add(name)
            if not _can_be_imported(name):
                cloudpickle.register_pickle_by_value(sys.modules[name])
                self.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])


def _can_be_imported(name: str) -> bool:
    package = name.partition(".")[0]
    return any(f.find_spec(package, None) for f in sys.meta_path if hasattr(f, "find_spec"))


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, pickled: io.BytesIO, arrays: io.BufferedWriter, by_value: _ByValue) -> None:
        super().__init__(pickled)
        self._arrays = arrays
        self._by_value = by_value

    def reducer_override(self, value: Any) -> Any:
        if type(value) in (np.ndarray, np.memmap):
            if value.nbytes >= _SMALLEST_SHARED_BYTES and not value.dtype.hasobject:
                return _mapped_file(value) or self._shared(value)
        elif type(value) is getattr(sys.modules.get("torch"), "Tensor", None):
            with contextlib.suppress(TypeError, RuntimeError):  # NumPy cannot take every tensor.
                return sys.modules["torch"].from_numpy, (value.numpy(),)
        elif inspect.isfunction(value) or inspect.isclass(value):
            self._by_value.consider(value.__module__)
        return super().reducer_override(value)

    def _shared(self, array: Array) -> Any:
        file = self._arrays
        file.write(bytes(-file.tell() % ALIGNMENT))
        offset, order = file.tell(), "F" if np.isfortran(array) else "C"
        rows = np.atleast_1d(array.T if order == "F" else array)
        step = max(1, _WRITTEN_AT_ONCE // rows[:1].nbytes)
        for start in range(0, len(rows), step):
            file.write(np.ascontiguousarray(rows[start : start + step]).view(np.uint8).data)
        return _shared_array, (offset, array.shape, array.dtype, order, array.flags.writeable)


def _shared_array(
    offset: int, shape: tuple[int, ...], dtype: DType, order: Any, is_writable: bool
) -> Array:
    array: Array = np.ndarray(shape, dtype, _received, offset, order=order)
    array.flags.writeable = is_writable
    return array


def _mapped_file(array: Array) -> Any:
    """How to map a view of a `numpy.memmap` again, since that can be terabytes; else None."""
    whole: Any = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    is_mapped = isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap)
    if not is_mapped or whole.mode == "c" or not os.path.isfile(whole.filename or ""):
        return None
    place = whole.filename, whole.offset, whole.nbytes, array.ctypes.data - whole.ctypes.data
    return _file_array, (*place, array.shape, array.dtype, array.strides)


def _file_array(path: str, offset: int, size: int, start: int, *form: Any) -> Array:
    shape, dtype, strides = form
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, "r", offset, size), start, strides)


def _culprit(value: object) -> str:
    """The innermost value that cannot be pickled, and the way to it."""
    way, seen = "source", {id(value)}
    for _ in range(_DEEPEST_NAMED):
        members = (pair for pair in _members(value) if id(pair[1]) not in seen)
        step = next((pair for pair in members if not _can_be_pickled(pair[1])), None)
        if step is None:
            break
        way, value = way + step[0], step[1]
        seen.add(id(value))
    return f"{way}, a {type(value).__module__}.{type(value).__qualname__}"


def _members(value: Any) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        yield from ((f"[{key!r}]", item) for key, item in items)
    elif inspect.isfunction(value):
        used = inspect.getclosurevars(value)
        for name, item in {**used.globals, **used.nonlocals}.items():
            yield f" ({value.__qualname__}), which uses {name}", item
    elif inspect.ismethod(value):
        yield ".__self__", value.__self__
    elif isinstance(value, functools.partial):
        yield from {".func": value.func, ".args": value.args, ".keywords": value.keywords}.items()
    else:
        yield from ((f".{name}", item) for name, item in getattr(value, "__dict__", {}).items())


def _can_be_pickled(value: object) -> bool:
    try:
        cloudpickle.dumps(value, buffer_callback=lambda buffer: None)  # Arrays are not copied.
    except Exception:
        return False
    return True
