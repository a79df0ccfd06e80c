"""Decorators for functions that only kernels call.

Unlike `jit`, they build no entry point for Python and count no references, which shortens the
first compilation. A helper may use its caller's arrays, but must not make any.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def helper(function: F) -> F:
    """Make a function callable from kernels."""
    return cast("F", register_jitable(**_OPTIONS)(function))


def inline_helper(function: F) -> F:
    """`helper`, with its code copied into each caller."""
    return cast("F", register_jitable(forceinline=True, **_OPTIONS)(function))
