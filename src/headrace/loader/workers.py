"""The threads: they run whatever work a feed offers, and the parts that running work shares."""

from __future__ import annotations

import atexit
import collections
import contextlib
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

from headrace.base.locks import user_code
from headrace.base.waiting import on_waiting
from headrace.core.buffers import Pool
from headrace.core.cache import Cache
from headrace.core.fetch import Fetch, held
from headrace.core.request import Context

T = TypeVar("T")
R = TypeVar("R")

Work = Callable[[], None]

# An idle thread ends itself, so that an abandoned loader leaves none behind.
_IDLE_SECONDS = 2.0
# A read can stall for minutes. Its thread is then left to end by itself, or with the process.
JOIN_SECONDS = 1.5


class Workers:
    """Up to `count` threads that call `feed` for work, until it gives None and they sleep.

    Work must catch its own errors. Start anew after a fork: a child has none of the threads.

    Attributes:
        count_when_waiting: What `count` rises to once some work calls `expect_waiting`.
        fetches: What the threads find in `held`.
    """

    def __init__(self, count: int, feed: Callable[[], Work | None]) -> None:
        self.fetches: Mapping[Hashable, Sequence[Fetch]] = {}
        self.count = self.count_when_waiting = count
        self._feed = feed
        self._threads: set[threading.Thread] = set()
        self._lock = threading.Lock()
        self._alarms: queue.SimpleQueue[None] = queue.SimpleQueue()
        # Sleepers wait for this lock's release, which is safe inside a finalizer, as a condition's
        # `notify` is not. Before Python 3.13, the queue's own timed `get` can outlast its timeout.
        self._bell = threading.Lock()
        self._shared: collections.deque[SharedLoop] = collections.deque()
        self._stopped = False
        self._process = os.getpid()
        _running.add(self)

    def start(self) -> None:
        """Replace the threads that ended while idle, and have one look for work."""
        self.wake()
        with self._lock:
            while len(self._threads) < self.count and not self._stopped:
                thread = threading.Thread(target=self._run, name="headrace", daemon=True)
                thread.start()
                self._threads.add(thread)

    def wake(self) -> None:
        """Have one more thread look for work. Takes no lock."""
        if self._alarms.qsize() < self.count and self._process == os.getpid():
            self._alarms.put(None)
        self._ring()

    def stop(self) -> None:
        """Have each thread end after its present work. Takes no lock."""
        self._stopped = True
        for _ in range(self.count):
            self.wake()

    def join(self, deadline: float) -> None:
        """Stop, and wait for the threads to end, at most until that `time.monotonic`."""
        self.stop()
        for thread in list(self._threads):
            if thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))

    def share(self, loop: SharedLoop) -> None:
        """Run a loop on the calling thread and on any worker that is free."""
        self._shared.append(loop)
        try:
            self.start()
            loop.run()
        finally:
            self._shared.remove(loop)

    def _run(self) -> None:
        on_waiting(self._grow)
        held.fetches = self.fetches
        while not self._stopped:
            loop = next((loop for loop in self._shared.copy() if loop.has_unclaimed_items()), None)
            work = self._feed() if loop is None else loop.help
            if work is not None:
                if loop is not None:
                    self.wake()
                work()
                del work, loop  # Either would keep a batch's memory in use during the sleep.
            elif not self._sleep():
                return

    def _grow(self) -> None:
        if self.count < self.count_when_waiting:
            self.count = self.count_when_waiting
            self.start()

    def _ring(self) -> None:
        if self._bell.locked():
            with contextlib.suppress(RuntimeError):  # Another thread has just rung.
                self._bell.release()

    def _sleep(self) -> bool:
        """Wait to be woken. False means that this thread has been struck off."""
        while not self._alarms.empty() or self._bell.acquire(timeout=_IDLE_SECONDS):
            try:
                self._alarms.get_nowait()
            except queue.Empty:
                continue
            if not self._alarms.empty():
                self._ring()  # Alarms that came together rang only once.
            return True
        with self._lock:
            if not self._alarms.empty():
                return True
            self._threads.discard(threading.current_thread())
            return False


class SharedLoop:
    """`function` over `items`, each claimed by whichever thread comes first."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any], context: Context):
        self.results: list[Any] = [None] * len(items)
        self._function = function
        self._context = context
        self._unclaimed = collections.deque(enumerate(items))
        self._finished: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._errors: dict[int, BaseException] = {}

    def has_unclaimed_items(self) -> bool:
        return bool(self._unclaimed)

    def run(self) -> None:
        """Work on the loop until all of it is done; then raise the earliest item's error."""
        self._work()
        with self._context.stage("waiting for other threads"):
            for _ in self.results:
                self._finished.get()
        if self._errors:
            raise self._errors[min(self._errors)]

    def help(self) -> None:
        """Work on the loop until no item is left to claim."""
        with self._context.stage("read"):
            self._work()

    def _work(self) -> None:
        while True:
            try:
                position, item = self._unclaimed.popleft()
            except IndexError:
                return
            try:
                if not self._errors:
                    self.results[position] = self._function(item)
            except BaseException as error:
                self._errors[position] = error
                if isinstance(error, KeyboardInterrupt):
                    raise  # The other threads' items may have stalled.
            self._finished.put(None)


class ThreadedContext(Context):
    """A context whose `parallel` draws on a loader's threads."""

    def __init__(self, cache: Cache, scratch: Pool) -> None:
        super().__init__(cache, scratch)
        self.workers: Workers | None = None

    def parallel(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        is_alone = self.workers is None or self.workers.count < 2 or user_code.is_held_here()
        if self.workers is None or is_alone or len(items) < 2:
            return super().parallel(function, items)
        loop = SharedLoop(function, items, self)
        self.workers.share(loop)
        return loop.results


_running: weakref.WeakSet[Workers] = weakref.WeakSet()


@atexit.register
def _join_all() -> None:
    # A kernel that is still running would write into memory that the interpreter has freed.
    own = [workers for workers in list(_running) if workers._process == os.getpid()]
    deadline = time.monotonic() + JOIN_SECONDS
    for workers in own:
        workers.stop()
    for workers in own:
        workers.join(deadline)
