"""Time spent in each stage of reading, summed over threads."""

from __future__ import annotations

import threading
import time

from headrace.base.locks import ForkSafeLock


class Timings:
    """Seconds by stage name. A stage inside another is taken out of the outer one's time."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}
        self._lock = ForkSafeLock()
        self._thread = _PerThread()

    def stage(self, name: str) -> TimedStage:
        """A context manager that charges its body to `name`."""
        return TimedStage(self, name)

    def seconds(self) -> dict[str, float]:
        """The totals so far."""
        with self._lock:
            return dict(self._seconds)


class _PerThread(threading.local):
    inner_seconds = 0.0


class TimedStage:
    """One timed block."""

    __slots__ = ("_name", "_outer_seconds", "_start", "_timings")

    def __init__(self, timings: Timings, name: str) -> None:
        self._timings = timings
        self._name = name

    def __enter__(self) -> None:
        thread = self._timings._thread
        self._outer_seconds = thread.inner_seconds
        thread.inner_seconds = 0.0
        self._start = time.perf_counter()

    def __exit__(self, *exception: object) -> None:
        elapsed = time.perf_counter() - self._start
        timings = self._timings
        own = elapsed - timings._thread.inner_seconds
        timings._thread.inner_seconds = self._outer_seconds + elapsed
        with timings._lock:
            timings._seconds[self._name] = timings._seconds.get(self._name, 0.0) + own
