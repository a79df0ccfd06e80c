"""Uncompressed tar files. A member's place is its offset and its size."""

from __future__ import annotations

import tarfile
from collections.abc import Generator, Iterator

import numpy as np

from headrace.base.errors import DataError, damaged
from headrace.core.cache import Cache
from headrace.formats.archives.base import FileContainer, MemberPlace, PackedFile, is_hidden
from headrace.io.files import File

COMPRESSED_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")

_COMPRESSED_SIGNATURES = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd")
_SEARCHED_AT_ONCE = 1 << 16


class TarContainer(FileContainer):
    """A tar inside it counts as a folder of that name without its suffix, as in ImageNet."""

    def members(self, notes: list[str]) -> Iterator[PackedFile]:
        for member in stored_members(self.file, notes):
            if not member.name.lower().endswith(".tar") or is_hidden(member.name):
                yield member
                continue
            start, size = member.place
            folder = member.name.rpartition(".")[0]
            for name, (offset, length), _ in stored_members(
                self.file.part(start, size, member.name), notes
            ):
                yield PackedFile(f"{folder}/{name.removeprefix('./')}", (start + offset, length))

    def read(self, place: MemberPlace, name: str, most: int, cache: Cache) -> bytes:
        return self._stored(place, name, most).tobytes()


def stored_members(file: File, notes: list[str]) -> Iterator[PackedFile]:
    """The files in a tar, or in several that were joined end to end."""
    start = 0
    while True:
        end = yield from _members_from(file, start, notes)
        before, start = start, _next_data(file, end)
        if start == file.size:
            break
        if start == before:  # `tarfile` ends without a word at such a header.
            raise _unreadable(file, f"there is no whole header at byte {start:,}")
    if end == file.size:
        notes.append(f"{file.name} has no end marker, so it may have been cut between members")


def _members_from(file: File, start: int, notes: list[str]) -> Generator[PackedFile, None, int]:
    """The members from the header at `start` on. Returns the offset after the last."""
    places: dict[str, MemberPlace] = {}
    with file.open() as stream:
        stream.seek(start)
        try:
            archive = tarfile.TarFile(fileobj=stream, encoding="utf-8")
            position = start
            while entry := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                if entry.size < 0 or archive.offset <= position:
                    raise tarfile.ReadError("a member has a negative size")
                position = archive.offset
                if entry.issparse():
                    raise DataError(
                        f"The member {entry.name!r} is stored with holes. Make the tar again "
                        "without --sparse.",
                        file.path,
                    )
                if entry.isfile():
                    file.require(entry.offset_data, entry.size, f"member {entry.name!r}")
                    places[entry.name] = entry.offset_data, entry.size
                    yield PackedFile(entry.name, places[entry.name])
                elif entry.islnk() and entry.linkname in places:
                    yield PackedFile(entry.name, places[entry.linkname])
                elif entry.islnk() or entry.issym():
                    notes.append(f"The link {entry.name} in {file.name} was left out")
        except (tarfile.TarError, ValueError, OverflowError, MemoryError, RecursionError) as error:
            raise _unreadable(file, error) from error
    return archive.offset


def _next_data(file: File, start: int) -> int:
    """The first block from `start` on that is not all zeros, or else the file's size."""
    for offset in range(start, file.size, _SEARCHED_AT_ONCE):
        filled = np.flatnonzero(file.read(offset, min(_SEARCHED_AT_ONCE, file.size - offset)))
        if len(filled):
            return offset + int(filled[0]) // tarfile.BLOCKSIZE * tarfile.BLOCKSIZE
    return file.size


def _unreadable(file: File, error: object) -> DataError:
    if file.head(8).startswith(_COMPRESSED_SIGNATURES):
        return DataError(
            "A compressed tar cannot be read in place. Unzip it (with gunzip, for instance), and "
            "open the .tar.",
            file.path,
        )
    return damaged(f"The tar file is cut short or damaged ({error})", file.path)
