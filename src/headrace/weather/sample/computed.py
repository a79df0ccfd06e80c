"""Forcings and constants that follow from the time and each cell's position."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from headrace.base.errors import MismatchError
from headrace.base.types import Array
from headrace.jit.decorators import lean_jit
from headrace.jit.intrinsics import LINE_BYTES, finish_streaming
from headrace.ops.cast import narrowed, storage, stream_copy
from headrace.weather.formats import times
from headrace.weather.formats.grid import HorizontalGrid, Positions
from headrace.weather.sample.area import Area
from headrace.weather.sample.extras import sun_vector, upward_vectors
from headrace.weather.sample.frames import Target

OF_PLACE = ("sin_latitude", "cos_latitude", "sin_longitude", "cos_longitude")
_OF_DAY = ("sin_time_of_day", "cos_time_of_day")
_OF_YEAR = ("sin_time_of_year", "cos_time_of_year")
COMPUTED = ("cos_zenith", *_OF_DAY, *_OF_YEAR, *OF_PLACE)

_NO_PLANES = np.empty((0, 0), np.float32)
_BLOCK = 1024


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
        """Fill a C-contiguous target of one channel, for a time in seconds."""
        out = storage(target.out).reshape(-1)
        if name in _OF_YEAR:
            planes = _NO_PLANES
        else:
            planes = self._planes("day" if name in _OF_DAY else name, target.area)
        weights = _weights(name, 0 if name in OF_PLACE else time, self._calendar)
        _weighted_sum(planes, weights, target.stream, np.empty(_BLOCK, out.dtype), out)

    def _planes(self, kind: str, area: Area) -> Array:
        """float32 (n, cells) of the area."""
        latest = self._latest.get(kind)
        if latest is None or latest[0] is not area:
            if kind not in self._whole:
                self._whole[kind] = _fixed_planes(kind, self._grid.positions())
            planes = np.ascontiguousarray(area.cut(self._whole[kind]))
            latest = self._latest[kind] = area, planes.reshape(len(planes), -1)
        return latest[1]


def _fixed_planes(kind: str, positions: Positions | None) -> Array:
    assert positions is not None
    if kind == "cos_zenith":
        return upward_vectors(*positions)
    angle = np.radians(positions.latitude if kind.endswith("latitude") else positions.longitude)
    functions = {"day": (np.sin, np.cos), "sin": (np.sin,), "cos": (np.cos,)}[kind[:3]]
    return np.stack([function(angle) for function in functions]).astype(np.float32)


@functools.lru_cache(maxsize=4096)
def _weights(name: str, time: int, calendar: str) -> Array:
    if name == "cos_zenith":
        return sun_vector(time, calendar)
    if name in OF_PLACE:
        return np.ones(1, np.float32)
    if name in _OF_YEAR:
        turn = math.tau * _share_of_year(time, calendar)
        return np.array([math.sin(turn) if name == _OF_YEAR[0] else math.cos(turn)], np.float32)
    # The sine and cosine of a sum of two angles: that of the clock, and the longitude.
    turn = math.tau * (time % times.DAY) / times.DAY
    sine, cosine = math.sin(turn), math.cos(turn)
    return np.array([cosine, sine] if name == _OF_DAY[0] else [-sine, cosine], np.float32)


def _share_of_year(time: int, calendar: str) -> float:
    first, last = _year(times.to_date(time, calendar).year, calendar)
    return (time - first) / (last + 1 - first)


@functools.lru_cache(maxsize=1024)
def _year(year: int, calendar: str) -> times.Period:
    return times.period("year", year, calendar)


@lean_jit
def _weighted_sum(planes: Array, weights: Array, stream: bool, block: Array, out: Array) -> None:
    """`out = weights @ planes` for up to three planes. With none, it is the one weight.

    With `stream`, values wait in `block` to be written with non-temporal stores.
    """
    count, a, b, c = len(planes), weights[0], weights[len(weights) // 2], weights[-1]
    # A short first block puts all the others on whole cache lines.
    lead = -np.intp(out.ctypes.data) % LINE_BYTES // out.itemsize
    for first in range(lead - _BLOCK, len(out), _BLOCK):
        start, stop = max(first, 0), min(first + _BLOCK, len(out))
        results = block[: stop - start] if stream else out[start:stop]
        if count == 0:
            for cell in range(len(results)):
                results[cell] = narrowed(a, out)
        else:
            x, y, z = planes[0, start:], planes[count // 2, start:], planes[count - 1, start:]
            for cell in range(len(results)):
                value = x[cell] * a
                value = value + y[cell] * b if count > 1 else value
                results[cell] = narrowed(value + z[cell] * c if count > 2 else value, out)
        if stream:
            stream_copy(results, out[start:stop])
    finish_streaming()
