"""Where headrace keeps files of its own, and how it writes any file."""

from __future__ import annotations

import contextlib
import fcntl
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import platformdirs

from headrace.base.types import PathLike

PARTIAL_SUFFIX = ".partial"


def cache_folder() -> Path:
    """The user's cache folder, or `HEADRACE_CACHE`. It may not exist or be writable."""
    return Path(os.environ.get("HEADRACE_CACHE") or platformdirs.user_cache_dir("headrace"))


@contextlib.contextmanager
def write_atomically(path: PathLike, *, durable: bool = False) -> Iterator[BinaryIO]:
    """Open a file that appears at `path` whole or not at all. Missing folders are created.

    With `durable`, the bytes reach the disk before the name does, which survives a power cut.
    """
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:12]}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(target)
    except BaseException:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise


@contextlib.contextmanager
def building(path: Path) -> Iterator[None]:
    """Wait until no other process is building the file `path`, and keep them waiting meanwhile.

    It only saves work, so look for the file again inside. The lock ends with a builder that dies,
    and where the folder cannot be written or has no locks, nobody waits.
    """
    lock = path.with_name(f".{path.name}.lock")
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            lock.parent.mkdir(parents=True, exist_ok=True)
            file = held.enter_context(lock.open("ab"))
            fcntl.flock(file, fcntl.LOCK_EX)
            held.callback(_unlock, file, lock)
        yield


def _unlock(file: BinaryIO, lock: Path) -> None:
    with contextlib.suppress(OSError):
        # Closing would not be enough if this process has forked meanwhile.
        fcntl.flock(file, fcntl.LOCK_UN)
        lock.unlink()
