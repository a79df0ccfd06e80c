"""The one way from a stored array to a batch: plan which parts to read, then fill.

A domain says which boxes it wants and brings the kernel that converts them. Whether their bytes
are mapped, cached, inflated in bulk or copied is decided here.
"""

from __future__ import annotations

import contextlib
import enum
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.base.errors import DataError
from headrace.base.types import Array
from headrace.core.fetch import Fetch
from headrace.core.request import Context
from headrace.formats.arrays.base import (
    Box,
    ChunkedArray,
    ContiguousArray,
    StoredArray,
    box_shape,
    c_strides,
    relative,
)
from headrace.io.ahead import announce, range_fetches
from headrace.io.files import File
from headrace.io.remote.addresses import is_remote
from headrace.ops.gather import gather_rows

# Below this, setting a mapping up costs more than copying.
_SMALLEST_KEPT_BYTES = 1 << 19
# A box whose bytes are spread more thinly than this is a crop, which no other sample shares.
_DENSE_SPAN = 1.1
# Asking whether bytes are in the page cache takes as long as reading a small box from there.
_MOST_UNCHECKED = 256


class Keep(enum.IntEnum):
    """What the reader's cache keeps of a read. Each also keeps what those before it do.

    Setting up a mapping's pages can take as long as reading them, so mappings are kept too.
    """

    NOTHING = 0
    """For values that are read once. Their chunks are inflated in bulk."""
    CHUNKS = 1
    """Decoded chunks."""
    BOXES = 2
    """The mapping of each large box, such as a time step that other samples share.

    Small chunks are then joined into larger parts.
    """
    ARRAY = 3
    """One mapping of the whole array in place of those, for patches from anywhere in it."""


class Part(NamedTuple):
    """A chunk's share of a box, or a stretch of a file.

    Attributes:
        box: Where it lies in the array.
        number, whole: The position among the planned boxes of the one it belongs to, and that box.
    """

    box: Box
    number: int
    whole: Box

    @property
    def where(self) -> Box:
        """Where it lies in its planned box."""
        return relative(self.box, self.whole)


def paste(values: Array, target: Array, part: Part) -> None:
    """Copy a part's values into an array of the shape of its planned box."""
    target[part.where] = values


class Plan:
    """The parts in which some boxes of an array are read. Making one reads nothing.

    Attributes:
        parts: In the order of the boxes. A caller may drop some, or change their order.
    """

    def __init__(self, array: StoredArray, boxes: Iterable[Box], keep: Keep = Keep.CHUNKS) -> None:
        self.array = array
        cut = array.blocks if keep == Keep.BOXES else array.parts
        self.parts = [Part(own, n, box) for n, box in enumerate(boxes) for own in cut(box)]
        self._keep = keep
        self._is_announced = False

    def fetches(self, context: Context) -> Iterable[Fetch]:
        """What reading the parts will fetch from storage, for a source's `_plan`."""
        return self.array.fetches([part.box for part in self.parts], context)

    def fill(
        self,
        targets: Sequence[Any],
        context: Context,
        convert: Callable[[Array, Any, Part], object] = paste,
    ) -> None:
        """Call `convert(stored values, target, part)` for each part, with its box's target."""
        for part, values in zip(self.parts, self.views(context), strict=True):
            convert(values, targets[part.number], part)

    def views(self, context: Context) -> Iterator[Array]:
        """`view` for each of the parts in turn."""
        array = self.array
        self._announce(context)
        is_bulk = self._keep == Keep.NOTHING and len(self.parts) > 1 and not is_remote(array.path)
        if not (is_bulk and isinstance(array, ChunkedArray)):
            yield from (self.view(part, context) for part in self.parts)
            return
        # Loading in bulk holds the GIL for less of each chunk, which lets threads overlap.
        positions = [array.position_of(part.box) for part in self.parts]
        for part, chunk in zip(self.parts, array.load_many(positions, context), strict=True):
            if chunk is None:
                yield self.view(part, context)
            else:
                spans = zip(part.box, array.chunks, strict=True)
                yield chunk[tuple([slice(s.start % n, (s.stop - 1) % n + 1) for s, n in spans])]

    def view(self, part: Part, context: Context) -> Array:
        """A part's stored values, with any strides. Only read them, and use them at once."""
        array, keep = self.array, self._keep
        self._announce(context)
        if isinstance(array, ChunkedArray):
            return array.view(part.box, context, keep=keep != Keep.NOTHING)
        if keep == Keep.ARRAY and (whole := mapped_whole(array, context)) is not None:
            return whole[part.box]
        if keep == Keep.BOXES and (kept := _kept_mapping(array, part.box, context)) is not None:
            return kept
        return array.view(part.box, context)

    def _announce(self, context: Context) -> None:
        if not self._is_announced:
            self._is_announced = True
            _announce(self.array, lambda: self.array.spans([p.box for p in self.parts], context))


class Rows:
    """Reads many boxes of one shape, such as frames, which differ only along some axes.

    Args:
        axes: The axes along which each row has one position, slowest first.
        box: What is read along the other axes. By default, all.

    Attributes:
        shape: The shape of a row, which is the box's without `axes`.
        are_contiguous: Whether each row is one stretch of a file, so that one call reads them all.
    """

    def __init__(self, array: StoredArray, axes: Sequence[int], box: Box | None = None) -> None:
        self.array = array
        self._axes = list(axes)
        self._box = array.box() if box is None else box
        others = [axis for axis in range(len(array.shape)) if axis not in axes]
        self.shape = tuple(box_shape(self._box)[axis] for axis in others)
        self.are_contiguous = isinstance(array, ContiguousArray) and all(
            size == 1 or array.strides[axis] == stride
            for axis, size, stride in zip(
                others, self.shape, c_strides(self.shape, array.dtype.itemsize), strict=True
            )
        )

    def fill(self, positions: Sequence[Array], out: Array, context: Context) -> None:
        """Fill the C-contiguous (n, *shape) `out` with stored values, cast to its dtype.

        Args:
            positions: For each of `axes`, int64 (n,) positions inside the array.
        """
        array = self.array
        if not out.size:
            return
        if not (self.are_contiguous and isinstance(array, ContiguousArray)):
            self._fill_boxes(positions, out, context)
            return
        offsets = self._offsets(array, positions, len(out))
        _announce(array, lambda: self._spans(array, offsets))
        stored = out if out.dtype == array.dtype else context.scratch(out.shape, array.dtype)
        if (whole := mapped_whole(array, context)) is None:
            array.file.read_many(offsets + array.offset, stored)
        else:
            gather_rows(offsets + whole.ctypes.data, stored)
        if stored is not out:
            out[...] = stored

    def fetches(self, positions: Sequence[Array], context: Context) -> Iterable[Fetch]:
        """What `fill` will fetch from storage, for a source's `_plan`."""
        array, count = self.array, len(positions[0]) if positions else 1
        if self.are_contiguous and isinstance(array, ContiguousArray):
            offsets = self._offsets(array, positions, count)
            return range_fetches(array.file, self._spans(array, offsets))
        return Plan(array, (box for _, box in self._boxes(positions, count))).fetches(context)

    def _offsets(self, array: ContiguousArray, positions: Sequence[Array], count: int) -> Array:
        """int64 (n,): the bytes from the array's first value to each row's."""
        starts: list[Any] = [int(span.start) for span in self._box]
        for axis, own in zip(self._axes, positions, strict=True):
            starts[axis] = own
        offsets: Array = sum(map(np.multiply, starts, array.strides), np.zeros(count, np.int64))
        return offsets

    def _spans(self, array: ContiguousArray, offsets: Array) -> Array:
        size = math.prod(self.shape) * array.dtype.itemsize
        spans: Array = np.add.outer(offsets + array.offset, [0, size])
        return spans

    def _boxes(self, positions: Sequence[Array], count: int) -> Iterator[tuple[slice, Box]]:
        """Rows that follow one another are one box, since they often share chunks."""
        apart = np.full(count - 1, not positions)
        for order, own in enumerate(positions, 1):
            apart |= np.diff(own) != (order == len(positions))
        for rows in stretches(apart):
            box = list(self._box)
            for axis, own in zip(self._axes, positions, strict=True):
                box[axis] = slice(int(own[rows.start]), int(own[rows.stop - 1]) + 1)
            yield rows, tuple(box)

    def _fill_boxes(self, positions: Sequence[Array], out: Array, context: Context) -> None:
        boxes, targets = [], []
        for rows, box in self._boxes(positions, len(out)):
            sizes = [box[axis].stop - box[axis].start for axis in self._axes]
            target = out[rows].reshape((*sizes, *self.shape))
            boxes.append(box)
            targets.append(np.moveaxis(target, range(len(sizes)), self._axes))
        Plan(self.array, boxes).fill(targets, context)


def mapped_whole(
    array: StoredArray, context: Context, smallest: int = _SMALLEST_KEPT_BYTES
) -> Array | None:
    """All of an array on its file's own pages, if it can be mapped and the cache will keep that.

    An array of fewer than `smallest` bytes is left to be read as usual.
    """
    fits = math.prod(array.shape) * array.dtype.itemsize <= context.cache.limit // 2
    return _kept_mapping(array, array.box(), context, smallest) if fits else None


def stretches(breaks: Array) -> Iterator[slice]:
    """The ranges of n items between the bool (n - 1,) breaks."""
    edges = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(breaks) + 1]
    return itertools.starmap(slice, itertools.pairwise(edges))


def _announce(array: StoredArray, spans: Callable[[], Array]) -> None:
    """Have the bytes of a read that is about to be made come all at once, if they are cold."""
    array.warm_reads = count = array.warm_reads + 1
    # The longer that an array has been found warm, the more rarely it is checked.
    if count & (count - 1) and count % _MOST_UNCHECKED:
        return
    file = getattr(array, "file", None)
    if isinstance(file, File) and not file.is_remote:
        with contextlib.suppress(OSError, DataError):  # The read itself reports it.
            if announce(file, spans(), is_likely_cold=count == 0):
                array.warm_reads = -1


def _kept_mapping(
    array: StoredArray, box: Box, context: Context, smallest: int = _SMALLEST_KEPT_BYTES
) -> Array | None:
    if not (isinstance(array, ContiguousArray) and array.mapped) or is_remote(array.path):
        return None
    shape = box_shape(box)
    start, span = array.start_of(box), array.span_of(shape)
    if not smallest <= span < _DENSE_SPAN * math.prod(shape) * array.dtype.itemsize:
        return None
    file = array.file
    file.verify(start + span)
    data = context.cache.get((file.stamp, start, span), lambda: file.view(start, span))
    return np.ndarray(shape, array.dtype, data, 0, array.strides)
