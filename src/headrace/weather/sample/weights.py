"""The share of the globe's surface that each cell stands for."""

from __future__ import annotations

import numpy as np

from headrace.base.types import Array
from headrace.weather.formats.grid import Positions


def cell_areas(positions: Positions, is_flat: bool) -> Array:
    """float64 areas in any one unit: (rows, columns), or (cells,) if the grid `is_flat`."""
    latitude, longitude = (np.asarray(values, np.float64) for values in positions)
    if is_flat:
        return _ring_areas(latitude)
    if latitude.ndim == 1:
        return np.outer(_bands(latitude), abs(_spacing(np.unwrap(longitude, period=360), 0)))
    north, east = np.radians(latitude), np.radians(longitude)
    points = np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
    if 1 in latitude.shape:
        return np.ones(latitude.shape)
    sides = np.cross(_spacing(points, 1), _spacing(points, 2), axis=0)
    return np.asarray(np.linalg.norm(sides, axis=0))


def _spacing(values: Array, axis: int) -> Array:
    return np.gradient(values, axis=axis) if values.shape[axis] > 1 else np.ones_like(values)


def _bands(rows: Array) -> Array:
    """The area between the edges of each row. The outer edges lie half a spacing out."""
    if len(rows) == 1:
        return np.ones(1)
    extended = np.pad(rows, 1, "reflect", reflect_type="odd")
    edges = np.clip((extended[1:] + extended[:-1]) / 2, -90, 90)
    return np.asarray(abs(np.diff(np.sin(np.radians(edges)))))


def _ring_areas(latitude: Array) -> Array:
    """Cells that lie in rows, as those of a reduced Gaussian grid do, share their row's area."""
    rows, row_of, counts = np.unique(latitude, return_inverse=True, return_counts=True)
    is_row_by_row = np.count_nonzero(np.diff(latitude)) + 1 == len(rows) <= len(latitude) / 2
    if not is_row_by_row and (len(rows) ** 2 > 4 * len(latitude) or counts.max() == 1):
        raise ValueError(
            "area_weights needs cells in rows of equal latitude, and this grid is unstructured. "
            "Take the areas from its grid file."
        )
    return np.asarray((_bands(rows) / counts)[row_of])
