"""The consumer's side of loading in processes.

It has no thread of its own, which would queue for the GIL beside the training step. Orders go out
and answers are read only while the consumer asks for a batch.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import select
import signal
import socket
import subprocess
import sys
import warnings
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection

import numpy as np

from headrace.base import inherited
from headrace.base.errors import listing
from headrace.base.types import Array, DType
from headrace.core.buffers import SMALLEST_POOLED_BYTES, Pool
from headrace.core.field import empty_padded
from headrace.core.request import shared_context
from headrace.loader.batches import BatchMaker, Draft, Made
from headrace.loader.prefetch import POLL_SECONDS, Prefetcher, batches_ahead
from headrace.loader.processes.memory import Arena, Extent, SharedFile
from headrace.loader.processes.messages import Done, Fill, Pad, Setup
from headrace.loader.processes.owners import Owners
from headrace.loader.report import Figures
from headrace.loader.schedule import Cursor

# A new interpreter that never imports the user's script. `-u` keeps what the user's code prints.
_START = (
    "import sys; sys.path[:] = sys.argv[5:];"
    "from headrace.loader.processes.child import main; main(*map(int, sys.argv[1:5]))"
)
_END_SECONDS = 1.0
# Beyond the usual batches, up to so many are ordered in one go.
_LONGEST_BURST = 7
_BURST_BYTES = 1 << 27


class _LoadingProcess:
    """One other process.

    Attributes:
        tickets: The batches for which it owes an answer, oldest first.
        failure: Why it gives no more answers, once it does not.
    """

    def __init__(self, packed: SharedFile, arena: SharedFile) -> None:
        self.tickets: list[int] = []
        self.failure: Callable[[Sequence[int]], BaseException] | None = None
        self.figures = Figures()
        own, theirs = socket.socketpair()
        with theirs:
            descriptors = theirs.fileno(), packed.descriptor, arena.descriptor
            arguments = map(str, [*descriptors, os.getpid(), *sys.path])
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", _START, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,  # Ctrl-C is for the consumer alone.
            )
        self.connection = Connection(own.detach())

    def send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # Reading notices that it has died.
            self.connection.send(message)

    def death(self, indices: Sequence[int]) -> BaseException:
        """The error for a process that ended while it had those samples to read."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_END_SECONDS)
        status = self.process.returncode
        how = f"ended with status {status}"
        with contextlib.suppress(ValueError, TypeError):
            how = f"was killed by {signal.Signals(-status).name}"
        advice = (
            "That usually means that the job ran out of memory: lower memory or processes."
            if status == -signal.SIGKILL
            else "To find the cause, read them with processes=0."
        )
        return RuntimeError(
            f"The loading process {self.process.pid} {how}, while it had the samples "
            f"{listing(indices, 1024)} to read. {advice}"
        )


class _OrderedBatch:
    """A batch whose rows other processes are reading. Its memory stays here until they are done.

    Attributes:
        shares: The rows of each process.
        padded: The variable fields and their lengths, once all rows have been read.
    """

    def __init__(self, draft: Draft, shares: dict[int, Sequence[int]]) -> None:
        self.draft = draft
        self.shares = shares
        self.unanswered = len(shares)
        self.lengths: dict[int, dict[str, list[int]]] = {}
        self.padded: dict[str, tuple[Array, Array]] = {}
        self.errors: dict[int, BaseException] = {}
        self.made: Made | None = None


class ProcessPrefetcher(Prefetcher):
    """Delivers batches that `count` processes make, each on `threads` threads.

    Attributes:
        arena: The shared memory of the pool.
    """

    def __init__(
        self,
        maker: BatchMaker,
        packed: SharedFile,
        count: int,
        threads: int,
        memory: int,
        waiting_threads: int,
    ) -> None:
        super().__init__(maker, max(1, threads))
        self.arena = Arena()
        maker.pool = Pool(0, self.arena.new_block, smallest=1)
        maker.context.cache = shared_context().cache  # For `Loader.batch`, which reads here.
        self._packed = packed
        self._count = count
        self._memory = memory
        self._waiting_threads = -(-waiting_threads // count)
        self._owners = Owners(maker, count)
        self._processes: list[_LoadingProcess] = []
        self._by_descriptor: dict[int, int] = {}
        self._poll = select.poll()
        self._tickets = itertools.count()
        self._ordered: dict[int, _OrderedBatch] = {}
        self._queue: collections.deque[int] = collections.deque()
        self._next: Cursor | None = None
        self._divide_memory()

    def take(self, cursor: Cursor) -> Made:
        self.is_torn = True
        if not self._processes:
            self._start()
        if self._batch_bytes != self.maker.batch_bytes:
            self._divide_memory()
        if not self._queue or self._ordered[self._queue[0]].draft.cursor != cursor:
            self._queue.clear()
            self._ordered = {t: batch for t, batch in self._ordered.items() if batch.unanswered}
            self._next = cursor
        # After a step, code that is out of the processor's cache runs several times slower. So
        # while enough is ordered, orders and answers are left to pile up.
        if len(self._queue) <= self._fewest_ordered or self._ordered[self._queue[0]].unanswered:
            self._order_and_wait()
        batch = self._ordered.pop(self._queue.popleft())
        if batch.errors:
            # If a process has died, the next pass starts new ones.
            self.is_torn = any(process.failure for process in self._processes)
            errors, batch.errors = batch.errors, {}
            raise errors.pop(min(errors))
        self.is_torn = False
        return self._made(batch)

    def _order_and_wait(self) -> None:
        """Fill the queue, and wait until its first batch is made."""
        self._note_kept(len(self._ordered) + 1)
        self._receive(0)
        while True:
            # The batch that the consumer has now takes one place in the budget.
            while len(self._ordered) < self._batches - 1:
                self._order_next()
            if self._queue and not self._ordered[self._queue[0]].unanswered:
                return
            self._receive(POLL_SECONDS)

    def upcoming(self) -> Made | None:
        batch = self._ordered.get(self._queue[0]) if self._queue else None
        return None if batch is None or batch.unanswered or batch.errors else self._made(batch)

    def figures(self) -> Figures:
        total = Figures.total([process.figures for process in self._processes])
        total = total._replace(threads=max(total.threads, self.threads))
        return total._replace(cache_bytes=0) if self.closed else total

    def _start(self) -> None:
        settings = [setting for source in inherited.sources for setting in source()]
        memory = max(0, self._memory - self._batch_budget) // self._count
        maker, threads = self.maker, (self.threads, self._waiting_threads)
        setup = Setup(settings, maker.schedule, maker.names, maker.skip_errors, *threads, memory)
        for number in range(self._count):
            self._processes.append(process := _LoadingProcess(self._packed, self.arena.file))
            self._by_descriptor[process.connection.fileno()] = number
            self._poll.register(process.connection, select.POLLIN)
        for process in self._processes:
            process.send(setup)
        if self.closed:  # Perhaps before the last of them was there to be stopped.
            self._stop()

    def _stop(self) -> None:
        self.closed = True
        if self.process == os.getpid():
            for each in self._processes:
                each.process.kill()
            for each in self._processes:
                with contextlib.suppress(subprocess.TimeoutExpired):  # It may wait on a disk.
                    each.process.wait(_END_SECONDS / len(self._processes))
                each.connection.close()
            self._ordered = {}
            self.maker.pool.retire()

    def _divide_memory(self) -> None:
        size = self.maker.batch_bytes
        # With two, nothing could be ordered until the consumer asks for it.
        least = max(3, batches_ahead(size, 2 * self._count, self._memory))
        room = min(_BURST_BYTES, self._memory // 4 - least * size)
        self._fewest_ordered = least - 2
        self._set_budget(least + min(max(0, room // size), _LONGEST_BURST))

    def _order_next(self) -> None:
        assert self._next is not None
        extents: list[Extent | None] = []

        def allocate(shape: tuple[int, ...], dtype: DType) -> Array:
            array = self.maker.pool.empty(shape, dtype)
            extents.append(self.arena.extent_of(array))
            return array

        draft = self.maker.start(self._next, allocate)
        idlest = sorted(range(self._count), key=lambda n: len(self._processes[n].tickets))
        shares = self._owners.shares(draft, idlest, -(-self._count // (self._batches - 2)))
        ticket = next(self._tickets)
        self._ordered[ticket] = _OrderedBatch(draft, shares)
        self._queue.append(ticket)
        self._next = self.maker.schedule.after(draft.cursor)
        for number, rows in shares.items():
            self._send(number, Fill(ticket, draft.cursor, rows, extents))

    def _send(self, number: int, message: Fill | Pad) -> None:
        process = self._processes[number]
        process.tickets.append(message.ticket)
        if process.failure is None:
            process.send(message)
        else:
            self._fail(number, process.failure)

    def _receive(self, seconds: float) -> None:
        """Act on every answer that has come, after waiting up to `seconds` for the first."""
        self.is_torn = False
        ready = self._poll.poll(1000 * seconds)
        self.is_torn = True
        if self.closed:
            raise RuntimeError("The loader was closed.")
        if seconds and not ready:
            # A process that one of them has started may keep its socket open.
            for number, each in enumerate(self._processes):
                if each.failure is None and each.process.poll() is not None:
                    self._fail(number, each.death)
        while ready:
            for descriptor, _ in ready:
                number = self._by_descriptor[descriptor]
                try:
                    answer = self._processes[number].connection.recv()
                except (EOFError, ConnectionError):
                    self._fail(number, self._processes[number].death)
                else:
                    self._accept(number, answer)
            ready = self._poll.poll(0)

    def _accept(self, number: int, answer: Done) -> None:
        process, failure = self._processes[number], answer.failure
        if answer.ticket is None:
            assert failure is not None
            self._fail(number, lambda indices: failure.error())
            return
        process.figures = answer.figures
        process.tickets.remove(answer.ticket)
        batch = self._ordered[answer.ticket]
        if failure is not None:
            batch.errors[failure.row] = failure.error()
        for row, (index, error) in answer.substitutes.items():
            batch.draft.request.indices[row], batch.draft.valid[row] = index, False
            batch.draft.skipped[row] = error
        if answer.lengths:
            batch.lengths[number] = answer.lengths
        self._count_answer(answer.ticket)
        for text, category in answer.warnings:
            warnings.warn(text, category, stacklevel=2)

    def _fail(self, number: int, failure: Callable[[Sequence[int]], BaseException]) -> None:
        """Give each batch that a process still owes the error that names its samples."""
        process = self._processes[number]
        if process.failure is None:
            process.failure = failure
            self._poll.unregister(process.connection)
        while process.tickets:
            batch = self._ordered[ticket := process.tickets.pop(0)]
            # Its other threads may have been at the batches after this one.
            held = [self._ordered[t] for t in [ticket, *process.tickets][: self.threads]]
            indices = [int(b.draft.request.indices[row]) for b in held for row in b.shares[number]]
            batch.errors[batch.shares[number][0]] = failure(indices)
            self._count_answer(ticket)

    def _count_answer(self, ticket: int) -> None:
        batch = self._ordered[ticket]
        batch.unanswered -= 1
        if batch.unanswered:
            return
        is_wanted = ticket in self._queue
        if batch.lengths:
            fields = self._room_for_padding(batch) if is_wanted and not batch.errors else {}
            numbers, batch.lengths = list(batch.lengths), {}
            batch.unanswered = len(numbers)
            for number in numbers:
                self._send(number, Pad(ticket, fields))
        elif not is_wanted:
            del self._ordered[ticket]

    def _room_for_padding(self, batch: _OrderedBatch) -> dict[str, tuple[Extent | None, int]]:
        fields = {}
        for name, field in self.maker.variable_fields.items():
            lengths = np.empty(len(batch.draft.valid), np.int64)
            for number, rows in batch.shares.items():
                lengths[list(rows)] = batch.lengths[number][name]
            padded = empty_padded(field, len(lengths), int(lengths.max()), self.maker.pool.empty)
            batch.padded[name] = padded, lengths
            fields[name] = self.arena.extent_of(padded), int(lengths.max())
        return fields

    def _made(self, batch: _OrderedBatch) -> Made:
        if batch.made is None:
            # A consumer that keeps every batch's labels must not keep a mapping for each.
            rows = {name: _own_if_small(values) for name, values in batch.draft.rows.items()}
            padded = {name: (_own_if_small(v), n) for name, (v, n) in batch.padded.items()}
            batch.draft.rows, batch.padded = rows, {}
            batch.made = self.maker.finish(batch.draft, padded)
        return batch.made


def _own_if_small(values: Array) -> Array:
    return values.copy("K") if values.nbytes < SMALLEST_POOLED_BYTES else values
