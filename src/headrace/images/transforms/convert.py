"""Kernels that change an image's axis order or turn its bytes into floats."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import helper, inline_helper, jit
from headrace.ops.cast import narrowed

# 1 / 255 in two parts. Multiplying by both gives the same bits as the far slower division.
_COARSE_STEP = np.float32(257 / 65536)
_FINE_STEP = np.float32(1 / 255 - 257 / 65536)


@jit
def interleave(planes: Array, out: Array) -> None:
    """Copy uint8 planes (n, 3, pixels) to interleaved channels (n, pixels * 3)."""
    for row in range(planes.shape[0]):
        for pixel in range(planes.shape[2]):
            for channel in range(3):
                out[row, 3 * pixel + channel] = planes[row, channel, pixel]


@jit
def separate(interleaved: Array, out: Array) -> None:
    """Copy interleaved uint8 channels (n, pixels * 3) to planes (n, 3, pixels)."""
    for row in range(out.shape[0]):
        for pixel in range(out.shape[2]):
            for channel in range(3):
                out[row, channel, pixel] = interleaved[row, 3 * pixel + channel]


@inline_helper
def _normalized(byte: Any, mean: Any, std: Any) -> Any:
    value = np.float32(byte)
    return (value * _COARSE_STEP + value * _FINE_STEP - mean) / std


@jit
def normalize_each(planes: Array, means: Array, stds: Array, out: Array) -> None:
    """`normalize` for a batch."""
    for row in range(planes.shape[0]):
        normalize(planes[row], means, stds, out[row])


@helper
def normalize(planes: Array, means: Array, stds: Array, out: Array) -> None:
    """Turn uint8 (C, pixels) into floats, with a float32 mean and std for each channel."""
    for channel in range(planes.shape[0]):
        mean, std = means[channel], stds[channel]
        for pixel in range(planes.shape[1]):
            out[channel, pixel] = narrowed(_normalized(planes[channel, pixel], mean, std), out)


@jit
def normalize_interleaved(planes: Array, means: Array, stds: Array, out: Array) -> None:
    """`normalize_each` from uint8 planes (n, 3, pixels) to interleaved (n, pixels * 3)."""
    mean, std = (means[0], means[1], means[2]), (stds[0], stds[1], stds[2])
    for row in range(planes.shape[0]):
        for pixel in range(planes.shape[2]):
            red = _normalized(planes[row, 0, pixel], mean[0], std[0])
            green = _normalized(planes[row, 1, pixel], mean[1], std[1])
            blue = _normalized(planes[row, 2, pixel], mean[2], std[2])
            out[row, 3 * pixel] = narrowed(red, out)
            out[row, 3 * pixel + 1] = narrowed(green, out)
            out[row, 3 * pixel + 2] = narrowed(blue, out)
