"""Many files as one collection: which channels they hold, on which grid and at which times."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.base.errors import DataError, MismatchError, ignoring_damage, listing, suggestion
from headrace.base.fingerprint import digest_arrays, spread
from headrace.base.progress import progress_bar
from headrace.base.types import Array, Fingerprint
from headrace.core.cache import Cache
from headrace.core.request import shared_context
from headrace.formats.arrays.zarr import open_zarr
from headrace.grids.reading import Plan
from headrace.io import paths
from headrace.io.files import File, fingerprint_files
from headrace.weather.formats.find import Input, ParseOptions
from headrace.weather.formats.grib_names import GribField, GribNames
from headrace.weather.formats.grid import HorizontalGrid
from headrace.weather.formats.variable import Channel, WeatherVariable

# Parsed headers kept at once. An archive of more files parses them again as they are needed.
_HEADER_CACHE_BYTES = 1 << 27
_BYTES_A_VARIABLE = 2000
_BYTES_A_CHUNK = 24
_FILES_WORTH_A_BAR = 50


@dataclasses.dataclass(frozen=True, slots=True)
class Holding:
    """Channels that one input holds for the same steps: all that is kept about most files.

    Attributes:
        times: int64 seconds, or None without a time coordinate.
        steps: How many steps there are, or None for channels that are constant in time.
    """

    input: int
    channels: tuple[Channel, ...]
    grid: HorizontalGrid
    steps: int | None
    times: Array | None
    calendar: str | None
    absent: tuple[int, ...]


class _ParsedInput:
    """Where each channel lies in one input: its variable, and its index along the channel axis."""

    def __init__(self, variables: list[WeatherVariable]) -> None:
        self.variables = variables
        self.places: dict[Channel, tuple[WeatherVariable, int]] = {}
        for variable in variables:
            for index, channel in enumerate(variable.channels):
                if self.places.setdefault(channel, (variable, index)) != (variable, index):
                    level = "" if channel.level is None else f" at level {channel.level:g}"
                    raise DataError(
                        f"It holds {channel.name!r}{level} twice. Split the file, or drop one.",
                        variable.array.path,
                    )
        self.nbytes = sum(_BYTES_A_VARIABLE + _BYTES_A_CHUNK * _chunks(v) for v in variables)


class WeatherArchive:
    """The headers of all inputs, read once.

    Attributes:
        channels: Every channel, in the order in which they were met.
        examples: For each channel, the first variable that holds it.
        static: The channels of files with one step, where the other files have more.
        members: The values of the ensemble coordinate along which `select` chooses, and for
            each whether a variable has it for several steps.
    """

    def __init__(self, inputs: Sequence[Input], reading: ParseOptions) -> None:
        self.inputs = list(inputs)
        self.reading = reading
        self._read_headers()
        if (names := self._joint_grib_names()) is not None:
            self.reading = dataclasses.replace(reading, grib_names=names)
            self._read_headers()
        for channel, variable in self._passed_over.items():
            if self.examples.setdefault(channel, variable) is variable:
                self._problems[channel] = variable.array.error(str(variable.problem))
        self.channels = list(self.examples)
        if not self.channels:
            raise DataError(
                "There is no array of numbers on a grid in it: none has axes of latitude and "
                "longitude, of y and x, or of cells. If one is (steps, rows, columns), name its "
                "first axis with time_axis.",
                inputs[0].path,
            )
        self.static = self._static_channels()

    def is_constant(self, channel: Channel) -> bool:
        """Whether a channel holds at all times, as a land-sea mask does."""
        return self.examples[channel].is_constant or channel in self.static

    def is_invariant(self, channel: Channel) -> bool:
        """Whether a channel has no time axis or just one step, or is said never to change."""
        variable = self.examples[channel]
        if variable.is_constant or channel in variable.invariant or channel in self.static:
            return True
        counts = (h.steps or 0 for h in self.holdings if channel in h.channels)
        return variable.steps == 1 and all(total <= 1 for total in itertools.accumulate(counts))

    def can_read(self, channels: Iterable[Channel]) -> bool:
        """Whether `select` leaves no doubt about any of the channels."""
        return self._problems.keys().isdisjoint(channels)

    def require_named_axes(self) -> None:
        """Refuse a key of `select`, or a `time_axis`, that no variable has."""
        path, time_axis = self.inputs[0].path, self.reading.time_axis
        for key in self.reading.select:
            if key not in self._further_axes:
                raise MismatchError(
                    f"select names {key!r}, but the further axes are {listing(self._further_axes)}."
                    f"{suggestion(key, self._further_axes)} Levels, times and regions also have "
                    "options of their own.",
                    path,
                )
        if time_axis is not None and not any(v.has_time_axis for v in self.examples.values()):
            dims = dict.fromkeys(d for v in self.examples.values() for d in v.array.dims if d)
            raise MismatchError(
                f"No field has steps along time_axis={time_axis!r}. The named axes are: "
                f"{listing(dims)}.",
                path,
            )

    def places(self, input: int) -> Mapping[Channel, tuple[WeatherVariable, int]]:
        """The variable that holds each channel in one input, and the channel's index in it."""
        return self._header(input).places

    def common_grid(self, channels: Iterable[Channel]) -> HorizontalGrid:
        """The grid that `channels` share in every input. Raises if one cannot be read."""
        wanted = set(channels)
        for channel in wanted & self._problems.keys():
            raise self._problems[channel]
        wanted = {channel for channel in wanted if not self.examples[channel].is_series}
        holdings = [h for h in self.holdings if not wanted.isdisjoint(h.channels)]
        if not holdings:
            raise MismatchError("None of the chosen channels lies on a grid.", self.inputs[0].path)
        first = holdings[0]
        for other in holdings:
            if other.grid is not first.grid and not other.grid.matches(first.grid):
                names = [next(c.name for c in h.channels if c in wanted) for h in (other, first)]
                raise DataError(
                    f"The grids differ: {names[0]!r} here is on {other.grid}, but {names[1]!r} in "
                    f"{self.inputs[first.input].path} is on {first.grid}. Choose files and "
                    "variables with the same cells in the same order.",
                    self.inputs[other.input].path,
                )
        return first.grid

    def fingerprint(self) -> Fingerprint:
        """Identifies the inputs wherever they lie."""
        files = [item.file for item in self.inputs if item.file is not None]
        others = [number for number, item in enumerate(self.inputs) if item.file is None]
        sampled = [self._some_values(others[position]) for position in spread(len(others), 4)]
        return {"files": fingerprint_files(files), "stores": sampled}

    def contents(self) -> Iterator[object]:
        """All that the values depend on: every file, or all the values of an xarray data set."""
        yield repr(self.reading.channel_names).encode()
        yield from self._behind.values()
        yield from (detail.encode() for detail in self._details)
        for item in self.inputs:
            if item.file is not None:
                yield item.file
            elif item.dataset is None:
                yield from open_zarr(item.path).files
                yield from map(File, paths.walk(item.path))
            else:
                for variable in item.variables(self.reading):
                    array = variable.array
                    yield repr(variable.packing).encode()
                    yield from Plan(array, [array.box()]).views(shared_context())

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_headers": Cache(_HEADER_CACHE_BYTES)}

    def _header(self, input: int) -> _ParsedInput:
        return self._headers.get(
            input, lambda: _ParsedInput(self.inputs[input].variables(self.reading))
        )

    def _read_headers(self) -> None:
        self.holdings: list[Holding] = []
        self.examples: dict[Channel, WeatherVariable] = {}
        self._headers = Cache(_HEADER_CACHE_BYTES)
        self._problems: dict[Channel, DataError] = {}
        self._passed_over: dict[Channel, WeatherVariable] = {}
        self._grids: list[HorizontalGrid] = []
        self._channel_sets: dict[tuple[Channel, ...], tuple[Channel, ...]] = {}
        self._grib_fields: set[frozenset[GribField]] = set()
        self._behind: dict[str, File] = {}
        # Dicts serve as ordered sets. A detail decides values, and shows in no fingerprint.
        self.members: dict[Any, bool] = {}
        self._further_axes: dict[str, None] = {}
        self._details: dict[str, None] = {}
        count = len(self.inputs)
        with progress_bar("Reading headers", count, show=count >= _FILES_WORTH_A_BAR) as advance:
            for number in range(count):
                self._add(number)
                advance(1)

    def _joint_grib_names(self) -> GribNames | None:
        """Names for the fields of all GRIB files, if some file alone gives them other ones."""
        if len(self._grib_fields) < 2:
            return None
        joint = GribNames(frozenset().union(*self._grib_fields))
        for fields in self._grib_fields:
            own = GribNames(fields)
            if any(own[field] != joint[field] for field in fields):
                return joint
        return None

    def _static_channels(self) -> frozenset[Channel]:
        steps: collections.Counter[Channel] = collections.Counter()
        by_set: collections.Counter[tuple[Channel, ...]] = collections.Counter()
        for holding in self.holdings:
            by_set[holding.channels] += holding.steps or 0
        for channels, count in by_set.items():
            steps.update(dict.fromkeys(channels, count))
        changing = {channel for channel, count in steps.items() if count > 1}
        if not changing or 1 not in steps.values():
            return frozenset()
        # A field that is given once among changing ones, or is a level of one, just lacks steps.
        names = {channel.name for channel in changing}
        changing |= {c for c in steps if c.level is not None and c.name in names}
        busy = {h.input for h in self.holdings if not changing.isdisjoint(h.channels)}
        still = (h for h in self.holdings if h.steps == 1 and h.input not in busy)
        return frozenset(channel for holding in still for channel in holding.channels)

    def _note(self, variable: WeatherVariable) -> None:
        self._further_axes |= dict.fromkeys(variable.further_axes)
        for member in variable.members:
            self.members[member] = self.members.get(member, False) or variable.steps > 1
        self._behind |= {file.path: file for file in variable.array.behind}
        if variable.valid_range is not None:
            self._details[f"{variable.array.name} {variable.valid_range}"] = None
        if variable.grib is not None:
            self._grib_fields.add(variable.grib.fields)
            if variable.grib.selected:
                self._details[variable.grib.selected] = None

    def _add(self, input: int) -> None:
        alike: dict[Any, list[WeatherVariable]] = {}
        for variable in self._header(input).variables:
            self._note(variable)
            if variable.is_passed_over:
                self._passed_over |= dict.fromkeys(variable.channels, variable)
                continue
            times = None if variable.times is None else variable.times.tobytes()
            key = (variable.grid, times, variable.steps, variable.is_constant, variable.absent)
            alike.setdefault(key, []).append(variable)
            for channel in variable.channels:
                self.examples.setdefault(channel, variable)
                if variable.problem is not None:
                    self._problems.setdefault(channel, variable.array.error(variable.problem))
        for variables in alike.values():
            first = variables[0]
            channels = tuple(channel for variable in variables for channel in variable.channels)
            self.holdings.append(
                Holding(
                    input,
                    self._channel_sets.setdefault(channels, channels),
                    self._shared_grid(first.grid),
                    None if first.is_constant else first.steps,
                    first.times,
                    first.calendar,
                    first.absent,
                )
            )

    def _shared_grid(self, grid: HorizontalGrid) -> HorizontalGrid:
        """One object for equal grids, so that coordinates are not kept for every file."""
        for known in self._grids:
            has_same_coordinates = (known.rows is None) == (grid.rows is None)
            has_same_coordinates &= (known.cells is None) == (grid.cells is None)
            if has_same_coordinates and known.matches(grid):
                return known
        self._grids.append(grid)
        return grid

    def _some_values(self, input: int) -> str:
        """A store has no one file to identify it, so a row of its values stands in."""
        variables = self._header(input).variables
        for variable in [v for v in variables if 0 not in v.array.shape][:1]:
            height, width = variable.grid.shape
            row = slice(height // 2, height // 2 + 1)
            box = variable.box(variable.steps // 2, slice(0, 1), row, slice(0, width))
            with ignoring_damage():
                return digest_arrays([np.array(variable.array.shape), variable.array.read(box)])
            return "damaged"
        return "empty"


def _chunks(variable: WeatherVariable) -> int:
    array = variable.array
    return math.prod(array.shape) // math.prod(array.chunk_shape) if array.chunk_shape else 0
