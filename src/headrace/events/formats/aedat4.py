"""AEDAT 4, written by iniVation's DV: tonic's CIFAR10-DVS."""

from __future__ import annotations

import struct
from xml.etree import ElementTree

import numpy as np

from headrace.base.errors import DataError, import_extra, warn
from headrace.base.types import Array
from headrace.events.formats.base import (
    MOST_HEADER_BYTES,
    MOST_PACKET_BYTES,
    OFFSET,
    Content,
    Decoder,
)
from headrace.events.formats.events import EVENT, EventBuffer, new_bytes, put
from headrace.formats.codecs import lz4
from headrace.formats.codecs.lz4 import DAMAGED, NO_ROOM
from headrace.jit.decorators import lean_jit
from headrace.jit.words import read_i32, read_i64, read_u16, read_u32

MAGIC = b"#!AER-DAT4.0\r\n"
COMPRESSIONS = {0: "none", 1: "lz4", 2: "lz4", 3: "zstd", 4: "zstd"}
PACKET_HEAD = struct.Struct("<ii")

_BYTES_PER_EVENT = {"none": 16, "lz4": 6, "zstd": 3}
_EVENT_BYTES = EVENT.itemsize
_ABSENT = 0
# Packets are unpacked into this much at first, which stays in the processor's cache.
_WORK_BYTES = 1 << 16


class Aedat4Decoder(Decoder):
    """A FlatBuffer header, then packets of several streams. The first event stream is decoded."""

    format = "AEDAT 4"

    def __init__(self, content: Content) -> None:
        self.content = content
        header_start = len(MAGIC) + 4
        length = int.from_bytes(content.read(len(MAGIC), header_start).data, "little")
        if length > MOST_HEADER_BYTES:
            raise content.damaged(f"its header claims {length:,} bytes, over {MOST_HEADER_BYTES:,}")
        self.start = header_start + length
        header = content.read(header_start, self.start).copy()
        try:
            compression, index_start, description = _header_fields(header)
            self._read_streams(ElementTree.fromstring(description))
        except (struct.error, ElementTree.ParseError, ValueError, LookupError) as error:
            raise content.damaged(f"its header cannot be read ({error})") from error
        if compression not in COMPRESSIONS:
            raise DataError(f"It has the unknown compression {compression}.", content.path)
        if index_start != -1 and index_start < self.start:
            raise content.damaged(f"its index should start at byte {index_start:,}")
        self._compression = COMPRESSIONS[compression]
        self.bytes_per_event = _BYTES_PER_EVENT[self._compression]
        self._has_index = 0 <= index_start <= content.size
        self._known_cut = index_start > content.size
        self.end = index_start if self._has_index else content.size
        if self._known_cut:
            content.warn_cut("packet")

    def step(self, cursor: Array, stop: int, buffer: EventBuffer) -> None:
        start, used = int(cursor[OFFSET]), 0
        while not used:  # The first packet may be longer than the piece.
            data = self.content.read(start, stop, buffer.allocate)
            spans, used, wanted = self._list_packets(data, start)
            if stop == self.end and used < len(data):
                if self._has_index:
                    raise self.content.damaged(f"the packet at byte {start + used:,} is too long")
                if not self._known_cut:
                    self.content.warn_cut("packet")
                used = len(data)
            stop = min(start + wanted, self.end)
        if self._compression == "zstd":
            self._append_zstd(data, spans, buffer)
        else:
            self._append(data, np.array(spans, np.int64), buffer)
        cursor[OFFSET] = start + used

    def _read_streams(self, description: ElementTree.Element) -> None:
        nodes = description.iterfind(".//node[@name='outInfo']/node")
        self._streams = {int(node.attrib["name"]): node for node in nodes}
        kind = "attr[@key='typeIdentifier']"
        found = sorted(n for n, node in self._streams.items() if node.findtext(kind) == "EVTS")
        if not found:
            raise DataError("The recording has no event stream.", self.content.path)
        if len(found) > 1:
            warn(f"It has {len(found)} event streams. Only the first was read.", self.content.path)
        self._stream, node = found[0], self._streams[found[0]]
        width = node.findtext("node[@name='info']/attr[@key='sizeX']")
        height = node.findtext("node[@name='info']/attr[@key='sizeY']")
        self.sensor_size = (int(width), int(height)) if width and height else None

    def _list_packets(self, data: Array, start: int) -> tuple[list[tuple[int, int]], int, int]:
        """The spans of event payloads, the bytes of whole packets, and what the next one needs."""
        spans: list[tuple[int, int]] = []
        used, memory = 0, data.data
        while used + PACKET_HEAD.size <= len(data):
            stream, length = PACKET_HEAD.unpack_from(memory, used)
            if stream not in self._streams or length < 0:
                raise self.content.damaged(f"the packet at byte {start + used:,} makes no sense")
            if length > MOST_PACKET_BYTES:
                raise self.content.damaged(f"a packet has over {MOST_PACKET_BYTES:,} bytes")
            end = used + PACKET_HEAD.size + length
            if end > len(data):
                return spans, used, end - used
            if stream == self._stream:
                spans.append((end - length, end))
            used = end
        return spans, used, PACKET_HEAD.size

    def _append(self, data: Array, spans: Array, buffer: EventBuffer) -> None:
        is_lz4, work = self._compression == "lz4", buffer.allocate(_WORK_BYTES)
        while len(spans):
            out = buffer.room(len(work) // _EVENT_BYTES)
            done, count, fault = _unpack_packets(data, spans, is_lz4, work, out)
            buffer.count += count
            spans = spans[done:]
            if fault == DAMAGED:
                raise self.content.damaged("an event packet cannot be decoded")
            if fault == NO_ROOM:
                work = buffer.allocate(self._doubled(len(work)))

    def _append_zstd(self, data: Array, spans: list[tuple[int, int]], buffer: EventBuffer) -> None:
        zstandard = import_extra("zstandard", "events")
        decompressor, memory = zstandard.ZstdDecompressor(), data.data
        work = buffer.allocate(_WORK_BYTES)
        for start, stop in spans:
            try:
                read_into = decompressor.stream_reader(memory[start:stop]).readinto
                size = read_into(work)
                while size == len(work):
                    work = np.concatenate([work, new_bytes(self._doubled(size) - size)])
                    size += read_into(work[size:])
                count = _keep_events(work[:size], buffer.room(size // _EVENT_BYTES))
            except zstandard.ZstdError:
                count = DAMAGED
            if count < 0:
                raise self.content.damaged("an event packet cannot be decoded")
            buffer.count += count

    def _doubled(self, size: int) -> int:
        """The bytes in which to try a packet again that did not fit in `size`."""
        if size >= MOST_PACKET_BYTES:
            raise self.content.damaged(f"a packet unpacks to over {MOST_PACKET_BYTES:,} bytes")
        return max(2 * size, _WORK_BYTES)


def _header_fields(header: Array) -> tuple[int, int, bytes]:
    """The compression, the offset of the trailing index or -1, and the XML."""
    compression_at, index_at, xml_at = places = [_field(header, number) for number in range(3)]
    if header[4:8].tobytes() != b"IOHE" or min(places) < 0 or xml_at == _ABSENT:
        raise ValueError("it is not an IOHE table")
    compression = struct.unpack_from("<i", header.data, compression_at)[0] if compression_at else 0
    index_start = struct.unpack_from("<q", header.data, index_at)[0] if index_at else -1
    first, length = _vector(header, xml_at, 1)
    return compression, index_start, header[first : first + length].tobytes()


@lean_jit(hold_gil=True)
def _field(table: Array, number: int) -> int:
    """The offset of a field of a FlatBuffer's root, or `_ABSENT`, or `DAMAGED`."""
    if len(table) < 8 or read_u32(table, 0) + 4 > len(table):
        return DAMAGED
    root = read_u32(table, 0)
    slots = root - read_i32(table, root)
    if slots < 0 or slots + 2 > len(table) or slots + read_u16(table, slots) > len(table):
        return DAMAGED
    slot = 4 + 2 * number
    distance = read_u16(table, slots + slot) if slot + 2 <= read_u16(table, slots) else 0
    return root + distance if distance else _ABSENT


@lean_jit(hold_gil=True)
def _vector(table: Array, field: int, item_bytes: int) -> tuple[int, int]:
    """The offset of a vector's first item and its length, which is `DAMAGED` if it overruns."""
    if field + 4 > len(table):
        return 0, DAMAGED
    first = field + read_u32(table, field) + 4
    if first > len(table) or first + read_u32(table, first - 4) * item_bytes > len(table):
        return 0, DAMAGED
    return first, read_u32(table, first - 4)


@lean_jit(hold_gil=True)
def _keep_events(payload: Array, out: Array) -> int:
    """Copy a payload's events to `out`, which is as long; returns their count or `DAMAGED`."""
    if len(payload) < 4 or read_u32(payload, 0) > len(payload) - 4:
        return DAMAGED
    table = payload[4:]
    field = _field(table, 0)
    if field <= _ABSENT:
        return field
    first, count = _vector(table, field, _EVENT_BYTES)
    for position in range(count):
        record = first + _EVENT_BYTES * position
        rest = read_i64(table, record + 8)
        p = min((rest >> 32) & 0xFF, 1)  # The bytes above it are padding.
        put(out, position, read_i64(table, record), rest & 0xFFFF, (rest >> 16) & 0xFFFF, p)
    return count


@lean_jit
def _unpack_packets(
    data: Array, spans: Array, is_lz4: bool, work: Array, out: Array
) -> tuple[int, int, int]:
    """Returns how many packets and events were written, and the fault that stopped it or 0.

    It also stops at a packet that may not fit in the rest of `out`.
    """
    count = 0
    for packet in range(len(spans)):
        stored, rest = data[spans[packet, 0] : spans[packet, 1]], out[2 * count :]
        if is_lz4:
            size = lz4.decompress_frame(stored, work)
        else:
            size = lz4.copy_bytes(stored, 0, len(stored), work, 0)
        if size // _EVENT_BYTES > len(rest) // 2:
            return packet, count, 0
        added = size if size < 0 else _keep_events(work[:size], rest)
        if added < 0:
            return packet, count, added
        count += added
    return len(spans), count, 0
