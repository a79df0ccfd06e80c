"""DVS-Gesture's label tables and trial lists, however an editor or a spreadsheet saved them."""

from __future__ import annotations

import codecs
import csv
import decimal
import re
from typing import NamedTuple

from headrace.base.errors import DataError
from headrace.io.files import read_file

LAST_TRAINING_USER = 23

_MOST_TEXT_BYTES = 1 << 20
_LATEST_TIME = 2**62
_HEADING = "class,startTime_usec,endTime_usec"
_COLUMN_WORDS = ("class", "start", "end")
_DELIMITERS = ";\t|,"
_GROUPED_DIGITS = re.compile(r"\d{1,3}([,.'’\s])\d{3}(\1\d{3})+")


class Gesture(NamedTuple):
    """A row of a label table: the events with start <= t < end, and a label from 0."""

    label: int
    start: int
    end: int


def read_gestures(path: str, classes: int) -> list[Gesture]:
    """The rows of a `_labels.csv`, in its order."""
    lines = [(n, line) for n, line in enumerate(_lines(path), 1) if line.strip(_DELIMITERS + ' "')]
    columns, delimiter = [0, 1, 2], _delimiter(lines[0][1] if lines else "")
    for position, (_, line) in enumerate(lines):
        if (found := _heading_columns(line)) is not None:
            columns, delimiter, lines = found, _delimiter(line), lines[position + 1 :]
            break
    gestures = []
    for number, line in lines:
        if line.startswith("# ") or _heading_columns(line) == columns:
            continue
        try:
            cells = _cells(line, delimiter)
            label, start, end = (_whole_number(cells[column]) for column in columns)
        except (IndexError, ValueError, ArithmeticError, csv.Error):
            raise DataError(
                f"Line {number} should hold three whole numbers, with all their digits, under the "
                f"heading {_HEADING}; it is {line[:80]!r}.",
                path,
            ) from None
        if not 1 <= label <= classes or start >= end:
            raise DataError(
                f"Line {number} gives class {label} from {start} to {end}. Classes run from 1 to "
                f"{classes}, and a gesture ends after it starts.",
                path,
            )
        gestures.append(Gesture(label - 1, start, end))
    if not gestures:
        raise DataError(f"It lists no gestures under the heading {_HEADING}.", path)
    return gestures


def read_trials(path: str) -> set[str]:
    """The trials in a list of file names, as `trial_name` gives them."""
    names = (line.strip(_DELIMITERS + " \"'") for line in _lines(path))
    return {trial_name(name) for name in names if name}


def trial_name(path: str) -> str:
    """A trial's file name in lower case, without folders or its extension."""
    return re.split(r"[/\\]", path)[-1].lower().removesuffix(".aedat")


def _lines(path: str) -> list[str]:
    data = read_file(path, _MOST_TEXT_BYTES)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    else:
        encoding = "utf-8-sig"
    text = data.decode(encoding, errors="replace").replace("\xa0", " ").rstrip("\x1a")
    return [line.strip(" ") for line in text.splitlines()]


def _delimiter(line: str) -> str:
    return next((mark for mark in _DELIMITERS if mark in line), " ")


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _heading_columns(line: str) -> list[int] | None:
    """Where the class, the start and the end are, if this line is the heading."""
    names = [name.strip(" \"'#") for name in re.split(re.escape(_delimiter(line)), line.lower())]
    if _delimiter(line) == " ":
        names = [name for name in names if name]
    found = [[n for n, name in enumerate(names) if name.startswith(w)] for w in _COLUMN_WORDS]
    return [places[0] for places in found] if all(found) else None


def _whole_number(cell: str) -> int:
    text = cell.strip()
    if grouped := _GROUPED_DIGITS.fullmatch(text):
        text = text.replace(grouped[1], "")
    value = decimal.Decimal(text.replace(",", "."))
    # A positive exponent, as in 5.30E+07, means that a spreadsheet has rounded digits away.
    if int(value.as_tuple().exponent) > 0 or abs(value) > _LATEST_TIME or value % 1:
        raise ValueError(text)
    return int(value)
