"""Class folders inside tar and zip files."""

from __future__ import annotations

import functools
import os
import re

from headrace.base.checks import refuse_given
from headrace.base.errors import DataError, listing
from headrace.datasets.splits import (
    is_training,
    missing_split,
    reached_split,
    split_by_share,
    split_folders,
    split_named,
)
from headrace.formats.archives.base import parts_of
from headrace.formats.archives.choose import is_container
from headrace.images.datasets.splits import refuse_masks_as_classes
from headrace.images.formats.collected import CollectedImages
from headrace.images.formats.index import ImageIndex
from headrace.images.formats.listing import FoundImages, Item
from headrace.io import paths

_Placed = list[tuple[list[str], Item]]


def is_packed(path: paths.Paths) -> bool:
    """Whether a path stands for containers, and not for a folder of class folders."""
    if not isinstance(path, str | os.PathLike):
        return True
    root = paths.resolve(path)
    if not paths.is_folder(root):
        return is_container(root) or bool(re.search(r"[*?[]", root))
    entries = paths.list_folder(next(iter(split_folders(root).values()), root))
    names = [entry.name for entry in entries if not entry.is_folder]
    return len(names) == len(entries) and any(map(is_container, names))


def open_packed(
    path: paths.Paths, split: str, split_ratio: float | None, *, cache: bool, reduce_to: int | None
) -> CollectedImages:
    """The images of `split`, with the order and labels that they would have unpacked."""
    by_share = split_ratio is not None
    arrange = functools.partial(_arrange, split, by_share)
    listed = ImageIndex(path, arrange=arrange, arranged_by=(split, by_share))
    rows, labels = None, listed.labels
    assert labels is not None
    if split_ratio is not None:
        rows = split_by_share(labels, split, split_ratio)
        if not len(rows):
            raise missing_split(split, listed.root, f"split_ratio={split_ratio} leaves it empty.")
        labels = labels[rows]
    classes = listed.classes
    return CollectedImages(listed, rows, labels, classes, cache=cache, reduce_to=reduce_to)


def _arrange(split: str, by_share: bool, found: FoundImages) -> None:
    """Keep the images of a split, in class folders' order, and give them their labels."""
    where = found.containers[0].file.path if len(found.containers) == 1 else found.root
    splits = _by_split(found, None if by_share else split)
    if splits.keys() - {"train"}:
        refuse_given("on data with splits of its own", split_ratio=by_share or None)
        chosen, advice = splits.get(reached_split(split, splits)), "Choose another."
    else:
        chosen = splits["train"] if is_training(split) or by_share else None
        advice = "Give split_ratio= to hold images out."
    if chosen is None:
        raise missing_split(split, where, advice)
    found.classes = sorted({parts[0] for parts, _ in splits.get("train", chosen) if parts[1:]})
    chosen = [(parts, item) for parts, item in chosen if parts[1:]]
    if not chosen:
        raise DataError(
            "The images are in no class folders. For WebDataset shards, Parquet or labels in a "
            "table, use dataset='files'.",
            where,
        )
    refuse_masks_as_classes(found.classes, where)
    label_of = {name: label for label, name in enumerate(found.classes)}
    if unknown := sorted({parts[0] for parts, _ in chosen} - label_of.keys()):
        raise DataError(
            f"These classes are not in the training split, so they have no label: "
            f"{listing(unknown, 10)}. Rename or remove their folders.",
            where,
        )
    chosen.sort(key=lambda pair: (pair[0][0], "/".join(pair[0][1:-1]), pair[0][-1]))
    found.items = [item._replace(label=label_of[parts[0]]) for parts, item in chosen]


def _by_split(found: FoundImages, wanted: str | None) -> dict[str, _Placed]:
    """Each split's images, with the parts of their names from the class on.

    A split is a folder in the containers, a container such as val.tar, or a folder of containers.
    If all containers are named for one split, that counts only when it is the `wanted` one.
    """
    outer = {
        owner: split_named(re.split("[/._-]", container.file.path[len(found.root) :])[0])
        for owner, container in enumerate(found.containers)
    }
    only = "train"
    if len(named := set(outer.values())) == 1:
        (own,), outer = named, {}
        only = own if own and wanted and reached_split(wanted, [own]) == own else only
    splits: dict[str, _Placed] = {}
    for item in found.items:
        splits.setdefault(outer.get(item.owner) or "", []).append((parts_of(item.name), item))
    splits = {name: _unwrapped(placed, bool(name)) for name, placed in splits.items()}
    rest = splits.pop("", [])
    # Among other folders, one called "train" with no classes in it is a class: railway trains.
    has_splits = any(parts[2:] and split_named(parts[0]) for parts, _ in rest)
    for parts, item in rest:
        if not has_splits:
            splits.setdefault(only, []).append((parts, item))
        elif name := split_named(parts[0]):
            splits.setdefault(name, []).append((parts[1:], item))
    return splits


def _unwrapped(placed: _Placed, is_one_split: bool) -> _Placed:
    """Without the folders that hold all classes, as `tar -cf photos.tar photos` leaves one."""
    while len(tops := {parts[0] for parts, _ in placed if parts[1:]}) == 1:
        is_class = not any(parts[2:] for parts, _ in placed)
        if is_class or (split_named(*tops) and not is_one_split):
            break
        placed = [(parts[1:], item) for parts, item in placed if parts[1:]]
    return placed
