"""Counting events into frames and voxel grids."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.base.checks import check_choice, check_int, check_ints
from headrace.base.errors import DataError
from headrace.base.types import Array
from headrace.events.formats.events import (
    COLUMNS,
    LARGEST_SENSOR_SIDE,
    Sensor,
    as_events,
    checked,
    place_of,
    sorted_by_time,
    time_of,
    words_of,
)
from headrace.events.sample.slicing import Slices, Slicing, slice_bounds
from headrace.jit.decorators import holds_gil_when_brief, lean_jit
from headrace.jit.words import unsigned

MOST_FRAME_VALUES = 1 << 29
VOXEL_RULES = ("tonic", "e2vid")

Empty = Callable[[tuple[int, ...], Any], Array]


def to_frames(
    events: Any,
    sensor_size: Sequence[int] | None = None,
    *,
    n_time_bins: int | None = None,
    time_window: float | None = None,
    n_event_bins: int | None = None,
    event_count: int | None = None,
    overlap: float = 0,
    include_incomplete: bool = False,
    start_time: int | None = None,
    end_time: int | None = None,
    lossless: bool = False,
) -> Array:
    """Count events into int32 frames (time, polarity, height, width); channel 0 is OFF.

    Give exactly one of the four modes. They follow tonic exactly, so they leave out the last
    events unless `lossless` is set.

    Args:
        events: Anything with the columns t, x, y and p, in any order of time; or the integer rows
            (n, 4) of a sample's `events`, whose padding with zeros is left out.
        sensor_size: (width, height) or (width, height, channels). By default, just large enough.
        n_time_bins: This many frames of equal duration.
        time_window: Frames of this many microseconds.
        n_event_bins: This many frames with equal numbers of events.
        event_count: Frames of this many events.
        overlap: Between neighbours: a fraction for the two `n_` modes, or else in the mode's unit.
        include_incomplete: With `time_window` or `event_count`, add a last, shorter frame.
        start_time: With `time_window`, this replaces the first event's time.
        end_time: With `time_window`, this replaces the last event's time.
        lossless: SpikingJelly's rules: the last frame runs to the last event.

    Examples:
        >>> events = {"t": [0, 10, 20, 30], "x": [0, 1, 2, 3], "y": [0, 0, 0, 0], "p": [1, 0, 1, 1]}
        >>> frames = hr.events.to_frames(events, n_time_bins=2)
        >>> frames.shape, frames.sum(axis=(1, 2, 3)).tolist()
        ((2, 2, 1, 4), [2, 1])
        >>> hr.events.to_frames(events, n_time_bins=2, lossless=True).sum(axis=(1, 2, 3)).tolist()
        [2, 2]
    """
    slicing = Slicing(
        n_time_bins=n_time_bins,
        time_window=time_window,
        n_event_bins=n_event_bins,
        event_count=event_count,
        overlap=overlap,
        include_incomplete=include_incomplete,
        start_time=start_time,
        end_time=end_time,
        lossless=lossless,
    )
    words, sensor = _ordered_words(events, sensor_size)
    slices = slicing.slices(words)
    out = empty_frames(slices.number, sensor.channels, (sensor.height, sensor.width), np.int32)
    count_frames(words, sensor, slices, out)
    return out


def to_voxel_grid(
    events: Any,
    sensor_size: Sequence[int] | None = None,
    *,
    n_time_bins: int,
    voxel_rule: str = "tonic",
) -> Array:
    """A float32 grid (n_time_bins, 1, height, width) of polarities, +1 for ON and -1 for OFF.

    Each event is shared linearly between the two nearest bins. `events` and `sensor_size` are as
    for `to_frames`. The rule "tonic" places an event at n_time_bins × (t - first) / (last - first)
    and drops the weight beyond the last bin; "e2vid" takes n_time_bins - 1, and keeps it all.

    Examples:
        >>> events = {"t": [0, 25, 100], "x": [0, 1, 2], "y": [0, 0, 0], "p": [1, 0, 1]}
        >>> hr.events.to_voxel_grid(events, n_time_bins=2, voxel_rule="e2vid")[:, 0, 0].tolist()
        [[1.0, -0.75, 0.0], [0.0, -0.25, 1.0]]
    """
    bins = check_int("n_time_bins", n_time_bins, 1)
    check_choice("voxel_rule", voxel_rule, VOXEL_RULES)
    words, sensor = _ordered_words(events, sensor_size)
    return voxel_grid(words, sensor, bins, (sensor.height, sensor.width), voxel_rule)


def check_sensor(sensor_size: Sequence[int]) -> Sensor:
    """Accept (width, height), or tonic's (width, height, channels)."""
    has_channels = isinstance(sensor_size, Sequence | np.ndarray) and len(sensor_size) == 3
    sensor = Sensor(*check_ints("sensor_size", sensor_size, 3 if has_channels else 2, 1))
    check_int("A side of sensor_size", max(sensor), high=LARGEST_SENSOR_SIDE)
    check_int("The channels of sensor_size", sensor.channels, high=2)
    return sensor


def declared_sensor(sensor_size: tuple[int, int]) -> Sensor:
    """The sensor that a file's header gives, refused beyond the limit."""
    width, height = sensor_size
    if min(sensor_size) < 1 or max(sensor_size) > LARGEST_SENSOR_SIDE:
        raise DataError(
            f"Its header gives a sensor of {width} × {height} pixels; a side may have 1 to "
            f"{LARGEST_SENSOR_SIDE}. Give the true sensor_size."
        )
    return Sensor(width, height)


def enclosing_sensor(events: Array) -> Sensor:
    """The smallest sensor that has every event's pixel, within the limit on sensors."""
    sides = [int(events[axis].max(initial=0)) + 1 for axis in "xy"]
    return Sensor(*(min(side, LARGEST_SENSOR_SIDE) for side in sides))


def in_time_order(events: Array, sensor: Sensor) -> Array:
    """The events, sorted if they are not yet. Raises `DataError` if one is off the sensor."""
    return events if checked(events, sensor) else sorted_by_time(events)


def empty_frames(
    steps: int, channels: int, size: tuple[int, int], dtype: Any, empty: Empty = np.empty
) -> Array:
    """Room for one recording's frames of `size` (height, width), refused beyond the limit."""
    shape = (steps, channels, *size)
    if math.prod(shape) > MOST_FRAME_VALUES:
        raise DataError(
            f"Its frames would have the shape {shape}, more than the limit of "
            f"{MOST_FRAME_VALUES:,} values. Choose longer slices, or check its times."
        )
    return empty(shape, dtype)


def count_frames(words: Array, sensor: Sensor, slices: Slices, out: Array) -> bool:
    """Fill `out` (slices, channels, height, width); False if a count overflowed its dtype.

    The events must be in time order and on the sensor, which is scaled to the size of `out`.
    """
    steps, _, height, width = out.shape
    rows, columns = cells(sensor, height, width)
    return _count(words, tuple(slices), rows, columns, height * width, out.reshape(steps, -1))


def voxel_grid(
    words: Array,
    sensor: Sensor,
    bins: int,
    size: tuple[int, int],
    rule: str,
    span: tuple[int, int] | None = None,
) -> Array:
    """The float32 (bins, 1, *size) grid of events that are in time order and on the sensor.

    `span` replaces their first and last time.
    """
    sums = empty_frames(bins, 1, size, np.float64, np.zeros)
    if len(words):
        first, last = span or (int(words[0]), int(words[-2]))
        reach = bins if rule == "tonic" else bins - 1
        _add_voxels(words, first, last, reach, *cells(sensor, *size), sums.reshape(bins, -1))
    return sums.astype(np.float32)


def _columns_of_rows(rows: Array) -> dict[str, Array]:
    """The columns of a sample's `events`, without the rows of zeros that pad it in a batch."""
    if rows.dtype.kind not in "iu" or (np.abs(rows[:, 3]) > 1).any():
        raise DataError(
            "Events need the named columns t, x, y and p, or integer rows in that order."
        )
    length = int(np.flatnonzero(rows.any(axis=1)).max(initial=-1)) + 1
    # One row of zeros at the very start of time is an event like any other.
    if (length and rows[length - 1, 0] > 0) or len(rows) > length + 1:
        rows = rows[:length]
    return dict(zip(COLUMNS, rows.T, strict=True))


def _ordered_words(events: Any, sensor_size: Sequence[int] | None) -> tuple[Array, Sensor]:
    if getattr(events, "shape", ())[1:] == (len(COLUMNS),) and not hasattr(events, "columns"):
        events = _columns_of_rows(np.asarray(events))
    events = as_events(events)
    sensor = enclosing_sensor(events) if sensor_size is None else check_sensor(sensor_size)
    return words_of(in_time_order(events, sensor)), sensor


@functools.lru_cache(maxsize=256)
def cells(sensor: Sensor, height: int, width: int) -> tuple[Array, Array]:
    """What each y and each x adds to the flat position in a plane of another size."""
    rows = np.arange(sensor.height) * height // sensor.height * width
    columns = np.arange(sensor.width) * width // sensor.width
    return rows.astype(np.uint32), columns.astype(np.uint32)


@holds_gil_when_brief
@lean_jit
def _count(
    words: Array, slices: tuple[Any, ...], rows: Array, columns: Array, plane: int, out: Array
) -> bool:
    smallest = 1
    for step in range(len(out)):
        counts = out[step]
        for cell in range(len(counts)):
            counts[cell] = 0
        start, stop = slice_bounds(words, slices, step)
        for position in range(start, stop):
            x, y, p = place_of(words, position)
            at = unsigned(p * plane + rows[y] + columns[x])
            counts[at] += 1
            smallest = min(smallest, counts[at])
    return smallest > 0


@lean_jit
def _add_voxels(
    words: Array, first: int, last: int, reach: int, rows: Array, columns: Array, sums: Array
) -> None:
    bins, duration = len(sums), np.float64(np.uint64(last - first))
    for position in range(len(words) // 2):
        x, y, p = place_of(words, position)
        elapsed = np.float64(np.uint64(min(max(time_of(words, position), first), last) - first))
        place = reach * elapsed / max(duration, 1.0)
        lower = np.int64(place)
        sign, share, cell = 2.0 * p - 1.0, place - lower, rows[y] + columns[x]
        if lower < bins:
            sums[lower, cell] += sign * (1.0 - share)
        if lower + 1 < bins:
            sums[lower + 1, cell] += sign * share
