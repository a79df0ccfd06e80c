"""Targets in files of their own, lined up with the inputs."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence

import numpy as np

from headrace.base.errors import MismatchError
from headrace.weather.formats.find import Input, ParseOptions
from headrace.weather.index.archive import WeatherArchive
from headrace.weather.index.tracks import Track, file_lengths


def target_archive(inputs: Sequence[Input], reading: ParseOptions) -> WeatherArchive:
    """The targets' files. `channel_names` applies only if they have as many unnamed channels."""
    reading = dataclasses.replace(reading, series=(), grib_names=None)
    archive = WeatherArchive(inputs, dataclasses.replace(reading, channel_names=None))
    names = reading.channel_names
    if names is not None and len(names) == len(archive.channels):
        return WeatherArchive(inputs, reading)
    return archive


def lined_up(track: Track, fields: Track) -> Track:
    """A track of targets with the moments of `fields`.

    Where neither has a time coordinate, a file holds the steps of the inputs' file of its name.
    """
    if track.moments is None or track.calendar is not None or fields.calendar is not None:
        return track
    (numbers, lengths), (own, own_lengths) = file_lengths(fields), file_lengths(track)
    stems = [stem_of(fields.archive.inputs[number].path) for number in numbers]
    starts = np.full(len(track.archive.inputs), -1)
    for number, length in zip(own, own_lengths, strict=True):
        path = track.archive.inputs[number].path
        stem = stems[0] if len(stems) == len(own) == 1 else stem_of(path)
        if stem in stems:
            position = stems.index(stem)
            if stems.count(stem) > 1 or length != lengths[position]:
                raise MismatchError(
                    f"It has no time coordinate, so its {length} steps need one file of inputs of "
                    f"that name and length; found {stems.count(stem)}, of {lengths[position]}.",
                    path,
                )
            starts[number] = lengths[:position].sum()
    moments, entries = starts[track.inputs] + track.rows, np.flatnonzero(starts[track.inputs] >= 0)
    if not len(entries):
        raise MismatchError(
            "The targets and the inputs have no time in common: neither has a time coordinate, and "
            "no two of their files have the same name.",
            track.path(),
        )
    in_order = entries[np.argsort(moments[entries], kind="stable")]
    return dataclasses.replace(track, moments=moments).only(in_order)


def stem_of(path: str) -> str:
    """A file's name without its ending."""
    return os.path.splitext(os.path.basename(path))[0]
