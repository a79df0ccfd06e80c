"""Writes stored channels of one step into their place in a batch."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from headrace.base.types import Array
from headrace.core.fetch import Fetch
from headrace.core.request import Context
from headrace.formats.arrays.base import box_shape
from headrace.grids.reading import Keep, Part, Plan
from headrace.ops.convert import FLOAT32, has_nan, unpack_into
from headrace.weather.formats.variable import WeatherVariable
from headrace.weather.sample.area import Area
from headrace.weather.sample.fill import fill_levels

Job = Callable[[], None]


class Target(NamedTuple):
    """Where the values of an area go, and how `unpack_into` converts them.

    Attributes:
        out: (channels, rows, columns). If it is int16, it gets the bits that are stored.
        mean_std: float64 (channels, 2) for z-scores, or None for raw values.
        holes: bool (channels,), in which to note the channels that have missing cells.
    """

    out: Array
    area: Area
    context: Context
    mean_std: Array | None = None
    nan: float = math.nan
    stream: bool = False
    holes: Array | None = None

    def channels(self, span: slice) -> Target:
        """The target for some of the channels."""
        mean_std = None if self.mean_std is None else self.mean_std[span]
        return Target(self.out[span], self.area, self.context, mean_std, self.nan, self.stream)


class ChannelRun(NamedTuple):
    """The channels of a variable from `start` to `stop`, at index `row` of its time axis."""

    variable: WeatherVariable
    row: int
    start: int
    stop: int

    def between(self, start: int, stop: int) -> ChannelRun:
        """Other channels of the same variable and step."""
        return ChannelRun(self.variable, self.row, start, stop)


def run_jobs(run: ChannelRun, target: Target) -> Iterator[Job]:
    """Calls that together write a run as floats. They may be made in any order."""
    if _is_indirect(run, target.area):
        return iter([functools.partial(_write_planes, run, target)])
    return part_jobs(run, target)


def part_jobs(run: ChannelRun, target: Target, *, preliminary: bool = False) -> Iterator[Job]:
    """One job for each chunk, or stretch of a file, that holds some of a run's values."""
    variable, area, channels = run.variable, target.area, slice(run.start, run.stop)
    boxes, outs = [], []
    for stored, delivered in area.column_runs:
        boxes.append(variable.box(run.row, channels, area.row_span, stored, preliminary))
        outs.append(target.out[:, :: area.rows.step, delivered])
    plan = Plan(variable.array, boxes, Keep.BOXES)
    for part in plan.parts:
        yield functools.partial(_write_part, variable, plan, part, outs[part.number], target)


def run_fetches(run: ChannelRun, area: Area, context: Context) -> Iterable[Fetch]:
    """What writing an area of a run will fetch from storage."""
    variable, channels = run.variable, slice(run.start, run.stop)
    area = Area.whole(variable.grid.shape) if _is_indirect(run, area) else area
    boxes = [variable.box(run.row, channels, area.row_span, c, False) for c, _ in area.column_runs]
    return Plan(variable.array, boxes).fetches(context)


def write_decoded(planes: Array, target: Target) -> None:
    """Write the target's area of float32 or int16 (channels, rows, columns) on the stored grid."""
    area = target.area
    pieces = (
        [(target.out, area.cut(planes))]
        if area.is_scattered
        else [
            (target.out[:, :: area.rows.step, delivered], planes[:, area.row_span, stored])
            for stored, delivered in area.column_runs
        ]
    )
    with target.context.stage("convert"):
        for out, values in pieces:
            if out.dtype == np.int16:
                out[...] = values
            else:
                unpack_into(
                    out, values, FLOAT32, target.mean_std, nan=target.nan, stream=target.stream
                )


def write_filler(value: float, target: Target) -> None:
    """Write one physical value to every cell of the target."""
    out, values = target.out, target.context.scratch(target.out.shape, np.float32)
    values.fill(value)
    unpack_into(out, values, FLOAT32, target.mean_std, nan=target.nan, stream=target.stream)


def stored_planes(run: ChannelRun, area: Area, context: Context) -> list[Array] | None:
    """An area of a run where it lies, if it needs no decoding. Use it at once.

    Each array is float32 (some channels, rows, columns) with adjacent columns.
    """
    variable, array = run.variable, run.variable.array
    if not variable.is_plain or _is_indirect(run, area) or len(area.column_runs) > 1:
        return None
    box = variable.box(run.row, slice(run.start, run.stop), area.row_span, area.column_runs[0][0])
    plan = Plan(array, [box], Keep.BOXES)
    shapes = [box_shape(variable.planes_of(part.box)) for part in plan.parts]
    if variable.axes.column != len(array.shape) - 1 or any(s[1:] != area.shape for s in shapes):
        return None
    views = [
        variable.as_planes(plan.view(part, context), shape)[:, :: area.rows.step]
        for part, shape in zip(plan.parts, shapes, strict=True)
    ]
    return views if all(view.strides[2] == view.itemsize for view in views) else None


def write_filled(run: ChannelRun, target: Target, lowest_holes: dict[str, int]) -> None:
    """Write a run of levels under COSMO's fill rule. Complete levels go straight to the output.

    Args:
        lowest_holes: By variable, the first level that has lacked cells so far. It is updated
            here, and changes only the speed.
    """
    name, first, stop = run.variable.array.name, run.start, run.stop
    split = first if _is_indirect(run, target.area) else lowest_holes.get(name, stop)
    split = min(max(split, first), stop)
    holes = np.zeros(split - first, bool)
    direct = target.channels(slice(0, len(holes)))._replace(holes=holes)
    for job in part_jobs(run.between(first, split), direct):
        job()
    if holes.any():
        split = lowest_holes[name] = first + int(holes.argmax())
    if split == stop:
        return
    # The rule needs every level back to one that lacks no cell.
    base = max(split - 1, 0)
    planes = _decode(run.between(base, stop), target.context)
    if base > 0 and has_nan(planes[0].reshape(-1)):
        base, planes = 0, _decode(run.between(0, stop), target.context)
    with target.context.stage("fill levels"):
        fill_levels(planes.reshape(len(planes), -1))
    write_decoded(planes[split - base :], target.channels(slice(split - first, None)))


def _is_indirect(run: ChannelRun, area: Area) -> bool:
    """Whether channels must be decoded whole before their area is taken from them."""
    return bool(run.variable.axes.preliminary) or run.variable.is_series or area.is_scattered


def _write_part(
    variable: WeatherVariable, plan: Plan, part: Part, out: Array, target: Target
) -> None:
    channels, rows, columns = variable.planes_of(part.where)
    out, packing = out[channels, rows, columns], variable.packing
    stored = variable.as_planes(plan.view(part, target.context), out.shape)
    mean_std = None if target.mean_std is None else target.mean_std[channels]
    holes = None if target.holes is None else target.holes[channels]
    with target.context.stage("convert"):
        valid = variable.valid_range
        if (
            valid is not None
            and (masked := valid.masked(stored, packing, variable.array)) is not None
        ):
            if out.dtype == np.int16:
                raise variable.array.error("has missing cells, which need a float dtype.")
            values = np.empty(out.shape, np.float32)
            unpack_into(values, stored, packing)
            values[masked] = np.nan
            stored, packing = values, FLOAT32
        if out.dtype == np.int16:
            out.view(packing.dtype.newbyteorder("="))[...] = stored.view(packing.dtype)
        else:
            unpack_into(
                out, stored, packing, mean_std, nan=target.nan, stream=target.stream, holes=holes
            )


def _write_planes(run: ChannelRun, target: Target) -> None:
    for position, index in enumerate(range(run.start, run.stop)):
        one, context = run.between(index, index + 1), target.context
        part = target.channels(slice(position, position + 1))
        if run.variable.is_series:
            write_filler(_decode(one, context).item(), part)
        else:
            views = stored_planes(one, Area.whole(run.variable.grid.shape), context)
            write_decoded(_decode(one, context) if views is None else views[0], part)


def _decode(run: ChannelRun, context: Context) -> Array:
    """Whole channels as float32 (channels, rows, columns), final values before preliminary ones."""
    whole = Area.whole(run.variable.grid.shape)
    planes = []
    for preliminary in (False, True)[: 2 if run.variable.axes.preliminary else 1]:
        planes.append(context.scratch((run.stop - run.start, *whole.shape), np.float32))
        for job in part_jobs(run, Target(planes[-1], whole, context), preliminary=preliminary):
            job()
    if len(planes) == 2:
        np.copyto(planes[0], planes[1], where=np.isnan(planes[0]))
    return planes[0]
