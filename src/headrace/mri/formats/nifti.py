"""NIfTI files. nibabel interprets the header; the voxels are read in place."""

from __future__ import annotations

import contextlib
import dataclasses
import gzip
import math
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace.base.errors import DataError, damaged, import_extra
from headrace.base.types import Array, DType
from headrace.core.request import Context
from headrace.formats.arrays.base import ChunkedArray, ContiguousArray, StoredArray, c_strides
from headrace.formats.codecs import chunks
from headrace.io.files import File
from headrace.mri.formats.scan import UNKNOWN_DIRECTION, MriScan
from headrace.mri.voxels.volume import Volume

SUFFIXES = (".nii", ".nii.gz")
MOST_CHANNELS = 4096

_GZIP_MAGIC = b"\x1f\x8b"
_HEADERS = {348: "Nifti1Header", 540: "Nifti2Header"}
_EXTENSION_FLAG_BYTES = 4
_MOST_DEFLATE_RATIO = 1032
_UNIT_BITS = 0b111
_MILLIMETRES_IN_UNIT = {1: 1000.0, 3: 0.001}
_STREAM_BLOCK_BYTES = 1 << 22


def stem(path: str) -> str:
    """A path without its NIfTI suffix."""
    suffix = next((suffix for suffix in SUFFIXES if path.lower().endswith(suffix)), "")
    return path[: len(path) - len(suffix)]


def open_nifti(path: str, *, mapped: bool = True) -> MriScan:
    """Describe a NIfTI-1 or NIfTI-2 file. Axes beyond the third are channels."""
    file = File(path)
    compressed = file.head(len(_GZIP_MAGIC)) == _GZIP_MAGIC
    header = _read_header(file, compressed)
    shape, dtype = _shape(header, file), _dtype(header, file)
    if not math.isfinite(header["vox_offset"]):
        raise _damaged(file, f"its voxels start at {header['vox_offset']}")
    offset = max(int(header["vox_offset"]), header.sizeof_hdr + _EXTENSION_FLAG_BYTES)
    common: dict[str, Any] = {"path": file.path, "name": "voxels", "shape": shape, "dtype": dtype}
    array: StoredArray
    if compressed:
        if offset + math.prod(shape) * dtype.itemsize > _MOST_DEFLATE_RATIO * file.size:
            raise _damaged(file, f"the file is too short for {shape} voxels from byte {offset:,}")
        array = _Gzipped(
            **common, chunks=shape, identity=file.stamp, file=file, offset=offset, mapped=mapped
        )
    else:
        strides = c_strides(shape[::-1], dtype.itemsize)[::-1]
        array = ContiguousArray(**common, file=file, offset=offset, strides=strides, mapped=mapped)
    slope, intercept = _scaling(header)
    channels = tuple(
        Volume(array=array, files=(file,), channel=channel, slope=slope, intercept=intercept)
        for channel in range(shape[3])
    )
    scan = MriScan.in_space(stem(file.name), channels, _affine(header, file))
    if header["sform_code"] > 0 or header["qform_code"] > 0:
        return scan
    return dataclasses.replace(scan, orientation=(UNKNOWN_DIRECTION,) * 3)


@dataclasses.dataclass(eq=False, kw_only=True)
class _Gzipped(ChunkedArray):
    """The voxels of a `.nii.gz` file, which can only be decoded whole."""

    file: File
    offset: int
    mapped: bool

    def load(self, position: tuple[int, ...], context: Context) -> Array:
        size = self.offset + self.chunk_bytes
        with context.stage("decompress"):
            try:
                packed = self.file.view(0, self.file.size, mapped=self.mapped)
                data = chunks.inflate(packed, size, gzip=True)
            except chunks.CodecError:
                data = np.empty(0, np.uint8)
            if len(data) < size:
                data = self._stream(size)
        return data[self.offset :].view(self.dtype).reshape(self.shape, order="F")

    def _stream(self, size: int) -> Array:
        """The slower way, which copes with several gzip members and with bytes to spare."""
        data = np.empty(size, np.uint8)
        with _gzip_stream(self.file) as stream:
            for start in range(0, size, _STREAM_BLOCK_BYTES):
                block = data[start : start + _STREAM_BLOCK_BYTES]
                if stream.readinto(block.data) < len(block):
                    raise EOFError("it ends before its last voxel")
            while stream.read(_STREAM_BLOCK_BYTES):  # The checksum is verified at the end.
                pass
        return data


@contextlib.contextmanager
def _gzip_stream(file: File) -> Iterator[gzip.GzipFile]:
    try:
        with file.open() as packed, gzip.GzipFile(fileobj=packed) as stream:
            yield stream
    except (OSError, EOFError, zlib.error) as error:
        raise damaged(f"The file is cut short or damaged ({error})", file.path) from error


def _read_header(file: File, compressed: bool) -> Any:
    if compressed:
        with _gzip_stream(file) as stream:
            head = stream.read(max(_HEADERS))
    else:
        head = file.head(max(_HEADERS))
    for byte_order, code in (("little", "<"), ("big", ">")):
        size = int.from_bytes(head[:4], byte_order)  # type: ignore[arg-type]
        if size in _HEADERS and len(head) >= size:
            header_type = getattr(import_extra("nibabel", "mri"), _HEADERS[size])
            header = header_type(head[:size], code, check=False)
            if header["magic"].item() == header.single_magic:
                return header
    raise DataError(
        "This is not a single-file NIfTI volume, or its header is cut short. Give a .nii or "
        ".nii.gz file, or a folder of DICOM slices.",
        file.path,
    )


def _shape(header: Any, file: File) -> tuple[int, ...]:
    """(X, Y, Z, channels)."""
    count, *sizes = header["dim"].tolist()
    if not 1 <= count <= len(sizes) or min(sizes[:count]) < 1:
        raise _damaged(file, f"its dimensions are {[count, *sizes]}")
    sizes = [*sizes[:count], 1, 1]
    channels = math.prod(sizes[3:])
    if channels > MOST_CHANNELS:
        raise DataError(f"It has {channels:,} channels; the limit is {MOST_CHANNELS:,}.", file.path)
    return (*sizes[:3], channels)


def _dtype(header: Any, file: File) -> DType:
    try:
        dtype: DType = header.get_data_dtype()
    except KeyError as error:
        raise _damaged(file, f"its data type is {header['datatype']}") from error
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        raise DataError(
            f"Its voxels are {header.get_value_label('datatype')}. Save them as real numbers of "
            "up to 64 bits.",
            file.path,
        )
    return dtype


def _scaling(header: Any) -> tuple[float, float]:
    slope, intercept = float(header["scl_slope"]), float(header["scl_inter"])
    if slope == 0 or not math.isfinite(slope):
        return 1.0, 0.0
    return slope, intercept if math.isfinite(intercept) else 0.0


def _affine(header: Any, file: File) -> Array:
    pixdim = header["pixdim"]
    pixdim[0] = -1 if pixdim[0] < 0 else 1
    pixdim[1:4] = np.where(pixdim[1:4] == 0, 1, np.abs(pixdim[1:4]))
    with np.errstate(all="ignore"):
        try:
            if header["sform_code"] > 0:
                affine: Array = header.get_sform()
            elif header["qform_code"] > 0:
                affine = header.get_qform()
            else:
                affine = np.diag([*pixdim[1:4].tolist(), 1.0])
        except ValueError as error:
            raise _damaged(file, "its quaternion is longer than 1") from error
        affine[:3] *= _MILLIMETRES_IN_UNIT.get(int(header["xyzt_units"]) & _UNIT_BITS, 1.0)
        if not np.isfinite(affine).all() or not 0 < abs(np.linalg.det(affine)) < np.inf:
            raise _damaged(file, f"its matrix is {affine[:3].tolist()}")
    return affine


def _damaged(file: File, fault: str) -> DataError:
    return damaged(f"Its header is damaged: {fault}", file.path)
