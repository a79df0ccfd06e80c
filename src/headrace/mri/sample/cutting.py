"""From a scan's voxels to an excerpt's, with at most one interpolation.

Whatever is interpolated is read in tiles, so that memory follows neither the scan's size nor the
zoom. Without a warp, a voxel has the same bits whichever patch or tile it falls in.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from headrace.base.types import Array
from headrace.core.request import Context
from headrace.formats.arrays.base import Box, box_shape
from headrace.grids import resizing
from headrace.grids.resampling import reach, resample
from headrace.mri.sample.excerpt import Excerpt
from headrace.mri.voxels.volume import Volume

# The most voxels in a tile, and beneath one.
_TILE_VOXELS = 1 << 21


class Layer(NamedTuple):
    """A channel or the labels, and where they go.

    Attributes:
        target: Of the excerpt's size, before mirroring, with any strides. Integers for labels;
            for a channel that is interpolated, float32.
        levels: The keywords of `Volume.copy` that clip and normalise.
        fill: What lies outside the scan.
    """

    volume: Volume
    target: Array
    levels: Mapping[str, float] = {}
    fill: float = 0.0

    @property
    def is_labels(self) -> bool:
        return self.target.dtype.kind in "iu"


def cut(excerpt: Excerpt, layers: Sequence[Layer], context: Context, *, keep: bool) -> None:
    """Fill the layers' targets. `keep` is whether what is decoded is worth keeping in the cache."""
    placed = excerpt.placed
    if not excerpt.warp:
        layers = [layer._replace(target=_padded(layer, excerpt.filled)) for layer in layers]
        if 0 in excerpt.filled.tolist():
            return
    if not (excerpt.warp or placed.is_resampled):
        box = stored_box(excerpt)
        for volume, target, levels, _ in layers:
            volume.copy(
                box, placed.stored_view(target), context, keep=keep, is_final=True, **levels
            )
        return
    layers = [layer._replace(volume=layer.volume.decoded(context)) for layer in layers]
    cut_tile = _warp_tile if excerpt.warp else _resize_tile
    tiles = list(_tiles(excerpt, _whole(excerpt)))
    context.parallel(lambda tile: cut_tile(excerpt, layers, tile, context, keep), tiles)


def stored_box(excerpt: Excerpt) -> Box:
    """The box around all the voxels that `cut` reads, on the stored axes. It may be empty."""
    placed = excerpt.placed
    if excerpt.warp or (placed.is_resampled and excerpt.filled.all()):
        return placed.stored_box(*_beneath(excerpt, _whole(excerpt)))
    return placed.stored_box(excerpt.corner, excerpt.corner + excerpt.filled)


def _padded(layer: Layer, filled: Array) -> Array:
    """Fill what lies beyond the first `filled` voxels of each axis, and return those."""
    inside = layer.target
    for axis, count in enumerate(filled.tolist()):
        if count < inside.shape[axis]:
            before = (slice(None),) * axis
            with np.errstate(over="ignore"):
                inside[(*before, slice(count, None))] = np.float32(layer.fill)
            inside = inside[(*before, slice(count))]
    return inside


def _whole(excerpt: Excerpt) -> Box:
    return tuple(slice(0, n) for n in (excerpt.size if excerpt.warp else excerpt.filled).tolist())


def _tile_matrix(excerpt: Excerpt, tile: Box) -> Array:
    """(3, 4), from the index within a tile to the scan's own voxels."""
    matrix = excerpt.to_own[:3].copy()
    matrix[:, 3] = matrix @ (*(span.start for span in tile), 1)
    return matrix


def _beneath(excerpt: Excerpt, tile: Box) -> tuple[Array, Array]:
    """The starts and stops of the own voxels that a tile is interpolated from."""
    low, high = reach(_tile_matrix(excerpt, tile), box_shape(tile))
    # Rounding must not bring a position beyond the voxels that were read.
    margin, lengths = excerpt.largest_offsets * 1.001 + 0.001, excerpt.placed.own_lengths
    starts = np.clip(np.floor(low - margin), 0, lengths)
    stops = np.clip(np.ceil(high + margin) + 1, 0, lengths)
    return starts.astype(np.int64), stops.astype(np.int64)


def _tiles(excerpt: Excerpt, tile: Box) -> Iterator[Box]:
    """Halve a tile along the axis that spans the most own voxels, until its parts are small."""
    shape = np.array(box_shape(tile))
    starts, stops = _beneath(excerpt, tile)
    spans = np.maximum(np.abs(excerpt.to_own[:3, :3]).sum(axis=0), 1) * (shape - 1)
    beneath = stops - starts
    # Resizing passes through shapes that have the longer of the two along any axis.
    held = beneath if excerpt.warp else np.maximum(beneath, shape)
    is_small = held.prod() <= _TILE_VOXELS or spans.max() <= excerpt.largest_offsets.max()
    if is_small and shape.prod() <= _TILE_VOXELS:
        yield tile
        return
    axis = int(spans.argmax())
    start, stop = tile[axis].start, tile[axis].stop
    for half in (slice(start, (start + stop) // 2), slice((start + stop) // 2, stop)):
        yield from _tiles(excerpt, (*tile[:axis], half, *tile[axis + 1 :]))


def _warp_tile(
    excerpt: Excerpt, layers: Sequence[Layer], tile: Box, context: Context, keep: bool
) -> None:
    assert excerpt.warp is not None
    placed = excerpt.placed
    starts, stops = _beneath(excerpt, tile)
    box, matrix = placed.stored_box(starts, stops), _tile_matrix(excerpt, tile)
    matrix[:, 3] -= starts
    offsets = excerpt.warp.offsets(tile, placed.own_spacing, context.scratch)
    for layer in layers:
        target = layer.target[tile]
        if not math.prod(box_shape(box)):
            target[...] = layer.fill
            continue
        stored = layer.volume.scratch(box, target.dtype, context)
        layer.volume.copy(box, stored, context, keep=keep, is_final=False, **layer.levels)
        with context.stage("resample"):
            values, nearest = placed.own_view(stored), layer.is_labels
            resample(values, target, matrix, nearest=nearest, fill=layer.fill, offsets=offsets)


def _resize_tile(
    excerpt: Excerpt, layers: Sequence[Layer], tile: Box, context: Context, keep: bool
) -> None:
    placed = excerpt.placed
    corner = excerpt.corner.tolist()
    wanted = [slice(at + own.start, at + own.stop) for at, own in zip(corner, tile, strict=True)]
    axes = list(zip(placed.own_lengths.tolist(), placed.lengths.tolist(), wanted, strict=True))
    taps = [resizing.linear_taps(*axis) for axis in axes]
    starts, lasts = np.array([(own.indices[0, 0], own.indices[-1, 1]) for own in taps]).T
    box = placed.stored_box(starts, lasts + 1)
    changed = [axis for axis, (length, count, _) in enumerate(axes) if length != count]
    for layer in layers:
        values = context.scratch((lasts + 1 - starts).tolist(), layer.target.dtype)
        stored = placed.stored_view(values)
        layer.volume.copy(box, stored, context, keep=keep, is_final=False, **layer.levels)
        with context.stage("resample"):
            if layer.is_labels:
                for axis in changed:
                    values = values.take(resizing.nearest_indices(*axes[axis]) - starts[axis], axis)
            else:
                shifted = [
                    own._replace(indices=own.indices - starts[axis]) if axis in changed else None
                    for axis, own in enumerate(taps)
                ]
                values = resizing.filtered(values, shifted, context.scratch)
            layer.target[tile] = values
