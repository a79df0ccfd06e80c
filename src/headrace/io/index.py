"""Indexes of users' data, saved in the cache folder so that a second open is immediate."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable

import numpy as np

from headrace.base.fingerprint import digest_repr
from headrace.base.storage import cache_folder, write_atomically
from headrace.base.types import Arrays

_DIGITS = 32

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

    An index that is stale, damaged or cannot be saved is simply built again.

    Args:
        kind: Names the index and the version of its layout, such as "tfrecord-1".
        stamp: Its `repr` must change whenever the data or an option that shapes the index does.
        is_current: A further check, for inputs that only the saved index itself can list.
    """
    location = cache_folder() / "indexes" / kind / f"{digest_repr(path, _DIGITS)}.npz"
    # Damage can surface as nearly any error.
    with contextlib.suppress(Exception), location.open("rb") as source, np.load(source) as saved:
        arrays = {name: saved[name] for name in saved.files if name != "_stamp"}
        if saved["_stamp"] == _seal(stamp, arrays) and is_current(arrays):
            return arrays
    arrays = build()
    try:
        with write_atomically(location) as file:
            np.savez(file, allow_pickle=False, _stamp=_seal(stamp, arrays), **arrays)
    except OSError as error:
        _log.info("The index of %s could not be saved: %s", path, error)
    return arrays


def _seal(stamp: object, arrays: Arrays) -> str:
    """A zip archive checksums a member that is read to its end, but not its list of members."""
    layout = [(name, np.shape(array), np.asarray(array).nbytes) for name, array in arrays.items()]
    return digest_repr((stamp, layout), _DIGITS)
