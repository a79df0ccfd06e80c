"""Kernels that move pixels.

An image here is uint8 (channels, height * width) with its `width` beside it, and a batch has one
more axis in front. `fill` is uint8 (3,), and `spare` comes from `spare_for`. Any offset is
safe: what lies outside takes the fill.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import helper, inline_helper, jit
from headrace.jit.intrinsics import LINE_BYTES, prefetch
from headrace.jit.vectors import RUN, copy_run, copy_span, fill_span, reverse_run
from headrace.ops.geometry import FRACTION_BITS, fixed_point_rotation, is_inside

_IMAGES_AHEAD = 3
_MOST_BYTES_AHEAD = 1 << 12
_PIXELS_AT_ONCE = 1024
# A cubic takes one neighbour before a pair of pixels and one after it.
_CUBIC_MARGIN = 3


def spare_for(size: tuple[int, ...]) -> Array:
    """Scratch memory for rotating, shearing and equalising images of (height, width)."""
    return np.empty((2, max(_PIXELS_AT_ONCE, max(size) + _CUBIC_MARGIN)), np.uint32)


@jit(hold_gil=True)
def gather(images: Array, indices: Array, out: Array) -> None:
    """Copy the chosen images of a batch."""
    size = images.shape[1] * images.shape[2]
    for row in range(indices.shape[0]):
        fetch_upcoming(images, indices, row)
        copy_span(images, indices[row] * size, out, row * size, size)


@inline_helper
def fetch_upcoming(images: Array, indices: Array, row: int) -> None:
    """Start loading the image that is chosen a few rows after `row`."""
    if row + _IMAGES_AHEAD < indices.shape[0]:
        size = images.shape[1] * images.shape[2]
        address = np.intp(images.ctypes.data) + indices[row + _IMAGES_AHEAD] * size
        for offset in range(0, min(size, _MOST_BYTES_AHEAD), LINE_BYTES):
            prefetch(address + offset)


@jit(hold_gil=True)
def cut_windows(
    images: Array, width: int, tops: Array, lefts: Array, fill: Array, out: Array, out_width: int
) -> None:
    """`cut_window` for a batch."""
    for row in range(images.shape[0]):
        cut_window(images[row], width, tops[row], lefts[row], fill, out[row], out_width)


@helper
def cut_window(
    image: Array, width: int, top: int, left: int, fill: Array, out: Array, out_width: int
) -> None:
    """Copy the window of `out`'s size whose corner is at (top, left)."""
    out_height = out.shape[1] // out_width
    first_y, first_x = max(0, -top), max(0, -left)
    rows = min(out_height, image.shape[1] // width - top) - first_y
    columns = min(out_width, width - left) - first_x
    for channel in range(image.shape[0]):
        if rows < out_height or columns < out_width:
            fill_span(out, channel * out.shape[1], out.shape[1], fill[channel])
        start = channel * image.shape[1] + (top + first_y) * width + left + first_x
        place = channel * out.shape[1] + first_y * out_width + first_x
        for y in range(rows if columns > 0 else 0):
            _copy_row(image, start + y * width, out, place + y * out_width, columns)


@inline_helper
def _copy_row(source: Array, start: int, target: Array, place: int, count: int) -> None:
    """`copy_span`, without a call for the rows of small images."""
    if RUN <= count <= 2 * RUN:
        copy_run(source, start, target, place)
        copy_run(source, start + count - RUN, target, place + count - RUN)
    else:
        copy_span(source, start, target, place, count)


@jit(hold_gil=True)
def mirror_each(images: Array, width: int, flips: Array, out: Array) -> None:
    """Copy a batch, flipping left to right the images that `flips` marks."""
    for row in range(images.shape[0]):
        if flips[row]:
            mirror(images[row], width, out[row])
        else:
            copy_span(images[row], 0, out[row], 0, out[row].size)


@helper
def mirror(image: Array, width: int, out: Array) -> None:
    """Flip an image left to right."""
    if width < RUN:
        for start in range(0, image.size, width):
            for x in range(width):
                copy_span(image, start + width - 1 - x, out, start + x, 1)
        return
    for start in range(0, image.size, width):
        x = 0
        while x < width - RUN:
            reverse_run(image, start + width - RUN - x, out, start + x)
            x += RUN
        reverse_run(image, start, out, start + width - RUN)


@jit(hold_gil=True)
def cut_holes_each(
    images: Array, width: int, ys: Array, xs: Array, length: int, out: Array
) -> None:
    """`cut_holes` for a copy of a batch."""
    for row in range(images.shape[0]):
        copy_span(images[row], 0, out[row], 0, out[row].size)
        cut_holes(out[row], width, ys[row], xs[row], length)


@helper
def cut_holes(image: Array, width: int, ys: Array, xs: Array, length: int) -> None:
    """Black out squares around the centres `ys` and `xs`."""
    channels, pixels = image.shape
    for hole in range(len(ys)):
        top, left = ys[hole] - length // 2, xs[hole] - length // 2
        columns = min(width, left + length) - max(0, left)
        for channel in range(channels if columns > 0 else 0):
            for y in range(max(0, top), min(pixels // width, top + length)):
                fill_span(image, channel * pixels + y * width + max(0, left), columns, 0)


@jit
def rotate_each(
    images: Array, width: int, degrees: Array, fill: Array, spare: Array, out: Array
) -> None:
    """`rotate` for a batch."""
    for row in range(images.shape[0]):
        rotate(images[row], width, degrees[row], fill, spare, out[row])


@helper
def rotate(image: Array, width: int, degrees: float, fill: Array, spare: Array, out: Array) -> None:
    """Turn an image counter-clockwise about its middle, taking the nearest pixel."""
    turn = fixed_point_rotation(degrees, image.shape[1] // width, width)
    _pick(image, width, turn, fill, spare, out)


@helper
def shear_nearest(
    image: Array, width: int, slope: float, vertical: bool, fill: Array, spare: Array, out: Array
) -> None:
    """As `shear`, but taking the nearest pixel, with Pillow's rounding."""
    one: Any = np.int64(1 << FRACTION_BITS)
    turn: Any
    step, first = math.floor(slope * one + 0.5), math.floor((0.5 + slope / 2) * one + 0.5)
    if vertical:
        turn = one // 2, one, 0 * one, first, step, one
    else:
        turn = first, one, step, one // 2, 0 * one, one
    _pick(image, width, turn, fill, spare, out)


@helper
def shift(
    image: Array, width: int, share: float, vertical: bool, fill: Array, spare: Array, out: Array
) -> None:
    """Read each pixel from `share` of the side further on, taking the nearest.

    Pillow adds up its position pixel by pixel, so at a tie it may change sides half way.
    """
    height = image.shape[1] // width
    length, places = height if vertical else width, spare[0]
    position, is_even = share * length + 0.5, True
    first = math.floor(position)
    for along in range(length):
        places[along] = int(position) if 0 <= position < length else length
        is_even &= math.floor(position) == first + along
        position += 1.0
    if is_even:
        cut_window(image, width, first * vertical, first * (not vertical), fill, out, width)
        return
    for channel in range(image.shape[0]):
        for y in range(height):
            for x in range(width):
                place = np.int64(places[y if vertical else x])
                at = place * width + x if vertical else y * width + place
                out[channel, y * width + x] = (
                    image[channel, at] if place < length else fill[channel]
                )


@inline_helper
def _pick(image: Array, width: int, turn: Any, fill: Array, spare: Array, out: Array) -> None:
    """Copy the pixels that an affine map chooses, given as `fixed_point_rotation` gives it."""
    height = image.shape[1] // width
    places, inside = spare[0], spare[1]
    per_width = 1.0 / width
    # Rows may be too short to vectorise, so the loops run on across their ends.
    for first in range(0, image.shape[1], _PIXELS_AT_ONCE):
        count = min(_PIXELS_AT_ONCE, image.shape[1] - first)
        for at in range(count):
            y = np.int32((np.int32(first + at) + 0.5) * per_width)
            x = np.int32(first + at - y * width)
            column = (turn[0] + x * turn[1] + y * turn[2]) >> FRACTION_BITS
            row = (turn[3] + x * turn[4] + y * turn[5]) >> FRACTION_BITS
            is_in = is_inside(row, column, height, width)
            inside[at], places[at] = is_in, row * width + column if is_in else 0
        for channel in range(image.shape[0]):
            source, target, outside = image[channel], out[channel, first:], fill[channel]
            for at in range(count):
                target[at] = source[places[at]]
            for at in range(count):
                picked = target[at]
                target[at] = picked if inside[at] else outside


@helper
def shear(
    image: Array, width: int, slope: float, vertical: bool, fill: Array, spare: Array
) -> None:
    """Slide each row (or column) by `slope` times its distance from the first, bicubically.

    It works in place.
    """
    height = image.shape[1] // width
    lines, line_step = (width, 1) if vertical else (height, width)
    length, step = (height, width) if vertical else (width, 1)
    for channel in range(image.shape[0]):
        outside = np.int32(fill[channel])
        for line in range(lines):
            start, offset = line * line_step, slope * (line + 0.5)
            shift = math.floor(offset)
            for along in range(length + _CUBIC_MARGIN):
                nearest = min(max(along + shift - 1, 0), length - 1)
                spare[0, along] = image[channel, np.uintp(start + step * nearest)]
            for along in range(length):
                position = along + 0.5 + offset
                t = position - 0.5 - (along + shift)
                a, b = np.float64(spare[0, along]), np.float64(spare[0, along + 1])
                c, d = np.float64(spare[0, along + 2]), np.float64(spare[0, along + 3])
                mixed = b + t * ((c - a) + t * ((2 * (a - b) + c - d) + t * (b - a - c + d)))
                is_in = (position >= 0.0) & (position < length)
                spare[1, along] = max(min(np.int32(mixed), 255), 0) if is_in else outside
            for along in range(length):
                image[channel, np.uintp(start + step * along)] = spare[1, along]


@helper
def shear_long_rows(lines: Array, length: int, slope: float, fill: int, padded: Array) -> None:
    """`shear` for the rows of one flat plane, with no copying pixel by pixel.

    `padded` is uint8 scratch memory for a row and `_CUBIC_MARGIN` more bytes.
    """
    for line in range(lines.size // length):
        row, offset = lines[line * length :], slope * (line + 0.5)
        shift = math.floor(offset)
        start, stop = max(0, 1 - shift), min(length + _CUBIC_MARGIN, length + 1 - shift)
        fill_span(padded, 0, length + _CUBIC_MARGIN, row[0 if shift < 1 else length - 1])
        if start < stop:
            copy_span(row, start + shift - 1, padded, start, stop - start)
            for along in range(stop, length + _CUBIC_MARGIN):
                padded[along] = row[length - 1]
        for along in range(length):
            position = np.int32(along) + 0.5 + offset
            t = position - 0.5 - np.int32(along + shift)
            a, b = np.int32(padded[along]), np.int32(padded[along + 1])
            c, d = np.int32(padded[along + 2]), np.int32(padded[along + 3])
            square, cube = np.int32(2 * (a - b) + c - d), np.int32(b - a - c + d)
            mixed = np.int32(b + t * (np.int32(c - a) + t * (square + t * cube)))
            level = np.uint8(max(min(mixed, np.int32(255)), np.int32(0)))
            row[along] = level if (position >= 0.0) & (position < length) else np.uint8(fill)
