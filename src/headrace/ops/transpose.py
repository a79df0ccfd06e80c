"""Transposing in vector registers. For use inside kernels only."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from headrace.ops.bits import define_intrinsic

BLOCK = 16
"""The side of the squares that are transposed: one cache line of float32."""


@define_intrinsic
def transpose_block(
    typing_context: Any, source: Any, start: Any, step: Any, target: Any, corner: Any, width: Any
) -> Any:
    """`target[corner + i * width + j] = source[start + j * step + i]` for i and j below BLOCK.

    Both are flat. `target` is float32, and `source` that or integers.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def pointers(kind: Any, array: Any, first: Any, stride: Any) -> list[Any]:
            array = context.make_array(kind)(context, builder, array)
            vector = ir.VectorType(context.get_data_type(kind.dtype), BLOCK)
            starts = [builder.add(first, builder.mul(stride, stride.type(n))) for n in range(BLOCK)]
            if context.enable_boundscheck:
                for position in (starts[0], starts[-1]):
                    for end in (position, builder.add(position, position.type(BLOCK - 1))):
                        cgutils.do_boundscheck(context, builder, end, array.nitems)
            return [
                builder.bitcast(builder.gep(array.data, [position]), vector.as_pointer())
                for position in starts
            ]

        rows = [builder.load(pointer, align=1) for pointer in pointers(source, *arguments[:3])]
        if source.dtype != types.float32:
            convert = builder.sitofp if source.dtype.signed else builder.uitofp
            rows = [convert(row, ir.VectorType(ir.FloatType(), BLOCK)) for row in rows]
        for row, pointer in zip(
            _transposed(builder, rows), pointers(target, *arguments[3:]), strict=True
        ):
            builder.store(row, pointer, align=4)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    half, lanes_type = BLOCK // 2, ir.VectorType(ir.IntType(32), BLOCK)
    interleaves = [
        ir.Constant(lanes_type, [lane + side for lane in lanes for side in (0, BLOCK)])
        for lanes in (range(half), range(half, BLOCK))
    ]
    # Each round rotates the bits of (row, lane) by one, so log2(BLOCK) rounds swap the two.
    for _ in range(half.bit_length()):
        rows = [
            builder.shuffle_vector(rows[row], rows[row + half], interleave)
            for row in range(half)
            for interleave in interleaves
        ]
    return rows
