"""Kernels that change pixel values, with Pillow's rounding.

An image here is uint8 (channels, pixels) with 1 or 3 channels, and is changed in place. Numba
widens integers to 64 bits; the casts to 32 let LLVM put twice as many in a SIMD vector.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.jit.decorators import helper, inline_helper, jit
from headrace.jit.vectors import copy_span

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)


@jit
def jitter_each(images: Array, orders: Array, amounts: Array, out: Array) -> None:
    """Copy a batch with its colours changed.

    Args:
        orders: int64 (n, steps): which of `BRIGHTNESS` to `HUE` to apply, in turn.
        amounts: float64 (4, n): the three factors, and the hue's shift in turns. NaN leaves a
            change out.
    """
    for row in range(images.shape[0]):
        image = out[row]
        copy_span(images, row * image.size, image, 0, image.size)
        for step in range(orders.shape[1]):
            change = orders[row, step]
            if not BRIGHTNESS <= change <= HUE or np.isnan(amounts[change, row]):
                continue
            if change == BRIGHTNESS:
                blend_with_value(image, 0.0, amounts[BRIGHTNESS, row])
            elif change == CONTRAST:
                blend_with_value(image, mean_luma(image), amounts[CONTRAST, row])
            elif change == SATURATION:
                saturate(image, amounts[SATURATION, row])
            else:
                shift_hue(image, amounts[HUE, row])


@inline_helper
def _blend(base: Any, value: Any, factor: Any) -> Any:
    mixed = np.float32(base) + np.float32(factor) * (np.float32(value) - np.float32(base))
    mixed = mixed if mixed > np.float32(0) else np.float32(0)
    return np.int32(mixed if mixed < np.float32(255) else np.float32(255))


@inline_helper
def _luma(red: Any, green: Any, blue: Any) -> Any:
    return np.int32(np.int32(19595 * red + 38470 * green + 7471 * blue + 32768) >> 16)


@helper
def blend_with_value(image: Array, base: float, factor: float) -> None:
    """Scale each pixel value's distance from `base`: 0 for brightness, `mean_luma` for contrast."""
    for channel in range(image.shape[0]):
        for pixel in range(image.shape[1]):
            image[channel, pixel] = _blend(base, image[channel, pixel], factor)


@helper
def mean_luma(image: Array) -> float:
    """The image's mean grey value, rounded to a whole number."""
    green, blue = (1, 2) if image.shape[0] == 3 else (0, 0)
    total = 0
    for pixel in range(image.shape[1]):
        total += _luma(image[0, pixel], image[green, pixel], image[blue, pixel])
    return float(int(total / image.shape[1] + 0.5))


@helper
def saturate(image: Array, factor: float) -> None:
    """Scale each pixel's distance from its own grey."""
    if image.shape[0] == 3:
        for pixel in range(image.shape[1]):
            red, green, blue = image[0, pixel], image[1, pixel], image[2, pixel]
            grey = _luma(red, green, blue)
            image[0, pixel] = _blend(grey, red, factor)
            image[1, pixel] = _blend(grey, green, factor)
            image[2, pixel] = _blend(grey, blue, factor)


@helper
def sharpen(original: Array, width: int, factor: float, image: Array) -> None:
    """Scale each inner pixel's distance from a blur of `original`, which is a copy of `image`."""
    pixels = image.shape[1]
    for channel in range(image.shape[0]):
        # One long loop vectorises where rows would be too short; the sides are put back after it.
        for corner in range(pixels - 2 * width - 2):
            middle = np.uintp(corner + width + 1)
            value = original[channel, middle]
            total = 4 * value + 6
            for y in range(3):
                for x in range(3):
                    total += original[channel, np.uintp(corner + y * width + x)]
            blurred = np.int32(np.uint16(total) // np.uint16(13))
            image[channel, middle] = _blend(blurred, value, factor)
        for start in range(0, pixels, width):
            image[channel, start] = original[channel, start]
            image[channel, start + width - 1] = original[channel, start + width - 1]


@helper
def mask_and_invert(image: Array, mask: int, threshold: int) -> None:
    """Keep the bits of `mask` (posterize), and invert values from `threshold` up (solarize)."""
    for channel in range(image.shape[0]):
        for pixel in range(image.shape[1]):
            value = np.uint8(image[channel, pixel] & mask)
            image[channel, pixel] = value if value < np.int16(threshold) else ~value


@helper
def add_to_dark(image: Array, amount: int) -> None:
    """Add up to 128 to the values below 128."""
    for channel in range(image.shape[0]):
        for pixel in range(image.shape[1]):
            value = image[channel, pixel]
            image[channel, pixel] = np.uint8(value + np.uint8(amount)) if value < 128 else value


@helper
def autocontrast(image: Array) -> None:
    """Stretch each channel to the full range."""
    for channel in range(image.shape[0]):
        low = high = image[channel, 0]
        for pixel in range(image.shape[1]):
            value = image[channel, pixel]
            low = value if value < low else low
            high = value if value > high else high
        if low < high:
            scale = 255.0 / (high - low)
            for pixel in range(image.shape[1]):
                image[channel, pixel] = np.int32(image[channel, pixel] * scale - low * scale)


@helper
def equalize(image: Array, table: Array) -> None:
    """Flatten each channel's histogram. `table` is scratch memory for 256 counts."""
    for channel in range(image.shape[0]):
        for value in range(256):
            table[value] = 0
        for pixel in range(image.shape[1]):
            table[image[channel, pixel]] += 1
        highest = 255
        while table[highest] == 0:
            highest -= 1
        step = (image.shape[1] - table[highest]) // 255
        if step > 0:
            # Adding a half keeps exact multiples from rounding down in the multiplication.
            below, per_step = step // 2 + 0.5, 1.0 / step
            for value in range(highest + 1):
                count = table[value]
                table[value] = min(int(below * per_step), 255)
                below += count
            for pixel in range(image.shape[1]):
                image[channel, pixel] = table[image[channel, pixel]]


@helper
def shift_hue(image: Array, turns: float) -> None:
    """Turn the hue, through 8-bit hue, saturation and value as Pillow does."""
    if image.shape[0] != 3:
        return
    shift = np.int32(255 * turns)
    for pixel in range(image.shape[1]):
        red, green = np.float32(image[0, pixel]), np.float32(image[1, pixel])
        hue, saturation, value = _to_hsv(red, green, np.float32(image[2, pixel]))
        red, green, blue = _to_rgb(np.uint8(hue + shift), saturation, value)
        image[0, pixel], image[1, pixel], image[2, pixel] = red, green, blue


@inline_helper
def _to_hsv(red: Any, green: Any, blue: Any) -> tuple[Any, Any, Any]:
    """Turn float32 RGB into an int32 hue and a float32 saturation and value, each 0 to 255."""
    one = np.float32(1)
    value, low = (red, green) if red > green else (green, red)
    value, low = (blue if blue > value else value), (blue if blue < low else low)
    spread = value - low
    saturation = np.floor(np.float32(255) * spread / (value if value > one else one))
    # Of the two channels that are not the highest, one is the lowest, whose share is exactly 1.
    middle_share = (value - (red + green + blue - value - low)) / (spread if spread > one else one)
    centre = np.float32(0) if red == value else np.float32(2) if green == value else np.float32(4)
    previous = blue if red == value else red if green == value else green
    sixths = (centre + one) - middle_share if previous == low else (centre - one) + middle_share
    turns = np.float32(np.float64(sixths) * (1 / 6) + (1.0 if sixths < np.float32(0) else 0.0))
    return np.int32(255.0 * np.float64(turns)), saturation, value


@inline_helper
def _to_rgb(hue: Any, saturation: Any, value: Any) -> tuple[Any, Any, Any]:
    """Turn a uint8 hue and a float32 saturation and value into int32 RGB."""
    full = np.float32(255)
    scaled = np.float32(6) * np.float32(hue)
    sector = np.floor((scaled + np.float32(0.5)) * np.float32(1 / 255))
    within, strength = (scaled - full * sector) / full, saturation / full
    number = np.int32(sector)
    falling = np.float64(strength * within)
    rising = np.float64(strength) * (1.0 - np.float64(within))
    is_odd = np.int32(number & 1) == np.int32(1)
    middle = np.int32(np.float64(value) * (1.0 - (falling if is_odd else rising)) + 0.5)
    low, high = np.int32(value - value * strength + np.float32(0.5)), np.int32(value)
    return (
        _by_sector(sector, 0, 6, low, middle, high),
        _by_sector(sector, 2, 8, low, middle, high),
        _by_sector(sector, 4, -2, low, middle, high),
    )


@inline_helper
def _by_sector(sector: Any, peak: Any, next_peak: Any, low: Any, middle: Any, high: Any) -> Any:
    """A channel is high in the two hue sectors around its peak, and middle in those beside them."""
    centre = sector + np.float32(0.5)
    near, far = abs(centre - np.float32(peak)), abs(centre - np.float32(next_peak))
    distance = near if near < far else far
    return high if distance < np.float32(1) else middle if distance < np.float32(2) else low
