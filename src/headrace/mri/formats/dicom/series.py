"""A DICOM series as a scan: a folder's files of one series, or a single file."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from headrace.base.errors import DataError, MismatchError, damaged, listing, warn
from headrace.base.types import Array, Arrays
from headrace.core.request import Context
from headrace.formats.arrays.base import ChunkedArray
from headrace.io import paths
from headrace.io.files import File
from headrace.io.index import saved_index
from headrace.mri.formats import names
from headrace.mri.formats.dicom.parsing import explained, parsed, pixels
from headrace.mri.formats.dicom.slices import Slice, read_slices
from headrace.mri.formats.dicom.stacking import stack
from headrace.mri.formats.scan import MriScan
from headrace.mri.voxels.volume import Volume

_SUFFIXES = (".dcm", ".dicom", ".ima")
_PREAMBLE_BYTES = 128
_MAGIC = b"DICM"
# Reports, outlines and the like, which archives put beside the slices.
_WITHOUT_PIXELS = ("SR", "PR", "KO", "REG", "RTSTRUCT", "RTPLAN", "DOC")


def is_dicom(path: str) -> bool:
    """Whether a file is DICOM, by its suffix or else by its first bytes."""
    if path.lower().endswith(_SUFFIXES):
        return True
    if path.lower().endswith(("dicomdir", *names.SUFFIXES)):
        return False
    return File(path).head(_PREAMBLE_BYTES + len(_MAGIC))[_PREAMBLE_BYTES:] == _MAGIC


def is_series(path: str) -> bool:
    """Whether `path` is a folder that itself holds DICOM files."""
    entries = paths.list_folder(path) if paths.is_folder(path) else []
    return any(not entry.is_folder and is_dicom(entry.path) for entry in entries)


def open_dicom(
    path: str, *, series: str | int | None = None, rescaled: npt.DTypeLike = np.float32
) -> MriScan:
    """Describe a series. X is the pixel row, Y the pixel column and Z the slice.

    Args:
        series: The number, description or UID of the one to take.
        rescaled: The dtype of the values, if any slice has a slope or an intercept.
    """
    if paths.is_folder(path):
        entries = paths.list_folder(path)
        files = [File(e.path) for e in entries if not e.is_folder and is_dicom(e.path)]
    else:
        files = [File(path)]
    stamp = (*(file.stamp for file in files), series)
    index = saved_index("mri-dicom-2", path, stamp, lambda: _index(path, files, series))
    for doubt in index["doubts"].tolist():
        warn(doubt, path)
    is_rescaled = bool((index["rescale"] != (1, 0)).any())
    dtype = np.dtype(rescaled if is_rescaled else str(index["dtype"]))
    numbers = index["files"]
    count, depth = numbers.shape
    used = list(dict.fromkeys(numbers.ravel().tolist()))
    # A file is decoded whole, so a chunk covers all of its slices.
    has_frames = len(used) < numbers.size
    spans_channels = len(used) < sum(len(set(channel)) for channel in numbers.tolist())
    size, rank = index["size"].tolist(), 3 if count == 1 else 4
    array = _DicomSeries(
        path=path,
        name="frames" if has_frames else "pixels",
        shape=(*size, depth, count)[:rank],
        dtype=dtype,
        chunks=(*size, depth if has_frames else 1, count if spans_channels else 1)[:rank],
        identity=(path, hash(stamp), dtype.name),
        files=files,
        index=index,
        is_rescaled=is_rescaled,
    )
    own = tuple(files[number] for number in used)
    channels = tuple(
        Volume(array=array, files=own, channel=None if count == 1 else n, slow_to_decode=True)
        for n in range(count)
    )
    scan = MriScan.in_space(path.rpartition("/")[2], channels, index["affine"])
    return scan if index["is_oriented"] else scan.unoriented()


@dataclasses.dataclass(eq=False, kw_only=True)
class _DicomSeries(ChunkedArray):
    """`index` has each slice's file, its number in it and its rescale, as (channels, Z, ...)."""

    files: list[File]
    index: Arrays
    is_rescaled: bool

    def load(self, position: tuple[int, ...], context: Context) -> Array:
        if self.name == "pixels":  # One slice a file, which needs no gathering.
            at = (*position, 0)[3:1:-1]
            return self._values(self._decoded(at, context), at).reshape(self.chunks)
        depths, channels = (*self.chunk_box(position), slice(0, 1))[2:4]
        files = self.index["files"][channels, depths]
        out = np.empty((*files.shape, *self.shape[:2]), self.dtype)
        for file in np.unique(files):
            slices = None
            for channel, depth in np.argwhere(files == file).tolist():
                at = (channels.start + channel, depths.start + depth)
                slices = self._decoded(at, context) if slices is None else slices
                out[channel, depth] = self._values(slices, at)
        chunk = out.transpose(2, 3, 1, 0)
        return chunk if len(self.shape) == 4 else chunk[..., 0]

    def _decoded(self, at: tuple[int, ...], context: Context) -> Array:
        """All slices of the file that holds the one `at` (channel, z)."""
        with context.stage("pydicom"), parsed(self.files[self.index["files"][at]]) as dataset:
            return self._slices(pixels(dataset))

    def _values(self, slices: Array, at: tuple[int, ...]) -> Array:
        """The slice `at` (channel, z), out of its file's, rescaled."""
        if (number := self.index["numbers"][at]) >= len(slices):
            raise damaged(
                "Some of its frames are missing", self.files[self.index["files"][at]].path
            )
        values: Array = slices[number]
        if self.is_rescaled:
            slope, intercept = self.index["rescale"][at]
            values = values * slope + intercept
        return values.astype(self.dtype, copy=False)

    def _slices(self, frames: Array) -> Array:
        """(slices, rows, columns), with a mosaic cut into its tiles."""
        rows, columns = self.shape[:2]
        tiles = frames.reshape(-1, rows, frames.shape[2] // columns, columns)
        return tiles.swapaxes(1, 2).reshape(-1, rows, columns)


class _Member(NamedTuple):
    """A file of a folder, and the series that it is in."""

    file: File
    header: Any
    uid: str
    number: str
    description: str


def _index(path: str, files: Sequence[File], series: str | int | None) -> Arrays:
    members = _chosen(path, [member for file in files if (member := _member(file))], series)
    slices: list[Slice] = []
    for member in members:
        with explained(member.file):
            slices += read_slices(member.file, member.header, is_alone=len(members) == 1)
    with explained(members[0].file):
        channels, affine = stack(slices)
    positions = {file.path: position for position, file in enumerate(files)}
    return {
        "files": np.array([[positions[one.file.path] for one in own] for own in channels]),
        "numbers": np.array([[one.number for one in own] for own in channels]),
        "rescale": np.array([[one.rescale for one in own] for own in channels]),
        "affine": affine,
        "is_oriented": np.array(slices[0].is_oriented),
        "size": np.array(slices[0].size),
        "dtype": np.array(np.result_type(*{one.dtype for one in slices}).name),
        "doubts": np.array(sorted({doubt for one in slices for doubt in one.doubts}), str),
    }


def _member(file: File) -> _Member | None:
    with parsed(file, header_only=True) as header:
        if header.get("Modality") in _WITHOUT_PIXELS and "Rows" not in header:
            return None
        number = header.get_item("SeriesNumber")
        text = number.value.decode("latin-1").strip(" \0") if number and number.value else ""
        uid, description = header.get("SeriesInstanceUID", ""), header.get("SeriesDescription", "")
        return _Member(file, header, str(uid), text.lstrip("0") or text[:1], str(description))


def _chosen(path: str, members: list[_Member], series: str | int | None) -> list[_Member]:
    if not members:
        raise DataError("It holds no DICOM slices. Give the folder of one series.", path)
    chosen = members
    if series is not None:
        chosen = [m for m in members if str(series) in (m.uid, m.number, m.description)]
    other = next((member for member in chosen if member.uid != chosen[0].uid), None)
    if chosen and other is None:
        return chosen
    present = {m.uid: f"{m.number or 'unnumbered'} {m.description!r} ({m.uid})" for m in members}
    advice = (
        f"Pass series= with the number, description or UID of one: {listing(present.values())}."
    )
    if other is None:
        raise MismatchError(f"There is no series {series!r} here. {advice}", path)
    raise MismatchError(
        f"The folder is mixed: this is of another series than {chosen[0].file.name}. {advice}",
        other.file.path,
    )
