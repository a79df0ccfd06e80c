"""From raw frames to a model's input or label: symmetry, ghost cells, normalisation and cast."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.base.types import Array
from headrace.core.field import Field
from headrace.core.request import Context
from headrace.grids import symmetries
from headrace.jit.decorators import lean_jit
from headrace.jit.intrinsics import LINE_BYTES, STREAMING_BYTES, finish_streaming, prefetch_later
from headrace.jit.vectors import Lanes, Memory, vector_code
from headrace.ops.cast import narrowed, storage, stream_copy
from headrace.ops.moments import MEAN
from headrace.ops.planes import copy_plane
from headrace.simulation.sample import interleaving
from headrace.simulation.sample.normalizer import ShiftAndScale
from headrace.simulation.sample.padding import Padding

# The kernel sees every grid as three-dimensional, with leading axes of one.
_RANK = 3
# Between blocks of this many cells, the next channel is fetched into the processor's cache,
# which does not foresee mirrored or swapped reads. That halves the time when frames are not in it.
_BLOCK = 256
# This many ghost cells are read before any is written, so that no load waits for a store.
_GHOSTS_TOGETHER = 8
# Non-temporal stores pay off sooner here, since the frames and the other field fill the cache too.
_STREAMING_BYTES = STREAMING_BYTES // 4


class Arranger:
    """Makes one field of examples from their raw frames.

    Args:
        frame: A raw frame: (channels, *grid), float32 or float64.
        codes: The symmetries that may be asked for.
        padding: The ghost cells to add. Its layout is also the field's.
    """

    def __init__(self, frame: Field, codes: Sequence[int], padding: Padding) -> None:
        channels, *grid = (size or 0 for size in frame.shape)
        self._channels_last = padding.layout == "HWC"
        self._origins = np.zeros((symmetries.CODES, channels), np.int64)
        self._signs = np.ones((symmetries.CODES, channels), frame.dtype)
        self._walks = np.zeros((symmetries.CODES, 1 + _RANK), np.int64)
        for code in codes:
            self._origins[code], self._signs[code] = symmetries.channel_rule(frame, code)
            self._walks[code] = _walk(frame.axes[1:], grid, code)
        extra = _RANK - len(grid)
        self._grid = (*[1] * extra, *grid)
        self._margins = (*[0] * extra, *[padding.width] * len(grid))
        self._cells = math.prod(size + 2 * padding.width for size in grid)
        self._ghosts, self._wall_signs = _ghost_tables(padding, grid, frame.dtype)

    def turned_moments(self, measured: Array, codes: Array) -> Array:
        """(examples, frames, channels, 5) moments, as they are after the symmetries `codes`."""
        turned = np.take_along_axis(measured, self._origins[codes, None, :, None], axis=2)
        turned[..., MEAN] *= self._signs[codes, None]
        return turned

    def fill(
        self,
        out: Array,
        frames: Array,
        places: Array,
        codes: Array,
        scaling: ShiftAndScale,
        context: Context,
    ) -> None:
        """Write the rows of `out`.

        Args:
            frames: (n, channels, cells), C-contiguous.
            places: int64 (examples, slots): which of them each example joins, in order.
            codes: int64 (examples,) symmetries.
        """
        both = np.empty((2, *places.shape, frames.shape[1]), frames.dtype)
        both[0], both[1] = scaling
        if self._channels_last and out.shape[-1] < places.shape[1] * frames.shape[1]:
            # With a step axis, each step's channels are interleaved by themselves.
            both, codes = both.reshape(2, places.size, 1, -1), codes.repeat(places.shape[1])
            places = places.reshape(-1, 1)
        rows = storage(out).reshape(len(places), -1)
        joined = places.shape[1] * frames.shape[1]
        is_narrow = self._channels_last and 1 < joined <= interleaving.FEW_CHANNELS
        is_tiled = self._channels_last and not is_narrow and joined > 1
        planes = context.scratch(rows.shape, rows.dtype) if is_narrow else rows
        _arrange(
            frames,
            places,
            codes,
            (self._origins, self._signs, self._walks),
            (self._grid, self._margins, self._ghosts, self._wall_signs),
            both,
            is_tiled,
            out.nbytes >= _STREAMING_BYTES and not self._channels_last,
            context.scratch((self._cells,), frames.dtype),
            context.scratch((rows.shape[1] if is_tiled else _BLOCK,), rows.dtype),
            planes,
        )
        if is_narrow:
            interleaving.interleave(planes.reshape(len(rows), joined, -1), rows)


def _walk(axes: Sequence[str], grid: Sequence[int], code: int) -> list[int]:
    """The cell that a symmetry puts first, and the step in cells along each output axis."""
    start, steps = 0, {axis: math.prod(grid[at + 1 :]) for at, axis in enumerate(axes)}
    for axis in symmetries.mirrored_axes(code):
        start += steps[axis] * (grid[axes.index(axis)] - 1)
        steps[axis] = -steps[axis]
    if code & symmetries.SWAP:
        steps["x"], steps["y"] = steps["y"], steps["x"]
    return [start, *[0] * (_RANK - len(axes)), *steps.values()]


def _ghost_tables(padding: Padding, grid: Sequence[int], dtype: Any) -> tuple[Array, Array]:
    """Which cell each ghost cell copies, and with what sign.

    Returns:
        int64 (ghost cells, 3): its place in the padded grid, the place that it copies, and a bit
        for each axis whose wall lies between. Some come twice, to fill the last group. And
        (channels, 8): the sign for those bits.
    """
    width = padding.width
    padded = [size + 2 * width for size in grid]
    is_ghost = np.pad(np.zeros(grid, bool), width, constant_values=True)
    places = np.nonzero(is_ghost)
    rules = [padding._along(axis, size) for axis, size in enumerate(grid)]
    origins = [cells[at] + width for (cells, _), at in zip(rules, places, strict=True)]
    columns = [
        np.ravel_multi_index(places, padded),
        np.ravel_multi_index(origins, padded),
        sum(rules[axis][1][at] << axis for axis, at in enumerate(places)),
    ]
    signs = np.ones((padding.channels, 1 << _RANK), dtype)
    for axis, channels in enumerate(padding.negated):
        signs[list(channels)] *= np.where(np.arange(1 << _RANK) >> axis & 1, -1, 1)
    table = np.column_stack(columns)
    return np.resize(table, (len(table) + -len(table) % _GHOSTS_TOGETHER, 3)), signs


@lean_jit
def _arrange(
    frames: Array,
    places: Array,
    codes: Array,
    symmetry: tuple[Array, Array, Array],
    geometry: tuple[Any, Any, Array, Array],
    scaling: Array,
    channels_last: bool,
    stream: bool,
    plane: Array,
    finished: Array,
    out: Array,
) -> None:
    """Each channel is moved into `plane`, padded there, and then normalised in one long loop.

    With `channels_last`, a row's channels wait in `finished` until they can be interleaved.
    With `stream`, each block waits there to be written with non-temporal stores.
    """
    origins, signs, walks = symmetry
    grid, margins, ghosts, wall_signs = geometry
    channels, cells = frames.shape[1], plane.shape[0]
    joined = places.shape[1] * channels
    # Loads, arithmetic and stores overlap best when each line is stored as it is made.
    by_lines, line = stream and out.itemsize == frames.itemsize, LINE_BYTES // out.itemsize
    for row in range(out.shape[0]):
        code, target = codes[row], out[row]
        for place in range(joined):
            slot, channel = divmod(place, channels)
            _move(
                frames[places[row, slot], origins[code, channel]], walks[code], grid, margins, plane
            )
            for ghost in range(0, ghosts.shape[0], _GHOSTS_TOGETHER):
                _copy_ghosts(plane, ghosts, ghost, wall_signs[channel])
            sign = signs[code, channel]
            shift, scale = scaling[0, row, slot, channel], scaling[1, row, slot, channel]
            part = (finished if channels_last else target)[place * cells :]
            coming = _coming_address(frames, places, codes, origins, row * joined + place + 1)
            first: Any = 0
            while first < cells:
                # A short first block puts all the others on whole cache lines.
                lead = -(np.intp(part.ctypes.data) + first * out.itemsize) % LINE_BYTES
                if by_lines and not lead:
                    while first + line <= cells:
                        prefetch_later(coming + first * frames.itemsize)
                        _stream_normalized(plane, first, sign, shift, scale, part)
                        first += line
                stop = min(first + (lead // out.itemsize or _BLOCK), cells)
                for cell in range(first, stop, LINE_BYTES // frames.itemsize):
                    prefetch_later(coming + cell * frames.itemsize)
                values, results = plane[first:stop], finished if stream else part[first:stop]
                for cell in range(values.shape[0]):
                    results[cell] = narrowed((values[cell] * sign - shift) / scale, out)
                if stream:
                    stream_copy(finished, part[first:stop])
                first = stop
        if channels_last:
            copy_plane(finished, (0, 1, cells), (cells, joined), target, 0, joined)
    finish_streaming()


@vector_code
def _copy_ghosts(plane: Memory, ghosts: Memory, first: Lanes, signs: Memory) -> None:
    rows = [(first + ghost) * 3 for ghost in range(_GHOSTS_TOGETHER)]
    cells = [(ghosts[row], plane[ghosts[row + 1]] * signs[ghosts[row + 2]]) for row in rows]
    for place, value in cells:
        plane[place] = value


@vector_code
def _stream_normalized(
    plane: Memory, first: Lanes, sign: Lanes, shift: Lanes, scale: Lanes, out: Memory
) -> None:
    """Normalise one cache line into `out` with a non-temporal store, if the types are equal."""
    if plane.element == out.element:
        values = plane.load(first, LINE_BYTES // out.itemsize)
        out.store_line(first, (values * sign - shift) / scale)


@lean_jit(inline=True)
def _coming_address(frames: Array, places: Array, codes: Array, origins: Array, turn: int) -> Any:
    """The address of the raw channel that is moved at `turn`, which counts over all rows.

    A turn beyond the end gives a channel of the last row.
    """
    example, channel = divmod(turn, frames.shape[1])
    row, slot = divmod(example, places.shape[1])
    row = min(row, places.shape[0] - 1)
    return np.intp(frames[places[row, slot], origins[codes[row], channel]].ctypes.data)


@lean_jit
def _move(source: Array, walk: Array, grid: Any, margins: Any, plane: Array) -> None:
    """Copy one channel, along `walk`, to the inside of a padded plane."""
    depth, height, width = grid
    padded_height, pitch = height + 2 * margins[1], width + 2 * margins[2]
    for layer in range(depth):
        corner = ((layer + margins[0]) * padded_height + margins[1]) * pitch + margins[2]
        steps = (walk[0] + layer * walk[1], walk[2], walk[3])
        copy_plane(source, steps, (height, width), plane, corner, pitch)
