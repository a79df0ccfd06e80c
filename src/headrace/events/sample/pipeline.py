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
    words_of,
)
from headrace.events.sample import frames
from headrace.events.sample.augmentation import CachedFrames
from headrace.events.sample.resizing import resize
from headrace.events.sample.slicing import Slicing
from headrace.events.transforms.base import EventTransform, applied

Decoded: TypeAlias = Iterator[tuple[Array, Sensor]]
"""Gives the events of one recording after another, each with its sensor."""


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

    @functools.cached_property
    def hints(self) -> Hints:
        """How the files are to be read."""
        return Hints(self.chip, self.columns, self.time_unit)

    @property
    def fixed_transforms(self) -> tuple[EventTransform, ...]:
        """The transforms before the first random one, whose result `prepare` can store."""
        return tuple(itertools.takewhile(lambda step: not step.random, self.transforms))

    def events(self, decoded: Decoded, key: int, context: Context) -> tuple[Array, Sensor]:
        """The next recording's events after the transforms, and the sensor they should fit."""
        with context.stage("decode"):
            events, sensor = next(decoded)
        if not self.transforms:
            return events, sensor
        rng = generator(key)
        for transform in self.transforms:
            with context.stage(type(transform).__name__):
                checked(events, sensor)
                try:
                    sensor_after = Sensor(*transform.sensor_after(sensor))
                except ValueError as error:  # This recording has a size of its own.
                    raise DataError(str(error)) from error
                events, sensor = applied(transform, events, sensor, sensor_after, rng), sensor_after
        return events, sensor

    def frames(self, decoded: Decoded, key: int, context: Context) -> CachedFrames:
        """The next recording's frames or voxel grid, in memory of their own."""
        with context.stage("count"):
            events, sensor = self.events(decoded, key, context)
            words = words_of(frames.in_time_order(events, sensor))
            grid = self.size if self.resize == "count" else (sensor.height, sensor.width)
            if self.representation == "voxels":
                bins = self.slicing.fixed_number or 1
                return self.resized(frames.voxel_grid(words, sensor, bins, grid))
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
