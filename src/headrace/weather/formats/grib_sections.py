"""Checks the section lengths of GRIB messages. ecCodes may hang or crash if they are wrong."""

from __future__ import annotations

import os
from typing import BinaryIO

_MAGIC, _END = b"GRIB", b"7777"
_SEARCHED_BYTES = 4096
_HEAD_BYTES = {1: 8, 2: 16}
# Edition 1 counts longer messages in another unit.
_LONGEST_IN_EDITION_1 = 1 << 23
_HAS_GRID, _HAS_BITMAP = 0x80, 0x40
# In edition 1, the bytes that each section has at least.
_PRODUCT_HEAD, _GRID_HEAD, _BITMAP_HEAD, _DATA_HEAD = 28, 26, 6, 11
_GRID, _PACKING, _DATA = 3, 5, 7
# In edition 2, the sections that may follow each one. A message can hold several fields.
_FOLLOWING = {0: (1,), 1: (2, 3), 2: (3,), 3: (4,), 4: (5,), 5: (6,), 6: (7,), 7: (2, 3, 4)}
_SHORTEST_SECTION = 5


def check_messages(stream: BinaryIO) -> None:
    """Raise `ValueError` unless the sections of every message fill it exactly."""
    position, size = 0, stream.seek(0, os.SEEK_END)
    while position + len(_MAGIC) <= size:
        stream.seek(position)
        found = stream.read(_SEARCHED_BYTES).find(_MAGIC)
        if found < 0:
            position += _SEARCHED_BYTES - len(_MAGIC)
            continue
        start = position + found
        edition = _number(stream, start + 7, 1)
        if edition not in _HEAD_BYTES:  # The word may stand in a bulletin's heading.
            position = start + len(_MAGIC)
            continue
        length = _number(stream, start + 4, 3) if edition == 1 else _number(stream, start + 8, 8)
        if edition == 1 and length >= _LONGEST_IN_EDITION_1:
            return
        first, end = start + _HEAD_BYTES[edition], start + length - len(_END)
        fills = _fills_edition_1 if edition == 1 else _fills_edition_2
        if not first < end <= size - len(_END) or not fills(stream, first, end):
            raise ValueError(f"the sections of the one at byte {start:,} do not fit")
        position = start + length


def _fills_edition_1(stream: BinaryIO, position: int, end: int) -> bool:
    flags = _number(stream, position + 7, 1)
    heads = [_PRODUCT_HEAD] + [_GRID_HEAD] * bool(flags & _HAS_GRID)
    heads += [_BITMAP_HEAD] * bool(flags & _HAS_BITMAP) + [_DATA_HEAD]
    for head in heads:
        start, length = position, _number(stream, position, 3)
        if length < head:
            return False
        position += length
    # ecCodes would allocate for a negative number of values.
    unused_bits, bits_a_value = _number(stream, start + 3, 1) & 0xF, _number(stream, start + 10, 1)
    if bits_a_value and unused_bits > 8 * (length - _DATA_HEAD):
        return False
    return position <= end  # Some writers pad.


def _fills_edition_2(stream: BinaryIO, position: int, end: int) -> bool:
    section = points = 0
    while position < end:
        length, number = _number(stream, position, 4), _number(stream, position + 4, 1)
        if length < _SHORTEST_SECTION or number not in _FOLLOWING[section]:
            return False
        if number == _GRID:
            points = _number(stream, position + 6, 4)
        if number == _PACKING and _number(stream, position + 5, 4) > points:
            return False
        section, position = number, position + length
    return (section, position) == (_DATA, end)


def _number(stream: BinaryIO, position: int, size: int) -> int:
    stream.seek(position)
    return int.from_bytes(stream.read(size), "big")
