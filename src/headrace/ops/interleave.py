"""From channels first to channels last."""

from __future__ import annotations

from headrace.base.types import Array
from headrace.jit.decorators import jit

# The output of this many cells stays in the first-level cache while each channel is added to it.
_CELLS = 64


def channels_last(planes: Array, out: Array) -> None:
    """`out[...] = planes.T`, for C-contiguous (channels, cells) and (cells, channels)."""
    words = f"u{out.itemsize}"
    _interleave(planes.view(words), out.view(words))


@jit
def _interleave(planes: Array, out: Array) -> None:
    for start in range(0, out.shape[0], _CELLS):
        block = out[start : start + _CELLS]
        for channel in range(planes.shape[0]):
            values = planes[channel, start : start + _CELLS]
            for cell in range(block.shape[0]):
                block[cell, channel] = values[cell]
