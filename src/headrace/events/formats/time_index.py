"""Where in a recording each stretch of time lies, so that a window reads only its own bytes."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from headrace.base.types import Array, Arrays
from headrace.core.fetch import Fetch
from headrace.core.request import Context
from headrace.events.formats.base import CURSOR_LENGTH, OFFSET, Decoder, Naming
from headrace.events.formats.columns import Hints
from headrace.events.formats.events import (
    EVENT,
    LARGEST_COORDINATE,
    Allocate,
    first_from,
    new_bytes,
    place_of,
    time_of,
    words_of,
)
from headrace.io.index import saved_index
from headrace.jit.decorators import lean_jit

# A piece lasts about this long, which is what a window reads beside its own events.
_PIECE_MICROSECONDS = 2000
_LEAST_BYTES, _MOST_BYTES = 1 << 10, 1 << 18
_HELD_BYTES = 1 << 22


def time_index(decoder: Decoder, hints: Hints, *, for_windows: bool = False) -> Arrays:
    """A pass through a file, which is saved unless the file is small.

    For each piece that has events, `cursors` and `stops` say where it lies, and `first` and `last`
    give its range of times. `extent` is the smallest x and y and the largest, and `in_order` says
    whether time never steps back.
    """
    file = decoder.content.file
    if file is None:
        return _build(decoder, _LEAST_BYTES if for_windows else _MOST_BYTES)
    stamp = (file.stamp, *hints)
    return saved_index("events-3", file.path, stamp, lambda: _build(decoder, _LEAST_BYTES))


def read_range(
    decoder: Decoder, index: Arrays, start: int, end: int, allocate: Allocate = new_bytes
) -> Array:
    """The events with start <= t < end, from only those pieces of the file that have some."""
    pieces = np.flatnonzero((index["last"] >= start) & (index["first"] < end))
    if not len(pieces):
        return np.empty(0, EVENT)
    cursors, stops = index["cursors"], index["stops"]
    buffer = decoder.new_buffer(int((stops - cursors[:, OFFSET])[pieces].sum()), allocate)
    for run in np.split(pieces, np.flatnonzero(np.diff(pieces) > 1) + 1):
        decoder.run(_cursor(cursors[run[0]]), int(stops[run[-1]]), buffer)
    events = buffer.events()
    inside = (events["t"] >= start) & (events["t"] < end)
    first, count = int(inside.argmax()), np.count_nonzero(inside)
    span = slice(first, first + count)
    return events[span] if inside[span].all() else events.compress(inside)


class WindowReader:
    """An open recording, with as much of its index as some windows need. It can be pickled.

    Attributes:
        extent: The whole recording's smallest x and y, and its largest.
    """

    def __init__(self, decoder: Decoder, index: Arrays, starts: Array, ends: Array) -> None:
        """The pieces between the windows' edges are joined, so memory follows their number."""
        decoder.content.release()
        self.decoder, self.extent = decoder, tuple(index["extent"].tolist())
        self._in_order = bool(index["in_order"])
        count, (latest, earliest) = len(index["stops"]), _envelope(index)
        cuts = np.unique(np.r_[0, latest.searchsorted(starts), earliest.searchsorted(ends), count])
        self._index: Arrays = {
            "cursors": index["cursors"][cuts[:-1]],
            "stops": index["stops"][cuts[1:] - 1],
            "first": np.minimum.reduceat(index["first"], cuts[:-1]),
            "last": np.maximum.reduceat(index["last"], cuts[:-1]),
        }
        own = self._index["last"], self._index["first"]
        self._latest, self._earliest = own if self._in_order else _envelope(self._index)

    def read(self, start: int, end: int, allocate: Allocate) -> Array:
        """The events with start <= t < end, in file order."""
        low, high = self._pieces(start, end)
        if not self._in_order or low >= high:
            near = {name: values[low:high] for name, values in self._index.items()}
            return read_range(self.decoder, near, start, end, allocate)
        cursor, stop = _cursor(self._index["cursors"][low]), int(self._index["stops"][high - 1])
        buffer = self.decoder.new_buffer(stop - int(cursor[OFFSET]), allocate)
        self.decoder.run(cursor, stop, buffer)
        events = buffer.events()
        return events[first_from(words_of(events), start) : first_from(words_of(events), end)]

    def fetches(self, start: int, end: int, context: Context) -> Iterable[Fetch]:
        """What `read` will fetch from storage."""
        low, high = self._pieces(start, end)
        if low >= high:
            return ()
        offset, stop = self._index["cursors"][low, OFFSET], self._index["stops"][high - 1]
        return self.decoder.fetches(int(offset), int(stop), context)

    def _pieces(self, start: int, end: int) -> tuple[int, int]:
        return int(self._latest.searchsorted(start)), int(self._earliest.searchsorted(end))


def _envelope(index: Arrays) -> tuple[Array, Array]:
    """The latest time up to each piece, and the earliest from it on. Both rise."""
    earliest = np.minimum.accumulate(index["first"][::-1])[::-1].copy()
    return np.maximum.accumulate(index["last"]), earliest


def _cursor(stored: Array) -> Array:
    cursor = np.zeros(CURSOR_LENGTH, np.int64)
    cursor[: len(stored)] = stored
    return cursor


def _build(decoder: Decoder, least: int) -> Arrays:
    cursor, buffer = decoder.new_cursor(), decoder.new_buffer(_MOST_BYTES)
    extent = np.array([LARGEST_COORDINATE, LARGEST_COORDINATE, 0, 0])
    table = np.empty((1, CURSOR_LENGTH + 3), np.int64)
    count, size, held_to, steps_back = 0, least, 0, 0
    with Naming(decoder.content.path):
        while (offset := int(cursor[OFFSET])) < decoder.end:
            stop = min(offset + size, decoder.end)
            if stop > held_to:
                decoder.hold(offset, held_to := min(offset + _HELD_BYTES, decoder.end))
            if count == len(table):
                table = np.concatenate([table, table])
            table[count, :CURSOR_LENGTH], buffer.count = cursor, 0
            decoder.step(cursor, stop, buffer)
            wanted = 2 * size
            if buffer.count:
                first, last, back = _survey(words_of(buffer.events()), extent)
                stop = int(cursor[OFFSET])
                table[count, CURSOR_LENGTH:] = stop, first, last
                count, steps_back = count + 1, steps_back + back
                wanted = min(wanted, (stop - offset) * _PIECE_MICROSECONDS // (last - first + 1))
            size = max(least, min(wanted, _MOST_BYTES))
        decoder.hold(decoder.start, decoder.start)
    stops, firsts, lasts = table[:count, CURSOR_LENGTH:].T.copy()
    # Most formats leave most of a cursor at zero.
    used = np.flatnonzero(table[:count, :CURSOR_LENGTH].any(axis=0)).max(initial=0) + 1
    return {
        "cursors": table[:count, :used].copy(),
        "stops": stops,
        "first": firsts,
        "last": lasts,
        "extent": extent,
        "in_order": np.array(not steps_back and (firsts[1:] >= lasts[:-1]).all()),
    }


@lean_jit(hold_gil=True)
def _survey(words: Array, extent: Array) -> tuple[int, int, int]:
    """Widen `extent`. Returns the earliest and the latest time, and how often time steps back."""
    first = last = previous = time_of(words, 0)
    left, top, right, bottom, steps_back = extent[0], extent[1], extent[2], extent[3], 0
    for position in range(len(words) // 2):
        x, y, _ = place_of(words, position)
        time = time_of(words, position)
        first, last = min(first, time), max(last, time)
        left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
        steps_back += time < previous
        previous = time
    extent[0], extent[1], extent[2], extent[3] = left, top, right, bottom
    return first, last, steps_back
