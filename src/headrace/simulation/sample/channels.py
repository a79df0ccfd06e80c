"""Choosing channels by name, and what the choice leaves of vectors and symmetries."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.base.checks import check_int, refuse_mapping
from headrace.base.errors import MismatchError, listing, no_such
from headrace.core.field import Field
from headrace.grids import symmetries
from headrace.simulation.formats.runs import TIME, Mesh, Run, Sides, Vector, same_spacing


def chosen_channels(run: Run, variables: object, option: str = "variables") -> list[int]:
    """The channels behind names or positions. A vector's name stands for all its components."""
    if variables is None:
        return list(range(len(run.names)))
    refuse_mapping(option, variables)
    names = run.names
    known = {
        v.name: [names.index(name) for name in v.names]
        for v in run.variables
        if v.directions or v.label
    }
    known |= {name: [channel] for channel, name in enumerate(names)}
    is_list = hasattr(variables, "__iter__") and not isinstance(variables, str)
    chosen = []
    for item in variables if is_list else [variables]:  # type: ignore[attr-defined]
        if not isinstance(item, str):
            chosen.append(check_int(f"A position in {option}", item, 0, len(names) - 1))
        elif item in known:
            chosen += known[item]
        else:
            raise MismatchError(no_such("variable", item, known), run.path)
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"{option} must name one or more channels, each once; got {variables!r}.")
    return chosen


def constant_channels(run: Run, constants: object) -> list[int]:
    """`chosen_channels` for the option `constants`, which refuses one that changes."""
    chosen = chosen_channels(run, constants, "constants")
    changes = [TIME in v.roles and run.steps > 1 for v in run.variables for _ in v.names]
    if changing := [run.names[channel] for channel in chosen if changes[channel]]:
        raise MismatchError(
            f"{changing[0]!r} changes with time, so it cannot be among constants, which have no "
            "time axis or one step. Name it in forcings.",
            run.path,
        )
    return chosen


def declared_vectors(run: Run, vectors: Sequence[object]) -> tuple[Vector, ...]:
    """Vectors from the user's lists of x, y and z components. One flat list is one vector."""
    refuse_mapping("vectors", vectors)
    directions = sorted(run.grid.axes)
    is_flat = isinstance(vectors, str) or any(isinstance(item, str | int) for item in vectors)
    lists = [chosen_channels(run, item, "vectors") for item in ([vectors] if is_flat else vectors)]
    channels = [channel for components in lists for channel in components]
    if len(set(channels)) < len(channels) or any(len(c) != len(directions) for c in lists):
        raise ValueError(
            f"Each of vectors takes its own channels for {listing(directions)}; got {vectors!r}."
        )
    return tuple(
        {(axis,): channel for axis, channel in zip(directions, components, strict=True)}
        for components in lists
    )


def kept_vectors(vectors: Sequence[Vector], chosen: Sequence[int]) -> list[Vector]:
    """The components that are among the chosen channels, at their new places."""
    kept = [
        {key: chosen.index(channel) for key, channel in vector.items() if channel in chosen}
        for vector in vectors
    ]
    return [vector for vector in kept if vector]


def joined_vectors(frame: Field, count: int) -> list[Vector]:
    """The vectors of `count` frames that are joined on the channel axis."""
    channels = frame.shape[0] or 0
    return [
        {key: channel + position * channels for key, channel in vector.items()}
        for position in range(count)
        for vector in frame.vectors
    ]


def negated_channels(frame: Field) -> list[list[int]]:
    """For each grid axis, the channels that change sign when it is mirrored."""
    components = [item for vector in frame.vectors for item in vector.items()]
    return [
        sorted(channel for key, channel in components if key.count(axis) % 2)
        for axis in frame.axes[1:]
    ]


def is_symmetry(code: int, frame: Field, grid: Mesh, boundaries: Sequence[Sides]) -> bool:
    """Whether `code` leaves the cells, the boundaries and the list of channels as they are."""
    if code and not (grid.is_cartesian and symmetries.fits(code, frame)):
        return False
    sides = dict(zip(grid.axes, boundaries, strict=True))
    spacings = {axis: abs(grid.spacing(axis)) for axis in grid.axes}
    for axis in symmetries.mirrored_axes(code):
        if sides[axis] != sides[axis][::-1] or not same_spacing(
            spacings[axis], spacings[axis][::-1]
        ):
            return False
    if code & symmetries.SWAP:
        return sides["x"] == sides["y"] and same_spacing(grid.spacing("x"), grid.spacing("y"))
    return True
