"""One channel of a scan on its stored (X, Y, Z) axes, read in tiles that threads can share."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Self

import numpy as np

from headrace.base.types import Array, DType
from headrace.core.request import Context
from headrace.formats.arrays.base import (
    Box,
    ChunkedArray,
    ContiguousArray,
    MemoryArray,
    StoredArray,
    box_shape,
    relative,
)
from headrace.formats.arrays.hdf5 import MOST_CHUNKS
from headrace.io.files import File
from headrace.io.remote.addresses import is_remote
from headrace.jit.intrinsics import STREAMING_BYTES
from headrace.mri.voxels import joining, kernels

MOST_VOXELS = 1 << 31

# A millisecond or more of work, and a few megabytes of scratch memory.
_TILE_VOXELS = 1 << 21


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Volume:
    """Values that are stored * slope + intercept.

    Attributes:
        array: (X, Y, Z), or (X, Y, Z, channels).
        channel: Which of the array's channels this is, if it has any.
        slow_to_decode: Keep decoded chunks in the cache even when all of the volume is read.
    """

    array: StoredArray
    files: tuple[File, ...]
    channel: int | None = None
    slope: float = 1.0
    intercept: float = 0.0
    slow_to_decode: bool = False

    def __post_init__(self) -> None:
        if not 0 < math.prod(self.shape) <= MOST_VOXELS:
            raise self.array.error(
                f"has the shape {self.shape}; a volume has from 1 to {MOST_VOXELS:,} voxels."
            )

    @property
    def shape(self) -> tuple[int, ...]:
        """(X, Y, Z)."""
        return self.array.shape[:3]

    @property
    def name(self) -> str:
        """Tells these values from any others."""
        return f"{self.array.path}:{self.array.name}:{self.channel}"

    @property
    def dtype(self) -> DType:
        """The type of the values that `stored` gives, in native byte order."""
        return self.array.dtype.newbyteorder("=")

    def box(self) -> Box:
        """All of the volume."""
        return self.array.box()[:3]

    def copy(
        self,
        box: Box,
        target: Array,
        context: Context,
        *,
        shift: float = 0.0,
        divisor: float = 1.0,
        keep: bool = True,
    ) -> None:
        """Write (value - shift) / divisor for `box` into `target`, which has any strides.

        Args:
            target: Of the box's shape. Floats, or integers for labels.
            keep: Whether decoded chunks are worth caching.
        """
        volume = self.decoded(context)
        scaling = kernels.Scaling(self.slope, self.intercept, shift, divisor)
        streaming = target.nbytes >= STREAMING_BYTES

        def copy_tile(tile: Box) -> None:
            values = volume.stored(tile, context, keep)
            if not kernels.place(values, target[relative(tile, box)], scaling, streaming=streaming):
                raise self.array.error(
                    f"holds values that are not whole numbers within {target.dtype}, or are over "
                    f"{kernels.LARGEST_LABEL:,}. Check that these are labels, and mask_dtype."
                )

        context.parallel(copy_tile, volume.tiles(box))

    def decoded(self, context: Context) -> Self:
        """This volume in memory if it is one compressed block, so that its tiles share that."""
        array = self.array
        if array.chunk_shape != array.shape:
            return self
        values = array.view(array.box(), context)
        return dataclasses.replace(self, array=MemoryArray.of(values, array.path, array.name))

    def tiles(self, box: Box) -> list[Box]:
        """Pieces of `box` that share no chunk and are long where the storage is contiguous."""
        chunks = (self.array.chunk_shape or (1, 1, 1))[:3]
        steps, lengths = list(chunks), box_shape(box)
        for axis in reversed(self._slowest_first()):
            steps[axis] *= max(1, _TILE_VOXELS // math.prod(map(min, steps, lengths)))
        pieces = [
            [
                slice(max(start, span.start), min(start + step, span.stop))
                for start in range(span.start - span.start % chunk, span.stop, step)
            ]
            for span, chunk, step in zip(box, chunks, steps, strict=True)
        ]
        return list(itertools.product(*pieces))

    def stored(self, tile: Box, context: Context, keep: bool) -> Array:
        """The values of a tile before slope and intercept, with any strides. Use them at once."""
        channel = () if self.channel is None else (slice(self.channel, self.channel + 1),)
        parts = self.array.parts((*tile, *channel))
        if len(parts) == 1:
            return self._view(parts[0], context, keep).reshape(box_shape(tile))
        values = self.scratch(tile, self.array.dtype.newbyteorder("="), context)
        views = [view.reshape(view.shape[:3]) for view in self._views(parts, context, keep)]
        joining.paste(views, [_corner(part, tile)[:3] for part in parts], values)
        return values

    def scratch(self, tile: Box, dtype: DType, context: Context) -> Array:
        """An uninitialised array of a tile's shape, laid out in memory as the storage is."""
        order, shape = self._slowest_first(), box_shape(tile)
        block = context.scratch([shape[axis] for axis in order], dtype)
        return block.transpose([order.index(axis) for axis in range(3)])

    def _views(self, parts: list[Box], context: Context, keep: bool) -> Iterator[Array]:
        array = self.array
        if keep or self.slow_to_decode or len(parts) < 2 or not isinstance(array, ChunkedArray):
            yield from (self._view(part, context, keep) for part in parts)
            return
        # Loading in bulk holds the GIL for less of each chunk, which lets threads overlap.
        positions = [array.position_of(part) for part in parts]
        for part, chunk in zip(parts, array.load_many(positions, context), strict=True):
            if chunk is None:
                yield self._view(part, context, keep)
            else:
                spans = zip(part, array.chunks, strict=True)
                yield chunk[tuple([slice(s.start % n, (s.stop - 1) % n + 1) for s, n in spans])]

    def _view(self, part: Box, context: Context, keep: bool) -> Array:
        array = self.array
        if isinstance(array, ChunkedArray):
            return array.view(part, context, keep=keep or self.slow_to_decode)
        if keep and self._mapped_bytes <= context.cache.limit // 2:
            # Setting up a mapping's pages takes as long as cutting a patch from them.
            return array.shared_view(array.box(), context)[part]
        return array.view(part, context)

    @functools.cached_property
    def _mapped_bytes(self) -> float:
        """What a mapping of the whole array takes; infinite if there can be none."""
        array = self.array
        if isinstance(array, ContiguousArray) and array.mapped and not is_remote(array.path):
            return math.prod(array.shape) * array.dtype.itemsize
        return math.inf

    def _slowest_first(self) -> list[int]:
        array = self.array
        if isinstance(array, ContiguousArray | MemoryArray):
            strides = array.values.strides if isinstance(array, MemoryArray) else array.strides
            return sorted(range(3), key=lambda axis: -strides[axis])
        chunks = array.chunk_shape or array.shape
        return sorted(range(3), key=lambda axis: chunks[axis] > 1)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class RootSumOfSquares(Volume):
    """The root of the sum of the squares of `array` and `other`."""

    other: Volume
    dtype = np.dtype(np.float32)

    @property
    def name(self) -> str:
        return f"{super().name} and {self.other.name}"

    def decoded(self, context: Context) -> Self:
        return dataclasses.replace(super().decoded(context), other=self.other.decoded(context))

    def stored(self, tile: Box, context: Context, keep: bool) -> Array:
        out = context.scratch(box_shape(tile), self.dtype)
        first, second = super().stored(tile, context, keep), self.other.stored(tile, context, keep)
        kernels.root_sum_of_squares(first, second, out)
        return out


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Flags(Volume):
    """Labels from an array with one flag a tissue, where the first flag that is set wins.

    Attributes:
        labels: uint8 (tissues,), the label of each flag.
    """

    labels: Array
    dtype = np.dtype(np.uint8)

    def stored(self, tile: Box, context: Context, keep: bool) -> Array:
        out = self.scratch(tile, self.dtype, context)
        parts = self.array.parts((*tile, slice(0, len(self.labels))))
        # A lone part may span many chunks; each of several lies within one.
        chunked = self.array if isinstance(self.array, ChunkedArray) and len(parts) > 1 else None
        if chunked:
            parts = [part for part in parts if not self._blank_chunks[chunked.position_of(part)]]
        elif self._blank_planes[tile[0]].all():
            parts = []
        flags, corners = self._views(parts, context, keep), [_corner(p, tile) for p in parts]
        found = joining.write_labels(list(flags), corners, self.labels, out)
        for part in itertools.compress(parts, ~found):
            if chunked and part == chunked.chunk_box(position := chunked.position_of(part)):
                self._blank_chunks[position] = True
        if box_shape(tile)[1:] == self.shape[1:] and not found.any():
            self._blank_planes[tile[0]] = True
        return out

    @functools.cached_property
    def _blank_planes(self) -> Array:
        """bool (X,): those seen to have no flag set. Flags are most of what a scan would read."""
        return np.zeros(self.shape[0], bool)

    @functools.cached_property
    def _blank_chunks(self) -> Array:
        """The chunks seen to have no flag set. Most are, and need not be decoded again."""
        shape = np.array(self.array.shape)
        grid = -(-shape // (self.array.chunk_shape or shape))
        if grid.prod() > MOST_CHUNKS:
            raise self.array.error(f"has {grid.prod():,} chunks; the limit is {MOST_CHUNKS:,}.")
        return np.zeros(grid, bool)


def _corner(part: Box, tile: Box) -> list[int]:
    """Where a part starts within a tile, and along any further axes of its own."""
    starts = [span.start for span in part]
    for axis, span in enumerate(tile):
        starts[axis] -= span.start
    return starts
