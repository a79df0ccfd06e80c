"""AEDAT 2.0, written by jAER: the official CIFAR10-DVS."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from headrace.base.errors import warn
from headrace.base.types import Array
from headrace.events.formats.base import (
    Content,
    RecordDecoder,
    has_wrapped,
    on_lap_of,
    text_header,
    unwrap,
)
from headrace.events.formats.events import EventBuffer, place_of, put, time_of
from headrace.jit.decorators import lean_jit
from headrace.jit.intrinsics import byte_swapped
from headrace.jit.words import read_i64

_RECORD_BYTES = 8
_SAMPLE_BYTES = 1 << 12
_TIME = 1  # Where the cursor keeps the latest time.
_NOT_AN_EVENT = 2  # The polarity that marks a record which is no event.


class AddressLayout(NamedTuple):
    """Where a chip puts an event in an address, and the bits that mark other records."""

    x_shift: int
    x_mask: int
    y_shift: int
    y_mask: int
    p_shift: int
    not_an_event: int


CHIPS = {
    "dvs128": AddressLayout(1, 0x7F, 8, 0x7F, 0, 1 << 15),
    "davis": AddressLayout(12, 0x3FF, 22, 0x1FF, 11, 1 << 31 | 1 << 10),
}
_DAVIS_SIZES = {"davis240": (240, 180), "davis346": (346, 260), "davis640": (640, 480)}


class Aedat2Decoder(RecordDecoder):
    """A record is a big-endian uint32 address, then a big-endian uint32 time."""

    format = "AEDAT 2.0"

    def __init__(self, content: Content, chip: str | None) -> None:
        text, start = text_header(content, b"#", b"#End Of ASCII Header")
        line = re.search(r"\n# ?AEChip:(.*)", text)
        name = line[1].lower() if line else ""
        super().__init__(content, start, _RECORD_BYTES)
        chip = chip or self._chip_of(name)
        self._layout = tuple(CHIPS[chip])
        davis_size = next((size for model, size in _DAVIS_SIZES.items() if model in name), None)
        self.sensor_size = davis_size if chip == "davis" else (128, 128)

    def _chip_of(self, name: str) -> str:
        """The layout for the header's chip. A DVS128 leaves the upper half of an address empty."""
        if "davis" in name:
            return "davis"
        data = self.content.read(self.start, min(self.start + _SAMPLE_BYTES, self.end))
        uppers = data.view(">u2")[::4]
        is_wide = 2 * np.count_nonzero(uppers) > len(uppers)
        chip = "davis" if is_wide and "128" not in name else "dvs128"
        if is_wide or (name.strip() and "128" not in name):
            warn(
                f"Its header names the chip {name.strip() or None!r}, and its addresses have "
                f"{'more than' if is_wide else 'at most'} 16 bits. They were read as "
                f"chip={chip!r}; give chip to confirm or change that.",
                self.content.path,
            )
        return chip

    def decode(self, data: Array, cursor: Array, buffer: EventBuffer) -> None:
        out = buffer.room(len(data) // _RECORD_BYTES)
        buffer.count += _decode(data, self._layout, cursor, out)


@lean_jit
def _decode(data: Array, layout: tuple[int, ...], cursor: Array, out: Array) -> int:
    x_shift, x_mask, y_shift, y_mask, p_shift, not_an_event = layout
    records = len(data) // _RECORD_BYTES
    start = previous = cursor[_TIME]
    wraps = others = 0
    for position in range(records):
        record = byte_swapped(read_i64(data, position * _RECORD_BYTES))
        address, time = record >> 32, on_lap_of(start, record & 0xFFFFFFFF)
        x, y = (address >> x_shift) & x_mask, (address >> y_shift) & y_mask
        p = _NOT_AN_EVENT if address & not_an_event else (address >> p_shift) & 1
        put(out, position, time, x, y, p)
        others += p == _NOT_AN_EVENT
        wraps += has_wrapped(previous, time)
        previous = time
    cursor[_TIME] = unwrap(out, records, start) if wraps else previous
    return _keep_events(out, records) if others else records


@lean_jit
def _keep_events(words: Array, records: int) -> int:
    count = 0
    for position in range(records):
        x, y, p = place_of(words, position)
        put(words, count, time_of(words, position), x, y, p)
        count += p != _NOT_AN_EVENT
    return count
