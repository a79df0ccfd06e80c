"""The target agents of driving scenes as a source."""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable, Iterator, Sequence

import numpy as np

from headrace.base.fingerprint import plain
from headrace.base.kinds import options_of
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.order import Groups
from headrace.core.recipe import Table
from headrace.core.request import Context, Request
from headrace.core.source import Source
from headrace.formats.records.tfrecord import RecordFile
from headrace.io.files import fingerprint_files
from headrace.io.index import build_each
from headrace.motion.formats.records import Targets, read_scene, report_faults
from headrace.motion.formats.scene import AGENT_TYPES, USUAL_ID_LENGTH, Scene
from headrace.motion.options import MotionOptions
from headrace.motion.sample.fields import SampleMaker

# A parsed scene takes about 0.4 MB, and a batch should seldom hold two agents of one.
_SCENES_MIXED = 64


class MotionSource(Source):
    """The source of rasters that `hr.motion.open` returns.

    It has the methods of every source. Its samples are in the order of files, records and agents.

    Attributes:
        classes: The names of the values of `self_type`.
    """

    _reads_files = True

    def __init__(self, paths: Sequence[str], options: MotionOptions, skip_damaged: bool) -> None:
        self.classes = list(AGENT_TYPES)
        self._options = options
        self._files: list[RecordFile] = []
        targets = []

        def index(path: str) -> tuple[RecordFile, Targets]:
            file = RecordFile(path)
            return file, Targets(file, options)

        for file, own in build_each(index, paths, "Indexing"):
            self._files.append(file)
            targets.append(own)
            report_faults(file.file.path, own.faults, skip_damaged, "on_error='skip'")
        self._first_records = np.cumsum([0, *map(len, self._files)])
        self._first_samples = np.cumsum(np.concatenate([[0], *(one.counts for one in targets)]))
        self._rows = np.concatenate([one.rows for one in targets])
        self._types = np.concatenate([one.types for one in targets])
        self._faults = sum(len(one.faults) for one in targets)
        self._maker = SampleMaker(options)
        self.spec = self._maker.spec(max(USUAL_ID_LENGTH, *(one.id_length for one in targets)))

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, request: Request, out: Arrays) -> None:
        if not len(request):
            return
        context, fixes = request.context, self._options.fixes
        places = self._locate(request.indices)
        keys = [self._key(*place) for place in places]
        scenes = {
            key: context.cache.get(key, functools.partial(_load, *place, fixes, context))
            for key, place in dict(zip(keys, places, strict=True)).items()
        }
        rows = self._rows[request.indices]
        self._maker.fill([scenes[key] for key in keys], keys, rows, out, context)

    def fingerprint(self) -> Fingerprint:
        return {
            "domain": "motion",
            "files": fingerprint_files([file.file for file in self._files]),
            "samples": len(self),
            "options": plain(options_of(self._options)),
        }

    def describe(self, index: int) -> str:
        ((file, record),) = self._locate(np.array([index]))
        return f"{file.file.name}, {file.place(record)}, agent in row {self._rows[index]}"

    def groups(self) -> Groups:
        return Groups(np.unique(self._first_samples), _SCENES_MIXED)

    def labels(self) -> Array:
        """Each target's type, so that `weights="balanced"` evens out the types."""
        return self._types.astype(np.int64)

    def summary(self) -> dict[str, str]:
        counts = zip(AGENT_TYPES, np.bincount(self._types).tolist(), strict=False)
        gzipped = sum(file.is_gzipped for file in self._files)
        facts = {
            "files": f"{len(self._files):,}" + (f" ({gzipped:,} gzipped)" if gzipped else ""),
            "scenes": f"{self._first_records[-1]:,}",
            "targets": ", ".join(f"{count:,} {name}" for name, count in counts if count) or "none",
            "metres per pixel": f"{self._options.metres_per_pixel:.4g}",
        }
        if self._faults:
            facts["left out"] = f"{self._faults:,} damaged records or files"
        return facts

    def _plan(self, request: Request, names: Collection[str]) -> Iterator[Fetch]:
        for file, record in dict.fromkeys(self._locate(request.indices)):
            if self._key(file, record) not in request.context.cache:
                yield from file.fetches(record)

    def _key(self, file: RecordFile, record: int) -> Hashable:
        """What a parsed scene is kept under in the reader's cache."""
        return "motion scene", file.file.stamp, record, self._options.fixes

    def _recipe(self) -> Table:
        return Table(self, lambda: [file.file for file in self._files])

    def _locate(self, indices: Array) -> list[tuple[RecordFile, int]]:
        """Each sample's file, and its record's number there."""
        records = np.searchsorted(self._first_samples, indices, side="right") - 1
        files = np.searchsorted(self._first_records, records, side="right") - 1
        numbers = (records - self._first_records[files]).tolist()
        return [(self._files[file], number) for file, number in zip(files, numbers, strict=True)]


def _load(file: RecordFile, record: int, fixes: Sequence[str], context: Context) -> Scene:
    with context.stage("parse"):
        return read_scene(file, record, fixes)[0]
