"""What the image transforms share: finding the image in a sample, and its axis order."""

from __future__ import annotations

import abc
import dataclasses
import functools
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from headrace.base.checks import check_int, check_ints
from headrace.base.errors import listing
from headrace.base.types import Array, Arrays
from headrace.core.field import Field, Spec, field_in_layout
from headrace.core.transform import Transform
from headrace.images.formats.decode import MOST_PIXELS
from headrace.images.transforms import convert

Size: TypeAlias = tuple[int, int]

_CHANNELS = (1, 3)


class Form(NamedTuple):
    """How an image is stored. `layout` is "CHW", "HWC" or, without a channel axis, "HW"."""

    layout: str
    channels: int
    size: Size

    def field(self, dtype: Any = np.uint8) -> Field:
        """The field that holds such images."""
        lengths = {"C": self.channels, "H": self.size[0], "W": self.size[1]}
        return field_in_layout(self.layout, lengths, dtype)

    @property
    def is_interleaved(self) -> bool:
        """Whether a pixel's channels lie together in memory, so that there are no planes."""
        return self.layout == "HWC" and self.channels > 1

    def planes(self, images: Array) -> Array:
        """A batch in this form as C-contiguous (n, C, H, W); a view if that is possible."""
        images = np.ascontiguousarray(images)
        if not self.is_interleaved:
            return images.reshape(len(images), self.channels, *self.size)
        planes = np.empty((len(images), self.channels, *self.size), np.uint8)
        convert.separate(images.reshape(len(images), -1), flat(planes))
        return planes


@functools.lru_cache(maxsize=256)
def form_of(shape: tuple[Any, ...], axes: tuple[str, ...] = ()) -> Form | None:
    """The form of an image with this shape, or None if no image has it."""
    if None in shape or 0 in shape or len(shape) not in (2, 3):
        return None
    if len(shape) == 2:
        return Form("HW", 1, shape)
    if shape[0] in _CHANNELS and axes[-1:] != ("channel",):
        return Form("CHW", shape[0], shape[1:])
    return Form("HWC", shape[2], shape[:2]) if shape[2] in _CHANNELS else None


def flat(planes: Array) -> Array:
    """(n, C, H, W) viewed as (n, C, H * W), which is what most kernels take."""
    return planes.reshape(planes.shape[0], planes.shape[1], -1)


@dataclasses.dataclass(frozen=True)
class ImageTransform(Transform):
    """A transform of one uint8 field: (H, W), (C, H, W) or (H, W, C), with 1 or 3 channels."""

    field: str = dataclasses.field(default="image", kw_only=True, repr=False)

    def _form(self, spec: Spec) -> Form:
        """The form of the field. Raises `ValueError` if it is not an image of bytes."""
        name = type(self).__name__
        if self.field not in spec:
            raise ValueError(
                f"{name} needs the field {self.field!r}; the fields are {listing(spec)}. "
                "Name another with field=."
            )
        field = spec[self.field]
        form = form_of(field.shape, field.axes)
        if form is None or field.dtype != np.uint8 or field.batch_axis or field.repeated_axis == 0:
            raise ValueError(
                f"{name} takes uint8 images of one size with 1 or 3 channels, but {self.field!r} "
                f"is {field}. Give it to images.open(transform=[...]) before any Normalize, or "
                'open the data with dtype="uint8".'
            )
        return form

    def _set(self, **options: object) -> None:
        """Store checked options in a frozen dataclass."""
        vars(self).update(options)


@dataclasses.dataclass(frozen=True)
class ByteTransform(ImageTransform):
    """Maps images of bytes to images of bytes, in the layout they came in."""

    def _fixed_size(self) -> Size | None:
        """The size of its results if it has a `size` option of (height, width), or else None."""
        size = vars(self).get("size")
        return size if isinstance(size, tuple) else None

    def _size_after(self, size: Size) -> Size:
        """The size of its result. Raises `ValueError` if it cannot take that input."""
        return self._fixed_size() or size

    def _draw_for(self, keys: Array, size: Size) -> Arrays:
        """`draw`, for images of this size."""
        return {}

    @abc.abstractmethod
    def _run(self, images: Array, draws: Arrays, out: Array) -> None:
        """Fill `out` from `images`. Both are C-contiguous uint8 (n, C, H, W)."""

    def outputs(self, spec: Spec) -> Spec:
        form = self._form(spec)
        return {self.field: form._replace(size=check_size(self._size_after(form.size))).field()}

    def draw(self, keys: Array, spec: Spec) -> Arrays:
        return self._draw_for(keys, self._form(spec).size)

    def apply(self, batch: Arrays, draws: Arrays, out: Arrays, spec: Spec) -> None:
        form, target = self._form(spec), out[self.field]
        images = form.planes(batch[self.field])
        shape = (len(images), form.channels, *self._size_after(form.size))
        if form.is_interleaved:
            planes = np.empty(shape, np.uint8)
            self._run(images, draws, planes)
            convert.interleave(flat(planes), target.reshape(len(target), -1))
        else:
            self._run(images, draws, target.reshape(shape))


def check_size(value: object) -> Size:
    """Accept a side, or a height and a width, within the limit on pixels."""
    height, width = check_ints("size", value, 2, 1)
    if height * width > MOST_PIXELS:
        raise ValueError(
            f"The limit for an image is {MOST_PIXELS:,} pixels; got {height:,} × {width:,}."
        )
    return height, width


def check_fill(value: object) -> tuple[int, ...]:
    """Accept a pixel value, or one for each of red, green and blue."""
    return tuple(check_int("fill", each, 0, 255) for each in check_ints("fill", value, 3))
