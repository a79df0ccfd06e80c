"""Transforms that move pixels: pad, crop, flip, rotate, resize and Cutout."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from headrace.base.checks import check_choice, check_int, check_ints, check_number
from headrace.base.kinds import stored_as
from headrace.base.types import Array, Arrays
from headrace.core import random
from headrace.images.transforms import resample, spatial_kernels
from headrace.images.transforms.base import (
    ByteTransform,
    Size,
    check_fill,
    check_probability,
    check_size,
    flat,
)
from headrace.jit.decorators import jit
from headrace.ops import geometry

_CROP_TRIES = 10
_BOX = ("top", "left", "height", "width")


@dataclasses.dataclass(frozen=True)
class WindowTransform(ByteTransform):
    """Cuts a window, which may reach outside the image. What lies there is `fill`."""

    fill: int | Sequence[int] = dataclasses.field(default=0, kw_only=True)

    _keeps_places = False

    def __post_init__(self) -> None:
        self._set(fill=check_fill(self.fill))

    @abc.abstractmethod
    def _corners(self, draws: Arrays, size: Size, count: int) -> tuple[Array, Array]:
        """The int64 (count,) tops and lefts of the windows, in an image of `size`."""

    def _run(self, images: Array, draws: Arrays, out: Array) -> None:
        count, _, height, width = images.shape
        tops, lefts = self._corners(draws, (height, width), count)
        fill = np.array(self.fill, np.uint8)
        spatial_kernels.cut_windows(flat(images), width, tops, lefts, fill, flat(out), out.shape[3])


@stored_as("images.Pad", always=("field", "fill"))
@dataclasses.dataclass(frozen=True)
class Pad(WindowTransform):
    """Add `padding` pixels of `fill` on every side, or (above and below, left and right).

    Examples:
        >>> source = hr.from_arrays({"image": np.full((1, 1, 2), 7, np.uint8)})
        >>> source.transform(hr.images.Pad(1))[0]["image"].tolist()
        [[0, 0, 0, 0], [0, 7, 7, 0], [0, 0, 0, 0]]
    """

    padding: int | Sequence[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(padding=check_ints("padding", self.padding, 2, 0))

    def _size_after(self, size: Size) -> Size:
        rows, columns = cast("Size", self.padding)
        return size[0] + 2 * rows, size[1] + 2 * columns

    def _corners(self, draws: Arrays, size: Size, count: int) -> tuple[Array, Array]:
        rows, columns = cast("Size", self.padding)
        return np.full(count, -rows), np.full(count, -columns)


@stored_as("images.CenterCrop", always=("field", "fill"))
@dataclasses.dataclass(frozen=True)
class CenterCrop(WindowTransform):
    """Cut the middle `size`, a side or (height, width). A smaller image is padded with `fill`.

    Examples:
        >>> pixels = np.arange(9, dtype=np.uint8).reshape(1, 3, 3)
        >>> source = hr.from_arrays({"image": pixels})
        >>> source.transform(hr.images.CenterCrop((1, 3)))[0]["image"].tolist()
        [[3, 4, 5]]
    """

    size: int | Sequence[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(size=check_size(self.size))

    def _corners(self, draws: Arrays, size: Size, count: int) -> tuple[Array, Array]:
        spares = (have - want for have, want in zip(size, cast("Size", self.size), strict=True))
        top, left = (round(spare / 2) if spare >= 0 else -(-spare // 2) for spare in spares)
        return np.full(count, top), np.full(count, left)


@stored_as("images.RandomCrop", always=("field", "fill", "padding"))
@dataclasses.dataclass(frozen=True)
class RandomCrop(WindowTransform):
    """Add `padding` pixels of `fill` on every side, then cut `size` at a uniformly drawn place.

    Draws `top` and `left`, counted in the padded image.

    Examples:
        >>> pixels = np.arange(9, dtype=np.uint8).reshape(1, 3, 3)
        >>> source = hr.from_arrays({"image": pixels})
        >>> crop = hr.images.RandomCrop(2).fixed(top=1, left=0)
        >>> source.transform(crop)[0]["image"].tolist()
        [[3, 4], [6, 7]]
    """

    size: int | Sequence[int]
    padding: int = 0

    _draws_by_size = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(size=check_size(self.size), padding=check_int("padding", self.padding, 0))

    def _size_after(self, size: Size) -> Size:
        self._spare(size)
        return cast("Size", self.size)

    def _draw_for(self, keys: Array, size: Size) -> Arrays:
        top, left = geometry.draw_corners(keys, 0, *self._spare(size))
        return {"top": top, "left": left}

    def _corners(self, draws: Arrays, size: Size, count: int) -> tuple[Array, Array]:
        return draws["top"] - self.padding, draws["left"] - self.padding

    def _arguments(self, draws: Arrays, size: Size) -> tuple[Array, Array, Array]:
        return *self._corners(draws, size, len(draws["top"])), np.array(self.fill, np.uint8)

    def _spare(self, size: Size) -> Size:
        height, width = cast("Size", self.size)
        spare = size[0] + 2 * self.padding - height, size[1] + 2 * self.padding - width
        if min(spare) < 0:
            raise ValueError(
                f"An image of {size[0]} × {size[1]} is too small for a crop of {height} × {width} "
                f"with padding {self.padding}. Resize or pad it first."
            )
        return spare


@dataclasses.dataclass(frozen=True)
class Resampling(ByteTransform):
    """Resizes a box of the image, as Pillow's `crop(box).resize(size, filter)` does.

    Attributes:
        interpolation: "bilinear" or "bicubic", which are antialiased, or "nearest".
    """

    interpolation: str = dataclasses.field(default="bilinear", kw_only=True)

    _keeps_places = False

    def __post_init__(self) -> None:
        check_choice("interpolation", self.interpolation, resample.INTERPOLATIONS)

    @property
    def _reach(self) -> int:
        return resample.INTERPOLATIONS.index(self.interpolation)

    @abc.abstractmethod
    def _boxes(self, draws: Arrays, size: Size, count: int) -> Array:
        """int64 (count, 4): each box's top, left, height and width, within an image of `size`."""

    def _run(self, images: Array, draws: Arrays, out: Array) -> None:
        count, _, height, width = images.shape
        boxes = self._boxes(draws, (height, width), count)
        resample.resize_planes(images, boxes, self._reach, out)


@stored_as("images.Resize", always=("field",))
@dataclasses.dataclass(frozen=True)
class Resize(Resampling):
    """Resize to (height, width); or, given one number, so that the shorter side has that length.

    Attributes:
        interpolation: "bilinear", "bicubic" or "nearest", as in Pillow's `resize`.

    Examples:
        >>> source = hr.from_arrays({"image": np.full((1, 3, 40, 60), 0, np.uint8)})
        >>> source.transform(hr.images.Resize(20))[0]["image"].shape
        (3, 20, 30)
    """

    size: int | Sequence[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        size = check_size(self.size)
        self._set(size=size if np.ndim(self.size) else size[0])

    def _size_after(self, size: Size) -> Size:
        if not isinstance(self.size, int):
            return cast("Size", self.size)
        longer = self.size * max(size) // min(size)
        return (self.size, longer) if size[0] <= size[1] else (longer, self.size)

    def _boxes(self, draws: Arrays, size: Size, count: int) -> Array:
        return np.array([(0, 0, *size)]).repeat(count, 0)


@stored_as("images.RandomResizedCrop", always=("field", "scale", "ratio"))
@dataclasses.dataclass(frozen=True)
class RandomResizedCrop(Resampling):
    """Cut a random box and resize it to `size`. Draws `top`, `left`, `height` and `width`.

    Attributes:
        scale: The range of the box's share of the area.
        ratio: The range of its width over its height.
        interpolation: "bilinear", "bicubic" or "nearest", as in Pillow's `resize`.

    Examples:
        >>> source = hr.from_arrays({"image": np.full((1, 3, 40, 60), 0, np.uint8)})
        >>> cropped = source.transform(hr.images.RandomResizedCrop(16, scale=(0.5, 1)))
        >>> cropped[0]["image"].shape
        (3, 16, 16)
    """

    size: int | Sequence[int]
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)

    _draws_by_size = True

    def __post_init__(self) -> None:
        super().__post_init__()
        scale, ratio = _check_range("scale", self.scale), _check_range("ratio", self.ratio)
        self._set(size=check_size(self.size), scale=scale, ratio=ratio)

    def _draw_for(self, keys: Array, size: Size) -> Arrays:
        boxes = np.empty((len(_BOX), len(keys)), np.int64)
        _draw_boxes(keys, size[0], size[1], self.scale, self.ratio, boxes)
        return {name: boxes[position] for position, name in enumerate(_BOX)}

    def _boxes(self, draws: Arrays, size: Size, count: int) -> Array:
        boxes = np.array([draws[name] for name in _BOX]).T.copy()
        if not _are_within(boxes, *size):
            raise ValueError(f"The fixed box {boxes[0]} is not within an image of {size}.")
        return boxes


@stored_as("images.RandomFlip", always=("field", "probability"))
@dataclasses.dataclass(frozen=True)
class RandomFlip(ByteTransform):
    """Mirror with some probability. Draws `flip`.

    Attributes:
        axis: "x" for left to right, or "y" for top to bottom.

    Examples:
        >>> pixels = np.arange(9, dtype=np.uint8).reshape(1, 3, 3)
        >>> source = hr.from_arrays({"image": pixels})
        >>> source.transform(hr.images.RandomFlip(probability=1))[0]["image"].tolist()
        [[2, 1, 0], [5, 4, 3], [8, 7, 6]]
    """

    probability: float = 0.5
    axis: str = "x"

    _keeps_places = False

    def __post_init__(self) -> None:
        check_choice("axis", self.axis, ("x", "y"))
        self._set(probability=check_probability(self.probability))

    def _draw_for(self, keys: Array, size: Size) -> Arrays:
        return {"flip": geometry.draw_flips(keys, 0, self.probability)}

    def _arguments(self, draws: Arrays, size: Size) -> Array:
        return draws["flip"]

    def _run(self, images: Array, draws: Arrays, out: Array) -> None:
        if self.axis == "x":
            spatial_kernels.mirror_each(flat(images), images.shape[3], draws["flip"], flat(out))
            return
        for row, flip in enumerate(draws["flip"].tolist()):
            out[row] = images[row, :, ::-1] if flip else images[row]


@stored_as("images.RandomRotation", always=("field", "fill"))
@dataclasses.dataclass(frozen=True)
class RandomRotation(ByteTransform):
    """Turn by up to ±`degrees`, taking the nearest pixel. Draws `angle`, counter-clockwise.

    Attributes:
        fill: The value of pixels that come from outside the image, or one for each channel.

    Examples:
        >>> pixels = np.arange(9, dtype=np.uint8).reshape(1, 3, 3)
        >>> source = hr.from_arrays({"image": pixels})
        >>> turn = hr.images.RandomRotation(90).fixed(angle=90)
        >>> source.transform(turn)[0]["image"].tolist()
        [[2, 5, 8], [1, 4, 7], [0, 3, 6]]
    """

    degrees: float
    fill: int | Sequence[int] = dataclasses.field(default=0, kw_only=True)

    _keeps_places = False

    def __post_init__(self) -> None:
        self._set(degrees=check_number("degrees", self.degrees, 0), fill=check_fill(self.fill))

    def _draw_for(self, keys: Array, size: Size) -> Arrays:
        return {"angle": geometry.draw_angles(keys, 0, self.degrees)}

    def _arguments(self, draws: Arrays, size: Size) -> tuple[Array, Array, Array]:
        return draws["angle"], np.array(self.fill, np.uint8), spatial_kernels.spare_for(size)

    def _run(self, images: Array, draws: Arrays, out: Array) -> None:
        _, _, height, width = images.shape
        spatial_kernels.rotate_each(
            flat(images), width, *self._arguments(draws, (height, width)), flat(out)
        )


@stored_as("images.Cutout", always=("field", "holes"))
@dataclasses.dataclass(frozen=True)
class Cutout(ByteTransform):
    """Black out `holes` squares of side `length`, clipped at the edges. Draws centres `y`, `x`.

    Examples:
        >>> source = hr.from_arrays({"image": np.full((1, 3, 3), 9, np.uint8)})
        >>> source.transform(hr.images.Cutout(2).fixed(y=1, x=1))[0]["image"].tolist()
        [[0, 0, 9], [0, 0, 9], [9, 9, 9]]
    """

    length: int
    holes: int = 1

    _draws_by_size = True

    def __post_init__(self) -> None:
        length, holes = check_int("length", self.length, 0), check_int("holes", self.holes, 1)
        self._set(length=length, holes=holes)

    def _draw_for(self, keys: Array, size: Size) -> Arrays:
        ys, xs = np.empty((2, len(keys), self.holes), np.int64)
        for hole in range(self.holes):
            ys[:, hole], xs[:, hole] = geometry.draw_corners(
                keys, 2 * hole, size[0] - 1, size[1] - 1
            )
        return {"y": ys, "x": xs}

    def _arguments(self, draws: Arrays, size: Size) -> tuple[Array, Array, int]:
        return draws["y"], draws["x"], self.length

    def _run(self, images: Array, draws: Arrays, out: Array) -> None:
        _, _, height, width = images.shape
        arguments = self._arguments(draws, (height, width))
        spatial_kernels.cut_holes_each(flat(images), width, *arguments, flat(out))


def _check_range(name: str, value: object) -> tuple[float, float]:
    if isinstance(value, Sequence) and len(value) == 2:
        low, high = (check_number(name, bound) for bound in value)
        if 0 < low <= high:
            return low, high
    raise ValueError(f"{name} must be two numbers above 0, the lower first; got {value!r}.")


@jit(hold_gil=True)
def _draw_boxes(
    keys: Array, rows: int, columns: int, scale: Sequence[float], ratio: Sequence[float], out: Array
) -> None:
    lowest, highest = math.log(ratio[0]), math.log(ratio[1])
    for row in range(keys.shape[0]):
        key = keys[row]
        # If no try fits: the largest central box whose ratio is allowed.
        height = max(1, min(rows, round(columns / ratio[0])))
        width = max(1, min(columns, round(rows * ratio[1])))
        top, left = (rows - height) // 2, (columns - width) // 2
        for slot in range(0, 4 * _CROP_TRIES, 4):
            share = scale[0] + (scale[1] - scale[0]) * random.uniform(key, slot)
            aspect = math.exp(lowest + (highest - lowest) * random.uniform(key, slot + 1))
            across = round(math.sqrt(rows * columns * share * aspect))
            down = round(math.sqrt(rows * columns * share / aspect))
            if 0 < across <= columns and 0 < down <= rows:
                height, width = down, across
                top = random.integer(key, slot + 2, rows - height + 1)
                left = random.integer(key, slot + 3, columns - width + 1)
                break
        out[0, row], out[1, row], out[2, row], out[3, row] = top, left, height, width


@jit(hold_gil=True)
def _are_within(boxes: Array, rows: int, columns: int) -> bool:
    for row in range(boxes.shape[0]):
        top, left, height, width = boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]
        if not (0 <= top < top + height <= rows and 0 <= left < left + width <= columns):
            return False
    return True
