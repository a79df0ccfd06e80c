"""DVS-Gesture's label tables and trial lists, however an editor or a spreadsheet saved them."""

from __future__ import annotations

import decimal
import re
from typing import NamedTuple

from headrace.base.errors import DataError
from headrace.datasets.tables import DELIMITERS, read_lines, read_table

LAST_TRAINING_USER = 23

_MOST_TEXT_BYTES = 1 << 20
_LATEST_TIME = 2**62
_HEADING = "class,startTime_usec,endTime_usec"
_COLUMN_WORDS = ("class", "start", "end")
_GROUPED_DIGITS = re.compile(r"\d{1,3}([,.'’\s])\d{3}(\1\d{3})+")


class Gesture(NamedTuple):
    """A row of a label table: the events with start <= t < end, and a label from 0."""

    label: int
    start: int
    end: int


def read_gestures(path: str, classes: int) -> list[Gesture]:
    """The rows of a `_labels.csv`, in its order."""
    header, rows = read_table(path, lambda cells: bool(_heading_columns(cells)), _MOST_TEXT_BYTES)
    columns = _heading_columns(header) if header else [0, 1, 2]
    gestures = []
    for number, cells in rows:
        try:
            label, start, end = (_whole_number(cells[column]) for column in columns)
        except (IndexError, ValueError, ArithmeticError):
            raise DataError(
                f"Line {number} should hold three whole numbers, with all their digits, under the "
                f"heading {_HEADING}; it has {', '.join(cells)[:80]!r}.",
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
    names = (line.strip(DELIMITERS + " \"'") for line in read_lines(path, _MOST_TEXT_BYTES))
    return {trial_name(name) for name in names if name}


def trial_name(path: str) -> str:
    """A trial's file name in lower case, without folders or its extension."""
    return re.split(r"[/\\]", path)[-1].lower().removesuffix(".aedat")


def _heading_columns(cells: list[str]) -> list[int]:
    """Where the class, the start and the end are; empty unless these cells are the heading."""
    names = [cell.lower().strip(" \"'#") for cell in cells]
    found = [[n for n, name in enumerate(names) if name.startswith(w)] for w in _COLUMN_WORDS]
    return [places[0] for places in found] if all(found) else []


def _whole_number(cell: str) -> int:
    text = cell.strip()
    if grouped := _GROUPED_DIGITS.fullmatch(text):
        text = text.replace(grouped[1], "")
    value = decimal.Decimal(text.replace(",", "."))
    # A positive exponent, as in 5.30E+07, means that a spreadsheet has rounded digits away.
    if int(value.as_tuple().exponent) > 0 or abs(value) > _LATEST_TIME or value % 1:
        raise ValueError(text)
    return int(value)
