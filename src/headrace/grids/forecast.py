"""What a forecast sample is in any domain: its steps, its channels' roles and its axes."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

import numpy.typing as npt

from headrace.base.checks import GRID_LAYOUTS, check_choice, check_int, check_switches
from headrace.core.field import Field

C = TypeVar("C")

LAYOUTS = (*GRID_LAYOUTS, "TCHW", "THWC")


@dataclasses.dataclass(frozen=True)
class Horizon:
    """The steps of a sample. A *window* lists the inputs, oldest first, and then the targets.

    Attributes:
        stride: The stored steps from one of a sample's steps to the next.
        lead: The strides from the newest input to the first target.
        differences: Whether each target is the change from the step before it.
    """

    input_steps: int
    target_steps: int
    stride: int = 1
    lead: int = 1
    differences: bool = False

    def check(self, target_path: object, target_stats: object) -> None:
        """Refuse values that make no sample, or that do not go with targets from other files."""
        check_int("input_steps", self.input_steps, 1)
        check_int("target_steps", self.target_steps, 0)
        check_int("stride", self.stride, 1)
        check_int("lead", self.lead, 0, 1 << 28)
        check_switches(differences=self.differences)
        if self.differences and target_path is not None:
            raise ValueError(
                "differences cannot go with target_path: the first change is from the newest "
                "input, and these targets come from other files."
            )
        if self.differences and self.lead != 1:
            raise ValueError(
                f"differences needs lead=1, so that every change spans one stride; got "
                f"lead={self.lead}. Raise stride instead."
            )
        if target_stats is not None and target_path is None:
            raise ValueError("target_stats is for the files of target_path. Use stats.")

    @property
    def offsets(self) -> list[int]:
        """The stored steps from the newest input to each step of a window."""
        inputs = range(1 - self.input_steps, 1)
        targets = range(self.lead, self.lead + self.target_steps)
        return [self.stride * step for step in (*inputs, *targets)]

    @property
    def inputs(self) -> slice:
        """The steps of a window that `x` reads."""
        return slice(0, self.input_steps)

    @property
    def targets(self) -> slice:
        """The steps of a window that `y` reads. Differences also need the newest input's."""
        return slice(self.input_steps - bool(self.differences), self.whole.stop)

    @property
    def whole(self) -> slice:
        """The steps of a window that `forcing` reads."""
        return slice(0, self.input_steps + self.target_steps)


@dataclasses.dataclass(frozen=True)
class StepLayout:
    """The order of the axes of a field of steps."""

    channels_last: bool
    has_step_axis: bool

    @classmethod
    def named(cls, layout: str) -> StepLayout:
        """The one that the option `layout` stands for."""
        check_choice("layout", layout, LAYOUTS)
        return cls(layout.endswith("C"), layout.startswith("T"))

    @property
    def of_one_step(self) -> str:
        """The layout without its step axis: "CHW" or "HWC"."""
        return GRID_LAYOUTS[self.channels_last]

    def field(
        self, steps: int | None, channels: int, grid: Mapping[str, int], dtype: npt.DTypeLike
    ) -> Field:
        """The field of `steps` steps, or of constants if that is None.

        Args:
            channels: How many all the steps have together.
            grid: The length of each of the grid's axes, by name.
        """
        leading = {"time": steps} if self.has_step_axis and steps else {}
        channel = {"channel": channels // leading.get("time", 1)}
        sizes = {**leading, **grid, **channel} if self.channels_last else {**leading, **channel}
        sizes |= grid
        return Field(list(sizes.values()), dtype, list(sizes))


def state_channels(
    chosen: Sequence[C], is_named: bool, constants: Collection[C], forcings: Collection[C]
) -> list[C]:
    """What is left for `x` or `y`: no constant, and a forcing only if it was named there too."""
    kept = [c for c in chosen if c not in constants and (is_named or c not in forcings)]
    if not kept:
        raise ValueError(
            "No channel is left for x or y once the constants and forcings are taken out. Name "
            "some in variables or targets."
        )
    return kept
