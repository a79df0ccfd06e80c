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
    """Keep a window of `size`, a side or (height, width), and move it to the origin."""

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
    """With some probability, mirror the `axis` "x" (left to right) or "y"; "p" swaps ON and OFF."""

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
    """With some probability, play the recording backwards from t = 0."""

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
    """Remove the share `ratio` of the events, chosen uniformly."""

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        keep = np.ones(len(events), bool)
        dropped = math.floor(self.ratio * len(events) + 0.5)
        keep[rng.choice(len(events), dropped, replace=False, shuffle=False)] = False
        return events.compress(keep)


@stored_as("events.DropEventByTime", always=("ratio",))
class DropEventByTime(_Drop):
    """Remove a span of time that is the share `ratio` of the recording's duration."""

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        if not len(events):
            return events
        elapsed = events["t"] - events["t"].min()
        duration = int(elapsed.max())
        start = rng.random() * (1 - self.ratio) * duration
        return events.compress((elapsed < start) | (elapsed >= start + self.ratio * duration))


@stored_as("events.DropEventByArea", always=("ratio",))
class DropEventByArea(_Drop):
    """Remove a box whose sides are the share `ratio` of the sensor's."""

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
    """With equal odds: nothing, or a drop by time, by area or of single events, of random size."""

    def apply(self, events: Array, sensor: Sensor, rng: Generator) -> Array:
        kind = int(rng.integers(len(_EVENT_DROPS) + 1))
        if kind == len(_EVENT_DROPS):
            return events
        drops = _EVENT_DROPS[kind]
        return drops[int(rng.integers(len(drops)))].apply(events, sensor, rng)


@stored_as("events.TimeJitter")
@dataclasses.dataclass(frozen=True)
class TimeJitter(EventTransform):
    """Add Gaussian noise of `std` microseconds to t, truncate, drop t < 0, and sort by time."""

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
