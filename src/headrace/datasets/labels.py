"""Labels that a user gives for files, in a sequence or in a table of names."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from headrace.base.errors import DataError, MismatchError, listing
from headrace.base.types import Array
from headrace.datasets.names import Names
from headrace.datasets.tables import Row, read_around, read_lines, read_table

Column: TypeAlias = str | int

MOST_TABLE_BYTES = 1 << 30

_NAME_HEADING = re.compile(r"(?i)(?=.)(image|img|file|photo|picture)?[ _-]?(id|name|path|file)?s?")
_LABEL_HEADING = re.compile(r"(?i)labels?|class(es)?|category|target")
_NOT_UTF8 = "\ufffd"


class FileLabels(NamedTuple):
    """The labels of some files.

    Attributes:
        rows: The int64 positions of those files, rising.
        values: int64 (n,) positions in `classes`, or float32 (n, classes).
    """

    rows: Array
    values: Array
    classes: list[str]


def numbered(labels: Iterable[str]) -> tuple[Array, list[str]]:
    """Each label's int64 position in the classes, which are sorted as numbers if all are."""
    labels = list(labels)
    classes = sorted(set(labels))
    if all(math.isfinite(_number(name)) for name in classes):
        classes.sort(key=_number)
    position = {name: number for number, name in enumerate(classes)}
    return np.array([position[label] for label in labels], np.int64), classes


def labels_in_order(labels: Any, count: int) -> FileLabels:
    """From a class, or a vector of numbers, for each of `count` files."""
    if isinstance(labels, dict | set | bytes) or not hasattr(labels, "__len__"):
        raise ValueError(f"labels takes a sequence or a CSV file; got {type(labels).__name__}.")
    if len(labels) != count:
        raise MismatchError(f"labels has {len(labels):,} entries, but there are {count:,} images.")
    values = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if np.ndim(values[0]) == 1:
        vectors = np.array(values, np.float32)
        return FileLabels(np.arange(count), vectors, list(map(str, range(vectors.shape[1]))))
    for position, value in enumerate(values):
        if value is None or value != value:
            raise ValueError(f"labels[{position}] is {value}. Give each image a class.")
    return FileLabels(np.arange(count), *numbered(map(str, values)))


def check_columns(value: Any) -> tuple[Column, list[Column], bool]:
    """The option `label_columns` as the names' column, the labels', and whether it is a vector."""
    if isinstance(value, list | tuple) and len(value) >= 2:
        name, *labels = value
        is_nested = len(labels) == 1 and isinstance(labels[0], list | tuple)
        labels = list(labels[0]) if is_nested else labels
        if labels and all(
            isinstance(column, str) or (type(column) is int and column >= 0)
            for column in (name, *labels)
        ):
            return name, labels, is_nested or len(labels) > 1
    raise ValueError(
        'label_columns takes headings or positions, as in ("id", "label") or ("id", ["a", "b"]); '
        f"got {value!r}."
    )


def labels_from_table(path: str, columns: Any, names: Names, *, spare: bool = False) -> FileLabels:
    """From a table whose rows each name a file. `columns` is the option `label_columns`.

    Args:
        spare: Accept rows that name no file, as for another split. Their classes count too.
    """
    name, labels, is_vector = check_columns((0, 1) if columns is None else columns)
    wanted = [name, *labels]
    if headings := [column for column in wanted if isinstance(column, str)]:
        header, rows = _below_headings(path, headings)
        places = [header.index(each) if isinstance(each, str) else each for each in wanted]
    else:
        places = list(map(int, wanted))
        header, rows = _below_any_header(path, places, names)
    found: dict[int, tuple[Row, Any]] = {}
    others: list[str] = []
    for row in rows:
        file, *cells = _cells(row, places, header, path)
        label = [_value(cell, row, path) for cell in cells] if is_vector else cells[0]
        matches = names.find(file)
        if spare and not matches:
            others.append(cells[0])
            continue
        if len(matches) != 1:
            raise _unmatched(row, file, matches, names, path)
        earlier, its_label = found.setdefault(matches[0], (row, label))
        if its_label != label:
            raise DataError(
                f"The rows on line {earlier.line} and line {row.line} disagree: they give {file!r} "
                f"the labels {its_label!r} and {label!r}. Remove one.",
                path,
            )
    if not found:
        raise DataError("The table has no rows.", path)
    chosen = sorted(found)
    values = [found[position][1] for position in chosen]
    if not is_vector:
        positions, classes = numbered([*values, *others])
        return FileLabels(np.array(chosen), positions[: len(chosen)], classes)
    classes = [header[place] if place < len(header) else str(place) for place in places[1:]]
    return FileLabels(np.array(chosen), np.array(values, np.float32), classes)


def label_column(path: str) -> int:
    """The position of the column that is headed as the labels are, or else of the second."""

    def headed(cells: list[str]) -> list[int]:
        return [at for at, cell in enumerate(cells) if at and _LABEL_HEADING.fullmatch(cell)]

    header, _ = read_table(path, lambda cells: bool(headed(cells)), MOST_TABLE_BYTES)
    return headed(header)[0] if header else 1


def _below_headings(path: str, headings: Collection[str]) -> tuple[list[str], list[Row]]:
    header, rows = read_table(path, lambda cells: set(headings) <= set(cells), MOST_TABLE_BYTES)
    if header is None:
        raise MismatchError(
            f"No row has all of the headings {listing(map(repr, headings))}. {_opening(path)} "
            "Check label_columns.",
            path,
        )
    return header, rows


def _below_any_header(path: str, places: list[int], names: Names) -> tuple[list[str], list[Row]]:
    """Above the first row that names a file may be a title, a header, and rows with no file."""

    def pair(cells: Sequence[str]) -> list[str]:
        return [cells[place] if place < len(cells) else "" for place in places[:2]]

    def names_a_file(cells: list[str]) -> bool:
        name, label = pair(cells)
        is_header = _NAME_HEADING.fullmatch(name) and _LABEL_HEADING.fullmatch(label)
        return len(cells) > 1 and bool(names.find(name)) and not is_header

    above, rows = read_around(path, names_a_file, MOST_TABLE_BYTES)
    if not rows:
        raise MismatchError(
            f"No row has the name of {names.what}, such as {names[0]!r}, in column {places[0] + 1} "
            f"and a label beside it. {_opening(path)} Check the path, or {names.column_advice}.",
            path,
        )
    classes = {pair(row.cells)[1] for row in rows}

    def likeness_to_a_header(row: Row) -> int:
        name, label = pair(row.cells)
        if names.has_suffix(name):
            return 0
        if label and (_NAME_HEADING.fullmatch(name) or _LABEL_HEADING.fullmatch(label)):
            return 3
        if not label:  # It is a title.
            return 1
        is_data = label in classes or math.isfinite(_number(label)) or re.search(r"\d", name)
        return 0 if is_data else 2

    likeness = list(map(likeness_to_a_header, above))
    if max(likeness, default=0) < 2:
        return [], [row for row, like in zip(above, likeness, strict=True) if not like] + rows
    position = likeness.index(max(likeness))
    header = above[position].cells
    strays = [
        row
        for row in above[:position]
        if names.has_suffix(pair(row.cells)[0]) or pair(row.cells)[1] in classes - {""}
    ]
    return header, [row for row in strays + above[position + 1 :] + rows if row.cells != header]


def _cells(row: Row, places: list[int], header: list[str], path: str) -> list[str]:
    cells = [row.cells[place] if place < len(row.cells) else "" for place in places]
    if header and any(row.cells[len(header) :]):
        fault = "has more cells than the header. Put quotes round a cell that holds the delimiter"
    elif not all(cells):
        fault = f"has nothing in column {places[cells.index('')] + 1}. Fill it, or remove the row"
    elif any(_NOT_UTF8 in cell for cell in cells):
        fault = "is not in the encoding UTF-8. Save the table as UTF-8"
    else:
        return cells
    raise DataError(f"The row on line {row.line} ({listing(row.cells, 6)}) {fault}.", path)


def _value(cell: str, row: Row, path: str) -> float:
    number = {"true": 1.0, "false": 0.0}.get(cell.lower(), _number(cell.replace(",", ".")))
    if not math.isfinite(number):
        raise DataError(
            f"The row on line {row.line} ({listing(row.cells, 6)}) has {cell!r} where a number is "
            "needed. Correct it.",
            path,
        )
    return number


def _number(text: str) -> float:
    """NaN if the text is no number."""
    try:
        return math.nan if "_" in text else float(text)
    except ValueError:
        return math.nan


def _unmatched(row: Row, file: str, matches: Sequence[int], names: Names, path: str) -> DataError:
    if matches:
        fault = f"fits several images: {listing((names[at] for at in matches), 4)}. Name just one"
    else:
        fault = (
            f"is no image here; one is called {names[0]!r}. Correct or remove the row. If it is "
            "the header, give its headings in label_columns"
        )
    return DataError(f"The row on line {row.line} names {file!r}, which {fault}.", path)


def _opening(path: str) -> str:
    lines = [
        (number, line) for number, line in enumerate(read_lines(path, MOST_TABLE_BYTES), 1) if line
    ]
    shown = "; ".join(f"line {number} is {line[:200]!r}" for number, line in lines[:3])
    return f"In the table, {shown}." if shown else "The table is empty."
