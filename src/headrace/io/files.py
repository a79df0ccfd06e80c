"""Byte ranges of input files. Every read of user data goes through here."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import os
import tempfile
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import BinaryIO, TypeVar, cast

import numpy as np

from headrace.base.errors import damaged, ignoring_damage
from headrace.base.fingerprint import spread
from headrace.base.types import Array, Fingerprint, PathLike
from headrace.core.fetch import held
from headrace.io.errors import MissingFileError as MissingFileError
from headrace.io.local import LocalFile, probe_spans, read_local_file
from headrace.io.remote.addresses import is_remote
from headrace.io.remote.file import BYTES_AT_ONCE, RemoteFile, read_remote_file
from headrace.io.remote.ranges import split
from headrace.io.stream import BufferedStream, Stream

T = TypeVar("T")

SMALL_FILE_BYTES = 1 << 19

# Below this, setting a mapping up and tearing it down costs more than copying.
_SMALLEST_MAPPED_BYTES = 1 << 19
_SMALL_FILES_BYTES = 6 * SMALL_FILE_BYTES
_FILES_PROBED = 16


class File:
    """A local or remote file, or a range of one, as it was when first seen.

    It is picklable, and any thread may read it. Each read checks that the file has not changed,
    so offsets learnt from its header stay true.

    Attributes:
        path: Absolute. A part's is its file's, a slash and its name, which no library can open.
        size: In bytes.
        modified: Its date in nanoseconds, or a remote file's version number.
        is_remote: Whether each read waits for a network.
        is_part: Whether it came from `part`.
    """

    __slots__ = ("_probes", "_start", "_whole", "is_part", "is_remote", "modified", "path", "size")

    def __init__(self, path: PathLike) -> None:
        self._whole = whole = RemoteFile(path) if is_remote(path) else LocalFile(path)
        self.path: str = whole.path
        self.size, self.modified = whole.size, whole.modified
        self.is_remote, self.is_part = isinstance(whole, RemoteFile), False
        self._start = 0
        self._probes: list[bytes] = []

    def __repr__(self) -> str:
        return f"File({self.path!r})"

    @property
    def name(self) -> str:
        """The last part of the path."""
        return os.path.basename(self.path)

    @property
    def stamp(self) -> tuple[object, ...]:
        """A value that changes whenever the file does, for the keys of caches and saved indexes."""
        stamp = self._whole.stamp
        return (*stamp, self.path, self._start, self.size) if self.is_part else stamp

    @property
    def changed(self) -> int:
        """A local file's change time in nanoseconds, which is equal on every node; else 0."""
        return self._whole.changed if isinstance(self._whole, LocalFile) else 0

    def part(self, offset: int, size: int, name: str) -> File:
        """A range of bytes as a file of its own, such as a member of an uncompressed archive."""
        self.require(offset, size, f"member {name!r}")
        part = copy.copy(self)
        part.path = type(self.path)(f"{self.path}/{name}")  # A `Url` stays one.
        part.size, part.is_part, part._start, part._probes = size, True, self._start + offset, []
        return part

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
        self._whole.read_into(self._start + offset, out.reshape(-1).view(np.uint8))

    def read_many(self, offsets: Array, out: Array, positions: Array | None = None) -> None:
        """Fill each row of a C-contiguous (n, ...) array with the bytes from its offset on.

        `positions` names the rows to fill, if not all.
        Unlike a loop over `read_into`, it does not queue for the GIL again after every row.
        """
        positions = np.arange(len(out)) if positions is None else positions
        if not out.flags.c_contiguous or len(offsets) != len(positions):
            raise ValueError("Reading needs a C-contiguous array with one row for each offset.")
        if out.size and len(offsets):
            rows = out.reshape(len(out), -1).view(np.uint8)
            offsets = np.ascontiguousarray(offsets, np.int64)
            first = int(offsets.min())
            self.require(first, int(offsets.max()) + rows.shape[1] - first)
            self._whole.read_many(offsets + self._start, rows, positions)

    def read_ranges(self, spans: Sequence[tuple[int, int]]) -> list[Array]:
        """A uint8 array for each (start, stop). Neighbours may share memory."""
        if isinstance(self._whole, RemoteFile):
            for start, stop in spans:
                self.require(start, stop - start)
            return self._whole.read_ranges([(self._start + a, self._start + b) for a, b in spans])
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
        if mapped and size >= _SMALLEST_MAPPED_BYTES and isinstance(self._whole, LocalFile):
            self.require(offset, size)
            if (pages := self._whole.mapped(self._start + offset, size)) is not None:
                return pages
        data = self.read(offset, size)
        data.flags.writeable = False
        return data

    def with_descriptor(self, function: Callable[[int, int], T]) -> T:
        """`function(descriptor, offset of this file's first byte)`, for a local file."""
        whole = cast("LocalFile", self._whole)
        return whole.use(0, lambda descriptor: function(descriptor, self._start))

    def origin(self) -> tuple[Hashable, int]:
        """The stamp of the whole file, and the offset in it of this one's first byte."""
        return self._whole.stamp, self._start

    def verify(self, end: int) -> None:
        """Check that the bytes up to `end` are still there, before a mapping is used again."""
        if isinstance(self._whole, LocalFile):
            self._whole.verify(self._start + end)

    def open(self) -> BinaryIO:
        """A new seekable file object, for libraries that want one. Use it in `with`."""
        if self.is_remote or self.is_part:
            return cast("BinaryIO", Stream(self))
        self.verify(self.size)
        return cast("BinaryIO", BufferedStream(Stream(self)))

    @contextlib.contextmanager
    def on_disk(self, start: int, stop: int) -> Iterator[tuple[str, int]]:
        """For libraries that want a name: a local file with these bytes, and their offset in it."""
        if isinstance(self._whole, LocalFile):
            self._whole.verify_path(self._start + self.size)
            yield self._whole.path, self._start + start
            return
        with tempfile.NamedTemporaryFile(prefix="headrace-") as local:
            for span in split([(start, stop)], BYTES_AT_ONCE):
                local.write(self.read_ranges([span])[0].data)
            local.flush()
            yield local.name, 0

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
        if isinstance(self._whole, LocalFile) and not self.is_part:
            return self._whole.probes()
        if not self._probes:
            self._probes = [data.tobytes() for data in self.read_ranges(probe_spans(self.size))]
        return self._probes


def read_file(path: PathLike, most: int) -> bytes:
    """All of a file that is read in one go, such as an image; refused above `most` bytes."""
    for fetch in held.fetches.get(os.fspath(path), ()):
        if isinstance(data := fetch.result().data, bytes) and len(data) <= most:
            return data
    if is_remote(path):
        return read_remote_file(path, most)
    return read_local_file(path, most)


def read_small_files(paths: Sequence[str]) -> Iterator[bytes | None]:
    """Each file's bytes, read many at a time, so as not to queue for the GIL again and again.

    One that is remote, fetched ahead, unreadable or over `SMALL_FILE_BYTES` gives None:
    `read_file` it.
    """
    from headrace.io.pread import read_whole  # Numba is slow to import.

    while paths and not (is_remote(paths[0]) or paths[0] in held.fetches):
        names = np.frombuffer(os.fsencode("\0".join(paths) + "\0"), np.uint8)
        memory, sizes = np.empty(_SMALL_FILES_BYTES, np.uint8), np.empty(len(paths), np.int64)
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
        with ignoring_damage():  # It is reported when its sample is read.
            files.append(File(path_of(position)))
    return fingerprint_files(files)
