"""One channel of a scan on its stored (X, Y, Z) axes, read in tiles that threads can share."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from headrace.base.types import Array, DType
from headrace.core.fetch import Fetch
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
from headrace.grids.reading import Keep, Part, Plan
from headrace.io.files import File
from headrace.jit.intrinsics import STREAMING_BYTES
from headrace.mri.voxels import joining, kernels

MOST_VOXELS = 1 << 31

# A tile this large is a millisecond or more of work, and takes a few megabytes of scratch memory.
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

    @property
    def flag_labels(self) -> Array | None:
        """The label of each flag, if these are labels that were stored as flags."""
        return None

    def box(self, *spans: slice) -> Box:
        """The part of a slice along each axis that lies in the volume; by default, all of it."""
        pairs = zip(spans or (slice(None),) * 3, self.shape, strict=True)
        return tuple(slice(*span.indices(length)[:2]) for span, length in pairs)

    def copy(
        self,
        box: Box,
        target: Array,
        context: Context,
        *,
        keep: bool = True,
        is_final: bool = True,
        **levels: float,
    ) -> None:
        """Write the values of `box` into `target`, which has any strides.

        Args:
            target: Of the box's shape. Floats, or integers for labels.
            keep: Whether decoded chunks, or the file's mapping, are worth keeping in the cache.
            is_final: False if `target` is read again at once, and so belongs in the CPU's cache.
            levels: How to clip and normalise, by the names in `kernels.Scaling`.
        """
        volume = self.decoded(context)
        scaling = kernels.Scaling(self.slope, self.intercept, **levels)
        streaming = is_final and target.nbytes >= STREAMING_BYTES

        def copy_tile(tile: Box) -> None:
            values = volume.stored(tile, context, keep)
            if not kernels.place(values, target[relative(tile, box)], scaling, streaming=streaming):
                raise self.array.error(
                    f"holds values that are not whole numbers within {target.dtype}, or are over "
                    f"{kernels.LARGEST_LABEL:,}. Check that these are labels, and mask_dtype."
                )

        context.parallel(copy_tile, volume.tiles(box))

    def fetches(self, box: Box, context: Context) -> Iterator[Fetch]:
        """What `copy` will fetch from storage."""
        channel = () if self.channel is None else (self.channel,)
        yield from Plan(self.array, [self.array.box(*box, *channel)]).fetches(context)

    def decoded(self, context: Context) -> Self:
        """This volume in memory if it is one compressed block, so that its tiles share that."""
        array = self.array
        if array.chunk_shape != array.shape:
            return self
        (values,) = Plan(array, [array.box()]).views(context)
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
        plan = self._plan((*tile, *channel), keep)
        views = [view.reshape(view.shape[:3]) for view in plan.views(context)]
        if len(views) == 1:
            return views[0]
        values = self.scratch(tile, self.array.dtype.newbyteorder("="), context)
        joining.paste(views, [_corner(part)[:3] for part in plan.parts], values)
        return values

    def scratch(self, tile: Box, dtype: DType, context: Context) -> Array:
        """An uninitialised array of a tile's shape, laid out in memory as the storage is."""
        order, shape = self._slowest_first(), box_shape(tile)
        block = context.scratch([shape[axis] for axis in order], dtype)
        return block.transpose([order.index(axis) for axis in range(3)])

    def _plan(self, box: Box, keep: bool) -> Plan:
        least = Keep.CHUNKS if self.slow_to_decode else Keep.NOTHING
        return Plan(self.array, [box], Keep.ARRAY if keep else least)

    def _slowest_first(self) -> list[int]:
        array = self.array
        if isinstance(array, ContiguousArray | MemoryArray):
            strides = array.values.strides if isinstance(array, MemoryArray) else array.strides
            return sorted(range(3), key=lambda axis: -strides[axis])
        chunks = array.chunk_shape or array.shape
        return sorted(range(3), key=lambda axis: chunks[axis] > 1)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class VolumeView(Volume):
    """The voxels of `original` under other indices. Its `array` stays on the file's."""

    original: Volume

    @classmethod
    def of(cls, original: Volume, **own: Any) -> Self:
        """A view of a volume, with its own fields."""
        shared = {field.name: getattr(original, field.name) for field in dataclasses.fields(Volume)}
        return cls(**shared, original=original, **own)

    @property
    def dtype(self) -> DType:
        return self.original.dtype

    @property
    def flag_labels(self) -> Array | None:
        return self.original.flag_labels

    def fetches(self, box: Box, context: Context) -> Iterator[Fetch]:
        return self.original.fetches(self._original_box(box), context)

    def decoded(self, context: Context) -> Self:
        return dataclasses.replace(self, original=self.original.decoded(context))

    def stored(self, tile: Box, context: Context, keep: bool) -> Array:
        return self.original.stored(self._original_box(tile), context, keep)

    def _original_box(self, box: Box) -> Box:
        raise NotImplementedError

    def _slowest_first(self) -> list[int]:
        return self.original._slowest_first()


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class RootSumOfSquares(Volume):
    """The root of the sum of the squares of `array` and `other`."""

    other: Volume
    dtype = np.dtype(np.float32)

    @property
    def name(self) -> str:
        return f"{super().name} and {self.other.name}"

    def fetches(self, box: Box, context: Context) -> Iterator[Fetch]:
        yield from super().fetches(box, context)
        yield from self.other.fetches(box, context)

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

    @property
    def flag_labels(self) -> Array:
        return self.labels

    def stored(self, tile: Box, context: Context, keep: bool) -> Array:
        out = self.scratch(tile, self.dtype, context)
        plan = self._plan((*tile, slice(0, len(self.labels))), keep)
        # A lone part may span many chunks; each of several lies within one.
        is_by_chunk = isinstance(self.array, ChunkedArray) and len(plan.parts) > 1
        if is_by_chunk:
            # These arrays are (axes, parts). A patch has hundreds of parts, too many for a loop.
            starts, stops = np.array([[(s.start, s.stop) for s in p.box] for p in plan.parts]).T
            chunks, ends = np.array([self.array.chunk_shape, self.array.shape])[..., None]
            positions = starts // chunks
            wanted = ~self._blank_chunks[*positions]
            is_whole = ((starts % chunks == 0) & ((stops % chunks == 0) | (stops == ends))).all(0)
            plan.parts = list(itertools.compress(plan.parts, wanted))
        elif self._blank_planes[tile[0]].all():
            plan.parts = []
        flags, corners = list(plan.views(context)), [_corner(part) for part in plan.parts]
        found = joining.write_labels(flags, corners, self.labels, out)
        if is_by_chunk:
            self._blank_chunks[*positions[:, wanted][:, is_whole[wanted] & ~found]] = True
        if box_shape(tile)[1:] == self.shape[1:] and not found.any():
            self._blank_planes[tile[0]] = True
        return out

    @functools.cached_property
    def _blank_planes(self) -> Array:
        """bool (X,), the planes seen to have no flag set. Skipping them spares most of a read."""
        return np.zeros(self.shape[0], bool)

    @functools.cached_property
    def _blank_chunks(self) -> Array:
        """The chunks seen to have no flag set. Most are, and need not be decoded again."""
        shape = np.array(self.array.shape)
        grid = -(-shape // (self.array.chunk_shape or shape))
        if grid.prod() > MOST_CHUNKS:
            raise self.array.error(f"has {grid.prod():,} chunks; the limit is {MOST_CHUNKS:,}.")
        return np.zeros(grid, bool)


def _corner(part: Part) -> list[int]:
    """Where a part starts within its planned box."""
    return [own.start - whole.start for own, whole in zip(part.box, part.whole, strict=True)]
