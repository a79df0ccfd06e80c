"""libdeflate's C functions, so that a kernel can handle many blocks in one release of the GIL.

They are those inside the package `deflate`, which does not promise to export them. So a kernel
that calls them runs only if `IS_LINKED`, and its caller finishes whatever it has left undone.
"""

from __future__ import annotations

import ctypes
import sys

import deflate

from headrace.jit.externals import c_function, link

_FUNCTIONS = ("crc32", "alloc_decompressor", "free_decompressor", "zlib_decompress")


def _link() -> bool:
    try:
        library = ctypes.CDLL(sys.modules[deflate.crc32.__module__].__file__)
        functions = {name: library[f"libdeflate_{name}"] for name in _FUNCTIONS}
    except (OSError, AttributeError, KeyError):
        return False
    for name, function in functions.items():
        link(f"headrace_{name}", function)
    return True


IS_LINKED = _link()

crc32 = c_function("headrace_crc32", "uint32", "uint32", "intp", "intp")
"""It takes the checksum so far, an address and a size."""

alloc_decompressor = c_function("headrace_alloc_decompressor", "intp")
free_decompressor = c_function("headrace_free_decompressor", "void", "intp")
zlib_decompress = c_function("headrace_zlib_decompress", "intc", *["intp"] * 6)
"""It takes (decompressor, input, size, output, size, pointer to bytes written); 0 is success."""
