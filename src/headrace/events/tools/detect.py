"""Telling whether a folder holds event-camera data, and which."""

from __future__ import annotations

import itertools
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace.base.errors import DataError, DataWarning
from headrace.datasets.splits import split_named
from headrace.events.datasets.layouts import find_listing
from headrace.events.datasets.other_layouts import BOXES_ENDING, EVENTS_ENDING
from headrace.events.formats.reading import GENERAL_SUFFIXES, SUFFIXES, read_pieces
from headrace.io import paths

# Class names alone do not tell: gestures have digits too, and anyone may record cats.
_FILE_NAMES = {
    "nmnist": r"/\d/\d{5}\.\w+",
    "ncaltech101": r"/image_\d{4}\.\w+",
    "ncars": r"/obj_\d+_td\.\w+",
    "cifar10dvs": r"/cifar10_[a-z]+_\d+\.\w+",
    "dvsgesture": r"/user\d\d_[^/]+(/\d+\.npy)?",
}
# The deepest layout is DVS/DVSGesture/DVSGesture/ibmGestureTrain/<trial>/<label>.npy.
_DEEPEST = 5
_FOLDERS_TRIED = 4
_EVENTS_TRIED = 1000
_GEN1_WIDTH = 304


def recognise(path: str) -> dict[str, Any] | None:
    """The keywords with which `open` opens `path`, or None if it holds no recordings."""
    if not paths.is_folder(path):
        return None
    if found_elsewhere := _without_class_folders(path):
        return found_elsewhere
    example = next(filter(_is_recording, _some_files(path, _DEEPEST)), None)
    if example is None:
        return None
    named = [name for name, pattern in _FILE_NAMES.items() if re.search(f"{pattern}$", example)]
    for dataset in (*named, "folder"):
        if found := find_listing(path, dataset):
            trains = any(recording.trains is not False for recording in found.recordings)
            return {"dataset": dataset} if trains else {"dataset": dataset, "split": "test"}
    return {"dataset": "recordings"} if example.rpartition("/")[0] == path.rstrip("/") else None


def _without_class_folders(root: str) -> dict[str, Any] | None:
    """The keywords for detection data or spiking audio in `root` or just below it."""
    inner = [entry.path for entry in paths.list_folder(root) if entry.is_folder]
    folders = [root, *sorted(inner, key=lambda path: "train" not in path.rpartition("/")[2])]
    for folder in folders[: _FOLDERS_TRIED + 1]:
        files = {entry.name: entry.path for entry in paths.list_folder(folder)}
        for dataset, word in itertools.product(("shd", "ssc"), ("train", "test", "valid")):
            if f"{dataset}_{word}.h5" in files:
                return _keywords(dataset, split_named(word))
        for name, path in files.items():
            if name.endswith(EVENTS_ENDING) and name[: -len(EVENTS_ENDING)] + BOXES_ENDING in files:
                events = next(read_pieces(path, count=_EVENTS_TRIED), None)
                is_wide = events is not None and events["x"].max() >= _GEN1_WIDTH
                split = split_named(folder.rpartition("/")[2])
                return _keywords("1mpx" if is_wide else "gen1", split)
    return None


def _keywords(dataset: str, split: str | None) -> dict[str, Any]:
    return {"dataset": dataset} | ({} if split in (None, "train") else {"split": split})


def describe_recording(path: str) -> dict[str, str] | None:
    """Facts about one recording, which is no data set, by title; None if `path` is not one."""
    if not (
        paths.is_file(path)
        and path.lower().endswith(SUFFIXES + GENERAL_SUFFIXES)
        and _is_recording(path)
    ):
        return None
    count = on = 0
    extremes = []
    for piece in read_pieces(path):
        count, on = count + len(piece), on + int(np.count_nonzero(piece["p"]))
        extremes += [[int(find(piece[name])) for name in "txy"] for find in (np.min, np.max)]
    (start, left, top), (end, right, bottom) = np.min(extremes, 0), np.max(extremes, 0)
    return {
        "events": f"{count:,}, {on / count:.0%} of them ON",
        "time": f"{start:,} to {end:,} µs ({(end - start) / 1e6:.3f} s)",
        "pixels": f"x {left} to {right}, y {top} to {bottom}",
    }


def _some_files(folder: str, depth: int) -> Iterator[str]:
    """The first files with a recording's suffix in each of a few folders."""
    entries = paths.list_folder(folder)
    for suffixes in (SUFFIXES, GENERAL_SUFFIXES):
        files = (e.path for e in entries if not e.is_folder and e.name.lower().endswith(suffixes))
        yield from itertools.islice(files, 1)
    for entry in [e for e in entries if e.is_folder][: _FOLDERS_TRIED if depth else 0]:
        yield from _some_files(entry.path, depth - 1)


def _is_recording(path: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            events = next(read_pieces(path, count=_EVENTS_TRIED), None)
    except DataError:
        return False
    # Any bytes decode as ATIS events, but not to times that rise.
    steps = np.diff(events["t"]) if events is not None else np.zeros(0)
    return bool(np.count_nonzero(steps > 0) > 10 * np.count_nonzero(steps < 0))
