"""Which class folders make up a split, for ImageNet, Caltech101 and users' own images."""

from __future__ import annotations

import re
from collections.abc import Sequence

from headrace.base.checks import refuse_given
from headrace.base.errors import DataError, listing
from headrace.datasets.classes import class_files, class_names
from headrace.datasets.splits import (
    class_split_folders,
    is_training,
    missing_split,
    reached_split,
    split_by_share,
    split_folders,
)
from headrace.images.datasets.named import CALTECH_CLUTTER
from headrace.images.formats.decode import SUFFIXES
from headrace.images.formats.folders import ImageFiles
from headrace.io import paths

_CALTECH_SHARE = 0.9
_MOST_SEGMENTATION_FOLDERS = 8
_SPLIT = r"(?:train|training|val|valid|validation|test|tr|ts)?"
_IMAGES = re.compile(rf"{_SPLIT}(?:jpeg|png|raw)?(?:image|img|input|photo|frame|rgb)s?{_SPLIT}")
_MASKS = re.compile(
    rf"{_SPLIT}(?:mask|label|annotation|ann|seg|segmentation(?:class|mask)?|gt|groundtruth|target"
    rf"|trimap)s?{_SPLIT}"
)


def open_split(
    dataset: str,
    root: str,
    split: str,
    split_ratio: float | None,
    *,
    cache: bool,
    reduce_to: int | None,
    known_classes: Sequence[str] = (),
) -> ImageFiles:
    """The images of `split` in `root`, which holds either split folders or class folders.

    `known_classes` are those of a training split that is not in folders.
    """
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
    if known_classes or train not in (None, folder):
        classes = list(known_classes) or _classes_in(str(train), dataset)
        others = sorted(set(present) - set(classes))
        present = [name for name in present if name not in others]
        if unknown := [name for name in others if class_files(paths.join(folder, name), SUFFIXES)]:
            raise DataError(
                f"These classes are not in {train or 'the training split'}, so they have no label: "
                f"{listing(unknown, 10)}. Rename or remove their folders.",
                folder,
            )
    is_held_out = has_held_out and folder != train
    images = ImageFiles(
        folder, present, classes, is_held_out=is_held_out, cache=cache, reduce_to=reduce_to
    )
    if split_ratio is not None:
        images.keep(split_by_share(images.labels(), split, split_ratio))
        if not len(images):
            raise missing_split(split, root, f"split_ratio={split_ratio} leaves it empty.")
    return images


def _classes_in(folder: str, dataset: str) -> list[str]:
    names = class_names(folder, [CALTECH_CLUTTER] if dataset == "caltech101" else [])
    if not names:
        advice = "Put the images into one sub-folder for each class, or use dataset='files'."
        if dataset == "imagenet":
            advice += (
                " The official validation archive is flat and must be sorted first, by WordNet "
                "id, unless LOC_val_solution.csv or ILSVRC2012_devkit_t12.tar.gz is in the root."
            )
        raise DataError(f"The folder has no sub-folders. {advice}", folder)
    refuse_masks_as_classes(names, folder)
    return names


def refuse_masks_as_classes(names: Sequence[str], folder: str) -> None:
    """Refuse class folders that are really those of images and their masks."""
    plain = {re.sub(r"[^a-z]", "", name.lower()): name for name in names}
    images, masks = (next(filter(kind.fullmatch, plain), None) for kind in (_IMAGES, _MASKS))
    # Among many classes, "mask" and "frame" are things in pictures.
    if images and masks and len(names) <= _MOST_SEGMENTATION_FOLDERS:
        raise DataError(
            f"{plain[images]}/ beside {plain[masks]}/ looks like images with their masks, but "
            "dataset='folder' takes each folder for a class. If they are classes, rename one. "
            "Otherwise open the images with dataset='files', and give masks=.",
            folder,
        )
