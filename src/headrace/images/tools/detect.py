"""Recognising image data sets."""

from __future__ import annotations

import contextlib
import itertools
import re
from typing import Any

from headrace.base.errors import ignoring_damage
from headrace.datasets.classes import class_names
from headrace.datasets.splits import split_folder
from headrace.formats.archives.choose import is_container, open_container
from headrace.formats.archives.parquet import ParquetContainer
from headrace.images.datasets import imagenet
from headrace.images.datasets.named import DATASETS, folders_with
from headrace.images.datasets.packed import open_packed
from headrace.images.formats.decode import SUFFIXES
from headrace.images.formats.index import ImageIndex
from headrace.io import paths

_FILES_LOOKED_AT = 20


def recognise(path: str) -> dict[str, Any] | None:
    """The keywords with which `open` opens `path`, or None if it holds no images."""
    if not paths.is_folder(path):
        return _as_one_file(path) if paths.is_file(path) else None
    named = [dataset for dataset in DATASETS if dataset != "files"]
    for dataset, split in itertools.product(named, ("train", "val")):
        folder = next(folders_with(dataset, path, split == "train"), None)
        if folder is not None and _looks_like(dataset, folder, split):
            return {"dataset": dataset} | ({} if split == "train" else {"split": split})
    if imagenet.find_download(path, imagenet.TRAIN_TAR):
        return {"dataset": "imagenet"}
    if imagenet.find_download(path, imagenet.VAL_TAR):
        return {"dataset": "imagenet", "split": "val"}
    # A plot or two among other data do not make it a collection of images.
    files = list(itertools.islice(paths.walk(path), _FILES_LOOKED_AT))
    found = [file for file in files if file.lower().endswith(SUFFIXES) or is_container(file)]
    is_mostly = 2 * len(found) >= len(files) > 0
    return {"dataset": "files"} if is_mostly and _as_collection(found[0]) else None


def _as_one_file(file: str) -> dict[str, Any] | None:
    found = _as_collection(file)
    if found and is_container(file) and not ImageIndex(file).classes:
        with ignoring_damage():
            if len(open_packed(file, "train", None, cache=False, reduce_to=None).classes) > 1:
                return {"dataset": "folder"}
    return found


def _as_collection(file: str) -> dict[str, Any] | None:
    names = [file]
    if is_container(file):
        with ignoring_damage(), contextlib.suppress(ImportError):
            container = open_container(file)
            members = list(itertools.islice(container.members([]), _FILES_LOOKED_AT))
            names = [member.name for member in members]
            if members and isinstance(container, ParquetContainer):
                return {"dataset": "files"}
    return {"dataset": "files"} if any(name.lower().endswith(SUFFIXES) for name in names) else None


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
