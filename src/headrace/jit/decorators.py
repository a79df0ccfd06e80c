"""The decorators for compiled kernels."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from headrace.jit.cache import KernelCache, closure_values

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_HELPER_OPTIONS = {**_OPTIONS, "_nrt": False}


@overload
def jit(function: F, /) -> F: ...
@overload
def jit(*, inline: bool = False, hold_gil: bool = False) -> Callable[[F], F]: ...
def jit(function: Any = None, /, *, inline: bool = False, hold_gil: bool = False) -> Any:
    """Compile a function on its first call, and keep the machine code in the user's cache.

    Arithmetic is IEEE, in the order written; dividing by zero gives inf or NaN. Bounds are not
    checked unless `NUMBA_BOUNDSCHECK=1`, so validate values from files before indexing with them.

    Args:
        inline: Have LLVM copy this helper into each kernel that calls it.
        hold_gil: For kernels that take microseconds. Taking the GIL back from a busy training
            loop costs up to 5 ms, far more than such a call.
    """

    def decorate(python_function: F) -> F:
        if python_function.__closure__:
            # Symbols are named after the function, so kernels from one factory that different
            # processes compiled would otherwise be linked to each other's code.
            variant = hashlib.sha256(closure_values(python_function).encode()).hexdigest()[:12]
            python_function.__qualname__ += f"_{variant}"
        options: dict[str, Any] = {"nogil": not hold_gil, **_OPTIONS}
        kernel: Any = numba.njit(forceinline=inline, **options)(python_function)
        if hasattr(kernel, "_cache"):  # Absent under NUMBA_DISABLE_JIT.
            kernel._cache = KernelCache(python_function)
        return cast("F", kernel)

    return decorate if function is None else decorate(function)


@overload
def lean_jit(function: F, /) -> F: ...
@overload
def lean_jit(*, inline: bool = False, hold_gil: bool = False) -> Callable[[F], F]: ...
def lean_jit(function: Any = None, /, *, inline: bool = False, hold_gil: bool = False) -> Any:
    """`jit` for a kernel that neither makes nor returns an array.

    Numba counts a reference, atomically, whenever an array is passed to a helper. It removes
    those counts from straight code but not from branching loops, where they can take most of
    the time.
    """

    def decorate(python_function: F) -> F:
        kernel = jit(inline=inline, hold_gil=hold_gil)(python_function)
        getattr(kernel, "targetoptions", {})["_nrt"] = False  # Absent under NUMBA_DISABLE_JIT.
        return kernel

    return decorate if function is None else decorate(function)


def helper(function: F) -> F:
    """For a function that only kernels call, and that makes no array. It compiles faster."""
    return cast("F", register_jitable(**_HELPER_OPTIONS)(function))


def inline_helper(function: F) -> F:
    """`helper`, with its code copied into each caller."""
    return cast("F", register_jitable(forceinline=True, **_HELPER_OPTIONS)(function))


def _renew_compiler_lock() -> None:
    global_compiler_lock.__init__()


if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a compiler that is half way.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=_renew_compiler_lock,
    )
