"""Between channels first and channels last, for the few channels that simulations have.

The kernels are compiled for each number of channels, so that their loops become SIMD shuffles.
"""

from __future__ import annotations

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import lean_jit

FEW_CHANNELS = 7
"""Beyond these, `ops/planes.copy_plane` transposes whole tiles."""


def interleave(planes: Array, out: Array) -> None:
    """From (n, channels, cells) to (n, cells × channels). Both are C-contiguous, of one type."""
    _interleave(planes, (0,) * planes.shape[1], out)


def separate(values: Array, out: Array, first: int) -> None:
    """From (n, cells, channels) to the channels of (n, more, cells) `out` that start at `first`."""
    _separate(values.reshape(len(values), -1), (0,) * values.shape[2], out, first)


@lean_jit
def _interleave(planes: Array, channels: tuple[int, ...], out: Array) -> None:
    count, cells = len(channels), planes.shape[2]
    for row in range(planes.shape[0]):
        source, target = planes[row], out[row]
        for cell in range(cells):
            for channel in range(count):
                target[np.uintp(cell * count + channel)] = source[channel, np.uintp(cell)]


@lean_jit
def _separate(values: Array, channels: tuple[int, ...], out: Array, first: int) -> None:
    count, cells = len(channels), out.shape[2]
    for row in range(values.shape[0]):
        source, target = values[row], out[row, first:]
        for cell in range(cells):
            for channel in range(count):
                target[channel, np.uintp(cell)] = source[np.uintp(cell * count + channel)]
