"""Writing float32 values as float32, float16 or bfloat16.

Numba has no 16-bit floats. A kernel takes its output through `storage`, which views float16 as
uint16 and bfloat16 as int16, and `narrowed` picks the rounding from that type.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from headrace.base.dtypes import is_bfloat16
from headrace.base.types import Array
from headrace.jit.decorators import jit, specializes
from headrace.jit.intrinsics import LINE_BYTES, bits_of, float_of, stream_line


def storage(out: Array) -> Array:
    """A float array in the form that kernels write to: 16-bit floats as their bits."""
    if out.dtype == np.float16:
        return out.view(np.uint16)
    return out.view(np.int16) if is_bfloat16(out.dtype) else out


def cast_into(out: Array, values: Array) -> None:
    """Copy float32 `values` to a float array of their shape, rounding to nearest even."""
    if out.itemsize == 2 and out.flags.c_contiguous and values.flags.c_contiguous:
        _cast(values.reshape(-1), storage(out).reshape(-1))
    else:
        with np.errstate(over="ignore"):
            out[...] = values


@jit(inline=True)
def float16_bits(value: Any) -> Any:
    """The uint16 bits of a float32 rounded to float16. Free of branches, so loops vectorise."""
    bits = bits_of(np.float32(value))
    sign = np.uint32(bits >> np.uint32(16)) & np.uint32(0x8000)
    size = np.uint32(bits & np.uint32(0x7FFFFFFF))
    odd = np.uint32(size >> np.uint32(13)) & np.uint32(1)
    normal = np.uint32(size - np.uint32((127 - 15) << 23) + np.uint32(0xFFF) + odd) >> np.uint32(13)
    # Adding 0.5 makes the hardware round to multiples of 2**-24, the smallest float16.
    tiny = np.uint32(bits_of(float_of(size) + np.float32(0.5)) - np.uint32(0x3F000000))
    half = np.uint32(tiny if size < np.uint32(113 << 23) else np.uint32(normal))
    half = np.uint32(0x7C00) if size >= np.uint32(143 << 23) else half
    half = np.uint32(0x7E00) if size > np.uint32(0x7F800000) else half
    return np.uint16(half | sign)


@jit(inline=True)
def bfloat16_bits(value: Any) -> Any:
    """The int16 bits of a float32 rounded to bfloat16."""
    bits = bits_of(np.float32(value))
    upper = np.uint32(bits >> np.uint32(16))
    rounded = np.uint32(bits + np.uint32(0x7FFF) + (upper & np.uint32(1))) >> np.uint32(16)
    return np.int16(np.uint32(rounded) if value == value else np.uint32(upper | np.uint32(0x40)))


def narrowed(value: Any, out: Array) -> Any:
    """In a kernel: a float as an element of `out`, an array from `storage`."""
    if out.dtype == np.uint16:
        return float16_bits(value)
    return bfloat16_bits(value) if out.dtype == np.int16 else value


def _narrowed_in_kernels(value: Any, out: Any) -> Any:
    if out.dtype == types.uint16:
        return lambda value, out: float16_bits(value)
    if out.dtype == types.int16:
        return lambda value, out: bfloat16_bits(value)
    return lambda value, out: value


specializes(narrowed)(_narrowed_in_kernels)


@jit(inline=True)
def stream_copy(source: Array, target: Array) -> None:
    """In a kernel: copy a contiguous 1-D array to another of its type, by non-temporal stores.

    Call `finish_streaming` before the kernel returns.
    """
    count, step = target.shape[0], LINE_BYTES // target.itemsize
    target_address, source_address = np.intp(target.ctypes.data), np.intp(source.ctypes.data)
    lead, odd_bytes = divmod(-target_address % LINE_BYTES, target.itemsize)
    # No element of an unaligned array starts a line, so all of it is copied the ordinary way.
    head = count if odd_bytes else min(count, lead)
    tail = head + (count - head) // step * step
    for position in range(head):
        target[position] = source[position]
    for offset in range(head * target.itemsize, tail * target.itemsize, LINE_BYTES):
        stream_line(target_address + offset, source_address + offset)
    for position in range(tail, count):
        target[position] = source[position]


@jit
def _cast(values: Array, out: Array) -> None:
    for position in range(values.shape[0]):
        out[position] = narrowed(values[position], out)
