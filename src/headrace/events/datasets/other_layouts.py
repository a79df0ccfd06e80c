"""Finding the data that has no class folders: bare recordings, detection and spiking audio."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from headrace.base.errors import DataError, listing, warn
from headrace.datasets.splits import missing_split, reached_split, split_folders, split_named
from headrace.events.datasets.layouts import Listing, Recording
from headrace.events.datasets.named import DATASETS
from headrace.events.formats.reading import GENERAL_SUFFIXES, SUFFIXES, is_recording
from headrace.events.formats.spikes import SpikeFile
from headrace.io import paths

EVENTS_ENDING, BOXES_ENDING = "_td.dat", "_bbox.npy"

_DEEPEST = 2
_SPIKE_SPLITS = {"train": "train", "val": "valid", "test": "test"}


def list_recordings(given: paths.Paths) -> Listing:
    """The recordings that a file, a folder, a glob or a list of those stands for."""
    items: Any = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    named = [paths.resolve(path) for path in items]
    files = paths.find_files(named, SUFFIXES + GENERAL_SUFFIXES)
    exact = set(named)
    kept = [f for f in files if f in exact or (is_recording(f) and not f.endswith(BOXES_ENDING))]
    if not kept:
        raise DataError(f"None of these is a recording: {listing(files, 5)}.", named[0])
    folder = kept[0].rpartition("/")[0]
    while folder and not all(path.startswith(f"{folder}/") for path in kept):
        folder = folder.rpartition("/")[0]
    if len(named) == 1 and paths.is_folder(named[0]):
        folder = named[0].rstrip("/")
    left_out = sorted(set(files).difference(kept))
    return Listing(folder, (), [Recording(path, 0) for path in kept], left_out)


def find_detection(root: str, dataset: str, split: str) -> Listing | None:
    """The pairs `<split>/X_td.dat` and `X_bbox.npy` below `root`, or None if there are none."""
    for folder in _folders(root, _DEEPEST):
        own_split = split_named(folder.rstrip("/").rpartition("/")[2]) or "train"
        splits = split_folders(folder) or {own_split: folder}
        files = {
            name: [path for path in _files(inner) if path.endswith((EVENTS_ENDING, BOXES_ENDING))]
            for name, inner in splits.items()
        }
        if present := {name: own for name, own in files.items() if own}:
            chosen = _chosen(split, list(present), folder)
            found = _pairs({path: name for name in chosen for path in present[name]}, folder)
            return Listing(folder, DATASETS[dataset].classes, found)
    return None


def find_spikes(root: str, dataset: str, split: str) -> Listing | None:
    """The rows of `<dataset>_<split>.h5` at or below `root`, or None if there is no such file."""
    names = {f"{dataset}_{word}.h5": name for name, word in _SPIKE_SPLITS.items()}
    for files in [[root]] if paths.is_file(root) else map(_files, _folders(root, _DEEPEST)):
        by_name = {path.rpartition("/")[2].lower(): path for path in files}
        if present := {own: by_name[name] for name, own in names.items() if name in by_name}:
            break
    else:
        return None
    folder, found = files[0].rpartition("/")[0], []
    classes = DATASETS[dataset].classes
    for name in _chosen(split, list(present), folder):
        path, trains = present[name], name == "train"
        file = SpikeFile(path)
        classes, labels = file.classes or classes, file.labels.tolist()
        if not labels:
            raise DataError("It has no samples.", path)
        if min(labels) < 0 or max(labels) >= len(classes):
            cause = f"Its labels run from {min(labels)} to {max(labels)}"
            raise DataError(f"{cause}, but there are {len(classes)} classes.", path)
        found += [Recording(path, label, trains, row=row) for row, label in enumerate(labels)]
    return Listing(folder, classes, found)


def _folders(root: str, depth: int) -> Iterator[str]:
    if paths.is_folder(root):
        yield root
        for entry in paths.list_folder(root) if depth else ():
            if entry.is_folder:
                yield from _folders(entry.path, depth - 1)


def _files(folder: str) -> list[str]:
    files = (entry.path for entry in paths.list_folder(folder) if not entry.is_folder)
    return sorted(files, key=paths.natural_key)


def _chosen(split: str, present: list[str], folder: str) -> list[str]:
    if split == "all":
        return present
    if reached_split(split, present) not in present:
        raise missing_split(split, folder, f"Choose from: {listing(present)}.")
    return [reached_split(split, present)]


def _pairs(splits: dict[str, str], folder: str) -> list[Recording]:
    """The recordings that have boxes, among files with the split of each."""
    by_name = {str(path): path for path in splits}
    found = [
        Recording(path, 0, split == "train", boxes=by_name[boxes])
        for path, split in splits.items()
        if (boxes := path.removesuffix(EVENTS_ENDING) + BOXES_ENDING) in by_name
    ]
    paired = {path for recording in found for path in (recording.path, recording.boxes)}
    for ending, lacked in ((BOXES_ENDING, EVENTS_ENDING), (EVENTS_ENDING, BOXES_ENDING)):
        if alone := [path for path in splits if path.endswith(ending) and path not in paired]:
            cause = f"{len(alone):,} {ending} file(s) lack their {lacked}, such as {alone[0]}"
            if not found:
                raise DataError(f"{cause}. Put each beside the other.", folder)
            warn(f"{cause}. They were left out.", folder)
    return found
