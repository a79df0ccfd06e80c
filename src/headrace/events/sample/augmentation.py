"""From a recording's frames to its row of the batch: resize, crop, flip, rotate and cast."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import carray

from headrace.base.kinds import stored_as
from headrace.base.types import Array, Arrays
from headrace.events.sample.resizing import bilinear_taps, resize_plane
from headrace.jit.decorators import helper, jit
from headrace.jit.intrinsics import (
    LINE_BYTES,
    STREAMING_BYTES,
    finish_streaming,
    pointer_to,
    prefetch_later,
)
from headrace.jit.vectors import FLOAT, LONG, RUN, Lanes, Memory, copy_span, filled, vector_code
from headrace.ops import geometry
from headrace.ops.cast import narrowed, storage
from headrace.ops.geometry import OUTSIDE, pixel_map

STEPS = ("crop", "flip", "rotate")
USUAL_DEGREES = 15.0

_SIZE_PER_PADDING = 12
_NOWHERE = -RUN
_PIXELS_AHEAD = 2048


class CachedFrames(NamedTuple):
    """A recording's frames as they are cached.

    Attributes:
        values: C-contiguous (time, channels, height, width): float32 of the final size, or uint8
            counts that are still to be resized.
        entry: The address, item size and shape of `values`, as the kernel takes them.
    """

    values: Array
    entry: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        """What it takes in the cache."""
        return self.values.nbytes

    @staticmethod
    def of(values: Array) -> CachedFrames:
        """Wrap `values`, which must not change afterwards."""
        return CachedFrames(values, (values.ctypes.data, values.itemsize, *values.shape))


@stored_as("events.Augmentation", always=("steps",))
@dataclasses.dataclass(frozen=True)
class FrameAugmentation:
    """Which of `STEPS` are applied. One draw serves all time steps and both polarities."""

    steps: tuple[str, ...] = ()
    crop_padding: int | None = None
    max_angle: float = USUAL_DEGREES

    def draw(self, keys: Array, size: tuple[int, int]) -> Arrays:
        """The parameters of its steps, one row for each key, for frames of (height, width)."""
        draws = {}
        if "crop" in self.steps:
            spare = [2 * self._padding(side) for side in size]
            draws["top"], draws["left"] = geometry.draw_corners(keys, 0, *spare)
        if "flip" in self.steps:
            draws["flip"] = geometry.draw_flips(keys, 2)
        if "rotate" in self.steps:
            draws["angle"] = geometry.draw_angles(keys, 3, self.max_angle)
        return draws

    def moves(self, draws: Arrays, count: int, size: tuple[int, int]) -> Array:
        """float64 (count, 4): the crop's top and left less the padding, the flip and the angle."""
        moves = np.empty((count, 4))
        for column, (name, side) in enumerate(zip(("top", "left"), size, strict=True)):
            moves[:, column] = draws[name] - self._padding(side) if name in draws else 0
        moves[:, 2], moves[:, 3] = draws.get("flip", 0), draws.get("angle", 0)
        return moves

    def _padding(self, side: int) -> int:
        return side // _SIZE_PER_PADDING if self.crop_padding is None else self.crop_padding


def as_dtype(values: Array, dtype: np.dtype[Any]) -> Array:
    """Frames in a batch's dtype. uint8 rounds, with ties to even, and saturates."""
    if dtype == np.uint8 and values.dtype != np.uint8:
        values = np.rint(np.nan_to_num(values.astype(np.float32)).clip(0, 255))
    return values.astype(dtype, copy=False)


def write_rows(samples: Sequence[CachedFrames], moves: Array, out: Array) -> None:
    """Move each sample into its row of `out` (n, time, channels, height, width): floats or uint8.

    Each time step of `out` must be contiguous. One kernel call does all the rows, so they are
    passed by address.
    """
    height, width = out.shape[3:]
    entries = np.array([sample.entry for sample in samples], np.int64)
    target = (out.ctypes.data, out.strides[0], out.strides[1], height, width)
    is_aligned = not any(size % LINE_BYTES for size in target[:3])
    stream = is_aligned and out.nbytes >= STREAMING_BYTES
    _write_rows(entries, moves, target, storage(np.empty(0, out.dtype)), stream)


@jit
def _write_rows(
    entries: Array, moves: Array, target: tuple[int, ...], like: Array, stream: bool
) -> None:
    first_address, row_stride, step_stride, height, width = target
    size = height * width
    vectors = (size + RUN - 1) // RUN
    picks = np.full(vectors * RUN, OUTSIDE, np.int32)
    shifts, runs = np.empty_like(picks), np.empty_like(picks)
    firsts = np.empty(vectors + 1, np.int64)
    # Whole SIMD vectors are read and written, so a plane needs neighbours or these margins.
    staged, moved = np.zeros(size + 2 * RUN, np.float32), np.empty(len(picks), np.float32)
    is_direct = like.itemsize == moved.itemsize and size % RUN == 0
    for row in range(len(entries)):
        address, itemsize, steps, channels, source_height, source_width = entries[row]
        top, left, flip, angle = moves[row]
        plane_map = picks[:size].reshape(height, width)
        pixel_map((height, width), int(top), int(left), flip != 0, angle, plane_map)
        _find_runs(picks, flip != 0, shifts, runs, firsts)
        planes = steps * channels
        counts = carray(pointer_to(address, np.uint8), (planes, source_height, source_width))
        values = carray(pointer_to(address, np.float32), planes * size)
        taps = bilinear_taps(source_height, source_width, height, width)
        for number in range(planes):
            source, start = staged, RUN
            if itemsize == 1:
                resize_plane(counts[number], taps, staged, RUN)
            elif RUN <= number * size <= len(values) - size - RUN:
                source, start = values, number * size
            else:
                copy_span(values, number * size, staged, RUN, size)
            step, channel = divmod(number, channels)
            place = first_address + row * row_stride + step * step_stride
            place += channel * size * like.itemsize
            out = carray(pointer_to(place, np.float32), size) if is_direct else moved
            _move(source, start, shifts, runs, firsts, flip != 0, stream and is_direct, out)
            if like.itemsize == 1:
                for pixel in range(size):
                    moved[pixel] = np.rint(min(max(moved[pixel], np.float32(0)), np.float32(255)))
            if not is_direct:
                cast = carray(pointer_to(place, like), size)
                for pixel in range(size):
                    cast[pixel] = narrowed(moved[pixel], cast)
    finish_streaming()


@helper
def _find_runs(picks: Array, flip: bool, shifts: Array, runs: Array, firsts: Array) -> None:
    """Plan the SIMD vector loads that bring each output pixel into its own lane.

    A crop needs one load for `RUN` pixels, and a slight rotation a few.

    Args:
        shifts: Receives, for each pixel, the start of the load that has it in its lane.
        runs: Receives the starts of all loads.
        firsts: Receives, for each output vector, the position in `runs` of its first load.
    """
    count = 0
    for vector in range(len(firsts) - 1):
        firsts[vector], previous = count, _NOWHERE
        for lane in range(RUN):
            pick = picks[np.uintp(vector * RUN + (RUN - 1 - lane if flip else lane))]
            shift = _NOWHERE if pick == OUTSIDE else pick - lane
            shifts[vector * RUN + lane] = runs[np.uintp(count)] = shift
            count += (shift != previous) & (shift != _NOWHERE)
            previous = shift
    firsts[-1] = count


@helper
def _move(
    source: Array,
    start: int,
    shifts: Array,
    runs: Array,
    firsts: Array,
    flip: bool,
    stream: bool,
    out: Array,
) -> None:
    # The hardware prefetcher does not predict these loads.
    upcoming = np.intp(source.ctypes.data) + (start + _PIXELS_AHEAD) * source.itemsize
    for vector in range(len(firsts) - 1):
        place, first, count = vector * RUN, firsts[vector], firsts[vector + 1] - firsts[vector]
        prefetch_later(upcoming + place * source.itemsize)
        _blend_runs(source, start, shifts, runs, first, count, int(flip), out, place, int(stream))


@vector_code
def _blend_runs(
    source: Memory,
    start: Lanes,
    shifts: Memory,
    runs: Memory,
    first: Lanes,
    count: Lanes,
    flip: Lanes,
    out: Memory,
    place: Lanes,
    stream: Lanes,
) -> None:
    wanted = shifts.load(place, RUN)

    def add_run(pixels: Lanes, run: Lanes) -> Lanes:
        shift = runs[first + run]
        return wanted.equals(shift).choose(source.load(start + shift.to(LONG), RUN), pixels)

    pixels = count.fold(filled(FLOAT, RUN, 0), add_run)
    out.store_line(place, flip.equals(0).choose(pixels, pixels.reversed()), ~stream.equals(0))
