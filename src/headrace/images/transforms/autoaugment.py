"""AutoAugment: fourteen operations, chosen for each image by a policy."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from headrace.base.checks import check_choice, check_int, check_number
from headrace.base.kinds import stored_as
from headrace.base.types import Array, Arrays
from headrace.core import random
from headrace.images.transforms import colour_kernels, resample, spatial_kernels
from headrace.images.transforms.base import ByteTransform, Size, check_fill, flat
from headrace.images.transforms.policies import POLICIES, Policy
from headrace.jit.decorators import helper, jit
from headrace.jit.vectors import copy_span

_LEVELS = 10
_FACTORS = np.linspace(0, 0.9, _LEVELS)
_SHEARS = np.linspace(0, 0.3, _LEVELS)
_SHIFTS = np.linspace(0, 150 / 331, _LEVELS)

# Each operation's magnitude at each level, in the order of the codes below.
MAGNITUDES = {
    "shear_x": _SHEARS,
    "shear_y": _SHEARS,
    "translate_x": _SHIFTS,
    "translate_y": _SHIFTS,
    "rotate": np.linspace(0, 30, _LEVELS),
    "sharpness": _FACTORS,
    "color": _FACTORS,
    "contrast": _FACTORS,
    "brightness": _FACTORS,
    "posterize": np.rint(np.linspace(8, 4, _LEVELS)),
    "solarize": np.linspace(256, 0, _LEVELS),
    "invert": None,
    "autocontrast": None,
    "equalize": None,
}
_SHEAR_X, _SHEAR_Y, _TRANSLATE_X, _TRANSLATE_Y, _ROTATE, _SHARPNESS, _COLOR = range(7)
_CONTRAST, _BRIGHTNESS, _POSTERIZE, _SOLARIZE, _INVERT, _AUTOCONTRAST, _EQUALIZE = range(7, 14)
_SOLARIZE_ADD, _NEAREST_SHEAR_X, _NEAREST_SHEAR_Y, _SHIFT_X, _SHIFT_Y = range(14, 19)
NOTHING = -1
_FURTHER = ("solarize_add", "nearest_shear_x", "nearest_shear_y", "shift_x", "shift_y")
CODES = {name: code for code, name in enumerate([*MAGNITUDES, *_FURTHER])}
# What each code does to a mask. The last entry is that of `NOTHING`.
_MOVES = np.array(
    [_NEAREST_SHEAR_X, _NEAREST_SHEAR_Y, _TRANSLATE_X, _TRANSLATE_Y, _ROTATE]
    + [NOTHING] * (_NEAREST_SHEAR_X - _SHARPNESS)
    + [_NEAREST_SHEAR_X, _NEAREST_SHEAR_Y, _SHIFT_X, _SHIFT_Y, NOTHING]
)


@dataclasses.dataclass(frozen=True)
class Operations(ByteTransform):
    """Applies a few of `CODES` to each image. A subclass has the option `fill`."""

    _keeps_places = False
    _only_moves = False

    @abc.abstractmethod
    def _steps(self, draws: Arrays, size: Size) -> tuple[Array, Array]:
        """The int64 codes and float64 magnitudes, both (n, steps)."""

    def _arguments(self, draws: Arrays, size: Size) -> tuple[Array, Array, Array, Array]:
        codes, magnitudes = self._steps(draws, size)
        fill, spare = np.array(vars(self)["fill"], np.uint8), spatial_kernels.spare_for(size)
        return _MOVES[codes] if self._only_moves else codes, magnitudes, fill, spare

    def _run(self, images: Array, draws: Arrays, out: Array) -> None:
        _, _, height, width = images.shape
        before, arguments = np.empty_like(flat(images)[0]), self._arguments(draws, (height, width))
        _augment_each(flat(images), width, *arguments, before, flat(out))


@stored_as("images.AutoAugment", always=("field", "policy", "fill", "one_way_rotation"))
@dataclasses.dataclass(frozen=True)
class AutoAugment(Operations):
    """Pick one sub-policy for each image, and apply each of its steps with its probability.

    Draws `sub_policy`, and for each step `applied` and `sign` (1 or -1). The named
    policies are those of Cubuk et al. (2019).

    | Operation | Levels 0 to 9 |
    |---|---|
    | `shear_x`, `shear_y` | 0 to ±0.3, bicubic |
    | `translate_x`, `translate_y` | 0 to ±150/331 of the side |
    | `rotate` | 0 to ±30° |
    | `color`, `contrast`, `sharpness`, `brightness` | A factor of 1 ± 0 to 0.9 |
    | `posterize` | 8 to 4 bits |
    | `solarize` | Invert from 256 down to from 0 |
    | `invert`, `autocontrast`, `equalize` | None |

    Attributes:
        policy: "imagenet", "cifar10" or "svhn"; one of those after "recipe/"; or a list of
            sub-policies, each a list of (operation, probability, level from 0 to 9).
        fill: The value of pixels that come from outside the image, or one for each channel.
        one_way_rotation: Rotate only counter-clockwise.

    Examples:
        >>> source = hr.from_arrays({"image": np.full((1, 1, 2), 55, np.uint8)})
        >>> policy = [[("invert", 1.0, None), ("posterize", 1.0, 9)]]
        >>> source.transform(hr.images.AutoAugment(policy))[0]["image"].tolist()
        [[192, 192]]
    """

    policy: str | Policy = "imagenet"
    _: dataclasses.KW_ONLY
    fill: int | Sequence[int] = 128
    one_way_rotation: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.policy, str):
            policy = POLICIES[check_choice("policy", self.policy, POLICIES)]
        else:
            policy = _check_policy(self.policy)
            self._set(policy=policy)
        shape = len(policy), max(map(len, policy))
        codes, odds, magnitudes = np.full(shape, NOTHING), np.zeros(shape), np.zeros(shape)
        for row, steps in enumerate(policy):
            for step, (name, probability, level) in enumerate(steps):
                codes[row, step], odds[row, step] = list(MAGNITUDES).index(name), probability
                if (by_level := MAGNITUDES[name]) is not None:
                    magnitudes[row, step] = by_level[level]
        one_way = (codes == _ROTATE) & bool(self.one_way_rotation)
        is_signed = (codes <= _BRIGHTNESS) & ~one_way
        self._set(fill=check_fill(self.fill), _odds=odds, _tables=(codes, magnitudes, is_signed))

    def _draw_for(self, keys: Array, size: Size) -> Arrays:
        odds = vars(self)["_odds"]
        shape = len(keys), odds.shape[1]
        chosen = np.empty(len(keys), np.int64)
        applied, signs = np.empty(shape, bool), np.empty(shape, np.int64)
        _draw(keys, odds, chosen, applied, signs)
        return {"sub_policy": chosen, "applied": applied, "sign": signs}

    def _steps(self, draws: Arrays, size: Size) -> tuple[Array, Array]:
        applied = draws["applied"]
        codes, magnitudes = np.empty(applied.shape, np.int64), np.empty(applied.shape)
        tables = vars(self)["_tables"]
        if not _plan(tables, draws["sub_policy"], applied, draws["sign"], codes, magnitudes):
            raise ValueError(f"The fixed sub_policy must be from 0 to {len(tables[0]) - 1}.")
        return codes, magnitudes


def _check_policy(policy: Policy) -> Policy:
    try:
        listed = [[(name, odds, level) for name, odds, level in steps] for steps in policy]
    except (TypeError, ValueError):
        listed = []
    if not any(listed):
        raise ValueError(
            "policy must be a name, or a list of sub-policies such as "
            f'[[("rotate", 0.7, 2), ("invert", 0.1, None)]]; got {policy!r}.'
        )
    return tuple(tuple(_check_step(*step) for step in steps) for steps in listed)


def _check_step(name: str, odds: float, level: int | None) -> tuple[str, float, int | None]:
    has_levels = MAGNITUDES[check_choice("An operation", name, MAGNITUDES)] is not None
    level = check_int(f"The level of {name}", level, 0, _LEVELS - 1) if has_levels else None
    return name, check_number(f"The probability of {name}", odds, 0, 1), level


@jit(hold_gil=True)
def _draw(keys: Array, odds: Array, chosen: Array, applied: Array, signs: Array) -> None:
    for row in range(keys.shape[0]):
        key, steps = keys[row], odds.shape[1]
        chosen[row] = random.integer(key, 2 * steps, odds.shape[0])
        for step in range(steps):
            applied[row, step] = random.uniform(key, step) < odds[chosen[row], step]
            signs[row, step] = 1 if random.uniform(key, steps + step) < 0.5 else -1


@jit(hold_gil=True)
def _plan(
    tables: Any, chosen: Array, applied: Array, signs: Array, codes: Array, magnitudes: Array
) -> bool:
    """Turn draws into each step's code and magnitude. NumPy would release the GIL six times."""
    all_codes, all_magnitudes, is_signed = tables
    for row in range(chosen.shape[0]):
        own = chosen[row]
        if not 0 <= own < all_codes.shape[0]:
            return False
        for step in range(codes.shape[1]):
            sign = signs[row, step] if is_signed[own, step] else 1
            codes[row, step] = all_codes[own, step] if applied[row, step] else NOTHING
            magnitudes[row, step] = sign * all_magnitudes[own, step]
    return True


@jit
def _augment_each(
    images: Array,
    width: int,
    codes: Array,
    magnitudes: Array,
    fill: Array,
    spare: Array,
    before: Array,
    out: Array,
) -> None:
    """The codes that no policy has are kept out of `augment`, whose compiling CIFAR waits for."""
    padded = spare.view(np.uint8).reshape(-1)
    for row in range(images.shape[0]):
        image = out[row]
        copy_span(images[row], 0, image, 0, image.size)
        for step in range(codes.shape[1]):
            code, amount = codes[row, step], magnitudes[row, step]
            if code == _SOLARIZE_ADD:
                colour_kernels.add_to_dark(image, int(amount))
            elif _SHEAR_X <= code <= _SHEAR_Y:
                _shear(image, width, amount, code == _SHEAR_Y, fill, before, padded)
            elif code >= _SHIFT_X:
                copy_span(image, 0, before, 0, image.size)
                spatial_kernels.shift(before, width, amount, code == _SHIFT_Y, fill, spare, image)
            elif code >= _NEAREST_SHEAR_X:
                copy_span(image, 0, before, 0, image.size)
                vertical = code == _NEAREST_SHEAR_Y
                spatial_kernels.shear_nearest(before, width, amount, vertical, fill, spare, image)
            else:
                own, amounts = codes[row, step : step + 1], magnitudes[row, step : step + 1]
                augment(image, width, own, amounts, fill, before, spare)


@helper
def _shear(
    image: Array,
    width: int,
    slope: float,
    vertical: bool,
    fill: Array,
    turned: Array,
    padded: Array,
) -> None:
    """The same pixels as `spatial_kernels.shear`, several times as fast for photographs."""
    pixels = image.shape[1]
    height = pixels // width
    for channel in range(image.shape[0]):
        start = channel * pixels
        if vertical:
            resample.transpose(image, start, width, height, width, turned, start)
        plane, length = (turned[channel], height) if vertical else (image[channel], width)
        spatial_kernels.shear_long_rows(plane, length, slope, fill[channel], padded)
        if vertical:
            resample.transpose(turned, start, height, width, height, image, start)


# Numba inlines it into its callers. As a helper, it and all it calls would be optimised twice.
@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def augment(
    image: Array,
    width: int,
    codes: Array,
    magnitudes: Array,
    fill: Array,
    before: Array,
    spare: Array,
) -> None:
    """In a kernel: apply `codes` to an image in place. `before` is scratch memory of its size."""
    height = image.shape[1] // width
    for step in range(len(codes)):
        code, amount = codes[step], magnitudes[step]
        if _TRANSLATE_X <= code <= _SHARPNESS:  # These read a pixel's neighbours.
            copy_span(image, 0, before, 0, image.size)
        if _SHEAR_X <= code <= _SHEAR_Y:
            spatial_kernels.shear(image, width, amount, code == _SHEAR_Y, fill, spare)
        elif _TRANSLATE_X <= code <= _TRANSLATE_Y:
            top = math.floor(amount * height + 0.5) if code == _TRANSLATE_Y else 0
            left = math.floor(amount * width + 0.5) if code == _TRANSLATE_X else 0
            spatial_kernels.cut_window(before, width, top, left, fill, image, width)
        elif code == _ROTATE:
            spatial_kernels.rotate(before, width, amount, fill, spare, image)
        elif code == _SHARPNESS:
            colour_kernels.sharpen(before, width, 1 + amount, image)
        elif code == _COLOR:
            colour_kernels.saturate(image, 1 + amount)
        elif _CONTRAST <= code <= _BRIGHTNESS:
            base = colour_kernels.mean_luma(image) if code == _CONTRAST else 0.0
            colour_kernels.blend_with_value(image, base, 1 + amount)
        elif _POSTERIZE <= code <= _INVERT:
            # Inverting is solarizing from 0, which is its magnitude.
            bits, threshold = (int(amount), 256) if code == _POSTERIZE else (8, math.ceil(amount))
            colour_kernels.mask_and_invert(image, 256 - (256 >> bits), threshold)
        elif code == _AUTOCONTRAST:
            colour_kernels.autocontrast(image)
        elif code == _EQUALIZE:
            colour_kernels.equalize(image, spare[0])
