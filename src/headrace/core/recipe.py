"""How a source tells `prepare` what to store, and what to run on top of that."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """A source whose samples depend on no key, to be stored row by row.

    Attributes:
        source: The `Source`.
        inputs: Gives what the rows depend on that the source's fingerprint may miss: every
            `File`, and any arrays or user's code. None searches the source's attributes.
        row_bytes: What a row counts as when shards are sized, if that is more than its fixed axes.
    """

    source: Any
    inputs: Callable[[], Iterable[object]] | None = None
    row_bytes: int = 0


class Recipe:
    """A call that makes a source again: whatever is `stored_as(kind)`, with `arguments`.

    An argument is JSON values, arrays, fields, sources, tables or dataclasses that have a written
    name, nested freely. A table comes back as a `StoredTable`, and a list as a tuple. The kind and
    the arguments' names are part of the stored format. One named `notes` decides no batch, and is
    left out of the prepared data's fingerprint. It holds no array.
    """

    def __init__(self, kind: str, /, **arguments: Any) -> None:
        self.kind = kind
        self.arguments = arguments
