"""Read-only memory maps. Python's own would each hold a file descriptor open."""

from __future__ import annotations

import ctypes
import mmap
import os

import numpy as np

from headrace.base.types import Array

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


def map_range(descriptor: int, offset: int, size: int) -> Array:
    """uint8 (size,) on a file's pages, which are unmapped when the last view of it dies."""
    return np.asarray(_Mapping(descriptor, offset, size))


class _Mapping:
    _address = -1

    def __init__(self, descriptor: int, offset: int, size: int) -> None:
        lead = offset % mmap.ALLOCATIONGRANULARITY
        self._length = lead + size
        self._unmap = _libc.munmap  # Module globals may be gone when `__del__` runs at exit.
        self._address = _libc.mmap(
            None, self._length, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, offset - lead
        )
        if self._address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (self._address + lead, True),
        }

    def __del__(self) -> None:
        if self._address != -1:
            self._unmap(self._address, self._length)
