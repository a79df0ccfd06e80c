"""Kernels that give up the GIL only when they have enough to do."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from headrace.jit.decorators import jit

F = TypeVar("F", bound=Callable[..., Any])

# A kernel passes through this much in about a tenth of a millisecond.
_BRIEF_BYTES = 1 << 20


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
    holding.targetoptions.update(cast("Any", kernel).targetoptions, nogil=False)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        size = sum([each.nbytes for each in arguments if type(each) is np.ndarray])
        return (holding if size < _BRIEF_BYTES else kernel)(*arguments)

    return cast("F", call)
