"""A volume in any format, and the volumes that some paths stand for."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from headrace.io import paths
from headrace.mri.formats import itk, names, nifti
from headrace.mri.formats.dicom.series import is_dicom, is_series, open_dicom
from headrace.mri.formats.scan import MriScan


def find_volumes(given: paths.Paths) -> list[str]:
    """Volumes' files and series' folders. A NIfTI file hides its copies in other formats."""
    found = paths.find_files(given, names.SUFFIXES, is_item=is_series)
    stems = {names.stem(path) for path in found if path.lower().endswith(names.NIFTI)}
    others = tuple(set(names.SUFFIXES) - set(names.NIFTI))
    return [p for p in found if not (p.lower().endswith(others) and names.stem(p) in stems)]


def holds_dicom(path: str) -> bool:
    """Whether a volume's path is for the DICOM reader."""
    is_named = names.stem(path) != path
    return paths.is_folder(path) or (not is_named and is_dicom(path))


def open_volume(
    path: str,
    *,
    mapped: bool = True,
    series: str | int | None = None,
    rescaled: npt.DTypeLike = np.float32,
) -> MriScan:
    """Describe a file or a folder. `series` and `rescaled` are for DICOM; see `open_dicom`."""
    if holds_dicom(path):
        return open_dicom(path, series=series, rescaled=rescaled)
    if path.lower().endswith((*names.NRRD, *names.METAIMAGE)):
        return itk.open_itk(path, mapped=mapped)
    return nifti.open_nifti(path, mapped=mapped)
