"""Makes requests for any thread, many at once, and makes them again after a passing fault."""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import functools
import logging
import os
import random
import selectors
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from http import HTTPStatus
from typing import Any, TypeVar

from headrace.base.locks import ForkSafeLock
from headrace.base.waiting import expect_waiting
from headrace.core.fetch import held
from headrace.io.errors import missing_file
from headrace.io.remote.addresses import Url
from headrace.io.remote.buckets import GoogleStore, S3Store
from headrace.io.remote.faults import RemoteError, ReplyError, fault_of
from headrace.io.remote.settings import Settings
from headrace.io.remote.store import MOST_REQUESTS, Reply, Store, Version
from headrace.io.remote.web import WebStore
from headrace.io.threads import DaemonPool, join_briefly

T = TypeVar("T")
R = TypeVar("R")

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 20.0
_QUIET_RETRIES = 3
_MOST_THREADS = 16
_LOOKUP_THREADS = 4
_STORES: dict[str, type[Store]] = {
    "s3": S3Store,
    "gs": GoogleStore,
    "http": WebStore,
    "https": WebStore,
}

_log = logging.getLogger("headrace")
_jitter = random.SystemRandom()


class _PastTheEndError(Exception):
    """The file ends before the range begins."""


def get(url: Url, spans: Sequence[tuple[int, int]]) -> list[Reply]:
    """The bytes of each (start, stop), as far as the file has them, fetched at the same time."""
    client = _client()
    store = client.store(url)
    return client.run(_together([functools.partial(client.get, store, url, *s) for s in spans]))


def is_folder(url: Url) -> bool:
    """True for a folder and False for a file; `MissingFileError` for neither."""
    client = _client()
    return client.run(client.retried(url, functools.partial(client.store(url).is_folder, url)))


def entries(url: Url) -> dict[str, str]:
    """See `Store.entries`."""
    client = _client()
    return client.run(client.retried(url, functools.partial(client.store(url).entries, url)))


def concurrently(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`[function(item) for item in items]`, for calls that mostly wait on the network."""
    if len(items) < 2:
        return [function(item) for item in items]
    expect_waiting()
    fetches = held.fetches

    def call(item: T) -> R:
        held.fetches = fetches
        return function(item)

    with DaemonPool(_MOST_THREADS, "headrace-remote") as threads:
        return list(threads.map(call, items))


class _Client:
    """One process's event loop, and the connections on it."""

    def __init__(self) -> None:
        # Unlike epoll, poll keeps nothing in the kernel that a forked child could disturb.
        self._loop = asyncio.SelectorEventLoop(selectors.PollSelector())
        # It would log open connections at exit, and libraries' errors with their URLs.
        self._loop.set_exception_handler(lambda loop, context: None)
        self._loop.set_default_executor(DaemonPool(_LOOKUP_THREADS, "headrace-lookup"))
        self._waiting: dict[threading.Thread, concurrent.futures.Future[Any]] = {}
        self._is_exiting = False
        self._slots = asyncio.Semaphore(MOST_REQUESTS)
        self._stores: dict[tuple[str, str], Store] = {}
        threading.Thread(target=self._loop.run_forever, name="headrace-remote", daemon=True).start()

    def store(self, url: Url) -> Store:
        settings = url.settings
        key = (url.scheme, settings.identity)
        with _lock:
            if key not in self._stores:
                self._stores[key] = _new_store(url, settings)
            return self._stores[key]

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        expect_waiting()
        thread = threading.current_thread()
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        self._waiting[thread] = future
        try:
            if self._is_exiting and thread.daemon:
                future.cancel()
            return future.result()
        except concurrent.futures.CancelledError:
            raise RemoteError("The read was given up, because the program is ending.") from None
        finally:
            future.cancel()  # After Ctrl-C.
            self._waiting.pop(thread, None)

    def give_up(self) -> None:
        """At exit, end the waits of threads that may hold a lock that Python needs, as h5py's."""
        self._is_exiting, waiting = True, self._waiting.copy()
        for future in waiting.values():
            future.cancel()
        join_briefly(waiting)

    async def get(self, store: Store, url: Url, start: int, stop: int) -> Reply:
        """A reply that was cut goes on from where it ended."""
        replies: list[Reply] = []
        while not replies or start < min(stop, replies[0].version.size):
            try:
                reply = await self.retried(url, functools.partial(_some, store, url, start, stop))
            except _PastTheEndError:
                reply = Reply(b"", Version(0, ""))
            if replies and reply.version != replies[0].version:
                raise RemoteError(f"{url}: The file was replaced while it was being fetched.")
            replies.append(reply)
            start += len(reply.data)
        return replies[0]._replace(data=b"".join(reply.data for reply in replies))

    async def retried(self, url: Url, request: Callable[[], Awaitable[T]]) -> T:
        attempts = 0
        while True:
            attempts += 1
            try:
                async with self._slots:
                    return await request()
            except RemoteError:
                raise
            except Exception as error:
                fault = fault_of(error)
            # Raised out here, these have no library's error as their context.
            if fault.is_missing:
                raise missing_file(url)
            if fault.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise _PastTheEndError
            if not fault.may_pass or attempts > url.settings.retries:
                raise fault.error(url, attempts)
            pause = _FIRST_PAUSE_SECONDS * 2 ** min(attempts - 1, 30) * _jitter.uniform(0.5, 1.5)
            pause = min(max(pause, fault.wait), _LONGEST_PAUSE_SECONDS)
            level = logging.INFO if attempts <= _QUIET_RETRIES else logging.WARNING
            _log.log(level, "%s: %s. Trying again in %.1f s.", url, fault.text, pause)
            await asyncio.sleep(pause)


def _new_store(url: Url, settings: Settings) -> Store:
    try:
        return _STORES[url.scheme](settings)
    except ImportError:
        raise
    except Exception as error:
        text = fault_of(error).text
    raise RemoteError(f"{url}: No connection could be set up ({text}). Check the storage options.")


async def _some(store: Store, url: Url, start: int, stop: int) -> Reply:
    reply = await store.get(url, start, stop)
    if not reply.data and start < reply.version.size:
        raise ReplyError("the reply was cut short")
    return reply


async def _together(calls: Sequence[Callable[[], Awaitable[T]]]) -> list[T]:
    """Their results, in order. The first error ends them all."""
    results: dict[int, T] = {}
    waiting = enumerate(calls)

    async def work() -> None:
        for position, call in waiting:
            results[position] = await call()

    tasks = [asyncio.create_task(work()) for _ in calls[:MOST_REQUESTS]]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
    return [results[position] for position in range(len(calls))]


_lock = ForkSafeLock()
# A forked child keeps its parent's client, unused: to drop it would close shared connections.
_clients: dict[int, _Client] = {}


@atexit.register
def _give_up() -> None:
    if client := _clients.get(os.getpid()):
        client.give_up()


def _client() -> _Client:
    with _lock:
        if os.getpid() not in _clients:
            _clients[os.getpid()] = _Client()
        return _clients[os.getpid()]
