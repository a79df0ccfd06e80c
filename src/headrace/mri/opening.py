"""`open` and `read`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from headrace.base.checks import check_choice, check_int, check_switches, refuse_given
from headrace.base.errors import MismatchError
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
    orientation: str | Sequence[str] | None = None,
    crop: str | None = None,
    clip: Sequence[float] | None = None,
    clip_percentiles: Sequence[float] | None = None,
    spacing: float | Sequence[float] | str | None = None,
    pad_value: float | str = 0,
    foreground_by: str = "voxel",
    fold: Sequence[int] | None = None,
    transform: Sequence[Transform] | Transform | None = None,
) -> MriSource:
    """Open MRI or CT scans and their labels, whole or as patches.

    A sample has `image` (C, Z, X, Y), `mask` (Z, X, Y), `scan_id`, `spacing` in millimetres and
    `orientation`. Patches add `corner`; SKM-TEA adds `boxes` and the `box_` fields; other
    formats add `affine`. Every size, position and spacing is in the order of the mask's axes.

    Values are as if these ran in order: orient, crop, clip, normalise, resample, cut the patch
    under its spatial draws, intensity steps, mirror, cast.

    Args: Choosing scans
        path: An SKM-TEA folder; NIfTI, DICOM, NRRD, MetaImage or Analyze volumes as a folder, a
            glob or a list; or a list of (image, labels) paths.
        split: "train", "val" or "test", or the name of any other SKM-TEA annotation file.
        scans: Take only the scans with these ids, or nnU-Net case names.
        fold: (k, n) divides the training scans. Of their ids in Python's `sorted` order, those at
            k, k + n, and so on are "val", and the others "train". `scans` then narrows that.
        labels: Label volumes for the images of `path`. Folders and globs are paired by name, and
            lists by position. Or a CSV table with a class for each scan id, which gives `label`.
        channels: The channels to deliver, in order: modalities such as ["t1", "t2"], or numbers.
            SKM-TEA has `echo` instead.
        series: The number, description or UID of the DICOM series to take from each folder.

    Args: Preprocessing
        orientation: Flip and transpose to the nearest axes, so that X, Y and Z run towards these
            letters, such as "RAS". They mean what they do in nibabel. `layout` applies afterwards.
        flip_rl: Turn round an axis that runs from right to left, as the slices of 18 SKM-TEA scans
            do. It cannot be combined with `orientation`.
        crop: "nonzero" keeps the box around the voxels that are not 0 in some channel. A scan of
            zeros stays whole.
        clip: The lowest and the highest value, after slope and intercept.
        clip_percentiles: The same as percentiles, from 0 to 100, of each channel of each scan.
            They follow NumPy's default rule.
        normalize: "standard_score" (the z-score) or "min_max", over each channel of the whole
            scan; "nonzero_score", the z-score of the voxels that are not 0; (mean, std); or
            "zero_one" (v / 255) or "zero_centered" (v / 127.5 - 1).
        spacing: Resample to these millimetres: one number, or three. "median" takes the median of
            each oriented axis over all training scans, whatever `split`, `fold` and `scans` choose.
        shape: Pad or crop every scan to this size, at the end of each axis and after resampling.
            Scans of mixed shapes need this or `patch`.
        pad_value: What lies outside the scan, in the delivered units. "min" is each channel's
            lowest value after normalising. Masks get 0.

    Args: Patches
        patch: Deliver patches of this size: one number, or three.
        patches_per_scan: How many random patches each scan gives in an epoch.
        foreground: The chance that a random patch is centred on a labelled voxel.
        foreground_by: "voxel" draws that voxel among all labelled ones. "class" draws one of the
            scan's classes first, so that small organs are seen.
        grid: Cover each scan with a regular grid of patches, for validation and prediction.
        overlap: How many voxels neighbouring patches of the grid share: one number, or three.

    Args: Augmentation
        augment: True mirrors each axis half of the time, and letters such as "XY" mirror only
            those axes. "nnunet" is nnU-Net's default chain, mirroring included.
        transform: Random steps from this module, such as `RandomAffine`.

    Args: Types and memory
        dtype: The image's type: float32, float16 or bfloat16. Values are rounded as the last step.
        mask_dtype: The mask's type: int32, uint8 or int64.
        layout: The image's axes, in any order with C first or last. The mask's are the same
            without C. MONAI and TorchIO use "CXYZ" for NIfTI.
        mmap: Map uncompressed files into memory. Turn it off if they may shrink while in use.

    Args: SKM-TEA only
        echo: The image: "echo1", "echo2", "echo1-echo2-mc" for both as channels, or
            "root_sum_of_squares" ("rss").
        aggregate_cartilage: Merge the medial and lateral labels. `source.classes` names them.
        version: The version of the annotations.

    Raises:
        ValueError: An option would have no effect, such as `overlap` without `grid`, or a scan
            cannot take it, such as `orientation` where the file gives none.
        DataError: A file is missing or damaged, or images and labels do not pair.

    Examples:
        >>> folder = hr.sample_data("mri/nnunet")
        >>> train = hr.mri.open(folder, fold=(0, 5), patch=16, patches_per_scan=10)
        >>> len(train), train[0]["image"].shape, train.classes
        (40, (2, 16, 16, 16), ['background', 'cartilage', 'meniscus'])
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
        training = (found if is_training else _training_scans(find)).outlines()
        options = dataclasses.replace(options, spacing=choosing.median_spacing(training, options))
    if table:
        opened, classes = choosing.labelled(opened, found.ids, table)
    return MriSource(
        opened, options, values=found.values, classes=classes, categories=found.categories
    )


def read(path: PathLike, *, series: str | int | None = None) -> tuple[Array, Array]:
    """Read a NIfTI, DICOM, NRRD, MetaImage or Analyze file, or a folder of DICOM files.

    Args:
        path: The file, or the folder of a series.
        series: The number, description or UID of a DICOM series, if the folder has several.

    Returns:
        volume: (X, Y, Z), or with a fourth axis for channels. It has its stored type, or float64
            if the file scales its values.
        affine: The float64 (4, 4) matrix from voxel index to RAS millimetres.

    Examples:
        >>> volume, affine = hr.mri.read(hr.sample_data("mri/dicom") / "series")
        >>> volume.shape, volume.dtype.name
        ((64, 64, 16), 'int16')
        >>> np.linalg.norm(affine[:3, :3], axis=0).tolist()  # The spacing.
        [2.5, 2.5, 8.0]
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


def _training_scans(find: Callable[[str], catalogue.ScanList]) -> catalogue.ScanList:
    try:
        return find("train")
    except MismatchError as error:
        raise MismatchError(
            f"spacing='median' is taken over the training scans. {error} Without them, pass the "
            "millimetres that the model was trained at."
        ) from error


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
