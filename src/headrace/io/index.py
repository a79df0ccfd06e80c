"""Indexes of users' data, saved in the cache folder so that a second open is immediate."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from headrace.base.fingerprint import digest_repr
from headrace.base.limits import node_cores
from headrace.base.machine import place
from headrace.base.progress import progress_bar
from headrace.base.storage import building, cache_folder, write_atomically
from headrace.base.types import Arrays
from headrace.io.remote.addresses import is_remote
from headrace.io.threads import DaemonPool

T = TypeVar("T")
R = TypeVar("R")

_DIGITS = 32
_LOCK_DIGITS = 8
_REMOTE_THREADS = 16

_log = logging.getLogger("headrace")


def saved_index(
    kind: str,
    path: str,
    stamp: object,
    build: Callable[[], Arrays],
    *,
    is_current: Callable[[Arrays], bool] = lambda arrays: True,
) -> Arrays:
    """The arrays that `build` makes for `path`: saved on the first call, and loaded afterwards.

    An index that is stale, damaged or cannot be saved is simply built again. Of the processes that
    ask together, one builds it and the others wait.

    Args:
        kind: Names the index and the version of its layout, such as "tfrecord-1".
        stamp: Its `repr` must change whenever the data or an option that shapes the index does.
        is_current: A further check, for inputs that only the saved index itself can list.
    """
    location = cache_folder() / "indexes" / kind / f"{digest_repr(path, _DIGITS)}.npz"
    if (arrays := _loaded(location, stamp, is_current)) is not None:
        return arrays
    # With another stamp, what a builder saves would be no use here.
    with building(location.with_suffix(f".{digest_repr(stamp, _LOCK_DIGITS)}")):
        if (arrays := _loaded(location, stamp, is_current)) is not None:
            return arrays
        arrays = build()
        try:
            with write_atomically(location) as file:
                np.savez(file, allow_pickle=False, _stamp=_seal(stamp, arrays), **arrays)
        except OSError as error:
            _log.info("The index of %s could not be saved: %s", path, error)
    return arrays


def build_each(function: Callable[[T], R], items: Sequence[T], title: str) -> list[R]:
    """`[function(item) for item in items]` on all cores, for calls that build saved indexes.

    Each rank starts at an item of its own, so ranks share the work and load what the others saved.
    """
    rank, world_size = place()[:2]
    first = len(items) * rank // world_size
    threads = node_cores()
    if items and is_remote(str(items[0])):
        threads = max(threads, _REMOTE_THREADS)
    with progress_bar(title, len(items)) as advance, DaemonPool(threads, "headrace-index") as pool:
        numbers = [*range(first, len(items)), *range(first)]
        futures = {number: pool.submit(function, items[number]) for number in numbers}
        for future in futures.values():
            future.exception()  # Every rank then reports the same fault: the first file's.
            advance(1)
        return [futures[number].result() for number in range(len(items))]


def _loaded(location: Path, stamp: object, is_current: Callable[[Arrays], bool]) -> Arrays | None:
    # Damage can surface as nearly any error.
    with contextlib.suppress(Exception), location.open("rb") as source, np.load(source) as saved:
        arrays = {name: saved[name] for name in saved.files if name != "_stamp"}
        if saved["_stamp"] == _seal(stamp, arrays) and is_current(arrays):
            return arrays
    return None


def _seal(stamp: object, arrays: Arrays) -> str:
    """A zip archive checksums a member that is read to its end, but not its list of members."""
    layout = [(name, np.shape(array), np.asarray(array).nbytes) for name, array in arrays.items()]
    return digest_repr((stamp, layout), _DIGITS)
