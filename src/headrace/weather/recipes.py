"""How prepared data describes the stacks and the grids of a source, and how they are rebuilt."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.formats.arrays.base import MemoryArray
from headrace.formats.shards.table import StoredTable
from headrace.weather.formats.grid import HorizontalGrid
from headrace.weather.sample.area import Area, Placement
from headrace.weather.sample.fields import ChannelStack
from headrace.weather.sample.table_steps import TableSteps


def of_stacks(
    stacks: Mapping[str, ChannelStack], windows: Array, first_steps: Array, area: Area
) -> dict[str, dict[str, Any]]:
    """Stacks with the same raw steps share one table. Constants have a row for each member.

    Args:
        windows: int64 (samples, steps), the steps of every sample.
        first_steps: int64, the first step of each member.
    """
    found = {}
    for name, stack in stacks.items():
        used = [windows[:, s.frames].ravel() for s in stacks.values() if s.raw is stack.raw]
        steps = first_steps if name == "constants" else np.unique(np.concatenate(used))
        found[name] = {
            "table": None if stack.raw is None else stack.raw.table(steps),
            "steps": steps,
            "columns": (stack.frames.start, stack.frames.stop),
            "scores": stack.mean_std,
            "nan": stack.nan,
            "log_floor": stack.log_floor,
            "static": None if stack.static is None else area.cut(stack.static),
            "upward": None if stack.upward is None else area.cut(stack.upward),
            **({"differences": True} if stack.differences else {}),
            **({"computed": stack.computed} if stack.computed else {}),
        }
    return found


def raw_channels(stacks: Mapping[str, ChannelStack]) -> dict[str, tuple[str, ...] | None] | None:
    """The full labels of each table's channels, or None if the tables hold filled levels."""
    raws = {name: s.raw for name, s in stacks.items() if s.raw is not None and s.log_floor is None}
    return None if raws["x"].fill_levels else {name: raw.names for name, raw in raws.items()}


def of_place(place: Placement) -> dict[str, Any]:
    """The keywords of `to_place`."""
    return {
        "shape": place.area.shape,
        "is_flat": place.grid.is_flat,
        "positions": tuple(place.positions() or (None, None)),
        "dims": place.grid.dims,
    }


def to_stack(
    field: str,
    names: tuple[str, ...] | None,
    table: StoredTable | None,
    steps: Array,
    columns: Sequence[int],
    scores: Array | None,
    **unchanged: Any,
) -> ChannelStack:
    """The stack that `of_stacks` describes for a field."""
    raw = None if table is None else TableSteps(table, steps, names, field == "constants")
    return ChannelStack(raw, slice(*columns), scores, **unchanged)


def to_place(
    shape: tuple[int, int], is_flat: bool, positions: Sequence[Array | None], dims: tuple[str, ...]
) -> Placement:
    """What `of_place` describes. Its grid is the area that was chosen."""
    latitude, longitude = positions
    grid = HorizontalGrid(shape, is_flat=is_flat, dims=dims)
    if latitude is not None and longitude is not None:
        if latitude.ndim == 1 and not is_flat:
            grid = HorizontalGrid(shape, latitude, longitude, is_regular=True, dims=dims)
        else:
            north = MemoryArray.of(latitude, "", "latitude")
            cells = north, MemoryArray.of(longitude, "", "longitude")
            grid = HorizontalGrid(shape, is_flat=is_flat, cells=cells, dims=dims)
    return Placement(grid, Area.whole(shape))
