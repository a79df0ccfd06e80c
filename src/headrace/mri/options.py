"""The options that shape a scan's samples, whatever its format."""

from __future__ import annotations

import dataclasses
import math
import re
from typing import Any

import numpy as np

from headrace.base.checks import (
    check_choice,
    check_dtype,
    check_int,
    check_ints,
    check_number,
    check_switches,
    refuse_given,
)
from headrace.base.kinds import stored_as
from headrace.core.transform import Transform
from headrace.mri.transforms.base import check_numbers, check_range, is_list
from headrace.mri.transforms.chain import NNUNET, checked_steps
from headrace.mri.voxels.volume import MOST_VOXELS

STORED_AXES = "XYZ"
NORMALIZATIONS = ("zero_centered", "zero_one", "standard_score", "min_max", "nonzero_score")

_MASK_DTYPES = ("int32", "uint8", "int64")
_MOST_PATCHES_A_SCAN = 1 << 40
_LARGEST_FLOAT = float(np.finfo(np.float32).max)


@stored_as("mri.Options")
@dataclasses.dataclass(frozen=True, kw_only=True)
class MriOptions:
    """The checked keywords of `open`. Sizes are in the order of the mask's axes.

    Attributes:
        mirror: The letters of the axes that `augment` mirrors.
        normalize: A method's name, or the means and the deviations: one, or one for each channel.
        spacing: Millimetres; "median" has been worked out.
        transform: The steps of `augment`, and then those given.
    """

    normalize: str | tuple[tuple[float, ...], ...] | None
    shape: tuple[int, ...] | None
    patch: tuple[int, ...] | None
    patches_per_scan: int
    foreground: float
    grid: bool
    overlap: tuple[int, ...]
    mirror: str
    flip_rl: bool
    dtype: str
    mask_dtype: str
    layout: str
    orientation: str | None = None
    crop: str | None = None
    clip: tuple[float, ...] | None = None
    clip_percentiles: tuple[float, ...] | None = None
    spacing: tuple[float, ...] | None = None
    pad_value: float | str = 0.0
    foreground_by: str = "voxel"
    transform: tuple[Transform, ...] = ()

    def __post_init__(self) -> None:
        layout = str(self.layout)
        if sorted(layout) != sorted("C" + STORED_AXES) or "C" in layout[1:-1]:
            raise ValueError(
                "layout must be Z, X and Y in any order with C first or last, such as 'CZXY'; "
                f"got {self.layout!r}."
            )
        if not isinstance(self.normalize, tuple):
            check_choice("normalize", self.normalize, (None, *NORMALIZATIONS))
        check_choice("crop", self.crop, (None, "nonzero"))
        check_choice("foreground_by", self.foreground_by, ("voxel", "class"))
        if self.clip and self.clip_percentiles:
            raise ValueError("Give either clip or clip_percentiles, not both.")
        if self.orientation:
            self._require_defaults("with orientation", "flip_rl")
        if not self.foreground:
            self._require_defaults("without foreground", "foreground_by")
        if self.patch is None:
            self._require_defaults(
                "without patch", "patches_per_scan", "foreground", "grid", "overlap"
            )
        elif self.grid:
            self._require_defaults("with grid=True", "patches_per_scan", "foreground")
        else:
            self._require_defaults("without grid=True", "overlap")
        if self.patch and any(o >= size for o, size in zip(self.overlap, self.patch, strict=True)):
            raise ValueError(f"overlap must be below patch={self.patch}; got {self.overlap}.")

    @property
    def axes(self) -> str:
        """The letters of the mask's axes."""
        return self.layout.replace("C", "")

    def _require_defaults(self, circumstance: str, *names: str) -> None:
        defaults = {"patches_per_scan": 1, "foreground": 0, "grid": False, "overlap": (0, 0, 0)}
        defaults |= {"flip_rl": False, "foreground_by": "voxel"}
        changed = {name: True for name in names if getattr(self, name) != defaults[name]}
        refuse_given(circumstance, **changed)


def checked_options(*, augment: bool | str | None, **given: Any) -> MriOptions:
    """Check the keywords of `open`, and bring each into its one written form."""
    steps = checked_steps(given["transform"])
    if augment is None or isinstance(augment, int | np.integer | np.bool_):
        check_switches(augment=augment)
        augment = STORED_AXES if augment else ""
    elif isinstance(augment, str) and augment == "nnunet":
        augment, steps = STORED_AXES, (*NNUNET, *steps)
    elif not isinstance(augment, str) or not set(augment) <= set(STORED_AXES):
        raise ValueError(
            f"augment must be True, False, 'nnunet' or axes such as 'XY'; got {augment!r}."
        )
    given.update(
        transform=steps,
        normalize=_checked_normalize(given["normalize"]),
        orientation=_checked_orientation(given["orientation"]),
        clip=_checked_window("clip", given["clip"], -_LARGEST_FLOAT, _LARGEST_FLOAT),
        clip_percentiles=_checked_window("clip_percentiles", given["clip_percentiles"], 0, 100),
        spacing=_checked_spacing(given["spacing"]),
        pad_value=_checked_pad_value(given["pad_value"]),
        shape=_checked_size("shape", given["shape"]),
        patch=_checked_size("patch", given["patch"]),
        patches_per_scan=check_int(
            "patches_per_scan", given["patches_per_scan"], 1, _MOST_PATCHES_A_SCAN
        ),
        foreground=check_number("foreground", given["foreground"], 0, 1),
        grid=bool(given["grid"]),
        overlap=check_ints("overlap", given["overlap"], 3, 0),
        flip_rl=bool(given["flip_rl"]),
        dtype=check_dtype(given["dtype"]).name,
        mask_dtype=check_dtype(given["mask_dtype"], _MASK_DTYPES, "mask_dtype").name,
    )
    return MriOptions(mirror="".join(sorted(set(augment))), **given)


def _checked_normalize(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch("z[-_ ]?score", value.lower()):
        # The name that is spelt most alike, "nonzero_score", would give other values.
        raise ValueError(f"The z-score is normalize='standard_score'; got {value!r}.")
    if not is_list(value):
        return value
    if len(value) != 2:
        raise ValueError(f"normalize must be a method's name or (mean, std); got {value!r}.")
    means, deviations = (
        check_numbers("normalize", own, max(len(own), 1) if is_list(own) else 1) for own in value
    )
    if min(deviations) <= 0:
        raise ValueError(f"normalize's standard deviation must be above 0; got {value!r}.")
    return means, deviations


def _checked_orientation(value: Any) -> str | None:
    if value is None:
        return None
    # nibabel's aff2axcodes gives the letters as a tuple.
    code = ("".join(map(str, value)) if is_list(value) else str(value)).upper()
    if len(code) != 3 or any(set(ends).isdisjoint(code) for ends in ("LR", "PA", "IS")):
        raise ValueError(
            "orientation must have one letter of each of L or R, P or A, and I or S, such as "
            f"'RAS'; got {value!r}."
        )
    return code


def _checked_window(name: str, value: object, low: float, high: float) -> tuple[float, ...] | None:
    window = None if value is None else check_range(name, value, low, high)
    if window and window[0] == window[1]:
        raise ValueError(f"{name} must be (low, high) with low below high; got {value!r}.")
    return window


def _checked_spacing(value: object) -> tuple[float, ...] | None:
    if isinstance(value, str):
        raise ValueError(f"spacing must be one number, three or 'median'; got {value!r}.")
    spacing = None if value is None else check_numbers("spacing", value, 3)
    if spacing and min(spacing) <= 0:
        raise ValueError(f"spacing must be above 0; got {value!r}.")
    return spacing


def _checked_pad_value(value: object) -> float | str:
    if isinstance(value, str):
        return check_choice("pad_value", value, ("min",))
    return check_number("pad_value", value, -_LARGEST_FLOAT, _LARGEST_FLOAT)


def _checked_size(name: str, value: object) -> tuple[int, ...] | None:
    if value is None:
        return None
    size = check_ints(name, value, 3, 1)
    if math.prod(size) > MOST_VOXELS:
        raise ValueError(f"{name} may have at most {MOST_VOXELS:,} voxels; got {size}.")
    return size
