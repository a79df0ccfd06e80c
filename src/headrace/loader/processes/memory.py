"""Memory that processes share. It has no name, so nothing is left of it after a crash."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import mmap
import os
import tempfile
import weakref
from typing import NamedTuple

import numpy as np

from headrace.base.mapping import Mapping, free_pages
from headrace.base.types import Array

_CLOSE_ON_EXEC = 1


class SharedFile:
    """A file in memory, which the size of /dev/shm does not limit, or else an unlinked one."""

    def __init__(self) -> None:
        self.descriptor = _anonymous_file()
        weakref.finalize(self, os.close, self.descriptor)


class Extent(NamedTuple):
    """Where a block lies in its shared file, in bytes."""

    offset: int
    size: int


class Arena:
    """Blocks of one shared file, for a pool. A block's pages are freed when it is dropped."""

    def __init__(self) -> None:
        self.file = SharedFile()
        self._end = 0
        self._extents: dict[int, Extent] = {}
        self._free: dict[int, list[int]] = collections.defaultdict(list)

    def new_block(self, size: int) -> Array:
        """uint8 (size,) that starts on a page."""
        # The file is sparse, so rounding up takes no memory, and makes it likely to be reused.
        room = max(mmap.ALLOCATIONGRANULARITY, 1 << (size - 1).bit_length())
        if self._free[room]:
            offset = self._free[room].pop()
        else:
            offset, self._end = self._end, self._end + room
            os.ftruncate(self.file.descriptor, self._end)
        mapping = Mapping(self.file.descriptor, offset, size, "r+")
        self._extents[mapping.address] = Extent(offset, size)
        release = functools.partial(self._release, mapping.address, room, os.getpid())
        mapping.before_unmapping.append(release)
        return np.asarray(mapping)

    def extent_of(self, array: Array) -> Extent | None:
        """The block at whose start an array lies. An empty array has none."""
        return self._extents[array.ctypes.data] if array.size else None

    def _release(self, address: int, room: int, process: int) -> None:
        with contextlib.suppress(TypeError, AttributeError):  # Modules may be gone at exit.
            if process == os.getpid():  # A forked child must not free its parent's batches.
                extent = self._extents.pop(address)
                free_pages(address, extent.size)
                self._free[room].append(extent.offset)


def _anonymous_file() -> int:
    with contextlib.suppress(AttributeError):
        # Not `os.memfd_create`, which conda's builds of Python lack.
        descriptor: int = ctypes.CDLL(None).memfd_create(b"headrace", _CLOSE_ON_EXEC)
        if descriptor >= 0:
            return descriptor
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
