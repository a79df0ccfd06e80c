"""From the coded bytes to each block's coefficients. For use inside kernels only.

An *entry* says what a code means: the bits that it and its value take, how far it moves along
the block, and the mask of its value.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.images.formats.jpeg_region.header import LONGEST_CODE
from headrace.jit.decorators import helper, inline_helper
from headrace.jit.intrinsics import byte_swapped
from headrace.jit.words import put_uint64, uint64_at

SIDE = 8
COEFFICIENTS = SIDE * SIDE
# A block can run this far past the end of the stream before that is noticed.
STREAM_MARGIN = 512

# A table is an entry for each value of the next bits; then each code's entry and its upper bound.
_LOOKUP_BITS = 11
_ENTRIES = 1 << _LOOKUP_BITS
_BOUNDS = _ENTRIES + 257
TABLE_LENGTH = _BOUNDS + 257

_TAKEN, _STEP_SHIFT, _MASK_SHIFT = 0x3F, 8, 16
_END_OF_BLOCK, _SIXTEEN_ZEROS = 2 * COEFFICIENTS, 0xF0
# A block ends at `COEFFICIENTS` or from `_END_OF_BLOCK` on. This ends it between the two.
_NO_SUCH_CODE = COEFFICIENTS << _STEP_SHIFT | 1
_END_MARKER = 0xD9
_ONES, _HIGH_BITS = 0x0101010101010101, 0x8080808080808080 - 2**64


def _zigzag() -> Array:
    """Where each coefficient lies in its block. Steps beyond the last lead to a spare place."""
    y, x = np.divmod(np.arange(COEFFICIENTS), SIDE)
    order = np.lexsort((np.where((y + x) % 2, y, x), y + x))
    return np.pad(order, (0, _END_OF_BLOCK), constant_values=COEFFICIENTS).astype(np.uint8)


ZIGZAG = _zigzag()


@helper
def unstuff(data: Array, position: int, stream: Array) -> int:
    """Copy the coded bytes without the zero after each 0xFF; returns their number.

    That is 0 if anything but the image's end marker follows them.
    """
    size = 0
    while position + 1 < len(data):
        if position + 8 <= len(data):
            word = uint64_at(data, position)
            if (~np.int64(word) - _ONES) & np.int64(word) & _HIGH_BITS == 0:  # No byte is 0xFF.
                put_uint64(stream, size, word)
                position, size = position + 8, size + 8
                continue
        stream[size] = data[position]
        if data[position] == 0xFF:
            if data[position + 1]:
                return size if data[position + 1] == _END_MARKER else 0
            position += 1
        position, size = position + 1, size + 1
    return 0


@helper
def build_table(data: Array, start: int, is_dc: bool, table: Array) -> bool:
    """Fill the int32 `table` from the counts and symbols at `start`; False if they are invalid."""
    number = code = filled = 0
    for length in range(1, LONGEST_CODE + 1):
        for _ in range(data[start + length - 1]):
            symbol = np.int64(data[start + LONGEST_CODE + number])
            size, zeros = symbol & 0xF, symbol >> 4
            code += 1 << (LONGEST_CODE - length)
            if code >> LONGEST_CODE or (is_dc and zeros):
                return False
            step = zeros + 1 if is_dc or size or symbol == _SIXTEEN_ZEROS else _END_OF_BLOCK
            entry = length + size | step << _STEP_SHIFT | ((1 << size) - 1) << _MASK_SHIFT
            table[_ENTRIES + number], table[_BOUNDS + number] = entry, code
            while filled << (LONGEST_CODE - _LOOKUP_BITS) < code:
                # For long codes, it takes no bits and says where to start searching.
                table[filled] = entry if length <= _LOOKUP_BITS else number << _MASK_SHIFT
                filled += 1
            number += 1
    table[_ENTRIES + number], table[_BOUNDS + number] = _NO_SUCH_CODE, 1 << LONGEST_CODE
    while filled < _ENTRIES:
        table[filled] = _NO_SUCH_CODE
        filled += 1
    return True


@inline_helper
def read_block(stream: Array, reader: Any, dc: Array, ac: Array, block: Array) -> tuple[Any, bool]:
    """Set a block's coefficients that are not zero, the first as its difference from the last.

    Returns the reader after it, and whether its codes were valid.

    Args:
        reader: The next byte's position, the bits in hand from the highest on, and their count.
    """
    reader, done, block[0] = _read_code(stream, reader, dc)
    is_valid = done == 1
    while done < COEFFICIENTS:
        reader, step, value = _read_code(stream, reader, ac)
        done += step
        block[ZIGZAG[np.uintp(done - 1)]] = value
    return reader, is_valid & ((done == COEFFICIENTS) | (done >= _END_OF_BLOCK))


@inline_helper
def refilled(stream: Array, reader: Any) -> Any:
    """The reader with at least 56 bits in hand."""
    position, bits, count = reader
    bits |= np.int64(byte_swapped(uint64_at(stream, position)) >> np.uint64(count))
    return position + ((63 - count) >> 3), bits, count | 56


@inline_helper
def _read_code(stream: Array, reader: Any, table: Array) -> tuple[Any, Any, Any]:
    # The last code left enough bits for this look-up, so it need not wait for the new ones.
    entry = np.int64(table[_highest(reader[1], _LOOKUP_BITS)])
    position, bits, count = refilled(stream, reader)
    if entry & _TAKEN == 0:
        number = entry >> _MASK_SHIFT
        while np.int64(_highest(bits, LONGEST_CODE)) >= table[np.uintp(_BOUNDS + number)]:
            number += 1
        entry = np.int64(table[np.uintp(_ENTRIES + number)])
    taken, mask = entry & _TAKEN, entry >> _MASK_SHIFT
    value = np.int64(_highest(bits, taken)) & mask
    value -= mask & ((2 * value - mask) >> 63)  # The lower half stands for negative values.
    return (position, bits << taken, count - taken), (entry >> _STEP_SHIFT) & 0xFF, value


@inline_helper
def _highest(bits: Any, count: Any) -> Any:
    return np.uint64(bits) >> np.uint64(64 - count)
