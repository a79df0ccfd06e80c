"""ATIS `.bin`, the headerless format of N-MNIST and N-Caltech101."""

from __future__ import annotations

import numpy as np

from headrace.core.types import Array
from headrace.events.formats.base import Content, RecordDecoder
from headrace.events.memory import read_u32
from headrace.events.records import EventBuffer, put
from headrace.ops.bits import byte_swapped
from headrace.ops.lean import lean_jit
from headrace.ops.words import unsigned

RECORD_BYTES = 5
OVERFLOW_ROW = 240
OVERFLOW_MICROSECONDS = 1 << 13

_TIME_ADDED = 1  # In the cursor.


class AtisDecoder(RecordDecoder):
    """A record is x, y, and a big-endian 24-bit number that holds p above 23 bits of time."""

    format = "ATIS"

    def __init__(self, content: Content) -> None:
        super().__init__(content, 0, RECORD_BYTES)

    def decode(self, data: Array, cursor: Array, buffer: EventBuffer) -> None:
        buffer.count += _decode(data, cursor, buffer.room(len(data) // RECORD_BYTES))


@lean_jit
def _decode(data: Array, cursor: Array, out: Array) -> int:
    count, added = 0, cursor[_TIME_ADDED]
    for offset in range(0, len(data), RECORD_BYTES):
        rest = np.int64(byte_swapped(np.uint32(read_u32(data, offset + 1))))
        x, y = np.int64(data[unsigned(offset)]), rest >> 24
        if y == OVERFLOW_ROW:
            added += OVERFLOW_MICROSECONDS
        else:
            put(out, count, added + (rest & 0x7FFFFF), x, y, (rest >> 23) & 1)
            count += 1
    cursor[_TIME_ADDED] = added
    return count
