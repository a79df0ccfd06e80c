"""Recognising MRI data by its files."""

from __future__ import annotations

import itertools
from typing import Any

from headrace.base.errors import DataError
from headrace.io import paths
from headrace.mri import opening
from headrace.mri.formats import names, skm
from headrace.mri.formats.dicom.series import is_dicom
from headrace.mri.source import MixedShapesError

_FILES_LOOKED_AT = 64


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
        opening.open(path, **keywords)
    except MixedShapesError as error:
        keywords["shape"] = error.largest
    except (DataError, ValueError, ImportError):
        pass  # It is MRI data all the same, and opening it says what is wrong.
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
