"""NumPy's `.npy` files, read in place and never unpickled."""

from __future__ import annotations

import functools
import io
import tokenize
from typing import IO, Any

import numpy as np

from headrace.base.errors import DataError
from headrace.base.types import DType
from headrace.formats.arrays.base import ContiguousArray, c_strides
from headrace.io.files import File

MAGIC = b"\x93NUMPY"

_MOST_HEADER_BYTES = 10_240  # NumPy's own limit, with room for the prefix.


def open_npy(file: File, *, mapped: bool = True) -> ContiguousArray:
    """The array in a `.npy` file, of any dtype, byte order and memory order."""
    head = io.BytesIO(file.head(_MOST_HEADER_BYTES))
    shape, fortran, dtype = read_header(head, file.path)
    strides = c_strides(shape[::-1], dtype.itemsize)[::-1] if fortran else ()
    return ContiguousArray(
        path=file.path,
        name=file.name,
        shape=shape,
        dtype=dtype,
        file=file,
        offset=head.tell(),
        strides=strides,
        mapped=mapped,
    )


def read_header(stream: IO[bytes], path: str) -> tuple[tuple[int, ...], bool, DType]:
    """The shape, whether it is in Fortran order, and the dtype. The values follow in `stream`."""
    formats: Any = np.lib.format
    try:
        major, _ = formats.read_magic(stream)
        if major not in (1, 2, 3):
            raise ValueError(f"unknown version {major}")
        # Version 3 differs from 2 only in how the names of record fields are encoded.
        read = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
        shape, fortran, dtype = read(stream)
    except (ValueError, TypeError, SyntaxError, IndexError, tokenize.TokenError) as error:
        raise DataError(
            f"This is not a valid .npy file ({str(error)[:120]}). Save it again with numpy.save.",
            path,
        ) from error
    if dtype.hasobject:
        raise DataError("It holds pickled objects, which are never loaded. Save numbers.", path)
    if min(shape, default=0) < 0 or dtype.itemsize == 0 or dtype.shape:
        raise DataError(f"Its header is damaged: it gives {dtype} of shape {shape}.", path)
    return shape, fortran, dtype


@functools.lru_cache(maxsize=256)
def npy_header(dtype: DType, shape: tuple[int, ...]) -> bytes:
    """What comes before values in C order. A foreign type is given as unsigned integers."""
    header = io.BytesIO()
    named = np.dtype(f"u{dtype.itemsize}") if is_foreign(dtype) else dtype
    facts = {"descr": np.lib.format.dtype_to_descr(named), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, facts)
    return header.getvalue()


def is_foreign(dtype: DType) -> bool:
    """Whether NumPy's files have no name for a dtype, such as bfloat16."""
    return dtype.kind == "V" and dtype.type is not np.void
