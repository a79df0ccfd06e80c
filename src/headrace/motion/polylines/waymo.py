"""The scenes in files of Waymo's Scenario records."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np

from headrace.base.errors import DataError, MismatchError
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.fetch import Fetch
from headrace.formats.records.protobuf import SIZED, tag
from headrace.formats.records.tfrecord import RecordError, RecordFile
from headrace.io.files import fingerprint_files
from headrace.io.index import build_each, saved_index
from headrace.motion.formats.records import report_faults
from headrace.motion.formats.scenario import is_scenario
from headrace.motion.formats.scene import (
    AGENT_TYPES,
    FUTURE_STEPS,
    HISTORY_STEPS,
    USUAL_ID_LENGTH,
    SceneError,
)
from headrace.motion.polylines.scenario import parse_full_scenario
from headrace.motion.polylines.scene import CANDIDATE, FullScene, Scenes, index_of

_EXAMPLE_START = bytes([tag(1, SIZED)])


class WaymoScenes(Scenes):
    """Scenes in the order of files and records. The first opening reads every record."""

    title = "Waymo Open Motion"
    history_steps, future_steps = HISTORY_STEPS, FUTURE_STEPS
    classes = AGENT_TYPES

    def __init__(self, paths: Sequence[str]) -> None:
        opened = build_each(_open, paths, "Indexing")
        self._files = [file for file, _ in opened]
        self._first_records = [0, *itertools.accumulate(map(len, self._files))]
        self.id_length = max(USUAL_ID_LENGTH, *(length for _, length in opened))

    def __len__(self) -> int:
        return self._first_records[-1]

    def index(self, skip_damaged: bool) -> Iterator[Arrays]:
        for index in map(_saved_index, self._files):
            for path, cause in index["faults"].tolist():
                report_faults(path, [cause], skip_damaged, "on_error='skip'")
            yield index

    def read(self, number: int) -> FullScene:
        return _read(*self._locate(number))

    def fetches(self, number: int) -> Iterable[Fetch]:
        file, record = self._locate(number)
        return file.fetches(record)

    def key(self, number: int) -> Hashable:
        file, record = self._locate(number)
        return file.file.stamp, record

    def describe(self, number: int) -> str:
        file, record = self._locate(number)
        return f"{file.file.name}, {file.place(record)}"

    def error(self, number: int, cause: str) -> DataError:
        file, record = self._locate(number)
        return file.error(record, cause)

    def fingerprint(self) -> Fingerprint:
        return fingerprint_files([file.file for file in self._files])

    def files(self, numbers: Array) -> Iterable[object]:
        return [file.file for file in self._files]

    def _locate(self, number: int) -> tuple[RecordFile, int]:
        file = bisect.bisect(self._first_records, number) - 1
        return self._files[file], number - self._first_records[file]


def _open(path: str) -> tuple[RecordFile, int]:
    """A file, indexed, and the length of its longest scenario id."""
    file = RecordFile(path)
    return file, int(_saved_index(file)["id_length"])


def _saved_index(file: RecordFile) -> Arrays:
    return saved_index("scenarios-1", file.file.path, file.file.stamp, lambda: _index(file))


def _index(file: RecordFile) -> Arrays:
    scenes, id_length = [], 0
    faults: list[DataError] = []
    for record in range(len(file)):
        try:
            scene = _read(file, record)
        except RecordError as error:
            faults.append(DataError(error.cause, error.path))  # Without the frames' arrays.
            scenes.append(np.empty(0, CANDIDATE))
        else:
            scenes.append(scene.tracks.candidates())
            id_length = max(id_length, len(scene.scenario_id))
    if file.fault:
        faults.append(DataError(file.fault, file.file.path))
    return {**index_of(scenes, faults), "id_length": np.array(id_length)}


def _read(file: RecordFile, record: int) -> FullScene:
    payload, _ = file.read(record)
    try:
        if is_scenario(payload):
            return parse_full_scenario(payload)
    except SceneError as error:
        raise file.error(record, str(error)) from None
    if payload[:1].tobytes() != _EXAMPLE_START:
        raise file.error(record, "It is not a Scenario: it has no tracks and no id.")
    raise MismatchError(
        f"Polylines need Scenario records, but {file.place(record)} is a tf.Example, whose map is "
        "thinned and whose tracks are cut. Open the data set's 'scenario' folder, or use "
        "representation='raster'.",
        file.file.path,
    )
