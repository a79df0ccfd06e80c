"""What every file format is reduced to: trajectories of frames, on a grid, with named channels."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np

from headrace.base.errors import DataError, listing
from headrace.base.types import Array
from headrace.formats.arrays.base import StoredArray
from headrace.io.files import File
from headrace.ops.convert import Packing

TRAJECTORY, TIME, CHANNEL = "trajectory", "time", "channel"
AXES = ("x", "y", "z")
WALL, PERIODIC, OPEN = BOUNDARIES = ("wall", "periodic", "open")

MOST_CHANNELS = 1024
MOST_FRAME_VALUES = 1 << 30

Vector: TypeAlias = dict[tuple[str, ...], int]
Sides: TypeAlias = tuple[str, str]

# Coordinates are usually float32, whose rounding shows in the widths of a fine grid's cells.
_SPACING_TOLERANCE = 1e-2


@dataclasses.dataclass(frozen=True)
class Quantity:
    """A stored array, and what its axes mean.

    Attributes:
        roles: For each stored axis: TRAJECTORY, TIME, CHANNEL (twice for a tensor) or the name of
            a grid axis. Values repeat along a grid axis that is one long or absent, and likewise
            over time and trajectories if those are absent. The grid axes are in the grid's order.
        names: The name of each of its channels.
        directions: The axes along which each channel points, if it is a vector or a tensor.
        label: What the user calls the array, if that is not its own name.
        packing: How its stored values stand for physical ones, where attributes can say so.
    """

    array: StoredArray
    roles: tuple[str, ...]
    names: tuple[str, ...]
    directions: tuple[tuple[str, ...], ...] = ()
    label: str = ""
    packing: Packing | None = None

    @property
    def name(self) -> str:
        """The array's name, without its group."""
        return self.label or self.array.name.rpartition("/")[2]

    @property
    def is_packed(self) -> bool:
        """Whether its stored values differ from the physical ones."""
        packing = self.packing
        return packing is not None and packing != Packing(self.array.dtype, single=packing.single)

    def physical(self, stored: Array) -> Array:
        """Stored values, in either byte order, unpacked and with NaN for the missing ones."""
        if self.packing is None or not self.is_packed:
            return stored
        packing = self.packing
        values = stored.astype(self.array.dtype, copy=False).view(packing.dtype)
        kind: Any = np.float32 if packing.single else np.float64
        unpacked = values.astype(kind) * kind(packing.scale) + kind(packing.offset)
        return np.asarray(np.where(np.isin(values, packing.missing), kind(np.nan), unpacked))


@dataclasses.dataclass(frozen=True)
class Mesh:
    """The cells of a frame. Each attribute has one entry for each axis, in the stored order.

    Attributes:
        boundaries: The kind of the lower and the upper side, if the file tells.
        coordinates: The cells' centres, if the file gives them.
        is_cartesian: Whether its axes are straight. Only then does it have symmetries.
    """

    axes: tuple[str, ...]
    shape: tuple[int, ...]
    boundaries: tuple[Sides, ...] | None = None
    coordinates: tuple[Array, ...] | None = None
    is_cartesian: bool = True

    def __str__(self) -> str:
        return " × ".join(f"{axis}={n}" for axis, n in zip(self.axes, self.shape, strict=True))

    def thinned(self, step: int) -> Mesh:
        """Every so many of its cells along each axis, from the first."""
        centres = self.coordinates and tuple(each[::step] for each in self.coordinates)
        shape = tuple(-(-size // step) for size in self.shape)
        return dataclasses.replace(self, shape=shape, coordinates=centres)

    def spacing(self, axis: str) -> Array:
        """The distances between neighbouring cells; ones if the file gives none."""
        position = self.axes.index(axis)
        if self.coordinates is None:
            return np.ones(self.shape[position] - 1)
        return np.diff(self.coordinates[position])


@dataclasses.dataclass(frozen=True)
class Run:
    """Equally long trajectories that share their stored arrays.

    Attributes:
        format: The file layout's name.
        files: The files that identify it. The first holds the frames.
        group: Where in the file it lies, if the file has several runs.
        vectors: Which channels are components, or None if the file does not tell.
        drops: The sorted numbers of the frames in which a drop, or another disturbance from
            outside, first shows.
        times: Each frame's time, (steps or more,) or (trajectories, steps), if the file tells.
        scalars: Its parameters, which lie on no grid. Each is checked when it is used.
        store: The folder of a Zarr store, whose `files` are only its metadata.
    """

    format: str
    files: tuple[File, ...]
    trajectories: int
    steps: int
    grid: Mesh
    variables: tuple[Quantity, ...]
    vectors: tuple[Vector, ...] | None
    group: str = ""
    drops: Array = dataclasses.field(default_factory=lambda: np.empty(0, np.int64))
    times: StoredArray | None = None
    scalars: tuple[Quantity, ...] = ()
    store: str | None = None

    def __post_init__(self) -> None:
        if not self.variables or 0 in self.grid.shape:
            raise self.error(f"It holds no values: {len(self.names)} channels on {self.grid}.")
        check_channel_count(len(self.names), self.path)
        if len(self.names) * math.prod(self.grid.shape) > MOST_FRAME_VALUES:
            raise self.error(
                f"A frame of {len(self.names)} channels on {self.grid} is over the limit of "
                f"{MOST_FRAME_VALUES:,} values."
            )
        for variable in self.variables:
            self._check_variable(variable)

    @property
    def path(self) -> str:
        """The file that holds the frames."""
        return self.store or self.files[0].path

    @property
    def names(self) -> tuple[str, ...]:
        """The names of all its channels."""
        return tuple(name for variable in self.variables for name in variable.names)

    def series(self, scalar: Quantity) -> Array:
        """The read-only (trajectories, steps) values of one of its scalars."""
        self._check_variable(scalar)
        if set(scalar.roles) & set(self.grid.axes):
            raise scalar.array.error("lies on the grid, so it is no scalar. Name it in constants.")
        roles = (*scalar.roles, TRAJECTORY, TIME)
        values = scalar.physical(scalar.array.read())[..., None, None]
        values = np.moveaxis(values, [roles.index(TRAJECTORY), roles.index(TIME)], [0, 1])
        return np.broadcast_to(values.reshape(values.shape[:2]), (self.trajectories, self.steps))

    def with_scalars(self, names: Collection[str]) -> Run:
        """The run in which those of these scalars that it has are channels too."""
        own = {*self.names, *(variable.name for variable in self.variables)}
        more = [each for each in self.scalars if each.name in names and each.name not in own]
        return dataclasses.replace(self, variables=(*self.variables, *more)) if more else self

    def error(self, cause: str) -> DataError:
        """An error that names the file, and the group if there is one."""
        return DataError(f"Group {self.group!r}: {cause}" if self.group else cause, self.path)

    def _check_variable(self, variable: Quantity) -> None:
        array = variable.array
        if array.dtype.kind not in "biuf":
            raise array.error(f"holds {array.dtype}, but frames must be real numbers.")
        allowed = {TRAJECTORY: [self.trajectories], TIME: [self.steps]}
        allowed |= {axis: [n, 1] for axis, n in zip(self.grid.axes, self.grid.shape, strict=True)}
        sizes = list(zip(variable.roles, array.shape, strict=False))
        channels = math.prod(size for role, size in sizes if role == CHANNEL)
        if (
            len(variable.roles) != len(array.shape)
            or channels != len(variable.names)
            or any(size not in allowed[role] for role, size in sizes if role != CHANNEL)
        ):
            raise array.error(
                f"has the shape {array.shape}, but its axes should be ({listing(variable.roles)}) "
                f"for {self.trajectories} trajectories of {self.steps} frames, with "
                f"{len(variable.names)} channel(s) on {self.grid}."
            )


def without_lone_step(variable: Quantity, steps: int) -> Quantity:
    """An array with one step, in a run that has more, holds at all times."""
    sizes = dict(zip(variable.roles, variable.array.shape, strict=False))
    if steps == 1 or sizes.get(TIME) != 1:
        return variable
    roles = tuple(CHANNEL if role == TIME else role for role in variable.roles)
    return dataclasses.replace(variable, roles=roles)


def check_channel_count(count: int, path: str) -> int:
    """Refuse more channels than the limit, before anything is made for each."""
    if count == 0:
        raise DataError("Its frames have no channels. Write the file again.", path)
    if count > MOST_CHANNELS:
        raise DataError(
            f"It seems to have {count:,} channels; the limit is {MOST_CHANNELS:,}. If the axes of "
            "a .npy file lie in another order, give it as stored_layout.",
            path,
        )
    return count


def cell_centres(
    stored: Sequence[StoredArray | None], shape: tuple[int, ...]
) -> tuple[Array, ...] | None:
    """The first trajectory's cell centres, if every axis has usable ones."""
    found = []
    for array, size in zip(stored, shape, strict=True):
        if array is None or array.dtype.kind not in "iuf" or 0 in array.shape:
            return None
        if array.shape[-1:] != (size,):
            return None
        first = array.box(*[0] * (len(array.shape) - 1))
        found.append(array.read(first).ravel().astype(np.float64))
    return tuple(found) if all(np.isfinite(centres).all() for centres in found) else None


def numbered(count: int) -> tuple[str, ...]:
    """Names for channels that have none."""
    return tuple(f"channel_{number}" for number in range(count))


def vectors_of(variables: Sequence[Quantity]) -> tuple[Vector, ...]:
    """The channels of each variable that is a vector or a tensor."""
    firsts = itertools.accumulate((len(variable.names) for variable in variables), initial=0)
    return tuple(
        {directions: first + offset for offset, directions in enumerate(variable.directions)}
        for variable, first in zip(variables, firsts, strict=False)
        if variable.directions
    )


def same_spacing(one: Array, other: Array) -> bool:
    """Whether two rows of cell distances agree but for rounding."""
    return one.shape == other.shape and np.allclose(one, other, _SPACING_TOLERANCE, 0)


def check_alike(runs: Sequence[Run], *, boundaries: bool) -> None:
    """Refuse runs whose frames cannot share a batch."""
    first = runs[0]
    for run in runs[1:]:
        facts = {
            "format": (run.format, first.format),
            "grid": (str(run.grid), str(first.grid)),
            "list of variables": (
                listing(run.names, MOST_CHANNELS),
                listing(first.names, MOST_CHANNELS),
            ),
        }
        if boundaries:
            facts["boundary"] = (str(run.grid.boundaries), str(first.grid.boundaries))
        for name, (found, expected) in facts.items():
            if found != expected:
                advice = ", or give boundary" if name == "boundary" else ""
                raise run.error(
                    f"Its {name} is {found}, but that of {first.path} is {expected}. "
                    f"Open them separately{advice}."
                )
        for axis in first.grid.axes:
            if not same_spacing(run.grid.spacing(axis), first.grid.spacing(axis)):
                raise run.error(
                    f"Its grid has another spacing along {axis} than that of {first.path}. "
                    "Open them separately."
                )


def check_times(run: Run, kept: range) -> None:
    """Refuse a time that is found twice among the `kept` frames, as after a restart."""
    times = run.times
    if times is None or times.dtype.kind not in "iuf" or len(times.shape) not in (1, 2):
        return
    whole = [slice(None)] * (len(times.shape) - 1)
    ordered = np.sort(times.read(times.box(*whole, slice(kept.start, kept.stop))))
    # Times that are all equal are a placeholder, and say nothing about the frames.
    repeats = (ordered[..., 1:] == ordered[..., :-1]) & (ordered[..., :1] != ordered[..., -1:])
    if repeats.any():
        raise times.error(
            f"has the time {ordered[..., 1:][repeats][0]} twice, among {ordered.shape[-1]} times "
            f"from {ordered.min()} to {ordered.max()}. Remove the repeated frames, or keep a range "
            "without them with frames=(start, stop)."
        )
