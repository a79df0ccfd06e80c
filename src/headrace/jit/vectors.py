"""SIMD code for what LLVM does not vectorise by itself, such as short rows and shuffles.

A function under `vector_code` runs once, when a kernel that calls it is compiled, and what it
does with its arguments becomes that kernel's code. The code is portable: LLVM lowers it to
whatever the processor has.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from headrace.jit.intrinsics import LINE_BYTES, define_intrinsic, stream_vector

RUN = 16
BYTE, WORD, LONG, FLOAT = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()


class Lanes:
    """A number or a SIMD vector in a kernel. Integers are signed and wrap; bytes are unsigned.

    The right side of an operator may be a constant, or a number beside a vector.
    """

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder = builder
        self.value = value

    def __len__(self) -> int:
        return int(self.value.type.count)

    def __add__(self, other: Any) -> Lanes:
        return self._apply("add", "fadd", other)

    def __sub__(self, other: Any) -> Lanes:
        return self._apply("sub", "fsub", other)

    def __mul__(self, other: Any) -> Lanes:
        return self._apply("mul", "fmul", other)

    def __truediv__(self, other: Any) -> Lanes:
        return self._with(self.builder.fdiv(self.value, self._alike(other)))

    def __or__(self, other: Any) -> Lanes:
        return self._with(self.builder.or_(self.value, self._alike(other)))

    def __and__(self, other: Any) -> Lanes:
        return self._with(self.builder.and_(self.value, self._alike(other)))

    def __invert__(self) -> Lanes:
        return self._with(self.builder.not_(self.value))

    def __rshift__(self, bits: int) -> Lanes:
        return self._with(self.builder.ashr(self.value, self._alike(bits)))

    def times_plus(self, factor: Any, addend: Any) -> Lanes:
        """`self * factor + addend` in a float vector, rounded once."""
        kind = ir.FunctionType(self.value.type, [self.value.type] * 3)
        fma = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.fma.v{len(self)}f32")
        return self._with(self.builder.call(fma, [self.value, *map(self._alike, (factor, addend))]))

    def equals(self, other: Any) -> Lanes:
        """Compare integers, giving a truth value for each lane."""
        return self._with(self.builder.icmp_signed("==", self.value, self._alike(other)))

    def differs(self, other: Any) -> Lanes:
        """Compare floats, giving a truth value for each lane. It is true for NaN."""
        return self._with(self.builder.fcmp_unordered("!=", self.value, self._alike(other)))

    def is_nearer_zero(self, limit: Any) -> Lanes:
        """Whether each float lies strictly between `-limit` and `limit`."""
        size = (self.viewed(WORD) & 0x7FFFFFFF).viewed(FLOAT)
        return self._with(self.builder.fcmp_ordered("<", size.value, self._alike(limit)))

    def any(self) -> Any:
        """Whether one of these truth values is true, as LLVM's own bit."""
        bits = ir.IntType(len(self))
        return self.builder.icmp_unsigned("!=", self.builder.bitcast(self.value, bits), bits(0))

    def viewed(self, element: Any) -> Lanes:
        """The same bits as a vector of another type."""
        lanes = len(self) * _bits_in(self._element) // _bits_in(element)
        return self._with(self.builder.bitcast(self.value, ir.VectorType(element, lanes)))

    def clip(self, low: int, high: int) -> Lanes:
        """These integers, clamped to the range from `low` to `high`."""
        value = self.value
        for sign, bound in (("<", self._alike(low)), (">", self._alike(high))):
            value = self.builder.select(self.builder.icmp_signed(sign, value, bound), bound, value)
        return self._with(value)

    def to(self, element: Any, *, unsigned: bool = False) -> Lanes:
        """Convert each lane to an integer type or to `FLOAT`. Floats must be whole numbers."""
        own, kind = self._element, self.value.type
        unsigned = unsigned or own == BYTE
        if own == element:
            return self
        if own == FLOAT:
            name = "fptosi"
        elif element == FLOAT:
            name = "uitofp" if unsigned else "sitofp"
        else:
            name = "trunc" if element.width < own.width else "zext" if unsigned else "sext"
        result = ir.VectorType(element, len(self)) if isinstance(kind, ir.VectorType) else element
        return self._with(getattr(self.builder, name)(self.value, result))

    def pick(self, lanes: Sequence[int], other: Lanes | None = None) -> Lanes:
        """Shuffle the numbered lanes into a new vector. Those of `other` come after its own."""
        numbers = ir.Constant(ir.VectorType(WORD, len(lanes)), list(lanes))
        second = self if other is None else other
        return self._with(self.builder.shuffle_vector(self.value, second.value, numbers))

    def look_up(self, lanes: Lanes) -> Lanes:
        """Shuffle by lane numbers that are known only at run time. Each must be in range."""
        builder, result = self.builder, self.value
        for lane in map(WORD, range(len(self))):
            picked = builder.extract_element(self.value, builder.extract_element(lanes.value, lane))
            result = builder.insert_element(result, picked, lane)
        return self._with(result)

    def reversed(self) -> Lanes:
        """Its lanes from the last to the first."""
        return self.pick(range(len(self) - 1, -1, -1))

    def choose(self, chosen: Any, otherwise: Lanes) -> Lanes:
        """`chosen` where these truth values are true, and `otherwise` elsewhere."""
        values = otherwise._alike(chosen), otherwise.value
        return self._with(self.builder.select(self.value, *values))

    def fold(self, first: Any, step: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
        """Run `value = step(value, position)` this many times, starting with a constant."""
        value = cgutils.alloca_once_value(self.builder, first)
        with cgutils.for_range(self.builder, self.value) as loop:
            after = step(self._with(self.builder.load(value)), self._with(loop.index))
            self.builder.store(after.value, value)
        return self._with(self.builder.load(value))

    @property
    def _element(self) -> Any:
        return getattr(self.value.type, "element", self.value.type)

    def _with(self, value: Any) -> Lanes:
        return Lanes(self.builder, value)

    def _apply(self, for_integers: str, for_floats: str, other: Any) -> Lanes:
        name = for_integers if isinstance(self._element, ir.IntType) else for_floats
        return self._with(getattr(self.builder, name)(self.value, self._alike(other)))

    def _alike(self, other: Any) -> Any:
        value = other.value if isinstance(other, Lanes) else self._element(other)
        if value.type == self.value.type:
            return value
        first = self.builder.insert_element(self.value.type(ir.Undefined), value, WORD(0))
        return self._with(first).pick([0] * len(self)).value


def _bits_in(element: Any) -> int:
    return 32 if element == FLOAT else int(element.width)


class Memory:
    """A C-contiguous array, indexed by flat positions. NUMBA_BOUNDSCHECK checks them too."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        if kind.layout != "C":
            raise TypeError(f"Flat positions need a C-contiguous array; got {kind}.")
        self._context, self._builder = context, builder
        self._array = context.make_array(kind)(context, builder, value)
        self.element = context.get_data_type(kind.dtype)
        self.is_unsigned = not getattr(kind.dtype, "signed", True)
        self.itemsize = context.get_abi_sizeof(self.element)

    def __getitem__(self, position: Lanes) -> Lanes:
        return Lanes(self._builder, self._builder.load(self.address(position, 1)))

    def __setitem__(self, position: Lanes, value: Lanes) -> None:
        self._builder.store(value.value, self.address(position, 1))

    def load(self, position: Lanes, lanes: int) -> Lanes:
        """A SIMD vector of the elements from `position` on."""
        return Lanes(self._builder, self._builder.load(self._pointer(position, lanes), align=1))

    def store(self, position: Lanes, values: Lanes) -> None:
        """Set the elements from `position` on, converting `values` to their type."""
        pointer = self._pointer(position, len(values))
        self._builder.store(values.to(self.element).value, pointer, align=1)

    def store_line(self, position: Lanes, line: Lanes, stream: Lanes | None = None) -> None:
        """Write the 64 bytes from `position` on, as `store_line` does. `line` has this dtype."""
        address = self._builder.ptrtoint(self.address(position, len(line)), LONG)
        store_line(Lanes(self._builder, address), line, stream)

    def address(self, position: Lanes, count: Lanes | int) -> Any:
        """The pointer to `count` elements."""
        if self._context.enable_boundscheck:
            for end in (position, position + count - 1):
                cgutils.do_boundscheck(self._context, self._builder, end.value, self._array.nitems)
        return self._builder.gep(self._array.data, [position.value])

    def _pointer(self, position: Lanes, lanes: int) -> Any:
        kind = ir.VectorType(self.element, lanes).as_pointer()
        return self._builder.bitcast(self.address(position, lanes), kind)


def vector_code(emit: Callable[..., None]) -> Any:
    """Let kernels call `emit`, which gets each array as `Memory` and each number as `Lanes`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit(
            *(
                Memory(context, builder, kind, value)
                if isinstance(kind, types.Array)
                else Lanes(builder, value)
                for kind, value in zip(signature.args, arguments, strict=True)
            )
        )

    def typed(typing_context: Any, *kinds: Any) -> Any:
        widened = (types.intp if isinstance(kind, types.Integer) else kind for kind in kinds)
        return types.void(*widened), generate

    # Numba passes arguments as the signature names them.
    first = inspect.Parameter("typing_context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = [first, *inspect.signature(emit).parameters.values()]
    vars(typed)["__signature__"] = inspect.Signature(parameters)
    typed.__name__, typed.__doc__ = emit.__name__, emit.__doc__
    return define_intrinsic(typed)


def store_line(address: Lanes, line: Lanes, stream: Lanes | None = None) -> None:
    """Write 64 bytes with a non-temporal store, or with ordinary ones if `stream` is false."""
    builder, half = line.builder, len(line) // 2
    condition = cgutils.true_bit if stream is None else stream.value
    with builder.if_else(condition) as (non_temporal, ordinary):
        with non_temporal:
            stream_vector(builder, line.value, address.value)
        with ordinary:
            # LLVM would merge two like stores into one ordinary store, so this one is in halves.
            for part in range(2):
                values = line.pick(range(part * half, (part + 1) * half)).value
                start = (address + part * LINE_BYTES // 2).value
                builder.store(values, builder.inttoptr(start, values.type.as_pointer()), align=1)


def filled(element: Any, lanes: int, value: float) -> Any:
    """A constant SIMD vector, for `Lanes.fold`."""
    return ir.VectorType(element, lanes)(value)


def joined(parts: Sequence[Lanes]) -> Lanes:
    """Concatenate equally long SIMD vectors, whose number is a power of two."""
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [first.pick(range(2 * len(first)), second) for first, second in pairs]
    return parts[0]


def transposed(rows: Sequence[Lanes]) -> list[Lanes]:
    """The columns of a square of SIMD vectors, whose side is a power of two."""
    side, half = len(rows), len(rows) // 2
    zipped = [lane + other for lane in range(side) for other in (0, side)]
    # Each perfect shuffle moves one bit of the row number into the column number.
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [a.pick(lanes, b) for a, b in pairs for lanes in (zipped[:side], zipped[side:])]
    return list(rows)


@vector_code
def copy_span(source: Memory, start: Lanes, target: Memory, place: Lanes, count: Lanes) -> None:
    """`memcpy` of one or more elements. A loop is as fast, but slow to compile."""
    ends = target.address(place, count), source.address(start, count)
    cgutils.raw_memcpy(count.builder, *ends, count.value, source.itemsize)


@vector_code
def fill_span(target: Memory, place: Lanes, count: Lanes, level: Lanes) -> None:
    """`memset` of one or more elements."""
    size = count * target.itemsize
    cgutils.memset(count.builder, target.address(place, count), size.value, level.to(BYTE).value)


@define_intrinsic
def nonzero_mask(typing_context: Any, values: Any, first: Any) -> Any:
    """An int64 whose bit i tells whether the integer `values[first + i]` is other than zero.

    From a loop, LLVM would make shifts and sums that take several times as long as this comparison.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = Memory(context, builder, values, arguments[0])
        group = memory.load(Lanes(builder, arguments[1]), 64).value
        return builder.bitcast(builder.icmp_unsigned("!=", group, group.type(None)), LONG)

    return types.int64(values, types.intp), generate


def run_copier(length: int, *, reverse: bool = False) -> Any:
    """Make `copy(source, start, target, place)`, with which a kernel copies `length` elements."""

    @vector_code
    def copy(source: Memory, start: Lanes, target: Memory, place: Lanes) -> None:
        run = source.load(start, length)
        target.store(place, run.reversed() if reverse else run)

    return copy


def tile_transposer(side: int) -> Any:
    """Make `transpose(source, start, stride, target, place, step)`, for kernels to call.

    It sets `target[place + i * step + j] = source[start + j * stride + i]` for i and j below
    `side`, a power of two. Integers are converted to the target's type.
    """

    @vector_code
    def transpose(
        source: Memory, start: Lanes, stride: Lanes, target: Memory, place: Lanes, step: Lanes
    ) -> None:
        stored = (source.load(start + stride * row, side) for row in range(side))
        rows = [row.to(target.element, unsigned=source.is_unsigned) for row in stored]
        for number, column in enumerate(transposed(rows)):
            target.store(place + step * number, column)

    return transpose


copy_run, reverse_run = run_copier(RUN), run_copier(RUN, reverse=True)
transpose_tile = tile_transposer(RUN)
