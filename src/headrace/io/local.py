"""A whole file on a local file system. Readers use it through `files.File`."""

from __future__ import annotations

import collections
import contextlib
import errno
import os
import stat
from collections.abc import Callable
from typing import TypeVar

from headrace.base.errors import DataError, warn
from headrace.base.mapping import map_again, map_range
from headrace.base.types import Array, PathLike
from headrace.io.errors import changed, reading, too_large, unreadable

T = TypeVar("T")

MOST_OPEN_FILES = 64

_PROBES = 4
_PROBE_BYTES = 64


class LocalFile:
    """It is opened on demand, and each read first checks that it is still the file first seen.

    Attributes:
        modified, changed: In nanoseconds, its date and its change time, which no program can set.
        stamp: Its identity on this machine.
    """

    __slots__ = ("_accepted", "_probes", "changed", "modified", "path", "size", "stamp")

    def __init__(self, path: PathLike) -> None:
        self.path = os.path.abspath(path)
        with reading(self.path):
            status = os.stat(self.path)
        if not stat.S_ISREG(status.st_mode):
            raise DataError("This is not a regular file.", self.path)
        self.size, self.modified, self.changed = self._accepted = _state(status)
        self.stamp = self.path, *self._accepted, status.st_ino
        self._probes: list[bytes] = []

    def read_into(self, offset: int, out: Array) -> None:
        """Fill the uint8 (size,) `out` with the bytes from `offset` on."""

        def read(descriptor: int) -> None:
            done = 0
            while done < len(out):
                count = os.preadv(descriptor, [out.data[done:]], offset + done)
                if count == 0:
                    raise changed(self.path, "has been cut short")
                done += count

        self.use(offset + len(out), read)

    def read_many(self, offsets: Array, rows: Array, positions: Array) -> None:
        """Fill the uint8 (n, size) `rows[positions]` with the bytes from the int64 `offsets` on."""
        from headrace.io.pread import read_rows  # Numba is slow to import.

        end = int(offsets.max()) + rows.shape[1]
        done = self.use(end, lambda descriptor: read_rows(descriptor, offsets, rows, positions))
        # A read that failed or came short is made again, which finishes it or words the error.
        for row in range(done, len(offsets)):
            self.read_into(int(offsets[row]), rows[positions[row]])

    def mapped(self, offset: int, size: int) -> Array | None:
        """A read-only uint8 (size,) array on the file's pages, if its file system can map them."""

        def attempt(descriptor: int) -> Array | None:
            with contextlib.suppress(OSError):
                return map_range(descriptor, offset, size, owner=self.stamp)
            return None

        return self.use(offset + size, attempt)

    def probes(self) -> list[bytes]:
        """The bytes at `probe_spans`, as they were at the first read."""
        if not self._probes:
            self.verify(0)
        return self._probes

    def verify(self, end: int) -> None:
        """Check that the bytes up to `end` are still the same."""
        self.use(end, int)

    def verify_path(self, end: int) -> None:
        """`verify` what is at the path now, which may not be what a descriptor still shows."""
        with reading(self.path):
            handle = _Handle(self.path)
            self._check(handle.descriptor, end)

    def use(self, end: int, function: Callable[[int], T]) -> T:
        """Call `function` with a checked descriptor. One that NFS calls stale is opened again."""
        try:
            try:
                handle = _open_files.get(self.path, self.stamp)
                self._check(handle.descriptor, end)
                return function(handle.descriptor)
            except OSError as error:
                _open_files.forget(self.stamp)
                if error.errno != errno.ESTALE:
                    raise
            handle = _open_files.get(self.path, self.stamp)
            self._check(handle.descriptor, end)
            map_again(handle.descriptor, self.stamp)
            return function(handle.descriptor)
        except OSError as error:
            raise unreadable(error, self.path) from error

    def _check(self, descriptor: int, end: int) -> None:
        # Not by the inode: a pickled copy may be on a node whose mount numbers them differently.
        status = os.fstat(descriptor)
        state = _state(status)
        is_dated_alike = state[:2] == self._accepted[:2]
        # Removing or replacing a file moves its change time, and leaves the open one as it was.
        if state == self._accepted or (is_dated_alike and not status.st_nlink):
            if not self._probes:
                self._probes = self._read_probes(descriptor)
            return
        if status.st_size < end:
            raise changed(self.path, "has been cut short")
        # Clusters' users touch files to save them from purges, so a new time alone proves nothing.
        pairs = zip(self._probes, self._read_probes(descriptor), strict=False)
        equal = [old == new for old, new in pairs if len(old) == len(new)]
        may_be_relinked = is_dated_alike and status.st_ino == self.stamp[-1]
        if status.st_size > self.size or not all(equal) or (len(equal) < 2 and not may_be_relinked):
            raise changed(self.path)
        warn(
            "The file has been touched or edited since it was opened, and is read as it now is. "
            "If it was edited, open the data again, or samples may mix old and new values.",
            self.path,
        )
        if status.st_size == self.size:  # A shorter file's end must be checked for each read.
            self._accepted = state

    def _read_probes(self, descriptor: int) -> list[bytes]:
        return [os.pread(descriptor, _PROBE_BYTES, at) for at, _ in probe_spans(self.size)]


def _state(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def probe_spans(size: int) -> list[tuple[int, int]]:
    """The (start, stop) of a few bytes at the start, in the middle and at the end of a file."""
    starts = [max(0, size - _PROBE_BYTES) * step // (_PROBES - 1) for step in range(_PROBES)]
    return [(start, min(start + _PROBE_BYTES, size)) for start in starts]


def read_local_file(path: PathLike, most: int) -> bytes:
    """`files.read_file` for a local path."""
    try:
        try:
            return _read_whole(path, most)
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
        return _read_whole(path, most)
    except OSError as error:
        raise unreadable(error, path) from error


def _read_whole(path: PathLike, most: int) -> bytes:
    # A file object would double the time that a small recording or image takes.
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
    """The most recently used descriptors. Reads give their own offset, so a fork can share them.

    Each step on the table is atomic. A lock could deadlock with h5py's, which is held for reads.
    """

    def __init__(self) -> None:
        self._handles: collections.OrderedDict[object, _Handle] = collections.OrderedDict()

    def get(self, path: str, stamp: object) -> _Handle:
        try:
            self._handles.move_to_end(stamp)
            return self._handles[stamp]
        except KeyError:
            pass
        handle = self._handles[stamp] = _Handle(path)
        if len(self._handles) > MOST_OPEN_FILES:
            self._handles.popitem(last=False)
        return handle

    def forget(self, stamp: object) -> None:
        self._handles.pop(stamp, None)


_open_files = _OpenFiles()
