"""A whole file on a local file system. Readers use it through `files.File`."""

from __future__ import annotations

import collections
import os
import stat

from headrace.base.errors import DataError
from headrace.base.locks import ForkSafeLock
from headrace.base.types import Array, PathLike
from headrace.io.errors import changed, reading, too_large, unreadable

MOST_OPEN_FILES = 64

_PROBES = 4
_PROBE_BYTES = 64


class LocalFile:
    """It is opened on demand, and each read first checks that it is still the file first seen."""

    __slots__ = ("_probes", "modified", "path", "size")

    def __init__(self, path: PathLike) -> None:
        self.path = os.path.abspath(path)
        with reading(self.path):
            status = os.stat(self.path)
        if not stat.S_ISREG(status.st_mode):
            raise DataError("This is not a regular file.", self.path)
        self.size, self.modified = status.st_size, status.st_mtime_ns
        self._probes: list[bytes] = []

    def read_into(self, offset: int, out: Array) -> None:
        """Fill the uint8 (size,) `out` with the bytes from `offset` on."""
        try:
            handle = self.handle(offset + len(out))
            while len(out):
                count = os.preadv(handle.descriptor, [out.data], offset)
                if count == 0:
                    raise changed(self.path, "has been cut short")
                out, offset = out[count:], offset + count
        except OSError as error:
            raise unreadable(error, self.path) from error

    def read_many(self, offsets: Array, rows: Array, positions: Array) -> None:
        """Fill the uint8 (n, size) `rows[positions]` with the bytes from the int64 `offsets` on."""
        from headrace.io.pread import read_rows  # Numba is slow to import.

        with reading(self.path):
            handle = self.handle(int(offsets.max()) + rows.shape[1])
        # A read that failed or came short is made again, which finishes it or words the error.
        for row in range(read_rows(handle.descriptor, offsets, rows, positions), len(offsets)):
            self.read_into(int(offsets[row]), rows[positions[row]])

    def probes(self) -> list[bytes]:
        """The bytes at `probe_spans`, as they were at the first read."""
        if not self._probes:
            with reading(self.path):
                self.handle(0)
        return self._probes

    def handle(self, end: int) -> _Handle:
        """An open descriptor, after a check that the bytes up to `end` are still the same."""
        handle = _open_files.get(self.path, self.size, self.modified)
        status = os.fstat(handle.descriptor)
        if (status.st_size, status.st_mtime_ns) == (self.size, self.modified):
            if not self._probes:
                self._probes = self._read_probes(handle)
            return handle
        if status.st_size < end:
            raise changed(self.path, "has been cut short")
        # Clusters' users touch files to save them from purges, so a new time alone proves nothing.
        pairs = zip(self._probes, self._read_probes(handle), strict=False)
        equal = [old == new for old, new in pairs if len(old) == len(new)]
        if status.st_size > self.size or len(equal) < 2 or not all(equal):
            raise changed(self.path)
        return handle

    def _read_probes(self, handle: _Handle) -> list[bytes]:
        return [os.pread(handle.descriptor, _PROBE_BYTES, at) for at, _ in probe_spans(self.size)]


def probe_spans(size: int) -> list[tuple[int, int]]:
    """The (start, stop) of a few bytes at the start, in the middle and at the end of a file."""
    starts = [max(0, size - _PROBE_BYTES) * step // (_PROBES - 1) for step in range(_PROBES)]
    return [(start, min(start + _PROBE_BYTES, size)) for start in starts]


def read_local_file(path: PathLike, most: int) -> bytes:
    """`files.read_file` for a local path."""
    # A file object would double the time that a small recording or image takes.
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_CLOEXEC)
        try:
            size = os.fstat(descriptor).st_size
            if size > most:
                raise too_large(path, size, most)
            content = os.pread(descriptor, size, 0)
            while len(content) < size and (
                rest := os.pread(descriptor, size - len(content), len(content))
            ):
                content += rest
            return content
        finally:
            os.close(descriptor)
    except OSError as error:
        raise unreadable(error, path) from error


class _Handle:
    """A descriptor that closes when the table and the last reader have both dropped it."""

    descriptor = -1

    def __init__(self, path: str) -> None:
        self._close = os.close  # Module globals may be gone when `__del__` runs at exit.
        self.descriptor = os.open(path, os.O_RDONLY | os.O_CLOEXEC)

    def __del__(self) -> None:
        if self.descriptor >= 0:
            self._close(self.descriptor)


class _OpenFiles:
    """The most recently used descriptors. Reads give their own offset, so a fork can share them."""

    def __init__(self) -> None:
        self._lock = ForkSafeLock()
        self._handles: collections.OrderedDict[tuple[str, int, int], _Handle] = (
            collections.OrderedDict()
        )

    def get(self, path: str, size: int, modified: int) -> _Handle:
        stamp = path, size, modified
        with self._lock:
            if stamp in self._handles:
                self._handles.move_to_end(stamp)
                return self._handles[stamp]
        handle = _Handle(path)
        with self._lock:
            self._handles[stamp] = handle
            if len(self._handles) > MOST_OPEN_FILES:
                self._handles.popitem(last=False)
        return handle


_open_files = _OpenFiles()
