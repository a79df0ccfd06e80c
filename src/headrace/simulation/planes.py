"""In kernels: copying one channel of a frame with its axes mirrored or swapped.

A grid's rows are too short for the compiler's own vector loops, which leave a long scalar
remainder, and it cannot transpose. So values move `LANES` at a time, as LLVM's portable vectors.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from headrace.core.jit import jit
from headrace.core.types import Array

LANES = 8


@jit(inline=True)
def copy_plane(
    source: Array,
    walk: tuple[int, int, int],
    shape: tuple[int, int],
    target: Array,
    corner: int,
    pitch: int,
) -> None:
    """`target[corner + i·pitch + j] = source[first + i·down + j·right]` for (i, j) in `shape`.

    Both arrays are contiguous, 1-D and of one type. `walk` is (first, down, right). Where a side
    is no multiple of `LANES`, the last vector overlaps the one before.
    """
    (first, down, right), (height, width) = walk, shape
    if abs(right) == 1 and width >= LANES:
        for row in range(height):
            for start in range(0, width, LANES):
                column = min(start, width - LANES)
                origin, place = first + row * down + column * right, corner + row * pitch + column
                if right == 1:
                    _copy_lanes(source, origin, target, place)
                else:
                    _copy_reversed(source, origin - (LANES - 1), target, place)
    elif abs(down) == 1 and min(height, width) >= LANES:
        for start in range(0, width, LANES):
            column = min(start, width - LANES)
            for top in range(0, height, LANES):
                # The row whose values lie first in the source.
                row = min(top, height - LANES) + (0 if down == 1 else LANES - 1)
                origin, place = first + row * down + column * right, corner + row * pitch + column
                _transpose_tile(source, origin, right, target, place, down * pitch)
    else:
        for row in range(height):
            for column in range(width):
                # Unsigned indices spare the test for negative ones.
                origin = first + row * down + column * right
                target[np.uint64(corner + row * pitch + column)] = source[np.uint64(origin)]


class _Vectors:
    """Emits loads, stores and shuffles for arrays of one element type."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self._builder = builder
        self._context = context
        self._structure = context.make_array(signature.args[0])
        self._pointer = ir.VectorType(
            context.get_data_type(signature.args[0].dtype), LANES
        ).as_pointer()

    def load(self, array: Any, position: Any) -> Any:
        return self._builder.load(self._address(array, position), align=1)

    def store(self, values: Any, array: Any, position: Any) -> None:
        self._builder.store(values, self._address(array, position), align=1)

    def shuffle(self, one: Any, other: Any, lanes: list[int]) -> Any:
        mask = ir.Constant(ir.VectorType(ir.IntType(32), LANES), lanes)
        return self._builder.shuffle_vector(one, other, mask)

    def positions(self, first: Any, step: Any) -> list[Any]:
        builder = self._builder
        return [builder.add(first, builder.mul(step, step.type(lane))) for lane in range(LANES)]

    def _address(self, array: Any, position: Any) -> Any:
        data = self._structure(self._context, self._builder, array).data
        element = self._builder.gep(data, [position])
        return self._builder.bitcast(element, self._pointer)


def _lane_copier(lanes: list[int]) -> Any:
    def copy(typing_context: Any, source: Any, origin: Any, target: Any, place: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            vectors = _Vectors(context, builder, signature)
            values = vectors.load(*arguments[:2])
            vectors.store(vectors.shuffle(values, values, lanes), *arguments[2:])

        return types.void(source, types.intp, source, types.intp), generate

    return intrinsic(copy)


def _transpose(
    typing_context: Any, source: Any, origin: Any, step: Any, target: Any, place: Any, pitch: Any
) -> Any:
    """Load `LANES` vectors that are `step` apart, and store their transpose `pitch` apart."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vectors, half = _Vectors(context, builder, signature), LANES // 2
        rows = [vectors.load(arguments[0], at) for at in vectors.positions(*arguments[1:3])]
        zipped = [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]
        # Each round of interleaving moves one bit of a value's row number into its lane number.
        for _ in range(half.bit_length()):
            rows = [
                vectors.shuffle(rows[row], rows[row + half], lanes)
                for row in range(half)
                for lanes in (zipped[:LANES], zipped[LANES:])
            ]
        for values, at in zip(rows, vectors.positions(*arguments[4:]), strict=True):
            vectors.store(values, arguments[3], at)

    return types.void(source, types.intp, types.intp, source, types.intp, types.intp), generate


_copy_lanes = _lane_copier(list(range(LANES)))
_copy_reversed = _lane_copier(list(reversed(range(LANES))))
_transpose_tile: Any = intrinsic(_transpose)
