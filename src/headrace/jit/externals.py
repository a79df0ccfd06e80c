"""C functions that kernels call. Pointers are passed as integer addresses."""

from __future__ import annotations

import ctypes
from typing import Any

from llvmlite import binding
from numba import types


def c_function(symbol: str, result: str, *arguments: str) -> Any:
    """Declare a function of the C library, or one that was linked, by Numba's names of types."""
    signature = getattr(types, result)(*(getattr(types, name) for name in arguments))
    return types.ExternalFunction(symbol, signature)


def link(symbol: str, function: Any) -> None:
    """Let `c_function` find a ctypes function under the name `symbol`."""
    binding.add_symbol(symbol, ctypes.cast(function, ctypes.c_void_p).value)
