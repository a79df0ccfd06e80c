"""Turns the marked pixels of a canvas into a raster's 25 channels, in any layout and dtype."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from headrace.base.types import Array
from headrace.core.buffers import aligned_bytes
from headrace.jit.decorators import lean_jit
from headrace.jit.intrinsics import trailing_zeros
from headrace.jit.vectors import nonzero_mask
from headrace.jit.words import put_uint64, unsigned
from headrace.motion.formats.scene import HISTORY_STEPS
from headrace.ops.cast import stream_copy

ROAD_CHANNELS = 3
CHANNELS = ROAD_CHANNELS + 2 * HISTORY_STEPS

# A pixel of the canvas holds one bit for each box channel, and a colour number above them.
COLOUR_SHIFT = 24
_BOX_BITS = (1 << COLOUR_SHIFT) - 1

GROUP_PIXELS = 64
"""A canvas's length must be a multiple of this, the number of pixels that `nonzero_mask` tests."""

# With this much for each channel, all channels of a strip fit in the first-level cache.
_STRIP_BYTES = 512
# For each value of eight bits, this holds a word with a byte of 0 or 255 for each bit.
_SPREAD = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little") * np.uint8(255)
_SPREAD = _SPREAD.view(np.uint64)


class Brush(NamedTuple):
    """What `paint` needs. Its types are the same for every dtype. Each thread needs its own.

    Attributes:
        palette: uint32 (colours, 3): the bits of each road colour's values.
        blank: The bytes of a strip of pixels with nothing on them.
        strip, strip_16, strip_32: The strip that is being painted, as unsigned integers.
    """

    palette: Array
    itemsize: int
    is_interleaved: bool
    blank: Array
    strip: Array
    strip_16: Array
    strip_32: Array


def new_brush(colours: Array, dtype: str, *, is_interleaved: bool) -> Brush:
    """Make a brush for roads in the (n, 3) `colours`, from 0 to 255. The first is white."""
    values = colours if dtype == "uint8" else colours.astype(np.float32) / np.float32(255)
    itemsize = np.dtype(dtype).itemsize
    palette = values.astype(dtype).view(f"u{itemsize}")
    planes = np.zeros((CHANNELS, _STRIP_BYTES // itemsize), palette.dtype)
    planes[:ROAD_CHANNELS] = palette[0, 0]
    blank, strip = aligned_bytes(2 * planes.nbytes).reshape(2, -1)
    blank[:] = strip[:] = (planes.T if is_interleaved else planes).flatten().view(np.uint8)
    strips = strip, strip.view(np.uint16), strip.view(np.uint32)
    return Brush(palette.astype(np.uint32), itemsize, is_interleaved, blank, *strips)


@lean_jit
def paint(words: Array, brush: Brush, out: Array) -> None:
    """Fill the bytes `out` of one raster from a canvas's `words`, and clear those.

    It marks a blank strip of pixels, copies it out with non-temporal stores, and blanks it again.
    Call `finish_streaming` afterwards.
    """
    strip, blank = brush.strip, brush.blank
    pixels, width = len(out) // (CHANNELS * brush.itemsize), _STRIP_BYTES // brush.itemsize
    runs = 1 if brush.is_interleaved else CHANNELS
    pixel_bytes = brush.itemsize * CHANNELS // runs
    for first in range(0, pixels, width):
        is_marked = _mark_strip(words[first : first + width], brush)
        size = min(width, pixels - first) * pixel_bytes
        for run in range(runs):
            start = (run * pixels + first) * pixel_bytes
            stream_copy(strip[run * _STRIP_BYTES :], out[start : start + size])
        if is_marked:
            for place in range(len(strip)):
                strip[place] = blank[place]


@lean_jit(inline=True)
def _mark_strip(words: Array, brush: Brush) -> bool:
    """Move the marked words to the brush's strip. Returns whether there were any."""
    is_marked = False
    for group in range(0, len(words), GROUP_PIXELS):
        marked = nonzero_mask(words, group)
        is_marked |= marked != 0
        while marked:
            pixel = group + trailing_zeros(marked)
            word = np.int64(words[unsigned(pixel)])
            words[unsigned(pixel)] = 0
            if brush.itemsize == 1:
                _mark_pixel(brush, pixel, word, brush.strip)
            elif brush.itemsize == 2:
                _mark_pixel(brush, pixel, word, brush.strip_16)
            else:
                _mark_pixel(brush, pixel, word, brush.strip_32)
            marked &= marked - 1
    return is_marked


@lean_jit(inline=True)
def _mark_pixel(brush: Brush, pixel: int, word: Any, strip: Array) -> None:
    place = pixel * CHANNELS if brush.is_interleaved else pixel
    step = 1 if brush.is_interleaved else len(strip) // CHANNELS
    for channel in range(ROAD_CHANNELS):
        value = brush.palette[unsigned(word >> COLOUR_SHIFT), channel]
        strip[unsigned(place + channel * step)] = value
    if brush.is_interleaved and brush.itemsize == 1:
        # This sets eight channels at a time, with no branch to mispredict. The last eight overlap.
        for channel in (ROAD_CHANNELS, ROAD_CHANNELS + 8, CHANNELS - 8):
            bits = word >> (channel - ROAD_CHANNELS) & 0xFF
            put_uint64(brush.strip, place + channel, _SPREAD[unsigned(bits)])
        return
    word &= _BOX_BITS
    while word:
        channel = ROAD_CHANNELS + trailing_zeros(word)
        strip[unsigned(place + channel * step)] = brush.palette[0, 0]
        word &= word - 1
