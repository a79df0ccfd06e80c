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
from headrace.base.tensors import as_numpy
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
from headrace.grids.scaling import denormalized
from headrace.grids.windows import Windows
from headrace.jit.intrinsics import STREAMING_BYTES
from headrace.ops.cast import cast_into
from headrace.ops.planes import channels_last
from headrace.weather.formats.times import to_date
from headrace.weather.index.timeline import TimeAxis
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
    """The samples that `open` describes.

    It adds time windows, random draws and normalising to the raw steps that its stacks read.

    Args:
        target_place: Where `y` lies, if it comes from other files.
        members: The value of each member's coordinate, if they are trajectories of their own.
        first_steps: int64, the first step of each of those.
        descriptions: Of each channel of one step of `y`.

    Attributes:
        input_channels, target_channels, constant_channels, forcing_channels: A label for each
            place along the channel axis of `x`, `y`, `constants` and `forcing`.
        calendar: The calendar of `time`, or None if that is a step number.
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
        """Degrees north, before any roll or crop: (rows,), (rows, columns) or (cells,)."""
        positions = self._place.positions()
        return positions and positions.latitude

    @property
    def longitude(self) -> Array | None:
        """Degrees east, as stored: (columns,), (rows, columns) or (cells,)."""
        positions = self._place.positions()
        return positions and positions.longitude

    @property
    def area_weights(self) -> Array:
        """float64 with the grid shape of `y` and a mean of 1: the area of each cell.

        Where the rows of a crop are drawn, it covers the grid that they are drawn from.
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
        """The cftime dates of values of the field `time`."""
        if self.calendar is None:
            raise ValueError("The files have no time coordinate, so `time` is a step number.")
        return to_date(np.asarray(time), self.calendar)

    def denormalize(self, values: Any, field: str = "y") -> Any:
        """Physical units, from an array or tensor in a field's layout with any leading axes.

        With `differences`, those of `y` are changes. 16-bit floats become float32.
        """
        stack = self._stacks[check_choice("field", field, self._stacks)]
        if self._output.is_packed and "int" in str(getattr(values, "dtype", "")):
            raise ValueError(
                f"These values are still packed. Take ({field} - {field}_mean) / {field}_std first."
            )
        figures = stack.figures()[: len(self._labels[field])]
        physical = denormalized(values, self.spec[field], figures, stack.width)
        if stack.log_floor is None:
            return physical
        grown = physical.expm1() if hasattr(physical, "expm1") else np.expm1(physical)
        return grown * stack.log_floor

    def to_xarray(self, y: Any, time: Any, x: Any = None) -> Any:
        """One sample's `y` as an `xarray.Dataset` of states in physical units.

        Args:
            y: As it is delivered, without a batch axis.
            time: The sample's `time`, which is that of its newest input.
            x: The sample's inputs, from which `differences` are added up.
        """
        if "y" not in self._stacks:
            raise ValueError("This source has no targets. Open it with target_steps of 1 or more.")
        if not self._augmentation.is_fixed:
            raise ValueError(
                "Each sample draws its own roll or corner, so its coordinates are not known here. "
                "Open the data with augment=False."
            )
        stack, states = self._stacks["y"], self._physical_steps(y, "y")
        if stack.differences:
            start = self._newest_targets(x)
            states = (start + np.cumsum(states, 0, np.float64)).astype(states.dtype)
        ticks = self._time_axis.ticks
        window = ticks[self._windows.steps(np.zeros(1, np.int64))[0]]
        offsets = window[-stack.steps :] - ticks[self._windows.anchors[0]]
        when = valid_times(self._time_axis, int(as_numpy(time).item()), offsets)
        labels = self.target_channels[: stack.width]
        descriptions = self._descriptions or [ChannelFacts.of_label(label) for label in labels]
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
        raws = {
            name: s.raw
            for name, s in self._stacks.items()
            if s.raw is not None and s.log_floor is None
        }
        is_raw = not self._output.is_packed and not raws["x"].fill_levels
        more: dict[str, Any] = {}
        if self._members is not None:
            more |= {"members": self._members, "first_steps": self._first_steps}
        if self._target_place is not None:
            more["target_grid"] = _grid_recipe(self._target_place)
        return Recipe(
            "weather.source",
            stacks={name: self._stack_recipe(name, steps) for name in self._stacks},
            raw_channels={name: raw.names for name, raw in raws.items()} if is_raw else None,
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

    def _stack_recipe(self, name: str, windows: Array) -> dict[str, Any]:
        """Stacks with the same raw steps share one table. Constants have a row for each member."""
        stack, area = self._stacks[name], self._place.area
        used = [windows[:, s.frames].ravel() for s in self._stacks.values() if s.raw is stack.raw]
        steps = self._first_steps if name == "constants" else np.unique(np.concatenate(used))
        return {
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

    def _physical_steps(self, values: Any, name: str) -> Array:
        """One sample's field as (steps, channels, *grid) in physical units."""
        field, stack, values = self.spec[name], self._stacks[name], as_numpy(values)
        if values.shape != field.shape:
            raise ValueError(
                f"{name} must be that of one sample, {field}; got the shape {values.shape}."
            )
        physical = self.denormalize(values, name)
        rank = 1 if self._place_of(name).grid.is_flat else 2
        if self._output.channels_last:
            physical = np.moveaxis(physical, -1, -1 - rank)
        grid = physical.shape[-rank:]
        planes = physical.reshape(-1, *grid)[: stack.steps * stack.width]
        return np.asarray(planes.reshape(stack.steps, stack.width, *grid))

    def _newest_targets(self, x: Any) -> Array:
        """The targets' channels in the newest step of one sample's `x`, in physical units."""
        if x is None:
            raise ValueError("With differences, y holds changes. Pass the sample's inputs as x=.")
        inputs, targets = (self._labels[name][: self._stacks[name].width] for name in "xy")
        if absent := [label for label in targets if label not in inputs]:
            raise ValueError(
                f"The targets {listing(absent)} are not among the inputs, so x has no state to add "
                "their changes to. Name them in variables too, or use denormalize for the changes."
            )
        return np.asarray(self._physical_steps(x, "x")[-1, list(map(inputs.index, targets))])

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


def _grid_recipe(place: Placement) -> dict[str, Any]:
    return {
        "shape": place.area.shape,
        "is_flat": place.grid.is_flat,
        "positions": tuple(place.positions() or (None, None)),
        "dims": place.grid.dims,
    }
