"""JPEG files, through libjpeg-turbo's strict mode, so that damage is never painted grey."""

from __future__ import annotations

import dataclasses
import itertools
import struct

import numpy as np

from headrace.base.errors import import_extra
from headrace.base.types import Array
from headrace.images.formats.jpeg_region.header import layout_of
from headrace.images.formats.jpeg_region.region import Region, decode_region

SIGNATURE = b"\xff\xd8\xff"

_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_WITHOUT_LENGTH = frozenset({0x00, 0x01, 0xFF, *range(0xD0, 0xD9)})
_SCAN, _RESTART_INTERVAL, _ADOBE = 0xDA, 0xDD, 0xEE
_END = b"\xff\xd9"
_HEIGHT_OFFSET = 5
# Smooth chroma upsampling looks this far below a row, with room to spare.
_CONTEXT_ROWS = 4
_UNREAD_DATA = "extraneous bytes before marker 0xd9"
_DAMAGE = ("premature end", "bad huffman", "bad arithmetic", "instead of rst", "inconsistent prog")


@dataclasses.dataclass(slots=True)
class Jpeg:
    """A JPEG file whose header has been read.

    Attributes:
        data: The file, without stray bytes between the header's segments.
        frame: Where the segment that holds the size starts.
        is_one_pass: Rows come from top to bottom in one scan, with no restart markers.
        segments: The start and the stop in `data` of each segment before the scan.
    """

    data: bytes
    height: int
    width: int
    channels: int
    frame: int
    is_one_pass: bool
    is_adobe: bool
    segments: list[tuple[int, int]]

    def decode_region(self, region: Region) -> Array | None:
        """As `jpeg_region.region.decode_region`; None for a file that needs `decode`."""
        layout = layout_of(self.data, self.segments)
        return layout and decode_region(self.data, layout, (self.height, self.width), region)

    def decode(self, rows: int, least_side: int = 0) -> Array | None:
        """uint8 (at least `rows`, width, 3), or None for a valid file that needs another decoder.

        With `least_side`, the image is reduced as far as leaves both sides that long. Raises
        `ValueError` if the file is damaged.
        """
        decode = import_extra("simplejpeg", "images").decode_jpeg
        rows += _CONTEXT_ROWS
        data, buffer = self.data, None
        if rows < self.height and self.is_one_pass and self.channels != 4 and not least_side:
            # Told that the image ends sooner, the decoder stops there. Having written every
            # row, it then complains of the unread data, unless it met real damage first.
            place = self.frame + _HEIGHT_OFFSET
            data = b"".join([data[:place], rows.to_bytes(2), memoryview(data)[place + 2 :]])
            buffer = np.empty((rows, self.width, 3), np.uint8)
        space = "CMYK" if self.channels == 4 else "RGB"
        try:
            pixels: Array = decode(
                data, space, min_height=least_side, min_width=least_side, buffer=buffer
            )
        except ValueError as error:
            if buffer is not None and _UNREAD_DATA in str(error):
                return buffer
            if any(sign in str(error).lower() for sign in _DAMAGE):
                raise
            return None
        return (
            _rgb_of_cmyk(255 - pixels if self.is_adobe else pixels) if space == "CMYK" else pixels
        )


def parse(data: bytes) -> Jpeg:
    """Read the header. Raises `ValueError` if it is damaged or the file has no end."""
    position, kept, frame = 2, [(0, 2)], None
    is_adobe = has_restarts = False
    try:
        while True:
            position = data.index(0xFF, position)
            marker = data[position + 1]
            if marker in _WITHOUT_LENGTH:
                position += 1
                continue
            if marker == _SCAN:
                break
            if marker in _FRAMES and frame is None:
                frame = sum(stop - start for start, stop in kept)
                is_sequential = marker in _SEQUENTIAL_FRAMES
                height, width, channels = struct.unpack_from(
                    ">HHB", data, position + _HEIGHT_OFFSET
                )
            is_adobe |= marker == _ADOBE and data.startswith(b"Adobe", position + 4)
            has_restarts |= marker == _RESTART_INTERVAL
            stop = position + 2 + (data[position + 2] << 8 | data[position + 3])
            kept.append((position, stop))
            position = stop
        scanned_channels = data[position + 4]
    except (ValueError, IndexError, struct.error):
        raise ValueError("it ends within its header") from None
    if frame is None:
        raise ValueError("its header gives no size")
    if data.rfind(_END, position) < 0:
        raise ValueError("its end marker is missing")
    stops = list(itertools.accumulate(stop - start for start, stop in kept))
    if stops[-1] != position:
        data = b"".join([*(data[start:stop] for start, stop in kept), data[position:]])
    is_one_pass = is_sequential and scanned_channels == channels and not has_restarts
    segments = list(itertools.pairwise(stops))
    return Jpeg(data, height, width, channels, frame, is_one_pass, is_adobe, segments)


def _rgb_of_cmyk(inks: Array) -> Array:
    paper = 255 - inks[..., 3:].astype(np.uint16)
    rgb: Array = (paper - (inks[..., :3] * paper + 127) // 255).astype(np.uint8)
    return rgb
