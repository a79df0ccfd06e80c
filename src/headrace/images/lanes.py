"""Operations on runs of bytes that LLVM does not find by itself. For use inside kernels only.

Each takes C-contiguous arrays of any shape with flat positions in them, and checks those when
Numba checks bounds. The code is portable: LLVM lowers it to whatever the processor has.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from headrace.ops.bits import define_intrinsic

RUN = 16
SUM_LANES = 32
WEIGHT_BITS = 22

_BYTE = ir.IntType(8)
_WORD = ir.IntType(32)


class _Memory:
    """Emits vector loads and stores for one array argument."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        if kind.layout != "C":
            raise TypeError(f"Flat positions need a C-contiguous array; got {kind}.")
        self._context, self._builder = context, builder
        self._array = context.make_array(kind)(context, builder, value)
        self._element = context.get_data_type(kind.dtype)

    def load(self, position: Any, lanes: int) -> Any:
        return self._builder.load(self._pointer(position, lanes), align=1)

    def store(self, position: Any, values: Any) -> None:
        self._builder.store(values, self._pointer(position, values.type.count), align=1)

    def address(self, position: Any, count: Any) -> Any:
        builder = self._builder
        if self._context.enable_boundscheck:
            last = builder.sub(builder.add(position, count), count.type(1))
            for end in (position, last):
                cgutils.do_boundscheck(self._context, builder, end, self._array.nitems)
        return builder.gep(self._array.data, [position])

    def _pointer(self, position: Any, lanes: int) -> Any:
        start = self.address(position, position.type(lanes))
        return self._builder.bitcast(start, ir.VectorType(self._element, lanes).as_pointer())


def _unpack(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    return [
        _Memory(context, builder, kind, value) if isinstance(kind, types.Array) else value
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def _words(values: list[int]) -> Any:
    return ir.Constant(ir.VectorType(_WORD, len(values)), values)


@define_intrinsic
def copy_span(
    typing_context: Any, source: Any, start: Any, target: Any, place: Any, count: Any
) -> Any:
    """`memcpy` of one or more bytes. A loop is as fast, but slow to compile."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, start, target, place, count = _unpack(context, builder, signature, arguments)
        ends = target.address(place, count), source.address(start, count)
        cgutils.raw_memcpy(builder, *ends, count, 1)

    return types.void(source, types.intp, target, types.intp, types.intp), generate


@define_intrinsic
def fill_span(typing_context: Any, target: Any, place: Any, count: Any, level: Any) -> Any:
    """`memset` of one or more bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, place, count, level = _unpack(context, builder, signature, arguments)
        cgutils.memset(builder, target.address(place, count), count, level)

    return types.void(target, types.intp, types.intp, types.uint8), generate


@define_intrinsic
def reverse_run(typing_context: Any, source: Any, start: Any, target: Any, place: Any) -> Any:
    """Copy `RUN` bytes from `start` in `source` to `place` in `target`, in reverse order."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, start, target, place = _unpack(context, builder, signature, arguments)
        run = source.load(start, RUN)
        target.store(place, builder.shuffle_vector(run, run, _words(list(reversed(range(RUN))))))

    return types.void(source, types.intp, target, types.intp), generate


@define_intrinsic
def transpose_tile(
    typing_context: Any, source: Any, start: Any, stride: Any, target: Any, place: Any, step: Any
) -> Any:
    """Transpose `RUN` rows of `RUN` bytes, `stride` apart, into rows that lie `step` apart."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, start, stride, target, place, step = _unpack(context, builder, signature, arguments)
        rows = []
        for _ in range(RUN):
            rows.append(source.load(start, RUN))
            start = builder.add(start, stride)
        half = RUN // 2
        zipped = [lane + side for lane in range(RUN) for side in (0, RUN)]
        halves = _words(zipped[:RUN]), _words(zipped[RUN:])
        # Each perfect shuffle moves one bit of the row number into the column number.
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(*pair, lanes) for pair in pairs for lanes in halves]
        for row in rows:
            target.store(place, row)
            place = builder.add(place, step)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate


@define_intrinsic
def weighted_rows(
    typing_context: Any,
    source: Any,
    start: Any,
    stride: Any,
    weights: Any,
    first: Any,
    count: Any,
    target: Any,
    place: Any,
) -> Any:
    """Store the rounded, weighted sum of `count` rows of `SUM_LANES` bytes, `stride` apart.

    The weights are int32 with `WEIGHT_BITS` fraction bits, from position `first` on.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        unpacked = _unpack(context, builder, signature, arguments)
        source, start, stride, weights, first, count, target, place = unpacked
        total = cgutils.alloca_once_value(builder, _words([1 << (WEIGHT_BITS - 1)] * SUM_LANES))
        with cgutils.for_range(builder, count) as loop:
            row = source.load(builder.add(start, builder.mul(loop.index, stride)), SUM_LANES)
            weight = weights.load(builder.add(first, loop.index), 1)
            weight = builder.shuffle_vector(weight, weight, _words([0] * SUM_LANES))
            product = builder.mul(builder.zext(row, weight.type), weight)
            builder.store(builder.add(builder.load(total), product), total)
        levels = builder.lshr(builder.load(total), _words([WEIGHT_BITS] * SUM_LANES))
        white = _words([255] * SUM_LANES)
        levels = builder.select(builder.icmp_unsigned("<", levels, white), levels, white)
        target.store(place, builder.trunc(levels, ir.VectorType(_BYTE, SUM_LANES)))

    whole = types.intp
    return types.void(source, whole, whole, weights, whole, whole, target, whole), generate
