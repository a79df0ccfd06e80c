"""A region of an image, from its coded blocks to RGB."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from headrace.base.types import Array
from headrace.images.formats.jpeg_region import huffman
from headrace.images.formats.jpeg_region.arithmetic import (
    LARGEST_VALUE,
    colour_halved_run,
    colour_run,
    invert_block,
)
from headrace.images.formats.jpeg_region.header import (
    AC_CODES,
    COMPONENTS,
    DC_CODES,
    QUANTISER,
    ScanLayout,
)
from headrace.images.formats.jpeg_region.huffman import COEFFICIENTS, SIDE, ZIGZAG
from headrace.jit.decorators import helper, lean_jit
from headrace.jit.vectors import RUN, fill_span

Region: TypeAlias = tuple[int, int, int, int]
"""(top, left, bottom, right), the last two excluded. Numba takes a plain tuple fastest."""

# Subsampled chroma is interpolated from samples up to this many pixels away.
_REACH = 2
# Whole SIMD vectors are read and written, so each row of a plane has this margin on either side.
_MARGIN = 2 * RUN
# libjpeg-turbo upsamples the chroma of narrower images by another rule, and refuses longer sides.
_SIDES = range(5, 65_501)


def decode_region(
    data: bytes, layout: ScanLayout, size: tuple[int, int], region: Region
) -> Array | None:
    """Decode to uint8 (the region's bottom, width, 3). Pixels outside it may have any value."""
    (height, width), (_, _, bottom, _) = size, region
    if height not in _SIDES or width not in _SIDES:
        return None
    stream = np.empty(len(data) + huffman.STREAM_MARGIN, np.uint8)
    codes = np.empty((COMPONENTS, 2, huffman.TABLE_LENGTH), np.int32)
    quantisers = np.empty((COMPONENTS, COEFFICIENTS), np.int32)
    block = np.zeros(COEFFICIENTS + 1, np.int16)
    last_dc, peaks = np.zeros(COMPONENTS, np.int32), np.zeros(SIDE, np.int32)
    planes = np.empty((COMPONENTS, bottom + _REACH + 2 * SIDE, width + 2 * _MARGIN), np.uint8)
    out = np.empty((bottom + RUN, width, 3), np.uint8)
    scratch = stream, codes, quantisers, block, last_dc, peaks, planes
    is_exact = _decode(np.frombuffer(data, np.uint8), *layout, size, region, *scratch, out)
    return out[:bottom] if is_exact else None


@lean_jit
def _decode(
    data: Array,
    tables: Array,
    sampling: tuple[int, int],
    start: int,
    size: tuple[int, int],
    region: Region,
    stream: Array,
    codes: Array,
    quantisers: Array,
    block: Array,
    last_dc: Array,
    peaks: Array,
    planes: Array,
    out: Array,
) -> bool:
    """`last_dc` keeps each component's DC coefficient. It, `block` and `peaks` must start at 0."""
    for component in range(COMPONENTS):
        for kind in range(DC_CODES, AC_CODES + 1):
            table = codes[component, kind - DC_CODES]
            if not huffman.build_table(data, tables[component, kind], kind == DC_CODES, table):
                return False
        for number in range(COEFFICIENTS):
            quantisers[component, ZIGZAG[number]] = data[tables[component, QUANTISER] + number]
    stream_bytes = huffman.unstuff(data, start, stream)
    zero: Any = np.intp(0)  # Not the literal, for which helpers would be compiled again.
    reader = huffman.refilled(stream, (zero, zero, zero))

    top, left, bottom, right = region
    unit_height, unit_width = SIDE * sampling[0], SIDE * sampling[1]
    luma_blocks, (_, plane_rows, stride) = sampling[0] * sampling[1], planes.shape
    reach = _REACH if luma_blocks > 1 else 0
    for y in range(0, min(bottom + reach, size[0]), unit_height):
        for x in range(0, size[1], unit_width):
            is_wanted = (y + unit_height + reach > top) & (x + unit_width + reach > left)
            is_wanted &= x < right + reach
            for number in range(luma_blocks + 2):
                component = max(0, number - luma_blocks + 1)
                dc, ac = codes[component, 0], codes[component, 1]
                reader, is_valid = huffman.read_block(stream, reader, dc, ac, block)
                if not is_valid or 8 * reader[0] - reader[2] > 8 * stream_bytes:
                    return False
                last_dc[component] += block[0]
                if is_wanted:
                    block[0] = last_dc[component]
                    if component:
                        row, column = y >> (sampling[0] - 1), x >> (sampling[1] - 1)
                    else:
                        row, column = y + SIDE * (number >> 1), x + SIDE * (number & 1)
                    place = (component * plane_rows + row) * stride + _MARGIN + column
                    first = component * COEFFICIENTS
                    invert_block(block, quantisers, first, peaks, planes, place, stride)
                fill_span(block, 0, COEFFICIENTS, 0)
    for lane in range(SIDE):
        if not 0 <= peaks[lane] < 2 * LARGEST_VALUE:
            return False
    _colour(planes, sampling, size, region, out)
    return True


@helper
def _colour(
    planes: Array, sampling: tuple[int, int], size: tuple[int, int], region: Region, out: Array
) -> None:
    """A row's last run may spill into the next rows, so they are written from the top."""
    top, left, bottom, right = region
    height, width = size
    _, plane_rows, stride = planes.shape
    plane = plane_rows * stride
    is_halved, is_quartered = sampling[1] == 2, sampling[0] == 2
    even_bias, odd_bias = (8, 7) if is_quartered else (4, 8)
    if is_halved:
        end = _MARGIN + (width + 1) // 2
        for component in range(1, COMPONENTS):
            for y in range(plane_rows):
                planes[component, y, _MARGIN - 1] = planes[component, y, _MARGIN]
                planes[component, y, end] = planes[component, y, end - 1]
    for y in range(top, bottom):
        row = other = y
        if is_quartered:
            row = y >> 1
            other = min(max(row + 2 * (y & 1) - 1, 0), (height - 1) >> 1)
        for x in range(left & ~1, right, RUN):
            luma, place = y * stride + _MARGIN + x, 3 * (y * width + x)
            if is_halved:
                blue = plane + row * stride + _MARGIN + (x >> 1) - 1
                step = (other - row) * stride
                colour_halved_run(
                    planes, luma, blue, blue + plane, step, even_bias, odd_bias, out, place
                )
            else:
                colour_run(planes, luma, luma + plane, luma + 2 * plane, out, place)
