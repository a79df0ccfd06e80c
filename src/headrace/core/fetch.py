"""Reads that a source will make, which a loader can start long before their batch."""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import math
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from headrace.base.locks import ForkSafeLock


class Fetched(NamedTuple):
    """What a fetch has found.

    Attributes:
        was_cold: Whether it had to wait for storage.
        data: The bytes, unless they were only brought into the page cache.
    """

    was_cold: bool
    data: Any = None


@dataclasses.dataclass(eq=False)
class Fetch:
    """One call that brings some bytes near. It never decides a value, so it may be left out.

    Attributes:
        size: About how many bytes.
        key: Under which a reader finds its `data`. None means that it holds none.
        spans: The starts and stops of that data in its file, rising, if it is not all of it.
    """

    run: Callable[[], Fetched]
    size: int
    key: Hashable | None = None
    spans: Sequence[tuple[int, int]] = ()
    is_remote: bool = False
    _lock: ForkSafeLock = dataclasses.field(default_factory=ForkSafeLock)
    _result: Fetched | None = None

    def find(self, start: int, stop: int) -> int | None:
        """Which of `spans` holds this range, if any does."""
        at = bisect.bisect_right(self.spans, (start, math.inf)) - 1
        return at if at >= 0 and stop <= self.spans[at][1] else None

    def result(self) -> Fetched:
        """Run it, unless another thread has or is at it. The real read reports any fault."""
        with self._lock:
            if self._result is None:
                # Two fetches that looked for each other's bytes could wait for each other.
                outer, held.fetches, self._result = held.fetches, {}, Fetched(False)
                with contextlib.suppress(Exception):
                    self._result = self.run()
                held.fetches = outer
            return self._result


class _Held(threading.local):
    fetches: Mapping[Hashable, Sequence[Fetch]] = {}


held = _Held()
"""`held.fetches` has, by their keys, those that were planned for this thread's loader."""
