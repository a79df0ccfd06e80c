"""Frames whose edges are fixed in time, whatever the events: windows' counts, and surfaces."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from headrace.base.types import Array
from headrace.events.formats.events import Sensor, first_from, place_of, time_of
from headrace.events.sample.frames import cells, empty_frames
from headrace.events.sample.slicing import Slicing
from headrace.jit.decorators import lean_jit
from headrace.jit.words import unsigned

# Times are within 2**53 of zero.
_FOR_EVER = 1 << 60


class Edges(NamedTuple):
    """Frames in microseconds from a sample's start.

    Attributes:
        spans: int64 (frames, 2): each frame's first time, and that after its last. The outer two
            lie far off, so that events which a transform has nudged out are still counted.
        ends: float64 (frames,): each frame's exact end.
    """

    spans: Array
    ends: Array


def frames_in(window: int, slicing: Slicing) -> int | None:
    """How many frames a window has, if it is the same for all. They cover the window."""
    if slicing.time_window is None:
        return slicing.fixed_number
    stride = slicing.time_window - slicing.overlap
    return max(1, math.ceil((window - slicing.time_window) / stride) + 1)


def window_edges(window: int, steps: int, slicing: Slicing) -> Edges:
    """The frames of `steps` adjoining windows, for `n_time_bins` or `time_window`."""
    number = frames_in(window, slicing) or 1
    given = slicing.time_window
    length = Fraction(window, number) if given is None else Fraction(float(given))
    stride = length - Fraction(float(slicing.overlap))
    exact = [(k * stride, min(k * stride + length, Fraction(window))) for k in range(number)]
    starts = np.arange(steps) * window
    spans = np.add.outer(starts, [[math.ceil(a), math.ceil(b)] for a, b in exact]).reshape(-1, 2)
    spans[0, 0], spans[-1, 1] = -_FOR_EVER, _FOR_EVER
    return Edges(spans, np.add.outer(starts, [float(end) for _, end in exact]).ravel())


def recording_edges(words: Array, slicing: Slicing) -> tuple[int, Edges]:
    """The start and the frames of a whole recording's surfaces, by tonic's rules."""
    slices = slicing.slices(words)
    empty_frames(slices.number, 1, (1, 1), np.uint8)
    start = math.floor(slices.origin)
    ends = np.arange(slices.number) * slices.stride + (slices.origin - start) + slices.length
    spans = np.full((slices.number, 2), -_FOR_EVER)
    spans[:, 1] = np.ceil(ends)
    if slices.last_runs_to_end and len(words):
        spans[-1, 1], ends[-1] = _FOR_EVER, max(ends[-1], words[-2] - start)
    return start, Edges(spans, ends)


def count_window(
    words: Array, sensor: Sensor, start: int, edges: Edges, move: Array | None, out: Array
) -> None:
    """Fill C-contiguous `out` (frames, channels, height, width): float32, or uint8 that saturates.

    The events must be in time order and on the sensor, which is scaled to the size of `out`.

    Args:
        move: A row of `FrameAugmentation.moves` with no rotation, or None.
    """
    height, width = out.shape[2:]
    top, left, flip = (0, 0, 0) if move is None else map(int, move[:3])
    tables = *cells(sensor, height, width), top * width, left, flip, width, height * width
    most = 255 if out.dtype == np.uint8 else 1 << 24
    _count(words, start, edges.spans, *tables, most, out.reshape(len(out), -1))


def surfaces(
    words: Array, sensor: Sensor, start: int, edges: Edges, tau: float, size: tuple[int, int]
) -> Array:
    """float32 (frames, channels, *size): exp((a pixel's last time - the frame's end) / tau)."""
    out = empty_frames(len(edges.ends), sensor.channels, size, np.float32)
    last, flat = np.full(out[0].size, -np.inf), out.reshape(len(out), -1)
    tables = *cells(sensor, *size), size[0] * size[1]
    _decay(words, start, edges.spans, edges.ends, float(tau), *tables, last, flat)
    return out


@lean_jit
def _count(
    words: Array,
    start: int,
    spans: Array,
    rows: Array,
    columns: Array,
    above: int,
    left: int,
    flip: int,
    width: int,
    plane: int,
    most: int,
    out: Array,
) -> None:
    for step in range(len(out)):
        counts = out[step]
        for cell in range(len(counts)):
            counts[cell] = 0
        first = first_from(words, start + spans[step, 0])
        for position in range(first, first_from(words, start + spans[step, 1])):
            x, y, p = place_of(words, position)
            row, column = np.int64(rows[y]) - above, np.int64(columns[x]) - left
            if (unsigned(row) < unsigned(plane)) & (unsigned(column) < unsigned(width)):
                at = unsigned(p * plane + row + (width - 1 - column if flip else column))
                counts[at] += counts[at] < most


@lean_jit
def _decay(
    words: Array,
    start: int,
    spans: Array,
    ends: Array,
    tau: float,
    rows: Array,
    columns: Array,
    plane: int,
    last: Array,
    out: Array,
) -> None:
    done = 0
    for step in range(len(out)):
        stop = first_from(words, start + spans[step, 1])
        for position in range(done, stop):
            x, y, p = place_of(words, position)
            last[p * plane + rows[y] + columns[x]] = time_of(words, position) - start
        done = max(done, stop)
        for cell in range(len(last)):
            age = max(ends[step] - last[cell], 0.0)
            out[step, cell] = math.exp(-age / tau) if age < np.inf else 0.0
