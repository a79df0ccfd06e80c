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
from headrace.weather.formats.times import duration_text, parse_duration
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
    levels: Sequence[float] | float | None = None,
    constants: Sequence[str | tuple[str, float]] | str | None = None,
    forcings: Sequence[str | int | tuple[str, float]] | str | None = None,
    # Steps
    input_steps: int = 1,
    target_steps: int = 1,
    stride: int = 1,
    lead: int = 1,
    differences: bool = False,
    every: int | str | datetime.timedelta = 1,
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
    max_gap: str | datetime.timedelta | None = None,
    step_hours: float = 6,
    valid_range: bool = True,
    mmap: bool = True,
) -> WeatherSource:
    """Open gridded weather or climate data as forecast samples.

    Only the files' headers are read here. Each sample has these fields:

    - `x` is (`input_steps` × channels, rows, columns), with the oldest step first.
    - `y` is (`target_steps` × channels, rows, columns).
    - `time` is that of the newest input, as int64 seconds since 1970 in the data's calendar.

    A grid that is a list of cells has one axis in place of rows and columns. Options add the
    fields `constants`, `forcing`, `y_valid` and `member`.

    Args:
        path: An HDF5, NetCDF or GRIB file, a Zarr store, a folder, a glob, an `xarray.Dataset`,
            or a list of those.

    Args: Channels
        variables: The input channels, in any order and with any repeats. Each is a name ("t", for
            every level), a name with a level ("t@850") or a position. By default, they are those
            that change with time.
        targets: The channels of `y`. By default, they are those of `x`.
        levels: The levels that a bare name stands for. By default, it stands for all, in stored
            order. Surface fields are unaffected, and a variable on other levels is an error.
        constants: Fields that never change. They are delivered once, as `constants`, and are in
            neither `x` nor `y`. The names sin_latitude, cos_latitude, sin_longitude and
            cos_longitude are computed.
        forcings: Channels that are delivered as `forcing`, at every input step and then at every
            target step. They may also be series over time alone, the computed constants,
            cos_zenith, sin_time_of_day, cos_time_of_day, sin_time_of_year or cos_time_of_year.

    Args: Steps
        input_steps: The number of steps in `x`.
        target_steps: The number of steps in `y`. With 0, there is no `y`.
        stride: The number of stored steps from one of a sample's steps to the next.
        lead: The number of strides from the newest input to the first target. 0 pairs equal times.
        differences: Make each step of `y` the change from the step before it. With `stats`, it is
            divided by the standard deviation of such changes.
        every: Keep a sample only at every so many steps, or if its newest input is at a multiple
            of a time such as "6h" since midnight UTC. It is an error if no step falls on one.
        start: The first time that any step may have, such as "2016" or "2016-03-01T06:00".
        end: The last such time. It is inclusive and as precise as it is written, so "2016" is the
            end of that year.

    Args: Targets from other files
        target_path: Files of targets, which are matched by time. They may lie on another grid.
        target_stats: The statistics that z-score those targets, in any form that `stats` takes.
        precipitation: FourCastNet's files of precipitation. `y` becomes log1p(value /
            precipitation_eps). They are matched by time, or else by file name.
        precipitation_eps: The divisor in that formula, in the files' units.
        precipitation_offset: The number of steps that the first file of precipitation lacks at
            its start, if the files have no times.

    Args: Cells
        latitude: Keep only the band (south, north), in degrees. On a rotated or projected grid, a
            region gives the box of rows and columns that encloses it.
        longitude: Keep only the band (west, east), in degrees. It may span the grid's seam.
        latitude_order: Deliver the rows in "ascending" or "descending" order, and not as stored.
        drop_pole: Cut 721 rows to 720; no other height is cut. By default, this is on only for
            FourCastNet's layout.
        thin: Keep every so many of those cells along each axis, from the first. Coordinates and
            area weights follow it. With `roll`, it must divide the number of columns.

    Args: Augmentation
        augment: Turn on the random roll, the random corner and the noise.
        crop: The delivered (rows, columns), or one size for both. None keeps a whole axis.
        corner: A fixed (row, column) for the crop. By default, it is drawn with `augment`, and is
            (0, 0) without.
        roll: True, with `augment`, shifts the columns to the right by a random number from 0 to
            one less than the width. A number is a fixed shift. The grid must circle the globe.
        noise: The standard deviation of Gaussian noise on all of `x`, in normalised units. It
            needs `augment`.

    Args: Values
        stats: Z-score the values with these: the result of `hr.statistics`, a folder with
            global_means.npy and global_stds.npy, an anemoi store, or a pair of xarray data sets of
            means and standard deviations. Without them, values are in physical units.
        fill_levels: Fill cells below the ground as COSMO's loader does: with the level before,
            times the ratio of the two levels' means. This is unstable where a mean is near zero,
            as for winds.
        fill_nan: Deliver this value, which is in normalised units, in place of NaN.
        mask_nan: Add the field `y_valid`, which is True where `y` was not NaN.
        dtype: "float32", "float16" or "bfloat16", or "int16" for packed values as they are stored.
        layout: "CHW" or "HWC", or "TCHW" or "THWC" for steps on an axis of their own. The last two
            do not go with channels that are appended to `x`.

    Args: Channels appended to x
        grid: Add FourCastNet's position channels. With a and b running from 0 to 1 across and
            down, "linear" adds 2a − 1 and 2b − 1, and "sinusoidal" adds sin 2πa, sin 2πb, cos 2πa
            and cos 2πb.
        orography: A file with one field, which is added as it is.
        zenith: Add the cosine of the solar zenith angle at each input step, which is negative at
            night. Model calendars get the season from the elapsed share of their year.

    Args: Reading the files
        select: A coordinate value for each further axis, such as {"member": 0, "step": "6h"}.
            "all" or a list of members makes each a trajectory of its own.
        channel_names: Names for the channels of an array of (time, channel, row, column).
        time_axis: The axis or coordinate along which the steps run, if it is not recognised.
        join_files: Let samples cross from one file to the next, if they have no time coordinate.
        duplicates: What to do with a time that is found twice: raise an "error", or keep the
            "first" or the "last".
        max_gap: Take steps up to this far apart, such as "11d", as neighbours, however uneven.
        step_hours: The hours between the steps of files that are named by year and have no times.
        valid_range: Take values outside a variable's stated valid range as missing, with a warning
            if there are any. Turn it off if the range is wrong.
        mmap: Map large uncompressed arrays into memory. False copies them, which is slower but
            survives a file that is cut short in mid-read.

    Returns:
        A source of those samples, which also knows its channels and its grid.

    Raises:
        ValueError: An option is wrong, or does not fit the files.
        DataError: A file is missing or damaged, or has a layout that cannot be read.

    Examples:
        >>> source = hr.weather.open(hr.sample_data("weather/era5"), variables=["t", "t2m"])
        >>> source.input_channels
        ('t@500', 't@850', 't2m')
        >>> len(source), source[0]["x"].shape
        (79, (3, 37, 72))
    """
    check_switches(join_files=join_files, fill_levels=fill_levels, mask_nan=mask_nan)
    check_switches(valid_range=valid_range, mmap=mmap)
    check_choice("duplicates", duplicates, ("error", "first", "last"))
    check_number("step_hours", step_hours, 1 / 3600)
    refuse_dicts(channel_names=channel_names)
    channels = ChannelChoice(variables, targets, levels, constants, forcings)
    gap = None if max_gap is None else parse_duration("max_gap", str(duration_text(max_gap)))
    nan = math.nan if fill_nan is None else check_number("fill_nan", fill_nan)
    axes, dtype = StepLayout.named(layout), check_dtype(dtype, (*FLOAT_DTYPES, "int16"))
    is_masked = valid_range is None or bool(valid_range)
    options = WeatherOptions(
        reading=ParseOptions(
            dict(select or {}), channel_names, mmap, time_axis, is_masked, series=channels.series
        ),
        channels=channels,
        horizon=Horizon(input_steps, target_steps, stride, lead, differences),
        every=duration_text(every),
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
