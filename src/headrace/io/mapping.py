"""Read-only memory maps. Python's own would each hold a file descriptor open."""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref

import numpy as np

from headrace.base.types import Array

_MAP_FIXED = 0x10  # On Linux, macOS and the BSDs.

_mappings: weakref.WeakValueDictionary[int, _Mapping] = weakref.WeakValueDictionary()
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


def map_range(descriptor: int, offset: int, size: int, owner: object) -> Array:
    """uint8 (size,) on a file's pages, which are unmapped when the last view of it dies."""
    return np.asarray(_Mapping(descriptor, offset, size, owner))


def map_again(descriptor: int, owner: object) -> None:
    """Put the pages of `descriptor` behind `owner`'s mappings, where a stale one's would crash."""
    for reference in _mappings.valuerefs():
        if (mapping := reference()) is not None and mapping.owner == owner:
            mapping.map(descriptor)


class _Mapping:
    _address = -1

    def __init__(self, descriptor: int, offset: int, size: int, owner: object) -> None:
        lead = offset % mmap.ALLOCATIONGRANULARITY
        self.owner = owner
        self._start, self._length = offset - lead, lead + size
        self._unmap = _libc.munmap  # Module globals may be gone when `__del__` runs at exit.
        self.map(descriptor)
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (self._address + lead, True),
        }
        _mappings[self._address] = self

    def map(self, descriptor: int) -> None:
        place, fixed = (None, 0) if self._address == -1 else (self._address, _MAP_FIXED)
        flags = mmap.MAP_SHARED | fixed
        address = _libc.mmap(place, self._length, mmap.PROT_READ, flags, descriptor, self._start)
        if address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self._address = address

    def __del__(self) -> None:
        if self._address != -1:
            self._unmap(self._address, self._length)
