"""From one recording's file to its frames, before any augmentation."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from headrace.base.errors import DataError
from headrace.base.kinds import stored_as
from headrace.base.types import Array
from headrace.core.random import generator
from headrace.core.request import Context
from headrace.events.datasets.layouts import Recording
from headrace.events.formats.aedat2 import Aedat2Decoder
from headrace.events.formats.events import (
    LARGEST_SENSOR_SIDE,
    Sensor,
    as_events,
    checked,
    place_of,
    put,
    time_of,
    words_of,
)
from headrace.events.formats.reading import Naming, open_decoder, read_all, read_range, time_index
from headrace.events.sample import frames
from headrace.events.sample.augmentation import Frames
from headrace.events.sample.resizing import resize
from headrace.events.sample.slicing import Slicing
from headrace.events.transforms.base import EventTransform
from headrace.io.files import read_small_files
from headrace.jit.decorators import holds_gil_when_brief, lean_jit

# Below this, malloc recycles memory itself, and faster than the pool does.
_POOLED_BYTES = 1 << 18
_DVS128_LAST_PIXEL = 127


@stored_as("events.Pipeline")
@dataclasses.dataclass(frozen=True)
class Pipeline:
    """The options that shape a recording's events and frames; `open` describes them.

    Attributes:
        sensor: None to take each file's word, or else the size that just holds its events.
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

    @functools.cached_property
    def is_random(self) -> bool:
        """Whether a recording's frames may differ from one epoch to the next."""
        return any(transform.random for transform in self.transforms)

    def small_files(self, recordings: Sequence[Recording]) -> Iterable[bytes | None]:
        """The `whole` of each recording, for `events` and `frames`: its bytes if they are few."""
        return read_small_files([recording.path for recording in recordings])

    def events(
        self, recording: Recording, key: Any, context: Context, whole: bytes | None = None
    ) -> tuple[Array, Sensor]:
        """The transformed events, in scratch memory, and the sensor they should fit."""
        with context.stage("decode"):
            events, sensor = self._decoded(recording, context, whole)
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
                events, sensor = as_events(transform.apply(events, sensor, rng)), sensor_after
        return events, sensor

    def frames(
        self, recording: Recording, key: Any, context: Context, whole: bytes | None = None
    ) -> Frames:
        """The frames or the voxel grid, in memory of their own."""
        with Naming(recording.path), context.stage("count"):
            events, sensor = self.events(recording, key, context, whole)
            words = words_of(frames.in_time_order(events, sensor))
            grid = self.size if self.resize == "count" else (sensor.height, sensor.width)
            if self.representation == "voxels":
                bins = self.slicing.fixed_number or 1
                return self._resized(frames.voxel_grid(words, sensor, bins, grid))
            slices = self.slicing.slices(words)
            shape = (slices.number, sensor.channels, grid)
            if grid[0] * grid[1] <= self.size[0] * self.size[1]:
                # Enlarging adds nothing worth keeping: N-MNIST takes an eighth of the cache so.
                counts = frames.empty_frames(*shape, np.uint8)
                if frames.count_frames(words, sensor, slices, counts):
                    return Frames.of(counts)
            counts = frames.empty_frames(*shape, np.int32, context.scratch)
            frames.count_frames(words, sensor, slices, counts)
            return self._resized(counts)

    def _decoded(
        self, recording: Recording, context: Context, whole: bytes | None
    ) -> tuple[Array, Sensor]:
        decoder = open_decoder(recording.path, self.chip, whole)
        allocate = functools.partial(_scratch_bytes, context)
        if recording.span is None:
            events = read_all(decoder, allocate)
        else:
            make_index = functools.partial(time_index, decoder, self.chip)
            file = decoder.content.file
            if file is None:
                index = make_index()
            else:
                index = context.cache.get(("events index", file.stamp, self.chip), make_index)
            events = read_range(decoder, index, *recording.span, allocate)
        if self.dataset == "cifar10dvs" and isinstance(decoder, Aedat2Decoder):
            _turn_upright(words_of(events))
        elif self.dataset == "ncaltech101":
            _move_to_origin(words_of(events))
        if self.sensor is not None:
            return events, self.sensor
        if self.dataset == "folder" and decoder.sensor_size is not None:
            return events, frames.declared_sensor(decoder.sensor_size)
        return events, frames.enclosing_sensor(events)

    def _resized(self, values: Array) -> Frames:
        out = frames.empty_frames(len(values), values.shape[1], self.size, np.float32)
        resize(values.reshape(-1, *values.shape[2:]), out.reshape(-1, *self.size))
        return Frames.of(out)


def _scratch_bytes(context: Context, size: int) -> Array:
    if size < _POOLED_BYTES:
        return np.empty(size, np.uint8)
    # Recordings differ in length, and the pool reuses only blocks of a similar size.
    return context.scratch((1 << (size - 1).bit_length(),), np.uint8)


@lean_jit
def _turn_upright(words: Array) -> None:
    """SpikingJelly's mapping of the official CIFAR10-DVS."""
    for position in range(len(words) // 2):
        x, y, p = place_of(words, position)
        x, y = _DVS128_LAST_PIXEL - y, _DVS128_LAST_PIXEL - x
        put(words, position, time_of(words, position), x, y, 1 - p)


@holds_gil_when_brief
@lean_jit
def _move_to_origin(words: Array) -> None:
    """Subtract the smallest x and y. A negative one stays off the sensor, to be refused later."""
    left = top = LARGEST_SENSOR_SIDE
    for position in range(len(words) // 2):
        x, y, _ = place_of(words, position)
        left, top = min(left, x), min(top, y)
    for position in range(len(words) // 2):
        x, y, p = place_of(words, position)
        put(words, position, time_of(words, position), x - left, y - top, p)
