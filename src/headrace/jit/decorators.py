"""The decorators for compiled kernels."""

from __future__ import annotations

import functools
import hashlib
import os
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

import numba
import numpy as np
from numba import extending

from headrace.jit.cache import closure_values, keep_on_disk, numba_internal

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
# A kernel passes through this much in about a tenth of a millisecond.
_BRIEF_BYTES = 1 << 20
_NO_REFERENCE_COUNTS = {"_nrt": False} if numba_internal("cpu:CPUTargetOptions._nrt") else {}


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
        hold_gil: Set this if the kernel takes microseconds. Taking the GIL back from a busy
            training loop costs up to 5 ms, far more than such a call.
    """

    def decorate(python_function: F) -> F:
        if python_function.__closure__:
            # Symbols are named after the function, so kernels from one factory that different
            # processes compiled would otherwise be linked to each other's code.
            variant = hashlib.sha256(closure_values(python_function).encode()).hexdigest()[:12]
            python_function.__qualname__ += f"_{variant}"
        options: dict[str, Any] = {"nogil": not hold_gil, **_OPTIONS}
        kernel: Any = numba.njit(forceinline=inline, **options)(python_function)
        if kernel is not python_function:  # They are the same under NUMBA_DISABLE_JIT.
            keep_on_disk(kernel)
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
        getattr(kernel, "targetoptions", {}).update(_NO_REFERENCE_COUNTS)
        return kernel

    return decorate if function is None else decorate(function)


def helper(function: F) -> F:
    """Mark a function that only kernels call and that makes no array. It compiles faster."""
    return cast("F", extending.register_jitable(**_OPTIONS, **_NO_REFERENCE_COUNTS)(function))


def inline_helper(function: F) -> F:
    """`helper`, with its code copied into each caller."""
    decorate = extending.register_jitable(forceinline=True, **_OPTIONS, **_NO_REFERENCE_COUNTS)
    return cast("F", decorate(function))


def specializes(function: Any) -> Any:
    """Mark the function that, given the argument types, returns what kernels run for `function`."""
    return extending.overload(function, strict=False, jit_options={"forceinline": True})


def holds_gil_when_brief(kernel: F) -> F:
    """Keep the GIL while a kernel's arrays are small. Only Python can then call it.

    Taking the GIL back from a busy training loop costs up to 5 ms, far more than such a call.
    """
    function = getattr(kernel, "py_func", None)
    if function is None:  # Under NUMBA_DISABLE_JIT.
        return kernel
    twin = types.FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ = f"{function.__qualname__}_brief"  # The name of its cached code.
    holding: Any = jit(hold_gil=True)(twin)
    getattr(holding, "targetoptions", {}).update(getattr(kernel, "targetoptions", {}), nogil=False)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        size = sum([each.nbytes for each in arguments if type(each) is np.ndarray])
        return (holding if size < _BRIEF_BYTES else kernel)(*arguments)

    return cast("F", call)


_lock = numba_internal("compiler_lock:global_compiler_lock")
if _lock and hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a compiler that is half way.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.__init__
    )
