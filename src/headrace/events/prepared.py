"""Prepared recordings: their frames, or their events if a transform of those is random."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from headrace.base.kinds import options_of, stored_as
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.field import Field, empty_rows
from headrace.core.recipe import Recipe, Table
from headrace.core.request import Context, Request
from headrace.core.source import Source
from headrace.events.datasets.layouts import Listing, Recording
from headrace.events.formats.events import EVENT, Sensor
from headrace.events.formats.reading import Naming
from headrace.events.sample.augmentation import Frames
from headrace.events.sample.pipeline import Pipeline
from headrace.events.sample.resizing import resize
from headrace.events.source import EventSource
from headrace.formats.shards.table import StoredTable
from headrace.io.paths import listed_file

# A recording takes about as long to decode as this much takes to store, however small its frames.
_LEAST_ROW_BYTES = 1 << 16


def recipe(source: EventSource) -> Recipe:
    """One row for each recording, after every transform that comes before the first random one."""
    pipeline, recordings = source._pipeline, source._recordings
    stored = tuple(itertools.takewhile(lambda step: not step.random, pipeline.transforms))
    channels = source._channels
    frames = None
    if pipeline.representation != "events" and not pipeline.is_random:
        shape = (pipeline.slicing.fixed_number, channels, *pipeline.size)
        frames = Field(shape, np.float32, ("time", "channel", "y", "x"))
    decoded = _Decoded(source, dataclasses.replace(pipeline, transforms=stored), frames)
    row_bytes = _LEAST_ROW_BYTES if frames and frames.variable_axis is None else 0
    names = "\0".join(recording.path[len(source._folder) :] for recording in recordings)
    options = options_of(pipeline)
    return Recipe(
        "events.source",
        table=Table(decoded, decoded.inputs, row_bytes),
        names=np.frombuffer(names.encode(errors="surrogatepass"), np.uint8),
        spans={row: own.span for row, own in enumerate(recordings) if own.span is not None},
        labels=source.labels(),
        classes=source.classes,
        pipeline={**options, "transforms": pipeline.transforms[len(stored) :]},
        channels=channels,
        output=source._output,
        targets=source._targets,
    )


class _Decoded(Source):
    """`frames` of their final size if that field is given, or else `events` and their `sensor`."""

    def __init__(self, source: EventSource, pipeline: Pipeline, frames: Field | None) -> None:
        self._recordings = source._recordings
        self._pipeline = pipeline
        events = {"events": Field((None,), EVENT), "sensor": Field((3,), np.int64)}
        self.spec = events if frames is None else {"frames": frames}

    def __len__(self) -> int:
        return len(self._recordings)

    def read(self, request: Request, out: Arrays) -> None:
        for row, index in enumerate(request.indices.tolist()):
            for name, values in self._make(self._recordings[index], request.context).items():
                if name in out:
                    out[name][row] = values

    def fingerprint(self) -> Fingerprint:
        return {"events": list(self.spec)}

    def describe(self, index: int) -> str:
        return self._recordings[index].path

    def inputs(self) -> Iterator[object]:
        """The options and every file."""
        for value in options_of(self._pipeline).values():
            yield value.encode() if isinstance(value, str) else value
        for recording in self._recordings:
            yield listed_file(recording.path), recording.span

    def _make(self, recording: Recording, context: Context) -> dict[str, Any]:
        if "events" in self.spec:
            with Naming(recording.path):
                events, sensor = self._pipeline.events(recording, 0, context)
            return {"events": events, "sensor": sensor}
        values = self._pipeline.frames(recording, 0, context).values
        if values.dtype == np.float32:
            return {"frames": values}
        size = self._pipeline.size
        resized = np.empty((*values.shape[:2], *size), np.float32)
        resize(values.reshape(-1, *values.shape[2:]), resized.reshape(-1, *size))
        return {"frames": resized}


@dataclasses.dataclass(frozen=True, kw_only=True)
class _StoredPipeline(Pipeline):
    """Takes events from a table, in which `rows` finds each recording."""

    table: StoredTable
    rows: dict[Recording, int]

    def small_files(self, recordings: Sequence[Recording]) -> Iterable[bytes | None]:
        return [None] * len(recordings)

    def _decoded(
        self, recording: Recording, context: Context, whole: bytes | None
    ) -> tuple[Array, Sensor]:
        events, sensor = (self.table.row(n, self.rows[recording], context) for n in self.table.spec)
        return events.copy(), Sensor(*sensor.tolist())


class _StoredEvents(EventSource):
    _pipeline: _StoredPipeline

    def _samples(self, request: Request) -> list[Frames]:
        table = self._pipeline.table
        if "frames" not in table.spec:
            return super()._samples(request)
        rows = empty_rows(table.spec["frames"], len(request), request.context.scratch)
        table.read(request, {"frames": rows})
        return [Frames.of(row) for row in rows]

    def _read_frames(self, request: Request, out: Array) -> None:
        table, is_changed = (
            self._pipeline.table,
            self._output.augmentation.steps or not self._is_plain,
        )
        if is_changed or "frames" not in table.spec or self._output.dtype != np.float32:
            super()._read_frames(request, out)
        else:
            table.read(request, {"frames": out})


@stored_as("events.source")
def _source(
    table: StoredTable,
    names: Array,
    spans: dict[int, tuple[int, int]],
    labels: Array,
    classes: Sequence[str],
    pipeline: dict[str, Any],
    **unchanged: Any,
) -> EventSource:
    paths = names.tobytes().decode(errors="surrogatepass").split("\0")
    recordings = [
        Recording(path, label, span=spans.get(row))
        for row, (path, label) in enumerate(zip(paths, labels.tolist(), strict=True))
    ]
    rows = {recording: row for row, recording in enumerate(recordings)}
    pipeline["sensor"] = pipeline["sensor"] and Sensor(*pipeline["sensor"])
    stored = _StoredPipeline(**pipeline, table=table, rows=rows)
    return _StoredEvents(Listing("", tuple(classes), recordings), stored, **unchanged)
