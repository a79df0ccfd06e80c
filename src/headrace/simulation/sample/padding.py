"""Ghost cells: the margin that shows a model what lies beyond each side of the grid."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.base.checks import GRID_LAYOUTS, check_choice, check_int
from headrace.base.kinds import stored_as
from headrace.base.types import Array
from headrace.simulation.formats.runs import BOUNDARIES, OPEN, PERIODIC, WALL, Sides
from headrace.simulation.sample.joined_frames import along_channels, like, stack_shape


@stored_as("simulation.Padding", always=("width", "channels", "negated", "boundary", "layout"))
@dataclasses.dataclass(frozen=True)
class Padding:
    """Adds ghost cells to frames, as `open` does to its inputs. The defaults are shallow water's.

    Call it on a NumPy array or PyTorch tensor of (..., frames × channels, *grid). It returns a new
    one, through which gradients flow.

    Attributes:
        width: How many ghost cells each side gets.
        channels: How many channels one frame has.
        negated: For each grid axis, the channels that change sign beyond its walls.
        boundary: "wall" mirrors, "periodic" wraps and "open" repeats the edge cell. One for all
            sides, or one entry for each axis, which may be a (lower, upper) pair.
        layout: "CHW" for channels before the grid's axes, "HWC" for channels last.

    Examples:
        A depth and a flux along one axis, between two walls:

        >>> padding = hr.simulation.Padding(width=1, channels=2, negated=[[1]])
        >>> padding(np.array([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]))
        array([[ 1.,  1.,  2.,  3.,  3.],
               [-4.,  4.,  5.,  6., -6.]])
    """

    width: int = 2
    channels: int = 3
    negated: Sequence[Sequence[int]] = ((2,), (1,))
    boundary: str | Sequence[str | Sequence[str]] = WALL
    layout: str = "CHW"

    def __post_init__(self) -> None:
        check_choice("layout", self.layout, GRID_LAYOUTS)
        last = check_int("channels", self.channels, 1) - 1
        negated = tuple(
            tuple(check_int("A negated channel", channel, 0, last) for channel in channels)
            for channels in self.negated
        )
        vars(self).update(
            width=check_int("width", self.width, 0),
            negated=negated,
            boundary=check_boundary(self.boundary, len(negated)),
        )

    def __call__(self, frames: Any) -> Any:
        rank = len(self.negated)
        count, grid = stack_shape(frames, self.channels, rank, self.layout)
        if self.width > min(grid):
            raise ValueError(f"{self.width} ghost cells are too many for a grid of {grid}.")
        for axis, size in enumerate(grid):
            origins, reflected = self._along(axis, size)
            after = rank - axis - (self.layout == "CHW")
            is_odd = np.tile(np.isin(np.arange(self.channels), self.negated[axis]), count)
            changes = along_channels(is_odd, rank, self.layout) & reflected.reshape(
                -1, *[1] * after
            )
            frames = frames[(..., origins, *[slice(None)] * after)]
            frames = frames * like(frames, np.where(changes, -1, 1))
        return np.ascontiguousarray(frames) if isinstance(frames, np.ndarray) else frames

    def _along(self, axis: int, size: int) -> tuple[Array, Array]:
        """For each padded cell of an axis: the cell that it copies, and whether across a wall."""
        cells = np.arange(-self.width, size + self.width)
        origins = {
            WALL: np.where(cells < 0, -1 - cells, 2 * size - 1 - cells),
            PERIODIC: cells % size,
            OPEN: cells.clip(0, size - 1),
        }
        lower, upper = self.boundary[axis][0], self.boundary[axis][1]
        below, above = cells < 0, cells >= size
        reflected = (below & (lower == WALL)) | (above & (upper == WALL))
        return np.select([below, above], [origins[lower], origins[upper]], cells), reflected


def check_boundary(value: Any, rank: int) -> tuple[Sides, ...]:
    """Accept the forms of `Padding.boundary`; returns the (lower, upper) kinds of each axis."""
    entries = [value] * rank if isinstance(value, str) else value
    if not isinstance(entries, Sequence) or len(entries) != rank:
        raise ValueError(f"boundary takes one kind, or one for each of {rank} axes; got {value!r}.")
    pairs = []
    for entry in entries:
        is_pair = isinstance(entry, list | tuple) and len(entry) == 2
        sides = entry if is_pair else (entry, entry)
        lower, upper = (check_choice("boundary", side, BOUNDARIES) for side in sides)
        if lower != upper and PERIODIC in (lower, upper):
            raise ValueError(f"A periodic axis is periodic on both sides; got {entry!r}.")
        pairs.append((lower, upper))
    return tuple(pairs)
