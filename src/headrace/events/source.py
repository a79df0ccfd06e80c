"""Recordings as a source of labelled frames or events."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from headrace.base.blame import Blaming
from headrace.base.errors import listing
from headrace.base.fingerprint import callable_name, digest_arrays, digest_repr, plain
from headrace.base.kinds import options_of, stored_as
from headrace.base.locks import user_code
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.field import Field, empty_rows, field_in_layout
from headrace.core.order import Groups
from headrace.core.python_samples import first_readable
from headrace.core.random import fold_keys
from headrace.core.recipe import Recipe
from headrace.core.request import Context, Request, shared_context
from headrace.core.source import Source, plan_of
from headrace.datasets.classes import class_facts
from headrace.events.datasets.layouts import Listing, Recording
from headrace.events.datasets.named import DATASETS
from headrace.events.datasets.windows import SampleEnds
from headrace.events.formats.base import Naming
from headrace.events.formats.events import COLUMNS, Sensor, checked
from headrace.events.sample import boxes
from headrace.events.sample.augmentation import (
    CachedFrames,
    FrameAugmentation,
    as_dtype,
    write_rows,
)
from headrace.events.sample.frames import empty_frames
from headrace.events.sample.pipeline import Decoded, EventPipeline
from headrace.events.sample.raw import RawRecordings
from headrace.events.sample.raw_parts import RawWindows
from headrace.events.transforms.base import sensor_after
from headrace.formats.shards.table import StoredTable
from headrace.io.files import probe_files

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


class EventSource(Source):
    """What `open` returns: a raw source with labels, random event transforms and augmentation.

    Attributes:
        classes: The class names, by label.
    """

    def __init__(
        self,
        raw: RawRecordings | StoredTable,
        found: Listing,
        pipeline: EventPipeline,
        channels: int,
        output: FrameOutput,
        targets: Array,
        windows: SampleEnds | None = None,
    ) -> None:
        """`found` or its `windows` list the rows of `raw`. `targets` has each class's `label`."""
        self._windows = windows
        self._raw = raw
        self.classes = list(found.classes)
        self._recordings = found.recordings
        self._pipeline = pipeline
        self._output = output
        self._folder = found.folder
        self._labels = np.array([recording.label for recording in self._recordings], np.int64)
        if windows is not None:
            self._labels = self._labels[windows.owners]
        self._targets = targets
        self._channels = channels
        self._is_plain = output.layout == "TCHW" and output.frame_transform is None
        if pipeline.representation == "events":
            axes, batch_axis = ("event", "column"), int(output.time_first)
            data = {"events": Field((None, len(COLUMNS)), np.int64, axes, batch_axis=batch_axis)}
        else:
            data = {"frames": self._frames_field()}
        task = DATASETS[pipeline.dataset].task
        if task == "boxes":
            data |= boxes.FIELDS
            if pipeline.sequence is None:
                del data["box_step"]
        elif task != "none":
            data["label"] = Field(targets.shape[1:], targets.dtype)
        if windows is not None:
            self._names = np.array([self._name(recording) for recording in self._recordings])
            data |= {"recording": Field((), self._names.dtype), "time": Field((), np.int64)}
        self.spec = data

    def __len__(self) -> int:
        return len(self._labels)

    def read(self, request: Request, out: Arrays) -> None:
        if "label" in out:
            out["label"][...] = self._targets[self._labels[request.indices]]
        if self._windows is not None and "recording" in out:
            out["recording"][...] = self._names[self._windows.owners[request.indices]]
        if self._windows is not None and "time" in out:
            out["time"][...] = self._windows.ends[request.indices]
        if "events" in out:
            for row, columns in enumerate(self._from_events(request, self._columns)):
                out["events"][row] = columns
        box_names = out.keys() & boxes.FIELDS
        if "frames" not in out and not box_names:
            return
        augmentation, size = self._output.augmentation, self._pipeline.size
        with request.context.stage("augment"):
            request.context.record(draws := augmentation.draw(request.keys, size))
            moves = augmentation.moves(draws, len(request), size)
        if "frames" in out:
            self._read_frames(request, moves, out["frames"])
        if box_names:
            self._raw.read(request, {"boxes": (stored := np.empty(len(request), object))})
            for row, move in enumerate(moves):
                moved = boxes.moved_boxes(stored[row], move, size)
                for name in box_names:
                    out[name][row] = moved[name]

    def fingerprint(self) -> Fingerprint:
        start = len(self._folder)
        samples = [(r.path[start:], r.label, r.span) for r in self._recordings]
        options = {**options_of(self._pipeline), **options_of(self._output)}
        options.update(
            slicing=options_of(self._pipeline.slicing),
            augmentation=self._output.augmentation.steps,
            targets=self._targets,
        )
        options.update(options_of(self._output.augmentation))
        del options["steps"]
        fingerprint = {
            "samples": digest_repr(samples),
            "files": probe_files(len(samples), lambda index: self._recordings[index].path),
            "options": plain(options),
        }
        if isinstance(self._raw, RawWindows) and self._windows is not None:
            fingerprint |= {"windows": digest_arrays(self._windows), **self._raw.box_fingerprint()}
        return fingerprint

    def describe(self, index: int) -> str:
        recording = self._recording(index)
        name, span = self._name(recording), recording.span
        if self._windows is not None:
            end = int(self._windows.ends[index])
            span = end - self._pipeline.length, end
        if recording.row is not None:
            return f"row {recording.row} of {name}"
        return name if span is None else "{} from {} to {} µs".format(name, *span)

    def groups(self) -> Groups | None:
        if self._windows is None:
            return None
        return Groups(self._windows.owners.searchsorted(np.arange(len(self._recordings) + 1)))

    def labels(self) -> Array:
        return self._labels.copy() if "label" in self.spec else super().labels()

    def summary(self) -> dict[str, str]:
        sensor, facts = self._pipeline.sensor, {}
        if "label" in self.spec:
            facts = class_facts(self.classes, self._labels)
        elif self.classes:
            facts = {"classes": f"{len(self.classes)}: {listing(self.classes)}"}
        if self._windows is not None:
            window, recordings = self._pipeline.sample_window, len(self._recordings)
            facts["windows"] = f"{window:,} µs, from {recordings:,} recording(s)"
        return {
            "data set": DATASETS[self._pipeline.dataset].title,
            **facts,
            "sensor": "each file's own" if sensor is None else f"{sensor.width} × {sensor.height}",
            "augmentation": listing(self._output.augmentation.steps),
        }

    def _recording(self, index: int) -> Recording:
        return self._recordings[index if self._windows is None else self._windows.owners[index]]

    def _name(self, recording: Recording) -> str:
        return recording.path[len(self._folder) :].lstrip("/")

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        has_events = "frames" in names or "events" in names
        has_boxes = not boxes.FIELDS.keys().isdisjoint(names)
        wanted = [n for n in self._raw.spec if (has_boxes if n == "boxes" else has_events)]
        return plan_of(self._raw, request, wanted) if wanted else ()

    def _recipe(self) -> Recipe:
        pipeline, recordings = self._pipeline, self._recordings
        later_transforms = pipeline.transforms[len(pipeline.fixed_transforms) :]
        names = "\0".join(recording.path[len(self._folder) :] for recording in recordings)
        return Recipe(
            "events.source",
            table=self._raw,
            names=np.frombuffer(names.encode(errors="surrogatepass"), np.uint8),
            spans={row: own.span for row, own in enumerate(recordings) if own.span is not None},
            labels=np.array([recording.label for recording in recordings], np.int64),
            classes=self.classes,
            pipeline={**options_of(pipeline), "transforms": later_transforms},
            channels=self._channels,
            output=self._output,
            targets=self._targets,
            **({} if self._windows is None else {"windows": self._windows._asdict()}),
        )

    def _frames_field(self) -> Field:
        output, sequence, steps = self._output, self._pipeline.sequence, self._pipeline.frame_count
        steps = steps and steps // (sequence or 1)
        shape: Sequence[int | None] = (steps, self._channels, *self._pipeline.size)
        if output.frame_transform is not None:
            example = first_readable(self._example, len(self))["frames"]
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

    def _columns(self, decoded: Decoded, key: int, context: Context) -> Array:
        events, sensor, _ = self._pipeline.events(decoded, key, context)
        checked(events, sensor)
        return np.stack([events[name] for name in COLUMNS], axis=1, dtype=np.int64)

    def _read_frames(self, request: Request, moves: Array, out: Array) -> None:
        field, sequence, raw = self.spec["frames"], self._pipeline.sequence, self._raw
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
        if self._windows is not None and len(request) > 1:
            # Windows are large, and one at a time they stay in the processor's cache.
            for row in range(len(request)):
                one = slice(row, row + 1)
                self._write_frames(request.rows(one), moves[one], out[one], is_plain)
        else:
            self._write_frames(request, moves, out, is_plain)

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
        field, samples = self.spec["frames"], self._samples(request)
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
            with Naming(self._recording(index).path):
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
