"""NRRD and MetaImage files, as SimpleITK interprets them."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import posixpath
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace.base.errors import DataError, damaged, import_extra
from headrace.base.types import Array, DType
from headrace.core.request import Context
from headrace.formats.arrays.base import ChunkedArray, ContiguousArray, StoredArray, c_strides
from headrace.formats.codecs import chunks
from headrace.io import paths
from headrace.io.files import File
from headrace.mri.formats import names, packed
from headrace.mri.formats.scan import LPS_TO_RAS, MriScan, check_affine, check_channels
from headrace.mri.voxels.volume import Volume

_HEADER_BYTES = 1 << 20
_TYPES = [f"{kind}{bits}" for kind in ("UInt", "Int") for bits in (8, 16, 32, 64)]
_TYPES += ["Float32", "Float64"]
_NRRD_ANATOMICAL_SPACE = re.compile(rb"^space: *(left|right|RAS|LAS|LPS)", re.I | re.M)
_NRRD_UNIT = re.compile(rb'^space units: *"(\w+)"', re.M)
_MILLIMETRES_IN_UNIT = {b"m": 1000.0, b"cm": 10.0, b"um": 0.001, b"micron": 0.001}
_MILLIMETRES_IN_UNIT |= {b"microns": 0.001, b"nm": 1e-6}


def open_itk(path: str, *, mapped: bool = True) -> MriScan:
    """Describe a file. A fourth axis, or the components of each voxel, are channels."""
    file, is_nrrd = File(path), path.lower().endswith(names.NRRD)
    header = _header_text(file, is_nrrd)
    if not is_nrrd:
        _check_axis_count(header, file)
    data = _data_file(file, header)
    with _reader(file, is_nrrd) as reader:
        reader.ReadImageInformation()
    sizes, components = reader.GetSize(), reader.GetNumberOfComponents()
    if len(sizes) > 3 and components > 1:
        raise DataError("It has both a fourth axis and components. Save it with one.", file.path)
    shape = (*(*sizes, 1, 1)[:3], math.prod(sizes[3:]) * components)
    check_channels(shape[3], file.path)
    dtype = _dtype(reader, file)
    common: dict[str, Any] = {"path": file.path, "name": "voxels", "shape": shape}
    whole: dict[str, Any] = {"chunks": shape, "identity": (file.stamp, data.stamp)}
    array: StoredArray
    if is_nrrd:
        array = _Nrrd(**common, **whole, dtype=dtype, file=file, data=data)
    else:
        # ITK takes a damaged stream for a sound one, and cannot map a file.
        fields = dict(re.findall(rb"^\s*(\w+)\s*[=:]\s*(.*?)\s*$", header, re.M))
        if not _is_set(fields.get(b"BinaryData", b"True")):
            raise DataError("Its voxels are text. Save it with binary data.", file.path)
        order = fields.get(b"BinaryDataByteOrderMSB", fields.get(b"ElementByteOrderMSB", b""))
        dtype = dtype.newbyteorder(">" if _is_set(order) else "<")
        if components > 1:
            x, y, z = c_strides((*shape[2::-1], components), dtype.itemsize)[2::-1]
            strides: tuple[int, ...] = (x, y, z, dtype.itemsize)
        else:
            strides = c_strides(shape[::-1], dtype.itemsize)[::-1]
        offset = len(header) if data is file else 0
        common |= {"dtype": dtype, "file": data, "strides": strides}
        skipped = re.match(rb"-?\d{1,18}", fields.get(b"HeaderSize", b""))
        if skipped and int(skipped[0]) > 0:
            offset = int(skipped[0])
        if _is_set(fields.get(b"CompressedData", b"")):
            array = _Deflated(**common, **whole, offset=offset)
        else:
            if skipped and int(skipped[0]) == -1:  # The voxels end the file.
                offset = data.size - math.prod(shape) * dtype.itemsize
            array = ContiguousArray(**common, offset=offset, mapped=mapped)
    files = (file,) if data is file else (file, data)
    channels = tuple(Volume(array=array, files=files, channel=n) for n in range(shape[3]))
    affine = _affine(reader, header, file)
    scan = MriScan.in_space(names.stem(file.name), channels, affine)
    return scan.unoriented() if is_nrrd and not _NRRD_ANATOMICAL_SPACE.search(header) else scan


@dataclasses.dataclass(eq=False, kw_only=True)
class _Nrrd(ChunkedArray):
    file: File
    data: File

    def load(self, position: tuple[int, ...], context: Context) -> Array:
        self.data.verify(self.data.size)
        with context.stage("SimpleITK"), _reader(self.file, True) as reader:
            image = reader.Execute()
            values: Array = import_extra("SimpleITK", "mri").GetArrayFromImage(image)
        if image.GetNumberOfComponentsPerPixel() > 1:
            values = np.moveaxis(values, -1, 0)
        return values.reshape(self.shape[::-1]).T


@dataclasses.dataclass(eq=False, kw_only=True)
class _Deflated(ChunkedArray):
    file: File
    offset: int
    strides: tuple[int, ...]

    def load(self, position: tuple[int, ...], context: Context) -> Array:
        if self.chunk_bytes > packed.MOST_DEFLATE_RATIO * self.file.size:
            raise self.damaged(position, "the file is too short", self.file.path)
        with context.stage("decompress"):
            stream = self.file.read(self.offset)
            try:
                data = chunks.inflate(stream, self.chunk_bytes, gzip=stream[:1].tolist() == [0x1F])
            except chunks.CodecError as error:
                raise self.damaged(position, error, self.file.path) from error
        if len(data) < self.chunk_bytes:
            raise self.damaged(position, "it ends before its last voxel", self.file.path)
        return np.ndarray(self.shape, self.dtype, data, 0, self.strides)


@contextlib.contextmanager
def _reader(file: File, is_nrrd: bool) -> Iterator[Any]:
    reader = import_extra("SimpleITK", "mri").ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")
    with file.on_disk(0, file.size if is_nrrd else min(file.size, _HEADER_BYTES)) as (path, _):
        try:
            reader.SetFileName(path.encode().decode())
            yield reader
        except UnicodeEncodeError as error:
            raise DataError("SimpleITK needs a path in UTF-8. Rename it.", file.path) from error
        except (RuntimeError, UnicodeDecodeError) as error:
            cause = ascii(" ".join(str(error).split())[-300:])
            raise DataError(
                f"SimpleITK cannot read it ({cause}). If it is a whole copy, save it as NIfTI.",
                file.path,
            ) from error


def _header_text(file: File, is_nrrd: bool) -> bytes:
    head = file.head(_HEADER_BYTES)
    end = re.search(rb"\n\r?\n|\Z" if is_nrrd else rb"ElementDataFile[^\n]*(\n|\Z)", head)
    if file.size > _HEADER_BYTES and (end is None or end.end() == len(head)):
        raise DataError(f"Its header does not end within {_HEADER_BYTES:,} bytes.", file.path)
    if end is None:
        raise damaged("Its header has no ElementDataFile", file.path)
    return head[: end.end()]


def _check_axis_count(header: bytes, file: File) -> None:
    """ITK uses MetaImage's NDims as the length of arrays of ten, and some values crash it."""
    for stated in re.findall(rb"\bNDims\s*[=:]\s*(\S*)", header):
        if not re.fullmatch(rb"[1-9]|10", stated):
            raise damaged(f"Its NDims is {ascii(stated[:20])[1:]}, and not 1 to 10", file.path)


def _data_file(file: File, header: bytes) -> File:
    """The file that holds the voxels, which may be the header's own."""
    named = re.search(rb"^\s*(?:ElementDataFile\s*[=:]|data ?file:)\s*(.*?)\s*$", header, re.M)
    name = named[1].decode(errors="surrogateescape") if named else "LOCAL"
    if name.upper() == "LOCAL":
        return file
    if name.startswith("LIST") or re.search(r"%\d*d|\0", name):
        raise DataError("Its voxels are spread over several files. Save it as one.", file.path)
    if file.is_remote and file.path.lower().endswith(names.NRRD):
        raise DataError("A detached NRRD header must be local. Download both files.", file.path)
    return File(paths.join(posixpath.dirname(file.path), name))


def _is_set(value: bytes) -> bool:
    return value[:1] in (b"T", b"t", b"1")


def _dtype(reader: Any, file: File) -> DType:
    itk = import_extra("SimpleITK", "mri")
    for name in _TYPES:
        if reader.GetPixelID() in (getattr(itk, f"sitk{name}"), getattr(itk, f"sitkVector{name}")):
            return np.dtype(name.lower())
    kind = itk.GetPixelIDValueAsString(reader.GetPixelID())
    raise DataError(f"Its voxels are {kind}. Save them as real numbers.", file.path)


def _affine(reader: Any, header: bytes, file: File) -> Array:
    count = reader.GetDimension()
    used, affine = min(count, 3), np.eye(4)
    unit = _NRRD_UNIT.search(header)
    with np.errstate(all="ignore"):
        columns = np.reshape(reader.GetDirection(), (count, count)) * reader.GetSpacing()
        affine[:used, :used] = columns[:used, :used]
        affine[:used, 3] = reader.GetOrigin()[:used]
        affine[:3] *= _MILLIMETRES_IN_UNIT.get(unit[1], 1.0) if unit else 1.0
        return check_affine(LPS_TO_RAS @ affine, file.path)
