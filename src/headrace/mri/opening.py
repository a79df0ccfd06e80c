"""`open` and `read`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from headrace.base.checks import check_choice, check_int, check_switches, refuse_given
from headrace.base.errors import MismatchError, no_such, warn
from headrace.base.types import Array, PathLike
from headrace.io import paths
from headrace.mri.folders.finding import find_pairs
from headrace.mri.folders.pairs import Channels, open_pair
from headrace.mri.formats import skm
from headrace.mri.formats.annotations import read_annotations
from headrace.mri.formats.volumes import holds_dicom, open_volume
from headrace.mri.options import checked_options
from headrace.mri.source import MriSource


def open(
    path: PathLike | Iterable[Any],
    *,
    split: str = "train",
    echo: str = "echo1",
    normalize: str | None = None,
    aggregate_cartilage: bool = True,
    patch: int | Sequence[int] | None = None,
    shape: int | Sequence[int] | None = None,
    augment: bool | str | None = False,
    patches_per_scan: int = 1,
    foreground: float = 0.0,
    grid: bool = False,
    overlap: int | Sequence[int] = 0,
    flip_rl: bool = False,
    dtype: npt.DTypeLike = "float32",
    mask_dtype: npt.DTypeLike = "int32",
    layout: str = "CZXY",
    version: str = skm.DEFAULT_VERSION,
    labels: PathLike | Sequence[PathLike] | None = None,
    scans: Sequence[str] | None = None,
    mmap: bool = True,
    channels: str | int | Sequence[str] | Sequence[int] | None = None,
    series: str | int | None = None,
) -> MriSource:
    """Open MRI scans and their labels, whole or as patches.

    A sample has `image` (C, Z, X, Y), `mask` (Z, X, Y), `scan_id`, `spacing` in millimetres and
    `orientation`. Patches add `corner`; SKM-TEA adds `boxes` and the `box_` fields; other
    formats add `affine`. Every size, position and spacing is in the order of the mask's axes.

    Args:
        path: An SKM-TEA folder; NIfTI, DICOM, NRRD, MetaImage or Analyze volumes as a folder, a
            glob or a list; or a list of (image, labels) paths.
        split: "train", "val" or "test".
        echo: SKM-TEA's image: "echo1", "echo2", "echo1-echo2-mc" for both as channels, or
            "root_sum_of_squares" ("rss").
        normalize: "standard_score" (the z-score) or "min_max", over each channel of the whole
            scan; or "zero_one" (v / 255) or "zero_centered" (v / 127.5 - 1).
        aggregate_cartilage: Merge SKM-TEA's medial and lateral labels.
        patch: Deliver patches of this size.
        shape: Pad or crop every scan to this size, at the end of each axis.
        augment: Mirror each axis half of the time; or only the axes named, such as "XY".
        patches_per_scan: Random patches of each scan in an epoch.
        foreground: The chance that a random patch is centred on a labelled voxel.
        grid: Cover each scan with a regular grid of patches, for validation.
        overlap: Voxels that neighbouring patches of the grid share.
        flip_rl: Turn round an axis that runs from right to left.
        dtype: The image's type: float32, float16 or bfloat16.
        mask_dtype: int32, uint8 or int64.
        layout: The image's axes, with C first or last. The mask's are the same without C.
        version: The version of SKM-TEA's annotations.
        labels: Label volumes for the images of `path`. Folders and globs are
            paired by name, and lists by position.
        scans: Take only the scans with these ids, or nnU-Net case names.
        mmap: Map uncompressed files into memory. Turn it off if they may shrink while in use.
        channels: The channels to deliver, in order: modalities such as ["t1", "t2"], or numbers.
        series: The number, description or UID of the DICOM series to take from each folder.
    """
    check_switches(aggregate_cartilage=aggregate_cartilage, grid=grid, flip_rl=flip_rl, mmap=mmap)
    options = checked_options(
        normalize=normalize,
        shape=shape,
        patch=patch,
        patches_per_scan=patches_per_scan,
        foreground=foreground,
        grid=grid,
        overlap=overlap,
        augment=augment,
        flip_rl=flip_rl,
        dtype=dtype,
        mask_dtype=mask_dtype,
        layout=layout,
    )
    check_choice("echo", echo, (*skm.ECHOES, "rss"))
    echo = "root_sum_of_squares" if echo == "rss" else echo
    is_list = isinstance(path, Iterable) and not isinstance(path, str)
    root = None if is_list else paths.resolve(path)  # type: ignore[arg-type]
    if root is None or not skm.is_skm_folder(root):
        if (echo, aggregate_cartilage, version) != ("echo1", True, skm.DEFAULT_VERSION):
            raise ValueError(
                "echo, aggregate_cartilage and version are for SKM-TEA folders, which hold "
                "annotations/ and image_files/. This path is not one."
            )
        wanted, series = _checked_channels(channels), _checked_series(series)
        found, classes = find_pairs(path, labels, split, wanted)
        ids = {name: name for name in found}
        ids |= {pair.case: n for n, pair in found.items() if pair.case and pair.case not in ids}
        pairs = {name: found[name] for name in _chosen(ids, scans)}
        _check_series_applies(series, (path for pair in pairs.values() for path in pair.images))
        opened = [open_pair(name, pair, mapped=mmap, series=series) for name, pair in pairs.items()]
        slices = [s.path for s in opened if s.shape[2] == 1 and s.path == s.files()[0].path]
        if len(slices) > 1 and holds_dicom(slices[0]):
            warn("Each DICOM file is taken for a scan. For a series, give its folder.", slices[0])
        chosen = {"channels": wanted, "series": series}
        values = {name: value for name, value in chosen.items() if value is not None}
        return MriSource(opened, options, values=values, classes=classes)
    if labels is not None:
        raise ValueError("labels is for NIfTI and DICOM. SKM-TEA's files hold their own.")
    refuse_given("on SKM-TEA, whose channels echo= chooses", channels=channels, series=series)
    entries, categories = read_annotations(skm.annotation_path(root, version, split))
    by_id = {entry.scan_id: entry for entry in entries}
    aggregate = bool(aggregate_cartilage)
    return MriSource(
        [
            skm.open_scan(root, by_id[name], echo=echo, aggregate=aggregate, mapped=mmap)
            for name in _chosen({name: name for name in by_id}, scans)
        ],
        options,
        values={"echo": echo, "aggregate_cartilage": aggregate},
        classes=skm.class_names(aggregate),
        categories=categories,
    )


def read(path: PathLike, *, series: str | int | None = None) -> tuple[Array, Array]:
    """Read a NIfTI, DICOM, NRRD, MetaImage or Analyze file, or a folder of DICOM files.

    Args:
        series: The number, description or UID of a DICOM series, if the folder has several.

    Returns:
        The volume, (X, Y, Z) or with a fourth axis for channels: in its stored type, or float64
        if the file scales its values. And the float64 (4, 4) matrix from voxel index to RAS
        millimetres.
    """
    resolved = paths.resolve(path)
    _check_series_applies(series, [resolved])
    scan = open_volume(resolved, series=_checked_series(series), rescaled=np.float64)
    first = scan.channels[0]
    values = first.array.read()
    if (first.slope, first.intercept) != (1, 0):
        values = values.astype(np.float64) * first.slope + first.intercept
    assert scan.affine is not None
    return values.reshape(scan.shape) if len(scan.channels) == 1 else values, scan.affine


def _chosen(ids: Mapping[str, str], wanted: Sequence[str] | None) -> list[str]:
    """The ids of the `wanted` scans. `ids` has them under every name that a scan has."""
    if wanted is None:
        return list(dict.fromkeys(ids.values()))
    if isinstance(wanted, Mapping) or not isinstance(wanted, Iterable):
        raise ValueError(f"scans must be a list of ids; got {type(wanted).__name__}.")
    names = [wanted] if isinstance(wanted, str) else list(wanted)
    if not names:
        raise ValueError("scans is empty. Name at least one scan, or pass None for all.")
    for name in names:
        if name not in ids:
            raise MismatchError(no_such("scan", name, ids, 10))
    # A set's order differs between runs.
    ordered = sorted(names) if isinstance(wanted, set | frozenset) else names
    return list(dict.fromkeys(ids[name] for name in ordered))


def _checked_channels(channels: object) -> Channels:
    if channels is None:
        return None
    given = [channels] if np.isscalar(channels) else channels
    if not isinstance(given, list | tuple | range | np.ndarray) or not len(given):
        raise ValueError(f"channels must be a list of names or of numbers; got {channels!r}.")
    if all(isinstance(channel, str) for channel in given):
        return list(map(str, given))
    return [check_int("channels", channel, 0) for channel in given]


def _checked_series(series: object) -> str | int | None:
    return series if series is None or isinstance(series, str) else check_int("series", series)


def _check_series_applies(series: object, images: Iterable[str]) -> None:
    if series is not None and not any(map(holds_dicom, images)):
        refuse_given("without DICOM", series=series)
