"""The fields of a sample, and the values of those that are not voxels."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from headrace.base.errors import DataError, MismatchError
from headrace.base.types import Arrays
from headrace.core.field import Field, field_in_layout
from headrace.mri.formats.scan import MriScan
from headrace.mri.options import MriOptions
from headrace.mri.sample.excerpt import Excerpt
from headrace.mri.voxels import boxes


def of_samples(scans: Sequence[MriScan], options: MriOptions, size: list[int]) -> dict[str, Field]:
    """The spec of samples of this size, having checked that all scans can fill it."""
    first = scans[0]
    for scan in scans:
        if len(scan.channels) != len(first.channels):
            raise DataError(
                f"It has {len(scan.channels)} channels, but {first.path} has "
                f"{len(first.channels)}. Open scans with the same channels together.",
                scan.path,
            )
    figures = options.normalize if isinstance(options.normalize, tuple) else ()
    if any(len(own) not in (1, len(first.channels)) for own in figures):
        raise MismatchError(
            f"The scan {first.id} has {len(first.channels)} channels, so normalize= needs one mean "
            "and one standard deviation, or as many.",
            first.path,
        )
    lengths = dict(zip(options.axes, size, strict=True), C=len(first.channels))
    fields = {"image": field_in_layout(options.layout, lengths, options.dtype)}
    if any(scan.labels for scan in scans):
        fields["mask"] = field_in_layout(options.axes, lengths, options.mask_dtype)
    if first.label is not None:
        fields["label"] = Field((), np.int64)
    # Wide enough for most ids, so that sources of different scans can be joined.
    fields["scan_id"] = Field((), f"U{max(64, *(len(scan.id) for scan in scans))}")
    fields["spacing"] = Field((3,), np.float32)
    fields["orientation"] = Field((3,), "U2")
    if first.affine is not None:
        fields["affine"] = Field((4, 4), np.float64)
    if options.patch:
        fields["corner"] = Field((3,), np.int64)
    return fields if first.lesions is None else fields | boxes.FIELDS


def write_details(excerpt: Excerpt, out: Arrays, row: int) -> None:
    """Fill a row of every field besides the image and the mask."""
    scan = excerpt.placed.scan
    details: dict[str, Callable[[], object]] = {
        "scan_id": lambda: scan.id,
        "label": lambda: scan.label,
        "spacing": excerpt.spacing,
        "orientation": excerpt.orientation,
        "affine": excerpt.affine,
        "corner": lambda: excerpt.corner,
    }
    for name in details.keys() & out.keys():
        out[name][row] = details[name]()
    if wanted := boxes.FIELDS.keys() & out.keys():
        lesions = excerpt.lesions()
        for name in wanted:
            out[name][row] = lesions[name]
