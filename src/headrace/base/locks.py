"""A lock that a forked child never inherits in the held state."""

from __future__ import annotations

import os
import threading
import weakref


class ForkSafeLock:
    """A mutex for `with`. It is new in a forked child, and new after unpickling.

    The thread that held a lock does not exist in the child, so nothing would ever release it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        _every_lock.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type[ForkSafeLock], tuple[()]]:
        return ForkSafeLock, ()


_every_lock: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()


def _renew_all() -> None:
    for lock in list(_every_lock):
        lock._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_all)
