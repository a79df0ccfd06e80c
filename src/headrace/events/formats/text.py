"""Events as text or CSV, one on each line."""

from __future__ import annotations

import contextlib
import re

import numpy as np

from headrace.base.errors import DataError
from headrace.base.types import Array
from headrace.datasets.tables import DELIMITERS, delimiter_of
from headrace.events.formats import columns
from headrace.events.formats.base import OFFSET, Content, Decoder
from headrace.events.formats.events import COLUMNS, EventBuffer

SUFFIXES = (".txt", ".csv", ".tsv")
MOST_PREAMBLE_BYTES = 1 << 16
MOST_LINE_BYTES = 1 << 12

_USUAL_ORDER = "txyp"
_LARGEST_EXACT = 2.0**53
_LINES = 1  # Where the cursor counts the lines of events that it has passed.
_LINE_END = re.compile(rb"\r\n?|\n")
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
# A spreadsheet writes long numbers so, with their last digits rounded away.
_ROUNDED = re.compile(r"(?<![\d.])\d(?:\.(\d+))?E\+(\d\d)")
# A spreadsheet's error, such as #DIV/0!, is no comment.
_COMMENT = re.compile(r"%|#(?!N/A|[A-Z/0]+[!?])")
_BLANK = DELIMITERS + ' "\x1a'


class TextDecoder(Decoder):
    """Titles and comments, perhaps the sensor's width and height, perhaps a header; then events."""

    format = "text"
    bytes_per_event = 12

    def __init__(self, content: Content, hints: columns.Hints) -> None:
        self.content, self.end = content, content.size
        self._top = _Preamble(content)
        self.start, self.sensor_size = self._top.start, self._top.sensor_size
        named, order = self._top.named, hints.columns or _USUAL_ORDER
        self._places = named.places if named else columns.places_in(order)
        stop = self._end_of_line(min(self.start + MOST_PREAMBLE_BYTES // 4, self.end))
        sample = self._parse(self.start, stop, 0, is_sample=True)[0]
        if not named:
            rows = np.stack([sample[COLUMNS.index(name)] for name in order], axis=1)
            columns.check_order(rows, order, hints.columns is None)
        stated = hints.time_unit or (named.unit if named else None)
        self._unit = stated or columns.usual_unit(sample[0], content.path)
        self._must_be_whole = stated is None and self._unit == "us"

    def step(self, cursor: Array, stop: int, buffer: EventBuffer) -> None:
        stop = self._end_of_line(stop)
        table, lines = self._parse(int(cursor[OFFSET]), stop, int(cursor[_LINES]))
        if self._must_be_whole:
            columns.refuse_fractions(table[0])
        columns.write_table(table, self._unit, buffer, is_named=self._top.named is not None)
        cursor[OFFSET] = stop
        cursor[_LINES] += lines

    def _end_of_line(self, offset: int) -> int:
        """The first offset from `offset` on at which a line starts, or the end of the file."""
        if offset == self.end:
            return offset
        stop = min(offset + MOST_LINE_BYTES, self.end)
        if found := _LINE_END.search(self.content.read(offset - 1, stop).tobytes()):
            return offset - 1 + found.end()
        if stop < self.end:
            raise DataError(
                f"The line at byte {offset:,} is over the limit of {MOST_LINE_BYTES:,} bytes. "
                "Put one event on each line."
            )
        return stop

    def _parse(
        self, start: int, stop: int, lines_before: int, is_sample: bool = False
    ) -> tuple[list[Array], int]:
        """The columns t, x, y and p of some whole lines, and the number of lines."""
        text = self.content.read(start, stop).tobytes().decode(errors="replace")
        lines = (text if self._top.delimiter == "," else text.replace(",", ".")).splitlines()
        try:
            if "E+" not in text:
                return self._load(lines), len(lines)
        except ValueError:
            pass
        tidy = [self._tidied(line) for line in lines]
        is_open = stop == self.end and not text.endswith(("\n", "\r"))
        if is_open and len(tidy) > 1 and not self._is_sound(tidy[-1:]):
            tidy.pop()
            if not is_sample:
                self.content.warn_cut("line")
        if self._is_sound(tidy):
            return self._load(tidy), len(lines)
        at = next(at for at in range(len(tidy)) if not self._is_sound(tidy[at : at + 1]))
        raise DataError(
            f"Line {self._top.lines + lines_before + at + 1} should have {self._top.width} cells, "
            f"with t, x, y and p as plain numbers with all their digits; it is "
            f"{text.splitlines()[at][:80]!r}. Correct or remove it."
        )

    def _tidied(self, line: str) -> str:
        """A line as `_load` takes it, or "" if it is blank or repeats the header."""
        line = line.replace("\xa0", " ").strip(" \ufeff")
        if not line.strip(_BLANK) or _COMMENT.match(line) or line == self._top.header:
            return ""
        return re.sub("(?i)false", "0", re.sub("(?i)true", "1", line))

    def _is_sound(self, lines: list[str]) -> bool:
        try:
            self._load(lines)
        except ValueError:
            return False
        numbers = _ROUNDED.findall("\n".join(lines))
        return all(len(digits) >= int(exponent) for digits, exponent in numbers)

    def _load(self, lines: list[str]) -> list[Array]:
        if not any(map(str.strip, lines)):
            return [np.empty(0, np.int64)] * len(COLUMNS)
        table = self._load_as(lines, "f8")
        if table[0].max(initial=0) > _LARGEST_EXACT:  # Nanoseconds since 1970 are.
            with contextlib.suppress(ValueError):
                return self._load_as(lines, "i8")
        return table

    def _load_as(self, lines: list[str], time_type: str) -> list[Array]:
        types = dict.fromkeys(range(self._top.width), "U1")
        types.update(zip(self._places, (time_type, "f8", "f8", "f8"), strict=True))
        delimiter = None if self._top.delimiter == " " else self._top.delimiter
        dtype = np.dtype([(str(place), kind) for place, kind in types.items()])
        rows = np.loadtxt(lines, dtype, None, delimiter, quotechar='"', ndmin=1)
        return [rows[str(place)] for place in self._places]


def has_events(content: Content) -> bool:
    """Whether text begins as a recording does, and not as a note or a table of something else."""
    try:
        _Preamble(content)
    except DataError:
        return False
    return True


class _Preamble:
    """What comes before the first event.

    Attributes:
        start, lines: Its bytes and its lines.
        header, named: The line that names the columns, and what it says, if there is one.
        delimiter, width: What parts an event's cells, and how many there are.
    """

    def __init__(self, content: Content) -> None:
        self.start = self.lines = 0
        self.header, self.delimiter, self.width = "", ",", len(COLUMNS)
        self.named: columns.Named | None = None
        self.sensor_size: tuple[int, int] | None = None
        head = content.head(MOST_PREAMBLE_BYTES)
        if b"\0" in head[:MOST_LINE_BYTES]:
            raise DataError("It is not UTF-8 text; perhaps it is UTF-16. Save it as UTF-8.")
        for data in head.splitlines(keepends=True):
            line = data.decode("utf-8-sig", errors="replace").replace("\xa0", " ").strip(" \r\n")
            if self._is_event(line):
                return
            self.start, self.lines = self.start + len(data), self.lines + 1
        if self.start < content.size or not (self.named or self.sensor_size):
            raise DataError("It does not begin with lines of events, such as '0.003811 96 133 0'.")

    def _is_event(self, line: str) -> bool:
        """Take note of what a line says."""
        cells = _cells(line)
        filled = [cell for cell in cells if cell]
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in filled)
        is_comment = _COMMENT.match(line)
        if not numbers:
            # A unit in brackets belongs to the name before it.
            names = _cells(re.sub(r" +(?=[\[(])", "", line.lstrip("#% ")))
            if named := columns.find_named(names):
                self.header, self.named, self.width = line, named, len(names)
                if size := re.search(r"x@(\d{1,9})\W+y@(\d{1,9})", line):
                    self.sensor_size = int(size[1]), int(size[2])
            elif self.named and not self.named.unit and len(names) == self.width:  # A row of units.
                unit = columns.unit_named(names[self.named.places[0]].strip("[]()"))
                self.named = self.named._replace(unit=unit)
            return False
        is_size = len(filled) == 2 and all(re.fullmatch("[0-9]{1,9}", cell) for cell in filled)
        if is_comment or (
            2 * numbers <= len(filled) and not (self.named and len(cells) == self.width)
        ):
            return False
        if is_size and self.sensor_size is None:
            self.sensor_size = int(filled[0]), int(filled[1])
            return False
        self.delimiter = _delimiter(line)
        if self.named is None and (len(filled) != len(COLUMNS) or not all(cells[: len(COLUMNS)])):
            raise DataError(
                f"Line {self.lines + 1} has {len(cells)} cells; an event has four. If there are "
                "others, name the columns in a header, such as t,x,y,p,label."
            )
        if self.named is None or not any(cells[self.width :]):
            self.width = max(self.width, len(cells))
        return True


def _delimiter(line: str) -> str:
    """Between spaces, one or two commas are decimal marks; and tabs may stand among spaces."""
    mark = delimiter_of(line)
    is_spaced = line.count(mark) < len(COLUMNS) - 1 <= len(line.split()) - 1
    return " " if is_spaced and mark in ",\t" else mark


def _cells(line: str) -> list[str]:
    mark = _delimiter(line)
    return [cell.strip(' "') for cell in line.split(None if mark == " " else mark)]
