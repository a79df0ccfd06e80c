"""The raw frames of a split, numbered across its trajectories."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace.base.errors import DataError
from headrace.base.fingerprint import digest_arrays
from headrace.base.progress import progress_bar
from headrace.base.types import Array, Arrays, DType, Fingerprint
from headrace.core.field import Field, stored_shape
from headrace.core.request import Context, Request, shared_context
from headrace.core.source import Source
from headrace.formats.arrays.base import ContiguousArray, c_strides, relative
from headrace.formats.statistics import Statistics, statistics_of
from headrace.grids.windows import run_ticks
from headrace.io.files import fingerprint_files
from headrace.io.index import saved_index
from headrace.io.remote.addresses import is_remote
from headrace.ops import moments
from headrace.simulation.formats.runs import CHANNEL, TIME, TRAJECTORY, Grid, Variable
from headrace.simulation.formats.splits import Span

# Frames are read this many bytes at a time: enough that the GIL is rarely given up, and few
# enough to be in the processor's cache when they are used.
PIECE_BYTES = 12 << 20
# Using frames where they lie takes half the time of copying them, but only while their mapping is
# kept, and a mapping counts as resident memory. So only a run up to this size is mapped.
LARGEST_MAPPED_BYTES = 256 << 20


class Frames(Source):
    """Each stored frame once, as `values`, with its difference from the one before as `change`.

    Attributes:
        names: Of the chosen channels.
        shape: Of a frame: (channels, *grid).
        dtype: float32 or float64.
    """

    _mapped: ContiguousArray | None = None

    def __init__(
        self, spans: Sequence[Span], channels: Sequence[int], dtype: DType, *, mmap: bool = False
    ) -> None:
        self.channels = tuple(channels)
        first = spans[0].run
        self.grid = first.grid
        self.names = tuple(first.names[channel] for channel in channels)
        field = Field((len(channels), *self.grid.shape), dtype, (CHANNEL, *self.grid.axes))
        self._lay_out([span for span in spans if span.trajectories and span.frames], field)
        self.files = list({f.path: f for span in self.spans for f in span.run.files}.values())
        self._readers = [_readers(span.run.variables, channels, self.grid) for span in self.spans]
        if mmap and len(self._readers) == 1:
            self._mapped = self._readers[0][0].mapped_frames(field)

    def _lay_out(self, spans: Sequence[Span], field: Field) -> None:
        self.spans = spans
        self.shape = stored_shape(field)
        self.dtype = field.dtype
        self.spec = {"values": field, "change": field}
        self.frame_bytes = field.nbytes
        self._lengths = np.array([len(span.frames) for span in spans], np.int64)
        self._counts = np.array([len(span.trajectories) for span in spans], np.int64)
        self._starts = np.concatenate([[0], np.cumsum(self._lengths * self._counts)])
        self._corners = np.array([(span.trajectories.start, span.frames.start) for span in spans])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def ticks(self) -> Array:
        """Each frame's place in time, for `Windows`."""
        return run_ticks(np.repeat(self._lengths, self._counts))

    def locate(self, steps: Array) -> tuple[Array, Array, Array]:
        """For each frame: its span, and its trajectory's and its own number in that span's run."""
        spans = np.searchsorted(self._starts, steps, side="right") - 1
        trajectories, frames = np.divmod(steps - self._starts[spans], self._lengths[spans])
        return spans, trajectories + self._corners[spans, 0], frames + self._corners[spans, 1]

    def read_steps(self, steps: Array, out: Array, context: Context) -> None:
        """Fill the C-contiguous (n, *shape) `out` with the frames `steps`."""
        spans, trajectories, frames = self.locate(steps)
        for rows in _stretches(spans[1:] != spans[:-1]):
            for reader in self._readers[spans[rows.start]]:
                reader.read(trajectories[rows], frames[rows], out[rows], context)

    def gather(self, steps: Array, context: Context) -> Array:
        """The frames `steps`, in scratch memory, as (*steps.shape, channels, cells)."""
        values = context.scratch((steps.size, *self.shape), self.dtype)
        self.read_steps(steps.ravel(), values, context)
        return values.reshape(*steps.shape, len(self.channels), -1)

    def place(self, steps: Array, context: Context) -> tuple[Array, Array]:
        """Read-only (n, channels, cells) frames, and which of them each of `steps` is.

        Use them at once: they may be the file's own pages.
        """
        array = self._mapped
        if array is not None and 2 * array.file.size <= context.cache.limit:
            values = array.shared_view(array.box(), context)
            _, trajectories, frames = self.locate(steps)
            places = trajectories * self.spans[0].run.steps + frames
        else:
            values, places = self.gather(steps, context), np.arange(steps.size).reshape(steps.shape)
            values.flags.writeable = False
        return values.reshape(-1, len(self.channels), math.prod(self.shape[1:])), places

    def read(self, request: Request, out: Arrays) -> None:
        context, steps = request.context, request.indices
        shape = (len(steps), *self.shape)
        values = out["values"] if "values" in out else context.scratch(shape, self.dtype)
        self.read_steps(steps, values, context)
        if "change" in out:
            spans, _, frames = self.locate(steps)
            follows = frames > self._corners[spans, 1]
            self.read_steps(steps - follows, out["change"], context)
            np.subtract(values, out["change"], out=out["change"])
            out["change"][~follows] = np.nan

    def describe(self, index: int) -> str:
        span, trajectory, frame = (int(found[0]) for found in self.locate(np.array([index])))
        run = self.spans[span].run
        place = [f"frame {frame}"]
        if run.group or run.trajectories > 1:
            place.append(f"trajectory {run.group or trajectory}")
        return " of ".join([*place, run.files[0].name])

    def fingerprint(self) -> Fingerprint:
        ranges = [self._corners, self._counts, self._lengths]
        return {
            "files": fingerprint_files(self.files),
            "variables": list(self.names),
            "stored_axes": list(self.spans[0].run.variables[0].roles),
            "frames": len(self),
            "ranges": digest_arrays(ranges + [span.run.drops for span in self.spans]),
        }

    def statistics(self) -> Statistics:
        """The figures of each channel. They are saved, so that the frames are read only once."""
        what = repr((self.files[0].path, self.dtype.name, self.fingerprint()))
        stamps = [file.stamp for file in self.files]
        found = saved_index("simulation-moments-1", what, stamps, self._moments)["moments"]
        deviation = moments.deviation(found)
        for name, figure in zip(self.names, deviation, strict=True):
            if not np.isfinite(figure):
                raise DataError(
                    f"The training frames of {name!r} hold infinity or only NaN, so they have no "
                    "statistics. Leave that part out with variables or frames.",
                    self.files[0].path if len(self.spans) == 1 else None,
                )
        return statistics_of(found, self.names)

    def _moments(self) -> Arrays:
        total = np.empty((0, len(self.channels), 5))
        with progress_bar("Measuring", len(self)) as advance, np.errstate(invalid="ignore"):
            for piece in pieces(len(self), self.frame_bytes):
                values = self.gather(np.arange(piece.start, piece.stop), shared_context())
                found = moments.moments(values)
                total = moments.merged(np.concatenate([total, found]))[None]
                advance(len(found))
        return {"moments": total[0]}


class _Reader:
    """Copies the chosen channels of one variable into frames.

    Args:
        targets: For each chosen channel of the variable, its place in a frame.
    """

    def __init__(self, variable: Variable, targets: dict[int, int], grid: Grid) -> None:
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


def _readers(variables: Sequence[Variable], channels: Sequence[int], grid: Grid) -> list[_Reader]:
    readers, first = [], 0
    for variable in variables:
        own = range(first, first + len(variable.names))
        targets = {channel - first: at for at, channel in enumerate(channels) if channel in own}
        if targets:
            readers.append(_Reader(variable, targets, grid))
        first = own.stop
    return readers


def _stretches(breaks: Array) -> Iterator[slice]:
    """The ranges of n items between the bool (n - 1,) breaks."""
    edges = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(breaks) + 1]
    return itertools.starmap(slice, itertools.pairwise(edges))
