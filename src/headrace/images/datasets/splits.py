"""Which class folders make up a split, for ImageNet, Caltech101 and users' own images."""

from __future__ import annotations

from headrace.base.checks import refuse_given
from headrace.base.errors import DataError, listing
from headrace.datasets.classes import class_names
from headrace.datasets.splits import (
    class_split_folders,
    is_training,
    missing_split,
    reached_split,
    split_by_share,
    split_folders,
)
from headrace.images.datasets.named import CALTECH_CLUTTER
from headrace.images.formats.folders import ImageFiles

_CALTECH_SHARE = 0.9


def open_split(
    dataset: str,
    root: str,
    split: str,
    split_ratio: float | None,
    *,
    cache: bool,
    reduce_to: int | None,
) -> ImageFiles:
    """The images of `split` in `root`, which holds either split folders or class folders."""
    if dataset == "imagenet" and split == "test":  # Its own test images have no labels.
        split = "val"
    folders = split_folders(root) if dataset == "imagenet" else class_split_folders(root)
    train, has_held_out = folders.get("train"), bool(folders.keys() - {"train"})
    if has_held_out:
        refuse_given("on data with splits of its own", split_ratio=split_ratio)
        folder = folders.get(reached_split(split, folders))
    else:
        if dataset == "caltech101" and split_ratio is None:
            split_ratio = _CALTECH_SHARE
        folder = (train or root) if is_training(split) or split_ratio is not None else None
    if folder is None:
        advice = "Choose another." if has_held_out else "Give split_ratio= to hold images out."
        raise missing_split(split, root, advice)

    present = classes = _classes_in(folder, dataset)
    if train not in (None, folder):
        classes = _classes_in(str(train), dataset)
        if unknown := sorted(set(present) - set(classes)):
            raise DataError(
                f"These classes are not in {train}, so they have no label: {listing(unknown, 10)}. "
                "Rename or remove their folders.",
                folder,
            )
    images = ImageFiles(folder, present, classes, cache=cache, reduce_to=reduce_to)
    if split_ratio is not None:
        images.keep(split_by_share(images.labels(), split, split_ratio))
        if not len(images):
            raise missing_split(split, root, f"split_ratio={split_ratio} leaves it empty.")
    return images


def _classes_in(folder: str, dataset: str) -> list[str]:
    names = class_names(folder, [CALTECH_CLUTTER] if dataset == "caltech101" else [])
    if not names:
        advice = "Put the images into one sub-folder for each class."
        if dataset == "imagenet":
            advice += (
                " The official validation archive is flat and must be sorted first, by WordNet "
                "id: its devkit numbers the classes differently from their sorted order."
            )
        raise DataError(f"The folder has no sub-folders. {advice}", folder)
    return names
