"""A scan's paths, and the pairing of images with labels whose names are alike."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from headrace.base.errors import DataError, MismatchError
from headrace.mri.folders.structures import Structures
from headrace.mri.formats import names
from headrace.mri.formats.scan import MriScan
from headrace.mri.formats.volumes import open_volume

Channels = Sequence[str | int] | None


@dataclasses.dataclass(frozen=True)
class Pair:
    """The paths of one scan: an image for each channel, and perhaps labels.

    Attributes:
        id: The scan's id, if that is not its first image's path.
        case: Another name by which `scans=` finds it.
        keep: The positions of the channels to deliver, if not all.
        fault: Why it cannot be opened. It is raised only then, so that `scans=` can leave it out.
    """

    images: tuple[str, ...]
    labels: str | Structures | None = None
    id: str | None = None
    case: str | None = None
    keep: tuple[int, ...] | None = None
    fault: DataError | None = None


def open_pair(name: str, pair: Pair, *, mapped: bool, series: str | int | None) -> MriScan:
    """Describe one scan, with all of its volumes on the grid of the first."""
    if pair.fault:
        raise pair.fault
    first, *others = (open_volume(path, mapped=mapped, series=series) for path in pair.images)
    channels = first.channels
    for other in others:
        channels += other.channels_on_grid_of(
            first, "Resample it to that, or choose modalities that share a grid with channels=."
        )
    if pair.keep is not None:
        if max(pair.keep) >= len(channels):
            raise MismatchError(
                f"It has {len(channels)} channels, so channels= must be below that.", first.path
            )
        channels = tuple(channels[position] for position in pair.keep)
    scan = dataclasses.replace(first, id=name, channels=channels)
    if pair.labels is None:
        return scan
    if isinstance(pair.labels, Structures):
        return dataclasses.replace(scan, labels=pair.labels.volume(scan, mapped))
    labels = open_volume(pair.labels, mapped=mapped).labels_on_grid_of(scan)
    return dataclasses.replace(scan, labels=labels)


def partners(images: Sequence[str], masks: Sequence[str], root: str = "") -> list[str]:
    """Each image's mask, by the paths below `root`, or else below the two lists' own folders."""
    image_keys, mask_keys = _keys(images, root), _keys(masks, root)
    for keys, others in ((image_keys, mask_keys), (mask_keys, image_keys)):
        for key, path in keys.items():
            if key not in others:
                raise unpaired(path)
    return [mask_keys[key] for key in image_keys]


def unpaired(path: str) -> DataError:
    """The error for a file whose name does not settle what it belongs to."""
    message = (
        "Images and labels are paired by name, and this has no partner, or several. Name them "
        "alike (a.nii and a_seg.nii), or pass a list of (image, labels) paths."
    )
    if names.stem(path).endswith("_0000"):
        message += " For nnU-Net's names, open the folder that holds imagesTr and labelsTr."
    return DataError(message, path)


def _keys(volumes: Sequence[str], root: str) -> dict[tuple[str, ...], str]:
    """Each path under the words of its name that do not say whether it is an image or labels."""
    keys: dict[tuple[str, ...], str] = {}
    below = [path[len(root) :] for path in volumes] if root else names.below_common_folder(volumes)
    roles = names.LABEL_WORDS | names.IMAGE_WORDS
    for path, name in zip(volumes, below, strict=True):
        key = tuple(word for word in names.words(name) if word not in roles)
        if key in keys:
            raise unpaired(path)
        keys[key] = path
    return keys
