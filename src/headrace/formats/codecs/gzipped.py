"""A gzip file (RFC 1952) as a stream that can be taken up again from a checkpoint."""

from __future__ import annotations

import struct

import deflate
import numpy as np

from headrace.base.types import Array
from headrace.formats.codecs import inflate
from headrace.io.files import File

MAGIC = b"\x1f\x8b\x08"

_CHUNK_BYTES = 1 << 19
_FIXED_HEADER_BYTES = 10
_LONGEST_HEADER_BYTES = 1 << 17
_HAS_CHECKSUM, _HAS_EXTRA, _HAS_NAME, _HAS_COMMENT = 2, 4, 8, 16
_TRAILER = struct.Struct("<II")
# Where the stream is in the output and the file, and the running checksum and start of a member.
_PLACE = struct.Struct("<qqIq")
_STATE_BYTES = 8 * inflate.STATE_SIZE


class GzipError(Exception):
    """The compressed stream is cut short or damaged."""


class GzipStream:
    """Reads from the start of a gzip file, or from a checkpoint of an earlier stream.

    Attributes:
        position: Bytes of output that lie before the next `read`.
    """

    def __init__(self, file: File, checkpoint: bytes | None = None) -> None:
        self._file = file
        self._source: Array = np.empty(0, np.uint8)
        self._ended = False
        if checkpoint is None:
            self.position = 0
            self._window: Array = np.empty(0, np.uint8)
            self._begin_member(0)
        else:
            place = _PLACE.unpack_from(checkpoint)
            self.position, self._offset, self._checksum, self._member_start = place
            rest = np.frombuffer(checkpoint, np.uint8, offset=_PLACE.size)
            self._state: Array = rest[:_STATE_BYTES].copy().view(np.int64)
            self._window = rest[_STATE_BYTES:]

    def checkpoint(self) -> bytes:
        """Save the decoder's state in about 35 kB, from which another stream can go on."""
        place = _PLACE.pack(self.position, self._offset, self._checksum, self._member_start)
        return place + self._state.tobytes() + self._window.tobytes()

    def read(self, size: int) -> Array:
        """The next `size` bytes as uint8, or as many as are left."""
        first = done = len(self._window)
        out = np.empty(first + size, np.uint8)
        out[:first] = self._window
        while done < len(out) and not self._ended:
            status, reached = inflate.inflate(self._source, self._state, out, done)
            self._checksum = deflate.crc32(out[done:reached].data, self._checksum)
            self.position += reached - done
            done = reached
            consumed = self._offset + (int(self._state[inflate.BIT]) + 7) // 8
            if consumed > self._file.size:
                raise GzipError("The gzip stream is cut short")
            if status == inflate.DAMAGED:
                raise GzipError(f"The gzip stream is damaged near byte {consumed:,} of the file")
            if status == inflate.NEEDS_INPUT:
                self._refill()
            elif status == inflate.FINISHED:
                self._end_member(consumed)
        self._window = out[max(0, done - inflate.WINDOW_BYTES) : done]
        return out[first:done]

    def _refill(self) -> None:
        whole_bytes, self._state[inflate.BIT] = divmod(int(self._state[inflate.BIT]), 8)
        self._offset += whole_bytes
        size = min(_CHUNK_BYTES, self._file.size - self._offset)
        # Zeros stand in for what would follow the file. `read` notices if any are used.
        padding = inflate.LOOKAHEAD_BYTES if size < _CHUNK_BYTES else 0
        self._source = np.empty(size + padding, np.uint8)
        self._source[size:] = 0
        self._file.read_into(self._offset, self._source[:size])

    def _begin_member(self, offset: int) -> None:
        self._offset = offset + _header_size(self._bytes(offset, _LONGEST_HEADER_BYTES))
        self._source = np.empty(0, np.uint8)
        self._state = np.zeros(inflate.STATE_SIZE, np.int64)
        self._checksum, self._member_start = 0, self.position

    def _end_member(self, offset: int) -> None:
        trailer = self._bytes(offset, _TRAILER.size)
        if len(trailer) < _TRAILER.size:
            raise GzipError("The gzip stream is cut short")
        if trailer != _TRAILER.pack(self._checksum, (self.position - self._member_start) % 2**32):
            raise GzipError("The gzip stream does not match its checksum")
        offset += _TRAILER.size
        if self._only_zeros_from(offset):
            self._ended = True
        else:
            self._begin_member(offset)

    def _only_zeros_from(self, offset: int) -> bool:
        """Whether only zeros are left, with which tape archivers pad files. gzip ignores them."""
        if any(self._bytes(offset, 1)):
            return False
        starts = range(offset, self._file.size, _CHUNK_BYTES)
        return not any(self._bytes(start, _CHUNK_BYTES).strip(b"\0") for start in starts)

    def _bytes(self, offset: int, most: int) -> bytes:
        return self._file.read(offset, min(most, self._file.size - offset)).tobytes()


def _header_size(head: bytes) -> int:
    if len(head) < _FIXED_HEADER_BYTES or not head.startswith(MAGIC):
        raise GzipError("A gzip header is missing or cut short")
    flags, size = head[len(MAGIC)], _FIXED_HEADER_BYTES
    if flags & _HAS_EXTRA:
        size += 2 + int.from_bytes(head[size : size + 2], "little")
    for text in (_HAS_NAME, _HAS_COMMENT):
        if flags & text:
            end = head.find(b"\0", size)
            size = (len(head) if end < 0 else end) + 1
    if flags & _HAS_CHECKSUM:
        size += 2
    if size > len(head):
        raise GzipError("A gzip header is cut short")
    return size
