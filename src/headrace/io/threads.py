"""Threads for reads that may stall. Python waits at exit for those of its own pools."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_PATIENCE_SECONDS = 0.5


class DaemonPool(ThreadPoolExecutor):
    """A pool that never holds a program up. Its base class is the one that asyncio demands."""

    def __init__(self, threads: int, name: str) -> None:
        self._most, self._name = threads, name
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._started: list[threading.Thread] = []
        self._is_shut = False

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        future: Future[T] = Future()

        def job() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*arguments, **keywords))
                except BaseException as error:
                    future.set_exception(error)

        self._jobs.put(job)
        if len(self._started) < self._most:
            thread = threading.Thread(target=self._work, name=self._name, daemon=True)
            thread.start()
            self._started.append(thread)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Drop the calls that have not started, and wait only briefly for the others."""
        self._is_shut = True
        self._jobs.put(None)
        join_briefly(self._started if wait else ())

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None and not self._is_shut:
            job()
            del job  # It holds its result.
        self._jobs.put(None)


def join_briefly(threads: Iterable[threading.Thread]) -> None:
    """Wait for some threads to end, for half a second in all."""
    end = time.monotonic() + _PATIENCE_SECONDS
    for thread in threads:
        if thread is not threading.current_thread():  # Any thread may collect a generator.
            thread.join(max(0.0, end - time.monotonic()))
