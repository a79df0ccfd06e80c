"""The interface of event transforms."""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from headrace.base.blame import Blaming
from headrace.base.checks import check_ints
from headrace.base.errors import DataError
from headrace.base.fingerprint import callable_name, plain
from headrace.base.kinds import class_name, options_of, stored_as
from headrace.base.locks import user_code
from headrace.base.types import Array, Fingerprint
from headrace.events.formats.events import Sensor, as_events, checked, copied
from headrace.events.sample.frames import check_sensor, enclosing_sensor


class EventTransform(abc.ABC):
    """A change to one recording's events. Pass a list of these as `open`'s `event_transform`.

    Write your own as a frozen dataclass of its options, with an `apply`.

    Attributes:
        random: Whether it uses `rng`. Frames are cached only if no transform before them does.

    Examples:
        >>> class OnlyOn(hr.events.EventTransform):
        ...     random = False
        ...
        ...     def apply(self, events, sensor, rng):
        ...         return events[events["p"] == 1]
        >>> events = {"t": [0, 10, 20, 30], "x": [0, 1, 2, 3], "y": [0, 0, 0, 0], "p": [1, 0, 1, 1]}
        >>> OnlyOn()(events)["t"].tolist()
        [0, 20, 30]
    """

    random: ClassVar[bool] = True

    @property
    def _moves_scene(self) -> bool:
        """Whether it is known to take events away from their boxes, even on the same sensor."""
        return False

    def _start_after(self, before: Array, after: Array, start: int, length: int) -> int:
        """Where a window of `length` µs starts, once its events have been changed."""
        return start

    @abc.abstractmethod
    def apply(self, events: Array, sensor: Sensor, rng: np.random.Generator) -> Array:
        """The changed events. `events` is as `read` gives it, and must be left as it is.

        Args:
            sensor: (width, height, channels), which all of `events` fit.
            rng: The sample's own generator, new each epoch.
        """

    def sensor_after(self, sensor: Sensor) -> Sensor:
        """The sensor that the changed events fit. By default, the same."""
        return sensor

    def fingerprint(self) -> Fingerprint:
        """JSON values that change with its options. By default, its name and attributes."""
        return {"name": class_name(self), "options": plain(options_of(self))}

    def __call__(
        self,
        events: Any,
        sensor_size: Sequence[int] | None = None,
        rng: np.random.Generator | int | None = None,
    ) -> Array:
        """Apply it to anything with the columns t, x, y and p; returns a new array.

        Args:
            sensor_size: (width, height). By default, just large enough.
            rng: A generator or a seed. By default, draws differ on every call.
        """
        events = as_events(events)
        sensor = enclosing_sensor(events) if sensor_size is None else check_sensor(sensor_size)
        checked(events, sensor)
        self.sensor_after(sensor)
        changed = as_events(self.apply(events, sensor, np.random.default_rng(rng)))
        return copied(changed) if np.may_share_memory(changed, events) else changed


@stored_as("events.Function")
@dataclasses.dataclass(frozen=True)
class Function(EventTransform):
    """A user's `function(events)`. It may be random, and may change the array that it gets."""

    function: Callable[[Array], Any]

    def apply(self, events: Array, sensor: Sensor, rng: np.random.Generator) -> Array:
        return as_events(self.function(copied(events)))

    def fingerprint(self) -> Fingerprint:
        return {"name": callable_name(self.function)}


def is_ours(transform: EventTransform) -> bool:
    """Whether a transform runs no code of the user's."""
    is_function = isinstance(transform, Function)
    return not is_function and transform.apply.__module__.startswith("headrace.")


def applied(
    transform: EventTransform,
    events: Array,
    sensor: Sensor,
    after: Sensor,
    rng: np.random.Generator,
) -> Array:
    """A transform's result. The user's own run one at a time, and answer for what they return."""
    if isinstance(transform, Function):
        name, function = callable_name(transform.function), transform.function
        run = functools.partial(function, copied(events))
    elif is_ours(transform):
        return as_events(transform.apply(events, sensor, rng))
    else:
        name, run = (
            type(transform).__name__,
            functools.partial(transform.apply, events, sensor, rng),
        )
    with Blaming(f"{name} in event_transform"):
        # The result is copied under the lock too: it may be an array that the transform reuses.
        with user_code:
            result = run()
            changed = as_events(result)
            changed = copied(changed) if changed is result else changed
        try:
            checked(changed, after)
        except DataError:
            raise DataError(
                f"It returned events outside the sensor of {after.width} × {after.height} pixels "
                f"and {after.channels} polarities. Drop those, or subclass EventTransform and "
                "give it a sensor_after."
            ) from None
    return changed


def sensor_after(sensor: Sensor, transforms: Sequence[EventTransform]) -> Sensor:
    """The sensor that events fit after all of `transforms`."""
    for transform in transforms:
        sensor = Sensor(*transform.sensor_after(sensor))
    return sensor


def as_transforms(given: Any) -> tuple[EventTransform, ...]:
    """Accept None, a transform, a function of events, or a list of those."""
    items = given if isinstance(given, list | tuple) else [] if given is None else [given]
    for item in items:
        if not callable(item) or isinstance(item, type):
            raise ValueError(
                f"event_transform takes transforms such as Denoise(10_000), or functions of "
                f"events; got {item!r}."
            )
    return tuple(item if isinstance(item, EventTransform) else Function(item) for item in items)


def moved(events: Array, x: Array, y: Array, inside: Array) -> Array:
    """The events that the mask `inside` chooses, at the new coordinates, which are truncated."""
    changed = events.compress(inside)
    changed["x"], changed["y"] = x.compress(inside), y.compress(inside)
    return changed


def check_window(size: Any, sensor: Sensor | None = None) -> tuple[int, int]:
    """Accept a crop's side or (height, width) that fits the sensor; returns (width, height)."""
    height, width = check_ints("size", size, 2, 1)
    if sensor is not None and (width > sensor.width or height > sensor.height):
        raise ValueError(
            f"A crop {height} high and {width} wide does not fit the sensor, which is "
            f"{sensor.height} high and {sensor.width} wide. Crop less, or give a larger "
            "sensor_size."
        )
    return width, height


def window(events: Array, left: int, top: int, width: int, height: int) -> Array:
    """A mask of the events in a box."""
    x, y = events["x"], events["y"]
    inside: Array = (x >= left) & (x < left + width) & (y >= top) & (y < top + height)
    return inside


def cropped(events: Array, left: int, top: int, width: int, height: int) -> Array:
    """The events in a box, moved to the origin."""
    inside = window(events, left, top, width, height)
    return moved(events, events["x"] - left, events["y"] - top, inside)
