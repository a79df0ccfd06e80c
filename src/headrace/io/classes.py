"""Data sets kept as one folder for each class, and their splits."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from headrace.core.options import check_choice
from headrace.core.types import Array
from headrace.io import paths

SPLITS = ("train", "val", "test")


def is_training(split: str) -> bool:
    """Whether `split` is "train". With one held-out split, "val" and "test" both mean that one."""
    return check_choice("split", split, SPLITS) == "train"


def split_folder(root: str, split: str) -> str | None:
    """The sub-folder of `root` that holds `split`, in any letter case; None if there is none.

    "val" and "test" each fall back to the other's folder.
    """
    validation = ["val", "valid", "validation"]
    if is_training(split):
        wanted = ["train", "training"]
    else:
        wanted = [*validation, "test"] if split == "val" else ["test", *validation]
    present = {e.name.lower(): e.path for e in paths.list_folder(root) if e.is_folder}
    return next((present[name] for name in wanted if name in present), None)


def class_names(folder: str, ignored: Collection[str] = ()) -> list[str]:
    """The names of the sub-folders by code point: capitals first, and "n10" before "n2"."""
    return [e.name for e in paths.list_folder(folder) if e.is_folder and e.name not in ignored]


def class_files(
    folder: str,
    suffixes: Collection[str],
    name_key: Callable[[str], Any] = str,
    on_folder: Callable[[str], None] = lambda folder: None,
) -> list[str]:
    """The paths of the files below one class's folder: by folder, and then by name.

    Args:
        suffixes: Take only names that end so, in any case. Give them in lower case.
        name_key: Sorts the names in a folder; `paths.natural_key` compares digits as numbers.
        on_folder: Told of each folder just before it is listed.
    """

    def place(path: str) -> tuple[str, Any]:
        parent, _, name = path.rpartition("/")
        return parent, name_key(name)

    def is_item(inner: str) -> bool:
        on_folder(inner)
        return False

    on_folder(folder)
    endings = tuple(suffixes)
    found = paths.walk(folder, is_item)
    return sorted((path for path in found if path.lower().endswith(endings)), key=place)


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
