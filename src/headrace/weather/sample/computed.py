"""Forcings and constants that follow from the time and each cell's position."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from headrace.base.errors import MismatchError
from headrace.base.types import Array
from headrace.jit.decorators import jit
from headrace.ops.convert import unpack_into
from headrace.weather.formats import times
from headrace.weather.formats.grid import HorizontalGrid, Positions
from headrace.weather.sample.area import Area
from headrace.weather.sample.extras import sun_vector, upward_vectors
from headrace.weather.sample.frames import Target, write_filler

OF_PLACE = ("sin_latitude", "cos_latitude", "sin_longitude", "cos_longitude")
_OF_DAY = ("sin_time_of_day", "cos_time_of_day")
_OF_YEAR = ("sin_time_of_year", "cos_time_of_year")
COMPUTED = ("cos_zenith", *_OF_DAY, *_OF_YEAR, *OF_PLACE)


def require_computable(
    names: Sequence[str], grid: HorizontalGrid, calendar: str | None, path: str
) -> None:
    """Refuse channels for which the files lack the times or the positions."""
    for name in names:
        if name not in OF_PLACE and calendar is None:
            raise MismatchError(f"{name} needs times, which the files do not have.", path)
    placed = [name for name in names if name not in _OF_YEAR]
    if placed and grid.positions() is None:
        raise MismatchError(
            f"{placed[0]} needs latitudes and longitudes, which the files do not have.", path
        )


class ComputedChannels:
    """Writes any of `COMPUTED`. Each is a sum of fixed planes, with weights that follow the time.

    The planes are made on first use, and are not pickled.
    """

    def __init__(self, grid: HorizontalGrid, calendar: str | None) -> None:
        self._grid = grid
        self._calendar = calendar or ""
        self._whole: dict[str, Array] = {}
        self._latest: dict[str, tuple[Area, Array]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._grid, self._calendar)

    def write(self, name: str, time: int, target: Target) -> None:
        """Fill a target of one channel, for a time in seconds."""
        if name in _OF_YEAR:
            turn = math.tau * _share_of_year(time, self._calendar)
            write_filler(math.sin(turn) if name == _OF_YEAR[0] else math.cos(turn), target)
            return
        values = self._planes("day" if name in _OF_DAY else name, target.area)
        if name not in OF_PLACE:
            planes, values = values, target.context.scratch(target.out.shape, np.float32)
            weights = _weights(name, time, self._calendar)
            _weighted_sum(planes.reshape(len(planes), -1), weights, values.reshape(-1))
        unpack_into(target.out, values, stream=target.stream)

    def _planes(self, kind: str, area: Area) -> Array:
        """float32 (n, rows, columns) of the area."""
        latest = self._latest.get(kind)
        if latest is None or latest[0] is not area:
            if kind not in self._whole:
                self._whole[kind] = _fixed_planes(kind, self._grid.positions())
            latest = self._latest[kind] = area, np.ascontiguousarray(area.cut(self._whole[kind]))
        return latest[1]


def _fixed_planes(kind: str, positions: Positions | None) -> Array:
    assert positions is not None
    if kind == "cos_zenith":
        return upward_vectors(*positions)
    angle = np.radians(positions.latitude if kind.endswith("latitude") else positions.longitude)
    functions = {"day": (np.sin, np.cos), "sin": (np.sin,), "cos": (np.cos,)}[kind[:3]]
    return np.stack([function(angle) for function in functions]).astype(np.float32)


@functools.lru_cache(maxsize=1024)
def _weights(name: str, time: int, calendar: str) -> Array:
    if name == "cos_zenith":
        return sun_vector(time, calendar)
    # The sine and cosine of a sum of two angles: that of the clock, and the longitude.
    turn = math.tau * (time % times.DAY) / times.DAY
    sine, cosine = math.sin(turn), math.cos(turn)
    return np.array([cosine, sine] if name == _OF_DAY[0] else [-sine, cosine], np.float32)


@functools.lru_cache(maxsize=1024)
def _share_of_year(time: int, calendar: str) -> float:
    first, last = _year(times.to_date(time, calendar).year, calendar)
    return (time - first) / (last + 1 - first)


@functools.lru_cache(maxsize=1024)
def _year(year: int, calendar: str) -> times.Period:
    return times.period("year", year, calendar)


@jit
def _weighted_sum(planes: Array, weights: Array, out: Array) -> None:
    """`out = weights @ planes` for two or three planes, rounded alike on every processor."""
    first, second, last = planes[0], planes[1], planes[-1]
    a, b, c = weights[0], weights[1], weights[-1]
    if len(planes) == 2:
        for cell in range(out.shape[0]):
            out[cell] = first[cell] * a + second[cell] * b
    else:
        for cell in range(out.shape[0]):
            out[cell] = first[cell] * a + second[cell] * b + last[cell] * c
