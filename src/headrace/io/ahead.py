"""Brings bytes near before they are read: into the page cache, or from a store into memory."""

from __future__ import annotations

import functools
import os
import sys
import time
from collections.abc import Iterable, Iterator

import numpy as np

from headrace.base.types import Array
from headrace.core.fetch import Fetch, Fetched, held
from headrace.io.files import SMALL_FILE_BYTES, File, read_file
from headrace.io.remote import ranges
from headrace.io.remote.addresses import is_remote
from headrace.jit.decorators import jit
from headrace.jit.externals import c_function

# The system cuts a longer announcement down to its device's read-ahead, which is often this.
_ANNOUNCED_BYTES = 1 << 17
_FETCH_BYTES = 1 << 22
_PAGE_BYTES = 4096
# Reading through a gap smaller than this is cheaper than another call, above all to a shared disk.
GAP_BYTES = 1 << 14
_USUAL_FILE_BYTES = 1 << 17
# A byte from the page cache takes about one microsecond, and from the fastest disk about fifty.
_COLD_NANOSECONDS = 30_000
_CLOCK = time.CLOCK_MONOTONIC
_WILL_NEED = getattr(os, "POSIX_FADV_WILLNEED", 0)

_clock_gettime = c_function("clock_gettime", "intc", "intc", "uintp")
_pread = c_function("pread", "intp", "intc", "uintp", "uintp", "int64")
_fadvise = c_function("posix_fadvise", "intc", "intc", "int64", "int64", "intc")


def range_fetches(file: File, spans: Array) -> Iterator[Fetch]:
    """The fetches for the int64 (n, 2) starts and stops of some of a file's bytes."""
    if not len(spans):
        return
    if file.is_remote:
        for group in _groups(spans[spans[:, 0].argsort()]):
            yield from _remote_fetches(file, group)
    else:
        for group in _groups(_pieces(spans)):
            run = functools.partial(_announced, file, group)
            yield Fetch(run, int(np.diff(group).sum()))


def file_fetches(paths: Iterable[str], most: int = SMALL_FILE_BYTES) -> Iterator[Fetch]:
    """The fetches for files that `read_file` will read. Those of up to `most` bytes are held."""
    size = _USUAL_FILE_BYTES if most == SMALL_FILE_BYTES else most // 2
    for path in paths:
        if path in held.fetches:
            continue
        remote = is_remote(path)
        run = functools.partial(_whole_remote if remote else _whole, path, most)
        yield Fetch(run, size, key=path, is_remote=remote)


def announce(file: File, spans: Array, *, is_likely_cold: bool) -> bool:
    """Have a local file's spans read all at once, if they are not in memory; returns whether not.

    A mapping of them then waits for those reads. By itself it would fault them in one stretch at a
    time, together with the bytes around them.
    """
    pieces = _pieces(spans)
    if not len(pieces) or file.is_remote:
        return False
    if is_likely_cold:
        return _announced(file, pieces).was_cold
    if file.with_descriptor(lambda descriptor, start: _waits(descriptor, start + pieces)):
        _announced(file, pieces)
        return True
    return False


def _pieces(spans: Array) -> Array:
    """The spans in order, joined across small gaps, and cut short."""
    spans = spans[spans[:, 0] < spans[:, 1]]
    starts, stops = spans[spans[:, 0].argsort()].T
    stops = np.maximum.accumulate(stops)
    breaks = np.flatnonzero(starts[1:] - stops[:-1] >= GAP_BYTES)
    starts, stops = np.append(starts[:1], starts[breaks + 1]), np.append(stops[breaks], stops[-1:])
    starts -= starts % _PAGE_BYTES
    counts = -((starts - stops) // _ANNOUNCED_BYTES)
    within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    starts = np.repeat(starts, counts) + within * _ANNOUNCED_BYTES
    return np.stack([starts, np.minimum(starts + _ANNOUNCED_BYTES, np.repeat(stops, counts))], 1)


def _groups(spans: Array) -> list[Array]:
    """Neighbouring spans, about `_FETCH_BYTES` of them at a time."""
    numbers = (spans[:, 1] - spans[:, 0]).cumsum() // _FETCH_BYTES
    return np.split(spans, np.flatnonzero(np.diff(numbers)) + 1) if len(spans) else []


def _remote_fetches(file: File, spans: Array) -> Iterator[Fetch]:
    key, start = file.origin()
    others = held.fetches.get(key, ())  # Samples often share chunks.
    runs = ranges.joined(
        [
            (first, stop)
            for first, stop in spans.tolist()
            if all(other.find(start + first, start + stop) is None for other in others)
        ]
    )
    if runs:
        size, shifted = sum(b - a for a, b in runs), [(start + a, start + b) for a, b in runs]
        yield Fetch(lambda: Fetched(True, file.read_ranges(runs)), size, key, shifted, True)


def _announced(file: File, pieces: Array) -> Fetched:
    return file.with_descriptor(
        lambda descriptor, start: Fetched(_announce_and_wait(descriptor, start + pieces))
    )


def _announce_and_wait(descriptor: int, pieces: Array) -> bool:
    if sys.platform == "linux":
        _advise(descriptor, pieces)
    return _waits(descriptor, pieces)


def _whole(path: str, most: int) -> Fetched:
    descriptor = os.open(path, os.O_RDONLY | os.O_CLOEXEC)
    try:
        size = os.fstat(descriptor).st_size
        if size > most:
            return Fetched(_announce_and_wait(descriptor, _pieces(np.array([[0, size]]))))
        starts = np.arange(0, max(size, 1), _ANNOUNCED_BYTES)
        was_cold = _announce_and_wait(descriptor, np.add.outer(starts, [0, _ANNOUNCED_BYTES]))
        data = os.pread(descriptor, size, 0)
        return Fetched(was_cold, data if len(data) == size else None)
    finally:
        os.close(descriptor)


def _whole_remote(path: str, most: int) -> Fetched:
    return Fetched(True, read_file(path, most))


@jit
def _advise(descriptor: int, pieces: Array) -> None:
    for piece in range(len(pieces)):
        _fadvise(descriptor, pieces[piece, 0], pieces[piece, 1] - pieces[piece, 0], _WILL_NEED)


def _waits(descriptor: int, pieces: Array) -> bool:
    return _is_slow_to_read(descriptor, pieces, np.zeros(5, np.int64))


@jit
def _is_slow_to_read(descriptor: int, pieces: Array, notes: Array) -> bool:
    """Whether a byte of the last, the middle or the first piece is slow to come.

    It is timed here because in Python the wait for the GIL would count. `notes` is room for two
    times and the byte. The system's own ways to ask do not work on network file systems.
    """
    for piece in (len(pieces) - 1, len(pieces) // 2, 0):
        _clock_gettime(_CLOCK, notes.ctypes.data)
        _pread(descriptor, notes.ctypes.data + 32, 1, pieces[piece, 0])
        _clock_gettime(_CLOCK, notes.ctypes.data + 16)
        if (notes[2] - notes[0]) * 1_000_000_000 + notes[3] - notes[1] > _COLD_NANOSECONDS:
            return True
    return False
