"""ATIS `.bin`, the headerless format of N-MNIST and N-Caltech101."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.base.errors import warn
from headrace.base.types import Array
from headrace.events.formats.base import Content, RecordDecoder
from headrace.events.formats.events import EventBuffer, place_of, put, time_of
from headrace.jit.decorators import holds_gil_when_brief, lean_jit
from headrace.jit.words import unsigned

RECORD_BYTES = 5
OVERFLOW_ROW = 240
OVERFLOW_MICROSECONDS = 1 << 13

_SAMPLE_RECORDS, _FEW_STEPS = 256, 8
_TIME_ADDED = 1  # Where the cursor keeps the time that overflow records have added.


class AtisDecoder(RecordDecoder):
    """A record is x, y, and a big-endian 24-bit number that holds p above 23 bits of time."""

    format = "ATIS"

    def __init__(self, content: Content) -> None:
        super().__init__(content, 0, RECORD_BYTES)

    def decode(self, data: Array, cursor: Array, buffer: EventBuffer) -> None:
        buffer.count += _decode(data, cursor, buffer.room(len(data) // RECORD_BYTES))


def warn_unless_atis(decoder: AtisDecoder) -> None:
    """Any bytes decode as ATIS events, but not to times that rise."""
    head = decoder.content.head(2 * RECORD_BYTES)
    # Nearly always the first two times share their high bits, which spares the closer look.
    if len(head) < 2 * RECORD_BYTES or not (head[2] ^ head[RECORD_BYTES + 2]) & 0x7F:
        return
    buffer = EventBuffer(_SAMPLE_RECORDS)
    decoder.step(decoder.new_cursor(), min(_SAMPLE_RECORDS * RECORD_BYTES, decoder.end), buffer)
    if np.count_nonzero(np.diff(buffer.events()["t"]) < 0) > max(buffer.count // 4, _FEW_STEPS):
        warn(
            "It was read as ATIS events because its name ends in .bin, but their times do not "
            "rise. It may be in another format.",
            decoder.content.path,
        )


@holds_gil_when_brief
@lean_jit
def _decode(data: Array, cursor: Array, out: Array) -> int:
    records, added, overflows = len(data) // RECORD_BYTES, cursor[_TIME_ADDED], 0
    for position in range(records):
        start = position * RECORD_BYTES
        x, y, high = _byte(data, start), _byte(data, start + 1), _byte(data, start + 2)
        time = (high & 0x7F) << 16 | _byte(data, start + 3) << 8 | _byte(data, start + 4)
        put(out, position, added + time, x, y, high >> 7)
        overflows += y == OVERFLOW_ROW
    cursor[_TIME_ADDED] = added + overflows * OVERFLOW_MICROSECONDS
    if overflows:
        _apply_overflows(out, records)
    return records - overflows


@lean_jit(inline=True)
def _byte(data: Array, offset: Any) -> Any:
    return np.int64(data[unsigned(offset)])


@lean_jit
def _apply_overflows(words: Array, records: int) -> None:
    """Take the overflow records out. A pass of its own lets the decoding loop be vectorised."""
    overflows = 0
    for position in range(records):
        x, y, p = place_of(words, position)
        time = time_of(words, position) + overflows * OVERFLOW_MICROSECONDS
        put(words, position - overflows, time, x, y, p)
        overflows += y == OVERFLOW_ROW
