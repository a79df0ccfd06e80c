"""Finding files by the names that a table or another folder has for them."""

from __future__ import annotations

import functools
import unicodedata
from collections.abc import Callable, Sequence

from headrace.core.field import Field
from headrace.formats.archives.base import parts_of

# Sources can be joined only if their text is equally wide, so most get this width.
_LEAST_NAME_WIDTH = 256


def name_field(longest: int) -> Field:
    """The text field for names of files that have up to `longest` characters."""
    return Field((), f"U{max(_LEAST_NAME_WIDTH, longest)}")


class Names:
    """The names of some files, which may have folders in them.

    Args:
        suffixes: Those that a name may be given without, in lower case.
        root: The folder that the names are below. A name that is looked for may start with its end.
    """

    what = "an image"
    """What a name stands for, in messages."""
    column_advice = "give label_columns"
    """What to do about a table whose columns are in another order."""

    def __init__(self, names: Sequence[str], suffixes: tuple[str, ...], root: str = "") -> None:
        self._names = names
        self._suffixes = suffixes
        self._root = f"/{_plain(root)}"

    def __getitem__(self, position: int) -> str:
        return self._names[position]

    def find(self, name: str) -> Sequence[int]:
        """The positions of the files that fit best: by the whole name, or else by its last part."""
        name = _plain(name)
        if found := self._whole.get(name) or self._stems.get(name) or self._last_parts.get(name):
            return found
        for cut in (at for at, letter in enumerate(name) if letter == "/"):
            below = name[cut + 1 :]
            found = self._whole.get(below) or self._stems.get(below)
            if found and self._root.endswith(f"/{name[:cut]}"):
                return found
        return ()

    def with_stem_of(self, name: str) -> Sequence[int]:
        """The positions of the files that differ from `name` in their suffix, or folder too."""
        stem = self.stem(_plain(name))
        return self._stems.get(stem) or self._last_parts.get(stem.rpartition("/")[2], ())

    def has_suffix(self, name: str) -> bool:
        """Whether a name ends as these files' do."""
        return name.lower().endswith(self._suffixes)

    def stem(self, name: str) -> str:
        """A name without its suffix."""
        return name.rpartition(".")[0] if self.has_suffix(name) else name

    @functools.cached_property
    def _plain_names(self) -> list[str]:
        return list(map(_plain, self._names))

    @functools.cached_property
    def _whole(self) -> dict[str, list[int]]:
        return self._by(lambda name: (name,))

    @functools.cached_property
    def _stems(self) -> dict[str, list[int]]:
        return self._by(lambda name: (self.stem(name),))

    @functools.cached_property
    def _last_parts(self) -> dict[str, list[int]]:
        return self._by(lambda name: tuple({last := name.rpartition("/")[2], self.stem(last)}))

    def _by(self, keys_of: Callable[[str], tuple[str, ...]]) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self._plain_names):
            for key in keys_of(name):
                positions.setdefault(key, []).append(position)
        return positions


def _plain(name: str) -> str:
    """macOS keeps an accent apart from its letter in a file's name, and editors do not."""
    return unicodedata.normalize("NFC", "/".join(parts_of(name)))
