"""Forecast pairs as a source."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.base.errors import listing
from headrace.base.fingerprint import digest_arrays, plain
from headrace.base.kinds import options_of, stored_as
from headrace.base.types import Array, Arrays, DType, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.field import Field
from headrace.core.order import Groups
from headrace.core.recipe import Recipe
from headrace.core.request import Request
from headrace.core.source import Measured, Source
from headrace.grids.windows import Windows
from headrace.jit.intrinsics import STREAMING_BYTES
from headrace.ops.cast import cast_into
from headrace.ops.planes import channels_last
from headrace.weather.formats.grid import HorizontalGrid, Positions
from headrace.weather.formats.times import to_date
from headrace.weather.index.timeline import TimeAxis
from headrace.weather.sample.area import Area
from headrace.weather.sample.augmentation import WeatherAugmentation
from headrace.weather.sample.fields import ChannelStack
from headrace.weather.sample.frames import Target
from headrace.weather.sample.measured import MeasuredSteps


@stored_as("weather.Output")
@dataclasses.dataclass(frozen=True)
class SampleFormat:
    """The dtype and the order of axes of `x` and `y`."""

    dtype: DType
    channels_last: bool

    def field(self, channels: int, shape: tuple[int, int], is_flat: bool) -> Field:
        """The field with that many channels on a grid of that shape."""
        sizes = {"cell": shape[1]} if is_flat else {"y": shape[0], "x": shape[1]}
        channel = {"channel": channels}
        sizes = sizes | channel if self.channels_last else channel | sizes
        return Field(list(sizes.values()), self.dtype, list(sizes))


class WeatherSource(Source):
    """Samples `x`, `y` and `time`, as `open` describes them.

    It adds time windows, random draws and normalising to the raw steps that its stacks read.

    Attributes:
        input_channels, target_channels: A label for each channel of `x` and of `y`.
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
        grid: HorizontalGrid,
        area: Area,
        augmentation: WeatherAugmentation,
        output: SampleFormat,
        groups: Groups | None = None,
        summary: Mapping[str, str] | None = None,
    ) -> None:
        self.input_channels = tuple(labels["x"])
        self.target_channels = tuple(labels.get("y", ()))
        self.calendar = time_axis.calendar
        self.left_out = left_out
        self._channel_names = {name: stacks[name].names(labels[name]) for name in stacks}
        self._stacks = dict(stacks)
        self._time_axis = time_axis
        self._windows = windows
        self._grid = grid
        self._area = area
        self._augmentation = augmentation
        self._output = output
        self._groups = groups
        self._summary = dict(summary or {})
        self._fixed_area = area.cropped(
            augmentation.crop, augmentation.corner or (0, 0), augmentation.roll or 0
        )
        self.spec = spec = {}
        for name, stack in stacks.items():
            spec[name] = output.field(stack.channels, augmentation.crop, grid.is_flat)
            if output.dtype == np.int16:
                figures = output.field(stack.channels, (1, 1), grid.is_flat)
                spec[f"{name}_mean"] = spec[f"{name}_std"] = figures.replace(dtype=np.float32)
        spec["time"] = Field((), np.int64)

    def __len__(self) -> int:
        return len(self._windows)

    @property
    def latitude(self) -> Array | None:
        """Degrees north, before any roll or crop: (rows,), (rows, columns) or (cells,)."""
        positions = self._positions()
        return positions and positions.latitude

    @property
    def longitude(self) -> Array | None:
        """Degrees east, as stored: (columns,), (rows, columns) or (cells,)."""
        positions = self._positions()
        return positions and positions.longitude

    def dates(self, time: Any) -> Any:
        """The cftime dates of values of the field `time`."""
        if self.calendar is None:
            raise ValueError("The files have no time coordinate, so `time` is a step number.")
        return to_date(np.asarray(time), self.calendar)

    def read(self, request: Request, out: Arrays) -> None:
        steps = self._windows.steps(request.indices).tolist()
        if "time" in out:
            out["time"][:] = self._time_axis.times[self._windows.anchors[request.indices]]
        for row, area in enumerate(self._areas(request)):
            for name, stack in self._stacks.items():
                own = steps[row][stack.frames]
                if name in out:
                    sample = request.rows(slice(row, row + 1))
                    self._write(name, out[name][row], own, area, sample, len(request))
                if f"{name}_mean" in out or f"{name}_std" in out:
                    figures = [stack.raw.packed_mean_std(step, request.context) for step in own]
                    for kind, values in zip(
                        ("mean", "std"), np.concatenate(figures).T, strict=True
                    ):
                        if f"{name}_{kind}" in out:
                            out[f"{name}_{kind}"][row].flat = values

    def fingerprint(self) -> Fingerprint:
        area, windows, time_axis = self._area, self._windows, self._time_axis
        ends = windows.steps(np.array([0, len(self) - 1]))
        # Only precipitation has files of its own.
        origins = [s for name, s in self._stacks.items() if name == "x" or s.log_floor is not None]
        return {
            "inputs": [stack.raw.origin() for stack in origins],
            "times": [time_axis.label(ends[0, 0]), time_axis.label(ends[1, -1])],
            "windows": digest_arrays([time_axis.times[windows.anchors], ends]),
            "area": digest_arrays([np.array(area.rows), area.columns]),
            "augmentation": plain(options_of(self._augmentation)),
            "x": self._stack_fingerprint("x", self.input_channels),
            "y": self._stack_fingerprint("y", self.target_channels) if "y" in self.spec else None,
        }

    def describe(self, index: int) -> str:
        steps = self._windows.steps(np.array([index]))[0]
        paths = [
            path
            for stack in self._stacks.values()
            for step in steps[stack.frames]
            for path in stack.raw.paths(step)
        ]
        time = self._time_axis.label(self._windows.anchors[index])
        names = listing(dict.fromkeys(map(os.path.basename, paths)), 3)
        return f"{time} in {names}" if paths else time

    def groups(self) -> Groups | None:
        return self._groups

    def summary(self) -> dict[str, str]:
        return dict(self._summary)

    def _plan(self, request: Request, names: Collection[str]) -> Iterator[Fetch]:
        stacks = [stack for name, stack in self._stacks.items() if name in names]
        steps = self._windows.steps(request.indices).tolist()
        for own, area in zip(steps, self._areas(request), strict=True):
            for stack in stacks:
                for step in own[stack.frames]:
                    yield from stack.raw.fetches(step, area, request.context)

    def _measured(self, indices: Array | None) -> Measured:
        everything = np.arange(len(self._time_axis.times))
        steps = everything if indices is None else np.unique(self._windows.steps(indices))
        raws = [stack.raw for stack in self._stacks.values() if stack.log_floor is None]
        source = MeasuredSteps(raws, steps, self._time_axis, self._area.shape)
        return Measured(source, "frame", source.names, "change", per_cell=True)

    def _recipe(self) -> Recipe:
        """`prepared.py` reads this. Stacks with the same raw steps share one table."""
        windows, area, (times, ticks, calendar) = self._windows, self._area, self._time_axis
        steps, stacks = windows.steps(np.arange(len(self))), {}
        for name, stack in self._stacks.items():
            used = [steps[:, s.frames].ravel() for s in self._stacks.values() if s.raw is stack.raw]
            stored = np.unique(np.concatenate(used))
            stacks[name] = {
                "table": stack.raw.table(stored),
                "steps": stored,
                "columns": (stack.frames.start, stack.frames.stop),
                "scores": stack.mean_std,
                "nan": stack.nan,
                "log_floor": stack.log_floor,
                "static": None if stack.static is None else area.cut(stack.static),
                "upward": None if stack.upward is None else area.cut(stack.upward),
            }
        names = {name: s.raw.names for name, s in self._stacks.items() if s.log_floor is None}
        is_raw = self._output.dtype != np.int16 and not self._stacks["x"].raw.fill_levels
        return Recipe(
            "weather.source",
            stacks=stacks,
            raw_channels=names if is_raw else None,
            labels={"x": self.input_channels, "y": self.target_channels},
            times=times,
            ticks=ticks,
            calendar=calendar,
            offsets=ticks[steps[0]] - ticks[windows.anchors[0]],
            anchors=windows.anchors,
            left_out=self.left_out,
            positions=(self.latitude, self.longitude),
            is_flat=self._grid.is_flat,
            augmentation=self._augmentation,
            output=self._output,
        )

    def _areas(self, request: Request) -> list[Area]:
        augmentation = self._augmentation
        if augmentation.is_fixed and request.context.draws is None:
            return [self._fixed_area] * len(request)
        draws = augmentation.draw(request.keys)
        request.context.record(draws)
        pairs = zip(draws["corner"].tolist(), draws["roll"].tolist(), strict=True)
        return [self._area.cropped(augmentation.crop, corner, roll) for corner, roll in pairs]

    def _write(
        self, name: str, out: Array, steps: list[int], area: Area, sample: Request, together: int
    ) -> None:
        """Fill one sample's `x` or `y`, in place where no later step has to go over it again.

        `together` is how many samples are written before any is used.
        """
        stack, context = self._stacks[name], sample.context
        shape = (stack.channels, *area.shape)
        is_noisy = name == "x" and self._augmentation.noise > 0
        is_reworked = is_noisy or stack.log_floor is not None
        dtype = np.dtype(np.float32) if is_reworked else out.dtype
        is_in_place = dtype == out.dtype and not self._output.channels_last
        canvas = out.reshape(shape) if is_in_place else context.scratch(shape, dtype)
        unused_bytes = out.nbytes * (together if is_in_place else 1)
        stream = not is_reworked and unused_bytes >= STREAMING_BYTES
        stack.write(steps, self._time_axis, Target(canvas, area, context, stream=stream))
        if is_noisy:
            with context.stage("noise"):
                self._augmentation.add_noise(canvas, sample.keys)
        if canvas.dtype != out.dtype:
            wide, canvas = canvas, out.reshape(shape)
            canvas = context.scratch(shape, out.dtype) if self._output.channels_last else canvas
            cast_into(canvas, wide)
        if self._output.channels_last:
            with context.stage("channels last"):
                channels_last(canvas.reshape(len(canvas), -1), out.reshape(-1, len(canvas)))

    def _stack_fingerprint(self, name: str, labels: Sequence[str]) -> Fingerprint:
        stack = self._stacks[name]
        return {
            "field": str(self.spec[name]),
            "channels": " ".join(labels),
            **stack.raw.selection(),
            "stats": None if stack.mean_std is None else digest_arrays([stack.mean_std]),
            "static": None if stack.static is None else digest_arrays([stack.static]),
            "fill_levels": stack.raw.fill_levels,
            "fill_nan": plain(stack.nan),
            "precipitation_eps": stack.log_floor,
        }

    def _positions(self) -> Positions | None:
        found = self._grid.positions()
        if found is None:
            return None
        latitude, longitude = map(self._area.cut, found)
        if self._grid.is_flat:
            return Positions(latitude[0], longitude[0])
        if self._grid.is_regular:
            return Positions(latitude[:, 0].copy(), longitude[0].copy())
        return Positions(latitude, longitude)
