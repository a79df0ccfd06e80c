"""Protobuf's wire format, for kernels that walk a message held in a uint8 array.

Nothing here reads at or past `end`. Damage gives the position `BROKEN`, which lies beyond every
message, so `while position < end` stops and `position == end` then tells whether all was well.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import lean_jit
from headrace.jit.words import unsigned

VARINT, FIXED64, SIZED, FIXED32 = 0, 1, 2, 5
BROKEN = 1 << 62

_LOWEST_TAG = 1 << 3


def tag(number: int, wire_type: int) -> int:
    """What `next_field` gives for field `number` when it is stored as `wire_type`."""
    return number << 3 | wire_type


@lean_jit(inline=True)
def varint(data: Array, position: int, end: int) -> tuple[Any, int]:
    """The int64 at `position`, and the position after it."""
    value, shift = 0, 0
    while position < end and shift < 64:
        byte: Any = np.int64(data[unsigned(position)])
        value |= (byte & 0x7F) << shift
        position += 1
        if byte < 0x80:
            return value, position
        shift += 7
    return 0, BROKEN


@lean_jit(inline=True)
def next_field(data: Array, position: int, end: int) -> tuple[int, int, int]:
    """The field at `position`: its tag, its value, and the position after it.

    For any type but a varint, the value is the position of the content. A broken field has tag 0.
    """
    found, position = varint(data, position, end)
    wire_type, value = found & 7, position
    if wire_type == FIXED64:
        position += 8
    elif wire_type == FIXED32:
        position += 4
    elif wire_type == VARINT or wire_type == SIZED:  # noqa: SIM109
        value, position = varint(data, position, end)
        if wire_type == SIZED:
            size, value = value, position
            position = position + size if 0 <= size <= end else BROKEN
    else:
        position = BROKEN
    if position > end or found < _LOWEST_TAG:
        return 0, 0, BROKEN
    return found, value, position
