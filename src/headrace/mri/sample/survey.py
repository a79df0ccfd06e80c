"""Statistics that take a pass over a whole volume. Each is found once, and kept on disk."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from headrace.base.types import Array, Arrays
from headrace.core.request import Context
from headrace.formats.arrays.base import Box, box_shape
from headrace.io.index import saved_index
from headrace.mri.voxels import kernels
from headrace.mri.voxels.volume import Volume
from headrace.ops.moments import COUNT, HIGHEST, LOWEST, MEAN, SQUARES, merged, moments

NORMALIZATIONS = ("zero_centered", "zero_one", "standard_score", "min_max")

# The shift and divisor of the methods that measure nothing, since they assume 8-bit values.
_FIXED = {None: (0.0, 1.0), "zero_centered": (127.5, 127.5), "zero_one": (0.0, 255.0)}
# Labelled voxels are counted in cubes of this side, and found by reading one cube.
_CELL = 16


class Survey:
    """Measures volumes when it is first asked about them, and remembers the results.

    Attributes:
        method: One of `NORMALIZATIONS`, or None to leave values as they are.
    """

    def __init__(self, method: str | None) -> None:
        self.method = method
        self._known: dict[tuple[str, str], Arrays] = {}

    def normalization(self, volume: Volume, context: Context) -> tuple[float, float]:
        """The shift and divisor that normalise a volume. A constant one becomes zeros."""
        method = self.method
        if method in _FIXED:
            return _FIXED[method]
        found = self._find("mri-moments-1", volume, _measure, context)["moments"]
        if not found[COUNT]:
            return _FIXED[None]
        if np.isinf(found[[LOWEST, HIGHEST]]).any():
            raise volume.array.error(
                f"holds infinite values, so {method} is undefined. Mend it, or use normalize=None."
            )
        if found[LOWEST] == found[HIGHEST]:
            return found[LOWEST], 1.0
        if method == "min_max":
            return found[LOWEST], found[HIGHEST] - found[LOWEST]
        return found[MEAN], np.sqrt(found[SQUARES] / (found[COUNT] - 1))

    def labelled_voxel(self, labels: Volume, fraction: float, context: Context) -> Array | None:
        """The (x, y, z) that lies `fraction` of the way through the labelled voxels, if any."""
        found = self._find("mri-labelled-1", labels, _count_labelled, context)
        totals = found["totals"]
        if not len(totals):
            return None
        number = int(fraction * totals[-1])
        position = int(np.searchsorted(totals, number, side="right"))
        corner = np.array(np.unravel_index(found["cells"][position], _grid(labels))) * _CELL
        cell = labels.box(*(slice(start, start + _CELL) for start in corner))
        values = np.empty(box_shape(cell), np.float32)
        labels.copy(cell, values, context)
        # Counted back from the cell's last, which `totals` includes.
        voxel: Array = corner + np.argwhere(_is_labelled(values))[number - totals[position]]
        return voxel

    def _find(
        self,
        kind: str,
        volume: Volume,
        build: Callable[[Volume, Context], Arrays],
        context: Context,
    ) -> Arrays:
        key = (kind, volume.name)
        if key not in self._known:
            stamp = tuple(file.stamp for file in volume.files)

            def load() -> Arrays:
                with context.stage("survey"):
                    return saved_index(*key, stamp, lambda: build(volume.decoded(context), context))

            # Through the cache, so that threads that ask together do the work once.
            self._known[key] = context.cache.get((key, stamp), load)
        return self._known[key]


def _measure(volume: Volume, context: Context) -> Arrays:
    def measure_tile(tile: Box) -> Array:
        stored = volume.stored(tile, context, keep=False)
        if stored.dtype != np.int16 or (volume.slope, volume.intercept) != (1, 0):
            return moments(_values(volume, tile, stored, context).ravel("K"))
        # Most scans are plain int16, whose sums are exact and several times faster.
        count, (total, squares, lowest, highest) = stored.size, kernels.sums(stored)
        spread = (count * squares - total * total) / count
        return np.array([count, total / count, spread, lowest, highest])

    parts = context.parallel(measure_tile, volume.tiles(volume.box()))
    with np.errstate(invalid="ignore"):  # Infinite values are refused afterwards.
        return {"moments": merged(np.array(parts))}


def _count_labelled(labels: Volume, context: Context) -> Arrays:
    """The flat positions of the cells with labelled voxels, and the running total of those."""

    def count_tile(tile: Box) -> tuple[Box, Array]:
        stored = labels.stored(tile, context, keep=False)
        counts = _is_labelled(_values(labels, tile, stored, context))
        cells = tuple(slice(span.start // _CELL, -(-span.stop // _CELL)) for span in tile)
        for axis in np.argsort(counts.strides):
            starts = np.arange(cells[axis].start, cells[axis].stop) * _CELL - tile[axis].start
            counts = np.add.reduceat(counts, np.maximum(starts, 0), axis, np.int16)
        return cells, counts

    counts = np.zeros(_grid(labels), np.int64)
    for cells, found in context.parallel(count_tile, labels.tiles(labels.box())):
        counts[cells] += found
    return {"cells": np.flatnonzero(counts).astype(np.int32), "totals": counts[counts > 0].cumsum()}


def _values(volume: Volume, tile: Box, stored: Array, context: Context) -> Array:
    out = volume.scratch(tile, np.dtype(np.float32), context)
    scaling = kernels.Scaling(volume.slope, volume.intercept)
    kernels.place(stored, out, scaling)
    return out


def _is_labelled(values: Array) -> Array:
    """Where a value rounds to a label above 0."""
    return values > 0.5


def _grid(volume: Volume) -> tuple[int, ...]:
    return tuple(-(-length // _CELL) for length in volume.shape)
