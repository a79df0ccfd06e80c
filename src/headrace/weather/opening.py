"""`open`: from a path and options to a source."""

from __future__ import annotations

import datetime
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from headrace.base.checks import (
    FLOAT_DTYPES,
    GRID_LAYOUTS,
    check_choice,
    check_dtype,
    check_int,
    check_ints,
    check_number,
    check_switches,
)
from headrace.base.errors import DataError, MismatchError, listing, warn
from headrace.base.types import Array, PathLike
from headrace.formats.statistics import Statistics
from headrace.weather.formats.find import ParseOptions, find_inputs, refuse_mixed_splits
from headrace.weather.formats.grid import HorizontalGrid
from headrace.weather.formats.times import parse_duration
from headrace.weather.index.archive import WeatherArchive
from headrace.weather.index.channels import Catalogue
from headrace.weather.index.timeline import Timeline, Timing
from headrace.weather.index.tracks import find_tracks
from headrace.weather.sample import extras
from headrace.weather.sample.area import Area, choose_area, positions
from headrace.weather.sample.augmentation import WeatherAugmentation
from headrace.weather.sample.fields import ChannelStack
from headrace.weather.sample.normalization import channel_mean_std
from headrace.weather.sample.packed import require_packed
from headrace.weather.sample.precipitation import precipitation_track
from headrace.weather.sample.raw_steps import FileSteps
from headrace.weather.source import SampleFormat, WeatherSource

MOST_SAMPLE_BYTES = 1 << 35


def open(
    path: Any,
    *,
    variables: Sequence[str | int | tuple[str, float]] | str | None = None,
    targets: Sequence[str | int | tuple[str, float]] | str | None = None,
    levels: Sequence[float] | None = None,
    input_steps: int = 1,
    target_steps: int = 1,
    stride: int = 1,
    every: int | str = 1,
    start: str | datetime.date | None = None,
    end: str | datetime.date | None = None,
    join_files: bool = False,
    duplicates: str = "error",
    max_gap: str | None = None,
    time_axis: str | None = None,
    stats: PathLike | Statistics | None = None,
    augment: bool | None = False,
    crop: int | tuple[int | None, int | None] | None = None,
    corner: tuple[int, int] | None = None,
    roll: bool | int = False,
    noise: float = 0.0,
    grid: str | None = None,
    orography: PathLike | None = None,
    zenith: bool = False,
    precipitation: PathLike | None = None,
    precipitation_eps: float = 1e-5,
    precipitation_offset: int = 0,
    latitude: tuple[float, float] | None = None,
    longitude: tuple[float, float] | None = None,
    latitude_order: str | None = None,
    drop_pole: bool | None = None,
    fill_levels: bool = False,
    fill_nan: float | None = None,
    valid_range: bool = True,
    select: Mapping[str, Any] | None = None,
    channel_names: Sequence[str] | None = None,
    step_hours: float = 6,
    dtype: npt.DTypeLike = "float32",
    layout: str = "CHW",
    mmap: bool = True,
) -> WeatherSource:
    """Forecast pairs from gridded files: HDF5, NetCDF, Zarr, GRIB or an xarray data set.

    `x` is (input_steps * len(variables) + extra channels, rows, columns), oldest frame first, and
    `y` is (target_steps * len(targets), rows, columns). A grid of cells has one axis for both.
    `time` is that of the newest input, as int64 seconds since 1970 in the data's calendar.

    Args:
        path: A file, a folder, a glob, an `xarray.Dataset`, or a list of those.
        variables: Input channels, by name ("t", every level), name and level ("t@850") or position.
        targets: Target channels; by default the same.
        levels: The levels that a bare name stands for; by default all, in stored order.
        input_steps: Frames in `x`.
        target_steps: Frames in `y`; 0 for no `y`.
        stride: Stored steps between the frames of a sample.
        every: Start a sample only at every so many steps, or at multiples of a time such as "6h".
        start: The first time that any frame may have, such as "2016" or "2016-03-01T06:00".
        end: The last, inclusive: "2016" is the end of that year.
        join_files: Let samples cross files that have no time coordinate.
        duplicates: For a time found twice: "error", or keep the "first" or the "last".
        max_gap: Take steps up to this far apart, such as "11d", as neighbours, however uneven.
        time_axis: The axis or coordinate along which steps run, if it is not recognised.
        stats: Z-score with these: a folder with global_means.npy and global_stds.npy, or the
            result of `headrace.statistics`.
        augment: Turn on the random roll, crop corner and noise.
        crop: Delivered (rows, columns); None keeps a whole axis.
        corner: A fixed (row, column) for the crop. Without augment it is (0, 0) by default.
        roll: True shifts the columns at random, with augment. A number is a fixed shift.
        noise: Standard deviation of Gaussian noise on `x`, with augment, in normalised units.
        grid: Add position channels: "linear" (2) or "sinusoidal" (4).
        orography: A file with one field, added to `x` as it is.
        zenith: Add the cosine of the solar zenith angle at each input frame's time.
        precipitation: Files of precipitation; `y` becomes log1p(value / precipitation_eps).
        precipitation_eps: See precipitation.
        precipitation_offset: Steps that the first precipitation file lacks at its start.
        latitude: Keep only (south, north), in degrees.
        longitude: Keep only (west, east), in degrees; it may span the seam.
        latitude_order: Deliver rows "ascending" or "descending"; by default as stored.
        drop_pole: Cut 721 rows to 720. By default only for FourCastNet's layout.
        fill_levels: Fill cells below the ground from the level before, as COSMO's loader does.
        fill_nan: Deliver this value in place of NaN, after normalising.
        valid_range: Take values outside a variable's stated valid range as missing.
        select: A coordinate value for each further axis, such as {"member": 0, "step": "6h"}.
        channel_names: Names for the channels of an array (time, channel, row, column).
        step_hours: Spacing of the steps in files that are named by year and have no times.
        dtype: "float32", "float16" or "bfloat16"; or "int16" for packed values as they are stored.
        layout: "CHW" or "HWC".
        mmap: Map large uncompressed arrays into memory. False copies them, which is slower but
            survives a file that is cut short in mid-read.
    """
    check_switches(join_files=join_files, augment=augment, zenith=zenith, drop_pole=drop_pole)
    check_switches(fill_levels=fill_levels, valid_range=valid_range, mmap=mmap)
    _refuse_dicts(variables=variables, targets=targets, levels=levels, channel_names=channel_names)
    check_int("input_steps", input_steps, 1)
    check_int("target_steps", target_steps, 0)
    check_int("stride", stride, 1)
    check_choice("grid", grid, (None, *extras.GRID_CHANNELS))
    check_choice("duplicates", duplicates, ("error", "first", "last"))
    check_number("step_hours", step_hours, 1 / 3600)
    check_number("precipitation_eps", precipitation_eps, float(np.finfo(np.float32).tiny))
    check_int("precipitation_offset", precipitation_offset, 0)
    nan = math.nan if fill_nan is None else check_number("fill_nan", fill_nan)
    output = SampleFormat(
        check_dtype(dtype, (*FLOAT_DTYPES, "int16")),
        check_choice("layout", layout, GRID_LAYOUTS) == "HWC",
    )
    if precipitation is not None and targets is not None:
        raise ValueError("precipitation is the target, so leave targets out.")
    if output.dtype == np.int16 and any(
        (noise, grid, orography, zenith, precipitation, fill_levels, fill_nan is not None)
    ):
        raise ValueError(
            "dtype='int16' delivers stored values, so it cannot go with noise, grid, orography, "
            "zenith, precipitation, fill_levels or fill_nan."
        )

    refuse_mixed_splits(path)
    gap = None if max_gap is None else parse_duration("max_gap", str(max_gap))
    timing = Timing(start, end, join_files, duplicates, step_hours, gap)
    reading = ParseOptions(
        dict(select or {}), channel_names, mmap, time_axis, valid_range is None or bool(valid_range)
    )
    archive = WeatherArchive(find_inputs(path), reading)
    archive.require_named_axes()
    catalogue = Catalogue(archive)
    inputs = catalogue.choose(variables, levels)
    outputs = inputs if targets is None else catalogue.choose(targets, levels)
    if precipitation is not None or target_steps == 0:
        outputs = []
    stored_grid, first = archive.common_grid(inputs + outputs), archive.inputs[0].path
    frames = input_steps * len(inputs) + target_steps * len(outputs)
    _require_sane_size(frames, stored_grid, archive)
    if output.dtype == np.int16:
        for channel in inputs + outputs:
            require_packed(archive.examples[channel])
    area = choose_area(
        stored_grid,
        catalogue.is_fourcastnet if drop_pole is None else drop_pole,
        latitude,
        longitude,
        latitude_order,
        first,
    )
    augmentation = _augmentation(
        stored_grid, area, bool(augment), crop, corner, roll, noise, archive
    )

    changes = not all(map(archive.is_constant, inputs + outputs))
    input_tracks, target_tracks = (
        find_tracks(archive, channels, repeat_static=changes) for channels in (inputs, outputs)
    )
    if precipitation is not None and target_steps:
        fields = next((t for t in input_tracks if t.moments is not None), input_tracks[0])
        target_tracks = [
            precipitation_track(precipitation, fields, stored_grid, reading, precipitation_offset)
        ]
    timeline = Timeline(input_tracks, target_tracks, timing)
    windows, left_out = timeline.windows(input_steps, target_steps, stride, every)
    gaps = timeline.gaps()
    if left_out and timeline.is_dated:
        warn(
            f"{left_out} samples are left out because a step that they need is missing. "
            + timeline.why_left_out()
        )

    mean_std = None if stats is None else channel_mean_std(stats, archive, inputs, inputs + outputs)
    static, static_labels = _static_channels(grid, orography, stored_grid, area, first)
    if zenith and timeline.calendar is None:
        raise MismatchError("zenith needs times, which the files do not have.", first)
    upward = extras.upward_vectors(*positions(stored_grid, "zenith", first)) if zenith else None
    x_stats, y_stats = (None, None) if mean_std is None else np.split(mean_std, [len(inputs)])
    moments, is_packed = timeline.moments, output.dtype == np.int16
    raw = FileSteps(inputs, timeline.inputs, moments, area, fill_levels, is_packed, x_stats)
    x = ChannelStack(raw, slice(0, input_steps), x_stats, nan, static=static, upward=upward)
    stacks = {"x": x}
    labels = {"x": [catalogue.label(c) for c in inputs] * input_steps + static_labels}
    labels["x"] += ["cos_zenith"] * (input_steps if zenith else 0)
    if target_steps:
        later = slice(input_steps, input_steps + target_steps)
        if precipitation is not None:
            raw = FileSteps(list(timeline.targets[0].channels), timeline.targets, moments, area)
            stacks["y"] = ChannelStack(raw, later, None, nan, precipitation_eps)
        else:
            if outputs != inputs:
                raw = FileSteps(
                    outputs, timeline.targets, moments, area, fill_levels, is_packed, y_stats
                )
            stacks["y"] = ChannelStack(raw, later, y_stats, nan)
        labels["y"] = ([catalogue.label(c) for c in outputs] or ["precipitation"]) * target_steps
    examples = [archive.examples[channel] for channel in inputs]
    step_bytes = sum(v.array.dtype.itemsize for v in examples) * math.prod(stored_grid.shape)
    return WeatherSource(
        stacks=stacks,
        labels=labels,
        time_axis=timeline.axis,
        windows=windows,
        left_out=left_out,
        grid=stored_grid,
        area=area,
        augmentation=augmentation,
        output=output,
        groups=windows.groups(step_bytes, max(v.chunk_steps for v in examples)),
        summary={
            "variables": catalogue.contents(),
            "channels of x": listing(labels["x"]),
            "grid": str(stored_grid),
            "steps": timeline.describe().removeprefix("there are "),
            "calendar": timeline.calendar or "none",
            "gaps": listing(gaps, 5) + (f" ({left_out} samples left out)" if gaps else ""),
        },
    )


def _refuse_dicts(**options: object) -> None:
    """Only a dict's keys would be read."""
    for name, value in options.items():
        if isinstance(value, dict):
            raise ValueError(
                f"{name} takes a list, not a dict; got {value!r}. Levels of one variable are "
                "written as in variables=['t@850', ('u', [500, 850])]."
            )


def _require_sane_size(channels: int, grid: HorizontalGrid, archive: WeatherArchive) -> None:
    size = 4 * channels * math.prod(grid.shape)
    if not 0 < size <= MOST_SAMPLE_BYTES:
        raise DataError(
            f"A sample of {channels} channels on {grid} would take {size:,} bytes; from 1 to "
            f"{MOST_SAMPLE_BYTES:,} are supported. Choose fewer variables or steps.",
            archive.inputs[0].path,
        )


def _augmentation(
    grid: HorizontalGrid,
    area: Area,
    augment: bool,
    crop: Any,
    corner: Sequence[int] | None,
    roll: bool | int,
    noise: float,
    archive: WeatherArchive,
) -> WeatherAugmentation:
    path, (height, width) = archive.inputs[0].path, area.shape
    if grid.is_flat and crop is not None:
        raise MismatchError("A grid of cells cannot be cropped. Choose a region instead.", path)
    if isinstance(crop, Sequence) and len(crop) == 2:
        crop = [
            whole if size is None else size for size, whole in zip(crop, area.shape, strict=True)
        ]
    rows, columns = area.shape if crop is None else check_ints("crop", crop, 2, 1)
    place = (0, 0) if corner is None else check_ints("corner", corner, 2, 0)
    if place[0] + rows > height or place[1] + columns > width:
        raise MismatchError(
            f"A crop of {rows} × {columns} at {place} does not fit the grid of {height} × {width}.",
            path,
        )
    is_switch = isinstance(roll, bool | np.bool_)
    shift = 0 if is_switch else check_int("roll", roll) % width
    if roll and not (grid.circles_the_globe() and width == grid.shape[1]):
        raise MismatchError(
            f"roll needs all of a grid that circles the globe; this is {width} columns of {grid}.",
            path,
        )
    is_drawn = augment and corner is None and (rows, columns) != area.shape
    check_number("noise", noise, 0)
    return WeatherAugmentation(
        shape=area.shape,
        crop=(rows, columns),
        roll=None if is_switch and roll and augment else shift,
        corner=None if is_drawn else place,
        noise=float(noise) if augment else 0.0,
    )


def _static_channels(
    kind: str | None, orography: PathLike | None, grid: HorizontalGrid, area: Area, path: str
) -> tuple[Array | None, list[str]]:
    """The channels on the stored grid, so that any area can be cut from them, and their labels."""
    parts: list[Array] = []
    labels: list[str] = []
    if kind is not None:
        if grid.is_flat:
            raise MismatchError(
                "grid needs rows and columns, but the data is a list of cells.", path
            )
        parts.append(extras.grid_channels(kind, area.shape))
        labels += extras.GRID_CHANNELS[kind]
    if orography is not None:
        parts.append(extras.read_orography(orography, grid, area))
        labels.append("orography")
    if not parts:
        return None, labels
    static = np.zeros((len(labels), *grid.shape), np.float32)
    static[:, np.array(area.rows)[:, None], area.columns] = np.concatenate(parts)
    return static, labels
