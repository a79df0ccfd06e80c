"""GRIB 1 and 2, through cfgrib's message reader.

Its xarray view is not used: that fills missing messages with NaN, keeps one of two messages for
the same time without a word, and writes an index beside the input.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import datetime
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from headrace.base.errors import DataError, damaged, import_extra
from headrace.base.locks import ForkSafeLock
from headrace.base.types import Array
from headrace.core.request import Context
from headrace.formats.arrays.base import ChunkedArray, MemoryArray
from headrace.io.files import File
from headrace.ops.convert import FLOAT32
from headrace.weather.formats.cf import MOST_COORDINATES
from headrace.weather.formats.grib_sections import check_messages
from headrace.weather.formats.grid import HorizontalGrid
from headrace.weather.formats.variable import Axes, Channel, WeatherVariable, chosen_index

_SIGNATURE_WITHIN_BYTES = 1024  # A bulletin's heading may come first.
_HECTOPASCALS = {"isobaricInhPa": 1.0, "isobaricInPa": 0.01}
_PRESSURE = "pressure"
_STEP_UNITS = (*range(16), 254)
_MISSING = float(np.finfo(np.float32).max)

# cfgrib flips a process-wide ecCodes switch around each read.
_eccodes_lock = ForkSafeLock()


class _ScanOrder(NamedTuple):
    """How a message's values lie on its grid."""

    shape: tuple[int, int]
    by_columns: bool
    alternating: bool

    def arrange(self, values: Array) -> Array:
        lines = values.reshape(self.shape[::-1] if self.by_columns else self.shape)
        if self.alternating:
            lines[1::2] = lines[1::2, ::-1].copy()
        return np.ascontiguousarray(lines.T) if self.by_columns else lines


class _Place(NamedTuple):
    """Where a field lies: its message's bytes, and its number among that message's fields."""

    start: int
    stop: int
    field: int


class _Series(NamedTuple):
    """What the messages of one channel share."""

    name: str
    level_type: str
    level: float
    grid: str


@dataclasses.dataclass(eq=False, kw_only=True)
class _Messages(ChunkedArray):
    """(time, row, column), one message a step."""

    file: File
    places: list[_Place]
    scan: _ScanOrder

    def load(self, position: tuple[int, ...], context: Context) -> Array:
        start, stop, field = self.places[position[0]]
        with _stream(self.file, start, stop) as (stream, offset), context.stage("decompress"):
            message = stream[(offset, field) if field else offset]
            message["missingValue"] = _MISSING
            values = self.scan.arrange(np.array(message["values"], np.float32, ndmin=1))
        values[values == _MISSING] = np.nan
        return values[None]


def is_grib(file: File) -> bool:
    """Whether a message starts near the beginning of the file."""
    head = file.head(_SIGNATURE_WITHIN_BYTES)
    start = head.find(b"GRIB")
    return start >= 0 and head[start + 7 : start + 8] in (b"\x01", b"\x02")


def grib_variables(file: File, select: Mapping[str, Any]) -> list[WeatherVariable]:
    """One variable for each quantity and level, dated by valid time.

    Pressure levels are listed from the ground up and others by rising number, as cfgrib does.
    """
    found: dict[_Series, dict[int, list[tuple[int, Any]]]] = {}
    grids: dict[str, tuple[HorizontalGrid, _ScanOrder]] = {}
    starts = set()
    with _stream(file, 0, file.size) as (stream, _):
        with File(stream.path).open() as local:
            check_messages(local)
        for key, message in stream.items():
            start, field = key if isinstance(key, tuple) else (key, 0)
            starts.add(start)
            series = _series(message)
            if series.grid not in grids:
                grids[series.grid] = _grid(message, file)
            members = found.setdefault(series, collections.defaultdict(list))
            members[message.get("number") or 0].append((_valid_time(message), (start, field)))
    stops = dict(itertools.pairwise([*sorted(starts), file.size]))
    names = list(dict.fromkeys(series.name for series in found))
    variables = []
    for series in sorted(found, key=lambda s: (names.index(s.name), s.level_type, _upward(s))):
        members = found[series]
        numbers = sorted(members)
        choice = 0 if numbers == [0] else chosen_index("member", numbers, select)
        times, places = zip(
            *members[numbers[choice if isinstance(choice, int) else 0]], strict=True
        )
        grid, scan = grids[series.grid]
        types = {other.level_type for other in found if other.name == series.name}
        is_clear = len(types) == 1 or series.level_type == _PRESSURE
        name = series.name if is_clear else f"{series.name}_{series.level_type}"
        array = _Messages(
            path=file.path,
            name=name,
            shape=(len(places), *grid.shape),
            dtype=np.dtype(np.float32),
            chunks=(1, *grid.shape),
            identity=(file.stamp, places),
            file=file,
            places=[_Place(start, stops[start], field) for start, field in places],
            scan=scan,
        )
        has_level = series.level_type not in ("surface", "meanSea", "entireAtmosphere")
        variables.append(
            WeatherVariable(
                array,
                Axes(column=2, row=1, time=0),
                (Channel(name, series.level if has_level else None),),
                grid,
                FLOAT32,
                np.array(times, np.int64),
                "standard",
                problem=None if isinstance(choice, int) else choice,
            )
        )
    return variables


@contextlib.contextmanager
def _stream(file: File, start: int, stop: int) -> Iterator[tuple[Any, int]]:
    """cfgrib's reader of a file that holds these bytes, and their offset in it."""
    cfgrib, eccodes = import_extra("cfgrib", "grib"), import_extra("eccodes", "grib")
    try:
        with file.on_disk(start, stop) as (path, offset), _eccodes_lock:
            yield cfgrib.FileStream(path, errors="raise"), offset
    except (eccodes.CodesInternalError, EOFError, KeyError, ValueError, TypeError) as error:
        raise damaged(
            f"A GRIB message is cut short or damaged ({error})",
            file.path,
        ) from error


def _series(message: Any) -> _Series:
    name = message.get("cfVarName", "unknown")
    if name in ("unknown", "~"):
        keys = ("discipline", "parameterCategory", "parameterNumber", "indicatorOfParameter")
        name = "_".join(
            ["parameter", *(str(message[k]) for k in keys if message.get(k) is not None)]
        )
    level_type, level = message["typeOfLevel"], message.message_get("level", float)
    if level_type in _HECTOPASCALS:
        level_type, level = _PRESSURE, level * _HECTOPASCALS[level_type]
    return _Series(name, level_type, float(f"{level:.7g}"), message["md5GridSection"])


def _upward(series: _Series) -> float:
    return -series.level if series.level_type == _PRESSURE else series.level


def _valid_time(message: Any) -> int:
    # Given any other unit, ecCodes counts days for ever.
    if (unit := message.message_get("stepUnits", int, 1)) not in _STEP_UNITS:
        raise ValueError(f"its step has the unknown unit {unit}")
    text = f"{message['validityDate']:08d}{message['validityTime']:04d}+0000"
    return int(datetime.datetime.strptime(text, "%Y%m%d%H%M%z").timestamp())


def _grid(message: Any, file: File) -> tuple[HorizontalGrid, _ScanOrder]:
    count, kind = message["numberOfPoints"], message["gridType"]
    if count > MOST_COORDINATES or kind == "sh":
        raise DataError(
            f"It has a {kind} field of {count:,} values; only grid points are read, up to "
            f"{MOST_COORDINATES:,} of them.",
            file.path,
        )
    shape = (
        message.get("Nj") or message.get("Ny") or 0,
        message.get("Ni") or message.get("Nx") or 0,
    )
    is_flat = shape[0] * shape[1] != count
    flags = (message.get(key) for key in ("jPointsAreConsecutive", "alternativeRowScanning"))
    scan = _ScanOrder((1, count), False, False) if is_flat else _ScanOrder(shape, *map(bool, flags))
    if kind == "unstructured_grid":
        return HorizontalGrid(scan.shape, is_flat=True), scan
    # ecCodes lists the positions as if no row ran backwards.
    forwards = scan._replace(alternating=False)
    latitude, longitude = (
        forwards.arrange(np.array(message[key], ndmin=1)) for key in ("latitudes", "longitudes")
    )
    if kind in ("regular_ll", "regular_gg"):
        return HorizontalGrid(
            shape, latitude[:, 0].copy(), longitude[0].copy(), is_regular=True
        ), scan
    latitudes, longitudes = (
        MemoryArray.of(values[0] if is_flat else values, file.path, "position")
        for values in (latitude, longitude)
    )
    return HorizontalGrid(scan.shape, is_flat=is_flat, cells=(latitudes, longitudes)), scan
