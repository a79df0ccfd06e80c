"""The loader: the one object with state, which is a cursor into a pure sequence of batches."""

from __future__ import annotations

import dataclasses
import functools
import logging
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from headrace.base import machine
from headrace.base.checks import check_choice, check_int, check_switches
from headrace.base.errors import DataError
from headrace.base.fingerprint import plain
from headrace.base.locks import ForkSafeLock, user_code
from headrace.base.machine import Place
from headrace.base.types import Arrays, Fingerprint
from headrace.core.buffers import Pool
from headrace.core.cache import Cache
from headrace.core.field import Field
from headrace.core.source import Source
from headrace.loader.batches import BatchMaker, Made, batch_names
from headrace.loader.cursor import Progress
from headrace.loader.delivery.choose import choose_delivery
from headrace.loader.delivery.normalize import Normalize, choose_normalizer
from headrace.loader.order_options import choose_order
from headrace.loader.prefetch import Prefetcher
from headrace.loader.processes import sending
from headrace.loader.processes.parent import ProcessPrefetcher
from headrace.loader.report import Report, Tally
from headrace.loader.schedule import Cursor, Schedule
from headrace.loader.state import restore_state, save_state
from headrace.loader.threads import ThreadPrefetcher
from headrace.loader.trainer import Sampler, TrainerCount
from headrace.loader.workers import ThreadedContext

# Object stores answer in tens of milliseconds, however many requests are under way.
_THREADS_FOR_REMOTE_FILES = 32
_MOST_PROCESSES = 1024

_log = logging.getLogger("headrace")


class Loader:
    """Batches of a source. Each pass over the loader is the next epoch.

    A batch is a dict of C-contiguous arrays: the source's fields, `index` (int64), `valid` (bool;
    False for repeats that fill a last step and for substitutes), and `<name>_length` (int64) for
    each field with a variable axis, which is zero-padded to the batch's longest.

    Args:
        source: What a domain's `open`, `from_arrays` or `from_dataset` returned, or your own.
        batch_size: Samples in a batch on each rank.
        shuffle: True for a new permutation each epoch, or "block" to keep samples that share a
            read near each other.
        drop_last: Leave out a last step that is not full.
        seed: With the epoch, it fixes the order and every random draw.
        weights: One for each sample, or "balanced" for equal odds of each class. An epoch is then
            `len(source)` draws with replacement.
        fields: Deliver a tuple of these entries, and compute no others.
        threads: 0 reads on the calling thread; None takes this process's share of the cores, or
            32 for remote files.
        memory: Bytes for batches and caches. Batches get up to half, but always room for two, and
            the cache gets the rest. None takes this process's share of a quarter of the job's
            memory, up to 16 GiB.
        rank: This process's place among those that share the data, from 0. By default it is found
            at first use, from torch.distributed, torchrun, mpirun or srun.
        world_size: How many processes share the data. Give it together with `rank`, or give 1
            alone to read everything in this process.
        on_error: "raise" stops at a damaged sample with a `DataError`. "skip" replaces the sample,
            marks it not valid and logs it.
        max_skipped: With "skip", stop once an epoch has more damaged samples than this on one
            rank. By default 1% of the source, and at least 100.
        framework: "numpy", "torch" or "jax". On the CPU, tensors share the arrays' memory.
        device: Where tensors are delivered: a PyTorch device such as "cuda", or a JAX device or
            sharding.
        normalize: `{field: (mean, std)}`. These fields travel as they are, such as in uint8, and
            become `(value - mean) / std` on the device. Each statistic is a number, one for each
            channel, or the name of a field. True takes the fields `<field>_mean` and `<field>_std`.
        dtype: The type that the fields in `normalize` become: "float32" (the default), "float16"
            or "bfloat16".
        processes: Make the batches in this many other processes, each on `threads` threads, so
            that loading does not share the GIL with the training step. The batches are the same.
            The source is copied to them as it is now. At least three batches are held.

    Examples:
        >>> source = hr.from_arrays({"x": np.arange(5) * 10})
        >>> for batch in hr.Loader(source, batch_size=2):
        ...     print(batch["x"], batch["index"])
        [ 0 10] [0 1]
        [20 30] [2 3]
        [40] [4]

        The second of two ranks takes as many steps as the first, so its last row is a repeat.

        >>> for x, valid in hr.Loader(source, 2, rank=1, world_size=2, fields=("x", "valid")):
        ...     print(x, valid)
        [20 30] [ True  True]
        [0] [False]
    """

    # Lightning reads this attribute of anything that has a `sampler`.
    batch_sampler = None

    def __init__(
        self,
        source: Source,
        batch_size: int,
        *,
        shuffle: bool | str = False,
        drop_last: bool = False,
        seed: int = 0,
        weights: npt.ArrayLike | str | None = None,
        fields: Sequence[str] | None = None,
        threads: int | None = None,
        memory: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        on_error: str = "raise",
        max_skipped: int | None = None,
        framework: str = "numpy",
        device: Any = None,
        normalize: Normalize = None,
        dtype: Any = None,
        processes: int = 0,
    ) -> None:
        if not isinstance(source, Source):
            raise ValueError(
                f"The loader takes a Source, not {type(source).__name__}. Wrap arrays with "
                "hr.from_arrays, and other data sets with hr.from_dataset."
            )
        if len(source) == 0:
            raise ValueError("The source has no samples.")
        if (rank is None) != (world_size is None) and world_size != 1:
            raise ValueError("Give rank and world_size together, or neither.")
        check_switches(drop_last=drop_last)
        self.source = source
        self.batch_size = check_int("batch_size", batch_size, 1)
        self.drop_last = bool(drop_last)
        self._order, self._order_identity = choose_order(source, shuffle, seed, weights)
        self._names = batch_names(source, fields)
        self._as_tuple = fields is not None
        self._threads = None if threads is None else check_int("threads", threads, 0)
        self._memory = None if memory is None else check_int("memory", _whole(memory), 0)
        self._skip_errors = check_choice("on_error", on_error, ("raise", "skip")) == "skip"
        default_budget = max(100, len(source) // 100)
        self._max_skipped = check_int(
            "max_skipped", default_budget if max_skipped is None else max_skipped, 0
        )
        self.framework = framework
        self._delivery = choose_delivery(framework, device, source.spec)
        self._normalizer = choose_normalizer(source.spec, self._names, normalize, dtype)
        self._read_names = self._names + (self._normalizer.extra_names if self._normalizer else [])

        given = (check_int("rank", rank or 0), check_int("world_size", _or_one(world_size), 1))
        self._known_schedule = self._schedule_at(*given)
        self._given_place = None if world_size is None else Place(*given, "the options", True)
        self._place: Place | None = None
        self._lock = ForkSafeLock()
        self._newest_pass = _Pass(0)
        self._running: Prefetcher | None = None
        self._progress = Progress()
        self._trainer_count = TrainerCount(self._progress)
        self._tally = Tally()
        self._can_block = shuffle is True and weights is None
        self._processes = check_int("processes", processes, 0, _MOST_PROCESSES)
        self._packed = sending.pack(source, self._order) if processes else None

    def __len__(self) -> int:
        """Steps in a whole epoch, equal on every rank."""
        self._notice_other_ranks()
        return self._schedule.steps

    def __iter__(self) -> Iterator[Any]:
        """The next epoch, or the rest of a loaded one. Nothing happens until the first batch."""
        return self._pass(moves_cursor=True)

    def _pass(self, *, moves_cursor: bool) -> Iterator[Any]:
        self._newest_pass = this = _Pass(threading.get_ident())
        cursor = self._begin_pass()
        goes_on, skipped, tally = True, 0, self._tally
        asked = counted = time.perf_counter()
        while goes_on:
            if self._newest_pass is not this and self._newest_pass.thread != this.thread:
                raise RuntimeError(
                    "Another thread has begun a pass over this loader, which has one position. "
                    "Give each thread a loader of its own."
                )
            made = self._take(cursor)
            skipped = self._count_skipped(made, skipped)
            tally.count(made)
            # No name may keep the batch while this generator is suspended.
            handed = [self._present(made)]
            del made
            if self._delivery.sends_ahead:
                self._send_ahead()
            cursor, goes_on = self._trainer_count.after(cursor, self._schedule)
            rests = tally.wants_rest and self._running is not None and self._running.rest()
            now = time.perf_counter()
            tally.waited += now - asked
            tally.seconds += now - counted
            counted = now
            if moves_cursor:
                self._progress.cursor = cursor
            yield handed.pop()
            asked = time.perf_counter()
            tally.count_step(asked - now, rests)
        tally.seconds += asked - counted
        self._trainer_count.end_pass()

    def batch(self, epoch: int, step: int) -> Any:
        """The batch at any step, made now on the calling thread. The cursor does not move.

        Examples:
            >>> loader = hr.Loader(hr.from_arrays({"x": np.arange(100)}), 2)
            >>> loader.batch(epoch=0, step=30)["x"]
            array([60, 61])
        """
        self._notice_other_ranks()
        schedule = self._schedule
        if not 0 <= check_int("step", step) < schedule.steps:
            raise IndexError(f"There is no step {step} in an epoch of {schedule.steps}.")
        cursor = Cursor(check_int("epoch", epoch, 0), int(step) * schedule.global_size)
        made = self._prefetcher.make(cursor)
        self._count_skipped(made, 0)
        return self._present(made)

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or the next one once its last batch has been handed over."""
        return self._progress.cursor.epoch

    @property
    def position(self) -> int:
        """How many samples of `epoch` have been handed over, on all ranks together."""
        return self._progress.cursor.position

    @property
    def dataset(self) -> Source:
        """The source, under the name that scripts written for PyTorch's loader use."""
        return self.source

    @property
    def sampler(self) -> Sampler:
        """For Lightning, and scripts that call `loader.sampler.set_epoch(epoch)`."""
        return Sampler(self._set_trainers_epoch)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. State that was just loaded outranks one such call.

        Epochs also advance by themselves, so this is needed only to repeat or skip one.

        Examples:
            >>> loader = hr.Loader(hr.from_arrays({"x": np.arange(8)}), 8, shuffle=True)
            >>> first = [batch["x"].tolist() for batch in loader]
            >>> loader.set_epoch(0)
            >>> [batch["x"].tolist() for batch in loader] == first
            True
        """
        self._progress.set_epoch(check_int("epoch", epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """Where the consumer is, as plain JSON values. Every rank's is the same.

        Examples:
            >>> loader = hr.Loader(hr.from_arrays({"x": np.arange(10)}), 4)
            >>> batch = next(iter(loader))
            >>> state = loader.state_dict()
            >>> state["epoch"], state["position"]
            (0, 4)
        """
        cursor = self._progress.cursor
        if cursor.position and cursor.lanes is None:  # The rest of the epoch must keep its order.
            cursor = cursor._replace(lanes=self._known_schedule.global_size)
        state = save_state(cursor, self._identity)
        return {**state, **self._trainer_count.saved()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from `state`. Raises `ValueError` if data or order differ.

        The batch size and the numbers of ranks, processes and threads may have changed since.

        Examples:
            >>> source = hr.from_arrays({"x": np.arange(10)})
            >>> stopped, resumed = hr.Loader(source, 4), hr.Loader(source, 3)
            >>> batch = next(iter(stopped))
            >>> resumed.load_state_dict(stopped.state_dict())
            >>> [batch["x"].tolist() for batch in resumed]
            [[4, 5, 6], [7, 8, 9]]
        """
        self._progress.load(restore_state(state, self._identity))
        self._trainer_count.restore(state)

    def report(self) -> Report:
        """Time in each stage, what loading cost the consumer, and what would help.

        Examples:
            >>> loader = hr.Loader(hr.from_arrays({"x": np.arange(10)}), 4)
            >>> batches = list(loader)
            >>> print(loader.report())
            10 samples in 3 batches, ...
        """
        prefetcher = self._running or self._prefetcher
        can_block = self._can_block and self.source.groups() is not None
        pool_bytes = prefetcher.maker.pool.peak_bytes
        return self._tally.report(prefetcher.figures(), pool_bytes, self._processes, can_block)

    def close(self) -> None:
        """End the threads or processes, and free the pool and cache.

        Batches stay valid, and asking for another restarts it. Any thread or signal handler may
        call this. It does not wait for a read that has stalled.
        """
        if self._running is not None and self._running.process == os.getpid():
            self._running.close()
            self._delivery.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_running": None, "_packed": None}

    def _set_trainers_epoch(self, epoch: int) -> None:
        self._notice_other_ranks()
        self._trainer_count.set_epoch(epoch, self._schedule)

    def _begin_pass(self) -> Cursor:
        self._notice_other_ranks()
        self._trainer_count.begin_pass()
        return self._progress.begin_pass(self._schedule)

    def _take(self, cursor: Cursor) -> Made:
        with self._lock:
            while True:
                prefetcher = self._prefetcher
                try:
                    # Inside a user's function, the threads would wait for this one for good.
                    is_nested = user_code.is_held_here()
                    return prefetcher.make(cursor) if is_nested else prefetcher.take(cursor)
                except Exception:
                    # `close` waits for no lock, so it can pull the queue away at any moment.
                    if not prefetcher.closed:
                        raise

    def _present(self, made: Made) -> Any:
        batch = self._delivery.convert(self._wanted(made))
        if self._normalizer is not None:
            self._normalizer.apply(batch, self._delivery)
        return tuple(batch[name] for name in self._names) if self._as_tuple else batch

    def _wanted(self, made: Made) -> Arrays:
        if not self._as_tuple:
            return made.arrays
        return {name: made.arrays[name] for name in self._read_names}

    def _send_ahead(self) -> None:
        upcoming = self._prefetcher.upcoming()
        if upcoming is not None:
            self._delivery.send_ahead(self._wanted(upcoming))

    def _count_skipped(self, made: Made, count: int) -> int:
        # Counted on hand-over, so that the loader stops at the same step in every run.
        for error in made.skipped:
            count += 1
            if count > self._max_skipped:
                error.cause += (
                    f" That makes {count} damaged samples in this epoch, more than "
                    f"max_skipped={self._max_skipped}. Mend the data or raise max_skipped."
                )
                raise DataError(error.cause, error.path, error.sample)
            _log.warning("Skipped a damaged sample. %s", error)
        return count

    @property
    def _schedule(self) -> Schedule:
        if self._place is None:
            self._notice_other_ranks()
        return self._known_schedule

    def _schedule_at(self, rank: int, world_size: int) -> Schedule:
        schedule = Schedule(len(self.source), self.batch_size, self.drop_last, rank, world_size)
        return self._delivery.adjusted(schedule)

    def _notice_other_ranks(self) -> None:
        # Scripts often take the length or a first batch before their trainer starts the ranks.
        known = self._place
        found = self._given_place or self._delivery.place()
        # A framework's word still holds after it has shut its ranks down.
        if known is None or (found != known and found.is_final >= known.is_final):
            if known is None or (found.rank, found.world_size) != (known.rank, known.world_size):
                self._known_schedule = self._schedule_at(found.rank, found.world_size)
                self.close()
                _log.info(
                    "Loading as rank %d of %d, from %s.", found.rank, found.world_size, found.origin
                )
            self._place = found

    @property
    def _prefetcher(self) -> Prefetcher:
        with self._lock:
            running = self._running
            if running is not None and running.is_torn:
                self.close()
            if running is None or running.closed or running.process != os.getpid():
                running = self._running = self._new_prefetcher()
            return running

    def _new_prefetcher(self) -> Prefetcher:
        context = ThreadedContext(Cache(0), Pool(0))
        wanted = self.source, self._order, self._schedule, self._read_names
        maker = BatchMaker(*wanted, Pool(0), context, self._skip_errors)
        threads, waiting = self._threads, 0
        if threads is None:
            threads = machine.default_threads() // max(1, self._processes)
            waiting = _THREADS_FOR_REMOTE_FILES
        memory = machine.default_memory() if self._memory is None else self._memory
        running: Prefetcher
        if self._processes:
            packed = self._packed = self._packed or sending.pack(self.source, self._order)
            running = ProcessPrefetcher(maker, packed, self._processes, threads, memory, waiting)
            shared = running.arena.new_block
        else:
            running, shared = ThreadPrefetcher(maker, context, threads, memory, waiting), None
        running.stop_with(self)
        self._delivery.reserve(maker.pool, running.block_sizes(), shared)
        return running

    @functools.cached_property
    def _identity(self) -> Fingerprint:
        return {
            "length": len(self.source),
            **self._order_identity,
            "data": plain(self.source.fingerprint()),
        }


def begin_pass(loader: Loader) -> tuple[Cursor, Iterator[Any]]:
    """For adapters that read ahead: where the next pass begins, and its batches.

    Taking those does not move the loader's cursor.
    """
    return loader._begin_pass(), loader._pass(moves_cursor=False)


def batch_fields(loader: Loader) -> dict[str, Field] | tuple[tuple[str, Field], ...]:
    """For adapters: the entries of a batch, in a tuple if the batches are tuples."""
    fields = {**loader.source.spec, "valid": Field((), bool)}
    if loader._normalizer is not None:
        fields = loader._normalizer.outputs(fields)
    # The others are `index` and the lengths of variable axes.
    entries = tuple((name, fields.get(name, Field((), np.int64))) for name in loader._names)
    return entries if loader._as_tuple else dict(entries)


@dataclasses.dataclass(eq=False)
class _Pass:
    """One loop over a loader, and the thread that began it."""

    thread: int


def _whole(number: Any) -> Any:
    """Lets a byte count be written as 4e9."""
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _or_one(number: int | None) -> int:
    return 1 if number is None else number
