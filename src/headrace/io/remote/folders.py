"""Folders in a store. What is learnt of them is remembered until data is next opened."""

from __future__ import annotations

import contextlib
import fnmatch
import hashlib
import re
from collections.abc import Iterator

from headrace.base.errors import DataError
from headrace.core.cache import Cache
from headrace.io.errors import MissingFileError
from headrace.io.remote import client
from headrace.io.remote.addresses import Url, opened_at, to_url
from headrace.io.remote.faults import RefusedError, RemoteError
from headrace.io.remote.file import RemoteFile
from headrace.io.remote.store import FOLDER

_MEMORY_BYTES = 64 << 20
_FOLDERS_AHEAD = 16
_DEEPEST_MATCH = 32

_known = Cache(_MEMORY_BYTES)


def kind(path: str) -> str | None:
    """Either "folder" or "file", or None if nothing is there."""
    url = to_url(path)
    parent, _, name = url.rpartition("/")
    siblings = _listed(parent)
    # A web page need not link to everything.
    if siblings is not None and (name in siblings or not url.startswith("http")):
        return None if name not in siblings else "folder" if siblings[name] == FOLDER else "file"
    return _known.get((opened_at(), "kind", url), lambda: _ask_kind(url))


def entries(folder: str) -> dict[str, bool]:
    """Whether each thing in a folder is a folder, by name."""
    return {name: mark == FOLDER for name, mark in _marks(to_url(folder)).items()}


def version(path: str) -> str:
    """A file's version. Its folder's are all learnt at once, for callers that go through them."""
    parent, _, name = path.rpartition("/")
    return _versions_in(Url(parent)).get(name) or _ask_version(path)


def versions(path: str) -> Iterator[tuple[str, str]]:
    """The path and version of a file, or of each file below a folder, in a fixed order."""
    url = to_url(path)
    if kind(url) == "file":
        yield url, _ask_version(url)
    elif kind(url) == "folder":
        for name, mark in sorted(_versions_in(url).items()):
            inner = f"{url}/{name}"
            yield from versions(inner) if mark == FOLDER else [(inner, mark)]


def stamp(folder: str) -> int:
    """A number that changes with the names in a folder."""
    return int.from_bytes(hashlib.sha256(ascii(sorted(entries(folder))).encode()).digest()[:7])


def glob(pattern: str) -> list[str]:
    """The paths that match, by the rules of `glob.glob` with `recursive`."""
    url = to_url(pattern)
    parts = url.key.split("/")
    plain = next((at for at, part in enumerate(parts) if re.search(r"[*?[]", part)), len(parts))
    root = "/".join([url.removesuffix(url.key).rstrip("/"), *parts[:plain]])
    return list(dict.fromkeys(_matches(root, parts[plain:], 0))) if kind(root) == "folder" else []


def _matches(folder: str, parts: list[str], depth: int) -> Iterator[str]:
    if not parts or depth > _DEEPEST_MATCH:
        return
    part, *rest = parts
    if part == "**":
        yield from _matches(folder, rest or ["*"], depth)
    for name, is_folder in sorted(entries(folder).items()):
        if not fnmatch.fnmatchcase(name, part) or (name[0] == "." and part[0] != "."):
            continue
        if not rest:
            yield Url(f"{folder}/{name}")
        if is_folder:
            yield from _matches(f"{folder}/{name}", parts if part == "**" else rest, depth + 1)


def _versions_in(folder: Url) -> dict[str, str]:
    def ask() -> dict[str, str]:
        marks = _marks(folder)
        unknown = [name for name, mark in marks.items() if not mark]
        found = client.concurrently(_ask_version, [f"{folder}/{name}" for name in unknown])
        return marks | dict(zip(unknown, found, strict=True))

    return _known.get((opened_at(), "versions", folder), ask)


def _ask_version(path: str) -> str:
    try:
        return str(RemoteFile(path).stamp[1:])
    except MissingFileError:  # A page may link to nothing.
        return ""


def _ask_kind(url: Url) -> str | None:
    try:
        return "folder" if client.is_folder(url) else "file"
    except MissingFileError:
        return None
    except RefusedError:
        # A signature for one file says nothing of its neighbours, which readers look for.
        secret = url.secret
        if secret and secret.query and not f"{url.key}/".startswith(f"{secret.key}/".lstrip("/")):
            return None
        raise


def _marks(url: Url) -> dict[str, str]:
    if _listed(url) is None:
        client.concurrently(_try_to_list, _likely_next(url))
    return _list(url)


def _likely_next(url: Url) -> list[Url]:
    """Whoever lists a folder after the one before it is going through them all, as for classes."""
    parent, _, name = url.rpartition("/")
    names = sorted(inner for inner, mark in (_listed(parent) or {}).items() if mark == FOLDER)
    at = names.index(name) if name in names else 0
    if at == 0 or _listed(f"{parent}/{names[at - 1]}") is None:
        return []
    return [Url(f"{parent}/{inner}") for inner in names[at : at + _FOLDERS_AHEAD]]


def _try_to_list(url: Url) -> None:
    with contextlib.suppress(DataError, RemoteError):  # Raised again if the folder is wanted.
        _list(url)


def _list(url: Url) -> dict[str, str]:
    return _known.get((opened_at(), "entries", url), lambda: client.entries(url))


def _listed(folder: str) -> dict[str, str] | None:
    found: dict[str, str] | None = _known.peek((opened_at(), "entries", folder))
    return found
