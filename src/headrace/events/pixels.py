"""From a recording's frames to its row of the batch: resize, crop, flip, rotate and cast."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import carray

from headrace.core.jit import jit, lean_jit
from headrace.core.types import Array, Arrays
from headrace.ops import geometry
from headrace.ops.bits import pointer_to
from headrace.ops.cast import narrowed, storage
from headrace.ops.geometry import OUTSIDE, pixel_map

STEPS = ("crop", "flip", "rotate")

_SIZE_PER_PADDING = 12
_MOST_DEGREES = 15.0


class Frames(NamedTuple):
    """A recording's frames as they are cached.

    Attributes:
        values: C-contiguous (time, channels, height, width): float32 of the final size, or uint8
            counts that are still to be resized.
        entry: What `write_rows` needs to find them, worked out once.
    """

    values: Array
    entry: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        """What it takes in the cache."""
        return self.values.nbytes

    @staticmethod
    def of(values: Array) -> Frames:
        """Wrap `values`, which must not change afterwards."""
        return Frames(values, (values.ctypes.data, values.itemsize, *values.shape))


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Which of `STEPS` are applied. One draw serves all time steps and both polarities."""

    steps: tuple[str, ...] = ()

    def draw(self, keys: Array, size: tuple[int, int]) -> Arrays:
        """The parameters of its steps, one row for each key, for frames of (height, width)."""
        draws = {}
        if "crop" in self.steps:
            spare = [2 * (side // _SIZE_PER_PADDING) for side in size]
            draws["top"], draws["left"] = geometry.draw_corners(keys, 0, *spare)
        if "flip" in self.steps:
            draws["flip"] = geometry.draw_flips(keys, 2)
        if "rotate" in self.steps:
            draws["angle"] = geometry.draw_angles(keys, 3, _MOST_DEGREES)
        return draws


def write_rows(samples: Sequence[Frames], draws: Arrays, out: Array) -> None:
    """Augment each sample into its row of `out`, a float array (n, time, channels, height, width).

    Each time step of `out` must be contiguous. One kernel call does all the rows, so they are
    passed by address.
    """
    count, height, width = len(samples), out.shape[3], out.shape[4]
    moves = np.zeros((count, 4))
    if "top" in draws:
        moves[:, 0] = draws["top"] - height // _SIZE_PER_PADDING
        moves[:, 1] = draws["left"] - width // _SIZE_PER_PADDING
    moves[:, 2], moves[:, 3] = draws.get("flip", 0), draws.get("angle", 0)
    entries = np.array([sample.entry for sample in samples], np.int64)
    target = (out.ctypes.data, out.strides[0], out.strides[1], height, width)
    _write_rows(entries, moves, target, storage(np.empty(0, out.dtype)))


@jit
def resize(frames: Array, out: Array) -> None:
    """Bilinear, with corners aligned, from (planes, height, width) into float32 `out`."""
    resizing = _resizing(frames.shape[1], frames.shape[2], out.shape[1], out.shape[2])
    turned = np.empty((out.shape[2], out.shape[1]), np.float32)
    for plane in range(len(frames)):
        _resize_plane(frames[plane], resizing, turned)
        _transpose(turned, out[plane])


@jit
def _resizing(source_height: int, source_width: int, height: int, width: int) -> Any:
    """The taps and the scratch memory that `_resize_plane` needs."""
    between = np.empty((height, source_width), np.float32)
    turned = np.empty((source_width, height), np.float32)
    return _taps(source_height, height), _taps(source_width, width), between, turned


@jit
def _taps(source: int, target: int) -> tuple[Array, Array]:
    """For each output position, its two source positions and the second one's weight."""
    places, weights = np.empty((target, 2), np.uint32), np.empty(target, np.float32)
    scale = np.float32(source - 1) / np.float32(max(target - 1, 1))
    for position in range(target):
        place = scale * np.float32(position)
        lower = min(int(place), source - 1)
        places[position, 0], places[position, 1] = lower, min(lower + 1, source - 1)
        weights[position] = place - np.float32(lower)
    return places, weights


@lean_jit
def _resize_plane(plane: Array, resizing: Any, out: Array) -> None:
    """`out` is transposed, (width, height). Both passes then mix whole rows, as vectors."""
    rows, columns, between, turned = resizing
    _mix_rows(plane, rows, between)
    _transpose(between, turned)
    _mix_rows(turned, columns, out)


@lean_jit
def _mix_rows(source: Array, taps: Any, out: Array) -> None:
    places, weights = taps
    for y in range(out.shape[0]):
        above, below, weight = places[y, 0], places[y, 1], weights[y]
        rest = np.float32(1) - weight
        for x in range(out.shape[1]):
            out[y, x] = rest * np.float32(source[above, x]) + weight * np.float32(source[below, x])


@lean_jit
def _transpose(source: Array, out: Array) -> None:
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            out[y, x] = source[x, y]


@jit
def _write_rows(entries: Array, moves: Array, target: tuple[int, ...], like: Array) -> None:
    first_address, row_stride, step_stride, height, width = target
    size = height * width
    picks = np.empty((height, width), np.int32)
    # One plane, and a zero for the pixels that come from outside it.
    padded = np.zeros(size + 1, np.float32)
    turned = carray(pointer_to(padded.ctypes.data, padded), (width, height))
    turned_places = np.empty(size, np.uint32)
    for y in range(height):
        for x in range(width):
            turned_places[y * width + x] = x * height + y
    places = np.empty(size, np.uint32)
    for row in range(len(entries)):
        address, itemsize, steps, channels, source_height, source_width = entries[row]
        top, left, flip, angle = moves[row]
        pixel_map((height, width), int(top), int(left), flip != 0, angle, picks)
        for y in range(height):
            for x in range(width):
                pick = picks[y, x]
                if pick == OUTSIDE:
                    places[y * width + x] = size
                else:
                    places[y * width + x] = turned_places[pick] if itemsize == 1 else pick
        shape = (steps * channels, source_height, source_width)
        counts = carray(pointer_to(address, np.uint8), shape)
        values = carray(pointer_to(address, np.float32), (steps * channels, size))
        resizing = _resizing(source_height, source_width, height, width)
        for step in range(steps):
            step_address = first_address + row * row_stride + step * step_stride
            out = carray(pointer_to(step_address, like), (channels, size))
            for channel in range(channels):
                number = step * channels + channel
                if itemsize == 1:
                    _resize_plane(counts[number], resizing, turned)
                else:
                    _copy(values[number], padded)
                _pick(padded, places, out[channel])


@lean_jit
def _copy(values: Array, out: Array) -> None:
    for pixel in range(len(values)):
        out[pixel] = values[pixel]


@lean_jit
def _pick(plane: Array, places: Array, out: Array) -> None:
    for pixel in range(len(places)):
        out[pixel] = narrowed(plane[places[pixel]], out)
