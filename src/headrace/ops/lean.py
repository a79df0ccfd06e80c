"""Kernels that count no references to arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, overload

from headrace.core.jit import jit

F = TypeVar("F", bound=Callable[..., Any])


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
