"""Which events go into which frame."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

from headrace.base.checks import check_int, check_number, check_switches
from headrace.base.errors import DataError, listing
from headrace.base.kinds import stored_as
from headrace.base.types import Array
from headrace.events.formats.events import first_from
from headrace.jit.decorators import lean_jit

MODES = ("n_time_bins", "time_window", "n_event_bins", "event_count")

# Edges are float64, which holds every microsecond of 285 years.
_LATEST_TIME = 2**53


class Slices(NamedTuple):
    """Slice k starts at `origin + k * stride`, in microseconds or in events."""

    number: int
    by_time: bool
    origin: float
    stride: float
    length: float
    last_runs_to_end: bool


@stored_as(
    "events.Slicing",
    always=(
        "n_time_bins",
        "time_window",
        "n_event_bins",
        "event_count",
        "overlap",
        "include_incomplete",
        "start_time",
        "end_time",
        "lossless",
    ),
)
@dataclasses.dataclass(frozen=True)
class Slicing:
    """One of tonic's four slicing modes; `to_frames` describes the attributes."""

    n_time_bins: int | None = None
    time_window: float | None = None
    n_event_bins: int | None = None
    event_count: int | None = None
    overlap: float = 0
    include_incomplete: bool = False
    start_time: int | None = None
    end_time: int | None = None
    lossless: bool = False

    def __post_init__(self) -> None:
        check_switches(include_incomplete=self.include_incomplete, lossless=self.lossless)
        given = [mode for mode in MODES if getattr(self, mode) is not None]
        if len(given) != 1:
            raise ValueError(f"Give exactly one of {listing(MODES)}; got {listing(given)}.")
        mode = given[0]
        check = check_number if mode == "time_window" else check_int
        size = check(mode, getattr(self, mode), 1)
        whole = 1 if mode.startswith("n_") else size
        overlap = (check_int if mode == "event_count" else check_number)("overlap", self.overlap)
        if overlap >= whole or (mode.startswith("n_") and overlap <= -1):
            allowed = "a fraction below 1" if mode.startswith("n_") else f"less than {mode}"
            raise ValueError(f"With {mode}, overlap must be {allowed}; got {overlap}.")
        for name in ("start_time", "end_time"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), -_LATEST_TIME, _LATEST_TIME)
                if mode != "time_window" or self.lossless:
                    raise ValueError(f"{name} goes only with time_window, and not with lossless.")
        if self.lossless and overlap:
            raise ValueError("lossless counts each event once, so it cannot go with overlap.")

    @property
    def fixed_number(self) -> int | None:
        """The number of slices, if it is the same for every recording."""
        return self.n_time_bins or self.n_event_bins

    def slices(self, words: Array) -> Slices:
        """The slices of events that are in time order."""
        count = len(words) // 2
        if self.n_event_bins is not None:
            length = math.floor(count // self.n_event_bins * (1 + self.overlap))
            stride = math.floor(length * (1 - self.overlap))
            if length and not stride:
                raise DataError(f"With {count} events, overlap={self.overlap} leaves no stride.")
            return self._slices(self.n_event_bins, False, 0, stride, length)
        if self.event_count is not None:
            length, stride = min(self.event_count, count), self.event_count - int(self.overlap)
            return self._slices(self._windows(count, length, stride), False, 0, stride, length)
        first, last = (int(words[0]), int(words[-2])) if count else (0, 0)
        if first < -_LATEST_TIME or last > _LATEST_TIME:
            raise DataError(f"Its times run from {first} to {last}; they should be microseconds.")
        if self.n_time_bins is not None:
            span = (last - first) // self.n_time_bins * (1 + self.overlap)
            return self._slices(self.n_time_bins, True, first, span * (1 - self.overlap), span)
        assert self.time_window is not None
        first = first if self.start_time is None else self.start_time
        last = last if self.end_time is None else self.end_time
        step = self.time_window - self.overlap
        number = self._windows(last - first, self.time_window, step)
        return self._slices(number, True, first, step, self.time_window)

    def _windows(self, total: float, length: float, stride: float) -> int:
        rounded = math.ceil if self.include_incomplete or self.lossless else math.floor
        return max(1, rounded((total - length) / stride) + 1)

    def _slices(
        self, number: int, by_time: bool, origin: float, stride: float, length: float
    ) -> Slices:
        edges = float(origin), float(stride), float(length)
        return Slices(int(number), by_time, *edges, bool(self.lossless))


@lean_jit(inline=True)
def slice_bounds(words: Array, slices: tuple[Any, ...], step: int) -> tuple[int, int]:
    """The position of a slice's first event, and that after its last. `slices` is a plain tuple."""
    number, by_time, origin, stride, length, last_runs_to_end = slices
    count = len(words) // 2
    edge = step * stride + origin
    if by_time:
        start, stop = first_from(words, edge), first_from(words, edge + length)
    else:
        start, stop = int(min(edge, count)), int(min(edge + length, count))
    return start, count if last_runs_to_end and step == number - 1 else stop
