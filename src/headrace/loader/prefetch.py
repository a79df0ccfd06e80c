"""What working ahead on threads and in processes have in common: the life and the memory budget."""

from __future__ import annotations

import abc
import os
import weakref

from headrace.core.request import Context
from headrace.core.source import Source, plans_reads
from headrace.loader.ahead import ReadAhead
from headrace.loader.batches import BatchMaker, Made
from headrace.loader.report import Figures
from headrace.loader.schedule import Cursor

# How soon a waiting consumer notices that the loader was closed, or that a process has died.
POLL_SECONDS = 0.25

# Looking further ahead than this smooths no more stalls, and spills the processor's cache.
_AHEAD_BYTES = 8 << 20
_MOST_BATCHES_AHEAD = 16
_MOST_SCRATCH_BYTES_A_THREAD = 64 << 20


class Prefetcher(abc.ABC):
    """Delivers `maker`'s batches to one consumer, and works ahead within a memory budget.

    The budget is divided among the batches (the consumer's own included), scratch space and the
    cache. Batches that the consumer keeps beyond the latest are its own affair.

    Attributes:
        process: The id of the process that it belongs to. A forked child needs a new one.
        is_torn: An exception from a signal handler may have left the queue half changed.
    """

    def __init__(self, maker: BatchMaker, threads: int) -> None:
        self.maker = maker
        self.threads = threads
        self.process = os.getpid()
        self.closed = self.is_torn = False
        self._kept_bytes = self._excused_bytes = 0

    @abc.abstractmethod
    def take(self, cursor: Cursor) -> Made:
        """The batch at `cursor`. Work then goes on with the batches that follow it."""

    @abc.abstractmethod
    def upcoming(self) -> Made | None:
        """The batch after the one taken last, if it is ready. It stays in the queue."""

    @abc.abstractmethod
    def figures(self) -> Figures:
        """What has been counted so far."""

    def rest(self) -> bool:
        """Start no work in this process before the next `take`, if that can be afforded."""
        return False

    def make(self, cursor: Cursor) -> Made:
        """The batch at `cursor`, made on the calling thread. The queue is left as it is."""
        draft = self.maker.start(cursor)
        self.maker.fill(draft, 0, len(draft.valid))
        return self.maker.finish(draft)

    def block_sizes(self) -> list[int]:
        """The sizes of the blocks that all the batches in use at one time take."""
        return self.maker.block_sizes() * self._batches

    def stop_with(self, owner: object) -> None:
        """Let the work end and the memory go once `owner` is garbage."""
        self._finalizer = weakref.finalize(owner, self._stop)

    def close(self) -> None:
        """End the work and free all memory that no batch still uses. Any thread may call it."""
        self._finalizer()

    @abc.abstractmethod
    def _stop(self) -> None:
        """Set `closed` and let go. The garbage collector can run this inside any lock."""

    def _set_budget(self, batches: int) -> None:
        self._batches, self._batch_bytes = batches, self.maker.batch_bytes
        self._batch_budget = self.maker.pool.limit = batches * self._batch_bytes

    def _note_kept(self, counted: int) -> None:
        """Allow for what the consumer keeps, beyond the `counted` batches that are the loader's."""
        kept = max(0, self.maker.pool.used_bytes() - counted * self._batch_bytes)
        # A consumer that has just added a batch to those it keeps will probably keep this one too.
        self._excused_bytes = kept + (self._batch_bytes if kept > self._kept_bytes else 0)
        self._kept_bytes = kept
        # Or the pool would be short by what is kept, and drop and allocate a block at every step.
        self.maker.pool.limit = self._batch_budget + kept


def batches_ahead(batch_bytes: int, workers: int, memory: int) -> int:
    """How many batches to hold so that `workers` are kept busy, in at most half of `memory`."""
    wanted = min(max(workers + 2, _AHEAD_BYTES // batch_bytes), _MOST_BATCHES_AHEAD + workers)
    return min(wanted, memory // 2 // batch_bytes)


def divide_rest(source: Source, context: Context, memory: int, threads: int) -> None:
    """Share the bytes that the batches leave among fetches, scratch space and the cache."""
    if plans_reads(source):
        memory -= ReadAhead.held_bytes(memory)
    scratch = min(memory // 4, max(1, threads) * _MOST_SCRATCH_BYTES_A_THREAD)
    context.scratch_pool.limit = scratch
    context.cache.resize(memory - scratch)
