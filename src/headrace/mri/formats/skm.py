"""The SKM-TEA folder: annotation files by version and split, and one HDF5 file a scan."""

from __future__ import annotations

import numpy as np

from headrace.base.checks import check_choice
from headrace.base.errors import DataError, listing
from headrace.datasets.splits import missing_split
from headrace.formats.arrays.base import Container, StoredArray
from headrace.formats.arrays.hdf5 import open_hdf5
from headrace.io import paths
from headrace.io.files import File
from headrace.mri.formats.annotations import AnnotatedScan
from headrace.mri.formats.scan import MriScan
from headrace.mri.voxels.joining import TISSUES
from headrace.mri.voxels.volume import Flags, RootSumOfSquares, Volume

DEFAULT_VERSION = "v1.0.0"
ECHOES = {
    "echo1": ("echo1",),
    "echo2": ("echo2",),
    "echo1-echo2-mc": ("echo1", "echo2"),
    "root_sum_of_squares": ("echo1", "echo2"),
}

_SEPARATE = (
    "patellar cartilage",
    "femoral cartilage",
    "medial tibial cartilage",
    "lateral tibial cartilage",
    "medial meniscus",
    "lateral meniscus",
)
_AGGREGATED = (*_SEPARATE[:2], "tibial cartilage", "tibial cartilage", "meniscus", "meniscus")


def is_skm_folder(path: str) -> bool:
    """Whether `path` has SKM-TEA's folder of scans, or annotations by version."""
    return paths.is_folder(paths.join(path, "image_files")) or any(
        version.startswith("v") and splits(path, version) for version in versions(path)
    )


def versions(root: str) -> list[str]:
    """The versions of the annotations, oldest first."""
    folder = paths.join(root, "annotations")
    entries = paths.list_folder(folder) if paths.is_folder(folder) else []
    return sorted((entry.name for entry in entries if entry.is_folder), key=paths.natural_key)


def splits(root: str, version: str) -> list[str]:
    """The splits that have an annotation file."""
    names = [entry.name for entry in paths.list_folder(paths.join(root, "annotations", version))]
    return [name.removesuffix(".json") for name in names if name.endswith(".json")]


def annotation_path(root: str, version: str, split: str) -> str:
    """The annotation file of a split."""
    if not versions(root):
        raise DataError(
            f"It has no annotations/{DEFAULT_VERSION}/ beside image_files/. Download SKM-TEA's "
            "annotations too.",
            root,
        )
    check_choice("version", version, versions(root))
    if split not in splits(root, version):
        raise missing_split(split, root, f"It has {listing(splits(root, version))}.")
    return paths.join(root, "annotations", version, f"{split}.json")


def class_names(aggregate: bool) -> list[str]:
    """The name of each label, from 0."""
    return ["background", *dict.fromkeys(_AGGREGATED if aggregate else _SEPARATE)]


def open_scan(
    root: str, entry: AnnotatedScan, *, echo: str, aggregate: bool, mapped: bool
) -> MriScan:
    """Describe one scan, having checked the arrays that will be read."""
    container = open_hdf5(File(paths.join(root, "image_files", entry.file_name)), mapped=mapped)
    echoes = [_array(container, name) for name in ECHOES[echo]]
    shape = echoes[0].shape
    for array in echoes:
        if len(shape) != 3 or array.shape != shape or array.dtype.kind not in "iuf":
            raise array.error(
                f"is {array.dtype} of shape {array.shape}. The echoes must be numbers of one "
                "shape (X, Y, Z)."
            )
    flags = _array(container, "seg")
    if flags.shape != (*shape, TISSUES) or flags.dtype.itemsize != 1:
        raise flags.error(
            f"is {flags.dtype} of shape {flags.shape}, but an image of {shape} needs 1-byte flags "
            f"of shape {(*shape, TISSUES)}. Check how the file was made."
        )
    files = (*container.files, *(part for array in (*echoes, flags) for part in array.behind))
    channels = tuple(Volume(array=array, files=files) for array in echoes)
    if echo == "root_sum_of_squares":
        channels = (RootSumOfSquares(array=echoes[0], files=files, other=channels[1]),)
    names = class_names(aggregate)
    labels = [names.index(tissue) for tissue in (_AGGREGATED if aggregate else _SEPARATE)]
    return MriScan(
        id=entry.scan_id,
        channels=channels,
        labels=Flags(array=flags, files=files, labels=np.array(labels, np.uint8)),
        spacing=entry.spacing,
        orientation=entry.orientation,
        lesions=entry.box_fields(shape),
    )


def _array(container: Container, name: str) -> StoredArray:
    if name not in container.arrays:
        raise DataError(
            f"The file has no {name!r}; it has {listing(container.arrays, 10)}. Use the files of "
            "SKM-TEA's image_files folder.",
            container.files[0].path,
        )
    return container.arrays[name]
