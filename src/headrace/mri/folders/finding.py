"""The scans that `open`'s paths stand for, whatever their layout."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from headrace.base.errors import DataError, MismatchError, warn
from headrace.datasets.splits import missing_split, reached_split, split_folder, split_named
from headrace.io import paths
from headrace.mri.folders import modalities, nnunet, totalsegmentator
from headrace.mri.folders.pairs import Channels, Pair, partners
from headrace.mri.formats import names
from headrace.mri.formats.volumes import find_volumes

# Such as BraTS2020_TrainingData, and VerSe's dataset-02validation.
_PUBLISHED_SPLIT = re.compile(
    r"(?:dataset-|.*brats).*?(training|validation|test|testing)_?(?:data)?"
)
_ACDC_FRAME = re.compile(r"_frame\d+$")


def find_pairs(
    path: Any, labels: paths.Paths | None, split: str, channels: Channels
) -> tuple[dict[str, Pair], list[str] | None]:
    """The scans by id, and the names of the classes if the folder gives them."""
    if isinstance(path, Mapping) or isinstance(labels, Mapping):
        raise ValueError("Expected paths, or a list of (image, labels) pairs; got a dict.")
    is_list = isinstance(path, Iterable) and not isinstance(path, str)
    classes = None
    if labels is None and not is_list and paths.is_folder(root := paths.resolve(path)):
        pairs, classes = nnunet.find_cases(root, split, channels) or _in_folder(
            root, split, channels
        )
    elif split != "train":
        raise ValueError(f"These paths have no splits, so split={split!r} selects nothing.")
    else:
        pairs = _given(list(path) if is_list else [path], labels, is_list, channels)
    if channels is not None and all(isinstance(channel, int) for channel in channels):
        keep = tuple(map(int, channels))
        pairs = [dataclasses.replace(pair, keep=pair.keep or keep) for pair in pairs]
    return _named(pairs), classes


def _given(
    items: list[Any], labels: paths.Paths | None, is_list: bool, channels: Channels
) -> list[Pair]:
    if any(isinstance(item, tuple | list) for item in items):
        if labels is not None:
            raise ValueError("Give either (image, labels) pairs or labels=, not both.")
        if _modalities(channels):
            raise ValueError("Pairs list their own channels, so channels= takes only numbers.")
        return [_given_pair(item) for item in items]
    images = find_volumes(items)
    masks = [] if labels is None else find_volumes(labels)
    if _modalities(channels) or (masks and not is_list and len(images) > 1):
        taken = set(masks)
        return _matched([image for image in images if image not in taken], masks, "", channels)
    if labels is None:
        if not is_list:
            nnunet.warn_of_split_cases(images)
        return [Pair((image,)) for image in images]
    if len(images) != len(masks):
        raise ValueError(f"There are {len(images)} images but {len(masks)} label volumes.")
    return [Pair((image,), mask) for image, mask in zip(images, masks, strict=True)]


def _given_pair(item: Any) -> Pair:
    if not isinstance(item, tuple | list) or len(item) != 2 or not item[0]:
        raise ValueError(f"Expected every item to be an (image, labels) pair; got {item!r}.")
    images, labels = item
    images = images if isinstance(images, tuple | list) else [images]
    return Pair(
        tuple(map(paths.resolve, images)), None if labels is None else paths.resolve(labels)
    )


def _in_folder(root: str, split: str, channels: Channels) -> tuple[list[Pair], list[str] | None]:
    folders = _split_folders(root, split)
    folder = folders[0] if len(folders) == 1 else root
    found = find_volumes(folders or root)
    if not _modalities(channels) and (cases := totalsegmentator.find_cases(folder, found)):
        return cases[0] if folders else totalsegmentator.of_split(root, cases[0], split), cases[1]
    if not folders and (split != "train" or _split_folders(root, "val")):
        raise missing_split(split, root, "Give the folder of the scans.")
    parts = {part for path in found for part in path[len(folder) :].split("/")[:-1]}
    if len(set(map(_split_of, parts)) - {None}) > 1:
        warn("Several splits lie deeper in it, and are all taken. Give their own folder.", folder)
    # ACDC keeps each whole heartbeat beside the two frames of it that have labels.
    beats = {_ACDC_FRAME.sub("_4d", s) for s in map(names.stem, found) if _ACDC_FRAME.search(s)}
    found = [path for path in found if names.stem(path) not in beats]
    masks = [path for path in found if names.LABEL_WORDS & set(names.words(path[len(folder) :]))]
    if len(masks) == len(found):
        masks = []
    images = sorted(set(found) - set(masks), key=paths.natural_key)
    return _matched(images, masks, folder, channels), None


def _split_of(name: str) -> str | None:
    published = _PUBLISHED_SPLIT.fullmatch(name.lower())
    return split_named(published[1] if published else name)


def _split_folders(root: str, split: str) -> list[str]:
    if folder := split_folder(root, split):
        return [folder]
    splits = {e.path: _split_of(e.name) for e in paths.list_folder(root) if e.is_folder}
    reached = reached_split(split, [name for name in splits.values() if name])
    return [path for path, name in splits.items() if name == reached]


def _matched(images: list[str], masks: list[str], root: str, channels: Channels) -> list[Pair]:
    """Pair one to one by name, or else by case. Without `root`, the user chose the masks."""
    wanted = _modalities(channels)
    if not wanted and len(images) == len(masks) == 1:
        return [Pair((images[0],), masks[0])]
    fault = None
    if masks and not wanted:
        try:
            labels = partners(images, masks, root)
            return [Pair((image,), mask) for image, mask in zip(images, labels, strict=True)]
        except DataError as error:
            fault = error
    is_published = all(map(modalities.is_published, images))
    if not (wanted or fault or is_published):
        nnunet.warn_of_split_cases(images)
        return [Pair((image,)) for image in images]
    if root:
        below = [path[len(root) :] for path in (*images, *masks)]
    elif is_published:
        below = names.below_common_folder([*images, *masks])
    else:
        below = names.below_common_folder(images) + names.below_common_folder(masks)
    volumes = dict(zip((*images, *masks), below, strict=True))
    cases = modalities.find_cases(volumes, None if root else masks, wanted)
    if cases and (wanted or fault or len(cases) < len(images)):
        return modalities.pairs_of(cases, wanted)
    if wanted:
        raise MismatchError(
            f"No file is named for the modality {wanted[0]!r}, as a_{wanted[0]}.nii would be. "
            "Give channels= as numbers, or pass a list of (images, labels) paths.",
            root or next(iter(images), None),
        )
    if fault:
        raise fault
    return [Pair((image,)) for image in images]


def _modalities(channels: Channels) -> list[str]:
    return [modalities.canonical(name) for name in channels or () if isinstance(name, str)]


def _named(pairs: Sequence[Pair]) -> dict[str, Pair]:
    """Name scans that have no id by their paths below the folder that they share."""
    below = names.below_common_folder([pair.images[0] for pair in pairs])
    named: dict[str, Pair] = {}
    for path, pair in zip(below, pairs, strict=True):
        name = pair.id or names.stem(path)
        unique, copies = name, 1
        while unique in named:
            copies += 1
            unique = f"{name}#{copies}"
        named[unique] = pair
    return named
