"""Decompression and checksums of chunks. All of it runs without the GIL.

Each function takes and returns uint8 arrays, and raises `CodecError` for damaged input.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import deflate
import numpy as np

from headrace.base.types import Array
from headrace.formats.codecs import libdeflate
from headrace.jit.decorators import jit

_FLETCHER_MODULUS = 65535
# The second sum of this many 16-bit words still fits in int64.
_FLETCHER_WORDS = 1 << 16
_LZF_LONGEST_LITERAL = 32
_LZF_EXTENDED_LENGTH = 7


class CodecError(Exception):
    """The bytes are not what the codec wrote. The caller knows which file to name."""


def inflate(data: Array, most: int, *, gzip: bool = False) -> Array:
    """Decompress a zlib (or gzip) stream to at most `most` bytes, verifying its checksum."""
    decompress: Any = deflate.gzip_decompress if gzip else deflate.zlib_decompress
    try:
        return np.frombuffer(decompress(data.data, most), np.uint8)
    except (deflate.DeflateError, ValueError) as error:
        raise CodecError("it does not inflate") from error


def inflate_many(streams: Sequence[Array], most: int) -> list[Array | None]:
    """Inflate many streams in one release of the GIL. One that gives None is left to `inflate`."""
    sizes = np.full(len(streams), -1, np.intp)
    outputs = [np.empty(most, np.uint8) for _ in streams]
    if libdeflate.IS_LINKED and streams:
        pairs = zip(streams, outputs, strict=True)
        table = [(stream.ctypes.data, len(stream), out.ctypes.data) for stream, out in pairs]
        _inflate_each(np.array(table), most, sizes)
    return [out[:n] if n >= 0 else None for out, n in zip(outputs, sizes.tolist(), strict=True)]


def unshuffle(data: Array, width: int) -> Array:
    """Undo the byte shuffle of values `width` bytes wide. Bytes left over stay at the end."""
    count = len(data) // max(width, 1)
    if width <= 1 or count <= 1:
        return data
    out = np.empty(len(data), np.uint8)
    planes = _read_only(data[: count * width].reshape(width, count))
    if width in (2, 4, 8) and np.little_endian:
        _join_planes(planes, out[: count * width].view(f"u{width}"))
    else:
        out[: count * width].reshape(count, width)[...] = planes.T
    out[count * width :] = data[count * width :]
    return out


def strip_fletcher32(data: Array) -> Array:
    """Verify and remove the checksum that HDF5 appends."""
    if len(data) < 4:
        raise CodecError("it is too short for a checksum")
    sums = _fletcher32(_read_only(data[:-4]))
    # HDF5 before 1.6.3 swapped the bytes of each half.
    stored = [tuple(data[-4:].copy().view(form) % _FLETCHER_MODULUS) for form in ("<u2", ">u2")]
    if sums not in stored:
        raise CodecError("its checksum is wrong")
    return data[:-4]


def lzf_decompress(data: Array, most: int) -> Array:
    """Decompress an LZF stream, as h5py's filter writes it, to at most `most` bytes."""
    out = np.empty(most, np.uint8)
    size = _lzf(_read_only(data), out)
    if size < 0:
        raise CodecError("it is not valid LZF")
    return out[:size]


def _read_only(array: Array) -> Array:
    """A read-only view, so that kernels are compiled for one kind of input."""
    view = array.view()
    view.flags.writeable = False
    return view


@jit
def _inflate_each(table: Array, most: int, sizes: Array) -> None:
    decompressor = libdeflate.alloc_decompressor()
    if not decompressor:
        return
    for row in range(len(table)):
        address, size, out = table[row]
        if libdeflate.zlib_decompress(
            decompressor, address, size, out, most, sizes[row:].ctypes.data
        ):
            sizes[row] = -1
    libdeflate.free_decompressor(decompressor)


@jit
def _join_planes(planes: Array, out: Array) -> None:
    width = planes.shape[0]
    if width == 2:
        for i in range(out.shape[0]):
            out[i] = np.uint16(planes[0, i]) | np.uint16(planes[1, i]) << 8
        return
    for first in range(0, width, 4):
        a, b, c, d = planes[first], planes[first + 1], planes[first + 2], planes[first + 3]
        if first == 0:
            for i in range(out.shape[0]):
                out[i] = _word(a[i], b[i], c[i], d[i])
        else:
            for i in range(out.shape[0]):
                out[i] |= np.uint64(_word(a[i], b[i], c[i], d[i])) << np.uint64(32)


@jit(inline=True)
def _word(a: Any, b: Any, c: Any, d: Any) -> Any:
    return np.uint32(np.uint32(a) | np.uint32(b) << 8 | np.uint32(c) << 16 | np.uint32(d) << 24)


@jit
def _fletcher32(data: Array) -> tuple[int, int]:
    first = second = 0
    words = data.shape[0] // 2
    for start in range(0, words, _FLETCHER_WORDS):
        count = min(_FLETCHER_WORDS, words - start)
        block = data[2 * start : 2 * (start + count)]
        total = weighted = 0
        for i in range(count):
            word: Any = np.int64(block[2 * i]) << 8 | np.int64(block[2 * i + 1])
            total += word
            weighted += word * (count - i)
        second = (second + first * count + weighted) % _FLETCHER_MODULUS
        first = (first + total) % _FLETCHER_MODULUS
    if data.shape[0] % 2:
        first = (first + (int(data[-1]) << 8)) % _FLETCHER_MODULUS
        second = (second + first) % _FLETCHER_MODULUS
    return first, second


@jit
def _lzf(data: Array, out: Array) -> int:
    """The number of bytes written, or -1 if the stream is invalid."""
    read = written = 0
    end, room = data.shape[0], out.shape[0]
    while read < end:
        control: Any = np.int64(data[read])
        read += 1
        if control < _LZF_LONGEST_LITERAL:
            length = control + 1
            if read + length > end or written + length > room:
                return -1
            for i in range(length):
                out[np.uintp(written + i)] = data[np.uintp(read + i)]
            read += length
        else:
            length = control >> 5
            if length == _LZF_EXTENDED_LENGTH and read < end:
                length += data[read]
                read += 1
            if read >= end:
                return -1
            earlier = written - ((control & 0x1F) << 8) - data[read] - 1
            read += 1
            length += 2
            if earlier < 0 or written + length > room:
                return -1
            if earlier == written - 1:
                out[written : written + length] = out[earlier]
            else:
                for i in range(length):
                    out[np.uintp(written + i)] = out[np.uintp(earlier + i)]
        written += length
    return written
