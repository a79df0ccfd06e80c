"""Reading one recording: whole, in pieces, or by time range."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from headrace.base.checks import check_choice, check_int
from headrace.base.errors import DataError
from headrace.base.types import Array, PathLike
from headrace.events.formats import aedat4, hdf5, prophesee, text
from headrace.events.formats.aedat2 import CHIPS, Aedat2Decoder
from headrace.events.formats.aedat3 import Aedat3Decoder
from headrace.events.formats.arrays import NpyDecoder, NpzDecoder
from headrace.events.formats.atis import AtisDecoder, warn_unless_atis
from headrace.events.formats.base import OFFSET, PIECE_BYTES, Content, Decoder, Naming
from headrace.events.formats.columns import MICROSECONDS, Hints
from headrace.events.formats.events import EVENT, Allocate, new_bytes, words_of
from headrace.events.formats.time_index import read_range, time_index
from headrace.formats.arrays import npy
from headrace.io import paths

SUFFIXES = (".bin", ".dat", ".raw", ".aedat", ".aedat4", ".npy", ".npz")
# Notes and labels have these too, so a file that ends so must also look like a recording.
GENERAL_SUFFIXES = (*text.SUFFIXES, *hdf5.SUFFIXES)

_NO_HINTS = Hints()
_AEDAT = b"#!AER-DAT"
_ZIP = b"PK\x03\x04"
_EARLIEST, _LATEST = -(2**63), 2**63 - 1


def read(
    path: PathLike,
    *,
    start_time: int | None = None,
    end_time: int | None = None,
    chip: str | None = None,
    columns: str | None = None,
    time_unit: str | None = None,
) -> Array:
    """A recording's events in file order, with the stored clock and coordinates.

    Returns a structured array (N,): `t` (int64 microseconds), `x` and `y` (int16) and `p` (int32;
    1 is ON and 0 is OFF).

    Args:
        start_time: Keep the events from this time on, in microseconds.
        end_time: Keep the events before this time. The first read with either limit passes through
            the file once and saves a small index; later ones read only their own part.
        chip: "dvs128" or "davis", for an AEDAT 2.0 file whose header names the wrong one or none.
        columns: The order of a table's columns, such as "txyp", if the file does not name them.
        time_unit: "s", "ms", "us" or "ns": that of the times in a text, NumPy or HDF5 file.

    Examples:
        >>> path = hr.sample_data("events/gen1") / "train/drive0_td.dat"
        >>> events = hr.events.read(path)
        >>> len(events), events.dtype.names
        (100000, ('t', 'x', 'y', 'p'))
        >>> print(hr.events.read(path, end_time=50_000)["t"].max() < 50_000)
        True
    """
    hints = check_hints(chip, columns, time_unit)
    if start_time is None and end_time is None:
        return read_all(open_unknown(paths.resolve(path), hints))
    decoder = open_decoder(paths.resolve(path), hints)
    start = _EARLIEST if start_time is None else check_int("start_time", start_time)
    end = _LATEST if end_time is None else check_int("end_time", end_time, start)
    return read_range(decoder, time_index(decoder, hints), start, end)


def read_pieces(
    path: PathLike,
    *,
    count: int = 1_000_000,
    chip: str | None = None,
    columns: str | None = None,
    time_unit: str | None = None,
) -> Iterator[Array]:
    """A recording's events, `count` at a time and then the rest, in bounded memory.

    Joined, the pieces equal what `read` gives with the same options.

    Examples:
        >>> path = hr.sample_data("events/gen1") / "train/drive0_td.dat"
        >>> [len(piece) for piece in hr.events.read_pieces(path, count=40_000)]
        [40000, 40000, 20000]
    """
    decoder = open_unknown(paths.resolve(path), check_hints(chip, columns, time_unit))
    return _regrouped(decoder, check_int("count", count, 1))


def check_hints(chip: str | None, columns: str | None, time_unit: str | None) -> Hints:
    """Accept the options that say how files are to be read."""
    if chip is None and columns is None and time_unit is None:
        return _NO_HINTS
    if columns is not None and not (isinstance(columns, str) and sorted(columns) == list("ptxy")):
        raise ValueError(
            f"columns takes t, x, y and p in the file's order, such as 'txyp'; got {columns!r}."
        )
    check_choice("chip", chip, (None, *CHIPS))
    return Hints(chip, columns, check_choice("time_unit", time_unit, (None, *MICROSECONDS)))


def is_recording(path: str) -> bool:
    """Whether a folder's listing should take a file for a recording."""
    name = path.lower()
    if name.endswith(text.SUFFIXES):
        return text.has_events(Content(path))
    return hdf5.has_events(path) if name.endswith(hdf5.SUFFIXES) else name.endswith(SUFFIXES)


def open_unknown(path: str, hints: Hints, whole: bytes | None = None) -> Decoder:
    """`open_decoder` for a file of no known data set, whose name may mislead."""
    decoder = open_decoder(path, hints, whole)
    if isinstance(decoder, AtisDecoder):
        warn_unless_atis(decoder)
    return decoder


def open_decoder(path: str, hints: Hints, whole: bytes | None = None) -> Decoder:
    """The decoder for a file's format, which has read the header. `whole` is as in `Content`."""
    try:
        return _decoder_for(Content(path, whole), hints)
    except DataError as error:
        error.path = error.path or path
        raise


def _decoder_for(content: Content, hints: Hints) -> Decoder:
    path, name = content.path, content.path.lower()
    head = content.head(32)
    if head.startswith(_AEDAT):
        return _aedat_decoder(content, head, hints.chip)
    if name.endswith(".bin"):  # It has no header, so it may begin like anything else.
        return AtisDecoder(content)
    if name.endswith(text.SUFFIXES):
        return text.TextDecoder(content, hints)
    if head.startswith(prophesee.MARK):
        return prophesee.prophesee_decoder(content)
    if head.startswith(npy.MAGIC):
        return NpyDecoder(content, hints)
    if head.startswith(_ZIP):
        return NpzDecoder(content, hints)
    if head.startswith(hdf5.SIGNATURE) or name.endswith(hdf5.SUFFIXES):
        return hdf5.Hdf5Decoder(content, hints)
    found = f"It starts with {head[:16]!r}" if head else "The file is empty"
    raise DataError(
        f"{found}, so it is not a recording in a known format: AEDAT 2.0, 3.1 or 4, Prophesee "
        ".dat or .raw, ATIS .bin, .npy, .npz, HDF5, or text named .txt, .csv or .tsv.",
        path,
    )


def read_all(decoder: Decoder, allocate: Allocate = new_bytes) -> Array:
    """Every event, in memory from `allocate`."""
    buffer = decoder.new_buffer(decoder.end - decoder.start, allocate)
    decoder.run(decoder.new_cursor(), decoder.end, buffer)
    return buffer.events()


def _aedat_decoder(content: Content, head: bytes, chip: str | None) -> Decoder:
    version = head[len(_AEDAT) :].partition(b"\n")[0].strip().decode("latin-1")
    if version == "2.0":
        return Aedat2Decoder(content, chip)
    if version == "3.1":
        return Aedat3Decoder(content)
    if head.startswith(aedat4.MAGIC):
        return aedat4.Aedat4Decoder(content)
    raise DataError(
        f"This is AEDAT version {version!r}; only 2.0, 3.1 and 4.0 are read. Convert it.",
        content.path,
    )


def _pieces(decoder: Decoder) -> Iterator[Array]:
    """Each piece's events, which the next piece overwrites."""
    cursor, buffer = decoder.new_cursor(), decoder.new_buffer(PIECE_BYTES)
    while (offset := int(cursor[OFFSET])) < decoder.end:
        buffer.count = 0
        with Naming(decoder.content.path):
            decoder.step(cursor, min(offset + PIECE_BYTES, decoder.end), buffer)
        yield buffer.events()


def _regrouped(decoder: Decoder, count: int) -> Iterator[Array]:
    waiting: list[Array] = []
    missing = count
    for events in _pieces(decoder):
        while len(events) >= missing:
            yield np.concatenate([*waiting, words_of(events[:missing])]).view(EVENT)
            waiting, events, missing = [], events[missing:], count
        waiting.append(words_of(events).copy())
        missing -= len(events)
    if missing < count:
        yield np.concatenate(waiting).view(EVENT)
