"""How a reader tells whoever runs its thread that it waits on a network."""

from __future__ import annotations

import threading
from collections.abc import Callable

_this_thread = threading.local()


def on_waiting(callback: Callable[[], None]) -> None:
    """Have `expect_waiting` call `callback` on this thread."""
    _this_thread.callback = callback


def expect_waiting() -> None:
    """Say that this thread's work waits on a network, so that more threads than cores pay."""
    if callback := getattr(_this_thread, "callback", None):
        callback()
