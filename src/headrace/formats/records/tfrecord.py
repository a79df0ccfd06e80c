"""TFRecord files, plain or gzipped, with random access and verified checksums.

A gzip stream can only be decoded from its start. So the first pass over one saves checkpoints of
the decoder in the cache folder, and a record then costs no more than its own decoding.
"""

from __future__ import annotations

import contextlib
import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from headrace.base.errors import COPY_AGAIN, DataError, import_extra
from headrace.base.fingerprint import digest_repr
from headrace.base.storage import cache_folder, write_atomically
from headrace.base.types import Array, Arrays
from headrace.core.fetch import Fetch
from headrace.formats.codecs import gzipped
from headrace.io.ahead import range_fetches
from headrace.io.files import File
from headrace.io.index import saved_index

LARGEST_RECORD_BYTES = 1 << 27

_INDEX_KIND = "tfrecord-1"
_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
_FRAMING_BYTES = _HEADER.size + _CHECKSUM.size
_MASK_OFFSET = 0xA282EAD8
# Smaller records share a checkpoint, which takes up to 35 kB.
_CHECKPOINT_SPACING = 1 << 18


class RecordError(DataError):
    """A fault in a file's content, which reading again would not cure."""


class _FrameError(Exception):
    """What is wrong with a frame, before it is known where that lies."""


class RecordFile:
    """The records of one file, as far as its frames are sound. Picklable; any thread may read it.

    Attributes:
        is_gzipped: Told from the content, whatever the name.
        fault: What is wrong after the last sound frame, or "" if the file ends there.
    """

    def __init__(self, path: str) -> None:
        self.file = File(path)
        self.is_gzipped = _is_gzipped(self.file)
        self._held_checkpoints: bytes | None = None
        index = saved_index(_INDEX_KIND, self.file.path, self.file.stamp, self._scan)
        # A row for each record, and one for the end: its offset, and its checkpoint's range.
        self._frames = index["frames"]
        self.fault = str(index["fault"])

    def __len__(self) -> int:
        return len(self._frames) - 1

    def read(self, record: int) -> tuple[Array, int]:
        """A record's uint8 payload, verified, and its checksum."""
        start, stop = self._frames[record : record + 2, 0].tolist()
        try:
            if self.is_gzipped:
                stream = gzipped.GzipStream(self.file, self._checkpoint(record))
                lead = start - stream.position
                frame = stream.read(lead + stop - start)[lead:]
            else:
                frame = self.file.read(start, stop - start)
            return _verified_payload(frame)
        except (_FrameError, gzipped.GzipError) as error:
            raise self.error(record, f"{error}. {COPY_AGAIN}") from None

    def fetches(self, record: int) -> Iterable[Fetch]:
        """What `read` will fetch from storage. In a gzipped file that is not known."""
        span = self._frames[None, record : record + 2, 0]
        return () if self.is_gzipped else range_fetches(self.file, span)

    def place(self, record: int) -> str:
        """Say where a record lies, for a message."""
        return self._place(record, int(self._frames[record, 0]))

    def error(self, record: int, cause: str) -> RecordError:
        """The error for a fault in a record, naming the file, the record and its offset."""
        return RecordError(f"In {self.place(record)}: {cause}", self.file.path)

    def _place(self, record: int, offset: int) -> str:
        return f"record {record} at byte {offset:,}" + (" (unzipped)" if self.is_gzipped else "")

    def _scan(self) -> Arrays:
        if not self.is_gzipped:
            return self._index_of(_plain_frames(self.file))
        try:
            with write_atomically(self._checkpoints_path()) as sink:
                return self._index_of(_gzipped_frames(self.file, sink))
        except OSError:
            held = io.BytesIO()
            index = self._index_of(_gzipped_frames(self.file, held))
            self._held_checkpoints = held.getvalue()
            return index

    def _index_of(self, frames: Iterator[tuple[int, int, int]]) -> Arrays:
        rows, offset, fault = [], 0, ""
        try:
            for size, *checkpoint in frames:
                rows.append((offset, *checkpoint))
                offset += size
        except (_FrameError, gzipped.GzipError) as error:
            advice = COPY_AGAIN if rows else "It is damaged, or not a TFRecord file."
            fault = f"In {self._place(len(rows), offset)}: {error}. {advice}"
        return {"frames": np.array([*rows, (offset, 0, 0)], np.int64), "fault": np.array(fault)}

    def _checkpoint(self, record: int) -> bytes:
        with contextlib.suppress(OSError, zlib.error):
            return self._saved_checkpoint(record)
        # The cache folder was emptied, or this is another machine.
        self._frames = self._scan()["frames"]
        return self._saved_checkpoint(record)

    def _saved_checkpoint(self, record: int) -> bytes:
        _, start, stop = self._frames[record].tolist()
        held = self._held_checkpoints
        with self._checkpoints_path().open("rb") if held is None else io.BytesIO(held) as saved:
            saved.seek(start)
            return zlib.decompress(saved.read(stop - start))

    def _checkpoints_path(self) -> Path:
        name = digest_repr(self.file.path, 32)
        return cache_folder() / "indexes" / _INDEX_KIND / f"{name}.checkpoints"


def first_payload(path: str) -> Array | None:
    """The first record of a file, with no index built; None if there is no sound one."""
    file = File(path)
    try:
        if _is_gzipped(file):
            size = _frame_size(gzipped.GzipStream(file).read(_HEADER.size).tobytes())
            return _verified_payload(gzipped.GzipStream(file).read(size))[0]
        size = _frame_size(file.head(_HEADER.size))
        return _verified_payload(file.read(0, min(size, file.size)))[0]
    except (_FrameError, gzipped.GzipError):
        return None


def framed(payload: bytes) -> bytes:
    """A payload with the length and checksums that frame it in a file."""
    length = len(payload).to_bytes(8, "little")
    return length + _CHECKSUM.pack(_checksum(length)) + payload + _CHECKSUM.pack(_checksum(payload))


def _checksum(data: bytes | Array) -> int:
    """The CRC-32C of `data`, masked as TFRecord stores it."""
    value: int = import_extra("google_crc32c", "motion").value(data)
    return ((value >> 15 | value << 17) + _MASK_OFFSET) & 0xFFFFFFFF


def _is_gzipped(file: File) -> bool:
    head = file.head(_HEADER.size)
    # A plain file starts with the same bytes if its first record has 559,903.
    return head.startswith(gzipped.MAGIC) and head[8:] != _CHECKSUM.pack(_checksum(head[:8]))


def _frame_size(header: bytes) -> int:
    if len(header) < _HEADER.size:
        raise _FrameError("The file is cut short within the record's header")
    length, checksum = _HEADER.unpack(header)
    if checksum != _checksum(header[:8]):
        raise _FrameError("The record's length does not match its checksum")
    if length > LARGEST_RECORD_BYTES:
        raise _FrameError(
            f"The record's length is {length:,} bytes; the limit is {LARGEST_RECORD_BYTES:,}"
        )
    return int(length) + _FRAMING_BYTES


def _require_whole(size: int, present: int) -> None:
    if present < size:
        raise _FrameError(f"The file is cut short: {present:,} of {size:,} bytes are there")


def _verified_payload(frame: Array) -> tuple[Array, int]:
    _require_whole(_frame_size(frame[: _HEADER.size].tobytes()), len(frame))
    payload = frame[_HEADER.size : -_CHECKSUM.size]
    checksum = _checksum(payload)
    if _CHECKSUM.pack(checksum) != frame[-_CHECKSUM.size :].tobytes():
        raise _FrameError("The record does not match its checksum")
    return payload, checksum


def _plain_frames(file: File) -> Iterator[tuple[int, int, int]]:
    offset = 0
    while offset < file.size:
        size = _frame_size(file.read(offset, min(_HEADER.size, file.size - offset)).tobytes())
        _require_whole(size, file.size - offset)
        yield size, 0, 0
        offset += size


def _gzipped_frames(file: File, sink: BinaryIO) -> Iterator[tuple[int, int, int]]:
    """Each frame's size, and the range of `sink` to which its checkpoint was written."""
    stream = gzipped.GzipStream(file)
    start = stop = due = 0
    while True:
        if stream.position >= due:
            start, stop = stop, stop + sink.write(zlib.compress(stream.checkpoint(), 1))
            due = stream.position + _CHECKPOINT_SPACING
        header = stream.read(_HEADER.size).tobytes()
        if not header:
            return
        size = _frame_size(header)
        _require_whole(size, len(header) + len(stream.read(size - len(header))))
        yield size, start, stop
