"""Events as the bytes of each recording format, for generated data. They must be in time order."""

from __future__ import annotations

import io
import struct
from typing import Any

import numpy as np

from headrace.base.errors import import_extra
from headrace.base.types import Array
from headrace.events.formats import aedat3, aedat4, prophesee
from headrace.events.formats.aedat2 import CHIPS
from headrace.events.formats.events import COLUMNS

_PACKET_EVENTS = 2048
_STREAMS = """<dv version="2.0">
<node name="outInfo" path="/outInfo/"><node name="0" path="/outInfo/0/">
<attr key="compression" type="string">{compression}</attr>
<attr key="typeIdentifier" type="string">EVTS</attr>
<node name="info" path="/outInfo/0/info/">
<attr key="sizeX" type="int">{width}</attr><attr key="sizeY" type="int">{height}</attr>
</node></node></node></dv>"""


def atis(events: Array) -> bytes:
    """ATIS `.bin`. Times must be below 2**23."""
    t, x, y, p = _columns(events)
    records = np.stack([x, y, p << 7 | t >> 16, t >> 8, t], axis=1)
    return records.astype(np.uint8).tobytes()


def dat(events: Array, event_type: int = 0) -> bytes:
    """Prophesee `.dat`, with no size in the header, as in N-CARS."""
    t, x, y, p = _columns(events)
    header = b"% Data file containing Event2d events.\n% Version 2\n" + bytes([event_type, 8])
    return header + np.stack([t, x | y << 14 | p << 28], axis=1).astype("<u4").tobytes()


def evt2(events: Array, sensor_size: tuple[int, int]) -> bytes:
    """Prophesee `.raw` in EVT 2."""
    t, x, y, p = _columns(events)
    words = _changes(
        (prophesee.TIME_HIGH << 28 | (t >> 6) & 0xFFFFFFF, _is_new(t >> 6)),
        (p << 28 | (t & 0x3F) << 22 | x << 11 | y, np.ones(len(t), bool)),
    )
    return _raw_header(2, sensor_size) + words.astype("<u4").tobytes()


def evt3(events: Array, sensor_size: tuple[int, int]) -> bytes:
    """Prophesee `.raw` in EVT 3. Runs of neighbours in a row become vectors."""
    t, x, y, p = _columns(events)
    joins = ~(_is_new(t) | _is_new(y) | _is_new(p) | _is_new(x // 12)) & (np.diff(x, prepend=0) > 0)
    first = np.flatnonzero(~joins)
    bits = np.add.reduceat(1 << x % 12, first) if len(first) else first
    t, x, y, p = t[first], x[first], y[first], p[first]
    is_vector = bits & (bits - 1) != 0
    words = _changes(
        (prophesee.TIME_HIGH << 12 | (t >> 12) & 0xFFF, _is_new(t >> 12)),
        (prophesee.TIME_LOW << 12 | t & 0xFFF, _is_new(t)),
        (prophesee.ROW << 12 | y, _is_new(y)),
        (prophesee.EVENT << 12 | p << 11 | x, ~is_vector),
        (prophesee.VECTOR_BASE << 12 | p << 11 | x - x % 12, is_vector),
        (prophesee.VECTOR_12 << 12 | bits, is_vector),
    )
    return _raw_header(3, sensor_size) + words.astype("<u2").tobytes()


def aedat_2(events: Array, chip: str = "dvs128") -> bytes:
    """AEDAT 2.0 from a "dvs128" or a "davis" chip."""
    t, x, y, p = _columns(events)
    layout = CHIPS[chip]
    address = x << layout.x_shift | y << layout.y_shift | p << layout.p_shift
    header = f"#!AER-DAT2.0\r\n# AEChip: {chip.upper()}\r\n#End Of ASCII Header\r\n".encode()
    return header + np.stack([address, t], axis=1).astype(">u4").tobytes()


def aedat_3(events: Array, packet_events: int = _PACKET_EVENTS) -> bytes:
    """AEDAT 3.1 from a DVS128."""
    parts = [b"#!AER-DAT3.1\r\n#Format: RAW\r\n#Source 1: DVS128\r\n#!END-HEADER\r\n"]
    starts = _is_new(events["t"] >> 31) | (np.arange(len(events)) % packet_events == 0)
    for packet in np.split(events, np.flatnonzero(starts))[1:]:
        t, x, y, p = _columns(packet)
        counts = [len(packet)] * 3
        parts.append(struct.pack("<hh6i", aedat3.POLARITY_PACKET, 1, 8, 4, t[0] >> 31, *counts))
        records = np.stack([x << 17 | y << 2 | p << 1 | 1, t & 0x7FFFFFFF], axis=1)
        parts.append(records.astype("<u4").tobytes())
    return b"".join(parts)


def aedat_4(
    events: Array,
    sensor_size: tuple[int, int],
    compression: str = "lz4",
    packet_events: int = _PACKET_EVENTS,
) -> bytes:
    """AEDAT 4 with the compression "none", "lz4" or "zstd", and no trailing index."""
    width, height = sensor_size
    xml = _STREAMS.format(compression=compression.upper(), width=width, height=height).encode()
    code = next(code for code, name in aedat4.COMPRESSIONS.items() if name == compression)
    # The root's position, its slot table, and the root, whose last field points at the text.
    header = struct.pack("<I4s2x5HiiqII", 20, b"IOHE", 10, 20, 4, 8, 16, 10, code, -1, 4, len(xml))
    header += xml + b"\0"
    parts = [aedat4.MAGIC, struct.pack("<I", len(header)), header]
    for start in range(0, len(events), packet_events):
        packet = events[start : start + packet_events]
        table = struct.pack("<I4s2x3HiII", 16, b"EVTS", 6, 8, 4, 6, 4, len(packet))
        table += packet.tobytes()
        payload = _compressed(struct.pack("<I", len(table)) + table, compression)
        parts += [aedat4.PACKET_HEAD.pack(0, len(payload)), payload]
    return b"".join(parts)


def npy(events: Array) -> bytes:
    """tonic's DVS-Gesture array. Times read back exactly."""
    t, x, y, p = _columns(events)
    np.save(file := io.BytesIO(), np.stack([x, y, p, (t + 0.25) / 1000], axis=1))
    return file.getvalue()


def npz(events: Array, compressed: bool = True) -> bytes:
    """SpikingJelly's four arrays."""
    save: Any = np.savez_compressed if compressed else np.savez
    save(file := io.BytesIO(), **dict(zip(COLUMNS, _columns(events), strict=True)))
    return file.getvalue()


def _columns(events: Array) -> list[Array]:
    return [events[name].astype(np.int64) for name in COLUMNS]


def _is_new(values: Array) -> Array:
    changed: Array = np.diff(values, prepend=-1) != 0
    return changed


def _changes(*kinds: tuple[Array, Array]) -> Array:
    """Each event's words in turn, from (words, whether each is needed) for each kind of word."""
    words, needed = (np.stack(columns, axis=1) for columns in zip(*kinds, strict=True))
    chosen: Array = words[needed]
    return chosen


def _raw_header(version: int, sensor_size: tuple[int, int]) -> bytes:
    width, height = sensor_size
    lines = [f"evt {version}.0", f"format EVT{version};height={height};width={width}", "end"]
    return "".join(f"% {line}\n" for line in lines).encode()


def _compressed(payload: bytes, compression: str) -> bytes:
    if compression == "lz4":
        return bytes(import_extra("lz4.frame", "events").compress(payload, store_size=False))
    if compression == "zstd":
        return bytes(import_extra("zstandard", "events").compress(payload))
    return payload
