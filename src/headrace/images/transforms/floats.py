"""Steps that follow `Normalize`: erasing a box, and rounding to 16 bits."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from headrace.base.checks import FLOAT_DTYPES, check_number
from headrace.base.kinds import stored_as
from headrace.base.types import Array, Arrays
from headrace.core import random
from headrace.core.field import Field, Spec
from headrace.images.transforms.base import Form, ImageTransform, check_probability, form_of
from headrace.jit.decorators import jit
from headrace.ops.cast import cast_into

_TRIES = 10
_LEAST_SHARE, _MOST_SHARE = 0.02, 1 / 3
_LOG_RATIO = math.log(1 / 0.3)
_BOX = ("top", "left", "height", "width")


@dataclasses.dataclass(frozen=True)
class FloatTransform(ImageTransform):
    """A transform of normalised images, which keeps their form."""

    _draws_by_size = True

    def _form(self, spec: Spec, name: str) -> Form:
        field = self._field(spec, name)
        form = form_of(field.shape, field.axes)
        is_repeated = field.batch_axis or field.repeated_axis is not None
        if form is None or field.dtype.name not in FLOAT_DTYPES or is_repeated:
            raise ValueError(
                f"{type(self).__name__} takes images of floats, but {name!r} is {field}. Put it "
                "after Normalize, in images.open(transform=[...])."
            )
        return form

    def _output(self, spec: Spec, name: str) -> Field:
        self._form(spec, name)
        return spec[name]

    def _planes(self, spec: Spec, name: str, images: Array) -> Array:
        """A view of a batch as (n, C, H, W)."""
        layout = self._form(spec, name).layout
        if layout == "HW":
            return images[:, None]
        return images.transpose(0, 3, 1, 2) if layout == "HWC" else images


@stored_as("images.RandomErasing")
@dataclasses.dataclass(frozen=True)
class RandomErasing(FloatTransform):
    """With some probability, overwrite one box of a normalised image, as timm's `pixel` mode does.

    The box has 2% to a third of the area, and a ratio of 0.3 to 3.3. Draws `applied`, `top`,
    `left`, `height`, `width`, and `seed` for the noise.

    Attributes:
        value: "random" for standard normal noise, or a number.

    Examples:
        >>> source = hr.from_arrays({"image": np.full((1, 3, 16, 16), 255, np.uint8)})
        >>> steps = hr.images.Normalize(), hr.images.RandomErasing(probability=1, value=-1)
        >>> np.unique(source.transform(*steps)[0]["image"]).tolist()
        [-1.0, 1.0]
    """

    probability: float = 0.25
    value: str | float = "random"

    _view_kind = "images.in_place"

    def __post_init__(self) -> None:
        if isinstance(self.value, str) and self.value != "random":
            raise ValueError(f'value must be "random" or a number; got {self.value!r}.')
        value = self.value if isinstance(self.value, str) else check_number("value", self.value)
        self._set(probability=check_probability(self.probability), value=value)

    def draw(self, keys: Array, spec: Spec) -> Arrays:
        boxes = np.zeros((len(_BOX), len(keys)), np.int64)
        _draw_erased(keys, *self._size(spec), boxes)
        return {
            "applied": random.uniforms(keys, 4 * _TRIES) < self.probability,
            **dict(zip(_BOX, boxes, strict=True)),
            "seed": random.integers(keys, 4 * _TRIES + 1, 1 << 62),
        }

    def _apply(self, images: Array, draws: Arrays, out: Array, spec: Spec, name: str) -> None:
        if out is not images:
            out[...] = images
        planes = self._planes(spec, name, out)
        for row in np.flatnonzero(draws["applied"]).tolist():
            top, left, height, width = (int(draws[side][row]) for side in _BOX)
            if min(top, left, height, width) < 0:
                raise ValueError("The fixed box must not have a negative place or size.")
            box = planes[row, :, top : top + height, left : left + width]
            if self.value == "random":
                box[...] = random.generator(draws["seed"][row]).standard_normal(box.shape, "f4")
            else:
                box[...] = self.value


@stored_as("images.Cast")
@dataclasses.dataclass(frozen=True)
class Cast(FloatTransform):
    """Round float32 to a shorter dtype, once all arithmetic is done."""

    dtype: str

    def _output(self, spec: Spec, name: str) -> Field:
        return spec[name].replace(dtype=self.dtype)

    def _apply(self, images: Array, draws: Arrays, out: Array, spec: Spec, name: str) -> None:
        cast_into(out, images)


@jit(hold_gil=True)
def _draw_erased(keys: Array, rows: int, columns: int, out: Any) -> None:
    """If no try fits, the box stays empty."""
    for row in range(keys.shape[0]):
        key = keys[row]
        for slot in range(0, 4 * _TRIES, 4):
            share = _LEAST_SHARE + (_MOST_SHARE - _LEAST_SHARE) * random.uniform(key, slot)
            ratio = math.exp(_LOG_RATIO * (2 * random.uniform(key, slot + 1) - 1))
            height = round(math.sqrt(rows * columns * share * ratio))
            width = round(math.sqrt(rows * columns * share / ratio))
            if height < rows and width < columns:
                out[0, row] = random.integer(key, slot + 2, rows - height + 1)
                out[1, row] = random.integer(key, slot + 3, columns - width + 1)
                out[2, row], out[3, row] = height, width
                break
