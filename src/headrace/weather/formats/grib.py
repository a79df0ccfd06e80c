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
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from headrace.base.errors import DataError, damaged, import_extra, warn
from headrace.base.locks import ForkSafeLock
from headrace.base.types import Array
from headrace.core.request import Context
from headrace.formats.arrays.base import ChunkedArray, MemoryArray
from headrace.io.files import File
from headrace.ops.convert import FLOAT32
from headrace.weather.formats.coordinates import MOST_COORDINATES
from headrace.weather.formats.grib_names import PRESSURE, GribField, GribNames, GribOrigin
from headrace.weather.formats.grib_sections import check_messages
from headrace.weather.formats.grid import HorizontalGrid
from headrace.weather.formats.selection import MEMBER_AXES, chosen_index, key_for
from headrace.weather.formats.times import HOUR
from headrace.weather.formats.variable import Axes, Channel, WeatherVariable

_SIGNATURE_WITHIN_BYTES = 1024  # A bulletin's heading may come first.
_HECTOPASCALS = {"isobaricInhPa": 1.0, "isobaricInPa": 0.01}
_NO_LEVEL = ("surface", "meanSea", "entireAtmosphere", "none")
_PLAIN_TEMPLATES = (None, 0, 1, 8, 11)
_VARIANT_KEYS = {
    "scaledValueOfCentralWaveNumber": "band",
    "derivedForecast": "derived",
    "percentileValue": "percentile",
    "forecastProbabilityNumber": "probability",
}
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


class _FieldBytes(NamedTuple):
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


class _Entry(NamedTuple):
    """One message. `run` is its reference time in seconds, and `member` None outside ensembles."""

    field: GribField
    run: int
    member: int | None
    grid: str
    start: int
    number: int
    units: str


@dataclasses.dataclass(eq=False, kw_only=True)
class _Messages(ChunkedArray):
    """(time, row, column), one message a step."""

    file: File
    places: list[_FieldBytes]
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


def grib_variables(
    file: File, select: Mapping[str, Any], names: GribNames | None = None
) -> list[WeatherVariable]:
    """One variable for each quantity and level, dated by valid time.

    Pressure levels are listed from the ground up and others by rising number, as cfgrib does.

    Args:
        names: Names that take other files into account too.
    """
    entries = []
    grids: dict[str, tuple[HorizontalGrid, _ScanOrder]] = {}
    with _stream(file, 0, file.size) as (stream, _):
        with File(stream.path).open() as local:
            check_messages(local)
        for key, message in stream.items():
            entries.append(_entry(message, *(key if isinstance(key, tuple) else (key, 0))))
            if entries[-1].grid not in grids:
                grids[entries[-1].grid] = _grid(message, file)
    stops = dict(itertools.pairwise([*sorted({entry.start for entry in entries}), file.size]))
    origin = GribOrigin(frozenset(e.field for e in entries), repr(dict(select)) if select else "")
    names = names or GribNames(origin.fields)
    found: dict[_Series, list[_Entry]] = collections.defaultdict(list)
    shapes = collections.defaultdict(set)
    for entry in entries:
        shapes[entry.field.name, entry.field.level_type].add(grids[entry.grid][0].shape)
    for entry in entries:
        for name in names[entry.field]:
            if len(shapes[entry.field.name, entry.field.level_type]) > 1:
                name += "_{}x{}".format(*grids[entry.grid][0].shape)
            found[_Series(name, entry.field.level_type, entry.field.level, entry.grid)].append(
                entry
            )
    order = {name: n for n, name in enumerate(dict.fromkeys(e.field.name for e in entries))}
    variables = []
    for series in sorted(
        found, key=lambda s: (order[found[s][0].field.name], s.level_type, _upward(s))
    ):
        chosen, problem, is_passed_over = _selected(found[series], select)
        # GFS writes the first window twice: once for each of the two series that it begins.
        firsts = {(e.run, e.field): e for e in chosen if len(names[e.field]) > 1}
        chosen = [e for e in chosen if firsts.get((e.run, e.field), e) is e]
        places = [_FieldBytes(entry.start, stops[entry.start], entry.number) for entry in chosen]
        grid, scan = grids[series.grid]
        array = _Messages(
            path=file.path,
            name=series.name,
            shape=(len(places), *grid.shape),
            dtype=np.dtype(np.float32),
            chunks=(1, *grid.shape),
            identity=(file.stamp, tuple(places)),
            file=file,
            places=places,
            scan=scan,
        )
        variables.append(
            WeatherVariable(
                array,
                Axes(column=2, row=1, time=0),
                (Channel(series.name, None if series.level_type in _NO_LEVEL else series.level),),
                grid,
                FLOAT32,
                np.array([entry.run + entry.field.lead for entry in chosen], np.int64),
                "standard",
                problem=problem,
                is_passed_over=is_passed_over,
                further_axes=(*MEMBER_AXES, "step", "time"),
                lone_level=series.level if series.level_type in (PRESSURE, "hybrid") else None,
                grib=origin,
                members=tuple(sorted({entry.member or 0 for entry in found[series]})),
                units={series.name: found[series][0].units},
                level_units="hPa" if series.level_type == PRESSURE else None,
            )
        )
    return variables


def _selected(
    entries: list[_Entry], select: Mapping[str, Any]
) -> tuple[list[_Entry], str | None, bool]:
    """The messages that `select` takes; or else why there are none, and if it was given."""
    coordinates: dict[str, Callable[[_Entry], Any]] = {
        "time": lambda entry: str(np.datetime64(entry.run, "s")),
        "step": lambda entry: entry.field.lead / HOUR,
        "member": lambda entry: entry.member or 0,
    }
    for dim, value_of in coordinates.items():
        is_given = key_for(dim, select) is not None
        if not (any(e.member is not None for e in entries) if dim == "member" else is_given):
            continue
        values = sorted(set(map(value_of, entries)))
        index = chosen_index(dim, values, select, HOUR if dim == "step" else None)
        if isinstance(index, str):
            return entries, index, is_given
        entries = [entry for entry in entries if value_of(entry) == values[index]]
    return entries, None, False


@contextlib.contextmanager
def _stream(file: File, start: int, stop: int) -> Iterator[tuple[Any, int]]:
    """cfgrib's reader of a file that holds these bytes, and their offset in it."""
    cfgrib, eccodes = import_extra("cfgrib", "grib"), import_extra("eccodes", "grib")
    try:
        with file.on_disk(start, stop) as (path, offset), _eccodes_lock:
            yield cfgrib.FileStream(path, errors="raise"), offset
    except DataError:
        raise
    except (eccodes.FunctionNotImplementedError, eccodes.FunctionalityNotEnabledError) as error:
        raise DataError(
            f"This build of ecCodes does not read the layout of a message ({error}). Convert the "
            "file with the tools of the centre that wrote it.",
            file.path,
        ) from error
    except (eccodes.CodesInternalError, EOFError, KeyError, ValueError, TypeError) as error:
        raise damaged(
            f"A GRIB message is cut short or damaged ({error})",
            file.path,
        ) from error


def _entry(message: Any, start: int, number: int) -> _Entry:
    name = message.get("cfVarName", "unknown")
    if name in ("unknown", "~"):
        keys = ("discipline", "parameterCategory", "parameterNumber", "indicatorOfParameter")
        name = "_".join(
            ["parameter", *(str(message[k]) for k in keys if message.get(k) is not None)]
        )
    # A satellite's image has neither a level nor a step.
    level_type, level = message.get("typeOfLevel", "none"), message.message_get("level", float, 0)
    if level_type in _HECTOPASCALS:
        level_type, level = PRESSURE, level * _HECTOPASCALS[level_type]
    layer, variant = None, ""
    if "layer" in level_type.lower():
        top, bottom = (message.message_get(key, float, 0) for key in ("topLevel", "bottomLevel"))
        layer = (top, bottom)
    if message.get("productDefinitionTemplateNumber") not in _PLAIN_TEMPLATES:
        given = ((word, message.get(key)) for key, word in _VARIANT_KEYS.items())
        variant = "_".join(f"{word}{value}" for word, value in given if value is not None)
    # Given any other unit, ecCodes counts days for ever.
    if (unit := message.message_get("stepUnits", int, 1)) not in _STEP_UNITS:
        raise ValueError(f"its step has the unknown unit {unit}")
    run = _seconds(message, "data")
    opens = lead = _seconds(message, "validity") - run if message.get("validityDate") else 0
    step_type = message.get("stepType", "instant")
    if step_type != "instant" and (end := message.message_get("endStep", int, 0)):
        opens = lead * message.message_get("startStep", int, 0) // end
    field = GribField(
        name, level_type, float(f"{level:.7g}"), layer, variant, step_type, opens, lead
    )
    member, units = message.get("number"), str(message.get("units", "unknown"))
    return _Entry(field, run, member, message["md5GridSection"], start, number, units)


def _upward(series: _Series) -> float:
    return -series.level if series.level_type == PRESSURE else series.level


def _seconds(message: Any, which: str) -> int:
    text = f"{message[f'{which}Date']:08d}{message[f'{which}Time']:04d}+0000"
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
    try:
        positions = [np.array(message[key], ndmin=1) for key in ("latitudes", "longitudes")]
    except (KeyError, import_extra("eccodes", "grib").CodesInternalError):
        warn(
            f"ecCodes cannot place the cells of its {kind} grid, so they have no positions"
            + (" and come as one list." if is_flat else "."),
            file.path,
        )
        return HorizontalGrid(scan.shape, is_flat=is_flat), scan
    latitude, longitude = map(forwards.arrange, positions)
    if kind in ("regular_ll", "regular_gg"):
        return HorizontalGrid(
            shape, latitude[:, 0].copy(), longitude[0].copy(), is_regular=True
        ), scan
    latitudes, longitudes = (
        MemoryArray.of(values[0] if is_flat else values, file.path, "position")
        for values in (latitude, longitude)
    )
    return HorizontalGrid(scan.shape, is_flat=is_flat, cells=(latitudes, longitudes)), scan
