"""DICOM series: a folder with one slice a file. pydicom parses and decodes them."""

from __future__ import annotations

import contextlib
import dataclasses
import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from headrace.base.errors import DataError, damaged, import_extra
from headrace.base.types import Array, Arrays
from headrace.core.request import Context
from headrace.formats.arrays.base import ChunkedArray
from headrace.io import paths
from headrace.io.files import File
from headrace.io.index import saved_index
from headrace.mri.formats import nifti
from headrace.mri.formats.scan import MriScan
from headrace.mri.voxels.volume import Volume

MOST_SLICE_PIXELS = 1 << 26

_SUFFIXES = (".dcm", ".dicom", ".ima")
_PREAMBLE_BYTES = 128
_MAGIC = b"DICM"
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
# Scanners write positions and directions as rounded decimals.
_COSINE_TOLERANCE = 1e-3
_UNIT_VECTOR_TOLERANCE = 0.05
_GAP_TOLERANCE = 0.01
_SAME_POSITION_MM = 1e-3
_ROUNDING_MM = 0.02


def is_slice(path: str) -> bool:
    """Whether a file is DICOM, by its suffix or else by its first bytes."""
    if path.lower().endswith(_SUFFIXES):
        return True
    if path.lower().endswith(("dicomdir", *nifti.SUFFIXES)):
        return False
    return File(path).head(_PREAMBLE_BYTES + len(_MAGIC))[_PREAMBLE_BYTES:] == _MAGIC


def is_series(folder: str) -> bool:
    """Whether a folder itself holds DICOM slices."""
    return any(not e.is_folder and is_slice(e.path) for e in paths.list_folder(folder))


def open_dicom(folder: str, *, rescaled: npt.DTypeLike = np.float32) -> MriScan:
    """Describe a series. X is the pixel row, Y the pixel column and Z the slice.

    Args:
        rescaled: The dtype of the values, if any slice has a slope or an intercept.
    """
    entries = paths.list_folder(folder)
    files = [File(e.path) for e in entries if not e.is_folder and is_slice(e.path)]
    if not files:
        raise DataError("The folder holds no DICOM slices. Give the folder of one series.", folder)
    stamp = tuple(file.stamp for file in files)
    series = saved_index("mri-dicom-1", folder, stamp, lambda: _index(files))
    files = [files[position] for position in series["order"]]
    is_rescaled = bool((series["rescale"] != (1, 0)).any())
    dtype = np.dtype(rescaled if is_rescaled else str(series["dtype"]))
    rows, columns = series["size"].tolist()
    array = _DicomSeries(
        path=folder,
        name="pixels",
        shape=(rows, columns, len(files)),
        dtype=dtype,
        chunks=(rows, columns, 1),
        identity=(folder, hash(stamp), dtype.name),
        files=files,
        rescale=series["rescale"] if is_rescaled else None,
    )
    volume = Volume(array=array, files=tuple(files), slow_to_decode=True)
    return MriScan.in_space(folder.rpartition("/")[2], (volume,), series["affine"])


@dataclasses.dataclass(eq=False, kw_only=True)
class _DicomSeries(ChunkedArray):
    """One chunk a slice. `rescale` is (slices, 2): each one's slope and intercept."""

    files: list[File]
    rescale: Array | None

    def load(self, position: tuple[int, ...], context: Context) -> Array:
        file = self.files[position[2]]
        with context.stage("pydicom"), _parsed(file) as dataset:
            pixels: Array = dataset.pixel_array.reshape(self.chunks)
        if self.rescale is not None:
            slope, intercept = self.rescale[position[2]]
            pixels = pixels * slope + intercept
        return pixels.astype(self.dtype, copy=False)


@dataclasses.dataclass(frozen=True)
class _SliceHeader:
    """What one slice says about itself, in LPS millimetres."""

    file: File
    series: str
    size: tuple[int, int]
    dtype: str
    position: Array
    directions: Array
    spacing: Array
    thickness: float
    rescale: tuple[float, float]


@contextlib.contextmanager
def _parsed(file: File, *, header_only: bool = False) -> Iterator[Any]:
    """The file in pydicom, whose many kinds of error become `DataError`."""
    pydicom = import_extra("pydicom", "mri")
    # From memory, a damaged length cannot make pydicom allocate more than the file has.
    stream = io.BytesIO(file.head(file.size))
    try:
        dataset = pydicom.dcmread(stream, stop_before_pixels=header_only, force=True)
        if "TransferSyntaxUID" not in dataset.file_meta:
            dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
        yield dataset
    except DataError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:400]
        raise DataError(
            f"pydicom cannot read it ({cause}). Copy it again, or install the decoder named.",
            file.path,
        ) from error


def _read_header(file: File) -> _SliceHeader:
    with _parsed(file, header_only=True) as dataset:

        def numbers(keyword: str, count: int, default: float | None = None) -> Array:
            value = dataset.get(keyword)
            found = np.array(default if value is None or value == "" else value, np.float64)
            if found.size != count or not np.isfinite(found).all():
                raise DataError(
                    f"Its {keyword} is {'missing' if value is None else value}, so it is not a "
                    "slice of a volume. Move it out of the folder, or copy it again.",
                    file.path,
                )
            return found

        if numbers("NumberOfFrames", 1, 1) != 1 or numbers("SamplesPerPixel", 1, 1) != 1:
            raise DataError(
                "It has several frames or colours; a series has one grey slice a file. "
                "Convert it to NIfTI.",
                file.path,
            )
        kind = "int" if dataset.get("PixelRepresentation") else "uint"
        bits = max(8, int(numbers("BitsAllocated", 1)))
        return _SliceHeader(
            file=file,
            series=str(dataset.get("SeriesInstanceUID", "")),
            size=(int(numbers("Rows", 1)), int(numbers("Columns", 1))),
            dtype=np.dtype(f"{kind if 'PixelRepresentation' in dataset else 'float'}{bits}").name,
            position=numbers("ImagePositionPatient", 3),
            directions=numbers("ImageOrientationPatient", 6).reshape(2, 3),
            spacing=numbers("PixelSpacing", 2),
            thickness=abs(float(numbers("SliceThickness", 1, 1))) or 1.0,
            rescale=(
                float(numbers("RescaleSlope", 1, 1)),
                float(numbers("RescaleIntercept", 1, 0)),
            ),
        )


def _index(files: Sequence[File]) -> Arrays:
    headers = [_read_header(file) for file in files]
    first = headers[0]
    for header in headers:
        _require_alike(header, first)
    along_row, along_column = first.directions
    normal = np.cross(along_row, along_column)
    if abs(np.linalg.norm(normal) - 1) > _UNIT_VECTOR_TOLERANCE or first.spacing.min() <= 0:
        raise damaged(
            f"Its directions {first.directions.tolist()} and spacing {first.spacing.tolist()} "
            "describe no grid of pixels",
            first.file.path,
        )
    if first.size[0] * first.size[1] > MOST_SLICE_PIXELS:
        raise DataError(
            f"It has {first.size} pixels; the limit is {MOST_SLICE_PIXELS:,}.", first.file.path
        )
    order = np.argsort([normal @ header.position for header in headers], kind="stable")
    headers = [headers[position] for position in order]
    affine = np.eye(4)
    affine[:3, 0] = along_column * first.spacing[0]
    affine[:3, 1] = along_row * first.spacing[1]
    affine[:3, 2] = _even_step(headers, normal) if len(headers) > 1 else normal * first.thickness
    affine[:3, 3] = headers[0].position
    return {
        "order": order,
        "affine": _LPS_TO_RAS @ affine,
        "size": np.array(first.size),
        "dtype": np.array(np.result_type(*{header.dtype for header in headers}).name),
        "rescale": np.array([header.rescale for header in headers]),
    }


def _require_alike(header: _SliceHeader, first: _SliceHeader) -> None:
    agreements = {
        "series": header.series == first.series,
        "orientation": np.allclose(header.directions, first.directions, atol=_COSINE_TOLERANCE),
        "size": header.size == first.size,
        "pixel spacing": np.allclose(header.spacing, first.spacing, rtol=_COSINE_TOLERANCE),
    }
    for quality, agrees in agreements.items():
        if not agrees:
            raise DataError(
                f"The folder is mixed: this slice has another {quality} than {first.file.name}. "
                "Put each series in a folder of its own.",
                header.file.path,
            )


def _even_step(headers: Sequence[_SliceHeader], normal: Array) -> Array:
    """The vector from each slice to the next."""
    steps = np.diff([header.position for header in headers], axis=0)
    gaps = steps @ normal
    if gaps.min() < _SAME_POSITION_MM:
        before = int(gaps.argmin())
        raise DataError(
            f"This slice repeats the position of {headers[before].file.name}. Put each echo or "
            "time point in a folder of its own, and remove copies.",
            headers[before + 1].file.path,
        )
    departures = np.linalg.norm(steps - np.median(steps, axis=0), axis=1)
    if departures.max() > _GAP_TOLERANCE * gaps.min() + _ROUNDING_MM:
        before = int(departures.argmax())
        raise DataError(
            f"The gaps between slices are uneven: this one is {np.linalg.norm(steps[before]):.3f} "
            f"mm from {headers[before].file.name}, and the median gap is {np.median(gaps):.3f} mm. "
            "Look for missing slices.",
            headers[before + 1].file.path,
        )
    step: Array = steps.mean(axis=0)
    return step
