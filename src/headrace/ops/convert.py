"""Stored values to training values in one pass: decode, mask, normalise, cast and write."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numba
import numpy as np

from headrace.base.types import Array, DType
from headrace.jit.decorators import jit
from headrace.jit.intrinsics import (
    LINE_BYTES,
    byte_swapped,
    finish_streaming,
    float_of,
    pointer_to,
    prefetch,
    stack_memory,
)
from headrace.jit.vectors import RUN
from headrace.jit.zscores import PREFETCH_BYTES, Float32Bits, write_z_scores
from headrace.ops.cast import narrowed, storage, stream_copy

# Each step runs over a block that stays in the first-level cache, so memory is crossed only once.
_BLOCK = 256
_BLOCK_BYTES = 8 * _BLOCK


@dataclasses.dataclass(frozen=True)
class Packing:
    """How stored values stand for physical ones: `stored * scale + offset`, rounded to float32.

    Attributes:
        dtype: The type of the stored values, with their byte order. It overrides an array's own.
        single: Compute in float32 and not in float64.
        missing: Stored values that mean NaN.
    """

    dtype: DType
    scale: float = 1.0
    offset: float = 0.0
    single: bool = False
    missing: tuple[float, ...] = ()

    @functools.cached_property
    def missing_bits(self) -> Array:
        """The missing values as they lie in memory, seen as unsigned integers."""
        values = [*self.missing, *(-value for value in self.missing if value == 0)]
        return np.unique(np.array(values, self.dtype).view(f"u{self.dtype.itemsize}"))


FLOAT32 = Packing(np.dtype(np.float32))


class _Planes(NamedTuple):
    """Where an array of (channels, rows, columns) with adjacent columns lies, in bytes."""

    address: int
    channel_stride: int
    row_stride: int


class _Decoding(NamedTuple):
    """The scalars of a `Packing`, in a form that a kernel can take."""

    swapped: bool
    single: bool
    scale: float
    offset: float


def unpack_into(
    out: Array,
    stored: Array,
    packing: Packing = FLOAT32,
    mean_std: Array | None = None,
    *,
    nan: float = math.nan,
    stream: bool = False,
    holes: Array | None = None,
) -> None:
    """Write the physical values of `stored` to `out`.

    Args:
        out: float32, float16 or bfloat16 (channels, rows, columns), with adjacent columns.
        stored: Of the same shape, with any strides.
        mean_std: float64 (channels, 2), each channel's mean and standard deviation. Z-scores are
            rounded to float32 after the subtraction and again after the division.
        nan: Replaces NaN in the result.
        stream: Use non-temporal stores, which suit outputs much larger than the cache.
        holes: bool (channels,), set to True for each channel that has a missing value or NaN.
    """
    if stored.shape != out.shape or (out.shape[2] > 1 and out.strides[2] != out.itemsize):
        raise ValueError(f"Cannot unpack {stored.shape} into {out.shape}, strides {out.strides}.")
    lengths = {len(array) for array in (out, mean_std, holes) if array is not None}
    if stored.itemsize != packing.dtype.itemsize or len(lengths) > 1:
        raise ValueError("The packing, statistics or holes do not belong to these values.")
    if packing.dtype.kind == "f" and stored.itemsize == 2:
        stored = stored.view(packing.dtype).astype(np.float32)
        packing = dataclasses.replace(packing, dtype=stored.dtype)
    if stored.strides[2] != stored.itemsize:
        stored = np.ascontiguousarray(stored)
    channels, rows, columns = out.shape
    if stored.strides[1] == columns * stored.itemsize and out.strides[1] == columns * out.itemsize:
        rows, columns = 1, rows * columns
    # Addresses and strides, because arrays would be compiled anew for each layout. The kernel
    # names these tuples itself, since passing named ones makes a short call 40% slower.
    _unpack(
        (channels, rows, columns),
        (stored.ctypes.data, stored.strides[0], stored.strides[1]),
        (out.ctypes.data, out.strides[0], out.strides[1]),
        _example(packing.dtype),
        _storage_example(out.dtype),
        (not packing.dtype.isnative, packing.single, packing.scale, packing.offset),
        packing.missing_bits,
        _NO_MEAN_STD if mean_std is None else mean_std,
        nan,
        stream,
        _NO_HOLES if holes is None else holes,
    )


_NO_MEAN_STD = np.empty((0, 2))
_NO_HOLES = np.empty(0, bool)
_FLOAT32_TYPE = np.zeros(1, np.float32)
_BITS_TYPE = np.zeros(1, np.uint32)


@functools.cache
def _example(dtype: DType) -> Array:
    """An empty array that tells the kernel a type."""
    return np.empty(0, np.uint8 if dtype.kind == "b" else dtype.newbyteorder("="))


@functools.cache
def _storage_example(dtype: DType) -> Array:
    return storage(np.empty(0, dtype))


@jit
def _unpack(
    shape: tuple[int, int, int],
    stored_planes: tuple[int, int, int],
    out_planes: tuple[int, int, int],
    source_type: Array,
    target_type: Array,
    scalars: tuple[bool, bool, float, float],
    missing: Array,
    mean_std: Array,
    nan: float,
    stream: bool,
    holes: Array,
) -> None:
    channels, rows, columns = shape
    source, target, decoding = _Planes(*stored_planes), _Planes(*out_planes), _Decoding(*scalars)
    # Numba counts references to arrays with atomic instructions, each of which stalls until the
    # non-temporal stores are done. It does not count arrays that are made from addresses.
    source_type, target_type = _at(0, 0, source_type), _at(0, 0, target_type)
    missing = _at(np.intp(missing.ctypes.data), missing.shape[0], missing)
    normalise = mean_std.shape[0] > 0
    is_packed = decoding.scale != 1.0 or decoding.offset != 0.0
    # Float32 is normalised straight from where it lies, even if swapped or with a missing value.
    is_float32 = source_type.itemsize == 4 and source_type.dtype.type(0.5) != 0
    is_direct = is_float32 and not is_packed and missing.shape[0] <= 1
    has_marker = is_direct and missing.shape[0] == 1
    marker = np.uint32(missing[0] if has_marker else 0)
    form = Float32Bits(is_direct and decoding.swapped, has_marker, marker, np.float32(nan))
    native = stack_memory(_BLOCK_BYTES)
    decoded = stack_memory(_BLOCK_BYTES)
    finished = stack_memory(_BLOCK_BYTES)
    for channel in range(channels):
        mean, std = (mean_std[channel, 0], mean_std[channel, 1]) if normalise else (0.0, 1.0)
        for row in range(rows):
            reading = source.address + channel * source.channel_stride + row * source.row_stride
            writing = target.address + channel * target.channel_stride + row * target.row_stride
            left = columns
            while left > 0:
                # A short first block puts all the others on whole cache lines.
                lead = -writing % LINE_BYTES // target_type.itemsize
                count = min(left, lead or _BLOCK)
                by_lines = target_type.itemsize == 4 and writing % LINE_BYTES == 0
                done, has_holes = 0, False
                if by_lines and is_direct:
                    done, has_holes = write_z_scores(
                        reading, writing, left, form, mean, std, stream
                    )
                    # Where it stops soon, it would probably do so again.
                    count = min(left, done + (_BLOCK if done < _BLOCK else RUN))
                for ahead in range(done * 4, count * source_type.itemsize, LINE_BYTES):
                    prefetch(reading + PREFETCH_BYTES + ahead)
                if not is_direct:
                    raw, values = _at(reading, count, missing), _at(decoded, count, _FLOAT32_TYPE)
                    if decoding.swapped:
                        turned = _at(native, count, missing)
                        for i in range(count):
                            turned[i] = byte_swapped(raw[i])
                    stored = _at(native if decoding.swapped else reading, count, source_type)
                    _decode(stored, is_packed, decoding, values)
                    for each in missing:
                        for i in range(count):
                            # Choosing the value itself would compile to slow masked stores.
                            values[i] *= np.float32(np.nan) if raw[i] == each else np.float32(1)
                    if by_lines:
                        done, has_holes = write_z_scores(
                            decoded, writing, count, form, mean, std, stream
                        )
                bits = _at((reading if is_direct else decoded) + done * 4, count - done, _BITS_TYPE)
                rest = _at(writing + done * 4, count - done, target_type)
                results = _at(finished, count - done, target_type) if stream else rest
                has_holes |= _finish(bits, form, normalise, mean, std, results)
                if has_holes and holes.shape[0]:
                    holes[channel] = True
                if stream:
                    stream_copy(results, rest)
                reading += count * source_type.itemsize
                writing += count * target_type.itemsize
                left -= count
    finish_streaming()


@jit(inline=True)
def has_nan(values: Array) -> bool:
    """Whether a 1-D float array holds NaN. It never stops early, so that it vectorises."""
    count = np.int32(0)
    for i in range(values.shape[0]):
        count = np.int32(count + (values[i] != values[i]))
    return bool(count)


@jit(inline=True)
def _decode(stored: Array, is_packed: bool, decoding: _Decoding, out: Array) -> None:
    scale, offset = decoding.scale, decoding.offset
    if not is_packed:
        for i in range(out.shape[0]):
            out[i] = stored[i]
    elif decoding.single:
        for i in range(out.shape[0]):
            out[i] = np.float32(stored[i]) * np.float32(scale) + np.float32(offset)
    else:
        for i in range(out.shape[0]):
            out[i] = np.float64(stored[i]) * scale + offset


@jit(inline=True)
def _finish(
    bits: Array, form: Float32Bits, normalise: bool, mean: float, std: float, out: Array
) -> bool:
    """Write the float32 values with these bits. Returns whether any was missing or NaN."""
    filler, holes = form.filler, np.int32(0)
    if normalise:
        for i in range(out.shape[0]):
            value = _value(bits[i], form)
            holes = np.int32(holes + (value != value))
            z_score = np.float32(np.float64(np.float32(np.float64(value) - mean)) / std)
            out[i] = narrowed(z_score if z_score == z_score else filler, out)
    else:
        for i in range(out.shape[0]):
            value = _value(bits[i], form)
            holes = np.int32(holes + (value != value))
            out[i] = narrowed(value if value == value else filler, out)
    return bool(holes)


@jit(inline=True)
def _value(bits: Any, form: Float32Bits) -> Any:
    value = float_of(byte_swapped(bits) if form.swapped else bits)
    return np.float32(np.nan) if form.has_marker & (bits == form.marker) else value


@jit(inline=True)
def _at(address: Any, count: int, like: Array) -> Any:
    """The `count` values of `like`'s type that start at an address."""
    return numba.carray(pointer_to(address, like), count)
