"""Kernels that move pixels.

A picture here is uint8 (channels, height * width) with its `width` beside it, and a batch has one
more axis in front. `fill` is uint8 (3,). Any offset is safe: what lies outside takes the fill.
"""

from __future__ import annotations

import numpy as np

from headrace.core.jit import helper, jit
from headrace.core.types import Array
from headrace.images.lanes import RUN, copy_span, fill_span, reverse_run
from headrace.ops.geometry import FRACTION_BITS, fixed_point_rotation, is_inside


@jit(hold_gil=True)
def gather(images: Array, indices: Array, out: Array) -> None:
    """Copy the chosen pictures of a batch."""
    size = images.shape[1] * images.shape[2]
    for row in range(indices.shape[0]):
        copy_span(images, indices[row] * size, out, row * size, size)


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
            copy_span(image, start + y * width, out, place + y * out_width, columns)


@jit(hold_gil=True)
def mirror(images: Array, width: int, flips: Array, out: Array) -> None:
    """Copy a batch, flipping left to right the pictures that `flips` marks."""
    size = images.shape[1] * images.shape[2]
    for row in range(images.shape[0]):
        if not flips[row]:
            copy_span(images, row * size, out, row * size, size)
            continue
        for start in range(row * size, (row + 1) * size, width):
            if width >= RUN:
                for block in range(0, width, RUN):
                    x = min(block, width - RUN)
                    reverse_run(images, start + width - RUN - x, out, start + x)
            else:
                for x in range(width):
                    copy_span(images, start + width - 1 - x, out, start + x, 1)


@jit(hold_gil=True)
def cut_holes(images: Array, width: int, ys: Array, xs: Array, length: int, out: Array) -> None:
    """Copy a batch with black squares around the centres `ys` and `xs`, (n, holes)."""
    count, channels, pixels = images.shape
    for row in range(count):
        start = row * channels * pixels
        copy_span(images, start, out, start, channels * pixels)
        for hole in range(ys.shape[1]):
            top, left = ys[row, hole] - length // 2, xs[row, hole] - length // 2
            columns = min(width, left + length) - max(0, left)
            if columns <= 0:
                continue
            for channel in range(channels):
                for y in range(max(0, top), min(pixels // width, top + length)):
                    fill_span(out, start + channel * pixels + y * width + max(0, left), columns, 0)


@jit
def rotate_each(images: Array, width: int, degrees: Array, fill: Array, out: Array) -> None:
    """`rotate` for a batch."""
    for row in range(images.shape[0]):
        rotate(images[row], width, degrees[row], fill, out[row])


@helper
def rotate(image: Array, width: int, degrees: float, fill: Array, out: Array) -> None:
    """Turn a picture counter-clockwise about its middle, taking the nearest pixel."""
    height = image.shape[1] // width
    turn = fixed_point_rotation(degrees, height, width)
    for channel in range(image.shape[0]):
        level = fill[channel]
        for y in range(height):
            across, down = turn[0] + y * turn[2], turn[3] + y * turn[5]
            for x in range(width):
                column = (across + x * turn[1]) >> FRACTION_BITS
                row = (down + x * turn[4]) >> FRACTION_BITS
                value = level
                if is_inside(row, column, height, width):
                    value = image[channel, np.uintp(row * width + column)]
                out[channel, np.uintp(y * width + x)] = value


@helper
def shear(image: Array, width: int, slope: float, vertical: bool, fill: Array, out: Array) -> None:
    """Slide each row (or column) by `slope` times its distance from the first, bicubically."""
    height = image.shape[1] // width
    lines, line_step = (width, 1) if vertical else (height, width)
    length, step = (height, width) if vertical else (width, 1)
    last = length - 1
    for line in range(lines):
        start = line * line_step
        for along in range(length):
            position = along + 0.5 + slope * (line + 0.5)
            place = np.uintp(start + step * along)
            if not 0.0 <= position < length:
                for channel in range(image.shape[0]):
                    out[channel, place] = fill[channel]
                continue
            below = np.floor(position - 0.5)
            t, whole = position - 0.5 - below, int(below)
            first = np.uintp(start + step * max(whole - 1, 0))
            second = np.uintp(start + step * max(whole, 0))
            third = np.uintp(start + step * min(whole + 1, last))
            fourth = np.uintp(start + step * min(whole + 2, last))
            for channel in range(image.shape[0]):
                a, b = np.float64(image[channel, first]), np.float64(image[channel, second])
                c, d = np.float64(image[channel, third]), np.float64(image[channel, fourth])
                level = b + t * ((c - a) + t * ((2 * (a - b) + c - d) + t * (b - a - c + d)))
                out[channel, place] = max(min(int(level), 255), 0)
