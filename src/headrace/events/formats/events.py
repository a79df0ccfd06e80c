"""Events in memory.

An event is 16 bytes. Kernels see an array of them as *words*: int64 (2n,), each event's time
followed by its x, y and p packed together.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from headrace.base.errors import DataError
from headrace.base.types import Array
from headrace.jit.decorators import holds_gil_when_brief, lean_jit
from headrace.jit.words import unsigned

# A wide p leaves no padding, whose bytes would differ from run to run.
EVENT = np.dtype([("t", "<i8"), ("x", "<i2"), ("y", "<i2"), ("p", "<i4")])
COLUMNS = ("t", "x", "y", "p")
LARGEST_COORDINATE = 2**15 - 1
LARGEST_SENSOR_SIDE = 4096

Allocate: TypeAlias = Callable[[int], Array]
"""Gives an uninitialised uint8 array of at least so many bytes."""


class Sensor(NamedTuple):
    """The pixels and polarities that events may have."""

    width: int
    height: int
    channels: int = 2


def new_bytes(size: int) -> Array:
    """The `Allocate` for memory that is handed to the user."""
    return np.empty(size, np.uint8)


class EventBuffer:
    """Collects what decoders write.

    Attributes:
        count: Events so far. A decoder adds to it after writing into `room`.
        allocate: Also gives decoders their temporary memory.
    """

    def __init__(self, capacity: int, allocate: Allocate = new_bytes) -> None:
        self.count = 0
        self.allocate = allocate
        self._words = allocate(capacity * EVENT.itemsize).view(np.int64)

    def room(self, events: int) -> Array:
        """The words after the last event: enough for `events` more, and maybe others."""
        used = 2 * self.count
        if used + 2 * events > len(self._words):
            capacity = max(self.count + events, 2 * self.count)
            words = self.allocate(capacity * EVENT.itemsize).view(np.int64)
            words[:used] = self._words[:used]
            self._words = words
        return self._words[used:]

    def events(self) -> Array:
        """What has been written, without a copy."""
        return self._words[: 2 * self.count].view(EVENT)


def words_of(events: Array) -> Array:
    """Contiguous `EVENT` records as words, without a copy."""
    return events.view(np.int64)


def as_events(events: Any) -> Array:
    """Anything with columns named t, x, y and p, as `EVENT` records; not copied if it is those."""
    if isinstance(events, np.ndarray) and events.dtype == EVENT and events.ndim == 1:
        return np.require(events, requirements=["C", "A", "W"])
    buffer = EventBuffer(0)
    write_columns(events, buffer)
    return buffer.events()


def write_columns(table: Any, buffer: EventBuffer) -> None:
    """Append a table's columns t, x, y and p. Fractions are truncated; any p above zero is ON."""
    try:
        t, x, y, p = columns = [np.asarray(table[name]) for name in COLUMNS]
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise DataError("Events need the named columns t, x, y and p.") from error
    if any(c.ndim != 1 or c.shape != t.shape or c.dtype.kind not in "biuf" for c in columns):
        found = ", ".join(f"{c.dtype}{list(c.shape)}" for c in columns)
        raise DataError(f"t, x, y and p must be equally long rows of numbers; they are {found}.")
    out = buffer.room(len(t))[: 2 * len(t)].view(EVENT)
    for name, column in (("t", t), ("x", x), ("y", y)):
        _require_fit(name, column)
        out[name] = column
    out["p"] = p > 0
    buffer.count += len(t)


def _require_fit(name: str, column: Array) -> None:
    if len(column) and not np.can_cast(column.dtype, EVENT[name]):
        limits = np.iinfo(EVENT[name])
        for value in (column.min().item(), column.max().item()):
            if not limits.min <= value <= limits.max:
                raise DataError(f"An event has {name} = {value}, which is NaN or out of range.")


# NumPy's `copy` and indexing move records field by field. Words, `take` and `compress` move them
# whole, which is several times faster.
def copied(events: Array) -> Array:
    """A copy of contiguous `EVENT` records."""
    return words_of(events).copy().view(EVENT)


def sorted_by_time(events: Array) -> Array:
    """A copy in time order, with ties left in the order that they had."""
    return events.take(np.argsort(events["t"], kind="stable"))


def checked(events: Array, sensor: Sensor) -> bool:
    """Refuse events that `sensor` cannot have made; returns whether they are in time order."""
    in_order, fit = _survey(words_of(events), *sensor)
    if not fit:
        outside = np.zeros(len(events), bool)
        for name, size in zip("xyp", sensor, strict=True):
            outside |= (events[name] < 0) | (events[name] >= size)
        position = int(outside.argmax())
        _, x, y, p = events[position].item()
        raise DataError(
            f"Event {position:,} has x = {x}, y = {y} and p = {p}, outside the sensor of "
            f"{sensor.width} × {sensor.height} pixels. Check dataset and sensor_size."
        )
    return in_order


@lean_jit(inline=True)
def put(words: Array, position: Any, t: Any, x: Any, y: Any, p: Any) -> None:
    """Write an event whose x, y and p are not negative."""
    words[unsigned(2 * position)] = t
    words[unsigned(2 * position + 1)] = x | (y << 16) | (p << 32)


@lean_jit(inline=True)
def time_of(words: Array, position: Any) -> Any:
    """An event's t."""
    return words[unsigned(2 * position)]


@lean_jit(inline=True)
def place_of(words: Array, position: Any) -> tuple[Any, Any, Any]:
    """An event's x, y and p, read as unsigned: a negative one is beyond any sensor."""
    word = words[unsigned(2 * position + 1)]
    return word & 0xFFFF, (word >> 16) & 0xFFFF, (word >> 32) & 0xFFFFFFFF


@lean_jit(hold_gil=True)
def first_from(words: Array, time: Any) -> int:
    """Among events in time order, the position of the first at or after `time`."""
    low, high = 0, len(words) // 2
    while low < high:
        middle = (low + high) // 2
        if time_of(words, middle) < time:
            low = middle + 1
        else:
            high = middle
    return low


@holds_gil_when_brief
@lean_jit
def _survey(words: Array, width: int, height: int, channels: int) -> tuple[bool, bool]:
    steps_back = outside = 0
    previous = np.iinfo(np.int64).min
    for position in range(len(words) // 2):
        x, y, p = place_of(words, position)
        time = time_of(words, position)
        outside += (x >= width) | (y >= height) | (p >= channels)
        steps_back += time < previous
        previous = time
    return steps_back == 0, outside == 0
