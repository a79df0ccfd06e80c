"""Event transforms that draw anew for each sample and epoch."""

from __future__ import annotations

import dataclasses
import math

import numpy as np
from numpy.random import Generator

from headrace.base.checks import check_choice, check_number
from headrace.base.kinds import stored_as
from headrace.base.types import Array
from headrace.events.formats.events import Sensor, copied, sorted_by_time
from headrace.events.transforms.base import EventTransform, check_window, cropped, moved, window

# The columns whose ranges a `Sensor` gives, in its order.
_SENSOR_AXES = ("x", "y", "p")


@stored_as("events.RandomCrop")
@dataclasses.dataclass(frozen=True)
class RandomCrop(EventTransform):
    """Keep a window of `size`, a side or (height, width), and move it to the origin.

    Examples:
        >>> events = {"t": [0, 10, 20, 30], "x": [0, 1, 2, 3], "y": [0, 0, 0, 0], "p": [1, 0, 1, 1]}
        >>> hr.events.RandomCrop((1, 2))(events, rng=0)["x"].tolist()
        [0, 1]
    """

    size: int | tuple[int, int]

    def __post_init__(self) -> None:
        check_window(self.size)

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        return cropped(events, *_random_box(sensor, *check_window(self.size), rng))

    def sensor_after(self, sensor: Sensor) -> Sensor:
        return Sensor(*check_window(self.size, sensor), sensor.channels)


@dataclasses.dataclass(frozen=True)
class _Sometimes(EventTransform):
    probability: float = 0.5

    def __post_init__(self) -> None:
        check_number("probability", self.probability, 0, 1)


@stored_as("events.RandomFlip", always=("probability", "axis"))
@dataclasses.dataclass(frozen=True)
class RandomFlip(_Sometimes):
    """With some probability, mirror the `axis` "x" (left to right) or "y"; "p" swaps ON and OFF.

    Examples:
        >>> events = {"t": [0, 10, 20, 30], "x": [0, 1, 2, 3], "y": [0, 0, 0, 0], "p": [1, 0, 1, 1]}
        >>> hr.events.RandomFlip(probability=1)(events, sensor_size=(10, 1))["x"].tolist()
        [9, 8, 7, 6]
    """

    axis: str = dataclasses.field(default="x", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("axis", self.axis, _SENSOR_AXES)

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        if rng.random() >= self.probability:
            return events
        changed = copied(events)
        changed[self.axis] = sensor[_SENSOR_AXES.index(self.axis)] - 1 - events[self.axis]
        return changed

    @property
    def _moves_scene(self) -> bool:
        return self.axis != "p"


@stored_as("events.RandomTimeReversal", always=("probability", "flip_polarities"))
@dataclasses.dataclass(frozen=True)
class RandomTimeReversal(_Sometimes):
    """With some probability, play the recording backwards from t = 0.

    Examples:
        >>> events = {"t": [0, 10, 20, 30], "x": [0, 1, 2, 3], "y": [0, 0, 0, 0], "p": [1, 0, 1, 1]}
        >>> hr.events.RandomTimeReversal(probability=1)(events)[["t", "x", "p"]].tolist()
        [(0, 3, 0), (10, 2, 0), (20, 1, 1), (30, 0, 0)]
    """

    flip_polarities: bool = True

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        if rng.random() >= self.probability or not len(events):
            return events
        changed = events.take(np.arange(len(events))[::-1])
        changed["t"] = events["t"].max() - changed["t"]
        if self.flip_polarities:
            changed["p"] = sensor.channels - 1 - changed["p"]
        return changed

    @property
    def _moves_scene(self) -> bool:
        return True

    def _start_after(self, before: Array, after: Array, start: int, length: int) -> int:
        return start if after is before else int(before["t"].max()) - (start + length - 1)


@dataclasses.dataclass(frozen=True)
class _Drop(EventTransform):
    ratio: float = 0.2

    def __post_init__(self) -> None:
        check_number("ratio", self.ratio, 0, 1)


@stored_as("events.DropEvent", always=("ratio",))
class DropEvent(_Drop):
    """Remove the share `ratio` of the events, chosen uniformly.

    Examples:
        >>> events = {"t": [0, 10, 20, 30], "x": [0, 1, 2, 3], "y": [0, 0, 0, 0], "p": [1, 0, 1, 1]}
        >>> len(hr.events.DropEvent(ratio=0.25)(events, rng=0))
        3
    """

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        keep = np.ones(len(events), bool)
        dropped = math.floor(self.ratio * len(events) + 0.5)
        keep[rng.choice(len(events), dropped, replace=False, shuffle=False)] = False
        return events.compress(keep)


@stored_as("events.DropEventByTime", always=("ratio",))
class DropEventByTime(_Drop):
    """Remove a span of time that is the share `ratio` of the recording's duration.

    Examples:
        >>> events = {"t": np.arange(101), "x": [0] * 101, "y": [0] * 101, "p": [1] * 101}
        >>> len(hr.events.DropEventByTime(ratio=0.2)(events, rng=0))
        81
    """

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        if not len(events):
            return events
        elapsed = events["t"] - events["t"].min()
        duration = int(elapsed.max())
        start = rng.random() * (1 - self.ratio) * duration
        return events.compress((elapsed < start) | (elapsed >= start + self.ratio * duration))


@stored_as("events.DropEventByArea", always=("ratio",))
class DropEventByArea(_Drop):
    """Remove a box whose sides are the share `ratio` of the sensor's.

    Examples:
        >>> y, x = np.divmod(np.arange(100), 10)
        >>> events = {"t": np.arange(100), "x": x, "y": y, "p": [1] * 100}
        >>> len(hr.events.DropEventByArea(ratio=0.5)(events, rng=0))
        75
    """

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        width, height = int(self.ratio * sensor.width), int(self.ratio * sensor.height)
        return events.compress(~window(events, *_random_box(sensor, width, height, rng)))


_EVENT_DROPS = (
    [DropEventByTime(tenths / 10) for tenths in range(1, 10)],
    [DropEventByArea(twentieths / 20) for twentieths in range(1, 6)],
    [DropEvent(tenths / 10) for tenths in range(1, 10)],
)


@stored_as("events.EventDrop")
@dataclasses.dataclass(frozen=True)
class EventDrop(EventTransform):
    """With equal odds: nothing, or a drop by time, by area or of single events, of random size.

    Examples:
        >>> folder = hr.sample_data("events/nmnist")
        >>> digits = hr.events.open(folder, dataset="nmnist", event_transform=hr.events.EventDrop())
        >>> digits[0]["frames"].shape
        (10, 2, 48, 48)
    """

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        kind = int(rng.integers(len(_EVENT_DROPS) + 1))
        if kind == len(_EVENT_DROPS):
            return events
        drops = _EVENT_DROPS[kind]
        return drops[int(rng.integers(len(drops)))].apply(events, sensor, rng)


@stored_as("events.TimeJitter")
@dataclasses.dataclass(frozen=True)
class TimeJitter(EventTransform):
    """Add Gaussian noise of `std` microseconds to t, truncate, drop t < 0, and sort by time.

    Examples:
        >>> events = {"t": [1000, 2000, 3000], "x": [0, 1, 2], "y": [0, 0, 0], "p": [1, 1, 1]}
        >>> hr.events.TimeJitter(std=100)(events, rng=0)["t"].tolist()
        [1012, 1986, 3064]
    """

    std: float

    def __post_init__(self) -> None:
        check_number("std", self.std, 0)

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        changed = copied(events)
        changed["t"] = events["t"] + rng.normal(0, self.std, len(events))
        return sorted_by_time(changed.compress(changed["t"] >= 0))


@stored_as("events.SpatialJitter", always=("var_x", "var_y", "sigma_xy"))
@dataclasses.dataclass(frozen=True)
class SpatialJitter(EventTransform):
    """Add Gaussian noise to x and y, truncate, and drop what falls off the sensor.

    Attributes:
        var_x, var_y, sigma_xy: The noise's variances and covariance, in square pixels.

    Examples:
        >>> events = {"t": [0, 10], "x": [30, 30], "y": [5, 5], "p": [1, 1]}
        >>> jitter = hr.events.SpatialJitter(var_x=100, var_y=0)
        >>> jitter(events, sensor_size=(64, 64), rng=0)[["x", "y"]].tolist()
        [(31, 5), (28, 5)]
    """

    var_x: float = 1.0
    var_y: float = 1.0
    sigma_xy: float = 0.0

    def __post_init__(self) -> None:
        most = math.sqrt(
            check_number("var_x", self.var_x, 0) * check_number("var_y", self.var_y, 0)
        )
        check_number("sigma_xy", self.sigma_xy, -most, most)

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        shared = self.sigma_xy / math.sqrt(self.var_x) if self.var_x else 0.0
        own = math.sqrt(max(0.0, self.var_y - shared**2))
        first, second = rng.standard_normal((2, len(events)))
        x = events["x"] + math.sqrt(self.var_x) * first
        y = events["y"] + shared * first + own * second
        return moved(events, x, y, (x > -1) & (x < sensor.width) & (y > -1) & (y < sensor.height))

    @property
    def _moves_scene(self) -> bool:
        return True


def _random_box(sensor: Sensor, width: int, height: int, rng: Generator) -> tuple[int, ...]:
    """(left, top, width, height), anywhere on the sensor."""
    left, top = rng.integers([sensor.width - width + 1, sensor.height - height + 1]).tolist()
    return left, top, width, height
