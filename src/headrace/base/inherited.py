"""Settings that live in a process's memory, and that its loading processes must have too."""

from __future__ import annotations

from collections.abc import Callable, Iterable

Setting = Callable[[], object]
"""A picklable call that makes a setting in another process."""

sources: list[Callable[[], Iterable[Setting]]] = []
"""Each module that has such settings adds a function that lists them."""
