"""PDEBench's three layouts. Its files name no axes, so they are matched to the coordinates."""

from __future__ import annotations

import math
import re

from headrace.base.errors import DataError, warn
from headrace.formats.arrays.base import Container, StoredArray
from headrace.io import paths
from headrace.simulation.formats.runs import (
    AXES,
    CHANNEL,
    PERIODIC,
    TIME,
    TRAJECTORY,
    Mesh,
    Quantity,
    Run,
    Vector,
    cell_centres,
    check_channel_count,
    numbered,
    vectors_of,
    without_lone_step,
)

GROUPS, FIELDS, FLOW = FORMATS = ("PDEBench groups", "PDEBench fields", "PDEBench incompressible")

_VARIABLES = ("density", "pressure", "Vx", "Vy", "Vz", "tensor")
_PERIODIC_NAME = re.compile(r"(?<![a-z])(?<!no[nt][-_ ])periodic")


def pdebench_runs(container: Container) -> list[Run]:
    """The runs in a file; none if it has another layout."""
    arrays = container.arrays
    if "x-coordinate" in arrays and arrays.keys() & set(_VARIABLES):
        return [_fields_run(container)]
    if "velocity" in arrays and arrays.keys() & {"particles", "force"}:
        return [_flow_run(container)]
    groups = [name for name in container.attrs if f"{name}/data" in arrays]
    return [_group_run(container, name) for name in sorted(groups, key=paths.natural_key)]


def _group_run(container: Container, group: str) -> Run:
    array, pattern = container.arrays[f"{group}/data"], f"{group}/grid/{{}}"
    lengths = _lengths(container, pattern)
    cells = [lengths[axis] for axis in AXES if axis in lengths]
    has_channels = not cells or not _fit(cells, array.shape[1:])
    shape = array.shape[1:-1] if has_channels else array.shape[1:]
    if not 1 <= len(shape) <= len(AXES) or not _fit(cells, shape[: len(cells)]):
        raise _misfit(array, "(time, x, y, channel)", lengths)
    grid = _grid(container, shape, pattern)
    names = numbered(check_channel_count(array.shape[-1] if has_channels else 1, array.path))
    variable = Quantity(array, (TIME, *grid.axes, *[CHANNEL] * has_channels), names)
    files, times = tuple(container.files), container.arrays.get(pattern.format("t"))
    return Run(GROUPS, files, 1, array.shape[0], grid, (variable,), None, group, times=times)


def _fields_run(container: Container) -> Run:
    names = [name for name in _VARIABLES if name in container.arrays]
    first = container.arrays[names[0]]
    roles = _field_roles(first, _lengths(container, "{}-coordinate"))
    sizes = dict(zip(roles, first.shape, strict=True))
    velocity: Vector = {(axis,): names.index(f"V{axis}") for axis in AXES if f"V{axis}" in names}
    variables = [Quantity(container.arrays[name], roles, (name,)) for name in names]
    # Darcy flow has one step, and the coefficient that it is the solution for.
    axes, nu = [role for role in roles if role in AXES], container.arrays.get("nu")
    if nu is not None and sizes[TIME] == 1 and len(nu.shape) > len(axes):
        own = roles if nu.shape == first.shape else (TRAJECTORY, *axes)
        variables.append(Quantity(nu, own, ("nu",)))
    return Run(
        FIELDS,
        tuple(container.files),
        sizes.get(TRAJECTORY, 1),
        sizes[TIME],
        _grid(container, tuple(sizes[axis] for axis in AXES if axis in sizes), "{}-coordinate"),
        tuple(variables),
        (velocity,) if velocity else None,
        times=container.arrays.get("t-coordinate"),
    )


def _field_roles(array: StoredArray, lengths: dict[str, int]) -> tuple[str, ...]:
    """A spare axis of length one, such as that of a single device, counts as the channel's."""
    shape, cells = array.shape, [lengths[axis] for axis in AXES if axis in lengths]
    while len(cells) > 1 and cells[-1] == 1 and not _fit(cells, shape[-len(cells) :]):
        cells.pop()
    spare = int(shape[-1:] == (1,) and cells[-1] > 1)
    time = len(shape) - spare - len(cells) - 1
    timed = [axis for axis, size in enumerate(shape) if _fit([lengths.get("t", -1)], (size,))]
    if (
        time >= 0
        and _fit(cells, shape[time + 1 : len(shape) - spare])
        and (time in timed or not any(axis < time for axis in timed) or lengths["t"] > shape[time])
        and math.prod(shape[:time]) in (1, *shape[:time])
    ):
        leading = [CHANNEL] * time
        if leading:
            leading[shape.index(math.prod(shape[:time]))] = TRAJECTORY
        return (*leading, TIME, *AXES[: len(cells)], *[CHANNEL] * spare)
    axes = AXES[: len(shape) - 2]
    if (
        len(cells) < len(shape) - 2 == len(axes)
        and 1 in timed
        and _fit(cells, shape[2:][: len(cells)])
    ):
        warn(
            f"It has no {axes[-1]}-coordinate, so the last axis of {shape} is only assumed to be "
            f"{axes[-1]}. Add that coordinate if it is.",
            array.path,
        )
        return (TRAJECTORY, TIME, *axes)
    raise _misfit(array, "(trajectory, time, x, y)", lengths)


def _flow_run(container: Container) -> Run:
    """The force does not change over time, and is repeated for each frame."""
    velocity = container.arrays["velocity"]
    shape = velocity.shape[2:-1]
    if not 1 <= len(shape) <= len(AXES) or velocity.shape[-1] != len(shape):
        raise _misfit(velocity, "(trajectory, time, x, y, component)", {})
    grid = _grid(container, shape, "{}-coordinate")
    variables = []
    for name in filter(container.arrays.__contains__, ("velocity", "particles", "force")):
        array = container.arrays[name]
        is_steady = name == "force" and len(array.shape) < len(velocity.shape)
        roles = (TRAJECTORY, *[TIME] * (not is_steady), *grid.axes, CHANNEL)
        directions = () if name == "particles" else tuple((axis,) for axis in grid.axes)
        names = tuple(f"{name}_{axis}" for (axis,) in directions) or (name,)
        variable = Quantity(array, roles, names, directions)
        variables.append(without_lone_step(variable, velocity.shape[1]))
    return Run(
        FLOW,
        tuple(container.files),
        velocity.shape[0],
        velocity.shape[1],
        grid,
        tuple(variables),
        vectors_of(variables),
        times=container.arrays.get("t"),
    )


def _lengths(container: Container, pattern: str) -> dict[str, int]:
    """The length of each coordinate that is there."""
    found = {axis: container.arrays.get(pattern.format(axis)) for axis in ("t", *AXES)}
    return {axis: (array.shape or (1,))[-1] for axis, array in found.items() if array is not None}


def _fit(lengths: list[int], shape: tuple[int, ...]) -> bool:
    """A coordinate may be one longer than its axis: it then has the edges, or the end time."""
    return len(lengths) == len(shape) and all(
        length - size in (0, 1) for length, size in zip(lengths, shape, strict=True)
    )


def _misfit(array: StoredArray, axes: str, lengths: dict[str, int]) -> DataError:
    found = f", for coordinates of the lengths {lengths}" if lengths else ""
    return array.error(
        f"has the shape {array.shape}; expected {axes}{found}. Save it with those axes and "
        "coordinates that match, or give variables and stored_layout."
    )


def _grid(container: Container, shape: tuple[int, ...], pattern: str) -> Mesh:
    axes = AXES[: len(shape)]
    stored = [container.arrays.get(pattern.format(axis)) for axis in axes]
    # Its files do not record their boundaries, but some have them in their name.
    is_periodic = _PERIODIC_NAME.search(container.files[0].name.lower())
    boundaries = ((PERIODIC, PERIODIC),) * len(axes) if is_periodic else None
    return Mesh(axes, shape, boundaries, cell_centres(stored, shape))
