"""A loading process: it reads the rows that it is asked for into the consumer's memory."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from headrace.base.errors import DataWarning
from headrace.base.mapping import map_range
from headrace.base.types import Array, DType
from headrace.core.buffers import Pool
from headrace.core.cache import Cache
from headrace.core.field import empty_padded, pad_rows
from headrace.loader.ahead import ReadAhead
from headrace.loader.batches import BatchMaker, Draft
from headrace.loader.prefetch import divide_rest
from headrace.loader.processes import sending
from headrace.loader.processes.memory import Extent
from headrace.loader.processes.messages import Done, Failure, Fill, Pad, Setup
from headrace.loader.report import Figures
from headrace.loader.workers import ThreadedContext, Work, Workers

_WATCH_SECONDS = 0.5
_MOST_MAPPINGS = 1024


def main(socket: int, packed: int, arena: int, parent: int) -> None:
    """Answer the messages on `socket` until the consumer's process ends.

    Args:
        packed, arena: The descriptors of the shared files with the source and with the batches.
    """
    # A scheduler sends these to every process of a job, to tell its main one to save its state.
    for number in (signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(AttributeError, OSError):
        # Or each order would wake this process in the place of the step that sent it.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    threading.Thread(target=_watch, args=(parent,), daemon=True).start()
    os.set_inheritable(socket, False)
    connection = Connection(socket)
    try:
        setup = connection.recv()
        try:
            reader = _RowReader(connection, setup, packed, arena)
        except BaseException as error:
            error.add_note("Raised while a loading process was unpickling the source.")
            connection.send(Done(None, Failure.of(error), {}, {}, Figures(), []))
            while True:
                connection.recv_bytes()
        while True:
            reader.accept(connection.recv())
    except (EOFError, ConnectionError):
        os._exit(0)


def _watch(parent: int) -> None:
    # The socket stays open if the parent has forked, as PyTorch's DataLoader does.
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    os._exit(0)


class _Share:
    """This process's rows of one batch."""

    def __init__(self, ticket: int, draft: Draft, rows: Array, pieces: int) -> None:
        self.ticket = ticket
        self.draft = draft
        self.rows = rows
        self.unfinished = pieces
        self.failures: list[Failure] = []


class _RowReader:
    """Takes messages on the main thread, and reads on the others."""

    def __init__(self, connection: Connection, setup: Setup, packed: int, arena: int) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._work: collections.deque[Work] = collections.deque()
        self._unpadded: dict[int, _Share] = {}
        self._warnings: list[tuple[str, type[Warning]]] = []
        self._block = functools.lru_cache(_MOST_MAPPINGS)(
            lambda extent: map_range(arena, extent.offset, extent.size, "r+")
        )
        for setting in setup.settings:
            setting()
        source, order = sending.unpack(packed)
        if "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(1)  # It would start one for each core.
        context = ThreadedContext(Cache(0), Pool(0))
        divide_rest(source, context, setup.memory, setup.threads)
        self._workers = context.workers = Workers(setup.threads, self._claim)
        self._workers.count_when_waiting = setup.waiting_threads
        self._maker = BatchMaker(
            source, order, setup.schedule, setup.names, Pool(0), context, setup.skip_errors
        )
        self._ahead = ReadAhead(self._maker, setup.memory, remote=not setup.waiting_threads)
        self._workers.fetches = self._ahead.held
        self._show_warning, warnings.showwarning = warnings.showwarning, self._note_warning

    def accept(self, message: Fill | Pad) -> None:
        if isinstance(message, Pad):
            self._pad(message)
            return
        draft = self._maker.start(message.cursor, self._allocator(iter(message.extents)))
        rows = np.asarray(message.rows)
        if self._ahead.wants_batches:
            self._ahead.expect(message.ticket, functools.partial(draft.request.rows, rows))
        starts = np.arange(0, len(rows), self._maker.rows_together)
        parts = np.array_split(starts, min(len(starts), self._workers.count))
        pieces = np.split(rows, [part[0] for part in parts[1:]])
        share = _Share(message.ticket, draft, rows, len(pieces))
        self._work.extend(functools.partial(self._fill, share, piece) for piece in pieces)
        self._workers.start()

    def _claim(self) -> Work | None:
        with self._lock:
            work = self._work.popleft() if self._work else None
        if self._work:
            self._workers.wake()
        return work

    def _fill(self, share: _Share, rows: Array) -> None:
        self._ahead.begin(share.ticket)
        try:
            self._maker.fill_rows(share.draft, rows)
        except BaseException as error:
            share.failures.append(Failure.of(error, int(rows[0])))
        with self._lock:
            share.unfinished -= 1
            if share.unfinished:
                return
        self._ahead.drop(share.ticket)
        draft, lengths = share.draft, {}
        if not share.failures:
            for name, field in self._maker.variable_fields.items():
                own = draft.rows[name][share.rows]
                lengths[name] = [row.shape[field.variable_axis] for row in own]
        if lengths:
            self._unpadded[share.ticket] = share
        indices = draft.request.indices
        substitutes = {row: (int(indices[row]), error) for row, error in draft.skipped.items()}
        self._answer(share.ticket, min(share.failures, default=None), substitutes, lengths)

    def _pad(self, message: Pad) -> None:
        share, failure = self._unpadded.pop(message.ticket), None
        try:
            for name, (extent, length) in message.fields.items():
                field, rows = self._maker.variable_fields[name], share.draft.rows[name]
                padded = empty_padded(field, len(rows), length, self._allocator(iter([extent])))
                pad_rows(field, rows[share.rows], [padded[row] for row in share.rows])
        except Exception as error:
            failure = Failure.of(error)
        self._answer(message.ticket, failure, {}, {})

    def _answer(self, ticket: int, failure: Failure | None, *details: Any) -> None:
        substitutes, lengths = details
        figures = Figures.of(self._maker.context, self._workers.count)
        with self._lock:
            noted, self._warnings = self._warnings, []
            try:
                self._connection.send(Done(ticket, failure, substitutes, lengths, figures, noted))
            except ConnectionError:
                os._exit(0)

    def _allocator(self, extents: Iterator[Extent | None]) -> Any:
        def allocate(shape: Sequence[int], dtype: DType) -> Array:
            extent = next(extents)
            return np.ndarray(shape, dtype, None if extent is None else self._block(extent))

        return allocate

    def _note_warning(
        self, message: Any, category: type[Warning], *place: Any, **more: Any
    ) -> None:
        """A `DataWarning` goes to the consumer, whose filters may turn it into an error."""
        if category is DataWarning:
            with self._lock:
                self._warnings.append((str(message), category))
        else:
            self._show_warning(message, category, *place, **more)
