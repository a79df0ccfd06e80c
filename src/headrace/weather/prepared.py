"""Prepared weather data: each decoded step once. Windows, scores and draws are applied on top."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.base.fingerprint import digest_arrays
from headrace.base.kinds import stored_as
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.field import Field
from headrace.core.recipe import Recipe, Table
from headrace.core.request import Context, Request, shared_context
from headrace.core.source import Measured, Source
from headrace.formats.arrays.zarr import open_zarr
from headrace.formats.shards.table import StoredTable
from headrace.grids.windows import Windows
from headrace.io import paths
from headrace.io.files import File
from headrace.weather.formats.grid import Grid
from headrace.weather.index.channels import full_label
from headrace.weather.index.timeline import Timeline
from headrace.weather.sample.area import Area
from headrace.weather.sample.augmentation import Augmentation
from headrace.weather.sample.fields import Stack
from headrace.weather.sample.frames import Frames, Job, Target, write_decoded
from headrace.weather.sample.packed import packed_scores, write_packed
from headrace.weather.sample.raw_steps import RawSteps
from headrace.weather.source import WeatherSource


def recipe(source: WeatherSource) -> Recipe:
    """One table for `x` and `y` if they have the same channels, or else one for each."""
    timeline, windows, area = source._timeline, source._windows, source._area
    is_packed = source._output.dtype == np.int16
    steps, stacks = windows.steps(np.arange(len(source))), {}
    for name, stack in source._stacks.items():
        alike = [s for s in source._stacks.values() if _reads_the_same(s, stack)]
        stored = np.unique(np.concatenate([steps[:, other.columns].ravel() for other in alike]))
        decoded = _Decoded(alike[0], timeline.moments[stored], area, is_packed)
        stacks[name] = {
            "table": Table(decoded, decoded.inputs),
            "steps": stored,
            "columns": (stack.columns.start, stack.columns.stop),
            "scores": stack.scores,
            "nan": stack.nan,
            "log_floor": stack.log_floor,
            "static": None if stack.static is None else area.cut(stack.static),
            "upward": None if stack.upward is None else area.cut(stack.upward),
        }
    return Recipe(
        "weather.source",
        stacks=stacks,
        raw_channels=_raw_channels(source),
        labels={"x": source.input_channels, "y": source.target_channels},
        times=timeline.times,
        ticks=timeline.ticks,
        calendar=timeline.calendar,
        offsets=timeline.ticks[steps[0]] - timeline.ticks[windows.anchors[0]],
        anchors=windows.anchors,
        left_out=source.left_out,
        positions=(source.latitude, source.longitude),
        is_flat=source._grid.is_flat,
        augmentation=source._augmentation,
        output=source._output,
    )


def _raw_channels(source: WeatherSource) -> dict[str, list[str]] | None:
    """The labels of the channels that statistics cover, by stack; None unless stored raw."""
    stacks = {name: stack for name, stack in source._stacks.items() if stack.log_floor is None}
    if source._output.dtype == np.int16 or any(s.frames.fill_levels for s in stacks.values()):
        return None
    return {name: list(map(full_label, stack.frames.channels)) for name, stack in stacks.items()}


def _reads_the_same(one: Stack, other: Stack) -> bool:
    return (one.frames.channels, one.log_floor) == (other.frames.channels, other.log_floor)


class _Decoded(Source):
    """Some steps of a stack's channels over the whole area.

    `values` is raw float32, or else packed int16 with its `scores`.
    """

    def __init__(self, stack: Stack, moments: Array, area: Area, is_packed: bool) -> None:
        self._stack = stack
        self._moments = moments
        self._area = area
        channels, dtype = len(stack.frames.channels), np.int16 if is_packed else np.float32
        self.spec = {"values": Field((channels, *area.shape), dtype, ("channel", "y", "x"))}
        if is_packed:
            self.spec = {**self.spec, "scores": Field((channels, 2), np.float64)}

    def __len__(self) -> int:
        return len(self._moments)

    def read(self, request: Request, out: Arrays) -> None:
        stack, area, context = self._stack, self._area, request.context
        for row, moment in enumerate(self._moments[request.indices].tolist()):
            if "scores" in out:
                out["scores"][row] = packed_scores(stack, [moment])
            if "values" in out and "scores" in self.spec:
                write_packed(stack, out["values"][row], [moment], area, context)
            elif "values" in out:
                stack.frames.read(moment, Target(out["values"][row], area, context))

    def fingerprint(self) -> Fingerprint:
        frames, area = self._stack.frames, self._area
        places = [a for t in frames.tracks for a in (t.inputs, t.rows, np.array(t.moments is None))]
        return {
            "channels": str(frames.channels),
            "selected": str(
                [sorted(frames.example(c).axes.fixed.items()) for c in frames.channels]
            ),
            "places": digest_arrays([self._moments, np.array(area.rows), area.columns, *places]),
            "fill_levels": frames.fill_levels,
        }

    def describe(self, index: int) -> str:
        return ", ".join(self._stack.frames.paths(self._moments[index]))

    def inputs(self) -> Iterator[object]:
        """Every file. An xarray data set can only be told from another by all its values."""
        tracks = self._stack.frames.tracks
        yield [track.moments for track in tracks]
        yield self._stack.scores if "scores" in self.spec else None
        for archive in dict.fromkeys(track.archive for track in tracks):
            yield repr(archive._reading.channel_names).encode()
            for item in archive.inputs:
                if item.file is not None:
                    yield item.file
                elif item.dataset is None:
                    yield from open_zarr(item.path).files
                    yield from map(File, paths.walk(item.path))
                else:
                    for variable in item.variables(archive._reading):
                        array = variable.array
                        yield repr(variable.packing).encode()
                        yield from (
                            array.view(p, shared_context()) for p in array.parts(array.box())
                        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class _StoredFrames(Frames):
    """Frames from a table. A moment is a step's number.

    Attributes:
        steps: The step that each row of the table holds, rising.
    """

    table: StoredTable
    steps: Array

    def jobs(self, moment: int, target: Target) -> Iterator[Job]:
        yield functools.partial(self._write, moment, target)

    def stored(self, name: str, moment: int, context: Context) -> Array:
        """One field of a step. Use it at once."""
        row = int(self.steps.searchsorted(moment))
        return self.table.row(name, row, context)

    def _write(self, moment: int, target: Target) -> None:
        write_decoded(self.stored("values", moment, target.context), target)


class _StoredTimeline(Timeline):
    def __init__(self, times: Array, ticks: Array, calendar: str | None) -> None:
        self.times, self.ticks, self.calendar = times, ticks, calendar
        self.moments = np.arange(len(times))


class _StoredSteps(RawSteps):
    """The steps that were stored. Each channel comes from the first table that has it."""

    def __init__(
        self, groups: Sequence[tuple[Any, Sequence[str]]], timeline: Timeline, area: Area
    ) -> None:
        """`groups` pairs each `_StoredFrames` with the labels of its channels."""
        places: dict[str, tuple[_StoredFrames, int]] = {}
        for frames, labels in groups:
            for channel, label in enumerate(labels):
                places.setdefault(label, (frames, channel))
        self._places = list(places.values())
        self._lay_out(tuple(places), timeline, area)

    def fingerprint(self) -> Fingerprint:
        return {"tables": [frames.table.fingerprint() for frames, _ in self._places]}

    def _read_step(self, step: int, out: Array, context: Context) -> None:
        source = values = None
        for plane, (frames, channel) in zip(out, self._places, strict=True):
            if frames is not source:
                source = frames
                values = frames.stored("values", step, context) if step in frames.steps else None
            plane[...] = np.nan if values is None else values[channel]


@stored_as("weather.source")
class _StoredWeather(WeatherSource):
    """The source over stored steps, whose grid is the area that was chosen."""

    def __init__(
        self,
        *,
        stacks: Mapping[str, Mapping[str, Any]],
        times: Array,
        ticks: Array,
        calendar: str | None,
        offsets: Array,
        anchors: Array,
        positions: Sequence[Array | None],
        is_flat: bool,
        augmentation: Augmentation,
        raw_channels: Mapping[str, Sequence[str]] | None = None,
        **unchanged: Any,
    ) -> None:
        self._raw_channels = raw_channels
        self._positions = positions
        is_anchor = np.isin(np.arange(len(ticks)), anchors)
        super().__init__(
            stacks={name: _stored_stack(**parts) for name, parts in stacks.items()},
            timeline=_StoredTimeline(times, ticks, calendar),
            windows=Windows(ticks, offsets.tolist(), anchors=is_anchor),
            grid=Grid(augmentation.shape, is_flat=is_flat),
            area=Area.whole(augmentation.shape),
            augmentation=augmentation,
            contents="",
            **unchanged,
        )

    def describe(self, index: int) -> str:
        return self._timeline.label(self._windows.anchors[index])

    def _measured(self, indices: Array | None) -> Measured:
        if self._raw_channels is None:
            raise ValueError(
                "This was prepared with its values packed or its levels filled. Compute statistics "
                "from the original files, or name a field to measure it as it is delivered."
            )
        groups = [(self._stacks[name].frames, own) for name, own in self._raw_channels.items()]
        return _StoredSteps(groups, self._timeline, self._area).measured()

    def _position(self, way: int) -> Array | None:
        return self._positions[way]

    def _packed_scores(self, stack: Stack, moments: Sequence[int], context: Context) -> Array:
        assert isinstance(stack.frames, _StoredFrames)
        return np.concatenate([stack.frames.stored("scores", step, context) for step in moments])

    def _write_packed(
        self, stack: Stack, out: Array, moments: Sequence[int], area: Area, context: Context
    ) -> None:
        assert isinstance(stack.frames, _StoredFrames)
        for frame, moment in zip(np.split(out, len(moments)), moments, strict=True):
            values = stack.frames.stored("values", moment, context)
            for stored, delivered in area.column_runs:
                frame[:, :, delivered] = values[:, area.row_span, stored]


def _stored_stack(table: StoredTable, steps: Array, columns: Sequence[int], **rest: Any) -> Stack:
    channels: Any = range(table.spec["values"].shape[0] or 0)
    frames = _StoredFrames(channels, (), table=table, steps=steps)
    return Stack(frames, slice(*columns), **rest)
