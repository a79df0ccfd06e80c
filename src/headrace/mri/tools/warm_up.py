"""Small files of each format, whose reading compiles the kernels for `headrace compile`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from headrace.core.source import Source
from headrace.mri import generate, opening
from headrace.mri.options import NORMALIZATIONS

_SHAPE = (20, 18, 16)


def _normalized(path: Path) -> Iterator[Source]:
    for method in (None, *NORMALIZATIONS):
        yield opening.open(path, normalize=method)
    yield opening.open(path, normalize="standard_score", patch=8, foreground=0.5)


def _skm(folder: Path) -> Iterator[Source]:
    storages: list[dict[str, Any]] = [{}, {"compression": "gzip"}]
    for number, storage in enumerate(storages):
        generate.write_skm(folder / str(number), [_SHAPE] * 2, **storage)
        yield from _normalized(folder / str(number))


def _nifti(folder: Path) -> Iterator[Source]:
    values = np.arange(np.prod(_SHAPE)).reshape(_SHAPE) % 5
    types = ("u1", "i2", "u2", "i4", "f4", "f8")
    for dtype, suffix in itertools.product(types, ("nii", "nii.gz")):
        own = folder / f"{dtype}-{suffix.replace('.', '')}"
        for kind in ("images", "labels"):
            (own / kind).mkdir(parents=True)
            generate.write_nifti(own / kind / f"case.{suffix}", values.astype(dtype))
        yield from _normalized(own)


def _dicom(folder: Path) -> Iterator[Source]:
    values = np.arange(np.prod(_SHAPE), dtype=np.int16).reshape(_SHAPE)
    yield from _normalized(generate.write_dicom(folder / "series", values))


FORMATS = {"SKM-TEA": _skm, "NIfTI": _nifti, "DICOM": _dicom}
