"""Finding input files. Paths are strings, and every look at a folder goes through here.

A path may be a URL; see `io.remote`.
"""

from __future__ import annotations

import contextlib
import contextvars
import glob
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from headrace.base.errors import DataError, listing
from headrace.base.types import PathLike
from headrace.io.errors import missing_file, reading
from headrace.io.files import File
from headrace.io.remote import client, folders
from headrace.io.remote.addresses import Url, given_url, is_remote

T = TypeVar("T")

Paths: TypeAlias = PathLike | Iterable[PathLike]

_OPENED_AT_ONCE = 16
_CLUTTER = {"__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir", "lost+found"}
_hidden: contextvars.ContextVar[Collection[str]] = contextvars.ContextVar("hidden", default=())


class FolderEntry(NamedTuple):
    """Something in a folder. Links are followed."""

    name: str
    path: str
    is_folder: bool


def resolve(path: PathLike) -> str:
    """A path that a user gave, made absolute, with `~` expanded and no credentials."""
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"Expected a path; got {type(path).__name__}.")
    return given_url(os.fspath(path)) or os.path.abspath(os.path.expanduser(path))


def join(folder: str, *names: str) -> str:
    """The path of something below `folder`."""
    path = os.path.join(folder, *names)
    return Url(path) if is_remote(path) else path


def is_folder(path: str) -> bool:
    """Whether there is a folder at `path`."""
    return folders.kind(path) == "folder" if is_remote(path) else os.path.isdir(path)


def is_file(path: str) -> bool:
    """Whether there is a file at `path`."""
    return folders.kind(path) == "file" if is_remote(path) else os.path.isfile(path)


def folder_stamp(folder: str) -> tuple[int, int, int]:
    """Numbers that change when an entry of `folder` is added, removed or renamed.

    Locally they are its date, and its change time and inode, which unpacking cannot set back.
    """
    if is_remote(folder):
        return folders.stamp(folder), 0, 0
    with reading(folder):
        status = os.stat(folder)
    return status.st_mtime_ns, status.st_ctime_ns, status.st_ino % (1 << 63)


def listed_file(path: str) -> object:
    """What stands for one of a folder's many files in a digest. A bucket lists their versions."""
    if not is_remote(path):
        return File(path)
    return ascii((os.path.basename(path), folders.version(path))).encode()


def list_folder(folder: str) -> list[FolderEntry]:
    """A folder's entries sorted by code point, without hidden files and archivers' clutter."""
    if is_remote(folder):
        kinds = folders.entries(folder).items()
        found = sorted(
            FolderEntry(n, join(folder, n), kind) for n, kind in kinds if not is_clutter(n)
        )
    else:
        with reading(folder), os.scandir(folder) as entries:
            kept = (e for e in entries if not (is_clutter(e.name) or _leads_up(e, folder)))
            found = sorted(FolderEntry(e.name, e.path, e.is_dir()) for e in kept)
    hidden = _hidden.get()
    return [entry for entry in found if entry.path not in hidden] if hidden else found


def _leads_up(entry: os.DirEntry[str], folder: str) -> bool:
    """A link to its own folder, or to one above, would pass for a class that holds every file."""
    if not (entry.is_symlink() and entry.is_dir()):
        return False
    target = os.path.realpath(entry.path)
    return os.path.commonpath([target, os.path.realpath(folder)]) == target


@contextlib.contextmanager
def hiding(hidden: Collection[str]) -> Iterator[None]:
    """Inside this, folders and globs do not list the `hidden` paths, which may be added to."""
    token = _hidden.set(hidden)
    try:
        yield
    finally:
        _hidden.reset(token)


def hidden() -> Collection[str]:
    """The paths that `hiding` hides now. A listing that is saved depends on them."""
    return _hidden.get()


def walk(
    folder: str, is_item: Callable[[str], bool] | None = None, _above: frozenset[str] = frozenset()
) -> Iterator[str]:
    """The files below `folder`, depth first in `list_folder`'s order.

    A folder that `is_item` accepts, such as a Zarr store, is given whole and not entered.
    """
    real = folder if is_remote(folder) else os.path.realpath(folder)
    if real in _above:  # Links in a circle.
        return
    for entry in list_folder(folder):
        if entry.is_folder and not (is_item and is_item(entry.path)):
            yield from walk(entry.path, is_item, _above | {real})
        else:
            yield entry.path


def open_each(function: Callable[[str], T], paths: Sequence[str]) -> Iterator[T]:
    """`map(function, paths)`, where the waits for remote files overlap."""
    for first in range(0, len(paths), _OPENED_AT_ONCE):
        some = paths[first : first + _OPENED_AT_ONCE]
        yield from (client.concurrently if is_remote(some[0]) else map)(function, some)


def natural_key(text: str) -> list[str | int]:
    """Sorts runs of digits as numbers: "run2" before "run10"."""
    parts = re.split(r"([0-9]+)", text)
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]


def find_files(
    paths: Paths,
    suffixes: Collection[str] | None = None,
    *,
    recursive: bool = True,
    is_item: Callable[[str], bool] | None = None,
) -> list[str]:
    """The files that a file, a folder, a glob or a list of those stands for.

    A list keeps its order; folders and globs are taken in natural name order. Finding none is an
    error.

    Args:
        suffixes: In a folder, take only names that end so, in any case. Give them in lower case.
        is_item: Accepts folders that count as one file.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not isinstance(given, Iterable):
        raise ValueError(f"Expected a path or a list of paths; got {type(paths).__name__}.")
    found: list[str] = []
    for path in map(resolve, given):
        own = []
        for match in _matches(path, is_item):
            if is_folder(match) and not (is_item and is_item(match)):
                own += _files_in(match, suffixes, recursive, is_item)
            else:
                own.append(match)
        found += dict.fromkeys(own)  # `**` matches a folder and its files as well.
    if not found:
        raise ValueError("The list of paths is empty.")
    return [path for path in found if path not in _hidden.get()] or found


def _matches(path: str, is_item: Callable[[str], bool] | None) -> list[str]:
    if folders.kind(path) if is_remote(path) else os.path.lexists(path):
        return [path]
    if not re.search(r"[*?[]", path):
        if is_item and is_item(path):  # A web server need not show its folders.
            return [path]
        raise missing_file(path)
    found = folders.glob(path) if is_remote(path) else glob.glob(path, recursive=True)
    matches = [match for match in found if not is_clutter(os.path.basename(match))]
    if not matches:
        raise DataError("No file matches this pattern. Check the path.", path)
    return sorted(matches, key=natural_key)


def _files_in(
    folder: str,
    suffixes: Collection[str] | None,
    recursive: bool,
    is_item: Callable[[str], bool] | None,
) -> list[str]:
    if recursive:
        present = list(walk(folder, is_item))
    else:
        entries = list_folder(folder)
        present = [e.path for e in entries if not e.is_folder or (is_item and is_item(e.path))]
    endings = tuple(suffixes or ("",))
    wanted = [p for p in present if p.lower().endswith(endings) or (is_item and is_item(p))]
    if not wanted:
        kind = f"file ending in {listing(suffixes)}" if suffixes else "file"
        names = listing((entry.name for entry in list_folder(folder)), 10)
        raise DataError(f"The folder has no {kind}. It holds: {names}.", folder)
    return sorted(wanted, key=natural_key)


def is_clutter(name: str) -> bool:
    """Whether a name is that of a hidden file, or of something that an archiver leaves."""
    return name.startswith(".") or name in _CLUTTER
