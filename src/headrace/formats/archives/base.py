"""What the containers share."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from headrace.core.cache import Cache
from headrace.io.errors import too_large
from headrace.io.files import File
from headrace.io.paths import is_clutter

MemberPlace: TypeAlias = Sequence[int]
"""Where a member lies: a few numbers, none negative, whose meaning is its container's."""

# A read this short is of a label, just after its header. A store's block in memory has both.
_SHORT_BYTES = 1 << 10


class PackedFile(NamedTuple):
    """One of the files in a container. Its name is only ever text, and never a path."""

    name: str
    place: MemberPlace
    label: int | str | None = None


class FileContainer(abc.ABC):
    """A file of members. It holds no list of them, so that the caller can keep a compact one."""

    def __init__(self, file: File) -> None:
        self.file = file

    @abc.abstractmethod
    def members(self, notes: list[str]) -> Iterator[PackedFile]:
        """The members in stored order. What a user should be warned of is added to `notes`."""

    @abc.abstractmethod
    def read(self, place: MemberPlace, name: str, most: int, cache: Cache) -> bytes:
        """A member's content, which is refused above `most` bytes. `name` is for messages."""

    def span(self, place: MemberPlace, cache: Cache) -> tuple[int, int]:
        """The start and the stop of the bytes that `read` will take from the file."""
        return place[0], place[0] + place[1]

    def classes(self) -> list[str]:
        """The names of the members' labels, if the container has any."""
        return []

    def _stored(self, place: MemberPlace, name: str, most: int) -> memoryview:
        start, stop = place[0], place[0] + place[1]
        if stop - start > most:
            raise too_large(f"{self.file.path}/{name}", stop - start, most)
        if stop - start < _SHORT_BYTES:
            return self.file.read(start, stop - start).data
        return self.file.read_ranges([(start, stop)])[0].data


def parts_of(name: str) -> list[str]:
    """The folders in a member's name, and its last part. Windows parts them by backslashes."""
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


def is_hidden(name: str) -> bool:
    """Whether a folder's listing would leave out this member, or a folder above it."""
    return any(is_clutter(part) and part != ".." for part in parts_of(name))
