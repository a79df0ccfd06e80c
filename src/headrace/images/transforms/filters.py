"""The colour steps of self-supervised recipes: blurring, greying and solarizing."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from headrace.base.checks import check_number
from headrace.base.kinds import stored_as
from headrace.base.types import Array, Arrays
from headrace.core import random
from headrace.images.transforms import colour_kernels, resample
from headrace.images.transforms.base import ByteTransform, Size, check_probability, flat
from headrace.jit.decorators import helper, jit
from headrace.jit.vectors import copy_span

_LARGEST_SIGMA = 10_000
_BOX_PASSES = 3
_WEIGHT_BITS = 24


@stored_as("images.GaussianBlur")
@dataclasses.dataclass(frozen=True)
class GaussianBlur(ByteTransform):
    """Blur as Pillow's `GaussianBlur` does, by three box filters. Draws `sigma` and `applied`.

    Attributes:
        sigma: The range of the standard deviation in pixels, or one value.

    Examples:
        >>> edge = np.array([[[0, 0, 0, 200, 200, 200]]], np.uint8)
        >>> source = hr.from_arrays({"image": edge})
        >>> source.transform(hr.images.GaussianBlur(sigma=1))[0]["image"].tolist()
        [[1, 12, 59, 141, 188, 199]]
    """

    sigma: float | Sequence[float] = (0.1, 2)
    probability: float = 1

    def __post_init__(self) -> None:
        given: Any = (self.sigma,) * 2 if isinstance(self.sigma, numbers.Real) else self.sigma
        ends = [check_number("sigma", end, 0, _LARGEST_SIGMA) for end in np.ravel(given).tolist()]
        if len(ends) != 2 or ends[0] > ends[1]:
            raise ValueError(f"sigma must be one number or two, the lower first; got {given!r}.")
        self._set(sigma=tuple(ends), probability=check_probability(self.probability))

    def _draw_for(self, keys: Array, size: Size) -> Arrays:
        low, high = cast("tuple[float, float]", self.sigma)
        applied = random.uniforms(keys, 1) < self.probability
        return {"sigma": random.uniforms(keys, 0, low, high), "applied": applied}

    def _run(self, images: Array, draws: Arrays, out: Array) -> None:
        sigmas = draws["sigma"]
        if not ((sigmas >= 0) & (sigmas <= _LARGEST_SIGMA)).all():
            raise ValueError(f"The fixed sigma must be from 0 to {_LARGEST_SIGMA:,}.")
        _blur_each(images, sigmas * draws["applied"], out)


@stored_as("images.RandomGrayscale")
@dataclasses.dataclass(frozen=True)
class RandomGrayscale(ByteTransform):
    """With some probability, put each pixel's grey value in all channels. Draws `applied`.

    Examples:
        >>> red = np.array([255, 0, 0], np.uint8).reshape(1, 3, 1, 1)
        >>> source = hr.from_arrays({"image": red})
        >>> source.transform(hr.images.RandomGrayscale(probability=1))[0]["image"].ravel().tolist()
        [76, 76, 76]
    """

    probability: float = 0.1

    def __post_init__(self) -> None:
        self._set(probability=check_probability(self.probability))

    def _draw_for(self, keys: Array, size: Size) -> Arrays:
        return {"applied": random.uniforms(keys, 0) < self.probability}

    def _run(self, images: Array, draws: Arrays, out: Array) -> None:
        _grey_each(flat(images), draws["applied"], flat(out))


@stored_as("images.RandomSolarize")
@dataclasses.dataclass(frozen=True)
class RandomSolarize(ByteTransform):
    """With some probability, invert the values from `threshold` up. Draws `applied`.

    Examples:
        >>> source = hr.from_arrays({"image": np.array([[[100, 200]]], np.uint8)})
        >>> source.transform(hr.images.RandomSolarize(probability=1))[0]["image"].tolist()
        [[100, 55]]
    """

    threshold: float = 128
    probability: float = 0.5

    def __post_init__(self) -> None:
        threshold = check_number("threshold", self.threshold, 0, 256)
        self._set(threshold=threshold, probability=check_probability(self.probability))

    def _draw_for(self, keys: Array, size: Size) -> Arrays:
        return {"applied": random.uniforms(keys, 0) < self.probability}

    def _run(self, images: Array, draws: Arrays, out: Array) -> None:
        _solarize_each(flat(images), draws["applied"], math.ceil(self.threshold), flat(out))


@jit
def _grey_each(images: Array, applied: Array, out: Array) -> None:
    copy_span(images, 0, out, 0, images.size)
    for row in range(images.shape[0]):
        if applied[row]:
            colour_kernels.saturate(out[row], 0.0)


@jit
def _solarize_each(images: Array, applied: Array, threshold: int, out: Array) -> None:
    copy_span(images, 0, out, 0, images.size)
    for row in range(images.shape[0]):
        if applied[row]:
            colour_kernels.mask_and_invert(out[row], 255, threshold)


@jit
def _blur_each(images: Array, sigmas: Array, out: Array) -> None:
    """Blur uint8 (n, C, H, W). Only passes down the rows vectorise, so across is transposed."""
    count, channels, height, width = images.shape
    size, lines = channels * height * width, channels * height
    one, other = np.empty(size, np.uint8), np.empty(size, np.uint8)
    sums = np.empty(max(lines, width), np.uint32)
    origin: Any = np.intp(0)
    for row in range(count):
        target = out[row].reshape(size)
        if sigmas[row] == 0:
            copy_span(images, row * size, target, 0, size)
            continue
        radius = _box_radius(np.float32(sigmas[row]))
        resample.transpose(images, row * size, width, lines, width, one, origin)
        _three_boxes(one, lines, radius, sums, other, other)
        resample.transpose(other, origin, lines, width, lines, one, origin)
        for start in range(0, size, height * width):
            stop = start + height * width
            _three_boxes(one[start:stop], width, radius, sums, other, target[start:stop])


@helper
def _box_radius(sigma: Any) -> Any:
    """The float32 radius of the box that, in three passes, has the Gaussian's variance."""
    one, two, three = np.float32(1), np.float32(2), np.float32(_BOX_PASSES)
    variance = sigma * sigma / three
    whole = np.float32(math.floor((np.float32(math.sqrt(12.0 * variance + 1.0)) - 1.0) / 2.0))
    part = (two * whole + one) * (whole * (whole + one) - three * variance)
    return whole + part / (np.float32(6) * (variance - (whole + one) * (whole + one)))


@helper
def _three_boxes(
    source: Array, length: int, radius: Any, sums: Array, spare: Array, out: Array
) -> None:
    """Filter flat rows of `length` bytes down the rows. `source` is overwritten."""
    for number in range(_BOX_PASSES):
        before = spare[: source.size] if number == 1 else source
        _box(before, length, radius, sums, spare if number == 0 else source if number == 1 else out)


@helper
def _box(source: Array, length: int, radius: Any, sums: Array, out: Array) -> None:
    """One box filter, whose two outer rows count in part. Rows beyond an edge repeat it."""
    last, reach = source.size // length - 1, int(radius)
    inner = np.uint32(np.float32(1 << _WEIGHT_BITS) / (radius * np.float32(2) + np.float32(1)))
    outer = np.uint32(np.uint32((1 << _WEIGHT_BITS) - (2 * reach + 1) * inner) >> 1)
    for x in range(length):
        sums[x] = 0
    for y in range(-reach - 1, reach):
        line = source[min(max(y, 0), last) * length :]
        for x in range(length):
            sums[x] += line[x]
    for y in range(last + 1):
        above, entering = (
            source[max(y - reach - 1, 0) * length :],
            source[min(y + reach, last) * length :],
        )
        below, target = source[min(y + reach + 1, last) * length :], out[y * length :]
        for x in range(length):
            total = sums[x] = np.uint32(sums[x] + np.uint32(entering[x]) - np.uint32(above[x]))
            edges = np.uint32(np.uint32(above[x]) + np.uint32(below[x]))
            mixed = np.uint32(total * inner + edges * outer + np.uint32(1 << (_WEIGHT_BITS - 1)))
            target[x] = mixed >> np.uint32(_WEIGHT_BITS)
