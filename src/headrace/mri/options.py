"""The options that shape a scan's samples, whatever its format."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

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
from headrace.mri.sample.survey import NORMALIZATIONS
from headrace.mri.voxels.volume import MOST_VOXELS

STORED_AXES = "XYZ"

_MASK_DTYPES = ("int32", "uint8", "int64")
_MOST_PATCHES_A_SCAN = 1 << 40


@stored_as("mri.Options")
@dataclasses.dataclass(frozen=True, kw_only=True)
class MriOptions:
    """The checked keywords of `open`. Sizes are in the order of the mask's axes.

    Attributes:
        mirror: The letters of the axes that `augment` mirrors.
    """

    normalize: str | None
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

    def __post_init__(self) -> None:
        layout = str(self.layout)
        if sorted(layout) != sorted("C" + STORED_AXES) or "C" in layout[1:-1]:
            raise ValueError(
                "layout must be Z, X and Y in any order with C first or last, such as 'CZXY'; "
                f"got {self.layout!r}."
            )
        check_choice("normalize", self.normalize, (None, *NORMALIZATIONS))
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
        changed = {name: True for name in names if getattr(self, name) != defaults[name]}
        refuse_given(circumstance, **changed)


def checked_options(*, augment: bool | str | None, **given: Any) -> MriOptions:
    """Check the keywords of `open`, and bring each into its one written form."""
    if not isinstance(augment, str):
        check_switches(augment=augment)
        augment = STORED_AXES if augment else ""
    elif not set(augment) <= set(STORED_AXES):
        raise ValueError(f"augment must be True, False or axes such as 'XY'; got {augment!r}.")
    given.update(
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


def _checked_size(name: str, value: object) -> tuple[int, ...] | None:
    if value is None:
        return None
    size = check_ints(name, value, 3, 1)
    if math.prod(size) > MOST_VOXELS:
        raise ValueError(f"{name} may have at most {MOST_VOXELS:,} voxels; got {size}.")
    return size
