"""The options that shape a sample."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from headrace.base.checks import (
    FLOAT_DTYPES,
    check_choice,
    check_dtype,
    check_ints,
    check_names,
    check_number,
    check_switches,
)
from headrace.base.kinds import options_of, stored_as
from headrace.base.types import Array
from headrace.motion.formats.scene import AGENT_TYPES

MODES = ("predict", "all")
LAYOUTS = ("HWC", "CHW", "CWH")
ROAD_RULES = ("pixel", "subpixel")
FIXES = (
    "last_size",
    "stop_signs",
    "driveways",
    "float32_vectors",
    "invalid_future",
    "wrap_angles",
    "light_columns",
    "past_only",
)
SIZE = 224
METRES_PER_PIXEL = 1 / 1.3125
LARGEST_SIZE = 4096

_FARTHEST_PIXEL = 1e6


@stored_as(
    "motion.Options",
    always=(
        "agents",
        "agent_types",
        "vectors",
        "layout",
        "dtype",
        "size",
        "metres_per_pixel",
        "agent_position",
        "road_rule",
        "draw_agent_zero",
        "fixes",
    ),
)
@dataclasses.dataclass(frozen=True)
class MotionOptions:
    """The keywords of `open`, checked and normalised. It accepts its own JSON values too."""

    agents: str = "predict"
    agent_types: Any = None
    vectors: bool = False
    layout: str = "HWC"
    dtype: Any = "uint8"
    size: Any = SIZE
    metres_per_pixel: float = METRES_PER_PIXEL
    agent_position: Any = None
    road_rule: str = "pixel"
    draw_agent_zero: bool = True
    fixes: Any = ()

    def __post_init__(self) -> None:
        check_choice("agents", self.agents, MODES)
        check_choice("layout", self.layout, LAYOUTS)
        check_choice("road_rule", self.road_rule, ROAD_RULES)
        check_switches(vectors=self.vectors, draw_agent_zero=self.draw_agent_zero)
        size = check_ints("size", self.size, 2, 1)
        if max(size) > LARGEST_SIZE:
            raise ValueError(f"size must be at most {LARGEST_SIZE}; got {self.size}.")
        types = AGENT_TYPES if self.agent_types is None else self.agent_types
        vars(self).update(
            agent_types=check_names("agent_types", types, AGENT_TYPES),
            vectors=bool(self.vectors),
            dtype=check_dtype(self.dtype, ("uint8", *FLOAT_DTYPES)).name,
            size=size,
            metres_per_pixel=check_number("metres_per_pixel", self.metres_per_pixel, 1e-3, 1e3),
            agent_position=_position(self.agent_position, *size),
            draw_agent_zero=bool(self.draw_agent_zero),
            fixes=check_names("fixes", self.fixes, FIXES),
        )
        if not self.agent_types:
            raise ValueError("agent_types is empty. Name a type, or pass None for all of them.")

    def __repr__(self) -> str:
        # Prerendered files are stamped with a digest of this text, so it must never change.
        return f"Options({', '.join(f'{n}={v!r}' for n, v in options_of(self).items())})"

    def takes_types(self, numbers: Array) -> Array:
        """Whether agents with these positions in `AGENT_TYPES` may be targets."""
        taken: Array = np.array([name in self.agent_types for name in AGENT_TYPES])[numbers]
        return taken


def _position(given: Any, height: int, width: int) -> tuple[float, ...]:
    if given is None:
        return height / 2, width / 4
    if np.shape(given) != (2,):
        raise ValueError(f"agent_position must be (row, column) in pixels; got {given!r}.")
    limits = (-_FARTHEST_PIXEL, _FARTHEST_PIXEL)
    return tuple(check_number("agent_position", value, *limits) for value in given)
