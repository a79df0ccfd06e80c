"""Fetched bytes on a local disk, within a limit that all processes on the folder keep together."""

from __future__ import annotations

import contextlib
import fcntl
import logging
import os
import struct
from collections.abc import Iterator
from pathlib import Path

import deflate

from headrace.base.fingerprint import digest_repr
from headrace.base.storage import write_atomically

_LAYOUT = "blocks-1"
_CHECKSUM = struct.Struct("<I")
_TOTAL = struct.Struct("<q")
_DISK_BLOCK_BYTES = 4096
# Making room looks at every entry, so it makes enough for a while.
_SHARE_KEPT = 0.9

_log = logging.getLogger("headrace")


class DiskCache:
    """Values by key, the least recently used going first. A fault of the disk only costs a fetch.

    Each entry is a file named by its key's digest, which holds a CRC-32 and the value.
    """

    def __init__(self, folder: str, limit: int) -> None:
        self._folder = Path(folder, _LAYOUT)
        self._limit = limit

    def get(self, key: object) -> bytes | None:
        """The value under `key`, or None if it is absent or damaged."""
        path = self._path(key)
        try:
            with path.open("rb", buffering=0) as file:
                checksum, value = file.read(_CHECKSUM.size), file.read()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return value if checksum == _CHECKSUM.pack(deflate.crc32(value)) else None

    def put(self, key: object, value: bytes) -> None:
        """Keep `value`, if there can be room for it."""
        size = _on_disk(_CHECKSUM.size + len(value))
        if size > self._limit:
            return
        checksum = _CHECKSUM.pack(deflate.crc32(value))
        try:
            with self._room_for(size), write_atomically(self._path(key)) as file:
                file.write(checksum)
                file.write(value)
        except OSError as error:
            _log.info("The disk cache in %s could not be written: %s", self._folder, error)

    @contextlib.contextmanager
    def _room_for(self, size: int) -> Iterator[None]:
        """Counts `size` in before it is written, so a killed process leaves the total too high."""
        self._folder.mkdir(parents=True, exist_ok=True)
        ledger = os.open(self._folder / "total", os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o666)
        try:
            fcntl.flock(ledger, fcntl.LOCK_EX)
            try:
                saved = os.pread(ledger, _TOTAL.size, 0)
                total = _TOTAL.unpack(saved)[0] if len(saved) == _TOTAL.size else -1
                if not 0 <= total <= self._limit - size:
                    total = self._trim(min(int(_SHARE_KEPT * self._limit), self._limit - size))
                os.pwrite(ledger, _TOTAL.pack(total + size), 0)
                yield
            finally:
                # Closing would not unlock it if a child had been forked meanwhile.
                fcntl.flock(ledger, fcntl.LOCK_UN)
        finally:
            os.close(ledger)

    def _trim(self, most: int) -> int:
        """Remove the oldest entries until `most` bytes are left at most; returns how many are."""
        entries = []
        for path in self._folder.glob("??/*"):
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                entries.append((status.st_mtime_ns, _on_disk(status.st_size), str(path)))
        total = sum(size for _, size, _ in entries)
        for _, size, name in sorted(entries):
            if total <= most:
                break
            Path(name).unlink(missing_ok=True)
            total -= size
        return total

    def _path(self, key: object) -> Path:
        name = digest_repr(key, 40)
        return self._folder / name[:2] / name


def _on_disk(size: int) -> int:
    return -(-size // _DISK_BLOCK_BYTES) * _DISK_BLOCK_BYTES
