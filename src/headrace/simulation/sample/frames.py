"""The raw frames of a split, numbered across its trajectories."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace.base.fingerprint import digest_arrays
from headrace.base.types import Array, Arrays, DType, Fingerprint
from headrace.core.field import Field, stored_shape
from headrace.core.recipe import Table
from headrace.core.request import Context, Request
from headrace.core.source import Source
from headrace.formats.arrays.base import ContiguousArray, c_strides, relative
from headrace.io.files import fingerprint_files
from headrace.io.remote.addresses import is_remote
from headrace.simulation.formats.runs import (
    CHANNEL,
    TIME,
    TRAJECTORY,
    SimulationGrid,
    SimulationVariable,
)
from headrace.simulation.formats.splits import Span
from headrace.simulation.sample.numbering import Numbering, Segment

# Frames are read this many bytes at a time: enough that the GIL is rarely given up, and few
# enough to be in the processor's cache when they are used.
PIECE_BYTES = 12 << 20
# Using frames where they lie takes half the time of copying them, but only while their mapping is
# kept, and a mapping counts as resident memory. So only a run up to this size is mapped.
LARGEST_MAPPED_BYTES = 256 << 20


class SimulationFrames(Source):
    """Each stored frame once, as the field `values` of shape (channels, *grid).

    Args:
        channels: The positions, among the runs' channels, of those to read.
        dtype: float32 or float64.
        mmap: Whether a single small run may be used where it lies.

    Attributes:
        names: The name of each chosen channel.
        numbering: Which frame each row is.
        runs: The run behind each of the numbering's segments.
        files: Every file that the frames depend on.
    """

    def __init__(
        self, spans: Sequence[Span], channels: Sequence[int], dtype: DType, *, mmap: bool = False
    ) -> None:
        grid = spans[0].run.grid
        field = Field((len(channels), *grid.shape), dtype, (CHANNEL, *grid.axes))
        self.spec = {"values": field}
        self.names = tuple(spans[0].run.names[channel] for channel in channels)
        spans = [span for span in spans if span.trajectories and span.frames]
        self.numbering = Numbering([Segment(s.trajectories, s.frames, s.run.drops) for s in spans])
        self.runs = [span.run for span in spans]
        self.files = list({file.path: file for run in self.runs for file in run.files}.values())
        self._readers = [_readers(run.variables, channels, grid) for run in self.runs]
        self._mapped = (
            self._readers[0][0].mapped_frames(field) if mmap and len(spans) == 1 else None
        )

    def __len__(self) -> int:
        return len(self.numbering)

    def read(self, request: Request, out: Arrays) -> None:
        segments, trajectories, frames = self.numbering.locate(request.indices)
        for rows in _stretches(segments[1:] != segments[:-1]):
            for reader in self._readers[segments[rows.start]]:
                reader.read(trajectories[rows], frames[rows], out["values"][rows], request.context)

    def in_place(self, steps: Array, context: Context) -> tuple[Array, Array] | None:
        """The file's own pages as (n, channels, cells) frames, and which each of `steps` is.

        Returns None unless the run is mapped and the cache has room to keep the mapping.
        """
        array = self._mapped
        if array is None or 2 * array.file.size > context.cache.limit:
            return None
        places, (channels, *grid) = self.numbering.locate(steps), stored_shape(self.spec["values"])
        values = array.shared_view(array.box(), context).reshape(-1, channels, math.prod(grid))
        return values, places.trajectories * self.runs[0].steps + places.frames

    def describe(self, index: int) -> str:
        segment, trajectory, frame = map(int, self.numbering.locate(np.array(index)))
        run = self.runs[segment]
        place = [f"frame {frame}"]
        if run.group or run.trajectories > 1:
            place.append(f"trajectory {run.group or trajectory}")
        return " of ".join([*place, run.files[0].name])

    def fingerprint(self) -> Fingerprint:
        ranges = [self.numbering.corners, self.numbering.counts, self.numbering.lengths]
        return {
            "files": fingerprint_files(self.files),
            "variables": list(self.names),
            "stored_axes": list(self.runs[0].variables[0].roles),
            "frames": len(self),
            "ranges": digest_arrays(ranges + [run.drops for run in self.runs]),
        }

    def _recipe(self) -> Table:
        return Table(self, lambda: self.files)


class FrameChanges(Source):
    """Some raw frames as `values`, each with its difference from the one before as `change`.

    The change is NaN where the frame before is not among them.

    Args:
        steps: int64, the rising rows of `frames` to take.
        ticks: int64, the place in time of each of those.
    """

    def __init__(self, frames: Source, steps: Array, ticks: Array) -> None:
        self.spec = dict.fromkeys(("values", "change"), frames.spec["values"])
        self._frames = frames
        self._steps = steps
        self._follows = np.diff(ticks, prepend=ticks[:1]) == 1

    def __len__(self) -> int:
        return len(self._steps)

    def read(self, request: Request, out: Arrays) -> None:
        steps, follows = self._steps[request.indices], self._follows[request.indices]
        values = gather(self._frames, steps, request.context, out.get("values"))
        if "change" in out:
            before = gather(self._frames, steps - follows, request.context, out["change"])
            np.subtract(values, before, out=before)
            before[~follows] = np.nan

    def describe(self, index: int) -> str:
        return self._frames.describe(int(self._steps[index]))

    def fingerprint(self) -> Fingerprint:
        return {"frames": self._frames.fingerprint(), "steps": digest_arrays([self._steps])}


def gather(frames: Source, steps: Array, context: Context, out: Array | None = None) -> Array:
    """Rows of a source of raw frames, as (*steps.shape, channels, cells).

    They are written to the C-contiguous `out`, or else to scratch memory.
    """
    field = frames.spec["values"]
    if out is None:
        out = context.scratch((steps.size, *stored_shape(field)), field.dtype)
    frames.read(Request(steps.ravel(), np.zeros(steps.size, np.uint64), context), {"values": out})
    return out.reshape(*steps.shape, out.shape[1], math.prod(out.shape[2:]))


class _VariableReader:
    """Copies the chosen channels of one variable into frames.

    Args:
        targets: For each chosen channel of the variable, its place in a frame.
    """

    def __init__(
        self, variable: SimulationVariable, targets: dict[int, int], grid: SimulationGrid
    ) -> None:
        self._array = array = variable.array
        self._roles = roles = variable.roles
        inner = [axis for axis, role in enumerate(roles) if role not in (TRAJECTORY, TIME)]
        self._box = list(array.box())
        channel_axes = [axis for axis in inner if roles[axis] == CHANNEL]
        first = 0
        if (
            channel_axes and channel_axes == inner[:1]
        ):  # The other channels need not be read at all.
            first = min(targets)
            self._box[inner[0]] = slice(first, max(targets) + 1)
        sizes = [span.stop - span.start for span in self._box]
        self._shape = tuple(sizes[axis] for axis in inner)
        self._absent = tuple(1 + at for at, axis in enumerate(grid.axes) if axis not in roles)
        self._picks = []
        for channel, target in targets.items():
            digits = iter(np.unravel_index(channel - first, [sizes[a] for a in channel_axes] or 1))
            pick = [next(digits) if axis in channel_axes else slice(None) for axis in inner]
            self._picks.append((target, (slice(None), *pick)))
        self._frames_are_contiguous = (
            isinstance(array, ContiguousArray)
            and array.strides == c_strides(array.shape, array.dtype.itemsize)
            and inner == list(range(len(roles) - len(inner), len(roles)))
        )
        self._is_in_order = (
            channel_axes in ([], inner[:1])
            and not self._absent
            and all(channel - first == target for channel, target in targets.items())
            and math.prod(self._shape) == len(targets) * math.prod(grid.shape)
        )

    def mapped_frames(self, frame: Field) -> ContiguousArray | None:
        """Its array, to be mapped, if that is small and holds just such frames, one by one."""
        array = self._array
        if not (isinstance(array, ContiguousArray) and self._frames_are_contiguous):
            return None
        outer = self._roles[: -len(self._shape)]
        is_whole = array.shape[len(outer) :] == self._shape == frame.shape
        is_native = array.dtype == frame.dtype and array.offset % array.dtype.itemsize == 0
        is_small = array.file.size <= LARGEST_MAPPED_BYTES and not is_remote(array.path)
        is_by_time = outer in ((TIME,), (TRAJECTORY, TIME))
        is_usable = self._is_in_order and is_whole and is_native and is_small and is_by_time
        return dataclasses.replace(array, mapped=True) if is_usable else None

    def read(self, trajectories: Array, frames: Array, out: Array, context: Context) -> None:
        """Fill its channels of the C-contiguous (n, channels, *grid) `out`."""
        shape, dtype = (len(out), *self._shape), self._array.dtype
        is_direct = self._is_in_order and (out.dtype, out.size) == (dtype, math.prod(shape))
        stored = out.reshape(shape) if is_direct else context.scratch(shape, dtype)
        if self._frames_are_contiguous:
            self._read_rows(trajectories, frames, stored)
        else:
            self._read_boxes(trajectories, frames, stored, context)
        if not is_direct:
            with np.errstate(over="ignore"):
                for target, pick in self._picks:
                    out[:, target] = np.expand_dims(stored[pick], self._absent)

    def _read_rows(self, trajectories: Array, frames: Array, stored: Array) -> None:
        assert isinstance(self._array, ContiguousArray)
        numbers: dict[str, Any] = {TRAJECTORY: trajectories, TIME: frames}
        offsets = np.full(len(stored), self._array.offset)
        for role, span, stride in zip(self._roles, self._box, self._array.strides, strict=True):
            offsets += numbers.get(role, int(span.start)) * stride
        self._array.file.read_many(offsets, stored)

    def _read_boxes(
        self, trajectories: Array, frames: Array, stored: Array, context: Context
    ) -> None:
        # Frames that follow one another are read as one box, since they often share chunks.
        apart = (np.diff(frames) != 1) | (np.diff(trajectories) != 0) | (TIME not in self._roles)
        outer = [role for role in (TRAJECTORY, TIME) if role in self._roles]
        for rows in _stretches(apart):
            trajectory, frame = int(trajectories[rows.start]), int(frames[rows.start])
            spans = {
                TRAJECTORY: slice(trajectory, trajectory + 1),
                TIME: slice(frame, frame + rows.stop - rows.start),
            }
            box = tuple(spans.get(r, span) for r, span in zip(self._roles, self._box, strict=True))
            sizes = [spans[role].stop - spans[role].start for role in outer]
            target = np.moveaxis(
                stored[rows].reshape((*sizes, *self._shape)),
                range(len(outer)),
                [self._roles.index(role) for role in outer],
            )
            for part in self._array.parts(box):
                target[relative(part, box)] = self._array.view(part, context)


def pieces(count: int, item_bytes: int) -> Iterator[slice]:
    """Ranges that cover `count` items, about `PIECE_BYTES` at a time."""
    size = max(1, PIECE_BYTES // item_bytes)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def _readers(
    variables: Sequence[SimulationVariable], channels: Sequence[int], grid: SimulationGrid
) -> list[_VariableReader]:
    readers, first = [], 0
    for variable in variables:
        own = range(first, first + len(variable.names))
        targets = {channel - first: at for at, channel in enumerate(channels) if channel in own}
        if targets:
            readers.append(_VariableReader(variable, targets, grid))
        first = own.stop
    return readers


def _stretches(breaks: Array) -> Iterator[slice]:
    """The ranges of n items between the bool (n - 1,) breaks."""
    edges = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(breaks) + 1]
    return itertools.starmap(slice, itertools.pairwise(edges))
