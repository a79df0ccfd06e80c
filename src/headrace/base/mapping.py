"""Memory maps. Python's own would each hold a file descriptor open."""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref
from collections.abc import Callable

import numpy as np

from headrace.base.types import Array

_MAP_FIXED = 0x10  # On Linux, macOS and the BSDs.

_owned: weakref.WeakValueDictionary[int, Mapping] = weakref.WeakValueDictionary()
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def map_range(
    descriptor: int, offset: int, size: int, mode: str = "r", owner: object = None
) -> Array:
    """uint8 (size,) on a file's pages, which are unmapped when the last view of it dies.

    Args:
        mode: As for `numpy.memmap`: "r" to read, "r+" to write, or "c" to copy on writing.
        owner: By which `map_again` finds the mapping.
    """
    mapping = Mapping(descriptor, offset, size, mode)
    if owner is not None:
        mapping.owner, _owned[mapping.address] = owner, mapping
    return np.asarray(mapping)


def map_again(descriptor: int, owner: object) -> None:
    """Put the pages of `descriptor` behind `owner`'s mappings, where a stale one's would crash."""
    for reference in _owned.valuerefs():
        if (mapping := reference()) is not None and mapping.owner == owner:
            mapping.map(descriptor)


class Mapping:
    """What `numpy.asarray` makes such an array from.

    Attributes:
        before_unmapping: Called in turn, on whichever thread drops the last view.
    """

    address = -1
    owner: object = None

    def __init__(self, descriptor: int, offset: int, size: int, mode: str) -> None:
        lead = offset % mmap.ALLOCATIONGRANULARITY
        self.before_unmapping: list[Callable[[], object]] = []
        self._start, self._length = offset - lead, lead + size
        self._unmap = _libc.munmap  # Module globals may be gone when `__del__` runs at exit.
        self._access = mmap.PROT_READ | (0 if mode == "r" else mmap.PROT_WRITE)
        self._sharing = mmap.MAP_PRIVATE if mode == "c" else mmap.MAP_SHARED
        self.map(descriptor)
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (self.address + lead, mode == "r"),
        }

    def map(self, descriptor: int) -> None:
        """Map this file's pages, in the place of any that are mapped now."""
        place, fixed = (None, 0) if self.address == -1 else (self.address, _MAP_FIXED)
        flags = self._sharing | fixed
        address = _libc.mmap(place, self._length, self._access, flags, descriptor, self._start)
        if address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self.address = address

    def __del__(self) -> None:
        if self.address != -1:
            while self.before_unmapping:
                self.before_unmapping.pop()()
            self._unmap(self.address, self._length)


def free_pages(address: int, size: int) -> None:
    """Give the pages of a writable mapping back to the system, in every process, if it can."""
    if hasattr(mmap, "MADV_REMOVE"):
        _libc.madvise(address, size, mmap.MADV_REMOVE)
