"""What the image transforms share: finding the image in a sample, and its axis order."""

from __future__ import annotations

import abc
import copy
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from headrace.base.checks import check_int, check_ints, check_number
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
    """A transform of uint8 fields: (H, W), (C, H, W) or (H, W, C), with 1 or 3 channels.

    Attributes:
        field: A field's name, or a list of several, which then share each draw.
    """

    field: str | Sequence[str] = dataclasses.field(default="image", kw_only=True, repr=False)

    _keeps_places = True
    # Whether its draws are places, which fields of different sizes could not share.
    _draws_by_size = False

    def outputs(self, spec: Spec) -> Spec:
        outputs = {name: self._output(spec, name) for name in self._field_names}
        if self._draws_by_size and len({self._form(spec, name).size for name in outputs}) > 1:
            raise ValueError(
                f"{type(self).__name__} draws one place for all its fields, so they need one size; "
                f"got {listing(f'{name}: {spec[name]}' for name in outputs)}."
            )
        return outputs

    def apply(self, batch: Arrays, draws: Arrays, out: Arrays, spec: Spec) -> None:
        for name in self._field_names:
            self._apply(batch[name], draws, out[name], spec, name)

    @abc.abstractmethod
    def _output(self, spec: Spec, name: str) -> Field:
        """`outputs` for one field."""

    def _apply(self, images: Array, draws: Arrays, out: Array, spec: Spec, name: str) -> None:
        """`apply` for one field."""
        raise NotImplementedError

    @functools.cached_property
    def _field_names(self) -> Sequence[str]:
        names = [self.field] if isinstance(self.field, str) else self.field
        is_text = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
        if not is_text or not names or len(set(names)) < len(names):
            raise ValueError(f"field takes a name or a list of different names; got {names!r}.")
        return names

    def _size(self, spec: Spec) -> Size:
        """The size for which it draws."""
        return self._form(spec, self._field_names[0]).size

    def _field(self, spec: Spec, name: str) -> Field:
        if name not in spec:
            raise ValueError(
                f"{type(self).__name__} needs the field {name!r}; the fields are {listing(spec)}. "
                "Name another with field=."
            )
        return spec[name]

    def _form(self, spec: Spec, name: str) -> Form:
        """The form of a field. Raises `ValueError` if it is not an image of bytes."""
        field = self._field(spec, name)
        form = form_of(field.shape, field.axes)
        if form is None or field.dtype != np.uint8 or field.batch_axis or field.repeated_axis == 0:
            raise ValueError(
                f"{type(self).__name__} takes uint8 images of one size with 1 or 3 channels, but "
                f"{name!r} is {field}. Give it to images.open(transform=[...]) before any "
                'Normalize, or open the data with dtype="uint8".'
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

    def _for_masks(self, fill: Sequence[int]) -> ByteTransform | None:
        """A step that moves pixels as this does, taking the nearest. None if this moves none."""
        if self._keeps_places:
            return None
        step = copy.copy(self)
        step._set(fill=fill, interpolation="nearest", _only_moves=True)
        return step

    def _output(self, spec: Spec, name: str) -> Field:
        form = self._form(spec, name)
        return form._replace(size=check_size(self._size_after(form.size))).field()

    def draw(self, keys: Array, spec: Spec) -> Arrays:
        return self._draw_for(keys, self._size(spec))

    def _apply(self, images: Array, draws: Arrays, out: Array, spec: Spec, name: str) -> None:
        form = self._form(spec, name)
        images = form.planes(images)
        shape = (len(images), form.channels, *self._size_after(form.size))
        if form.is_interleaved:
            planes = np.empty(shape, np.uint8)
            self._run(images, draws, planes)
            convert.interleave(flat(planes), out.reshape(len(out), -1))
        else:
            self._run(images, draws, out.reshape(shape))


def check_size(value: object) -> Size:
    """Accept a side, or a height and a width, within the limit on pixels."""
    height, width = check_ints("size", value, 2, 1)
    if height * width > MOST_PIXELS:
        raise ValueError(
            f"The limit for an image is {MOST_PIXELS:,} pixels; got {height:,} × {width:,}."
        )
    return height, width


def check_probability(value: object) -> float:
    """Accept a number from 0 to 1."""
    return check_number("probability", value, 0, 1)


def check_fill(value: object) -> tuple[int, ...]:
    """Accept a pixel value, or one for each of red, green and blue."""
    return tuple(check_int("fill", each, 0, 255) for each in check_ints("fill", value, 3))
