"""Raw sources whose samples are small parts of large files. They are read anew, and not cached."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.field import Field
from headrace.core.request import Context, Request
from headrace.events.datasets.layouts import Recording
from headrace.events.datasets.named import DATASETS
from headrace.events.datasets.windows import Cut, SampleEnds
from headrace.events.formats.aedat2 import Aedat2Decoder
from headrace.events.formats.base import Naming
from headrace.events.formats.events import LARGEST_SENSOR_SIDE, Sensor, words_of
from headrace.events.formats.spikes import SpikeFile
from headrace.events.sample import boxes
from headrace.events.sample.augmentation import CachedFrames
from headrace.events.sample.frames import declared_sensor
from headrace.events.sample.pipeline import Decoded, EventPipeline
from headrace.events.sample.raw import RawRecordings, scratch_bytes, turn_upright
from headrace.io.ahead import range_fetches
from headrace.io.files import fingerprint_files


class _RawParts(RawRecordings):
    def __init__(
        self, recordings: Sequence[Recording], pipeline: EventPipeline, channels: int
    ) -> None:
        super().__init__(recordings, pipeline, channels)
        self._caches_samples = False

    def cached_frames(self, request: Request) -> list[CachedFrames]:
        return list(self._count(request.indices.tolist(), request.context))


class RawWindows(_RawParts):
    """One row for each window. Events come with their `start`, and detection adds `boxes`."""

    def __init__(
        self,
        recordings: Sequence[Recording],
        pipeline: EventPipeline,
        channels: int,
        windows: SampleEnds,
        cuts: Sequence[Cut],
        min_box_diagonal: float,
        as_bytes: bool,
    ) -> None:
        """With `as_bytes`, frames are rounded to uint8, as the batch will have them."""
        super().__init__(recordings, pipeline, channels)
        self._windows, self._min_box_diagonal = windows, min_box_diagonal
        self._readers = [cut.reader for cut in cuts]
        self._tables = [cut.boxes for cut in cuts if cut.boxes is not None]
        self._sensors = [pipeline.sensor or own_sensor(cut, pipeline.dataset) for cut in cuts]
        if DATASETS[pipeline.dataset].is_own and pipeline.representation != "events":
            for cut, sensor in zip(cuts, self._sensors, strict=True):
                if cut.reader.decoder.sensor_size is None:
                    self._compare_extents(sensor)
        spec = dict(self.spec)
        if "events" in spec:
            spec["start"] = Field((), np.int64)
        elif as_bytes:
            spec["frames"] = spec["frames"].replace(dtype=np.uint8)
        self.spec = {**spec, "boxes": boxes.RAW_FIELD} if self._tables else spec

    def __len__(self) -> int:
        return len(self._windows.ends)

    def read(self, request: Request, out: Arrays) -> None:
        if "boxes" in out:
            for row, (owner, end) in enumerate(self._located(request.indices)):
                stored = self._tables[owner].read(end, *self._pipeline.steps)
                sizes = self._sensors[owner], self._pipeline.size
                out["boxes"][row] = boxes.scaled_boxes(stored, self._min_box_diagonal, *sizes)
        if rest := {name: rows for name, rows in out.items() if name != "boxes"}:
            super().read(request, rest)

    def decode(self, indices: Sequence[int], context: Context) -> Decoded:
        allocate, dataset = functools.partial(scratch_bytes, context), self._pipeline.dataset
        for owner, end in self._located(indices):
            reader, start = self._readers[owner], end - self._pipeline.length
            span = self._recordings[owner].span
            events = reader.read(max(start, span[0]) if span else start, end, allocate)
            if dataset == "cifar10dvs" and isinstance(reader.decoder, Aedat2Decoder):
                turn_upright(words_of(events))
            elif dataset == "ncaltech101":
                events["x"] -= reader.extent[0]
                events["y"] -= reader.extent[1]
            yield events, self._sensors[owner], start

    def box_fingerprint(self) -> Fingerprint:
        """What the boxes depend on, if there are any."""
        if not self._tables:
            return {}
        files = fingerprint_files([table.file for table in self._tables])
        return {"box files": files, "min_box_diagonal": self._min_box_diagonal}

    def describe(self, index: int) -> str:
        return self._recordings[int(self._windows.owners[index])].path

    def _located(self, indices: Sequence[int] | Array) -> Iterator[tuple[int, int]]:
        """Each sample's recording and end."""
        owners, ends = self._windows
        return zip(owners[indices].tolist(), ends[indices].tolist(), strict=True)

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        for owner, end in self._located(request.indices):
            if set(names) - {"boxes"}:
                start = end - self._pipeline.length
                yield from self._readers[owner].fetches(start, end, request.context)
            if "boxes" in names:
                table = self._tables[owner]
                yield from range_fetches(table.file, table.spans(end, *self._pipeline.steps))

    def _inputs(self) -> Iterator[object]:
        yield from super()._inputs()
        yield (*self._windows, self._min_box_diagonal, str(self.spec).encode())
        yield from (table.file for table in self._tables)


class RawSpikes(_RawParts):
    """One row for each sample of SHD or SSC."""

    def __init__(
        self, recordings: Sequence[Recording], pipeline: EventPipeline, channels: int
    ) -> None:
        super().__init__(recordings, pipeline, channels)
        self._files = {path: SpikeFile(path) for path in {own.path for own in recordings}}

    def decode(self, indices: Sequence[int], context: Context) -> Decoded:
        assert self._pipeline.sensor is not None
        rows = self._rows(indices)
        stored = {path: iter(self._files[path].read(own)) for path, own in rows.items()}
        for index in indices:
            path = self._recordings[index].path
            yield self._files[path].events(*next(stored[path])), self._pipeline.sensor, 0

    def _rows(self, indices: Sequence[int]) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for index in indices:
            recording = self._recordings[index]
            rows.setdefault(recording.path, []).append(recording.row or 0)
        return rows

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        for path, rows in self._rows(request.indices.tolist()).items():
            spans = self._files[path].spans[rows].reshape(-1, 2)
            yield from range_fetches(self._files[path].file, spans[spans[:, 1] > spans[:, 0]])

    def _file_inputs(self) -> Iterator[object]:
        for path, rows in self._rows(range(len(self))).items():
            yield self._files[path].file, np.array(rows)


def own_sensor(cut: Cut, dataset: str) -> Sensor:
    """The sensor that a user's file states, or else the extent of the whole recording."""
    decoder, (left, top, right, bottom) = cut.reader.decoder, cut.reader.extent
    if DATASETS[dataset].is_own and decoder.sensor_size is not None:
        with Naming(decoder.content.path):
            return declared_sensor(decoder.sensor_size)
    sides = (right - left, bottom - top) if dataset == "ncaltech101" else (right, bottom)
    return Sensor(*(min(side + 1, LARGEST_SENSOR_SIDE) for side in sides))
