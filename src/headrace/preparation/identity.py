"""A digest of everything that stored rows depend on: files, arrays, options and users' code.

It is equal in every process that builds the same source, and errs on the side of changing.
"""

from __future__ import annotations

import contextlib
import copyreg
import dataclasses
import functools
import hashlib
import mmap
import os
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from headrace.base.fingerprint import plain
from headrace.base.types import Array
from headrace.core.from_python import DatasetSource
from headrace.core.recipe import Recipe, Table
from headrace.core.source import Source, recipe_of
from headrace.core.transform import Transform
from headrace.io.files import File
from headrace.io.remote import folders as remote_folders
from headrace.io.remote.addresses import Url
from headrace.preparation.folder import is_our_folder

_HASHED_AT_ONCE = 1 << 24
_LONGEST_PATH = 4096
_PICKLE_PROTOCOL = 4
_LIBRARY_FOLDERS = tuple(
    sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")
)
_PLAIN_PACKAGES = {"headrace", "numpy", *sys.stdlib_module_names}
_SCALARS = (type(None), type(...), bool, int, float, complex, bytes, range, slice, np.dtype)


def digest(values: Iterable[object]) -> str:
    """32 hexadecimal digits for any Python values."""
    state = Digest()
    for value in values:
        state.add(value)
    return state.hexdigest()


def table_inputs(table: Table) -> Iterator[object]:
    """Everything that a table's rows depend on."""
    if table.inputs is None:
        yield table.source
    else:
        yield _Text(plain(table.source.fingerprint()))
        yield from table.inputs()


def _source_inputs(source: Source) -> Iterator[object]:
    yield _Text(plain(source.fingerprint()))
    recipe = recipe_of(source)
    if isinstance(recipe, Recipe):
        yield recipe.arguments
    elif recipe.inputs is not None:
        yield from recipe.inputs()
    elif isinstance(source, DatasetSource):
        yield source.dataset
    else:
        # The fingerprint vouches for other attributes, among which may be caches and counters.
        yield type(source)
        for value in vars(source).values():
            items = value if isinstance(value, list | tuple) else [value]
            yield from (item for item in items if _is_input(item))


def _is_input(value: object) -> bool:
    if isinstance(value, str):
        return _names_a_path(value)
    return isinstance(value, File | os.PathLike | Source | Transform) or callable(value)


def _names_a_path(text: str) -> bool:
    return bool(text.strip("./")) and len(text) <= _LONGEST_PATH and os.path.exists(text)


class _Text(str):
    """Text that is no path, whatever it says."""


class Digest:
    """Files count without their inodes, which the mounts of two nodes may number differently.

    Attributes:
        met_user_code: Whether code that is not headrace's may have a part in the values added.
    """

    def __init__(self, *, change_times: bool = True) -> None:
        self.hash = hashlib.sha256()
        self.met_user_code = False
        self._change_times = change_times
        self._open: dict[int, int] = {}
        self._code_seen: set[object] = set()
        self._paths_seen: set[str] = set()

    def hexdigest(self) -> str:
        """32 digits for all that has been added."""
        return self.hash.hexdigest()[:32]

    def add(self, value: Any) -> None:
        """Take in any Python value."""
        if isinstance(value, (*_SCALARS, _Text, np.generic)):
            self._note(value)
        elif isinstance(value, str | os.PathLike):
            self._add_text(os.fsdecode(value))
        elif isinstance(value, File):
            self._note_file(value.name, value.size, value.modified, value.changed)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self._add_array(value)
        elif id(value) in self._open:
            self._note("cycle", self._open[id(value)])
        else:
            self._open[id(value)] = len(self._open)
            self._add_compound(value)
            del self._open[id(value)]

    def _note(self, *facts: object) -> None:
        self.hash.update(ascii(facts).encode())

    def _note_file(self, name: str, size: int, modified: int, changed: int) -> None:
        self._note(name, size, modified, changed * self._change_times)

    def _add_all(self, kind: str, values: Iterable[object]) -> None:
        self._note(kind)
        for value in values:
            self.add(value)
        self._note("end")

    def _add_compound(self, value: Any) -> None:
        if type(value) in (list, tuple):
            self._add_all("sequence", value)
        elif isinstance(value, np.ndarray):
            self._add_all("objects", value.flat)
        elif type(value) is dict:
            self._add_all("dict", (x for key, item in value.items() for x in (_no_path(key), item)))
        elif isinstance(value, set | frozenset):
            self._note("set", sorted(digest([item]) for item in value))
        elif isinstance(value, types.CodeType):
            self._note(value.co_code, value.co_names, value.co_argcount)
            self._add_all("constants", map(_no_path, value.co_consts))
        elif isinstance(value, types.ModuleType):
            self._note("module", value.__name__)
        elif isinstance(value, types.FunctionType | type):
            self._add_definition(value)
        elif isinstance(value, types.MethodType):
            self._add_all("method", [value.__func__, value.__self__])
        elif isinstance(value, Source):
            self.met_user_code |= isinstance(value, DatasetSource)
            self._add_all("source", _source_inputs(value))
        elif isinstance(value, Table):
            self._add_all("table", table_inputs(value))
        else:
            self._add_all("object", _state_of(value))

    def _add_text(self, text: str) -> None:
        """Text that names a file or folder stands for what is there."""
        self._note(text)
        if isinstance(text, Url) and text not in self._paths_seen:
            self._paths_seen.add(text)
            self._note(*remote_folders.versions(text))
        if not _names_a_path(text) or (path := os.path.realpath(text)) in self._paths_seen:
            return
        self._paths_seen.add(path)
        for name in _files_below(path) if os.path.isdir(path) else [path]:
            with contextlib.suppress(OSError):
                status = os.stat(name)
                times = status.st_mtime_ns, status.st_ctime_ns
                self._note_file(os.path.relpath(name, path), status.st_size, *times)

    def _add_array(self, array: Array) -> None:
        self._note(array.dtype, array.shape)
        mapped: Any = array
        while isinstance(mapped.base, np.ndarray):
            mapped = mapped.base
        is_mapped = isinstance(mapped, np.memmap) and isinstance(mapped.base, mmap.mmap)
        if is_mapped and mapped.mode == "r" and os.path.isfile(mapped.filename or ""):
            # It can be terabytes, and nothing in this process can have changed it.
            self._note(array.strides, mapped.offset + array.ctypes.data - mapped.ctypes.data)
            self.add(File(mapped.filename))
            return
        rows = np.atleast_1d(array)
        step = max(1, _HASHED_AT_ONCE // max(1, rows[:1].nbytes))
        for start in range(0, len(rows), step):
            self.hash.update(rows[start : start + step].tobytes())

    def _add_definition(self, value: Any) -> None:
        self._note(value.__qualname__)
        if value in self._code_seen:
            return
        self._code_seen.add(value)
        self.met_user_code |= (value.__module__ or "").partition(".")[0] not in _PLAIN_PACKAGES
        if isinstance(value, types.FunctionType):
            # A library's decorator may hold a user's function.
            self._add_all("closure", _closure(value))
        if (library := _library(value.__module__)) is not None:
            self._note(library)
        elif isinstance(value, type):
            members = {n: v for n, v in vars(value).items() if _is_behaviour(n, v)}
            self._add_all("class", [value.__bases__, members])
        else:
            parts = [value.__code__, value.__defaults__, value.__kwdefaults__]
            self._add_all("function", [*parts, *_globals_used(value)])


def _no_path(value: object) -> object:
    return _Text(value) if isinstance(value, str) else value


def _files_below(folder: str) -> Iterator[str]:
    """In a fixed order, without prepared data, which may well be kept beside its input."""
    entered = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in entered or is_our_folder(parent):
            folders.clear()
            continue
        entered.add(real)
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "__pycache__")
        yield from (os.path.join(parent, name) for name in sorted(names))


@functools.cache
def _library(module_name: str | None) -> tuple[str, str] | None:
    """The name and version of the installed package that a module is part of, if it is."""
    package = (module_name or "").partition(".")[0]
    file = getattr(sys.modules.get(module_name or ""), "__file__", None) or ""
    is_known = package == "headrace" or package in sys.stdlib_module_names
    if package == "__main__" or not (is_known or file.startswith(_LIBRARY_FOLDERS)):
        return None
    return package, str(getattr(sys.modules.get(package), "__version__", ""))


def _closure(function: types.FunctionType) -> Iterator[object]:
    is_library = _library(function.__module__) is not None
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            if not is_library or callable(cell.cell_contents):
                yield cell.cell_contents


def _globals_used(function: types.FunctionType) -> Iterator[object]:
    """The values of the global names in a function, and of attributes of the user's modules."""
    names = list(_names(function.__code__))
    scopes = [function.__globals__]
    for scope in scopes:
        for value in (scope[name] for name in names if name in scope):
            yield value
            is_users = isinstance(value, types.ModuleType) and _library(value.__name__) is None
            if is_users and not any(vars(value) is known for known in scopes):
                scopes.append(vars(value))


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _is_behaviour(name: str, value: object) -> bool:
    """Whether a member of a class is the user's, and not Python's record of it."""
    return callable(value) or not (name.startswith("__") or name == "_abc_impl")


def _state_of(value: Any) -> Iterator[object]:
    """An object's class and what pickling would keep of it."""
    yield type(value)
    if type(value).__module__.startswith("headrace.") and dataclasses.is_dataclass(value):
        yield from (_no_path(getattr(value, field.name)) for field in dataclasses.fields(value))
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, functools.cached_property):
        yield value.func
    elif hasattr(value, "__wrapped__"):  # Static methods, and cached or compiled functions.
        yield value.__wrapped__
    elif hasattr(value, "__dlpack__") and hasattr(value, "__array__"):
        yield _tensor_values(value)
    else:
        yield from _reduced(value)


def _tensor_values(tensor: Any) -> object:
    """PyTorch pickles a tensor with its address."""
    if not hasattr(tensor, "detach"):
        return np.asarray(tensor)
    values = tensor.detach().cpu()
    return (
        values.float() if values.is_floating_point() and values.itemsize < 4 else values
    ).numpy()


def _reduced(value: Any) -> Iterator[object]:
    try:
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(_PICKLE_PROTOCOL)
    except Exception:  # Locks, open files and the like raise any kind.
        owner = getattr(value, "file", value)  # An HDF5 array's is its file.
        yield getattr(owner, "filename", None), getattr(value, "name", None)
        yield value.copy() if isinstance(value, types.MappingProxyType) else None
        yield getattr(value, "__dict__", None)
        return
    for part in reduced[1:] if isinstance(reduced, tuple) else [_Text(reduced)]:
        yield list(part) if isinstance(part, Iterator) else part
