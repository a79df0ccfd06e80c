"""RandAugment and TrivialAugment, which draw from a list of operations with no learnt policy."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from headrace.base.checks import check_int, check_number
from headrace.base.kinds import stored_as
from headrace.base.types import Array, Arrays
from headrace.core import random
from headrace.images.transforms.autoaugment import CODES, NOTHING, Operations
from headrace.images.transforms.base import Size, check_fill

_TOP_MAGNITUDE = 10
_SLOTS_AN_OPERATION = 5
# In timm's order, each with its amount at the top magnitude.
_RAND = {
    **dict.fromkeys(("autocontrast", "equalize", "invert"), 0),
    "rotate": 30,
    "posterize": 4,
    "solarize": 256,
    "solarize_add": 110,
    **dict.fromkeys(("color", "contrast", "brightness", "sharpness"), 0.9),
    "shear_x": 0.3,
    "shear_y": 0.3,
    "shift_x": 0.45,
    "shift_y": 0.45,
}
_RAND_CODES = np.array([CODES[name] for name in _RAND])
_RAND_TOPS = np.array(list(_RAND.values()), np.float64)
# These take whole numbers, which start here and go this way with the magnitude.
_WHOLE = {"posterize": (4, -1), "solarize": (256, -1), "solarize_add": (0, 1)}
_RAND_STARTS, _RAND_WAYS = np.array([_WHOLE.get(name, (0, 0)) for name in _RAND]).T

_LEVELS = 31


def _levels(first: float, last: float) -> Array:
    """Rounded to float32 as `torch.linspace` rounds, which works inwards from both ends."""
    first, last = float(np.float32(first)), float(np.float32(last))
    step, levels = float(np.float32(last - first) / np.float32(_LEVELS - 1)), np.arange(_LEVELS)
    exact = np.where(levels < _LEVELS // 2, first + step * levels, last - step * levels[::-1])
    return exact.astype(np.float32).astype(np.float64)


# In torchvision's order, each with its amount at each level.
_TRIVIAL = {
    "identity": np.zeros(_LEVELS),
    **dict.fromkeys(("nearest_shear_x", "nearest_shear_y"), _levels(0, 0.99)),
    **dict.fromkeys(("translate_x", "translate_y"), -np.trunc(_levels(0, 32))),
    "rotate": _levels(0, 135),
    **dict.fromkeys(("brightness", "color", "contrast", "sharpness"), _levels(0, 0.99)),
    "posterize": 8 - np.rint(np.arange(_LEVELS) / 5),
    "solarize": _levels(255, 0),
    **dict.fromkeys(("autocontrast", "equalize"), np.zeros(_LEVELS)),
}
_TRIVIAL_CODES = np.array([CODES.get(name, NOTHING) for name in _TRIVIAL])
_TRIVIAL_AMOUNTS = np.array(list(_TRIVIAL.values()))
_FIRST_UNSIGNED = list(_TRIVIAL).index("posterize")


@stored_as("images.RandAugment")
@dataclasses.dataclass(frozen=True)
class RandAugment(Operations):
    """Draw `num_ops` of timm's 15 `inc1` operations, and apply each with probability 0.5.

    For each it draws `operation` (0 to 14, in timm's order), `applied`, `magnitude` and `sign`.
    Operations are drawn with replacement, and magnitudes are clipped to 0 to 10. Shears are
    bicubic, and turns and shifts take the nearest pixel.

    | `operation` | Magnitudes 0 to 10 |
    |---|---|
    | 0 to 2: autocontrast, equalize, invert | None |
    | 3: rotate | 0 to ±30° |
    | 4: posterize | 4 to 0 bits |
    | 5: solarize | Invert from 256 down to from 0 |
    | 6: solarize-add | Add 0 to 110 to the values below 128 |
    | 7 to 10: color, contrast, brightness, sharpness | A factor of 1 ± 0 to 0.9 |
    | 11, 12: shear x, y | 0 to ±0.3 |
    | 13, 14: translate x, y | 0 to ±0.45 of the side |

    Attributes:
        magnitude: From 0 to 10.
        magnitude_std: The standard deviation of normal noise on each operation's magnitude.
        fill: The value of pixels that come from outside the image, or one for each channel.

    Examples:
        >>> source = hr.from_arrays({"image": np.full((1, 3, 8, 8), 128, np.uint8)})
        >>> augmented = source.transform(hr.images.RandAugment(num_ops=2, magnitude=9))
        >>> augmented.draws(0)["RandAugment.magnitude"].tolist()
        [9.0, 9.0]
    """

    num_ops: int = 2
    magnitude: float = 9
    magnitude_std: float = 0
    fill: int | Sequence[int] = dataclasses.field(default=128, kw_only=True)

    def __post_init__(self) -> None:
        self._set(
            num_ops=check_int("num_ops", self.num_ops, 0),
            magnitude=check_number("magnitude", self.magnitude, 0, _TOP_MAGNITUDE),
            magnitude_std=check_number("magnitude_std", self.magnitude_std, 0),
            fill=check_fill(self.fill),
        )

    def _draw_for(self, keys: Array, size: Size) -> Arrays:
        units = np.empty((_SLOTS_AN_OPERATION, len(keys), self.num_ops))
        for step, slot in np.ndindex(self.num_ops, _SLOTS_AN_OPERATION):
            units[slot, :, step] = random.uniforms(keys, step * _SLOTS_AN_OPERATION + slot)
        choice, applied, sign, radius, turn = units
        normal = np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * np.pi * turn)
        return {
            "operation": (choice * len(_RAND)).astype(np.int64),
            "applied": applied < 0.5,
            "magnitude": (self.magnitude + self.magnitude_std * normal).clip(0, _TOP_MAGNITUDE),
            "sign": np.where(sign < 0.5, 1, -1),
        }

    def _steps(self, draws: Arrays, size: Size) -> tuple[Array, Array]:
        chosen = _within("operation", draws, len(_RAND))
        amounts = _within("magnitude", draws, _TOP_MAGNITUDE + 1e-9) / _TOP_MAGNITUDE
        amounts *= _RAND_TOPS[chosen]
        ways = _RAND_WAYS[chosen]
        whole = _RAND_STARTS[chosen] + ways * np.floor(amounts)
        codes = np.where(draws["applied"], _RAND_CODES[chosen], NOTHING)
        return codes, np.where(ways, whole, amounts * draws["sign"])


@stored_as("images.TrivialAugment")
@dataclasses.dataclass(frozen=True)
class TrivialAugment(Operations):
    """One of 14 operations at any strength, as torchvision's `TrivialAugmentWide`.

    Draws `operation` (0 to 13, in torchvision's order), `level` (0 to 30) and `sign`.
    From 0, the operations are identity, shear x and y, translate x and y, rotate, brightness,
    color, contrast, sharpness, posterize, solarize, autocontrast and equalize.

    Examples:
        >>> source = hr.from_arrays({"image": np.full((1, 1, 2), 200, np.uint8)})
        >>> solarize = hr.images.TrivialAugment().fixed(operation=11, level=30)
        >>> source.transform(solarize)[0]["image"].tolist()
        [[55, 55]]
    """

    fill: int | Sequence[int] = dataclasses.field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        self._set(fill=check_fill(self.fill))

    def _draw_for(self, keys: Array, size: Size) -> Arrays:
        return {
            "operation": random.integers(keys, 0, len(_TRIVIAL)),
            "level": random.integers(keys, 1, _LEVELS),
            "sign": 1 - 2 * random.integers(keys, 2, 2),
        }

    def _steps(self, draws: Arrays, size: Size) -> tuple[Array, Array]:
        chosen = _within("operation", draws, len(_TRIVIAL))
        codes, amounts = (
            _TRIVIAL_CODES[chosen],
            _TRIVIAL_AMOUNTS[chosen, _within("level", draws, _LEVELS)],
        )
        amounts *= np.where(chosen < _FIRST_UNSIGNED, draws["sign"], 1)
        # The kernel takes a shift as a share of the side.
        amounts[codes == CODES["translate_x"]] /= size[1]
        amounts[codes == CODES["translate_y"]] /= size[0]
        return codes.reshape(-1, 1), amounts.reshape(-1, 1)


def _within(name: str, draws: Arrays, stop: float) -> Array:
    values = draws[name]
    if not ((values >= 0) & (values < stop)).all():
        raise ValueError(f"The fixed {name} must be from 0 to {int(np.ceil(stop)) - 1}.")
    return values
