"""For each channel, the file and the index in it at which each moment is stored.

A *moment* is a time in seconds, or, where the files have no time coordinate, a step number
counted across them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from headrace.base.errors import DataError
from headrace.base.types import Array
from headrace.grids.windows import MOST_STEPS
from headrace.weather.formats.times import format_time
from headrace.weather.formats.variable import Channel
from headrace.weather.index.archive import Holding, WeatherArchive


class Location(NamedTuple):
    """The number of an archive's input, and an index along the time axis there."""

    input: int
    row: int


@dataclasses.dataclass(frozen=True, eq=False)
class Track:
    """The stored steps of channels that lie in the same files.

    Attributes:
        moments: int64 (n,), rising. Constant channels have None, and one location.
        inputs, rows: Integers (n,), each moment's `Location`.
        calendar: The calendar of the moments, or None without a time coordinate.
    """

    archive: WeatherArchive
    channels: frozenset[Channel]
    moments: Array | None
    inputs: Array
    rows: Array
    calendar: str | None = None

    def locate(self, moment: int) -> Location:
        """Where a moment that the track has is stored."""
        entry = 0 if self.moments is None else self.moments.searchsorted(moment)
        return Location(int(self.inputs[entry]), int(self.rows[entry]))

    def has(self, moment: int) -> bool:
        """Whether the moment is stored."""
        if self.moments is None:
            return True
        entry = self.moments.searchsorted(moment)
        return bool(entry < len(self.moments) and self.moments[entry] == moment)

    def path(self, entry: int = 0) -> str:
        """The file of one entry."""
        return self.archive.inputs[int(self.inputs[entry])].path

    def only(self, entries: Array) -> Track:
        """The track with some of its entries, chosen by a mask or by positions."""
        assert self.moments is not None
        return dataclasses.replace(
            self,
            moments=self.moments[entries],
            inputs=self.inputs[entries],
            rows=self.rows[entries],
        )

    def held(self) -> Track:
        """The track in which the first entry serves at all times."""
        return Track(self.archive, self.channels, None, self.inputs[:1], self.rows[:1])

    def without_duplicates(self, keep: str) -> Track:
        """Keep the "first" or "last" entry of a time that is stored twice, or raise an "error"."""
        assert self.moments is not None
        repeats = np.flatnonzero(np.diff(self.moments) == 0)
        if len(repeats) and keep == "error":
            entry = int(repeats[0])
            name = min(channel.name for channel in self.channels)
            raise DataError(
                f"The time {format_time(self.moments[entry], self.calendar or 'standard')} of "
                f"{name!r} is found twice: here and in {self.path(entry + 1)}. Remove one, or pass "
                "duplicates='first' or duplicates='last' to say which to keep. For forecasts that "
                "overlap, choose a lead time, as in select={'step': 6}.",
                self.path(entry),
            )
        return self.only(np.delete(np.arange(len(self.moments)), repeats + (keep == "first")))


def find_tracks(
    archive: WeatherArchive, channels: Iterable[Channel], *, repeat_static: bool = False
) -> list[Track]:
    """Tracks that cover `channels`. Their times are sorted, and may still repeat.

    With `repeat_static`, the one step of a static file serves at all times.
    """
    # Equal sets of channels are one object, so this is quick for any number of files.
    sets = {id(h.channels): frozenset(h.channels) for h in archive.holdings}
    together: dict[frozenset[int], list[Channel]] = {}
    for channel in dict.fromkeys(channels):
        found_in = frozenset(key for key, members in sets.items() if channel in members)
        together.setdefault(found_in, []).append(channel)
    return [
        _track(
            archive,
            members,
            [h for h in archive.holdings if id(h.channels) in found_in],
            repeat_static,
        )
        for found_in, members in together.items()
    ]


def file_lengths(track: Track) -> tuple[Array, Array]:
    """The inputs of a track without a time coordinate, in order, and the steps of each."""
    return np.unique(track.inputs, return_counts=True)


def require_one_calendar(found: Sequence[tuple[str | None, str]]) -> None:
    """Refuse (calendar, path) pairs that do not all count time in the same way."""

    def described(calendar: str | None) -> str:
        return "no time coordinate" if calendar is None else f"the {calendar} calendar"

    calendar, first = found[0]
    for other, path in found:
        if other != calendar:
            raise DataError(
                f"It has {described(other)}, but {first} has {described(calendar)}. "
                "Open them separately.",
                path,
            )


def _track(
    archive: WeatherArchive, channels: list[Channel], holdings: list[Holding], repeat_static: bool
) -> Track:
    timed = [holding for holding in holdings if holding.steps is not None]
    if not timed or (repeat_static and channels[0] in archive.static):
        inputs = np.array([holdings[0].input])
        return Track(archive, frozenset(channels), None, inputs, np.zeros(1, np.int64))
    require_one_calendar([(h.calendar, archive.inputs[h.input].path) for h in timed])
    lengths = [holding.steps or 0 for holding in timed]
    if not 0 < sum(lengths) <= MOST_STEPS:
        raise DataError(
            f"{channels[0].name!r} has {sum(lengths):,} steps; from 1 to {MOST_STEPS:,} are read.",
            archive.inputs[timed[0].input].path,
        )
    inputs = np.repeat(np.array([holding.input for holding in timed], np.int32), lengths)
    rows = np.concatenate([np.arange(length, dtype=np.int32) for length in lengths])
    times = [holding.times for holding in timed if holding.times is not None]
    moments = np.concatenate(times) if times else np.arange(len(rows))
    track = Track(archive, frozenset(channels), moments, inputs, rows, timed[0].calendar)
    starts = np.cumsum([0, *lengths])
    absent = [start + row for start, h in zip(starts, timed, strict=False) for row in h.absent]
    order = np.argsort(moments, kind="stable")
    return track.only(order[~np.isin(order, absent)])
