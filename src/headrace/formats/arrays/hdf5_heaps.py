"""Checks HDF5's global heaps, which hold text and axis names, before the library parses them.

They have no checksum, and the library loops for ever on an object that takes no room.
"""

from __future__ import annotations

import os
import struct
from typing import Any, BinaryIO

_SIGNATURE = b"GCOL\x01\0\0\0"
# The headers of a heap and of an object both end in a size.
_HEADER = struct.Struct("<H6xQ")
_FREE_SPACE = 0
_ALIGNMENT = 8


class HeapChecking:
    """A file object for h5py, which raises `OSError` in place of reading a damaged heap."""

    def __init__(self, stream: BinaryIO, size: int) -> None:
        self._stream: Any = stream
        self._size = size
        self.read, self.seek, self.tell = stream.read, stream.seek, stream.tell

    def readinto(self, buffer: Any) -> int:
        count: int = self._stream.readinto(buffer)
        view = memoryview(buffer)
        if count >= _HEADER.size and bytes(view[: len(_SIGNATURE)]) == _SIGNATURE:
            start = self.seek(-count, os.SEEK_CUR)
            _, size = _HEADER.unpack_from(view)
            if start + size > self._size or not _is_sound(self.read(size)):
                raise OSError(f"the heap at byte {start:,} is broken")
            self.seek(start + count)
        return count


def _is_sound(heap: bytes) -> bool:
    position = _HEADER.size
    while position + _HEADER.size <= len(heap):
        index, size = _HEADER.unpack_from(heap, position)
        step = size if index == _FREE_SPACE else _HEADER.size + size + -size % _ALIGNMENT
        if not 0 < step <= len(heap):
            return False
        position += step
    return True
