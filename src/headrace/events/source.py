"""Recordings as a source of labelled frames or events."""

from __future__ import annotations

import dataclasses
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.base.errors import listing
from headrace.base.fingerprint import digest_repr, plain
from headrace.base.kinds import options_of, stored_as
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.field import Field, field_in_layout
from headrace.core.python_samples import first_readable
from headrace.core.random import fold_keys
from headrace.core.recipe import Recipe
from headrace.core.request import Context, Request, shared_context
from headrace.core.source import Source
from headrace.datasets.classes import class_facts
from headrace.events.datasets.layouts import Listing
from headrace.events.datasets.named import DATASETS
from headrace.events.formats.events import COLUMNS, checked
from headrace.events.formats.reading import Naming
from headrace.events.sample.augmentation import Augmentation, Frames, write_rows
from headrace.events.sample.frames import empty_frames
from headrace.events.sample.pipeline import Pipeline
from headrace.io.files import probe_files

LAYOUTS = ("TCHW", "THWC", "CTHW")

_EVENT_TRANSFORM_SLOT = 16


@stored_as("events.Output")
@dataclasses.dataclass(frozen=True)
class Output:
    """The options that shape a batch once the frames are made; `open` describes them."""

    augmentation: Augmentation
    frame_transform: Callable[[Array], Any] | None
    dtype: np.dtype[Any]
    layout: str
    time_first: bool


class EventSource(Source):
    """What `open` returns.

    Attributes:
        classes: The class names, by label.
    """

    def __init__(
        self, found: Listing, pipeline: Pipeline, channels: int, output: Output, targets: Array
    ) -> None:
        """`found` holds just this source's samples, and `targets` each class's `label` field."""
        self.classes = list(found.classes)
        self._recordings = found.recordings
        self._pipeline = pipeline
        self._output = output
        self._folder = found.folder
        self._labels = np.array([recording.label for recording in self._recordings], np.int64)
        self._targets = targets
        self._channels = channels
        # Cached frames belong to one call of `open`, so other options or files never meet them.
        self._identity = uuid.uuid4().hex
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
            self._read_events(request, out["events"])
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

    def _recipe(self) -> Recipe:
        from headrace.events.prepared import recipe  # It builds on this module.

        return recipe(self)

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

    def _read_events(self, request: Request, out: Array) -> None:
        keys = fold_keys(request.keys, _EVENT_TRANSFORM_SLOT)
        recordings = [self._recordings[index] for index in request.indices.tolist()]
        for row, whole in enumerate(self._pipeline.small_files(recordings)):
            recording = recordings[row]
            with Naming(recording.path):
                events, sensor = self._pipeline.events(recording, keys[row], request.context, whole)
                checked(events, sensor)
            out[row] = np.stack([events[name] for name in COLUMNS], axis=1, dtype=np.int64)

    def _read_frames(self, request: Request, out: Array) -> None:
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

    def _samples(self, request: Request) -> list[Frames]:
        """Each row's frames before augmentation, from the cache if they cannot have changed."""
        context, indices = request.context, request.indices.tolist()
        if self._pipeline.is_random:
            keys = fold_keys(request.keys, _EVENT_TRANSFORM_SLOT).tolist()
            return self._frames(indices, keys, context)

        def make(missing: list[tuple[str, int]]) -> list[Frames]:
            return self._frames([index for _, index in missing], [0] * len(missing), context)

        names = [(self._identity, index) for index in dict.fromkeys(indices)]
        found = dict(zip(names, context.cache.get_many(names, make), strict=True))
        return [found[self._identity, index] for index in indices]

    def _frames(self, indices: list[int], keys: list[int], context: Context) -> list[Frames]:
        recordings = [self._recordings[index] for index in indices]
        rows = zip(recordings, keys, self._pipeline.small_files(recordings), strict=True)
        return [self._pipeline.frames(own, key, context, whole) for own, key, whole in rows]

    def _transformed(self, sample: Frames, draws: Arrays) -> Array:
        """One sample's (time, channels, height, width), augmented and through `frame_transform`."""
        function = self._output.frame_transform
        dtype = self._output.dtype if function is None else np.dtype(np.float32)
        values = empty_frames(
            len(sample.values), sample.values.shape[1], self._pipeline.size, dtype
        )
        write_rows([sample], draws, values[None])
        return values if function is None else np.asarray(function(values))
