"""A table of names and their classes, for the option `labels`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from headrace.base.errors import DataError, listing
from headrace.datasets.tables import Row, read_table

SUFFIXES = (".csv", ".tsv", ".txt")

_MOST_BYTES = 1 << 28
_CLASS_HEADING = re.compile(r"(label|class|category|target|diagnosis)(s|es)?([ _-]?(name|id))?")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def read_classes(path: str, find: Callable[[str], str | None]) -> tuple[dict[str, int], list[str]]:
    """Each row's position in the classes, by its item; and those, sorted as numbers if all are.

    The header is optional. With more than two columns, it must name the one with the classes.

    Args:
        find: Gives the item that a name stands for. For None, the row's key is its name.
    """

    def is_header(cells: list[str]) -> bool:
        return len(cells) > 1 and bool(_class_columns(cells)) and not any(map(find, cells))

    header, rows = read_table(path, is_header, _MOST_BYTES)
    if header is None and rows and _is_unlike_the_rest(rows, find):
        header, rows = rows[0].cells, rows[1:]
    if not rows:
        raise DataError("It has no rows. Give a name and its class on each line.", path)
    names, classes = _columns(header, rows, find, path)
    found: dict[str, str] = {}
    for line, cells in rows:
        name, label = (cells[at] if at < len(cells) else "" for at in (names, classes))
        if not (name and label) or any(cells[max(len(header or ()), names + 1, classes + 1) :]):
            raise DataError(f"Line {line} is not a name and one class. Correct it.", path)
        if found.setdefault(find(name) or name, label) != label:
            raise DataError(f"Line {line} gives {name!r} a second class. Remove one.", path)
    ordered = sorted(set(found.values()))
    if all(map(_NUMBER.fullmatch, ordered)):
        ordered.sort(key=float)
    positions = {label: position for position, label in enumerate(ordered)}
    return {item: positions[label] for item, label in found.items()}, ordered


def _class_columns(header: Sequence[str]) -> list[int]:
    return [at for at, cell in enumerate(header) if _CLASS_HEADING.fullmatch(cell.lower())]


def _is_unlike_the_rest(rows: Sequence[Row], find: Callable[[str], str | None]) -> bool:
    """Whether the first row is a header, though it has no heading that is known."""
    first = set(rows[0].cells) - {""}
    if any(find(cell) or _NUMBER.fullmatch(cell) for cell in first):
        return False
    is_named = any(character.isdigit() for character in rows[0].cells[0])
    return not is_named and all(first.isdisjoint(row.cells) for row in rows[1:])


def _columns(
    header: list[str] | None, rows: Sequence[Row], find: Callable[[str], str | None], path: str
) -> tuple[int, int]:
    """The column of the names, and that of the classes."""
    width = len(header or rows[0].cells)
    # pandas writes its row numbers under an empty heading.
    columns = [at for at in range(width) if (header or rows[0].cells)[at]]
    if len(columns) < 2:
        columns = list(range(width))
    headed = _class_columns(header or ())
    names = max(
        [at for at in columns if at not in headed] or columns,
        key=lambda at: len({find(row.cells[at]) for row in rows if at < len(row.cells)} - {None}),
    )
    others = [at for at in headed or columns if at != names]
    if len(others) != 1:
        raise DataError(
            f"Its columns are {listing(header or rows[0].cells)}. Keep two, the names and their "
            "classes, or head just one column 'label'.",
            path,
        )
    return names, others[0]
