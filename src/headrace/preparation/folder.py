"""Changes to a folder of prepared data, which several jobs may make at once.

Nothing here relies on its locks for correctness: files appear by rename, and equal rows give equal
files. The locks spare jobs from doing the same work, and nothing is deleted without one.
"""

from __future__ import annotations

import contextlib
import fcntl
import logging
import os
import re
import shutil
import weakref
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

from headrace.base.errors import listing
from headrace.base.storage import PARTIAL_SUFFIX, write_atomically
from headrace.base.types import PathLike
from headrace.io import paths

_FOLDER_LOCK = ".prepare.lock"
_OUR_NAMES = re.compile(r"[0-9a-f]{32}|arrays-[0-9a-f]{32}\.npz")
_TABLE_LOCK = ".table.lock"

_log = logging.getLogger("headrace")


class Lock:
    """An advisory lock on a file, held until `release` or until the object or process is gone.

    Attributes:
        is_held: False if another holds it and this did not wait, or the file system has no locks.
    """

    def __init__(self, path: Path, mode: int, *, create: bool = True) -> None:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT if create else os.O_RDONLY, 0o666)
        self.release = weakref.finalize(self, os.close, descriptor)
        self.is_held = False
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, mode)
            self.is_held = True


def local_folder(directory: PathLike) -> Path:
    """A folder to write to."""
    path = paths.resolve(directory)
    if "://" in path:
        raise ValueError("Results are written to a local or mounted folder. Upload it afterwards.")
    return Path(path)


def is_our_folder(folder: str) -> bool:
    """Whether `prepare` has ever written to a local folder."""
    return os.path.exists(os.path.join(folder, _FOLDER_LOCK))


@contextlib.contextmanager
def changing(folder: Path) -> Iterator[Lock]:
    """Keep other jobs from starting or finishing meanwhile. The folder is created."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = Lock(folder / _FOLDER_LOCK, fcntl.LOCK_EX)
    try:
        yield lock
    finally:
        lock.release()


def lease(table: Path, *, create: bool) -> Lock | None:
    """Keeps a table's folder from being deleted. Without `create`, None if that cannot be done."""
    if create:
        table.mkdir(exist_ok=True)
        return Lock(table / _TABLE_LOCK, fcntl.LOCK_SH)
    with contextlib.suppress(OSError):
        return Lock(table / _TABLE_LOCK, fcntl.LOCK_SH, create=False)
    return None


@contextlib.contextmanager
def claiming(path: Path) -> Iterator[None]:
    """Wait until no other job is making the file `path`, and clear away what killed ones left."""
    lock_path = path.with_name(f".{path.name}.lock")
    was_claimed = lock_path.exists()
    lock = Lock(lock_path, fcntl.LOCK_EX)
    try:
        if was_claimed and lock.is_held:
            _remove_partial(path.parent, f"{path.name}.*")
        yield
        lock_path.unlink(missing_ok=True)
    finally:
        lock.release()


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """`write_atomically`, durably, with the path in any error."""
    try:
        with write_atomically(path, durable=True) as file:
            yield file
    except OSError as error:
        if error.errno is None or error.filename is not None:
            raise
        advice = "What is finished has been kept: make room, and run this again"
        raise OSError(error.errno, f"{error.strerror}. {advice}", str(path)) from error


def remove_unused(folder: Path, used: Collection[str], guard: Lock) -> None:
    """Delete what was prepared earlier and is in no process's use. `guard` is from `changing`."""
    unused = [p for p in folder.iterdir() if p.name not in used and _OUR_NAMES.fullmatch(p.name)]
    if not guard.is_held:
        if unused:
            _log.warning(
                "%s has no file locks, so older data was kept. If no job uses them, delete: %s.",
                folder,
                listing(path.name for path in unused),
            )
        return
    _remove_partial(folder, "prepared.json.*")
    _remove_partial(folder, "arrays-*")
    for path in unused:
        if path.suffix:
            path.unlink()
        elif (path / _TABLE_LOCK).exists():
            lock = Lock(path / _TABLE_LOCK, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if lock.is_held:
                # The lock's file goes last, as it marks what is left after a kill as ours.
                for shard in path.glob("*.npz"):
                    shard.unlink()
                shutil.rmtree(path, ignore_errors=True)
            lock.release()


def _remove_partial(folder: Path, pattern: str) -> None:
    for path in folder.glob(f".{pattern}{PARTIAL_SUFFIX}"):
        path.unlink(missing_ok=True)
