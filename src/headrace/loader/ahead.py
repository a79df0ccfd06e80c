"""Starts the reads of later batches, while storage is slow.

The order is a pure function, so those reads are known long before. Planning them takes time too.
So while the data is in the page cache, only a sample now and then is tried.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import time
from collections.abc import Callable, Hashable, Iterator

from headrace.base.locks import ForkSafeLock
from headrace.base.waiting import expect_waiting
from headrace.core.fetch import Fetch
from headrace.core.request import Request
from headrace.core.source import plan_of, plans_reads
from headrace.loader.batches import BatchMaker
from headrace.loader.workers import Work, Workers

_THREADS = 16
_SECONDS_BETWEEN_TRIALS = 0.5
_FETCHES_TRIED = 3
_WARM_FETCHES_TO_STOP = 256
_MOST_ANNOUNCED_BYTES = 1 << 29
_MOST_HELD_BYTES = 1 << 27


class _Planned:
    """A batch that is to come. Without `request`, it has been planned or passed over."""

    def __init__(self, request: Callable[[], Request]) -> None:
        self.request: Callable[[], Request] | None = request
        self.fetches: list[Fetch] = []
        self.is_being_read = self.is_dropped = False


class ReadAhead:
    """Plans the batches that it is told of, in turn, and runs their fetches on threads of its own.

    Args:
        memory: The reader's whole budget. Fetched bytes take up to `held_bytes(memory)` of it.
        remote: Whether to fetch from stores too. A reader with many threads has no need of that.

    Attributes:
        held: The fetches that hold bytes, by their keys, for the readers' threads.
        is_cold: Whether recent reads have waited for storage.
    """

    def __init__(self, maker: BatchMaker, memory: int, *, remote: bool) -> None:
        self.held: dict[Hashable, list[Fetch]] = {}
        self.is_cold = False
        self._maker = maker
        self._remote = remote
        self._most_bytes = min(memory, _MOST_ANNOUNCED_BYTES), self.held_bytes(memory)
        self._bytes = [0, 0]
        self._lock = ForkSafeLock()
        self._batches: dict[Hashable, _Planned] = {}
        self._queue: collections.deque[tuple[_Planned, Fetch]] = collections.deque()
        self._is_planning = False
        self._next_trial = 0.0 if plans_reads(maker.source) else float("inf")
        self._warm_fetches = 0
        self._workers = Workers(1, self._claim)
        self._workers.count_when_waiting = _THREADS
        self._workers.fetches = self.held

    @staticmethod
    def held_bytes(memory: int) -> int:
        return min(memory // 8, _MOST_HELD_BYTES)

    @property
    def wants_batches(self) -> bool:
        """Whether `expect` would do anything now."""
        return self.is_cold or time.monotonic() >= self._next_trial

    def expect(self, name: Hashable, request: Callable[[], Request]) -> None:
        """Note a batch that will be read after those noted so far."""
        with self._lock:
            if name in self._batches:
                return
            self._batches[name] = _Planned(request)
            self._next_trial = time.monotonic() + _SECONDS_BETWEEN_TRIALS
        self._workers.start()

    def begin(self, name: Hashable) -> None:
        """Note that a batch is being read, so that bytes which it has read are not fetched too."""
        if batch := self._batches.get(name):
            batch.is_being_read = True

    def drop(self, name: Hashable) -> None:
        """Forget a batch that has been read."""
        if name in self._batches:
            with self._lock:
                self._drop(name)
            self._workers.wake()

    def clear(self) -> None:
        with self._lock:
            for name in list(self._batches):
                self._drop(name)

    def stop(self) -> None:
        """Have the threads end, and let go of what was fetched. Takes no lock."""
        self._workers.stop()
        self._batches, self._queue = {}, collections.deque()
        self.held.clear()

    def join(self, deadline: float) -> None:
        self._workers.join(deadline)

    def _drop(self, name: Hashable) -> None:
        if (batch := self._batches.pop(name, None)) is not None:
            for fetch in batch.fetches:
                self._bytes[fetch.key is not None] -= fetch.size
                if others := [f for f in self.held.get(fetch.key, ()) if f is not fetch]:
                    self.held[fetch.key] = others
                else:
                    self.held.pop(fetch.key, None)
            batch.request, batch.fetches, batch.is_dropped = None, [], True

    def _claim(self) -> Work | None:
        with self._lock:
            queue = self._queue
            has_room = all(map(int.__lt__, self._bytes, self._most_bytes)) or not any(self._bytes)
            if not self._is_planning and has_room and len(queue) < 2 * _THREADS:
                for batch in self._batches.values():
                    if (request := batch.request) is not None:
                        batch.request, self._is_planning = None, True
                        self._workers.wake()
                        return functools.partial(self._plan, batch, request)
            while queue:
                batch, fetch = queue.popleft()
                if batch.fetches:
                    self._workers.wake()
                    return functools.partial(self._fetch, fetch)
        return None

    def _plan(self, batch: _Planned, request: Callable[[], Request]) -> None:
        with contextlib.suppress(Exception):  # The real read reports it.
            if self.is_cold or self._seems_cold(request()):
                expect_waiting()
                for fetch in self._fetches(request()):
                    if not self._add(batch, fetch):
                        break
        self._is_planning = False

    def _add(self, batch: _Planned, fetch: Fetch) -> bool:
        """Queue a fetch, unless the rest of its batch is better left to the reader."""
        is_held = fetch.key is not None
        with self._lock:
            is_full = self._bytes[1] >= self._most_bytes[1]
            if batch.is_dropped or (is_held and (batch.is_being_read or is_full)):
                return False
            batch.fetches.append(fetch)
            self._queue.append((batch, fetch))
            self._bytes[is_held] += fetch.size
            if is_held:
                self.held[fetch.key] = [*self.held.get(fetch.key, ()), fetch]
        self._workers.wake()
        return True

    def _seems_cold(self, request: Request) -> bool:
        tried = list(self._fetches(request.rows(slice(-1, None))))[-_FETCHES_TRIED:]
        self.is_cold = any(fetch.is_remote or fetch.result().was_cold for fetch in tried)
        self._warm_fetches = 0
        return self.is_cold

    def _fetches(self, request: Request) -> Iterator[Fetch]:
        planned = plan_of(self._maker.source, request, self._maker.names)
        return (fetch for fetch in planned if self._remote or not fetch.is_remote)

    def _fetch(self, fetch: Fetch) -> None:
        self._warm_fetches = 0 if fetch.result().was_cold else self._warm_fetches + 1
        self.is_cold &= self._warm_fetches < _WARM_FETCHES_TO_STOP
