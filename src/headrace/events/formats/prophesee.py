"""Prophesee's `.dat`, and `.raw` in the encodings EVT 2, EVT 2.1 and EVT 3."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from headrace.base.errors import DataError, warn
from headrace.base.types import Array
from headrace.events.formats.base import (
    Content,
    Decoder,
    RecordDecoder,
    has_wrapped,
    on_lap_of,
    text_header,
    unwrap,
)
from headrace.events.formats.events import LARGEST_COORDINATE, EventBuffer, put
from headrace.jit.decorators import holds_gil_when_brief, lean_jit
from headrace.jit.intrinsics import trailing_zeros
from headrace.jit.words import read_i64, read_u16, read_u32

MARK = b"% "

_DAT_RECORD_BYTES = 8
_DAT_EVENT_TYPES = (0, 12)
# The sensor of each `system_ID`, for headers that give no size.
_SENSORS = {
    **dict.fromkeys(["21", "23", "25", "33", "34", "35", "40", "41"], (640, 480)),
    **dict.fromkeys(["26", "30", "31", "39", "46", "48", "49", "50"], (1280, 720)),
}
_EVT21_WORD_BYTES, _EVT21_VECTOR = 8, 32
_SAMPLE_BYTES = 1 << 13

# The types of words. In EVT 2, types 0 and 1 are events of that polarity.
TIME_HIGH = 8
ROW, EVENT, VECTOR_BASE, VECTOR_12, VECTOR_8, TIME_LOW = 0, 2, 3, 4, 5, 6
_LONGEST_VECTOR = 12
# The microseconds that EVT 3's time-low word spans.
_LOW_LAP = 1 << 12
# The time's high part has wrapped if it falls to within this of a whole lap.
_LAP_MARGIN = 11

# Places in the cursor.
_TIME, _STARTED, _LOW, _ROW, _BASE, _POLARITY = range(1, 7)


def prophesee_decoder(content: Content) -> Decoder:
    """The decoder that a header of "% key value" lines asks for."""
    text, start = text_header(content, MARK, b"% end")
    pairs = (line[len(MARK) :].strip().partition(" ") for line in text.lower().split("\n"))
    header = {key: value.strip() for key, _, value in pairs}
    encoding, *settings = header.get("format", "").split(";")
    header.update(setting.strip().partition("=")[::2] for setting in settings)
    encoding = encoding.strip() or ("evt" + header["evt"] if "evt" in header else "")
    decoder: Decoder
    if "version" in header or not (encoding or content.path.lower().endswith(".raw")):
        decoder = DatDecoder(content, start, header.get("version", "2"))
    elif encoding in ("evt2", "evt2.0"):
        decoder = Evt2Decoder(content, start, record_bytes=4)
    elif encoding in ("evt21", "evt2.1"):
        decoder = Evt21Decoder(content, start, header.get("endianness"))
    elif encoding in ("evt3", "evt3.0"):
        decoder = Evt3Decoder(content, start, record_bytes=2)
    else:
        found = f"the encoding {encoding.upper()}" if encoding else "no encoding"
        raise DataError(
            f"Its header names {found}; only EVT 2.0, 2.1 and 3.0 are read. Convert the file.",
            content.path,
        )
    geometry = header.get("geometry") or f"{header.get('width')}x{header.get('height')}"
    if size := re.fullmatch(r"([0-9]{1,9})x([0-9]{1,9})", geometry):
        decoder.sensor_size = (int(size[1]), int(size[2]))
    else:
        decoder.sensor_size = _SENSORS.get(header.get("system_id", ""))
    return decoder


class DatDecoder(RecordDecoder):
    """An event type and a record size, then records of a uint32 time and a uint32 address."""

    format = "Prophesee DAT"

    def __init__(self, content: Content, start: int, version: str) -> None:
        if version != "2":
            raise DataError(
                f"This is a .dat file of Version {version}; only Version 2 is read. Convert it.",
                content.path,
            )
        if start + 2 <= content.size:
            kind, size = content.read(start, start + 2).tolist()
            if kind not in _DAT_EVENT_TYPES or size != _DAT_RECORD_BYTES:
                raise DataError(
                    f"It holds events of type {kind} in records of {size} bytes; only contrast "
                    "events (type 0 or 12, 8 bytes) are read. Use the _td.dat or _cd.dat file.",
                    content.path,
                )
        super().__init__(content, start + 2, _DAT_RECORD_BYTES)

    def decode(self, data: Array, cursor: Array, buffer: EventBuffer) -> None:
        buffer.count += _decode_dat(data, cursor, buffer.room(len(data) // _DAT_RECORD_BYTES))


class Evt2Decoder(RecordDecoder):
    """32-bit words: events with 6 bits of time, and the 28 bits above those now and then."""

    format = "Prophesee EVT 2"

    def decode(self, data: Array, cursor: Array, buffer: EventBuffer) -> None:
        buffer.count += _decode_evt2(data, cursor, buffer.room(len(data) // 4))


class Evt21Decoder(RecordDecoder):
    """64-bit words: half is a word of EVT 2, and half a mask of 32 pixels from its x on."""

    format = "Prophesee EVT 2.1"

    def __init__(self, content: Content, start: int, endianness: str | None) -> None:
        super().__init__(content, start, _EVT21_WORD_BYTES)
        if endianness is None:
            # The half that has the type and the time is the one that begins with a time-high.
            data = content.read(self.start, min(self.start + _SAMPLE_BYTES, self.end))
            halves = data.view("<u4").reshape(-1, 2)
            is_time = (halves >> 28 == TIME_HIGH) & (halves[:, ::-1] == 0)
            first, second = np.count_nonzero(is_time, axis=0)
            endianness = "legacy" if first > second else "little"
        if endianness not in ("little", "legacy"):
            raise DataError(
                f"Its header gives the endianness {endianness!r}; only little and legacy are read."
            )
        self._mask_at = 4 if endianness == "legacy" else 0

    def decode(self, data: Array, cursor: Array, buffer: EventBuffer) -> None:
        while len(data):
            out = buffer.room(len(data) // _EVT21_WORD_BYTES + _EVT21_VECTOR)
            used, count = _decode_evt21(data, self._mask_at, cursor, out)
            buffer.count += count
            data = data[used:]


class Evt3Decoder(RecordDecoder):
    """16-bit words that each change one part of the state, or give up to 12 events from it."""

    format = "Prophesee EVT 3"

    def decode(self, data: Array, cursor: Array, buffer: EventBuffer) -> None:
        first = buffer.count
        while len(data):
            used, count = _decode_evt3(data, cursor, buffer.room(len(data) // 4 + _LONGEST_VECTOR))
            buffer.count += count
            data = data[used:]
        times = buffer.events()["t"][first:]
        is_one_lap = len(times) and abs(times[-1] - times[0]) < _LOW_LAP
        if is_one_lap and np.count_nonzero(np.diff(times) < -_LOW_LAP // 2) > 1:
            warn(
                f"Its times start again every {_LOW_LAP:,} µs, because it lacks EVT 3's time-high "
                "words, as files that expelliarmus wrote do. Save it with that library as DAT or "
                "EVT 2.",
                self.content.path,
            )


@holds_gil_when_brief
@lean_jit
def _decode_dat(data: Array, cursor: Array, out: Array) -> int:
    count, wraps = len(data) // _DAT_RECORD_BYTES, 0
    start = previous = cursor[_TIME]
    for position in range(count):
        record = read_i64(data, position * _DAT_RECORD_BYTES)
        time, address = on_lap_of(start, record & 0xFFFFFFFF), (record >> 32) & 0xFFFFFFFF
        put(out, position, time, address & 0x3FFF, (address >> 14) & 0x3FFF, min(address >> 28, 1))
        wraps += has_wrapped(previous, time)
        previous = time
    cursor[_TIME] = unwrap(out, count, start) if wraps else previous
    return count


@lean_jit(inline=True)
def _next_high(high: Any, stored: Any, bits: int) -> Any:
    """The time's high part, laps included, once a word has set its lowest `bits` to `stored`."""
    lap = 1 << bits
    wrapped = (high & (lap - 1)) - stored >= lap - _LAP_MARGIN
    return (((high >> bits) + wrapped) << bits) | stored


@lean_jit
def _decode_evt2(data: Array, cursor: Array, out: Array) -> int:
    count, high, started = 0, cursor[_TIME], cursor[_STARTED]
    for offset in range(0, len(data), 4):
        word = read_u32(data, offset)
        kind = word >> 28
        if kind <= 1:
            time = (high << 6) | ((word >> 22) & 0x3F)
            put(out, count, time, (word >> 11) & 0x7FF, word & 0x7FF, kind)
            count += started
        elif kind == TIME_HIGH:
            high, started = _next_high(high, word & 0xFFFFFFF, 28), 1
    cursor[_TIME], cursor[_STARTED] = high, started
    return count


@lean_jit
def _decode_evt21(data: Array, mask_at: int, cursor: Array, out: Array) -> tuple[int, int]:
    """Returns the bytes used and the events written. It stops early when `out` is nearly full."""
    offset, count, high, started = 0, 0, cursor[_TIME], cursor[_STARTED]
    while offset < len(data) and count <= len(out) // 2 - _EVT21_VECTOR:
        word, bits = read_u32(data, offset + 4 - mask_at), read_u32(data, offset + mask_at)
        offset += _EVT21_WORD_BYTES
        kind = word >> 28
        if kind <= 1 and started:
            time, x, y = (high << 6) | ((word >> 22) & 0x3F), (word >> 11) & 0x7FF, word & 0x7FF
            while bits:
                put(out, count, time, x + trailing_zeros(bits), y, kind)
                count += 1
                bits &= bits - 1
        elif kind == TIME_HIGH:
            high, started = _next_high(high, word & 0xFFFFFFF, 28), 1
    cursor[_TIME], cursor[_STARTED] = high, started
    return offset, count


@lean_jit
def _decode_evt3(data: Array, cursor: Array, out: Array) -> tuple[int, int]:
    """Returns the bytes used and the events written. It stops early when `out` is nearly full."""
    offset = count = 0
    while not cursor[_STARTED] and offset < len(data):
        if read_u16(data, offset) >> 12 == TIME_HIGH:
            cursor[_STARTED] = 1
        else:
            offset += 2
    high, low, y = cursor[_TIME], cursor[_LOW], cursor[_ROW]
    base, polarity = cursor[_BASE], cursor[_POLARITY]
    most = len(out) // 2 - _LONGEST_VECTOR
    while offset < len(data) and count <= most:
        word = read_u16(data, offset)
        offset += 2
        kind, value, flag = word >> 12, word & 0x7FF, (word >> 11) & 1
        # The common kinds follow each other unpredictably, so they are handled without branches.
        put(out, count, (high << 12) | low, value, y, flag)
        count += kind == EVENT
        y ^= (y ^ value) & -(kind == ROW)
        low ^= (low ^ (word & 0xFFF)) & -(kind == TIME_LOW)
        if not (1 << kind) & (1 << VECTOR_BASE | 1 << VECTOR_12 | 1 << VECTOR_8 | 1 << TIME_HIGH):
            continue
        if kind == TIME_HIGH:
            high, low = _next_high(high, word & 0xFFF, 12), 0
        elif kind == VECTOR_BASE:
            base, polarity = value, flag
        else:
            length = 12 if kind == VECTOR_12 else 8
            bits = word & ((1 << length) - 1)
            while bits:
                put(out, count, (high << 12) | low, base + trailing_zeros(bits), y, polarity)
                count += 1
                bits &= bits - 1
            base = min(base + length, LARGEST_COORDINATE - _LONGEST_VECTOR)
    cursor[_TIME], cursor[_LOW], cursor[_ROW] = high, low, y
    cursor[_BASE], cursor[_POLARITY] = base, polarity
    return offset, count
