"""`write`: a volume as a NIfTI file."""

from __future__ import annotations

import contextlib
import gzip
import os
from typing import Any

import numpy as np

from headrace.base.dtypes import is_bfloat16
from headrace.base.errors import import_extra
from headrace.base.storage import write_atomically
from headrace.base.tensors import as_numpy
from headrace.base.types import PathLike
from headrace.io import paths
from headrace.io.remote.addresses import is_remote
from headrace.mri.formats import names

_LONGEST_NIFTI1_AXIS = 32767


def write(path: PathLike, volume: Any, affine: Any) -> None:
    """Write a `.nii` or `.nii.gz` file, which appears whole or not at all.

    Args:
        path: A local file. Missing folders above it are made.
        volume: An array or a tensor, (X, Y, Z) or (X, Y, Z, C), as `read` gives them. It keeps its
            type, except that bool becomes uint8 and 16-bit floats become float32.
        affine: (4, 4), from voxel index to RAS millimetres.

    Examples:
        >>> hr.mri.write("labels.nii.gz", np.ones((4, 4, 2), bool), np.diag([1, 1, 3, 1]))
        >>> labels, affine = hr.mri.read("labels.nii.gz")
        >>> labels.dtype.name, affine.diagonal().tolist()
        ('uint8', [1.0, 1.0, 3.0, 1.0])
    """
    target, values, matrix = paths.resolve(path), as_numpy(volume), as_numpy(affine)
    if not target.lower().endswith(names.NIFTI) or is_remote(target):
        raise ValueError(f"{os.fspath(path)}: the name must be local, and end in .nii or .nii.gz.")
    if values.dtype == bool:
        values = values.astype(np.uint8)
    elif values.dtype == np.float16 or is_bfloat16(values.dtype):
        values = values.astype(np.float32)
    if values.ndim not in (3, 4) or not values.size or values.dtype.kind not in "iuf":
        raise ValueError(
            f"{target}: a volume is real numbers, (X, Y, Z) or (X, Y, Z, C); got {values.dtype} of "
            f"shape {values.shape}."
        )
    is_matrix = matrix.shape == (4, 4) and np.isfinite(matrix).all()
    if not (is_matrix and np.allclose(matrix[3], (0, 0, 0, 1)) and np.linalg.det(matrix)):
        raise ValueError(f"{target}: affine must be an invertible (4, 4) matrix; got {matrix}.")
    nibabel = import_extra("nibabel", "mri")
    kind = nibabel.Nifti1Image if max(values.shape) <= _LONGEST_NIFTI1_AXIS else nibabel.Nifti2Image
    image = kind(values, matrix.astype(np.float64), dtype=values.dtype)
    image.header.set_xyzt_units("mm")
    # Some programs read only the qform, which cannot hold a shear.
    with contextlib.suppress(nibabel.spatialimages.HeaderDataError):
        image.header.set_qform(matrix, "aligned", strip_shears=False)
    with write_atomically(target) as file:
        if target.lower().endswith(".gz"):
            with gzip.GzipFile("", "wb", 1, file, mtime=0) as packed:
                image.to_stream(packed)
        else:
            image.to_stream(file)
