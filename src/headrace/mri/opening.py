"""`open` and `read`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from headrace.base.checks import check_choice, check_int, check_switches, refuse_given
from headrace.base.types import Array, PathLike
from headrace.core.transform import Transform
from headrace.io import paths
from headrace.mri.folders import catalogue, choosing
from headrace.mri.folders.pairs import Channels
from headrace.mri.formats import skm
from headrace.mri.formats.volumes import open_volume
from headrace.mri.options import checked_options
from headrace.mri.source import MriSource


def open(
    path: PathLike | Iterable[Any],
    *,
    split: str = "train",
    echo: str = "echo1",
    normalize: str | Sequence[float | Sequence[float]] | None = None,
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
    orientation: str | None = None,
    crop: str | None = None,
    clip: Sequence[float] | None = None,
    clip_percentiles: Sequence[float] | None = None,
    spacing: float | Sequence[float] | str | None = None,
    pad_value: float | str = 0,
    foreground_by: str = "voxel",
    fold: Sequence[int] | None = None,
    transform: Sequence[Transform] | Transform | None = None,
) -> MriSource:
    """Open MRI scans and their labels, whole or as patches.

    A sample has `image` (C, Z, X, Y), `mask` (Z, X, Y), `scan_id`, `spacing` in millimetres and
    `orientation`. Patches add `corner`; SKM-TEA adds `boxes` and the `box_` fields; other
    formats add `affine`. Every size, position and spacing is in the order of the mask's axes.

    Values are as if these ran in order: orient, crop, clip, normalise, resample, cut the patch
    under its spatial draws, intensity steps, mirror, cast.

    Args:
        path: An SKM-TEA folder; NIfTI, DICOM, NRRD, MetaImage or Analyze volumes as a folder, a
            glob or a list; or a list of (image, labels) paths.
        split: "train", "val" or "test".
        echo: SKM-TEA's image: "echo1", "echo2", "echo1-echo2-mc" for both as channels, or
            "root_sum_of_squares" ("rss").
        normalize: "standard_score" (the z-score) or "min_max", over each channel of the whole
            scan; "nonzero_score", the z-score of the voxels that are not 0; (mean, std); or
            "zero_one" (v / 255) or "zero_centered" (v / 127.5 - 1).
        aggregate_cartilage: Merge SKM-TEA's medial and lateral labels.
        patch: Deliver patches of this size.
        shape: Pad or crop every scan to this size, at the end of each axis.
        augment: Mirror each axis half of the time; or only the axes named, such as "XY"; or
            "nnunet" for nnU-Net's default chain.
        patches_per_scan: Random patches of each scan in an epoch.
        foreground: The chance that a random patch is centred on a labelled voxel.
        grid: Cover each scan with a regular grid of patches, for validation.
        overlap: Voxels that neighbouring patches of the grid share.
        flip_rl: Turn round an axis that runs from right to left.
        dtype: The image's type: float32, float16 or bfloat16.
        mask_dtype: int32, uint8 or int64.
        layout: The image's axes, with C first or last. The mask's are the same without C.
        version: The version of SKM-TEA's annotations.
        labels: Label volumes for the images of `path`. Folders and globs are paired by name, and
            lists by position. Or a CSV table with a class for each scan id, which gives `label`.
        scans: Take only the scans with these ids, or nnU-Net case names.
        mmap: Map uncompressed files into memory. Turn it off if they may shrink while in use.
        channels: The channels to deliver, in order: modalities such as ["t1", "t2"], or numbers.
        series: The number, description or UID of the DICOM series to take from each folder.
        orientation: Flip and transpose so that X, Y and Z run towards these, such as "RAS".
        crop: "nonzero" keeps the box around the voxels that are not 0 in some channel.
        clip: The lowest and the highest value, after slope and intercept.
        clip_percentiles: The same as percentiles of each channel of each scan.
        spacing: Resample to these millimetres: one number, three, or the training "median".
        pad_value: What lies outside the scan, as delivered; "min" is each channel's lowest value.
        foreground_by: "voxel", or "class" to draw one of the scan's classes first.
        fold: (k, n) makes every n-th training scan from the k-th "val", and the others "train".
        transform: Random steps from this module, such as `RandomAffine`.
    """
    is_median = isinstance(spacing, str) and spacing == "median"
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
        orientation=orientation,
        crop=crop,
        clip=clip,
        clip_percentiles=clip_percentiles,
        spacing=None if is_median else spacing,
        pad_value=pad_value,
        foreground_by=foreground_by,
        transform=transform,
    )
    check_choice("echo", echo, (*skm.ECHOES, "rss"))
    echo = "root_sum_of_squares" if echo == "rss" else echo
    folds = choosing.checked_fold(fold, split)
    table = choosing.table_path(labels)
    masks = None if table else labels
    is_list = isinstance(path, Iterable) and not isinstance(path, str)
    root = None if is_list else paths.resolve(path)  # type: ignore[arg-type]
    find: Callable[[str], catalogue.ScanList]
    if root is None or not skm.is_skm_folder(root):
        if (echo, aggregate_cartilage, version) != ("echo1", True, skm.DEFAULT_VERSION):
            raise ValueError(
                "echo, aggregate_cartilage and version are for SKM-TEA folders, which hold "
                "annotations/ and image_files/. This path is not one."
            )
        wanted, series = _checked_channels(channels), _checked_series(series)
        find = functools.partial(catalogue.of_volumes, path, masks, wanted, series, mmap)
    elif masks is not None:
        raise ValueError("labels is for NIfTI and DICOM, or a table. SKM-TEA's files hold masks.")
    else:
        refuse_given("on SKM-TEA, whose channels echo= chooses", channels=channels, series=series)
        aggregate = bool(aggregate_cartilage)
        find = functools.partial(catalogue.of_skm, root, version, echo, aggregate, mmap)
    is_training = folds is not None or split == "train"
    found = find("train" if is_training else split)
    opened, classes = found.open(choosing.chosen(found.ids, scans, folds, split)), found.classes
    if options.orientation:
        opened = [scan.with_nibabel_directions() for scan in opened]
    if is_median:
        training = (found if is_training else find("train")).outlines()
        options = dataclasses.replace(options, spacing=choosing.median_spacing(training, options))
    if table:
        opened, classes = choosing.labelled(opened, found.ids, table)
    return MriSource(
        opened, options, values=found.values, classes=classes, categories=found.categories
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
    catalogue.check_series_applies(series, [resolved])
    scan = open_volume(resolved, series=_checked_series(series), rescaled=np.float64)
    first = scan.channels[0]
    values = first.array.read()
    if (first.slope, first.intercept) != (1, 0):
        values = values.astype(np.float64) * first.slope + first.intercept
    assert scan.affine is not None
    return values.reshape(scan.shape) if len(scan.channels) == 1 else values, scan.affine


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
