"""Whether a JPEG file is of the ordinary kind, and where its tables lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headrace.base.types import Array

COMPONENTS = 3
LONGEST_CODE = 16
QUANTISER, DC_CODES, AC_CODES = range(3)

_FRAMES, _HUFFMAN, _QUANTISERS, _ADOBE = (0xC0, 0xC1), 0xC4, 0xDB, 0xEE
_REMARKS = frozenset({*range(0xE0, 0xF0), 0xFE})
_ADOBE_TRANSFORM, _YCBCR = slice(11, 12), b"\x01"
# The blocks of luma, down and across, for one of each chroma.
_SAMPLINGS = {0x11: (1, 1), 0x21: (1, 2), 0x22: (2, 2)}
_NAMES, _SCAN_HEAD, _SCAN_TAIL = b"\x01\x02\x03", b"\x00\x0c\x03", b"\x00\x3f\x00"
_SCAN_BYTES = 14
_FRAME_BYTES = 15
_QUANTISER_BYTES = 65
_TABLES = range(4)
_AC_CLASS = 0x10
_MOST_SYMBOLS = 256


class ScanLayout(NamedTuple):
    """What decoding needs to know.

    Attributes:
        tables: int64 (component, 3): the offsets of its `QUANTISER`, `DC_CODES` and `AC_CODES`.
        sampling: How many luma pixels, down and across, share one chroma sample.
        start: The offset of the coded blocks.
    """

    tables: Array
    sampling: tuple[int, int]
    start: int


def layout_of(data: bytes, segments: Sequence[tuple[int, int]]) -> ScanLayout | None:
    """The layout of an 8-bit YCbCr file in one scan without restarts; None for any other.

    Args:
        segments: The start and the stop of each segment before the scan's, which follows.
    """
    quantisers: dict[int, int] = {}
    codes: dict[int, int] = {}
    frame = None
    for start, stop in segments:
        marker, start = data[start + 1], start + 4
        if marker == _QUANTISERS:
            while start < stop and data[start] in _TABLES:
                quantisers[data[start]] = start + 1
                start += _QUANTISER_BYTES
        elif marker == _HUFFMAN:
            while start < stop and data[start] & ~_AC_CLASS in _TABLES:
                codes[data[start]] = start + 1
                symbols = sum(data[start + 1 : start + 1 + LONGEST_CODE])
                if symbols > _MOST_SYMBOLS:
                    return None
                start += 1 + LONGEST_CODE + symbols
        elif marker in _FRAMES and frame is None:
            frame, start = data[start:stop], start + _FRAME_BYTES
        elif marker in _REMARKS and start <= stop:
            if marker == _ADOBE and data[start:stop][_ADOBE_TRANSFORM] != _YCBCR:
                return None
            continue
        else:
            return None
        if start != stop:
            return None
    scan = segments[-1][1]
    head = data[scan + 2 : scan + _SCAN_BYTES]
    if frame is None or not _are_ordinary(frame, head):
        return None
    try:
        tables = [
            (quantisers[quantiser], codes[choice >> 4], codes[_AC_CLASS | choice & 0xF])
            for quantiser, choice in zip(frame[8::3], head[4:9:2], strict=True)
        ]
    except KeyError:
        return None
    return ScanLayout(np.array(tables), _SAMPLINGS[frame[7]], scan + _SCAN_BYTES)


def _are_ordinary(frame: bytes, scan: bytes) -> bool:
    bits, components, luma, chromas = frame[0], frame[5], frame[7], frame[10::3]
    return (
        (bits, components, chromas) == (8, COMPONENTS, b"\x11\x11")
        and luma in _SAMPLINGS
        and frame[6::3] == scan[3:9:2] == _NAMES
        and (scan[:3], scan[9:]) == (_SCAN_HEAD, _SCAN_TAIL)
    )
