"""What takes a pass over a whole volume. Each result is found once, and kept on disk."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from headrace.base.types import Array, Arrays
from headrace.core.request import Context
from headrace.formats.arrays.base import Box, box_shape
from headrace.io.index import saved_index
from headrace.mri.voxels import kernels
from headrace.mri.voxels.volume import Volume

# Labelled voxels are counted in cubes of this side, and found by reading one cube.
_CELL = 16


class Survey:
    """Measures volumes when it is first asked about them, and remembers the results."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], Arrays] = {}

    def find(
        self,
        kind: str,
        volume: Volume,
        build: Callable[[Volume, Context], Arrays],
        context: Context,
        detail: str = "",
    ) -> Arrays:
        """What `build` makes of a volume. `detail` must tell it from others of its `kind`."""
        key = (kind, volume.name + detail)
        if key not in self._known:
            stamp = tuple(file.stamp for file in volume.files)

            def load() -> Arrays:
                with context.stage("survey"):
                    return saved_index(*key, stamp, lambda: build(volume.decoded(context), context))

            # Through the cache, so that threads that ask together do the work once.
            self._known[key] = context.cache.get((key, stamp), load)
        return self._known[key]

    def nonzero_box(self, channels: Sequence[Volume], context: Context) -> Array:
        """int64 (2, 3): the starts and stops of what is not 0 in some channel; or else of all."""
        found = [self.find("mri-nonzero-1", own, _nonzero_box, context)["box"] for own in channels]
        starts, stops = np.min(found, axis=0)[0], np.max(found, axis=0)[1]
        return np.array([starts, stops] if stops.any() else [(0, 0, 0), channels[0].shape])

    def labelled_voxel(self, labels: Volume, fraction: float, context: Context) -> Array | None:
        """The (x, y, z) that lies `fraction` of the way through the labelled voxels, if any."""
        found = self.find("mri-labelled-1", labels, _count_labelled, context)
        if not len(found["totals"]):
            return None
        return _voxel(labels, found, int(fraction * found["totals"][-1]), context)

    def classes(self, labels: Volume, context: Context) -> Array:
        """The labels above 0 that a volume has, in rising order."""
        return self._by_class(labels, context)["classes"]

    def class_voxel(
        self, labels: Volume, class_fraction: float, fraction: float, context: Context
    ) -> Array | None:
        """`labelled_voxel` within the class that lies `class_fraction` of the way through them."""
        found = self._by_class(labels, context)
        if not len(found["classes"]):
            return None
        which = int(class_fraction * len(found["classes"]))
        start, stop = found["edges"][which : which + 2].tolist()
        number = start + int(fraction * (stop - start))
        return _voxel(labels, found, number, context, found["classes"][which])

    def _by_class(self, labels: Volume, context: Context) -> Arrays:
        return self.find("mri-classes-1", labels, _count_classes, context, f" {labels.flag_labels}")


def tile_values(volume: Volume, tile: Box, context: Context) -> Array:
    """float32: a tile's values after slope and intercept, laid out in memory as they are stored."""
    return scaled(volume, tile, volume.stored(tile, context, keep=False), context)


def scaled(
    volume: Volume,
    tile: Box,
    stored: Array,
    context: Context,
    low: float = -math.inf,
    high: float = math.inf,
) -> Array:
    """`tile_values` from a tile's `stored` ones, and clipped."""
    out = volume.scratch(tile, np.dtype(np.float32), context)
    kernels.place(stored, out, kernels.Scaling(volume.slope, volume.intercept, low=low, high=high))
    return out


def _nonzero_box(volume: Volume, context: Context) -> Arrays:
    """Its starts and stops. If every value is 0, those are the shape and zeros."""

    def search_tile(tile: Box) -> list[Array]:
        is_set = tile_values(volume, tile, context) != 0
        sides = [is_set.any(axis=others) for others in ((1, 2), (0, 2), (0, 1))]
        return [span.start + np.flatnonzero(side) for span, side in zip(tile, sides, strict=True)]

    parts = context.parallel(search_tile, volume.tiles(volume.box()))
    places = [np.concatenate(own) for own in zip(*parts, strict=True)]
    starts = [own.min(initial=length) for own, length in zip(places, volume.shape, strict=True)]
    return {"box": np.array([starts, [own.max(initial=-1) + 1 for own in places]])}


def _voxel(
    labels: Volume, found: Arrays, number: int, context: Context, label: int | None = None
) -> Array:
    """The voxel with this number among those that `found` counts, which has `label` if given."""
    position = int(np.searchsorted(found["totals"], number, side="right"))
    corner = np.array(np.unravel_index(found["cells"][position], _grid(labels))) * _CELL
    cell = labels.box(*(slice(start, start + _CELL) for start in corner))
    values = np.empty(box_shape(cell), np.float32)
    labels.copy(cell, values, context)
    is_counted = _is_labelled(values) if label is None else _class_of(values) == label
    # Counted back from the cell's last, which `totals` includes.
    voxel: Array = corner + np.argwhere(is_counted)[number - found["totals"][position]]
    return voxel


def _count_labelled(labels: Volume, context: Context) -> Arrays:
    """The flat positions of the cells with labelled voxels, and the running total of those."""

    def count_tile(tile: Box) -> tuple[Box, Array]:
        counts = _is_labelled(tile_values(labels, tile, context))
        cells = tuple(slice(span.start // _CELL, -(-span.stop // _CELL)) for span in tile)
        for axis in np.argsort(counts.strides):
            starts = np.arange(cells[axis].start, cells[axis].stop) * _CELL - tile[axis].start
            counts = np.add.reduceat(counts, np.maximum(starts, 0), axis, np.int16)
        return cells, counts

    counts = np.zeros(_grid(labels), np.int64)
    for cells, found in context.parallel(count_tile, labels.tiles(labels.box())):
        counts[cells] += found
    return {"cells": np.flatnonzero(counts).astype(np.int32), "totals": counts[counts > 0].cumsum()}


def _count_classes(labels: Volume, context: Context) -> Arrays:
    """`_count_labelled` for one class after another, with the total before each as `edges`."""
    grid = _grid(labels)
    cell_count = math.prod(grid)

    def count_tile(tile: Box) -> tuple[Array, Array]:
        values = tile_values(labels, tile, context)
        order = np.argsort(values.strides)[::-1]
        rows = _class_of(values.transpose(order))
        # Runs of one class within one cell are far fewer than voxels.
        is_first = np.ones(rows.shape, bool)
        np.not_equal(rows[..., 1:], rows[..., :-1], out=is_first[..., 1:])
        is_first[..., -tile[order[-1]].start % _CELL :: _CELL] = True
        firsts = np.flatnonzero(is_first)
        classes, lengths = rows.reshape(-1)[firsts], np.diff(firsts, append=rows.size)
        places = np.unravel_index(firsts[classes > 0], rows.shape)
        cells = [
            (places[own] + s.start) // _CELL for own, s in zip(order.argsort(), tile, strict=True)
        ]
        keys = classes[classes > 0].astype(np.int64) * cell_count + np.ravel_multi_index(
            cells, grid
        )
        return _summed(keys, lengths[classes > 0])

    parts = context.parallel(count_tile, labels.tiles(labels.box()))
    keys, counts = _summed(*map(np.concatenate, zip(*parts, strict=True)))
    classes, sizes = _summed(keys // cell_count, counts)
    found = {"cells": (keys % cell_count).astype(np.int32), "totals": counts.cumsum()}
    return {**found, "classes": classes, "edges": np.concatenate([[0], sizes.cumsum()])}


def _summed(keys: Array, counts: Array) -> tuple[Array, Array]:
    """The different keys in rising order, and the sum of the counts of each."""
    different, positions = np.unique(keys, return_inverse=True)
    return different, np.bincount(positions, counts, len(different)).astype(np.int64)


def _class_of(values: Array) -> Array:
    """The nearest label, in place. It is 0 for NaN and for what lies below."""
    np.fmax(np.rint(values, out=values), 0, out=values)
    return np.minimum(values, kernels.LARGEST_LABEL, out=values)


def _is_labelled(values: Array) -> Array:
    """Where a value rounds to a label above 0."""
    return values > 0.5


def _grid(volume: Volume) -> tuple[int, ...]:
    return tuple(-(-length // _CELL) for length in volume.shape)
