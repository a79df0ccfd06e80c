"""COSMO's rule for the cells of a pressure level that lie below the ground."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import jit
from headrace.jit.intrinsics import pointer_to, stack_memory

# Independent partial sums, which the processor can add side by side without reordering any.
_LANES = 64
_SUMS_BYTES = 8 * _LANES


@jit
def fill_levels(levels: Array) -> None:
    """Give each level's NaN cells those of the level before, times the ratio of their means.

    `levels` is float32 (levels, cells). Means leave NaN out; that of the level before is taken
    once it has been filled.
    """
    for index in range(1, levels.shape[0]):
        level, previous = levels[index], levels[index - 1]
        mean, count = _mean(level)
        if count < level.shape[0]:
            ratio = mean / _mean(previous)[0]
            for cell in range(level.shape[0]):
                filled = np.float32(previous[cell] * ratio)
                level[cell] = level[cell] if level[cell] == level[cell] else filled


@jit
def _mean(values: Array) -> tuple[Any, Any]:
    """The mean of the values that are not NaN, and their number."""
    # On the stack and in loops of a fixed length, the sums stay in registers.
    sums = numba.carray(pointer_to(stack_memory(_SUMS_BYTES), np.float64), _LANES)
    counts = numba.carray(pointer_to(stack_memory(_SUMS_BYTES), np.int32), _LANES)
    for lane in range(_LANES):
        sums[lane] = counts[lane] = 0
    whole = values.shape[0] // _LANES * _LANES
    for start in range(0, whole, _LANES):
        for lane in range(_LANES):
            _add(values[np.uintp(start + lane)], sums, counts, lane)
    for cell in range(whole, values.shape[0]):
        _add(values[cell], sums, counts, cell - whole)
    total, count = 0.0, 0.0
    for lane in range(_LANES):
        total += sums[lane]
        count += counts[lane]
    return total / count, count


@jit(inline=True)
def _add(value: Any, sums: Array, counts: Array, lane: int) -> None:
    sums[lane] += value if value == value else np.float32(0)
    counts[lane] += value == value
