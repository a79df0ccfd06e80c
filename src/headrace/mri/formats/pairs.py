"""Finding NIfTI files and DICOM series, and which labels belong to which image."""

from __future__ import annotations

import collections
import dataclasses
import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from headrace.base.errors import DataError, listing
from headrace.datasets.splits import missing_split, split_folder
from headrace.io import paths
from headrace.mri.formats import dicom, nifti
from headrace.mri.formats.scan import MriScan

_LABEL_WORDS = {"seg", "segs", "segmentation", "segmentations", "label", "labels", "mask", "masks"}
_LABEL_WORDS |= {"gt", "labelstr", "labelsts"}
_IMAGE_WORDS = {"image", "images", "img", "imaging", "volume", "volumes", "imagestr", "imagests"}
# The folders of the Medical Segmentation Decathlon and nnU-Net, in lower case.
_DECATHLON = {"train": ("imagestr", "labelstr"), "test": ("imagests", "labelsts")}
_CHANNEL_SUFFIX = re.compile(r"_\d{4}$")
# Headers hold float32, and programs round differently.
_AFFINE_TOLERANCE_MM = 1e-3


@dataclasses.dataclass(frozen=True)
class Pair:
    """The paths of one scan: an image for each channel, and perhaps labels."""

    images: tuple[str, ...]
    labels: str | None = None


def find_pairs(path: Any, labels: paths.Paths | None, split: str) -> dict[str, Pair]:
    """The scans that `open`'s arguments stand for, by id."""
    is_list = isinstance(path, Iterable) and not isinstance(path, str)
    items = list(path) if is_list else [path]
    if labels is None and not is_list and paths.is_folder(paths.resolve(path)):
        return _named(_folder_pairs(paths.resolve(path), split))
    if split != "train":
        raise ValueError(f"These paths have no splits, so split={split!r} selects nothing.")
    if any(isinstance(item, tuple | list) for item in items):
        if labels is not None:
            raise ValueError("Give either (image, labels) pairs or labels=, not both.")
        return _named([_given_pair(item) for item in items])
    images = _volumes(items)
    if labels is None:
        return _named([Pair((image,)) for image in images])
    masks = _volumes(labels)
    if not is_list and len(images) > 1:
        return _named(_matched([image for image in images if image not in masks], masks))
    if len(images) != len(masks):
        raise ValueError(f"There are {len(images)} images but {len(masks)} label volumes.")
    return _named([Pair((image,), mask) for image, mask in zip(images, masks, strict=True)])


def open_pair(name: str, pair: Pair, *, mapped: bool) -> MriScan:
    """Describe one scan, having checked that its volumes lie on one grid."""
    images = [_open_volume(path, mapped) for path in pair.images]
    for other in images[1:]:
        _require_same_grid(other, images[0])
    channels = tuple(channel for image in images for channel in image.channels)
    scan = dataclasses.replace(images[0], id=name, channels=channels)
    if pair.labels is None:
        return scan
    labels = _open_volume(pair.labels, mapped)
    _require_same_grid(labels, scan)
    if len(labels.channels) > 1:
        raise DataError(
            f"It has {len(labels.channels)} channels. Save labels as one volume of class numbers.",
            labels.path,
        )
    return dataclasses.replace(scan, labels=labels.channels[0])


def _open_volume(path: str, mapped: bool) -> MriScan:
    if paths.is_folder(path):
        return dicom.open_dicom(path)
    return nifti.open_nifti(path, mapped=mapped)


def _require_same_grid(volume: MriScan, image: MriScan) -> None:
    found, wanted = np.asarray(volume.affine)[:3], np.asarray(image.affine)[:3]
    if volume.shape != image.shape:
        fault = f"the shape {volume.shape}, but {image.path} has {image.shape}"
    elif not np.allclose(found, wanted, atol=_AFFINE_TOLERANCE_MM):
        ours, theirs = found.round(3).tolist(), wanted.round(3).tolist()
        fault = f"the matrix {ours}, but {image.path} has {theirs}"
    else:
        return
    raise DataError(f"It has {fault}. Check the pairing, or resample it to the image.", volume.path)


def _volumes(given: paths.Paths) -> list[str]:
    return paths.find_files(given, nifti.SUFFIXES, is_item=_is_series)


def _is_series(path: str) -> bool:
    return paths.is_folder(path) and dicom.is_series(path)


def _given_pair(item: Any) -> Pair:
    if not isinstance(item, tuple | list) or len(item) != 2 or not item[0]:
        raise ValueError(f"Expected every item to be an (image, labels) pair; got {item!r}.")
    images, labels = item
    images = images if isinstance(images, tuple | list) else [images]
    return Pair(
        tuple(map(paths.resolve, images)), None if labels is None else paths.resolve(labels)
    )


def _folder_pairs(root: str, split: str) -> list[Pair]:
    present = {e.name.lower(): e.path for e in paths.list_folder(root) if e.is_folder}
    if any(images in present for images, _ in _DECATHLON.values()):
        offered = [name for name, (images, _) in _DECATHLON.items() if images in present]
        if split not in offered:
            raise missing_split(split, root, f"It has {listing(offered)}.")
        image_folder, label_folder = (present.get(name) for name in _DECATHLON[split])
        assert image_folder is not None
        masks = _volumes(label_folder) if label_folder else []
        return _matched(_volumes(image_folder), masks, root, numbered_channels=True)
    folder = split_folder(root, split)
    if folder is None and (split != "train" or split_folder(root, "val")):
        raise missing_split(split, root, "Give the folder of the scans.")
    folder = folder or root
    found = _volumes(folder)
    masks = [path for path in found if _LABEL_WORDS & set(_words(path[len(folder) :]))]
    if len(masks) == len(found):
        return [Pair((path,)) for path in found]
    return _matched(sorted(set(found) - set(masks), key=paths.natural_key), masks, folder)


def _matched(
    images: Sequence[str], masks: Sequence[str], root: str = "", *, numbered_channels: bool = False
) -> list[Pair]:
    """Pair by the paths below `root`, or else below the images' and the masks' own folders.

    With `numbered_channels`, case_0000 and case_0001 are channels of case.
    """
    cases: dict[str, list[str]] = collections.defaultdict(list)
    has_channels = numbered_channels and any(nifti.stem(p).endswith("_0000") for p in images)
    has_channels = has_channels and not any(nifti.stem(p).endswith("_0000") for p in masks)
    for image in images:
        cases[_CHANNEL_SUFFIX.sub("", nifti.stem(image)) if has_channels else image].append(image)
    if not masks:
        return [Pair(tuple(channels)) for channels in cases.values()]
    if len(cases) == len(masks) == 1 and not numbered_channels:
        return [Pair(tuple(images), masks[0])]
    image_keys, mask_keys = _keys(list(cases), root), _keys(masks, root)
    for keys, others in ((image_keys, mask_keys), (mask_keys, image_keys)):
        for key, path in keys.items():
            if key not in others:
                raise _unpaired(cases.get(path, [path])[0])
    return [Pair(tuple(cases[case]), mask_keys[key]) for key, case in image_keys.items()]


def _keys(volumes: Sequence[str], root: str) -> dict[tuple[str, ...], str]:
    """Each path under the words of its name that do not say whether it is an image or labels."""
    keys: dict[tuple[str, ...], str] = {}
    names = [path[len(root) :] for path in volumes] if root else _below_common_folder(volumes)
    for path, name in zip(volumes, names, strict=True):
        key = tuple(word for word in _words(name) if word not in _LABEL_WORDS | _IMAGE_WORDS)
        if key in keys:
            raise _unpaired(path)
        keys[key] = path
    return keys


def _unpaired(path: str) -> DataError:
    return DataError(
        "Images and labels are paired by name, and this has no partner, or several. Name them "
        "alike (a.nii and a_seg.nii), or pass a list of (image, labels) paths.",
        path,
    )


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", nifti.stem(name).lower())


def _below_common_folder(volumes: Sequence[str]) -> list[str]:
    common = posixpath.commonprefix([path.rpartition("/")[0] + "/" for path in volumes])
    return [path[common.rfind("/") + 1 :] for path in volumes]


def _named(pairs: Sequence[Pair]) -> dict[str, Pair]:
    """Name scans by their paths below the folder that they share."""
    names = [nifti.stem(name) for name in _below_common_folder([p.images[0] for p in pairs])]
    named: dict[str, Pair] = {}
    for name, pair in zip(names, pairs, strict=True):
        unique, copies = name, 1
        while unique in named:
            copies += 1
            unique = f"{name}#{copies}"
        named[unique] = pair
    return named
