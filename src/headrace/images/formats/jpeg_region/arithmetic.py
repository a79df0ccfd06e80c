"""The inverse cosine transform and the colours, rounded as libjpeg-turbo rounds them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from headrace.images.formats.jpeg_region.huffman import SIDE
from headrace.jit.vectors import BYTE, RUN, WORD, Lanes, Memory, joined, transposed, vector_code

# While values stay within ± this, no sum overflows the 16 bits that libjpeg-turbo computes in.
LARGEST_VALUE = 1 << 13

_COSINE_BITS, _SPARE_BITS, _COLOUR_BITS = 13, 2, 16
_MIDDLE = 128


@vector_code
def invert_block(
    block: Memory,
    quantisers: Memory,
    first: Lanes,
    peaks: Memory,
    out: Memory,
    place: Lanes,
    stride: Lanes,
) -> None:
    """Write a block's pixels in rows that lie `stride` apart. Its quantisers start at `first`.

    The result is exact as long as every value of `peaks`, int32 (`SIDE`,), read as unsigned, stays
    below twice `LARGEST_VALUE`.
    """
    origin = first * 0
    rows = [
        block.load(origin + start, SIDE).to(WORD) * quantisers.load(first + start, SIDE)
        for start in range(0, SIDE * SIDE, SIDE)
    ]
    halfway = _inverse_cosines(rows, _COSINE_BITS - _SPARE_BITS)
    seen = peaks.load(origin, SIDE)
    for values in (*rows, *halfway):
        seen |= values + LARGEST_VALUE
    peaks.store(origin, seen)
    # Each of the two passes leaves a factor of √8.
    columns = _inverse_cosines(transposed(halfway), _COSINE_BITS + _SPARE_BITS + 3)
    pixels = (joined(columns) + _MIDDLE).clip(0, 255).to(BYTE)
    for y in range(SIDE):
        out.store(place + stride * y, pixels.pick(range(y, SIDE * SIDE, SIDE)))


def _inverse_cosines(values: Sequence[Lanes], shift: int) -> list[Lanes]:
    """Loeffler, Ligtenberg and Moschytz's transform of eight values, in fixed point."""
    c = [math.sqrt(2) * math.cos(k * math.pi / 16) for k in range(SIDE)]

    def times(value: Lanes, factor: float) -> Lanes:
        return value * round(factor * (1 << _COSINE_BITS))

    v0, v1, v2, v3, v4, v5, v6, v7 = values
    turned = times(v2 + v6, c[6])
    wide, narrow = turned + times(v2, c[2] - c[6]), turned - times(v6, c[2] + c[6])
    outer, inner = (times(pair, 1) + (1 << (shift - 1)) for pair in (v0 + v4, v0 - v4))
    evens = outer + wide, inner + narrow, inner - narrow, outer - wide

    shared = times(v1 + v3 + v5 + v7, c[3])
    of_1_7, of_3_5 = times(v1 + v7, c[7] - c[3]), times(v3 + v5, -c[1] - c[3])
    of_3_7, of_1_5 = shared - times(v3 + v7, c[3] + c[5]), shared + times(v1 + v5, c[5] - c[3])
    odds = (
        times(v1, c[1] + c[3] - c[5] - c[7]) + of_1_7 + of_1_5,
        times(v3, c[1] + c[3] + c[5] - c[7]) + of_3_5 + of_3_7,
        times(v5, c[1] + c[3] - c[5] + c[7]) + of_3_5 + of_1_5,
        times(v7, -c[1] + c[3] + c[5] - c[7]) + of_1_7 + of_3_7,
    )
    pairs = list(zip(evens, odds, strict=True))
    sums = [even + odd for even, odd in pairs] + [even - odd for even, odd in reversed(pairs)]
    return [total >> shift for total in sums]


@vector_code
def colour_run(
    planes: Memory, luma: Lanes, blue: Lanes, red: Lanes, out: Memory, place: Lanes
) -> None:
    """Write `RUN` RGB pixels from the Y, Cb and Cr that start at three positions."""
    luma, blue, red = (planes.load(start, RUN).to(WORD) for start in (luma, blue, red))
    _store_colours(luma, blue, red, out, place)


@vector_code
def colour_halved_run(
    planes: Memory,
    luma: Lanes,
    blue: Lanes,
    red: Lanes,
    other_row: Lanes,
    even_bias: Lanes,
    odd_bias: Lanes,
    out: Memory,
    place: Lanes,
) -> None:
    """`colour_run` for chroma of half the width. Chroma positions point one sample before it.

    Along each axis, a pixel takes 3/4 of its own chroma and 1/4 of the next nearest. That of the
    next nearest row lies `other_row` further on. The biases round even and odd columns.
    """
    own = [1 + x // 2 for x in range(RUN)]
    beside = [x // 2 + 2 * (x % 2) for x in range(RUN)]

    def enlarged(start: Lanes) -> Lanes:
        row = planes.load(start, RUN).to(WORD) * 3 + planes.load(start + other_row, RUN).to(WORD)
        even, odd = (row * 3 + bias.to(WORD) for bias in (even_bias, odd_bias))
        nearest = even.pick([lane + x % 2 * RUN for x, lane in enumerate(own)], odd)
        return (nearest + row.pick(beside)) >> 4

    _store_colours(planes.load(luma, RUN).to(WORD), enlarged(blue), enlarged(red), out, place)


def _store_colours(luma: Lanes, blue: Lanes, red: Lanes, out: Memory, place: Lanes) -> None:
    def share(chroma: Lanes, factor: float) -> Lanes:
        return (chroma - _MIDDLE) * round(factor * (1 << _COLOUR_BITS))

    changes = share(red, 1.402), share(blue, -0.34414) + share(red, -0.71414), share(blue, 1.772)
    half = 1 << (_COLOUR_BITS - 1)
    r, g, b = ((luma + ((each + half) >> _COLOUR_BITS)).clip(0, 255).to(BYTE) for each in changes)
    order = [channel * RUN + x for x in range(RUN) for channel in range(3)]
    out.store(place, joined([r, g, b, b]).pick(order))
