"""Events that were converted to NumPy arrays: tonic's `.npy` and SpikingJelly's `.npz`."""

from __future__ import annotations

import io
import math
import struct
import zipfile

import deflate
import numpy as np

from headrace.base.errors import DataError, listing
from headrace.base.types import Array
from headrace.events.formats.base import OFFSET, Content, Decoder
from headrace.events.formats.events import (
    COLUMNS,
    LARGEST_COORDINATE,
    EventBuffer,
    put,
    write_columns,
)
from headrace.formats.arrays import npy
from headrace.jit.decorators import lean_jit
from headrace.jit.words import float64_at

_MOST_NPY_HEADER_BYTES = 10_240
_ROW_BYTES = 32
_LATEST_TIME = 2.0**62
_LARGEST_DEFLATE_RATIO = 1032
_MOST_COLUMN_BYTES = 1 << 31
# The lengths of the name and of the extra field end a zip member's own header.
_LOCAL_HEADER = struct.Struct("<26xHH")


class NpyDecoder(Decoder):
    """Rows of x, y, p and milliseconds; or records with the fields t, x, y, p in microseconds."""

    format = "NumPy .npy"

    def __init__(self, content: Content) -> None:
        head = io.BytesIO(content.head(_MOST_NPY_HEADER_BYTES))
        shape, self._by_column, self._dtype = npy.read_header(head, content.path)
        is_table = len(shape) == 2 and shape[1] == 4 and self._dtype.kind in "biuf"
        if not is_table and not (len(shape) == 1 and set(COLUMNS) <= set(self._dtype.names or ())):
            raise DataError(
                f"It holds {self._dtype} of shape {shape}. Events are (N, 4) numbers, which are x, "
                "y, p and milliseconds, or records with the fields t, x, y and p.",
                content.path,
            )
        self.content, self.start, self._rows = content, head.tell(), shape[0]
        self.bytes_per_event = math.prod(shape[1:]) * self._dtype.itemsize
        present = (content.size - self.start) // self.bytes_per_event
        if present < self._rows:
            if is_table and self._by_column:
                raise content.damaged("it is cut short, and its last column is incomplete")
            content.warn_cut("record")
        self.end = self.start + min(present, self._rows) * self.bytes_per_event

    def step(self, cursor: Array, stop: int, buffer: EventBuffer) -> None:
        start = int(cursor[OFFSET])
        count = -((start - stop) // self.bytes_per_event)
        cursor[OFFSET] = stop = start + count * self.bytes_per_event
        if self._dtype.names:
            write_columns(self.content.read(start, stop).view(self._dtype), buffer)
            return
        if self._by_column:
            data = self._read_columns((start - self.start) // self.bytes_per_event, count)
        else:
            data = self.content.read(start, stop, buffer.allocate)
        if self._by_column or self._dtype != np.float64:
            with np.errstate(all="ignore"):
                data = data.view(self._dtype).astype(np.float64, order="C").ravel().view(np.uint8)
            data.flags.writeable = False
        if not _decode_rows(data, buffer.room(count)):
            raise self.content.damaged("it has a coordinate or a time that is NaN or out of range")
        buffer.count += count

    def _read_columns(self, first: int, count: int) -> Array:
        size = self._dtype.itemsize
        starts = [self.start + (column * self._rows + first) * size for column in range(4)]
        columns = [self.content.read(at, at + count * size).view(self._dtype) for at in starts]
        return np.stack(columns, axis=1, dtype=self._dtype)


class NpzDecoder(Decoder):
    """A zip archive of the arrays t, x, y and p. It is decoded in one step."""

    format = "NumPy .npz"

    def __init__(self, content: Content) -> None:
        self.content, self.start, self.end = content, 0, content.size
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
        if not set(COLUMNS) <= set(self._members):
            raise DataError(
                f"It holds the arrays {listing(self._members)}, not t, x, y and p.", content.path
            )

    def step(self, cursor: Array, stop: int, buffer: EventBuffer) -> None:
        write_columns({name: self._column(name, buffer) for name in COLUMNS}, buffer)
        cursor[OFFSET] = self.end

    def _column(self, name: str, buffer: EventBuffer) -> Array:
        member, content = self._members[name], self.content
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
        shape, _, dtype = npy.read_header(head, content.path)
        if math.prod(shape) * dtype.itemsize != len(data) - head.tell():
            raise content.damaged(f"its array {name} does not have the shape {shape}")
        return data[head.tell() :].view(dtype).reshape(shape)


@lean_jit
def _decode_rows(data: Array, out: Array) -> bool:
    """From float64 rows. Returns whether every value was in range."""
    faults = 0
    for row in range(len(data) // _ROW_BYTES):
        x, y = float64_at(data, row * _ROW_BYTES), float64_at(data, row * _ROW_BYTES + 8)
        p, time = float64_at(data, row * _ROW_BYTES + 16), float64_at(data, row * _ROW_BYTES + 24)
        time *= 1000.0
        fits = (abs(x) <= LARGEST_COORDINATE) & (abs(y) <= LARGEST_COORDINATE)
        faults += not (fits & (abs(time) <= _LATEST_TIME) & (p == p))
        put(out, row, np.int64(time), np.int64(x) & 0xFFFF, np.int64(y) & 0xFFFF, np.int64(p > 0))
    return faults == 0
