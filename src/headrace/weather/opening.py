"""`open`: from a path and options to a source."""

from __future__ import annotations

import datetime
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy.typing as npt

from headrace.base.checks import (
    FLOAT_DTYPES,
    check_choice,
    check_dtype,
    check_number,
    check_switches,
)
from headrace.base.errors import listing
from headrace.base.types import PathLike
from headrace.formats.statistics import Statistics
from headrace.grids.forecast import Horizon, StepLayout
from headrace.weather.assembly import Values, WeatherOptions, assemble
from headrace.weather.formats.find import ParseOptions
from headrace.weather.formats.times import parse_duration
from headrace.weather.index.timeline import Timing
from headrace.weather.sample.area import Region
from headrace.weather.sample.cropping import Cropping
from headrace.weather.sample.extras import Extras
from headrace.weather.sample.precipitation import Precipitation
from headrace.weather.sample.roles import ChannelChoice, refuse_dicts
from headrace.weather.source import SampleFormat, WeatherSource


def open(
    path: Any,
    *,
    # Channels
    variables: Sequence[str | int | tuple[str, float]] | str | None = None,
    targets: Sequence[str | int | tuple[str, float]] | str | None = None,
    levels: Sequence[float] | None = None,
    constants: Sequence[str | tuple[str, float]] | str | None = None,
    forcings: Sequence[str | int | tuple[str, float]] | str | None = None,
    # Steps
    input_steps: int = 1,
    target_steps: int = 1,
    stride: int = 1,
    lead: int = 1,
    differences: bool = False,
    every: int | str = 1,
    start: str | datetime.date | None = None,
    end: str | datetime.date | None = None,
    # Targets from other files
    target_path: Any = None,
    target_stats: PathLike | Statistics | None = None,
    precipitation: PathLike | None = None,
    precipitation_eps: float = 1e-5,
    precipitation_offset: int = 0,
    # Cells
    latitude: tuple[float, float] | None = None,
    longitude: tuple[float, float] | None = None,
    latitude_order: str | None = None,
    drop_pole: bool | None = None,
    thin: int = 1,
    # Augmentation
    augment: bool | None = False,
    crop: int | tuple[int | None, int | None] | None = None,
    corner: tuple[int, int] | None = None,
    roll: bool | int = False,
    noise: float = 0.0,
    # Values
    stats: PathLike | Statistics | None = None,
    fill_levels: bool = False,
    fill_nan: float | None = None,
    mask_nan: bool = False,
    dtype: npt.DTypeLike = "float32",
    layout: str = "CHW",
    # Channels appended to x
    grid: str | None = None,
    orography: PathLike | None = None,
    zenith: bool = False,
    # Reading the files
    select: Mapping[str, Any] | None = None,
    channel_names: Sequence[str] | None = None,
    time_axis: str | None = None,
    join_files: bool = False,
    duplicates: str = "error",
    max_gap: str | None = None,
    step_hours: float = 6,
    valid_range: bool = True,
    mmap: bool = True,
) -> WeatherSource:
    """Forecast samples from gridded files: HDF5, NetCDF, Zarr, GRIB or an xarray data set.

    `x` is (input_steps * len(variables) + extra channels, rows, columns), oldest frame first, and
    `y` is (target_steps * len(targets), rows, columns). A grid of cells has one axis for both.
    `time` is that of the newest input, as int64 seconds since 1970 in the data's calendar.
    Options add the fields `constants`, `forcing`, `y_valid` and `member`.

    Args:
        path: A file, a folder, a glob, an `xarray.Dataset`, or a list of those.
        # Channels
        variables: Input channels, by name ("t", every level), name and level ("t@850") or position.
        targets: Target channels; by default the same.
        levels: The levels that a bare name stands for; by default all, in stored order.
        constants: Fields that never change, delivered once as `constants` and in neither `x` nor
            `y`. Also sin_latitude, cos_latitude, sin_longitude and cos_longitude.
        forcings: Channels delivered as `forcing` at every input step and then every target step.
            Also a series over time, the four computed constants, cos_zenith, sin_time_of_day,
            cos_time_of_day, sin_time_of_year and cos_time_of_year.
        # Steps
        input_steps: Frames in `x`.
        target_steps: Frames in `y`; 0 for no `y`.
        stride: Stored steps between the frames of a sample.
        lead: Strides from the newest input to the first target. 0 pairs equal times.
        differences: Make each step of `y` the change from the step before it. With stats, it is
            divided by the standard deviation of such changes.
        every: Start a sample only at every so many steps, or at multiples of a time such as "6h".
        start: The first time that any frame may have, such as "2016" or "2016-03-01T06:00".
        end: The last, inclusive: "2016" is the end of that year.
        # Targets from other files
        target_path: Files of targets, matched by time. They may lie on another grid.
        target_stats: Z-score those targets with these; see stats.
        precipitation: Files of precipitation; `y` becomes log1p(value / precipitation_eps).
        precipitation_eps: See precipitation.
        precipitation_offset: Steps that the first precipitation file lacks at its start.
        # Cells
        latitude: Keep only (south, north), in degrees.
        longitude: Keep only (west, east), in degrees; it may span the seam.
        latitude_order: Deliver rows "ascending" or "descending"; by default as stored.
        drop_pole: Cut 721 rows to 720. By default only for FourCastNet's layout.
        thin: Keep every so many of those cells along each axis, from the first.
        # Augmentation
        augment: Turn on the random roll, crop corner and noise.
        crop: Delivered (rows, columns); None keeps a whole axis.
        corner: A fixed (row, column) for the crop. Without augment it is (0, 0) by default.
        roll: True shifts the columns at random, with augment. A number is a fixed shift.
        noise: Standard deviation of Gaussian noise on `x`, with augment, in normalised units.
        # Values
        stats: Z-score with these: the result of `headrace.statistics`, a folder with
            global_means.npy and global_stds.npy, an anemoi store, or two xarray data sets of
            means and standard deviations.
        fill_levels: Fill cells below the ground from the level before, as COSMO's loader does.
        fill_nan: Deliver this value in place of NaN, after normalising.
        mask_nan: Add `y_valid`, which is True where `y` was not NaN.
        dtype: "float32", "float16" or "bfloat16"; or "int16" for packed values as they are stored.
        layout: "CHW" or "HWC"; or "TCHW" or "THWC" for steps on an axis of their own.
        # Channels appended to x
        grid: Add position channels: "linear" (2) or "sinusoidal" (4).
        orography: A file with one field, added to `x` as it is.
        zenith: Add the cosine of the solar zenith angle at each input frame's time.
        # Reading the files
        select: A coordinate value for each further axis, such as {"member": 0, "step": "6h"}.
            "all" or a list of members makes each a trajectory of its own.
        channel_names: Names for the channels of an array (time, channel, row, column).
        time_axis: The axis or coordinate along which steps run, if it is not recognised.
        join_files: Let samples cross files that have no time coordinate.
        duplicates: For a time found twice: "error", or keep the "first" or the "last".
        max_gap: Take steps up to this far apart, such as "11d", as neighbours, however uneven.
        step_hours: Spacing of the steps in files that are named by year and have no times.
        valid_range: Take values outside a variable's stated valid range as missing.
        mmap: Map large uncompressed arrays into memory. False copies them, which is slower but
            survives a file that is cut short in mid-read.
    """
    check_switches(join_files=join_files, fill_levels=fill_levels, mask_nan=mask_nan)
    check_switches(valid_range=valid_range, mmap=mmap)
    check_choice("duplicates", duplicates, ("error", "first", "last"))
    check_number("step_hours", step_hours, 1 / 3600)
    refuse_dicts(channel_names=channel_names)
    channels = ChannelChoice(variables, targets, levels, constants, forcings)
    gap = None if max_gap is None else parse_duration("max_gap", str(max_gap))
    nan = math.nan if fill_nan is None else check_number("fill_nan", fill_nan)
    axes, dtype = StepLayout.named(layout), check_dtype(dtype, (*FLOAT_DTYPES, "int16"))
    is_masked = valid_range is None or bool(valid_range)
    options = WeatherOptions(
        reading=ParseOptions(
            dict(select or {}), channel_names, mmap, time_axis, is_masked, series=channels.series
        ),
        channels=channels,
        horizon=Horizon(input_steps, target_steps, stride, lead, differences),
        every=every,
        timing=Timing(start, end, join_files, duplicates, step_hours, gap),
        target_path=target_path,
        precipitation=Precipitation(precipitation, precipitation_eps, precipitation_offset),
        region=Region(latitude, longitude, latitude_order, drop_pole, thin),
        cropping=Cropping(augment, crop, corner, roll, noise),
        extras=Extras(grid, orography, zenith),
        values=Values(stats, target_stats, fill_levels, nan),
        output=SampleFormat(dtype, axes.channels_last, axes.has_step_axis, bool(mask_nan)),
    )
    _refuse_conflicts(options)
    return assemble(path, options)


def _refuse_conflicts(options: WeatherOptions) -> None:
    horizon, channels, values = options.horizon, options.channels, options.values
    horizon.check(options.target_path, values.target_stats)
    is_rain = options.precipitation.path is not None
    others = {
        "targets": channels.targets is not None,
        "target_path": options.target_path is not None,
        "differences": horizon.differences,
    }
    if is_rain and (given := [name for name, is_on in others.items() if is_on]):
        raise ValueError(f"precipitation is the target, so leave {given[0]} out.")
    floats = {
        "noise": options.cropping.noise,
        "grid, orography or zenith": options.extras,
        "precipitation": is_rain,
        "fill_levels": values.fill_levels,
        "fill_nan": not math.isnan(values.nan),
        "mask_nan": options.output.mask_nan,
        "differences": horizon.differences,
        "constants": channels.constants,
        "forcings": channels.forcings,
    }
    if options.output.is_packed and (given := [name for name, is_on in floats.items() if is_on]):
        raise ValueError(
            f"dtype='int16' delivers stored values, so it cannot go with {listing(given)}."
        )
    if options.output.has_step_axis and options.extras:
        raise ValueError(
            "grid, orography and zenith append channels that belong to no step, so they cannot go "
            "with a layout that has a step axis. Use constants and forcings=['cos_zenith']."
        )
