"""From one recording's events to its frames, before any augmentation."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from headrace.base.errors import DataError
from headrace.base.kinds import stored_as
from headrace.base.types import Array
from headrace.core.random import generator
from headrace.core.request import Context
from headrace.events.formats.columns import Hints
from headrace.events.formats.events import (
    Sensor,
    checked,
    first_from,
    words_of,
)
from headrace.events.sample import frames, window_frames
from headrace.events.sample.augmentation import CachedFrames
from headrace.events.sample.resizing import resize
from headrace.events.sample.slicing import Slicing
from headrace.events.transforms.base import EventTransform, applied, is_ours

Decoded: TypeAlias = Iterator[tuple[Array, Sensor, int]]
"""Gives the events of one sample after another, with its sensor and, for a window, its start."""

_TELLING_EVENTS = 8


@stored_as("events.Pipeline")
@dataclasses.dataclass(frozen=True)
class EventPipeline:
    """The options that shape a recording's events and frames; `open` describes them.

    Attributes:
        sensor: The sensor of every recording. With None, each has the one that its file states,
            or else the smallest that holds its events.
        size: The frames' (height, width).
    """

    dataset: str
    sensor: Sensor | None
    chip: str | None
    transforms: tuple[EventTransform, ...]
    representation: str
    slicing: Slicing
    size: tuple[int, int]
    resize: str
    columns: str | None = None
    time_unit: str | None = None
    tau: float | None = None
    voxel_rule: str = "tonic"
    sample_window: int | None = None
    sequence: int | None = None

    @functools.cached_property
    def steps(self) -> tuple[int, int]:
        """The microseconds of a window, or 0 without windows, and how many a sample has."""
        return self.sample_window or 0, self.sequence or 1

    @functools.cached_property
    def length(self) -> int:
        """The microseconds of all of a sample's windows."""
        return self.steps[0] * self.steps[1]

    @functools.cached_property
    def frame_count(self) -> int | None:
        """The frames in a sample, over all of its windows, if it is the same for every sample."""
        if self.sample_window is None:
            return self.slicing.fixed_number
        number = window_frames.frames_in(self.sample_window, self.slicing)
        return number and number * self.steps[1]

    @functools.cached_property
    def edges(self) -> window_frames.Edges | None:
        """The frames of a sample, if they divide its windows by time."""
        if self.sample_window is None or self.slicing.n_event_bins or self.slicing.event_count:
            return None
        return window_frames.window_edges(*self.steps, self.slicing)

    @functools.cached_property
    def hints(self) -> Hints:
        """How the files are to be read."""
        return Hints(self.chip, self.columns, self.time_unit)

    @property
    def fixed_transforms(self) -> tuple[EventTransform, ...]:
        """The transforms before the first random one, whose result `prepare` can store."""
        return tuple(itertools.takewhile(lambda step: not step.random, self.transforms))

    def events(self, decoded: Decoded, key: int, context: Context) -> tuple[Array, Sensor, int]:
        """The next sample's events after the transforms, their sensor, and its start."""
        with context.stage("decode"):
            events, sensor, start = next(decoded)
        if not self.transforms:
            return events, sensor, start
        rng = generator(key)
        for transform in self.transforms:
            with context.stage(type(transform).__name__):
                checked(events, sensor)
                try:
                    sensor_after = Sensor(*transform.sensor_after(sensor))
                except ValueError as error:  # This recording has a size of its own.
                    raise DataError(str(error)) from error
                changed = applied(transform, events, sensor, sensor_after, rng)
                if self.sample_window is not None and self.representation != "events":
                    start = transform._start_after(events, changed, start, self.length)
                    self._require_in_window(transform, changed, start)
                events, sensor = changed, sensor_after
        return events, sensor, start

    def count_into(
        self, decoded: Decoded, key: int, context: Context, move: Array, out: Array
    ) -> None:
        """Count the next sample straight into `out`, if it needs no resizing or rotation.

        `out` is C-contiguous float32. Only windows can take a `move`, or be uint8.
        """
        with context.stage("count"):
            events, sensor, start = self.events(decoded, key, context)
            words = words_of(frames.in_time_order(events, sensor))
            if self.edges is None:
                frames.count_frames(words, sensor, self.slicing.slices(words), out)
            else:
                window_frames.count_window(words, sensor, start, self.edges, move, out)

    def frames(self, decoded: Decoded, key: int, context: Context) -> CachedFrames:
        """The next recording's frames or voxel grid, in memory of their own."""
        with context.stage("count"):
            events, sensor, start = self.events(decoded, key, context)
            words = words_of(frames.in_time_order(events, sensor))
            grid = self.size if self.resize == "count" else (sensor.height, sensor.width)
            if self.representation == "voxels":
                return self.resized(self._voxels(words, sensor, start, grid))
            edges = self.edges
            if self.tau is not None:
                if edges is None:
                    start, edges = window_frames.recording_edges(words, self.slicing)
                values = window_frames.surfaces(words, sensor, start, edges, self.tau, grid)
                return self.resized(values)
            if edges is not None:
                room = len(edges.ends), sensor.channels, grid
                counts = frames.empty_frames(*room, np.float32, context.scratch)
                window_frames.count_window(words, sensor, start, edges, None, counts)
                return CachedFrames.of(counts) if grid == self.size else self.resized(counts)
            slices = self.slicing.slices(words)
            shape = (slices.number, sensor.channels, grid)
            if grid[0] * grid[1] <= self.size[0] * self.size[1]:
                # Enlarging adds nothing worth keeping: N-MNIST takes an eighth of the cache so.
                counts = frames.empty_frames(*shape, np.uint8)
                if frames.count_frames(words, sensor, slices, counts):
                    return CachedFrames.of(counts)
            counts = frames.empty_frames(*shape, np.int32, context.scratch)
            frames.count_frames(words, sensor, slices, counts)
            return self.resized(counts)

    def resized(self, values: Array) -> CachedFrames:
        """Resize (time, channels, height, width) to float32 frames of the final size."""
        out = frames.empty_frames(len(values), values.shape[1], self.size, np.float32)
        resize(values.reshape(-1, *values.shape[2:]), out.reshape(-1, *self.size))
        return CachedFrames.of(out)

    def _voxels(self, words: Array, sensor: Sensor, start: int, grid: tuple[int, int]) -> Array:
        options = sensor, self.slicing.fixed_number or 1, grid, self.voxel_rule
        if self.sample_window is None:
            return frames.voxel_grid(words, *options)
        times = range(start, start + self.length + 1, self.sample_window)
        parts = np.split(words, [2 * first_from(words, time) for time in times[1:-1]])
        spans = zip(parts, itertools.pairwise(times), strict=True)
        return np.concatenate([frames.voxel_grid(part, *options, span) for part, span in spans])

    def _require_in_window(self, transform: EventTransform, events: Array, start: int) -> None:
        """Jitter takes a few events over the edge. Another clock would pile all up in one bin."""
        if is_ours(transform) or len(events) < _TELLING_EVENTS:
            return
        if not ((events["t"] >= start) & (events["t"] < start + self.length)).any():
            raise ValueError(
                f"The event transform {transform!r} moved every event out of its window. With "
                "sample_window, keep the recording's clock."
            )
