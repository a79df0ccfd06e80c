"""Compiled kernels on disk.

Numba's own cache raises when no folder is writable or a file is cut short, misses edits to a
helper in another module, and lets two processes overwrite each other's index. Here each
compiled signature is one checksummed file, named after everything that shaped it, and any
fault only means compiling again.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import logging
import pickle
import pkgutil
import sys
import threading
import types
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np

from headrace.base.storage import building, cache_folder, write_atomically

_log = logging.getLogger("headrace")
_CHECKSUM_BYTES = 32
_missing: list[str] = []


def numba_internal(name: str) -> Any:
    """The private `numba.core.<name>`, or None, with a warning, if this Numba lacks it."""
    try:
        return pkgutil.resolve_name(f"numba.core.{name}")
    except (ImportError, AttributeError):
        _report_missing(f"numba.core.{name}")
        return None


def _report_missing(name: str) -> None:
    if not _missing:
        warnings.warn(
            f"Numba {numba.__version__} has no {name}, so headrace compiles its kernels anew in "
            "each process. Upgrade headrace, or install an older Numba.",
            RuntimeWarning,
            stacklevel=1,
        )
    _missing.append(name)


_start_runtime = numba_internal("runtime:rtsys.initialize")
_rebuild = numba_internal("compiler:CompileResult._rebuild")
_reduce = numba_internal("compiler:CompileResult._reduce")
_dumps = numba_internal("serialize:dumps")


def keep_on_disk(kernel: Any) -> None:
    """Make a Numba dispatcher load and save its machine code here, if this Numba allows it."""
    hooks: Any = getattr(kernel, "_cache", None)
    if not (hasattr(hooks, "load_overload") and hasattr(hooks, "save_overload")):
        _report_missing("Dispatcher._cache")
    if not _missing:
        cache = KernelCache(kernel.py_func)
        hooks.load_overload, hooks.save_overload = cache.load_overload, cache.save_overload
        kernel.compile = functools.partial(cache.compile, kernel.compile)


class KernelCache:
    """Loads and saves the compiled signatures of one function, for its Numba dispatcher."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._turns = threading.local()

    def compile(self, compile_or_load: Callable[[Any], Any], sig: Any) -> Any:
        """Run Numba's `compile`, and end this process's turn at it, however that call ends."""
        with contextlib.ExitStack() as self._turns.held:
            return compile_or_load(sig)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        found = self._load(sig, target_context)
        if found is None and hasattr(self._turns, "held"):
            # Ranks that start together compile each kernel once.
            with contextlib.suppress(Exception):
                self._turns.held.enter_context(building(self._path(sig, target_context.codegen())))
            found = self._load(sig, target_context)
        return found

    def _load(self, sig: Any, target_context: Any) -> Any:
        try:
            stored = self._path(sig, target_context.codegen()).read_bytes()
            checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if hashlib.sha256(payload).digest() != checksum:
                return None
            # Machine code needs only Numba's runtime. Readying its compiler too, as its own cache
            # does, takes half a second.
            _start_runtime(target_context)
            return _rebuild(target_context, *pickle.loads(payload))
        except Exception as error:
            _log.debug("Compiling %s: %r", self._function.__qualname__, error)
            return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        try:
            if cres.library.has_dynamic_globals:  # It holds addresses of this process.
                return
            payload = _dumps(_reduce(cres))
            path = self._path(sig, cres.codegen)
            with write_atomically(path) as file:
                file.write(hashlib.sha256(payload).digest() + payload)
            for other in path.parent.glob("*.kernel"):
                if not other.name.startswith(self._source_digest):
                    other.unlink(missing_ok=True)
        except Exception as error:
            _log.debug("Not caching %s: %r", self._function.__qualname__, error)

    def _path(self, signature: Any, codegen: Any) -> Path:
        function = self._function
        installation = _digest(sys.version, numba.__version__, np.__version__, __file__)
        name = f"{function.__module__}.{function.__qualname__}".replace("<locals>.", "")
        config: Any = numba.config
        target = _digest(signature, codegen.magic_tuple(), config.BOUNDSCHECK, config.OPT)
        folder = cache_folder() / "kernels" / installation / name
        return folder / f"{self._source_digest}-{target}.kernel"

    @functools.cached_property
    def _source_digest(self) -> str:
        decorator = _file_digest(str(Path(__file__).with_name("decorators.py")))
        return _digest(decorator, *_ingredients(self._function, set()))


def closure_values(function: Any) -> str:
    """Text that tells apart the functions made by one factory, the same in every process."""
    values = [_python_function(cell.cell_contents) for cell in function.__closure__]
    return repr([v.__qualname__ if inspect.isfunction(v) else _constant(v) for v in values])


def _ingredients(value: Any, seen: set[int]) -> Iterator[str]:
    """Digests of the source files and constants that compiling `value` would draw on."""
    value = _python_function(value)
    if not inspect.isfunction(value):
        yield _constant(value)
    elif id(value) not in seen and not value.__module__.startswith(("numba.", "numpy.")):
        seen.add(id(value))
        yield _file_digest(value.__code__.co_filename)
        names = sorted(set(_names(value.__code__)))
        used = [value.__globals__[name] for name in names if name in value.__globals__]
        used += [cell.cell_contents for cell in value.__closure__ or ()]
        for item in used:
            if inspect.ismodule(item) and not item.__name__.startswith(("numba", "numpy")):
                used += [vars(item)[n] for n in names if _is_member(vars(item).get(n))]
            else:
                yield from _ingredients(item, seen)


def _is_member(value: Any) -> bool:
    return value is not None and not inspect.ismodule(value)


def _python_function(value: Any) -> Any:
    """The function behind a kernel or an intrinsic; anything else is returned as it is."""
    return inspect.unwrap(value) if type(value).__module__.startswith("numba.") else value


def _constant(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return _digest(value.dtype, value.shape, value.tobytes())
    if isinstance(value, tuple):
        return repr([_constant(item) for item in value])
    if isinstance(value, int | float | str | bytes | type | np.generic | np.dtype | None):
        return repr(value)
    return str(value) if isinstance(value, numba.types.Type) else type(value).__name__


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


@functools.cache
def _file_digest(path: str) -> str:
    return _digest(Path(path).read_bytes())


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
