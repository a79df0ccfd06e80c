"""libdeflate's C functions, so that a kernel can handle many blocks in one release of the GIL.

They are those inside the package `deflate`, which does not promise to export them. So a kernel
that calls them runs only if `IS_LINKED`, and its caller finishes whatever it has left undone.
"""

from __future__ import annotations

import ctypes
import sys

import deflate
from llvmlite import binding
from numba import types

_FUNCTIONS = ("crc32", "alloc_decompressor", "free_decompressor", "zlib_decompress")
_WORD = types.intp


def _link() -> bool:
    try:
        library = ctypes.CDLL(sys.modules[deflate.crc32.__module__].__file__)
        functions = {name: library[f"libdeflate_{name}"] for name in _FUNCTIONS}
    except (OSError, AttributeError, KeyError):
        return False
    for name, function in functions.items():
        binding.add_symbol(f"headrace_{name}", ctypes.cast(function, ctypes.c_void_p).value)
    return True


IS_LINKED = _link()

crc32 = types.ExternalFunction("headrace_crc32", types.uint32(types.uint32, _WORD, _WORD))
"""(the checksum so far, address, size)."""

alloc_decompressor = types.ExternalFunction("headrace_alloc_decompressor", _WORD())
free_decompressor = types.ExternalFunction("headrace_free_decompressor", types.void(_WORD))
zlib_decompress = types.ExternalFunction("headrace_zlib_decompress", types.intc(*[_WORD] * 6))
"""(decompressor, address, size, output, its size, where to note the bytes written). 0 if sound."""
