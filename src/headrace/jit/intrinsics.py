"""Machine operations that Numba does not offer. Only kernels can call them."""

from __future__ import annotations

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LINE_BYTES = 64

# Larger outputs get non-temporal stores, since they would evict all else from the CPU's cache.
STREAMING_BYTES = 1 << 22

_INTO_OUTER_CACHES, _INTO_EVERY_CACHE = 2, 3


def define_intrinsic(function: Any) -> Any:
    """Numba's `intrinsic`, typed so that mypy lets kernels call it without the typing context."""
    return intrinsic(function)


@define_intrinsic
def bits_of(typing_context: Any, value: Any) -> Any:
    """The bits of a float32 as uint32, or of a float64 as uint64."""
    result = {types.float32: types.uint32, types.float64: types.uint64}[value]
    return result(value), _bit_cast


@define_intrinsic
def float_of(typing_context: Any, bits: Any) -> Any:
    """The float32 with the bits of a uint32, or the float64 with those of a uint64."""
    result = {types.uint32: types.float32, types.uint64: types.float64}[bits]
    return result(bits), _bit_cast


def _bit_cast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


@define_intrinsic
def byte_swapped(typing_context: Any, value: Any) -> Any:
    """An integer of 1 to 8 bytes with its bytes reversed, in the same type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return arguments[0] if value.bitwidth == 8 else builder.bswap(arguments[0])

    return value(value), generate


@define_intrinsic
def trailing_zeros(typing_context: Any, value: Any) -> Any:
    """The position of an integer's lowest set bit, in the same type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return value(value), generate


@define_intrinsic
def fused_multiply_add(typing_context: Any, first: Any, second: Any, addend: Any) -> Any:
    """`first * second + addend` in float32, rounded once."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float32(types.float32, types.float32, types.float32), generate


@define_intrinsic
def copy_line(typing_context: Any, target: Any, source: Any) -> Any:
    """Copy 64 bytes between any addresses."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = load_line(builder, arguments[1])
        builder.store(line, builder.inttoptr(arguments[0], line.type.as_pointer()), align=1)

    return types.void(types.intp, types.intp), generate


@define_intrinsic
def stream_line(typing_context: Any, target: Any, source: Any) -> Any:
    """Copy 64 bytes with a non-temporal store. The address `target` must be a multiple of 64.

    A processor without such stores gets ordinary ones. Call `finish_streaming` afterwards.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        stream_vector(builder, load_line(builder, arguments[1]), arguments[0])

    return types.void(types.intp, types.intp), generate


def load_line(builder: Any, address: Any) -> Any:
    """Emit a load of the 64 bytes at any address, as a SIMD vector."""
    line = ir.VectorType(ir.IntType(8), LINE_BYTES).as_pointer()
    return builder.load(builder.inttoptr(address, line), align=1)


def stream_vector(builder: Any, values: Any, address: Any) -> None:
    """Emit a non-temporal store of a SIMD vector of 64 bytes."""
    pointer = builder.inttoptr(address, values.type.as_pointer())
    store = builder.store(values, pointer, align=LINE_BYTES)
    store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))


@define_intrinsic
def finish_streaming(typing_context: Any) -> Any:
    """Make this thread's non-temporal stores visible to other threads."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


@define_intrinsic
def pointer_to(typing_context: Any, address: Any, like: Any) -> Any:
    """An address as a pointer, for `numba.carray`. The caller keeps the memory alive.

    Args:
        like: An array of the element type, or that type, such as `np.uint8`.
    """
    pointer = types.CPointer(like.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(types.intp, like), generate


@define_intrinsic
def stack_memory(typing_context: Any, size: Any) -> Any:
    """The address of `size` bytes, a constant, that start on a cache line and last for the call."""
    if not isinstance(size, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        with builder.goto_entry_block():
            memory = builder.alloca(ir.ArrayType(ir.IntType(8), size.literal_value))
        memory.align = LINE_BYTES
        return builder.ptrtoint(memory, context.get_value_type(types.intp))

    return types.intp(size), generate


@define_intrinsic
def prefetch(typing_context: Any, address: Any) -> Any:
    """Start loading the cache line at an address, which need not be a valid one."""
    return types.void(types.intp), functools.partial(_prefetch, _INTO_EVERY_CACHE)


@define_intrinsic
def prefetch_later(typing_context: Any, address: Any) -> Any:
    """`prefetch` into the second-level cache, which can wait for more lines at a time."""
    return types.void(types.intp), functools.partial(_prefetch, _INTO_OUTER_CACHES)


def _prefetch(locality: int, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
    kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for_reading, of_data = word(0), word(1)
    target = builder.inttoptr(arguments[0], pointer)
    builder.call(function, [target, for_reading, word(locality), of_data])
