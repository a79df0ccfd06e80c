"""From files and checked options to the parts of a source."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.base.errors import DataError, MismatchError, listing, warn
from headrace.grids.forecast import Horizon
from headrace.grids.windows import MOST_STEPS, RUN_GAP, Windows
from headrace.weather.formats.find import Input, ParseOptions, find_inputs, refuse_mixed_splits
from headrace.weather.formats.variable import Channel
from headrace.weather.index.archive import WeatherArchive
from headrace.weather.index.channels import Catalogue, full_label
from headrace.weather.index.ensemble import chosen_members, of_member
from headrace.weather.index.paired import lined_up, target_archive
from headrace.weather.index.timeline import TimeAxis, Timeline, Timing
from headrace.weather.index.tracks import Track, find_tracks
from headrace.weather.sample.area import Placement, Region
from headrace.weather.sample.computed import require_computable
from headrace.weather.sample.cropping import Cropping
from headrace.weather.sample.extras import Extras
from headrace.weather.sample.fields import ChannelStack
from headrace.weather.sample.members import MemberSteps
from headrace.weather.sample.normalization import MatchedStatistics
from headrace.weather.sample.packed import require_packed
from headrace.weather.sample.precipitation import Precipitation, precipitation_track
from headrace.weather.sample.raw_steps import FileSteps
from headrace.weather.sample.roles import ChannelChoice, stored_among
from headrace.weather.source import SampleFormat, WeatherSource
from headrace.weather.to_xarray import described

MOST_SAMPLE_BYTES = 1 << 35


@dataclasses.dataclass(frozen=True)
class Values:
    """The options of `open` that change values. `nan` is delivered in place of NaN."""

    stats: Any
    target_stats: Any
    fill_levels: bool
    nan: float


@dataclasses.dataclass(frozen=True)
class WeatherOptions:
    """The keywords of `open`, by what they decide."""

    reading: ParseOptions
    channels: ChannelChoice
    horizon: Horizon
    every: int | str
    timing: Timing
    target_path: Any
    precipitation: Precipitation
    region: Region
    cropping: Cropping
    extras: Extras
    values: Values
    output: SampleFormat


def assemble(path: Any, options: WeatherOptions) -> WeatherSource:
    """The source of some files."""
    files, target_files = _files(path), None
    if options.target_path is not None and options.horizon.target_steps:
        target_files = _files(options.target_path)
    members = chosen_members(files, options.reading)
    readings = [of_member(options.reading, member) for member in members or ()]
    parts: list[_Trajectory] = []
    for reading in readings or [options.reading]:
        parts.append(_Trajectory(files, target_files, reading, options))
        _require_joinable(parts, files[0].path)
    first, left_out = parts[0], sum(part.left_out for part in parts)
    if left_out and (first.timeline.is_dated or target_files):
        warn(
            f"{left_out} samples are left out because a step that they need is missing. "
            + next(part for part in parts if part.left_out).timeline.why_left_out()
        )
    augmentation = options.cropping.augmentation(first.place, options.region.thin, first.path)
    if target_files:
        augmentation = options.cropping.with_targets(
            augmentation, first.place, first.target_place, options.region.thin, target_files[0].path
        )
    time_axis, windows = _joined_steps(parts, options.horizon)
    labels, gaps = first.labels(), first.timeline.gaps()
    examples = [first.archive.examples[channel] for channel in first.roles.inputs]
    step_bytes = sum(v.array.dtype.itemsize for v in examples) * math.prod(first.place.grid.shape)
    titles = {"x": "channels of x", "constants": "constants", "forcing": "forcings"}
    return WeatherSource(
        stacks=_stacks(parts, options),
        labels=labels,
        time_axis=time_axis,
        windows=windows,
        left_out=left_out,
        place=first.place,
        target_place=first.target_place if target_files else None,
        augmentation=augmentation,
        output=options.output,
        stride=options.horizon.stride,
        members=None if members is None else np.array(members),
        first_steps=np.cumsum([0, *(len(part.timeline.moments) for part in parts[:-1])]),
        descriptions=described(first.target_archive, first.targets),
        groups=windows.groups(step_bytes, max(v.chunk_steps for v in examples)),
        summary={
            "variables": first.catalogue.contents(),
            **{title: listing(labels[name]) for name, title in titles.items() if name in labels},
            "grid": str(first.place.grid),
            **({"grid of y": str(first.target_place.grid)} if target_files else {}),
            **({"members": listing(members)} if members else {}),
            "steps": first.timeline.describe().removeprefix("there are "),
            "calendar": first.timeline.calendar or "none",
            "gaps": listing(gaps, 5) + (f" ({left_out} samples left out)" if gaps else ""),
        },
    )


class _Trajectory:
    """The channels, cells and steps of one member, or of data that has none."""

    def __init__(
        self,
        files: Sequence[Input],
        target_files: Sequence[Input] | None,
        reading: ParseOptions,
        options: WeatherOptions,
    ) -> None:
        self._options = options
        self.path = files[0].path
        self.archive = archive = WeatherArchive(files, reading)
        archive.require_named_axes()
        self.catalogue = Catalogue(archive)
        self.target_archive = target_archive(target_files, reading) if target_files else archive
        other = Catalogue(self.target_archive) if target_files else None
        self.roles = roles = options.channels.roles(self.catalogue, other)
        has_targets = options.horizon.target_steps and options.precipitation.path is None
        self.targets = roles.targets if has_targets else []
        self.constants, self.forcings = stored_among(roles.constants), stored_among(roles.forcings)
        self.place = self.target_place = self._place(archive, self._on_grid())
        if target_files:
            self.target_place = self._place(self.target_archive, self.targets)
        self.timeline = self._timeline()
        self.windows, self.left_out = self.timeline.windows(options.horizon, options.every)

    def labels(self) -> dict[str, list[str]]:
        """For each field, a label for each place along its channel axis."""
        options, roles = self._options, self.roles
        horizon = options.horizon

        def of(channels: Sequence[Channel | str], steps: int, names: Catalogue) -> list[str]:
            own = [c if isinstance(c, str) else names.label(c) for c in channels]
            return own * (min(steps, 1) if options.output.has_step_axis else steps)

        extras = options.extras.labels(horizon.input_steps)
        found = {
            "x": of(roles.inputs, horizon.input_steps, self.catalogue) + extras,
            "y": of(
                self.targets or ["precipitation"],
                horizon.target_steps,
                Catalogue(self.target_archive),
            ),
            "constants": of(roles.constants, 1, self.catalogue),
            "forcing": of(roles.forcings, horizon.whole.stop, self.catalogue),
        }
        return {name: labels for name, labels in found.items() if labels}

    def raw_steps(self, figures: dict[str, Any]) -> dict[str, FileSteps]:
        """The stored channels of each field that has any. `figures` are for packed values."""
        timeline, options, inputs = self.timeline, self._options, self.roles.inputs
        steps = functools.partial(FileSteps, moments=timeline.moments, area=self.place.area)
        state = functools.partial(
            steps, fill_levels=options.values.fill_levels, is_packed=options.output.is_packed
        )
        found = {"x": state(inputs, timeline.inputs, mean_std=figures["x"])}
        if self.targets == inputs and self.target_archive is self.archive:
            found["y"] = found["x"]
        elif self.targets:
            area = self.target_place.area
            found["y"] = state(self.targets, timeline.targets, area=area, mean_std=figures["y"])
        elif timeline.targets:
            found["y"] = steps(list(timeline.targets[0].channels), timeline.targets)
        if self.constants:
            found["constants"] = steps(self.constants, self._constant_tracks())
        if self.forcings:
            found["forcing"] = state(self.forcings, timeline.forcings)
        return found

    def _on_grid(self) -> list[Channel]:
        own_targets = self.targets if self.target_archive is self.archive else []
        return self.roles.inputs + own_targets + self.forcings

    def _place(self, archive: WeatherArchive, channels: list[Channel]) -> Placement:
        options, roles, path = self._options, self.roles, archive.inputs[0].path
        grid, horizon = archive.common_grid(channels), options.horizon
        count = horizon.target_steps * len(self.targets)
        if archive is self.archive:
            count += horizon.input_steps * len(roles.inputs) + len(roles.constants)
            count += horizon.whole.stop * len(roles.forcings)
        size = 4 * count * math.prod(grid.shape)
        if not 0 < size <= MOST_SAMPLE_BYTES:
            raise DataError(
                f"A sample of {count} channels on {grid} would take {size:,} bytes; from 1 to "
                f"{MOST_SAMPLE_BYTES:,} are supported. Choose fewer variables or steps.",
                path,
            )
        if options.output.is_packed:
            for channel in channels:
                require_packed(archive.examples[channel])
        return Placement(grid, options.region.area(grid, Catalogue(archive).is_fourcastnet, path))

    def _timeline(self) -> Timeline:
        options, archive = self._options, self.archive
        changes = not all(map(archive.is_constant, self._on_grid()))
        inputs = find_tracks(archive, self.roles.inputs, repeat_static=changes)
        targets = find_tracks(self.target_archive, self.targets, repeat_static=changes)
        forcings = find_tracks(archive, self.forcings, repeat_static=True)
        fields = next((track for track in inputs if track.moments is not None), inputs[0])
        rain, reach = options.precipitation, None
        if rain.path is not None and options.horizon.target_steps:
            reading = dataclasses.replace(archive.reading, series=(), grib_names=None)
            grid = self.place.grid
            targets = [precipitation_track(rain.path, fields, grid, reading, rain.offset)]
        elif self.target_archive is not archive:
            targets = [lined_up(track, fields) for track in targets]
            reach = options.horizon.offsets[-1]
        return Timeline(inputs, targets, options.timing, forcings, reach)

    def _constant_tracks(self) -> list[Track]:
        archive = self.archive
        # The invariants of an ensemble are often filed under its first member alone.
        if not archive.can_read(self.constants):
            archive = WeatherArchive(archive.inputs, of_member(archive.reading, None))
        grid, own = self.place.grid, archive.common_grid(self.constants)
        tracks = find_tracks(archive, self.constants, repeat_static=True)
        if not own.matches(grid):
            raise DataError(
                f"The grids differ: the constants are on {own}, but the fields are on {grid}.",
                tracks[0].path(),
            )
        if not all(len(track.inputs) for track in tracks):
            raise DataError("Every step of the constants is marked as missing.", self.path)
        return [track.held() for track in tracks]


def _files(path: Any) -> list[Input]:
    refuse_mixed_splits(path)
    return find_inputs(path)


def _require_joinable(parts: Sequence[_Trajectory], path: str) -> None:
    first, last = parts[0], parts[-1]
    if last.roles != first.roles or not last.place.grid.matches(first.place.grid):
        found = [listing(map(full_label, part.roles.inputs)) for part in (first, last)]
        raise MismatchError(
            f"The members differ: one has {found[0]} on {first.place.grid}, and another "
            f"{found[1]} on {last.place.grid}. Name variables that all of them have.",
            path,
        )
    if sum(len(part.timeline.moments) for part in parts) > MOST_STEPS:
        raise DataError(f"Its members take it over the limit of {MOST_STEPS:,} steps.", path)


def _joined_steps(parts: Sequence[_Trajectory], horizon: Horizon) -> tuple[TimeAxis, Windows]:
    """The steps of all members, so far apart that no window holds two."""
    if len(parts) == 1:
        return parts[0].timeline.axis, parts[0].windows
    axes, ticks, end = [part.timeline.axis for part in parts], [], 0
    for axis in axes:
        ticks.append(axis.ticks - axis.ticks[0] + end)
        end = int(ticks[-1][-1]) + RUN_GAP
    joined = TimeAxis(
        np.concatenate([axis.times for axis in axes]), np.concatenate(ticks), axes[0].calendar
    )
    anchors = [np.isin(np.arange(len(p.timeline.moments)), p.windows.anchors) for p in parts]
    return joined, Windows(joined.ticks, horizon.offsets, anchors=np.concatenate(anchors))


def _stacks(parts: Sequence[_Trajectory], options: WeatherOptions) -> dict[str, ChannelStack]:
    first, horizon, values = parts[0], options.horizon, options.values
    roles, calendar = first.roles, first.timeline.calendar
    differences = bool(horizon.differences)
    spacing = horizon.stride, first.timeline.step_seconds
    is_apart = first.target_archive is not first.archive
    used = first.constants + first.forcings + ([] if is_apart else first.targets)
    own = other = MatchedStatistics(values.stats, first.archive, roles.inputs, used, *spacing)
    if is_apart:
        other = MatchedStatistics(
            values.target_stats, first.target_archive, first.targets, [], *spacing
        )
    figures = {
        "x": own.of(roles.inputs),
        "y": other.of(first.targets, differences=differences),
        "constants": own.of(first.constants),
        "forcing": own.of(first.forcings),
    }
    by_member = [part.raw_steps(figures) for part in parts]
    # Fields with the same stored channels share their raw steps, and so one prepared table.
    joined = {
        id(raw): MemberSteps([each[name] for each in by_member]) if len(parts) > 1 else raw
        for name, raw in by_member[0].items()
    }
    raws = {name: joined[id(raw)] for name, raw in by_member[0].items()}

    def stack(name: str, frames: slice, **more: Any) -> ChannelStack:
        return ChannelStack(raws.get(name), frames, figures[name], values.nan, **more)

    static = options.extras.static(first.place, first.path)
    upward = options.extras.upward(first.place.grid, calendar, first.path)
    stacks = {"x": stack("x", horizon.inputs, static=static, upward=upward)}
    if horizon.target_steps:
        log_floor = None if first.targets else options.precipitation.eps
        stacks["y"] = stack("y", horizon.targets, log_floor=log_floor, differences=differences)
    for name, channels, frames in (
        ("constants", roles.constants, slice(0, 1)),
        ("forcing", roles.forcings, horizon.whole),
    ):
        computed = tuple(channel if isinstance(channel, str) else None for channel in channels)
        require_computable([*filter(None, computed)], first.place.grid, calendar, first.path)
        if channels:
            stacks[name] = stack(name, frames, computed=computed)
    return stacks
