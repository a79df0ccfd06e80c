"""Small boxes as bit patterns that are worked out once and then stamped.

A box that lies wholly inside the canvas looks the same wherever it is, and cars come in few shapes
at the usual scale. Stamping one avoids most of the mispredicted branches of drawing it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import lean_jit
from headrace.jit.vectors import Lanes, Memory, vector_code
from headrace.jit.words import unsigned
from headrace.motion.sample.shapes import RasterCanvas, draw_box

NO_SHAPE = 0

_SIDE_BITS = 3
_SIDE = 1 << _SIDE_BITS
_SLOT_BITS = 15
_HASH_FACTOR = 0x9E3779B1


class Stamps(NamedTuple):
    """Known patterns, and scratch memory for new ones. Only one thread may use it at a time.

    Attributes:
        known: int64 (slots, 2): a shape, which is its corners packed into a word, and its pattern.
        lines: uint32 (256, 8): the bits of each byte.
    """

    known: Array
    lines: Array
    canvas: RasterCanvas
    corners: Array
    sides: Array


def new_stamps(is_transposed: bool) -> Stamps:
    """Make empty stamps. The canvas's columns are contiguous if `is_transposed`, else its rows."""
    known = np.zeros((1 << _SLOT_BITS, 2), np.int64)
    steps = (_SIDE, 1) if is_transposed else (1, _SIDE)
    canvas = RasterCanvas(np.zeros(_SIDE * _SIDE, np.uint32), _SIDE, _SIDE, *steps)
    bits = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little")
    lines = bits.reshape(-1, _SIDE).astype(np.uint32)
    return Stamps(known, lines, canvas, np.empty((4, 2), np.int64), np.empty((4, 4), np.int64))


@lean_jit(inline=True)
def shape_of(canvas: RasterCanvas, xs: Any, ys: Any) -> tuple[Any, Any]:
    """A box's shape, or `NO_SHAPE` if it is large or near a border; and its stamp's first word.

    `xs` and `ys` are the pixels of its corners, as tuples. It has no branches, so loops vectorise.
    """
    left, top = min(xs[0], xs[1], xs[2], xs[3]), min(ys[0], ys[1], ys[2], ys[3])
    right, bottom = max(xs[0], xs[1], xs[2], xs[3]), max(ys[0], ys[1], ys[2], ys[3])
    fits = (right - left < _SIDE) & (bottom - top < _SIDE) & (min(left, top) >= 0)
    fits &= (left <= canvas.width - _SIDE) & (top <= canvas.height - _SIDE)
    shape = _with_corner(_with_corner(1, xs[0] - left, ys[0] - top), xs[1] - left, ys[1] - top)
    shape = _with_corner(_with_corner(shape, xs[2] - left, ys[2] - top), xs[3] - left, ys[3] - top)
    return shape if fits else NO_SHAPE, left * canvas.x_step + top * canvas.y_step


@lean_jit(inline=True)
def _with_corner(shape: Any, x: Any, y: Any) -> Any:
    return (shape << _SIDE_BITS | x) << _SIDE_BITS | y


@lean_jit(inline=True)
def stamp_box(canvas: RasterCanvas, shape: int, first: int, mark: int, stamps: Stamps) -> None:
    """Draw the box that `shape_of` described, on the same pixels as `draw_box` would."""
    pattern, line_step = _pattern(stamps, shape), max(canvas.x_step, canvas.y_step)
    for line in range(_SIDE):
        bits = pattern >> line * _SIDE & 0xFF
        _mark_line(canvas.words, first + line * line_step, stamps.lines, bits * _SIDE, mark)


@vector_code
def _mark_line(words: Memory, first: Lanes, lines: Memory, line: Lanes, mark: Lanes) -> None:
    marks = lines.load(line, _SIDE) * mark.to(words.element)
    words.store(first, words.load(first, _SIDE) | marks)


@lean_jit(inline=True)
def _pattern(stamps: Stamps, shape: int) -> Any:
    """Bit i is word i of the small canvas once the shape is drawn on it."""
    slot = unsigned((shape * _HASH_FACTOR & 0xFFFFFFFF) >> (32 - _SLOT_BITS))
    if stamps.known[slot, 0] == shape:
        return stamps.known[slot, 1]
    for place in range(8):
        stamps.corners[place // 2, place % 2] = shape >> (7 - place) * _SIDE_BITS & (_SIDE - 1)
    draw_box(stamps.canvas, stamps.corners, np.uint32(1), stamps.sides)
    pattern: Any = 0
    for bit in range(_SIDE * _SIDE):
        pattern |= np.int64(stamps.canvas.words[bit]) << bit
        stamps.canvas.words[bit] = 0
    stamps.known[slot, 0], stamps.known[slot, 1] = shape, pattern
    return pattern
