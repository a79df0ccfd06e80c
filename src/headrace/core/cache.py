"""The bounded memory cache that sources share: decoded chunks, parsed records, frames."""

from __future__ import annotations

import collections
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, cast

from headrace.base.locks import ForkSafeLock

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

# The key, the table's slot and an array's header. Tiny entries would otherwise be nearly free.
_ENTRY_OVERHEAD = 400


class Cache:
    """Keeps the most recently used values within `limit` bytes. Treat values as read-only."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used_bytes = 0
        self.hits = 0
        self.misses = 0
        self._lock = ForkSafeLock()
        self._entries: collections.OrderedDict[Hashable, tuple[Any, int]] = (
            collections.OrderedDict()
        )
        self._making: dict[Hashable, _Making] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """The value under `key`. If it is absent, one thread makes it and the others wait.

        The key must name everything that shapes the value, the file included. The value is an
        array, bytes, an object with `nbytes`, or a tuple, list or dict of those.
        """
        entry = self._entry(key)
        return cast("T", entry[0]) if entry else self.get_many([key], lambda _: [make()])[0]

    def get_many(self, keys: Sequence[K], make: Callable[[list[K]], Sequence[T]]) -> list[T]:
        """`get` for distinct keys. Those that no thread has or is making go to one `make`."""
        found: dict[K, T] = {}
        own, mine, others = [], _Making(), {}
        # Whatever ends this block, Ctrl-C too, lets the threads that wait for it go on.
        with mine.running:
            try:
                with self._lock:
                    for key in keys:
                        if entry := self._entries.get(key):
                            self._entries.move_to_end(key)
                            found[key] = entry[0]
                        elif (making := self._making.get(key)) and making.is_under_way():
                            others[key] = making
                        else:
                            own.append(key)
                            self._making[key] = mine
                    self.hits += len(found)
                    self.misses += len(own)
                for key, value in zip(own, make(list(own)) if own else (), strict=True):
                    found[key] = mine.values[key] = value
                    self.put(key, value)
            finally:
                with self._lock:
                    for key in own:
                        self._making.pop(key, None)
        for key, making in others.items():
            with making.running:
                pass
            is_made = key in making.values
            found[key] = making.values[key] if is_made else self.get_many([key], make)[0]
        return [found[key] for key in keys]

    def __contains__(self, key: Hashable) -> bool:
        """Whether a value is kept or being made. This does not count as a use."""
        return key in self._entries or key in self._making

    def peek(self, key: Hashable) -> Any:
        """The value under `key`, or None. For callers that make missing values in bulk."""
        entry = self._entry(key)
        return entry[0] if entry else None

    def put(self, key: Hashable, value: Any) -> None:
        """Keep `value`, unless it is larger than the whole cache."""
        size = _size_of(value) + _ENTRY_OVERHEAD
        if size > self.limit:
            return
        with self._lock:
            self.used_bytes += size - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = (value, size)
            self._evict()

    def resize(self, limit: int) -> None:
        """Change the limit, dropping what no longer fits."""
        with self._lock:
            self.limit = limit
            self._evict()

    def _entry(self, key: Hashable) -> tuple[Any, int] | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is not None:
                self._entries.move_to_end(key)
                self.hits += 1
            return entry

    def _evict(self) -> None:
        while self.used_bytes > self.limit and self._entries:
            self.used_bytes -= self._entries.popitem(last=False)[1][1]


class _Making:
    """Values that one thread is making. `running` is held until it is done or has failed."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.values: dict[Hashable, Any] = {}
        self.running = threading.Lock()

    def is_under_way(self) -> bool:
        return self.running.locked() and self.process == os.getpid()


def _size_of(value: Any) -> int:
    if hasattr(value, "nbytes"):
        return int(value.nbytes)
    if isinstance(value, bytes | bytearray | str):
        return len(value)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return sum(_size_of(item) + 120 for item in value)
    return 32
