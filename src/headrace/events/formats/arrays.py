"""Events that were converted to NumPy arrays: `.npy` as tonic's, `.npz` as SpikingJelly's."""

from __future__ import annotations

import io
import math
import struct
import zipfile
from collections.abc import Iterable

import deflate
import numpy as np

from headrace.base.errors import DataError, listing
from headrace.base.types import Array, DType
from headrace.core.fetch import Fetch
from headrace.core.request import Context
from headrace.events.formats import columns
from headrace.events.formats.base import OFFSET, Content, Decoder
from headrace.events.formats.events import (
    COLUMNS,
    LARGEST_COORDINATE,
    Allocate,
    EventBuffer,
    new_bytes,
    put,
)
from headrace.formats.arrays import npy
from headrace.jit.decorators import lean_jit
from headrace.jit.words import float64_at

_MOST_NPY_HEADER_BYTES = 10_240
_ROW_BYTES = 32
_TONIC_ORDER = "xypt"
# The names of an array with all four columns. The first is N-ImageNet's.
_WHOLE_ARRAYS = ("event_data", "events", "arr_0")
_LATEST_TIME = 2.0**62
_LARGEST_DEFLATE_RATIO = 1032
_MOST_COLUMN_BYTES = 1 << 31
# The lengths of the name and of the extra field end a zip member's own header.
_LOCAL_HEADER = struct.Struct("<26xHH")


class NpyDecoder(Decoder):
    """Rows of x, y, p and milliseconds; or records with the fields t, x, y, p in microseconds."""

    format = "NumPy .npy"

    def __init__(self, content: Content, hints: columns.Hints) -> None:
        head = io.BytesIO(content.head(_MOST_NPY_HEADER_BYTES))
        shape, self._by_column, self._dtype = npy.read_header(head, content.path)
        self._layout = _Layout(shape, self._dtype, hints)
        self.content, self.start, self._rows = content, head.tell(), shape[0]
        self.bytes_per_event = math.prod(shape[1:]) * self._dtype.itemsize
        present = (content.size - self.start) // self.bytes_per_event
        if present < self._rows:
            if self._layout.is_table and self._by_column:
                raise content.damaged("it is cut short, and its last column is incomplete")
            content.warn_cut("record")
        self.end = self.start + min(present, self._rows) * self.bytes_per_event
        sample = self._read(0, min(present, self._rows, columns.SAMPLE_ROWS), new_bytes)
        self._layout.check(sample, content.path)

    def step(self, cursor: Array, stop: int, buffer: EventBuffer) -> None:
        start = int(cursor[OFFSET])
        count = -((start - stop) // self.bytes_per_event)
        cursor[OFFSET] = start + count * self.bytes_per_event
        first = (start - self.start) // self.bytes_per_event
        self._layout.write(self._read(first, count, buffer.allocate), buffer)

    def fetches(self, start: int, stop: int, context: Context) -> Iterable[Fetch]:
        if not (self._layout.is_table and self._by_column):
            yield from super().fetches(start, stop, context)
            return
        first, last = ((offset - self.start) // len(COLUMNS) for offset in (start, stop))
        for column in range(len(COLUMNS)):
            top = self.start + column * self._rows * self._dtype.itemsize
            yield from super().fetches(top + first, top + last, context)

    def _read(self, first: int, count: int, allocate: Allocate) -> Array:
        if self._layout.is_table and self._by_column:
            size = self._dtype.itemsize
            starts = [self.start + (column * self._rows + first) * size for column in range(4)]
            parts = [self.content.read(at, at + count * size).view(self._dtype) for at in starts]
            return np.stack(parts, axis=1)
        start = self.start + first * self.bytes_per_event
        data = self.content.read(start, start + count * self.bytes_per_event, allocate)
        values = data.view(self._dtype)
        return values.reshape(count, len(COLUMNS)) if self._layout.is_table else values


class _Layout:
    """How one array holds events: as an (N, 4) table, or as records."""

    def __init__(self, shape: tuple[int, ...], dtype: DType, hints: columns.Hints) -> None:
        self.is_table = len(shape) == 2 and shape[1] == len(COLUMNS) and dtype.kind in "biuf"
        named = columns.find_named(dtype.names or ()) if len(shape) == 1 else None
        if not self.is_table and named is None:
            raise DataError(
                f"It holds {dtype} of shape {shape}. Events are (N, 4) numbers, or records with "
                "the fields t, x, y and p."
            )
        self._order = hints.columns or _TONIC_ORDER
        self._unit = hints.time_unit or (named.unit if named else None)
        self._is_tonic = self.is_table and self._order == _TONIC_ORDER and self._unit is None

    def check(self, sample: Array, path: str) -> None:
        """Check what is assumed against the first rows."""
        if self._unit is not None:
            return
        if not self.is_table:
            columns.check_stored_unit(columns.fields_of(sample)[0], "us", path)
        elif not self._is_tonic:
            columns.check_order(sample, self._order, is_assumed=False)
            columns.refuse_fractions(sample[:, self._order.index("t")])
            columns.usual_unit(sample[:, self._order.index("t")], path)
        elif not _is_as_tonics(_bytes_of(sample)):
            columns.check_order(sample, self._order, is_assumed=True)
            columns.check_stored_unit(sample[:, -1], "ms", path)

    def write(self, values: Array, buffer: EventBuffer) -> None:
        """Append some rows."""
        if not self.is_table:
            columns.write_table(columns.fields_of(values), self._unit, buffer, is_named=True)
            return
        if self._is_tonic and _decode_rows(_bytes_of(values), buffer.room(len(values))):
            buffer.count += len(values)
            return
        table = [values[:, place] for place in columns.places_in(self._order)]
        if self._is_tonic:  # This finds the fault, or a polarity that the kernel does not know.
            with np.errstate(all="ignore"):
                table[0] = table[0].astype(np.float64) * 1000.0
        elif self._unit is None:
            columns.refuse_fractions(table[0])
        columns.write_table(table, self._unit, buffer, is_named=False)


def _bytes_of(rows: Array) -> Array:
    """The read-only bytes of a table as float64 in C order; not copied if it is that."""
    if rows.dtype != np.float64:
        with np.errstate(all="ignore"):
            rows = rows.astype(np.float64, order="C")
    data = rows.ravel().view(np.uint8)
    data.flags.writeable = False
    return data


class NpzDecoder(Decoder):
    """A zip archive of the arrays t, x, y and p, or of one with all four; decoded at once."""

    format = "NumPy .npz"

    def __init__(self, content: Content, hints: columns.Hints) -> None:
        self.content, self.start, self.end = content, 0, content.size
        self._hints = hints
        self.bytes_per_event = content.size + 1  # Unknown until the arrays are opened.
        file = content.file
        try:
            with (
                io.BytesIO(content.head(content.size)) if file is None else file.open() as stream,
                zipfile.ZipFile(stream) as archive,
            ):
                self._members = {m.filename.removesuffix(".npy"): m for m in archive.infolist()}
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError) as error:
            raise content.damaged(f"it is not a whole zip archive ({error})") from error
        names = list(self._members)
        named = columns.find_named(names)
        self._unit = hints.time_unit or (named.unit if named else None)
        whole = [name for name in names if name in _WHOLE_ARRAYS]
        self._names = [names[place] for place in named.places] if named else whole[:1]
        if not self._names:
            raise DataError(
                f"It holds the arrays {listing(names)}, not t, x, y and p, or event_data."
            )

    def step(self, cursor: Array, stop: int, buffer: EventBuffer) -> None:
        arrays = [self._array(name, buffer) for name in self._names]
        sample = np.atleast_1d(arrays[0])[: columns.SAMPLE_ROWS]
        if len(arrays) == 1:
            layout = _Layout(arrays[0].shape, sample.dtype, self._hints)
            layout.check(sample, self.content.path)
            layout.write(arrays[0], buffer)
        else:
            if self._unit is None:
                columns.check_stored_unit(sample, "us", self.content.path)
            columns.write_table(arrays, self._unit, buffer, is_named=True)
        cursor[OFFSET] = self.end

    def _array(self, name: str, buffer: EventBuffer) -> Array:
        member, content = self._members[name], self.content
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise DataError("It is not compressed as NumPy does it. Save it with numpy.savez.")
        start = member.header_offset + _LOCAL_HEADER.size
        start += sum(_LOCAL_HEADER.unpack(content.read(member.header_offset, start).data))
        data = content.read(start, start + member.compress_size, buffer.allocate)
        if member.file_size > min(_MOST_COLUMN_BYTES, _LARGEST_DEFLATE_RATIO * len(data)):
            raise DataError(
                f"Its array {name} claims {member.file_size:,} bytes, which is too many."
            )
        try:
            if member.compress_type == zipfile.ZIP_DEFLATED:
                data = np.frombuffer(deflate.deflate_decompress(data, member.file_size), np.uint8)
        except (deflate.DeflateError, ValueError) as error:
            raise content.damaged(f"its array {name} cannot be decompressed") from error
        if deflate.crc32(data) != member.CRC:
            raise content.damaged(f"its array {name} fails its checksum")
        head = io.BytesIO(data[:_MOST_NPY_HEADER_BYTES].data)
        shape, by_column, dtype = npy.read_header(head, content.path)
        if math.prod(shape) * dtype.itemsize != len(data) - head.tell():
            raise content.damaged(f"its array {name} does not have the shape {shape}")
        return data[head.tell() :].view(dtype).reshape(shape, order="F" if by_column else "C")


@lean_jit
def _decode_rows(data: Array, out: Array) -> bool:
    """From float64 rows. Returns whether every value was in range."""
    faults = 0
    for row in range(len(data) // _ROW_BYTES):
        x, y = float64_at(data, row * _ROW_BYTES), float64_at(data, row * _ROW_BYTES + 8)
        p, time = float64_at(data, row * _ROW_BYTES + 16), float64_at(data, row * _ROW_BYTES + 24)
        time *= 1000.0
        fits = (abs(x) <= LARGEST_COORDINATE) & (abs(y) <= LARGEST_COORDINATE)
        faults += not (fits & (abs(time) <= _LATEST_TIME) & ((p == 0) | (abs(p) == 1)))
        put(out, row, np.int64(time), np.int64(x) & 0xFFFF, np.int64(y) & 0xFFFF, np.int64(p > 0))
    return faults == 0


@lean_jit(hold_gil=True)
def _is_as_tonics(data: Array) -> bool:
    """Whether float64 rows end in milliseconds that `check_stored_unit` would surely pass."""
    odd = fractions = 0
    for row in range(len(data) // _ROW_BYTES):
        time = float64_at(data, row * _ROW_BYTES + 24)
        ticks = (time - float64_at(data, 24)) * 1000.0
        odd += not abs(ticks - np.rint(ticks)) <= columns.SLACK
        fractions += time != np.rint(time)
    return odd == 0 and fractions > 0
