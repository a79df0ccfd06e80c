"""A whole file in a store. Readers use it through `files.File`."""

from __future__ import annotations

import functools
import hashlib
import json
import logging
import threading
import time
from collections.abc import Sequence
from typing import cast

from headrace.base.types import Array
from headrace.core.cache import Cache
from headrace.core.fetch import held
from headrace.io.errors import changed, too_large
from headrace.io.remote import client, ranges
from headrace.io.remote.addresses import Url, opened_at, to_url
from headrace.io.remote.disk_cache import DiskCache
from headrace.io.remote.ranges import REQUEST_BYTES, Span
from headrace.io.remote.store import Reply, Version

# Parsers make many small reads near each other. Those are served from blocks in memory.
_BLOCK_BYTES = 1 << 14
_FIRST_BYTES = 4 * _BLOCK_BYTES
_MEMORY_BYTES = 64 << 20
_DISK_BLOCK_BYTES = 1 << 20
# The requests of one long read, and so the extra memory that it takes.
BYTES_AT_ONCE = 8 * REQUEST_BYTES

_log = logging.getLogger("headrace")


class _SequentialReads(threading.local):
    """What this thread has read lately without a jump."""

    stamp: object = None
    start = stop = 0


_blocks = Cache(_MEMORY_BYTES)
_run = _SequentialReads()


class RemoteFile:
    """Every reply is checked to be of the version first seen. `File` has checked the ranges.

    Attributes:
        modified: No time, but a number that changes with the version.
    """

    __slots__ = ("_is_ranged", "_version", "modified", "path", "size", "stamp")

    def __init__(self, path: str, first: Reply | None = None) -> None:
        """`first` is a reply from the file's start, if there is one already."""
        self.path = to_url(path)
        if first is None:
            # Not HEAD: a signed URL allows one method, and the header is wanted next anyway.
            (first,) = client.get(self.path, [(0, _FIRST_BYTES)])
            self._take(first)
            for start, stop in ranges.split([(0, len(first.data))], _BLOCK_BYTES):
                _blocks.put((self.stamp, (start, stop)), first.data[start:stop])
        else:
            self._take(first)

    def read_into(self, offset: int, out: Array) -> None:
        """Fill the uint8 (size,) `out` with the bytes from `offset` on."""
        if (fetched := self._fetched_ahead((offset, offset + len(out)))) is not None:
            out[:] = fetched
            return
        if 0 < len(out) < REQUEST_BYTES:
            out[:] = self._read_through_blocks((offset, offset + len(out)))
            return
        for start, stop in ranges.split([(offset, offset + len(out))], self._bytes_at_once):
            (out[start - offset : stop - offset],) = self.read_ranges([(start, stop)])

    def read_ranges(self, spans: Sequence[Span]) -> list[Array]:
        """A new uint8 array for each (start, stop), all fetched at the same time."""
        if self.stamp not in held.fetches:
            return self._read_ranges(spans)
        found = [self._fetched_ahead(span) for span in spans]
        rest = iter(self._read_ranges([s for s, f in zip(spans, found, strict=True) if f is None]))
        return [next(rest) if data is None else data.copy() for data in found]

    def _fetched_ahead(self, span: Span) -> Array | None:
        start, stop = span
        for fetch in held.fetches.get(self.stamp, ()):
            at = fetch.find(start, stop)
            if at is not None and (runs := fetch.result().data) is not None:
                first = fetch.spans[at][0]
                return cast("Array", runs[at][start - first : stop - first])
        return None

    def _read_ranges(self, spans: Sequence[Span]) -> list[Array]:
        disk = _disk_cache(self.path)
        if disk is None or not self._version.tag:
            return self._fetch(spans)
        blocks = ranges.blocks_of(spans, _DISK_BLOCK_BYTES, self.size)
        return ranges.gather(spans, blocks, functools.partial(self._through_disk, disk))

    def read_many(self, offsets: Array, rows: Array, positions: Array) -> None:
        """Fill the uint8 (n, size) `rows[positions]` with the bytes from `offsets` on."""
        size = rows.shape[1]
        if size >= self._bytes_at_once:
            for offset, row in zip(offsets.tolist(), positions.tolist(), strict=True):
                self.read_into(offset, rows[row])
            return
        for first, last in ranges.split([(0, len(offsets))], self._bytes_at_once // size):
            spans = [(offset, offset + size) for offset in offsets[first:last].tolist()]
            for row, values in zip(positions[first:last], self.read_ranges(spans), strict=True):
                rows[row] = values

    def _take(self, first: Reply) -> None:
        self._version, self._is_ranged = first.version, first.is_ranged
        self.size = first.version.size
        # Without a tag, nothing that is cached or saved outlasts the next opening.
        digest = hashlib.sha256(ascii(first.version.tag or opened_at()).encode()).digest()
        self.modified = int.from_bytes(digest[:7])
        self.stamp = self.path, self.size, self.modified
        if not self._is_ranged and self.size > REQUEST_BYTES:
            _warn_of_no_ranges(self.path.host)

    @property
    def _bytes_at_once(self) -> int:
        return BYTES_AT_ONCE if self._is_ranged else max(BYTES_AT_ONCE, self.size)

    def _read_through_blocks(self, span: Span) -> Array:
        """A thread that keeps reading on gets as much again ahead of it, up to one request."""
        start, stop = span
        if _run.stamp != self.stamp or not _run.start <= start <= _run.stop:
            _run.stamp, _run.start = self.stamp, start
        _run.stop = stop
        wanted = ranges.blocks_of([span], _BLOCK_BYTES, self.size)
        contents = [_blocks.peek((self.stamp, block)) for block in wanted]
        if None in contents:
            end = min(stop + min(start - _run.start + _BLOCK_BYTES, REQUEST_BYTES), self.size)
            blocks = ranges.blocks_of([(start, end)], _BLOCK_BYTES, self.size)
            contents = _blocks.get_many(
                [(self.stamp, block) for block in blocks],
                lambda keys: [part.tobytes() for part in self.read_ranges([s for _, s in keys])],
            )
        return ranges.gather([span], wanted, lambda _: contents)[0]

    def _through_disk(self, disk: DiskCache, blocks: Sequence[Span]) -> list[bytes]:
        def load(keys: list[tuple[object, Span]]) -> list[bytes]:
            found = {key: disk.get(key) for key in keys}
            absent = [key for key in keys if found[key] is None]
            for key, data in zip(absent, self._fetch([s for _, s in absent]), strict=True):
                found[key] = value = data.tobytes()
                disk.put(key, value)
            return cast("list[bytes]", list(found.values()))

        return _loading.get_many([(self.stamp, block) for block in blocks], load)

    def _fetch(self, spans: Sequence[Span]) -> list[Array]:
        runs = ranges.joined(spans)
        if self._is_ranged or not runs:
            return ranges.gather(spans, ranges.split(runs), self._request)
        return ranges.gather(spans, [(runs[0][0], runs[-1][1])], self._request)

    def _request(self, spans: Sequence[Span]) -> list[bytes]:
        replies = client.get(self.path, spans) if spans else []
        if any(reply.version != self._version for reply in replies):
            raise changed(self.path)
        return [reply.data for reply in replies]


# It keeps nothing, but lets threads that want the same block of the disk cache share one fetch.
_loading = Cache(0)


def read_remote_file(path: str, most: int) -> bytes:
    """`files.read_file` for a URL: one request for most files, and none from the disk cache."""
    url = to_url(path)
    disk = _disk_cache(url)
    if disk is None:
        (first,) = client.get(url, [(0, min(most + 1, REQUEST_BYTES))])
    else:
        first = _checked_version(url, disk)
    if first.version.size > most:
        raise too_large(url, first.version.size, most)
    if len(first.data) == first.version.size:
        return first.data
    (rest,) = RemoteFile(url, first).read_ranges([(len(first.data), first.version.size)])
    return first.data + rest.tobytes()


def _checked_version(url: Url, disk: DiskCache) -> Reply:
    """A reply without data. The store is asked unless that was done since the data was opened."""
    key = ("version", url)
    if (note := disk.get(key)) is not None:
        checked_at, size, tag, is_ranged = json.loads(note)
        if checked_at >= opened_at():
            return Reply(b"", Version(size, tag), is_ranged)
    now = time.time_ns()
    (reply,) = client.get(url, [(0, 1)])
    disk.put(key, json.dumps([now, *reply.version, reply.is_ranged]).encode())
    return reply._replace(data=b"")


def _disk_cache(url: Url) -> DiskCache | None:
    settings = url.settings
    if not settings.cache_bytes:
        return None
    return DiskCache(settings.cache_location, settings.cache_bytes)


@functools.cache
def _warn_of_no_ranges(host: str) -> None:
    _log.warning(
        "%s ignores byte ranges, so each read fetches a file from its start. Download the data, "
        "or turn on the disk cache with hr.configure_remote.",
        host,
    )
