"""Recordings as a source of labelled frames or events."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from headrace.base.blame import Blaming
from headrace.base.errors import listing
from headrace.base.fingerprint import callable_name, digest_repr, plain
from headrace.base.kinds import options_of, stored_as
from headrace.base.locks import user_code
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.field import Field, empty_rows, field_in_layout
from headrace.core.python_samples import first_readable
from headrace.core.random import fold_keys
from headrace.core.recipe import Recipe
from headrace.core.request import Context, Request, shared_context
from headrace.core.source import Source, plan_of
from headrace.datasets.classes import class_facts
from headrace.events.datasets.layouts import Listing
from headrace.events.datasets.named import DATASETS
from headrace.events.formats.events import COLUMNS, Sensor, checked
from headrace.events.formats.reading import Naming
from headrace.events.sample.augmentation import CachedFrames, FrameAugmentation, write_rows
from headrace.events.sample.frames import empty_frames
from headrace.events.sample.pipeline import Decoded, EventPipeline
from headrace.events.sample.raw import RawRecordings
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
    ) -> None:
        """`found` lists the rows of `raw`, and `targets` holds each class's `label` field."""
        self._raw = raw
        self.classes = list(found.classes)
        self._recordings = found.recordings
        self._pipeline = pipeline
        self._output = output
        self._folder = found.folder
        self._labels = np.array([recording.label for recording in self._recordings], np.int64)
        self._targets = targets
        self._channels = channels
        self._is_plain = output.layout == "TCHW" and output.frame_transform is None
        if pipeline.representation == "events":
            axes, batch_axis = ("event", "column"), int(output.time_first)
            data = {"events": Field((None, len(COLUMNS)), np.int64, axes, batch_axis=batch_axis)}
        else:
            data = {"frames": self._frames_field()}
        self.spec = {**data, "label": Field(targets.shape[1:], targets.dtype)}

    def __len__(self) -> int:
        return len(self._recordings)

    def read(self, request: Request, out: Arrays) -> None:
        if "label" in out:
            out["label"][...] = self._targets[self._labels[request.indices]]
        if "events" in out:
            for row, columns in enumerate(self._from_events(request, self._columns)):
                out["events"][row] = columns
        if "frames" in out:
            self._read_frames(request, out["frames"])

    def fingerprint(self) -> Fingerprint:
        start = len(self._folder)
        samples = [(r.path[start:], r.label, r.span) for r in self._recordings]
        options = {**options_of(self._pipeline), **options_of(self._output)}
        options.update(
            slicing=options_of(self._pipeline.slicing),
            augmentation=self._output.augmentation.steps,
            targets=self._targets,
        )
        return {
            "samples": digest_repr(samples),
            "files": probe_files(len(self), lambda index: self._recordings[index].path),
            "options": plain(options),
        }

    def describe(self, index: int) -> str:
        recording = self._recordings[index]
        name = recording.path[len(self._folder) :].lstrip("/")
        return (
            name if recording.span is None else "{} from {} to {} µs".format(name, *recording.span)
        )

    def labels(self) -> Array:
        return self._labels.copy()

    def summary(self) -> dict[str, str]:
        sensor = self._pipeline.sensor
        return {
            "data set": DATASETS[self._pipeline.dataset].title,
            **class_facts(self.classes, self._labels),
            "sensor": "each file's own" if sensor is None else f"{sensor.width} × {sensor.height}",
            "augmentation": listing(self._output.augmentation.steps),
        }

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        return plan_of(self._raw, request, self._raw.spec) if set(names) - {"label"} else ()

    def _recipe(self) -> Recipe:
        pipeline, recordings = self._pipeline, self._recordings
        later_transforms = pipeline.transforms[len(pipeline.fixed_transforms) :]
        names = "\0".join(recording.path[len(self._folder) :] for recording in recordings)
        return Recipe(
            "events.source",
            table=self._raw,
            names=np.frombuffer(names.encode(errors="surrogatepass"), np.uint8),
            spans={row: own.span for row, own in enumerate(recordings) if own.span is not None},
            labels=self.labels(),
            classes=self.classes,
            pipeline={**options_of(pipeline), "transforms": later_transforms},
            channels=self._channels,
            output=self._output,
            targets=self._targets,
        )

    def _frames_field(self) -> Field:
        output, steps = self._output, self._pipeline.slicing.fixed_number
        shape: Sequence[int | None] = (steps, self._channels, *self._pipeline.size)
        if output.frame_transform is not None:
            example = first_readable(self._example, len(self))["frames"]
            if example.ndim != len(shape):
                raise ValueError(
                    "frame_transform must return (time, channels, height, width); it returned the "
                    f"shape {example.shape}. For other shapes, use source.map."
                )
            shape = (None if steps is None else len(example), *example.shape[1:])
        sizes = dict(zip("TCHW", shape, strict=True))
        return field_in_layout(output.layout, sizes, output.dtype, int(output.time_first))

    def _example(self, index: int) -> dict[str, Any]:
        request = Request(np.array([index]), np.zeros(1, np.uint64), shared_context())
        return {"frames": self._transformed(self._samples(request)[0], {})}

    def _columns(self, decoded: Decoded, key: int, context: Context) -> Array:
        events, sensor = self._pipeline.events(decoded, key, context)
        checked(events, sensor)
        return np.stack([events[name] for name in COLUMNS], axis=1, dtype=np.int64)

    def _read_frames(self, request: Request, out: Array) -> None:
        is_stored = isinstance(self._raw, StoredTable) and "frames" in self._raw.spec
        is_unchanged = self._is_plain and not self._output.augmentation.steps
        if is_stored and is_unchanged and self._output.dtype == np.float32:
            self._raw.read(request, {"frames": out})
            return
        field, samples = self.spec["frames"], self._samples(request)
        with request.context.stage("augment"):
            draws = self._output.augmentation.draw(request.keys, self._pipeline.size)
            request.context.record(draws)
            if self._is_plain and field.variable_axis is None:
                write_rows(samples, draws, out)
                return
            order = ["TCHW".index(letter) for letter in self._output.layout]
            for row, sample in enumerate(samples):
                own_draws = {name: values[row : row + 1] for name, values in draws.items()}
                values = self._transformed(sample, own_draws)
                if values.ndim != len(order) or any(
                    size not in (None, values.shape[axis])
                    for size, axis in zip(field.shape, order, strict=True)
                ):
                    raise ValueError(
                        f"frame_transform gave {values.shape}; the first gave {field}."
                    )
                out[row] = values.transpose(order).astype(field.dtype, copy=False)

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
            with Naming(self._recordings[index].path):
                results.append(make(decoded, key, context))
        return results

    def _transformed(self, sample: CachedFrames, draws: Arrays) -> Array:
        """One sample's (time, channels, height, width), augmented and through `frame_transform`."""
        function = self._output.frame_transform
        dtype = self._output.dtype if function is None else np.dtype(np.float32)
        values = empty_frames(
            len(sample.values), sample.values.shape[1], self._pipeline.size, dtype
        )
        write_rows([sample], draws, values[None])
        if function is None:
            return values
        # The result is copied under the lock too: it may be an array that the function reuses.
        with user_code, Blaming(f"{callable_name(function)} in frame_transform"):
            return np.asarray(function(values)).copy()


def _stored_events(table: StoredTable, indices: Sequence[int], context: Context) -> Decoded:
    for index in indices:
        sensor = Sensor(*table.row("sensor", index, context).tolist())
        yield table.row("events", index, context).copy(), sensor
