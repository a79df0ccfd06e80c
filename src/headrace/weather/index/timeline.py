"""The steps of a data set in time order, with its gaps, and the samples that they allow."""

from __future__ import annotations

import dataclasses
import functools
import numbers
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.base.checks import check_int
from headrace.base.errors import DataError, MismatchError, listing
from headrace.base.types import Array
from headrace.grids.forecast import Horizon
from headrace.grids.windows import RUN_GAP, Windows, run_ticks
from headrace.weather.formats import times
from headrace.weather.index.tracks import Track, file_lengths, require_one_calendar

_SHORTEST_MONTH = 28 * times.DAY
# A whole number this close to the data's years is a year.
_YEARS_AROUND = 200
_UNBOUNDED = 2**62
# A distance of more than this many usual steps has a step missing in it.
_LONGEST_STEP = 1.5


@dataclasses.dataclass(frozen=True)
class Timing:
    """The options that decide which steps there are. See `open`."""

    start: Any = None
    end: Any = None
    join_files: bool = False
    duplicates: str = "error"
    step_hours: float = 6
    max_gap: int | None = None


class TimeAxis(NamedTuple):
    """When each step is.

    Attributes:
        times: int64 (steps,), in seconds, or step numbers if `calendar` is None.
        ticks: int64 (steps,), as `Windows` takes them.
    """

    times: Array
    ticks: Array
    calendar: str | None

    def label(self, step: int) -> str:
        """A step's time as text."""
        return _format(int(self.times[step]), self.calendar)


class Timeline:
    """The steps at which all input channels or all target channels are stored.

    Args:
        forcings: Tracks that a sample needs at all its steps. They add no step of their own.
        reach: For targets from other files: how many steps they lie after the newest input at
            most. Those that no sample can reach are left out.

    Attributes:
        inputs, targets, forcings: The tracks, cut to the time range.
        moments: int64 (steps,), by which `Track.locate` finds each step.
        axis: The time of each step.
        step_seconds: The spacing of the steps, or None if it is unknown or is in months.
    """

    def __init__(
        self,
        inputs: Sequence[Track],
        targets: Sequence[Track],
        timing: Timing,
        forcings: Sequence[Track] = (),
        reach: int | None = None,
    ) -> None:
        timed = [track for track in (*inputs, *targets, *forcings) if track.moments is not None]
        if not timed:
            raise DataError("None of the chosen channels changes with time.", inputs[0].path())
        require_one_calendar([(track.calendar, track.path()) for track in timed])
        self.path = timed[0].path()
        self.calendar = timed[0].calendar
        self.is_dated = self.calendar is not None
        self.step_seconds: int | None = None
        self._max_gap = timing.max_gap
        if self._max_gap is not None and not self.is_dated:
            raise MismatchError("max_gap needs times, which the files do not have.", self.path)
        if self.is_dated:
            stored = np.unique(np.concatenate([t.moments for t in timed if t.moments is not None]))
            all_times = stored
        else:
            stored, all_times, all_ticks = self._number_steps(timed, timing)
        self._whole_range = all_times[[0, -1]]
        first, last = (
            self._period("start", timing.start).first,
            self._period("end", timing.end).last,
        )
        in_range = stored[(all_times >= first) & (all_times <= last)]
        self.inputs = [_within(track, in_range, timing) for track in inputs]
        self.targets = [_within(track, in_range, timing) for track in targets]
        with_inputs, with_targets = _common(self.inputs, in_range), _common(self.targets, in_range)
        self.forcings = [_within(track, in_range, timing) for track in forcings]
        with_forcings = _common(self.forcings, in_range)
        for role, tracks, found in (
            ("targets", targets if reach is not None else (), with_targets),
            ("forcings", forcings, with_forcings),
        ):
            if tracks and len(with_inputs):
                self._require_common_time(role, tracks[0], found, with_inputs)
        self.moments = np.union1d(with_inputs, with_targets) if targets else with_inputs
        if self.is_dated:
            self.moments, ticks = self._lattice(with_inputs)
            if reach is not None and len(with_inputs):
                first, last = ticks[np.isin(self.moments, with_inputs)][[0, -1]]
                is_near = (first <= ticks) & (ticks <= last + reach)
                self.moments, ticks = self.moments[is_near], ticks[is_near] - first
            self.axis = TimeAxis(self.moments, ticks, self.calendar)
        else:
            self.axis = TimeAxis(all_times[self.moments], all_ticks[self.moments], self.calendar)
        self.has_inputs = np.isin(self.moments, with_inputs)
        self._has_targets = np.isin(self.moments, with_targets)
        self._has_forcings = np.isin(self.moments, with_forcings)
        own = [t for t in (*self.inputs, *self.targets) if t.archive is inputs[0].archive]
        self._beyond = _beyond(own, self.moments)

    def windows(self, horizon: Horizon, every: int | str) -> tuple[Windows, int]:
        """The samples, anchored at their newest input, and how many are lost to gaps."""
        offsets, forced = horizon.offsets, self._has_forcings
        usable = [self.has_inputs & forced] * horizon.input_steps
        if horizon.differences:
            usable[-1] = usable[-1] & self._has_targets
        usable += [self._has_targets & forced] * horizon.target_steps
        period, places = self._thinning(every)
        anchors = places % period == 0
        if isinstance(every, str):
            anchors = self.axis.times % times.parse_duration("every", every) == 0
            if len(anchors) and not anchors.any():
                raise MismatchError(
                    f"every={every!r} counts from midnight UTC, and no step falls on such a time: "
                    f"{self.describe()}. Give a number of steps, as in every={period}.",
                    self.path,
                )
        windows = Windows(self.axis.ticks, offsets, usable=usable, anchors=anchors)
        if not len(windows):
            raise MismatchError(
                f"There are no samples. One needs {offsets[-1] - offsets[0] + 1} steps in a row, "
                f"and {self.describe()}. Widen the time range, add files, or lower input_steps, "
                "target_steps, lead or stride."
                + ("" if forced.all() else " The forcings' times lack some of those steps.")
                + (
                    self._uneven_advice()
                    if self.is_dated
                    else " join_files=True lets samples cross files."
                ),
                self.path,
            )
        if not self.is_dated:
            return windows, len(Windows(self.axis.ticks, offsets, anchors=anchors)) - len(windows)
        lost = self._lost_beyond() // period
        if len(self._run_starts()) > 1 or self._max_gap is not None:
            return windows, lost + self._lost_unevenly(offsets, anchors, period, windows)
        first, last = int(places[0]) - offsets[0], int(places[-1]) - offsets[-1]
        return windows, lost + max(0, last // period - (first - 1) // period) - len(windows)

    def why_left_out(self) -> str:
        """The gaps that cost samples and any remedy, as sentences."""
        gaps = self.gaps()
        causes = [f"Gaps: {listing(gaps, 3)}."] if gaps else []
        if not gaps or len(self._beyond):
            causes.append("The channels cover different times.")
        return " ".join(causes) + self._uneven_advice()

    def describe(self) -> str:
        """The number of steps and their range, as a clause."""
        if not len(self.moments):
            first, last = (_format(time, self.calendar) for time in self._whole_range.tolist())
            return (
                f"no step has all the channels in that range; the data runs from {first} to {last}"
            )
        spacing = f", {times.format_duration(self.step_seconds)} apart" if self.step_seconds else ""
        first, last = self.axis.label(0), self.axis.label(-1)
        return f"there are {len(self.moments):,} from {first} to {last}{spacing}"

    def gaps(self) -> list[str]:
        """Each break in time, as text."""
        present, label = np.flatnonzero(self.has_inputs), self.axis.label
        breaks = np.flatnonzero(self.is_dated & (np.diff(self.axis.ticks[present]) > 1))
        return [f"{label(present[i])} to {label(present[i + 1])}" for i in breaks]

    def _require_common_time(self, role: str, track: Track, own: Array, inputs: Array) -> None:
        if np.isin(own, inputs).any():
            return
        calendar = self.calendar if self.is_dated else None
        ranges = [
            " to ".join(_format(time, calendar) for time in found[[0, -1]].tolist())
            if len(found)
            else "no time in this range"
            for found in (own, inputs)
        ]
        raise MismatchError(
            f"The {role} and the inputs have no time in common: they cover {ranges[0]}, and the "
            f"inputs {ranges[1]}. Steps are matched by time, and none is interpolated.",
            track.path(),
        )

    def _usual_step(self) -> int:
        """The median distance between steps, in seconds."""
        distances = np.sort(np.diff(self.moments))
        return int(distances[(len(distances) - 1) // 2]) if len(distances) else 1

    def _lost_beyond(self) -> int:
        """How many more steps there would be at the ends, if all channels lasted as long."""
        if self.step_seconds is None:
            return len(self._beyond)
        return int(((self._beyond - self.moments[0]) % self.step_seconds == 0).sum())

    def _lost_unevenly(self, offsets: list[int], anchors: Array, period: int, kept: Windows) -> int:
        """The samples lost where distances are no whole steps; each counts as the nearest."""
        distances = np.maximum(np.rint(np.diff(self.moments) / self._usual_step()), 1)
        distances[np.diff(self.axis.ticks) == 1] = 1
        ticks = np.concatenate([[0], np.cumsum(distances)]).astype(np.int64)
        inside = (ticks >= -offsets[0]) & (ticks <= ticks[-1] - offsets[-1])
        missing = max(0, int(ticks[-1]) + 1 - offsets[-1] + offsets[0]) - int(inside.sum())
        inside[kept.anchors] = False
        return int((inside & anchors).sum()) + missing // period

    def _uneven_advice(self) -> str:
        """The `max_gap` that joins the steps which are about as far apart as most, if any would."""
        distances = np.diff(self.moments)
        is_near = distances <= _LONGEST_STEP * self._usual_step()
        if not (is_near & (np.diff(self.axis.ticks) > 1)).any():
            return ""
        longest = times.format_duration(int(distances[is_near].max()))
        return f" The steps are unevenly spaced: max_gap={longest!r} makes them neighbours."

    def _number_steps(self, tracks: list[Track], timing: Timing) -> tuple[Array, Array, Array]:
        """The moments, times and ticks of files that have no time coordinate."""
        first = tracks[0]
        inputs, lengths = file_lengths(first)
        moments = np.arange(lengths.sum())
        for other in tracks:
            if other.archive is first.archive and not np.array_equal(
                file_lengths(other)[1], lengths
            ):
                raise DataError(
                    f"It has no time coordinate, and its steps cannot be matched with those of "
                    f"{first.path()}. Give each variable files of the same lengths.",
                    other.path(),
                )
        ticks = moments if timing.join_files else run_ticks(lengths)
        names = [os.path.basename(first.archive.inputs[i].path).partition(".")[0] for i in inputs]
        if not all(len(name) == 4 and name.isdecimal() and int(name) for name in names):
            return moments, moments, ticks
        step = round(timing.step_hours * times.HOUR)
        years = [times.period("year", name, "standard") for name in names]
        dates = [start + step * np.arange(n) for (start, _), n in zip(years, lengths, strict=True)]
        if any(own[-1] > end for own, (_, end) in zip(dates, years, strict=True)):
            return moments, moments, ticks
        self.calendar, self.step_seconds = "standard", step
        return moments, np.concatenate(dates), ticks

    def _lattice(self, with_inputs: Array) -> tuple[Array, Array]:
        """The moments that lie whole steps from the inputs' own, and their ticks."""
        assert self.calendar is not None
        moments = self.moments
        spaced = with_inputs if len(with_inputs) > 1 else moments
        if len(spaced) < 2:
            return moments, np.zeros(len(moments), np.int64)
        if self._max_gap is not None:
            # Targets may lie past the inputs' ends, but not between their steps.
            moments = moments[np.isin(moments, spaced) | (moments > spaced[-1])]
            apart = np.where(np.diff(moments) <= self._max_gap, 1, RUN_GAP)
            return moments, np.concatenate([[0], np.cumsum(apart)])
        step = int(np.diff(spaced).min())
        if step >= _SHORTEST_MONTH and (np.diff(spaced) % step).any():
            months = times.month_numbers(moments, self.calendar)
            if np.diff(months).all():
                return moments, _ticks(months, int(np.diff(months[np.isin(moments, spaced)]).min()))
        self.step_seconds = step
        before = spaced[np.maximum(np.searchsorted(spaced, moments, side="right") - 1, 0)]
        moments = moments[(moments - before) % step == 0]
        return moments, _ticks(moments, step)

    def _period(self, name: str, value: Any) -> times.Period:
        """The times that the option `start` or `end` stands for."""
        if value is None:
            return times.Period(-_UNBOUNDED, _UNBOUNDED)
        is_number = isinstance(value, numbers.Integral) or str(value).isdecimal()
        if self.calendar is None:
            if is_number:
                return times.Period(int(value), int(value))
            raise MismatchError(
                f"The files have no time coordinate, so {name} must be a step number; got "
                f"{value!r}. Files named by year are dated if step_hours fits their length.",
                self.path,
            )
        if is_number:
            first, last = (date.year for date in times.to_date(self._whole_range, self.calendar))
            if not first - _YEARS_AROUND <= int(value) <= last + _YEARS_AROUND:
                raise MismatchError(
                    f"{name} takes a date, and the data runs from {first} to {last}; got {value}.",
                    self.path,
                )
        return times.period(name, value, self.calendar)

    def _run_starts(self) -> Array:
        """The first step of each stretch that no sample could leave, even with no gaps."""
        return np.flatnonzero(np.diff(self.axis.ticks, prepend=-_UNBOUNDED) >= RUN_GAP)

    def _thinning(self, every: int | str) -> tuple[int, Array]:
        """A period, and a count for each step that is a multiple of it at the anchors."""
        if not isinstance(every, str):
            starts, ticks = self._run_starts(), self.axis.ticks
            origins = np.repeat(ticks[starts], np.diff(starts, append=len(ticks)))
            return check_int("every", every, 1), ticks - origins
        seconds, spacing = times.parse_duration("every", every), self.step_seconds
        if self._max_gap is not None:
            return max(1, seconds // self._usual_step()), self.axis.ticks
        if spacing is None or seconds % spacing:
            known = "unknown" if spacing is None else times.format_duration(spacing)
            raise MismatchError(
                f"every={every!r} must be a multiple of the data's step ({known}).", self.path
            )
        return seconds // spacing, self.axis.times // spacing


def _format(time: int, calendar: str | None) -> str:
    return f"step {time}" if calendar is None else times.format_time(time, calendar)


def _within(track: Track, moments: Array, timing: Timing) -> Track:
    if track.moments is None:
        return track
    return track.only(np.isin(track.moments, moments)).without_duplicates(timing.duplicates)


def _common(tracks: Sequence[Track], moments: Array) -> Array:
    timed = [track.moments for track in tracks if track.moments is not None]
    return functools.reduce(np.intersect1d, timed, moments)


def _beyond(tracks: Sequence[Track], moments: Array) -> Array:
    """What some tracks hold before the first of `moments`, or after the last."""
    if not len(moments):
        return moments
    held = np.concatenate([moments[:0], *(t.moments for t in tracks if t.moments is not None)])
    return np.unique(held[(held < moments[0]) | (held > moments[-1])])


def _ticks(values: Array, step: int) -> Array:
    """Counts steps; a distance that is no whole number of them starts a new run."""
    whole, rest = np.divmod(np.diff(values), step)
    return np.concatenate([[0], np.cumsum(np.where(rest == 0, whole, RUN_GAP))])
