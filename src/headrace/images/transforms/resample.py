"""Antialiased resizing, with Pillow's arithmetic and order of passes.

Mixing whole rows vectorises and mixing neighbours within a row does not, so the horizontal pass
runs on a transposed copy. The same transposition turns interleaved channels into planes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import helper, inline_helper, jit
from headrace.jit.vectors import (
    RUN,
    WORD,
    Lanes,
    Memory,
    filled,
    transpose_tile,
    vector_code,
)

INTERPOLATIONS = ("nearest", "bilinear", "bicubic")
"""A kernel takes one by its position here, which is also its filter's reach in pixels."""

_NEAREST, _BILINEAR = 0, 1
_SUM_LANES = 32
_WEIGHT_BITS = 22
# The columns of a table of taps, which has one row for each output pixel along an axis.
_START, _COUNT, _WEIGHTS = 0, 1, 2


def region_read(
    box: Sequence[int],
    size: Sequence[int],
    corner: Sequence[int],
    window: Sequence[int],
    reach: int,
) -> tuple[int, int, int, int]:
    """The first row and column that `resize` may read for a window, and those after the last."""
    firsts, stops = [], []
    for axis in range(2):
        length = box[2 + axis]
        scale = length / size[axis]
        radius = max(scale, 1) * max(reach, 1)
        first, stop = corner[axis] * scale - radius, (corner[axis] + window[axis]) * scale + radius
        firsts.append(box[axis] + max(0, math.floor(first)))
        stops.append(box[axis] + min(length, math.ceil(stop)))
    return firsts[0], firsts[1], stops[0], stops[1]


@jit
def resize_planes(images: Array, boxes: Array, reach: int, out: Array) -> None:
    """Resize a box of each of the uint8 (n, C, H, W) `images` to `out`, (n, C, h, w).

    `boxes` is int64 (n, 4): top, left, height and width, within the image.
    """
    height, width = images.shape[2:]
    origin: Any = np.intp(0)
    for row in range(images.shape[0]):
        box = boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]
        for channel in range(images.shape[1]):
            plane = images[row, channel].reshape(height, width, 1)
            target = out[row, channel : channel + 1]
            resize(plane, box, out.shape[2:], (origin, origin), reach, target)


@jit
def resize(
    pixels: Array,
    box: tuple[int, int, int, int],
    size: tuple[int, ...],
    corner: tuple[int, int],
    reach: int,
    out: Array,
) -> None:
    """Resize a box of an image to `size`, computing only the window that is wanted.

    Args:
        pixels: uint8 (H, W, C).
        box: Top, left, height and width, within the image.
        corner: The window's top and left within `size`.
        reach: A position in `INTERPOLATIONS`.
        out: The window, uint8 (C, h, w).
    """
    channels, height, width = out.shape
    top, rows, down = _taps(box[2], size[0], corner[0], height, reach)
    left, columns, across = _taps(box[3], size[1], corner[1], width, reach)
    stride, span = pixels.shape[1] * channels, columns * channels
    start = (box[0] + top) * stride + (box[1] + left) * channels
    # A literal 0 has its own type in Numba, so each helper would be compiled a second time.
    origin: Any = np.intp(0)
    vertical_first = box[2] - size[0] > max(0, 2 * (box[3] - size[1]))
    length = height if vertical_first else rows
    work = np.empty((2, 1, 1, length * max(span, width)), np.uint8)
    turned, flat = work[0], work[1]
    if vertical_first:
        _mix_rows(pixels, start, stride, span, down, flat, origin)
        transpose(flat, origin, span, height, span, turned, origin)
    else:
        transpose(pixels, start, stride, rows, span, turned, origin)
    narrow = np.empty((1, width, length), np.uint8)
    for channel in range(channels):
        _mix_rows(turned, channel * length, channels * length, length, across, narrow, origin)
        if vertical_first:
            transpose(narrow, origin, length, width, length, out, channel * height * width)
        else:
            transpose(narrow, origin, length, width, length, flat, origin)
            _mix_rows(flat, origin, width, width, down, out, channel * height * width)


@jit
def _taps(inputs: int, outputs: int, first: int, count: int, reach: int) -> tuple[int, int, Array]:
    """The first input that `count` outputs from `first` on read, the inputs' count, and taps."""
    scale = inputs / outputs
    stretch = scale if scale > 1.0 else 1.0
    radius, slope = reach * stretch, 1.0 / stretch
    taps = np.empty((count, _WEIGHTS + 2 * int(radius) + 3), np.int32)
    weights = np.empty(taps.shape[1])
    lowest = stop = 0
    # Pillow finds the nearest pixel by adding up steps, whose rounding decides the ties.
    summed = scale * 0.5
    for _ in range(first):
        summed += scale
    for output in range(count):
        centre = (first + output + 0.5) * scale
        start = max(0, int(centre - radius + 0.5))
        stop = min(inputs, int(centre + radius + 0.5))
        if reach == _NEAREST:
            start = min(int(summed), inputs - 1)
            stop, summed = start + 1, summed + scale
        if output == 0:
            lowest = start
        taps[output, _START], taps[output, _COUNT] = start - lowest, stop - start
        total = 0.0
        for tap in range(stop - start):
            weights[tap] = _filter(abs((start + tap - centre + 0.5) * slope), reach)
            total += weights[tap]
        for tap in range(stop - start):
            weight = weights[tap] / total * (1 << _WEIGHT_BITS)
            taps[output, _WEIGHTS + tap] = int(weight + (0.5 if weight >= 0 else -0.5))
    return lowest, stop - lowest, taps


@inline_helper
def _filter(distance: Any, reach: int) -> Any:
    """A triangle, or the cubic with parameter -0.5."""
    if reach == _NEAREST:
        return 1.0
    if distance >= reach:
        return 0.0
    if reach == _BILINEAR:
        return 1.0 - distance
    if distance < 1.0:
        return (1.5 * distance - 2.5) * distance * distance + 1.0
    return (((distance - 5.0) * distance + 8.0) * distance - 4.0) * -0.5


@helper
def _mix_rows(
    source: Array, start: int, stride: int, length: int, taps: Array, out: Array, place: int
) -> None:
    """Write one row of `length` bytes for each row of `taps`. Positions are flat."""
    for output in range(taps.shape[0]):
        first, count = start + taps[output, _START] * stride, taps[output, _COUNT]
        target = place + output * length
        if length >= _SUM_LANES:
            weights = output * taps.shape[1] + _WEIGHTS
            for block in range(0, length, _SUM_LANES):
                x = min(block, length - _SUM_LANES)
                _weighted_rows(source, first + x, stride, taps, weights, count, out, target + x)
        else:
            for x in range(length):
                total = 1 << (_WEIGHT_BITS - 1)
                for tap in range(count):
                    total += taps[output, _WEIGHTS + tap] * source.flat[first + tap * stride + x]
                out.flat[target + x] = min(max(total >> _WEIGHT_BITS, 0), 255)


@vector_code
def _weighted_rows(
    source: Memory,
    start: Lanes,
    stride: Lanes,
    weights: Memory,
    first: Lanes,
    count: Lanes,
    target: Memory,
    place: Lanes,
) -> None:
    """Store the rounded, weighted sum of `count` rows of `_SUM_LANES` bytes, `stride` apart.

    The weights are int32 with `_WEIGHT_BITS` fraction bits, from position `first` on.
    """

    def add_row(total: Lanes, tap: Lanes) -> Lanes:
        return total + source.load(start + stride * tap, _SUM_LANES).to(WORD) * weights[first + tap]

    total = count.fold(filled(WORD, _SUM_LANES, 1 << (_WEIGHT_BITS - 1)), add_row)
    target.store(place, (total >> _WEIGHT_BITS).clip(0, 255))


@helper
def transpose(
    source: Array, start: int, stride: int, rows: int, columns: int, out: Array, place: int
) -> None:
    """Write (rows, columns) bytes as (columns, rows). Positions are flat."""
    if rows >= RUN and columns >= RUN:
        for across in range(0, columns, RUN):
            for down in range(0, rows, RUN):
                y, x = min(down, rows - RUN), min(across, columns - RUN)
                transpose_tile(
                    source, start + y * stride + x, stride, out, place + x * rows + y, rows
                )
    else:
        for x in range(columns):
            for y in range(rows):
                out.flat[place + x * rows + y] = source.flat[start + y * stride + x]
