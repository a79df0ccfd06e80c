"""Bytes and addresses as the decoders' kernels want them. For use inside kernels only."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from headrace.core.jit import lean_jit
from headrace.core.types import Array
from headrace.ops.bits import define_intrinsic
from headrace.ops.words import uint32_at, uint64_at, unsigned


# These give int64, because Numba makes a float of any sum of signed and unsigned 64-bit numbers.
@lean_jit(inline=True)
def read_u16(data: Array, offset: Any) -> Any:
    """The little-endian uint16 at a byte offset of a uint8 array."""
    return np.int64(data[unsigned(offset)]) | (np.int64(data[unsigned(offset + 1)]) << 8)


@lean_jit(inline=True)
def read_u32(data: Array, offset: Any) -> Any:
    """The little-endian uint32 at a byte offset of a uint8 array."""
    return np.int64(uint32_at(data, offset))


@lean_jit(inline=True)
def read_i32(data: Array, offset: Any) -> Any:
    """The little-endian int32 at a byte offset of a uint8 array."""
    return np.int64(np.int32(uint32_at(data, offset)))


@lean_jit(inline=True)
def read_i64(data: Array, offset: Any) -> Any:
    """The little-endian int64 at a byte offset of a uint8 array."""
    return np.int64(uint64_at(data, offset))


@define_intrinsic
def pointer_to(typing_context: Any, address: Any) -> Any:
    """An integer address as a pointer for `numba.carray`. The caller keeps the memory alive."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


@define_intrinsic
def trailing_zeros(typing_context: Any, value: Any) -> Any:
    """The position of the lowest set bit of an int64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate
