"""A precipitation target from files of its own, lined up with the input fields."""

from __future__ import annotations

import dataclasses
import os
from typing import Any

import numpy as np

from headrace.base.checks import check_int, check_number
from headrace.base.errors import DataError, listing
from headrace.weather.formats.find import Input, ParseOptions, find_inputs
from headrace.weather.formats.grid import HorizontalGrid
from headrace.weather.index.archive import WeatherArchive
from headrace.weather.index.channels import Catalogue
from headrace.weather.index.paired import stem_of
from headrace.weather.index.tracks import Track, file_lengths, find_tracks

_NAMES = ("tp", "total_precipitation", "pr", "TOT_PREC")


@dataclasses.dataclass(frozen=True)
class Precipitation:
    """The options `precipitation`, `precipitation_eps` and `precipitation_offset` of `open`."""

    path: Any
    eps: float
    offset: int

    def __post_init__(self) -> None:
        check_number("precipitation_eps", self.eps, float(np.finfo(np.float32).tiny))
        check_int("precipitation_offset", self.offset, 0)


def precipitation_track(
    path: Any, fields: Track, grid: HorizontalGrid, reading: ParseOptions, offset: int
) -> Track:
    """The track of the one precipitation channel, with moments that match those of `fields`.

    Args:
        offset: Without a time coordinate, how many steps the first file lacks at its start.
    """
    inputs = find_inputs(path)
    if fields.calendar is None:
        inputs = _namesakes(inputs, fields)
    archive = WeatherArchive(inputs, dataclasses.replace(reading, channel_names=None))
    stored = Catalogue(archive).over_time()
    channels = [channel for channel in stored if channel.name in _NAMES] or stored
    if len(channels) != 1:
        names = listing(channel.name for channel in stored)
        raise DataError(
            f"Expected one precipitation field, such as 'tp'; got {names}.", inputs[0].path
        )
    own = archive.common_grid(channels)
    if not own.matches(grid):
        raise DataError(f"Precipitation is on {own}, but the fields are on {grid}.", inputs[0].path)
    (track,) = find_tracks(archive, channels)
    if track.calendar is not None or fields.calendar is not None:
        if offset:
            raise ValueError("precipitation_offset is only for files without a time coordinate.")
        return track
    expected = file_lengths(fields)[1]
    found = np.bincount(track.inputs, minlength=len(expected))
    for number, (steps, wanted) in enumerate(zip(found, expected, strict=True)):
        if steps + (offset if number == 0 else 0) != wanted:
            hint = f" If it lacks the first ones, pass precipitation_offset={wanted - steps}."
            raise DataError(
                f"It has {steps} steps and the fields of that name have {wanted}."
                + (hint if number == 0 and steps <= wanted else ""),
                inputs[number].path,
            )
    return dataclasses.replace(track, moments=np.arange(found.sum()) + offset)


def _namesakes(inputs: list[Input], fields: Track) -> list[Input]:
    """For each file of the fields, the precipitation file with the same name."""
    wanted = [fields.archive.inputs[number].path for number in file_lengths(fields)[0]]
    if len(wanted) == len(inputs) == 1:
        return inputs
    matched = []
    for path in wanted:
        same = [item for item in inputs if stem_of(item.path) == stem_of(path)]
        if len(same) != 1:
            names = listing(os.path.basename(item.path) for item in inputs)
            raise DataError(
                f"Expected one precipitation file of this name; there are {names}.", path
            )
        matched += same
    return matched
