"""Transforms that change pixel values: colour jitter, and normalising to floats."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.base.checks import GRID_LAYOUTS, check_choice, check_dtype, check_number
from headrace.base.kinds import stored_as
from headrace.base.types import Array, Arrays
from headrace.core import random
from headrace.core.field import Field, Spec
from headrace.images.transforms import colour_kernels, convert
from headrace.images.transforms.base import (
    ByteTransform,
    ImageTransform,
    Size,
    check_probability,
    flat,
)
from headrace.ops.cast import storage

# In the order of the constants in `colour`.
_CHANGES = ("brightness", "contrast", "saturation", "hue")
_ORDERS = np.array(list(itertools.permutations(range(len(_CHANGES)))))


@stored_as("images.ColorJitter", always=("field", "brightness", "contrast", "saturation", "hue"))
@dataclasses.dataclass(frozen=True)
class ColorJitter(ByteTransform):
    """Change brightness, contrast, saturation and hue, in a random order.

    The first three draw a factor from 1 ± their value, never below 0. `hue` draws a shift from ±
    its value, in turns. A value of 0 leaves that change out. The draw `order` lists the four by
    their positions here. With a `probability` below 1, `applied` is drawn too.

    Examples:
        >>> source = hr.from_arrays({"image": np.full((1, 3, 2, 2), 100, np.uint8)})
        >>> jitter = hr.images.ColorJitter(brightness=0.5).fixed(brightness=1.5)
        >>> print(source.transform(jitter)[0]["image"].max())
        150
    """

    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    hue: float = 0.0
    probability: float = 1.0

    def __post_init__(self) -> None:
        for name in _CHANGES:
            most = 0.5 if name == "hue" else None
            self._set(**{name: check_number(name, getattr(self, name), 0, most)})
        self._set(probability=check_probability(self.probability))

    def _draw_for(self, keys: Array, size: Size) -> Arrays:
        draws = {"order": _ORDERS[random.integers(keys, len(_CHANGES), len(_ORDERS))]}
        for slot, name in enumerate(_CHANGES):
            if reach := getattr(self, name):
                low, high = (-reach, reach) if name == "hue" else (max(0, 1 - reach), 1 + reach)
                draws[name] = random.uniforms(keys, slot, low, high)
        if self.probability < 1:
            draws["applied"] = random.uniforms(keys, len(_CHANGES) + 1) < self.probability
        return draws

    def _run(self, images: Array, draws: Arrays, out: Array) -> None:
        amounts = np.full((len(_CHANGES), len(images)), np.nan)
        for position, name in enumerate(_CHANGES):
            if name in draws:
                amounts[position] = draws[name]
        if "applied" in draws:
            amounts[:, ~draws["applied"]] = np.nan
        colour_kernels.jitter_each(flat(images), draws["order"], amounts, flat(out))


@stored_as("images.Normalize", always=("field", "mean", "std", "dtype", "layout"))
@dataclasses.dataclass(frozen=True)
class Normalize(ImageTransform):
    """Turn bytes v into (v / 255 - mean) / std, computed in float32.

    Attributes:
        mean, std: One number, or one for each channel.
        dtype: "float32", "float16" or "bfloat16".
        layout: "CHW" or "HWC". By default, that of its input.

    Examples:
        >>> source = hr.from_arrays({"image": np.array([[[0, 255]]], np.uint8)})
        >>> source.transform(hr.images.Normalize(mean=0.5, std=0.25))[0]["image"].tolist()
        [[-2.0, 2.0]]
    """

    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    _: dataclasses.KW_ONLY
    dtype: Any = "float32"
    layout: str | None = None

    def __post_init__(self) -> None:
        mean, std = _check_numbers("mean", self.mean), _check_numbers("std", self.std)
        if min(std) <= 0:
            raise ValueError(f"std must be above 0; got {self.std!r}.")
        check_choice("layout", self.layout, (None, *GRID_LAYOUTS))
        self._set(mean=mean, std=std, dtype=check_dtype(self.dtype).name)
        self._set(_statistics=[np.resize(values, 3).astype(np.float32) for values in (mean, std)])

    def _output(self, spec: Spec, name: str) -> Field:
        form = self._form(spec, name)
        if not {np.size(self.mean), np.size(self.std)} <= {1, form.channels}:
            raise ValueError(
                f"mean and std need one number, or one for each channel; {name!r} has "
                f"{form.channels}, and they are {self.mean} and {self.std}."
            )
        return form._replace(layout=self.layout or form.layout).field(self.dtype)

    def _arguments(self, draws: Arrays, size: Size) -> tuple[Array, ...]:
        return tuple(vars(self)["_statistics"])

    def _apply(self, images: Array, draws: Arrays, out: Array, spec: Spec, name: str) -> None:
        form, target = self._form(spec, name), storage(out)
        planes = flat(form.planes(images))
        means, stds = vars(self)["_statistics"]
        if form._replace(layout=self.layout or form.layout).is_interleaved:
            convert.normalize_interleaved(planes, means, stds, target.reshape(len(planes), -1))
        else:
            convert.normalize_each(planes, means, stds, target.reshape(planes.shape))


@stored_as("images.Relayout", always=("field",))
@dataclasses.dataclass(frozen=True)
class Relayout(ImageTransform):
    """Bytes in another order of axes."""

    layout: str

    def _output(self, spec: Spec, name: str) -> Field:
        return self._form(spec, name)._replace(layout=self.layout).field()

    def _apply(self, images: Array, draws: Arrays, out: Array, spec: Spec, name: str) -> None:
        form = self._form(spec, name)
        planes = flat(form.planes(images))
        if form._replace(layout=self.layout).is_interleaved:
            convert.interleave(planes, out.reshape(len(out), -1))
        else:
            out[...] = planes.reshape(out.shape)


def _check_numbers(name: str, value: Any) -> tuple[float, ...]:
    values = np.ravel(value).tolist()
    if len(values) not in (1, 3):
        raise ValueError(f"{name} must be one number or three; got {value!r}.")
    return tuple(check_number(name, number) for number in values)
