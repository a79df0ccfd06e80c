"""The splits of a data set: the folders that hold them, or shares of each class."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable

import numpy as np

from headrace.base.checks import check_choice
from headrace.base.errors import MismatchError, listing, warn
from headrace.base.types import Array
from headrace.datasets.classes import class_names
from headrace.io import paths

SPLITS = ("train", "val", "test")

# In lower case, and the preferred name first.
_FOLDER_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_OTHER_HELD_OUT = {"val": "test", "test": "val"}
_FIRST_WORD = re.compile(r"/?([A-Za-z]*)")


def is_training(split: str) -> bool:
    """Whether `split` is "train". With one held-out split, "val" and "test" both mean that one."""
    return check_choice("split", split, SPLITS) == "train"


def split_named(folder_name: str) -> str | None:
    """The split that a folder of this name holds, in any letter case."""
    return next((split for split in SPLITS if folder_name.lower() in _FOLDER_NAMES[split]), None)


def splits_among(names: Iterable[str]) -> list[str]:
    """The splits that paths below a folder begin with, as in "val/a.jpg" or "train-00.tar"."""
    words = {found[1] for found in map(_FIRST_WORD.match, names) if found}
    named = set(map(split_named, words))
    return [split for split in SPLITS if split in named]


def warn_of_mixed_splits(splits: Collection[str], root: str) -> None:
    """For data that is taken whole: held-out files that train would spoil an evaluation."""
    if "train" in splits and len(splits) > 1:
        warn(
            f"The files are named for several splits ({listing(splits)}), and all of them are "
            "taken: split does not choose among them. Open one split's folder or glob. To take "
            "several on purpose, give the path as a list.",
            root,
        )


def split_folders(root: str) -> dict[str, str]:
    """The sub-folder of `root` for each split that has one, in the order of `SPLITS`."""
    present = {e.name.lower(): e.path for e in paths.list_folder(root) if e.is_folder}
    found: dict[str, str] = {}
    for split, names in _FOLDER_NAMES.items():
        for name in filter(present.__contains__, names):
            found.setdefault(split, present[name])
    return found


def class_split_folders(root: str) -> dict[str, str]:
    """`split_folders`, where `root` may hold class folders instead."""
    found = split_folders(root)
    # Among other folders, one called "train" with no classes in it is a class: railway trains.
    are_classes = len(class_names(root)) > len(found) and not any(map(class_names, found.values()))
    return {} if are_classes else found


def reached_split(split: str, present: Collection[str]) -> str:
    """`split`, or the other held-out one if only that is among `present`."""
    other = _OTHER_HELD_OUT.get(check_choice("split", split, SPLITS), split)
    return other if split not in present and other in present else split


def split_folder(root: str, split: str) -> str | None:
    """The sub-folder of `root` that `split` reaches; None if there is none."""
    folders = split_folders(root)
    return folders.get(reached_split(split, folders))


def missing_split(split: str, root: str, advice: str) -> MismatchError:
    """The error for a split that the data does not have."""
    return MismatchError(f"There is no {split!r} split here. {advice}", root)


def split_by_share(
    labels: Array, split: str, share: float, rounded: Callable[[float], int] = round
) -> Array:
    """The int64 positions of `split`, where each class's first `share` of samples trains.

    Args:
        labels: Each sample's class, (n,).
        rounded: Makes a class's count of training samples whole. `round` sends halves to even.
    """
    trains = np.zeros(len(labels), bool)
    by_class = np.argsort(labels, kind="stable")
    for members in np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1):
        trains[members[: rounded(share * len(members))]] = True
    return np.flatnonzero(trains == is_training(split))
