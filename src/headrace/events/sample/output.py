"""From raw recordings to a batch's rows of frames or events."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.base.blame import Blaming
from headrace.base.fingerprint import callable_name
from headrace.base.kinds import stored_as
from headrace.base.locks import user_code
from headrace.base.types import Array
from headrace.core.field import Field, empty_rows, field_in_layout
from headrace.core.python_samples import first_readable
from headrace.core.random import fold_keys
from headrace.core.request import Context, Request, shared_context
from headrace.events.datasets.layouts import Recording
from headrace.events.datasets.named import DATASETS
from headrace.events.formats.base import Naming
from headrace.events.formats.events import COLUMNS, Sensor, checked
from headrace.events.sample.augmentation import (
    CachedFrames,
    FrameAugmentation,
    as_dtype,
    write_rows,
)
from headrace.events.sample.frames import empty_frames
from headrace.events.sample.pipeline import Decoded, EventPipeline
from headrace.events.sample.raw import RawRecordings
from headrace.events.transforms.base import sensor_after
from headrace.formats.shards.table import StoredTable

LAYOUTS = ("TCHW", "THWC", "CTHW")

_EVENT_TRANSFORM_SLOT = 16


@stored_as("events.Output")
@dataclasses.dataclass(frozen=True)
class FrameOutput:
    """The options that shape a batch once the frames are made; `open` describes them."""

    augmentation: FrameAugmentation
    frame_transform: Callable[[Array], Any] | None
    dtype: np.dtype[Any]
    layout: str
    time_first: bool


class RowWriter:
    """Makes each sample's frames or events, by the shortest way that the options allow.

    Args:
        owners: For windows, each one's int64 position in `recordings`.

    Attributes:
        name: "frames" or "events", the field that it fills.
        field: That field's shape and dtype.
    """

    def __init__(
        self,
        raw: RawRecordings | StoredTable,
        recordings: Sequence[Recording],
        owners: Array | None,
        pipeline: EventPipeline,
        channels: int,
        output: FrameOutput,
    ) -> None:
        self._raw = raw
        self._recordings = recordings
        self._owners = owners
        self._pipeline = pipeline
        self._output = output
        self._is_plain = output.layout == "TCHW" and output.frame_transform is None
        if pipeline.representation == "events":
            axes, batch_axis = ("event", "column"), int(output.time_first)
            self.name = "events"
            self.field = Field((None, len(COLUMNS)), np.int64, axes, batch_axis=batch_axis)
        else:
            self.name, self.field = "frames", self._frames_field(channels)

    def read_events(self, request: Request, out: Array) -> None:
        """Fill the rows of `events`."""
        for row, columns in enumerate(self._from_events(request, self._columns)):
            out[row] = columns

    def read_frames(self, request: Request, moves: Array, out: Array) -> None:
        """Fill the rows of `frames`. `moves` has each row's augmentation."""
        field, sequence, raw = self.field, self._pipeline.sequence, self._raw
        is_plain = self._is_plain and field.variable_axis is None
        if sequence and is_plain and out.flags.c_contiguous:
            out = out.reshape(len(out), -1, *out.shape[3:])
        elif sequence:
            is_plain = False
        is_stored = isinstance(raw, StoredTable) and "frames" in raw.spec
        is_unchanged = (is_plain or (self._is_plain and not sequence)) and not moves.any()
        if is_stored and is_unchanged and field.dtype == raw.spec["frames"].dtype:
            raw.read(request, {"frames": out})
            return
        if is_plain and self._counts_in_place and out.flags.c_contiguous:
            rows = zip(moves, out, strict=True)

            def count(decoded: Decoded, key: int, context: Context) -> None:
                self._pipeline.count_into(decoded, key, context, *next(rows))

            self._from_events(request, count)
            return
        if self._owners is not None and len(request) > 1:
            # Windows are large, and one at a time they stay in the processor's cache.
            for row in range(len(request)):
                one = slice(row, row + 1)
                self._write_frames(request.rows(one), moves[one], out[one], is_plain)
        else:
            self._write_frames(request, moves, out, is_plain)

    def _frames_field(self, channels: int) -> Field:
        output, sequence, steps = self._output, self._pipeline.sequence, self._pipeline.frame_count
        steps = steps and steps // (sequence or 1)
        shape: Sequence[int | None] = (steps, channels, *self._pipeline.size)
        if output.frame_transform is not None:
            example = first_readable(self._example, len(self._raw))["frames"]
            example = example[0] if sequence else example
            if example.ndim != len(shape):
                raise ValueError(
                    "frame_transform must return (time, channels, height, width); it returned the "
                    f"shape {example.shape}. For other shapes, use source.map."
                )
            shape = (None if steps is None else len(example), *example.shape[1:])
        sizes = dict(zip("TCHW", shape, strict=True))
        field = field_in_layout(output.layout, sizes, output.dtype, int(output.time_first))
        if sequence is None:
            return field
        return field.replace(shape=(sequence, *field.shape), axes=("step", *field.axes))

    def _example(self, index: int) -> dict[str, Any]:
        request = Request(np.array([index]), np.zeros(1, np.uint64), shared_context())
        return {"frames": self._transformed(self._samples(request)[0], np.zeros(4))}

    def _path(self, index: int) -> str:
        return self._recordings[index if self._owners is None else self._owners[index]].path

    def _columns(self, decoded: Decoded, key: int, context: Context) -> Array:
        events, sensor, _ = self._pipeline.events(decoded, key, context)
        checked(events, sensor)
        return np.stack([events[name] for name in COLUMNS], axis=1, dtype=np.int64)

    @functools.cached_property
    def _counts_in_place(self) -> bool:
        """Whether events can be counted straight into the batch, as no cache keeps their frames."""
        pipeline, output = self._pipeline, self._output
        if pipeline.representation != "frames" or "rotate" in output.augmentation.steps:
            return False
        if isinstance(self._raw, StoredTable) and "frames" in self._raw.spec:
            return False
        if DATASETS[pipeline.dataset].task == "audio":
            return bool(output.dtype == np.float32)
        if pipeline.edges is None or output.dtype not in (np.float32, np.uint8):
            return False
        sensor = pipeline.sensor and sensor_after(pipeline.sensor, pipeline.transforms)
        return pipeline.resize == "count" or (sensor is not None and sensor[1::-1] == pipeline.size)

    def _write_frames(self, request: Request, moves: Array, out: Array, is_plain: bool) -> None:
        field, samples = self.field, self._samples(request)
        with request.context.stage("augment"):
            if is_plain:
                write_rows(samples, moves, out)
                return
            order = ["TCHW".index(letter) for letter in self._output.layout]
            if self._pipeline.sequence:
                order = [0, *(axis + 1 for axis in order)]
            for row, sample in enumerate(samples):
                values = self._transformed(sample, moves[row])
                if values.ndim != len(order) or any(
                    size not in (None, values.shape[axis])
                    for size, axis in zip(field.shape, order, strict=True)
                ):
                    raise ValueError(
                        f"frame_transform gave {values.shape}; the first gave {field}."
                    )
                out[row] = as_dtype(values.transpose(order), field.dtype)

    def _samples(self, request: Request) -> list[CachedFrames]:
        """Each row's frames before augmentation."""
        if "frames" not in self._raw.spec:
            return self._from_events(request, self._pipeline.frames)
        if isinstance(self._raw, RawRecordings):
            return self._raw.cached_frames(request)
        rows = empty_rows(self._raw.spec["frames"], len(request), request.context.scratch)
        self._raw.read(request, {"frames": rows})
        return [CachedFrames.of(row) for row in rows]

    def _from_events(self, request: Request, make: Callable[..., Any]) -> list[Any]:
        """`make(decoded, key, context)` for each row, with the key for its event transforms."""
        raw, indices, context = self._raw, request.indices.tolist(), request.context
        keys, results = fold_keys(request.keys, _EVENT_TRANSFORM_SLOT).tolist(), []
        if isinstance(raw, RawRecordings):
            decoded = raw.decode(indices, context)
        else:
            decoded = _stored_events(raw, indices, context)
        for index, key in zip(indices, keys, strict=True):
            with Naming(self._path(index)):
                results.append(make(decoded, key, context))
        return results

    def _transformed(self, sample: CachedFrames, move: Array) -> Array:
        """One sample's ([step,] time, channels, height, width), moved and transformed."""
        function, sequence = self._output.frame_transform, self._pipeline.sequence
        dtype = self._output.dtype if function is None else np.dtype(np.float32)
        values = empty_frames(
            len(sample.values), sample.values.shape[1], self._pipeline.size, dtype
        )
        write_rows([sample], move[None], values[None])
        if sequence:
            values = values.reshape(sequence, -1, *values.shape[1:])
        if function is None:
            return values
        # The result is copied under the lock too: it may be an array that the function reuses.
        with user_code, Blaming(f"{callable_name(function)} in frame_transform"):
            if sequence:
                return np.stack([np.asarray(function(step)).copy() for step in values])
            return np.asarray(function(values)).copy()


def _stored_events(table: StoredTable, indices: Sequence[int], context: Context) -> Decoded:
    for index in indices:
        sensor = Sensor(*table.row("sensor", index, context).tolist())
        start = int(table.row("start", index, context)) if "start" in table.spec else 0
        yield table.row("events", index, context).copy(), sensor, start
