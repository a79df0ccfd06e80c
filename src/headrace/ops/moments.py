"""Means and standard deviations that can be computed in pieces and merged. NaN is left out."""

from __future__ import annotations

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import jit

COUNT, MEAN, SQUARES, LOWEST, HIGHEST = range(5)
"""The last axis of a moments array. SQUARES is the sum of squared distances from the mean."""

# Independent partial sums, which the processor can add side by side without reordering any.
_LANES = 64


def moments(values: Array) -> Array:
    """float64 (..., 5) moments of each row of (..., n) numbers."""
    if values.dtype not in (np.float32, np.float64):
        values = values.astype(np.float32 if values.itemsize <= 2 else np.float64)
    out = np.empty((*values.shape[:-1], 5))
    rows = out.reshape(-1, 5)
    flat = np.ascontiguousarray(values).reshape(len(rows), values.shape[-1]).view()
    flat.flags.writeable = False
    _moments(flat, rows)
    return out


def merged(parts: Array) -> Array:
    """The moments of all the values behind (n, ..., 5) moments, as (..., 5)."""
    counts = parts[..., COUNT]
    out = np.empty(parts.shape[1:])
    out[..., COUNT] = counts.sum(0)
    # Measured from one part's mean, so that equal values give exactly that mean and no spread.
    origin = np.take_along_axis(parts[..., MEAN], counts.argmax(0)[None], 0)
    shifts = parts[..., MEAN] - origin
    shift = (counts * shifts).sum(0) / np.maximum(out[..., COUNT], 1)
    out[..., MEAN] = origin[0] + shift
    out[..., SQUARES] = (parts[..., SQUARES] + counts * (shifts - shift) ** 2).sum(0)
    out[..., LOWEST] = parts[..., LOWEST].min(0)
    out[..., HIGHEST] = parts[..., HIGHEST].max(0)
    return out


def deviation(moments: Array) -> Array:
    """The population standard deviation, which is NaN where there were no values."""
    with np.errstate(invalid="ignore"):
        result: Array = np.sqrt(moments[..., SQUARES] / moments[..., COUNT])
    return result


@jit
def _moments(rows: Array, out: Array) -> None:
    lanes = max(1, min(_LANES, rows.shape[1]))
    counts, sums, squares = np.empty(lanes), np.empty(lanes), np.empty(lanes)
    lowest, highest = np.empty(lanes), np.empty(lanes)
    for row in range(rows.shape[0]):
        values = rows[row]
        # Summing distances from one of the values keeps the squares from cancelling.
        origin = 0.0
        for value in values:
            if np.isfinite(value):
                origin = np.float64(value)
                break
        for lane in range(lanes):
            counts[lane] = sums[lane] = squares[lane] = 0.0
            lowest[lane], highest[lane] = np.inf, -np.inf
        for start in range(0, values.shape[0], lanes):
            block = values[start : start + lanes]
            for lane in range(block.shape[0]):
                number = np.float64(block[lane])
                distance = number - origin if number == number else 0.0
                counts[lane] += 1.0 if number == number else 0.0
                sums[lane] += distance
                squares[lane] += distance * distance
                lowest[lane] = number if number < lowest[lane] else lowest[lane]
                highest[lane] = number if number > highest[lane] else highest[lane]
        count = total = square = 0.0
        low, high = np.inf, -np.inf
        for lane in range(lanes):
            count += counts[lane]
            total += sums[lane]
            square += squares[lane]
            low, high = min(low, lowest[lane]), max(high, highest[lane])
        shift = total / max(count, 1.0)
        spread = square - total * shift
        out[row, COUNT], out[row, MEAN] = count, origin + shift
        out[row, SQUARES] = 0.0 if spread < 0 else spread
        out[row, LOWEST], out[row, HIGHEST] = low, high
