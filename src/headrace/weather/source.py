"""Forecast samples as a source."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.base.checks import check_choice
from headrace.base.errors import listing
from headrace.base.fingerprint import digest_arrays, plain
from headrace.base.kinds import options_of, stored_as
from headrace.base.types import Array, Arrays, DType, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.field import Field
from headrace.core.order import Groups
from headrace.core.recipe import Recipe
from headrace.core.request import Context, Request
from headrace.core.source import Measured, Source
from headrace.grids.changes import StepChanges
from headrace.grids.differences import mark_valid
from headrace.grids.forecast import StepLayout
from headrace.grids.windows import Windows
from headrace.jit.intrinsics import STREAMING_BYTES
from headrace.ops.cast import cast_into
from headrace.ops.planes import channels_last
from headrace.weather import recipes
from headrace.weather.formats.times import to_date
from headrace.weather.index.timeline import TimeAxis
from headrace.weather.physical import DeliveredField, target_states
from headrace.weather.sample.area import Area, Placement
from headrace.weather.sample.augmentation import WeatherAugmentation
from headrace.weather.sample.computed import ComputedChannels
from headrace.weather.sample.fields import ChannelStack
from headrace.weather.sample.frames import Target
from headrace.weather.sample.measured import MeasuredSteps
from headrace.weather.sample.weights import cell_areas
from headrace.weather.to_xarray import ChannelFacts, dataset, valid_times


@stored_as("weather.Output")
@dataclasses.dataclass(frozen=True)
class SampleFormat:
    """The dtype and the order of axes of the fields on a grid, and whether `y` has a mask."""

    dtype: DType
    channels_last: bool
    has_step_axis: bool = False
    mask_nan: bool = False

    @property
    def is_packed(self) -> bool:
        """Whether values are delivered as they are stored."""
        return bool(self.dtype == np.int16)

    def field(
        self, steps: int | None, channels: int, shape: tuple[int, int], is_flat: bool
    ) -> Field:
        """The field with that many channels in all its steps, on a grid of that shape."""
        sizes = {"cell": shape[1]} if is_flat else {"y": shape[0], "x": shape[1]}
        layout = StepLayout(self.channels_last, self.has_step_axis)
        return layout.field(steps, channels, sizes, self.dtype)


class WeatherSource(Source):
    """The source that `hr.weather.open` returns. It has all the methods of `hr.Source`.

    Beneath a subset, a transform, a map or prepared data, it is `source.base`.

    Attributes:
        input_channels: A label, such as "t@850", for each place along the channel axis of `x`.
        target_channels: The same for `y`.
        constant_channels: The same for `constants`.
        forcing_channels: The same for `forcing`.
        calendar: The CF calendar of the field `time`, or None if that is a step number.
        left_out: How many samples do not exist because a step that they need is missing.
    """

    _reads_files = True

    def __init__(
        self,
        *,
        stacks: Mapping[str, ChannelStack],
        labels: Mapping[str, Sequence[str]],
        time_axis: TimeAxis,
        windows: Windows,
        left_out: int,
        place: Placement,
        augmentation: WeatherAugmentation,
        output: SampleFormat,
        stride: int,
        target_place: Placement | None = None,
        members: Array | None = None,
        first_steps: Array | None = None,
        descriptions: Sequence[ChannelFacts] = (),
        groups: Groups | None = None,
        summary: Mapping[str, str] | None = None,
    ) -> None:
        """Add time windows, random draws and normalising to the raw steps that the stacks read.

        `target_place` is where `y` lies, if it comes from other files. If members are trajectories
        of their own, `members` are the values of their coordinate, and `first_steps` the int64
        first step of each. `descriptions` are of each channel of one step of `y`.
        """
        self.input_channels = tuple(labels["x"])
        self.target_channels = tuple(labels.get("y", ()))
        self.constant_channels = tuple(labels.get("constants", ()))
        self.forcing_channels = tuple(labels.get("forcing", ()))
        self.calendar = time_axis.calendar
        self.left_out = left_out
        self._labels = {name: tuple(labels[name]) for name in stacks}
        self._channel_names = {name: stacks[name].names(labels[name]) for name in stacks}
        self._stacks = dict(stacks)
        self._time_axis = time_axis
        self._windows = windows
        self._place = place
        self._target_place = target_place
        self._augmentation = augmentation
        self._output = output
        self._stride = stride
        self._members = members
        self._first_steps = np.zeros(1, np.int64) if first_steps is None else first_steps
        self._descriptions = tuple(descriptions)
        self._groups = groups
        self._summary = dict(summary or {})
        self._computed = ComputedChannels(place.grid, self.calendar)
        self._fixed_areas = self._cut(augmentation.corner or (0, 0), augmentation.roll or 0)
        self.spec = spec = {}
        for name, stack in stacks.items():
            steps = None if name == "constants" else stack.steps
            shape, is_flat = self._fixed_areas[name].shape, self._place_of(name).grid.is_flat
            spec[name] = output.field(steps, stack.channels, shape, is_flat)
            if output.is_packed:
                figures = output.field(steps, stack.channels, (1, 1), is_flat)
                spec[f"{name}_mean"] = spec[f"{name}_std"] = figures.replace(dtype=np.float32)
            if name == "y" and output.mask_nan:
                spec["y_valid"] = spec["y"].replace(dtype=bool)
        spec["time"] = Field((), np.int64)
        if members is not None:
            spec["member"] = Field((), members.dtype)

    def __len__(self) -> int:
        return len(self._windows)

    @property
    def latitude(self) -> Array | None:
        """The cells' degrees north, before any roll or crop, or None if the files have none.

        The shape is (rows,) on a regular grid, and otherwise (rows, columns) or (cells,).
        """
        positions = self._place.positions()
        return positions and positions.latitude

    @property
    def longitude(self) -> Array | None:
        """The cells' degrees east as they are stored, before any roll or crop, or None.

        The shape is (columns,) on a regular grid, and otherwise (rows, columns) or (cells,).
        """
        positions = self._place.positions()
        return positions and positions.longitude

    @property
    def area_weights(self) -> Array:
        """The area of each cell, as float64 with the grid shape of `y` and a mean of 1.

        Where the rows of a crop are drawn at random, it covers the grid that they are drawn from.
        """
        place, augmentation = self._place_of("y"), self._augmentation
        if (positions := place.positions()) is None:
            raise ValueError(
                "area_weights needs latitudes and longitudes, which the files do not have."
            )
        areas = cell_areas(positions, place.grid.is_flat)
        has_all_rows = place.grid.is_regular and augmentation.crop[0] == augmentation.shape[0]
        if not place.grid.is_flat and (augmentation.corner is not None or has_all_rows):
            corner, roll = augmentation.corner or (0, 0), augmentation.roll or 0
            areas = augmentation.cut(Area.whole(place.area.shape), corner, roll).cut(areas)
        return np.asarray(areas / areas.mean())

    def dates(self, time: Any) -> Any:
        """Convert one value of the field `time`, or an array of them, to cftime dates.

        Examples:
            >>> source = hr.weather.open(hr.sample_data("weather/era5"))
            >>> print(source.dates(source[1]["time"]))
            2020-01-01 06:00:00
        """
        if self.calendar is None:
            raise ValueError("The files have no time coordinate, so `time` is a step number.")
        return to_date(np.asarray(time), self.calendar)

    def denormalize(self, values: Any, field: str = "y") -> Any:
        """Convert delivered or predicted values to physical units.

        Args:
            values: An array or a PyTorch tensor in the field's layout, with any leading axes and
                any number of steps. Gradients flow through.
            field: "x", "y", "constants" or "forcing".

        Returns:
            A new array or tensor, in which 16-bit floats have become float32. With `differences`,
                the values of `y` are physical changes.

        Examples:
            >>> stats = hr.Statistics(mean=[280.0], std=[20.0], names=("t2m",))
            >>> era5 = hr.sample_data("weather/era5")
            >>> source = hr.weather.open(era5, variables=["t2m"], stats=stats)
            >>> float(source.denormalize(np.ones((8, 1, 37, 72))).mean())
            300.0
        """
        name = check_choice("field", field, self._stacks)
        return self._delivered(name).denormalized(values)

    def to_xarray(self, y: Any, time: Any, x: Any = None) -> Any:
        """Convert one sample's `y`, or its prediction, to states in physical units.

        A variable is NaN at the levels that only other variables have. A source that draws its
        roll or its corner at random is refused, since its coordinates are not known.

        Args:
            y: An array or tensor as it is delivered, without a batch axis.
            time: The time of the newest input, as in the field `time` or as a date. It may lie
                beyond the data, as in a rollout.
            x: The sample's inputs, to which `differences` are added. They must hold every target.

        Returns:
            An `xarray.Dataset` with the files' names, levels, units and coordinates, and with the
                valid times on the axis `time`.

        Examples:
            >>> source = hr.weather.open(hr.sample_data("weather/era5"), variables=["t"])
            >>> forecast = source.to_xarray(source[0]["y"], "2030-01-01")
            >>> forecast.t.dims, forecast.t.units
            (('time', 'pressure_level', 'latitude', 'longitude'), 'K')
            >>> print(forecast.time.values[0].astype("M8[m]"))
            2030-01-01T06:00
        """
        if "y" not in self._stacks:
            raise ValueError("This source has no targets. Open it with target_steps of 1 or more.")
        if not self._augmentation.is_fixed:
            raise ValueError(
                "Each sample draws its own roll or corner, so its coordinates are not known here. "
                "Open the data with augment=False."
            )
        targets, ticks = self._delivered("y"), self._time_axis.ticks
        states = target_states(targets, y, self._delivered("x"), x)
        window = ticks[self._windows.steps(np.zeros(1, np.int64))[0]]
        offsets = window[-len(states) :] - ticks[self._windows.anchors[0]]
        when = valid_times(self._time_axis, time, offsets)
        descriptions = self._descriptions or list(map(ChannelFacts.of_label, targets.of_one_step))
        place = Placement(self._place_of("y").grid, self._fixed_areas["y"])
        return dataset(states, descriptions, when, self.calendar, place)

    def read(self, request: Request, out: Arrays) -> None:
        steps = self._windows.steps(request.indices).tolist()
        anchors = self._windows.anchors[request.indices]
        if "time" in out:
            out["time"][:] = self._time_axis.times[anchors]
        if "member" in out:
            out["member"][:] = self._member_at(anchors)
        for row, areas in enumerate(self._areas(request)):
            sample = request.rows(slice(row, row + 1))
            for name, stack in self._stacks.items():
                own = steps[row][stack.frames]
                if name in out or f"{name}_valid" in out:
                    self._write(name, out, row, own, areas[name], sample)
                if stack.raw is not None and (f"{name}_mean" in out or f"{name}_std" in out):
                    figures = [stack.raw.packed_mean_std(step, request.context) for step in own]
                    for kind, values in zip(
                        ("mean", "std"), np.concatenate(figures).T, strict=True
                    ):
                        if f"{name}_{kind}" in out:
                            out[f"{name}_{kind}"][row].flat = values

    def fingerprint(self) -> Fingerprint:
        windows, time_axis = self._windows, self._time_axis
        ends = windows.steps(np.array([0, len(self) - 1]))
        raws = [self._stacks[name].raw for name in ("x", "y")[: 1 + self._has_other_targets]]
        areas = [place.area for place in (self._place, self._target_place) if place]
        return {
            "inputs": [raw.origin() for raw in raws if raw is not None],
            "times": [time_axis.label(ends[0, 0]), time_axis.label(ends[1, -1])],
            "windows": digest_arrays([time_axis.times[windows.anchors], ends]),
            "area": digest_arrays(a for area in areas for a in (np.array(area.rows), area.columns)),
            "augmentation": plain(options_of(self._augmentation)),
            "y": None,
            **{name: self._stack_fingerprint(name) for name in self._stacks},
            **({} if self._members is None else {"members": plain(self._members)}),
        }

    def describe(self, index: int) -> str:
        steps, anchor = self._windows.steps(np.array([index]))[0], self._windows.anchors[index]
        paths = [
            path
            for stack in self._stacks.values()
            if stack.raw is not None
            for step in steps[stack.frames]
            for path in stack.raw.paths(step)
        ]
        time = self._time_axis.label(anchor)
        if self._members is not None:
            time += f" of member {self._member_at(anchor)}"
        names = listing(dict.fromkeys(map(os.path.basename, paths)), 3)
        return f"{time} in {names}" if paths else time

    def groups(self) -> Groups | None:
        return self._groups

    def summary(self) -> dict[str, str]:
        return dict(self._summary)

    @property
    def _has_other_targets(self) -> bool:
        """Whether `y` comes from files of its own."""
        is_rain = "y" in self._stacks and self._stacks["y"].log_floor is not None
        return is_rain or self._target_place is not None

    def _plan(self, request: Request, names: Collection[str]) -> Iterator[Fetch]:
        stacks = {n: s for n, s in self._stacks.items() if n in names or f"{n}_valid" in names}
        steps = self._windows.steps(request.indices).tolist()
        for own, areas in zip(steps, self._areas(request), strict=True):
            for name, stack in stacks.items():
                if stack.raw is not None:
                    for step in own[stack.frames]:
                        yield from stack.raw.fetches(step, areas[name], request.context)

    def _measured(self, indices: Array | None) -> Measured:
        ticks = self._time_axis.ticks
        steps = (
            np.arange(len(ticks)) if indices is None else np.unique(self._windows.steps(indices))
        )
        raws = [
            stack.raw
            for name, stack in self._stacks.items()
            if stack.raw is not None and not (name == "y" and self._has_other_targets)
        ]
        frames = MeasuredSteps(raws, self._time_axis, self._place.area.shape)
        changes = StepChanges(frames, steps, ticks[steps], self._stride)
        return changes.measured(frames.names, per_cell=True)

    def _recipe(self) -> Recipe:
        """`prepared.py` reads this."""
        windows, (times, ticks, calendar) = self._windows, self._time_axis
        steps = windows.steps(np.arange(len(self)))
        more: dict[str, Any] = {}
        if self._members is not None:
            more |= {"members": self._members, "first_steps": self._first_steps}
        if self._target_place is not None:
            more["target_grid"] = recipes.of_place(self._target_place)
        return Recipe(
            "weather.source",
            stacks=recipes.of_stacks(self._stacks, steps, self._first_steps, self._place.area),
            raw_channels=None if self._output.is_packed else recipes.raw_channels(self._stacks),
            labels={"x": (), "y": ()} | self._labels,
            times=times,
            ticks=ticks,
            calendar=calendar,
            offsets=ticks[steps[0]] - ticks[windows.anchors[0]],
            anchors=windows.anchors,
            left_out=self.left_out,
            positions=(self.latitude, self.longitude),
            is_flat=self._place.grid.is_flat,
            augmentation=self._augmentation,
            output=self._output,
            **more,
            notes={
                "stride": self._stride,
                "dims": self._place.grid.dims,
                "descriptions": self._descriptions,
            },
        )

    def _delivered(self, name: str) -> DeliveredField:
        return DeliveredField(name, self.spec[name], self._stacks[name], self._labels[name])

    def _member_at(self, steps: Any) -> Any:
        assert self._members is not None
        return self._members[self._first_steps.searchsorted(steps, "right") - 1]

    def _place_of(self, name: str) -> Placement:
        return (name == "y" and self._target_place) or self._place

    def _cut(self, corner: Sequence[int], roll: int) -> dict[str, Area]:
        """The area of each field."""
        cut = self._augmentation.cut
        areas = dict.fromkeys(self._stacks, cut(self._place.area, corner, roll))
        if self._target_place is not None:
            areas["y"] = cut(self._target_place.area, corner, roll)
        return areas

    def _areas(self, request: Request) -> list[dict[str, Area]]:
        if self._augmentation.is_fixed and request.context.draws is None:
            return [self._fixed_areas] * len(request)
        draws = self._augmentation.draw(request.keys)
        request.context.record(draws)
        return list(map(self._cut, draws["corner"].tolist(), draws["roll"].tolist()))

    def _write(
        self, name: str, batch: Arrays, row: int, steps: list[int], area: Area, sample: Request
    ) -> None:
        """Fill one row of a field, in place where no later step has to go over it again."""
        stack, context, is_last = self._stacks[name], sample.context, self._output.channels_last
        shape, valid = (stack.channels, *area.shape), batch.get(f"{name}_valid")
        out = batch[name][row] if name in batch else context.scratch(shape, np.float32)
        is_noisy = name == "x" and self._augmentation.noise > 0
        is_reworked = is_noisy or stack.log_floor is not None or valid is not None
        dtype = np.dtype(np.float32) if is_reworked or stack.differences else out.dtype
        is_in_place = dtype == out.dtype and not is_last
        canvas = out.reshape(shape) if is_in_place else context.scratch(shape, dtype)
        unused_bytes = batch[name].nbytes if is_in_place and name in batch else out.nbytes
        stream = not is_reworked and unused_bytes >= STREAMING_BYTES
        nan = stack.nan if valid is None else math.nan
        target = Target(canvas, area, context, nan=nan, stream=stream)
        stack.write(steps, self._time_axis, target, self._computed)
        if is_noisy:
            with context.stage("noise"):
                self._augmentation.add_noise(canvas, sample.keys)
        if valid is not None:
            marks = context.scratch(shape, bool) if is_last else valid[row]
            mark_valid(canvas.reshape(-1), np.float32(stack.nan), marks.reshape(-1))
            if is_last:
                self._interleave(name, marks, valid[row], context)
        if canvas.dtype != out.dtype:
            wide, canvas = canvas, context.scratch(shape, out.dtype) if is_last else out
            canvas = canvas.reshape(shape)
            cast_into(canvas, wide)
        if is_last:
            self._interleave(name, canvas, out, context)

    def _interleave(self, name: str, planes: Array, out: Array, context: Context) -> None:
        """Put the channels last: within each step, if the steps have an axis."""
        width = len(self._labels[name])
        steps = planes.reshape(len(planes) // width, width, -1)
        with context.stage("channels last"):
            for own, target in zip(steps, out.reshape(len(steps), -1, width), strict=True):
                channels_last(own, target)

    def _stack_fingerprint(self, name: str) -> Fingerprint:
        stack, raw = self._stacks[name], self._stacks[name].raw
        return {
            "field": str(self.spec[name]),
            "channels": " ".join(self._labels[name]),
            **({} if raw is None else raw.selection()),
            "stats": None if stack.mean_std is None else digest_arrays([stack.mean_std]),
            "static": None if stack.static is None else digest_arrays([stack.static]),
            "fill_levels": raw is not None and raw.fill_levels,
            "fill_nan": plain(stack.nan),
            "precipitation_eps": stack.log_floor,
            **({"differences": True} if stack.differences else {}),
            **({"mask_nan": True} if f"{name}_valid" in self.spec else {}),
        }
