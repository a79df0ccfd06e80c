"""Reading a source from end to end, a range of rows at a time."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable

import numpy as np

from headrace.base import machine
from headrace.base.errors import DataError
from headrace.base.types import Arrays
from headrace.core.buffers import Pool
from headrace.core.cache import Cache
from headrace.core.field import empty_rows
from headrace.core.order import sample_keys
from headrace.core.request import Context, Request
from headrace.core.source import Source, name_sample, read_into
from headrace.preparation.executors import on_threads

_MOST_CACHE_BYTES = 1 << 30
# A few ranges for each thread are in memory at once: read, queued and being used.
_RANGES_A_THREAD = 4


def pass_context(threads: int) -> Context:
    """Memory for one pass. Rows come in order, so the cache need only hold what is being read."""
    memory = machine.default_memory()
    cache_bytes = min(memory // 2, _MOST_CACHE_BYTES * max(1, threads))
    return Context(Cache(cache_bytes), Pool(memory // 2))


def affordable_threads(threads: int, range_bytes: int) -> int:
    """`threads`, or fewer if their ranges of rows would not fit in memory."""
    return min(threads, machine.default_memory() // (_RANGES_A_THREAD * max(1, range_bytes)))


def read_range(
    source: Source,
    rows: range,
    names: Collection[str],
    context: Context,
    *,
    seed: int = 0,
    epoch: int = 0,
) -> Arrays:
    """Some fields of neighbouring samples, in scratch memory. An error names its sample."""
    indices = np.arange(rows.start, rows.stop, dtype=np.int64)
    out = {name: empty_rows(source.spec[name], len(rows), context.scratch) for name in names}
    try:
        read_into(source, Request(indices, sample_keys(indices, seed, epoch), context), out)
    except DataError as error:
        if len(rows) == 1:
            name_sample(error, source, rows.start)
            raise
        for row in rows:
            read_range(source, range(row, row + 1), names, context, seed=seed, epoch=epoch)
        raise
    return out


def digest_rows(
    source: Source, indices: Iterable[int], names: Collection[str], threads: int
) -> bytes:
    """A digest of some fields of some samples, as the source makes them now."""
    threads = affordable_threads(threads, sum(source.spec[name].nbytes for name in names))
    context = pass_context(threads)

    def digest(index: int) -> bytes:
        state = hashlib.sha256()
        for values in read_range(source, range(index, index + 1), names, context).values():
            state.update(np.asarray(values[0]).tobytes())
        return state.digest()

    return hashlib.sha256(b"".join(on_threads(digest, indices, threads))).digest()
