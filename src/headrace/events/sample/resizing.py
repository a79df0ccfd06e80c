"""Bilinear resizing of frames, with corners aligned: rows are mixed first, and then columns."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import helper, holds_gil_when_brief, jit
from headrace.jit.vectors import FLOAT, WORD, Lanes, Memory, vector_code

# Permuting more lanes than this takes AVX-512, and would be slow without it.
_LANES = 8


@holds_gil_when_brief
@jit
def resize(frames: Array, out: Array) -> None:
    """Resize (planes, height, width) into float32 `out`."""
    height, width = out.shape[1:]
    taps = bilinear_taps(frames.shape[1], frames.shape[2], height, width)
    for plane in range(len(frames)):
        resize_plane(frames[plane], taps, out, plane * height * width)


@jit
def bilinear_taps(source_height: int, source_width: int, height: int, width: int) -> Any:
    """What `resize_plane` needs to know about the sizes."""
    return _taps(source_height, height), _taps(source_width, width)


@jit
def _taps(source: int, target: int) -> tuple[Array, Array, Array]:
    """For each output position, its two source positions and the second one's weight."""
    lower, upper = np.empty(target, np.int32), np.empty(target, np.int32)
    weights = np.empty(target, np.float32)
    scale = np.float32(source - 1) / np.float32(max(target - 1, 1))
    for position in range(target):
        place = scale * np.float32(position)
        lower[position] = min(int(place), source - 1)
        weights[position] = place - np.float32(lower[position])
        upper[position] = min(lower[position] + (weights[position] > 0), source - 1)
    return lower, upper, weights


@helper
def resize_plane(plane: Array, taps: Any, out: Array, start: int) -> None:
    """In a kernel: resize (height, width) into float32 `out`, from the flat position `start` on."""
    (above, below, downward), (left, right, rightward) = taps
    source_width, width, one = plane.shape[1], len(left), np.float32(1)
    for block in range(0, width, _LANES):
        first = max(0, min(block, width - _LANES))
        window = min(left[first], source_width - _LANES)
        if width >= _LANES and window >= 0 and right[first + _LANES - 1] < window + _LANES:
            # When enlarging, one SIMD vector of the source has every column these outputs take.
            for y in range(len(above)):
                rows = above[y] * source_width + window, below[y] * source_width + window
                place = start + y * width + first
                _mix(plane, *rows, downward[y], window, left, right, rightward, first, out, place)
            continue
        for y in range(len(above)):
            top, bottom, weight = plane[above[y]], plane[below[y]], downward[y]
            for x in range(block, min(block + _LANES, width)):
                near = (one - weight) * np.float32(top[left[x]])
                near += weight * np.float32(bottom[left[x]])
                far = (one - weight) * np.float32(top[right[x]])
                far += weight * np.float32(bottom[right[x]])
                out.flat[start + y * width + x] = (one - rightward[x]) * near + rightward[x] * far


@vector_code
def _mix(
    plane: Memory,
    top: Lanes,
    bottom: Lanes,
    downward: Lanes,
    window: Lanes,
    left: Memory,
    right: Memory,
    rightward: Memory,
    first: Lanes,
    out: Memory,
    place: Lanes,
) -> None:
    upper, lower = (plane.load(start, _LANES).to(FLOAT) for start in (top, bottom))
    row = upper * (downward * -1 + 1) + lower * downward
    near, far = (row.look_up(side.load(first, _LANES) - window.to(WORD)) for side in (left, right))
    weights = rightward.load(first, _LANES)
    out.store(place, near * (weights * -1 + 1) + far * weights)
