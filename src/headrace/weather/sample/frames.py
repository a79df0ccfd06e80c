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
from headrace.weather.formats.variable import Channel, WeatherVariable
from headrace.weather.index.archive import WeatherArchive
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
        mean_std: float64 (channels, 2), or None for raw values.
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


@dataclasses.dataclass(slots=True)
class ChannelRun:
    """Channels that are neighbours both in a stored variable and in the output.

    Attributes:
        row: The step's index along the variable's time axis.
        start, stop: The channels' indices in the variable.
        position: The first one's index in the output.
    """

    variable: WeatherVariable
    row: int
    start: int
    stop: int
    position: int

    @property
    def delivered(self) -> slice:
        """The channels of the output."""
        return slice(self.position, self.position + self.stop - self.start)


@dataclasses.dataclass(frozen=True)
class ChannelReader:
    """A list of channels, and the tracks that say where they are stored.

    Attributes:
        fill_levels: Apply COSMO's fill rule to variables with several levels.
    """

    channels: Sequence[Channel]
    tracks: Sequence[Track]
    fill_levels: bool = False

    def jobs(self, moment: int, target: Target) -> Iterator[Job]:
        """Calls that together write one step. They may run in any order, on any threads."""
        for run in self.runs(moment):
            variable, part = run.variable, target.channels(run.delivered)
            if self.fill_levels and not variable.is_stack and len(variable.channels) > 1:
                yield functools.partial(self._read_filled, run, part)
            elif _is_indirect(variable, target.area):
                yield functools.partial(_read_planes, run, part)
            else:
                yield from _direct_jobs(variable, run.row, slice(run.start, run.stop), part)

    def read(self, moment: int, target: Target) -> None:
        """Write one step, on the calling thread."""
        for job in self.jobs(moment, target):
            job()

    @property
    def archive(self) -> WeatherArchive:
        """The files that all the tracks lie in."""
        return self.tracks[0].archive

    @property
    def examples(self) -> list[WeatherVariable]:
        """For each channel, one of the variables that hold it."""
        return [self.archive.examples[channel] for channel in self.channels]

    def runs(self, moment: int) -> list[ChannelRun]:
        """The channels of a step, in groups that can be read together."""
        entries = [(track, track.entry(moment)) for track in self.tracks]
        places = [(int(track.inputs[entry]), int(track.rows[entry])) for track, entry in entries]
        archive, runs = self.archive, list[ChannelRun]()
        for position, (channel, track) in enumerate(self._tracked):
            input, row = places[track]
            variable, index = archive.place(input, channel)
            if runs and runs[-1].variable is variable and runs[-1].stop == index:
                runs[-1].stop += 1
            else:
                runs.append(ChannelRun(variable, row, index, index + 1, position))
        return runs

    @functools.cached_property
    def _tracked(self) -> list[tuple[Channel, int]]:
        numbers = {c: number for number, track in enumerate(self.tracks) for c in track.channels}
        return [(channel, numbers[channel]) for channel in self.channels]

    @functools.cached_property
    def _lowest_holes(self) -> dict[str, int]:
        """By variable, the first level that has lacked cells. It changes only the speed."""
        return {}

    def _read_filled(self, run: ChannelRun, target: Target) -> None:
        """Whole levels go straight to the output; the others are decoded and filled first."""
        variable, row, first, stop = run.variable, run.row, run.start, run.stop
        name = variable.array.name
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


def _is_indirect(variable: WeatherVariable, area: Area) -> bool:
    """Whether channels must be decoded whole before their area is taken from them."""
    return bool(variable.axes.preliminary) or len(area.column_runs) > _MOST_COLUMN_RUNS


def _direct_jobs(
    variable: WeatherVariable,
    row: int,
    channels: slice,
    target: Target,
    *,
    preliminary: bool = False,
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


def _copy(
    variable: WeatherVariable, part: Box, out: Array, channels: slice, target: Target
) -> None:
    stored = variable.as_planes(variable.array.shared_view(part, target.context), part)
    mean_std = None if target.mean_std is None else target.mean_std[channels]
    holes = None if target.holes is None else target.holes[channels]
    with target.context.stage("convert"):
        unpack_into(
            out,
            stored,
            variable.packing,
            mean_std,
            nan=target.nan,
            stream=target.stream,
            holes=holes,
        )


def _decode(variable: WeatherVariable, row: int, channels: slice, context: Context) -> Array:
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
            unpack_into(out, values, mean_std=target.mean_std, nan=target.nan, stream=target.stream)


def _read_planes(run: ChannelRun, target: Target) -> None:
    for position, index in enumerate(range(run.start, run.stop)):
        plane = _decode(run.variable, run.row, slice(index, index + 1), target.context)
        write_decoded(plane, target.channels(slice(position, position + 1)))


def _filled_levels(
    variable: WeatherVariable, row: int, start: int, stop: int, context: Context
) -> Array:
    """Whole levels after the fill rule, which needs every level back to one that lacks no cell."""
    base = max(start - 1, 0)
    planes = _decode(variable, row, slice(base, stop), context)
    if base > 0 and has_nan(planes[0].reshape(-1)):
        base, planes = 0, _decode(variable, row, slice(0, stop), context)
    with context.stage("fill levels"):
        fill_levels(planes.reshape(len(planes), -1))
    return planes[start - base :]
