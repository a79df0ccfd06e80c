"""Event transforms that give the same result every time, so their frames are cached."""

from __future__ import annotations

import dataclasses
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from headrace.base.checks import check_number
from headrace.base.kinds import stored_as
from headrace.base.types import Array
from headrace.events.formats.events import Sensor, copied, place_of, time_of, words_of
from headrace.events.transforms.base import EventTransform, check_window, cropped, moved
from headrace.jit.decorators import lean_jit

_FIRST_SACCADE_END = 100_000
_SACCADE_MICROSECONDS = 105_000


class _Deterministic(EventTransform):
    random: ClassVar[bool] = False


@stored_as("events.Denoise")
@dataclasses.dataclass(frozen=True)
class Denoise(_Deterministic):
    """Keep an event if an edge neighbour fired less than `filter_time` microseconds before.

    As in tonic, a pixel that has not fired counts as having fired at t = 0.

    Examples:
        >>> events = {"t": [1000, 1010, 5000], "x": [0, 1, 2], "y": [0, 0, 0], "p": [1, 1, 1]}
        >>> hr.events.Denoise(100)(events)["t"].tolist()
        [1010]
    """

    filter_time: float

    def __post_init__(self) -> None:
        check_number("filter_time", self.filter_time, 0)

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        # A border that never fires spares the kernel four tests an event.
        last = np.full((sensor.height + 2, sensor.width + 2), np.iinfo(np.int64).min)
        last[1:-1, 1:-1] = 0
        keep = np.empty(len(events), bool)
        _has_neighbour(words_of(events), float(self.filter_time), last, keep)
        return events.compress(keep)


@stored_as("events.Refractory")
@dataclasses.dataclass(frozen=True)
class Refractory(_Deterministic):
    """Keep an event if more than `delta` microseconds have passed since the last at its pixel.

    Examples:
        >>> events = {"t": [10, 20, 500], "x": [0, 0, 0], "y": [0, 0, 0], "p": [1, 1, 1]}
        >>> hr.events.Refractory(100)(events)["t"].tolist()
        [10, 500]
    """

    delta: float

    def __post_init__(self) -> None:
        check_number("delta", self.delta, 0)

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        last = np.full((sensor.height, sensor.width), -float(self.delta))
        keep = np.empty(len(events), bool)
        _has_rested(words_of(events), float(self.delta), last, keep)
        return events.compress(keep)


@stored_as("events.HotPixels")
@dataclasses.dataclass(frozen=True)
class HotPixels(_Deterministic):
    """Remove the pixels that fire more than `frequency` times a second, in either polarity.

    The rate is taken from the sample's first event to its last.

    Examples:
        >>> events = {"t": [0, 10, 1_000_000], "x": [0, 0, 1], "y": [0, 0, 0], "p": [1, 0, 1]}
        >>> hr.events.HotPixels(frequency=1.5)(events)["x"].tolist()
        [1]
    """

    frequency: float

    def __post_init__(self) -> None:
        check_number("frequency", self.frequency, 0)

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        if not len(events):
            return events
        pixels = events["y"].astype(np.intp) * sensor.width + events["x"]
        most = self.frequency * int(np.ptp(events["t"])) * 1e-6
        return events.compress(np.bincount(pixels)[pixels] <= most)


@stored_as("events.Downsample", always=("spatial_factor", "time_factor"))
@dataclasses.dataclass(frozen=True)
class Downsample(_Deterministic):
    """Multiply x and y by `spatial_factor` and t by `time_factor`, and truncate.

    Examples:
        >>> events = {"t": [0, 10, 20, 30], "x": [0, 1, 2, 3], "y": [0, 0, 0, 0], "p": [1, 0, 1, 1]}
        >>> hr.events.Downsample(spatial_factor=0.5)(events)["x"].tolist()
        [0, 0, 1, 1]
    """

    spatial_factor: float = 1.0
    time_factor: float = 1.0

    def __post_init__(self) -> None:
        check_number("spatial_factor", self.spatial_factor, 0, 1)
        check_number("time_factor", self.time_factor, 0)

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        changed = copied(events)
        changed["t"] = events["t"] * np.float64(self.time_factor)
        for axis in "xy":
            changed[axis] = events[axis] * np.float64(self.spatial_factor)
        return changed

    def sensor_after(self, sensor: Sensor) -> Sensor:
        width, height = (int((side - 1) * self.spatial_factor) + 1 for side in sensor[:2])
        return Sensor(width, height, sensor.channels)

    @property
    def _moves_scene(self) -> bool:
        return self.spatial_factor != 1


@stored_as("events.CropTime", always=("min", "max"))
@dataclasses.dataclass(frozen=True)
class CropTime(_Deterministic):
    """Keep the events with `min` <= t <= `max`. None means no limit.

    Examples:
        >>> events = {"t": [0, 10, 20, 30], "x": [0, 1, 2, 3], "y": [0, 0, 0, 0], "p": [1, 0, 1, 1]}
        >>> hr.events.CropTime(min=10, max=20)(events)["t"].tolist()
        [10, 20]
    """

    min: float | None = None
    max: float | None = None

    def __post_init__(self) -> None:
        earliest = None if self.min is None else check_number("min", self.min)
        if self.max is not None:
            check_number("max", self.max, earliest)

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        earliest = -np.inf if self.min is None else self.min
        latest = np.inf if self.max is None else self.max
        return events.compress((events["t"] >= earliest) & (events["t"] <= latest))


@stored_as("events.CenterCrop")
@dataclasses.dataclass(frozen=True)
class CenterCrop(_Deterministic):
    """Keep the middle `size`, a side or (height, width), and move it to the origin.

    Examples:
        >>> events = {"t": [0, 10, 20, 30], "x": [0, 1, 2, 3], "y": [0, 0, 0, 0], "p": [1, 0, 1, 1]}
        >>> hr.events.CenterCrop((1, 2))(events)[["t", "x"]].tolist()
        [(10, 0), (20, 1)]
    """

    size: int | tuple[int, int]

    def __post_init__(self) -> None:
        check_window(self.size)

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        width, height = check_window(self.size)
        left, top = (sensor.width - width) // 2, (sensor.height - height) // 2
        return cropped(events, left, top, width, height)

    def sensor_after(self, sensor: Sensor) -> Sensor:
        return Sensor(*check_window(self.size, sensor), sensor.channels)


@stored_as("events.MergePolarities")
@dataclasses.dataclass(frozen=True)
class MergePolarities(_Deterministic):
    """Set every p to 0, so that frames have one channel.

    Examples:
        >>> events = {"t": [0, 10, 20, 30], "x": [0, 1, 2, 3], "y": [0, 0, 0, 0], "p": [1, 0, 1, 1]}
        >>> hr.events.MergePolarities()(events)["p"].tolist()
        [0, 0, 0, 0]
    """

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        changed = copied(events)
        changed["p"] = 0
        return changed

    def sensor_after(self, sensor: Sensor) -> Sensor:
        return sensor._replace(channels=1)


@stored_as("events.TimeAlignment")
@dataclasses.dataclass(frozen=True)
class TimeAlignment(_Deterministic):
    """Subtract the smallest t.

    Examples:
        >>> events = {"t": [500, 510, 520], "x": [0, 1, 2], "y": [0, 0, 0], "p": [1, 0, 1]}
        >>> hr.events.TimeAlignment()(events)["t"].tolist()
        [0, 10, 20]
    """

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        changed = copied(events)
        if len(events):
            changed["t"] -= events["t"].min()
        return changed

    def _start_after(self, before: Array, after: Array, start: int, length: int) -> int:
        return start - int(before["t"].min()) if len(before) else start


@stored_as("events.FirstSaccade")
@dataclasses.dataclass(frozen=True)
class FirstSaccade(_Deterministic):
    """Keep the first of N-MNIST's three camera movements: t < 100,000.

    Examples:
        >>> events = {"t": [50000, 150000], "x": [0, 1], "y": [0, 0], "p": [1, 1]}
        >>> hr.events.FirstSaccade()(events)["t"].tolist()
        [50000]
    """

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        return events.compress(events["t"] < _FIRST_SACCADE_END)


@stored_as("events.Stabilize")
@dataclasses.dataclass(frozen=True)
class Stabilize(_Deterministic):
    """Undo N-MNIST's three camera movements, and drop what then falls off the sensor.

    Examples:
        >>> events = {"t": [0, 210000], "x": [10, 10], "y": [10, 10], "p": [1, 1]}
        >>> hr.events.Stabilize()(events, sensor_size=(34, 34))[["x", "y"]].tolist()
        [(14, 12), (7, 12)]
    """

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        saccades = events["t"] / _SACCADE_MICROSECONDS
        across = np.where(saccades <= 2, 4 - 3.5 * saccades, 7 * saccades - 17)
        down = np.select([saccades <= 1, saccades <= 2], [2 - 7 * saccades, 7 * saccades - 12], 2)
        x, y = events["x"] + across, events["y"] + down
        inside = (x >= 0) & (x <= sensor.width - 1) & (y >= 0) & (y <= sensor.height - 1)
        return moved(events, np.rint(x), np.rint(y), inside)

    @property
    def _moves_scene(self) -> bool:
        return True


@lean_jit
def _has_neighbour(words: Array, filter_time: float, last: Array, keep: Array) -> None:
    for position in range(len(keep)):
        x, y, _ = place_of(words, position)
        time = time_of(words, position)
        latest = max(last[y + 1, x], last[y + 1, x + 2], last[y, x + 1], last[y + 2, x + 1])
        keep[position] = time < latest + filter_time
        last[y + 1, x + 1] = time


@lean_jit
def _has_rested(words: Array, delta: float, last: Array, keep: Array) -> None:
    for position in range(len(keep)):
        x, y, _ = place_of(words, position)
        time = time_of(words, position)
        keep[position] = time - last[y, x] > delta
        last[y, x] = time
