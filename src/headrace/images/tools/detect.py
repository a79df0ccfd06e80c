"""Recognising image data sets."""

from __future__ import annotations

import itertools
import re
from typing import Any

from headrace.datasets.classes import class_names
from headrace.datasets.splits import split_folder
from headrace.images.datasets.named import DATASETS, folders_with
from headrace.images.formats.decode import SUFFIXES
from headrace.io import paths

_FILES_LOOKED_AT = 20


def recognise(path: str) -> dict[str, Any] | None:
    """The keywords with which `open` opens `path`, or None if it holds no images."""
    if not paths.is_folder(path):
        return None
    for dataset, split in itertools.product(DATASETS, ("train", "val")):
        folder = next(folders_with(dataset, path, split == "train"), None)
        if folder is not None and _looks_like(dataset, folder, split):
            return {"dataset": dataset} | ({} if split == "train" else {"split": split})
    return None


def _looks_like(dataset: str, folder: str, split: str) -> bool:
    if dataset == "mnist":  # Fashion-MNIST's files have the same names.
        return not any("fashion" in name.lower() for name in folder.split("/")[-2:])
    if dataset not in ("caltech101", "imagenet", "folder"):
        return True
    if split == "train" and split_folder(folder, "val") and not split_folder(folder, "train"):
        return False
    folder = split_folder(folder, split) or folder
    names = class_names(folder)
    if not names or (dataset == "imagenet" and not re.fullmatch(r"n\d{8}", names[0])):
        return False
    return all(_holds_images(paths.join(folder, name)) for name in (names[0], names[-1]))


def _holds_images(folder: str) -> bool:
    files = itertools.islice(paths.walk(folder), _FILES_LOOKED_AT)
    return any(file.lower().endswith(SUFFIXES) for file in files)
