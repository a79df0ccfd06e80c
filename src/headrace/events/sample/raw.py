"""The raw source of recordings. `EventSource` reads from it, or from the table that stores it."""

from __future__ import annotations

import dataclasses
import functools
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from headrace.base.errors import warn
from headrace.base.kinds import options_of
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.field import Field
from headrace.core.recipe import Table
from headrace.core.request import Context, Request
from headrace.core.source import Source
from headrace.events.datasets.layouts import Recording
from headrace.events.datasets.named import DATASETS
from headrace.events.formats.aedat2 import Aedat2Decoder
from headrace.events.formats.base import Naming
from headrace.events.formats.events import (
    EVENT,
    LARGEST_SENSOR_SIDE,
    Sensor,
    place_of,
    put,
    time_of,
    words_of,
)
from headrace.events.formats.reading import open_decoder, open_unknown, read_all
from headrace.events.formats.time_index import read_range, time_index
from headrace.events.sample import frames
from headrace.events.sample.augmentation import CachedFrames, as_dtype
from headrace.events.sample.pipeline import Decoded, EventPipeline
from headrace.io.ahead import file_fetches
from headrace.io.files import read_small_files
from headrace.io.paths import listed_file
from headrace.jit.decorators import holds_gil_when_brief, lean_jit

# Below this, malloc recycles memory itself, and faster than the pool does.
_POOLED_BYTES = 1 << 18
_DVS128_LAST_PIXEL = 127
# A recording takes about as long to decode as this much takes to store, however small its frames.
_LEAST_ROW_BYTES = 1 << 16


class RawRecordings(Source):
    """One row for each recording, as far as the pipeline goes without a random draw.

    That is float32 `frames` before augmentation. If an event transform is random, or no frames are
    wanted, it is the `events` and their `sensor` after the transforms before the first random one.
    """

    _reads_files = True
    parents = ()

    def __init__(
        self, recordings: Sequence[Recording], pipeline: EventPipeline, channels: int
    ) -> None:
        self._recordings = recordings
        self._pipeline = dataclasses.replace(pipeline, transforms=pipeline.fixed_transforms)
        # Cached frames belong to one call of `open`, so other options or files never meet them.
        self._identity = uuid.uuid4().hex
        self._first_extent: Sensor | None = None
        if pipeline.representation == "events" or any(step.random for step in pipeline.transforms):
            self.spec = {"events": Field((None,), EVENT), "sensor": Field((3,), np.int64)}
        else:
            shape = (pipeline.frame_count, channels, *pipeline.size)
            self.spec = {"frames": Field(shape, np.float32, ("time", "channel", "y", "x"))}
            self._caches_samples = True

    def __len__(self) -> int:
        return len(self._recordings)

    def read(self, request: Request, out: Arrays) -> None:
        indices, context = request.indices.tolist(), request.context
        if "frames" in out:
            for row, sample in enumerate(self._count(indices, context)):
                if sample.values.dtype != np.float32:
                    sample = self._pipeline.resized(sample.values)
                out["frames"][row] = as_dtype(sample.values, self.spec["frames"].dtype)
            return
        decoded = self.decode(indices, context)
        for row, index in enumerate(indices):
            with Naming(self.describe(index)):
                events, sensor, start = self._pipeline.events(decoded, 0, context)
            for name, rows in out.items():
                rows[row] = {"events": events, "sensor": sensor, "start": start}[name]

    def cached_frames(self, request: Request) -> list[CachedFrames]:
        """Each row's frames from the loader's cache, with no copy, and perhaps not yet enlarged."""
        context, indices = request.context, request.indices.tolist()

        def make(missing: list[tuple[str, int]]) -> list[CachedFrames]:
            return list(self._count([index for _, index in missing], context))

        names = [(self._identity, index) for index in dict.fromkeys(indices)]
        found = dict(zip(names, context.cache.get_many(names, make), strict=True))
        return [found[self._identity, index] for index in indices]

    def decode(self, indices: Sequence[int], context: Context) -> Decoded:
        """Each recording's events before any transform, in scratch memory."""
        recordings = [self._recordings[index] for index in indices]
        contents = read_small_files([recording.path for recording in recordings])
        for recording, whole in zip(recordings, contents, strict=True):
            yield *self._decode_one(recording, whole, context), 0

    def fingerprint(self) -> Fingerprint:
        return {"events": list(self.spec)}

    def describe(self, index: int) -> str:
        return self._recordings[index].path

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        cache, indices = request.context.cache, request.indices.tolist()
        recordings = [self._recordings[i] for i in indices if (self._identity, i) not in cache]
        return file_fetches(recording.path for recording in recordings if recording.span is None)

    def _recipe(self) -> Table:
        is_fixed_size = all(field.variable_axis is None for field in self.spec.values())
        return Table(self, self._inputs, _LEAST_ROW_BYTES if is_fixed_size else 0)

    def _inputs(self) -> Iterator[object]:
        for value in options_of(self._pipeline).values():
            yield value.encode() if isinstance(value, str) else value
        yield from self._file_inputs()

    def _file_inputs(self) -> Iterator[object]:
        for recording in self._recordings:
            yield listed_file(recording.path), recording.span

    def _count(self, indices: Sequence[int], context: Context) -> Iterator[CachedFrames]:
        decoded = self.decode(indices, context)
        for index in indices:
            with Naming(self.describe(index)):
                yield self._pipeline.frames(decoded, 0, context)

    def _decode_one(
        self, recording: Recording, whole: bytes | None, context: Context
    ) -> tuple[Array, Sensor]:
        dataset, hints, sensor = self._pipeline.dataset, self._pipeline.hints, self._pipeline.sensor
        is_own = DATASETS[dataset].is_own
        opener = open_unknown if is_own else open_decoder
        decoder = opener(recording.path, hints, whole)
        allocate = functools.partial(scratch_bytes, context)
        if recording.span is None:
            events = read_all(decoder, allocate)
        else:
            make_index = functools.partial(time_index, decoder, hints)
            file = decoder.content.file
            if file is None:
                index = make_index()
            else:
                index = context.cache.get(("events index", file.stamp, hints), make_index)
            events = read_range(decoder, index, *recording.span, allocate)
        if dataset == "cifar10dvs" and isinstance(decoder, Aedat2Decoder):
            turn_upright(words_of(events))
        elif dataset == "ncaltech101":
            _move_to_origin(words_of(events))
        if sensor is not None:
            return events, sensor
        if is_own and decoder.sensor_size is not None:
            return events, frames.declared_sensor(decoder.sensor_size)
        sensor = frames.enclosing_sensor(events)
        if is_own and self._pipeline.representation != "events":
            self._compare_extents(sensor)
        return events, sensor

    def _compare_extents(self, extent: Sensor) -> None:
        self._first_extent = self._first_extent or extent
        if extent != self._first_extent:
            warn(
                "These recordings do not state their sensor, and their events span different "
                "areas, so each is resized by another factor. Give sensor_size=(width, height)."
            )


def scratch_bytes(context: Context, size: int) -> Array:
    """The `Allocate` for events that last no longer than a read."""
    if size < _POOLED_BYTES:
        return np.empty(size, np.uint8)
    # Recordings differ in length, and the pool reuses only blocks of a similar size.
    return context.scratch((1 << (size - 1).bit_length(),), np.uint8)


@lean_jit
def turn_upright(words: Array) -> None:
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
