"""A file, or a part of one, as the file object that libraries want."""

from __future__ import annotations

import contextlib
import gc
import io
import os
from collections.abc import Iterator
from typing import Any, Protocol, cast

import numpy as np

from headrace.base.locks import ForkSafeLock
from headrace.base.types import Array


class _Readable(Protocol):
    size: int

    def read_into(self, offset: int, out: Array) -> None: ...
    def read_ranges(self, spans: list[tuple[int, int]]) -> list[Array]: ...


class Stream(io.RawIOBase):
    """Seekable and read-only. Use it in `with`.

    Libraries swallow a failed read, or report it as damage. So leaving the block raises it again.
    """

    def __init__(self, file: _Readable) -> None:
        self._file = file
        self._position = 0
        self._failure: BaseException | None = None

    def __exit__(self, *exception: object) -> None:
        self.close()
        if self._failure is not None:
            raise self._failure

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._file.size}[whence]
        if origin + offset < 0:
            raise OSError("It is not possible to seek before the start of a file.")
        self._position = origin + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._failure is not None:
            raise self._failure
        out = np.frombuffer(buffer, np.uint8)[: max(0, self._file.size - self._position)]
        try:
            if len(out):
                self._fill(self._position, out)
        except BaseException as error:
            self._failure = error
            raise
        self._position += len(out)
        return len(out)

    def readall(self) -> bytes:
        return self.read(max(0, self._file.size - self._position))

    def _fill(self, offset: int, out: Array) -> None:
        self._file.read_into(offset, out)


class BufferedStream(io.BufferedReader):
    """A `Stream` for a local file, whose many small reads are served from a buffer."""

    def __exit__(self, *exception: object) -> None:
        self.close()
        cast("Stream", self.raw).__exit__()


class _Pauses:
    """Keeps the cycle collector off for as long as any thread asks."""

    def __init__(self) -> None:
        self._lock = ForkSafeLock()
        self._count = 0
        self._was_enabled = False
        os.register_at_fork(after_in_child=self._end_all)

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._count:
                self._was_enabled = gc.isenabled()
                gc.disable()
            self._count += 1
        try:
            yield
        finally:
            with self._lock:
                self._count -= 1
                is_last = not self._count
                if is_last and self._was_enabled:
                    gc.enable()
            if not is_last and self._was_enabled:
                gc.collect(1)  # Pauses may overlap without end.

    def _end_all(self) -> None:
        if self._count and self._was_enabled:
            gc.enable()
        self._count = 0


collector_paused = _Pauses()
"""For h5py, which holds its lock while it waits for a `Stream`. If the thread that does the
fetching then collected an h5py object, it would wait for that lock for ever."""
