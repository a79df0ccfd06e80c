"""ImageNet as it is downloaded: a tar of tars, and flat validation images with their labels."""

from __future__ import annotations

import gzip
import io
import re
import tarfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace.base.checks import refuse_given
from headrace.base.errors import DataError, damaged, import_extra, listing
from headrace.datasets.classes import class_names
from headrace.datasets.splits import is_training, split_folders
from headrace.datasets.tables import read_table
from headrace.formats.archives.base import is_hidden, parts_of
from headrace.formats.archives.tar import stored_members
from headrace.images.datasets.named import DATASETS
from headrace.images.datasets.packed import open_packed
from headrace.images.formats.collected import CollectedImages
from headrace.images.formats.index import ImageIndex
from headrace.io import paths
from headrace.io.files import File, read_file

TRAIN_TAR, VAL_TAR = "ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar"

_SOLUTION, _DEVKIT = "LOC_val_solution.csv", "ILSVRC2012_devkit_t12.tar.gz"
_META, _TRUTH = "meta.mat", "ILSVRC2012_validation_ground_truth.txt"
_MOST_LABEL_BYTES = 1 << 28


def find_download(root: str, name: str) -> str | None:
    """The path of one of the official files in the root."""
    return next(filter(paths.is_file, (paths.join(place, name) for place in _places(root))), None)


def open_as_downloaded(
    root: str, split: str, split_ratio: float | None, *, cache: bool, reduce_to: int | None
) -> CollectedImages | None:
    """A split that is not in class folders. None if it is, or if it is not there at all."""
    training = is_training(split)
    folder = _split_folder(root, "train" if training else "val")
    if folder is not None and class_names(folder):
        return None
    train_tar = find_download(root, TRAIN_TAR)
    images = train_tar if training else find_download(root, VAL_TAR)
    if train_tar and (training or (split_ratio is not None and not (images or folder))):
        return open_packed(train_tar, split, split_ratio, cache=cache, reduce_to=reduce_to)
    labels = find_download(root, _SOLUTION) or find_download(root, _DEVKIT)
    if training or not (images or (folder and labels)):
        return None
    if labels is None:
        raise DataError(
            f"The validation images are flat, and have no labels. Put {_SOLUTION} or {_DEVKIT} "
            "beside them.",
            images,
        )
    refuse_given("on data with splits of its own", split_ratio=split_ratio)
    listed = ImageIndex(images or str(folder))
    class_of = _read_solution(labels) if labels.endswith(_SOLUTION) else _read_devkit(labels)
    classes = training_classes(root) or sorted(set(class_of.values()))
    values = _labels(listed, class_of, classes, labels)
    rows = np.argsort(values, kind="stable")
    return CollectedImages(listed, rows, values[rows], classes, cache=cache, reduce_to=reduce_to)


def training_classes(root: str) -> list[str]:
    """The classes of the training split, from its folders or its tar; none if it is absent."""
    if (folder := _split_folder(root, "train")) and (names := class_names(folder)):
        return names
    if (path := find_download(root, TRAIN_TAR)) is None:
        return []
    members = [name for name, *_ in stored_members(File(path), []) if not is_hidden(name)]
    tars = [parts_of(name)[-1] for name in members if name.endswith(".tar")]
    return sorted({name.removesuffix(".tar") for name in tars})


def _places(root: str) -> Iterator[str]:
    below = (paths.join(root, place) for place in DATASETS["imagenet"].places)
    return filter(paths.is_folder, [*below, root])


def _split_folder(root: str, split: str) -> str | None:
    return next(filter(None, (split_folders(place).get(split) for place in _places(root))), None)


def _labels(listed: ImageIndex, class_of: dict[str, str], classes: list[str], path: str) -> Any:
    label_of, labels = {name: label for label, name in enumerate(classes)}, []
    for name in listed.names():
        own = class_of.get(parts_of(name)[-1].rpartition(".")[0])
        if own is None:
            raise DataError(f"It has no label for the image {name}. Download it again.", path)
        if own not in label_of:
            raise DataError(
                f"It puts {name} in the class {own}, which is not among those of the training "
                f"split: {listing(classes, 5)}.",
                path,
            )
        labels.append(label_of[own])
    return np.array(labels, np.int64)


def _read_solution(path: str) -> dict[str, str]:
    """Each image's WordNet id, by its stem. The boxes that follow the id are not needed."""
    class_of: dict[str, str] = {}
    for line, cells in read_table(path, lambda cells: "ImageId" in cells, _MOST_LABEL_BYTES).rows:
        name, own = cells[0], "".join(cells[1:2]).partition(" ")[0]
        if not own or class_of.setdefault(name, own) != own:
            raise damaged(f"The row on line {line} gives {name} no class, or a second one", path)
    return class_of


def _read_devkit(path: str) -> dict[str, str]:
    """`_read_solution` from the devkit, which numbers the classes in an order of its own."""
    load_matrices = import_extra("scipy.io", "imagenet").loadmat
    packed = read_file(path, _MOST_LABEL_BYTES)
    try:
        # Reading to the end checks the checksum.
        content = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(_MOST_LABEL_BYTES)
        with tarfile.TarFile(fileobj=io.BytesIO(content)) as archive:
            files = {
                parts_of(entry.name)[-1]: content[entry.offset_data :][: entry.size]
                for entry in archive
                if entry.isfile() and entry.name.endswith((_META, _TRUTH))
            }
        synsets = load_matrices(io.BytesIO(files[_META]), squeeze_me=True)["synsets"].ravel()
        wordnet_id = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
        truth = [wordnet_id[int(number)] for number in re.findall(rb"\S+", files[_TRUTH])]
    except Exception as error:  # SciPy's reader raises nearly every kind.
        raise damaged(f"The devkit is cut short or damaged ({error!r})", path) from error
    return {f"ILSVRC2012_val_{number:08}": own for number, own in enumerate(truth, 1)}
