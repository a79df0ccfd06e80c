"""AEDAT 3.1, written by cAER: the official DVS-Gesture."""

from __future__ import annotations

import re

from headrace.base.errors import DataError
from headrace.base.types import Array
from headrace.events.formats.base import MOST_PACKET_BYTES, OFFSET, Content, Decoder, text_header
from headrace.events.formats.events import EventBuffer, put
from headrace.jit.decorators import lean_jit
from headrace.jit.words import read_i32, read_u16, read_u32

POLARITY_PACKET = 1

_CLOSING_LINE = "#!END-HEADER"
_RECORD_BYTES = 8
# A packet's head, and the offsets of its fields.
_HEAD_BYTES = 28
_SIZE, _OVERFLOW, _CAPACITY, _NUMBER = 4, 12, 16, 20
_DAMAGED = -1


class Aedat3Decoder(Decoder):
    """Packets of one type of record each. Only polarity packets are decoded."""

    format = "AEDAT 3.1"
    bytes_per_event = _RECORD_BYTES

    def __init__(self, content: Content) -> None:
        text, start = text_header(content, b"#", _CLOSING_LINE.encode())
        if not text.rstrip().endswith(_CLOSING_LINE):
            raise content.damaged(f"its header lacks the line {_CLOSING_LINE}")
        encoding = re.search(r"\n#Format: *(\S+)", text)
        if encoding and encoding[1].upper() != "RAW":
            raise DataError(
                f"Its packets are compressed ({encoding[1]}); only RAW ones are read. Convert it.",
                content.path,
            )
        if re.search(r"\n#Source \d+: *DVS128", text):
            self.sensor_size = (128, 128)
        self.content, self.start, self.end = content, min(start, content.size), content.size

    def step(self, cursor: Array, stop: int, buffer: EventBuffer) -> None:
        start, used = int(cursor[OFFSET]), 0
        while not used:  # The first packet may be longer than the piece.
            data = self.content.read(start, stop, buffer.allocate)
            is_last = stop == self.end
            used, count, wanted = _decode(data, is_last, buffer.room(len(data) // _RECORD_BYTES))
            if wanted == _DAMAGED:
                raise self.content.damaged(f"the packet at byte {start + used:,} makes no sense")
            buffer.count += count
            if is_last and used < len(data):
                self.content.warn_cut("record")
                used = len(data)
            stop = min(start + wanted, self.end)
        cursor[OFFSET] = start + used


@lean_jit
def _decode(data: Array, is_last: bool, out: Array) -> tuple[int, int, int]:
    """Returns the bytes of whole packets, the events written, and the bytes the next one needs.

    With `is_last`, the whole records of an unfinished packet are written too.
    """
    used = count = 0
    while used + _HEAD_BYTES <= len(data):
        size, capacity = read_i32(data, used + _SIZE), read_i32(data, used + _CAPACITY)
        number, overflow = read_i32(data, used + _NUMBER), read_i32(data, used + _OVERFLOW)
        has_events = read_u16(data, used) == POLARITY_PACKET
        length = _HEAD_BYTES + capacity * size
        if size <= 0 or not 0 <= number <= capacity or length > MOST_PACKET_BYTES:
            return used, count, _DAMAGED
        if has_events and size != _RECORD_BYTES:
            return used, count, _DAMAGED
        is_whole = used + length <= len(data)
        if has_events and (is_whole or is_last):
            first = used + _HEAD_BYTES
            last = min(first + (number - 1) * _RECORD_BYTES, len(data) - _RECORD_BYTES)
            for offset in range(first, last + 1, _RECORD_BYTES):
                word = read_u32(data, offset)
                time = (overflow << 31) | (read_u32(data, offset + 4) & 0x7FFFFFFF)
                put(out, count, time, word >> 17, (word >> 2) & 0x7FFF, (word >> 1) & 1)
                count += word & 1
        if not is_whole:
            return used, count, length
        used += length
    return used, count, _HEAD_BYTES
