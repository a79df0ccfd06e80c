"""The scenes in folders of Argoverse 2 motion forecasting."""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from headrace.base.errors import DataError, ignoring_damage, is_passing
from headrace.base.fingerprint import digest_arrays, spread
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.fetch import Fetch
from headrace.io import paths
from headrace.io.ahead import file_fetches
from headrace.io.files import File, probe_files
from headrace.io.index import build_each, saved_index
from headrace.motion.formats.records import report_faults
from headrace.motion.polylines import argoverse_files
from headrace.motion.polylines.argoverse_files import read_map, read_tracks
from headrace.motion.polylines.scene import CANDIDATE, FullScene, Scenes, index_of

_FILE_NAME = re.compile(r"scenario_(.+)\.parquet|log_map_archive_(.+)\.json")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_UUID_LENGTH = 36
_FOLDERS_TRIED = 16
_SCENES_AN_INDEX = 256


class ScenarioFolder(NamedTuple):
    """The scenarios in one folder.

    Attributes:
        ids: Their ids, as an array of bytes.
        is_nested: Whether each has a subfolder of its own.
    """

    folder: str
    ids: Array
    is_nested: bool


def scenario_id(path: str) -> str | None:
    """The id in the name of a scenario's table or map; None for any other file."""
    match = _FILE_NAME.fullmatch(path.rpartition("/")[2])
    return match and (match[1] or match[2])


def find_scenarios(given: paths.Paths) -> list[ScenarioFolder]:
    """The scenarios in splits' folders, scenarios' folders or their files; none in other data."""
    listings, others, tables = [], [], set()
    for path in paths.find_files(given, is_item=paths.is_folder):
        if paths.is_folder(path):
            listing = _list(path)
        elif (name := scenario_id(path)) is not None:
            listing = ScenarioFolder(
                type(path)(path.rpartition("/")[0] or "/"), _encoded([name]), False
            )
            if (listing.folder, name) in tables:  # A glob matches both of its files.
                continue
            tables.add((listing.folder, name))
        else:
            listing = None
        if listing is None:
            others.append(path)
        else:
            listings.append(listing)
    if listings and others:
        raise DataError("This holds no Argoverse 2 scenario, as the other paths do.", others[0])
    return listings


def _list(folder: str) -> ScenarioFolder | None:
    entries = paths.list_folder(folder)
    names = [entry.name for entry in entries if entry.is_folder]
    if any(_is_scenario(folder, names[at]) for at in spread(len(names), _FOLDERS_TRIED)):
        ids = _encoded(names)
        left_out = saved_index(
            "argoverse-folders-1",
            folder,
            digest_arrays([ids]),
            lambda: {"others": _other_folders(folder, names)},
            is_current=lambda saved: (
                not any(_is_scenario(folder, names[n]) for n in saved["others"])
            ),
        )
        return ScenarioFolder(folder, np.delete(ids, left_out["others"]), True)
    own = {scenario_id(entry.name) for entry in entries if not entry.is_folder}
    return (
        ScenarioFolder(folder, _encoded(sorted(filter(None, own))), False) if own - {None} else None
    )


def _other_folders(folder: str, names: Sequence[str]) -> Array:
    """The positions of subfolders that are no scenarios. One with a UUID for a name is one."""
    doubtful = [at for at, name in enumerate(names) if not _UUID.fullmatch(name)]
    found = paths.open_each(
        lambda path: _is_scenario(folder, path.rpartition("/")[2]),
        [paths.join(folder, names[at]) for at in doubtful],
    )
    return np.array([at for at, is_one in zip(doubtful, found, strict=True) if not is_one], int)


def _is_scenario(folder: str, name: str) -> bool:
    return any(map(paths.is_file, _files(paths.join(folder, name), name)))


def _files(folder: str, name: str) -> tuple[str, str]:
    table, road_map = f"scenario_{name}.parquet", f"log_map_archive_{name}.json"
    return paths.join(folder, table), paths.join(folder, road_map)


def _encoded(names: Sequence[str]) -> Array:
    return np.array(os.fsencode("\0".join(names)).split(b"\0"))


class ArgoverseScenes(Scenes):
    """Scenes in the order of their ids. No file is read until it is needed."""

    title = "Argoverse 2"
    history_steps, future_steps = argoverse_files.HISTORY_STEPS, argoverse_files.FUTURE_STEPS
    classes = argoverse_files.OBJECT_TYPES
    has_focal_tracks = True

    def __init__(self, listings: Sequence[ScenarioFolder]) -> None:
        self._folders = [(listing.folder, listing.is_nested) for listing in listings]
        self._firsts = np.cumsum([0, *(len(listing.ids) for listing in listings)])
        self._ids = np.concatenate([listing.ids for listing in listings])
        self.id_length = max(_UUID_LENGTH, self._ids.itemsize)
        # Each opening has its own entries, so that a replaced file is not served from a cache.
        self._cache_key = uuid.uuid4().int

    def __len__(self) -> int:
        return len(self._ids)

    def index(self, skip_damaged: bool) -> Iterator[Arrays]:
        starts = {start: self._paths(start)[0] for start in range(0, len(self), _SCENES_AN_INDEX)}

        def saved(run: _IndexedScenes) -> Arrays:
            files = [self._paths(number)[: 1 + skip_damaged] for number in run.numbers]
            stamps = [_stamp(path) for own in files for path in own]
            kind = "argoverse-checked-1" if skip_damaged else "argoverse-1"
            return saved_index(kind, str(run), (files, stamps), lambda: _index(files))

        numbers = range(len(self))
        runs = [
            _IndexedScenes(path, numbers[at : at + _SCENES_AN_INDEX]) for at, path in starts.items()
        ]
        for index in build_each(saved, runs, "Indexing"):
            for path, cause in index["faults"].tolist():
                report_faults(path, [cause], skip_damaged, "on_error='skip'")
            yield index

    def read(self, number: int) -> FullScene:
        table, road_map = self._paths(number)
        no_lights = np.empty((0, 3)), np.zeros(self.history_steps + 1, np.int64)
        name = os.fsdecode(self._ids[number])
        return FullScene(name, read_tracks(table), *read_map(road_map), *no_lights)

    def fetches(self, number: int) -> Iterable[Fetch]:
        return file_fetches(self._paths(number))

    def key(self, number: int) -> Hashable:
        return self._cache_key, number

    def describe(self, number: int) -> str:
        return os.path.basename(self._paths(number)[0])

    def error(self, number: int, cause: str) -> DataError:
        return DataError(cause, self._paths(number)[0])

    def fingerprint(self) -> Fingerprint:
        return {
            "ids": digest_arrays([self._ids]),
            "tables": probe_files(len(self), lambda number: self._paths(number)[0]),
            "maps": probe_files(len(self), lambda number: self._paths(number)[1]),
        }

    def files(self, numbers: Array) -> Iterable[object]:
        return (paths.listed_file(path) for n in numbers.tolist() for path in self._paths(n))

    def _paths(self, number: int) -> tuple[str, str]:
        """A scene's table and its map."""
        folder, is_nested = self._folders[self._firsts.searchsorted(number, side="right") - 1]
        name = os.fsdecode(self._ids[number])
        return _files(paths.join(folder, name) if is_nested else folder, name)


class _IndexedScenes(NamedTuple):
    """Scenes that share a saved index. As text it is a path, which tells whether it is remote."""

    first_table: str
    numbers: range

    def __str__(self) -> str:
        return self.first_table


def _stamp(path: str) -> object:
    with ignoring_damage():  # Reading it reports why.
        return File(path).stamp
    return None


def _index(files: Sequence[Sequence[str]]) -> Arrays:
    """The index of some tables. A map that is given after its table is checked too."""
    scenes, faults = [], []
    for table, *maps in files:
        try:
            candidates = read_tracks(table).candidates()
            for road_map in maps:
                read_map(road_map)
        except DataError as error:
            if is_passing(error):
                raise
            candidates = np.empty(0, CANDIDATE)
            faults.append(DataError(error.cause, error.path))
        scenes.append(candidates)
    return index_of(scenes, faults)
