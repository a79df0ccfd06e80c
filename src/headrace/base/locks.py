"""Locks that neither a fork nor Ctrl-C can leave held."""

from __future__ import annotations

import operator
import os
import threading
import weakref
from typing import TYPE_CHECKING


class ForkSafeLock:
    """A reentrant mutex for `with`. It is new in a forked child, and new after unpickling.

    The thread that held a lock does not exist in the child, so nothing would ever release it.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _every_lock.add(self)

    if TYPE_CHECKING:

        def __enter__(self) -> None: ...

        def __exit__(self, *exception: object) -> None: ...

    else:
        # `with` must call the C lock itself: in a method written in Python, `KeyboardInterrupt`
        # can arrive after the lock is taken and before the block that would release it.
        __enter__ = property(operator.attrgetter("_lock.__enter__"))
        __exit__ = property(operator.attrgetter("_lock.__exit__"))

    def is_held_here(self) -> bool:
        """Whether the calling thread holds it."""
        return bool(self._lock._is_owned())  # type: ignore[attr-defined]

    def __reduce__(self) -> tuple[type[ForkSafeLock], tuple[()]]:
        return ForkSafeLock, ()


_every_lock: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()

user_code = ForkSafeLock()
"""Held while a user's function or data set runs, which may keep state between its lines.

There is one for the process, because two functions, in two loaders, may share one object.
"""


def _renew_all() -> None:
    for lock in list(_every_lock):
        lock._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_all)
