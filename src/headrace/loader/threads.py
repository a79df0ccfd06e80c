"""Makes the batches after the consumer's cursor ahead of time, on threads of its own process."""

from __future__ import annotations

import collections
import functools
import math
import threading
import time

from headrace.base.locks import ForkSafeLock
from headrace.core.buffers import SMALLEST_POOLED_BYTES
from headrace.core.cache import Cache
from headrace.loader.ahead import ReadAhead
from headrace.loader.batches import BatchMaker, Draft, Made
from headrace.loader.prefetch import POLL_SECONDS, Prefetcher, batches_ahead, divide_rest
from headrace.loader.report import Figures
from headrace.loader.schedule import Cursor
from headrace.loader.workers import JOIN_SECONDS, ThreadedContext, Work, Workers

# Handing over a range of rows costs tens of microseconds; this keeps that under a few percent.
_TASK_SECONDS = 0.004
# Batches that are quicker than a hand-over between threads are made by the consumer itself.
_INLINE_SECONDS = 0.00015
# Threads that wait on a network take long ranges of rows, which can be fetched together.
_BATCHES_SHARED_WHEN_WAITING = 4
# How far reads are planned, if the memory for what they fetch allows it.
_FEWEST_PLANNED, _SAMPLES_PLANNED = 3, 64


class _QueuedBatch:
    """One batch in the queue. `pending` is held until it is made or has failed."""

    __slots__ = ("claimed", "cursor", "draft", "errors", "filled", "made", "pending")

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        self.draft: Draft | None = None
        self.claimed = 0
        self.filled = 0
        self.errors: dict[int, BaseException] = {}
        self.made: Made | None = None
        self.pending = threading.Lock()
        self.pending.acquire()


class ThreadPrefetcher(Prefetcher):
    """Works ahead on `threads` threads, with room for at least two batches.

    Once a read has waited on a network, there are `waiting_threads` threads, if that is more.
    """

    def __init__(
        self,
        maker: BatchMaker,
        context: ThreadedContext,
        threads: int,
        memory: int,
        waiting_threads: int = 0,
    ) -> None:
        super().__init__(maker, threads)
        self._memory = memory
        self._is_resting = False
        self._context = context
        self._lock = ForkSafeLock()
        self._jobs: collections.deque[_QueuedBatch] = collections.deque()
        self._next: Cursor | None = None
        self._abandoned = 0
        self._workers = context.workers = Workers(threads, self._claim)
        self._workers.count_when_waiting = waiting_threads
        self._is_waiting = False
        self._row_cpu_seconds = math.inf
        maker.pool.on_release = self._workers.wake
        self._divide_memory()
        rest = max(0, memory - self._batch_budget)
        self._ahead = ReadAhead(maker, rest, remote=not waiting_threads)
        self._workers.fetches = self._ahead.held

    def take(self, cursor: Cursor) -> Made:
        self.is_torn, self._is_resting = True, False
        if self._batch_bytes != self.maker.batch_bytes:
            self._divide_memory()
        with self._lock:
            if cursor != (self._jobs[0].cursor if self._jobs else self._next):
                if self._jobs or self._next is not None:
                    self._abandon()
                self._next = cursor
            inline = not self._jobs and (self.threads == 0 or self._is_trivial())
            if inline:
                self._next = None
            else:
                self._note_kept(len(self._jobs) + self._abandoned + 1)
                job = self._jobs[0] if self._jobs else self._queue_next()
        if inline:
            if self._batch_bytes >= SMALLEST_POOLED_BYTES:
                self._note_kept(1)
            self.is_torn = False
            return self.make(cursor)
        return self._wait_for(job)

    def upcoming(self) -> Made | None:
        with self._lock:
            return self._jobs[0].made if self._jobs else None

    def figures(self) -> Figures:
        return Figures.of(self._context, self.threads)

    def rest(self) -> bool:
        if not self._jobs:
            return False
        with self._lock:
            self._is_resting = len(self._jobs) > 1 and all(self._jobs[n].made for n in (0, 1))
            return self._is_resting

    def _stop(self) -> None:
        self.closed = True
        self._workers.stop()
        self._ahead.stop()
        self._jobs = collections.deque()
        old, self._context.cache = self._context.cache, Cache(0)
        self._context.cache.hits, self._context.cache.misses = old.hits, old.misses
        for pool in (self.maker.pool, self._context.scratch_pool):
            pool.retire()

    def close(self) -> None:
        self.closed, deadline = True, time.monotonic() + JOIN_SECONDS
        try:  # The reads under way end sooner while they still have the cache.
            self._workers.join(deadline)
        finally:
            super().close()
        self._ahead.join(deadline)

    def _wait_for(self, job: _QueuedBatch) -> Made:
        self._workers.start()
        while job.filled >= 0:
            self.is_torn = False
            job.pending.acquire(timeout=POLL_SECONDS)
            self.is_torn = True
            if self.closed:
                raise RuntimeError("The loader was closed.")
            if job.filled >= 0:
                self._workers.start()
        with self._lock:
            self._jobs.popleft()
            if job.made is None:
                self._abandon()
        self.is_torn = False
        made, job.made = job.made, None
        if made is None:
            # The earliest row's, whichever thread failed first.
            error = job.errors[min(job.errors)]
            job.errors.clear()
            raise error
        self._workers.wake()
        return made

    def _claim(self) -> Work | None:
        """The next range of rows for a thread to read, from the oldest batch that has any."""
        with self._lock:
            if self._is_resting:
                return None
            if self.threads < self._workers.count:
                self.threads, self._is_waiting = self._workers.count, True
                self._divide_memory()
            job = self._jobs[-1] if self._jobs else None
            if job is None or self._unclaimed(job) == 0:
                if not self._has_room():
                    return None
                job = self._queue_next()
            elif job.draft is None and self._abandoned:
                return None  # The abandoned batch's memory is about to come back.
            if job.draft is None:
                try:
                    job.draft = self.maker.start(job.cursor)
                    self._read_ahead(job.cursor)
                except BaseException as error:
                    job.errors[0] = error
                    self._complete(job)
                    return None
            start = job.claimed
            stop = start + self._task_rows(len(job.draft.valid) - start)
            job.claimed = min(stop + -stop % self.maker.rows_together, len(job.draft.valid))
            self._workers.wake()
            return functools.partial(self._fill, job, start, job.claimed)

    def _fill(self, job: _QueuedBatch, start: int, stop: int) -> None:
        assert job.draft is not None
        began = time.thread_time()
        try:
            self.maker.fill(job.draft, start, stop)
        except BaseException as error:
            job.errors[start] = error
        self._row_cpu_seconds = (time.thread_time() - began) / (stop - start)
        with self._lock:
            job.filled += stop - start
            if job.filled < job.claimed:
                return
            if job not in self._jobs:
                job.draft = None
                self._abandoned -= 1
                self._workers.wake()
                return
            if self._unclaimed(job):
                return
        try:
            job.made = None if job.errors else self.maker.finish(job.draft)
        except BaseException as error:
            job.errors[0] = error
        self._ahead.drop(job.cursor)
        self._complete(job)

    def _read_ahead(self, cursor: Cursor) -> None:
        """Tell of this batch and, while storage is slow, of those that follow it."""
        ahead, schedule, later = self._ahead, self.maker.schedule, cursor
        if ahead.wants_batches:
            count = min(
                max(_FEWEST_PLANNED, _SAMPLES_PLANNED // schedule.batch_size), schedule.steps
            )
            for _ in range(count):
                ahead.expect(later, functools.partial(self.maker.request_at, later))
                later = schedule.after(later)
                if not ahead.is_cold:
                    break
        ahead.begin(cursor)

    @staticmethod
    def _complete(job: _QueuedBatch) -> None:
        job.filled = -1
        job.draft = None
        job.pending.release()

    @staticmethod
    def _unclaimed(job: _QueuedBatch) -> int:
        draft = job.draft
        if job.errors or job.filled < 0:
            return 0
        return 1 if draft is None else len(draft.valid) - job.claimed

    def _queue_next(self) -> _QueuedBatch:
        assert self._next is not None
        job = _QueuedBatch(self._next)
        self._jobs.append(job)
        self._next = self.maker.schedule.after(job.cursor)
        return job

    def _has_room(self) -> bool:
        if self._next is None or len(self._jobs) >= self._batches - 1 or self._is_trivial():
            return False
        in_use = self.maker.pool.used_bytes() - self._excused_bytes
        return not self._abandoned and in_use + self._batch_bytes <= self._batch_budget

    def _abandon(self) -> None:
        self._abandoned += sum(0 <= job.filled < job.claimed for job in self._jobs)
        self._jobs.clear()
        self._ahead.clear()
        self._next = None

    def _is_trivial(self) -> bool:
        seconds = self.maker.row_seconds
        return seconds is not None and seconds * self.maker.schedule.batch_size < _INLINE_SECONDS

    def _task_rows(self, remaining: int) -> int:
        seconds = self.maker.row_seconds
        if seconds is None:
            return 1
        rows = max(1, int(_TASK_SECONDS / max(seconds, 1e-9)))
        # Queueing for the GIL looks like work, and would make ranges shorter and hand-overs more.
        share = -(-self.maker.schedule.batch_size // self.threads)
        rows = max(rows, min(share, int(_TASK_SECONDS / max(self._row_cpu_seconds, 1e-9))))
        if self._is_waiting:
            batches = min(self._batches - 1, _BATCHES_SHARED_WHEN_WAITING)
            rows = max(rows, batches * self.maker.schedule.batch_size // self.threads)
        return remaining if remaining < 1.5 * rows else rows

    def _divide_memory(self) -> None:
        ahead = batches_ahead(self.maker.batch_bytes, self.threads, self._memory)
        self._set_budget(max(2, ahead) if self.threads else 2)
        rest = max(0, self._memory - self._batch_budget)
        divide_rest(self.maker.source, self._context, rest, self.threads)
