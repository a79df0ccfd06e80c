"""The order of copies to an accelerator: when each starts, and when its memory may be reused."""

from __future__ import annotations

import collections
import dataclasses
import os
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from headrace.base.locks import ForkSafeLock
from headrace.base.types import Array, Arrays

# Steps that the host may queue beyond the one that the device is running. One keeps the device
# busy, and each more would hold another batch on both sides.
_STEPS_QUEUED = 1


class Event(Protocol):
    """A point in a stream of work on the device."""

    def query(self) -> bool:
        """Whether the stream has passed it."""

    def synchronize(self) -> None:
        """Block until the stream has passed it."""


class Device(Protocol):
    """An accelerator with one stream for the consumer's work and another for copies."""

    def pinned_bytes(self, size: int) -> Array:
        """Page-locked uint8 (size,)."""

    def pin(self, memory: Array) -> Callable[[], None]:
        """Page-lock memory that exists already. Returns the call that undoes that."""

    def start_copy(self, array: Array) -> Any:
        """Queue a copy on the side stream, and return the tensor that it will fill."""

    def mark_copies(self) -> Event:
        """The point after the copies queued so far."""

    def hand_over(self, tensors: list[Any], copied: Event) -> Event:
        """Give `tensors` to the consumer's stream, which first waits for `copied`.

        Returns the point in the consumer's stream after that wait.
        """


@dataclasses.dataclass(frozen=True)
class _Copy:
    arrays: Arrays
    tensors: dict[str, Any]
    done: Event


class Transfers:
    """Copies batches to a device, at most one ahead of the consumer.

    It refers to a batch's host arrays until their copy is done, which keeps their memory out of
    the pool.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = ForkSafeLock()
        self._ahead: _Copy | None = None
        self._in_flight: collections.deque[tuple[Event, Arrays]] = collections.deque()
        self._steps: collections.deque[Event] = collections.deque()
        # A batch can outlive its loader, as in `next(iter(Loader(...)))`.
        weakref.finalize(self, _wait_for_all, self._in_flight, os.getpid())

    def send_ahead(self, arrays: Arrays) -> None:
        """Start to copy the batch that `receive` is likely to be asked for next."""
        with self._lock:
            self._ahead = self._start(arrays)

    def receive(self, arrays: Arrays) -> dict[str, Any]:
        """Tensors that hold `arrays` for any work that the consumer queues from now on."""
        with self._lock:
            copy, self._ahead = self._ahead, None
            if copy is None or any(copy.arrays[name] is not arrays[name] for name in arrays):
                copy = self._start(arrays)
            self._steps.append(self._device.hand_over(list(copy.tensors.values()), copy.done))
            while len(self._steps) > _STEPS_QUEUED:
                self._steps.popleft().synchronize()
            while self._in_flight and self._in_flight[0][0].query():
                self._in_flight.popleft()
            return copy.tensors

    def _start(self, arrays: Arrays) -> _Copy:
        try:
            tensors = {name: self._device.start_copy(array) for name, array in arrays.items()}
        finally:
            # If the device runs out of memory midway, the earlier copies still read theirs.
            done = self._device.mark_copies()
            self._in_flight.append((done, arrays))
        return _Copy(arrays, tensors, done)


def _wait_for_all(in_flight: collections.deque[tuple[Event, Arrays]], process: int) -> None:
    # A forked child may not use its parent's device.
    while in_flight and process == os.getpid():
        in_flight[0][0].synchronize()
        in_flight.popleft()
