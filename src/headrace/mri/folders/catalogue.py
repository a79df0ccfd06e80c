"""The scans of one split, listed but not yet opened."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from headrace.base.checks import refuse_given
from headrace.base.errors import warn
from headrace.io import paths
from headrace.mri.folders.finding import find_pairs
from headrace.mri.folders.pairs import Channels, open_pair
from headrace.mri.formats import skm
from headrace.mri.formats.annotations import read_annotations
from headrace.mri.formats.scan import MriScan
from headrace.mri.formats.volumes import holds_dicom, open_volume


@dataclasses.dataclass(frozen=True)
class ScanList:
    """What a path holds for a split.

    Attributes:
        ids: Each scan's id, under every name that it has.
        open: Describes the scans with these ids.
        outlines: Describes every scan, enough to give its spacing and orientation.
        values: The format's own options that shape the values.
    """

    ids: dict[str, str]
    open: Callable[[Sequence[str]], list[MriScan]]
    outlines: Callable[[], Iterable[MriScan]]
    values: dict[str, object]
    classes: list[str] | None
    categories: dict[int, str] | None = None


def of_volumes(
    path: Any,
    masks: paths.Paths | None,
    channels: Channels,
    series: str | int | None,
    mapped: bool,
    split: str,
) -> ScanList:
    """Volumes in any format and layout but SKM-TEA's."""
    found, classes = find_pairs(path, masks, split, channels)
    ids = {name: name for name in found}
    ids |= {pair.case: n for n, pair in found.items() if pair.case and pair.case not in ids}
    opened: dict[str, MriScan] = {}

    def open_scans(names: Sequence[str]) -> list[MriScan]:
        check_series_applies(series, (path for name in names for path in found[name].images))
        scans = [open_pair(name, found[name], mapped=mapped, series=series) for name in names]
        slices = [s.path for s in scans if s.shape[2] == 1 and s.path == s.files()[0].path]
        if len(slices) > 1 and holds_dicom(slices[0]):
            warn("Each DICOM file is taken for a scan. For a series, give its folder.", slices[0])
        opened.update(zip(names, scans, strict=True))
        return scans

    def outline(name: str) -> MriScan:
        first = open_volume(found[name].images[0], mapped=mapped, series=series)
        return dataclasses.replace(first, id=name)

    chosen = {"channels": channels, "series": series}
    values: dict[str, object] = {name: one for name, one in chosen.items() if one is not None}
    return ScanList(
        ids, open_scans, lambda: (opened.get(n) or outline(n) for n in found), values, classes
    )


def of_skm(
    root: str, version: str, echo: str, aggregate: bool, mapped: bool, split: str
) -> ScanList:
    """An SKM-TEA folder."""
    entries, categories = read_annotations(skm.annotation_path(root, version, split))
    by_id = {entry.scan_id: entry for entry in entries}

    def outlines() -> Iterable[MriScan]:
        """From the annotations alone, since few users download every scan."""
        for name, entry in by_id.items():
            yield MriScan(
                id=name, channels=(), spacing=entry.spacing, orientation=entry.orientation
            )

    return ScanList(
        {name: name for name in by_id},
        lambda names: [
            skm.open_scan(root, by_id[name], echo=echo, aggregate=aggregate, mapped=mapped)
            for name in names
        ],
        outlines,
        {"echo": echo, "aggregate_cartilage": aggregate},
        skm.class_names(aggregate),
        categories,
    )


def check_series_applies(series: object, images: Iterable[str]) -> None:
    """Refuse `series` if none of the images is DICOM."""
    if series is not None and not any(map(holds_dicom, images)):
        refuse_given("without DICOM", series=series)
