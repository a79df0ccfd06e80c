"""COSMO's rule for the cells of a pressure level that lie below the ground."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core.jit import jit
from headrace.core.types import Array

# Independent partial sums, which the processor can add side by side without reordering any.
_LANES = 64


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
    sums, counts = np.zeros(_LANES), np.zeros(_LANES, np.int32)
    for start in range(0, values.shape[0], _LANES):
        block = values[start : start + _LANES]
        for lane in range(block.shape[0]):
            value = block[lane]
            sums[lane] += value if value == value else np.float32(0)
            counts[lane] += value == value
    total, count = 0.0, 0.0
    for lane in range(_LANES):
        total += sums[lane]
        count += counts[lane]
    return total / count, count
