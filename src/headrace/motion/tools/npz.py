"""Deflated `.npz` files, written several times faster than `np.savez_compressed` writes them."""

from __future__ import annotations

import struct

import numpy as np

from headrace.base.errors import import_extra
from headrace.base.types import Arrays
from headrace.formats.arrays.npy import npy_header

# The records of a zip archive, after PKWARE's APPNOTE.TXT, 4.3.7, 4.3.12 and 4.3.16.
_ENTRY = struct.Struct("<HHHHHIIIHH")
_DIRECTORY_TAIL = struct.Struct("<HHHII")
_END = struct.Struct("<HHHHIIH")
_VERSION, _DEFLATED = 20, 8
# 1 January 1980, so that equal arrays give equal files.
_DATE = 1 << 5 | 1
# On rasters, ISA-L's level 1 is ten times as fast as libdeflate's, for files a tenth larger.
_LEVEL = 1
_RAW_DEFLATE = -15


def npz_bytes(arrays: Arrays, comment: bytes) -> bytes:
    """An archive of C-contiguous arrays, under 4 GB in all, whose last bytes are `comment`."""
    zlib = import_extra("isal.isal_zlib", "motion")
    body, directory = bytearray(), bytearray()
    for key, array in arrays.items():
        name, header = f"{key}.npy".encode(), npy_header(array.dtype, array.shape)
        values = array.reshape(-1).view(np.uint8)
        compressor = zlib.compressobj(_LEVEL, wbits=_RAW_DEFLATE)
        packed = compressor.compress(header) + compressor.compress(values) + compressor.flush()
        sizes = (zlib.crc32(values, zlib.crc32(header)), len(packed), len(header) + len(values))
        entry = _ENTRY.pack(_VERSION, 0, _DEFLATED, 0, _DATE, *sizes, len(name), 0)
        directory += b"PK\1\2" + _VERSION.to_bytes(2, "little") + entry
        directory += _DIRECTORY_TAIL.pack(0, 0, 0, 0, len(body)) + name
        body += b"PK\3\4" + entry + name + packed
    end = _END.pack(0, 0, len(arrays), len(arrays), len(directory), len(body), len(comment))
    return b"".join([body, directory, b"PK\5\6", end, comment])
