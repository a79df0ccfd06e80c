"""Finding a data set's recordings below a root, in the official, tonic or SpikingJelly layout."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from headrace.base.errors import DataError, listing, warn
from headrace.datasets import classes
from headrace.datasets.splits import class_split_folders, reached_split
from headrace.events.datasets.gestures import (
    LAST_TRAINING_USER,
    read_gestures,
    read_trials,
    trial_name,
)
from headrace.events.datasets.named import DATASETS
from headrace.events.formats.reading import SUFFIXES, is_recording
from headrace.io import paths

_DEEPEST = 5
# Folders that may lie between a root and any data set. The original files are preferred to
# SpikingJelly's conversion of them, which may be unfinished.
_COMMON_FOLDERS = ("dvs", "extract", "eventsnp", "train", "test")
_ANNOTATIONS = "annotations"


class Recording(NamedTuple):
    """One sample.

    Attributes:
        trains: Whether the layout puts it in the training split; None if it has no splits.
        span: The times, start included and end excluded, if it is only a part of its file.
        boxes: The path of its table of boxes, for detection.
        row: Its place in a file of spiking audio.
    """

    path: str
    label: int
    trains: bool | None = None
    span: tuple[int, int] | None = None
    boxes: str | None = None
    row: int | None = None


@dataclasses.dataclass(frozen=True)
class Listing:
    """All samples of all splits that lie below `folder`, by folder and then by file name.

    Attributes:
        left_out: The files among them that give no sample.
    """

    folder: str
    classes: tuple[str, ...]
    recordings: Sequence[Recording]
    left_out: Sequence[str] = ()


def find_listing(root: str, dataset: str, split: str = "all") -> Listing | None:
    """The recordings of `dataset` below `root`, or None if there are none.

    Args:
        split: Leave out the others, where they have folders of their own.
    """
    if not paths.is_folder(root):
        return None
    for folder in [root] if dataset == "folder" else _candidates(root, dataset, _DEEPEST):
        found = _list_folder(folder, dataset, split)
        if found.recordings:
            return found
    return None


def _plain_name(path: str) -> str:
    """The last part of a path, reduced to lower-case letters and digits."""
    return re.sub(r"[^a-z0-9]", "", path.rpartition("/")[2].lower())


def _candidates(folder: str, dataset: str, depth: int) -> Iterator[str]:
    yield folder
    if depth == 0:
        return
    inner = [entry.path for entry in paths.list_folder(folder) if entry.is_folder]
    for path in sorted(inner, key=lambda path: _plain_name(path) == "eventsnp"):
        name = _plain_name(path)
        is_named = any(word in name for word in DATASETS[dataset].folder_words)
        if (is_named or name in _COMMON_FOLDERS) and _ANNOTATIONS not in name:
            yield from _candidates(path, dataset, depth - 1)


def _list_folder(folder: str, dataset: str, split: str) -> Listing:
    facts = DATASETS[dataset]
    if dataset == "folder":
        return _list_own_folders(folder, split)
    left_out: list[str] = []
    if not facts.has_splits:
        names = _caltech_classes(folder) if dataset == "ncaltech101" else facts.classes
        return Listing(folder, names, _in_classes(folder, names, None, left_out), left_out)
    found = _official_gestures(folder) if dataset == "dvsgesture" else []
    for path, trains in [] if found else _split_folders(folder):
        if split == "all" or trains == (split == "train"):
            if dataset == "dvsgesture":
                found += _converted_gestures(path, trains, left_out)
            else:
                found += _in_classes(path, facts.classes, trains, left_out)
    return Listing(folder, facts.classes, found, left_out)


def _split_folders(folder: str) -> list[tuple[str, bool]]:
    """The folders named like Train, n-cars_test or ibmGestureTrain, and whether each trains."""
    inner = [entry.path for entry in paths.list_folder(folder) if entry.is_folder]
    named = [path for path in inner if _plain_name(path).endswith(("train", "test"))]
    if not named and _plain_name(folder).endswith(("train", "test")):
        named = [folder]
    return [(path, _plain_name(path).endswith("train")) for path in named]


def _files(folder: str, left_out: list[str] | None = None) -> list[str]:
    """The recordings in a folder. Its other files are added to `left_out`."""
    entries = paths.list_folder(folder)
    found = [entry for entry in entries if entry.name.lower().endswith(SUFFIXES)]
    if left_out is not None and len(found) < len(entries):
        left_out += [e.path for e in entries if not e.name.lower().endswith(SUFFIXES)]
    return [entry.path for entry in sorted(found, key=lambda e: paths.natural_key(e.name))]


def _in_classes(
    folder: str, names: Sequence[str], trains: bool | None, left_out: list[str]
) -> list[Recording]:
    """The recordings in the sub-folders that are named after classes."""
    labels = {name.lower(): label for label, name in enumerate(names)}
    inner = [entry for entry in paths.list_folder(folder) if entry.is_folder]
    known = sorted((labels[e.name.lower()], e.path) for e in inner if e.name.lower() in labels)
    found = [
        Recording(file, label, trains) for label, path in known for file in _files(path, left_out)
    ]
    others = [e.name for e in inner if found and e.name.lower() not in labels and _files(e.path)]
    if others:
        warn(
            f"The recordings in {listing(others)} were left out, because the classes are "
            f"{listing(names)}. For other classes, use dataset='folder'.",
            folder,
        )
    return found


def _caltech_classes(folder: str) -> tuple[str, ...]:
    """The official names, so that a subset keeps its labels; or the folders', if they differ."""
    official = DATASETS["ncaltech101"].classes
    present = classes.class_names(folder)
    others = [name for name in present if name not in official]
    is_the_place = others != present or "caltech101" in _plain_name(folder)
    if not is_the_place or not any(_files(paths.join(folder, name)) for name in others):
        return official
    return tuple(name for name in present if _files(paths.join(folder, name)))


def _official_gestures(folder: str) -> list[Recording]:
    """One sample for each row of each trial's label table."""
    trials = [path for path in _files(folder) if path.lower().endswith(".aedat")]
    by_name = {entry.name.lower(): entry.path for entry in paths.list_folder(folder)}
    lists = {
        trains: read_trials(by_name[name])
        for trains, name in ((True, "trials_to_train.txt"), (False, "trials_to_test.txt"))
        if name in by_name
    }
    found = []
    for path in trials:
        name = trial_name(path)
        trains = _trial_trains(path, lists)
        if trains is None:
            continue
        if f"{name}_labels.csv" not in by_name:
            raise DataError(f"Its labels are missing. Put {name}_labels.csv beside it.", path)
        table = read_gestures(by_name[f"{name}_labels.csv"], len(DATASETS["dvsgesture"].classes))
        found += [Recording(path, row.label, trains, (row.start, row.end)) for row in table]
    return found


def _trial_trains(path: str, lists: dict[bool, set[str]]) -> bool | None:
    """Which split a trial is in: by its list, or by its user where that list is missing."""
    name = trial_name(path)
    listed = [trains for trains, names in lists.items() if name in names]
    if len(listed) > 1:
        raise DataError("It is listed both to train and to test. Remove it from one list.", path)
    if listed:
        return listed[0]
    user = re.match(r"user(\d+)", name)
    trains = None if user is None else int(user[1]) <= LAST_TRAINING_USER
    if trains is None or trains in lists:
        warn("It is in no trial list, so it was left out.", path)
        return None
    return trains


def _converted_gestures(folder: str, trains: bool, left_out: list[str]) -> list[Recording]:
    """tonic's `<trial>/<label>.npy` and SpikingJelly's `<label>/<trial>_<repeat>.npz`."""
    labels = {str(label): label for label in range(len(DATASETS["dvsgesture"].classes))}
    found = []
    for name in sorted(classes.class_names(folder), key=paths.natural_key):
        for path in _files(paths.join(folder, name), left_out):
            label = labels.get(name, labels.get(path.rpartition("/")[2].partition(".")[0]))
            if label is None:
                raise DataError("Neither it nor its folder is named by a label, 0 to 10.", path)
            found.append(Recording(path, label, trains))
    return found


def _list_own_folders(root: str, split: str) -> Listing:
    """`<class>/...`, or `<split>/<class>/...`."""
    folders = class_split_folders(root) or {"train": root}
    has_held_out = bool(folders.keys() - {"train"})
    names = sorted({name for path in folders.values() for name in classes.class_names(path)})
    if has_held_out and split != "all":
        reached = reached_split(split, folders)
        folders = {reached: folders[reached]} if reached in folders else {}
    found = [
        Recording(path, label, own == "train" if has_held_out else None)
        for own, folder in folders.items()
        for label, name in enumerate(names)
        if paths.is_folder(paths.join(folder, name))
        for path in classes.class_files(paths.join(folder, name), [""], paths.natural_key)
    ]
    left_out = {recording.path for recording in found if not is_recording(recording.path)}
    for folder in {root, *folders.values()}:
        loose = (entry.path for entry in paths.list_folder(folder) if not entry.is_folder)
        left_out.update(filter(is_recording, loose))
    kept = [recording for recording in found if recording.path not in left_out]
    return Listing(root, tuple(names), kept, sorted(left_out))
