"""The LZ4 frame format, for use inside kernels.

A recording has hundreds of small frames. A library would give up the GIL for each of them, and
could wait 5 ms to get it back every time.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import lean_jit
from headrace.jit.words import put_uint64, read_u16, read_u32, uint64_at, unsigned

DAMAGED = -1
NO_ROOM = -2

_MAGIC = 0x184D2204
_SHORTEST_FRAME = 11
_VERSION_AND_DICTIONARY, _VERSION_1 = 0b11000011, 0b01000000
_BLOCK_CHECKSUMS, _CONTENT_SIZE, _CONTENT_CHECKSUM = 0b10000, 0b1000, 0b100
_STORED = 1 << 31
_MORE = 15  # A length of 15 goes on in the following bytes.
_SHORTEST_MATCH = 4
_COPY_BYTES = 16

_PRIME_1, _PRIME_2, _PRIME_3 = 2654435761, 2246822519, 3266489917
_PRIME_4, _PRIME_5 = 668265263, 374761393


@lean_jit
def decompress_frame(frame: Array, out: Array) -> int:
    """Decode a uint8 frame and verify its checksums; returns the size, `DAMAGED` or `NO_ROOM`.

    `out` needs `_COPY_BYTES` to spare.
    """
    if len(frame) < _SHORTEST_FRAME or read_u32(frame, 0) != _MAGIC:
        return DAMAGED
    flags = frame[4]
    position = 14 if flags & _CONTENT_SIZE else 6
    if flags & _VERSION_AND_DICTIONARY != _VERSION_1 or position >= len(frame):
        return DAMAGED
    if frame[position] != (_xxhash32(frame[4:position]) >> 8) & 0xFF:
        return DAMAGED
    position += 1
    checksum_bytes = 4 if flags & _BLOCK_CHECKSUMS else 0
    size = 0
    while True:
        if position + 4 > len(frame):
            return DAMAGED
        head = read_u32(frame, position)
        position += 4
        if head == 0:
            break
        end = position + (head & (_STORED - 1))
        if end + checksum_bytes > len(frame):
            return DAMAGED
        block = frame[position:end]
        if checksum_bytes and read_u32(frame, end) != _xxhash32(block):
            return DAMAGED
        if head & _STORED:
            size = copy_bytes(block, 0, len(block), out, size)
        else:
            size = _decompress_block(block, out, size)
        if size < 0:
            return size
        position = end + checksum_bytes
    if flags & _CONTENT_CHECKSUM and (
        position + 4 > len(frame) or read_u32(frame, position) != _xxhash32(out[:size])
    ):
        return DAMAGED
    return size


@lean_jit(inline=True)
def copy_bytes(block: Array, position: int, count: int, out: Array, size: int) -> int:
    """Append `count` bytes to the `size` in `out`; returns the new size, or `NO_ROOM`."""
    if size + count > len(out):
        return NO_ROOM
    for step in range(count):
        out[unsigned(size + step)] = block[unsigned(position + step)]
    return size + count


@lean_jit(inline=True)
def _copy_chunk(source: Array, position: int, out: Array, size: int) -> None:
    """Copy `_COPY_BYTES`, which is quicker than copying just the few that are wanted."""
    first, second = uint64_at(source, position), uint64_at(source, position + 8)
    put_uint64(out, size, first)
    put_uint64(out, size + 8, second)


@lean_jit(inline=True)
def _extended(length: int, block: Array, position: int) -> tuple[int, int]:
    """A length with the bytes that continue it, and the position after them."""
    while position < len(block):
        length += block[unsigned(position)]
        position += 1
        if block[unsigned(position - 1)] < 0xFF:
            break
    return length, position


@lean_jit
def _decompress_block(block: Array, out: Array, size: int) -> int:
    """Append to the `size` bytes in `out`, to which matches may refer; returns the new size."""
    position, end, limit = 0, len(block), len(out) - _COPY_BYTES
    while position < end:
        token: Any = np.int64(block[unsigned(position)])
        position += 1
        literals, length = token >> 4, token & _MORE
        if literals < _MORE and position + _COPY_BYTES <= end and size <= limit:
            _copy_chunk(block, position, out, size)
            position, size = position + literals, size + literals
        else:
            if literals == _MORE:
                literals, position = _extended(literals, block, position)
            if position + literals > end:
                return DAMAGED
            size = copy_bytes(block, position, literals, out, size)
            position += literals
            if size < 0 or position == end:
                return size
            if position + 2 > end:
                return DAMAGED
        distance = read_u16(block, position)
        position += 2
        if length == _MORE:
            length, position = _extended(length, block, position)
        stop = size + length + _SHORTEST_MATCH
        if distance == 0 or distance > size:
            return DAMAGED
        if stop > limit:
            return NO_ROOM
        # A match may overlap what it writes, so each step keeps only bytes that were final.
        step = min(distance, _COPY_BYTES)
        while size < stop:
            _copy_chunk(out, size - distance, out, size)
            size += step
        size = stop
    return DAMAGED


@lean_jit(inline=True)
def _mixed(state: Any, value: Any, rotation: int, prime: int) -> Any:
    total = np.uint32(state + value)
    rotated = np.uint32(total << np.uint32(rotation)) | np.uint32(total >> np.uint32(32 - rotation))
    return np.int64(np.uint32(rotated * np.uint32(prime)))


@lean_jit
def _xxhash32(data: Array) -> int:
    """XXH32 with a seed of zero."""
    size = len(data)
    stripes_end, words_end = size - size % 16, size - size % 4
    state = _PRIME_5
    if stripes_end:
        a, b, c, d = _PRIME_1 + _PRIME_2, _PRIME_2, 0, -_PRIME_1
        for offset in range(0, stripes_end, 16):
            a = _mixed(a, read_u32(data, offset) * _PRIME_2, 13, _PRIME_1)
            b = _mixed(b, read_u32(data, offset + 4) * _PRIME_2, 13, _PRIME_1)
            c = _mixed(c, read_u32(data, offset + 8) * _PRIME_2, 13, _PRIME_1)
            d = _mixed(d, read_u32(data, offset + 12) * _PRIME_2, 13, _PRIME_1)
        state = _mixed(a, 0, 1, 1) + _mixed(b, 0, 7, 1) + _mixed(c, 0, 12, 1) + _mixed(d, 0, 18, 1)
    state = (state + size) & 0xFFFFFFFF
    for offset in range(stripes_end, words_end, 4):
        state = _mixed(state, read_u32(data, offset) * _PRIME_3, 17, _PRIME_4)
    for offset in range(words_end, size):
        state = _mixed(state, np.int64(data[offset]) * _PRIME_5, 11, _PRIME_1)
    state = ((state ^ (state >> 15)) * _PRIME_2) & 0xFFFFFFFF
    state = ((state ^ (state >> 13)) * _PRIME_3) & 0xFFFFFFFF
    return state ^ (state >> 16)
