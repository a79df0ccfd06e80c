"""Small tables of labels, however an editor or a spreadsheet saved them."""

from __future__ import annotations

import csv
import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

from headrace.base.errors import DataError
from headrace.io.files import read_file

DELIMITERS = ";\t|,"


class Row(NamedTuple):
    """A row's line number, counted from 1, and its cells without the spaces around them."""

    line: int
    cells: list[str]


class LabelTable(NamedTuple):
    """The header's cells, or None if there is no header, and the rows below it."""

    header: list[str] | None
    rows: list[Row]


def read_table(path: str, is_header: Callable[[list[str]], bool], most_bytes: int) -> LabelTable:
    """A table whose cells are parted by semicolons, tabs, bars, commas or spaces.

    Left out are anything above the header, repeats of the header, blank rows, and comments that
    start with "# ".

    Args:
        is_header: Whether a row's cells are the header. The first such row is.
    """
    lines = read_lines(path, most_bytes)
    filled = [(number, line) for number, line in enumerate(lines) if line.strip(DELIMITERS + ' "')]
    header, start = None, 0
    delimiter = delimiter_of(next((line for _, line in filled if not line.startswith("# ")), ""))
    for number, line in filled:
        own = delimiter_of(line)
        found = _rows([line.lstrip("# ")], own, number, path)
        if found and is_header(found[0].cells):
            header, start, delimiter = found[0].cells, number + 1, own
            break
    body = ["" if line.startswith("# ") else line for line in lines[start:]]
    return LabelTable(
        header, [row for row in _rows(body, delimiter, start, path) if row.cells != header]
    )


def read_around(
    path: str, is_first: Callable[[list[str]], bool], most_bytes: int
) -> tuple[list[Row], list[Row]]:
    """For a table whose header is not known: the rows above a known row, and those from it on.

    That row, the first whose cells `is_first` accepts, shows which delimiter is used.
    """
    lines = ["" if line.startswith("# ") else line for line in read_lines(path, most_bytes)]
    for number, line in enumerate(lines):
        for delimiter in (mark for mark in DELIMITERS + " " if mark in line):
            if any(is_first(row.cells) for row in _rows([line], delimiter, number, path)):
                above = _rows(lines[:number], delimiter, 0, path)
                return above, _rows(lines[number:], delimiter, number, path)
    return [], []


def read_lines(path: str, most_bytes: int) -> list[str]:
    """The lines of a UTF-8 or UTF-16 file, without the spaces around them."""
    data = read_file(path, most_bytes)
    text = data.decode(json.detect_encoding(data), errors="replace")
    return [line.strip(" \x1a") for line in text.replace("\xa0", " ").splitlines()]


def delimiter_of(line: str) -> str:
    """The first of `DELIMITERS` that a line has, or a space. A comma may be a decimal mark."""
    return next((mark for mark in DELIMITERS if mark in line), " ")


def _rows(lines: Sequence[str], delimiter: str, lines_before: int, path: str) -> list[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, line = [], lines_before + 1
    try:
        for cells in reader:
            rows.append(Row(line, [cell.strip() for cell in cells]))
            line = lines_before + reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"Line {line} is no row of a table ({error}). Correct it.", path) from None
    return [row for row in rows if any(row.cells)]
