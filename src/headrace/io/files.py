"""Byte ranges of input files. Every read of user data goes through here."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import numpy as np

from headrace.base.errors import DataError, damaged
from headrace.base.fingerprint import spread
from headrace.base.locks import ForkSafeLock
from headrace.base.types import Array, Fingerprint, PathLike
from headrace.io.mapping import map_range
from headrace.io.remote.addresses import is_remote

MOST_OPEN_FILES = 64
SMALL_FILE_BYTES = 1 << 19

# Below this, setting a mapping up and tearing it down costs more than copying.
_SMALLEST_MAPPED_BYTES = 1 << 19
_BYTES_AT_ONCE = 6 * SMALL_FILE_BYTES
_PROBES = 4
_PROBE_BYTES = 64
_FILES_PROBED = 16


class MissingFileError(DataError):
    """There is no file at the path."""


class File:
    """An input file as it was when first seen. Picklable; any thread may read it.

    Files are opened on demand, a bounded number at a time. Each read first checks that the file
    is still the one that was seen, so offsets learnt from its header stay true. A URL gives a
    `RemoteFile`.

    Attributes:
        path: Absolute.
        size: In bytes.
        modified: The time of its last change, in nanoseconds.
    """

    __slots__ = ("_probes", "modified", "path", "size")

    def __new__(cls, path: PathLike = "", *_: object) -> File:
        if is_remote(path):
            from headrace.io.remote.file import RemoteFile  # It builds on this module.

            return super().__new__(RemoteFile)
        return super().__new__(cls)

    def __init__(self, path: PathLike) -> None:
        self.path = os.path.abspath(path)
        with reading(self.path):
            status = os.stat(self.path)
        if not stat.S_ISREG(status.st_mode):
            raise DataError("This is not a regular file.", self.path)
        self.size = status.st_size
        self.modified = status.st_mtime_ns
        self._probes: list[bytes] | None = None

    def __repr__(self) -> str:
        return f"File({self.path!r})"

    @property
    def name(self) -> str:
        """The last part of the path."""
        return os.path.basename(self.path)

    @property
    def stamp(self) -> tuple[str, int, int]:
        """Changes whenever the file does. For the keys of caches and saved indexes."""
        return self.path, self.size, self.modified

    def head(self, size: int) -> bytes:
        """The first `size` bytes, or all of a shorter file."""
        return self.read(0, min(size, self.size)).tobytes()

    def read(self, offset: int = 0, size: int | None = None) -> Array:
        """A new uint8 (size,) array; by default the rest of the file."""
        size = self.size - offset if size is None else size
        self.require(offset, size)
        out = np.empty(size, np.uint8)
        self.read_into(offset, out)
        return out

    def read_into(self, offset: int, out: Array) -> None:
        """Fill a C-contiguous array of any dtype with the bytes from `offset` on."""
        self.require(offset, out.nbytes)
        if not out.flags.c_contiguous:
            raise ValueError("Reading needs a C-contiguous array.")
        rest = out.reshape(-1).view(np.uint8)
        try:
            handle = self._checked_handle(offset + len(rest))
            while len(rest):
                count = os.preadv(handle.descriptor, [rest.data], offset)
                if count == 0:
                    raise self._changed("has been cut short")
                rest, offset = rest[count:], offset + count
        except OSError as error:
            raise _unreadable(error, self.path) from error

    def read_many(self, offsets: Array, out: Array, positions: Array | None = None) -> None:
        """Fill each row of a C-contiguous (n, ...) array with the bytes from its offset on.

        `positions` names the rows to fill, if not all.
        Unlike a loop over `read_into`, it does not queue for the GIL again after every row.
        """
        from headrace.io.pread import read_rows  # Numba is slow to import.

        rows, positions = self._rows(offsets, out, positions)
        if rows.size == 0 or len(offsets) == 0:
            return
        offsets = np.ascontiguousarray(offsets, np.int64)
        first, end = int(offsets.min()), int(offsets.max()) + rows.shape[1]
        self.require(first, end - first)
        with reading(self.path):
            handle = self._checked_handle(end)
        # A read that failed or came short is made again, which finishes it or words the error.
        for row in range(read_rows(handle.descriptor, offsets, rows, positions), len(offsets)):
            self.read_into(int(offsets[row]), rows[positions[row]])

    def read_ranges(self, spans: Sequence[tuple[int, int]]) -> list[Array]:
        """A uint8 array for each (start, stop). Neighbours are read at once, and share memory."""
        runs: list[list[tuple[int, int]]] = []
        for start, stop in spans:
            if not runs or start != runs[-1][-1][1] or stop < start:
                runs.append([])
            runs[-1].append((start, stop))
        pieces = []
        for run in runs:
            first = run[0][0]
            data = self.read(first, run[-1][1] - first)
            pieces += [data[start - first : stop - first] for start, stop in run]
        return pieces

    def view(self, offset: int, size: int, *, mapped: bool = True) -> Array:
        """A read-only uint8 (size,) array, mapped into memory if that is allowed and pays.

        Use it at once and drop it. A file that is cut short while its mapping is being read ends
        the process; the check made here leaves only that moment open.
        """
        if mapped and size >= _SMALLEST_MAPPED_BYTES:
            self.require(offset, size)
            with contextlib.suppress(OSError):  # Some file systems cannot map.
                handle = self._checked_handle(offset + size)
                return map_range(handle.descriptor, offset, size)
        copy = self.read(offset, size)
        copy.flags.writeable = False
        return copy

    def verify(self, end: int) -> None:
        """Check that the bytes up to `end` are still there, before a view is used again."""
        with reading(self.path):
            self._checked_handle(end)

    def open(self) -> BinaryIO:
        """A new binary file object, for libraries that want one. The caller closes it."""
        with reading(self.path):
            self._checked_handle(self.size)
            return open(self.path, "rb")

    @contextlib.contextmanager
    def on_disk(self, start: int, stop: int) -> Iterator[tuple[str, int]]:
        """For libraries that want a name: a local file with these bytes, and their offset in it."""
        self.open().close()  # Notices a file that has changed.
        yield self.path, start

    def require(self, offset: int, size: int, what: str = "data") -> None:
        """Refuse a range that a header promises and the file does not have."""
        if offset < 0 or size < 0 or offset + size > self.size:
            raise damaged(
                f"The file is cut short or damaged: it has {self.size:,} bytes, but its {what} "
                f"should run from byte {offset:,} to {offset + size:,}",
                self.path,
            )

    def probes(self) -> list[bytes]:
        """A few bytes from the start, the middle and the end, which tell files apart."""
        if self._probes is None:
            with reading(self.path):
                self._checked_handle(0)
        assert self._probes is not None
        return self._probes

    @staticmethod
    def _rows(offsets: Array, out: Array, positions: Array | None) -> tuple[Array, Array]:
        positions = np.arange(len(out)) if positions is None else positions
        if not out.flags.c_contiguous or len(offsets) != len(positions):
            raise ValueError("Reading needs a C-contiguous array with one row for each offset.")
        return out.reshape(len(out), out.size // max(len(out), 1)).view(np.uint8), positions

    def _checked_handle(self, end: int) -> _Handle:
        handle = _open_files.get(self.stamp)
        status = os.fstat(handle.descriptor)
        if (status.st_size, status.st_mtime_ns) == (self.size, self.modified):
            if self._probes is None:
                self._probes = self._read_probes(handle)
            return handle
        if status.st_size < end:
            raise self._changed("has been cut short")
        # Clusters' users touch files to save them from purges, so a new time alone proves nothing.
        pairs = zip(self._probes or (), self._read_probes(handle), strict=False)
        equal = [old == new for old, new in pairs if len(old) == len(new)]
        if status.st_size > self.size or len(equal) < 2 or not all(equal):
            raise self._changed("has been changed")
        return handle

    def _read_probes(self, handle: _Handle) -> list[bytes]:
        spans = self._probe_spans()
        return [os.pread(handle.descriptor, _PROBE_BYTES, start) for start, _ in spans]

    def _probe_spans(self) -> list[tuple[int, int]]:
        last = max(0, self.size - _PROBE_BYTES)
        starts = [last * step // (_PROBES - 1) for step in range(_PROBES)]
        return [(start, min(start + _PROBE_BYTES, self.size)) for start in starts]

    def _changed(self, how: str) -> DataError:
        return DataError(
            f"The file {how} since it was opened. Restore it, or open the data again.", self.path
        )


def read_file(path: PathLike, most: int) -> bytes:
    """All of a file that is read in one go, such as a picture; refused above `most` bytes."""
    if is_remote(path):
        from headrace.io.remote.file import read_remote_file

        return read_remote_file(path, most)
    # A file object would double the time that a small recording or picture takes.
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
        raise _unreadable(error, path) from error


def read_small_files(paths: Sequence[str]) -> Iterator[bytes | None]:
    """Each file's bytes, read many at a time, so as not to queue for the GIL again and again.

    One that is remote, unreadable or over `SMALL_FILE_BYTES` gives None: `read_file` it.
    """
    from headrace.io.pread import read_whole  # Numba is slow to import.

    while paths and not is_remote(paths[0]):
        names = np.frombuffer(os.fsencode("\0".join(paths) + "\0"), np.uint8)
        memory, sizes = np.empty(_BYTES_AT_ONCE, np.uint8), np.empty(len(paths), np.int64)
        count, start = read_whole(names, SMALL_FILE_BYTES, memory, sizes), 0
        for size in sizes[:count].tolist():
            yield None if size < 0 else memory[start : start + size].tobytes()
            start += max(size, 0)
        paths = paths[count:]
    yield from [None] * len(paths)


def fingerprint_files(files: Sequence[File]) -> Fingerprint:
    """Identifies files by their order, their sizes and some of their bytes, wherever they lie."""
    state = hashlib.sha256(repr([file.size for file in files]).encode())
    for position in spread(len(files), _FILES_PROBED):
        state.update(b"".join(files[position].probes()))
    total = sum(file.size for file in files)
    return {"count": len(files), "bytes": total, "content": state.hexdigest()[:16]}


def probe_files(count: int, path_of: Callable[[int], str]) -> Fingerprint:
    """`fingerprint_files` of a few of the files of a data set with too many to open them all."""
    files = []
    for position in spread(count, _FILES_PROBED):
        with contextlib.suppress(DataError):  # It is reported when its sample is read.
            files.append(File(path_of(position)))
    return fingerprint_files(files)


class reading:  # noqa: N801  (used like a function, as `contextlib.suppress` is)
    """Turn the operating system's errors about `path` into `DataError`.

    A generator would, on Python 3.13, leave its callers' frames in a cycle with the error.
    """

    def __init__(self, path: PathLike) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError):
            raise _unreadable(error, self._path) from error


def missing_file(path: PathLike) -> MissingFileError:
    """The error for a path at which there is nothing."""
    return MissingFileError("There is no such file or folder. Check the path.", path)


def too_large(path: PathLike, size: int, most: int) -> DataError:
    """The error for a file over its limit."""
    return DataError(f"The file has {size:,} bytes; the limit is {most:,}.", path)


def _unreadable(error: OSError, path: PathLike) -> DataError:
    if isinstance(error, FileNotFoundError):
        return missing_file(path)
    return DataError(f"It cannot be read: {error.strerror or error}.", path)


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

    def get(self, stamp: tuple[str, int, int]) -> _Handle:
        with self._lock:
            if stamp in self._handles:
                self._handles.move_to_end(stamp)
                return self._handles[stamp]
        handle = _Handle(stamp[0])
        with self._lock:
            self._handles[stamp] = handle
            if len(self._handles) > MOST_OPEN_FILES:
                self._handles.popitem(last=False)
        return handle


_open_files = _OpenFiles()
