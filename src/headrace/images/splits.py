"""Which class folders make up a split, for ImageNet, Caltech101 and users' own pictures."""

from __future__ import annotations

from headrace.core.errors import DataError, listing
from headrace.images.datasets import CALTECH_CLUTTER
from headrace.images.folders import PictureFiles
from headrace.io.classes import class_names, is_training, split_by_share, split_folder

_CALTECH_SHARE = 0.9


def open_split(
    dataset: str,
    root: str,
    split: str,
    split_ratio: float | None,
    *,
    cache: bool,
    reduce_to: int | None,
) -> PictureFiles:
    """The pictures of `split` in `root`, which holds either split folders or class folders."""
    if dataset == "imagenet" and split == "test":  # Its own test pictures have no labels.
        split = "val"
    train, held_out = _split_folders(dataset, root, split)
    if held_out is not None and split_ratio is not None:
        raise ValueError(f"split_ratio is for data without a held-out folder; this has {held_out}.")
    if dataset == "caltech101" and split_ratio is None:
        split_ratio = _CALTECH_SHARE
    if held_out is not None:
        folder = train if is_training(split) else held_out
    else:
        folder = (train or root) if is_training(split) or split_ratio is not None else None
    if folder is None:
        advice = "Choose another split." if held_out else "Give split_ratio= to hold pictures out."
        raise DataError(f"There is no folder for the split {split!r}. {advice}", root)

    present = classes = _classes_in(folder, dataset)
    if train not in (None, folder):
        classes = _classes_in(str(train), dataset)
        if unknown := sorted(set(present) - set(classes)):
            raise DataError(
                f"These classes are not in {train}, so they have no label: {listing(unknown, 10)}. "
                "Rename or remove their folders.",
                folder,
            )
    pictures = PictureFiles(folder, present, classes, cache=cache, reduce_to=reduce_to)
    if split_ratio is not None:
        pictures.keep(split_by_share(pictures.labels(), split, split_ratio))
        if not len(pictures):
            raise ValueError(f"With split_ratio={split_ratio}, the split {split!r} is empty.")
    return pictures


def _split_folders(dataset: str, root: str, split: str) -> tuple[str | None, str | None]:
    """The training folder and the held-out one, where they exist."""
    found = split_folder(root, "train"), split_folder(root, "val" if split == "train" else split)
    folders = [folder for folder in found if folder is not None]
    # Among other folders, one called "train" with no classes in it is a class: railway trains.
    are_classes = len(class_names(root)) > len(folders) and not any(map(class_names, folders))
    if dataset != "imagenet" and are_classes:
        return None, None
    return found


def _classes_in(folder: str, dataset: str) -> list[str]:
    names = class_names(folder, [CALTECH_CLUTTER] if dataset == "caltech101" else [])
    if not names:
        advice = "Put the pictures into one sub-folder for each class."
        if dataset == "imagenet":
            advice += (
                " The official validation archive is flat and must be sorted first, by WordNet "
                "id: its devkit numbers the classes differently from their sorted order."
            )
        raise DataError(f"The folder has no sub-folders. {advice}", folder)
    return names
