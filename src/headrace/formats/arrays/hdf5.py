"""HDF5 and NetCDF-4 files.

h5py holds one global lock through every read, so it is used only to learn where the values lie.
They are then read and decoded outside it, unless the layout or a filter is one that only it knows.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib.util
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import h5py
import numpy as np

from headrace.base.errors import DataError, damaged
from headrace.base.locks import ForkSafeLock
from headrace.base.types import Array
from headrace.core.request import Context
from headrace.formats.arrays.base import (
    Box,
    ChunkedArray,
    Container,
    ContiguousArray,
    StoredArray,
    c_strides,
    relative,
)
from headrace.formats.arrays.hdf5_chunk_tree import ChunkTreeStream
from headrace.formats.arrays.hdf5_heaps import HeapChecking
from headrace.formats.arrays.hdf5_references import external_folder, files_behind
from headrace.formats.arrays.netcdf3 import DEFAULT_FILLS
from headrace.formats.arrays.zarr_codecs import undo_codec
from headrace.formats.codecs import chunks
from headrace.io.files import File
from headrace.io.index import saved_index
from headrace.io.remote.addresses import is_remote
from headrace.io.stream import collector_paused

# Python takes longer over a chunk of up to this size than copying it once more does.
_SMALL_CHUNK_BYTES = 1 << 16
_JOINED_BYTES = 1 << 19
MOST_CHUNKS = 1 << 26

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_DEFLATE, _SHUFFLE, _FLETCHER32, _LZF, _BLOSC = 1, 2, 3, 32000, 32001
_BOOKKEEPING = {"DIMENSION_LIST", "REFERENCE_LIST", "DIMENSION_LABELS", "CLASS", "NAME"}
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_LIBRARY_BLOCK_BYTES = 1 << 22
_DEEPEST_GROUP = 16


def is_hdf5(file: File) -> bool:
    """Whether the file has HDF5's signature, at its start or after a user block."""
    offset = 0
    while offset + len(_SIGNATURE) <= file.size:
        if file.read(offset, len(_SIGNATURE)).tobytes() == _SIGNATURE:
            return True
        offset = max(512, 2 * offset)
    return False


def open_hdf5(file: File, *, mapped: bool = True) -> Container:
    """Describe every array and group of a file, and close it again.

    Text in attributes and arrays comes as `str`.
    """
    container = Container({}, {}, [file])
    with h5py_file(file) as root:
        _describe_group(root, "", file, mapped, container)
    return container


@contextlib.contextmanager
def h5py_file(file: File, *, by_name: bool = False, stream: Any = None) -> Iterator[Any]:
    """The file in h5py, whose many kinds of error become `DataError`.

    A file object spares HDF5's file locks, which fail on many cluster file systems. Only
    `by_name` can follow references to other files. `stream` stands in for `file.open()`.
    """
    if by_name and (file.is_remote or file.is_part):
        raise DataError("Virtual and external arrays are read only from a local copy.", file.path)
    try:
        with (
            collector_paused() if is_remote(file.path) else contextlib.nullcontext(),
            stream or file.open() as opened,
            h5py.File(file.path if by_name else HeapChecking(opened, file.size), "r") as root,
        ):
            yield root
    except DataError:
        raise
    except (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError) as error:
        fault = "is cut short" if "truncated" in str(error) else "is damaged or is not HDF5"
        raise damaged(f"The file {fault} ({error})", file.path) from error


@dataclasses.dataclass(eq=False, kw_only=True)
class _Hdf5Chunks(ChunkedArray):
    """Chunks under filters that are decoded here. Their places are listed at the first read."""

    file: File
    inner_path: str
    filters: tuple[tuple[int, tuple[int, ...]], ...]
    mapped: bool
    _table: Array | None = None
    _lock: ForkSafeLock = dataclasses.field(default_factory=ForkSafeLock)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (count := math.prod(self._grid())) > MOST_CHUNKS:
            raise self.error(f"has {count:,} chunks; the limit is {MOST_CHUNKS:,}.")

    def _grid(self) -> list[int]:
        """How many chunks lie along each axis."""
        return [-(-size // chunk) for size, chunk in zip(self.shape, self.chunks, strict=True)]

    def blocks(self, box: Box) -> list[Box]:
        if self.chunk_bytes > _SMALL_CHUNK_BYTES or is_remote(self.path):
            return self.parts(box)
        sizes, room = list(self.chunks), _JOINED_BYTES // self.chunk_bytes
        for axis in reversed(range(len(sizes))):
            first, last = (at // sizes[axis] for at in (box[axis].start, box[axis].stop - 1))
            count = max(1, min(last - first + 1, room))
            sizes[axis] = self.shape[axis] if count > last - first else sizes[axis] * count
            room //= count
        return self._chunk_parts(box, sizes)

    def view(self, part: Box, context: Context, *, keep: bool = True) -> Array:
        position = self.position_of(part)
        ends = zip(part, position, self.chunks, strict=True)
        if not is_remote(self.path) and any(s.stop > (at + 1) * size for s, at, size in ends):
            return self._joined(part, context, keep and bool(self.filters))
        offset = 0 if self.filters or is_remote(self.path) else int(self._places()[position][0])
        if not offset:
            return super().view(part, context, keep=keep)
        return self._in_place(offset).view(relative(part, self.chunk_box(position)), context)

    def spans(self, parts: Sequence[Box], context: Context) -> Array:
        places, spans = self._places(), [super().spans(parts, context)]
        if self.filters or self.chunk_bytes <= _SMALL_CHUNK_BYTES or is_remote(self.path):
            if positions := self.uncached(parts, context):
                found = places[tuple(np.array(positions).T)]
                spans.append(found[found[:, 0] > 0, :2].cumsum(axis=1))
        else:
            for part in parts:
                if offset := int(places[position := self.position_of(part)][0]):
                    own = relative(part, self.chunk_box(position))
                    spans.append(self._in_place(offset).spans([own], context))
        return np.concatenate(spans)

    def _in_place(self, offset: int) -> ContiguousArray:
        """A chunk with nothing to decode, for which the page cache is all the cache needed."""
        return ContiguousArray(
            path=self.path,
            name=self.name,
            shape=self.chunks,
            dtype=self.dtype,
            file=self.file,
            offset=offset,
            mapped=self.mapped,
        )

    def load(self, position: tuple[int, ...], context: Context) -> Array | None:
        offset, size, skipped = self._places()[position].tolist()
        if offset == 0:
            return None
        data = self.file.read(offset, size)
        with context.stage("decompress"):
            return self._decode(data, skipped, position)

    def load_many(
        self, positions: Sequence[tuple[int, ...]], context: Context
    ) -> list[Array | None]:
        table = self._places()
        places = [table[position].tolist() for position in positions]
        stored = self.file.read_ranges([(offset, offset + size) for offset, size, _ in places])
        with context.stage("decompress"):
            if self.filters and self.filters[-1][0] == _DEFLATE:
                self._inflate_together(stored, places)
            return [
                self._decode(data, skipped, position) if at else None
                for position, (at, _, skipped), data in zip(positions, places, stored, strict=True)
            ]

    def _inflate_together(self, stored: list[Array], places: list[list[int]]) -> None:
        """Undo the last filter where that succeeds, and mark it as skipped there."""
        last = 1 << len(self.filters) - 1
        rows = [row for row, (at, _, skipped) in enumerate(places) if at and not skipped & last]
        inflated = chunks.inflate_many([stored[row] for row in rows], self._most_bytes)
        for row, data in zip(rows, inflated, strict=True):
            if data is not None:
                stored[row] = data
                places[row][2] |= last

    @functools.cached_property
    def _most_bytes(self) -> int:
        """A checksum under the compression makes the inflated chunk a little longer."""
        return self.chunk_bytes + 4 * len(self.filters)

    def _decode(self, data: Array, skipped: int, position: tuple[int, ...]) -> Array:
        try:
            for order in reversed(range(len(self.filters))):
                if not skipped >> order & 1:
                    data = undo_filter(*self.filters[order], data, self._most_bytes)
            if len(data) != self.chunk_bytes:
                raise chunks.CodecError(f"it has {len(data)} bytes, not {self.chunk_bytes}")
        except chunks.CodecError as error:
            raise self.damaged(position, error) from error
        return data.view(self.dtype).reshape(self.chunks)

    def _places(self) -> Array:
        """int64 (*chunk grid, 3): each chunk's offset (0 if absent), size and skipped filters."""
        if self._table is None:
            with self._lock:
                if self._table is None:
                    self._table = self._saved() if is_remote(self.path) else self._list_chunks()
        return self._table

    def _saved(self) -> Array:
        """HDF5 scatters the list over the file, so fetching it takes many requests."""
        name, stamp = f"{self.path}:{self.inner_path}", self.file.stamp
        return saved_index("hdf5-1", name, stamp, lambda: {"table": self._list_chunks()})["table"]

    def _list_chunks(self) -> Array:
        grid = self._grid()
        table = np.zeros((*grid, 3), np.int64)

        def note(chunk: Any) -> None:
            position = tuple(o // n for o, n in zip(chunk.chunk_offset, self.chunks, strict=True))
            if all(index < count for index, count in zip(position, grid, strict=True)):
                table[position] = chunk.byte_offset, chunk.size, chunk.filter_mask

        stream = ChunkTreeStream(self.file, len(self.shape)) if is_remote(self.path) else None
        with h5py_file(self.file, stream=stream) as root:
            root[self.inner_path].id.chunk_iter(note)
        return table


@dataclasses.dataclass(eq=False, kw_only=True)
class _ThroughH5py(ChunkedArray):
    """Values that only the library can read: slower, and one thread at a time."""

    file: File
    inner_path: str
    by_name: bool
    raw_folder: str | None = None

    def load(self, position: tuple[int, ...], context: Context) -> Array:
        with contextlib.suppress(ImportError):
            importlib.import_module("hdf5plugin")  # Registers Blosc, Zstandard and others.
        for part in self.behind:
            if File(part.path).stamp != part.stamp:
                raise DataError(
                    "The file has changed since it was opened. Open it again.", part.path
                )
        with context.stage("h5py"), h5py_file(self.file, by_name=self.by_name) as root:
            access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
            if self.raw_folder is not None:
                access.set_efile_prefix(os.fsencode(self.raw_folder))
            dataset = h5py.Dataset(h5py.h5d.open(root.id, self.inner_path.encode(), access))
            for kind, _ in filters_of(dataset):
                if not h5py.h5z.filter_avail(kind):
                    raise self.error(f"needs HDF5 filter {kind}. Install the package hdf5plugin.")
            if h5py.check_string_dtype(dataset.dtype):
                dataset = dataset.asstr(errors="replace")
            return np.asarray(dataset[self.chunk_box(position)], self.dtype)


def undo_filter(kind: int, settings: tuple[int, ...], data: Array, most: int) -> Array:
    """Decode a chunk to at most `most` bytes, for one of the filters that are known here."""
    if kind == _DEFLATE:
        return chunks.inflate(data, most)
    if kind == _BLOSC:
        return undo_codec({"id": "blosc"}, data, most, most)
    if kind == _SHUFFLE:
        return chunks.unshuffle(data, settings[0] if settings else 1)
    return (
        chunks.strip_fletcher32(data) if kind == _FLETCHER32 else chunks.lzf_decompress(data, most)
    )


def _describe_group(group: Any, prefix: str, file: File, mapped: bool, found: Container) -> None:
    if prefix.count("/") > _DEEPEST_GROUP:
        raise DataError(f"Its groups nest over {_DEEPEST_GROUP} deep, or in a circle.", file.path)
    found.attrs[prefix.rstrip("/")] = _attributes(group)
    for name in group:
        link = group.get(name, getlink=True)
        if isinstance(link, h5py.ExternalLink):
            other = File(os.path.join(os.path.dirname(file.path), link.filename))
            found.files.append(other)
            with h5py_file(other) as root:
                _describe(root[link.path], prefix + name, other, mapped, found)
        elif not isinstance(link, h5py.SoftLink) or link.path in group:
            _describe(group[name], prefix + name, file, mapped, found)


def _describe(item: Any, name: str, file: File, mapped: bool, found: Container) -> None:
    if isinstance(item, h5py.Group):
        _describe_group(item, name + "/", file, mapped, found)
    elif _holds_values(item):
        found.arrays[name] = array = _describe_array(item, name, file, mapped)
        if file is not found.files[0]:
            array.behind += (file,)


def _holds_values(item: Any) -> bool:
    is_array = isinstance(item, h5py.Dataset) and item.shape is not None
    return is_array and _BARE_DIMENSION not in str(item.attrs.get("NAME", ""))


def _describe_array(dataset: Any, name: str, file: File, mapped: bool) -> StoredArray:
    dtype = np.dtype(object) if h5py.check_string_dtype(dataset.dtype) else dataset.dtype
    common: dict[str, Any] = {
        "path": file.path,
        "name": name,
        "shape": dataset.shape,
        "dtype": dtype,
        "dims": _dimension_names(dataset),
        "attrs": _attributes(dataset),
        "default_fill": _default_fill(dataset),
        "file": file,
    }
    elsewhere = bool(dataset.is_virtual or dataset.external)
    is_plain = dtype.kind in "biuf" and not elsewhere and _has_standard_bits(dataset)
    if is_plain and dataset.chunks is None and dataset.id.get_storage_size():
        offset = dataset.id.get_offset()
        if offset is not None:
            return ContiguousArray(**common, offset=offset, mapped=mapped)
    behind = tuple(files_behind(dataset, file, h5py_file)) if elsewhere else ()
    identity = (file.stamp, dataset.name, *(part.stamp for part in behind))
    common.update(inner_path=dataset.name, identity=identity, behind=behind)
    filters = filters_of(dataset)
    others = {kind for kind, _ in filters} - {_DEFLATE, _SHUFFLE, _FLETCHER32, _LZF}
    is_known = not others or (others == {_BLOSC} and bool(importlib.util.find_spec("numcodecs")))
    # HDF5's releases disagree on whether a chunk's offset counts the user block.
    can_list = hasattr(dataset.id, "chunk_iter") and not dataset.file.userblock_size
    # The index of an array that grows along one later axis is listed with its axes mixed up.
    can_list &= dataset.maxshape.count(None) != 1 or dataset.maxshape[0] is None
    if is_plain and dataset.chunks and is_known and can_list:
        return _Hdf5Chunks(
            **common, chunks=dataset.chunks, fill=dataset.fillvalue, filters=filters, mapped=mapped
        )
    blocks = dataset.chunks or _blocks(dataset.shape, dtype.itemsize)
    raw_folder = external_folder(dataset, file) if dataset.external else None
    return _ThroughH5py(**common, chunks=blocks, by_name=elsewhere, raw_folder=raw_folder)


def _default_fill(dataset: Any) -> float | None:
    """NetCDF-4's, which holds for bytes only if the variable was filled with it."""
    fill = DEFAULT_FILLS.get(dataset.dtype.str[1:])
    if fill is None:
        return None
    if dataset.dtype.itemsize > 1 and "_NCProperties" in dataset.file.attrs:
        return fill
    is_set = dataset.id.get_create_plist().fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED
    return fill if is_set and dataset.fillvalue.item() == fill else None


def _has_standard_bits(dataset: Any) -> bool:
    """HDF5 also has types such as 12-bit integers, which h5py converts as it reads."""
    stored = dataset.id.get_type()
    if stored.get_class() == h5py.h5t.ENUM:
        return bool(stored.get_size() == dataset.dtype.itemsize)
    if dataset.dtype.itemsize == 1:
        return stored.get_class() == h5py.h5t.INTEGER and bool(stored.get_precision() == 8)
    return bool(stored == h5py.h5t.py_create(dataset.dtype))


def filters_of(dataset: Any) -> tuple[tuple[int, tuple[int, ...]], ...]:
    """The number and the settings of each filter of an h5py data set, in the order applied."""
    plist = dataset.id.get_create_plist()
    listed = (plist.get_filter(order) for order in range(plist.get_nfilters()))
    return tuple((kind, tuple(settings)) for kind, _, settings, _ in listed)


def _blocks(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """Slabs of a few megabytes, for an array that has no chunks of its own."""
    strides = c_strides(shape, itemsize)
    return tuple(
        max(1, min(size, _LIBRARY_BLOCK_BYTES // max(stride, 1)))
        for size, stride in zip(shape, strides, strict=True)
    )


def _dimension_names(dataset: Any) -> tuple[str, ...]:
    """From attached dimension scales, as NetCDF-4 writes them, or else from labels."""
    if dataset.ndim == 1 and dataset.attrs.get("CLASS") == b"DIMENSION_SCALE":
        return (dataset.name.rpartition("/")[2],)
    if "DIMENSION_LIST" not in dataset.attrs and "DIMENSION_LABELS" not in dataset.attrs:
        return ()
    return tuple(
        (axis[0].name or "").rpartition("/")[2] if len(axis) else axis.label
        for axis in dataset.dims
    )


def _attributes(item: Any) -> Mapping[str, Any]:
    attributes = {}
    for name in item.attrs:
        if name not in _BOOKKEEPING:
            with contextlib.suppress(TypeError):  # A type that NumPy cannot represent.
                attributes[name] = _plain_attribute(item.attrs[name])
    return {name: value for name, value in attributes.items() if value is not None}


def _plain_attribute(value: Any) -> Any:
    """Text as `str`; None for empty values and references, which cannot leave the file."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, np.ndarray) and value.dtype.kind in "OS":
        items = [_plain_attribute(item) for item in value.ravel()]
        return np.array(items, str) if all(isinstance(item, str) for item in items) else None
    is_plain = isinstance(value, str | np.generic | np.ndarray)
    return value if is_plain and not np.asarray(value).dtype.hasobject else None
