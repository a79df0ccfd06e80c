"""Transposing in vector registers. For use inside kernels only."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from headrace.core.jit import jit
from headrace.core.types import Array

BLOCK = 16
"""The side of the squares that are transposed: one cache line of float32."""


@jit(inline=True)
def transpose_strip(strip: Array, plane: Array, column: int) -> None:
    """In a kernel: `plane[:, column : column + BLOCK] = strip.T`.

    Both are C-contiguous float32: `strip` is (BLOCK, n) and `plane` (n, width), where n is a
    multiple of BLOCK.
    """
    strip_address, strip_stride = strip.ctypes.data, strip.strides[0]
    plane_address, plane_stride = plane.ctypes.data, plane.strides[0]
    for row in range(0, plane.shape[0], BLOCK):
        source = strip_address + row * strip.itemsize
        target = plane_address + row * plane_stride + column * plane.itemsize
        _transpose_block(source, strip_stride, target, plane_stride)


def _type_transpose_block(
    typing_context: Any, source: Any, source_stride: Any, target: Any, target_stride: Any
) -> Any:
    """Transpose a square of 4-byte values between two addresses. Strides are in bytes."""
    return types.void(types.intp, types.intp, types.intp, types.intp), _generate_transpose


def _generate_transpose(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    source, source_stride, target, target_stride = arguments
    vector = ir.VectorType(ir.IntType(32), BLOCK)

    def row_pointer(start: Any, stride: Any, row: int) -> Any:
        address = builder.add(start, builder.mul(stride, stride.type(row)))
        return builder.inttoptr(address, vector.as_pointer())

    half = BLOCK // 2
    interleaves = [
        ir.Constant(vector, [lane + side for lane in lanes for side in (0, BLOCK)])
        for lanes in (range(half), range(half, BLOCK))
    ]
    rows = [builder.load(row_pointer(source, source_stride, row), align=4) for row in range(BLOCK)]
    # Each round rotates the bits of (row, lane) by one, so log2(BLOCK) rounds swap the two.
    for _ in range(half.bit_length()):
        rows = [
            builder.shuffle_vector(rows[row], rows[row + half], interleave)
            for row in range(half)
            for interleave in interleaves
        ]
    for row, values in enumerate(rows):
        builder.store(values, row_pointer(target, target_stride, row), align=4)


_transpose_block: Any = intrinsic(_type_transpose_block)
