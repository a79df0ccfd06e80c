"""Small boxes as bit patterns that are worked out once and then stamped.

A box that lies wholly inside the canvas looks the same wherever it is, and cars come in few shapes
at the usual scale. Stamping one avoids most of the mispredicted branches of drawing it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from headrace.core.jit import lean_jit
from headrace.core.types import Array
from headrace.motion.shapes import Canvas, draw_box
from headrace.ops.bits import trailing_zeros
from headrace.ops.words import unsigned

_SIDE_BITS = 3
_SIDE = 1 << _SIDE_BITS
_SLOT_BITS = 15
_HASH_FACTOR = 0x9E3779B1


class Stamps(NamedTuple):
    """Known patterns, and scratch memory for new ones. For one thread at a time.

    Attributes:
        known: int64 (slots, 2): a shape, which is its corners packed into a word, and its pattern.
    """

    known: Array
    canvas: Canvas
    corners: Array
    sides: Array


def new_stamps(is_transposed: bool) -> Stamps:
    """For canvases whose columns are contiguous if `is_transposed`, and otherwise their rows."""
    known = np.zeros((1 << _SLOT_BITS, 2), np.int64)
    steps = (_SIDE, 1) if is_transposed else (1, _SIDE)
    canvas = Canvas(np.zeros(_SIDE * _SIDE, np.uint32), _SIDE, _SIDE, *steps)
    return Stamps(known, canvas, np.empty((4, 2), np.int64), np.empty((4, 4), np.int64))


@lean_jit
def stamp_box(canvas: Canvas, corners: Array, mark: Any, stamps: Stamps) -> None:
    """`draw_box`, with the same result."""
    left = min(corners[0, 0], corners[1, 0], corners[2, 0], corners[3, 0])
    top = min(corners[0, 1], corners[1, 1], corners[2, 1], corners[3, 1])
    shape, reach = 1, 0
    for corner in range(4):
        x, y = corners[corner, 0] - left, corners[corner, 1] - top
        stamps.corners[corner, 0], stamps.corners[corner, 1] = x, y
        shape = (shape << _SIDE_BITS | x) << _SIDE_BITS | y
        reach |= x | y
    fits = 0 <= left <= canvas.width - _SIDE and 0 <= top <= canvas.height - _SIDE
    if reach >= _SIDE or not fits:
        draw_box(canvas, corners, mark, stamps.sides)
        return
    pattern = _pattern(stamps, shape)
    first, line_step = left * canvas.x_step + top * canvas.y_step, max(canvas.x_step, canvas.y_step)
    while pattern:
        bit = trailing_zeros(pattern)
        line, along = bit >> _SIDE_BITS, bit & (_SIDE - 1)
        canvas.words[unsigned(first + line * line_step + along)] |= mark
        pattern &= pattern - 1


@lean_jit(inline=True)
def _pattern(stamps: Stamps, shape: int) -> Any:
    """Bit i is word i of the small canvas once `stamps.corners` is drawn on it."""
    slot = unsigned((shape * _HASH_FACTOR & 0xFFFFFFFF) >> (32 - _SLOT_BITS))
    if stamps.known[slot, 0] == shape:
        return stamps.known[slot, 1]
    draw_box(stamps.canvas, stamps.corners, np.uint32(1), stamps.sides)
    pattern: Any = 0
    for bit in range(_SIDE * _SIDE):
        pattern |= np.int64(stamps.canvas.words[bit]) << bit
        stamps.canvas.words[bit] = 0
    stamps.known[slot, 0], stamps.known[slot, 1] = shape, pattern
    return pattern
