"""Little-endian words at any byte position of a uint8 array. Only kernels can call these."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from headrace.base.types import Array
from headrace.jit.decorators import lean_jit
from headrace.jit.intrinsics import define_intrinsic, float_of


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, bits: int) -> Any:
    """Where the word lies. Under NUMBA_BOUNDSCHECK, both of its ends must be inside the array."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    position = context.cast(builder, arguments[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        for end in (position, builder.add(position, position.type(bits // 8 - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.bitcast(builder.gep(array.data, [position]), ir.IntType(bits).as_pointer())


def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    bits = signature.return_type.bitwidth
    return builder.load(_pointer(context, builder, signature, arguments, bits), align=1)


@define_intrinsic
def uint32_at(typing_context: Any, data: Any, position: Any) -> Any:
    """Bytes `position` to `position + 3`."""
    return types.uint32(data, position), _load


@define_intrinsic
def uint64_at(typing_context: Any, data: Any, position: Any) -> Any:
    """Bytes `position` to `position + 7`."""
    return types.uint64(data, position), _load


@define_intrinsic
def put_uint64(typing_context: Any, data: Any, position: Any, value: Any) -> Any:
    """Set bytes `position` to `position + 7`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments, 64), align=1)

    return types.void(data, position, types.uint64), generate


@lean_jit(inline=True)
def float32_at(data: Array, position: int) -> Any:
    return float_of(uint32_at(data, position))


@lean_jit(inline=True)
def float64_at(data: Array, position: int) -> Any:
    return float_of(uint64_at(data, position))


@lean_jit(inline=True)
def unsigned(position: Any) -> Any:
    """An index that is known not to be negative, which spares Numba's test for wrapping round."""
    return np.uint64(position)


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
