"""Reads the chosen channels of one step into their place in a batch."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from headrace.base.types import Array
from headrace.core.request import Context
from headrace.formats.arrays.base import Box, relative
from headrace.ops.convert import has_nan, unpack_into
from headrace.weather.formats.variable import Channel, Variable
from headrace.weather.index.tracks import Track
from headrace.weather.sample.area import Area
from headrace.weather.sample.fill import fill_levels

Job = Callable[[], None]

# Beyond this, the cells of a region are picked from a decoded plane, and not read run by run.
_MOST_COLUMN_RUNS = 4


class Target(NamedTuple):
    """Where values go and how.

    Attributes:
        out: (channels, rows, columns).
        scores: float64 (channels, 2), or None for raw values.
        holes: bool (channels,), in which to note the channels that have missing cells.
    """

    out: Array
    area: Area
    context: Context
    scores: Array | None = None
    nan: float = math.nan
    stream: bool = False
    holes: Array | None = None

    def channels(self, span: slice) -> Target:
        """The target for some of the channels."""
        scores = None if self.scores is None else self.scores[span]
        return Target(self.out[span], self.area, self.context, scores, self.nan, self.stream)


@dataclasses.dataclass(frozen=True)
class Frames:
    """A list of channels, and the tracks that say where they are stored.

    Attributes:
        fill_levels: Apply COSMO's fill rule to variables with several levels.
    """

    channels: Sequence[Channel]
    tracks: Sequence[Track]
    fill_levels: bool = False

    def jobs(self, moment: int, target: Target) -> Iterator[Job]:
        """Calls that together write one step. They may run in any order, on any threads."""
        for variable, row, indices, span in self.runs(moment):
            part = target.channels(span)
            if self._is_filled(variable):
                yield functools.partial(self._read_filled, variable, row, indices, part)
            elif _is_indirect(variable, target.area):
                yield functools.partial(_read_planes, variable, row, indices, part)
            else:
                yield from _direct_jobs(variable, row, slice(indices[0], indices[-1] + 1), part)

    def read(self, moment: int, target: Target) -> None:
        """Write one step, on the calling thread."""
        for job in self.jobs(moment, target):
            job()

    def example(self, channel: Channel) -> Variable:
        """One of the variables that hold a channel."""
        track = next(track for track in self.tracks if channel in track.channels)
        return track.archive.examples[channel]

    def paths(self, moment: int) -> list[str]:
        """The files that hold a step."""
        return [track.archive.inputs[track.locate(moment)[0]].path for track in self.tracks]

    def runs(self, moment: int) -> Iterator[tuple[Variable, int, list[int], slice]]:
        """Channels that can be read together: their variable, row, stored and output indices."""
        located = [track.locate(moment) for track in self.tracks]
        run: tuple[Variable, int, list[int]] | None = None
        for position, (channel, number) in enumerate(self._tracked):
            input, row = located[number]
            variable, index = self.tracks[number].archive.place(input, channel)
            if run is not None:
                if run[0] is variable and index == run[2][-1] + 1:
                    run[2].append(index)
                    continue
                yield *run, slice(position - len(run[2]), position)
            run = (variable, row, [index])
        if run is not None:
            yield *run, slice(len(self.channels) - len(run[2]), len(self.channels))

    @functools.cached_property
    def _tracked(self) -> list[tuple[Channel, int]]:
        numbers = {c: number for number, track in enumerate(self.tracks) for c in track.channels}
        return [(channel, numbers[channel]) for channel in self.channels]

    @functools.cached_property
    def _lowest_holes(self) -> dict[str, int]:
        """By variable, the first level that has lacked cells. It changes only the speed."""
        return {}

    def _read_filled(
        self, variable: Variable, row: int, indices: list[int], target: Target
    ) -> None:
        """Whole levels go straight to the output; the others are decoded and filled first."""
        name, first, stop = variable.array.name, indices[0], indices[-1] + 1
        split = first if _is_indirect(variable, target.area) else self._lowest_holes.get(name, stop)
        split = min(max(split, first), stop)
        holes = np.zeros(split - first, bool)
        direct = target.channels(slice(0, len(holes)))._replace(holes=holes)
        for job in _direct_jobs(variable, row, slice(first, split), direct):
            job()
        if holes.any():
            split = self._lowest_holes[name] = first + int(holes.argmax())
        if split < stop:
            filled = _filled_levels(variable, row, split, stop, target.context)
            write_decoded(filled, target.channels(slice(split - first, None)))

    def _is_filled(self, variable: Variable) -> bool:
        return self.fill_levels and not variable.is_stack and len(variable.channels) > 1


def _is_indirect(variable: Variable, area: Area) -> bool:
    """Whether channels must be decoded whole before their area is taken from them."""
    return bool(variable.axes.preliminary) or len(area.column_runs) > _MOST_COLUMN_RUNS


def _direct_jobs(
    variable: Variable, row: int, channels: slice, target: Target, *, preliminary: bool = False
) -> Iterator[Job]:
    """One job for each chunk, or stretch of a file, that holds some of the values."""
    area = target.area
    out = target.out[:, :: area.rows.step]
    for stored, delivered in area.column_runs:
        box = variable.box(row, channels, area.row_span, stored, preliminary=preliminary)
        for part in variable.array.parts(box):
            where = variable.planes_of(relative(part, box))
            piece = out[:, :, delivered][where]
            yield functools.partial(_copy, variable, part, piece, where[0], target)


def _copy(variable: Variable, part: Box, out: Array, channels: slice, target: Target) -> None:
    stored = variable.as_planes(variable.array.shared_view(part, target.context), part)
    scores = None if target.scores is None else target.scores[channels]
    holes = None if target.holes is None else target.holes[channels]
    with target.context.stage("convert"):
        unpack_into(
            out, stored, variable.packing, scores, nan=target.nan, stream=target.stream, holes=holes
        )


def _decode(variable: Variable, row: int, channels: slice, context: Context) -> Array:
    """Whole channels as float32 (channels, rows, columns), final values before preliminary ones."""
    whole = Area.whole(variable.grid.shape)
    planes = []
    for preliminary in (False, True)[: 2 if variable.axes.preliminary else 1]:
        planes.append(context.scratch((channels.stop - channels.start, *whole.shape), np.float32))
        target = Target(planes[-1], whole, context)
        for job in _direct_jobs(variable, row, channels, target, preliminary=preliminary):
            job()
    if len(planes) == 2:
        np.copyto(planes[0], planes[1], where=np.isnan(planes[0]))
    return planes[0]


def write_decoded(planes: Array, target: Target) -> None:
    """Write the target's area of float32 (channels, rows, columns) on the stored grid."""
    area = target.area
    pieces = (
        [(target.out, area.cut(planes))]
        if len(area.column_runs) > _MOST_COLUMN_RUNS
        else [
            (target.out[:, :: area.rows.step, delivered], planes[:, area.row_span, stored])
            for stored, delivered in area.column_runs
        ]
    )
    with target.context.stage("convert"):
        for out, values in pieces:
            unpack_into(out, values, mean_std=target.scores, nan=target.nan, stream=target.stream)


def _read_planes(variable: Variable, row: int, indices: list[int], target: Target) -> None:
    for position, index in enumerate(indices):
        plane = _decode(variable, row, slice(index, index + 1), target.context)
        write_decoded(plane, target.channels(slice(position, position + 1)))


def _filled_levels(variable: Variable, row: int, start: int, stop: int, context: Context) -> Array:
    """Whole levels after the fill rule, which needs every level back to one that lacks no cell."""
    base = max(start - 1, 0)
    planes = _decode(variable, row, slice(base, stop), context)
    if base > 0 and has_nan(planes[0].reshape(-1)):
        base, planes = 0, _decode(variable, row, slice(0, stop), context)
    with context.stage("fill levels"):
        fill_levels(planes.reshape(len(planes), -1))
    return planes[start - base :]
