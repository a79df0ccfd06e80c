"""Recordings as a source of labelled frames or events."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np

from headrace.base.errors import listing
from headrace.base.fingerprint import digest_arrays, digest_repr, plain
from headrace.base.kinds import options_of
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.field import Field
from headrace.core.order import Groups
from headrace.core.recipe import Recipe
from headrace.core.request import Request
from headrace.core.source import Source, plan_of
from headrace.datasets.classes import class_facts
from headrace.datasets.names import name_field
from headrace.events.datasets.layouts import Listing, Recording
from headrace.events.datasets.named import DATASETS
from headrace.events.datasets.windows import SampleEnds
from headrace.events.sample import boxes
from headrace.events.sample.output import FrameOutput, RowWriter
from headrace.events.sample.pipeline import EventPipeline
from headrace.events.sample.raw import RawRecordings
from headrace.events.sample.raw_parts import RawWindows
from headrace.formats.shards.table import StoredTable
from headrace.io.files import probe_files


class EventSource(Source):
    """What `open` returns: recordings, or windows of them, as frames or events.

    It has every method of `Source`. `labels()` gives each sample's class, `describe(index)` its
    file and span of time, and `draws(index)` the crop, flip and angle of its augmentation.

    Attributes:
        classes: The name of each label or box label, as a list of strings.
        spec: The shape and dtype of each field, by name.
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
        self.parents = (raw,)  # Or every recording would be searched for sources.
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
        owners = None if windows is None else windows.owners
        self._writer = RowWriter(raw, self._recordings, owners, pipeline, channels, output)
        data = {self._writer.name: self._writer.field}
        task = DATASETS[pipeline.dataset].task
        if task == "boxes":
            data |= boxes.FIELDS
            if pipeline.sequence is None:
                del data["box_step"]
        elif task != "none":
            data["label"] = Field(targets.shape[1:], targets.dtype)
        if windows is not None:
            self._names = np.array([self._name(recording) for recording in self._recordings])
            longest = int(np.char.str_len(self._names).max())
            data |= {"recording": name_field(longest), "time": Field((), np.int64)}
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
            self._writer.read_events(request, out["events"])
        box_names = out.keys() & boxes.FIELDS
        if "frames" not in out and not box_names:
            return
        augmentation, size = self._output.augmentation, self._pipeline.size
        with request.context.stage("augment"):
            request.context.record(draws := augmentation.draw(request.keys, size))
            moves = augmentation.moves(draws, len(request), size)
        if "frames" in out:
            self._writer.read_frames(request, moves, out["frames"])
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
