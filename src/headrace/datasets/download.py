"""Fetching public data sets. Nothing here runs unless the user asks for a download."""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import hashlib
import http.client
import shutil
import urllib.error
import urllib.request
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from pathlib import Path

import headrace
from headrace.base.errors import DataError
from headrace.base.progress import progress_bar
from headrace.base.storage import PARTIAL_SUFFIX
from headrace.base.types import PathLike
from headrace.datasets import unpack

_BLOCK_BYTES = 1 << 20
_TIMEOUT_SECONDS = 60
_TRIES_WITHOUT_PROGRESS = 3


@dataclasses.dataclass(frozen=True)
class PublishedFile:
    """One published file of a data set.

    Attributes:
        name: What the file is called on disk.
        url: Its address or, with `by_hand`, the page where a person gets it.
        folder: Where below the root it is kept and unpacked.
        creates: A path, below `folder`, that unpacking it makes. Where that exists, nothing is
            fetched or unpacked. None for a file that is used as it is.
        unpack_into: For an archive without a top folder: a folder, below `folder`, to hold it.
        nested: It holds further archives, which are unpacked too.
        by_hand: Its publisher serves no scripts. A copy that the user has put in the root or in
            `folder` is checked and unpacked.
        other_names: Names under which other programs save it.
    """

    name: str
    url: str
    md5: str
    folder: str = ""
    creates: str | None = None
    unpack_into: str = ""
    nested: bool = False
    by_hand: bool = False
    other_names: tuple[str, ...] = ()


def download(files: Iterable[PublishedFile], root: PathLike, *, progress: bool = True) -> list[str]:
    """Fetch, check and unpack whichever of `files` are not yet below `root`; returns their names.

    An interrupted transfer resumes. Files appear only by rename, and none is overwritten. Several
    processes may call this at once: one works and the others wait.
    """
    if "://" in str(root):
        raise ValueError("Downloads go to a local folder, not to a URL.")
    base = Path(root).expanduser().absolute()
    handled = []
    for archive in files:
        folder = base / archive.folder
        result = folder / (archive.creates or archive.name)
        if result.exists():
            continue
        with _alone_in(base):
            if result.exists():
                continue
            path = _copy_on_disk(archive, base) or _fetch(archive, folder, progress)
            if archive.creates is not None:
                _unpack(archive, path, folder, progress)
            handled.append(archive.name)
    return handled


@contextlib.contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".headrace-download.lock").open("a") as lock:
        with contextlib.suppress(OSError):  # Some cluster file systems have no locks.
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _copy_on_disk(archive: PublishedFile, base: Path) -> Path | None:
    """An archive that is here already and only needs unpacking."""
    if archive.creates is None:
        return None
    for folder in (base / archive.folder, base, base / "download"):
        for path in (folder / name for name in (archive.name, *archive.other_names)):
            if path.is_file():
                if (found := _md5(path)) != archive.md5:
                    raise DataError(
                        f"Its MD5 sum is {found}, not {archive.md5}: it is incomplete or another "
                        "file. Delete it and try again, or unpack it yourself.",
                        path,
                    )
                return path
    return None


def _fetch(archive: PublishedFile, folder: Path, progress: bool) -> Path:
    target = folder / archive.name
    by_hand = f"Get {archive.name} from {archive.url} in a browser, save it as {target}"
    if archive.by_hand:
        raise DataError(f"This data set must be fetched by hand. {by_hand}, and try again.")
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f".{archive.name}{PARTIAL_SUFFIX}"
    resumed = partial.exists()
    try:
        _transfer(archive, partial, progress)
        found = _md5(partial)
        if found != archive.md5 and resumed:  # What an earlier run left may be the fault.
            partial.unlink()
            _transfer(archive, partial, progress)
            found = _md5(partial)
    except _TransferError as error:
        raise DataError(
            f"{error} Try again later; a partial download resumes. Or: {by_hand}.", archive.url
        ) from error
    if found != archive.md5:
        size = partial.stat().st_size
        partial.unlink()
        raise DataError(
            f"The server sent {size:,} bytes with the MD5 sum {found}, not {archive.md5}, so they "
            f"were discarded. Try again. Or: {by_hand}.",
            archive.url,
        )
    return partial.rename(target)


class _TransferError(Exception):
    """The file did not arrive. The message is a sentence that says why."""


def _transfer(archive: PublishedFile, partial: Path, progress: bool) -> None:
    """Complete `partial`, connecting again for as long as that brings more bytes."""
    most, tries = _size(partial), 0
    while True:
        try:
            _request_rest(archive, partial, progress)
            return
        except urllib.error.HTTPError as error:
            error.close()
            if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and partial.exists():
                return
            raise _TransferError(f"The server answered {error.code} {error.reason}.") from error
        except (
            urllib.error.URLError,
            http.client.HTTPException,
            ConnectionError,
            TimeoutError,
        ) as error:
            tries = 0 if _size(partial) > most else tries + 1
            most = max(most, _size(partial))
            if tries == _TRIES_WITHOUT_PROGRESS:
                reason = getattr(error, "reason", error)
                raise _TransferError(f"The connection failed ({reason}).") from error


def _request_rest(archive: PublishedFile, partial: Path, progress: bool) -> None:
    start = _size(partial)
    headers = {"User-Agent": f"headrace/{headrace.__version__}"}
    if start:
        headers["Range"] = f"bytes={start}-"
    request = urllib.request.Request(archive.url, headers=headers)
    with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as reply:
        promised = reply.length
        block = reply.read1(_BLOCK_BYTES)
        if not block and not promised:
            raise _TransferError(
                f"The server sent an empty reply (HTTP {reply.status}), as some do to scripts."
            )
        if reply.status != HTTPStatus.PARTIAL_CONTENT:
            start = 0
        total = None if promised is None else start + promised
        with (
            partial.open("ab" if start else "wb") as file,
            progress_bar(archive.name, total, show=progress, in_bytes=True) as advance,
        ):
            advance(start)
            while block:
                file.write(block)
                advance(len(block))
                block = reply.read1(_BLOCK_BYTES)
    if total is not None and _size(partial) < total:
        raise ConnectionError(f"it closed after {_size(partial):,} of {total:,} bytes")


def _unpack(archive: PublishedFile, path: Path, folder: Path, progress: bool) -> None:
    staging = folder / f".{archive.name}.contents{PARTIAL_SUFFIX}"
    shutil.rmtree(staging, ignore_errors=True)  # Left by a run that was killed.
    title = f"Unpacking {archive.name}"
    try:
        with progress_bar(title, _size(path), show=progress, in_bytes=True) as advance:
            unpack.unpack(path, staging / archive.unpack_into, advance)
        if archive.nested:
            unpack.unpack_inner_archives(staging)
        unpack.merge_into(staging, folder, last=str(archive.creates).partition("/")[0])
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
