"""Recognising MRI data by its files."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.base.errors import DataError, listing
from headrace.base.fingerprint import spread
from headrace.core.request import shared_context
from headrace.core.source import Source
from headrace.io import paths
from headrace.mri import opening
from headrace.mri.formats import names, skm
from headrace.mri.formats.dicom.series import is_dicom
from headrace.mri.formats.scan import UNKNOWN_DIRECTION, MriScan
from headrace.mri.sample.survey import Survey
from headrace.mri.source import MixedShapesError

_FILES_LOOKED_AT = 64
_MASKS_LOOKED_AT = 16
_SPACING_TOLERANCE = 1e-3


def recognise(path: str) -> dict[str, Any] | None:
    """The keywords with which `open` opens `path`, or None if it is not MRI data."""
    if not paths.is_folder(path):
        return {} if _is_volume(path) or path.lower().endswith(".dcm") else None
    keywords: dict[str, Any] = {}
    if skm.is_skm_folder(path):
        keywords = _skm_keywords(path)
    else:
        files = itertools.islice(filter(paths.is_file, paths.walk(path)), _FILES_LOOKED_AT)
        if not any(_is_volume(f) or is_dicom(f) for f in files):
            return None
    try:
        if not skm.is_skm_folder(path):
            keywords = _common_grid(opening.open(path, patch=1)._scans)
        opening.open(path, **keywords)
    except MixedShapesError as error:
        keywords["shape"] = error.largest
    except (DataError, ValueError, ImportError):
        pass  # It is MRI data all the same, and opening it says what is wrong.
    return keywords


def facts(source: Source) -> dict[str, str]:
    """What `inspect` adds to the summary: the labels in some masks, if the format names none."""
    if getattr(source, "classes", None) and "label" not in source.spec:
        return {}
    masks = [scan.labels for scan in getattr(source, "_scans", ()) if scan.labels]
    chosen, found = spread(len(masks), _MASKS_LOOKED_AT), set()
    for number in chosen:
        with contextlib.suppress(DataError):  # Reporting damage is the job of --check.
            found.update(Survey().classes(masks[number], shared_context()).tolist())
    among = "" if len(chosen) == len(masks) else f", in {len(chosen)} of {len(masks)} masks"
    return {"classes in masks": listing([0, *sorted(found)]) + among} if masks else {}


def _common_grid(scans: Sequence[MriScan]) -> dict[str, Any]:
    """The keywords that bring scans to one orientation and spacing, if they have several."""
    keywords: dict[str, Any] = {}
    orientations = {scan.orientation for scan in scans}
    if len(orientations) > 1 and not any(UNKNOWN_DIRECTION in own for own in orientations):
        keywords["orientation"] = "RAS"
    spacings = [np.take(s.spacing, s.turn_to(keywords.get("orientation")).axes) for s in scans]
    if not np.allclose(spacings, spacings[0], rtol=_SPACING_TOLERANCE):
        keywords["spacing"] = "median"
    return keywords


def _is_volume(path: str) -> bool:
    # Other formats have .hdr files too.
    if path.lower().endswith(".hdr"):
        return paths.is_file(type(path)(f"{names.stem(path)}.img"))
    return path.lower().endswith(names.SUFFIXES)


def _skm_keywords(root: str) -> dict[str, Any]:
    versions, keywords = skm.versions(root), {}
    if not versions:
        return {}
    if skm.DEFAULT_VERSION not in versions:
        keywords["version"] = versions[-1]
    splits = skm.splits(root, keywords.get("version", skm.DEFAULT_VERSION))
    if splits and "train" not in splits:
        keywords["split"] = splits[0]
    return keywords
