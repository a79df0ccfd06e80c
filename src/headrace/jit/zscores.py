"""SIMD z-scores in float32 arithmetic, with the bits that float64 statistics give.

A z-score is `float32(float32(value - mean) / std)`, each step computed in float64. The
conversions make that twice as slow as memory. Here each step is computed twice in float32, a
little below and a little above its true result. Rounding keeps order, so where both round to the
same number, so does the true result. Where they do not, the caller computes it in float64.

On AVX2 this takes 0.6 to 0.8 of the plain loop's time. Time it through a loader: it is slower
than that loop if its output lies just after its input modulo 4 KiB, as two new NumPy arrays may.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from headrace.jit.decorators import helper
from headrace.jit.intrinsics import LINE_BYTES, bits_of, define_intrinsic, load_line, prefetch
from headrace.jit.vectors import FLOAT, RUN, WORD, Lanes, store_line

# The processor does not prefetch by itself while it computes, or across pages.
PREFETCH_BYTES = 4096

# The small part of either step is off by under six float32 roundings, and this is eight.
_MARGIN = 2.0**-21
# With statistics in this range no sum overflows, and small parts keep their digits unless a
# difference is under `_LEAST` standard deviations. From a mean that is no float32, none is.
_LEAST, _MOST = 2.0**-100, 2.0**40
_LEAST_STD = _LEAST_MEAN_IN_STDS = 2.0**-24

_SWAPPED_BYTES = [byte ^ 3 for byte in range(LINE_BYTES)]


class Float32Bits(NamedTuple):
    """How uint32 bits are read as a float32.

    Attributes:
        swapped: Whether their byte order is the other one.
        marker: The uint32, as stored, that means a missing value if `has_marker`.
        filler: The float32 that is written for a missing value and for NaN.
    """

    swapped: bool
    has_marker: bool
    marker: Any
    filler: Any


@helper
def write_z_scores(
    source: int, target: int, count: int, form: Float32Bits, mean: float, std: float, stream: bool
) -> tuple[int, bool]:
    """In a kernel: write the float32 z-scores of up to `count` float32 values.

    It works by whole cache lines, and stops at one that has an extreme value, or a result too near
    a tie. That is one line in a thousand if the mean is a hundred standard deviations.

    Args:
        source, target: The addresses of the values and of the results.
        mean, std: The statistics in float64. If they are extreme, nothing is written.
        stream: Use non-temporal stores. `target` must then start a cache line.

    Returns:
        How many were written, and whether one of those was missing or NaN.
    """
    high = np.float32(mean)
    is_unchanged, is_short = bits_of(mean) == 0 and std == 1, high == mean
    least_mean = 0.0 if is_short else _LEAST_MEAN_IN_STDS * std
    if not (_LEAST_STD <= std <= _MOST and least_mean <= abs(mean) <= _MOST):
        return 0, False
    # Kept below the reciprocal, so that both its parts are positive and far from zero.
    factor = np.float32((1 - _MARGIN / 2) / std)
    rest = 1 / std - factor
    factors = factor, np.float32(rest * (1 - _MARGIN)), np.float32(rest * (1 + _MARGIN))
    short_mean = (high, np.float32(_LEAST * std), *factors)
    long_mean = (high, np.float32(mean - high), *factors)
    done, has_holes = 0, False
    while done + RUN <= count:
        place = source + 4 * done, target + 4 * done
        prefetch(source + 4 * done + PREFETCH_BYTES)
        if is_unchanged:
            is_written, has_hole = _write_unchanged(place, form, stream, ())
        elif is_short:
            is_written, has_hole = _write_from_short_mean(place, form, stream, short_mean)
        else:
            is_written, has_hole = _write_from_long_mean(place, form, stream, long_mean)
        if not is_written:
            break
        done += RUN
        has_holes |= has_hole
    return done, has_holes


def _line_writer(compute: Callable[..., tuple[Lanes, Lanes]]) -> Any:
    """Make an intrinsic that writes a cache line if it is sure of the results.

    The intrinsic returns whether it did, and whether the line has missing values.
    `compute(values, *figures)` gives the results and the lanes in doubt, which include any NaN.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not _has_fused_multiply_add(context):
            return context.get_constant_null(signature.return_type)
        place, form, stream, figures = arguments
        source, target = _members(builder, place)
        swapped, has_marker, marker, filler = _members(builder, form)
        stored = Lanes(builder, load_line(builder, source.value))
        values = swapped.choose(stored.pick(_SWAPPED_BYTES), stored).viewed(FLOAT)
        results, in_doubt = compute(values, *_members(builder, figures))
        is_missing = stored.viewed(WORD).equals(marker) & has_marker
        plain = results.value, cgutils.true_bit, cgutils.false_bit
        slots = [cgutils.alloca_once_value(builder, value) for value in plain]
        with builder.if_then((in_doubt | is_missing).any(), likely=False):
            is_hole = is_missing | values.differs(values)
            is_sure = builder.not_((in_doubt & ~is_hole).any())
            mended = is_hole.choose(filler, results).value, is_sure, is_hole.any()
            for value, slot in zip(mended, slots, strict=True):
                builder.store(value, slot)
        line, is_sure, has_hole = map(builder.load, slots)
        with builder.if_then(is_sure, likely=True):
            store_line(target, Lanes(builder, line), Lanes(builder, stream))
        return context.make_tuple(builder, signature.return_type, [is_sure, has_hole])

    def typed(typing_context: Any, place: Any, form: Any, stream: Any, figures: Any) -> Any:
        return types.UniTuple(types.boolean, 2)(place, form, stream, figures), generate

    return define_intrinsic(typed)


@_line_writer
def _write_unchanged(values: Lanes) -> tuple[Lanes, Lanes]:
    return values, values.differs(values)


@_line_writer
def _write_from_short_mean(
    values: Lanes, mean: Lanes, least: Lanes, *factors: Lanes
) -> tuple[Lanes, Lanes]:
    """The mean is a float32, so subtracting it in float64 would round no differently."""
    centred = values - mean
    z_scores, in_doubt = _divided(centred, *factors)
    return z_scores, in_doubt | (centred.is_nearer_zero(least) & centred.differs(0))


@_line_writer
def _write_from_long_mean(
    values: Lanes, high: Lanes, low: Lanes, *factors: Lanes
) -> tuple[Lanes, Lanes]:
    """The mean is `high + low`."""
    # Knuth's two-sum: `near + lost` is exactly `values - high`.
    near = values - high
    taken = near - values
    lost = (values - (near - taken)) - (taken + high)
    # Where these two cancel, the margin is too narrow, but then the sum is far from any tie.
    small = lost - low
    centred, other = (small.times_plus(1 + side * _MARGIN, near) for side in (-1, 1))
    z_scores, in_doubt = _divided(centred, *factors)
    return z_scores, in_doubt | centred.differs(other)


def _divided(values: Lanes, factor: Lanes, less: Lanes, more: Lanes) -> tuple[Lanes, Lanes]:
    """Divide by a number whose reciprocal lies between `factor + less` and `factor + more`."""
    smaller, larger = (values.times_plus(factor, values * rest) for rest in (less, more))
    return smaller, smaller.differs(larger)


def _members(builder: Any, values: Any) -> list[Lanes]:
    return [Lanes(builder, value) for value in cgutils.unpack_tuple(builder, values)]


def _has_fused_multiply_add(context: Any) -> bool:
    """Without the instruction, LLVM would call the C library for each value."""
    machine, _, features = context.codegen().magic_tuple()
    return "+fma" in features.split(",") or machine.startswith(("aarch64", "arm64"))
