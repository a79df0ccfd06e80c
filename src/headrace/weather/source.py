"""Forecast pairs as a source."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace.base.errors import listing
from headrace.base.fingerprint import digest_arrays, plain
from headrace.base.kinds import options_of, stored_as
from headrace.base.types import Array, Arrays, DType, Fingerprint
from headrace.core.field import Field
from headrace.core.order import Groups
from headrace.core.recipe import Recipe
from headrace.core.request import Context, Request
from headrace.core.source import Measured, Source
from headrace.grids.windows import Windows
from headrace.jit.intrinsics import STREAMING_BYTES
from headrace.ops.cast import cast_into
from headrace.ops.planes import channels_last
from headrace.weather.formats.grid import Grid
from headrace.weather.formats.times import to_date
from headrace.weather.index.timeline import Timeline
from headrace.weather.sample.area import Area
from headrace.weather.sample.augmentation import Augmentation
from headrace.weather.sample.fields import Stack
from headrace.weather.sample.packed import packed_scores, write_packed
from headrace.weather.sample.raw_steps import RawSteps


@stored_as("weather.Output")
@dataclasses.dataclass(frozen=True)
class Output:
    """The form of `x` and `y`."""

    dtype: DType
    channels_last: bool

    def field(self, channels: int, shape: tuple[int, int], is_flat: bool) -> Field:
        """The field with that many channels on a grid of that shape."""
        sizes = {"cell": shape[1]} if is_flat else {"y": shape[0], "x": shape[1]}
        sizes = (
            {**sizes, "channel": channels} if self.channels_last else {"channel": channels, **sizes}
        )
        return Field(list(sizes.values()), self.dtype, list(sizes))


class WeatherSource(Source):
    """Samples `x`, `y` and `time`, as `open` describes them.

    Attributes:
        input_channels, target_channels: A label for each channel of `x` and of `y`.
        calendar: Of `time`; None if that is a step number.
        left_out: Samples that do not exist because a step that they need is missing.
    """

    def __init__(
        self,
        *,
        stacks: Mapping[str, Stack],
        labels: Mapping[str, Sequence[str]],
        timeline: Timeline,
        windows: Windows,
        left_out: int,
        grid: Grid,
        area: Area,
        augmentation: Augmentation,
        output: Output,
        contents: str,
    ) -> None:
        self.input_channels = tuple(labels["x"])
        self.target_channels = tuple(labels.get("y", ()))
        self.calendar = timeline.calendar
        self.left_out = left_out
        self._channel_names = {name: tuple(own) for name, own in labels.items()}
        self._stacks = dict(stacks)
        self._timeline = timeline
        self._windows = windows
        self._grid = grid
        self._area = area
        self._augmentation = augmentation
        self._output = output
        self._contents = contents
        self._fixed_area = area.cropped(
            augmentation.crop, augmentation.corner or (0, 0), augmentation.roll or 0
        )
        self.spec = spec = {}
        for name, stack in stacks.items():
            spec[name] = output.field(stack.channels, augmentation.crop, grid.is_flat)
            if output.dtype == np.int16:
                scores = output.field(stack.channels, (1, 1), grid.is_flat).replace(
                    dtype=np.float32
                )
                spec[f"{name}_mean"] = spec[f"{name}_std"] = scores
        spec["time"] = Field((), np.int64)

    def __len__(self) -> int:
        return len(self._windows)

    @property
    def latitude(self) -> Array | None:
        """Degrees north, before any roll or crop: (rows,), (rows, columns) or (cells,)."""
        return self._position(0)

    @property
    def longitude(self) -> Array | None:
        """Degrees east, as stored: (columns,), (rows, columns) or (cells,)."""
        return self._position(1)

    def dates(self, time: Any) -> Any:
        """The cftime dates of values of the field `time`."""
        if self.calendar is None:
            raise ValueError("The files have no time coordinate, so `time` is a step number.")
        return to_date(np.asarray(time), self.calendar)

    def read(self, request: Request, out: Arrays) -> None:
        steps = self._windows.steps(request.indices)
        if "time" in out:
            out["time"][:] = self._timeline.times[self._windows.anchors[request.indices]]
        areas = self._areas(request)
        for row, area in enumerate(areas):
            for name, stack in self._stacks.items():
                own = steps[row, stack.columns]
                if name in out:
                    sample = request.rows(slice(row, row + 1))
                    self._write(name, out[name][row], own, area, sample, len(request))
                for column, field in enumerate((f"{name}_mean", f"{name}_std")):
                    if field in out:
                        moments = self._timeline.moments[own].tolist()
                        scores = self._packed_scores(stack, moments, request.context)
                        out[field][row].flat = scores[:, column]

    def fingerprint(self) -> Fingerprint:
        archives = {
            id(t.archive): t.archive for s in self._stacks.values() for t in s.frames.tracks
        }
        area, windows = self._area, self._windows
        ends = windows.steps(np.array([0, len(self) - 1]))
        return {
            "inputs": [archive.fingerprint() for archive in archives.values()],
            "times": [self._timeline.label(ends[0, 0]), self._timeline.label(ends[1, -1])],
            "windows": digest_arrays([self._timeline.times[windows.anchors], ends]),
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
            for step in steps[stack.columns]
            for path in stack.frames.paths(self._timeline.moments[step])
        ]
        names = listing(dict.fromkeys(map(os.path.basename, paths)), 3)
        return f"{self._timeline.label(self._windows.anchors[index])} in {names}"

    def groups(self) -> Groups:
        frames = self._stacks["x"].frames
        variables = [frames.example(channel) for channel in frames.channels]
        step_bytes = sum(v.array.dtype.itemsize for v in variables) * np.prod(self._grid.shape)
        return self._windows.groups(int(step_bytes), max(v.chunk_steps for v in variables))

    def summary(self) -> dict[str, str]:
        gaps = self._timeline.gaps()
        return {
            "variables": self._contents,
            "channels of x": listing(self.input_channels),
            "grid": str(self._grid),
            "steps": self._timeline.describe().removeprefix("there are "),
            "calendar": self.calendar or "none",
            "gaps": listing(gaps, 5) + (f" ({self.left_out} samples left out)" if gaps else ""),
        }

    def _measured(self, indices: Array | None) -> Measured:
        plain_stacks = [stack for stack in self._stacks.values() if stack.log_floor is None]
        steps = RawSteps([stack.frames for stack in plain_stacks], self._timeline, self._area)
        return steps.measured()

    def _recipe(self) -> Recipe:
        from headrace.weather.prepared import recipe  # It builds on this module.

        return recipe(self)

    def _packed_scores(self, stack: Stack, moments: Sequence[int], context: Context) -> Array:
        return packed_scores(stack, moments)

    def _write_packed(
        self, stack: Stack, out: Array, moments: Sequence[int], area: Area, context: Context
    ) -> None:
        write_packed(stack, out, moments, area, context)

    def _areas(self, request: Request) -> list[Area]:
        augmentation = self._augmentation
        if augmentation.is_fixed and request.context.draws is None:
            return [self._fixed_area] * len(request)
        draws = augmentation.draw(request.keys)
        request.context.record(draws)
        pairs = zip(draws["corner"].tolist(), draws["roll"].tolist(), strict=True)
        return [self._area.cropped(augmentation.crop, corner, roll) for corner, roll in pairs]

    def _write(
        self, name: str, out: Array, steps: Array, area: Area, sample: Request, together: int
    ) -> None:
        """Fill one sample's `x` or `y`, in place where no later step has to go over it again.

        `together` is how many samples are written before any is used.
        """
        stack, context, timeline = self._stacks[name], sample.context, self._timeline
        shape = (stack.channels, *area.shape)
        moments = timeline.moments[steps].tolist()
        is_noisy = name == "x" and self._augmentation.noise > 0
        is_reworked = is_noisy or stack.log_floor is not None
        dtype = np.dtype(np.float32) if is_reworked else out.dtype
        is_in_place = dtype == out.dtype and not self._output.channels_last
        canvas = out.reshape(shape) if is_in_place else context.scratch(shape, dtype)
        if out.dtype == np.int16:
            self._write_packed(stack, canvas, moments, area, context)
        else:
            dates = [(time, self.calendar or "") for time in timeline.times[steps].tolist()]
            unused_bytes = out.nbytes * (together if is_in_place else 1)
            stream = not is_reworked and unused_bytes >= STREAMING_BYTES
            stack.write(canvas, moments, dates, area, context, stream)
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
        frames = stack.frames
        chosen = [sorted(frames.example(channel).axes.fixed.items()) for channel in frames.channels]
        return {
            "field": str(self.spec[name]),
            "channels": " ".join(labels),
            "selected": digest_arrays([np.array(str(chosen))]),
            "stored": digest_arrays(a for t in frames.tracks for a in (t.inputs, t.rows)),
            "stats": None if stack.scores is None else digest_arrays([stack.scores]),
            "static": None if stack.static is None else digest_arrays([stack.static]),
            "fill_levels": frames.fill_levels,
            "fill_nan": plain(stack.nan),
            "precipitation_eps": stack.log_floor,
        }

    def _position(self, way: int) -> Array | None:
        found = self._grid.positions()
        if found is None:
            return None
        values = self._area.cut(np.broadcast_to(found[way], self._grid.shape))
        if self._grid.is_flat or (self._grid.is_regular and way == 1):
            return np.array(values[0])
        return np.array(values[:, 0]) if self._grid.is_regular else values
