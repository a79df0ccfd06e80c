"""What the decoders share: a file's bytes, text headers, and the walk through records."""

from __future__ import annotations

import abc
import functools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from headrace.base.errors import DataError, damaged, warn
from headrace.base.types import Array
from headrace.core.fetch import Fetch
from headrace.core.request import Context
from headrace.events.formats.events import Allocate, EventBuffer, new_bytes
from headrace.io.ahead import range_fetches
from headrace.io.files import SMALL_FILE_BYTES, File, read_file
from headrace.jit.decorators import lean_jit

CURSOR_LENGTH = 8
OFFSET = 0
MOST_PACKET_BYTES = 1 << 28
MOST_HEADER_BYTES = 1 << 24
# Smaller pieces stay in the processor's cache, but each gives up the GIL twice.
PIECE_BYTES = 1 << 21

_SPARE_EVENTS = 256
_LAP = 1 << 32
_FIRST_HEADER_BYTES = 1 << 13
_PRINTABLE = re.compile(rb"[ -~\t\r]+")


class Naming:
    """A context manager that makes each `DataError` without a file name this one."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, DataError) and error.path is None:
            error.path = self._path


class Content:
    """The bytes of a recording. A small file is read at once, in half the system calls.

    Attributes:
        file: The large file that is read piece by piece, or None for a small one.
    """

    _held: tuple[int, Array] | None = None

    def __init__(self, path: str, whole: bytes | None = None) -> None:
        """`whole` is the file, if that has been read already."""
        self.path = path
        self.file: File | None = None
        try:
            self._whole = read_file(path, SMALL_FILE_BYTES) if whole is None else whole
            self.size = len(self._whole)
        except DataError:  # Too large. `File` raises any other fault again.
            self.file = File(path)
            self.size = self.file.size

    def head(self, size: int) -> bytes:
        """The first `size` bytes, or all of a shorter file."""
        return self._whole[:size] if self.file is None else self.file.head(size)

    def read(self, start: int, stop: int, allocate: Allocate = new_bytes) -> Array:
        """A read-only uint8 array of the bytes from `start` up to `stop`."""
        if not 0 <= start <= stop <= self.size:
            raise self.damaged(f"it has {self.size:,} bytes and refers to byte {stop:,}")
        if self.file is None:
            return np.frombuffer(self._whole, np.uint8, stop - start, start)
        if self._held and 0 <= start - self._held[0] <= len(self._held[1]) - (stop - start):
            return self._held[1][start - self._held[0] : stop - self._held[0]]
        data = allocate(stop - start)[: stop - start]
        self.file.read_into(start, data)
        data.flags.writeable = False
        return data

    def hold(self, start: int, stop: int) -> None:
        """Read these bytes now, and serve reads among them from memory until the next call."""
        self._held = None
        if self.file is not None and start < stop:
            self._held = start, self.read(start, stop)

    def release(self) -> None:
        """Let go of a small file's bytes, and read it piece by piece from now on."""
        if self.file is None:
            self.file, self._whole = File(self.path), b""

    def damaged(self, how: str) -> DataError:
        """The error for a file that breaks its format's rules."""
        return damaged(f"The file is damaged: {how}", self.path)

    def warn_cut(self, unit: str) -> None:
        """Say that the file ends inside a record or a packet."""
        warn(f"The file is cut short. Its whole {unit}s were read.", self.path)


class Decoder(abc.ABC):
    """Decodes one recording a piece at a time.

    All progress is in a *cursor*: int64 (CURSOR_LENGTH,), a byte offset followed by the format's
    own state, which starts as zeros. Decoding can go on from a saved copy of one.

    Attributes:
        format: The format's name, for people.
        sensor_size: (width, height), if the file gives it.
        start, end: The byte offsets between which the events lie.
        bytes_per_event: What an event takes at least in ordinary files, for sizing buffers.
    """

    format: str
    sensor_size: tuple[int, int] | None = None
    content: Content
    start: int
    end: int
    bytes_per_event: int

    def new_cursor(self) -> Array:
        """A cursor before the first event."""
        cursor = np.zeros(CURSOR_LENGTH, np.int64)
        cursor[OFFSET] = self.start
        return cursor

    def new_buffer(self, size: int, allocate: Allocate = new_bytes) -> EventBuffer:
        """Room for the events that `size` bytes usually have."""
        return EventBuffer(size // self.bytes_per_event + _SPARE_EVENTS, allocate)

    def run(self, cursor: Array, stop: int, buffer: EventBuffer) -> None:
        """`step` all the way to `stop`."""
        with Naming(self.content.path):
            while (offset := int(cursor[OFFSET])) < stop:
                self.step(cursor, min(offset + PIECE_BYTES, stop), buffer)

    def hold(self, start: int, stop: int) -> None:
        """Read at once what lies between two offsets, for one thread's many short steps."""
        self.content.hold(start, stop)

    def fetches(self, start: int, stop: int, context: Context) -> Iterable[Fetch]:
        """What the steps between two offsets will fetch from storage."""
        file = self.content.file
        return () if file is None else range_fetches(file, np.array([[start, stop]]))

    @abc.abstractmethod
    def step(self, cursor: Array, stop: int, buffer: EventBuffer) -> None:
        """Append the events from `cursor` to about the offset `stop`, and move the cursor on.

        `cursor[OFFSET] < stop <= end`. If an earlier cursor stood at `stop`, it is not passed.
        """


class RecordDecoder(Decoder):
    """For records of one size that run from a header to the end of the file."""

    def __init__(self, content: Content, start: int, record_bytes: int) -> None:
        self.content = content
        self.bytes_per_event = self._record_bytes = record_bytes
        self.start = min(start, content.size)
        self.end = content.size - (content.size - self.start) % record_bytes
        if self.end < content.size or start > content.size:
            content.warn_cut("record")

    def step(self, cursor: Array, stop: int, buffer: EventBuffer) -> None:
        start = int(cursor[OFFSET])
        records = -((start - stop) // self._record_bytes)
        cursor[OFFSET] = stop = start + records * self._record_bytes
        self.decode(self.content.read(start, stop, buffer.allocate), cursor, buffer)

    @abc.abstractmethod
    def decode(self, data: Array, cursor: Array, buffer: EventBuffer) -> None:
        """Append the events of some whole records, and update the cursor's state."""


def text_header(content: Content, mark: bytes, closing: bytes) -> tuple[str, int]:
    """The lines that start with `mark`, up to the line `closing`, and the offset after them.

    If the file ends inside such a line, the offset lies beyond the end.
    """
    size = _FIRST_HEADER_BYTES
    while True:
        head = content.head(size)
        text = head.partition(b"\0")[0]
        lines = _header_lines(mark, closing).match(text)
        assert lines is not None
        end, rest = lines.end(), text[lines.end() :]
        in_a_line = rest[: len(mark)] == mark[: len(rest)] and len(text) == len(head)
        if lines["closing"] or not in_a_line:
            break
        if len(head) == content.size:
            end += len(rest) + 1 if _PRINTABLE.fullmatch(rest) else 0
            break
        if size >= MOST_HEADER_BYTES:
            raise content.damaged(f"its header runs past the limit of {size:,} bytes")
        size = min(size * 16, MOST_HEADER_BYTES)
    return lines[0].decode("latin-1"), end


@functools.cache
def _header_lines(mark: bytes, closing: bytes) -> re.Pattern[bytes]:
    last = re.escape(closing) + rb"\r?\n"
    return re.compile(rb"(?:(?!%b)%b.*+\n)*+(?P<closing>%b)?" % (last, re.escape(mark), last))


@lean_jit(inline=True)
def has_wrapped(previous: Any, time: Any) -> Any:
    """Whether a 32-bit clock overflowed between two readings."""
    return previous - time > _LAP // 2


@lean_jit(inline=True)
def on_lap_of(previous: Any, stored: Any) -> Any:
    """A 32-bit time, with as many overflows added as an earlier time has."""
    return (previous & -_LAP) | stored


@lean_jit
def unwrap(words: Array, count: int, previous: int) -> int:
    """Add the overflows to events whose times are `on_lap_of(previous)`; returns the last time.

    This is a pass of its own, seldom needed, so that the decoders' loops can be vectorised.
    """
    added = 0
    for position in range(count):
        added += _LAP * has_wrapped(previous, words[2 * position] + added)
        previous = words[2 * position] = words[2 * position] + added
    return previous
