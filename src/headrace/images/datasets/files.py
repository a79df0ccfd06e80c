"""Any collection of images, with labels from a table and masks from a folder."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from headrace.base.checks import refuse_given
from headrace.base.errors import DataError, listing
from headrace.base.types import Array
from headrace.datasets.labels import labels_from_table, labels_in_order
from headrace.datasets.names import Names
from headrace.datasets.splits import missing_split, split_by_share, warn_of_mixed_splits
from headrace.images.formats.collected import CollectedImages
from headrace.images.formats.decode import SUFFIXES
from headrace.images.formats.index import ImageIndex
from headrace.io import paths


def open_files(
    path: paths.Paths,
    split: str,
    split_ratio: float | None,
    *,
    labels: Any,
    label_columns: Any,
    masks: Any,
    cache: bool,
    reduce_to: int | None,
) -> CollectedImages:
    """The images that `dataset="files"` stands for. The options are those of `open`."""
    is_table = isinstance(labels, str | os.PathLike)
    if not is_table:
        refuse_given("without a table in labels=", label_columns=label_columns)
    mask_folder = None if masks is None else paths.resolve(masks)
    listed = ImageIndex(path, without=mask_folder)
    if not is_table and isinstance(path, str | os.PathLike):
        warn_of_mixed_splits(listed.splits, listed.root)
    rows, values, classes = None, listed.labels, listed.classes
    if is_table:
        names = Names(listed.names(), SUFFIXES, listed.root)
        rows, values, classes = labels_from_table(paths.resolve(labels), label_columns, names)
    elif labels is not None:
        _, values, classes = labels_in_order(labels, len(listed))
    elif listed.unlabelled >= 0:
        raise DataError(
            "This image has no label, though others have: its .cls file or its cell is missing or "
            "empty. Add it, or give labels=.",
            listed.path(listed.unlabelled),
        )
    if split_ratio is not None:
        rows = np.arange(len(listed)) if rows is None else rows
        classed = values if values is not None and values.ndim == 1 else np.zeros(len(rows))
        kept = split_by_share(classed, split, split_ratio)
        if not len(kept):
            raise missing_split(split, listed.root, f"split_ratio={split_ratio} leaves it empty.")
        rows, values = rows[kept], None if values is None else values[kept]
    paired = None if mask_folder is None else _pair(listed, rows, ImageIndex(mask_folder))
    return CollectedImages(
        listed,
        rows,
        values,
        classes,
        has_names=True,
        masks=paired,
        cache=cache,
        reduce_to=reduce_to,
    )


def _pair(images: ImageIndex, rows: Array | None, masks: ImageIndex) -> tuple[ImageIndex, Array]:
    """`masks`, and the position in it of each chosen image's mask."""
    names, paired = Names(masks.names(), SUFFIXES), []
    owner_of: dict[int, str] = {}
    for row in range(len(images)) if rows is None else rows.tolist():
        name, path = images.name(row), images.path(row)
        found = [at for at in names.with_stem_of(name) if masks.path(at) != path]
        if not found:
            stem = names.stem(name).rpartition("/")[2]
            raise DataError(
                f"This image has no mask: no file in {masks.root} has the stem {stem!r}. Add one, "
                "or leave the image out.",
                path,
            )
        if len(found) > 1:
            files = listing(map(masks.path, found), 4)
            raise DataError(f"Several masks have this image's stem: {files}. Keep one.", path)
        if (other := owner_of.setdefault(found[0], path)) != path:
            raise DataError(
                f"This image and {other} have one stem, and only one mask, {masks.path(found[0])}. "
                "Give the masks the sub-folders and names that the images have.",
                path,
            )
        paired.append(found[0])
    return masks, np.array(paired, np.int64)
