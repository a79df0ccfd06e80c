"""How a source tells `prepare` what to store, and what to run on top of that."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from headrace.core.source import Source


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """A source whose samples depend on no key, to be stored row by row.

    Attributes:
        inputs: Gives what the rows depend on that the source's fingerprint may miss: every
            `File`, and any arrays or user's code. None searches the source's attributes.
        row_bytes: What a row counts as when shards are sized, if that is more than its fixed axes.
    """

    source: Source
    inputs: Callable[[], Iterable[object]] | None = None
    row_bytes: int = 0


class Recipe:
    """A call that makes a source again: `KINDS[name](**arguments)` in `<domain>/prepared.py`.

    An argument is JSON values, arrays, fields, sources, tables or instances of a dataclass that
    is in `KINDS` or that the domain exports, nested freely. A table comes back as a `StoredTable`,
    and a list as a tuple. Names and arguments are part of the stored format.

    Args:
        kind: "<domain>.<name>".
    """

    def __init__(self, kind: str, /, **arguments: Any) -> None:
        self.kind = kind
        self.arguments = arguments
