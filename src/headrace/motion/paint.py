"""From the marked pixels of a canvas to a raster's 25 channels, in any layout and dtype."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from headrace.core.jit import lean_jit
from headrace.core.types import Array
from headrace.motion.scene import HISTORY_STEPS
from headrace.ops.bits import finish_streaming
from headrace.ops.cast import stream_copy
from headrace.ops.words import unsigned

ROAD_CHANNELS = 3
CHANNELS = ROAD_CHANNELS + 2 * HISTORY_STEPS

# A pixel of the canvas holds one bit for each box channel, and a colour number above them.
COLOUR_SHIFT = 24
_BOX_BITS = np.uint32((1 << COLOUR_SHIFT) - 1)

GROUP_PIXELS = 64
"""A canvas's length must be a multiple of this."""

_POSITION, _WORD = range(2)

# For each channel. All channels of a strip then fit in the first-level cache.
_STRIP_BYTES = 512


class Painter:
    """Writes rasters whose road colours are the uint8 (n, 3) `colours`, of which 0 is white."""

    def __init__(self, colours: Array, dtype: str, *, interleaved: bool) -> None:
        values = colours if dtype == "uint8" else colours.astype(np.float32) / np.float32(255)
        self._palette = _as_bits(values.astype(dtype))
        self._interleaved = interleaved
        blank = np.zeros((CHANNELS, _STRIP_BYTES // self._palette.itemsize), self._palette.dtype)
        blank[:ROAD_CHANNELS] = self._palette[0, 0]
        self._blank = (blank.T if interleaved else blank).flatten()

    def paint(self, marks: Array, edges: Array, out: Array) -> None:
        """Fill `out[i]` from the rows `edges[i]` up to `edges[i + 1]` of `marks`."""
        flat = _as_bits(out).reshape(len(out), -1)
        strip = self._blank.copy()
        _paint(marks, edges, self._palette, self._interleaved, self._blank, strip, flat)


def _as_bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


@lean_jit
def collect_marks(words: Array, marks: Array) -> int:
    """Move a canvas's marked pixels to rows (position, word) of `marks`, and count them."""
    count = 0
    for first in range(0, len(words), GROUP_PIXELS):
        marked: Any = 0
        for step in range(GROUP_PIXELS):
            marked |= np.int64(words[unsigned(first + step)] != 0) << step
        while marked:
            position = unsigned(first + trailing_zeros(marked))
            marks[unsigned(count), _POSITION] = position
            marks[unsigned(count), _WORD] = words[position]
            words[position] = 0
            marked &= marked - 1
            count += 1
    return count


@lean_jit
def _paint(
    marks: Array,
    edges: Array,
    palette: Array,
    interleaved: bool,
    blank: Array,
    strip: Array,
    out: Array,
) -> None:
    """Mark a blank strip of pixels, send it to memory past the cache, and blank it again."""
    pixels, width = out.shape[1] // CHANNELS, len(strip) // CHANNELS
    pixel_step, channel_step = (CHANNELS, 1) if interleaved else (1, width)
    runs = 1 if interleaved else CHANNELS
    full = palette[0, 0]
    for sample in range(len(out)):
        mark = edges[sample]
        for first in range(0, pixels, width):
            stop, first_mark = min(first + width, pixels), mark
            while mark < edges[sample + 1] and marks[unsigned(mark), _POSITION] < stop:
                place = (marks[unsigned(mark), _POSITION] - first) * pixel_step
                word: Any = np.int64(marks[unsigned(mark), _WORD])
                for channel in range(ROAD_CHANNELS):
                    value = palette[unsigned(word >> COLOUR_SHIFT), channel]
                    strip[unsigned(place + channel * channel_step)] = value
                word &= _BOX_BITS
                while word:
                    channel = ROAD_CHANNELS + trailing_zeros(word)
                    strip[unsigned(place + channel * channel_step)] = full
                    word &= word - 1
                mark += 1
            size = (stop - first) * pixel_step
            for run in range(runs):
                start = run * pixels + first * pixel_step
                stream_copy(strip[run * width :], out[sample, start : start + size])
            if mark > first_mark:
                for place in range(len(strip)):
                    strip[place] = blank[place]
    finish_streaming()
