"""One interface over the n-dimensional arrays in files, whether contiguous or chunked."""

from __future__ import annotations

import abc
import dataclasses
import functools
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from headrace.base.errors import DataError, damaged
from headrace.base.types import Array, DType
from headrace.core.fetch import Fetch
from headrace.core.request import Context, shared_context
from headrace.io.ahead import GAP_BYTES, range_fetches
from headrace.io.files import File
from headrace.io.remote.addresses import is_remote
from headrace.io.remote.client import concurrently

Box: TypeAlias = tuple[slice, ...]
"""One slice for each axis, with a start and a stop inside the array and no step."""

MOST_CHUNK_BYTES = 1 << 31
MOST_READ_BYTES = 1 << 34

# What is copied from a file in one go should still be in the processor's cache when it is used.
_TILE_BYTES = 1 << 19
# Remote chunks are fetched this many decoded bytes at a time, which bounds each thread's memory.
_FETCH_BYTES = 32 << 20


@dataclasses.dataclass(eq=False, kw_only=True)
class StoredArray(abc.ABC):
    """An array in a file. Picklable; any thread may read it.

    To use values without an extra copy, take `view(part)` for each of `parts(box)`. A remote array
    has one part, whose pieces `view` fetches all at once.

    Attributes:
        path, name: For messages.
        dtype: As stored, which may be big-endian.
        dims: The axes' names, with "" where the file gives none.
        default_fill: The value that NetCDF takes as missing if there is no `_FillValue`.
        behind: The other files in which the values lie, as those of a virtual array do.
    """

    path: str
    name: str
    shape: tuple[int, ...]
    dtype: DType
    dims: tuple[str, ...] = ()
    attrs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    default_fill: float | None = None
    behind: tuple[File, ...] = ()

    # How many reads in a row are taken to have found its bytes in the page cache.
    warm_reads = 0

    def __post_init__(self) -> None:
        self.dims = self.dims or ("",) * len(self.shape)

    @property
    def chunk_shape(self) -> tuple[int, ...] | None:
        """The blocks that are decoded whole, if there are any."""
        return None

    @abc.abstractmethod
    def parts(self, box: Box) -> list[Box]:
        """Boxes that tile `box`, each of which `view` can give cheaply."""

    @abc.abstractmethod
    def view(self, part: Box, context: Context) -> Array:
        """The stored values of one of `parts`: read-only, with any strides. Use it at once."""

    def blocks(self, box: Box) -> list[Box]:
        """Like `parts`, but small chunks may be joined, which spares the work for each."""
        return self.parts(box)

    def spans(self, parts: Sequence[Box], context: Context) -> Array:
        """int64 (n, 2): the starts and stops in its `file` of what viewing `parts` will read."""
        return np.empty((0, 2), np.int64)

    def fetches(self, parts: Sequence[Box], context: Context) -> Iterable[Fetch]:
        """What viewing `parts` will fetch from storage, as far as is known."""
        spans = self.spans(parts, context)
        return range_fetches(self.file, spans) if len(spans) else ()  # type: ignore[attr-defined]

    def box(self, *leading: int | slice) -> Box:
        """The box for NumPy-style leading indices. An integer keeps its axis, one long."""
        box = []
        for index, size in itertools.zip_longest(leading, self.shape, fillvalue=slice(None)):
            span = range(size)[index]  # type: ignore[arg-type]
            span = span if isinstance(span, range) else range(span, span + 1)
            box.append(slice(span.start, max(span.start, span.stop)))
        return tuple(box)

    def read(self, box: Box | None = None, context: Context | None = None) -> Array:
        """A new array of the values in `box` (by default all), in native byte order."""
        box = self.box() if box is None else box
        shape = box_shape(box)
        if math.prod(shape) * self.dtype.itemsize > MOST_READ_BYTES:
            raise self.error(f"has the shape {self.shape}, over {MOST_READ_BYTES:,} bytes at once.")
        out = np.empty(shape, self.dtype.newbyteorder("="))
        for part in self.parts(box):
            out[relative(part, box)] = self.view(part, context or shared_context())
        return out

    def error(self, fault: str) -> DataError:
        """An error that names the file and this array; `fault` goes on from its name."""
        return DataError(f"{self.name!r} {fault}", self.path)


@dataclasses.dataclass(eq=False, kw_only=True)
class ContiguousArray(StoredArray):
    """Uncompressed values at fixed strides from a byte offset.

    Attributes:
        strides: In bytes, none negative. C order by default.
        mapped: Whether large views may be memory maps. See `File.view`.
    """

    file: File
    offset: int
    strides: tuple[int, ...] = ()
    mapped: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.strides = self.strides or c_strides(self.shape, self.dtype.itemsize)
        if 0 not in self.shape:
            self.file.require(self.offset, self.span_of(self.shape), f"array {self.name!r}")

    def parts(self, box: Box) -> list[Box]:
        if 0 in box_shape(box):
            return []
        return [box] if self.mapped or is_remote(self.path) else list(self._tiles(box))

    def view(self, part: Box, context: Context) -> Array:
        shape = box_shape(part)
        start = self.start_of(part)
        if is_remote(self.path):
            return self._fetched(start, shape)
        data = self.file.view(start, self.span_of(shape), mapped=self.mapped)
        return np.ndarray(shape, self.dtype, data, 0, self.strides)

    def start_of(self, part: Box) -> int:
        """The offset in the file of a box's first value."""
        steps = zip(part, self.strides, strict=True)
        return self.offset + sum(int(span.start) * stride for span, stride in steps)

    def spans(self, parts: Sequence[Box], context: Context) -> Array:
        runs = (self._runs(self.start_of(part), box_shape(part)) for part in parts)
        spans = [np.add.outer(offsets, [0, size]) for offsets, size, _ in runs]
        return np.concatenate([super().spans(parts, context), *spans])

    def _fetched(self, start: int, shape: tuple[int, ...]) -> Array:
        offsets, size, strides = self._runs(start, shape)
        data = np.empty((len(offsets), size), np.uint8)
        self.file.read_many(offsets, data)
        data.flags.writeable = False
        return np.ndarray(shape, self.dtype, data, 0, strides)

    def _runs(self, start: int, shape: tuple[int, ...]) -> tuple[Array, int, list[int]]:
        """A box as runs of bytes that leave out the wide gaps between its rows or planes.

        Returns their int64 (n,) offsets, their size, and the box's strides once they are joined.
        """
        run, strides = self.dtype.itemsize, list(self.strides)
        offsets = np.array([start])
        for axis in sorted(range(len(shape)), key=lambda axis: self.strides[axis]):
            stride = self.strides[axis]
            if len(offsets) == 1 and stride - run <= GAP_BYTES:
                run += (shape[axis] - 1) * stride
            else:
                strides[axis] = len(offsets) * run
                offsets = np.add.outer(np.arange(shape[axis]) * stride, offsets).ravel()
        return offsets, run, strides

    def span_of(self, shape: tuple[int, ...]) -> int:
        """Bytes from the first value of a box of this shape to the end of its last."""
        steps = zip(shape, self.strides, strict=True)
        return sum((size - 1) * stride for size, stride in steps) + self.dtype.itemsize

    def _tiles(self, box: Box) -> Iterator[Box]:
        shape = box_shape(box)
        long_axes = [axis for axis, size in enumerate(shape) if size > 1]
        if not long_axes:
            yield box
            return
        axis = max(long_axes, key=lambda axis: self.strides[axis])
        stride = self.strides[axis]
        inner = self.span_of((*shape[:axis], 1, *shape[axis + 1 :]))
        together = 1 if stride - inner > GAP_BYTES else max(1, _TILE_BYTES // stride)
        for start in range(box[axis].start, box[axis].stop, together):
            tile = (
                *box[:axis],
                slice(start, min(start + together, box[axis].stop)),
                *box[axis + 1 :],
            )
            yield from self._tiles(tile) if together == 1 else [tile]


@dataclasses.dataclass(eq=False, kw_only=True)
class ChunkedArray(StoredArray):
    """Values in equal blocks, each decoded once and then kept in the reader's cache.

    Attributes:
        identity: Tells this array's chunks from any other's in the cache.
        fill: What a chunk that was never written holds.
    """

    chunks: tuple[int, ...]
    identity: Hashable
    fill: Any = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.chunks) != len(self.shape) or min(self.chunks, default=1) < 1:
            raise self.error(f"has the shape {self.shape} but chunks of {self.chunks}.")
        if self.chunk_bytes > MOST_CHUNK_BYTES:
            raise self.error(
                f"has chunks of {self.chunk_bytes:,} bytes; the limit is {MOST_CHUNK_BYTES:,}. "
                "Save it with smaller chunks."
            )

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return self.chunks

    @functools.cached_property
    def chunk_bytes(self) -> int:
        """The size of one decoded chunk."""
        return math.prod(self.chunks) * self.dtype.itemsize

    @abc.abstractmethod
    def load(self, position: tuple[int, ...], context: Context) -> Array | None:
        """Decode the chunk at a position of the chunk grid, with no caching; None if absent.

        A chunk at the array's edge may come whole or cut to fit.
        """

    def load_many(
        self, positions: Sequence[tuple[int, ...]], context: Context
    ) -> Sequence[Array | None]:
        """`load` for several chunks of a remote array, whose waits overlap."""
        return concurrently(lambda position: self.load(position, context), positions)

    def parts(self, box: Box) -> list[Box]:
        if is_remote(self.path) and 0 not in box_shape(box):
            return [box]
        return self._chunk_parts(box)

    def uncached(self, parts: Sequence[Box], context: Context) -> list[tuple[int, ...]]:
        """The positions of the chunks beneath `parts` that the reader's cache lacks."""
        positions = {self.position_of(p): None for part in parts for p in self._chunk_parts(part)}
        return [at for at in positions if (self.identity, at) not in context.cache]

    def _chunk_parts(self, box: Box, sizes: Sequence[int] = ()) -> list[Box]:
        """The box cut at the edges of the chunks, or of blocks of these `sizes`."""
        return list(itertools.product(*map(_cut_span, box, sizes or self.chunks)))

    def view(self, part: Box, context: Context, *, keep: bool = True) -> Array:
        """See `StoredArray.view`. Without `keep`, the chunk passes the cache by."""
        if is_remote(self.path):
            return self._joined(part, context, keep)
        position = self.position_of(part)
        if keep:
            key = (self.identity, position)
            chunk = context.cache.get(key, lambda: self.load(position, context))
        else:
            chunk = self.load(position, context)
        return self._cut(chunk, position, part)

    def _joined(self, box: Box, context: Context, keep: bool) -> Array:
        """A box from any number of chunks, which are loaded many at a time."""

        def load(keys: list[tuple[Hashable, tuple[int, ...]]]) -> Sequence[Array | None]:
            return self.load_many([position for _, position in keys], context)

        # Along each axis, and then for each chunk: its position, and the slices of it and of `out`.
        positions, inner, outer = [], [], []
        for span, size in zip(box, self.chunks, strict=True):
            pieces = _cut_span(span, size)
            positions.append([piece.start // size for piece in pieces])
            inner.append([slice(p.start % size, (p.stop - 1) % size + 1) for p in pieces])
            outer.append([slice(p.start - span.start, p.stop - span.start) for p in pieces])
        keys = [(self.identity, position) for position in itertools.product(*positions)]
        slices = zip(itertools.product(*inner), itertools.product(*outer), strict=True)
        out = np.empty(box_shape(box), self.dtype)
        count = max(1, _FETCH_BYTES // self.chunk_bytes)
        for first in range(0, len(keys), count):
            group = keys[first : first + count]
            chunks = context.cache.get_many(group, load) if keep else load(group)
            if len(keys) == 1:
                return self._cut(chunks[0], keys[0][1], box)
            for chunk, (within, where) in zip(chunks, slices, strict=False):
                out[where] = self.fill if chunk is None else chunk[within]
        out.flags.writeable = False
        return out

    def _cut(self, chunk: Array | None, position: tuple[int, ...], part: Box) -> Array:
        if chunk is None:
            return np.broadcast_to(np.array(self.fill, self.dtype), box_shape(part))
        return _read_only_part(chunk, relative(part, self.chunk_box(position)))

    def position_of(self, part: Box) -> tuple[int, ...]:
        """Where in the chunk grid a box's corner lies."""
        return tuple(s.start // size for s, size in zip(part, self.chunks, strict=True))

    def chunk_box(self, position: tuple[int, ...]) -> Box:
        """The part of the array that a chunk covers."""
        return tuple(
            slice(index * size, min((index + 1) * size, length))
            for index, size, length in zip(position, self.chunks, self.shape, strict=True)
        )

    def damaged(self, position: tuple[int, ...], cause: object, path: str = "") -> DataError:
        """The error for a chunk that does not decode."""
        corner = [span.start for span in self.chunk_box(position)]
        return damaged(
            f"The chunk of {self.name!r} at {corner} is damaged ({cause})",
            path or self.path,
        )


@dataclasses.dataclass(eq=False, kw_only=True)
class MemoryArray(StoredArray):
    """Values that are already in memory."""

    values: Array

    @classmethod
    def of(cls, values: Any, path: str, name: str, **details: Any) -> MemoryArray:
        """Wrap an array."""
        array = np.asarray(values)
        return cls(
            path=path, name=name, shape=array.shape, dtype=array.dtype, values=array, **details
        )

    def parts(self, box: Box) -> list[Box]:
        return [] if 0 in box_shape(box) else [box]

    def view(self, part: Box, context: Context) -> Array:
        return _read_only_part(self.values, part)


@dataclasses.dataclass
class Container:
    """The arrays of one file or store, by their path inside it, such as "group/name".

    Attributes:
        attrs: Each group's attributes, by its path; the root's are under "".
        files: The files that identify it.
    """

    arrays: dict[str, StoredArray]
    attrs: dict[str, Mapping[str, Any]]
    files: list[File]


def box_shape(box: Box) -> tuple[int, ...]:
    """The length of each side."""
    return tuple(span.stop - span.start for span in box)


def relative(part: Box, box: Box) -> Box:
    """`part` counted from the corner of `box`."""
    return tuple(
        slice(inner.start - outer.start, inner.stop - outer.start)
        for inner, outer in zip(part, box, strict=True)
    )


def c_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """Byte strides in C order."""
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _cut_span(span: slice, size: int) -> list[slice]:
    starts = (
        range(span.start - span.start % size, span.stop, size) if span.stop > span.start else ()
    )
    return [slice(max(start, span.start), min(start + size, span.stop)) for start in starts]


def _read_only_part(array: Array, box: Box) -> Array:
    part = array[box] if box else array.view()
    part.flags.writeable = False
    return part
